"""Rain or no rain in real clips, by models that never met their source recordings.

Each clip is a station of its own and goes through `rainmap.estimate`, which takes about ten minutes in all.
"""

import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import rainmap
from rainmap.workflows.shipped import Corpus, build_corpus, build_default, labelled_clips


def estimated_mm(corpus: Corpus, held: pd.DataFrame, folder: Path) -> pd.Series:
    build_default(corpus, folder / "model", left_out=held["source"].unique())
    table = pd.DataFrame(
        {"station": held.index.astype(str), "lon": 0, "lat": 0, "audio": held["timed"], "timezone": "UTC"}
    )
    series = rainmap.estimate(table, model=folder / "model", cache=folder / "cache")
    return pd.Series(series["rainfall"].values[0], held.index)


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


def score(corpus: Corpus, clips: Path, repeats: int) -> None:
    labels, rows, wrong = labelled_clips(clips), {}, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        labels["timed"] = [
            str(folder / f"clip{i}_20240601_120000{path.suffix}") for i, path in enumerate(labels["path"])
        ]
        for row in labels.itertuples():
            shutil.copy(row.path, row.timed)
        for seed in range(repeats):
            depth = pd.concat(
                [estimated_mm(corpus, held, folder) for held in folds(labels, 5, seed)]
            ).sort_index()
            rows[f"five folds, deal {seed + 1}"] = counts(labels, depth)
            wrong.append(labels["class"][np.sign(depth) != labels["rain"]])
        for name, held in labels.groupby("set"):
            rows[f"{name} left out whole"] = counts(held, estimated_mm(corpus, held, folder))
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string(na_rep="-"))
    print("Wrong clips per deal:", (pd.concat(wrong).value_counts() / repeats).round(1).to_dict())


def main(data: Path = Path("../shared/data"), repeats: int = 3, size: int = 24_000) -> None:
    logging.disable(logging.WARNING)
    score(build_corpus(data / "audio", size=size), data / "audio", repeats)


if __name__ == "__main__":
    typer.run(main)
