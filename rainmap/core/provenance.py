"""What every output says about its own making, and the check on stored formats."""

import time
from contextvars import ContextVar

from rainmap.core.errors import RainmapError
from rainmap.core.time import format_instant
from rainmap.core.version import __version__

# Raise a number only together with a tested migration from every released one.
FORMAT_VERSIONS = {
    "series": 1,
    "grid": 1,
    "summary": 1,
    "model": 1,
    "calibration": 1,
    "report": 1,
    "export": 1,
}

command_line: ContextVar[str | None] = ContextVar("command_line", default=None)


def provenance(kind: str, function: str, **arguments: object) -> dict[str, str | int]:
    """Attributes for an output of `kind`. The history is the command line, or else the Python call."""
    shown = {
        name: value if isinstance(value, int | float | tuple) else _describe(value)
        for name, value in arguments.items()
        if value is not None
    }
    call = f"rainmap.{function}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"
    return {
        "source": f"rainmap {__version__}",
        "rainmap_version": __version__,
        "format_version": FORMAT_VERSIONS[kind],
        "history": f"{format_instant(int(time.time()))} {command_line.get() or call}",
    }


def _describe(value: object) -> str:
    return (
        str(value) if isinstance(value, str) or hasattr(value, "__fspath__") else f"<{type(value).__name__}>"
    )


def check_format(kind: str, stated: object, place: object) -> None:
    """Refuse a file from a later rainmap, which this one could misread."""
    if not str(stated).isdigit() or int(str(stated)) > FORMAT_VERSIONS[kind]:
        raise RainmapError(
            f"{place} is in {kind} format {stated}, and rainmap {__version__} reads up to format "
            f"{FORMAT_VERSIONS[kind]}. Upgrade rainmap."
        )
