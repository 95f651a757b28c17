"""The least that any program must do for a job, written plainly with the usual libraries."""

import av
import netCDF4
import numpy as np
import pandas as pd
import scipy.fft
import soundfile
from matplotlib.figure import Figure
from pykrige import OrdinaryKriging


def list_sound(paths):
    for path in paths:
        soundfile.info(path)


def _blocks(path):
    if path.suffix == ".m4a":
        with av.open(path) as container:
            rate = container.streams.audio[0].sample_rate
            joined = av.AudioResampler("fltp", frame_size=5 * rate)
            for frame in container.decode(audio=0):
                yield from ((block.to_ndarray()[0], rate) for block in joined.resample(frame))
            yield from ((block.to_ndarray()[0], rate) for block in joined.resample(None))
        return
    with soundfile.SoundFile(path) as file:
        stored = "int16" if file.subtype == "PCM_16" else "int32"  # Quicker than asking for floats.
        while len(block := file.read(5 * file.samplerate, stored, always_2d=True)):
            yield block[:, 0].astype(np.float32), file.samplerate


def decode_and_transform(paths):
    """Every sample through one FFT of 8 ms, with no window and no overlap."""
    for path in paths:
        for samples, rate in _blocks(path):
            size = scipy.fft.next_fast_len(round(0.008 * rate), real=True)
            scipy.fft.rfft(samples[: len(samples) // size * size].reshape(-1, size))


def read_bytes(paths):
    for path in paths:
        path.read_bytes()


def write_noise(like, folder):
    """Files of random sound, as many and as long as these."""
    rng = np.random.default_rng(0)
    for number, path in enumerate(like):
        about = soundfile.info(path)
        noise = 0.1 * rng.standard_normal(about.frames, np.float32)
        soundfile.write(folder / f"{number}{path.suffix}", noise, about.samplerate)


def read_rain(path):
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        return file["rainfall"][:]


def copy_grid(path, out):
    """Read a grid and write it again, with netCDF4's lightest compression."""
    with netCDF4.Dataset(path) as source, netCDF4.Dataset(out, "w") as copy:
        source.set_auto_mask(False)
        for name, size in source.dimensions.items():
            copy.createDimension(name, len(size))
        for name, field in source.variables.items():
            if field.ndim == 3:
                copy.createVariable(name, field.dtype, field.dimensions, "zlib", complevel=1)[:] = field[:]


def draw_total(path, out):
    figure = Figure()
    figure.colorbar(figure.subplots().imshow(np.nansum(read_rain(path), axis=0)))
    figure.savefig(out)


def write_mean(path, out):
    pd.Series(np.nanmean(read_rain(path), axis=(1, 2))).to_csv(out)


def pykrige_left_out(path, folds=10, most_steps=1000):
    """Each fold of stations from the others, at each wet step, with a fixed variogram."""
    with netCDF4.Dataset(path) as file:
        x, y = file["lon"][:].data, file["lat"][:].data
    rain, fold = read_rain(path), np.arange(len(x)) % folds
    for step in rain[np.nanmax(rain, axis=1) > 0][:most_steps]:
        for hidden in (fold == number for number in np.unique(fold)):
            known = ~hidden & np.isfinite(step)
            model = OrdinaryKriging(x[known], y[known], step[known], "exponential", [1.0, 0.05, 0.1])
            model.execute("points", x[hidden], y[hidden])
