"""Finding a station's recordings, and when each one starts. Only headers are read."""

import os
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile

from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike
from rainmap.core.stations import FileReport, Recording, Station
from rainmap.core.time import format_instant, parse_zone
from rainmap.io.folders import list_files
from rainmap.io.recording_names import StatedStart, start_from_name
from rainmap.io.summaries import SUFFIX, read_summary
from rainmap.io.timestamps import ZoneNeeded, local_to_utc

_READABLE = (
    ".wav .wave .bwf .rf64 .w64 .flac .ogg .oga .opus .mp3 .mp2 .aif .aiff .aifc .au .snd .caf .voc .sph"
)
# Recordings all the same, so they are reported and not passed over.
_TO_CONVERT = frozenset(".wac .w4v .m4a .aac .mp4 .mov .mkv .ts .avi .webm .3gp .amr .wma".split())  # noqa: SIM905
AUDIO_SUFFIXES = frozenset(_READABLE.split()) | _TO_CONVERT | {SUFFIX}

NO_ZONE = "Its name states no time zone. Give `timezone` (--timezone)."
_TRIGGERED = re.compile(r"(?:.*_)?\d{8}_\d{6}_?T")
_EARLIEST_S = 978_307_200 + 86_400  # Clocks that were never set start in 1970, 1980, 2000 or on 2001-01-01.


@dataclass(kw_only=True)
class AudioFile:
    """What is known of one file. With a `problem`, it cannot be placed in a station's record."""

    path: Path
    stated: StatedStart | None = None
    start_s: float | None = None
    duration_s: float | None = None
    sample_rate: int = 0
    channels: int = 0
    usable_sound: bool = False
    problem: str | None = None
    caveat: str | None = None


def list_audio_files(path: PathLike) -> list[Path]:
    """The recordings in a folder and its subfolders, in a glob, or the file itself; sorted by path."""
    return list_files(path, AUDIO_SUFFIXES)


def find_recordings(station: Station) -> tuple[list[Recording], list[FileReport]]:
    """The station's usable recordings in order of start, and a report on each file that has a fault.

    Raises
    ------
    ZoneNeeded
        If the station has no `timezone` and none of its recordings can do without one.
    """
    if station.audio is None:
        return [], []
    files = examine_audio(list_audio_files(station.audio), station)
    recordings = [
        Recording(
            path=file.path,
            start_s=file.start_s,
            duration_s=file.duration_s,
            sample_rate=file.sample_rate,
            channels=file.channels,
            time_source=file.stated.source,
        )
        for file in files
        if not file.problem and file.stated and file.start_s is not None and file.duration_s
    ]
    reports = [
        FileReport(file.path, "skipped" if file.problem else "warned", reason)
        for file in files
        if (reason := file.problem or file.caveat) and reason != NO_ZONE
    ]
    if zoneless := [file.path for file in files if file.problem == NO_ZONE]:
        subject = f"the names of its recordings ({len(zoneless):,}, such as {zoneless[0].name})"
        error = ZoneNeeded.for_row(station.place, subject)
        if not recordings:
            raise error
        reports.append(FileReport(station.audio, "skipped", str(error)))
    if not files:
        reports.append(
            FileReport(station.audio, "skipped", "It holds no recordings. Check the `audio` column.")
        )
    return sorted(recordings, key=lambda recording: recording.start_s), reports


