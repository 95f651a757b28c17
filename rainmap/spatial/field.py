"""From blocks of readings to frames of rain, with their errors and flags."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from rainmap.core.flags import Flag
from rainmap.core.units import HOUR_S, Z90
from rainmap.spatial import drift
from rainmap.spatial.fit import MapFit
from rainmap.spatial.instruments import Instruments
from rainmap.spatial.kriging import patterns
from rainmap.spatial.members import Waves, fade_steps
from rainmap.spatial.methods import Method, method_for
from rainmap.spatial.motion import Tracker
from rainmap.spatial.readings import Readings
from rainmap.spatial.spread import Errors
from rainmap.spatial.targets import Targets
from rainmap.spatial.variogram import MIN_STATIONS, distances_m

QUANTILES = ("rainfall_p05", "rainfall_p95")
MEMBERS = "rainfall_members"
# Of a calibrated station's error: what its neighbours share, so that a learnt spread lacks it. Our choice.
_UNSEEN_ERROR = 0.4


class Frame(NamedTuple):
    """One variable's values at the targets, or one number for them all, and the steps that have them."""

    name: str
    steps: np.ndarray  # Their numbers.
    values: np.ndarray | float  # For members, (member, target).


class RainField:
    """Maps any block of steps without regard to the others. Only steps with rain cost any algebra.

    `radar` gives a step's radar depths at the targets, from its number.
    """

    def __init__(
        self,
        fit: MapFit,
        instruments: Instruments,
        targets: Targets,
        *,
        radar: Callable[[int], np.ndarray] | None = None,
        quantiles: bool = False,
        members: int = 0,
        seed: int = 0,
    ) -> None:
        self._fit, self._instruments, self._targets, self.radar = fit, instruments, targets, radar
        self._members, self._seed = members, seed
        # The same field anew, for another process, once it is given its radar.
        self.remake = partial(
            RainField, fit, instruments, targets, quantiles=quantiles, members=members, seed=seed
        )
        self.values_a_step = len(targets) * (2 + 2 * quantiles + members)
        self.extras = [*(QUANTILES if quantiles else ()), *([MEMBERS] if members else [])]
        self.margin = fit.margin + (
            3 * fade_steps(fit) if members else 0
        )  # What `frames` needs around a block.
        self._reached = np.array(
            [
                np.packbits(distances_m(place[None], targets.positions_m)[0] <= fit.reach_m)
                for place in instruments.positions_m
            ]
        )
        self.mean_total_mm = 0.0
        self.clipping_added_mm = 0.0

    @cached_property
    def _method(self) -> Method:
        return method_for(self._fit, self._instruments, self._targets)

    @cached_property
    def _tracker(self) -> Tracker | None:
        fit = self._fit
        return (
            Tracker(self._instruments.positions_m, fit.step_s, past_only=fit.past_only)
            if fit.motion
            else None
        )

    def frames(self, readings: Readings, rows: np.ndarray | None = None) -> Iterator[Frame]:
        """Every variable for these rows, or for the whole core, in no set order."""
        rows = np.arange(readings.core.start, readings.core.stop) if rows is None else rows
        rainfall, steps = readings.rainfall[rows], readings.first + rows
        known = np.isfinite(rainfall)
        for reporting, which in patterns(known):
            yield Frame("flag", steps[which], self._flag(reporting))

        count, is_wet = known.sum(axis=1), (rainfall > 0).any(axis=1)
        if self.radar and self._fit.radar_slope:  # It may see a shower between the stations.
            for index in np.flatnonzero((count > 0) & ~is_wet):
                is_wet[index] = (self.radar(steps[index]) > 0).any()
        for name in ("rainfall", "rainfall_se", *self.extras):
            yield Frame(name, steps[count == 0], np.nan)

        dry = (count > 0) & ~is_wet
        for name in {"rainfall", *self.extras} - {QUANTILES[1]}:
            yield Frame(name, steps[dry], 0.0)
        error = np.round(readings.error[rows[dry]].sum(axis=1) / count[dry], 3)
        for value in np.unique(error).tolist():
            yield Frame("rainfall_se", steps[dry][error == value], value)
            if QUANTILES[1] in self.extras:
                yield Frame(QUANTILES[1], steps[dry][error == value], Z90 * value)

        if self._members:  # Their layers are many, so they are made for one fade at a time.
            size = fade_steps(self._fit)
            waves = lru_cache(3)(
                lambda n: Waves(self._fit, self._tracker, readings, n, self._members, self._seed)
            )
            for number in np.unique(steps[is_wet] // size).tolist():
                inside = steps[is_wet & (steps // size == number)]
                near = readings.cut(
                    slice(inside[0] - readings.first, inside[-1] + 1 - readings.first), self._fit.margin
                )
                read = np.hstack(
                    [waves(n).as_read(self._instruments) for n in (number - 1, number, number + 1)]
                )
                noise = read.take(
                    near.first - (number - 1) * size + np.arange(len(near.rainfall)), axis=1, mode="clip"
                )
                yield from self._wet_frames(near, inside - near.first, noise, waves(number))
        elif is_wet.any():
            yield from self._wet_frames(readings, rows[is_wet])

    def _flag(self, reporting: np.ndarray) -> np.ndarray | float:
        if reporting.sum() < MIN_STATIONS:
            return Flag.EXTRAPOLATED if reporting.any() else Flag.MISSING
        beyond = np.unpackbits(~np.bitwise_or.reduce(self._reached[reporting]), count=len(self._targets))
        return beyond * np.uint8(Flag.EXTRAPOLATED)

    def _wet_frames(
        self,
        readings: Readings,
        rows: np.ndarray,
        noise: np.ndarray | None = None,
        waves: Waves | None = None,
    ) -> Iterator[Frame]:
        # The stations' own errors are mapped like the rain, as if they erred together: a model's error does.
        has_error = bool(readings.error.any())
        unseen = np.where(self._instruments.trusted & bool(self._fit.spread.rates_mm_h), _UNSEEN_ERROR, 1)
        layers = [readings.rainfall, *([readings.error * unseen] if has_error else [])]
        if self.radar:
            layers.append(drift.radar_layer(self._fit, readings))
            slopes = drift.slopes(self._fit, drift.contrasts(readings, self._instruments))
        stack = np.array([*layers, *([] if noise is None else noise)])
        per_hour = HOUR_S / self._fit.step_s

        for row, (mapped, variance) in zip(rows, self._method.predict(readings, stack, rows), strict=True):
            step, values = np.array([readings.first + row]), readings.rainfall[row]
            values = values[np.isfinite(values)]
            estimate, variance = mapped[0].astype(np.float32), variance.astype(np.float32, copy=False)
            if values.min() == values.max():
                estimate[:] = values[0]
            if self.radar:
                estimate += slopes[row] * np.nan_to_num(self.radar(step[0]) - mapped[len(layers) - 1])
            depth = np.maximum(estimate, 0)
            mean_mm = float(depth.mean())
            self.mean_total_mm += mean_mm
            self.clipping_added_mm += mean_mm - float(estimate.mean())
            yield Frame("rainfall", step, depth)

            errors = self._fit.spread.around(
                depth * per_hour, variance, values * per_hour, float(values.mean()) * per_hour
            )
            own = mapped[1].astype(np.float32) ** 2 if has_error else None
            yield Frame("rainfall_se", step, _widened(errors.deviation / per_hour, own, 1))
            if QUANTILES[0] in self.extras:
                below, above = (_widened(margin / per_hour, own, Z90) for margin in errors.margins())
                yield Frame(QUANTILES[0], step, np.maximum(depth - below, 0))
                yield Frame(QUANTILES[1], step, depth + above)
            if waves:
                unexplained = waves.on(self._targets, step[0]) - mapped[len(layers) :]
                yield Frame(MEMBERS, step, self._conditioned(errors, unexplained, variance) / per_hour)

    def _conditioned(self, errors: Errors, unexplained: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """What kriging misses of each random field has the error's correlation; `errors` gives it its size.

        The nugget, much of it the instruments' own noise, is left out.
        """
        smooth = np.maximum(variance - self._fit.variogram.nugget, 1e-6)
        share = np.sqrt(smooth / np.maximum(variance, smooth))
        return errors.rate + share * (errors.drawn(unexplained / np.sqrt(smooth)) - errors.rate)


def _widened(margin: np.ndarray, own_variance: np.ndarray | None, deviations: float) -> np.ndarray:
    return margin if own_variance is None else np.sqrt(margin**2 + deviations**2 * own_variance)
