"""What a drop's impact sounds like on the surfaces around a microphone."""

from collections.abc import Callable

import numpy as np
import scipy.fft

from rainmap.simulation.randomness import band_pass, colour_db, log_uniform

_RING_S = 0.08  # How long one impact is followed.
_N_SPOTS = 48  # Places on the surface, each with its own sound.

Responses = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _plate(time_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A roof sheet or lid: the modes of a simply supported plate, each as strong as the spot drives it."""
    lowest_hz, aspect, loss = log_uniform(rng, 25, 400), rng.uniform(1.1, 2.2), log_uniform(rng, 0.015, 0.2)
    i, j = np.mgrid[1:40, 1:40].reshape(2, -1)
    mode_hz = lowest_hz * (i**2 + (j / aspect) ** 2) / (1 + aspect**-2)
    audible = np.flatnonzero(mode_hz < 0.5 / time_s[1])
    kept = rng.permutation(audible)[:160]
    i, j, mode_hz = i[kept], j[kept], mode_hz[kept, None]
    decay = np.pi * loss * mode_hz + 60
    ringing = np.exp(-decay * time_s) * np.cos(
        2 * np.pi * mode_hz * time_s + rng.uniform(0, 7, mode_hz.shape)
    )
    x, y = rng.uniform(0, np.pi, (2, _N_SPOTS, 1))
    return (np.sin(i * x) * np.sin(j * y)) @ (ringing * np.sqrt(decay))


def _shell(time_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A small stiff thing, such as a recorder's own case: a few modes, much the same wherever it is hit."""
    mode_hz = np.exp(rng.uniform(np.log(300), np.log(min(9000, 0.45 / time_s[1])), (rng.integers(1, 13), 1)))
    decay = np.pi * log_uniform(rng, 0.005, 0.4) * mode_hz + 60
    ringing = np.exp(-decay * time_s) * np.sin(2 * np.pi * mode_hz * time_s) * np.sqrt(decay)
    return rng.normal(1, rng.uniform(0, 1), (_N_SPOTS, len(mode_hz))) @ ringing


def _ground(time_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Paving, soil or leaves: a short splash, a faint echo, and a colour that changes from spot to spot."""
    splash_s = log_uniform(rng, 0.0005, 0.008) * np.exp(rng.normal(0, 0.4, (_N_SPOTS, 1)))
    envelope = np.exp(-time_s / splash_s) + log_uniform(rng, 0.03, 0.5) * np.exp(-time_s / 0.022)
    spectra = scipy.fft.rfft(rng.standard_normal(envelope.shape) * envelope)
    frequency_hz = scipy.fft.rfftfreq(len(time_s), time_s[1])
    variety_db = rng.uniform(1, 7)
    spectra *= [10 ** (colour_db(frequency_hz, rng, sd_db=variety_db, octaves=0.7) / 20) for _ in spectra]
    shifted = scipy.fft.irfft(spectra, len(time_s))
    return shifted * np.exp(-((time_s / (0.8 * _RING_S)) ** 8))  # Cuts what the colouring wrapped around.


def _puddle(time_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standing water: splashes, and bubbles that ring at 3.3 kHz over their radius in mm (Minnaert 1933)."""
    pitch_hz = 3300 / np.exp(rng.uniform(np.log(0.25), np.log(2.5), (_N_SPOTS, 1)))
    age_s = np.maximum(time_s - rng.uniform(0.002, 0.02, pitch_hz.shape), 0)
    bubbles = np.sin(2 * np.pi * pitch_hz * age_s * (1 + 3 * age_s)) * np.exp(-0.08 * pitch_hz * age_s)
    bubbles *= (pitch_hz < 0.4 / time_s[1]) * (rng.random(pitch_hz.shape) < 0.5)
    return _unit(_ground(time_s, rng)) + rng.uniform(0.2, 1) * _unit(bubbles)


def _unit(responses: np.ndarray) -> np.ndarray:
    return responses / (np.sqrt(np.mean(np.square(responses).sum(axis=1))) + 1e-12)


_SURFACES: dict[str, Responses] = {
    "roof": _plate,
    "ground": _ground,
    "puddle": _puddle,
    "lid": _plate,
    "case": _shell,
    "sheet": _ground,
}
KINDS = {"open": ("roof", "ground", "ground", "puddle", "case"), "enclosure": ("lid", "case", "sheet")}


def spot_spectra(kind: str, sample_rate: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and a random surface's response to a unit impulse as (spot, frequency)."""
    time_s = np.arange(round(_RING_S * sample_rate)) / sample_rate
    responses = _unit(_SURFACES[kind](time_s, rng))
    if kind == "roof":
        responses += log_uniform(rng, 0.1, 1.5) * _unit(_ground(time_s, rng))
    size = 2 * scipy.fft.next_fast_len(round(0.6 * len(time_s)), real=True)
    frequency_hz = scipy.fft.rfftfreq(size, 1 / sample_rate)
    if kind in KINDS["enclosure"]:
        tone = band_pass(frequency_hz, log_uniform(rng, 80, 600), log_uniform(rng, 1200, 10_000))
    else:
        tone = band_pass(frequency_hz, log_uniform(rng, 100, 3000), log_uniform(rng, 4000, 30_000))
    tone *= 10 ** (colour_db(frequency_hz, rng, sd_db=3, octaves=1) / 20)
    # The delay leaves room for the part of the filter's response that precedes the impact.
    return frequency_hz, scipy.fft.rfft(responses, size) * tone * np.exp(-2j * np.pi * 0.004 * frequency_hz)
