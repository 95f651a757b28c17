"""Which files an export has, and the cells or catchments in each."""

import logging
from dataclasses import replace

import numpy as np
from pyproj import CRS, Transformer

from rainmap.core.errors import UsageError
from rainmap.core.files import PathLike
from rainmap.core.lattice import Lattice
from rainmap.core.projection import local_crs
from rainmap.io.catchments import Catchments, model_ids
from rainmap.io.exports.clock import Clock
from rainmap.io.exports.formats import FORMATS, catchment_format
from rainmap.io.exports.job import Format, Job
from rainmap.io.fields import Field
from rainmap.spatial.areas import Areas, cell_areas, cells_over_grid, merged, padded, whole_area
from rainmap.workflows.areal import over_catchments, over_terrain

logger = logging.getLogger(__name__)


def plan_files(
    name: str,
    field: Field,
    clock: Clock,
    catchments: Catchments | None,
    *,
    like: PathLike | None,
    crs: CRS | None,
    resolution_m: float | None,
) -> list[tuple[Job, Areas]]:
    """The model's own file, and then the catchments' hyetographs if that file is a grid."""
    form, grid, files = FORMATS[name], field.lattice, []
    if form.is_grid:
        areas = _model_cells(form, field, like, crs, resolution_m)
        files.append((Job(format=form, clock=clock, n_places=areas.size, lattice=areas.lattice), areas))
        if catchments is None:
            return files
        form = catchment_format(name)
    if catchments is None:
        areas = whole_area(grid) if like is None else merged(over_terrain(like, crs, grid, resolution_m))
        names = ["grid" if like is None else "dem"]
    else:
        areas, names = over_catchments(catchments, grid), catchments.names
    job = Job(format=form, clock=clock, n_places=areas.size, names=names, ids=model_ids(names))
    return [*files, (replace(job, lon_lat=_middles(areas, grid)), areas)]


def _model_cells(
    form: Format, field: Field, like: PathLike | None, crs: CRS | None, resolution_m: float | None
) -> Areas:
    grid = field.lattice
    if like is not None:
        # A GeoTIFF is laid over the DEM cell for cell; models take coarser rain.
        finest = 0.0 if form is FORMATS["geotiff"] else None
        areas = over_terrain(like, crs, grid, resolution_m or finest)
    elif form.needs_dem:
        raise UsageError(
            f"{form.title} ignores the rain's coordinates and lays it from the DEM's corner, so the export must "
            "be cut to the DEM. Name it: --like dem.asc"
        )
    elif crs is not None and grid.crs is None:
        raise UsageError(f"{field.place} states no CRS to convert from. Name it with --grid-crs.")
    else:
        if crs is None and form.needs_projection and grid.is_geographic:
            crs = local_crs(np.array([np.mean(grid.bounds[::2])]), np.array([np.mean(grid.bounds[1::2])]))
        areas = cell_areas(cells_over_grid(grid, crs, resolution_m), grid)
        if form.gaps == "never" and not areas.inside.all():
            logger.warning(
                "%.0f%% of the exported cells lie beyond the grid, and repeat the nearest rain. "
                "--like DEM checks that the model lies inside it.",
                100 * (areas.inside == 0).mean(),
            )
    if form.needs_crs and areas.lattice is not None and areas.lattice.crs is None:
        raise UsageError(f"{field.place} states no CRS, and {form.title} needs one. Name it with --grid-crs.")
    # Where a format has a mark for no data, cells beyond the grid get that in place of a neighbour's rain.
    return padded(areas, form.margin) if form.gaps == "never" or like is not None else areas


def _middles(areas: Areas, grid: Lattice) -> np.ndarray:
    """(area, 2): the longitude and latitude of each one's centre, to within a cell."""
    if grid.crs is None:
        return np.full((areas.size, 2), np.nan)
    row, column = np.divmod(areas.cells, grid.nx)
    x, y = (areas.weights @ grid.x[column], areas.weights @ grid.y[row])
    return np.column_stack(Transformer.from_crs(grid.crs, 4326, always_xy=True).transform(list(x), list(y)))
