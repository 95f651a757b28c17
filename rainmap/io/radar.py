"""A radar field, as NetCDF or GeoTIFFs, sampled at any places and intervals.

The stations set its scale, so depths and rates serve alike. Reflectivity is turned into a rate.
"""

import glob
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import xarray as xr
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike
from rainmap.core.time import format_instant
from rainmap.io.netcdf import open_netcdf, to_seconds
from rainmap.io.series_input import DEPTH_NAMES, LAT_NAMES, LON_NAMES, RATE_NAMES

logger = logging.getLogger(__name__)

_TIFF = (".tif", ".tiff")
_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_.T ]?(\d\d)[-_.:h]?(\d\d)(?:[-_.:]?(\d\d))?(?!\d)"
)
_MIN_COVERED = 0.5  # Of an interval.


@dataclass(frozen=True, kw_only=True)
class Radar:
    place: str
    starts_s: np.ndarray  # Of each frame, in order.
    ends_s: np.ndarray
    shape: tuple[int, ...]
    locate: Callable[[np.ndarray, np.ndarray], np.ndarray]  # From lon and lat to fractional (row, column).
    read: Callable[[int, slice, slice], np.ndarray]  # A frame's rows and columns.
    is_dbz: bool

    def at(self, lon: np.ndarray, lat: np.ndarray) -> Callable[[float, float], np.ndarray]:
        """A function from an interval's start and end to the mean value at each place; NaN where unseen."""
        from scipy.ndimage import map_coordinates

        pixel = np.nan_to_num(self.locate(lon, lat), nan=-9, posinf=-9, neginf=-9)
        last = np.array(self.shape)[:, None] - 1
        seen = ((pixel >= -0.5) & (pixel <= last + 0.5)).all(axis=0)
        if not seen.any():
            raise RainmapError(
                f"{self.place} does not cover the stations and the area to map. Check its CRS."
            )
        pixel = pixel[:, seen].clip(0, last)
        corner = pixel.min(axis=1).astype(int)
        rows, columns = (
            slice(low, int(np.ceil(high)) + 1) for low, high in zip(corner, pixel.max(axis=1), strict=True)
        )

        @lru_cache(4)
        def frame(index: int) -> np.ndarray:
            values = self.read(index, rows, columns).astype(np.float32)
            if self.is_dbz:  # Marshall and Palmer's Z = 200 R^1.6.
                values = np.where(values <= 5, 0, (10 ** (np.minimum(values, 55) / 10) / 200) ** 0.625)
            known = (values >= 0) & (values < 1e6)
            total, share = (
                map_coordinates(layer, pixel - corner[:, None], order=1, mode="nearest")
                for layer in (np.where(known, values, 0), known.astype(np.float32))
            )
            result = np.full(seen.size, np.nan, np.float32)
            result[seen] = total / np.where(share >= 0.5, share, np.nan)
            return result

        def during(start_s: float, end_s: float) -> np.ndarray:
            total, seconds = np.zeros((2, seen.size), np.float32)
            for index in range(
                np.searchsorted(self.ends_s, start_s, "right"), np.searchsorted(self.starts_s, end_s)
            ):
                overlap_s = min(end_s, self.ends_s[index]) - max(start_s, self.starts_s[index])
                total += overlap_s * np.nan_to_num(frame(index))
                seconds += overlap_s * np.isfinite(frame(index))
            return total / np.where(seconds >= _MIN_COVERED * (end_s - start_s), seconds, np.nan)

        return during


@contextmanager
def open_radar(source: PathLike | xr.Dataset | xr.DataArray, edges_s: np.ndarray) -> Iterator[Radar]:
    """A NetCDF file, or a file, folder or glob of GeoTIFFs. It must overlap the intervals `edges_s`."""
    step_s, opened = float(edges_s[1] - edges_s[0]), None
    try:
        if isinstance(source, xr.DataArray):
            radar = _from_dataset(source.to_dataset(name="rainfall"), "The radar", step_s)
        elif isinstance(source, xr.Dataset):
            radar = _from_dataset(source, "The radar", step_s)
        elif Path(source).is_file() and Path(source).suffix.lower() not in _TIFF:
            opened = open_netcdf(source)
            radar = _from_dataset(opened, str(source), step_s)
        else:
            radar = _from_tiffs(Path(source), step_s)
        if not ((radar.ends_s > edges_s[0]) & (radar.starts_s < edges_s[-1])).any():
            raise RainmapError(
                f"{radar.place} runs from {format_instant(radar.starts_s[0])} to {format_instant(radar.ends_s[-1])}, "
                f"and the stations from {format_instant(edges_s[0])} to {format_instant(edges_s[-1])}. "
                "Give radar for the same period, with times in UTC."
            )
        yield radar
    finally:
        if opened is not None:
            opened.close()


