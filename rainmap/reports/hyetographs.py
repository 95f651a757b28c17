"""Rain rates through time, station by station."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

_MAX_BARS = 600
_RAIN, _GAUGE, _UNKNOWN = "tab:blue", "black", "0.85"


def period_words(bounds: np.ndarray) -> str:
    start, end = pd.Timestamp(bounds.ravel()[0]), pd.Timestamp(bounds.ravel()[-1])
    return (
        f"{start:%Y-%m-%d %H:%M} to {end:{'%H:%M' if start.date() == end.date() else '%Y-%m-%d %H:%M'}} UTC"
    )


def _bars(bounds: np.ndarray, rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Edges and heights. Steps too narrow to see share a bar, as high as the highest."""
    firsts = np.arange(0, rate.size, -(-rate.size // _MAX_BARS))
    return date2num(np.append(bounds[firsts, 0], bounds[-1, 1])), np.fmax.reduceat(rate, firsts)


def _outline(edges: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both corners of each bar. Matplotlib's own steps lose the bar before an unknown one."""
    return np.repeat(edges, 2)[1:-1], np.repeat(heights, 2)


def draw_hyetograph(axes: Axes, bounds: np.ndarray, rate: np.ndarray) -> None:
    edges, heights = _bars(bounds, rate)
    axes.fill_between(*_outline(edges, heights), color=_RAIN, linewidth=0.6)
    if (unknown := np.isnan(heights)).any():
        turns = edges[np.flatnonzero(np.diff(unknown, prepend=False, append=False))].reshape(-1, 2)
        spans = [(start, end - start) for start, end in turns]
        axes.broken_barh(
            spans, (0, 1), color=_UNKNOWN, linewidth=0, transform=axes.get_xaxis_transform(), zorder=0
        )
    axes.set_xlim(edges[0], edges[-1])
    axes.spines[["top", "right"]].set_visible(False)


def date_axis(axes: Axes, max_ticks: int = 9) -> None:
    locator = AutoDateLocator(minticks=2, maxticks=max_ticks)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, show_offset=False))


def station_figure(series: xr.Dataset) -> Figure:
    """A panel for each station, all on one scale. Stations are read one at a time."""
    n, bounds = series.sizes["station"], series["time_bnds"].values
    n_columns = 1 if n <= 4 else 2 if n <= 12 else 4
    n_rows = -(-n // n_columns)
    height = 1.3 + n_rows * (2.0 if n <= 2 else 1.2)
    figure = Figure(figsize=(12, height))
    figure.subplots_adjust(0.06, 0.75 / height, 0.985, 1 - 0.75 / height, wspace=0.16, hspace=0.5)
    panels = figure.subplots(n_rows, n_columns, squeeze=False).ravel()
    per_hour, has_gauge = np.timedelta64(1, "h") / (bounds[0, 1] - bounds[0, 0]), False
    for index, axes in enumerate(panels[:n]):
        one = series.isel(station=index)
        depth = one["rainfall"].values
        draw_hyetograph(axes, bounds, depth * per_hour)
        words = f"{one['station'].item()}: {_total(depth)}"
        is_pair = "gauge_rainfall" in one and str(one.get("instrument", xr.DataArray("")).item()) != "gauge"
        if is_pair and np.isfinite(gauge := one["gauge_rainfall"].values).any():
            axes.plot(*_outline(*_bars(bounds, gauge * per_hour)), color=_GAUGE, linewidth=0.6)
            words, has_gauge = f"{words}\ngauge: {_total(gauge)}", True
        axes.set_title(words, loc="left", fontsize=9, pad=3, y=1, parse_math=False)
        date_axis(axes, 9 if n_columns == 1 else 6)
        axes.tick_params(labelsize=8, labelleft=index % n_columns == 0, labelbottom=index >= n - n_columns)
    peaks = np.array([max(axes.dataLim.y1, 1.0) for axes in panels[:n]])
    # One wild station must not flatten the rest.
    top = peaks[peaks <= 5 * np.quantile(peaks, 0.75)].max()
    for axes, peak in zip(panels[:n], peaks, strict=True):
        axes.set_ylim(0, 1.03 * top)
        if peak > top:
            axes.text(
                0.99,
                0.85,
                f"off the scale: {peak:,.0f} mm/h",
                color="tab:red",
                ha="right",
                size=8,
                transform=axes.transAxes,
            )
    for axes in panels[n:]:
        axes.remove()
    keys = [Patch(color=_RAIN, label="rain"), Patch(color=_UNKNOWN, label="unknown")]
    gauge_key = [Line2D([], [], color=_GAUGE, linewidth=0.8, label="gauge beside it")] * has_gauge
    figure.legend(handles=[*keys, *gauge_key], loc="lower center", ncols=3, frameon=False)
    figure.supylabel("mm/h", x=0.01, fontsize="medium")
    figure.suptitle(f"Rain at the stations, {period_words(bounds)}", y=1 - 0.15 / height, fontweight="bold")
    return figure


def _total(depth: np.ndarray) -> str:
    known = np.isfinite(depth)
    if not known.any():
        return "no readings"
    return f"{depth[known].sum(dtype=float):,.1f} mm" + (
        "" if known.mean() >= 0.995 else f" ({known.mean():.0%} known)"
    )
