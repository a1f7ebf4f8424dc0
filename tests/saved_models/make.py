"""Saves a small model of each kind, from synthetic rows, with its predictions.

Run it once for each new format version. An earlier version's folder is never remade: its
files stand for those that users have.
"""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import foldfit
from foldfit.graph.file import FORMAT_VERSION

warnings.simplefilter("ignore")
random = np.random.default_rng(0)
folder = Path(__file__).with_name(f"format{FORMAT_VERSION}")
folder.mkdir()
WORDY = pl.format("{} {}kg", "kind", pl.col("shop_id") % 4)


def table(rows):
    a, b, shop = random.normal(size=rows), random.normal(size=rows), random.integers(1, 131, rows)
    kind = random.choice(["p", "q", "r"], rows)
    y = np.exp(np.sin(a * b) + a / 2 + (kind == "p") / 2 + random.normal(0, 0.1, rows))
    frame = pl.DataFrame({"a": a, "b": b, "kind": kind, "shop_id": shop, "y": y})
    day = np.datetime64("2024-01-01") + random.integers(0, 900, rows)
    return frame.with_columns(
        pl.when(pl.col("a") < 1.5).then("b"),
        day=day,
        z=a + 3 * np.sin(shop),
        noise=random.normal(size=rows),
    )


def tastes():
    viewers, shops = random.integers(0, 20, (2, 600))
    kinds = np.array([*"abcdefghijklmnopqrst"])[viewers]
    y = np.sin(3 * viewers) * np.cos(5 * shops) + random.normal(0, 0.1, 600)
    return pl.DataFrame({"kind": kinds, "shop_id": 6 * shops + 1, "y": y})


def series():
    weeks, kinds = np.repeat(np.arange(110), 3), np.tile([*"pqr"], 110)
    y = np.sin(weeks / 8.3) + (kinds == "p") + np.random.default_rng(1).normal(5, 0.1, 330)
    return pl.DataFrame({"day": np.datetime64("2024-01-01") + 7 * weeks, "kind": kinds, "y": y})


with tempfile.TemporaryDirectory() as scratch:
    table(33_000).select(pl.col("a", "y").round(1)).write_parquet(large := Path(scratch) / "large")
    small, usual = table(120), {"use": ["a", "b", "kind"]}
    fits = {
        name: (small, "y", usual | {"models": [name]})
        for name in ("linear", "spline", "radial", "knn", "kernel", "additive", "lasso")
    }
    fits |= {
        "polynomial": (small, "y", {"use": ["a", "day"], "degree": 2}),
        "kriging": (table(250), "y", usual | {"models": ["kriging"]}),
        "blend": (
            table(250).with_columns(y=(2 * pl.col("a") + pl.col("noise")).sin()),
            "y",
            {"use": ["a", "noise"], "models": ["polynomial", "gaussian-process", "blend"]},
        ),
        "mean": (small, "noise", {"use": ["kind"]}),
        "identifiers": (table(700), "z", {"use": ["a", "shop_id"]}),
        "rate": (small, "y", {"use": ["a"], "loss": "poisson", "exposure": "shop_id"}),
        "quantile": (small, "y", usual | {"models": ["additive"], "loss": "quantile:0.8"}),
        "words": (small.with_columns(kind=WORDY), "y", usual | {"alpha": 1, "text": "kind"}),
        "factors": (tastes(), "y", {"models": ["factors"], "use": ["kind", "shop_id"]}),
        "formula": (small, None, {"formula": "log(y) ~ poly(a, 2)*kind + ns(b, 3) + I(a > 0)"}),
        "panel": (table(700), None, {"formula": "z ~ a | shop_id + kind"}),
        "forecast": (series(), "y", {"time": "day", "models": ["structural"]}),
        "last-value": (series(), "y", {"time": "day", "models": ["last value"]}),
        "last-season": (series(), "y", {"time": "day", "models": ["last season"]}),
        "stored": (large, "y", {"k": 4, "memory": "1MB"}),
    }
    table(12).write_csv(new := folder / "new.csv")
    expected = {}
    for name, (data, target, options) in fits.items():
        model = foldfit.fit(data, target, out=folder / f"{name}.model", **options)
        print(name, model.summary["description"])
        expected[name] = {
            "prediction": model.predict(new).tolist(),
            "upper": model.predict_interval(new)[1].tolist(),
        }
    (folder / "expected.json").write_text(json.dumps(expected))
