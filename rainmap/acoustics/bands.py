"""The spectral pass of the default model: power in 16 bands, every 8 ms, at any sample rate."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft

COLUMN_S = 0.008
# Each band ends just below what a common sample rate can hold: 8, 16, 22 and 32 kHz.
EDGES_HZ = 125.0 * np.array([1, 2, 3, 5, 7, 10, 13, 17, 22, 29, 37, 47, 58, 70, 83, 101, 121]) - 62.5
N_BANDS = len(EDGES_HZ) - 1
LOWEST_SAMPLE_RATE = 4000
_USABLE_SHARE = 0.47  # Of the sample rate. Above it the recorder's anti-alias filter takes over.
_TONAL_RANGE_HZ = (250, 3500)


@dataclass(frozen=True)
class BandFilter:
    window: np.ndarray
    weights: np.ndarray  # (band, FFT bin): turns |X|^2 into the band's mean density.
    paired: np.ndarray  # The same for squared real and imaginary parts side by side, transposed.
    tonal_bins: slice


@cache
def band_filter(sample_rate: int) -> BandFilter:
    size = scipy.fft.next_fast_len(round(COLUMN_S * sample_rate), real=True)
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)
    bin_hz = sample_rate / size
    edges = EDGES_HZ[_USABLE_SHARE * sample_rate >= EDGES_HZ]
    centres = np.arange(int(edges[-1] / bin_hz + 1.5)) * bin_hz
    overlap = np.minimum(edges[1:, None], centres + bin_hz / 2) - np.maximum(
        edges[:-1, None], centres - bin_hz / 2
    )
    weights = overlap.clip(0) / np.diff(edges)[:, None] * 2 / (sample_rate * (window**2).sum())
    low, high = (round(min(hz, edges[-1]) / bin_hz) for hz in _TONAL_RANGE_HZ)
    paired = np.ascontiguousarray(np.repeat(weights, 2, axis=1).T, np.float32)
    return BandFilter(window.astype(np.float32), weights, paired, slice(2 * low, 2 * high))


def band_powers(samples: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Power spectral density by band and column, and the mean spectrum in which tones show.

    Hann windows follow each other without overlap: rain is a random process, so the half of the
    drops that they favour says as much as all would, at half the cost.

    Returns
    -------
    density : numpy.ndarray
        (band, column), full scale squared per Hz. It has only the bands that the sample rate holds.
    spectrum : numpy.ndarray
        Relative power per FFT bin, over the range of voices and engines.
    """
    bank = band_filter(sample_rate)
    size = len(bank.window)
    columns = samples[: len(samples) // size * size].reshape(-1, size)
    transform = scipy.fft.rfft(columns * bank.window)
    # A Hann window puts a constant offset in the first two bins only, at a known ratio.
    transform[:, 1] += transform[:, 0].real.mean() / 2
    parts = transform.view(np.float32)
    squared = np.square(parts, out=parts)[:, : len(bank.paired)]
    spectrum = np.ones(len(squared), np.float32) @ squared[:, bank.tonal_bins]
    return (squared @ bank.paired).T, spectrum[::2] + spectrum[1::2]
