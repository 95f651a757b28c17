import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib.figure import Figure

from rainmap.reports.hyetographs import draw_hyetograph


def test_rain_beside_an_unknown_step_is_drawn():
    edges, axes = pd.date_range("2024-06-01", periods=6, freq="1D").to_numpy(), Figure().subplots()
    draw_hyetograph(axes, np.column_stack([edges[:-1], edges[1:]]), np.array([1, 20, np.nan, 300, np.nan]))
    drawn = sum(shapely.Polygon(path.vertices).area for path in axes.collections[0].get_paths())
    assert drawn == pytest.approx(321)
