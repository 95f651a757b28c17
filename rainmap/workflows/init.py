"""A first station table, drafted from the files in a folder."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from glob import escape
from pathlib import Path

import pandas as pd

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, written_whole
from rainmap.core.stations import Station
from rainmap.io.gauge_logs import open_log, positions_in, stations_in
from rainmap.io.gauges import examine_logs, list_log_files
from rainmap.io.recording_names import position_from_name, prefix_of
from rainmap.io.recordings import NO_ZONE, examine_audio, list_audio_files
from rainmap.io.spreadsheets import FORMULA_STARTS
from rainmap.io.station_settings import parse_settings
from rainmap.io.stations import is_station_table
from rainmap.io.tables import Unstated, name_key

logger = logging.getLogger(__name__)

# Folders that part one station's files by day, card or kind, and so name no station.
_SUBFOLDER = re.compile(
    r"(?i)(?:19|20)\d\d(?:[-_.]?\d\d){0,2}(?:[-_T ].*)?|(?:sd|card|visit|deployment|download|folder)[-_ ]?(?:\d+|[a-d])"
    r"|data\d*|dcim|stereo|sd|card|audio|wavs?|recordings?|sound|gauge|gage|rain|logs?"
)
_COLLECTION = re.compile(
    r"(?i)(?:rain)?[-_ ]?(?:gauges|gages|loggers)|gauge[-_ ]?(?:logs|data)|data|logs|downloads"
)
_DATE_IN_NAME = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d(?:[-_.]?\d\d){1,5}|\d\d[-_.]\d\d[-_.](?:19|20)\d\d)(?!\d)"
)
_FILES_SAMPLED = 20


@dataclass
class _Row:
    name: str
    audio: Path | None = None
    gauge: Path | None = None
    position: tuple[float, float] | None = None
    gauge_id: str = ""
    needs: list[str] = field(default_factory=list)


def init(folder: PathLike, *, out: PathLike | None = None, timezone: str | None = None) -> pd.DataFrame:
    """Draft a station table for the recordings and gauge logs in a folder and its subfolders.

    Parameters
    ----------
    out
        A CSV file to write as well, which must not exist. Paths are relative to it or, without it, to
        the working folder.
    timezone
        For the rows whose files state no zone.

    Returns
    -------
    pandas.DataFrame
        One row per station, as text. `todo` names the blank cells of the row that must be filled in.
    """
    root = Path(folder).resolve()
    if not root.is_dir():
        raise UsageError(f"There is no folder at {folder}. Give the one that holds the cards and the logs.")
    if out is not None and Path(out).exists():
        raise UsageError(f"{out} exists, and is never overwritten. Move it, or choose another --out.")
    if out is not None and Path(out).suffix.lower() != ".csv":
        raise UsageError(f"--out {out} is not a .csv file. The draft is CSV, which spreadsheets open.")
    parse_settings({"timezone": timezone or ""})
    rows = list(_recorder_rows(root))
    _add_gauges(root, rows)
    if not rows:
        raise RainmapError(f"{folder} holds no recordings and no gauge logs. Check the path.")
    _name_apart(rows)
    table = _as_table(rows, Path(out).resolve().parent if out is not None else Path.cwd(), timezone)
    if out is not None:
        with written_whole(out) as draft:
            table.to_csv(draft, index=False, encoding="utf-8-sig")  # Excel needs the mark to see UTF-8.
    return table


def _site_folder(folder: Path, root: Path) -> Path:
    """The folder that stands for a station, above any for days or cards."""
    parts = list(folder.relative_to(root).parts)
    for at, part in enumerate(parts):
        if re.fullmatch(r"(?:19|20)\d\d(?:[-_]\d\d)?", part) and all(map(str.isdigit, parts[at + 1 :])):
            del parts[at:]  # Such as 2024/06/01.
            break
    # Directly under the root or in a collection, `card1` and `card2` are two stations.
    while parts and _SUBFOLDER.fullmatch(parts[-1]):
        if re.match(r"(?i)sd|card", parts[-1]) and (
            len(parts) == 1 or re.fullmatch(r"(?i)(?:sd.?)?cards|audio|recordings", parts[-2])
        ):
            break
        parts.pop()
    return root.joinpath(*parts)


def _recorder_rows(root: Path) -> Iterator[_Row]:
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in list_audio_files(root):
        by_folder[path.parent].append(path)
    by_site: dict[Path, list[Path]] = defaultdict(list)
    for folder, paths in by_folder.items():
        by_site[_site_folder(folder, root)] += paths
    for site, paths in by_site.items():
        by_prefix: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            by_prefix[prefix_of(path.name)].append(path)
        holds_sites = any(site in other.parents for other in by_site)
        depth = "*/" * (len(paths[0].relative_to(site).parts) - 1) if holds_sites else "**/"
        if len(by_prefix) > 1 and "" not in by_prefix:
            for prefix, own in by_prefix.items():
                yield _recorder_row(prefix.strip("-_ ."), site / f"{depth}{escape(prefix)}[0-9]*", own)
        else:
            yield _recorder_row(site.name, site / f"{depth}*.*" if holds_sites else site, paths)


def _recorder_row(name: str, audio: Path, paths: list[Path]) -> _Row:
    files = examine_audio(paths[:: max(1, len(paths) // _FILES_SAMPLED)], Station(name=name, lon=0, lat=0))
    position = next(
        filter(None, (f.metadata.position or position_from_name(f.path.name) for f in files)), None
    )
    return _Row(name, audio, position=position, needs=["timezone"] * any(f.problem == NO_ZONE for f in files))


def _add_gauges(root: Path, rows: list[_Row]) -> None:
    recorders = {name_key(row.name): row for row in rows}

    def add(
        name: str, gauge: Path, needs: list[str], position: tuple[float, float] | None, gauge_id: str = ""
    ) -> None:
        words = [name, *re.split(r"[-_ ]", name)]
        beside = next((recorders[key] for key in map(name_key, words) if key in recorders), None)
        if beside is None or beside.gauge:
            rows.append(beside := _Row(name))
        beside.gauge, beside.position, beside.gauge_id = gauge, beside.position or position, gauge_id
        beside.needs += [need for need in needs if need not in beside.needs]

    singles: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    shared: dict[str, list[Path]] = defaultdict(list)
    needs: dict[Path, list[str]] = {}
    positions: dict[Path, dict[str, tuple[float, float]]] = {}
    for path in list_log_files(root):
        if is_station_table(path):
            continue
        try:
            names, needs[path], positions[path] = _survey(path)
        except RainmapError as error:
            logger.warning("Left out: %s", error)
            continue
        for name in names:
            shared[name].append(path)
        if not names:
            site = _site_folder(path.parent, root)
            is_own = site != root and not _COLLECTION.fullmatch(site.name)
            singles[site, "" if is_own else _DATE_IN_NAME.sub("*", escape(path.stem))].append(path)

    for (site, pattern), paths in singles.items():
        name = (
            re.sub(r"\.(?:csv|dat|txt)$", "", _DATE_IN_NAME.sub("", paths[0].stem)).strip("-_ .")
            if pattern
            else site.name
        )
        unsaid = [need for path in paths for need in needs[path]]
        add(
            name or paths[0].stem,
            _covering(paths),
            list(dict.fromkeys(unsaid)),
            positions[paths[0]].get(""),
        )
    for name, paths in shared.items():
        add(name, _covering(paths), needs[paths[0]], positions[paths[0]].get(name), name)


def _survey(path: Path) -> tuple[list[str], list[str], dict[str, tuple[float, float]]]:
    """A log's stations, the settings that it asks for, and its positions. Raises if it is no log of rain."""
    try:
        opened = open_log(path, None)
    except Unstated as error:
        return [], [error.setting], {}
    names = stations_in(opened)
    (file,) = examine_logs([path], Station(name=names[0] if names else "", lon=0, lat=0), opened)
    if file.error and not names and (not file.needs or "no rain column" in file.reason):
        raise file.error
    return names, list(file.needs), positions_in(opened)


