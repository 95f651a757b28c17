"""What a series gives the map: one reading per site and step, and a survey of the whole period."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from rainmap.spatial.variogram import PairDifferences


@dataclass(frozen=True)
class Readings:
    """(time, station) arrays in mm. An unknown depth is NaN; an error that nobody stated is 0."""

    rainfall: np.ndarray
    error: np.ndarray


def site_readings(series: xr.Dataset) -> Readings:
    """Load a block of a series. A site with two instruments counts once, by the smaller error."""

    def load(name: str) -> np.ndarray:
        if name in series:
            return series[name].values
        return np.full(series["rainfall"].shape, np.nan, dtype=np.float32)

    rainfall, error = load("rainfall"), load("rainfall_se")
    if "gauge_rainfall" in series:
        gauge, gauge_error = load("gauge_rainfall"), load("gauge_rainfall_se")
        # The gauge also wins a tie, and where either error is unstated.
        use_gauge = np.isfinite(gauge) & ~(np.isfinite(rainfall) & (error < gauge_error))
        rainfall, error = np.where(use_gauge, gauge, rainfall), np.where(use_gauge, gauge_error, error)
    return Readings(rainfall, np.where(np.isfinite(error) & np.isfinite(rainfall), error, 0))


@dataclass(frozen=True)
class Survey:
    """What must be known of the whole period before its first step is mapped."""

    differences: PairDifferences
    reports: np.ndarray  # Per station: whether it has any reading.
    gauge_reports: np.ndarray  # The same for `gauge_rainfall`.
    station_count: np.ndarray  # Per step.
    n_wet_steps: int
    mean_total_mm: float  # The sum over steps of the mean reading.


def survey(blocks: Iterable[xr.Dataset], n_stations: int) -> Survey:
    differences, counts = PairDifferences(n_stations), []
    reports, gauge_reports = np.zeros((2, n_stations), dtype=bool)
    n_wet_steps, total_mm = 0, 0.0
    for block in blocks:
        rainfall = site_readings(block).rainfall
        known = np.isfinite(rainfall)
        counts.append(known.sum(axis=1, dtype=np.int16))
        reports |= known.any(axis=0)
        if "gauge_rainfall" in block:
            gauge_reports |= np.isfinite(block["gauge_rainfall"].values).any(axis=0)
        wet = rainfall[(rainfall > 0).any(axis=1)]
        differences.add(wet)
        n_wet_steps += len(wet)
        total_mm += float(np.nanmean(wet, axis=1, dtype=float).sum())
    return Survey(differences, reports, gauge_reports, np.concatenate(counts), n_wet_steps, total_mm)


def is_calibrated(series: xr.Dataset, found: Survey) -> bool:
    """Whether any reading comes from a gauge, or from a microphone that was calibrated."""
    if "instrument" in series:
        trusted = series["instrument"].values == "gauge"
    else:  # Other people's networks are gauges.
        trusted = np.full(found.reports.shape, "calibration" not in series and "model" not in series.attrs)
    if "calibration" in series:
        trusted |= np.isin(series["calibration"].values, ["gauge", "neighbours"])
    return bool(((trusted & found.reports) | found.gauge_reports).any())
