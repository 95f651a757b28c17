"""One station's rows in one gauge log: when each was written, and what it says."""

import re
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.stations import GaugeOptions, Station
from rainmap.core.time import format_instant, parse_zone
from rainmap.core.wording import some_of
from rainmap.io.gauge_columns import (
    Measure,
    matching_name,
    measure_of,
    possible_columns,
    rain_column,
    station_columns,
    tip_size_mm,
)
from rainmap.io.gauge_families import PLAIN
from rainmap.io.gauge_tables import LogTable, own_output
from rainmap.io.tables import Unstated, name_key, parse_number, parse_numbers
from rainmap.io.timestamps import HAS_CLOCK, ZoneNeeded, log_to_utc

NETCDF_SUFFIXES = (".nc", ".nc4")
LOGGER_SUFFIXES = (".hobo", ".dtf", ".wlk")  # Not read, but reported.

_SHARED_BYTES = 2_000_000_000
_UNIT_AFTER_NUMBER = r"mm|in|inch|inches|(?:mm|in)/hr?|s"  # NOAA marks a suspect value with an s.


@dataclass(frozen=True, kw_only=True)
class GaugeLog:
    """The timed rows of one file, in the file's order."""

    path: Path
    family: str
    column: str | None
    measure: Measure
    options: GaugeOptions  # The user's, with the family's in place of blanks.
    time_s: np.ndarray
    clock_s: np.ndarray  # As written.
    amount: np.ndarray  # In mm, or in mm/h for a rate. NaN where the row gives none.
    line: np.ndarray
    caveats: tuple[str, ...] = ()
    has_row_per_tip: bool = False
    lost_seconds: bool = False  # A spreadsheet cut them off, so each tip fell in the minute after its stamp.


@dataclass(frozen=True)
class Network:
    """The stations of a NetCDF file, on one axis of time."""

    edges_s: np.ndarray
    rainfall_mm: np.ndarray
    positions: dict[str, tuple[float, float]]


# Files that hold several stations are parsed once, by path and sheet. The oldest go first.
_shared: dict[tuple[Path, str | None], tuple[tuple[int, int], int, LogTable | Network]] = {}
_shared_lock = threading.Lock()


def open_log(path: Path, sheet: str | None) -> LogTable | Network:
    try:
        status = path.stat()
    except OSError as error:
        raise RainmapError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    key, version = (path.resolve(), sheet), (status.st_mtime_ns, status.st_size)
    if (held := _shared.get(key)) and held[0] == version:
        return held[2]
    opened: LogTable | Network
    if path.suffix.lower() in LOGGER_SUFFIXES:
        raise RainmapError(
            f"{path} is in the logger's own format. Export it as CSV or text with the maker's program."
        )
    if path.suffix.lower() in NETCDF_SUFFIXES:
        opened = _read_network(path)
        size = opened.rainfall_mm.nbytes
    else:
        opened = LogTable(path, sheet)
        if not (opened.station_columns or (opened.family is PLAIN and len(possible_columns(opened)) > 1)):
            return opened
        size = int(opened.table.cells.memory_usage().sum())
    with _shared_lock:
        _shared[key] = version, size, opened
        while len(_shared) > 1 and sum(held[1] for held in _shared.values()) > _SHARED_BYTES:
            del _shared[next(iter(_shared))]
    return opened


def stations_in(opened: LogTable | Network) -> list[str]:
    """The stations of a file that holds several; else none."""
    if isinstance(opened, Network):
        return list(opened.positions)
    if opened.station_columns:
        return list(opened.rows_by_station(opened.station_columns[0]))
    return station_columns(opened)


def positions_in(opened: LogTable | Network) -> dict[str, tuple[float, float]]:
    """Longitude and latitude by station, where the file gives them. A lone station has the empty name."""
    if isinstance(opened, Network):
        found = opened.positions
    elif (lon := opened.table.find(["lon", "longitude"])) and (lat := opened.table.find(["lat", "latitude"])):
        groups = opened.rows_by_station(opened.station_columns[0]) if opened.station_columns else {"": [0]}
        found = {
            name: (
                parse_number(opened.column(lon).iloc[rows[0]]),
                parse_number(opened.column(lat).iloc[rows[0]]),
            )
            for name, rows in groups.items()
        }
    else:
        found = {}
    return {name: position for name, position in found.items() if np.isfinite(position).all()}


