"""Shapes far from the usual: fit and predict beside scikit-learn, and reading beside pandas."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import normalize
from timing import race, race_header, wanted

from foldfit import KNNRegressor, LinearRegressor, SearchCV, read_table

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape)


def one_hot(rows, *levels):
    def column(count):
        codes = (count * random.random(rows) ** 2).astype(int)
        return sparse.csr_array((np.ones(rows), (np.arange(rows), codes)), shape=(rows, count))

    return sparse.hstack([column(count) for count in levels], format="csr")


def documents(rows, words, length):
    """Word counts, in which a few words are common and most are rare."""
    cells = np.repeat(np.arange(rows), length), (words ** random.random(rows * length)).astype(int)
    return normalize(sparse.csr_array((np.ones(rows * length), cells), shape=(rows, words)))


def nearly_collinear(rows, columns):
    x = normal(rows, columns)
    x[:, 1] = x[:, 0] + 1e-3 * x[:, 1]
    return x


def versus(name, ours, theirs, make, targets=(), within=1e-7):
    """`within` is how far predictions may differ, as an RMS share of the targets' spread."""
    if not wanted(name):
        return
    x = make()
    y, queries = normal(x.shape[0], *targets), x[:2000]
    race(
        name,
        lambda: ours.fit(x, y).predict(queries),
        {type(theirs).__name__: lambda: theirs.fit(x, y).predict(queries)},
        1,
        lambda a, b: np.sqrt(np.mean((a - b) ** 2)) <= within,
    )


def least_squares():
    ridge, plain = (LinearRegressor(alpha=1), Ridge()), (LinearRegressor(), LinearRegression())
    versus("least squares, 500 x 5,000", *plain, lambda: normal(500, 5000))
    versus("least squares, 200 x 5 in pandas", *plain, lambda: pd.DataFrame(normal(200, 5)))
    versus(
        "least squares, 200,000 x 50 dummies", *plain, lambda: one_hot(200_000, 20, 30).toarray()
    )
    versus("ridge, 2,000 x 25", *ridge, lambda: normal(2000, 25))
    versus("ridge, 2,000 x 1,900", *ridge, lambda: normal(2000, 1900))
    versus("ridge, 2,000 x 10,000", *ridge, lambda: normal(2000, 10_000))
    versus("ridge, 300,000 x 30 nearly collinear", *ridge, lambda: nearly_collinear(300_000, 30))
    versus("ridge, 2,000 x 20 with 2,000 targets", *ridge, lambda: normal(2000, 20), (2000,))
    automatic = LinearRegressor(alpha="auto"), RidgeCV(np.logspace(-3, 7, 50))
    versus("automatic penalty, 300 x 3,000", *automatic, lambda: normal(300, 3000), within=0.2)

    for name, make in {
        "100,000 x 9,600 one-hot": lambda: one_hot(100_000, 600, 9000),
        "100,000 x 5,000": lambda: sparse.random_array(
            (100_000, 5000), density=0.002, format="csr", rng=random
        ),
        "10,000 x 100,000 words": lambda: documents(10_000, 100_000, 100),
    }.items():
        versus(f"sparse ridge, {name}, to its 4 digits", *ridge, make, within=0.02)
        versus(f"sparse ridge, {name}, both to 12", ridge[0], Ridge(tol=1e-12), make)
    versus("sparse ridge, 1,000 x 1,400", *ridge, lambda: documents(1000, 1400, 30), within=0.02)
    versus(
        "sparse least squares, 50,000 x 165 dummies",
        *plain,
        lambda: one_hot(50_000, 5, 10, 50, 100),
        within=1e-3,
    )


def neighbours():
    pair = KNNRegressor(10, scale=None), KNeighborsRegressor(10, n_jobs=os.cpu_count())
    for name, make in {
        "2,000 x 10": lambda: normal(2000, 10),
        "20,000 x 784": lambda: normal(20_000, 784),
        "500 x 5,000": lambda: normal(500, 5000),
        "1,000,000 x 2 sorted": lambda: np.sort(normal(10**6, 2), axis=0),
        "200,000 x 5 skewed": lambda: np.exp(4 * normal(200_000, 5)),
    }.items():
        versus(f"10 neighbours, {name}", *pair, make)
    # scikit-learn picks among tied rows, where foldfit averages them all.
    for name, make in {
        "200,000 x 12 binary": lambda: random.integers(0, 2, (200_000, 12)).astype(float),
        "50,000 x 120 one-hot": lambda: one_hot(50_000, 40, 40, 40).toarray(),
    }.items():
        versus(f"10 neighbours, {name}", *pair, make, within=0.4)


def reading(path):
    rows = 10**6
    moments = pl.Series(random.integers(15 * 10**8, 17 * 10**8, rows) * 10**6).cast(pl.Datetime)
    numbers = pl.DataFrame({name: normal(rows).round(3) for name in "aby"})
    table = numbers.with_columns(town=random.choice(["Zürich", "Oslo"], rows))
    timed, dated = table.with_columns(t=moments), {"parse_dates": ["t"]}
    wide = pl.DataFrame(normal(200, 5000).round(3), orient="row").rename({"column_0": "y"})
    for name, (text, options) in {
        "plain": (table.write_csv(), {}),
        "decimal commas": (
            table.write_csv(separator=";", decimal_comma=True),
            {"sep": ";", "decimal": ","},
        ),
        "aligned": (numbers.write_csv().replace(",", "   "), {"sep": r"\s+"}),
        "ISO times": (timed.write_csv(datetime_format="%F %T"), dated),
        "American times": (timed.write_csv(datetime_format="%m/%d/%Y %R"), dated),
        "200 x 5,000": (wide.write_csv(), {}),
    }.items():
        path.write_text(text, "utf-8")
        race(
            f"reading {len(text) / 1e6:.0f} MB, {name}",
            lambda: read_table(path)["y"].to_numpy(),
            {"pandas": lambda options=options: pd.read_csv(path, **options)["y"].to_numpy()},
            1,
        )


def main():
    race_header()
    least_squares()
    neighbours()
    search = Ridge(), {"alpha": [0.1, 1, 10]}
    settings = {"cv": KFold(5), "scoring": "neg_mean_squared_error"}
    both = SearchCV(*search, **settings), GridSearchCV(*search, **settings)
    versus("a search over scikit-learn's own `Ridge`, 500 x 5", *both, lambda: normal(500, 5))
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder, "table.csv"))
