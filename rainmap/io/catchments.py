"""Catchments from any vector file, with names that every model can take."""

import logging
import re
import unicodedata
import warnings
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyproj import CRS

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike
from rainmap.core.lattice import Lattice
from rainmap.io.swmm_models import is_swmm_model, read_subcatchments
from rainmap.io.table_headers import name_key

logger = logging.getLogger(__name__)

MAX_CATCHMENTS = 1_000_000
_NAME_COLUMNS = ("name", "subcatchment", "catchment", "subbasin", "basin", "id")
_MAX_ID_LENGTH = 40


@dataclass(frozen=True)
class Catchments:
    place: str
    names: list[str]
    polygons: np.ndarray
    crs: CRS | None


def read_catchments(
    source: PathLike | pd.DataFrame,
    grid: Lattice,
    *,
    name_column: str | None = None,
    layer: str | None = None,
    crs: CRS | None = None,
) -> Catchments:
    """A file or a GeoDataFrame. One that states no CRS is in `crs`, or else is placed by `grid`."""
    import shapely

    frame, place = (
        (source, "The catchment table")
        if isinstance(source, pd.DataFrame)
        else (read_shapes(Path(source), layer, option="--catchments"), str(source))
    )
    if not getattr(frame, "active_geometry_name", None) or frame.empty:
        raise RainmapError(
            f"{place} holds no outlines. Give a vector file of polygons, such as a GeoPackage, "
            "or a CSV with a column named WKT."
        )
    if len(frame) > MAX_CATCHMENTS:
        raise RainmapError(f"{place} has over {MAX_CATCHMENTS:,} catchments, which is the limit. Split it.")
    names = _names(frame, name_column, place)
    polygons = shapely.force_2d(np.asarray(frame.geometry))
    points, owner = shapely.get_coordinates(polygons, return_index=True)
    polygons[owner[~np.isfinite(points).all(axis=1)]] = None
    broken = ~shapely.is_valid(polygons) | (
        shapely.get_type_id(polygons) == shapely.GeometryType.GEOMETRYCOLLECTION
    )
    polygons[broken] = shapely.buffer(shapely.make_valid(polygons[broken]), 0)  # Less any stray lines.
    if (flat := ~(shapely.area(polygons) > 0)).any():
        raise RainmapError(
            f"In {place}, {listed(names, flat)} {'has' if flat.sum() == 1 else 'have'} no area. "
            "Catchments are closed polygons: mend or remove points, lines, open rings and empty rows."
        )
    bounds = tuple(shapely.total_bounds(polygons))
    return Catchments(
        place, names, polygons, _crs(believable_crs(frame.crs, bounds) or crs, bounds, grid, place)
    )


def listed(names: list[str], which: np.ndarray) -> str:
    chosen = np.flatnonzero(which)
    return ", ".join(repr(names[i]) for i in chosen[:3]) + (
        f" and {chosen.size - 3:,} more" if chosen.size > 3 else ""
    )


def read_shapes(path: Path, layer: str | None, *, option: str) -> Any:
    """The table in a vector file or a SWMM model. Among several layers, the one of polygons."""
    import geopandas

    if not path.exists():
        raise UsageError(f"{option} {path} does not exist. Check the name.")
    try:
        if is_swmm_model(path):
            return read_subcatchments(path)
        if path.suffix.lower() in (".parquet", ".geoparquet"):
            return geopandas.read_parquet(path)
        with warnings.catch_warnings(action="ignore"):  # GDAL's remarks on fields that are not used.
            layers = geopandas.list_layers(path)
            names = list(layers.name[layers.geometry_type.str.contains("Polygon", na=False)]) or list(
                layers.name
            )
            chosen = [name for name in layers.name if name.lower() == layer.lower()] if layer else names
            if len(chosen) != 1:
                raise UsageError(f"{path} has the layers {', '.join(names)}. Choose one with --layer.")
            return geopandas.read_file(path, layer=chosen[0], on_invalid="ignore")
    except RainmapError:
        raise
    except (RuntimeError, ValueError, OSError) as error:
        cause = str(error).split(";")[0].rstrip(".")
        raise RainmapError(
            f"Cannot read {option} {path} as a vector file: {cause}. Save it as a GeoPackage."
        ) from None


