"""Shortening the start and end of the processes that are rainmap's own. A user's Python is left as it is."""

import atexit
import gc
import sys
from collections.abc import Iterable

# Libraries that were kept out of this process. Its workers do without them too.
hidden: list[str] = []


def travel_light(unused: Iterable[str]) -> None:
    """Hide libraries that others load merely because they are installed, and seek no garbage at exit."""
    for name in unused:
        hidden.append(name)
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    atexit.register(_end_quickly)


def _end_quickly() -> None:
    gc.freeze()
    # An object may now outlive its library, and complain that it cannot free memory that is freed anyway.
    sys.unraisablehook = lambda _: None
