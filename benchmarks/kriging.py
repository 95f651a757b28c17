"""Ordinary kriging beside a loop over PyKrige's C backend, on the same simulated rain and variogram.

Both give an estimate and a variance for every cell, on one thread. PyKrige is timed on a sample of the steps.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from pykrige.ok import OrdinaryKriging as PyKrige
from pyproj import Transformer
from threadpoolctl import threadpool_limits

from rainmap.io.series import build_series, write_series
from rainmap.spatial.kriging import OrdinaryKriging
from rainmap.spatial.variogram import Variogram, distances_m
from rainmap.workflows.grid import grid

N_STATIONS, SIDE, CELL_M, BLOCK_STEPS = 100, 200, 100.0, 96
CORNER_M = np.array([490_000.0, 5_700_000.0])
VARIOGRAM = Variogram(nugget=0.1, sill=1.0, range_m=4000.0)
AXES = CORNER_M[:, None] + (np.arange(SIDE) + 0.5) * CELL_M


def simulate(n_steps, missing):
    rng = np.random.default_rng(0)
    stations = CORNER_M + rng.uniform(400, SIDE * CELL_M - 400, (N_STATIONS, 2))
    root = np.linalg.cholesky(
        VARIOGRAM.covariance(distances_m(stations, stations)) + 0.1 * np.eye(N_STATIONS)
    )
    rain = 0.2 * np.maximum(rng.normal(size=(n_steps, N_STATIONS)) @ root.T + 0.7, 0) ** 2
    return stations, np.where(rng.random(rain.shape) < missing, np.nan, rain)


def pykrige_step(stations, readings):
    known = np.isfinite(readings)
    model = {"sill": VARIOGRAM.sill, "nugget": VARIOGRAM.nugget, "range": 3 * VARIOGRAM.range_m}
    return PyKrige(*stations[known].T, readings[known], "exponential", model).execute(
        "grid", *AXES, backend="C"
    )


def solve(stations, rain):
    """Solve every step, and return the last one's estimates and variances."""
    solver = OrdinaryKriging(stations, np.column_stack([a.ravel() for a in np.meshgrid(*AXES)]), VARIOGRAM)
    for first in range(0, len(rain), BLOCK_STEPS):
        (estimates,), variances, pattern = solver.predict(rain[first : first + BLOCK_STEPS])
    return estimates[-1], variances[pattern[-1]]


def timed(function, *arguments, **options):
    started = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - started, result


def compare(n_steps, n_sampled, missing, folder):
    stations, rain = simulate(n_steps, missing)
    sampled = [timed(pykrige_step, stations, readings) for readings in rain[-n_sampled:]]
    peer_s = np.median([seconds for seconds, _ in sampled]) * n_steps
    solver_s, ours = timed(solve, stations, rain)
    difference = max(np.abs(a - b.ravel()).max() for a, b in zip(ours, sampled[-1][1], strict=True))

    lon, lat = Transformer.from_crs(32631, 4326, always_xy=True).transform(*stations.T)
    series = build_series(
        edges_s=60 * np.arange(n_steps + 1),
        names=[f"s{n}" for n in range(N_STATIONS)],
        lon=lon,
        lat=lat,
        variables={"rainfall": rain},
        attrs={},
    )
    write_series(series, folder / "series.nc")
    whole_s, field = timed(grid, folder / "series.nc", res=CELL_M, out=folder / "grid.nc")
    field.close()
    print(f"\n{missing:.0%} of readings missing at random")
    print(f"  PyKrige, C backend  {peer_s:7.2f} s")
    print(f"  rainmap's solver    {solver_s:7.2f} s  {peer_s / solver_s:4.0f}x  differs by {difference:.1e}")
    print(
        f"  rainmap.grid        {whole_s:7.2f} s  {peer_s / whole_s:4.0f}x  file to file, "
        f"{field.sizes['x']} x {field.sizes['y']} cells, {(folder / 'grid.nc').stat().st_size / 1e6:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1440)
    parser.add_argument("--sampled", type=int, default=10, help="steps on which PyKrige is timed")
    options = parser.parse_args()
    print(f"{N_STATIONS} stations, {SIDE} x {SIDE} cells, {options.steps} simulated wet steps; CPU time")
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        for missing in (0, 0.03):
            compare(options.steps, options.sampled, missing, Path(folder))


if __name__ == "__main__":
    main()
