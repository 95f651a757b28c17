"""Finds a station series in any dataset, whatever it calls its parts, and reads it only when asked."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core import indexing

from rainmap.core.errors import RainmapError
from rainmap.core.flags import Flag
from rainmap.core.provenance import check_format
from rainmap.core.time import format_instant
from rainmap.core.units import HOUR_S
from rainmap.io.netcdf import to_seconds
from rainmap.io.series_axes import even_axis, is_sentinel, mm_per_step

logger = logging.getLogger(__name__)

DEPTH_NAMES = ("rainfall", "rainfall_amount", "rainfall_mm", "rain", "precipitation", "precip")
RATE_NAMES = ("rainfall_rate", "rain_rate")
STATION_NAMES = ("station", "station_id", "id", "station_name", "name")
LON_NAMES, LAT_NAMES = ("lon", "longitude"), ("lat", "latitude")
OTHER_DEPTHS = ("rainfall_se", "rainfall_p05", "rainfall_p95", "gauge_rainfall", "gauge_rainfall_se")
PER_STATION = ("clock_offset", "calibration", "instrument")

# From sorted step numbers and station numbers to a (step, station) array.
Reader = Callable[[np.ndarray, np.ndarray], np.ndarray]


def series_parts(source: xr.Dataset, place: str) -> dict[str, Any]:
    """The arguments of `build_series` for `source`."""
    is_ours = "rainmap_version" in source.attrs
    if is_ours:
        check_format("series", source.attrs.get("format_version", 1), place)
    rain_name = find_rain_name(source, place)
    source = _plain_axes(source, rain_name)
    time_dim, station_dim = _dimensions(source[rain_name], place)
    ends_s, stated_step_s = read_stamps(source, time_dim, place)
    edges_s, steps = even_axis(ends_s, stated_step_s, place)
    step_s, shape = float(edges_s[1] - edges_s[0]), (edges_s.size - 1, source.sizes[station_dim])
    rows = np.full(shape[0], -1)
    rows[steps] = np.arange(steps.size)

    def stored(name: str) -> xr.Variable:
        return source[name].variable.transpose(time_dim, station_dim)

    def depths(name: str) -> Reader:
        units = source[name].attrs.get("units") or ("mm/h" if name.lower() in RATE_NAMES else "mm")
        factor = mm_per_step(str(units), step_s, f"{name} in {place}")
        is_reading = name in (rain_name, "gauge_rainfall")
        return _reader(stored(name), rows, factor, step_s if is_reading else None)

    refuse_conflicts(stored(rain_name), ends_s, rows[steps], place)
    present = {str(name) for name in source.variables if set(source[name].dims) == {time_dim, station_dim}}
    rainfall = depths(rain_name)
    per_hour = HOUR_S / step_s if step_s else np.nan
    readers = {"rainfall": rainfall, "rainfall_rate": lambda *key: rainfall(*key) * per_hour}
    readers |= {name: depths(name) for name in OTHER_DEPTHS if name in present}
    if "coverage" in present:
        readers["coverage"] = _reader(stored("coverage"), rows)
    variables: dict[str, Any] = {name: lazy_array(read, shape, np.float32) for name, read in readers.items()}
    # Other people's flags mean other things.
    our_flags = _reader(stored("flag"), rows) if is_ours and "flag" in present else None
    variables["flag"] = lazy_array(_flag_reader(rainfall, our_flags), shape, np.int8)
    for name in PER_STATION:
        if name in source and source[name].size == shape[1]:
            values = source[name].values.ravel()
            variables[name] = values if name == "clock_offset" else np.array(_texts(values))

    names = _names(source, station_dim, place)
    return {
        "edges_s": edges_s,
        "names": names,
        "lon": _degrees(source, LON_NAMES, names, 360, place),
        "lat": _degrees(source, LAT_NAMES, names, 90, place),
        "variables": variables,
        "attrs": {k: v for k, v in source.attrs.items() if k not in ("Conventions", "step_seconds")},
    }


def _find(source: xr.Dataset, wanted: Iterable[str]) -> str | None:
    names = {str(name).lower(): str(name) for name in source.variables}
    return next((names[name] for name in wanted if name in names), None)


def find_rain_name(source: xr.Dataset, place: str) -> str:
    standard = [
        str(name).lower()
        for name, array in source.data_vars.items()
        if str(array.attrs.get("standard_name")).endswith(("precipitation_amount", "rainfall_amount"))
    ]
    name = _find(source, [*DEPTH_NAMES, *standard, *RATE_NAMES])
    if name is None or source[name].dtype.kind not in "fiu":
        raise RainmapError(
            f"{place} has no rain in numbers; its variables are {', '.join(map(str, source.data_vars))}. "
            "Name the depth in each interval rainfall."
        )
    return name


def _plain_axes(source: xr.Dataset, rain_name: str) -> xr.Dataset:
    """Restore an axis that the choice of one station or time removed, and put zoned times in UTC."""
    for lone in (_find(source, STATION_NAMES), _find(source, ["time"])):
        if lone and source[lone].ndim == 0 and source[rain_name].ndim < 2:
            labels = [name for name in (*PER_STATION, *LON_NAMES, *LAT_NAMES) if name in source.data_vars]
            source = source.set_coords([lone, *labels]).expand_dims(lone)
    zoned = {name: index for name, index in source.indexes.items() if getattr(index, "tz", None)}
    return source.assign_coords({name: index.tz_convert(None) for name, index in zoned.items()})


def _dimensions(rain: xr.DataArray, place: str) -> tuple[str, str]:
    dims = [str(dim) for dim in rain.dims]
    times = [dim for dim in dims if rain[dim].dtype.kind == "M" or dim.lower() == "time"]
    if len(dims) != 2 or len(times) != 1 or rain.size == 0:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in rain.sizes.items())
        raise RainmapError(
            f"{place} is not a station series: {rain.name} has the shape ({sizes}). "
            "Give a file with rain by time and station, such as the one that rainmap estimate writes."
        )
    return times[0], next(dim for dim in dims if dim != times[0])


def read_stamps(source: xr.Dataset, time_dim: str, place: str) -> tuple[np.ndarray, float | None]:
    """The end of each stored interval, and the intervals' length if the file states it."""
    time = source[time_dim]
    if time.dtype.kind != "M" or time.isnull().any():
        raise RainmapError(
            f"{place} has times that are not dates. Give every step a time, with units such as "
            "'seconds since 1970-01-01' in the standard calendar."
        )
    name = time.attrs.get("bounds") or time.encoding.get("bounds") or "time_bnds"
    if name in source.variables and source[name].dtype.kind == "M" and source[name].size == time.size * 2:
        stamps_s, bounds_s = (
            to_seconds(time.values),
            to_seconds(source[name].transpose(time_dim, ..., missing_dims="ignore").values).reshape(-1, 2),
        )
        starts_s, ends_s = bounds_s.min(axis=1), bounds_s.max(axis=1)
        lengths_s = ends_s - starts_s
        step_s = float(np.median(lengths_s))
        # Bounds that miss their stamps are left over from before someone shifted or resampled the series.
        if step_s > 0 and ((starts_s <= stamps_s) & (stamps_s <= ends_s)).all():
            if (odd := np.abs(lengths_s - step_s) > step_s / 5).any():
                raise RainmapError(
                    f"In {place} the interval ending {format_instant(ends_s[odd][0])} differs in length "
                    "from the rest. Sum the readings to one interval."
                )
            return ends_s, step_s
    stated = pd.to_numeric(source.attrs.get("step_seconds", 0), errors="coerce")
    # An attribute outlives resampling, so it counts only where the stamps say nothing.
    return to_seconds(time.values), float(stated) if time.size == 1 and stated > 0 else None


