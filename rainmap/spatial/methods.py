"""The ways to get from readings to targets. Each maps several layers of values with the same weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from rainmap.spatial.fit import MapFit
from rainmap.spatial.instruments import Instruments
from rainmap.spatial.kriging import OrdinaryKriging, patterns
from rainmap.spatial.motion import Tracker
from rainmap.spatial.readings import Readings
from rainmap.spatial.system import Correlation, System, tap_means
from rainmap.spatial.targets import CoarseNodes, Targets
from rainmap.spatial.variogram import distances_m, spacing_m

_BATCH_VALUES, _MIN_BATCH_STEPS = 2**21, 8
_TILE_VALUES = 2**19
_KEPT_VALUES = 2**25
_PROBES = 400

# For each step in turn: estimates by (layer, target), not clipped, and the variance in units of the sill's.
Predictions = Iterator[tuple[np.ndarray, np.ndarray]]


class Method(Protocol):
    """`layers` are (layer, time, instrument), row for row with `readings`. NaN in the first marks a gap."""

    def predict(self, readings: Readings, layers: np.ndarray, rows: np.ndarray) -> Predictions: ...


def method_for(fit: MapFit, instruments: Instruments, targets: Targets) -> Method:
    if fit.method == "spacetime":
        return SpaceTime(fit, instruments, targets)
    return (
        Ordinary(fit, instruments, targets)
        if fit.method == "ordinary"
        else ByDistance(fit, instruments, targets)
    )


def correlation_of(fit: MapFit, velocity_m_s: np.ndarray | None = None) -> Correlation:
    still = Correlation(variogram=fit.variogram, taps=fit.taps, step_s=fit.step_s, lifetime_s=fit.lifetime_s)
    return still if velocity_m_s is None else replace(still, velocity_m_s=tuple(velocity_m_s))


def _batches(n_steps: int, n_values: int) -> Iterator[slice]:
    size = max(_MIN_BATCH_STEPS, _BATCH_VALUES // n_values)
    return (slice(first, first + size) for first in range(0, n_steps, size))


def _tiles(n_targets: int, n_readings: int) -> Iterator[slice]:
    width = max(256, _TILE_VALUES // n_readings)
    return (slice(first, first + width) for first in range(0, n_targets, width))


def clipping_allowance(estimates: np.ndarray) -> np.ndarray:
    """For (step, place), what to take off each step so that raising negative estimates to 0 adds no water."""
    falling = -np.sort(-estimates, axis=1)  # NaN goes last.
    total = np.maximum(
        np.nansum(estimates, axis=1, keepdims=True), np.nansum(falling.clip(0), axis=1, keepdims=True) / 2
    )
    levels = (np.nancumsum(falling.clip(0), axis=1) - total) / np.arange(1, falling.shape[1] + 1)
    return np.maximum(levels.max(axis=1, keepdims=True), 0)


def _probes(stations_m: np.ndarray) -> np.ndarray:
    """Places spread through the network, on which the water is counted whatever the targets are."""
    turn = np.arange(_PROBES)
    radius_m = 2 * spacing_m(stations_m) * np.sqrt((turn * 0.7548776662 + 0.5) % 1)
    around = stations_m[turn * len(stations_m) // _PROBES]
    return around + radius_m[:, None] * np.column_stack([np.cos(2.399963 * turn), np.sin(2.399963 * turn)])


class Ordinary:
    def __init__(self, fit: MapFit, instruments: Instruments, targets: Targets) -> None:
        self._variogram, self._instruments, self._targets = fit.variogram, instruments, targets
        self._used = np.zeros(len(instruments), bool)

    def _prepare(self, reporting: np.ndarray) -> None:
        """A few silent stations cost little. For many, or a newcomer, the weights are solved again."""
        if (reporting & ~self._used).any() or (self._used & ~reporting).sum() > 3 + 0.1 * reporting.sum():
            self._used, stations_m = reporting, self._instruments.positions_m[reporting]
            alike = np.exp(distances_m(stations_m, stations_m) / -self._variogram.range_m)
            noise = self._variogram.sill * self._instruments.noise(np.flatnonzero(reporting), alike)
            self._kriging = OrdinaryKriging(
                stations_m, self._targets.positions_m, self._variogram, noise, np.float32
            )

    def predict(self, readings: Readings, layers: np.ndarray, rows: np.ndarray) -> Predictions:
        self._prepare(np.isfinite(layers[0]).any(axis=0))
        for batch in _batches(rows.size, len(layers) * len(self._targets)):
            estimates, variances, pattern = self._kriging.predict(*layers[:, rows[batch]][:, :, self._used])
            for step, row in enumerate(pattern):
                yield estimates[:, step], variances[row]


class SpaceTime:
    """The present step's covariances have a cusp at each station but never change, so they are kept for every
    target. Those of other steps follow the storm but are smooth, so they are found on a coarser lattice."""

    def __init__(self, fit: MapFit, instruments: Instruments, targets: Targets) -> None:
        self._fit, self._instruments, self._targets = fit, instruments, targets
        rounding_m = fit.variogram.range_m * abs(np.mean(fit.taps[1])) * fit.step_s / fit.lifetime_s
        self._coarse = CoarseNodes(targets, max(min(spacing_m(instruments.positions_m) / 3, rounding_m), 100))
        self._tracker = (
            Tracker(instruments.positions_m, fit.step_s, past_only=fit.past_only) if fit.motion else None
        )
        self._probes_m = _probes(instruments.positions_m)
        self._kept: tuple[bytes, list[np.ndarray]] = b"", []

    def predict(self, readings: Readings, layers: np.ndarray, rows: np.ndarray) -> Predictions:
        size = self._fit.window
        numbers, starts = np.unique((readings.first + rows) // size, return_index=True)
        for number, steps in zip(numbers, np.split(rows, starts[1:]), strict=True):
            velocity = self._tracker.velocity(readings, number * size, size) if self._tracker else None
            means = tap_means(layers, steps, self._fit.taps)
            yield from self._mapped(System(self._instruments, correlation_of(self._fit, velocity), means))

    def _mapped(self, system: System) -> Predictions:
        nodes_m, split = self._coarse.nodes.positions_m, system.n_present
        coefficients = system.coefficients.transpose(1, 0, 2).astype(np.float32, order="C")
        n_steps, n_layers, n_readings = coefficients.shape
        flat = coefficients.reshape(-1, n_readings)
        smooth: np.ndarray = np.empty((len(flat), len(nodes_m)), np.float32)
        variances = np.empty((n_steps, len(nodes_m)), np.float32)
        for tile in _tiles(len(nodes_m), n_readings):
            covariance = system.covariance_to(nodes_m[tile])
            smooth[:, tile] = flat[:, split:] @ covariance[split:]
            variances[:, tile] = system.variances(covariance)
        smooth = smooth.reshape(n_steps, n_layers, -1)
        smooth += system.mean.T[:, :, None]
        smooth[:, 0] -= clipping_allowance(
            system.mean[0, :, None] + coefficients[:, 0] @ system.covariance_to(self._probes_m)
        )

        for batch in _batches(n_steps, n_layers * len(self._targets)):
            estimates = self._coarse.refined(smooth[batch])
            present = coefficients[batch, :, :split].reshape(-1, split)
            for tile, covariance in self._present_covariances(system):
                estimates[:, :, tile] += (present @ covariance).reshape(len(estimates), n_layers, -1)
            yield from zip(estimates, self._coarse.refined(variances[batch]), strict=True)

    def _present_covariances(self, system: System) -> Iterator[tuple[slice, np.ndarray]]:
        targets_m, present = self._targets.positions_m, slice(system.n_present)
        tiles = list(_tiles(len(targets_m), system.n_present))
        found = (system.covariance_to(targets_m[tile], present) for tile in tiles)
        if system.n_present * len(targets_m) > _KEPT_VALUES:
            return zip(tiles, found, strict=True)
        if (key := system.instrument[present].tobytes()) != self._kept[0]:
            self._kept = key, list(found)
        return zip(tiles, self._kept[1], strict=True)


class ByDistance:
    """Inverse distance squared over all stations, or the nearest one. Its variance is the nearest one's."""

    def __init__(self, fit: MapFit, instruments: Instruments, targets: Targets) -> None:
        self._fit, self._instruments, self._targets_m = fit, instruments, targets.positions_m

    @cached_property
    def _nearest_of_all(self) -> tuple[np.ndarray, np.ndarray]:
        return self._nearest(np.ones(len(self._instruments), bool), self._targets_m)

    def _nearest(self, known: np.ndarray, targets_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.spatial import KDTree

        distance_m, index = KDTree(self._instruments.positions_m[known]).query(targets_m)
        return np.flatnonzero(known)[index], self._variance(distance_m)

    def _variance(self, distance_m: np.ndarray) -> np.ndarray:
        return 2 * (self._fit.variogram.sill - self._fit.variogram.covariance(distance_m))

    def predict(self, readings: Readings, layers: np.ndarray, rows: np.ndarray) -> Predictions:
        for batch in _batches(rows.size, len(layers) * len(self._targets_m)):
            values = layers[:, rows[batch]]
            known = np.isfinite(values[0])
            estimates = np.empty((*values.shape[:2], len(self._targets_m)), np.float32)
            variances = np.empty(estimates.shape[1:], np.float32)
            for reporting, steps in patterns(known):
                nearest, variance = (array.copy() for array in self._nearest_of_all)
                orphans = ~reporting[nearest]
                nearest[orphans], variance[orphans] = self._nearest(reporting, self._targets_m[orphans])
                variances[steps] = variance
                if self._fit.method == "nearest":
                    estimates[:, steps] = values[:, steps][:, :, nearest]
            if self._fit.method == "idw":
                for tile in _tiles(len(self._targets_m), len(self._instruments)):
                    apart = distances_m(self._instruments.positions_m, self._targets_m[tile])
                    estimates[:, :, tile] = _by_inverse_distance(values, apart)
            yield from zip(estimates.transpose(1, 0, 2), variances, strict=True)

    def left_out(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `System.left_out`, for (layer, step, instrument)."""
        site, stations_m = self._instruments.site, self._instruments.positions_m
        apart = np.where(site[:, None] == site, np.inf, distances_m(stations_m, stations_m))
        nearest = np.array(
            [np.where(known[:, None], apart, np.inf).argmin(axis=0) for known in np.isfinite(values[0])]
        )
        variances = self._variance(apart[nearest, np.arange(site.size)])
        if self._fit.method == "idw":
            return _by_inverse_distance(values, apart), variances
        return np.take_along_axis(values, nearest[None], axis=2), variances


def _by_inverse_distance(values: np.ndarray, apart_m: np.ndarray) -> np.ndarray:
    known, weights = np.isfinite(values[0]), 1 / (apart_m**2 + 1e-6)
    return np.where(known, values, 0) @ weights / np.maximum(known @ weights, 1e-300)
