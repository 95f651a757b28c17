"""From degrees to metres."""

import numpy as np
from pyproj import CRS, Transformer


def local_crs(lon: np.ndarray, lat: np.ndarray) -> CRS:
    """The WGS 84 UTM zone of the stations' middle, or the polar projection where UTM ends."""
    # Measured from one of the stations, so that a network may straddle the 180th meridian.
    middle_lon = lon[0] + np.median((lon - lon[0] + 180) % 360 - 180)
    middle_lat = np.median(lat)
    zone = int((middle_lon + 180) % 360 // 6) + 1 if -80 <= middle_lat <= 84 else 61
    return CRS.from_epsg((32600 if middle_lat >= 0 else 32700) + zone)


def project(lon: np.ndarray, lat: np.ndarray, crs: CRS) -> np.ndarray:
    """WGS 84 degrees as an (n, 2) array of metres."""
    transformer = Transformer.from_crs(4326, crs, always_xy=True)
    return np.column_stack(transformer.transform(list(lon), list(lat)))
