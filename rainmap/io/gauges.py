"""A station's gauge logs as one record: each row's period, and overlapping downloads counted once."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.stations import FileReport, GaugeOptions, GaugeRecord, Station
from rainmap.core.units import HOUR_S
from rainmap.io.folders import list_files
from rainmap.io.gauge_logs import GaugeLog, read_log, row_caveat
from rainmap.io.tables import WORKBOOK_SUFFIXES
from rainmap.io.timestamps import ZoneNeeded
from rainmap.series.gauges import depth_until_mm, typical_step_s

LOG_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", *WORKBOOK_SUFFIXES)

_BUCKETS_MM = (1.0, 0.5, 0.254, 0.25, 0.2, 0.1)
_STEP_WINDOW = 9  # Rows around a row whose median spacing is the step there.
_LATE = 1.5  # A row that comes this many steps after the last, or later, follows a gap.


@dataclass(frozen=True)
class GaugeFile:
    """What one file holds by itself, or the error that kept it from being read."""

    path: Path
    log: GaugeLog | None = None
    record: GaugeRecord | None = None
    caveats: tuple[str, ...] = ()
    error: RainmapError | None = None

    @property
    def reason(self) -> str:
        if not self.error:
            return " ".join(self.caveats)
        text = str(self.error)
        if not text.startswith(str(self.path)):
            return text
        rest = text.removeprefix(str(self.path))
        return "It" + rest if rest.startswith(" ") else rest[2].upper() + rest[3:]


def read_gauge(station: Station) -> tuple[GaugeRecord | None, list[FileReport]]:
    """All that the station's logs know (None if nothing), and a report on each file that has a fault.

    The station's `exclude` is not applied here.

    Raises
    ------
    ZoneNeeded
        If the station has no `timezone` and none of its logs can do without one.
    """
    if station.gauge is None:
        return None, []
    record, files = join_logs(examine_logs(list_files(station.gauge, LOG_SUFFIXES), station), station)
    if not files:
        return None, [
            FileReport(station.gauge, "skipped", "It holds no gauge logs. Check the `gauge` column.")
        ]
    for file in files:
        if record is None and isinstance(file.error, ZoneNeeded):
            raise file.error
    return record, [
        FileReport(f.path, "skipped" if f.error else "warned", f.reason) for f in files if f.reason
    ]


def examine_logs(paths: list[Path], station: Station) -> list[GaugeFile]:
    """Read each file by the station's zone and gauge options."""
    files = []
    for path in paths:
        try:
            files.append(GaugeFile(path, read_log(path, station)))
        except RainmapError as error:
            files.append(GaugeFile(path, error=error))
    return [_with_periods(file, files, station.gauge_options) for file in files]


def _with_periods(file: GaugeFile, siblings: list[GaugeFile], options: GaugeOptions) -> GaugeFile:
    log = file.log
    if log is None:
        return file
    time_s, amount, repeats = _one_row_per_time(log)
    try:
        _refuse_running_total(log, amount, options)
        if time_s.size == 1 and not options.step_s:
            options = replace(options, step_s=_step_among(siblings, log.path))
    except RainmapError as error:
        return replace(file, error=error)

    if options.stamp == "start":
        start_s, end_s = time_s, time_s + _spans_s(-time_s[::-1], options)[::-1]
    else:
        start_s, end_s = time_s - _spans_s(time_s, options), time_s
    hours = (end_s - start_s) / HOUR_S
    depth_mm = amount * hours if log.unit.endswith("/h") else amount
    # A little above the envelope of the world's record falls: this is a logger's 999.9 or 6999.
    absurd = depth_mm > 500 * np.sqrt(np.maximum(hours, 1 / 60))
    impossible = row_caveat(
        log.line[np.isin(log.time_s, time_s[absurd])], "more rain than has ever been measured"
    )
    depth_mm = np.where(absurd, np.nan, depth_mm)
    if options.absent_rows == "dry":
        bounds = np.unique(np.concatenate([start_s, end_s]))
        listed, depth_mm = depth_mm, np.zeros(bounds.size - 1)
        depth_mm[np.searchsorted(bounds, start_s)] = listed
        start_s, end_s = bounds[:-1], bounds[1:]
    known = np.isfinite(depth_mm)
    if not known.any():
        return replace(file, error=RainmapError(f"{impossible} Check `column` and `unit`."))
    record = _record(start_s[known], end_s[known], depth_mm[known], options)
    return replace(file, record=record, caveats=tuple(filter(None, (*log.caveats, repeats, impossible))))


