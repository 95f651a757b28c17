"""Rebuilds the shipped default model: ``python -m rainmap.workflows.shipped FOLDER_OF_LABELLED_CLIPS``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from rainmap.acoustics.band_front_end import BandFrontEnd
from rainmap.core.sound import ArraySound, Summary, join_summaries
from rainmap.io.clips import read_clips
from rainmap.models.default import steady_power
from rainmap.models.default_fitting import IntensityFit, fit_intensity, fit_wet_trees
from rainmap.models.estimator import ModelInfo
from rainmap.models.store import SHIPPED, save_info
from rainmap.models.trees import save_trees
from rainmap.simulation.microphones import Microphone
from rainmap.simulation.mixtures import Clip, mixtures, random_rain, random_site
from rainmap.simulation.randomness import log_uniform
from rainmap.workflows.scheduling import run_batches, worker_count

_PER_BATCH = 240
_HEAVIEST_MM_H = 200.0

_DATA = """They combine real clips, simulated rain and synthetic noise at 8 to 44.1 kHz, at many gains, with
clipping, and through Vorbis and MP3. Intensity was learnt from simulated rain alone, at 1 to 200 mm/h on random surfaces."""
_SCORES = """These weights learnt from every clip. The scores in `docs/evidence.md` come from models built the same
way with whole source recordings left out, and from simulated sites that no model met."""
_LIMITS = """No real sound with a measured rain rate was available, so the scale is an assumption until a station is
calibrated. Snow and hail are not measured. Automatic gain control and noise reduction spoil the level."""
_REBUILDING = """```console
python -m rainmap.workflows.shipped ../shared/data/audio
```

Each subfolder holds clips and a `labels.csv` with the columns `file`, `rain` (0 or 1) and `group` (the source recording)."""
_SETS = """ESC-10, cut and labelled by Karol J. Piczak (doi:10.7910/DVN/YDEPUT, CC BY 3.0); the Jura forest recordings of
the scikit-maad developers (BSD 3-Clause), model-labelled as dry; and ambience recordings from Freesound, SoundBible,
OpenGameArt and LibriSpeech, labelled by their titles, of which three with thunder are model-labelled. The clips' makers:
"""


def labelled_clips(folder: Path) -> pd.DataFrame:
    """Every row of each ``labels.csv`` below the folder, with the clip's `path` and its `set`."""
    tables = [
        pd.read_csv(path).assign(
            set=path.parent.name, path=lambda table, path=path: [path.parent / f for f in table["file"]]
        )
        for path in sorted(folder.rglob("labels.csv"))
    ]
    labels = pd.concat(tables, ignore_index=True)
    return labels.assign(source=pd.factorize(labels["group"])[0])


def clip_credit(folder: Path) -> str:
    """The makers of the real clips, by licence, for a model's card."""
    labels = labelled_clips(folder).dropna(subset="author")
    makers = labels.groupby(labels["licence"].str.replace("-", " "))["author"].unique()
    lists = [
        f"- {licence}: {', '.join(sorted(names, key=str.casefold))}." for licence, names in makers.items()
    ]
    return "\n".join([_SETS, *lists])


@cache
def _clips(folder: Path) -> list[Clip]:
    labels = labelled_clips(folder)
    sounds = read_clips(labels["path"])
    return [
        Clip(*sounds[row.path], bool(row.rain), row.source)
        for row in labels.itertuples()
        if row.path in sounds
    ]


def _listen(samples: np.ndarray, sample_rate: int) -> Summary:
    return BandFrontEnd().listen(ArraySound(samples, sample_rate))


def _decibels_above(louder: Summary, quieter: Summary) -> float:
    return float(np.nanmean(10 * np.log10(steady_power(louder) / steady_power(quieter))))


