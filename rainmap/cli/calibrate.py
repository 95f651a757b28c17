from pathlib import Path
from typing import Annotated

import typer

from rainmap.cli.options import Cache, End, Model, Start, Stations, Timezone, Workers
from rainmap.cli.terminal import format_table, note


def calibrate(
    stations: Stations,
    out: Annotated[Path, typer.Option(help="File to save it in.")] = Path("calibration.json"),
    model: Model = "default",
    method: Annotated[str, typer.Option(help="auto, none, or rotation (Alkhatib's).")] = "auto",
    timezone: Timezone = None,
    start: Start = None,
    end: End = None,
    cache: Cache = None,
    workers: Workers = None,
) -> None:
    """Fit, show and save each station's calibration and clock offset."""
    options = dict(locals())
    from rainmap.workflows.calibrate import calibrate

    typer.echo(format_table(calibrate(**options).round(2)))
    note(f"Wrote {out}. To apply it unchanged: rainmap estimate --stations {stations} --calibration {out}")