def _starts(ends_s: np.ndarray, lone_step_s: float) -> np.ndarray:
    """A frame lasts the usual gap between stamps, so that an absent one leaves a hole."""
    gaps = np.diff(np.unique(ends_s))
    return np.maximum(
        ends_s - (np.median(gaps) if gaps.size else lone_step_s), np.append(-np.inf, ends_s[:-1])
    )


def _from_dataset(source: xr.Dataset, place: str, step_s: float) -> Radar:
    field = _rain_field(source, place)
    time = next(str(dim) for dim in field.dims if field[dim].dtype.kind == "M")
    order = np.argsort(field[time].values, kind="stable")
    ends_s = to_seconds(field[time].values[order])
    starts_s = _starts(ends_s, step_s)
    if (name := field[time].attrs.get("bounds")) in source.variables and source[name].dtype.kind == "M":
        starts_s, ends_s = np.sort(to_seconds(source[name].transpose(time, ...).values[order]), axis=1).T
    dims = [str(dim) for dim in field.dims if dim != time]
    stored = field.variable.transpose(time, *dims)
    return Radar(
        place=place,
        starts_s=starts_s,
        ends_s=ends_s,
        shape=stored.shape[1:],
        locate=_locator(source, field, dims, place),
        read=lambda index, rows, columns: stored[order[index], rows, columns].values,
        is_dbz="dbz" in str(field.attrs.get("units")).lower(),
    )


def _rain_field(source: xr.Dataset, place: str) -> xr.DataArray:
    fields = {}
    for name, array in source.data_vars.items():
        array = array.squeeze(
            [dim for dim in array.dims if array.sizes[dim] == 1 and array[dim].dtype.kind != "M"]
        )
        if array.ndim == 3 and sum(array[dim].dtype.kind == "M" for dim in array.dims) == 1:
            fields[str(name).lower()] = array
    named = [name for name in (*DEPTH_NAMES, *RATE_NAMES) if name in fields]
    likely = [
        n
        for n, a in fields.items()
        if re.search("rain|precip|dbz|reflect", f"{n} {a.attrs.get('standard_name')}")
    ]
    choices = named[:1] or likely or list(fields)
    if len(choices) != 1:
        raise RainmapError(
            f"{place} has no one field of rain by time, y and x; its variables are "
            f"{', '.join(map(str, source.data_vars))}. Name the field rainfall, and give its times as dates."
        )
    return fields[choices[0]]


