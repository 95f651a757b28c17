import numpy as np
import pytest
import xarray as xr

from rainmap.reports.maps import animation_frames


@pytest.mark.parametrize(("ny", "nx"), [(34, 32), (10, 60), (60, 20)])
def test_an_animations_labels_stay_inside_its_frames(ny, nx):
    place = xr.Dataset(coords={"x": 675_450 + 100 * np.arange(nx), "y": 6_397_550 + 100 * np.arange(ny)})
    bounds = np.array(["2024-06-01T12:00", "2024-06-01T12:05"], "datetime64[s]")
    (frame,) = animation_frames(place, [(bounds, np.ones((ny, nx)))])
    grey = np.asarray(frame.convert("L"))
    assert min(grey[[0, -1]].min(), grey[:, [0, -1]].min()) > 240
