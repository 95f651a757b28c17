"""A GeoTIFF with a band for each step."""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import numpy as np

from rainmap.core.errors import UsageError
from rainmap.io import netcdf
from rainmap.io.exports.job import Blocks, Job, Sums, Writer

MAX_BANDS = 65_535  # The format's own limit.


def _write(path: Path, job: Job, blocks: Blocks) -> None:
    import rasterio

    cells, clock = job.cells, job.clock
    assert cells.crs is not None
    if clock.n_steps > MAX_BANDS:
        raise UsageError(
            f"A GeoTIFF holds {MAX_BANDS:,} bands, and the grid has {clock.n_steps:,} steps. "
            "Choose a period with --start and --end."
        )
    profile = {
        "driver": "GTiff",
        "width": cells.nx,
        "height": cells.ny,
        "count": clock.n_steps,
        "crs": cells.crs_name if cells.crs.to_epsg() else cells.crs.to_wkt(),
        "transform": rasterio.Affine(cells.dx, 0, cells.west, 0, -cells.dy, cells.bounds[3]),
        "interleave": "band",
        "blockysize": min(cells.ny, max(1, 2**16 // cells.nx)),
        "compress": "deflate",
        "zlevel": 1,
        "photometric": "minisblack",
        "bigtiff": "if_safer",
    }
    with ExitStack() as stack:
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=64))
        files = [
            stack.enter_context(rasterio.open(path, "w", dtype="float32", nodata=netcdf.FILL, **profile))
        ]
        if job.has_flags:
            files.append(
                stack.enter_context(rasterio.open(path.with_stem("flag"), "w", dtype="uint8", **profile))
            )
        done = 0
        for rain, flags in blocks:
            bands = list(range(done + 1, (done := done + len(rain)) + 1))
            layers = (
                netcdf.storable(rain),
                np.zeros(rain.shape, np.uint8) if flags is None else flags.view(np.uint8),
            )
            for file, values in zip(files, layers, strict=False):
                file.write(values.reshape(-1, cells.ny, cells.nx)[:, ::-1], bands)
        for file in files:
            file.descriptions = [clock.local(end_s).isoformat() for end_s in job.edges_s[1:]]
            file.update_tags(**job.attrs, interval_s=f"{clock.step_s:g}", band_time="end of the interval")
        files[0].units = ["mm"] * clock.n_steps


def _read_back(path: Path, job: Job, sums: Sums) -> None:
    import rasterio

    with rasterio.Env(GDAL_CACHEMAX=64), rasterio.open(path) as file:
        starts_s = (
            np.array([datetime.fromisoformat(end).timestamp() for end in file.descriptions])
            - job.clock.step_s
        )
        for run in job.runs(file.count):
            rain = file.read(list(range(run.start + 1, run.stop + 1)))
            sums.add(starts_s[run], rain[:, ::-1].reshape(-1, job.n_places))


GEOTIFF = Writer(_write, _read_back, 0)