def _names(frame: Any, name_column: str | None, place: str) -> list[str]:
    table = pd.DataFrame(frame.drop(columns=frame.active_geometry_name))
    if table.index.name and table.index.name not in table:
        table = table.reset_index()
    keys = {name_key(column): column for column in table.columns}
    if name_column is not None:
        candidates = [name_column] if name_column in table else [keys.get(name_key(name_column))]
        if candidates == [None]:
            raise UsageError(
                f"{place} has no column {name_column!r}. Give --name-column one of: {', '.join(map(str, table))}."
            )
    else:
        candidates = [keys[key] for key in _NAME_COLUMNS if key in keys]
        candidates += [column for key, column in keys.items() if "name" in key or key.endswith("id")]
        candidates = [column for column in candidates if table[column].notna().any()]
        if not candidates:
            texts = [column for column in table if pd.api.types.is_string_dtype(table[column])]
            candidates = [column for column in texts if table[column].is_unique and name_key(column) != "wkt"]
        if len(table.columns) > 1 or (len(table.columns) and not candidates):
            logger.info(
                "Catchments are named by %s. --name-column chooses a column.",
                f"the column {candidates[0]}" if candidates else "their row numbers",
            )
    values = table[candidates[0]] if candidates else [None] * len(table)
    names = [_text(value) or str(row) for row, value in enumerate(values, 1)]
    counts = Counter(names)
    repeated = np.array([counts[name] > 1 for name in names])
    if repeated.any():
        logger.warning("%s repeats names (%s). Each gets its row number.", place, listed(names, repeated))
    for row in np.flatnonzero(repeated):
        while names[row] in counts:
            names[row] += f" ({row + 1})"
    return names


def _text(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text).strip()


def _may_be_degrees(bounds: Any) -> bool:
    return max(map(abs, bounds[::2])) <= 360 and max(map(abs, bounds[1::2])) <= 90


def believable_crs(stated: CRS | None, bounds: Any) -> CRS | None:
    """GeoJSON counts as degrees even where it holds metres. Its CRS is then unknown."""
    return None if stated is not None and stated.is_geographic and not _may_be_degrees(bounds) else stated


def _crs(stated: CRS | None, bounds: Any, grid: Lattice, place: str) -> CRS | None:
    if stated is not None:
        if grid.crs is None and (stated.is_geographic or not grid.meets(bounds)):
            raise UsageError(
                f"The grid states no CRS, so {place} cannot be laid on it. Name it with --grid-crs."
            )
        return stated.to_2d()
    if not grid.meets(bounds) and not (_may_be_degrees(bounds) and grid.crs):
        raise RainmapError(
            f"{place} states no CRS, and is not in the grid's. "
            "Name it with --crs, or save a vector file that states it."
        )
    in_grid = grid.meets(bounds)
    logger.warning("%s states no CRS. It is taken to be in %s.", place, "the grid's" if in_grid else "WGS 84")
    return grid.crs if in_grid else CRS.from_epsg(4326)


def model_ids(names: list[str]) -> list[str]:
    """One ASCII word for each name, distinct in any letter case, and the same in any order of the rows."""

    def word(name: str) -> str:
        letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", letters.replace("ß", "ss")).lstrip("_.-").rstrip("_")

    words = [word(name)[:_MAX_ID_LENGTH] for name in names]
    counts = Counter(text.lower() for text in words)
    own = Counter(text.lower() for text, name in zip(words, names, strict=True) if text == name)
    taken = set(counts)
    for row, (text, name) in enumerate(zip(words, names, strict=True)):
        if not text or (counts[text.lower()] > 1 and not (text == name and own[text.lower()] == 1)):
            while not words[row] or words[row].lower() in taken:
                words[row] = f"{words[row] or 'C'}_{zlib.crc32(name.encode(errors='replace')):08x}"
            taken.add(words[row].lower())
    return words
