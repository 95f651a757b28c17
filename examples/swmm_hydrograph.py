"""From simulated microphones to a SWMM hydrograph. Needs pyswmm. Writes swmm_hydrograph.png."""

import tempfile
from pathlib import Path

import geopandas
import matplotlib.pyplot as plt
import pandas as pd
import shapely
from matplotlib.dates import DateFormatter
from pyswmm import Nodes, Simulation

import rainmap


def hydrograph(grid, catchments, folder):
    """Export the rain, run a town that drains to one outfall, and return its flow in m3/s."""
    table = rainmap.export(grid, to="swmm", out=folder, catchments=catchments, model_end="2024-06-01T15:00")
    subcatchments = [
        f"{row.id} {row.id} river {100 * row.area_km2} 60 1500 1 0" for row in table.itertuples()
    ]
    lines = [
        (folder / "swmm-config.txt").read_text(),
        "[OPTIONS]\nFLOW_UNITS CMS\nWET_STEP 0:01:00\nROUTING_STEP 60\n[OUTFALLS]\nriver 0 FREE",
        "[SUBCATCHMENTS]",
        *subcatchments,
        "[SUBAREAS]",
        *(f"{name} 0.013 0.15 1.5 5 25 OUTLET" for name in table["id"]),
        "[INFILTRATION]",
        *(f"{name} 40 6 4 7 0" for name in table["id"]),
    ]
    (folder / "town.inp").write_text("\n".join(lines))
    with Simulation(str(folder / "town.inp")) as model:
        river, flows = Nodes(model)["river"], {}
        for _ in model:
            flows[model.current_time] = river.total_inflow
    flow = pd.Series(flows)
    print(f"{folder.name}: {table.attrs['depth_mm']:.1f} mm of rain, peak flow {flow.max():.1f} m3/s")
    return flow


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    network = folder / "network"
    rainmap.simulate(network, stations=10, gauges=3, duration="2h", width="3km", rain_mm_h=20, listen="5s")
    field = rainmap.grid(rainmap.estimate(network / "stations.csv"), res="100m")

    x, y = float(field["x"].mean()), float(field["y"].mean())
    corners = {"Old Town": (-800, 0), "St Mary's": (0, 0), "Côte Sud": (-800, -800), "Docks": (0, -800)}
    squares = [
        shapely.box(x + east, y + north, x + east + 800, y + north + 800) for east, north in corners.values()
    ]
    town = geopandas.GeoDataFrame({"name": list(corners)}, geometry=squares, crs=field.attrs["crs_name"])

    heard = hydrograph(field, town, folder / "heard")
    true = hydrograph(network / "truth_grid.nc", town, folder / "true")

figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
axes.fill_between(true.index, true, color="0.85", label="from the true rain")
axes.plot(heard, color="#1f6fb2", label="from 10 microphones and 3 gauges")
axes.set(
    title="SWMM outfall of four catchments (simulated storm)", ylabel="flow (m³/s)", xlabel="UTC", ylim=0
)
axes.xaxis.set_major_formatter(DateFormatter("%H:%M"))
axes.legend(frameon=False)
figure.savefig("swmm_hydrograph.png", dpi=110)
