from pathlib import Path
from typing import Annotated

import typer


def grid(
    series: Annotated[
        Path, typer.Argument(help="Station series: NetCDF (OpenSense too), CSV or Parquet.")
    ] = Path("series.nc"),
    res: Annotated[str, typer.Option(help="Cell size, such as 100m or 1km.")] = "100m",
    stations: Annotated[
        Path | None, typer.Option(help="Station table that gives positions to a series that has none.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="Map from this time, such as 2024-06-01T12:00. UTC unless it says.")
    ] = None,
    end: Annotated[str | None, typer.Option(help="Map up to this time.")] = None,
    out: Annotated[Path, typer.Option(help="NetCDF file to write.")] = Path("grid.nc"),
) -> None:
    """Krige a station series onto a regular grid."""
    from rainmap.workflows.grid import grid as make_grid

    with make_grid(series, res=res, out=out, stations=stations, start=start, end=end) as field:
        sizes, attrs = field.sizes, field.attrs
        mapped = int((field["station_count"].values > 0).sum())
    typer.echo(
        f"Wrote {out}: {sizes['time']:,} steps on {sizes['x']} x {sizes['y']} cells of "
        f"{attrs['resolution_m']:g} m in {attrs['crs_name']}."
    )
    if mapped:
        spacing = f", {attrs['station_spacing_m']:,.0f} m apart" if attrs["station_spacing_m"] else ""
        typer.echo(f"Stations: {attrs['stations_used']}{spacing}.")
        typer.echo(
            f"Mean rain over the {mapped:,} mapped steps: {attrs['grid_mean_total_mm']:.2f} mm on the grid, "
            f"{attrs['station_mean_total_mm']:.2f} mm at the stations."
        )
