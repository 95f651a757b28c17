"""Both papers define their features at 44.1 kHz."""

import numpy as np
import soxr

SAMPLE_RATE = 44_100


def at_paper_rate(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """One frame at 44.1 kHz. Resampling the stream instead would blur its clipping and digital silence."""
    return samples if sample_rate == SAMPLE_RATE else soxr.resample(samples, sample_rate, SAMPLE_RATE)
