"""From a survey to a fit, with every choice made on the errors at stations left out."""

from dataclasses import dataclass, replace

import numpy as np

from rainmap.core.units import HOUR_S, format_duration
from rainmap.spatial import drift
from rainmap.spatial.fit import MapFit
from rainmap.spatial.instruments import Instruments
from rainmap.spatial.methods import ByDistance, clipping_allowance, correlation_of
from rainmap.spatial.motion import Tracker
from rainmap.spatial.readings import Readings
from rainmap.spatial.scores import scores
from rainmap.spatial.spread import Spread, error_scale
from rainmap.spatial.survey import Survey, telling_steps
from rainmap.spatial.system import System, tap_means
from rainmap.spatial.targets import Targets
from rainmap.spatial.variogram import PairDifferences, Variogram, fit_variogram, spacing_m

MIN_STATIONS, _MIN_READINGS = 5, 100
MAX_SPACETIME_STEP_S = 1800
_MAX_STATIONS, MAX_FAR_LAG_STATIONS = 1500, 300
_MAX_TRIED = 120  # Instruments in one trial. The cost grows with their cube, and the far ones add nothing.
_USUAL_RANGE_M = 7000.0
_MIN_GAIN = 0.003  # Of the RMSE. Less is taken for chance.
# How much to cross-validate, in units of about a millisecond. Work is counted, not timed, so runs repeat.
_TRIAL_WORK, _FINAL_WORK = 110, 700


@dataclass(frozen=True)
class LeftOut:
    """Flat arrays, in mm/h."""

    observed: np.ndarray
    estimated: np.ndarray
    scale: np.ndarray
    weight: np.ndarray

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.average((self.observed - self.estimated) ** 2, weights=self.weight)))


