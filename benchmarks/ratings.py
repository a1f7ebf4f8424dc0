"""Tastes: real ratings against tuned sparse ridge and myFM, and the cost of many millions."""

import contextlib
import io
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from accuracy import measure, ours
from large_tables import fit
from real_tables import RealTable, splits
from timing import header, row, seconds, wanted

REAL = [
    (RealTable("dslabs/movielens", "rating"), ["userId", "movieId"], 0.95),
    (RealTable("lme4/InstEval", "y"), ["s", "d"], None),
]
RANK, NOISE = 8, 0.7  # of the synthetic ratings


def tuned_sparse_ridge(train, target):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    search = GridSearchCV(
        Ridge(), {"alpha": [1, 2, 3, 5, 8, 15]}, cv=KFold(5, shuffle=True, random_state=0)
    )
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), search).fit(
        train.drop(columns=target), train[target]
    )
    return lambda test: model.predict(test.drop(columns=target))


def factorisation_machine(train, target):
    from myfm import MyFMRegressor
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore")
    x, model = encoder.fit_transform(train.drop(columns=target)), MyFMRegressor(rank=10)
    groups = list(map(len, encoder.categories_))
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        model.fit(x, train[target].to_numpy(float), n_iter=200, group_shapes=groups)
    return lambda test: model.predict(encoder.transform(test.drop(columns=target)))


def films():
    header("ratings", "RMSE", "/ tuned ridge", "at most", "/ myFM", "time", "/ myFM's")
    for table, pair, limit in REAL:
        parts = list(splits(table.load()[[*pair, table.target]]))
        ours(parts[0][0], table.target)  # compiles, if it has to
        methods = ours, tuned_sparse_ridge, factorisation_machine
        errors, times = np.array([measure(own, parts, table.target) for own in methods]).T
        gain, cost = errors[0] / errors[1], times[0] / times[2]
        row(
            table.name,
            f"{errors[0]:.4f}",
            f"{gain:.3f}",
            f"{limit}" + " (missed)" * bool(gain > limit or cost > 1) if limit else "",
            f"{errors[0] / errors[2]:.3f}",
            seconds(times[0]),
            f"{cost:.2f}",
        )
    print()


def write_ratings(path, rows):
    """A hundred for each viewer and five hundred for each film, but a few have most of them."""
    random, y, codes, factors = np.random.default_rng(0), np.full(rows, 3.5), [], []
    for levels in (rows // 100, rows // 500):
        shares = random.lognormal(size=levels)
        codes.append(random.choice(levels, rows, p=shares / shares.sum()))
        factors.append(random.normal(0, (0.4 / RANK) ** 0.25, (RANK, levels)))
        y += random.normal(0, 0.4, levels)[codes[-1]]
    for viewers, items in zip(*factors, strict=True):
        y += viewers[codes[0]] * items[codes[1]]
    y = random.normal(y, NOISE).round(2)
    pl.DataFrame({"userId": codes[0], "movieId": codes[1], "rating": y}).write_csv(path)


def children_seconds():
    return os.times().children_user + os.times().children_system


def millions():
    titles = "--memory", "chosen", "RMSE / noise", "time", "a million", "CPU a million", "peak"
    header("synthetic ratings", *titles)
    with tempfile.TemporaryDirectory() as folder:
        path, model = Path(folder) / "ratings.csv", Path(folder) / "model"
        for rows in (10**6, 10**7):
            write_ratings(path, rows)
            for memory in ([], ["--memory", "2GB"]):
                start = children_seconds()
                summary, spent, peak = fit(path, model, *memory, target="rating")
                row(
                    f"{rows:,}",
                    *memory[1:] or [""],
                    summary["chosen"],
                    f"{summary['test']['rmse'] / NOISE:.3f}",
                    seconds(spent),
                    seconds(spent * 1e6 / rows),
                    seconds((children_seconds() - start) * 1e6 / rows),
                    f"{peak / 1e9:.2f} GB" + " (missed)" * (peak > 2e9),
                )
    print()


def main():
    for part in (millions, films):
        if wanted(part.__name__):
            part()
