"""The one reader of text tables, as people and loggers really save them.

It finds the header and the separator, and keeps every cell as text. What the columns mean is the
caller's business, given as data: the names that each column goes by.
"""

import csv
import gzip
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike

MAX_BYTES = 1_000_000_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT = pd.StringDtype("pyarrow")

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 200
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "m", "missing", "-", "--", "---"}
_SUMMARY_ROW = r"(?i)(?:grand )?(?:totals?|sum|summe|gesamt):?"


def name_key(name: object) -> str:
    """A column's name without case, spaces and punctuation: ``Rainfall (mm)`` matches ``rainfall_mm``."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


@dataclass(frozen=True)
class Table:
    """Trimmed text under its header. A blank cell is the empty string."""

    place: str
    cells: pd.DataFrame  # Indexed by line number; its columns are named as typed.
    above: tuple[str, ...] = ()  # The lines above the header.
    overlong: tuple[int, ...] = ()  # Lines left out because they hold more cells than the header.

    def find(self, names: Iterable[str]) -> str | None:
        """The column that goes by the first of `names` that any column has."""
        for name in names:
            found = [column for column in self.cells.columns if name_key(column) == name_key(name)]
            if len(found) > 1:
                raise RainmapError(
                    f"{self.place} has {len(found)} columns called {name}. Rename all but one."
                )
            if found:
                return str(found[0])
        return None

    def listing(self) -> str:
        """The columns, for a message."""
        names = [repr(name[:40]) for name in self.cells.columns if name]
        return ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")

    def without_summary_rows(self) -> "Table":
        """Less a last row that a spreadsheet's user labelled Total."""
        tail = self.cells.tail(3)
        summary = [n for n, row in tail.iterrows() if any(re.fullmatch(_SUMMARY_ROW, cell) for cell in row)]
        cells = self.cells.drop(summary) if summary else self.cells
        return Table(self.place, cells, self.above, self.overlong)


def read_table(path: PathLike, *, expect: Collection[str] = ()) -> Table:
    """Read a table separated by commas, semicolons, tabs or bars.

    The header is the line that holds most of the names in `expect`; failing that, the first line that
    is as wide as the rows are. Empty rows, comments (``#``) and repeats of the header are dropped.
    """
    text = _read_text(Path(path))
    head = text[:1_000_000].split("\n", _HEADER_SEARCH_LINES)[:_HEADER_SEARCH_LINES]
    at, separator = _find_header(head, {name_key(name) for name in expect})
    names = [name.strip() for name in _split(head[at], separator)]
    body = text[sum(len(line) + 1 for line in head[: at + 1]) :]
    try:
        cells, overlong = _read_rows(body, separator, len(names), first_line=at + 2)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise RainmapError(f"{path} is not a table ({str(error)[:80]}). Save it as CSV.") from None

    first = cells[0]
    filled = np.logical_or.reduce([(cells[n] != "").to_numpy(bool) for n in cells])
    aside = (first == names[0]) & (cells[len(names) - 1] == names[-1])
    remark = first.str.startswith("#") | first.str.startswith("```")
    remarks = first.index[remark.to_numpy(bool)]
    remarks = remarks[
        ~first[remarks].str.fullmatch(r"#\s?\d.*|#[^\s#]+").to_numpy(bool)
    ]  # Such as station #1.
    keep = filled & ~aside.to_numpy(bool)
    keep[cells.index.get_indexer(remarks) if len(remarks) else []] = False
    cells = cells if keep.all() else cells[keep]
    if body.count('"') % 2:
        for line in (n for column in cells for n in cells.index[cells[column].str.contains("\n")]):
            raise RainmapError(f'{path}, line {line}: a quote (") is opened and never closed. Remove it.')
    return Table(str(path), cells.set_axis(names, axis=1), tuple(head[:at]), overlong)


def _read_text(path: Path) -> str:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise RainmapError(f"{path} is a workbook, which rainmap does not read. Save the sheet as CSV.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RainmapError(f"{path} is over {MAX_BYTES / 1e9:g} GB. Split it into several files.")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as opened:
            decoded = charset_normalizer.from_bytes(opened.read(MAX_BYTES)).best()
    except OSError as error:
        raise RainmapError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if decoded is None:
        raise RainmapError(f"{path} is not text. Save it as CSV (UTF-8).")
    text = str(decoded).lstrip("\ufeff").replace("\0", "")
    if not text or text.isspace():
        raise RainmapError(f"{path} is empty. Export or copy it again.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), None) or [""]


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str]:
    candidates = []
    for separator in _SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        usual, support = widths.most_common(1)[0] if widths else (1, 0)
        for at, row in enumerate(rows):
            keys = {name_key(cell) for cell in row} - {""}
            known = len(keys & expected) if len(row) > 1 else 0
            rank = (known, len(keys) > 1 and len(row) == usual, support, bool(keys), -at)
            candidates.append((rank, at, separator))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _read_rows(
    body: str, separator: str, width: int, first_line: int
) -> tuple[pd.DataFrame, tuple[int, ...]]:
    """Arrow splits the rows of the header's width, which is fast; the csv module splits the others."""
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[first_line + row.number - 1] = row.text
        return "skip"

    names = [str(n) for n in range(width)]
    parsed = pyarrow.csv.read_csv(
        io.BytesIO(body.encode(errors="replace") or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 21),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values='"' in body,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    cells = parsed.to_pandas(types_mapper=lambda _: TEXT).set_axis(range(width), axis=1)
    lines = np.arange(first_line, first_line + len(cells) + len(ragged))
    cells.index = np.delete(lines, np.fromiter(ragged, int) - first_line)

    rows = {line: _split(text, separator) for line, text in ragged.items() if not re.match(r"# \D", text)}
    overlong = {line for line, row in rows.items() if "".join(row[width:]).strip()}
    fitted = {line: (row + [""] * width)[:width] for line, row in rows.items() if line not in overlong}
    if fitted:
        cells = pd.concat([cells, pd.DataFrame(list(fitted.values()), list(fitted), dtype=TEXT)]).sort_index()
    spaced_quotes = f'{separator} "' in body  # Arrow takes a quote after a space for text.
    for column in cells:
        cells[column] = cells[column].str.strip()
        if spaced_quotes:
            cells[column] = cells[column].str.replace(r'^"(.*)"$', r"\1", regex=True)
    return cells, tuple(sorted(overlong))


def is_blank(text: str) -> bool:
    """Whether a cell that should hold a number or a choice says that there is none."""
    return text.casefold() in _NO_VALUE


def parse_number(text: str, *, unit: str = "") -> float:
    """The finite number in a cell, or NaN. A comma is a decimal comma; the pattern `unit` may follow."""
    plain = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace(",", ".").strip()
    match = re.fullmatch(
        rf"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{{1,2}})?)\s*(?:{unit})?", plain, re.IGNORECASE
    )
    return float(match[1]) if match else np.nan


def parse_numbers(cells: pd.Series, *, unit: str = "") -> tuple[np.ndarray, np.ndarray]:
    """The numbers in a column (NaN where there is none), and which cells hold something else."""
    codes, spellings = pd.factorize(cells)
    try:
        numbers = pa.array(spellings.str.replace(",", ".")).cast(pa.float64()).to_numpy(zero_copy_only=False)
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    except pa.ArrowInvalid:
        numbers = np.array([parse_number(text, unit=unit) for text in spellings.tolist()])
    unreadable = np.isnan(numbers)
    unreadable[unreadable] = [not is_blank(text) for text in spellings[unreadable].tolist()]
    return numbers[codes], unreadable[codes]
