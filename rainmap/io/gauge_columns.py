"""Which column of a log holds a station's rain, of what kind, and in what unit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rainmap.core.errors import UsageError
from rainmap.core.stations import GaugeOptions
from rainmap.core.units import HOUR_S
from rainmap.io.gauge_families import OTHER_WORD, PLAIN, RAIN, ROW_NUMBER, Rain
from rainmap.io.gauge_tables import LogTable
from rainmap.io.tables import Unstated, is_blank, name_key, parse_number

MM_PER_INCH = 25.4

_PER = (
    r"(?:[\s_/]*(?:per[\s_]?)?(h(?:r|our)?)(?:\^?-1)?|\s*(?:/|per[\s_]|_per_)\s*(min|s|d)(?:ute|ec|ond|ay)?)?"
)
_UNITS = (
    re.compile(rf"(?:(?<![a-z])|(?<=rain)|(?<=rainfall)|(?<=precip))(mm|millimet(?:er|re)s?){_PER}(?![a-z])"),
    # `in` is also a word, as in "Rain in the garden".
    re.compile(rf"(?:(?<![a-z])|(?<=rain)|(?<=rate))(inch(?:es)?|in|cm){_PER}(?=[\s)\]]*$|_(?:tot|sum))"),
)
_SCALED = re.compile(r"(?<![\d.])(?:0[.,]0?1|1/100?) ?(?:mm|in)|tenths|hundredths")
_REMARK = re.compile(r"\s*\((?:lgr|sen) s/n.*", re.IGNORECASE)
_WINDOW = re.compile(r"(\d+)[ _-]?(min|h(?:r|our)?s?(?![a-z]))|hourly|last[ _]?hour")
_NOT_RAIN = re.compile(r"(?<![a-z])(?:d|t|g|ter)rain")
_MM = {"mm": 1.0, "cm": 10.0, "in": MM_PER_INCH}
_PER_HOUR = {"": 1.0, "h": 1.0, "min": 60.0, "s": 3600.0, "d": 1 / 24}


@dataclass(frozen=True)
class Measure:
    """How to read a column's numbers."""

    kind: str | None  # None if only the values can tell a depth from a running total.
    unit: str
    scale: float  # To mm, or to mm/h for a rate.
    is_daily: bool = False
    window_s: float = 0.0  # The length of time that the column's name says it sums.


