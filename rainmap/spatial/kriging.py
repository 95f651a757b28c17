"""Ordinary kriging of many steps at once.

The system is inverted once, for the whole network. A step with silent stations needs no new one: giving each
silent station its own kriged value and then using the whole network's weights is exactly kriging from the
rest, and the variance grows by a term as small as the number of silent stations. Both follow from inverting
the system by blocks. So nothing is kept per pattern of silence, however many there are.
"""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from rainmap.spatial.variogram import Variogram, distances_m

_TILE_VALUES = 2**20
_KEPT_BYTES = 2**29  # Weights beyond this wait in a temporary file.


def patterns(known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of a (time, station) mask, with the steps that have it."""
    packed = np.ascontiguousarray(np.packbits(known, axis=1))
    _, group, sizes = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True
    )
    for steps in np.split(np.argsort(group, kind="stable"), np.cumsum(sizes))[:-1]:
        yield known[steps[0]], steps


class OrdinaryKriging:
    """Maps readings at `stations_m` to `targets_m`, both (n, 2) arrays of projected metres.

    `noise` is the covariance of the readings' errors beyond the nugget. The system is always solved in double
    precision; `dtype` is that of the weights and the results.
    """

    def __init__(
        self,
        stations_m: np.ndarray,
        targets_m: np.ndarray,
        variogram: Variogram,
        noise: np.ndarray | float = 0.0,
        dtype: type = np.float64,
    ) -> None:
        self._stations, self._targets, self._variogram = stations_m, targets_m, variogram
        self._dtype, n = dtype, len(stations_m)
        system = np.ones((n + 1, n + 1))
        system[:n, :n] = variogram.covariance(distances_m(stations_m, stations_m))
        np.fill_diagonal(system, np.append(np.full(n, variogram.sill), 0))
        system[:n, :n] += noise
        self._inverse = np.linalg.inv(system)
        width = max(1, _TILE_VALUES // n)
        self._tiles = [slice(first, first + width) for first in range(0, len(targets_m), width)]
        n_kept = _KEPT_BYTES // (np.dtype(dtype).itemsize * width * (n + 1))
        self._kept = [self._solve(tile) for tile in self._tiles[:n_kept]]
        if self._tiles[n_kept:]:
            self._spilled = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._spilled.close)
            for tile in self._tiles[n_kept:]:
                np.save(self._spilled, self._solve(tile))

    def predict(self, *layers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Krige (time, station) arrays, all without the stations where the first is NaN.

        Returns
        -------
        estimates : numpy.ndarray
            (layer, time, target). Not clipped; NaN for a step with no reading.
        variances : numpy.ndarray
            The kriging variance, (pattern, target): it depends only on which stations report.
        pattern : numpy.ndarray
            Each step's row in `variances`.
        """
        readings = np.array(layers, dtype=float)
        pattern = np.empty(readings.shape[1], dtype=int)
        losses = []
        for row, (known, steps) in enumerate(patterns(np.isfinite(readings[0]))):
            pattern[steps] = row
            losses.append(self._fill_silent(readings, known, steps))

        readings = readings.astype(self._dtype)
        estimates: np.ndarray = np.empty((*readings.shape[:2], len(self._targets)), self._dtype)
        variances: np.ndarray = np.empty((len(losses), len(self._targets)), self._dtype)
        for tile, solution in zip(self._tiles, self._solutions(), strict=True):
            weights, variance = solution[:-1], solution[-1]
            np.matmul(readings, weights, out=estimates[:, :, tile])
            for row, (silent, root) in enumerate(losses):
                lost = root @ weights[silent]
                variances[row, tile] = variance + np.einsum("ij,ij->j", lost, lost)
        return estimates, variances, pattern

    def _solutions(self) -> Iterator[np.ndarray]:
        yield from self._kept
        if spilled := self._tiles[len(self._kept) :]:
            self._spilled.seek(0)
            yield from (np.load(self._spilled) for _ in spilled)

    def _fill_silent(
        self, readings: np.ndarray, known: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Krige the silent stations in place. Returns them, and a root of their errors' covariance."""
        silent, heard = np.flatnonzero(~known), np.flatnonzero(known)
        if heard.size == 0:
            readings[:, steps] = np.nan
            return silent, np.full((1, silent.size), np.nan)
        root = np.linalg.inv(np.linalg.cholesky(self._inverse[np.ix_(silent, silent)]))
        weights = -self._inverse[np.ix_(heard, silent)] @ root.T @ root
        readings[:, steps[:, None], silent] = readings[:, steps[:, None], heard] @ weights
        return silent, root.astype(self._dtype)

    def _solve(self, tile: slice) -> np.ndarray:
        """For a run of targets: a row of weights for each station of the whole network, then the variance."""
        apart = distances_m(self._stations, self._targets[tile])
        covariance = np.ones((len(apart) + 1, apart.shape[1]))
        covariance[:-1] = self._variogram.covariance(apart)
        if (on_station := apart < 1e-6).any():  # There the map is the reading, or the mean of several.
            covariance[:-1] += self._variogram.nugget * on_station / np.maximum(on_station.sum(axis=0), 1)
        solution = self._inverse @ covariance
        solution[-1] = np.maximum(self._variogram.sill - np.einsum("ij,ij->j", solution, covariance), 0)
        return solution.astype(self._dtype, copy=False)
