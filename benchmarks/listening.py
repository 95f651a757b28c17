"""Listening beside the papers' librosa recipes, from the same WAV files on one core."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import librosa
import numpy as np
import pandas as pd
import soundfile
from threadpoolctl import threadpool_limits

import rainmap
from rainmap.simulation.network import Network, Site
from rainmap.simulation.storms import Storm

SAMPLE_RATE = 44_100


def four_features(path: Path) -> list[tuple[float, ...]]:
    """Hwang's features of each 10 s, as one writes them with librosa."""
    samples, _ = librosa.load(path, sr=SAMPLE_RATE)
    rows = []
    for segment in samples.reshape(-1, 10 * SAMPLE_RATE):
        spectrum = np.abs(librosa.stft(segment, n_fft=1000, win_length=441, hop_length=512))[:500]
        level = librosa.amplitude_to_db(spectrum, ref=1.0, top_db=80)
        level[level <= -20] = -30
        bins = np.arange(500, dtype=np.float32)[:, None]
        rows.append(
            (
                level.mean(),
                (bins * (level + 30)).mean(),
                level.std(ddof=1),
                (bins * (level > -30)).max(axis=0).mean(),
            )
        )
    return rows


def write_station(folder: Path, minutes: int) -> list[Path]:
    storm = Storm(start_s=-600, duration_s=4800, mean_mm_h=15)
    site = Site(name="A", x_m=0, y_m=0, seed=7)
    network = Network(
        sites=[site], storms=[storm], start_s=0, n_minutes=20, listen_s=60, sample_rate=SAMPLE_RATE
    )
    sounds = [samples for _, samples in network.recordings(site)]
    paths = [folder / f"20240601_{minute // 60:02}{minute % 60:02}00.wav" for minute in range(minutes)]
    for minute, path in enumerate(paths):
        soundfile.write(path, sounds[minute % len(sounds)], SAMPLE_RATE, "PCM_16")
    return paths


def best_ms(run: Callable[[], object], minutes: int, repeats: int = 3) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.process_time()
        run()
        times.append(time.process_time() - started)
    return 1000 * min(times[1:]) / minutes


def main(minutes: int = 120) -> None:
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        paths = write_station(Path(name), minutes)
        table = pd.DataFrame({"station": ["A"], "lon": 0, "lat": 0, "audio": name, "timezone": "UTC"})

        def estimate(model: str) -> None:
            with tempfile.TemporaryDirectory() as cache:
                rainmap.estimate(table, model=model, cache=cache, workers=1)

        recipe = best_ms(lambda: [four_features(path) for path in paths[:20]], 20)
        ours = best_ms(lambda: estimate("default"), minutes)
    print(
        f"Processor time per minute of {SAMPLE_RATE} Hz WAV. rainmap's is the whole `estimate`, with an empty cache."
    )
    print(f"  librosa, four features  {recipe:7.1f} ms")
    print(f"  rainmap default         {ours:7.1f} ms   {recipe / ours:.1f}x the four features")


if __name__ == "__main__":
    main()
