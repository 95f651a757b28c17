"""Lay out a SARID download as a station table, to train and score on real sound with measured rain.

    python examples/sarid_as_stations.py SARID/audio sarid
    rainmap train --stations sarid/stations.csv --method alkhatib --out by-event
    rainmap train --stations sarid/stations.csv --method alkhatib --split paper --out at-random

SARID is by Wang et al. 2024 (doi:10.1016/j.ese.2024.100450, github.com/Meizhen2023/SARID). Give its `audio`
folder, or `split` for the slices that are free of other noise. It holds no dry sound.

This script was tested on the layout only: generated audio under SARID's file names, never the real files.
It takes each name's time as the start of its gauge minute, in China's zone. Each surface becomes a station,
and all get one nominal position in Nanjing, so the result is no use for a map.
"""

import re
import shutil
import sys
from pathlib import Path

import pandas as pd

# Start, mm/h, four more weather values, video, length, surface, and where the file lies within its minute.
NAME = re.compile(
    r"(?P<start>\d{4}-\d\d-\d\d \d\d-\d\d-\d\d)_(?P<rate>\d+\.?\d*)(?:_[^_]*){4}_(?P<video>[^_]+)"
    r"_[\d.]+_(?P<surface>.+?)"
    r"(?:_cut\[(?P<cut>[\d.]+),[ \d.]+\])?(?:_segment\[(?P<segment>[\d.]+),[ \d.]+\])?"
)


def lay_out(download: Path, out: Path) -> None:
    files = [(path, NAME.fullmatch(path.stem)) for path in sorted(download.rglob("*.mp3"))]
    named = [(path, match) for path, match in files if match]
    if not named:
        sys.exit(f"{download} holds no MP3 files that are named as in SARID.")
    if out.exists():
        sys.exit(f"{out} is there already. Name a new folder.")
    rows = []
    for number, (path, match) in enumerate(named):
        station = re.sub(r"\W+", "-", match["surface"]).strip("-").lower() or "unnamed"
        minute = pd.to_datetime(match["start"], format="%Y-%m-%d %H-%M-%S")
        start = minute + pd.Timedelta(seconds=float(match["cut"] or 0) + float(match["segment"] or 0))
        (out / station).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, out / station / f"{start:%Y%m%d_%H%M%S.%f}_take{number}.mp3")
        rows.append((station, minute + pd.Timedelta(minutes=1), float(match["rate"])))

    rates = pd.DataFrame(rows, columns=["station", "time", "rain"]).groupby(["station", "time"]).median()
    stations = list(rates.index.unique("station"))
    for station in stations:
        rates.loc[station].to_csv(out / f"{station}.gauge.csv")
    table = pd.DataFrame({"station": stations, "lon": 118.9, "lat": 32.1, "audio": stations})
    table["gauge"] = table["station"] + ".gauge.csv"
    table.assign(unit="mm/h", step="1min", timezone="Asia/Shanghai", sensor="open").to_csv(
        out / "stations.csv", index=False
    )
    print(f"Wrote {out / 'stations.csv'}: {len(named):,} files; {len(files) - len(named):,} had other names.")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        lay_out(Path(sys.argv[1]), Path(sys.argv[2]))
    else:
        print(__doc__)
