"""The rule by which Alkhatib et al. 2023 (doi:10.3390/smartcities6060139) repair a minute or drop it."""

import numpy as np

from rainmap.acoustics.spectrograms import FRAMES_A_MINUTE

MOST_NOISY = 8  # Of twelve frames.


def donor_frames(is_rain: np.ndarray) -> np.ndarray | None:
    """The frame that stands in for each frame: the nearest with rain, and the earlier on a tie.

    None if over 8 in 12 are not rain. The minute is then unknown, not dry. The tie, and the use of that
    share for a minute that was only partly recorded, are our choices.
    """
    clean = np.flatnonzero(is_rain)
    if not clean.size or (is_rain.size - clean.size) * FRAMES_A_MINUTE > MOST_NOISY * is_rain.size:
        return None
    return clean[np.abs(np.arange(is_rain.size)[:, None] - clean).argmin(axis=1)]


def repair_minutes(minute: np.ndarray, is_rain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Twelve frames for each minute, and whether the rule keeps it.

    Parameters
    ----------
    minute
        Each frame's minute, numbered from 0 without gaps. A minute's frames are in order of time.

    Returns
    -------
    frames : numpy.ndarray
        (minute, 12) indices. A dropped minute has its own frames. Fewer than twelve frames repeat, which
        keeps the time scale that the networks know.
    kept : numpy.ndarray
    """
    members = np.split(np.argsort(minute, kind="stable"), np.cumsum(np.bincount(minute))[:-1])
    frames, kept = np.empty((len(members), FRAMES_A_MINUTE), int), np.empty(len(members), bool)
    for index, own in enumerate(members):
        donors = donor_frames(is_rain[own])
        kept[index] = donors is not None
        used = own if donors is None else own[donors]
        frames[index] = used[np.arange(FRAMES_A_MINUTE) * len(own) // FRAMES_A_MINUTE]
    return frames, kept
