"""The one writer behind every NetCDF grid export, and the station file for Delft-FEWS."""

import tempfile
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import pandas as pd

from rainmap.core.flags import Flag
from rainmap.core.time import to_datetime
from rainmap.core.units import DAY_S, HOUR_S
from rainmap.io import netcdf
from rainmap.io.exports.job import Blocks, Job, Sums, Writer
from rainmap.io.series import build_series, read_series, write_series

_SECONDS = {"seconds": 1, "minutes": 60, "hours": HOUR_S}


def _write_grid(path: Path, job: Job, blocks: Blocks) -> None:
    form, cells = job.format, job.cells
    is_packed = bool(form.writer is PACKED_GRID)
    rows = slice(None, None, -1 if form.north_first else 1)
    kind: Any = "NETCDF4_CLASSIC" if is_packed else "NETCDF3_64BIT_OFFSET"
    with netcdf.library_errors(), netCDF4.Dataset(path, "w", format=kind) as file:
        file.set_fill_off()
        coordinates = _define_axes(file, job)
        rain = _define_field(file, job, form.variable, _rain_attributes(job), is_packed)
        flag_attrs = netcdf.ATTRIBUTES["flag"] | netcdf.flag_attributes([Flag.OK, Flag.FILLED, Flag.MISSING])
        flag = _define_field(file, job, "flag", flag_attrs, is_packed) if job.has_flags else None
        # NetCDF-3 moves all its data when the header grows, so room is held for the last attributes.
        file.setncatts({"Conventions": "CF-1.8", **_storable(job.attrs), "room": " " * 2000})
        for name, values in coordinates.items():
            file[name][:] = values

        def store(first: int, depths: np.ndarray, flags: np.ndarray | None) -> int:
            steps, shape = slice(first, first + len(depths)), (-1, cells.ny, cells.nx)
            values = depths * np.float32(HOUR_S / job.clock.step_s) if form.as_rate else depths
            rain[steps] = (values if form.gaps == "never" else netcdf.storable(values)).reshape(shape)[
                :, rows
            ]
            if flag is not None:
                flag[steps] = (np.zeros_like(depths, np.int8) if flags is None else flags).reshape(shape)[
                    :, rows
                ]
            return steps.stop

        def pad(first: int, n_frames: int) -> int:
            for run in job.runs(n_frames):
                zeros = np.zeros((run.stop - run.start, cells.size), np.float32)
                store(first + run.start, zeros, np.full_like(zeros, Flag.FILLED, np.int8))
            return first + n_frames

        done = pad(0, job.zero_frames[0])
        for depths, flags in blocks:
            done = store(done, depths, flags)
        pad(done, job.zero_frames[1])
        file.delncattr("room")
        file.setncatts(_storable(job.attrs))


def _storable(attrs: dict[str, Any]) -> dict[str, Any]:
    # The classic model holds text as bytes.
    return {key: value.encode() if isinstance(value, str) else value for key, value in attrs.items()}


def _define_axes(file: netCDF4.Dataset, job: Job) -> dict[str, np.ndarray]:
    """Returns the values to store once the header is whole."""
    form, cells, edges_s = job.format, job.cells, job.edges_s
    if form.elapsed_hours:
        edges, time_attrs = (edges_s - edges_s[0]) / HOUR_S, {"units": "hours"}
    else:
        # Whole numbers from a nearby epoch survive the models that read time as float32.
        edges_s = edges_s + (0 if form.in_utc else job.clock.offset_s)
        epoch_s, unit = edges_s[0] // DAY_S * DAY_S, "seconds" if (edges_s % 60).any() else "minutes"
        edges = (edges_s - epoch_s) / _SECONDS[unit]
        since = f"{unit} since {to_datetime(epoch_s):%Y-%m-%d %H:%M:%S}"
        time_attrs = {"standard_name": "time", "units": since, "calendar": "standard"}
    inset = 0 if form.corners else 0.5
    x, y = cells.x_edges[:-1] + inset * cells.dx, cells.y_edges[:-1] + inset * cells.dy
    values = {"time": edges[1:] if form.stamp == "end" else edges[:-1], "x": x}
    values["y"] = y[::-1] if form.north_first else y
    attrs = {"time": time_attrs | {"axis": "T", "long_name": f"{form.stamp} of the interval"}}
    for name, angle in (("x", "lon"), ("y", "lat")):
        attrs[name] = netcdf.ATTRIBUTES[angle if cells.is_geographic else name] | {"axis": name.upper()}
        if not cells.is_geographic and cells.unit_m != 1:
            attrs[name]["units"] = (
                "US_survey_foot" if 0.3048 < cells.unit_m < 0.305 else f"{cells.unit_m:g} m"
            )
    # LISFLOOD-FP takes a dimension's number for its variable's, so both come first and in this order.
    for name in ("time", "x", "y"):
        file.createDimension(name, None if name == "time" else len(values[name]))
    for name in ("time", "x", "y"):
        file.createVariable(name, "f8", (name,)).setncatts(attrs[name])
    if form.stamp == "end":
        file.createDimension("nv", 2)
        file.createVariable("time_bnds", "f8", ("time", "nv"), chunksizes=(1024, 2))
        file["time"].bounds = "time_bnds"
        values["time_bnds"] = np.column_stack([edges[:-1], edges[1:]])
    if cells.crs is not None:
        file.createVariable("crs", "i4").setncatts(_storable(cells.crs.to_cf()))
        values["crs"] = np.array(0)
    return values


