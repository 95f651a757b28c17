"""Any CF rain grid, ours or another's, read a run of steps at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import xarray as xr
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike
from rainmap.core.lattice import Lattice
from rainmap.io import netcdf
from rainmap.io.grids import read_grid
from rainmap.io.series_axes import even_axis, is_sentinel, mm_per_step
from rainmap.io.series_input import RATE_NAMES, find_rain_name, read_stamps, refuse_conflicts

_AXIS_NAMES = {
    "X": ("x", "lon", "longitude", "easting", "projection_x_coordinate"),
    "Y": ("y", "lat", "latitude", "northing", "projection_y_coordinate"),
}
_MEMBER_NAMES = ("member", "realization", "ensemble", "ensemble_member", "number")
_ROUNDING_MM = 1e-4  # A depth that is negative by less than this is dry, and by more is unknown.


class Field:
    """Depths in mm on ascending axes, whatever the file's units and order. What is unknown is NaN."""

    def __init__(self, source: xr.Dataset, place: str) -> None:
        self.place, self.attrs = place, dict(source.attrs)
        name = find_rain_name(source, place)
        if "time" in source.coords and source["time"].ndim == 0:
            source = source.expand_dims("time")
        rain = source[name]
        self._dims = _dimensions(rain, place)
        time_dim, y_dim, x_dim = self._dims
        ends_s, stated_step_s = read_stamps(source, time_dim, place)
        if stated_step_s is None and np.ptp(ends_s) == 0:
            raise RainmapError(
                f"{place} has one time and no bounds, so its rain has no duration. Add time_bnds."
            )
        self.edges_s, steps = even_axis(ends_s, stated_step_s, place)
        self.n_steps, self.step_s = self.edges_s.size - 1, float(self.edges_s[1] - self.edges_s[0])
        self._rows = np.full(self.n_steps, -1)
        self._rows[steps] = np.arange(steps.size)
        self.lattice = _lattice(source, rain, x_dim, y_dim, place)
        self._is_reversed = [bool(source[dim][0] > source[dim][-1]) for dim in (y_dim, x_dim)]

        self._versions: dict[int | None, xr.DataArray] = {}
        for array in [rain, *(source[name] for name in ["rainfall_members"] if name in source)]:
            others = [dim for dim in array.dims if dim not in self._dims]
            members = [dim for dim in others if _is_members(dim) or array.sizes[dim] > 1]
            array = array.squeeze([dim for dim in others if dim not in members])
            if members:
                self._versions |= {i + 1: array.isel({members[0]: i}) for i in range(array.sizes[members[0]])}
            else:
                self._versions[None] = array
        for array in self._versions.values():
            self._mm_per_unit(array)
        first = next(iter(self._versions.values())).variable
        for y in range(first.sizes[y_dim] if steps.size > (self._rows >= 0).sum() else 0):
            refuse_conflicts(
                first.isel({y_dim: y}).transpose(time_dim, x_dim), ends_s, self._rows[steps], place
            )

    @property
    def members(self) -> list[int | None]:
        """None for the field itself, and 1, 2, ... for its ensemble's members."""
        return list(self._versions)

    @property
    def is_calibrated(self) -> bool:
        return str(self.attrs.get("calibrated", "yes")).strip().lower() not in ("no", "false", "0")

    def window(self, cells: np.ndarray) -> tuple[slice, slice]:
        """The rows and columns that hold these ascending cells of the lattice."""
        columns = cells % self.lattice.nx
        rows = slice(int(cells[0]) // self.lattice.nx, int(cells[-1]) // self.lattice.nx + 1)
        return rows, slice(int(columns.min()), int(columns.max()) + 1)

    def read(self, steps: slice, window: tuple[slice, slice], member: int | None = None) -> np.ndarray:
        """(step, y, x), in a new array."""
        array, rows = self._versions[member], self._rows[steps]
        held = rows[rows >= 0]
        if not held.size:
            return np.full((rows.size, *(part.stop - part.start for part in window)), np.nan, np.float32)
        key = {self._dims[0]: slice(held[0], held[-1] + 1) if (np.diff(held) == 1).all() else held}
        for dim, part, is_reversed in zip(self._dims[1:], window, self._is_reversed, strict=True):
            size = array.sizes[dim]
            key[dim] = slice(size - part.stop, size - part.start) if is_reversed else part
        try:
            with netcdf.library_errors():
                stored = array.variable.isel(key).compute().transpose(*self._dims).values
        except OSError as error:
            raise RainmapError(f"Cannot read {self.place}: {error}. Check that it is whole.") from error
        rain = np.flip(stored, tuple(1 + axis for axis in (0, 1) if self._is_reversed[axis]))
        rain, factor = rain.astype(np.float32, order="C"), self._mm_per_unit(array)
        if not (rain.min() >= 0 and rain.max() < 999):
            with np.errstate(invalid="ignore"):
                unknown = (rain * factor < -_ROUNDING_MM) | is_sentinel(rain, self.step_s)
            rain = np.where(unknown, np.nan, np.maximum(rain, 0))
        rain *= factor
        if held.size == rows.size:
            return rain
        spread = np.full((rows.size, *rain.shape[1:]), np.nan, np.float32)
        spread[rows >= 0] = rain
        return spread

    def _mm_per_unit(self, array: xr.DataArray) -> float:
        units = array.attrs.get("units") or ("mm/h" if str(array.name).lower() in RATE_NAMES else "mm")
        return mm_per_step(str(units), self.step_s, f"{array.name} in {self.place}")


@contextmanager
def open_field(source: PathLike | xr.Dataset) -> Iterator[Field]:
    if not isinstance(source, xr.Dataset) and not Path(source).is_file():
        raise UsageError(f"There is no grid at {source}. Name one, or make it: rainmap grid --res 100m")
    with nullcontext(source) if isinstance(source, xr.Dataset) else read_grid(source) as opened:
        yield Field(opened, "The grid" if opened is source else str(source))


def is_field(source: PathLike | xr.Dataset) -> bool:
    """Whether the rain lies on a grid, and not at stations."""
    if isinstance(source, xr.Dataset):
        return source[find_rain_name(source, "The dataset")].ndim > 2
    if Path(source).suffix.lower() not in (".nc", ".nc4", ".cdf", ".h5") or not Path(source).is_file():
        return False
    with netcdf.open_netcdf(source) as opened:
        return opened[find_rain_name(opened, str(source))].ndim > 2


def _is_members(dim: object) -> bool:
    return str(dim).lower() in _MEMBER_NAMES


def _dimensions(rain: xr.DataArray, place: str) -> tuple[str, str, str]:
    def axis(letter: str) -> list[str]:
        return [
            dim
            for dim in dims
            if rain[dim].attrs.get("axis") == letter
            or {dim.lower(), rain[dim].attrs.get("standard_name")} & set(_AXIS_NAMES[letter])
        ]

    dims = [str(dim) for dim in rain.dims if dim in rain.coords]
    found = [
        [dim for dim in dims if rain[dim].dtype.kind == "M" or dim.lower() == "time"],
        axis("Y"),
        axis("X"),
    ]
    named = [dim for names in found for dim in names]
    others = [
        dim for dim, size in rain.sizes.items() if dim not in named and size > 1 and not _is_members(dim)
    ]
    if any(len(names) != 1 for names in found) or others or not rain.size:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in rain.sizes.items())
        raise RainmapError(
            f"{place} is not a rain grid: {rain.name} has the shape ({sizes}). Give a file with rain by time, "
            "y and x, and coordinates for each. rainmap grid makes one from a station series."
        )
    return named[0], named[1], named[2]


