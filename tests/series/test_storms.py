import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainmap.series.storms import find_storms, storm_statistics


def showers(seed):
    rng = np.random.default_rng(seed)
    return (rng.exponential(0.5, (200, 3)) * (rng.random((200, 3)) < 0.08)).astype("f4")


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_storms_do_not_depend_on_how_the_record_is_cut(seed, run):
    rain = showers(seed)
    cut = find_storms((rain[i : i + run] for i in range(0, 200, run)), gap_steps=7, min_depth_mm=0.5)
    assert cut.tolist() == find_storms([rain], gap_steps=7, min_depth_mm=0.5).tolist()


@given(st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([1, 2, 3, 5]))
def test_peaks_are_the_deepest_windows_of_the_rain_spread_over_minutes(seed, run, step_min):
    rain = showers(seed)
    found = storm_statistics(lambda steps: rain[steps], 20, 150, n_steps=200, step_s=60 * step_min, run=run)
    by_minute = np.repeat(rain[20:150], step_min, axis=0) / step_min
    assert found["depth_mm"] == pytest.approx(by_minute.sum(axis=0), rel=1e-5)
    for minutes in (5, 10, 30, 60):
        deepest = [np.convolve(column, np.ones(minutes)).max() for column in by_minute.T]
        assert found[f"peak_{minutes}min_mm_h"] * minutes / 60 == pytest.approx(deepest, rel=1e-5)
