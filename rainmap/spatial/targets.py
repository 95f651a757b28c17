"""The places that rain is mapped to: a grid's cells, or any points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MAX_NODES = 40_000


@dataclass(frozen=True)
class Targets:
    """`x` and `y` in metres: the axes of a grid, or else one pair for each point."""

    x: np.ndarray
    y: np.ndarray
    is_grid: bool = False

    def __len__(self) -> int:
        return self.x.size * self.y.size if self.is_grid else self.x.size

    @cached_property
    def positions_m(self) -> np.ndarray:
        """(target, 2), a grid's in the order of a flattened (y, x) frame."""
        return np.column_stack(
            [a.ravel() for a in (np.meshgrid(self.x, self.y) if self.is_grid else (self.x, self.y))]
        )


class CoarseNodes:
    """Nodes about `spacing_m` apart, for what is smooth enough to be interpolated to a finer grid."""

    def __init__(self, targets: Targets, spacing_m: float) -> None:
        self.nodes, self._weights = targets, []
        if targets.is_grid:
            spacing_m = max(spacing_m, np.sqrt(np.ptp(targets.x) * np.ptp(targets.y) / _MAX_NODES))
            x, y = (
                np.linspace(axis[0], axis[-1], min(axis.size, int(np.ptp(axis) / spacing_m) + 2))
                for axis in (targets.x, targets.y)
            )
            if 2 * x.size * y.size < len(targets):
                self.nodes = Targets(x, y, is_grid=True)
                self._weights = [
                    np.array([np.interp(fine, coarse, unit) for unit in np.eye(coarse.size)], np.float32)
                    for fine, coarse in ((targets.x, x), (targets.y, y))
                ]

    def refined(self, values: np.ndarray) -> np.ndarray:
        """From the nodes to the targets, along the last axis."""
        if not self._weights:
            return values
        along_x, along_y = self._weights
        frames = along_y.T @ (values.reshape(-1, len(along_y), len(along_x)) @ along_x)
        return frames.reshape(*values.shape[:-1], -1)