def _lattice(source: xr.Dataset, rain: xr.DataArray, x_dim: str, y_dim: str, place: str) -> Lattice:
    crs, axes = _crs(source, rain, x_dim, y_dim), []
    in_metres = crs is None or crs.axis_info[0].unit_conversion_factor == 1
    for dim in (x_dim, y_dim):
        in_km = str(source[dim].attrs.get("units")).lower().startswith(("km", "kilomet"))
        centres = source[dim].values.astype(float) * (1000 if in_km and in_metres else 1)
        if crs is not None and crs.is_geographic:
            centres = np.unwrap(centres, period=360)
        size = np.ptp(centres) / (centres.size - 1) if centres.size > 1 else None
        if size is not None and not (
            size > 0
            and np.abs(centres - np.linspace(centres[0], centres[-1], centres.size)).max() < size / 20
        ):
            raise RainmapError(
                f"{place} has cells of uneven size along {dim}. Put it on a regular grid first."
            )
        axes.append((float(centres.min()), size, centres.size))
    (x, dx, nx), (y, dy, ny) = axes
    if not (size := dx or dy or source.attrs.get("resolution_m")):
        raise RainmapError(f"{place} has one cell, of no stated size. Give it the attribute resolution_m.")
    dx, dy = float(dx or size), float(dy or size)
    return Lattice(crs=crs, west=x - dx / 2, south=y - dy / 2, dx=dx, dy=dy, nx=nx, ny=ny)


def _crs(source: xr.Dataset, rain: xr.DataArray, x_dim: str, y_dim: str) -> CRS | None:
    x = source[x_dim]
    is_degrees = x_dim.lower().startswith("lon") or str(x.attrs.get("units")).startswith("degree")
    for crs in _stated_systems(source, rain):
        # A grid in metres may carry the datum of its `lon` and `lat`, and the other way round.
        if crs.is_geographic == is_degrees or (crs.is_geographic and np.abs(x).max() <= 360):
            return crs.to_2d()
    return CRS.from_epsg(4326) if is_degrees else _utm_that_fits(source, x_dim, y_dim)


def _utm_that_fits(source: xr.Dataset, x_dim: str, y_dim: str) -> CRS | None:
    """The local UTM zone, if it takes the corner cells' own `lon` and `lat` to their x and y."""
    if not all(name in source and set(source[name].dims) == {x_dim, y_dim} for name in ("lon", "lat")):
        return None
    corners = source[["lon", "lat"]].isel(
        {x_dim: xr.Variable("corner", [0, -1]), y_dim: xr.Variable("corner", [0, -1])}
    )
    lon, lat = corners["lon"].values, corners["lat"].values
    if not np.isfinite(lon + lat).all():
        return None
    crs = CRS.from_epsg((32601 if lat.mean() >= 0 else 32701) + int((lon.mean() + 180) % 360 // 6))
    placed = Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    return crs if np.allclose(placed, [corners[x_dim], corners[y_dim]], rtol=0, atol=5) else None


def _stated_systems(source: xr.Dataset, rain: xr.DataArray) -> Iterator[CRS]:
    mapping = str(rain.attrs.get("grid_mapping") or rain.encoding.get("grid_mapping")).split(":")[0]
    holders = [source[name].attrs for name in (mapping, "crs", "spatial_ref") if name in source.variables]
    for attrs in holders:
        with suppress(CRSError, KeyError):
            yield CRS.from_cf(attrs)
    for attrs in (*holders, rain.attrs, source.attrs):
        for key in attrs.keys() & {
            "crs",
            "crs_name",
            "epsg",
            "epsg_code",
            "proj4",
            "proj_string",
            "projection",
        }:
            with suppress(CRSError):
                yield CRS.from_user_input(str(attrs[key]))