def _one_row_per_time(log: GaugeLog) -> tuple[np.ndarray, np.ndarray, str]:
    if (np.diff(log.time_s) > 0).all():
        return log.time_s, log.amount, ""
    order = np.argsort(log.time_s, kind="stable")
    time_s, first = np.unique(log.time_s[order], return_index=True)
    amount = log.amount[order]
    largest = np.fmax.reduceat(amount, first)
    in_order = (np.diff(log.time_s) >= 0).all() or (np.diff(log.time_s) <= 0).all()
    if in_order and amount[0] > 0 and (amount == amount[0]).all():  # One row per tip: equal times are rain.
        return time_s, np.add.reduceat(amount, first), ""
    # Of two readings of one interval, the smaller was downloaded before the interval was over.
    differing = log.line[order][first][largest > np.fmin.reduceat(amount, first)]
    return (
        time_s,
        largest,
        row_caveat(differing, "a time that comes again with another value", "The larger is used."),
    )


def _refuse_running_total(log: GaugeLog, amount: np.ndarray, options: GaugeOptions) -> None:
    """A counter rests above zero for most rows, climbs in steps, and falls only at a reset."""
    values = amount[np.isfinite(amount)]
    change = np.diff(values)
    rests, rises, falls = ((change == 0) & (values[1:] > 0)).sum(), (change > 0).sum(), (change < 0).sum()
    # With one row per tip it never rests, but a few rising rows are only a storm setting in.
    telling = rests >= max(10, change.size / 5) or rises >= (100 if log.column == "rainfall_mm" else 20)
    if not options.kind and telling and rises >= 5 * (falls + 1):
        raise RainmapError(
            f"{log.path}: the rain column hardly ever falls, so it looks like a running total. Save the "
            "rain of each interval, or set `kind` (--kind) to depth if it is that already."
        )


def _step_among(files: list[GaugeFile], path: Path) -> float:
    """The step of a file with one row, from the times in all the station's files."""
    steps = np.diff(np.unique(np.concatenate([file.log.time_s for file in files if file.log])))
    if not steps.size:
        raise RainmapError(
            f"{path} has one row, which does not show its interval. Give that as `step` (--step)."
        )
    return float(np.median(steps))


