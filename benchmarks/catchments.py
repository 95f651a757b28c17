"""Hyetographs for many subcatchments: the whole of `rainmap.export` beside exactextract's zonal means alone."""

import argparse
import tempfile
import time
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource

import rainmap

WEST, SOUTH, WIDTH_M, CELLS = 500_000, 5_700_000, 20_000, 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catchments", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=288)
    options = parser.parse_args()

    rng, bounds = np.random.default_rng(0), (WEST, SOUTH, WEST + WIDTH_M, SOUTH + WIDTH_M)
    seeds = shapely.multipoints(rng.uniform(bounds[:2], bounds[2:], (options.catchments, 2)))
    shapes = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds)), shapely.box(*bounds))
    catchments = geopandas.GeoDataFrame(geometry=shapely.segmentize(shapes, 20), crs=32630)
    rain = rng.exponential(0.5, (options.steps, CELLS, CELLS)).astype("f4")
    centres = (np.arange(CELLS) + 0.5) * WIDTH_M / CELLS
    times = pd.date_range("2026-06-01", periods=options.steps, freq="5min")
    grid = xr.Dataset(
        {"rainfall": (("time", "y", "x"), rain)},
        {"time": times, "y": SOUTH + centres[::-1], "x": WEST + centres},
        {"crs": "EPSG:32630"},
    )

    export = rainmap.export  # Imported before the clock starts, as the peer is.
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        export(grid, to="csv", out=folder, catchments=catchments)
        ours_s = time.process_time() - started
        ours = pd.read_csv(Path(folder, "rain.csv"), index_col="time").to_numpy()

    frames = [
        NumPyRasterSource(frame, *bounds, name=f"step{i}", srs_wkt=catchments.crs.to_wkt())
        for i, frame in enumerate(rain)
    ]
    started = time.process_time()
    peer = exact_extract(frames, catchments, "mean", output="pandas").to_numpy().T
    peer_s = time.process_time() - started
    print(f"{options.catchments:,} catchments, {options.steps:,} steps, {CELLS} x {CELLS} cells (CPU time)")
    print(f"rainmap {ours_s:.1f} s, exactextract {peer_s:.1f} s: {peer_s / ours_s:.1f}x")
    print(f"Largest difference: {np.abs(ours - peer).max():.1e} mm")


if __name__ == "__main__":
    main()
