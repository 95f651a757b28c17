"""Calibrating a network, each station from the best evidence it has: a gauge, its neighbours, or nothing."""

import logging
from collections.abc import Sequence

import numpy as np

from rainmap.core.calibration import Calibration, StationCalibration
from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike
from rainmap.core.stations import GaugeRecord
from rainmap.io.calibrations import read_calibration
from rainmap.models.estimator import Estimator
from rainmap.models.rates import model_alone, slot_rates
from rainmap.models.station_fitting import fit_station
from rainmap.series.references import SAME_SITE_M, Reference, within
from rainmap.workflows.evidence import Evidence, distances_m

logger = logging.getLogger(__name__)

METHODS = ("auto", "none", "rotation")
_REACH_M = 30_000.0
_MOST_REFERENCES = 4


def read_choice(choice: PathLike | Calibration, model: Estimator) -> str | Calibration:
    """One of `METHODS`, or the frozen calibration that `choice` names."""
    if str(choice).lower() in METHODS:
        return str(choice).lower()
    frozen = choice if isinstance(choice, Calibration) else read_calibration(choice)
    if frozen.model_digest != model.digest:
        raise RainmapError(
            f"The calibration was fitted for another model ({frozen.model}, {frozen.model_digest}) than this one "
            f"({model.info.method}, {model.digest}). Give that --model, or run `rainmap calibrate` again."
        )
    return frozen


def calibrate_network(
    evidence: Sequence[Evidence], model: Estimator, choice: str | Calibration = "auto"
) -> Calibration:
    """A calibration for every station that has sound."""
    found: dict[str, StationCalibration] = {}
    listening = [(index, e.station.name, e.slots) for index, e in enumerate(evidence) if e.slots]
    if isinstance(choice, Calibration):
        if absent := [name for _, name, _ in listening if name not in choice.stations]:
            logger.warning("The calibration lacks %s, so the model alone serves there.", ", ".join(absent))
        found = {name: choice.stations.get(name) or model_alone(slots, model) for _, name, slots in listening}
    elif choice == "none":
        found = {name: model_alone(slots, model) for _, name, slots in listening}
    else:
        stations, records = [e.station for e in evidence], [e.gauge for e in evidence]

        def references(index: int) -> list[Reference]:
            apart_m = distances_m(stations, stations[index])
            near = sorted(
                np.flatnonzero(apart_m <= _REACH_M), key=lambda other: (apart_m[other], other != index)
            )
            near = [other for other in near if _overlaps(records[other], evidence[index])][:_MOST_REFERENCES]
            return [
                Reference(stations[i].name, record, float(apart_m[i])) for i in near if (record := records[i])
            ]

        for index, name, slots in listening:
            if (near := references(index)) and near[0].distance_m <= SAME_SITE_M:
                found[name] = fit_station(slots, model, near, rotation=choice == "rotation")
        # A calibrated microphone stands in for its gauge at the times when that was not there.
        for index, name, _ in listening:
            if name in found and found[name].source == "gauge" and (gauge := records[index]):
                records[index] = _extended(gauge, evidence[index], model, found[name])
        for index, name, slots in listening:
            if name not in found:
                found[name] = fit_station(slots, model, references(index), rotation=choice == "rotation")
    return Calibration(
        model=model.info.method,
        model_digest=model.digest,
        stations={name: found[name] for _, name, _ in listening},
    )


def _overlaps(record: GaugeRecord | None, evidence: Evidence) -> bool:
    """Whether the record reaches within a day of the sound, which is as far as a clock is searched."""
    if record is None or evidence.slots is None:
        return False
    span = np.array([[evidence.slots.start_s[0], evidence.slots.start_s[-1]]])
    return bool(within(span, record.end_s, margin_s=86_400).any())


def _extended(
    gauge: GaugeRecord, evidence: Evidence, model: Estimator, calibration: StationCalibration
) -> GaugeRecord:
    assert evidence.slots is not None
    rates = slot_rates(evidence.slots, model, calibration)
    start_s, end_s = rates.start_s, rates.start_s + rates.slot_s
    gauged = np.column_stack([gauge.start_s, gauge.end_s])
    new = np.isfinite(rates.rate_mm_h) & ~within(gauged, start_s) & ~within(gauged, end_s - 1e-3)
    order = np.argsort(np.concatenate([gauge.start_s, start_s[new]]))
    return GaugeRecord(
        start_s=np.concatenate([gauge.start_s, start_s[new]])[order],
        end_s=np.concatenate([gauge.end_s, end_s[new]])[order],
        depth_mm=np.concatenate([gauge.depth_mm, rates.rate_mm_h[new] * rates.slot_s / 3600])[order],
        resolution_mm=gauge.resolution_mm,
    )
