"""A SWMM input file: its subcatchments' outlines, and a copy of it that takes our rain.

Lines stay bytes, so a copy keeps the encoding in which the model was saved.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rainmap.core.errors import RainmapError

_WORD = re.compile(rb'"[^"]*"|[^\s"]+')


def is_swmm_model(source: Any) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() == ".inp"


def _lines(text: bytes) -> Iterator[tuple[bytes, list[bytes], bytes]]:
    """Each line with its section and its words in capitals, as SWMM ignores case. Headers have no words."""
    section = b""
    for line in text.removeprefix(b"\xef\xbb\xbf").splitlines():
        words = [word.strip(b'"').upper() for word in _WORD.findall(line.split(b";")[0])]
        if words and words[0].startswith(b"["):
            section, words = words[0].strip(b"[]").removesuffix(b"S"), []
        yield section, words, line


def read_subcatchments(path: Path) -> pd.DataFrame:
    """Names and outlines in the order of [SUBCATCHMENTS]. The file states no CRS."""
    import geopandas
    import shapely

    names, corners = [], defaultdict(list)
    for number, (section, words, line) in enumerate(_lines(path.read_bytes()), 1):
        try:
            if words and section == b"SUBCATCHMENT":
                name, _gauge, *_ = _WORD.findall(line.split(b";")[0])
                names.append((words[0], name.strip(b'"').decode(errors="replace")))
            elif words and section == b"POLYGON":
                corners[words[0]].append((float(words[1]), float(words[2])))
        except (ValueError, IndexError):
            raise RainmapError(f"{path}, line {number} is incomplete. Open and save it in SWMM.") from None
    lacking = [name for key, name in names if len(corners[key]) < 3]
    if lacking or not names:
        what = f"outline for {len(lacking):,} of its subcatchments, such as {lacking[0]!r}" if lacking else ""
        raise RainmapError(
            f"{path} has no {what or '[SUBCATCHMENTS]'}. Draw them in SWMM, or give --catchments a vector file."
        )
    outlines = [shapely.Polygon(corners[key]) for key, _ in names]
    return geopandas.GeoDataFrame({"name": [name for _, name in names]}, geometry=outlines)


def with_rain(model: Path, gauges: Sequence[str], config: str) -> bytes:
    """The model with the options and gauges of `config`, and a gauge of `gauges` for each subcatchment.

    What they replace is commented out. So is an interface file that would overrule the rain.
    """
    lines, added = list(_lines(model.read_bytes())), defaultdict(list)
    for section, words, line in _lines(config.encode()):
        if words:
            added[section].append(line)
    new = {section: {line.split()[0].upper() for line in found} for section, found in added.items()}
    used = {word for section, words, _ in lines if section in (b"HYDROGRAPH", b"CONTROL") for word in words}
    old = {words[0] for section, words, _ in lines if words and section == b"RAINGAGE"}
    dropped = old - (used - new[b"RAINGAGE"])
    replaced = {b"OPTION": new[b"OPTION"], b"RAINGAGE": dropped, b"SYMBOL": dropped}
    copy, gauge = [], iter(gauges)
    for section, words, line in lines:
        if words and section == b"SUBCATCHMENT":
            start, end = list(_WORD.finditer(line))[1].span()
            line = line[:start] + next(gauge).encode() + line[end:]
        elif words and (
            words[0] in replaced.get(section, ())
            or (section == b"FILE" and words[:2] in ([b"USE", b"RAINFALL"], [b"USE", b"RUNOFF"]))
        ):
            line = b";" + line
        copy += [line, *added.pop(section, [])]
    for section, rest in added.items():
        copy += [b"[" + section + b"S]", *rest]
    return b"\r\n".join([*copy, b""])
