"""Tipping buckets."""

import numpy as np


def tipped_mm(depth_mm: np.ndarray, tip_mm: float, rng: np.random.Generator) -> np.ndarray:
    """What a bucket logs in each step. Water that has not tipped it yet counts in a later step."""
    start_mm = rng.uniform(0, tip_mm)
    return np.diff(np.floor((start_mm + np.cumsum(depth_mm)) / tip_mm), prepend=0) * tip_mm
