import numpy as np
import pytest

import rainmap
from rainmap.models.store import SHIPPED
from rainmap.series.metrics import detection_scores


@pytest.fixture(scope="module")
def storm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storm") / "network"
    return folder, rainmap.simulate(folder, stations=4, gauges=0, duration="40min", width="1km", gain_sd_db=2)


@pytest.mark.parametrize("name", ["hwang", "alkhatib"])
def test_a_shipped_paper_model_follows_a_storm_at_new_sites(name, storm):
    folder, truth = storm
    estimated = rainmap.estimate(folder / "stations.csv", model=name)["rainfall_rate"].to_pandas()
    observed = truth["rainfall_rate"].to_pandas()
    assert detection_scores(observed, estimated)["balanced_accuracy"] > 0.75
    assert np.median(estimated.corrwith(observed)) > 0.7


def test_together_they_stay_small():
    assert (
        sum(path.stat().st_size for name in ("hwang", "alkhatib") for path in (SHIPPED / name).iterdir())
        < 9e6
    )