def _rain_attributes(job: Job) -> dict[str, Any]:
    attrs = netcdf.ATTRIBUTES["rainfall_rate" if job.format.as_rate else "rainfall"]
    return attrs | ({"ancillary_variables": "flag"} if job.has_flags else {})


def _define_field(file: netCDF4.Dataset, job: Job, name: str, attrs: dict[str, Any], is_packed: bool) -> Any:
    packing: dict[str, Any] = {
        "compression": "zlib",
        "complevel": 1,
        "chunksizes": (1, job.cells.ny, job.cells.nx),
    }
    variable = file.createVariable(
        name,
        "i1" if name == "flag" else "f4",
        ("time", "y", "x"),
        fill_value=None if name == "flag" or job.format.gaps == "never" else netcdf.FILL,
        **(packing if is_packed else {}),
    )
    variable.setncatts(attrs | ({} if job.cells.crs is None else {"grid_mapping": "crs"}))
    variable.set_auto_maskandscale(False)
    return variable


def _read_grid(path: Path, job: Job, sums: Sums) -> None:
    form, clock = job.format, job.clock
    with netcdf.library_errors(), netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        unit, _, epoch = file["time"].units.partition(" since ")
        zero_s = (
            pd.Timestamp(epoch).timestamp() - (0 if form.in_utc else clock.offset_s)
            if epoch
            else job.run_s[0]
        )
        starts_s = zero_s + file["time"][:] * _SECONDS[unit] - (clock.step_s if form.stamp == "end" else 0)
        rain, rows = file[form.variable], slice(None, None, -1 if file["y"][0] > file["y"][-1] else 1)
        to_mm = np.float32(clock.step_s / HOUR_S if rain.units != "mm" else 1)
        for run in job.runs(len(starts_s)):
            sums.add(starts_s[run], rain[run][:, rows].reshape(-1, job.n_places) * to_mm)


def _write_stations(path: Path, job: Job, blocks: Blocks) -> None:
    assert job.lon_lat is not None
    shape, done = (job.clock.n_steps, job.n_places), 0
    with tempfile.TemporaryFile(dir=path.parent) as one, tempfile.TemporaryFile(dir=path.parent) as other:
        rain, flag = (
            np.memmap(one, np.float32, "w+", shape=shape),
            np.memmap(other, np.int8, "w+", shape=shape),
        )
        for depths, flags in blocks:
            steps = slice(done, done := done + len(depths))
            rain[steps], flag[steps] = depths, Flag.OK if flags is None else flags
        lon, lat = job.lon_lat.T
        variables, attrs = (
            {"rainfall": rain, "flag": flag},
            job.attrs | {"title": "Mean rainfall on catchments"},
        )
        series = build_series(
            edges_s=job.edges_s, names=job.ids, lon=lon, lat=lat, variables=variables, attrs=attrs
        )
        write_series(series, path)


def _read_stations(path: Path, job: Job, sums: Sums) -> None:
    with read_series(path) as series:
        starts_s = netcdf.edges_of(series)[:-1]
        for run in job.runs(len(starts_s)):
            sums.add(starts_s[run], series["rainfall"][run].values)


# Engines that link NetCDF themselves get plain NetCDF-3, which every build of the library reads.
PLAIN_GRID = Writer(_write_grid, _read_grid, 4)
PACKED_GRID = Writer(_write_grid, _read_grid, 0)
STATIONS = Writer(_write_stations, _read_stations, 5)
