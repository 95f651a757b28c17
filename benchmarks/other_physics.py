"""Rain sound from other formulas than those that the shipped model learnt from."""

import numpy as np
import scipy.signal

from rainmap.simulation.drops import GammaDrops, hits_per_m2_s
from rainmap.simulation.impacts import REFERENCE_MM_H, RainSound


class PanelSound(RainSound):
    """Every drop on one flat panel, through recursive resonators, with no distance, force pulse or wash.

    A drop's amplitude is a plain power of its diameter, from 2.1 (about its energy) to 3.2 (about its momentum).
    """

    def __init__(self, sample_rate: int, rng: np.random.Generator, *, sensor: str = "open") -> None:
        self.sample_rate = sample_rate
        self._area_m2, self._power = np.exp(rng.uniform(np.log(0.05), np.log(2))), rng.uniform(2.1, 3.2)
        pitches_hz = np.exp(rng.uniform(np.log(400), np.log(0.42 * sample_rate), rng.integers(3, 9)))
        click = np.eye(1, sample_rate // 20)[0]
        rings = [
            scipy.signal.lfilter(*scipy.signal.iirpeak(hz, rng.uniform(2, 25), sample_rate), click)
            for hz in pitches_hz
        ]
        self._response = (
            sum(ring / np.linalg.norm(ring) * rng.normal() for ring in rings) + rng.uniform(0.1, 1) * click
        )
        drops = GammaDrops()
        hits = hits_per_m2_s(REFERENCE_MM_H, drops.shares_at(np.array(REFERENCE_MM_H)), drops.diameter_mm)
        power = self._area_m2 * hits @ drops.diameter_mm ** (2 * self._power) / 3 / sample_rate
        self._response /= np.linalg.norm(self._response) * np.sqrt(power)

    def render(self, n, rate_mm_h, shares, diameter_mm, rng):
        if rate_mm_h <= 0:
            return np.zeros(n, np.float32)
        counts = rng.poisson(
            hits_per_m2_s(rate_mm_h, shares, diameter_mm) * self._area_m2 * n / self.sample_rate
        )
        strengths = np.repeat(diameter_mm**self._power, counts) * rng.uniform(-1, 1, counts.sum())
        train = np.bincount(rng.integers(n, size=len(strengths)), strengths, n)
        return scipy.signal.oaconvolve(train.astype(np.float32), self._response.astype(np.float32))[:n]