def examine_audio(paths: list[Path], station: Station) -> list[AudioFile]:
    """Read each file's header and time it by the station's zone and clock shift."""
    files = [_read_header(path) for path in paths]
    _untime_numbered_takes(files)
    stated = [file.stated or StatedStart(np.nan, None, "") for file in files]
    clock_s = np.array([start.clock_s for start in stated])
    offset_s = np.array([start.offset_s for start in stated], dtype=float)
    early = late = clock_s - offset_s
    if station.timezone:
        local = local_to_utc(clock_s, parse_zone(station.timezone))
        early, late = (np.where(np.isnan(offset_s), instants, early) for instants in local)

    first_with: dict[tuple[float, float | None], Path] = {}
    for file, start_s, other_s in zip(files, early.tolist(), late.tolist(), strict=True):
        problem = _timing_problem(file.stated, start_s, other_s, station)
        file.problem = file.problem or problem
        if not problem:
            file.start_s = start_s + station.clock_shift_s
            if not file.problem and station.audio:
                first = first_with.setdefault((start_s, file.duration_s), file.path)
                if first is not file.path:
                    file.caveat = f"It has the start and the length of {first}. That time counts once."
    return files


def _untime_numbered_takes(files: list[AudioFile]) -> None:
    """In 20240601_0001 and 20240601_0002 the digits count takes if most files outlast the next one's start."""
    folders: dict[Path, list[tuple[float, AudioFile]]] = {}
    for file in files:
        if file.stated and not file.stated.has_seconds:
            folders.setdefault(file.path.parent, []).append((file.stated.clock_s, file))
    for timed in folders.values():
        overruns = [0 < b_s - a_s < (a.duration_s or 0) - 60 for (a_s, a), (b_s, _) in pairwise(timed)]
        if sum(overruns) > len(overruns) / 2:
            for _, file in timed:
                file.stated = None


def _timing_problem(
    stated: StatedStart | None, early_s: float, late_s: float, station: Station
) -> str | None:
    if stated is None:
        return "Its name holds no start time. Name it like 20240601_120000.wav, with the year first."
    if stated.clock_s + station.clock_shift_s < _EARLIEST_S:
        return (
            f"It is dated {format_instant(stated.clock_s)[:10]}, so the recorder's clock was never set. "
            "Give the seconds to add as `clock_shift_s`."
        )
    if stated.offset_s is None and not station.timezone:
        return NO_ZONE
    if early_s != late_s:
        return (
            f"Its time {'occurs twice' if late_s > early_s else 'never occurs'} in {station.timezone}, "
            "as the clocks change. If the recorder keeps one offset all year, give that as `timezone`; "
            "otherwise add the offset to the name, as in 20241027_023000+0200.wav."
        )
    return None


def _read_header(path: Path) -> AudioFile:
    file = AudioFile(path=path, stated=start_from_name(path))
    if path.suffix.lower() == SUFFIX:
        try:
            summary = read_summary(path)
            file.duration_s, file.usable_sound = float((summary["start_s"] + summary["span_s"]).max()), True
        except (RainmapError, OSError) as error:
            file.problem = str(error)
        return file
    try:
        with soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path) as sound:
            frames, file.sample_rate, file.channels = sound.frames, sound.samplerate, sound.channels
    except (soundfile.SoundFileError, TypeError):  # TypeError: soundfile wants the layout of a .raw file.
        file.problem = _why_unreadable(path)
        return file
    if frames >= 2**62:
        file.problem = "It was never finished, and does not state its length. Convert it to WAV."
        return file
    file.duration_s = frames / file.sample_rate
    if not frames and path.stat().st_size > 4096:
        file.problem = "Its header was never finished, and states no audio. Repair it in an audio editor."
    elif not frames:
        file.problem = "It holds a header and no audio."
    elif _TRIGGERED.fullmatch(path.stem):
        file.problem = (
            "It is a triggered recording, which leaves out the quiet moments. Record without a trigger."
        )
    file.usable_sound = not file.problem
    return file


def _why_unreadable(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            if not stream.read(1):
                return "It is empty (0 bytes)."
    except OSError as error:
        return f"It cannot be opened: {error.strerror}. Check its permissions."
    if path.suffix.lower() in _TO_CONVERT:
        return f"rainmap does not read {path.suffix.lower()} files. Convert it to WAV or FLAC."
    return "It is damaged, or not audio. Copy it from the recorder again."
