"""Training sounds: real and simulated rain and noise, mixed and put through many recorders and codecs."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from rainmap.simulation import noises
from rainmap.simulation.drops import GammaDrops
from rainmap.simulation.impacts import RainSound
from rainmap.simulation.microphones import Microphone
from rainmap.simulation.randomness import (
    CURVE_HZ,
    amplitude_of,
    at_unit_power,
    colour_db,
    filtered,
    log_uniform,
)

_SAMPLE_RATES = {8000: 0.1, 16_000: 0.25, 22_050: 0.2, 32_000: 0.3, 44_100: 0.15}
# Those most like rain come up more often.
_SYNTHETIC = (*noises.URBAN, *noises.NATURAL, noises.hiss, noises.hiss, noises.stream, noises.surf)
_PER_SITE = 8  # Building a site costs more than a frame of its sound.


@dataclass(frozen=True)
class Clip:
    samples: np.ndarray
    sample_rate: int
    is_rain: bool
    group: int  # The source recording. It lies on one side of any split.


@dataclass(frozen=True)
class Mixture:
    samples: np.ndarray
    sample_rate: int
    without_noise: np.ndarray | None  # The same rain alone; None if there is no rain.
    without_rain: np.ndarray | None  # The recorder's floor alone; None if there is no rain.
    rain_group: int  # -1 for simulated or none.
    noise_group: int


def random_site(rng: np.random.Generator) -> RainSound:
    sample_rate = int(rng.choice(list(_SAMPLE_RATES), p=list(_SAMPLE_RATES.values())))
    return RainSound(sample_rate, rng, sensor="enclosure" if rng.random() < 0.4 else "open")


def random_rain(site: RainSound, n: int, rate_mm_h: float, rng: np.random.Generator) -> np.ndarray:
    drops = GammaDrops()
    return site.render(n, rate_mm_h, drops.shares(np.array([rate_mm_h]), rng)[0], drops.diameter_mm, rng)


class _Sources:
    """Draws every source recording equally often, however many clips were cut from it."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        by_group: dict[int, list[Clip]] = {}
        for clip in clips:
            by_group.setdefault(clip.group, []).append(clip)
        self.groups = list(by_group.values())

    def excerpt(self, n: int, sample_rate: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        group = self.groups[rng.integers(len(self.groups))]
        clip = group[rng.integers(len(group))]
        return _varied(clip, n, sample_rate, rng), clip.group


class Noises:
    """Real and synthetic sounds that are not rain."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._real = _Sources(clip for clip in clips if not clip.is_rain)

    def draw(self, n: int, sample_rate: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Samples of unit power, and their source recording; -1 if synthetic."""
        if self._real.groups and rng.random() < 0.6:
            return self._real.excerpt(n, sample_rate, rng)
        return _synthetic(n, sample_rate, rng), -1


def _synthetic(n: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    return at_unit_power(_SYNTHETIC[rng.integers(len(_SYNTHETIC))](n, sample_rate, rng))


def mixtures(clips: Sequence[Clip], count: int, rng: np.random.Generator) -> Iterator[Mixture]:
    """Half with rain and half without."""
    real_rain, noise = _Sources(clip for clip in clips if clip.is_rain), Noises(clips)
    for index in range(count):
        if index % _PER_SITE == 0:
            site = random_site(rng)
        sample_rate = site.sample_rate
        n = int(sample_rate * (5 if rng.random() < 0.8 else rng.uniform(1, 5)))
        microphone = Microphone.random(rng, level_sd_db=11)
        floor = microphone.floor(n, sample_rate, rng)
        has_rain, rain_group, noise_group = index % 2 == 0, -1, -1
        rain = other = np.zeros(n, np.float32)
        if has_rain and real_rain.groups and rng.random() < 0.45:
            rain, rain_group = real_rain.excerpt(n, sample_rate, rng)
            floor *= rng.random() < 0.5  # It has a floor of its own.
        elif has_rain:
            rain = random_rain(site, n, log_uniform(rng, 0.5, 200), rng)
        if rng.random() < (0.4 if has_rain else 0.9):
            other, noise_group = noise.draw(n, sample_rate, rng)
            other *= amplitude_of(rng.normal(-1, 8)) * (rain.std() if has_rain else 1)
            if not has_rain and rng.random() < 0.25:
                other += amplitude_of(rng.normal(-6, 8)) * _synthetic(n, sample_rate, rng)
            if not has_rain and noise_group >= 0:
                floor *= rng.random() < 0.5
        heard_rain = microphone.hear(rain, sample_rate) + floor
        samples = heard_rain + microphone.hear(other, sample_rate)
        if rng.random() < 0.08:  # Overdriven, as in exactly the rain that matters.
            drive = log_uniform(rng, 0.15, 2) / (samples.std() + 1e-9)
            samples, heard_rain, floor = drive * samples, drive * heard_rain, drive * floor
        samples = np.clip(samples, -1, 1)
        # Real clips come coded already, so most of the coding goes to the others.
        if rng.random() < (0.05 if max(rain_group, noise_group) >= 0 else 0.3):
            samples = _through_codec(samples, sample_rate, rng)
        clean = np.clip(heard_rain, -1, 1) if has_rain else None
        yield Mixture(samples, sample_rate, clean, floor if has_rain else None, rain_group, noise_group)


def _varied(clip: Clip, n: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """A random stretch at another speed and in another colour, as if from another surface and recorder."""
    as_if_rate = round(clip.sample_rate * log_uniform(rng, 0.75, 1.33), -2)
    needed = int(n * as_if_rate / sample_rate) + 16
    start = rng.integers(max(len(clip.samples) - needed, len(clip.samples) // 8) + 1)
    there_and_again = np.take(clip.samples, start + np.arange(needed), mode="wrap")
    samples = soxr.resample(there_and_again, as_if_rate, sample_rate, "MQ")[:n]
    tone_db = colour_db(CURVE_HZ, rng, sd_db=rng.uniform(0, 4), octaves=1.2)
    tone_db += rng.normal(0, 1.2) * np.log2(np.maximum(CURVE_HZ, 60) / 1000)
    return at_unit_power(filtered(samples, sample_rate, 10 ** (tone_db / 20)))


def _through_codec(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    coded = io.BytesIO()
    kind = str(rng.choice(["OGG", "MP3"]))
    soundfile.write(coded, samples, sample_rate, format=kind, compression_level=rng.uniform(0.3, 0.9))
    coded.seek(0)
    return soundfile.read(coded, dtype="float32")[0][: len(samples)]