def read_log(path: Path, station: Station, opened: LogTable | Network | None = None) -> GaugeLog:
    """Raises RainmapError if the file cannot be read without a guess."""
    options = station.gauge_options
    log, name = opened or open_log(path, options.sheet), options.gauge_id or station.name
    if isinstance(log, Network):
        return _from_network(path, log, name, options)
    rows, family = _rows_of(log, name), log.family
    column = rain_column(log, options, name)
    if column is None:
        measure = Measure("tips", "tips", tip_size_mm(f"{path} holds only times, so it", options))
    else:
        measure = measure_of(log, column, options)
    options = _with_family(path, log, options, measure)
    clock_s, time_s = _times(log, rows, station)
    line, timed = log.table.cells.index[rows].to_numpy(), np.isfinite(time_s)
    if column is None:
        amount, bad_amount = np.ones(line.size), np.zeros(line.size, bool)
    else:
        amount, bad_amount = _amounts(log.column(column).iloc[rows], are_counts=measure.unit == "tips")
        if not np.isfinite(amount[timed]).any():
            raise RainmapError(
                f"{path}: the column {column!r} holds no rainfall (line {line[0]} has "
                f"{log.column(column).loc[line[0]][:40]!r}). "
                "Name another as the station table's `column`, or export the log again."
            )
    caveats = (
        row_caveat(np.array(log.table.overlong), "more cells than the header"),
        row_caveat(_unreadable_lines(log, line[np.isnan(clock_s)]), "a time that cannot be read"),
        row_caveat(line[bad_amount & timed], "a rainfall that is not a number"),
        row_caveat(
            line[np.isfinite(clock_s) & ~timed],
            "a time that never occurs in its zone",
            "Taken as missing. If the logger keeps one offset all year, give that as the station table's `timezone`.",
        ),
        _frozen_caveat(log, rows, np.where(amount > 0, time_s, np.nan)),
    )
    kept = slice(None) if timed.all() else timed
    return GaugeLog(
        path=path,
        family=family.name,
        column=column,
        measure=measure,
        options=options,
        time_s=time_s[kept],
        clock_s=clock_s[kept],
        amount=amount[kept] * measure.scale,
        line=line[kept],
        caveats=tuple(filter(None, caveats)),
        has_row_per_tip=family.has_row_per_tip,
        lost_seconds=family.has_row_per_tip and not re.search(r":\d\d:", "".join(log.stamps.text.head(20))),
    )


def row_caveat(lines: np.ndarray, fault: str, outcome: str = "Taken as missing.") -> str:
    """One sentence on all the rows that have a fault; empty if there are none."""
    if not lines.size:
        return ""
    rows = (
        f"Line {lines[0]} has" if lines.size == 1 else f"{lines.size:,} rows, from line {lines.min()}, have"
    )
    return f"{rows} {fault}. {outcome}"


def _read_network(path: Path) -> Network:
    from rainmap.io.netcdf import edges_of  # Deferred: these load xarray.
    from rainmap.io.series import read_series

    with read_series(path) as series:
        if "rainmap_version" in series.attrs and "model" in series.attrs:
            raise own_output(path)
        places = zip(series["lon"].values.tolist(), series["lat"].values.tolist(), strict=True)
        positions = dict(zip(map(str, series["station"].values), places, strict=True))
        try:
            return Network(edges_of(series), series["rainfall"].values, positions)
        except (OSError, RuntimeError) as error:
            raise RainmapError(f"{path} is damaged ({error}). Copy it again.") from None


def _from_network(path: Path, network: Network, name: str, options: GaugeOptions) -> GaugeLog:
    names = list(network.positions)
    found = names[0] if len(names) == 1 else matching_name(options.column or name, names)
    if found is None:
        raise _absent(path, name, names)
    step_s = float(network.edges_s[1] - network.edges_s[0])
    amount = network.rainfall_mm[:, names.index(found)].astype(float).round(5)
    if not np.isfinite(amount).any():
        raise RainmapError(f"{path} has no readings for {found}. Check the station table's `gauge_id`.")
    return GaugeLog(
        path=path,
        family="NetCDF",
        column=found,
        measure=Measure("depth", "mm", 1.0),
        options=replace(options, kind="depth", step_s=step_s or options.step_s),
        time_s=network.edges_s[1:],
        clock_s=network.edges_s[1:],
        amount=amount,
        line=np.arange(1, amount.size + 1),
    )


def _absent(path: object, name: str, names: list[str], encoding: str = "utf-8") -> Unstated:
    none = f", and none called {name}" if name else ""
    guessed = "" if encoding.startswith(("utf", "ascii")) else " If these are misspelt, save it as CSV UTF-8."
    return Unstated(
        f"{path} holds several stations ({some_of(names)}){none}. Name one as the station table's `gauge_id`.{guessed}",
        "gauge_id",
    )


def _rows_of(log: LogTable, name: str) -> np.ndarray | slice:
    if not log.station_columns:
        return slice(None)
    for column in log.station_columns:
        groups = log.rows_by_station(column)
        if found := name if name in groups else matching_name(name, groups):
            return groups[found]
    raise _absent(log.table.place, name, stations_in(log), log.table.encoding)