def _spans_s(time_s: np.ndarray, options: GaugeOptions) -> np.ndarray:
    """How far back each row reaches: to the row before it or, after a gap, by one step.

    The step is judged from nearby rows, because a logger may be set to another one part-way.
    """
    since = np.diff(time_s, prepend=-np.inf)
    if options.step_s:
        step = np.full(time_s.size, options.step_s)
    elif options.absent_rows == "dry" or since[1:].min() == since[1:].max():
        step = np.full(time_s.size, since[1:].min())
    else:
        padded = np.pad(since[1:], (_STEP_WINDOW // 2 + 1, _STEP_WINDOW // 2), mode="symmetric")
        step = np.full(time_s.size, since[1:].min())
        doubtful = since >= _LATE * step
        windows = np.lib.stride_tricks.sliding_window_view(padded, _STEP_WINDOW)
        if time_s.size > _STEP_WINDOW:
            step[doubtful] = np.median(windows[doubtful], axis=1)
        else:
            step[doubtful] = np.quantile(since[1:], 0.5, method="lower")
    return np.where(since < _LATE * step, since, step)


def join_logs(files: list[GaugeFile], station: Station) -> tuple[GaugeRecord | None, list[GaugeFile]]:
    """One record from several files. Where two cover the same time, the finer is used, then the earlier."""
    records = {file.path: file.record for file in files if file.record}
    if len(records) < 2:
        return next(iter(records.values()), None), files
    kept: dict[Path, GaugeRecord] = {}
    caveats: dict[Path, str] = {}
    bounds = np.empty((len(records), 2))
    for path in sorted(records, key=lambda p: (round(typical_step_s(records[p])), records[p].start_s[0])):
        record = records[path]
        so_far = bounds[: len(kept)]
        near = np.flatnonzero((so_far[:, 0] < record.end_s[-1]) & (so_far[:, 1] > record.start_s[0]))
        for other in [list(kept)[at] for at in near]:
            record, disagreement_mm = _outside(record, kept[other])
            if disagreement_mm > 0.01:
                caveats[path] = (
                    f"It is {disagreement_mm:.2f} mm off {other}, which is used where both have rows."
                )
        if record.end_s.size:
            bounds[len(kept)] = record.start_s[0], record.end_s[-1]
            kept[path] = record
    columns = [
        np.concatenate([getattr(r, name) for r in kept.values()]) for name in ("start_s", "end_s", "depth_mm")
    ]
    start_s, end_s, depth_mm = (column[np.argsort(columns[0])] for column in columns)
    files = [replace(f, caveats=(*f.caveats, caveats[f.path])) if f.path in caveats else f for f in files]
    return _record(start_s, end_s, depth_mm, station.gauge_options), files


def _outside(record: GaugeRecord, used: GaugeRecord) -> tuple[GaugeRecord, float]:
    """What `record` adds to `used`, and by how many mm the two differ over the rows that it does not add.

    A row that reaches beyond `used` on one side, or over a hole in it, keeps the rest of its rain there.
    """
    bounds = np.unique(np.concatenate([record.start_s, record.end_s, used.start_s, used.end_s]))

    def row_at(source: GaugeRecord) -> np.ndarray:
        row = np.searchsorted(source.start_s, bounds[:-1], side="right") - 1
        return np.where((row >= 0) & (source.end_s[row] > bounds[:-1]), row, -1)

    if not record.end_s.size:
        return record, 0.0
    row = row_at(record)
    free = np.flatnonzero((row >= 0) & (row_at(used) < 0))
    row, start_s, end_s = row[free], bounds[free], bounds[free + 1]
    rest_mm = record.depth_mm - (depth_until_mm(used, record.end_s) - depth_until_mm(used, record.start_s))
    free_s = np.bincount(row, end_s - start_s, minlength=rest_mm.size)
    depth_mm = np.round(np.maximum(rest_mm[row], 0) * (end_s - start_s) / free_s[row], 9)
    return replace(record, start_s=start_s, end_s=end_s, depth_mm=depth_mm), abs(rest_mm[free_s == 0].sum())


def _record(
    start_s: np.ndarray, end_s: np.ndarray, depth_mm: np.ndarray, options: GaugeOptions
) -> GaugeRecord:
    resolution_mm = options.tip_mm or _evident_bucket_mm(depth_mm)
    return GaugeRecord(start_s=start_s, end_s=end_s, depth_mm=depth_mm, resolution_mm=resolution_mm)


def _evident_bucket_mm(depth_mm: np.ndarray) -> float:
    """The largest bucket of which nearly all depths are multiples, if that is unlikely to be chance."""
    wet = depth_mm[depth_mm > 0]
    if not wet.size:
        return 0.0
    smallest = round(float(wet.min()), 6)
    sizes = {size for size in _BUCKETS_MM if wet.size >= 10 or size == smallest}
    sizes |= {smallest} if wet.size >= 10 and 0.01 <= smallest <= 1 else set()
    for size in sorted(sizes, reverse=True):
        tips = wet / size
        if np.mean(np.abs(tips - np.maximum(np.round(tips), 1)) < 0.03) >= 0.98:
            return size
    return 0.0
