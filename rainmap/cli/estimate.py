from pathlib import Path
from typing import Annotated

import typer

from rainmap.cli.options import Cache, Model, Stations, Timezone, Workers
from rainmap.cli.terminal import format_table, note


def estimate(
    stations: Stations,
    model: Model = "default",
    interval: Annotated[
        str | None,
        typer.Option(help="Any divisor of a day, such as 5min. [default: 1min; gauges alone: their step]"),
    ] = None,
    out: Annotated[Path, typer.Option(help="File to write: .nc, .csv or .parquet.")] = Path("series.nc"),
    timezone: Timezone = None,
    start: Annotated[
        str | None, typer.Option(help="Leave out what is earlier, such as 2024-06-01T12:00 (UTC).")
    ] = None,
    end: Annotated[str | None, typer.Option(help="Leave out what is later.")] = None,
    min_coverage: Annotated[
        float, typer.Option(help="Intervals of which a smaller share was heard are unknown.")
    ] = 0.0,
    cache: Cache = None,
    workers: Workers = None,
) -> None:
    """Turn recordings and gauge logs into a station series."""
    from rainmap.reports.stations import station_summary
    from rainmap.workflows.estimate import estimate

    series = estimate(
        stations,
        model=model,
        interval=interval,
        out=out,
        timezone=timezone,
        start=start,
        end=end,
        min_coverage=min_coverage,
        cache=cache,
        workers=workers,
    )
    note(format_table(station_summary(series)))
    if (series["calibration"] == "none").any():
        note(
            "Where the calibration is 'none', the timing of the rain holds but its amount may be off severalfold."
        )
    note(f"Wrote {out}: {series.sizes['time']:,} intervals at {series.sizes['station']:,} stations.")