def _with_family(path: Path, log: LogTable, options: GaugeOptions, measure: Measure) -> GaugeOptions:
    family = log.family
    given = {"kind": options.kind or measure.kind == "rate", "step": options.step_s}
    for setting in family.asks:
        if not given[setting]:
            raise Unstated(
                f"{path} is a {family.name} file, whose {setting} is kept in the model. "
                f"Set the station table's `{setting}` as the model has it.",
                setting,
            )
    stamp = options.stamp or family.stamp or ("start" if log.stamps.are_starts else None)
    if (
        not stamp
        and measure.kind != "cumulative"
        and not any(map(HAS_CLOCK.search, log.stamps.text.head(500).tolist()))
    ):
        raise Unstated(
            f"{path} has dates without times. Set the station table's `stamp` to start if a row holds the "
            "rain of its date, or to end if it holds the rain up to the midnight at which that date begins.",
            "stamp",
        )
    return replace(
        options,
        stamp=stamp,
        absent_rows=options.absent_rows or family.absent_rows,
        step_s=options.step_s or family.step_s,
    )


def _amounts(cells: pd.Series, *, are_counts: bool) -> tuple[np.ndarray, np.ndarray]:
    amount, unreadable = parse_numbers(cells, unit=_UNIT_AFTER_NUMBER)
    # Tips are whole, so 1,230 has a thousands separator, unless other cells show that they were scaled.
    if are_counts and (broken := amount % 1 > 0).any():
        is_grouped = cells.str.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}").to_numpy(bool)
        if is_grouped[broken].all():
            amount = np.where(is_grouped, np.round(1000 * amount), amount)
    if unreadable.any():
        trace = cells.str.fullmatch("(?i)t|tr|trace").to_numpy(bool)
        amount, unreadable = np.where(trace, 0, amount), unreadable & ~trace
    return np.where(amount >= 0, amount, np.nan), unreadable


def _unreadable_lines(log: LogTable, lines: np.ndarray) -> np.ndarray:
    """Less the lines of a header that comes again, where downloads were pasted together."""
    if not lines.size:
        return lines
    heads = {re.split(r"[,;\t|]", line)[0].strip('" ') for line in log.table.above} | set(
        log.unit_rows.iloc[:, 0]
    )
    first = log.table.cells.iloc[:, 0].loc[lines]
    has_digits = log.stamps.text.loc[lines].str.match(r"\d").to_numpy(bool)
    return lines[has_digits | ~first.isin(heads).to_numpy(bool)]


def _frozen_caveat(log: LogTable, rows: np.ndarray | slice, wet_s: np.ndarray) -> str:
    for pattern, codes in log.family.frozen_codes:
        for column in (name for name in log.sample if re.fullmatch(pattern, name_key(name))):
            frozen = np.isin(parse_numbers(log.column(column).iloc[rows])[0], codes) & np.isfinite(wet_s)
            if frozen.any():
                first, last = format_instant(wet_s[frozen].min()), format_instant(wet_s[frozen].max())
                return (
                    f"{frozen.sum():,} wet rows, from {first} to {last}, have a weather code for snow or hail. "
                    "They are counted; leave such periods out with the station table's `exclude`."
                )
    return ""


def _times(log: LogTable, rows: np.ndarray | slice, station: Station) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time as written, and in UTC."""
    clock_s, offset_s = (values[rows] for values in log.clock(station.gauge_options.date_order))
    is_read, place = np.isfinite(clock_s), log.table.place
    if not is_read.all():
        stamps = log.stamps.text.iloc[rows]
        unreadable = np.flatnonzero(~is_read & (stamps != "").to_numpy(bool))
        if not is_read.any() or unreadable.size > max(len(stamps) / 2, 2):
            at = unreadable[0] if unreadable.size else 0
            raise RainmapError(
                f"{place}, line {stamps.index[at]}: {stamps.iloc[at][:40]!r} is not a date and time. "
                "Write times like 2024-06-01 12:05, or check the station table's `date_order`."
            )
    if station.force_timezone and not station.audio:  # Beside a recorder it is the recorder's.
        return clock_s, log_to_utc(clock_s, parse_zone(station.force_timezone))
    time_s = clock_s - offset_s
    local = is_read & np.isnan(offset_s)
    if not local.any():
        return clock_s, time_s
    if local.sum() < 0.1 * np.isfinite(time_s).sum():  # Among stated offsets, these rows were cut short.
        return np.where(local, np.nan, clock_s), time_s
    utc_s = log.to_utc(clock_s[local], local if isinstance(rows, slice) else rows[local], station.timezone)
    if utc_s is None:
        raise ZoneNeeded.for_row(
            station.place if station.row or station.gauge else place, f"the times in {Path(place).name}"
        )
    time_s[local] = utc_s
    return clock_s, time_s
