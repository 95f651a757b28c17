"""Instants and zones. Inside rainmap an instant is seconds since 1970, UTC."""

import math
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from rainmap.core.errors import UsageError


@cache
def parse_zone(text: str) -> tzinfo:
    """A zone from its IANA name, in any letter case, or from an offset such as ``UTC+5:30`` or ``-03``."""
    name = text.strip().lower()
    if name in ("z", "utc", "gmt"):
        return UTC
    offset = re.fullmatch(r"(?:utc|gmt)?\s*([+-]?)\s*(\d{1,2})(?::?([0-5]\d))?", name)
    if offset and int(offset[2]) <= 14:
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-shift if offset[1] == "-" else shift)
    for known in available_timezones():
        if known.lower() == name.replace(" ", "_"):
            return ZoneInfo(known)
    raise UsageError(
        f"{text!r} is not a time zone. Use a name such as Europe/Berlin, or an offset such as UTC+05:30."
    )


def parse_instant_s(value: str | datetime, *, option: str) -> float:
    """An ISO 8601 time given as an option. Without an offset it is UTC."""
    try:
        moment = datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise UsageError(
            f"{option} {value!r} is not a time. Write 2024-06-01T12:00 (UTC) or 2024-06-01T14:00+02:00."
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_period_s(start: str | datetime | None, end: str | datetime | None) -> tuple[float, float]:
    """The options --start and --end; infinite where one is not given."""
    start_s = -math.inf if start is None else parse_instant_s(start, option="--start")
    end_s = math.inf if end is None else parse_instant_s(end, option="--end")
    if start_s >= end_s:
        raise UsageError(f"--end {end} is not after --start {start}. A date alone means 00:00 UTC.")
    return start_s, end_s


def to_datetime(instant_s: float) -> datetime:
    # Not `fromtimestamp`, which refuses instants before 1970 on Windows.
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=float(instant_s))


def format_instant(instant_s: float) -> str:
    """ISO 8601 in UTC, with milliseconds only where there are some."""
    moment = to_datetime(round(instant_s, 3))
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")[:-6] + "Z"
