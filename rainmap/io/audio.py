"""Decoding recordings, a block at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from rainmap.core.errors import RainmapError

_INT16_STEP = np.float32(1 / 32768)


class AudioFile:
    """An open recording. If decoding fails part-way, the sound ends there and `notes` says so."""

    def __init__(self, file: soundfile.SoundFile) -> None:
        self._file = file
        self._position = 0
        self._failed = False
        self.sample_rate: int = file.samplerate
        self.ceiling = np.inf if file.subtype in ("FLOAT", "DOUBLE") else 1.0
        self.notes: list[str] = []

    def read(self, n_samples: int) -> np.ndarray:
        if self._failed:
            return np.empty((0, self._file.channels), np.float32)
        try:
            if self._file.subtype == "PCM_16":
                # NumPy converts five times as fast as libsndfile does.
                block = self._file.read(n_samples, "int16", always_2d=True).astype(np.float32)
                block *= _INT16_STEP
            else:
                block = self._file.read(n_samples, "float32", always_2d=True)
        except soundfile.SoundFileError:
            self._failed = True
            self.notes.append(
                f"It is damaged after {self._position / self.sample_rate:.0f} s; the rest is lost."
            )
            return self.read(n_samples)
        self._position += len(block)
        return block


@contextmanager
def open_audio(path: Path) -> Iterator[AudioFile]:
    """Open a recording, or raise a RainmapError whose message is the reason."""
    try:
        file = soundfile.SoundFile(path)
    except soundfile.SoundFileError as error:
        raise RainmapError("It is damaged, or not audio. Copy it from the recorder again.") from error
    with file:
        yield AudioFile(file)
