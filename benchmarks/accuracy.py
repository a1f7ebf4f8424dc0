"""The default `foldfit.fit` against gradient boosting and ridge, on real tables."""

import time

import numpy as np
import pandas as pd
import real_tables
from real_tables import DEVELOPMENT, SET_ASIDE, RealTable, splits
from timing import header, row, seconds, wanted

import foldfit
from foldfit.auto.policy import NESTED_BELOW


def ours(train, target, **options):
    return foldfit.fit(train, target, **options).predict


METHODS = [ours, real_tables.catboost, real_tables.histogram_boosting, real_tables.ridge]


def measure(method, parts, target, **options):
    """The RMSE over all test parts, and the mean time of a fit."""
    squares, times = [], []
    for train, test in parts:
        start = time.perf_counter()
        predict = method(train, target, **options)
        times.append(time.perf_counter() - start)
        squares.append(np.mean((predict(test) - test[target]) ** 2))
    return np.sqrt(np.mean(squares)), np.mean(times)


def compare(title, tables):
    header(
        title,
        "rows",
        "RMSE",
        "/ CatBoost",
        "/ histogram boosting",
        "/ ridge",
        "time",
        "/ CatBoost's",
    )
    ratios, of_small = [], []
    for table in tables:
        frame = table.load()
        errors, times = np.array([measure(m, list(splits(frame)), table.target) for m in METHODS]).T
        ratios.append([*errors[0] / errors[1:], times[0] / times[1]])
        of_small += [ratios[-1][3]] * (len(frame) < NESTED_BELOW)
        cells = [f"{ratio:.3f}" for ratio in ratios[-1][:3]]
        row(
            table.name,
            f"{len(frame):,}",
            f"{errors[0]:.4g}",
            *cells,
            seconds(times[0]),
            f"{ratios[-1][3]:.2f}",
        )
    means = np.exp(np.log(ratios).mean(axis=0))
    row(
        "**geometric mean**",
        "",
        "",
        *(f"**{mean:.3f}**" for mean in means[:3]),
        "",
        f"**{means[3]:.2f}**",
    )
    medians = np.median(ratios, axis=0)
    row("median", "", "", *(f"{value:.3f}" for value in medians[:3]), "", f"{medians[3]:.2f}")
    print()
    if of_small:
        print(
            f"Under {NESTED_BELOW:,} rows the time is {np.median(of_small):.2f} times CatBoost's "
            f"at the median, and at most {max(of_small):.2f}. The target is 2.\n"
        )


def later_flights():
    frame = RealTable("flights.csv.gz", "arr_delay", "arr_time air_time").load()
    frame["time_hour"] = pd.to_datetime(frame["time_hour"])

    def by_month(table):
        return [(table[table["month"] <= 10], table[table["month"] > 10])]

    found = measure(ours, by_month(frame), "arr_delay", time="time_hour")[0]
    numeric = frame.assign(time_hour=frame["time_hour"].astype("int64"))
    boosted = measure(real_tables.histogram_boosting, by_month(numeric), "arr_delay")[0]
    copied = measure(lambda *_: lambda test: test["dep_delay"], by_month(frame), "arr_delay")[0]
    print(
        f"Flights in November and December: RMSE {found:.2f}; histogram boosting {boosted:.2f}; "
        f"copying `dep_delay` {copied:.2f}."
    )


def main():
    for method in METHODS:  # each imports and compiles, if it has to
        method(DEVELOPMENT[2].load(), "mpg")
    for title, tables in (("used in development", DEVELOPMENT), ("set aside", SET_ASIDE)):
        if chosen := [table for table in tables if wanted(f"{title} {table.name}")]:
            compare(title, chosen)
    if wanted("later_flights"):
        later_flights()
