"""The time axis and the units of a series that anyone may have written."""

import logging
import re
from datetime import datetime

import numpy as np

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.time import format_instant, parse_period_s
from rainmap.core.units import DAY_S, HOUR_S, format_duration

logger = logging.getLogger(__name__)

MAX_STEPS = 16_000_000  # Thirty years of minutes.
_JITTER = 0.1  # Loggers stamp a little early or late. In steps.

_DEPTH_MM = {"mm": 1.0, "millimet(er|re)s?": 1.0, "(kg|l)(/m2|m-2)": 1.0, "cm": 10.0}
_DEPTH_MM |= {"m|met(er|re)s?": 1000.0, "in|inch(es)?": 25.4}
_TIME_S = {"s|sec|seconds?": 1, "min|minutes?": 60, "h|hr|hours?": HOUR_S, "d|days?": DAY_S}


def mm_per_step(units: str, step_s: float, place: str) -> float:
    """The factor from a depth or a rate in `units` to mm in a step."""
    text = re.sub(r"[\s.^*]", "", units.lower()).replace("per", "/").replace("²", "2")
    for depth, mm in _DEPTH_MM.items():
        if re.fullmatch(f"({depth})(/(time)?(step|interval))?", text):
            return mm
        for time, seconds in _TIME_S.items():
            rate = re.fullmatch(rf"({depth})(/(?P<times>[1-9]\d*)?({time})|({time})-1)", text)
            if rate and step_s:
                return mm * step_s / (seconds * int(rate["times"] or 1))
    raise RainmapError(
        f"{place} is in {units!r}, which gives no depth of rain in a step. "
        "Use a unit such as mm or in, or a rate such as mm/h with more than one step."
    )


def is_sentinel(values: np.ndarray, step_s: float) -> np.ndarray:
    """Numbers such as 999.9 and 9999 that stand for no reading. Merely doubtful rain is not judged here."""
    record_mm = 422 * ((step_s or DAY_S) / HOUR_S) ** 0.475  # Envelops the world's records: 1,900 mm a day.
    return (values >= 999) & ((values < 1000) | (values > record_mm))


def even_axis(ends_s: np.ndarray, step_s: float | None, place: str) -> tuple[np.ndarray, np.ndarray]:
    """The edges of evenly spaced steps that span the stamps, and each stamp's step.

    A lone stamp with no stated step gets an interval of no length, since none can be known.
    """
    stamps = np.unique(ends_s)
    if step_s is None and stamps.size == 1:
        logger.warning("%s has one time and no bounds, so its depths have no duration and no rate.", place)
        return np.repeat(stamps, 2), np.zeros(ends_s.size, dtype=int)
    step_s = step_s or _usual_step_s(np.diff(stamps))
    # The clock's phase is where most stamps fall, so that one late stamp does not move the axis.
    phases = (stamps - stamps[0] + step_s / 2) % step_s - step_s / 2
    first_s = stamps[0] + np.sort(phases)[phases.size // 2]
    if (
        np.abs(phases).any()
        and abs(first_s - (on_clock := round(first_s / step_s) * step_s)) < _JITTER * step_s
    ):
        first_s = on_clock
    position = (ends_s - first_s) / step_s
    steps = np.round(position).astype(int)
    if (astray := np.abs(position - steps) > _JITTER).any():
        raise RainmapError(
            f"{place} has steps of {format_duration(step_s)}, but {format_instant(ends_s[astray][0])} falls "
            "between two of them. Sum the readings to one interval, or give each gauge's own log to "
            "rainmap estimate, which does that."
        )
    if steps.max() >= MAX_STEPS:
        raise RainmapError(
            f"{place} runs from {format_instant(stamps[0])} to {format_instant(stamps[-1])}: "
            f"{steps.max() + 1:,} steps of {format_duration(step_s)}, and the limit is {MAX_STEPS:,}. "
            "Check those two times."
        )
    return first_s + step_s * np.arange(-1, steps.max() + 1), steps


def _usual_step_s(gaps_s: np.ndarray) -> float:
    """The shortest gap that is common. Longer ones are absent rows; rare shorter ones are mistakes."""
    short = np.sort(gaps_s)[gaps_s.size // 10]
    alike = gaps_s[(gaps_s >= short) & (gaps_s < 1.5 * short)]
    usual = float(np.median(alike))
    minutes = round(usual / 60) * 60
    return minutes if np.ptp(alike) and abs(minutes - usual) < _JITTER * usual / 2 else usual


def steps_between(edges: np.ndarray, start: str | datetime | None, end: str | datetime | None) -> slice:
    """The intervals that overlap the period of --start and --end."""
    start_s, end_s = parse_period_s(start, end)
    steps = np.flatnonzero((edges[1:] > start_s) & (edges[:-1] < end_s))
    if steps.size == 0:
        raise UsageError(
            f"The series runs from {format_instant(edges[0])} to {format_instant(edges[-1])}, "
            "and --start and --end leave none of it. Choose a period inside it."
        )
    return slice(int(steps[0]), int(steps[-1]) + 1)
