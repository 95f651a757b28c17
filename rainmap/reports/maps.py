"""Pictures of a rain field: an event's total and peak, and its course as an animation."""

from collections.abc import Iterable, Iterator

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import BoundaryNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from PIL import Image

from rainmap.reports.hyetographs import date_axis, draw_hyetograph, period_words

RATE_LEVELS_MM_H = (0.2, 0.5, 1, 2, 5, 10, 20, 35, 50, 75, 100, 150)


def event_figure(event: xr.Dataset) -> Figure:
    """`event` holds `total`, `peak_rate` and `reached` by (y, x), `mean_rate` by time, and a grid's attributes."""
    tall = float(np.clip(event.sizes["y"] / event.sizes["x"], 0.35, 1.4))
    figure = Figure(figsize=(12, 2.9 + 4.8 * tall), layout="constrained")
    panels = figure.subplot_mosaic("ab;cc", height_ratios=(4.8 * tall, 1.5))
    minutes = float((event["time_bnds"][0, 1] - event["time_bnds"][0, 0]) / np.timedelta64(1, "m"))
    for axes, name, title, unit, colours in (
        (panels["a"], "total", "Total", "mm", "YlGnBu"),
        (panels["b"], "peak_rate", f"Peak {minutes:g}-minute intensity", "mm/h", "YlOrRd"),
    ):
        values = event[name].values
        known = values[np.isfinite(values)]
        image = draw_map(axes, event, values, colours, Normalize(0, known.max(initial=0) or 1))
        if not event["reached"].all():
            beyond = axes.contourf(
                event["x"] / 1000,
                event["y"] / 1000,
                ~event["reached"],
                [0.5, 1.5],
                colors="none",
                hatches=["//"],
            )
            beyond.set(edgecolor="0.45", linewidth=0)
        axes.set_title(
            f"{title}: mean {known.mean():.1f}, most {known.max():.1f} {unit}"
            if known.size
            else f"{title}: unknown"
        )
        figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.035, 1)), label=unit)
    draw_hyetograph(panels["c"], event["time_bnds"].values, event["mean_rate"].values)
    date_axis(panels["c"])
    panels["c"].set(ylabel="mm/h", xlabel=_caveats(event), ylim=(0, None))
    panels["c"].set_title("Mean over the area", loc="left", fontsize="medium")
    figure.suptitle(f"Rain, {period_words(event['time_bnds'].values)}", fontweight="bold")
    return figure


def _caveats(event: xr.Dataset) -> str:
    notes = ["Dots are stations." if "station_x" in event.attrs else ""]
    if not event["reached"].all():
        notes.append("Hatched areas lie beyond their reach.")
    if "crossval_peak_ratio" in event.attrs:
        notes.append(
            f"Between stations the map returns about {event.attrs['crossval_peak_ratio']:.0%} of the heaviest rain."
        )
    if unknown := int(event["mean_rate"].isnull().sum()):
        notes.append(f"\n{unknown:,} unknown steps (grey) are not in the total.")
    if event.attrs.get("calibrated") == "no":
        notes.append("\nNo gauge calibrates this field, so its scale is uncertain.")
    return " ".join(notes)


def draw_map(axes: Axes, place: xr.Dataset, values: np.ndarray, colours: str, norm: Normalize) -> AxesImage:
    x, y = place["x"].values / 1000, place["y"].values / 1000
    half = max(np.diff(x).max(initial=0), np.diff(y).max(initial=0)) / 2 or 0.05
    west, east, south, north = extent = x[0] - half, x[-1] + half, y[0] - half, y[-1] + half
    palette = colormaps[colours].with_extremes(bad="0.8", under="white")
    image = axes.imshow(
        values, cmap=palette, norm=norm, origin="lower", extent=extent, interpolation="nearest"
    )
    if "station_x" in place.attrs:
        east_km, north_km = (np.atleast_1d(place.attrs[f"station_{axis}"]) / 1000 for axis in "xy")
        axes.scatter(east_km, north_km, s=14, c="white", edgecolors="black", linewidths=0.7, zorder=3)
    length = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, east - west)[1]
    label = f"{length:g} km" if length >= 1 else f"{1000 * length:g} m"
    bar = AnchoredSizeBar(
        axes.transData,
        length,
        label,
        "lower left",
        pad=0.4,
        size_vertical=length / 40,
        fontproperties=FontProperties(size=9),
    )
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)
    axes.set(xlim=(west, east), ylim=(south, north), ylabel="km north")
    axes.set_xlabel(f"km east, {place.attrs.get('crs_name', 'projected')}", parse_math=False)
    axes.ticklabel_format(useOffset=False)
    return image


def animation_frames(
    place: xr.Dataset, frames: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Iterator[Image.Image]:
    """A picture for each (time bounds, rate by (y, x)). Only what changes is drawn again."""
    tall = float(np.clip(place.sizes["y"] / place.sizes["x"], 0.35, 1.4))
    height = 1 + 5.5 * tall
    figure = Figure(figsize=(7.5, height), dpi=90)
    figure.subplots_adjust(0.13, 0.6 / height, 0.86, 1 - 0.4 / height)  # Automatic margins cut the labels.
    canvas, axes = FigureCanvasAgg(figure), figure.subplots()
    blank = np.zeros((place.sizes["y"], place.sizes["x"]))
    image = draw_map(axes, place, blank, "YlGnBu", BoundaryNorm(RATE_LEVELS_MM_H, 256, extend="max"))
    figure.colorbar(
        image, cax=axes.inset_axes((1.03, 0, 0.035, 1)), label="mm/h", ticks=RATE_LEVELS_MM_H, format="%g"
    )
    title = axes.set_title("Rain")
    title.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for bounds, rate in frames:
        canvas.restore_region(background)
        image.set_data(rate)
        title.set_text(period_words(bounds))
        for artist in (image, *axes.collections, *axes.artists, *axes.spines.values(), title):
            axes.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3]).quantize(
            method=Image.Quantize.FASTOCTREE
        )