class Trials:
    """Scores fits on a survey's sample of windows."""

    def __init__(self, survey: Survey, instruments: Instruments, layout: MapFit) -> None:
        self._survey, self._instruments, self._layout = survey, instruments, layout
        self.n_sites = np.unique(instruments.site[survey.reports]).size
        # An uncalibrated microphone is no truth to aim at, unless there is next to nothing else.
        trusted = instruments.trusted & survey.reports
        self._judges = trusted if trusted.sum() >= 3 else survey.reports
        self._credit = 1 / (
            1 + instruments.extra_variance / 0.1
        )  # A precise instrument's verdict counts more.
        self._tracker: Tracker | None = None
        self._velocities: dict[tuple[int, int, int], np.ndarray] = {}
        # In a small network, a motion found with a station's help would flatter the estimate at it.
        self.folds = int(np.clip(110 // max(self.n_sites, 1), 1, min(max(self.n_sites, 1), 6)))

    def sample(self, fit: MapFit, work: float, folds: int = 1) -> list[tuple[Readings, float]]:
        n = min(int(self._survey.reports.sum()), _MAX_TRIED)
        each = folds * (0.7 + 6 * (n * len(fit.taps) / 500) ** 2.5 + fit.window * n * len(fit.taps) / 4000)
        return self._survey.sample(max(3, int(work / each)))

    def left_out(self, fit: MapFit, sample: list[tuple[Readings, float]], folds: int = 1) -> LeftOut:
        parts = [np.empty((4, 0))]
        for readings, weight in sample:
            rows = readings.core.start + np.flatnonzero(telling_steps(readings.rainfall[readings.core]))
            observed = readings.rainfall[rows] * (HOUR_S / fit.step_s)
            layers = readings.rainfall[None]
            if readings.radar is not None:
                layers = np.stack([readings.rainfall, drift.radar_layer(fit, readings)])
            tried = self._district(readings.rainfall[rows], readings.first)
            layers = np.where(tried, layers, np.nan)
            (estimated, *radar), variance = self._estimates(
                fit, readings, layers, rows, folds if fit.motion else 1
            )
            if readings.radar is not None:
                slope = drift.slopes(fit, drift.contrasts(readings, self._instruments))[rows, None]
                estimated = estimated + slope * np.nan_to_num(readings.radar[rows] - radar[0])
            rate = np.maximum(estimated, 0) * (HOUR_S / fit.step_s)
            count = np.isfinite(observed).sum(axis=1, keepdims=True)
            others = np.maximum(np.nansum(observed, axis=1, keepdims=True) - observed, 0) / (count - 1)
            scale = error_scale(rate, variance, others)
            scored = np.isfinite(observed) & self._judges & tried & (scale > 0)
            parts.append(
                np.array(
                    [
                        observed[scored],
                        rate[scored],
                        scale[scored],
                        weight * self._credit[scored.nonzero()[1]],
                    ]
                )
            )
        return LeftOut(*np.hstack(parts))

    def _district(self, rainfall: np.ndarray, turn: int) -> np.ndarray:
        """The reporting instruments nearest to one of the wet ones; in most networks, all of them."""
        wet, positions_m = np.flatnonzero((rainfall > 0).any(axis=0)), self._instruments.positions_m
        away_m = np.hypot(*(positions_m - positions_m[wet[turn % wet.size]]).T)
        away_m[~np.isfinite(rainfall).any(axis=0)] += 1e7
        return away_m.argsort(kind="stable").argsort() < _MAX_TRIED

    def _estimates(
        self, fit: MapFit, readings: Readings, layers: np.ndarray, rows: np.ndarray, folds: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if fit.method in ("idw", "nearest"):
            return ByDistance(fit, self._instruments, Targets(np.zeros(1), np.zeros(1))).left_out(
                layers[:, rows]
            )
        means = tap_means(layers, rows, fit.taps)
        estimates, variances = np.empty(means[:, :, 0].shape), np.empty(means[0, :, 0].shape)
        for fold in range(folds):
            inside = self._instruments.site % folds == fold
            velocity = self._velocity(readings, fold, folds) if fit.motion else None
            estimate, variance = System(self._instruments, correlation_of(fit, velocity), means).left_out()
            estimates[:, :, inside], variances[:, inside] = estimate[:, :, inside], variance[:, inside]
        if fit.method == "spacetime":
            estimates[0] -= clipping_allowance(estimates[0])
        return estimates, variances

    def _velocity(self, readings: Readings, fold: int, folds: int) -> np.ndarray:
        layout = self._layout
        start = (readings.first + readings.core.start) // layout.window * layout.window
        if (key := (start, fold, folds)) not in self._velocities:
            self._tracker = self._tracker or Tracker(
                self._instruments.positions_m, layout.step_s, past_only=layout.past_only
            )
            hidden = self._instruments.site % folds == fold if folds > 1 else None
            self._velocities[key] = self._tracker.velocity(readings, start, layout.window, hidden)
        return self._velocities[key]


def blank_fit(method: str, step_s: float, *, past_only: bool, quality_control: bool) -> MapFit:
    """The settings alone, which already fix the windows that a survey samples."""
    variogram = Variogram(nugget=0.1, sill=1.0, range_m=_USUAL_RANGE_M)
    return MapFit(
        method=method,
        step_s=step_s,
        variogram=variogram,
        reach_m=0.0,
        past_only=past_only,
        quality_control=quality_control,
    )


def fitted(blank: MapFit, survey: Survey, instruments: Instruments, *, with_radar: bool = False) -> MapFit:
    positions_m = instruments.positions_m[survey.reports if survey.reports.any() else slice(None)]
    variogram = fit_variogram(instruments.positions_m, survey.differences)
    fit = replace(blank, reach_m=min(variogram.range_m, usual_gap_m(positions_m)))
    if with_radar:
        product, square, n_steps = survey.radar_sums.tolist()
        slope = max(product / square, 0.0) if square else 0.0
        fit = replace(
            fit, radar_slope=slope, radar_inertia=square / max(n_steps, 1) * HOUR_S / 2 / fit.step_s
        )
        variogram = _of_residuals(fit, survey, instruments)
    # The fitted nugget holds the instruments' mean error, and kriging adds each one's own.
    mean_extra = variogram.sill * float(instruments.extra_variance[survey.reports].sum()) / len(positions_m)
    nugget = max(variogram.nugget - mean_extra, min(variogram.nugget, 0.1 * variogram.sill))
    fit = replace(fit, variogram=replace(variogram, nugget=nugget))

    trials = Trials(survey, instruments, fit)
    if fit.method == "spacetime":
        fit = _best_in_time(fit, trials)
    folds = trials.folds if fit.motion else 1
    found = trials.left_out(
        fit, trials.sample(fit, _FINAL_WORK if len(fit.taps) > 1 else _TRIAL_WORK * 2, folds), folds
    )
    if found.observed.size < _MIN_READINGS:
        return fit
    spread = Spread.learnt(found.observed - found.estimated, found.estimated, found.scale, found.weight)
    return replace(fit, spread=spread, skill=scores(found.observed, found.estimated, found.weight))


def usual_gap_m(stations_m: np.ndarray) -> float:
    """A distance from a station that places inside the network seldom pass, even if it is clustered."""
    area_each = np.ptp(stations_m, axis=0).prod() / len(stations_m)
    return max(float(np.sqrt(area_each)), 2 * spacing_m(stations_m), 2000.0)


def _of_residuals(fit: MapFit, survey: Survey, instruments: Instruments) -> Variogram:
    differences = PairDifferences(len(instruments))
    for readings, _ in survey.sample(1000):
        assert readings.radar is not None
        residuals = readings.rainfall - (fit.radar_slope or 0) * np.nan_to_num(readings.radar)
        differences.add(residuals[readings.core])
    return fit_variogram(instruments.positions_m, differences)


def _best_in_time(fit: MapFit, trials: Trials) -> MapFit:
    """Tune the space-time correlation, then keep its motion, or any of it, only where that pays."""

    def ordinary(why: str) -> MapFit:
        return replace(fit, method="ordinary", note=why)

    if fit.step_s > MAX_SPACETIME_STEP_S:
        return ordinary(f"steps of {format_duration(fit.step_s)} are too long to follow a storm")
    if trials.n_sites > _MAX_STATIONS:
        return ordinary(f"space-time kriging takes up to {_MAX_STATIONS:,} stations")
    # A single step's variogram is a poor guide to the range, so start halfway to a usual one.
    start = replace(
        fit.variogram, range_m=float(np.sqrt(fit.variogram.range_m * _USUAL_RANGE_M)), origin="tuned"
    )
    best = replace(fit, variogram=start, motion=True, far_lags=False)
    sample = trials.sample(best, _TRIAL_WORK)
    if (
        trials.n_sites < MIN_STATIONS
        or (found := trials.left_out(best, sample)).observed.size < _MIN_READINGS
    ):
        return ordinary("there are too few stations or too little rain to test more")

    least = found.rmse
    for parameter in ("range", "nugget", "lifetime"):
        for factor in (2.0, 0.5):
            before = least
            for _ in range(2):
                rival = _scaled(best, parameter, factor)
                if not (rmse := trials.left_out(rival, sample).rmse) < least * (1 - _MIN_GAIN):
                    break
                best, least = rival, rmse
            if least < before:
                break

    # Tuning went without the far lags, to afford more of the rain.
    best = replace(best, far_lags=trials.n_sites <= MAX_FAR_LAG_STATIONS)
    least = trials.left_out(best, sample, trials.folds).rmse
    for simpler in (replace(best, motion=False), ordinary("neighbouring steps did not improve the map")):
        if not least < (rmse := trials.left_out(simpler, sample).rmse) * (1 - _MIN_GAIN):
            best, least = simpler, min(least, rmse)
    return best


def _scaled(fit: MapFit, parameter: str, factor: float) -> MapFit:
    variogram = fit.variogram
    if parameter == "lifetime":
        return replace(fit, lifetime_s=fit.lifetime_s * factor)
    if parameter == "range":
        return replace(fit, variogram=replace(variogram, range_m=variogram.range_m * factor))
    odds = variogram.nugget / (variogram.sill - variogram.nugget) * factor**1.5
    return replace(fit, variogram=replace(variogram, nugget=variogram.sill * max(odds / (1 + odds), 0.01)))