def _covering(paths: list[Path]) -> Path:
    """A file, folder or glob that stands for these logs, later downloads included where it can."""
    if len(paths) == 1:
        return paths[0]
    folder = Path(os.path.commonpath(paths))
    if list_log_files(folder) == sorted(paths, key=str):
        return folder
    names = [path.name for path in paths]
    start, end = (os.path.commonprefix([name[::way] for name in names])[::way] for way in (1, -1))  # noqa: RUF071
    between = "" if all(path.parent == folder for path in paths) else "**/"
    pattern = (
        escape(start)
        if start == end == names[0]
        else f"{escape(start.rstrip('0123456789'))}*{escape(end.lstrip('0123456789'))}"
    )
    return folder / (between + pattern)


def _name_apart(rows: list[_Row]) -> None:
    taken: set[str] = set()
    for row in rows:
        name, number = row.name, 1
        while row.name in taken:
            number += 1
            row.name = f"{name}-{number}"
        taken.add(row.name)


def _as_table(rows: list[_Row], base: Path, timezone: str | None) -> pd.DataFrame:
    def relative(path: Path | None) -> str:
        if path is None:
            return ""
        text = Path(os.path.relpath(path, base) if path.drive == base.drive else path).as_posix()
        return f"./{text}" if text[0] in FORMULA_STARTS else text

    def inert(name: str) -> str:
        """A spreadsheet would run a name that starts like a formula."""
        return f"_{name}" if name.startswith((*FORMULA_STARTS, "#")) else name

    records = []
    for row in rows:
        zone = timezone if timezone and "timezone" in row.needs else ""
        row = replace(row, needs=[need for need in row.needs if not (zone and need == "timezone")])
        lon, lat = (f"{degrees:.6f}" for degrees in row.position) if row.position else ("", "")
        record = {"station": inert(row.name), "lon": lon, "lat": lat, "audio": relative(row.audio)}
        record |= {"gauge": relative(row.gauge), "timezone": zone} | dict.fromkeys(row.needs, "")
        if row.gauge_id not in ("", row.name):
            record["gauge_id"] = inert(row.gauge_id)
        records.append(record | {"todo": " ".join(["lon", "lat"] * (not row.position) + row.needs)})
    table = pd.DataFrame(records).fillna("")
    return table[[*table.columns.drop("todo"), "todo"]]
