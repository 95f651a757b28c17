"""What an estimator makes of each frame of a summary."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Readings:
    """One row per frame that was heard.

    Attributes
    ----------
    wet
        The probability that it rains.
    trust
        1 if only rain is heard, falling to 0 where other sound hides it.
    signal
        (frame, channel), above zero and growing with the rain: band powers, or simply a rate in mm/h.
        NaN for a channel that the recording lacks.
    noise
        The factor by which other sound has raised `signal`, where the method can tell.
    order
        Frames are averaged as `signal` to this power. Under 1, a loud frame that passed for rain weighs less.
    traits
        (frame, trait): further numbers for `Estimator.predictors`. There may be none.
    """

    wet: np.ndarray
    trust: np.ndarray
    signal: np.ndarray
    traits: np.ndarray
    noise: np.ndarray | float = 1.0
    order: float = 1.0
