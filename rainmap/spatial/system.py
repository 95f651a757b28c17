"""The kriging system over stations and time lags, in its dual form.

A *tap* is a run of lags whose readings are averaged, such as 4 to 10 minutes earlier. Each tap has its own
unknown mean, so the weights of the present step sum to 1 and those of every other tap to 0. Neighbouring
steps then move rain about within a step, but never from one step to another.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from rainmap.spatial.instruments import Instruments
from rainmap.spatial.kriging import patterns
from rainmap.spatial.variogram import Variogram

PRESENT = (range(1),)
_MEAN_PRECISION = 1e-3  # Not quite 0, so that a tap may be silent altogether.
_FARTHEST = 40.0  # In ranges. Beyond it single precision would slow down on subnormal numbers.


@dataclass(frozen=True, kw_only=True)
class Correlation:
    """``exp(-sqrt(|h - v u|² / range² + (u / lifetime)²))`` for an offset h and a time lag u."""

    variogram: Variogram
    taps: tuple[range, ...] = PRESENT
    step_s: float = 1.0
    lifetime_s: float = 1.0
    velocity_m_s: tuple[float, float] = (0.0, 0.0)

    def between(
        self, first_m: np.ndarray, first_s: np.ndarray, second_m: np.ndarray, second_s: np.ndarray
    ) -> np.ndarray:
        """In the precision of `second_m`. Positions must be near the origin for single precision."""
        one, other = (
            np.column_stack(
                [(place - lag[:, None] * self.velocity_m_s) / self.variogram.range_m, lag / self.lifetime_s]
            ).T.astype(second_m.dtype, order="C")
            for place, lag in ((first_m, first_s), (second_m, second_s))
        )
        apart = np.subtract.outer(one[0], other[0])
        apart *= apart
        part = np.subtract.outer(one[1], other[1])
        part *= part
        apart += part
        apart += np.subtract.outer(one[2], other[2] if second_s.any() else other[2, :1]) ** 2
        np.minimum(np.sqrt(apart, out=apart), _FARTHEST, out=apart)
        return np.exp(np.negative(apart, out=apart), out=apart)


def tap_means(layers: np.ndarray, rows: np.ndarray, taps: tuple[range, ...]) -> np.ndarray:
    """(layer, time, instrument) to (layer, row, tap, instrument). The first layer says what is unknown."""
    means = np.empty((len(layers), rows.size, len(taps), layers.shape[2]))
    for index, tap in enumerate(taps):
        values = layers[:, rows[:, None] + np.array(tap)]
        known = np.isfinite(values[0])
        count = known.sum(axis=1)
        means[:, :, index] = np.where(known, values, 0).sum(axis=2) / np.where(count > 0, count, np.nan)
    return means


class System:
    """Inverted once for the `means` of several steps. Readings absent from some of them cost a small update."""

    def __init__(self, instruments: Instruments, correlation: Correlation, means: np.ndarray) -> None:
        self._instruments, self._correlation, taps = instruments, correlation, correlation.taps
        self.tap, self.instrument = np.nonzero(np.isfinite(means[0]).any(axis=0))
        self._origin_m = instruments.positions_m[0]
        self._places_m = instruments.positions_m[self.instrument] - self._origin_m
        self._lags_s = np.array([np.mean(tap) * correlation.step_s for tap in taps])[self.tap]
        self.n_present = int((self.tap == 0).sum())

        known = np.isfinite(means[0])
        self._known = known[:, self.tap, self.instrument]
        self._level = np.nansum(means, axis=3) / np.maximum(known.sum(axis=2), 1)
        self._anomaly = np.nan_to_num(means[:, :, self.tap, self.instrument] - self._level[:, :, self.tap])

        nugget, sill = correlation.variogram.nugget, correlation.variogram.sill
        alike = correlation.between(self._places_m, self._lags_s, self._places_m, self._lags_s)
        covariance = (sill - nugget) * alike
        covariance += sill * instruments.noise(self.instrument, alike)
        covariance.flat[:: len(alike) + 1] += nugget / np.array([len(tap) for tap in taps])[self.tap]
        lower = lapack.dpotri(lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)[0], lower=True)[0]
        inverse = lower + lower.T
        inverse.flat[:: len(alike) + 1] /= 2
        in_tap = np.eye(len(taps))[self.tap]
        spread = inverse @ in_tap
        mean_covariance = np.linalg.inv(in_tap.T @ spread + _MEAN_PRECISION * np.eye(len(taps)))
        self._to_mean, self._mean_variance = spread @ mean_covariance[0], mean_covariance[0, 0]
        self._precision = inverse - spread @ mean_covariance @ spread.T

        # A silent reading takes its own kriged value, which leaves it no weight.
        self._gaps = []
        for known, steps in patterns(self._known):
            silent = np.flatnonzero(~known)
            root = np.empty((0, 0))
            if silent.size:
                rows = self._precision[silent]
                root = lapack.dtrtri(lapack.dpotrf(rows[:, silent], lower=True)[0], lower=True)[0]
                self._anomaly[:, steps[:, None], silent] = -(self._anomaly[:, steps] @ rows.T) @ root.T @ root
            self._gaps.append((steps, silent, root))
        self.coefficients = self._anomaly @ self._precision
        self.mean = self._level[:, :, 0] + self._anomaly @ self._to_mean

    def covariance_to(self, targets_m: np.ndarray, which: slice = slice(None)) -> np.ndarray:
        """(reading, target), for the present step at the targets."""
        variogram = self._correlation.variogram
        covariance = self._correlation.between(
            self._places_m[which],
            self._lags_s[which],
            (targets_m - self._origin_m).astype(np.float32),
            np.zeros(len(targets_m)),
        )
        # On a station itself the map is its reading, or the mean of several.
        on_station = covariance[: self.n_present] == 1
        covariance *= variogram.sill - variogram.nugget
        if on_station.any():
            covariance[: self.n_present] += (
                variogram.nugget * on_station / np.maximum(on_station.sum(axis=0), 1)
            )
        return covariance

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        """The kriging variance by (step, target), from `covariance_to`."""
        to_mean = self._to_mean.astype(np.float32)
        weights = self._precision.astype(np.float32) @ covariance
        weights += to_mean[:, None]
        explained = np.einsum("ij,ij->j", weights, covariance) + to_mean @ covariance
        whole = np.maximum(self._correlation.variogram.sill + float(self._mean_variance) - explained, 0)
        variances = np.empty((len(self._known), covariance.shape[1]), np.float32)
        for steps, silent, root in self._gaps:
            lost = root.astype(np.float32) @ weights[silent]
            variances[steps] = whole + np.einsum("ij,ij->j", lost, lost)
        return variances

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Estimates (layer, step, instrument) and variances (step, instrument) of the present readings,
        each made without anything that its own site ever reports (Dubrule 1983, doi:10.1007/BF01033232)."""
        n = len(self.tap)
        _, site, sizes = np.unique(
            self._instruments.site[self.instrument], return_inverse=True, return_counts=True
        )
        order = np.argsort(site, kind="stable")
        slot = np.empty(n, int)
        slot[order] = np.arange(n) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        members = np.full((sizes.size, sizes.max()), -1)  # Each site's readings, padded.
        members[site, slot] = np.arange(n)
        whole = self._precision[members[:, :, None], members[:, None, :]]

        blocks = np.empty((len(self._gaps), *whole.shape))
        pattern = np.empty(len(self._known), int)
        for index, (steps, silent, root) in enumerate(self._gaps):
            lost = (root @ self._precision[silent]).T[members]
            heard = self._known[steps[0]][members] & (members >= 0)
            both = heard[:, :, None] & heard[:, None, :]
            blocks[index] = np.where(both, whole - lost @ lost.transpose(0, 2, 1), np.eye(members.shape[1]))
            pattern[steps] = index
        present = slice(self.n_present)
        rows = np.linalg.inv(blocks)[:, site[present], slot[present]][pattern]
        errors = np.einsum("tik,ltik->lti", rows, self.coefficients[:, :, members[site[present]]])

        estimates = np.full((*self.mean.shape, len(self._instruments)), np.nan)
        variances = np.full(estimates.shape[1:], np.nan)
        readings = self._anomaly[:, :, present] + self._level[:, :, :1]
        estimates[:, :, self.instrument[present]] = np.where(
            self._known[:, present], readings - errors, np.nan
        )
        variances[:, self.instrument[present]] = rows[:, np.arange(self.n_present), slot[present]]
        return estimates, variances
