"""The families of gauge logs, as data. To read another, add a `Family` here."""

import re
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["depth", "rate", "cumulative", "tips"]


@dataclass(frozen=True)
class Rain:
    """A column that may hold the rain.

    `pattern` matches its whole name, less case, punctuation and unit. A `kind` of None is a depth or a
    running total, whichever the values show.
    """

    pattern: str
    kind: Kind | None = "depth"
    unit: str | None = None
    is_daily: bool = False  # A counter that starts again every day.


@dataclass(frozen=True, kw_only=True)
class Family:
    """What a maker's logs leave unsaid, and where they keep what."""

    name: str
    mark: str  # Searched in the lines above the header, the header and the first rows, with | between cells.
    rain: tuple[Rain, ...] = ()  # Best first. Those of `PLAIN` follow.
    zone: str | None = None
    zone_before_2000: str | None = None
    abbreviations: dict[str, str] = field(default_factory=dict)  # In a column of zones.
    names: tuple[str, ...] = ()  # In place of the header.
    only_rows: tuple[str, str] | None = None  # A column, and a pattern for the rows to keep.
    frozen_codes: tuple[tuple[str, tuple[int, ...]], ...] = ()  # Columns of weather codes, and those for ice.
    stamp: str | None = None
    absent_rows: str | None = None
    step_s: float | None = None
    asks: tuple[str, ...] = ()  # Settings that only the user knows.
    has_remarks: bool = False  # Cells beyond the header's are remarks, and no sign of a broken row.
    has_row_per_tip: bool = False


# Column names, best first.
TIME_NAMES = (
    *("time_utc", "timestamp_utc", "datetime_utc", "valid_utc", "date_utc", "unix_time", "epoch"),
    *("end_time", "time_end", "end", "mess_datum_ende", "time", "timestamp", "datetime", "mess_datum"),
    *("일시", "valid", "zeitstempel", "zeit", "uhrzeit", "heure", "hora", "fecha_hora"),
    *("date", "datum", "fecha", "data"),
)
START_NAMES = ("start_time", "time_start", "start", "begin", "from")
PART_NAMES = (
    ("year", "yr", "yyyy"),
    ("month", "mon", "mo"),
    ("day", "dd"),
    ("hour", "hr", "hh"),
    ("minute", "min"),
)
ZONE_NAMES = ("tz_cd", "timezone", "tz", "utc_offset")
STATION_NAMES = (
    *("station", "station_id", "stations_id", "station_name", "site", "site_id", "site_no", "site_name"),
    *("gauge_id", "gage_id", "sensor_id", "device_id", "지점", "지점명", "measure"),
)
# These name a station only in a table whose stamps repeat. Elsewhere they may count the rows.
LOOSE_STATION_NAMES = ("id", "name", "gauge", "gage", "location", "sensor", "device", "stn")

RAIN_WORDS = (
    *("rainfall", "rain", "precipitation", "precip", "prcp", "ppt", "niederschlag", "regen", "neerslag"),
    *("pluie", "précipitations", "lluvia", "precipitación", "chuva", "precipitação", "pioggia"),
    *("강수량", "降水量", "雨量"),
)
RAIN = f"(?:{'|'.join(RAIN_WORDS)})"
# A lone column of numbers is taken for the rain, unless its name, or a word in it, says otherwise.
OTHER_WORD = re.compile(
    r"(?:air)?temp(?:eratur[ea]?)?[cf]?|tc|°[cf]|%|hum(?:idity)?|rh|wind(?:speed|dir)?|gust|pres(?:s|sure)?|hpa"
    r"|batt(?:ery|v)?|volt(?:s|age)?|level|stage|flow|discharge|solar|radiation|dew(?:point)?|snow|soil"
    r"|flag|quality|qc|status|code|lon|lat|longitude|latitude|elevation|altitude"
)
ROW_NUMBER = re.compile(r"record|index|no|n|row|id|unnamed0|")


def _named(words: str) -> str:
    """A name with a word for rain and one of `words`, in either order."""
    return f"(?=.*{RAIN})(?=.*(?:{words})).*"