def _mixed_frames(job: tuple[Path, int]) -> Summary:
    frames = []
    for mixture in mixtures(_clips(job[0]), _PER_BATCH, np.random.default_rng([1, job[1]])):
        frame = _listen(mixture.samples, mixture.sample_rate)
        if "bands" not in frame.columns:
            continue
        excess_db = np.nan
        if mixture.without_noise is not None and mixture.without_rain is not None:
            rain, floor = (
                _listen(s, mixture.sample_rate) for s in (mixture.without_noise, mixture.without_rain)
            )
            if "bands" not in rain.columns or (
                "bands" in floor.columns and _decibels_above(rain, floor) < 1.5
            ):
                continue  # Rain that the recorder cannot hear teaches nothing.
            excess_db = _decibels_above(frame, rain)
        labels = {"excess_db": [excess_db], "sources": [[mixture.rain_group, mixture.noise_group]]}
        frames.append(
            (0.0, Summary(frame.columns | {name: np.array(value) for name, value in labels.items()}))
        )
    return join_summaries(frames)


def _site_frames(seed: int) -> Summary:
    """One simulated site in rain of many rates."""
    rng = np.random.default_rng([2, seed])
    site, microphone = random_site(rng), Microphone.random(rng)
    n, frames = 5 * site.sample_rate, []
    floor = steady_power(_listen(microphone.floor(n, site.sample_rate, rng), site.sample_rate))
    for _ in range(24):
        rate_mm_h = log_uniform(rng, 1, _HEAVIEST_MM_H)
        frame = _listen(
            microphone.record(random_rain(site, n, rate_mm_h, rng), site.sample_rate, rng), site.sample_rate
        )
        labels = {"floor": floor, "rate_mm_h": np.array([rate_mm_h]), "site": np.array([seed])}
        frames.append((0.0, Summary(frame.columns | labels)))
    joined = join_summaries(frames)
    return joined.rows(joined["clipped"] < 1e-3)


@dataclass(frozen=True)
class Corpus:
    mixed: Summary  # With `excess_db`, which is NaN in dry frames, and the `sources` that were mixed.
    intensity: IntensityFit
    credit: str


def build_corpus(clips: Path, *, size: int, workers: int | None = None) -> Corpus:
    count = worker_count(workers, work_s=size / 50)
    mixed = run_batches(_mixed_frames, [(clips, seed) for seed in range(size // _PER_BATCH)], workers=count)
    sites = join_summaries(
        (0.0, part) for part in run_batches(_site_frames, range(size // 60), workers=count)
    )
    return Corpus(
        join_summaries((0.0, part) for part in mixed),
        fit_intensity(sites, sites["floor"], sites["rate_mm_h"], sites["site"]),
        clip_credit(clips),
    )


def build_default(corpus: Corpus, folder: Path, *, left_out: Sequence[int] = ()) -> None:
    """Train on every mixture in which none of the `left_out` source recordings took part."""
    frames = corpus.mixed.rows(np.isin(corpus.mixed["sources"], left_out).sum(axis=1) == 0)
    # Rain that is drowned cannot be told from no rain.
    weight = np.where(frames["excess_db"] > 6, 0.0, 1.0)
    folder.mkdir(parents=True, exist_ok=True)
    save_trees(fit_wet_trees(frames, np.isfinite(frames["excess_db"]), weight), folder / "wet.json")
    save_trees(corpus.intensity.correction, folder / "correction.json")
    info = ModelInfo(
        method="default",
        trained_on="wet or dry: real clips and simulated sound; intensity: simulated rain only",
        scatter=corpus.intensity.scatter,
        site_sd=corpus.intensity.site_sd,
        heaviest_mm_h=_HEAVIEST_MM_H,
        parameters=corpus.intensity.parameters,
    )
    card = {
        "Data": f"{len(frames):,} mixed frames for wet or dry. {_DATA}",
        "Split and scores": _SCORES,
        "Limits": _LIMITS,
        "Rebuilding": _REBUILDING,
        "Credit": corpus.credit,
    }
    save_info(info, folder, card=card)


def rebuild(clips: Path, out: Path = SHIPPED / "default", size: int = 24_000) -> None:
    build_default(build_corpus(clips, size=size), out)


if __name__ == "__main__":
    from rainmap.workflows import shipped  # Under its own name, by which workers import it.

    typer.run(shipped.rebuild)