def _locator(
    source: xr.Dataset, field: xr.DataArray, dims: list[str], place: str
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    def find(*names: str) -> xr.DataArray | None:
        for name in map(str, source.variables):
            labels = {name.lower(), source[name].attrs.get("standard_name")}
            if labels & set(names) and source[name].ndim and set(source[name].dims) <= set(dims):
                return source[name]
        return None

    lon, lat = find(*LON_NAMES), find(*LAT_NAMES)
    x, y = find("x", "projection_x_coordinate"), find("y", "projection_y_coordinate")
    mapping = field.attrs.get("grid_mapping") or field.encoding.get("grid_mapping")
    crs = None
    if lon is not None and lat is not None and lon.ndim == 1:
        x, y, crs = lon, lat, CRS(4326)
    elif stated := [name for name in (mapping, "crs", "spatial_ref") if name in source.variables]:
        try:
            crs = CRS.from_cf(source[stated[0]].attrs)
        except (CRSError, KeyError):
            crs = None
    if x is not None and y is not None and crs is not None and x.ndim == 1:
        return _on_axes(x, y, crs, dims)
    if lon is not None and lat is not None and lon.ndim == 2:
        return _on_mesh(lon.transpose(*dims).values, lat.transpose(*dims).values)
    raise RainmapError(
        f"{place} does not say where it lies. Give it lon and lat, or x and y with a CF grid_mapping."
    )


def _on_axes(
    x: xr.DataArray, y: xr.DataArray, crs: CRS, dims: list[str]
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    from scipy.interpolate import interp1d

    def locate(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        east, north = Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
        if crs.is_geographic and x.values.max() > 180:
            east = east % 360
        index = {}
        for axis, values in ((x, east), (y, north)):
            factor = (
                1000 / crs.axis_info[0].unit_conversion_factor
                if str(axis.attrs.get("units")).startswith("k")
                else 1
            )
            index[axis.dims[0]] = interp1d(
                axis.values * float(factor), np.arange(axis.size), fill_value="extrapolate"
            )(values)
        return np.array([index[dim] for dim in dims])

    return locate


def _on_mesh(mesh_lon: np.ndarray, mesh_lat: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The nearest pixel of a curved grid."""
    from scipy.spatial import KDTree

    def on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        lon, lat = np.radians(lon, dtype=float), np.radians(lat, dtype=float)
        return np.nan_to_num(
            np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
        )

    mesh = on_sphere(mesh_lon, mesh_lat)
    tree, diagonal = (
        KDTree(mesh.reshape(-1, 3)),
        np.median(np.linalg.norm(mesh[1:, 1:] - mesh[:-1, :-1], axis=-1)),
    )

    def locate(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        apart, index = tree.query(on_sphere(lon, lat))
        return np.where(apart <= diagonal, np.unravel_index(index, mesh_lon.shape), np.nan)

    return locate


def _from_tiffs(source: Path, step_s: float) -> Radar:
    import rasterio

    names = source.iterdir() if source.is_dir() else [source] if source.exists() else glob.glob(str(source))  # noqa: PTH207
    paths = [path for path in map(Path, names) if path.suffix.lower() in _TIFF and path.name[0] != "."]
    if not paths:
        raise UsageError(
            f"There is no radar at {source}. Name a NetCDF file, or a folder or glob of GeoTIFFs."
        )
    stamped = sorted((stamp, path) for path in paths if (stamp := _stamp_s(path)) is not None)
    naming = "Name each for its interval's end in UTC, like radar_20240601_1205.tif."
    if not stamped:
        raise RainmapError(f"No GeoTIFF at {source} has a time in its name. {naming}")
    if len(stamped) < len(paths):
        logger.warning(
            "%d GeoTIFFs at %s have no time, and are left out. %s", len(paths) - len(stamped), source, naming
        )

    @cache
    def leave_out(path: Path, why: str) -> None:
        logger.warning("%s is left out, and the stations alone serve for its time: %s", path, why)

    for _, path in stamped:
        try:
            with rasterio.open(path) as first:
                if first.crs is None:
                    raise RainmapError(f"{path} states no CRS. Save the radar as georeferenced GeoTIFFs.")
                crs, place, shape, units = (
                    CRS(first.crs.to_wkt()),
                    first.transform,
                    first.shape,
                    first.units[0],
                )
            break
        except rasterio.RasterioIOError as error:
            leave_out(path, str(error))
    else:
        raise RainmapError(f"No GeoTIFF at {source} can be read. Check that the files are whole.")

    def locate(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
        return (np.reshape(~place, (3, 3)) @ [x, y, np.ones_like(x)])[1::-1] - 0.5

    def read(index: int, rows: slice, columns: slice) -> np.ndarray:
        path, window = stamped[index][1], ((rows.start, rows.stop), (columns.start, columns.stop))
        try:
            with rasterio.open(path) as raster:
                if raster.transform == place and raster.shape == shape:
                    values = raster.read(1, window=window, masked=True).astype(float).filled(np.nan)
                    return values * raster.scales[0] + raster.offsets[0]
            leave_out(path, f"its cells are not those of {first.name}.")
        except rasterio.RasterioIOError as error:
            leave_out(path, str(error))
        return np.full((rows.stop - rows.start, columns.stop - columns.start), np.nan)

    ends_s = np.array([stamp for stamp, _ in stamped])
    return Radar(
        place=str(source),
        starts_s=_starts(ends_s, step_s),
        ends_s=ends_s,
        shape=shape,
        locate=locate,
        read=read,
        is_dbz="dbz" in str(units).lower(),
    )


def _stamp_s(path: Path) -> float | None:
    for match in _STAMP.finditer(path.stem):
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
        try:
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return None
