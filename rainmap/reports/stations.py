"""The closing summary of a station series."""

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.flags import Flag


def station_summary(series: xr.Dataset) -> pd.DataFrame:
    """One row per station. Totals are of the known intervals only, so they stand beside their share."""
    rows = []
    for index in range(series.sizes["station"]):
        one = series.isel(station=index)
        depth, flag = one["rainfall"].values, one["flag"].values
        known = np.isfinite(depth)
        row = {
            "station": str(one["station"].values),
            "instrument": str(one["instrument"].values),
            "calibration": str(one["calibration"].values),
            "known %": 100 * known.mean(),
            "noisy %": 100 * np.mean(flag == Flag.NOISY),
            "clipped %": 100 * np.mean(flag == Flag.CLIPPED),
            "rain mm": depth[known].sum(dtype=float) if known.any() else np.nan,
            "peak mm/h": one["rainfall_rate"].values[known].max() if known.any() else np.nan,
        }
        if "gauge_rainfall" in one:
            row["gauge mm"] = float(one["gauge_rainfall"].sum(min_count=1))
        rows.append(row)
    return pd.DataFrame(rows).round(1)
