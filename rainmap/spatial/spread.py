"""How wrong the map is, learnt from its errors at stations that were left out. Rates are in mm/h.

The kriging variance says where stations are lacking, but rain's errors also grow with the rain, and are
skewed. So errors are divided by a scale that holds both, and their distribution is kept by intensity.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rainmap.series.aggregation import Z90

_CLASS_EDGES_MM_H = (0.1, 0.5, 2, 5, 10, 25, 60)
_MIN_ERRORS, _MIN_CLASS_ERRORS = 400, 80
_MIN_DEVIATION = 0.1  # As a share of the mean: stations that happen to agree do not make a map exact.
_MAX_VARIATION = 2.0
_NORMAL_SCORES = np.arange(-12, 13) * Z90 / 6  # The quantiles that are kept: 5% and 95% are among them.
_LOW, _HIGH = 6, 18


def error_scale(rate: np.ndarray, variance: np.ndarray, mean_rate: np.ndarray | float) -> np.ndarray:
    root = np.sqrt(rate + 0.1 * mean_rate)
    return np.sqrt(variance * root) * root  # The power 0.75.


@dataclass(frozen=True, kw_only=True)
class Spread:
    """Scaled errors for classes of estimates around `rates_mm_h`. With no class, too little was known,
    and the error is the kriging variance times that of the step's readings."""

    rates_mm_h: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()
    quantiles: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def learnt(cls, error: np.ndarray, rate: np.ndarray, scale: np.ndarray, weight: np.ndarray) -> "Spread":
        from scipy.special import ndtr

        if error.size < _MIN_ERRORS:
            return cls()
        classes, top = [], np.inf
        for edge in (*_CLASS_EDGES_MM_H[::-1], 0):  # A thin class joins the one below.
            inside = (rate >= edge) & (rate < top)
            if inside.sum() >= _MIN_CLASS_ERRORS:
                scaled, weights = error[inside] / scale[inside], weight[inside]
                middle = np.average(np.sqrt(rate[inside]), weights=weights) ** 2
                deviation = np.sqrt(weights @ error[inside] ** 2 / (weights @ scale[inside] ** 2))
                quantiles = np.quantile(scaled, ndtr(_NORMAL_SCORES), weights=weights, method="inverted_cdf")
                classes.append((float(middle), float(deviation), tuple(quantiles.round(5).tolist())))
                top = edge
        rates, deviations, tables = zip(*classes[::-1], strict=True)
        return cls(rates_mm_h=rates, deviations=deviations, quantiles=tables)

    @cached_property
    def _tables(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The classes blended over 1,024 bins of the rate's square root, which a frame looks up quickly."""
        roots = np.sqrt(self.rates_mm_h)
        per_root = 1023 / max(float(roots[-1]), 0.1)
        columns = np.column_stack([self.deviations, self.quantiles]).T
        blended = np.array([np.interp(np.arange(1024) / per_root, roots, c) for c in columns], np.float32)
        return per_root, blended[0], blended[1:]

    def around(
        self, rate: np.ndarray, variance: np.ndarray, station_rates: np.ndarray, mean_rate: float
    ) -> "Errors":
        """For one step. `station_rates` are its known readings."""
        if self.rates_mm_h:
            per_root, deviations, quantiles = self._tables
            scale, bins = error_scale(rate, variance, mean_rate), (np.sqrt(rate) * per_root).astype(np.intp)
            return Errors(rate, scale * deviations.take(bins, mode="clip"), (scale, bins, quantiles))
        # With too few stations, rain is taken to vary by its mean.
        deviation = (
            max(station_rates.std(ddof=1), _MIN_DEVIATION * mean_rate)
            if station_rates.size > 2
            else mean_rate
        )
        return Errors(rate, np.sqrt(variance) * float(deviation), None)


@dataclass(frozen=True)
class Errors:
    """The distribution of the true rate at each target of one step."""

    rate: np.ndarray
    deviation: np.ndarray
    table: tuple[np.ndarray, np.ndarray, np.ndarray] | None

    def margins(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the 90% interval reaches below and above the estimate."""
        if self.table is None:
            return Z90 * self.deviation, Z90 * self.deviation
        scale, bins, quantiles = self.table
        low, high = (scale * quantiles[end].take(bins, mode="clip") for end in (_LOW, _HIGH))
        return np.maximum(-low, 0), np.maximum(high, 0)

    def drawn(self, scores: np.ndarray) -> np.ndarray:
        """The rates at standard normal `scores`, which are (member, target)."""
        if self.table is None:
            variation = np.minimum(self.deviation / np.maximum(self.rate, 1e-9), _MAX_VARIATION)
            log_variance = np.log1p(variation**2)
            return self.rate * np.exp(np.sqrt(log_variance) * scores - log_variance / 2)
        scale, bins, quantiles = self.table
        last, bins = len(quantiles) - 1, np.minimum(bins, quantiles.shape[1] - 1)
        place = np.clip((scores - _NORMAL_SCORES[0]) / np.ptp(_NORMAL_SCORES) * last, 0, last - 1e-3)
        below = place.astype(np.intp)
        low, high = quantiles[below, bins], quantiles[below + 1, bins]
        return np.maximum(self.rate + scale * (low + (place - below) * (high - low)), 0)
