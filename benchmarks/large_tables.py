"""Tables larger than the memory allowed, and a cluster. Needs 15 GB of temporary disk."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from real_tables import DATA
from timing import header, row, seconds, wanted

import foldfit

BARE_READ = (
    "import polars as pl; pl.scan_parquet({!r}).select(pl.all().sum()).collect(engine='streaming')"
)
DASK_FIT = """
import dask.array as da, dask.dataframe as dd
table = dd.read_parquet({!r}, split_row_groups=True).assign(one=1.0)
values = table[[c for c in table.columns if c != "y"] + ["y"]].to_dask_array(lengths=True)
print(da.linalg.lstsq(values[:, :-1], values[:, -1])[0].compute().tolist())
"""
# A child's peak counts its parent's size at the fork, so a small go-between starts it.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, file=sys.stderr)
"""


def measured(*words):
    """A whole Python process's output, time and peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK, sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout, time.perf_counter() - start, int(done.stderr.split()[-1])


def fit(data, out, *options, target="y"):
    printed, spent, peak = measured(
        "-m", "foldfit", "fit", data, "--target", target, "--json", "--out", out, *options
    )
    return json.loads(printed), spent, peak


def usage(spent, peak):
    return f"{seconds(spent)}, {peak / 1e6:,.0f} MB"


def block(seed, rows, columns, curved):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    signal = (
        np.sin(2 * x[:, 0]) * x[:, 1] + np.abs(x[:, 2]) if curved else x @ np.arange(columns) / 10
    )
    return pl.DataFrame(x).with_columns(y=signal + 0.3 * random.normal(size=rows))


def write(path, millions, columns, curved=False):
    parts = path.with_suffix("")
    parts.mkdir()
    for seed in range(millions):
        block(seed, 10**6, columns, curved).write_ipc(parts / f"{seed:03}")
    pl.scan_ipc(sorted(parts.iterdir())).sink_parquet(path)
    for part in parts.iterdir():
        part.unlink()
    return path


def least_squares(folder):
    options, rates = ("--models", "linear", "--memory", "1GB"), []
    for millions in (5, 50):
        path = write(folder / f"linear{millions}.parquet", millions, 20)
        os.sync()  # or the runs would share the cores with the disk
        runs = [fit(path, folder / "model", *options) for _ in range(2)]
        summary, spent, peak = min(runs, key=lambda run: run[1])
        bare = min(measured("-c", BARE_READ.format(str(path)))[1] for _ in range(2))
        rates.append(spent / millions)
        row(
            f"linear, {millions}M x 20, 1 GB",
            usage(spent, peak),
            f"{spent / bare:.2f} times a bare read ({seconds(bare)})",
        )
    row("time per row at 5M over that at 50M", "", f"{rates[0] / rates[1]:.2f}")
    printed, theirs, _ = measured("-c", DASK_FIT.format(str(path)))
    assert np.allclose(
        np.roll(json.loads(printed), 1), list(summary["coefficients"].values()), atol=1e-9
    )
    row("against Dask's `lstsq`, 50M", "", f"{theirs / spent:.1f}x faster ({seconds(theirs)})")


def neighbours(folder):
    path, queries = write(folder / "near.parquet", 50, 4, True), block(99, 10**5, 4, True)
    queries.write_parquet(folder / "queries.parquet")
    _, spent, peak = fit(path, folder / "near.model", "--k", 10, "--memory", "1GB")
    row("10 neighbours, 50M x 4, 1 GB: fit", usage(spent, peak), "")
    printed, spent, peak = measured(
        "-m",
        "foldfit",
        "predict",
        folder / "near.model",
        folder / "queries.parquet",
        "--memory",
        "1GB",
    )
    # A given bandwidth or k needs no search, so the estimator on the same scales is the same model.
    graph = foldfit.load(folder / "near.model")._fitted.prediction.graph
    (scales,) = (node.rule.scales for node in graph if node.searches)
    table = pl.read_parquet(path)
    expected = (
        foldfit.KNNRegressor(10, scale=scales)
        .fit(table.drop("y"), table["y"])
        .predict(queries.drop("y"))
    )
    gap = np.abs(pl.read_csv(printed.encode())["prediction"].to_numpy() - expected).max()
    row(
        "the same: 100,000 queries",
        usage(spent, peak),
        f"differs from the answer in memory by {gap:.0e}",
    )


def default_search(folder):
    path, new = write(folder / "curved.parquet", 10, 8, True), block(99, 50_000, 8, True)
    _, spent, peak = fit(path, folder / "default.model", "--memory", "2GB")
    streamed = foldfit.load(folder / "default.model").score(new)["rmse"]
    sampled = foldfit.fit(pl.read_parquet(path, n_rows=300_000), "y").score(new)["rmse"]
    row(
        "default `fit`, 10M x 8, 2 GB",
        usage(spent, peak),
        f"RMSE {streamed:.4f}; on 300,000 rows {sampled:.4f}",
    )


def growth(folder):
    flights = pl.read_csv(DATA / "real" / "flights.csv.gz", null_values="NA").drop(
        "arr_time", "air_time"
    )
    for rows in (30_000, 100_000, len(flights)):
        flights.sample(rows, seed=0).write_csv(folder / "flights.csv")
        row(
            f"default `fit`, {rows:,} flights",
            usage(*fit(folder / "flights.csv", folder / "model", target="arr_delay")[1:]),
            "",
        )


def cluster(folder):
    from distributed import LocalCluster

    path, times = write(folder / "cluster.parquet", 30, 20), []
    for workers in (1, 2):
        single = {"POLARS_MAX_THREADS": "1"}
        with LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            env=single,
        ) as local:
            for _ in range(2):  # the first run warms the workers
                start = time.perf_counter()
                foldfit.fit(path, "y", models=["linear"], scheduler=local.scheduler_address)
            times.append(time.perf_counter() - start)
    row(
        "linear, 30M x 20, two one-thread workers",
        seconds(times[1]),
        f"{times[0] / times[1]:.2f}x faster than one",
    )


def main():
    header("work", "time, peak memory", "comparison")
    for part in (least_squares, neighbours, default_search, growth, cluster):
        if wanted(part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
