"""The example that ends each command's help."""

EXAMPLES = {
    "demo": "demo",
    "init": "init cards --timezone Europe/Berlin",
    "inspect": "inspect stations.csv",
    "estimate": "estimate --stations stations.csv --interval 5min",
    "calibrate": "calibrate --stations stations.csv",
    "validate": "validate --stations stations.csv",
    "grid": "grid --res 100m",
    "crossval": "crossval --interval 5min",
    "plot": "plot grid.nc --out storm.gif",
    "events": "events series.nc --out storms.csv",
    "export": "export --to swmm --catchments model.inp --crs EPSG:27700 --out rain",
    "run": "run pipeline.toml",
    "detect": "detect recordings --out rain.csv",
    "train": "train --stations stations.csv --out model",
    "simulate": "simulate practice --stations 5 --duration 1h",
    "record": "record --follow recordings --timezone UTC --out summaries",
}
