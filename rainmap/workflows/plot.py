"""A picture of a grid or of a station series."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import numpy as np
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, refuse_overwriting, written_whole
from rainmap.core.flags import Flag
from rainmap.core.progress import progress
from rainmap.core.units import HOUR_S
from rainmap.io.grids import read_grid
from rainmap.io.netcdf import edges_of, open_netcdf
from rainmap.io.series import read_series, time_blocks
from rainmap.io.series_axes import steps_between

logger = logging.getLogger(__name__)

_STILLS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_MAX_PANELS, _MAX_FRAMES, _FRAME_MS = 24, 120, 150
_BLOCK_VALUES = 2**22


def plot(
    source: PathLike | xr.Dataset = "grid.nc",
    *,
    out: PathLike | None = None,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
    station: str | Sequence[str] | None = None,
) -> xr.Dataset:
    """Draw a grid's total and peak intensity, animate it, or draw a series' hyetographs.

    Parameters
    ----------
    out
        PNG, PDF, SVG or JPEG; for a grid, GIF makes an animation. By default the source's name with ``.png``.
    station
        The stations of a series to draw. By default all, or the 24 wettest.

    Returns
    -------
    xarray.Dataset
        The numbers drawn: `total` (mm, of the known steps) and `peak_rate` (mm/h), by cell or by station.
    """
    path = Path(out) if out is not None else default_picture(source)
    if path.suffix.lower() not in (*_STILLS, ".gif"):
        raise UsageError(f"Cannot draw to {path}. Name a file that ends in {', '.join(_STILLS)} or .gif.")
    refuse_overwriting(path, [source])
    with ExitStack() as stack:
        whole = _opened(source, stack)
        chosen = whole.isel(time=steps_between(edges_of(whole), start, end))
        if not np.ptp(edges_of(chosen)):
            raise RainmapError("A lone reading has no duration, so no rate to draw. Give two steps or more.")
        if "station" in chosen.dims:
            if path.suffix.lower() == ".gif":
                raise UsageError("Only a grid can be animated. Make one with rainmap grid, or name a .png.")
            return _draw_stations(chosen, [station] if isinstance(station, str) else station, path)
        if station:
            raise UsageError(
                "--station picks from a series, and this is a grid. Name the series: rainmap plot series.nc"
            )
        return _draw_grid(chosen, path)


def default_picture(source: PathLike | xr.Dataset) -> Path:
    return Path("plot.png" if isinstance(source, xr.Dataset) else f"{Path(source).stem}.png")


def _opened(source: PathLike | xr.Dataset, stack: ExitStack) -> xr.Dataset:
    def is_grid(dataset: xr.Dataset) -> bool:
        return (
            "time_bnds" in dataset
            and "rainfall" in dataset
            and dataset["rainfall"].dims == ("time", "y", "x")
        )

    if isinstance(source, xr.Dataset):
        return source if is_grid(source) else read_series(source)
    if not Path(source).is_file():
        raise UsageError(
            f"There is nothing to draw at {source}. Name a grid or a series, or run rainmap grid first."
        )
    if Path(source).suffix.lower() in (".nc", ".nc4"):
        with open_netcdf(source) as unknown:
            reader = read_grid if is_grid(unknown) else read_series
        return stack.enter_context(reader(source))
    return stack.enter_context(read_series(source))


def _per_hour(dataset: xr.Dataset) -> float:
    return HOUR_S / float(np.diff(edges_of(dataset)[:2])[0])


def _gathered(total: np.ndarray, peak: np.ndarray, depths: np.ndarray) -> None:
    """Add (time, ...) depths in place. What was never known stays NaN."""
    most = np.fmax.reduce(depths)
    np.copyto(total, np.nan_to_num(total) + np.nansum(depths, axis=0, dtype=float), where=np.isfinite(most))
    np.fmax(peak, most, out=peak)


def _draw_stations(series: xr.Dataset, names: Sequence[str] | None, path: Path) -> xr.Dataset:
    from rainmap.reports.hyetographs import station_figure

    if names:
        known = series["station"].values.tolist()
        if absent := [name for name in names if name not in known]:
            raise UsageError(
                f"The series has no station {absent[0]!r}. Its names begin: {', '.join(known[:8])}."
            )
        series = series.sel(station=list(dict.fromkeys(names)))
    total, peak = np.full((2, series.sizes["station"]), np.nan)
    for block in time_blocks(series):
        _gathered(total, peak, series["rainfall"].variable[block].values)
    drawn = np.arange(total.size)
    if total.size > _MAX_PANELS and not names:
        logger.info("Drawing the %d wettest of %d stations. --station picks others.", _MAX_PANELS, total.size)
        drawn = np.sort(np.argsort(-total)[:_MAX_PANELS])
    with written_whole(path) as draft:
        station_figure(series.isel(station=drawn)).savefig(draft, dpi=110)
    return xr.Dataset(
        {
            "total": ("station", total, {"units": "mm"}),
            "peak_rate": ("station", peak * _per_hour(series), {"units": "mm/h"}),
        },
        coords=series["station"].coords,
    )


def _blocks(field: xr.Dataset, steps: np.ndarray) -> Iterator[np.ndarray]:
    size = max(1, _BLOCK_VALUES // (field.sizes["x"] * field.sizes["y"]))
    return (steps[first : first + size] for first in range(0, steps.size, size))


def _draw_grid(field: xr.Dataset, path: Path) -> xr.Dataset:
    from rainmap.reports.maps import animation_frames, event_figure

    n_steps, per_hour = field.sizes["time"], _per_hour(field)
    total, peak = np.full((2, field.sizes["y"], field.sizes["x"]), np.nan)
    mean = np.empty(n_steps)
    with progress("Reading", n_steps) as advance:
        for steps in _blocks(field, np.arange(n_steps)):
            depths = field["rainfall"].variable[steps[0] : steps[-1] + 1].values
            mean[steps] = depths.mean(axis=(1, 2))
            _gathered(total, peak, depths[mean[steps] != 0] if mean[steps].any() else depths[:1])
            advance(steps.size)
    if (mean == 0).any():
        total, peak = np.nan_to_num(total), np.nan_to_num(peak)
    wettest = int(np.nan_to_num(mean, nan=-1).argmax())
    event = xr.Dataset(
        {
            "total": (("y", "x"), total, {"units": "mm"}),
            "peak_rate": (("y", "x"), peak * per_hour, {"units": "mm/h"}),
            "reached": (("y", "x"), field["flag"].variable[wettest].values != Flag.EXTRAPOLATED),
            "mean_rate": ("time", mean * per_hour, {"units": "mm/h"}),
            "time_bnds": field["time_bnds"].variable.compute(),
        },
        coords={name: field[name].values for name in ("time", "y", "x")},
        attrs=field.attrs,
    )
    with written_whole(path) as draft:
        if path.suffix.lower() == ".gif":
            pictures = animation_frames(event, _rate_frames(field, mean))
            next(pictures).save(
                draft, save_all=True, append_images=pictures, duration=_FRAME_MS, loop=0, optimize=False
            )
        else:
            event_figure(event).savefig(draft, dpi=110)
    return event


def _rate_frames(field: xr.Dataset, mean: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Mean rates over equal runs of steps, as short as the number of frames allows. Dry runs are passed over."""
    wet, size = np.flatnonzero(mean > 0) if (mean > 0).any() else np.zeros(1, int), 1
    while (runs := np.unique(wet // size)).size > _MAX_FRAMES:
        size += 1 + size // 4
    if size > 1:
        logger.info("Each frame is the mean of %d steps. --start and --end give a closer look.", size)
    bounds, per_hour = field["time_bnds"].values, _per_hour(field)
    for run in runs:
        steps = np.arange(run * size, min((run + 1) * size, mean.size))
        known = steps[np.isfinite(mean[steps])]
        parts = (field["rainfall"].variable[block].values.sum(axis=0) for block in _blocks(field, known))
        yield (
            bounds[steps],
            sum(parts, np.zeros(field["rainfall"].shape[1:])) * per_hour / (known.size or np.nan),
        )
