"""One gauge log: which columns hold the time and the rain, and what its rows say."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.stations import GaugeOptions, Station
from rainmap.core.time import parse_zone
from rainmap.io.tables import Table, name_key, parse_numbers, read_table
from rainmap.io.timestamps import OFFSET, ZoneNeeded, log_to_utc, parse_times

# The names that columns go by, best first.
TIME_NAMES = (
    "time",
    "timestamp",
    "datetime",
    "time_utc",
    "timestamp_utc",
    "datetime_utc",
    "end_time",
    "date",
)
_RAIN_WORDS = ("rainfall", "rain", "precipitation", "precip")
_UNIT_SPELLINGS = {
    "mm": ("mm",),
    "in": ("in", "inch", "inches"),
    "mm/h": ("mm/h", "mm/hr", "mm per hour"),
    "in/h": ("in/h", "in/hr"),
}
RAIN_NAMES = (
    *(f"{word} {unit}" for units in _UNIT_SPELLINGS.values() for unit in units for word in _RAIN_WORDS),
    *_RAIN_WORDS,
)
_UNIT_AT_END = re.compile(r"(?<![a-z])(mm|in)(?:ch(?:es)?)?([\s_/]*(?:per[\s_])?h(?:r|our)?)?[\s)\]]*$")


@dataclass(frozen=True, kw_only=True)
class GaugeLog:
    """The timed rows of one file, in the file's order."""

    path: Path
    column: str
    unit: str
    time_s: np.ndarray
    amount: np.ndarray  # In mm, or in mm/h if `unit` is a rate. NaN where the row gives none.
    line: np.ndarray
    caveats: tuple[str, ...]


class NotALog(RainmapError):
    """The file has no column of times, so it is some other kind of text."""


