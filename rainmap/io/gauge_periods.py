"""The period that each row of a log covers, and the rain in it."""

from dataclasses import dataclass

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.stations import GaugeOptions
from rainmap.core.units import DAY_S, HOUR_S
from rainmap.io.gauge_logs import GaugeLog, row_caveat
from rainmap.io.tables import Unstated
from rainmap.series import counters

LATE = 1.5  # A row that comes this many steps after the last, or later, follows a gap.
MAX_TIP_YEARS = 25

_STEP_WINDOW = 9  # Rows around a row whose median spacing is the step there.


@dataclass(frozen=True)
class Periods:
    """Sorted periods that do not overlap. The depth of some may be unknown (NaN)."""

    kind: str
    start_s: np.ndarray
    end_s: np.ndarray
    depth_mm: np.ndarray
    caveats: tuple[str, ...] = ()
    tips: tuple[np.ndarray, np.ndarray] | None = None  # The stamps and depths behind periods made of tips.


def periods_of(log: GaugeLog, usual_step_s: float | None) -> Periods:
    """`usual_step_s` is that of the station's other files, which serves a file with one row."""
    if np.sign(np.diff(log.time_s)).sum() < 0:  # Newest first.
        time_s, clock_s, amount = log.time_s[::-1], log.clock_s[::-1], log.amount[::-1]
    else:
        time_s, clock_s, amount = log.time_s, log.clock_s, log.amount
    kind = _kind(log, time_s, amount)
    if kind in ("depth", "rate"):
        return _from_intervals(log, kind, usual_step_s)
    known = np.isfinite(amount)
    time_s, clock_s, amount = time_s[known], clock_s[known], amount[known]
    if kind == "cumulative":
        return _from_counter(log, time_s, clock_s, amount)
    time_s, amount = counters.without_repeated_tips(time_s, amount)
    return _from_tips(log, "tips", time_s, amount, np.zeros(time_s.size - 1, bool))


def _is_irregular(time_s: np.ndarray) -> bool:
    """Whether the stamps keep to no logger's step."""
    since = np.diff(time_s)
    if since.size < 2 or not since.any():
        return False
    step = np.median(since[since > 0])
    return bool(
        np.mean((since > 0) & (np.abs(since / step - np.round(since / step)) < 0.1) & (since > step / 2))
        < 0.7
    )


def _lists_tips(log: GaugeLog, time_s: np.ndarray) -> bool:
    """Whether rows that all hold the same amount are one for each tip, and not a logger's wet intervals."""
    since = np.diff(time_s)
    if not since.all():
        return _is_irregular(time_s) or since[since > 0].min(initial=np.inf) <= 60
    return _is_irregular(time_s) and (log.measure.unit == "tips" or bool((time_s % 60).any()))


def _kind(log: GaugeLog, time_s: np.ndarray, amount: np.ndarray) -> str:
    kind, options = log.measure.kind, log.options
    if (
        log.measure.is_daily
        and not options.kind
        and time_s.size > 1
        and np.median(np.diff(time_s)) > 0.9 * DAY_S
    ):
        return "depth"
    if kind and (options.kind or kind != "depth"):
        return kind
    if log.measure.window_s and time_s.size > 1 and np.median(np.diff(time_s)) < 0.6 * log.measure.window_s:
        raise Unstated(
            f"{log.path}: the column {log.column!r} sums more time than lies between its rows. Name another as "
            "the station table's `column`, or set `kind` to depth if each row holds only the rain since the last.",
            "column",
        )
    values = amount[np.isfinite(amount)]
    change = np.diff(values)
    rests, rises, falls = ((change == 0) & (values[1:] > 0)).sum(), (change > 0).sum(), (change < 0).sum()
    if not (rises or falls or options.step_s) and values[0] > 0 and _lists_tips(log, time_s):
        return "tips"
    # A counter rests above zero for most rows, climbs in steps, and falls only at a reset. With one row
    # per tip it never rests, but a few rising rows are only a storm setting in.
    telling = rests >= max(10, change.size / 5) or rises >= (100 if log.column == "rainfall_mm" else 20)
    is_counter = telling and rises >= 5 * (falls + 1)
    if kind is None and (is_counter or (rises >= 10 and not falls)):
        return "cumulative"
    rests_mostly = rests > max(30, change.size / 2) and rises > 2 * falls and log.column != "rainfall_mm"
    if (
        is_counter
        or rests_mostly
        or (kind is None and (rises > 2 * falls or (rests > change.size / 2 and not falls)))
    ):
        raise Unstated(
            f"{log.path}: the rain column hardly ever falls, so it may be a running total. Set the station table's "
            "`kind` to cumulative if so, or to depth if each row holds the rain of its own interval.",
            "kind",
        )
    return "depth"


