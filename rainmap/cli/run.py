from pathlib import Path
from typing import Annotated

import typer

from rainmap.cli.terminal import note


def run(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE.toml", help="The pipeline to run.")],
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep the results current as files arrive, until Ctrl-C.")
    ] = False,
    stations: Annotated[Path | None, typer.Option(help="Station table, in place of the recipe's.")] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for results, in place of the recipe's.")] = None,
) -> None:
    """Run a whole pipeline from a recipe, redoing only what changed."""
    from rainmap.workflows.run import run

    try:
        done = run(recipe, watch=watch, stations=stations, out=out)
    except KeyboardInterrupt:
        if not watch:
            raise
        note("Stopped. The same command carries on from here.")
        return
    for step, outcome, output in done.itertuples(index=False):
        typer.echo(f"{step:<10}{outcome:<11}{output}")
