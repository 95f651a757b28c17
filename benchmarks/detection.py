"""Rain or no rain in real clips, by models that never met their source recordings.

`train MODELS` builds the shipped model's detectors once per fold: minutes on a GPU, hours on two cores.
`score MODELS` makes each clip a station of its own and runs `rainmap.estimate` on it.
"""

import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import rainmap
from rainmap.models.store import SHIPPED
from rainmap.models.torch_support import training_device
from rainmap.workflows.denoiser_training import fit_detectors
from rainmap.workflows.shipped import N_FRAMES, labelled_clips, labelled_files
from rainmap.workflows.training_sounds import mixed_frames

app = typer.Typer()
DATA = Path("../shared/data")


def folds(labels: pd.DataFrame, count: int, seed: int) -> list[pd.DataFrame]:
    """Whole source recordings, with each class dealt evenly."""
    sources = (
        labels.drop_duplicates("source").sample(frac=1, random_state=seed).sort_values("class", kind="stable")
    )
    return [labels[labels["source"].isin(sources["source"].iloc[fold::count])] for fold in range(count)]


def counts(labels: pd.DataFrame, depth: pd.Series) -> dict[str, float]:
    rain, dry = depth[labels["rain"] == 1], depth[labels["rain"] == 0]
    return {
        "rain clips": len(rain),
        "with rain": (rain > 0).sum(),
        "dry clips": len(dry),
        "with 0": (dry == 0).sum(),
        "unknown": depth.isna().sum(),
        "balanced accuracy": ((rain > 0).mean() + (dry == 0).mean()) / 2,
    }


def trials(labels: pd.DataFrame, deals: int) -> dict[str, list[pd.DataFrame]]:
    """The clips that each model of each trial leaves out."""
    by_fold = {f"five folds, deal {seed + 1}": folds(labels, 5, seed) for seed in range(deals)}
    return by_fold | {f"{name} left out whole": [held] for name, held in labels.groupby("set")}


@app.command()
def train(
    models: Path, data: Path = DATA, deals: int = 3, frames: int = N_FRAMES, device: str = "auto"
) -> None:
    mixed = mixed_frames(labelled_files(data / "audio"), frames)
    for trial, parts in trials(labelled_clips(data / "audio"), deals).items():
        for fold, held in enumerate(parts):
            unmet = ~np.isin(mixed["sources"], held["source"]).any(axis=1)
            fit_detectors(mixed.rows(unmet), models / trial / str(fold), device=training_device(device))


def estimated_mm(detectors: Path, held: pd.DataFrame) -> pd.Series:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(
            SHIPPED / "default", folder / "model"
        )  # For the intensity, which scores nothing here.
        shutil.copytree(detectors, folder / "model", dirs_exist_ok=True)
        audio = [
            shutil.copy(path, folder / f"clip{i}_20240601_120000{path.suffix}")
            for i, path in held["path"].items()
        ]
        table = pd.DataFrame({"station": held.index.astype(str), "lon": 0, "lat": 0, "audio": audio})
        series = rainmap.estimate(table, model=folder / "model", timezone="UTC", cache=folder / "cache")
    return pd.Series(series["rainfall"].values[0], held.index)


@app.command()
def score(models: Path, data: Path = DATA, deals: int = 3) -> None:
    logging.disable(logging.WARNING)
    labels, rows = labelled_clips(data / "audio"), {}
    for trial, parts in trials(labels, deals).items():
        depth = pd.concat(estimated_mm(models / trial / str(fold), held) for fold, held in enumerate(parts))
        tried = labels.loc[depth.index]
        wrong = tried["class"][np.sign(depth) != tried["rain"]].value_counts()
        rows[trial] = counts(tried, depth) | {"wrong": ", ".join(f"{n} {kind}" for kind, n in wrong.items())}
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string(na_rep="-"))


if __name__ == "__main__":
    app()