def read_log(path: Path, station: Station) -> GaugeLog:
    """Raises RainmapError if the file cannot be read without a guess."""
    options = station.gauge_options
    expected = [*TIME_NAMES, *RAIN_NAMES, *filter(None, [options.column])]
    table = read_table(path, expect=expected).without_summary_rows()
    stamps, column = _stamps(table, options), _rain_column(table, options)
    cells, stated_units = table.cells[column], [column]
    if len(cells) and not re.search(r"\d", stamps.iloc[0] + cells.iloc[0]):  # A row of units.
        stated_units.append(cells.iloc[0])
        cells, stamps = cells.iloc[1:], stamps.iloc[1:]
    if len(table.overlong) > max(len(cells) // 100, 1):
        raise RainmapError(
            f"{path}, line {table.overlong[0]}: it has more cells than the header, as others do. "
            "If numbers have a decimal comma, save the file with semicolons between the cells."
        )
    if cells.empty:
        raise RainmapError(f"{path} has a header and no rows. Export it again.")
    if (name := table.find(["station", "station_id"])) and table.cells[name][cells.index].nunique() > 1:
        raise RainmapError(f"{path} holds several stations (column {name!r}). Save one file per gauge.")

    unit = _unit(table, [*stated_units, *cells.head(20)], options)
    amount, bad_amount = parse_numbers(cells, unit="|".join(_UNIT_SPELLINGS[unit]))
    amount = np.where(amount >= 0, amount, np.nan) * (25.4 if unit.startswith("in") else 1.0)
    clock_s, time_s = _times(table, stamps, station)
    line, timed = cells.index.to_numpy(), np.isfinite(time_s)
    if not np.isfinite(amount[timed]).any():
        raise RainmapError(
            f"{path}: the column {column!r} holds no rainfall (line {line[0]} has {cells.iloc[0][:40]!r}). "
            "Name another as `column`, or export the log again."
        )
    caveats = (
        row_caveat(np.array(table.overlong), "more cells than the header"),
        row_caveat(line[np.isnan(clock_s)], "a time that cannot be read"),
        row_caveat(line[bad_amount & timed], "a rainfall that is not a number"),
        row_caveat(
            line[np.isfinite(clock_s) & ~timed],
            f"a time that never occurs in {station.timezone} (if the logger keeps one offset all year, "
            "give that as `timezone`)",
        ),
    )
    return GaugeLog(
        path=path,
        column=column,
        unit=unit,
        time_s=time_s[timed],
        amount=amount[timed],
        line=line[timed],
        caveats=tuple(filter(None, caveats)),
    )


def row_caveat(lines: np.ndarray, fault: str, outcome: str = "Taken as missing.") -> str:
    """One sentence on all the rows that have a fault; empty if there are none."""
    if not lines.size:
        return ""
    rows = (
        f"Line {lines[0]} has" if lines.size == 1 else f"{lines.size:,} rows, from line {lines.min()}, have"
    )
    return f"{rows} {fault}. {outcome}"


def _rain_column(table: Table, options: GaugeOptions) -> str:
    if column := table.find([options.column] if options.column else RAIN_NAMES[:1]):
        return column
    candidates = [] if options.column else list(filter(None, (table.find([name]) for name in RAIN_NAMES)))
    if len(candidates) == 1:
        return candidates[0]
    problem = "several rain columns" if candidates else f"no column called {options.column or 'rainfall_mm'}"
    raise RainmapError(
        f"{table.place} has {problem}. Its columns are {table.listing()}. "
        "Name the one with the rain of each interval as `column` (--column)."
    )


def _header_zone(column: str) -> str | None:
    match = re.search(rf"(?<![a-z])(?=utc|gmt)({OFFSET})[\s)\]]*$", column.lower())
    return match[1] if match else None


def _stamps(table: Table, options: GaugeOptions) -> pd.Series:
    """The time column, joined to the date column where the two are apart."""
    zoned = [c for c in table.cells.columns if _header_zone(c) and name_key(c).startswith(("time", "date"))]
    column = table.find([*TIME_NAMES[:-1], *zoned, "date"])
    if not column:
        raise NotALog(
            f"{table.place} has no column called time. Its columns are {table.listing()}. "
            "Give that name to the one with the end of each interval."
        )
    stamps, day = table.cells[column], table.find(["date"])
    if day and day != column and stamps.head(50).str.match(r"\d\d?:\d\d").any():
        return (table.cells[day] + " " + stamps).where(stamps != "", "").rename(column)
    if (
        day == column
        and not options.stamp
        and len(stamps)
        and not stamps.head(50).str.contains(r":|\d{10}").any()
    ):
        raise RainmapError(
            f"{table.place} has dates without times. Set `stamp` (--stamp) to start if a row holds the "
            "rain of its date, or to end if it holds the rain up to the midnight at which that date begins."
        )
    return stamps


def _unit(table: Table, texts: list[str], options: GaugeOptions) -> str:
    """The unit that the header or the cells state; else the user's."""
    stated = next(filter(None, (_UNIT_AT_END.search(text.lower()) for text in texts)), None)
    unit = stated[1] + ("/h" if stated[2] else "") if stated else options.unit
    if not unit:
        raise RainmapError(
            f"{table.place}: the column {texts[0]!r} states no unit. Set `unit` (--unit) to mm, in or mm/h."
        )
    if options.unit and options.unit != unit:
        raise UsageError(
            f"{table.place}: the column {texts[0]!r} is in {unit}, but `unit` says {options.unit}. "
            "Correct one of them."
        )
    return unit + "/h" if options.kind == "rate" and "/" not in unit else unit


def _times(table: Table, stamps: pd.Series, station: Station) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time as written, and in UTC."""
    clock_s, offset_s = parse_times(stamps, date_order=station.gauge_options.date_order, place=table.place)
    unreadable = np.flatnonzero(np.isnan(clock_s) & (stamps != "").to_numpy(bool))
    if np.isnan(clock_s).all() or unreadable.size > max(len(stamps) / 2, 2):
        at = unreadable[0] if unreadable.size else 0
        raise RainmapError(
            f"{table.place}, line {stamps.index[at]}: {stamps.iloc[at][:40]!r} is not a date and time. "
            "Write times like 2024-06-01 12:05, or check `date_order`."
        )
    time_s = clock_s - offset_s
    local = np.isfinite(clock_s) & np.isnan(offset_s)
    if local.any():
        if local.sum() < 0.1 * np.isfinite(time_s).sum():  # Among stated offsets, these rows were cut short.
            return np.where(local, np.nan, clock_s), time_s
        zone = _header_zone(str(stamps.name)) or station.timezone
        if not zone:
            place = station.place if station.name else table.place
            raise ZoneNeeded.for_row(place, f"the times in {Path(table.place).name}")
        time_s[local] = log_to_utc(clock_s[local], parse_zone(zone))
    return clock_s, time_s
