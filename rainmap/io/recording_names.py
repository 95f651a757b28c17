"""The start time, the serial and the position in a recording's name."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from rainmap.io.utc_offsets import offset_s

_DATE = r"(?<!\d)(?P<y>(?:19|20)\d\d)(?P<a>[-_. ]?)(?P<m>[01]\d)(?P=a)(?P<d>[0-3]\d)"
_GAP = r"(?:[-_T$ .]|[-_ ]+(?:at[_ ])?|_?\$)"
_SECONDS = r"(?P<H>[0-2]\d)[-_.:h\uf03a]?(?P<M>[0-5]\d)[-_.:m\uf03a]?(?P<S>[0-5]\d)s?"
# After an underscore only three or six digits are a fraction; fewer are a take or a channel.
_FRACTION = r"(?:(?:[.,]|_(?=(?:\d{3}){1,2}(?!\d)))(?P<f>\d{1,9})|(?P<ms>\d{3}))?"
_MINUTES = r"(?P<H>[0-2]\d)[-_.:h]?(?P<M>[0-5]\d)"
# A bare minus needs four digits that a real zone has, or `-0001` would shift a numbered take.
_ZONE = (
    r"(?!\d)(?:[_ ]?(?P<half>[AP])M(?![a-z]))?"
    r"(?:(?P<zone>[-_ ]?\(?(?:UTC|GMT)(?:[+-](?:1[0-4]|0?\d)(?:[:_]?(?:00|30|45))?)?|Z"
    r"|[_ ]?\+(?:0\d|1[0-4])(?:[-:_]?(?:00|30|45))?|-(?:0\d|1[0-2]):?00|-0[239]:?30)(?![a-z\d]))?"
)
_WITH_SECONDS = re.compile(f"{_DATE}{_GAP}?{_SECONDS}{_FRACTION}{_ZONE}", re.IGNORECASE)
_WITH_MINUTES = re.compile(f"{_DATE}{_GAP}?{_MINUTES}{_ZONE}", re.IGNORECASE)
_CLOCK_ONLY = re.compile(rf"(?:\D*[-_ ])?({_SECONDS}(?!\d).*)", re.IGNORECASE)
_FOLDER_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_/]?([01]\d)[-_/]?([0-3]\d)$")
_UNIX = re.compile(r"(?<![\da-f])(1[2-9]\d{8}|2[01]\d{8})(?:\.(\d+)|(\d{3}))?(?![\da-f])", re.IGNORECASE)
_HOURLY = re.compile(r"20[1-9]\d[01]\d[0-3]\d\d\d")
_UNIX_HEX = re.compile(r"[56][\dA-F]{7}")
_SERIAL = re.compile(r"([\dA-F]{16}|(?:S4[AU]|SM[AMU]|2M[AMU]|S5A)\d{5})_")  # AudioMoth, Song Meter.
_POSITION = re.compile(r"[\[_ ]([+-]?\d\d?\.\d{3,})[ _]?([+-]?\d{1,3}\.\d{3,})")
_EPOCH = datetime(1970, 1, 1)


@dataclass(slots=True)
class StatedStart:
    """A clock's reading in seconds since 1970, and its offset from UTC if that is stated too."""

    clock_s: float
    offset_s: float | None
    source: str
    is_rough: bool = False  # Without seconds, or worked out from the stop.


def clock_seconds(moment: datetime) -> float:
    return (moment - _EPOCH).total_seconds()


def serial_from_name(name: str) -> str | None:
    match = _SERIAL.match(name)
    return match[1] if match else None


def prefix_of(name: str) -> str:
    """What a name holds before its date, which is often the recorder's name."""
    match = _WITH_SECONDS.search(name)
    return name[: match.start()] if match else ""


def position_from_name(name: str) -> tuple[float, float] | None:
    """Longitude and latitude, which Frontier Labs recorders write the other way round."""
    match = _POSITION.search(name)
    return (float(match[2]), float(match[1])) if match else None


def start_from_name(path: Path) -> StatedStart | None:
    """The time in the name. Dates must have the year first: any other order would be a guess."""
    stem = path.stem
    if start := _spelled_out(stem, "name"):
        return start
    if (unix := _UNIX.search(stem)) and not _HOURLY.fullmatch(unix[1]):
        return StatedStart(float(f"{unix[1]}.{unix[2] or unix[3] or 0}"), 0.0, "name (Unix time)")
    # Eight decimal digits are more often a counter, unless an AudioMoth's capitals say otherwise.
    if _UNIX_HEX.fullmatch(stem) and (not stem.isdigit() or path.suffix == ".WAV"):
        return StatedStart(float(int(stem, 16)), 0.0, "name (hexadecimal Unix time)")
    if (clock := _CLOCK_ONLY.fullmatch(stem)) and (day := _FOLDER_DATE.search(path.parent.as_posix())):
        return _spelled_out(f"{''.join(day.groups())}_{clock[1]}", "folder and name")
    return None


def _spelled_out(text: str, source: str) -> StatedStart | None:
    for pattern in (_WITH_SECONDS, _WITH_MINUTES):
        for match in pattern.finditer(text):
            part = match.groupdict()
            hour = int(part["H"])
            if part["half"] and hour <= 12:
                hour = hour % 12 + 12 * (part["half"] in "Pp")
            try:
                moment = datetime(int(part["y"]), int(part["m"]), int(part["d"]), hour, int(part["M"]))
            except ValueError:
                continue
            seconds = float(f"{part.get('S') or 0}.{part.get('f') or part.get('ms') or 0}")
            zone = part["zone"] and re.sub(r"(?<=\d)[-_](?=\d)", ":", part["zone"])
            return StatedStart(
                clock_seconds(moment) + seconds,
                offset_s(zone) if zone else None,
                source,
                "S" not in part,
            )
    return None
