"""A gauge log's table: its family, its times, and the stations in it."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.time import parse_zone
from rainmap.io import gauge_families as known
from rainmap.io.table_headers import DATED
from rainmap.io.tables import TEXT, is_blank, name_key, parse_number, read_table
from rainmap.io.timestamps import HAS_CLOCK, log_to_utc, parse_times
from rainmap.io.utc_offsets import OFFSET

_SAMPLE_ROWS = 40
_CLOCK = re.compile(r"(?i)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]\.?m?\.?)? ?(?:" + OFFSET + ")?")
_MIDNIGHT = re.compile(r"(?i)[ T](?:0?0:00(?::00)?|12:00(?::00)? ?AM)$")
_WORD = re.compile(r"[^\W\d_]")
_SERIAL_DAY = re.compile(r"\d{5}(?:[.,]\d+)?")
_EXPECTED = (
    *known.TIME_NAMES,
    *known.START_NAMES,
    *known.STATION_NAMES,
    *(names[0] for names in known.PART_NAMES),
    *(f"{word} {unit}" for word in known.RAIN_WORDS for unit in ("", "mm", "in", "mm/h")),
    *("sum_rain", "record", "tips", "value"),
)
_YEAR_2000_S = 946_684_800


def own_output(path: Path) -> RainmapError:
    """An estimate that was saved beside the logs must never come back as a gauge."""
    return RainmapError(
        f"{path} was written by rainmap, and is no gauge's log. Keep results in another folder."
    )


@dataclass(frozen=True)
class Stamps:
    """Each row's time as text."""

    text: pd.Series
    used: tuple[str, ...]
    columns: tuple[str, ...]  # Every column that tells the time, used or not.

    @property
    def are_starts(self) -> bool:
        return name_key(self.used[-1]) in map(name_key, known.START_NAMES)


