"""Where a grid lies: its projection and its cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyproj import CRS, Transformer

from rainmap.spatial.variogram import spacing_m

_MIN_MARGIN_M = 500.0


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


@dataclass(frozen=True, kw_only=True)
class Cells:
    """Square cells, counted from the south-west corner. Nothing is allocated until it is asked for."""

    crs: CRS
    west_m: float
    south_m: float
    resolution_m: float
    nx: int
    ny: int

    @classmethod
    def around(cls, positions_m: np.ndarray, crs: CRS, resolution_m: float) -> "Cells":
        """Cover the stations and half their spacing beyond, with edges on multiples of the cell size."""
        margin = max(spacing_m(positions_m) / 2, resolution_m, _MIN_MARGIN_M)
        return cls.covering(
            (*positions_m.min(axis=0) - margin, *positions_m.max(axis=0) + margin), crs, resolution_m
        )

    @classmethod
    def covering(
        cls, bounds_m: tuple[float, ...], crs: CRS, resolution_m: float, origin_m: tuple[float, ...] = (0, 0)
    ) -> "Cells":
        """Cover (west, south, east, north), with edges a whole number of cells from the origin."""
        edges = (np.reshape(bounds_m, (2, 2)) - origin_m) / resolution_m
        west, south = (int(edge) for edge in np.floor(edges[0] + 1e-6))
        east, north = (int(edge) for edge in np.ceil(edges[1] - 1e-6))
        return cls(
            crs=crs,
            west_m=origin_m[0] + west * resolution_m,
            south_m=origin_m[1] + south * resolution_m,
            resolution_m=resolution_m,
            nx=max(east - west, 1),
            ny=max(north - south, 1),
        )

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"crs": self.crs.to_string()}

    @classmethod
    def from_dict(cls, parts: dict[str, Any]) -> "Cells":
        return cls(crs=CRS(parts["crs"]), **{name: value for name, value in parts.items() if name != "crs"})

    @property
    def size(self) -> int:
        return self.nx * self.ny

    @property
    def x(self) -> np.ndarray:
        return self.west_m + (np.arange(self.nx) + 0.5) * self.resolution_m

    @property
    def y(self) -> np.ndarray:
        return self.south_m + (np.arange(self.ny) + 0.5) * self.resolution_m

    def lon_lat(self) -> tuple[np.ndarray, np.ndarray]:
        return Transformer.from_crs(self.crs, 4326, always_xy=True).transform(*np.meshgrid(self.x, self.y))
