"""The default model's front end."""

from typing import Any

import numpy as np

from rainmap.acoustics.bands import band_powers
from rainmap.acoustics.front_end import FrontEnd
from rainmap.acoustics.texture import band_statistics, decibels, frame_traits


class BandFrontEnd(FrontEnd):
    """Band statistics of 5 s frames: 4 kB a minute, with no trace of what was said within a frame."""

    frame_s = 5.0

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": "bands", "revision": 1}

    def analyse(self, samples: np.ndarray, sample_rate: int) -> tuple[np.ndarray, ...]:
        return band_powers(samples, sample_rate)

    def describe(self, *analyses: np.ndarray) -> dict[str, np.ndarray]:
        density, spectrum = np.ascontiguousarray(analyses[0]), analyses[1]
        level_db = decibels(density)
        return {
            "bands": band_statistics(density, level_db).astype(np.float16),
            "traits": frame_traits(level_db, spectrum).astype(np.float16),
        } | self.further_columns(level_db)

    def further_columns(self, level_db: np.ndarray) -> dict[str, np.ndarray]:
        """What a subclass makes of the (frame, band, column) levels while they are at hand."""
        return {}
