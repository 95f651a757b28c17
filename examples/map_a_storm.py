"""Simulate a small network, estimate its rain and map it, all from Python."""

import tempfile
from pathlib import Path

import rainmap

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    truth = rainmap.simulate(folder, stations=6, gauges=2, duration="1h", width="3km", listen="5s")
    series = rainmap.estimate(folder / "stations.csv", interval="5min")
    field = rainmap.grid(series, res="100m")

totals = series["rainfall"].sum("time", skipna=False).to_series().to_frame("estimated mm")
totals["simulated truth mm"] = truth["rainfall"].sum("time").values
print(totals.round(1))
print(f"Wettest cell: {float(field['rainfall'].sum('time', skipna=False).max()):.1f} mm")
