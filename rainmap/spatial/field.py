"""From blocks of readings to frames of rain, with their errors and flags."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rainmap.core.flags import Flag
from rainmap.spatial.kriging import OrdinaryKriging, patterns
from rainmap.spatial.readings import Readings
from rainmap.spatial.variogram import MIN_STATIONS, Variogram, distances_m, spacing_m

_BLOCK_VALUES = 2**22
_MIN_BLOCK_STEPS = 4
_MIN_DEVIATION = 0.1  # As a share of the mean: stations that happen to agree do not make a map exact.


class Frame(NamedTuple):
    """One variable's values at the targets, or one number for them all, and the steps that have them."""

    name: str
    steps: np.ndarray
    values: np.ndarray | float


class RainField:
    """Maps rain to `targets_m`, and keeps account of the water. Only steps with rain cost any algebra."""

    def __init__(self, stations_m: np.ndarray, targets_m: np.ndarray, variogram: Variogram) -> None:
        self._kriging = OrdinaryKriging(stations_m, targets_m, variogram)
        self._n_targets = len(targets_m)
        self.reach_m = min(variogram.range_m, _usual_gap_m(stations_m))
        self._reached = np.array(
            [np.packbits(distances_m(station[None], targets_m)[0] <= self.reach_m) for station in stations_m]
        )
        self.mean_total_mm = 0.0
        self.clipping_added_mm = 0.0

    def frames(self, readings: Readings) -> Iterator[Frame]:
        """`rainfall`, `rainfall_se` and `flag` for every step of the block, in no set order."""
        known = np.isfinite(readings.rainfall)
        for reporting, steps in patterns(known):
            yield Frame("flag", steps, self._flag(reporting))

        count, is_wet = known.sum(axis=1), (readings.rainfall > 0).any(axis=1)
        for name in ("rainfall", "rainfall_se"):
            yield Frame(name, np.flatnonzero(count == 0), np.nan)

        dry = np.flatnonzero((count > 0) & ~is_wet)
        yield Frame("rainfall", dry, 0.0)
        error = np.round(readings.error[dry].sum(axis=1) / count[dry], 3)
        for value in np.unique(error):
            yield Frame("rainfall_se", dry[error == value], float(value))

        wet, size = np.flatnonzero(is_wet), max(_MIN_BLOCK_STEPS, _BLOCK_VALUES // self._n_targets)
        for first in range(0, wet.size, size):
            steps = wet[first : first + size]
            yield from self._wet_frames(steps, readings.rainfall[steps], readings.error[steps])

    def _flag(self, reporting: np.ndarray) -> np.ndarray | float:
        if reporting.sum() < MIN_STATIONS:
            return Flag.EXTRAPOLATED if reporting.any() else Flag.MISSING
        beyond = np.unpackbits(~np.bitwise_or.reduce(self._reached[reporting]), count=self._n_targets)
        return beyond * np.uint8(Flag.EXTRAPOLATED)

    def _wet_frames(self, steps: np.ndarray, rainfall: np.ndarray, error: np.ndarray) -> Iterator[Frame]:
        # The stations' own errors are mapped like the rain, as if they erred together: a model's error does.
        layers = (rainfall, error) if error.any() else (rainfall,)
        (estimates, *station_error), variances, pattern = self._kriging.predict(*layers)
        for row, step_variance in enumerate(_step_variances(rainfall)):
            depth = np.maximum(estimates[row], 0)
            mean_mm = float(depth.mean())
            self.mean_total_mm += mean_mm
            self.clipping_added_mm += mean_mm - float(estimates[row].mean())
            variance = step_variance * variances[pattern[row]]
            if station_error:
                variance += station_error[0][row] ** 2
            yield Frame("rainfall", steps[row : row + 1], depth)
            yield Frame("rainfall_se", steps[row : row + 1], np.sqrt(variance, dtype=np.float32))


def _usual_gap_m(stations_m: np.ndarray) -> float:
    """A distance from a station that places inside the network seldom pass, even if it is clustered."""
    area_each = np.ptp(stations_m, axis=0).prod() / len(stations_m)
    return max(float(np.sqrt(area_each)), 2 * spacing_m(stations_m), 2000.0)


def _step_variances(rainfall: np.ndarray) -> np.ndarray:
    """What scales the variogram at each step. With too few stations, rain is taken to vary by its mean."""
    count, mean = np.isfinite(rainfall).sum(axis=1), np.nanmean(rainfall, axis=1, dtype=float)
    variance = np.nansum((rainfall - mean[:, None]) ** 2, axis=1) / np.maximum(count - 1, 1)
    return np.maximum(variance, (mean * np.where(count < MIN_STATIONS, 1, _MIN_DEVIATION)) ** 2)
