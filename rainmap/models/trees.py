"""Gradient-boosted trees, stored as XGBoost's own JSON."""

from pathlib import Path

import numpy as np
import xgboost


class Trees:
    def __init__(self, path: Path) -> None:
        # One thread: batches already run side by side.
        self._booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(path.read_bytes()))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self._booster.inplace_predict(features)


def save_trees(booster: xgboost.Booster, path: Path) -> None:
    path.write_bytes(booster.save_raw("json"))
