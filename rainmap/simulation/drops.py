"""Raindrop sizes, which differ from minute to minute at one and the same rain rate."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rainmap.simulation.randomness import wandering


def fall_speed_m_s(diameter_mm: np.ndarray) -> np.ndarray:
    """Terminal speed (Atlas, Srivastava and Sekhon 1973), held above zero for the smallest drops."""
    return np.maximum(9.65 - 10.3 * np.exp(-0.6 * diameter_mm), 0.5)


def volume_mm3(diameter_mm: np.ndarray) -> np.ndarray:
    return np.pi / 6 * diameter_mm**3


def hits_per_m2_s(rate_mm_h: np.ndarray | float, shares: np.ndarray, diameter_mm: np.ndarray) -> np.ndarray:
    """Drops of each size that deliver the rate, given each size's share of the water."""
    return np.asarray(rate_mm_h)[..., None] * 1e6 / 3600 * shares / volume_mm3(diameter_mm)


class DropSizes(Protocol):
    @property
    def diameter_mm(self) -> np.ndarray: ...

    def shares(self, rate_mm_h: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(minute, size): each size's share of the water, for the rates of consecutive minutes."""
        ...


class GammaDrops:
    """Water spread over sizes as a gamma distribution, whose mean and width wander through a storm."""

    diameter_mm = np.geomspace(0.35, 6.0, 20)

    def shares(self, rate_mm_h: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n = len(rate_mm_h)
        departure = 0.5 * wandering(n, 2, rng) + 0.65 * wandering(n, 20, rng) + 0.57 * wandering(n, 150, rng)
        return self.shares_at(rate_mm_h, departure, 0.28 * np.exp(0.2 * wandering(n, 5, rng)))

    def shares_at(
        self, rate_mm_h: np.ndarray, departure: np.ndarray | float = 0.0, width: np.ndarray | float = 0.28
    ) -> np.ndarray:
        """Shares when the mean diameter lies `departure` standard deviations from the usual one."""
        rate = np.maximum(rate_mm_h, 0.01)
        # Collisions in heavy rain push all distributions towards one shape.
        scatter = 0.13 + 0.12 / (1 + rate / 15)
        mean_mm = np.minimum(1.2 * rate**0.17 * np.exp(scatter * departure), 4.0)
        shape = np.asarray(width)[..., None] ** -2.0
        relative = self.diameter_mm / mean_mm[..., None]
        weight = np.exp(shape * (np.log(relative) - relative + 1))
        return weight / weight.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class MeasuredDrops:
    """Sizes borrowed from a disdrometer's minutes of about the same rate."""

    diameter_mm: np.ndarray
    hits: np.ndarray  # (minute, size), per m2 and second, in time order.

    def shares(self, rate_mm_h: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        water = self.hits * volume_mm3(self.diameter_mm)
        water = water[water.sum(axis=1) > 0]
        log_rate = np.log(water.sum(axis=1) * 3600 / 1e6)
        by_rate = np.argsort(log_rate)
        wanted = np.log(np.maximum(rate_mm_h, 0.01))
        lows, highs = np.searchsorted(log_rate[by_rate], wanted + np.array([[-0.15], [0.15]]))
        chosen, cursor = [], int(rng.integers(len(water)))
        for low, high in zip(lows, highs, strict=True):
            alike = by_rate[max(0, low - 10) : high + 10]
            # The next such minute in the record keeps a storm's own character, without repeating one.
            cursor = int(alike[np.argmin((alike - cursor - 1) % len(water))])
            chosen.append(cursor)
        return water[chosen] / water[chosen].sum(axis=1, keepdims=True)
