"""Statistics of a frame's band powers. They keep its level and grain, and nothing of its course in time."""

import numpy as np
import scipy.fft

from rainmap.acoustics.bands import N_BANDS

# Per band. `steady` is in dB re full scale squared per Hz; the next six are dB above it.
STATISTICS = ("steady", "mean", "swell", "q20", "q50", "q90", "q99", "flutter", "onset", "coherence")
TRAITS = ("rhythm_low", "rhythm_high", "tonality")

_BLOCK = 16  # Columns: 128 ms, shorter than the pauses in speech, barks and birdsong.
_SILENCE = np.float32(1e-18)
_RHYTHM_LAGS = slice(3, 130)  # Columns: engines, rotors and clocks repeat within a second.


def decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + _SILENCE)


def _ranks(values: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """Quantiles along the last axis, by the nearest rank."""
    return np.sort(values)[..., [round(share * (values.shape[-1] - 1)) for share in shares]]


def band_statistics(density: np.ndarray, level_db: np.ndarray) -> np.ndarray:
    """(frame, band, statistic) from `density` (frame, band, column) and its decibels. Absent bands are NaN."""
    n_frames, n_bands, n_columns = density.shape
    blocks = density[..., : n_columns // _BLOCK * _BLOCK].reshape(n_frames, n_bands, -1, _BLOCK)
    blocks = blocks @ np.full(_BLOCK, 1 / _BLOCK, np.float32)
    steady, swell = np.moveaxis(decibels(_ranks(blocks, (0.25, 0.9))), -1, 0)

    change = np.diff(level_db)
    squared = change * change
    flutter = np.sqrt(squared.mean(axis=-1)) + 1e-3
    # An impact rises at once and dies away slowly, and it does so in neighbouring bands together.
    onset = np.vecdot(squared, change) / (n_columns - 1) / flutter**3
    together = np.vecdot(change[:, 2:], change[:, :-2]) / (n_columns - 1) / (flutter[:, 2:] * flutter[:, :-2])

    result = np.full((n_frames, N_BANDS, len(STATISTICS)), np.nan, np.float32)
    held = result[:, :n_bands]
    held[..., 0], held[..., 1], held[..., 2] = steady, decibels(blocks.mean(axis=-1)), swell
    held[..., 3:7] = _ranks(level_db, (0.2, 0.5, 0.9, 0.99))
    held[..., 1:7] -= steady[..., None]
    held[..., 7], held[..., 8], held[:, 2:, 9], held[:, :2, 9] = flutter, onset, together, 0
    return result


def frame_traits(level_db: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    """(frame, trait): how regularly the low and the high bands pulse, and how peaked the spectrum is."""
    change = np.diff(np.stack([level_db[:, :4].mean(axis=1), level_db[:, 4:12].mean(axis=1)], axis=1))
    size = scipy.fft.next_fast_len(change.shape[-1] + _RHYTHM_LAGS.stop, real=True)
    likeness = scipy.fft.irfft(np.abs(scipy.fft.rfft(change, size)) ** 2, size)
    # Chance alone gives peaks of 1 / sqrt(columns), so this scale means the same at every frame length.
    rhythm = likeness[..., _RHYTHM_LAGS].max(axis=-1) / (likeness[..., 0] + 1e-6) * change.shape[-1] ** 0.5
    tonality = np.abs(np.diff(decibels(spectrum), 2)).mean(axis=-1)
    return np.column_stack([rhythm, tonality])
