"""A station series to a rain field."""

import atexit
import logging
import shutil
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, refuse_overwriting
from rainmap.core.progress import progress
from rainmap.core.provenance import provenance
from rainmap.core.time import format_instant, parse_instant_s
from rainmap.core.units import parse_length_m
from rainmap.io.grids import read_grid, writing_grid
from rainmap.io.netcdf import edges_of
from rainmap.io.series import read_series, time_blocks
from rainmap.spatial.field import RainField
from rainmap.spatial.geometry import Cells, local_crs, project
from rainmap.spatial.readings import Survey, is_calibrated, site_readings, survey
from rainmap.spatial.variogram import MIN_STATIONS, Variogram, fit_variogram, spacing_m

logger = logging.getLogger(__name__)

MAX_STATIONS = 5_000
MAX_CELLS = 16_000_000
MAX_WEIGHTS = 2_000_000_000  # Stations times cells.
# Cells this fine are a slip of the finger, unless the whole grid is small.
_FINE_M, _MAX_FINE_CELLS = 5.0, 250_000
_MAX_IN_MEMORY_BYTES = 2**28
_CELL_BYTES = 13  # Three float32 and a flag.
_WET_CELL_DISK_BYTES, _DRY_CELL_DISK_BYTES = 3.0, 0.03


