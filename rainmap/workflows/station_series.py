"""Microphones' rates and gauges' records, side by side on one clock."""

from collections.abc import Iterable, Sequence

import numpy as np

from rainmap.core.flags import Flag
from rainmap.core.stations import Station
from rainmap.series.aggregation import Z90, Depths, SlotRates, aggregate
from rainmap.series.gauges import gauge_on_intervals, typical_step_s
from rainmap.workflows.evidence import Evidence, is_excluded
from rainmap.workflows.listening import scratch_array

_DEPTHS = {
    "rainfall": "depth",
    "rainfall_se": "se",
    "rainfall_p05": "p05",
    "rainfall_p95": "p95",
    "coverage": "coverage",
    "flag": "flag",
}
_PATTERN_REACH_M = 3000.0


def distances_m(stations: Sequence[Station], origin: Station) -> np.ndarray:
    """Along the sphere, which is within 0.5% of the true distance."""
    lon, lat = np.radians([[station.lon, station.lat] for station in stations]).T
    lon0, lat0 = np.radians([origin.lon, origin.lat])
    half_chord = np.sin((lat - lat0) / 2) ** 2 + np.cos(lat) * np.cos(lat0) * np.sin((lon - lon0) / 2) ** 2
    return 2 * 6_371_000 * np.arcsin(np.sqrt(half_chord))


def station_variables(
    evidence: Sequence[Evidence],
    rates: Iterable[SlotRates | None],
    edges_s: np.ndarray,
    *,
    min_coverage: float = 0.0,
) -> dict[str, np.ndarray]:
    """The variables of a station series. `rates` follow `evidence`, and only one is held at a time."""
    stations, interval_s = [found.station for found in evidence], edges_s[1] - edges_s[0]
    names = [
        *_DEPTHS,
        "rainfall_rate",
        *(["gauge_rainfall", "gauge_rainfall_se"] if any(s.gauge for s in stations) else []),
    ]
    shape = len(stations), len(edges_s) - 1
    by_station = {name: scratch_array(shape, np.int8 if name == "flag" else np.float32) for name in names}
    for name, values in by_station.items():
        values[...] = {"flag": Flag.MISSING, "coverage": 0}.get(name, np.nan)

    def put(index: int, depths: Depths) -> None:
        for name, field in _DEPTHS.items():
            by_station[name][index] = getattr(depths, field)
        by_station["rainfall_rate"][index] = depths.depth * 3600 / interval_s

    for index, station_rates in enumerate(rates):
        if station_rates:
            put(index, aggregate(station_rates, edges_s, min_coverage=min_coverage))
    listens = np.array([found.slots is not None for found in evidence])
    for index, found in enumerate(evidence):
        if found.gauge:
            pattern = None
            if typical_step_s(found.gauge) > interval_s:
                pattern = _heard_nearby(
                    by_station["rainfall"], np.where(listens, distances_m(stations, found.station), np.inf)
                )
            depth, se, coverage, flag = gauge_on_intervals(found.gauge, edges_s, pattern=pattern)
            by_station["gauge_rainfall"][index], by_station["gauge_rainfall_se"][index] = depth, se
            if not found.station.audio:
                short = (coverage < min_coverage) & np.isfinite(depth)
                depth[short], se[short], flag[short] = np.nan, np.nan, Flag.LOW_COVERAGE
                low, high = np.maximum(depth - Z90 * se, 0), depth + Z90 * se
                put(index, Depths(depth=depth, se=se, p05=low, p95=high, coverage=coverage, flag=flag))
        left_out = is_excluded(found.station, edges_s[:-1], edges_s[1:]) & np.isnan(
            by_station["rainfall"][index]
        )
        by_station["flag"][index, left_out] = Flag.EXCLUDED

    return {name: values.T for name, values in by_station.items()} | {
        "instrument": np.array(
            ["both" if s.audio and s.gauge else "microphone" if s.audio else "gauge" for s in stations]
        ),
        "calibration": np.array(["none" if s.audio else "gauge" for s in stations]),
        "clock_offset": np.array([s.clock_shift_s if s.audio else 0.0 for s in stations]),
    }


def _heard_nearby(rainfall: np.ndarray, distance_m: np.ndarray) -> np.ndarray | None:
    """The course of the rain at the nearest microphone, which tells when in a gauge's long step it fell."""
    nearest = int(distance_m.argmin())
    return rainfall[nearest] if distance_m[nearest] <= _PATTERN_REACH_M else None
