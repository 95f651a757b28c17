"""The area that a vector file or a raster covers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyproj import CRS

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike


@dataclass(frozen=True)
class Extent:
    """(west, south, east, north) in the units of `crs`, which is None if the file states none."""

    bounds: tuple[float, ...]
    crs: CRS | None
    cell_size: float | None = None  # Of a raster whose cells are square and upright.


def parse_bounds(bounds: str | tuple[float, ...]) -> Extent:
    """Numbers that could be degrees are degrees. Others are in the grid's own CRS."""
    try:
        west, south, east, north = map(
            float, bounds.replace(",", " ").split() if isinstance(bounds, str) else bounds
        )
    except (ValueError, TypeError):
        raise UsageError(
            f"--bounds {bounds!r} is not four numbers. Write W,S,E,N, such as 4.8,52.3,5.0,52.4."
        ) from None
    in_degrees = max(abs(west), abs(east)) <= 180 and max(abs(south), abs(north)) <= 90
    crosses_180 = in_degrees and west > 90 and east < -90
    if not (south < north and (west < east or crosses_180) and np.isfinite(west + south + east + north)):
        raise UsageError(f"--bounds {bounds!r} encloses nothing. The order is west, south, east, north.")
    return Extent((west, south, east, north), CRS(4326) if in_degrees else None)


def area_extent(path: PathLike) -> Extent:
    import geopandas

    try:
        shapes = geopandas.read_file(_existing(path, "--area"))
    except (RuntimeError, ValueError) as error:
        raise RainmapError(
            f"Cannot read --area {path}: {error} Give a GeoJSON, GeoPackage or Shapefile."
        ) from error
    if not isinstance(shapes, geopandas.GeoDataFrame) or not np.isfinite(shapes.total_bounds).all():
        raise RainmapError(f"--area {path} holds no shapes. Give a file with the outline of the area.")
    return Extent(tuple(shapes.total_bounds.tolist()), shapes.crs)


def raster_extent(path: PathLike) -> Extent:
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(_existing(path, "--like")) as whole:
            # A NetCDF file lists its variables, and its positions are no rasters.
            inner = [name for name in whole.subdatasets if not name.endswith(("lat", "lon", "_bnds"))]
            with rasterio.open(inner[0] if inner else whole.name) as raster:
                place, width, height, crs = raster.transform, raster.width, raster.height, raster.crs
    except rasterio.RasterioIOError as error:
        raise RainmapError(
            f"Cannot read --like {path}: {error} Give a GeoTIFF, ASCII grid or NetCDF."
        ) from error
    if place.is_identity:
        raise RainmapError(f"--like {path} does not say where it lies. Give a georeferenced raster.")
    is_square = not place.b and not place.d and np.isclose(abs(place.a), abs(place.e), rtol=1e-7)
    return Extent(
        raster_bounds(place, width, height),
        CRS(crs.to_wkt()) if crs else None,
        round(abs(place.a), 9) if is_square else None,
    )


def raster_bounds(transform: Sequence[float], width: int, height: int) -> tuple[float, float, float, float]:
    """(west, south, east, north) of the upright rectangle around a raster with this affine transform."""
    a, b, c, d, e, f = tuple(transform)[:6]
    columns, rows = np.array([0, 0, width, width]), np.array([0, height, 0, height])
    x, y = a * columns + b * rows + c, d * columns + e * rows + f
    return float(x.min()), float(y.min()), float(x.max()), float(y.max())


def _existing(path: PathLike, option: str) -> Path:
    if not Path(path).exists():
        raise UsageError(f"{option} {path} does not exist. Check the name.")
    return Path(path)