def grid(
    series: PathLike | xr.Dataset = "series.nc",
    *,
    res: str | float = "100m",
    out: PathLike | None = None,
    stations: PathLike | None = None,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
) -> xr.Dataset:
    """Krige a station series onto square cells in the local UTM zone.

    Parameters
    ----------
    series
        NetCDF, CSV, Parquet or a dataset, with `rainfall` by time and station.
    res
        Cell size, such as ``"100m"``; a number is metres.
    out
        NetCDF file to write; the result then reads from it lazily. Without it a grid of up to 256 MB is
        returned in memory, and a larger one reads from a temporary file that goes when Python exits.
    stations
        Station table that gives the positions.
    start, end
        Map only the intervals that overlap this period. Times without an offset are UTC.

    Returns
    -------
    xarray.Dataset
        `rainfall` (mm), `rainfall_rate` (mm/h), `rainfall_se` (mm) and `flag` by (time, y, x).
        A step at which no station reported is NaN.
    """
    resolution_m = parse_length_m(res, option="--res")
    if out is not None:
        if Path(out).suffix.lower() not in (".nc", ".nc4") or Path(out).is_dir():
            raise UsageError(f"Cannot write a grid to {out}. Name a file that ends in .nc.")
        refuse_overwriting(out, [series, stations])
    period = {name: str(time) for name, time in (("start", start), ("end", end)) if time is not None}
    attrs = provenance("grid", "grid", series=series, res=res, out=out, stations=stations, **period)
    with read_series(series, stations=stations) as whole:
        chosen = _placed(_during(whole, start, end))
        if out is not None:
            _write(chosen, resolution_m, Path(out), attrs)
            return read_grid(out)
        folder = tempfile.mkdtemp(prefix="rainmap-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        _write(chosen, resolution_m, Path(folder, "grid.nc"), attrs)
    field = read_grid(Path(folder, "grid.nc"))
    if field.nbytes <= _MAX_IN_MEMORY_BYTES:
        field.load().close()
        shutil.rmtree(folder)
    return field


def _during(series: xr.Dataset, start: str | datetime | None, end: str | datetime | None) -> xr.Dataset:
    start_s = -np.inf if start is None else parse_instant_s(start, option="--start")
    end_s = np.inf if end is None else parse_instant_s(end, option="--end")
    if start_s >= end_s:
        raise UsageError(f"--end {end} is not after --start {start}. A date alone means 00:00 UTC.")
    edges = edges_of(series)
    steps = np.flatnonzero((edges[1:] > start_s) & (edges[:-1] < end_s))
    if steps.size == 0:
        raise UsageError(
            f"The series runs from {format_instant(edges[0])} to {format_instant(edges[-1])}, "
            "and --start and --end leave none of it. Choose a period inside it."
        )
    return series.isel(time=slice(steps[0], steps[-1] + 1))


def _placed(series: xr.Dataset) -> xr.Dataset:
    placed = np.isfinite(series["lon"].values + series["lat"].values)
    names = [str(name) for name in series["station"].values[~placed]]
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    if not placed.any():
        raise RainmapError(
            f"No station of the series has a position ({listed}). "
            "Give --stations a table with these names and the columns station, lon and lat."
        )
    if placed.sum() > MAX_STATIONS:
        raise RainmapError(
            f"The series has {placed.sum():,} stations, and the limit is {MAX_STATIONS:,}. Map it by region."
        )
    if names:
        logger.warning("Left out for want of a position: %s. Give them one with --stations.", listed)
    return series.isel(station=placed) if names else series


def _write(series: xr.Dataset, resolution_m: float, path: Path, attrs: dict[str, Any]) -> None:
    lon, lat = series["lon"].values, series["lat"].values
    crs = local_crs(lon, lat)
    positions_m = project(lon, lat, crs)
    _refuse_strays(series, positions_m)
    # The extent counts silent stations too, so that every period of one series has the same cells.
    cells = Cells.around(positions_m, crs, resolution_m)
    _refuse_too_many_cells(cells, series, positions_m)

    found = survey((series.isel(time=block) for block in time_blocks(series)), len(positions_m))
    _refuse_unless_room(path, cells, found)
    variogram = fit_variogram(positions_m, found.differences)
    attrs = attrs | _description(series, cells, found, variogram, positions_m)
    _warn_of_weak_input(found, attrs)
    if found.reports.any() and not found.reports.all():
        series, positions_m = series.isel(station=found.reports), positions_m[found.reports]

    field = RainField(positions_m, cells.centres_m(), variogram)
    with (
        writing_grid(
            path,
            edges_s=edges_of(series),
            x=cells.x,
            y=cells.y,
            lon_lat=cells.lon_lat(),
            crs=crs,
            station_count=found.station_count,
            attrs=attrs,
        ) as writer,
        progress("Kriging", max(found.n_wet_steps, 1)) as advance,
    ):
        for block in time_blocks(series):
            for name, steps, values in field.frames(site_readings(series.isel(time=block))):
                writer.write(name, block.start + steps, values)
                if name == "rainfall" and isinstance(values, np.ndarray):
                    advance(1)
        advance(found.n_wet_steps == 0)
        writer.attrs |= {
            "reach_m": field.reach_m,
            "grid_mean_total_mm": field.mean_total_mm,
            "clipping_added_mm": field.clipping_added_mm,
        }


def _description(
    series: xr.Dataset, cells: Cells, found: Survey, variogram: Variogram, positions_m: np.ndarray
) -> dict[str, Any]:
    carried = ("model", "model_training", "institution", "license", "licence")
    attrs = {name: str(series.attrs[name]) for name in carried if name in series.attrs}
    if "history" in series.attrs:
        attrs["series_history"] = str(series.attrs["history"])
    return attrs | {
        "title": "Rainfall kriged from stations",
        "method": "ordinary",
        "calibrated": "yes" if is_calibrated(series, found) else "no",
        "crs_name": cells.crs.to_string(),
        "resolution_m": cells.resolution_m,
        "stations_used": int(found.reports.sum()),
        "station_spacing_m": spacing_m(positions_m[found.reports]) if found.reports.any() else 0.0,
        "station_mean_total_mm": found.mean_total_mm,
        "variogram_model": "exponential",
        "variogram_nugget": variogram.nugget,
        "variogram_sill": variogram.sill,
        "variogram_range_m": variogram.range_m,
        "variogram_origin": variogram.origin,
    }


def _warn_of_weak_input(found: Survey, attrs: dict[str, Any]) -> None:
    count = found.station_count
    if none := int((count == 0).sum()):
        logger.warning("No station reported at %d of %d steps. They are missing, not dry.", none, count.size)
    if few := int(((count > 0) & (count < MIN_STATIONS)).sum()):
        logger.warning("Only one or two stations reported at %d steps. They are flagged extrapolated.", few)
    if attrs["calibrated"] == "no" and found.reports.any():
        logger.warning(
            "The field rests on no gauge and no calibrated station: it has the storm's shape, but an "
            "uncertain scale. Add a gauge to the station table."
        )


def _farthest(series: xr.Dataset, positions_m: np.ndarray) -> tuple[float, str]:
    """How far the outermost station lies from the middle of the network, and words that point to it."""
    positions_m = np.nan_to_num(positions_m, posinf=2e7, neginf=-2e7)
    away_m = np.hypot(*(positions_m - np.median(positions_m, axis=0)).T)
    station = series.isel(station=int(away_m.argmax()))
    words = f"{station['station'].item()!r} (lon {float(station['lon']):g}, lat {float(station['lat']):g})"
    return float(away_m.max()), words


def _refuse_strays(series: xr.Dataset, positions_m: np.ndarray) -> None:
    away_m, station = _farthest(series, positions_m)
    if away_m > 2e6:
        raise RainmapError(
            f"Station {station} lies over 2,000 km from the middle of the network, too far for one flat map. "
            "Check its position: are lon and lat swapped, or is a sign lost?"
        )


def _refuse_too_many_cells(cells: Cells, series: xr.Dataset, positions_m: np.ndarray) -> None:
    is_fine = cells.resolution_m < _FINE_M
    limit = _MAX_FINE_CELLS if is_fine else min(MAX_CELLS, MAX_WEIGHTS // len(positions_m))
    if cells.size <= limit:
        return
    n_steps, (away_m, station) = series.sizes["time"], _farthest(series, positions_m)
    scope = f"below {_FINE_M:g}m" if is_fine else "for this network"
    raise UsageError(
        f"--res {cells.resolution_m:g}m would make {cells.nx:,} x {cells.ny:,} = {cells.size:,} cells, "
        f"{_gigabytes(cells.size * n_steps * _CELL_BYTES)} before compression for {n_steps:,} steps. "
        f"The limit is {limit:,} cells {scope}. Choose a coarser --res"
        + (
            ", such as 100m."
            if cells.resolution_m < 100
            else f", or check the position of {station}, {away_m / 1000:,.0f} km from the network's middle."
        )
    )


def _refuse_unless_room(path: Path, cells: Cells, found: Survey) -> None:
    needed = cells.size * (
        found.n_wet_steps * _WET_CELL_DISK_BYTES + found.station_count.size * _DRY_CELL_DISK_BYTES
    )
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if needed > (free := shutil.disk_usage(folder).free):
        raise RainmapError(
            f"The grid would take about {_gigabytes(needed)}, and {folder} has {_gigabytes(free)} free. "
            "Choose a coarser --res, a period with --start and --end, or another disk with --out."
        )
    if needed > 1e9:
        logger.info(
            "The grid will take about %s. A coarser --res, or --start and --end, make it smaller.",
            _gigabytes(needed),
        )


def _gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.{1 if n_bytes >= 1e9 else 3}f} GB"
