"""Turn cheap microphones into a rain-gauge network.

Each command of the ``rainmap`` program is a function of the same name here. They load on first use,
so that importing the package stays instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rainmap.core.errors import RainmapError
from rainmap.core.version import __version__

if TYPE_CHECKING:
    from rainmap.workflows.demo import demo
    from rainmap.workflows.estimate import estimate
    from rainmap.workflows.grid import grid
    from rainmap.workflows.inspect import inspect
    from rainmap.workflows.simulate import simulate

__all__ = ["RainmapError", "__version__", "demo", "estimate", "grid", "inspect", "simulate"]

# In the order that `rainmap --help` lists them.
COMMANDS = (
    "demo",
    "init",
    "inspect",
    "estimate",
    "calibrate",
    "validate",
    "grid",
    "crossval",
    "plot",
    "events",
    "export",
    "run",
    "detect",
    "train",
    "simulate",
    "record",
)


def __getattr__(name: str) -> Any:
    if name in COMMANDS:
        return getattr(import_module(f"rainmap.workflows.{name}"), name)
    raise AttributeError(f"module 'rainmap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
