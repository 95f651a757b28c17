"""A whole simulated network: where its sites are, what falls on them and what they record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyproj

from rainmap.simulation import noises
from rainmap.simulation.drops import DropSizes, GammaDrops
from rainmap.simulation.gauges import tipped_mm
from rainmap.simulation.impacts import RainSound
from rainmap.simulation.microphones import LEVEL_SD_DB, Microphone
from rainmap.simulation.randomness import amplitude_of, at_unit_power, wandering
from rainmap.simulation.storms import Storm

STEP_S = 10  # The rain rate is constant over steps this long.
_STEPS_A_MINUTE = 60 // STEP_S


@dataclass(frozen=True, kw_only=True)
class Site:
    name: str
    x_m: float
    y_m: float
    seed: int  # Draws its surface, microphone, drops and noise.
    sensor: str = "open"
    has_gauge: bool = False
    clock_error_s: float = 0.0  # How far the recorder's clock is ahead.
    outage: tuple[int, int] = (0, 0)  # The first minute lost, and the first one recorded again.


@dataclass(frozen=True, kw_only=True)
class Network:
    sites: Sequence[Site]
    storms: Sequence[Storm]
    start_s: float
    n_minutes: int
    listen_s: float = 10.0  # From the start of each minute.
    sample_rate: int = 16_000
    tip_mm: float = 0.2
    level_sd_db: float = LEVEL_SD_DB
    noise_share: float = 0.1  # Of the steps.
    noise_sources: Sequence[noises.Noise] = noises.URBAN
    drops: DropSizes = field(default_factory=GammaDrops)
    rain_sound: type[RainSound] = RainSound  # A subclass brings other physics.
    centre: tuple[float, float] = (11.97, 57.70)  # Longitude and latitude.

    @cached_property
    def edges_s(self) -> np.ndarray:
        return self.start_s + 60.0 * np.arange(self.n_minutes + 1)

    @cached_property
    def projection(self) -> pyproj.Proj:
        """Between degrees and the metres in which sites and storms are given."""
        return pyproj.Proj(proj="aeqd", lon_0=self.centre[0], lat_0=self.centre[1], datum="WGS84")

    def rate_mm_h(self, x_m: np.ndarray, y_m: np.ndarray, minutes: slice = slice(None)) -> np.ndarray:
        """The true rate, as (minute, step of the minute, place)."""
        time_s = (self.edges_s[:-1][minutes, None] + STEP_S * (np.arange(_STEPS_A_MINUTE) + 0.5)).ravel()
        rate = np.zeros((len(time_s), len(x_m)))
        for storm in self.storms:
            rate += storm.rate_mm_h(x_m, y_m, time_s)
        return rate.reshape(-1, _STEPS_A_MINUTE, len(x_m))

    def site_rate_mm_h(self, site: Site) -> np.ndarray:
        return self.rate_mm_h(np.array([site.x_m]), np.array([site.y_m]))[..., 0]

    def true_mm(self, site: Site) -> np.ndarray:
        """The depth in each minute."""
        return self.site_rate_mm_h(site).mean(axis=1) / 60

    def gauge_mm(self, site: Site) -> np.ndarray:
        return tipped_mm(self.true_mm(site), self.tip_mm, np.random.default_rng([site.seed, 0]))

    def drop_shares(self, site: Site) -> np.ndarray:
        """(minute, size): each drop size's share of the water."""
        return self.drops.shares(60 * self.true_mm(site), np.random.default_rng([site.seed, 1]))

    def recordings(self, site: Site, minutes: range | None = None) -> Iterator[tuple[float, np.ndarray]]:
        """Each minute's start by the recorder's clock, and its samples."""
        rng = np.random.default_rng([site.seed, 2])
        rain = self.rain_sound(self.sample_rate, rng, sensor=site.sensor)
        microphone = Microphone.random(rng, level_sd_db=self.level_sd_db)
        shelter_db = -12.0 if site.sensor == "enclosure" else 0.0
        wind_db = shelter_db - 22 + 9 * wandering(self.n_minutes, 40, rng)
        rates, shares = self.site_rate_mm_h(site), self.drop_shares(site)
        total, step = round(self.listen_s * self.sample_rate), STEP_S * self.sample_rate

        for minute in range(self.n_minutes) if minutes is None else minutes:
            if site.outage[0] <= minute < site.outage[1]:
                continue
            # Separate streams, so that the same rain can be heard with and without the noise.
            rng, noise_rng = (np.random.default_rng([site.seed, stream, minute]) for stream in (3, 4))
            pieces = []
            for begin, rate in zip(range(0, total, step), rates[minute], strict=False):
                n = min(step, total - begin)
                pressure = rain.render(n, rate, shares[minute], self.drops.diameter_mm, rng)
                if wind_db[minute] > -15:
                    pressure += amplitude_of(wind_db[minute]) * at_unit_power(
                        noises.wind(n, self.sample_rate, rng)
                    )
                if noise_rng.random() < self.noise_share:
                    source = self.noise_sources[int(noise_rng.integers(len(self.noise_sources)))]
                    noise = at_unit_power(source(n, self.sample_rate, noise_rng))
                    pressure += amplitude_of(shelter_db + noise_rng.normal(0, 7)) * noise
                pieces.append(microphone.record(pressure, self.sample_rate, rng))
            yield self.edges_s[minute] + site.clock_error_s, np.concatenate(pieces)


def spread_out(n: int, width_m: float, rng: np.random.Generator) -> np.ndarray:
    """(place, 2) in a square, each far from those before it, as a network's planner would choose them."""
    places = rng.uniform(-width_m / 4, width_m / 4, (1, 2))
    for _ in range(n - 1):
        candidates = rng.uniform(-width_m / 2, width_m / 2, (12, 2))
        clearance = np.linalg.norm(candidates[:, None] - places, axis=-1).min(axis=1)
        places = np.vstack([places, candidates[clearance.argmax()]])
    return places


def random_storms(
    start_s: float, duration_s: float, mean_mm_h: float, rng: np.random.Generator, *, count: int
) -> list[Storm]:
    """Storms in equal shares of the period, with dry weather before and after each."""
    share_s = duration_s / count
    length_s = min(0.6 * share_s, 3 * 3600)
    return [
        Storm(
            start_s=start_s + index * share_s + (share_s - length_s) / 2,
            duration_s=length_s,
            mean_mm_h=mean_mm_h * (rng.lognormal(0, 0.4) if count > 1 else 1),
            speed_m_s=rng.uniform(5, 10),
            seed=int(rng.integers(2**31)),
        )
        for index in range(count)
    ]