class LogTable:
    """What can be said of a file before any station's settings apply. Several stations may share it."""

    def __init__(self, path: Path, sheet: str | None) -> None:
        table = read_table(path, expect=_EXPECTED, sheet=sheet, timed=True)
        if table.find(["rainmap_version"]):
            raise own_output(path)
        rows = [table.cells.columns, *table.cells.head(3).itertuples(index=False, name=None)]
        self.family = known.family_of("\n".join([*table.above, *(f"|{'|'.join(row)}|" for row in rows)]))
        if len(self.family.names) == table.cells.shape[1]:
            table = replace(table, cells=table.cells.set_axis(self.family.names, axis=1))
        table = (table.with_overlong_rows() if self.family.has_remarks else table).without_summary_rows()
        if self.family.only_rows and (column := table.find(self.family.only_rows[:1])):
            table = replace(table, cells=table.cells[table.cells[column].str.match(self.family.only_rows[1])])
        if len(table.overlong) > max(len(table.cells) // 100, 1):
            raise RainmapError(
                f"{path}, line {table.overlong[0]}: it has more cells than the header, as others do. "
                "If numbers have a decimal comma, save the file with semicolons between the cells."
            )
        # Rows of units follow the header, and are the only ones with next to no digits.
        first = table.cells.head(3).itertuples(index=False, name=None)
        n_units = next((n for n, row in enumerate(first) if not all(map(_is_label, row))), 0)
        self.unit_rows = table.cells.head(n_units)
        self.table = replace(table, cells=table.cells.iloc[n_units:])
        cells = self.table.cells
        picks = np.unique(np.linspace(0, len(cells) - 1, min(len(cells), _SAMPLE_ROWS)).astype(int))
        # By name; of two columns with one name, which `Table.find` refuses, the last.
        self.sample = {name: cells.iloc[picks, n].tolist() for n, name in enumerate(cells.columns)}
        if cells.empty:
            if not table.find([*known.TIME_NAMES, *known.START_NAMES]):
                raise self._not_a_log()
            raise RainmapError(f"{path} has a header and no rows. Export it again.")
        self.stamps = self._find_stamps()
        self._groups: dict[str, dict[str, np.ndarray]] = {}
        self._clocks: dict[str | None, tuple[np.ndarray, np.ndarray]] = {}

    def column(self, name: str) -> pd.Series:
        cells = self.table.cells[name]
        if cells.ndim > 1:
            raise RainmapError(
                f"{self.table.place} has {cells.shape[1]} columns called {name!r}. Rename all but one."
            )
        return cells

    def clock(self, date_order: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's time as written, and the offset written with it. Either may be NaN."""
        if date_order not in self._clocks:
            self._clocks[date_order] = parse_times(
                self.stamps.text, date_order=date_order, place=self.table.place
            )
        return self._clocks[date_order]

    def to_utc(self, clock_s: np.ndarray, rows: np.ndarray, timezone: str | None) -> np.ndarray | None:
        """UTC for `rows`, whose stamps state no offset; None if nothing gives their zone."""
        if self._row_zones:
            codes, zones = self._row_zones
            time_s = np.empty(clock_s.size)
            for code, zone in enumerate(zones):
                time_s[codes[rows] == code] = log_to_utc(clock_s[codes[rows] == code], parse_zone(zone))
            return time_s
        stated = self.zone or timezone
        if not stated:
            return None
        time_s = log_to_utc(clock_s, parse_zone(stated))
        if early := self.family.zone_before_2000:
            time_s = np.where(clock_s < _YEAR_2000_S, log_to_utc(clock_s, parse_zone(early)), time_s)
        return time_s

    @cached_property
    def zone(self) -> str | None:
        """The zone in the time column's name or unit, else the family's."""
        for column in self.stamps.used:
            for text in (column, *self.unit_rows[column].to_numpy().ravel()):
                match = re.search(
                    rf"(?:(?<![a-z])|(?<=time)|(?<=date))(?=utc|gmt)({OFFSET})[\s)\]]*$",
                    unicodedata.normalize("NFKC", text).lower(),
                )
                if match:
                    return match[1]
                if (match := re.search(r"[A-Z][a-z]+/[A-Za-z_/]+", text)) and _is_zone(match[0]):
                    return match[0]
        return self.family.zone

    @cached_property
    def _row_zones(self) -> tuple[np.ndarray, list[str]] | None:
        if not (column := self.table.find(known.ZONE_NAMES)):
            return None
        codes, texts = pd.factorize(self.column(column))
        zones = [self.family.abbreviations.get(text, text) for text in texts.tolist()[:100]]
        usable = [zone for zone in zones if _is_zone(zone)]
        # Rows without a zone are stray lines, if they are rare.
        if len(texts) > 100 or np.isin(codes, [zones.index(zone) for zone in usable]).mean() < 0.9:
            return None
        return codes, [zone if zone in usable else usable[0] for zone in zones]

    @cached_property
    def station_columns(self) -> list[str]:
        """The columns that say whose row it is; none unless the table holds several stations in rows."""
        columns = list(filter(None, (self.table.find([name]) for name in known.STATION_NAMES)))
        words = [
            name
            for name, cells in self.sample.items()
            if _mostly(cells, _WORD.search) and len(set(cells)) > 1
        ]
        loose = [*filter(None, (self.table.find([name]) for name in known.LOOSE_STATION_NAMES)), *words]
        loose = [name for name in loose if name not in (*columns, *self.stamps.columns)]
        stamps = self.stamps.text
        if loose and self.family is known.PLAIN and stamps.nunique() <= 0.6 * len(stamps):
            # A column names the stations if it tells apart the rows that share a time.
            for name in loose:
                pairs = pd.DataFrame({"time": stamps, "name": self.column(name)})
                if pairs["name"].nunique() <= len(pairs) / 2 and pairs.duplicated().mean() < 0.1:
                    columns.append(name)
        return columns if columns and len(self.rows_by_station(columns[0])) > 1 else []

    def rows_by_station(self, column: str) -> dict[str, np.ndarray]:
        groups = self._groups
        if column not in groups:
            codes, spellings = pd.factorize(self.column(column))
            spellings = spellings.str.normalize("NFC").str.replace("[\\s\xa0]+", " ", regex=True)
            alike, _ = pd.factorize(spellings.str.normalize("NFKC").str.casefold())
            # A name that was typed in several ways goes by the commonest.
            names = spellings[pd.Series(np.bincount(codes)).groupby(alike).idxmax()]
            codes = alike[codes]
            parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
            groups[column] = {
                name: rows
                for name, rows in zip(names.tolist(), parts, strict=True)
                # A stray line, such as a note under the table, is no station.
                if name and (rows.size > 3 or any(map(_is_stamp, self.stamps.text.iloc[rows])))
            }
        return groups[column]

    @cached_property
    def number_columns(self) -> list[str]:
        """The columns, other than times and stations, that may hold amounts."""
        labels = {name_key(name) for name in (*known.STATION_NAMES, *known.ZONE_NAMES)}
        return [
            name
            for name, cells in self.sample.items()
            if name not in self.stamps.columns
            and name not in self.station_columns
            and name_key(name) not in labels
            and _mostly(
                [c for c in cells if not is_blank(c)],
                lambda c: not np.isnan(parse_number(c, unit=r"[a-z/]+")),
                True,
            )
        ]

    def _not_a_log(self) -> RainmapError:
        return RainmapError(
            f"{self.table.place} has no column of dates and times. Its columns are {self.table.listing()}. "
            "Call the one with the end of each interval `time`, and write it like 2024-06-01 12:05."
        )

    def _find_stamps(self) -> Stamps:
        """By the columns' names where those are known, else by what they hold."""
        table = self.table
        ranked = [name_key(name) for name in (*known.TIME_NAMES, *known.START_NAMES)]
        named = sorted(
            (c for c in self.sample if name_key(c) in ranked), key=lambda c: ranked.index(name_key(c))
        )
        stations = set(map(name_key, known.STATION_NAMES))
        ordered = [*named, *(c for c in self.sample if c not in named and name_key(c) not in stations)]
        filled = {name: [cell for cell in self.sample[name] if cell] for name in ordered}
        dated = [c for c in ordered if _mostly(filled[c], _is_stamp if c in named else DATED.match)]
        clocks = [c for c in ordered if _mostly(filled[c], _CLOCK.fullmatch)]
        parts = [table.find(names) for names in known.PART_NAMES]
        telling = tuple(filter(None, (*dated, *clocks, *parts)))

        def stamps(text: pd.Series, *used: str) -> Stamps:
            return Stamps(text, used, (*telling, *used))

        # A spreadsheet may give a date column the time 00:00.
        whole = [
            c
            for c in dated
            if any(map(HAS_CLOCK.search, filled[c])) and not (clocks and _mostly(filled[c], _MIDNIGHT.search))
        ]
        if whole:
            return stamps(self.column(whole[0]), whole[0])
        if dated:
            day, used = self.column(dated[0]), [dated[0]]
            if ":" in filled[dated[0]][0]:
                day = day.str.replace(_MIDNIGHT.pattern, "", regex=True)
        elif all(parts[:3]):
            used = list(filter(None, parts[:3]))
            year, month, number = map(self.column, used)
            day = year + "-" + month + "-" + number
        elif named:
            return stamps(self.column(named[0]), named[0])
        else:
            raise self._not_a_log()
        digits = [c for c in named if c not in dated and _mostly(filled[c], re.compile(r"\d{1,4}").fullmatch)]
        if clocks:
            clock, used = self.column(clocks[0]), [*used, clocks[0]]
        elif parts[3]:
            minute = self.column(parts[4]).str.pad(2, fillchar="0") if parts[4] else "00"
            clock, used = self.column(parts[3]) + ":" + minute, [*used, parts[3]]
        elif digits and max(map(len, filled[digits[0]])) > 2:
            padded = self.column(digits[0]).str.pad(4, fillchar="0")
            clock, used = padded.str.slice(0, 2) + ":" + padded.str.slice(2), [*used, digits[0]]
        else:
            return stamps(day, *used)
        return stamps((day + " " + clock).where(clock != "", "").astype(TEXT), *used)


def _is_label(cell: str) -> bool:
    """Whether a cell could be a unit, such as ``W/m^2``, or USGS's ``14n``."""
    return not re.match(r"[-+.]?\d(?!\d?[snd]$)", cell) and not DATED.search(cell)


def _is_stamp(cell: str) -> bool:
    return bool(DATED.search(cell) or _SERIAL_DAY.fullmatch(cell))


def _is_zone(text: str) -> bool:
    try:
        return bool(parse_zone(text))
    except UsageError:
        return False


def _mostly(cells: list[str], test: Callable[[str], object], if_none: bool = False) -> bool:
    return 2 * sum(bool(test(cell)) for cell in cells) >= len(cells) if cells else if_none