def most_rain_mm(span_s: np.ndarray) -> np.ndarray:
    """A little above the envelope of the world's record falls. Beyond it lies a logger's 999.9 or 6999."""
    return 500 * np.sqrt(np.maximum(span_s / HOUR_S, 1 / 60))


def _without_absurd(
    log: GaugeLog, stamp_s: np.ndarray, span_s: np.ndarray, depth_mm: np.ndarray
) -> tuple[np.ndarray, str]:
    absurd = depth_mm > most_rain_mm(span_s)
    if not absurd.any():
        return depth_mm, ""
    lines = log.line[np.isin(log.time_s, stamp_s[absurd])]
    return np.where(absurd, np.nan, depth_mm), row_caveat(lines, "more rain than has ever been measured")


def _from_intervals(log: GaugeLog, kind: str, usual_step_s: float | None) -> Periods:
    time_s, amount, repeats = _one_row_per_time(log)
    options = log.options
    step_s = options.step_s or (usual_step_s if time_s.size == 1 else None)
    if time_s.size == 1 and not step_s:
        raise Unstated(
            f"{log.path} has one row, which does not show its interval. Give that as the station table's `step`.",
            "step",
        )
    if options.stamp == "start":
        start_s, end_s = time_s, time_s + _spans_s(-time_s[::-1], step_s, options)[::-1]
    else:
        start_s, end_s = time_s - _spans_s(time_s, step_s, options), time_s
    span_s = end_s - start_s
    depth_mm, absurd = _without_absurd(
        log, time_s, span_s, amount * span_s / HOUR_S if kind == "rate" else amount
    )
    wet_only = ""
    if options.absent_rows == "dry":
        start_s, end_s, depth_mm = _with_dry_rows(start_s, end_s, depth_mm)
    elif not options.absent_rows and (amount > 0).all() and (start_s[1:] > end_s[:-1]).sum() >= 2:
        wet_only = (
            "It lists only wet rows, and the time between them is taken as unknown. "
            "If that was dry, set the station table's `absent_rows` to dry, and give `step`."
        )
    return Periods(kind, start_s, end_s, depth_mm, (repeats, absurd, wet_only))


def _with_dry_rows(start_s: np.ndarray, end_s: np.ndarray, depth_mm: np.ndarray) -> tuple[np.ndarray, ...]:
    bounds = np.unique(np.concatenate([start_s, end_s]))
    filled_mm = np.zeros(bounds.size - 1)
    filled_mm[np.searchsorted(bounds, start_s)] = depth_mm
    return bounds[:-1], bounds[1:], filled_mm


def _one_row_per_time(log: GaugeLog) -> tuple[np.ndarray, np.ndarray, str]:
    if (np.diff(log.time_s) > 0).all():
        return log.time_s, log.amount, ""
    order = np.argsort(log.time_s, kind="stable")
    time_s, first = np.unique(log.time_s[order], return_index=True)
    amount = log.amount[order]
    largest = np.fmax.reduceat(amount, first)
    # Of two readings of one interval, the smaller was downloaded before the interval was over.
    differing = log.line[order][first][largest > np.fmin.reduceat(amount, first)]
    if differing.size > max(2, np.count_nonzero(largest > 0) / 2):
        raise RainmapError(
            f"{log.path}, line {differing[0]}: its time comes again with another value, as most wet ones do. "
            "If the file holds several gauges, name them in a column `station`. "
            "If its times lost their seconds, export it again."
        )
    return (
        time_s,
        largest,
        row_caveat(differing, "a time that comes again with another value", "The larger is used."),
    )


