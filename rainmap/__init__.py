"""Turn cheap microphones into a rain-gauge network.

Each command of the ``rainmap`` program is a function of the same name here. They load on first use,
so that importing the package stays instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rainmap.core.errors import RainmapError
from rainmap.core.version import __version__

if TYPE_CHECKING:
    from rainmap.workflows.calibrate import calibrate
    from rainmap.workflows.crossval import crossval
    from rainmap.workflows.demo import demo
    from rainmap.workflows.detect import detect
    from rainmap.workflows.estimate import estimate
    from rainmap.workflows.events import events
    from rainmap.workflows.export import export
    from rainmap.workflows.grid import grid
    from rainmap.workflows.init import init
    from rainmap.workflows.inspect import inspect
    from rainmap.workflows.plot import plot
    from rainmap.workflows.record import record
    from rainmap.workflows.run import run
    from rainmap.workflows.simulate import simulate
    from rainmap.workflows.train import train
    from rainmap.workflows.validate import validate

__all__ = [
    "RainmapError",
    "__version__",
    "calibrate",
    "crossval",
    "demo",
    "detect",
    "estimate",
    "events",
    "export",
    "grid",
    "init",
    "inspect",
    "plot",
    "record",
    "run",
    "simulate",
    "train",
    "validate",
]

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
