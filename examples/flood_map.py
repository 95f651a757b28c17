"""From simulated microphones to a 2D flood-depth map. Needs landlab. Writes flood_map.png."""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import rasterio
from landlab import RasterModelGrid
from landlab.components import OverlandFlow

import rainmap

FILM_M = 1e-5  # OverlandFlow starts with this much water everywhere.


def flood(heights, rain_tif, *, is_closed=False):
    """Yield the end of each of the export's steps, and the water's depth in m. Arrays have the south row first."""
    with rasterio.open(rain_tif) as rain:
        step_s = float(rain.tags()["interval_s"])
        # Landlab's outermost nodes are its boundary and hold no water, so the DEM gets a ring of them.
        land = RasterModelGrid(np.add(heights.shape, 2), xy_spacing=rain.res)
        land.add_field("topographic__elevation", np.pad(heights, 1, mode="edge").ravel(), at="node")
        water = land.add_zeros("surface_water__depth", at="node")
        land.set_closed_boundaries_at_grid_edges(True, True, True, is_closed)
        model = OverlandFlow(land, h_init=FILM_M, mannings_n=0.05, alpha=0.5, steep_slopes=True)
        for band, end in enumerate(rain.descriptions, 1):
            model.rainfall_intensity = np.pad(rain.read(band)[::-1], 1).ravel() / 1000 / step_s
            for _ in range(round(step_s / 5)):
                model.overland_flow(dt=5)
            yield pd.Timestamp(end), water[land.core_nodes].reshape(heights.shape) - FILM_M


def main(folder):
    rainmap.simulate(folder, stations=10, gauges=3, duration="2h", width="3km", rain_mm_h=20, listen="5s")
    field = rainmap.grid(rainmap.estimate(folder / "stations.csv"), res="100m")

    # A winding valley of 2 x 2 km in 25 m cells, which falls to the south.
    x, y = np.meshgrid(*[np.arange(-987.5, 1000, 25)] * 2)
    heights = 0.002 * y + 0.008 * np.abs(x - 300 * np.sin(y / 300)) + 0.5 * np.sin(y / 90) * np.cos(x / 170)
    transform = rasterio.Affine(
        25, 0, float(field["x"].mean()) - 1000, 0, -25, float(field["y"].mean()) + 1000
    )
    profile = {"width": 80, "height": 80, "count": 1, "dtype": "float64", "crs": field.attrs["crs_name"]}
    with rasterio.open(folder / "dem.tif", "w", transform=transform, **profile) as dem:
        dem.write(heights[::-1], 1)

    figure, panels = plt.subplots(1, 2, figsize=(8, 3.9), sharey=True, layout="constrained")
    sources = {"From 10 microphones and 3 gauges": field, "From the true rain": folder / "truth_grid.nc"}
    for axes, (title, grid) in zip(panels, sources.items(), strict=True):
        table = rainmap.export(grid, to="geotiff", out=folder / "rain", like=folder / "dem.tif")
        deepest = np.max([depth for _, depth in flood(heights, folder / "rain/rain.tif")], axis=0)
        print(f"{title}: {table.attrs['depth_mm']:.1f} mm of rain, deepest water {deepest.max():.2f} m")
        picture = axes.pcolormesh(x, y, deepest, cmap="Blues", vmin=0, vmax=0.5)
        axes.contour(x, y, heights, colors="0.75", linewidths=0.4)
        axes.set(title=title, aspect=1, xlabel="m")
    figure.colorbar(picture, ax=panels, label="greatest depth (m)", extend="max", shrink=0.85)
    figure.suptitle("Landlab overland flow (simulated storm and valley)")
    figure.savefig("flood_map.png", dpi=110)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