def _spans_s(time_s: np.ndarray, step_s: float | None, options: GaugeOptions) -> np.ndarray:
    """How far back each row reaches: to the row before it or, after a gap, by one step.

    The step is judged from nearby rows, because a logger may be set to another one part-way.
    """
    since = np.diff(time_s, prepend=-np.inf)
    step = np.full(time_s.size, step_s or since[1:].min())
    if not step_s and options.absent_rows != "dry" and step[0] < since[1:].max():
        padded = np.pad(since[1:], (_STEP_WINDOW // 2 + 1, _STEP_WINDOW // 2), mode="symmetric")
        doubtful = since >= LATE * step
        if time_s.size > _STEP_WINDOW:
            windows = np.lib.stride_tricks.sliding_window_view(padded, _STEP_WINDOW)
            step[doubtful] = np.median(windows[doubtful], axis=1)
        else:
            step[doubtful] = np.quantile(since[1:], 0.5, method="lower")
    return np.where(since < LATE * step, since, step)


def _from_counter(log: GaugeLog, time_s: np.ndarray, clock_s: np.ndarray, readings_mm: np.ndarray) -> Periods:
    # Rows at or before a time already reached come from a second download, unless they carry the count on.
    reached_s = np.maximum.accumulate(time_s)
    if (time_s < reached_s).any():
        _, first = np.unique(np.column_stack([time_s, readings_mm]), axis=0, return_index=True)
        order = np.sort(first)
        order = order[np.argsort(time_s[order], kind="stable")]
        time_s, clock_s, readings_mm = time_s[order], clock_s[order], readings_mm[order]
    if time_s[0] == time_s[-1]:
        raise RainmapError(
            f"{log.path} has one reading of a running total, which tells no rain. Add later ones."
        )
    resets = counters.daily_resets(clock_s, readings_mm) if log.measure.is_daily else None
    depth_mm, is_reset = counters.counter_rises_mm(readings_mm, resets)
    span_s = np.diff(time_s)
    depth_mm, absurd = _without_absurd(log, time_s[1:], span_s, depth_mm)
    lost = log.line[np.isin(log.time_s, time_s[1:][np.isnan(depth_mm)])] if not absurd else np.array([])
    caveats = (absurd, row_caveat(lost, "a total that falls, and not to zero"))

    if _has_row_per_tip(log, time_s, depth_mm):
        stopped = is_reset | np.isnan(depth_mm)
        return _from_tips(log, "cumulative", time_s, np.append(0, np.nan_to_num(depth_mm)), stopped, caveats)
    start_s, end_s = time_s[:-1].copy(), time_s[1:]
    # The rain before a reset inside a gap is lost, so the gap's sum is not known.
    in_gap = np.flatnonzero(is_reset & (span_s >= LATE * np.median(span_s[span_s > 0])))
    if resets is not None:
        since_midnight_s = (clock_s[1:][in_gap] - 1) % DAY_S + 1
        start_s[in_gap] = np.maximum(start_s[in_gap], end_s[in_gap] - since_midnight_s)
        in_gap = in_gap[(start_s[in_gap] == time_s[in_gap]) | ~resets[in_gap]]
    depth_mm[in_gap[depth_mm[in_gap] == 0]] = np.nan
    lines = log.line[np.isin(log.time_s, end_s[in_gap[depth_mm[in_gap] > 0]])]
    partial = row_caveat(
        lines, "a total that was reset during a gap", "Rain before the reset is not counted."
    )
    first = np.flatnonzero(span_s > 0)  # A rise between equal stamps joins the row before.
    depth_mm[first[0]] += np.nansum(depth_mm[: first[0]])
    return Periods(
        "cumulative", start_s[first], end_s[first], np.add.reduceat(depth_mm, first), (*caveats, partial)
    )


def _has_row_per_tip(log: GaugeLog, time_s: np.ndarray, rises_mm: np.ndarray) -> bool:
    wet_mm = rises_mm[rises_mm > 0]
    tip_mm = log.options.tip_mm or wet_mm.min(initial=np.inf)
    single = int(np.count_nonzero(wet_mm < 1.5 * tip_mm))
    if log.has_row_per_tip and single == wet_mm.size and rises_mm.size - single <= max(2, single):
        return True
    return single >= 0.8 * rises_mm.size and _is_irregular(time_s)


def _from_tips(
    log: GaugeLog,
    kind: str,
    time_s: np.ndarray,
    depth_mm: np.ndarray,
    stopped: np.ndarray,
    caveats: tuple[str, ...] = (),
) -> Periods:
    since_s = np.diff(time_s)
    silent = (since_s > counters.LONGEST_DRY_S) & (log.options.absent_rows != "dry")
    if since_s[~(stopped | silent)].sum() > MAX_TIP_YEARS * 366 * DAY_S:
        raise RainmapError(
            f"{log.path} spans over {MAX_TIP_YEARS} years of tips. Check its dates, or split it."
        )
    silence = row_caveat(
        log.line[np.isin(log.time_s, time_s[1:][silent])],
        f"the first tip for over {counters.LONGEST_DRY_S // DAY_S} days",
        "That time is taken as unknown; if the logger ran, set the station table's `absent_rows` to dry.",
    )
    end_s, minutes_mm = counters.tips_by_minute(time_s + log.lost_seconds, depth_mm, stopped | silent)
    return Periods(
        kind, end_s - counters.TIP_STEP_S, end_s, minutes_mm, (*caveats, silence), (time_s, depth_mm)
    )
