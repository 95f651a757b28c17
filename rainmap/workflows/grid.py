"""A station series to a rain field."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from pyproj import CRS
from threadpoolctl import threadpool_limits

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, refuse_overwriting
from rainmap.core.projection import local_crs, project
from rainmap.core.provenance import provenance
from rainmap.core.units import HOUR_S, format_duration
from rainmap.io.grids import read_grid, writing_grid
from rainmap.io.series import build_series, check_series_path, write_series
from rainmap.spatial.field import RainField
from rainmap.spatial.fit import MapFit
from rainmap.spatial.survey import Tally
from rainmap.spatial.targets import Targets
from rainmap.workflows.map_area import choose_cells, refuse_unless_room
from rainmap.workflows.map_inputs import MapInputs, map_inputs, method_named
from rainmap.workflows.map_notes import describe
from rainmap.workflows.mapping import mapped_frames
from rainmap.workflows.scheduling import on_cluster

MAX_MEMBERS = 200
_MAX_MEMBER_VALUES = 2**25  # Members times cells.
_MAX_IN_MEMORY_BYTES = 2**28


def grid(
    series: PathLike | xr.Dataset = "series.nc",
    *,
    res: str | float | None = None,
    out: PathLike | None = None,
    stations: PathLike | None = None,
    method: str | None = None,
    interval: str | None = None,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
    bounds: str | tuple[float, ...] | None = None,
    area: PathLike | None = None,
    like: PathLike | None = None,
    crs: str | int | CRS | None = None,
    points: PathLike | None = None,
    radar: PathLike | xr.Dataset | xr.DataArray | None = None,
    quantiles: bool = False,
    members: int = 0,
    seed: int = 0,
    quality_control: bool = True,
    past_only: bool = False,
    fit: MapFit | PathLike | None = None,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Map a station series onto square cells, or onto points.

    Parameters
    ----------
    series
        NetCDF, CSV, Parquet or a dataset, with `rainfall` by time and station.
    res
        Cell size, such as ``"100m"``; a number is metres. By default 100 m, or that of `like`.
    out
        File to write; a grid then reads from it lazily. Without it a grid of up to 256 MB is
        returned in memory, and a larger one reads from a temporary file that goes when Python exits.
    stations
        Station table that gives the positions.
    method
        ``spacetime`` (the default), ``ordinary``, ``idw`` or ``nearest``.
    interval
        Sum the series to this step first, such as ``"5min"``.
    start, end
        Map only the intervals that overlap this period. Times without an offset are UTC.
    bounds, area, like, crs
        The extent, as (west, south, east, north), a vector file or a raster; and the projection.
    points
        Station table of the places to predict at. The result is then a station series.
    radar
        NetCDF, a dataset, or a folder or glob of GeoTIFFs, to merge as external drift.
    quantiles
        Add the 90% interval, `rainfall_p05` and `rainfall_p95`.
    members, seed
        Add this many conditional simulations, `rainfall_members`.
    quality_control
        Leave out spikes, false zeros and stations that disagree with their neighbours.
    past_only
        Map and screen each step from its own and earlier readings alone.
    fit
        An earlier grid, or its `MapFit` as an object or a JSON file. Nothing is fitted again, and the method,
        the cells, `quality_control` and `past_only` are the fit's.
    scheduler
        The address of a Dask scheduler whose workers do the mapping.

    Returns
    -------
    xarray.Dataset
        `rainfall` (mm), `rainfall_rate` (mm/h), `rainfall_se` (mm) and `flag` by (time, y, x).
        A step at which no station reported is NaN.
    """
    options = {name: value for name, value in locals().items() if value is not None}
    where: dict[str, Any] = {
        name: options[name] for name in ("res", "crs", "bounds", "area", "like") if name in options
    }
    method = method and method_named(method)
    _check_call(options, where)
    defaults = grid.__kwdefaults__ or {}
    said = {
        n: str(v) if isinstance(v, datetime) else v for n, v in options.items() if v is not defaults.get(n)
    }
    attrs = provenance("series" if points is not None else "grid", "grid", **said)

    with (
        threadpool_limits(1, "blas"),  # The matrices are small, and threads only get in each other's way.
        map_inputs(series, stations=stations, interval=interval, start=start, end=end, radar=radar) as inputs,
        on_cluster(scheduler),
    ):
        frozen = None if fit is None else frozen_fit(fit, inputs, method)
        cells = frozen.cells if frozen and not where else None
        if points is None:
            cells = cells or choose_cells(inputs.series, **where)
        map_crs = cells.crs if cells else local_crs(inputs.series["lon"].values, inputs.series["lat"].values)
        if cells and members * cells.size > _MAX_MEMBER_VALUES:
            raise UsageError(
                f"--members {members} on {cells.size:,} cells passes the limit of {_MAX_MEMBER_VALUES:,} values "
                "a step. Choose fewer members or a coarser --res."
            )
        used = (
            frozen
            or inputs.fits(
                [method or "spacetime"], map_crs, past_only=past_only, quality_control=quality_control
            )[0]
        )
        used = replace(used, cells=cells) if cells else used
        if members and used.method in ("idw", "nearest"):
            raise UsageError(f"--members needs kriging, not {used.method}. Leave out --method.")
        if points is not None:
            return _at_points(inputs, used, map_crs, points, out, attrs)
        if out is None:
            folder = tempfile.mkdtemp(prefix="rainmap-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder, "grid.nc") if out is None else Path(out)
        _write(inputs, used, path, attrs, quantiles=quantiles, members=members, seed=seed)
    field = read_grid(path)
    if out is None and field.nbytes <= _MAX_IN_MEMORY_BYTES:
        field.load().close()
        shutil.rmtree(folder)
    return field


def _check_call(options: dict[str, Any], where: dict[str, Any]) -> None:
    out, members = options.get("out"), options["members"]
    if not 0 <= members <= MAX_MEMBERS or options["seed"] < 0:
        raise UsageError(
            f"--members takes 0 to {MAX_MEMBERS}, and --seed 0 or more. Choose numbers in range."
        )
    if "points" in options:
        if clashes := [name for name in where if name not in ("res", "crs")] + ["members"] * bool(members):
            raise UsageError(
                f"--points makes a station series, which has no use for --{clashes[0]}. Leave one out."
            )
        if out is not None:
            check_series_path(out)
    elif out is not None and (Path(out).suffix.lower() not in (".nc", ".nc4") or Path(out).is_dir()):
        raise UsageError(f"Cannot write a grid to {out}. Name a file that ends in .nc.")
    if out is not None:
        refuse_overwriting(
            out, [options.get(name) for name in ("series", "stations", "like", "points", "radar", "fit")]
        )


def read_fit(source: PathLike | xr.Dataset) -> MapFit:
    """The fit that a grid was made with, or one that was saved with `MapFit.to_json`."""
    if isinstance(source, xr.Dataset):
        return MapFit.from_json(source.attrs.get("fit", ""), "The grid")
    if not Path(source).is_file():
        raise UsageError(f"--fit {source} does not exist. Name a grid that rainmap made.")
    if Path(source).suffix.lower() == ".json":
        return MapFit.from_json(Path(source).read_bytes(), source)
    with read_grid(source) as earlier:
        return MapFit.from_json(earlier.attrs.get("fit", ""), source)


def frozen_fit(source: MapFit | PathLike, inputs: MapInputs, method: str | None) -> MapFit:
    fit = source if isinstance(source, MapFit) else read_fit(source)
    if fit.step_s != inputs.step_s:
        raise RainmapError(
            f"The fit is for steps of {format_duration(fit.step_s)}, and the series has "
            f"{format_duration(inputs.step_s)}. Give the same --interval, or leave out --fit."
        )
    if method not in (None, fit.method, "spacetime" if fit.note else None):
        raise UsageError(f"The fit is for --method {fit.method}. Leave out --method or --fit.")
    if (fit.radar_slope is None) != (inputs.radar is None):
        raise UsageError(
            f"The fit was made {'without' if inputs.radar else 'with'} --radar. Do the same, or leave out --fit."
        )
    return fit


def _write(
    inputs: MapInputs,
    fit: MapFit,
    path: Path,
    attrs: dict[str, Any],
    *,
    quantiles: bool,
    members: int,
    seed: int,
) -> None:
    cells, period = fit.cells, inputs.period
    assert cells and cells.crs
    record = inputs.record(fit, cells.crs)
    tally = Tally.of(record, *inputs.numbers(period))
    refuse_unless_room(path, cells, period.stop - period.start, tally.n_wet_steps, 2 * quantiles + members)
    radar = inputs.radar_at(*(axis.ravel() for axis in cells.lon_lat())) if inputs.radar else None
    targets = Targets(cells.x, cells.y, is_grid=True)
    field = RainField(
        fit, record.instruments, targets, radar=radar, quantiles=quantiles, members=members, seed=seed
    )
    attrs = attrs | describe(inputs, fit, record.instruments, tally)
    attrs["crs_name"] = cells.crs.to_string() if cells.crs.to_epsg() else cells.crs.name
    attrs["resolution_m"] = cells.dx
    if tally.reports.any():
        stations_m = np.unique(record.instruments.positions_m[tally.reports], axis=0)
        attrs["station_x"], attrs["station_y"] = stations_m.T.round(1)
    with writing_grid(
        path,
        edges_s=inputs.edges_s[period.start : period.stop + 1],
        cells=cells,
        station_count=tally.station_count,
        attrs=attrs,
        quantiles=quantiles,
        members=members,
    ) as writer:
        for frame in mapped_frames(field, record, *inputs.numbers(period), tally.n_wet_steps):
            writer.write(*frame)
        writer.attrs |= {
            "grid_mean_total_mm": field.mean_total_mm,
            "clipping_added_mm": field.clipping_added_mm,
        }


def _at_points(
    inputs: MapInputs, fit: MapFit, crs: CRS, table: PathLike, out: PathLike | None, attrs: dict[str, Any]
) -> xr.Dataset:
    from rainmap.io.stations import read_stations
    from rainmap.workflows.scratch import scratch_array

    places, period = read_stations(table, need_files=False), inputs.period
    lon, lat = np.array([(place.lon, place.lat) for place in places]).T
    positions_m = project(lon, lat, crs)
    record = inputs.record(fit, crs)
    away_m = np.hypot(*(positions_m - record.instruments.positions_m.mean(axis=0)).T)
    if not (away_m < 2e6).all():
        raise RainmapError(
            f"{places[int(np.argmax(~(away_m < 2e6)))].place} lies over 2,000 km from the stations. Check its position."
        )
    tally = Tally.of(record, *inputs.numbers(period))
    field = RainField(
        fit, record.instruments, Targets(*positions_m.T), radar=inputs.radar_at(lon, lat), quantiles=True
    )
    shape = period.stop - period.start, len(places)
    variables = {
        name: scratch_array(shape, np.int8 if name == "flag" else np.float32)
        for name in ("rainfall", "rainfall_rate", "rainfall_se", *field.extras, "flag")
    }
    for name, steps, values in mapped_frames(field, record, *inputs.numbers(period), tally.n_wet_steps):
        variables[name][steps] = values
    edges_s = inputs.edges_s[period.start : period.stop + 1]
    np.multiply(
        variables["rainfall"], HOUR_S / (edges_s[1] - edges_s[0] or np.nan), out=variables["rainfall_rate"]
    )
    result = build_series(
        edges_s=edges_s,
        names=[place.name for place in places],
        lon=lon,
        lat=lat,
        variables=variables,
        attrs=attrs
        | describe(inputs, fit, record.instruments, tally)
        | {"title": "Rainfall mapped to points"},
    )
    if out is not None:
        write_series(result, out)
    return result
