"""A flood model's DEM: where its cells lie, and which of them hold ground."""

import math
import warnings
from pathlib import Path

import numpy as np
from pyproj import CRS

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike
from rainmap.core.lattice import Lattice
from rainmap.io.extents import raster_bounds

_MAX_MASK_CELLS = 16_000_000  # A larger DEM's no-data outline is sampled.


def read_terrain(path: PathLike) -> tuple[Lattice, np.ndarray]:
    """The cells of any raster that GDAL reads, and a mask of its ground with the south row first.

    A rotated raster counts as the upright rectangle around it.
    """
    import rasterio

    if not Path(path).exists():
        raise UsageError(f"There is no raster at {path}. Give --like the model's DEM.")
    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(Path(path)) as dem:
            transform, nx, ny = dem.transform, dem.width, dem.height
            if transform.is_identity or not dem.count:
                raise RainmapError(
                    f"{path} is not one raster with a position. Give --like the DEM as a GeoTIFF or ESRI ASCII grid."
                )
            crs = CRS.from_wkt(dem.crs.to_wkt()).to_2d() if dem.crs else None
            thinning = math.ceil(math.sqrt(nx * ny / _MAX_MASK_CELLS))
            heights = dem.read(1, masked=True, out_shape=(-(-ny // thinning), -(-nx // thinning)))
    except rasterio.errors.RasterioError as error:
        raise RainmapError(f"Cannot read {path} as a raster: {error} Save the DEM as a GeoTIFF.") from None
    has_ground = ~np.ma.getmaskarray(heights) & np.isfinite(heights.data)
    if not has_ground.any():  # A template, of which only the cells matter.
        has_ground[:] = True
    west, south, east, north = raster_bounds(transform, nx, ny)
    a, b, d, e = transform.a, transform.b, transform.d, transform.e
    dx, dy = math.hypot(a, d), math.hypot(b, e)
    if b or d:
        nx, ny = math.ceil((east - west) / dx), math.ceil((north - south) / dy)
        has_ground = np.ones((1, 1), bool)
    crs = crs if crs is not None and (crs.is_projected or crs.is_geographic) else None
    cells = Lattice(crs=crs, west=west, south=south, dx=dx, dy=dy, nx=nx, ny=ny)
    return cells, has_ground[:: 1 if e > 0 else -1, :: 1 if a > 0 else -1]
