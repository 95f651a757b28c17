"""`rainmap inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rainmap.cli.terminal import format_table, note

if TYPE_CHECKING:
    import pandas as pd

_FILES_SHOWN = 40
_PATHS_PER_REASON = 5
_JSON_ONLY = ("serial", "gain_db", "first_stamp", "last_stamp")


def inspect(
    paths: Annotated[
        list[Path],
        typer.Argument(help="Recordings, gauge logs, folders or globs of them, or a station table."),
    ],
    timezone: Annotated[
        str | None, typer.Option(help="Zone of times that state none, such as Europe/Berlin or UTC+05:30.")
    ] = None,
    tip_mm: Annotated[str | None, typer.Option(metavar="MM", help="Size of the gauge's bucket.")] = None,
    unit: Annotated[
        str | None, typer.Option(help="Unit of the rain column: mm, in, mm/h, in/h or tips.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="Name of the rain column.")] = None,
    date_order: Annotated[str | None, typer.Option(help="Order of a log's dates: dmy, mdy or ymd.")] = None,
    kind: Annotated[
        str | None, typer.Option(help="What a log's rows hold: depth, rate, cumulative or tips.")
    ] = None,
    step: Annotated[str | None, typer.Option(help="A log's interval, such as 5min.")] = None,
    stamp: Annotated[
        str | None, typer.Option(help="Which end of its interval a time marks: end or start.")
    ] = None,
    absent_rows: Annotated[
        str | None, typer.Option(help="What a gap in a log means: missing or dry.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook that holds the log.")] = None,
    gauge_id: Annotated[str | None, typer.Option(help="One station of a log that holds several.")] = None,
    force_timezone: Annotated[
        str | None, typer.Option(help="Zone of the recorder's clock, whatever its files state.")
    ] = None,
    gain_db: Annotated[str | None, typer.Option(metavar="DB", help="The recorder's gain.")] = None,
    sensor: Annotated[str | None, typer.Option(help="The microphone's mounting: open or enclosure.")] = None,
    clock_shift_s: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="Added to the recorder's clock.")
    ] = None,
    exclude: Annotated[
        str | None, typer.Option(help="Periods to ignore, such as 2024-01-10/2024-01-12.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list with one object per file.")] = False,
) -> None:
    """Say what is read in recordings, gauge logs or a station table."""
    from rainmap.workflows.inspect import TIME_FIELDS  # Deferred: loads pandas.
    from rainmap.workflows.inspect import inspect as inspect_files

    files = inspect_files(
        paths,
        timezone=timezone,
        tip_mm=tip_mm,
        unit=unit,
        column=column,
        date_order=date_order,
        kind=kind,
        step=step,
        stamp=stamp,
        absent_rows=absent_rows,
        sheet=sheet,
        gauge_id=gauge_id,
        force_timezone=force_timezone,
        gain_db=gain_db,
        sensor=sensor,
        clock_shift_s=clock_shift_s,
        exclude=exclude,
    )
    stations = files.attrs.pop("stations")  # pandas copies attrs at every step.
    for name in TIME_FIELDS:
        files[name] = _iso(files[name])
    if as_json:
        _print_json(files)
    else:
        _print_tables(files, stations)
    _note_reasons(files)
    ok, warned, skipped = (
        files["path"][files["outcome"] == word].nunique() for word in ("ok", "warned", "skipped")
    )
    used = files["path"][files["outcome"] != "skipped"].nunique()
    note(f"Files: {used:,} used, {warned:,} warned, {skipped:,} skipped.")
    if skipped and not (ok or warned):
        raise typer.Exit(1)


def _iso(times: "pd.Series") -> "pd.Series":
    import numpy as np
    import pandas as pd

    plain = times.dt.tz_localize(None).to_numpy("datetime64[ms]")
    text = pd.Series(np.datetime_as_string(plain), times.index, dtype=str).str.removesuffix(".000")
    return (text + ("Z" if times.dt.tz else "")).where(times.notna())


def _print_json(files: "pd.DataFrame") -> None:
    import json

    from rainmap.workflows.inspect import COMMON_FIELDS, FIELDS

    rows = files.astype(object).where(files.notna(), None).to_dict("records")
    objects = ({name: row[name] for name in COMMON_FIELDS + FIELDS[row["type"]]} for row in rows)
    typer.echo("[\n" + ",\n".join(map(json.dumps, objects)) + "\n]")


def _print_tables(files: "pd.DataFrame", stations: list[dict[str, object]]) -> None:
    import pandas as pd

    from rainmap.workflows.inspect import FIELDS

    tables = [pd.DataFrame(stations)] if stations else []
    for kind, rows in files[~files["station"].isin({s["station"] for s in stations})].groupby("type"):
        hidden = {*_JSON_ONLY, *(["clock_start"] if rows["start"].notna().all() else [])}
        shown = [
            name for name in ("station", *FIELDS[kind]) if name not in hidden and rows[name].notna().any()
        ]
        if len(rows) > _FILES_SHOWN:
            note(f"Showing the first and last of {len(rows):,} {kind} files; --json lists them all.")
            rows = pd.concat([rows.head(_FILES_SHOWN // 2), rows.tail(_FILES_SHOWN // 2)])
        tables.append(rows[["path", "start", "end", *shown, "outcome"]])
    for table in tables:
        # Positions and totals keep more digits than the terminal's tables give.
        text = table.astype(object).map(
            lambda v: "-" if pd.isna(v) else f"{v:.8g}" if isinstance(v, float) else v
        )
        typer.echo(format_table(text) + "\n")


def _note_reasons(files: "pd.DataFrame") -> None:
    for (outcome, reason), paths in files.groupby(["outcome", "reason"], sort=False)["path"]:
        paths = paths.drop_duplicates()
        more = len(paths) - _PATHS_PER_REASON
        names = ", ".join(paths.head(_PATHS_PER_REASON)) + (f" and {more:,} more" if more > 0 else "")
        note(f"{outcome.capitalize()} {names}: {reason}")
