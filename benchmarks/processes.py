"""Whole commands against the time to import scikit-learn; reading; and the report's cost."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from real_tables import DATA
from timing import best_time, header, row, seconds, wanted

import foldfit

HOUSES = Path(__file__).parents[1] / "examples" / "houses.csv"


def command(*words, **settings):
    return lambda: subprocess.run(
        [sys.executable, *map(str, words)],
        check=True,
        capture_output=True,
        env=os.environ | settings,
    )


def compare(name, spent, reference, target):
    ratio = spent / reference
    row(
        name,
        seconds(spent),
        seconds(reference),
        f"{ratio:.2f}",
        f"{target:g}" + " (missed)" * (ratio > target),
    )


def start_up(folder):
    compileall.compile_dir(Path(foldfit.__file__).parent, quiet=1)
    reference = best_time(command("-c", "import sklearn.linear_model"), 4)[1]
    model, run = folder / "model", ("-m", "foldfit")
    for rows in (50, 100):
        pl.read_csv(HOUSES).head(rows).write_csv(folder / f"{rows}.csv")
    table, target = (DATA / "real" / "auto_mpg.csv", "mpg") if DATA.is_dir() else (HOUSES, "price")
    fit = (*run, "fit", table, "--target", target, "--out", folder / "other")
    foldfit.fit(HOUSES, "price", out=model)
    for name, words, limit in (
        ("--help", (*run, "--help"), 0.25),
        ("predict, 100 rows", (*run, "predict", model, folder / "100.csv"), 0.75),
        (
            "fit, 50 rows",
            (*run, "fit", folder / "50.csv", "--target", "price", "--out", folder / "other"),
            2,
        ),
        (f"fit, {table.name}", fit, 2),
    ):
        compare(f"`foldfit {name}`", best_time(command(*words), 4)[1], reference, limit)
    start = time.perf_counter()
    command(*fit, NUMBA_CACHE_DIR=str(folder / "cache"))()
    compare("the first `fit`, compiling", time.perf_counter() - start, reference, 20)


def reading(folder):
    random, rows = np.random.default_rng(0), 4_600_000
    table = pl.DataFrame({f"x{n}": random.normal(size=rows).round(6) for n in range(10)})
    table = table.with_columns(
        count=random.integers(0, 10**5, rows),
        town=random.choice(["Leeds", "New York", "Oslo"], rows),
    )
    table.write_csv(path := folder / "large.csv")
    os.sync()  # or the first side to be timed would share the cores with the disk
    for read in (foldfit.read_table, pl.read_csv) * 2:
        best_time(lambda read=read: read(path))  # the allocator takes several reads to warm
    (ours, spent), (theirs, reference) = (
        best_time(lambda: foldfit.read_table(path), 4),
        best_time(lambda: pl.read_csv(path), 4),
    )
    assert ours.equals(theirs.cast({"count": pl.Float64}))
    compare(
        f"reading {path.stat().st_size / 1e6:.0f} MB, against `polars.read_csv`",
        spent,
        reference,
        1.3,
    )


def report(folder):
    x = np.random.default_rng(0).normal(size=(300_000, 8))
    model = foldfit.fit(
        pl.DataFrame(x).with_columns(y=np.sin(x[:, :6]).sum(axis=1) + x[:, 6] * x[:, 7]), "y"
    )
    start = time.perf_counter()
    model.report(path := folder / "report.html")
    print(
        f"\nA report on 300,000 rows: {seconds(time.perf_counter() - start)}, "
        f"{path.stat().st_size / 1e6:.2f} MB."
    )


def main():
    header("work", "foldfit", "reference", "ratio", "at most")
    with tempfile.TemporaryDirectory() as folder:
        for part in (start_up, reading, report):
            if wanted(part.__name__):
                part(Path(folder))