def refuse_conflicts(rain: xr.Variable, ends_s: np.ndarray, kept: np.ndarray, place: str) -> None:
    """A step may be stored twice, as where files were joined, but not with different readings."""
    repeats = np.flatnonzero(kept != np.arange(kept.size))
    for first in range(0, repeats.size, 4096):
        rows = repeats[first : first + 4096]
        same = np.isclose(rain[rows].values, rain[kept[rows]].values, equal_nan=True).all(axis=1)
        if not same.all():
            raise RainmapError(
                f"{place} holds {format_instant(ends_s[rows[~same][0]])} twice, with different readings. "
                "Keep one; if the times are local, convert them to UTC."
            )


def _texts(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f" and (values % 1 == 0).all():
        values = values.astype(np.int64)
    return [v.decode(errors="replace").strip() if isinstance(v, bytes) else str(v) for v in values]


def _names(source: xr.Dataset, station_dim: str, place: str) -> list[str]:
    labels = xr.Dataset({name: v for name, v in source.variables.items() if v.dims == (station_dim,)})
    roles = [str(n).lower() for n, v in labels.variables.items() if v.attrs.get("cf_role") == "timeseries_id"]
    is_named = source[station_dim].dtype.kind in "OSU"
    own = [station_dim.lower()]
    label = _find(labels, own if is_named else [*roles, *STATION_NAMES[1:3], *own, *STATION_NAMES])
    names = _texts(source[label or station_dim].values)
    if (index := pd.Index(names)).has_duplicates:
        raise RainmapError(f"{place} has two stations named {index[index.duplicated()][0]!r}. Rename one.")
    return names


def _degrees(
    source: xr.Dataset, wanted: tuple[str, ...], names: list[str], limit: float, place: str
) -> np.ndarray:
    name = _find(source, wanted)
    if name is None or source[name].size != len(names):
        return np.full(len(names), np.nan)
    degrees = np.array(pd.to_numeric(source[name].values.ravel(), errors="coerce"), dtype=float)
    if (wrong := np.abs(degrees) > limit).any():
        logger.warning(
            "%s gives station %r the %s %g, which is not in WGS 84 degrees. Such positions count as unknown.",
            place,
            names[wrong.argmax()],
            name,
            degrees[wrong][0],
        )
    return np.where(wrong, np.nan, np.where(degrees > 180, degrees - 360, degrees))


def _reader(stored: xr.Variable, rows: np.ndarray, factor: float = 1, step_s: float | None = None) -> Reader:
    """Reads step i from row ``rows[i]``, or as NaN if that is -1.

    Negative values are NaN, and so are sentinels if `step_s` says how long the rain had to fall.
    """

    def read(steps: np.ndarray, stations: np.ndarray) -> np.ndarray:
        held = rows[steps] >= 0
        values = np.full((steps.size, stations.size), np.nan, dtype=np.float32)
        if held.any() and stations.size:
            (row_key, row_pick), (key, pick) = _as_slice(rows[steps][held]), _as_slice(stations)
            block = stored[row_key, key].values[row_pick][:, pick]
            usable = (block >= 0) & (block < 1e30)
            if step_s is not None:
                usable &= ~is_sentinel(block, step_s)
            values[held] = np.where(usable, block, np.nan) * float(factor)
        return values

    return read


def _as_slice(wanted: np.ndarray) -> tuple[slice | np.ndarray, slice | np.ndarray]:
    """What to read, and what to take from that. NetCDF reads a slice far faster than a list."""
    first, span = int(wanted.min()), int(np.ptp(wanted)) + 1
    if span > 16 * wanted.size + 4096:
        return wanted, slice(None)
    return slice(first, first + span), slice(None) if (np.diff(wanted) == 1).all() else wanted - first


def _flag_reader(rainfall: Reader, flags: Reader | None) -> Reader:
    def read(steps: np.ndarray, stations: np.ndarray) -> np.ndarray:
        stated = Flag.OK if flags is None else np.nan_to_num(flags(steps, stations), nan=Flag.OK)
        unexplained = np.isnan(rainfall(steps, stations)) & (stated == Flag.OK)
        return np.where(unexplained, Flag.MISSING, stated).astype(np.int8)

    return read


class _OnDemand(xr.backends.BackendArray):
    def __init__(self, read: Reader, shape: tuple[int, int], dtype: type) -> None:
        self._read, self.shape, self.dtype = read, shape, np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._get)

    def _get(self, key: tuple[Any, ...]) -> np.ndarray:
        axes = [
            np.arange(*part.indices(size)) if isinstance(part, slice) else np.asarray(part)
            for part, size in zip(key, self.shape, strict=True)
        ]
        return self._read(*map(np.atleast_1d, axes)).reshape(axes[0].shape + axes[1].shape)


def lazy_array(read: Reader, shape: tuple[int, int], dtype: type) -> indexing.ExplicitlyIndexed:
    lazy: Any = indexing.LazilyIndexedArray(_OnDemand(read, shape, dtype))
    return indexing.CopyOnWriteArray(lazy)