def matching_name(wanted: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is `wanted`, or differs only in case, punctuation, unit or leading zeros."""
    names = list(names)
    for spelled in (
        str,
        name_key,
        _bare,
        lambda name: re.sub(f"^{RAIN}|{RAIN}$", "", _bare(name)).lstrip("0"),
    ):
        found = [name for name in names if spelled(name) == spelled(wanted) != ""]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def possible_columns(log: LogTable) -> list[str]:
    """The columns of numbers whose names do not rule out rain."""
    return [name for name in log.number_columns if not (_numbers_rows(name) or _is_other(name))]


def _numbers_rows(name: str) -> bool:
    return bool(ROW_NUMBER.fullmatch(name_key(name)))


def _is_other(name: str) -> bool:
    words = re.findall(r"°?[^\W\d_]+|%", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(map(OTHER_WORD.fullmatch, words))


def station_columns(log: LogTable) -> list[str]:
    """The columns of a table that has one for each station; none if it is not such a table."""
    columns = possible_columns(log)
    is_wide = (
        log.family is PLAIN and not log.station_columns and not any(_described(log, name) for name in columns)
    )
    return columns if is_wide and len(columns) > 1 else []


def rain_column(log: LogTable, options: GaugeOptions, station: str) -> str | None:
    """The column with the station's rain; None for a list of tips."""
    table, columns = log.table, log.number_columns
    if options.column:
        if column := matching_name(options.column, log.sample):
            return column
        raise _no_column(log, f"no column called {options.column}")
    column = matching_name(station, columns) if station and not log.station_columns else None
    if (
        column
        and log.family is PLAIN
        and not (_is_other(column) and any(_described(log, n) for n in columns))
    ):
        return column
    if column := table.find(["rainfall_mm"]):
        return column
    for rain in (*log.family.rain, *PLAIN.rain):
        found = [name for name in columns if _described(log, name) is rain]
        found = [name for name in found if not all(map(is_blank, log.sample[name]))] or [
            name
            for name in found
            if (log.column(name).str.len() > 0).any() and log.column(name).str.contains(r"\d").any()
        ]
        if len(found) > 1:
            raise _no_column(log, f"several rain columns ({', '.join(found)})")
        if found:
            return found[0]
    if named := [name for name in log.sample if name not in log.stamps.columns and _described(log, name)]:
        return named[0]  # It holds no numbers, which its reader will say.
    others = [name for name in possible_columns(log) if any(log.sample[name])]
    if options.kind == "tips" and not (len(others) == 1 and options.unit):
        return None
    if len(others) == 1 and log.family is PLAIN:
        return others[0]
    if not any(any(log.sample[name]) and not _numbers_rows(name) for name in columns):
        return None
    if station and station_columns(log):
        raise _no_column(log, f"no rain column, and none called {station}")
    raise _no_column(log, "no rain column")


def measure_of(log: LogTable, column: str, options: GaugeOptions) -> Measure:
    """From the column's name, its unit row and its family; the user's settings fill in the rest."""
    rain = _described(log, column) or Rain("")
    place = f"{log.table.place}: the column {_REMARK.sub('', column)!r}"
    texts = [_REMARK.sub("", column), *log.unit_rows[column].to_numpy().ravel(), *log.sample[column][:20]]
    if options.unit != "tips" and any(_SCALED.search(text.lower()) for text in texts):
        raise Unstated(
            f"{place} counts fractions. Set the station table's `unit` to tips, and `tip_mm` to the mm in one.",
            "unit",
        )
    stated = None if options.unit == "tips" else next(filter(None, map(_unit_in, texts)), None)
    if stated and options.unit and options.unit != stated:
        raise UsageError(
            f"{place} is in {stated}, but the station table's `unit` says {options.unit}. Correct one."
        )
    # A logger set to scale its tips leaves fractions under the same name.
    is_count = rain.unit == "tips" and not any(parse_number(cell) % 1 > 0 for cell in log.sample[column])
    implied = rain.unit if rain.unit != "tips" or is_count else None
    unit = stated or ("tips" if is_count and options.tip_mm else options.unit) or implied
    if not unit and options.tip_mm and options.kind == "tips":
        unit = "tips"
    if not unit:
        raise Unstated(
            f"{place} states no unit. Set the station table's `unit` to mm, in, mm/h, in/h or tips.", "unit"
        )

    length, _, per = unit.partition("/")
    kind = options.kind or ("rate" if per else rain.kind)
    if kind == "tips" and rain.kind in ("cumulative", None):
        kind = rain.kind  # The user says what the gauge is; its column still counts up.
    if per and kind != "rate":
        raise UsageError(
            f"{place} is in {unit}, but the station table's `kind` says {kind}. Correct one of them."
        )
    if kind == "rate" and not per:
        unit += "/h"
    scale = tip_size_mm(place, options) if length == "tips" else _MM[length] * _PER_HOUR[per]
    window = _WINDOW.search(texts[0].lower())
    window_s = int(window[1] or 1) * (60 if window[2] == "min" else HOUR_S) if window else 0
    return Measure(kind, unit, scale, rain.is_daily, window_s)


def tip_size_mm(place: str, options: GaugeOptions) -> float:
    if not options.tip_mm:
        raise Unstated(
            f"{place} counts tips, and does not state their size. Set the station table's `tip_mm`: "
            "0.2 for most metric buckets, 0.254 for 0.01 inch.",
            "tip_mm",
        )
    return options.tip_mm


def _no_column(log: LogTable, problem: str) -> Unstated:
    return Unstated(
        f"{log.table.place} has {problem}. Its columns are {log.table.listing()}. "
        "Name the one with the rain as the station table's `column`.",
        "column",
    )


def _unit_in(text: str) -> str | None:
    for pattern in _UNITS:
        if match := pattern.search(text.lower()):
            per = "h" if match[2] else match[3]
            return ("mm" if match[1][0] == "m" else match[1][:2]) + (f"/{per}" if per else "")
    return None


def _bare(name: str) -> str:
    """A column's name without its unit."""
    name = _REMARK.sub("", name).lower()
    return name_key(_UNITS[1].sub("", _UNITS[0].sub("", name))) or name_key(name)


def _described(log: LogTable, column: str) -> Rain | None:
    bare = _bare(_NOT_RAIN.sub("", column.lower()))
    return next((rain for rain in (*log.family.rain, *PLAIN.rain) if re.fullmatch(rain.pattern, bare)), None)
