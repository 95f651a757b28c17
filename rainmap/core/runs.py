"""Finding and numbering runs in arrays, with no loop."""

import numpy as np


def number_runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end: each item's run, and its place in it."""
    run = np.repeat(np.arange(lengths.size), lengths)
    return run, np.arange(run.size) - (np.cumsum(lengths) - lengths)[run]


def true_runs(holds: np.ndarray) -> np.ndarray:
    """(run, 2): where each stretch of True starts and stops."""
    return np.flatnonzero(np.diff(holds, prepend=False, append=False)).reshape(-1, 2)
