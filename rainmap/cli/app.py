"""The `rainmap` program: registers the commands and turns errors into messages."""

import functools
import logging
import shlex
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer

from rainmap import COMMANDS, __version__
from rainmap.cli.examples import EXAMPLES
from rainmap.cli.terminal import NoteHandler, note, progress_bar
from rainmap.core import progress, provenance
from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.startup import travel_light

_WITHOUT_DASK = ("grid", "crossval", "plot", "events", "export")

# Plain help, because Rich's doubles the time that `--help` takes.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rainmap {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn cheap microphones into a rain-gauge network. New here? Run: rainmap demo"""


def _with_messages(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        logger, handler = logging.getLogger("rainmap"), NoteHandler()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            command(**options)
        except BrokenPipeError:
            raise  # Typer ends quietly when the reader of a pipe has left.
        except (RainmapError, OSError) as error:
            note(f"Error: {error}")
            raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
        finally:
            logger.removeHandler(handler)

    return run


for _name in COMMANDS:
    _register = app.command(_name, epilog=f"Example: rainmap {EXAMPLES[_name]}")
    _register(_with_messages(getattr(import_module(f"rainmap.cli.{_name}"), _name)))


def _unused_libraries(words: list[str]) -> list[str]:
    """xarray would load Dask, and XGBoost scikit-learn. Each takes a third of a short run."""
    if not words or words[0] not in COMMANDS or {"-h", "--help"} & set(words):
        return []
    if words[0] in _WITHOUT_DASK:
        return [] if any(word.startswith("--scheduler") for word in words) else ["dask"]
    from importlib.metadata import entry_points

    has_added_methods = any(group.startswith("rainmap.") for group in entry_points().groups)
    return [] if has_added_methods else ["sklearn"]


def main() -> None:
    travel_light(_unused_libraries(sys.argv[1:]))
    provenance.command_line.set(shlex.join(["rainmap", *sys.argv[1:]]))
    progress.display.set(progress_bar)
    app(prog_name="rainmap")