_NOT_AN_AMOUNT = "flag|quality|qc|status|code|type|dur|prob|ind$|max|peak|hi$|time|form|cd$|se$|p05|p95|batt"
_TIPS = "(?:bucket|rain)?(?:n|num|numberof)?(?:tips?|pulses?|clicks?)(?:counts?)?|(?:rain)?counts?"
PLAIN = Family(
    name="plain",
    mark="",
    rain=(
        Rain(f"{RAIN}(?:depth|amount|sum|höhe|hoehe|interval|increment|\\d*min)?|sum{RAIN}|1분강수량"),
        Rain(_named("tot$")),  # Campbell's word for an interval's sum.
        Rain(_named("year|annual|ytd"), "cumulative"),
        Rain(_named("daily|today|day$|midnight") + "|누적강수량", "cumulative", is_daily=True),
        Rain(_named("cum|running|counter|month|week|event|storm"), "cumulative"),
        Rain(_named("total"), None),
        Rain("(?=.*(?:tip|pulse))(?=.*(?:cum|total|counter)).*", "cumulative", "tips"),
        Rain(_TIPS, None, "tips"),
        Rain(f"(?!.*(?:{_NOT_AN_AMOUNT}))" + _named("rate|intens") + "|intensity", "rate"),
        Rain(f"(?!.*(?:{_NOT_AN_AMOUNT})).*{RAIN}.*"),
        Rain("cumulative|accumulated|counter", "cumulative"),
    ),
)

_US_ZONES = {"AST": -4, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6}
_US_ZONES |= {"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10}
_DWD_TIME = r"\|mess_datum"

# The first whose mark is found is used.
FAMILIES = (
    Family(
        name="HOBO",
        mark=r"plot title|lgr s/n|date time, gmt",
        rain=(Rain(f"{RAIN}.*", None), Rain("events?.*", "cumulative", "tips")),
        has_remarks=True,
        has_row_per_tip=True,
    ),
    Family(
        name="Parsivel",
        mark=r"parsivel|\|(?:accumulatedamount|code4680|radarreflectivity)\|",
        rain=(
            Rain("(?:rain|precipitation)?intensity.*", "rate", "mm/h"),
            Rain(".*accumulated.*", "cumulative", "mm"),
        ),
        frozen_codes=(
            (".*4680|.*wawa.*", (67, 68, *range(70, 79), 85, 86, 87, 88, 89)),
            (".*4677|synopww", (68, 69, *range(70, 80), *range(83, 91))),
        ),
    ),
    Family(name="Campbell TOA5", mark=r"\A\W?toa5"),
    Family(name="Davis WeatherLink", mark=r"\|rain\|(?:rain )?rate\b", rain=(Rain("rain"),)),
    Family(
        name="Ecowitt",
        mark=r"(?:yearly|monthly|weekly|event) ?rain",
        rain=(
            *(
                Rain(f"{sensor}{span}rain", "cumulative")
                for span in ("yearly", "total", "monthly", "weekly")
                for sensor in ("", "piezo")
            ),
            Rain("(?:piezo)?dailyrain", "cumulative", is_daily=True),
            Rain("(?:piezo)?eventrain", "cumulative"),
        ),
    ),
    Family(name="Netatmo", mark=r"\|sum_rain", rain=(Rain("sumrain", unit="mm"),)),
    Family(name="KMA", mark=r"\|일시\|", zone="Asia/Seoul"),
    Family(name="ASOS", mark=r"\|valid\(utc\)\|"),
    Family(
        name="NOAA local climatological data",
        mark=r"\|hourlyprecipitation\|",
        rain=(Rain("hourlyprecipitation"),),
        only_rows=("report_type", "FM-15"),  # The reports between the hourly ones repeat their rain.
        step_s=3600,
    ),
    Family(name="NOAA hourly", mark=r"\|hpcp\|", rain=(Rain("hpcp"),), step_s=3600),
    Family(name="NOAA quarter-hourly", mark=r"\|qpcp\|", rain=(Rain("qpcp"),), step_s=900),
    Family(
        name="USGS",
        mark=r"\|agency_cd\|",
        rain=(Rain(r".*00045\d*|precip(?:inst)?"),),
        abbreviations={name: f"UTC{hours:+}" for name, hours in _US_ZONES.items()},
    ),
    Family(
        name="DWD",
        mark=rf"^(?=.*{_DWD_TIME}).*\|(?:rws_10|rs_01)\|",
        rain=(Rain("rws10|rs01", unit="mm"),),
        zone="UTC",
        zone_before_2000="UTC+1",
    ),
    Family(name="DWD", mark=_DWD_TIME, rain=(Rain("r1|rs05", unit="mm"),), zone="UTC"),
    Family(
        name="Environment Agency",
        mark=r"\|(?:measure|value)\|.*\n.*rainfall.*-mm",
        rain=(Rain("value", unit="mm"),),
        zone="UTC",
    ),
    Family(
        name="SWMM",
        mark=r"^\|(?:1\|2\|3\|4\|5\|6\|7|;.*)\|\n\|[^|]+\|(?:19|20)\d\d(?:\|\d\d?){4}\|[^|]+\|$",
        names=("station", "year", "month", "day", "hour", "minute", "rain"),
        stamp="start",
        absent_rows="dry",
        asks=("kind", "step"),
    ),
)


def family_of(description: str) -> Family:
    return next((f for f in FAMILIES if re.search(f.mark, description, re.IGNORECASE | re.MULTILINE)), PLAIN)
