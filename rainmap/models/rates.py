"""From a station's slots to its rain: wet or dry first, noise second, intensity last."""

import numpy as np

from rainmap.core.flags import Flag
from rainmap.models.estimator import Estimator
from rainmap.series.aggregation import SlotRates
from rainmap.series.slots import Slots

CLIPPED_SHARE = 5e-4
_OVERDRIVEN_SHARE = 0.05  # So much clipping leaves no grain by which to tell that it is dry.
_LEAST_EXCESS = 0.05  # Of the signal: what is left for rain when the floor explains it all.
_BESIDE_RAIN_S = 180
_BETWEEN_RAIN_S = 1200


def noise_floor(slots: Slots) -> np.ndarray:
    """Each channel's signal in quiet dry weather. Zero if none was heard."""
    dry, wet = slots.wet < 0.3, slots.wet > 0.7
    if not dry.any():
        return np.zeros(slots.n_channels)
    floor = np.quantile(slots.background[dry], 0.25, axis=0)
    if wet.any():
        # Sound that is louder than the rain was not there while it rained.
        floor = np.minimum(floor, 0.8 * np.quantile(slots.signal[wet], 0.1, axis=0))
    return np.nan_to_num(floor)


def slot_rates(slots: Slots, model: Estimator) -> SlotRates:
    heard = slots.heard_s > 0
    signal = slots.signal[heard]
    if model.signal_is_power:
        signal = np.maximum(signal - noise_floor(slots), _LEAST_EXCESS * signal)
    if_wet = np.full(len(slots), np.nan)
    if_wet[heard] = np.exp(model.predictors(signal, slots.traits[heard])[:, 0])

    wet = slots.wet >= 0.5
    hidden = (
        heard & ~wet & (could_hide_rain(slots.start_s, if_wet, wet) | (slots.clipped > _OVERDRIVEN_SHARE))
    )
    hidden |= wet & (slots.trust < 0.05)
    flag = np.select(
        [~heard, hidden, wet & (slots.clipped > CLIPPED_SHARE), wet & (if_wet > model.info.heaviest_mm_h)],
        [Flag.SILENT, Flag.NOISY, Flag.CLIPPED, Flag.EXTRAPOLATED],
        Flag.OK,
    )
    doubt = np.where(wet | (slots.wet < 0.05), 0, slots.wet)
    return SlotRates(
        slot_s=slots.slot_s,
        start_s=slots.start_s,
        heard_s=slots.heard_s,
        rate_mm_h=np.where(heard & ~hidden, if_wet * wet, np.nan),
        flag=flag,
        scatter=np.full(len(slots), model.info.scatter),
        bias=np.full(len(slots), model.info.site_sd),
        headroom_mm_h=if_wet * np.where(flag == Flag.CLIPPED, clipping_loss(slots.clipped), doubt),
    )


def clipping_loss(share: np.ndarray) -> np.ndarray:
    """The most rain that clipping may have hidden, as a multiple of what was heard."""
    return (1 - np.minimum(share, 0.95)) ** -3.0 - 1 + 3 * np.sqrt(share)


def could_hide_rain(start_s: np.ndarray, if_wet_mm_h: np.ndarray, wet: np.ndarray) -> np.ndarray:
    """Slots loud enough to drown the rain that was heard just beside them, or a while before and after."""
    rainy = np.flatnonzero(wet)
    if not rainy.size:
        return np.zeros(len(wet), bool)
    following = np.searchsorted(rainy, np.arange(len(wet)))
    sides = rainy[np.clip([following - 1, following], 0, len(rainy) - 1)]
    apart_s = np.where([following > 0, following < len(rainy)], np.abs(start_s[sides] - start_s), np.inf)
    drowned = if_wet_mm_h > 0.7 * if_wet_mm_h[sides]
    beside = (drowned & (apart_s <= _BESIDE_RAIN_S)).any(axis=0)
    return beside | (drowned.any(axis=0) & (apart_s <= _BETWEEN_RAIN_S).all(axis=0))
