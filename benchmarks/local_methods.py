"""Neighbours and kernels, fit and predict together, against the fastest peers."""

import contextlib
import io
import os
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pandas as pd
from pykdtree.kdtree import KDTree
from real_tables import DATA
from scipy.spatial import cKDTree
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearnex.neighbors import KNeighborsRegressor as IntelNeighbours
from threadpoolctl import threadpool_limits
from timing import close, race, race_header, wanted

from foldfit import KernelRegressor, KNNRegressor, SearchCV

FOLDS = KFold(10, shuffle=True, random_state=0)


def points(kind, rows, columns):
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, columns))
    if kind == "clustered":
        x = x * 0.3 + 3 * random.normal(size=(50, columns))[random.integers(50, size=rows)]
    elif kind == "flights":
        x = pd.read_csv(DATA / "real" / "flights.csv.gz").select_dtypes("number").dropna()
        x = random.permutation(x.drop(columns="year").to_numpy()[:, :columns])[:rows]
        x = np.ascontiguousarray((x - x.mean(axis=0)) / x.std(axis=0))
    return x, np.sin(x[:, 0]) + 0.3 * random.normal(size=rows)


def where_untied(x, y, queries):
    """Checks 300 queries against brute force, but for near ties, which peers break their own way.

    foldfit must match on all. A peer need not: intelex misses some neighbours among repeated rows.
    """
    distances = np.array([np.linalg.norm(x - query, axis=1) for query in queries[:300]])
    nearest = np.argpartition(distances, (9, 10), axis=1)[:, :11]
    last, beyond = np.take_along_axis(distances, nearest[:, 9:], axis=1).T
    untied = np.flatnonzero(beyond > last * 1.001 + 1e-4)
    exact = y[nearest[untied, :10]].mean(axis=1)
    return lambda ours, theirs: (
        close(ours[untied], exact) and np.isclose(theirs[untied], exact).mean() > 0.8
    )


def neighbours(kind, rows, columns, count, target, only_scikit_learn=False):
    name = f"10 neighbours, {rows:,} x {columns} {kind}, {count:,} queries"
    if not wanted(name):
        return
    x, y = points(kind, rows + count, columns)
    x, y, queries = x[:rows], y[:rows], x[rows:]

    def by_faiss():
        index = faiss.IndexFlatL2(columns)
        index.add(x.astype(np.float32))
        return y[index.search(queries.astype(np.float32), 10)[1]].mean(axis=1)

    peers = {"scikit-learn-intelex": lambda: IntelNeighbours(10).fit(x, y).predict(queries)}
    # Each kind of peer is left out where it is tens of times behind the other.
    if columns <= 8 or (columns <= 16 and kind != "normal"):
        peers["pykdtree"] = lambda: y[KDTree(x).query(queries, 10)[1]].mean(axis=1)
        peers["cKDTree"] = lambda: y[
            cKDTree(x, balanced_tree=False).query(queries, 10, workers=-1)[1]
        ].mean(axis=1)
    if columns >= 8:
        peers["faiss"] = by_faiss
    if only_scikit_learn:
        peers = {
            "scikit-learn": lambda: KNeighborsRegressor(10, n_jobs=-1).fit(x, y).predict(queries)
        }
    race(
        name,
        lambda: KNNRegressor(10, scale=None).fit(x, y).predict(queries),
        peers,
        target,
        where_untied(x, y, queries),
    )


def choosing_k(rows, peer, target):
    (x, y), grid = points("normal", rows, 6), {"n_neighbors": range(1, 51)}

    def by_lists():
        errors = []
        for train, test in FOLDS.split(x):
            found = y[train][KDTree(x[train]).query(x[test], 50)[1]]
            errors.append(
                np.mean((found.cumsum(axis=1) / np.arange(1, 51) - y[test, None]) ** 2, axis=0)
            )
        return -np.mean(errors, axis=0)

    def by_refits():
        search = GridSearchCV(
            KNeighborsRegressor(), grid, cv=FOLDS, scoring="neg_mean_squared_error", n_jobs=-1
        )
        return search.fit(x, y).cv_results_["mean_test_score"]

    race(
        f"k of 1..50 by 10 folds, {rows:,} x 6",
        lambda: SearchCV(KNNRegressor(scale=None), grid).fit(x, y).cv_results_["mean_test_score"],
        {peer: by_lists if peer == "pykdtree" else by_refits},
        target,
    )


def gaussian(bandwidth):
    x, y = points("normal", 54_000, 5)
    x, y, queries = x[:50_000], y[:50_000], x[50_000:]

    def by_numpy(threads):
        scaled, values = x / bandwidth, np.column_stack([y, np.ones(len(y))])
        halves = -0.5 * (scaled**2).sum(axis=1)

        def chunk(some):
            own, sums = -0.5 * (some**2).sum(axis=1, keepdims=True), 0
            for start in range(0, len(x), 1024):
                weights = some @ scaled[start : start + 1024].T
                weights += halves[start : start + 1024]
                weights += own
                sums += np.exp(weights, out=weights) @ values[start : start + 1024]
            return sums[:, 0] / sums[:, 1]

        with ThreadPoolExecutor(threads) as pool, threadpool_limits(os.cpu_count() // threads):
            return np.concatenate(list(pool.map(chunk, np.array_split(queries / bandwidth, 64))))

    for peer, threads in (("NumPy, BLAS threads", 1), ("NumPy, a thread per core", os.cpu_count())):
        race(
            f"Gaussian kernel of width {bandwidth}, 50,000 x 5, 4,000 queries",
            lambda: KernelRegressor(bandwidth).fit(x, y).predict(queries),
            {peer: lambda threads=threads: by_numpy(threads)},
            8,
        )


def bandwidths():
    from kernelsmooth import KernelRegression

    x, y = points("normal", 2000, 4)
    y += x[:, 1] ** 2 / 2

    def error(widths):
        weights = np.exp(-0.5 * (((x[:, None] - x) / widths) ** 2).sum(axis=2)) + 1e-300
        np.fill_diagonal(weights, 0)
        return np.mean((weights @ y / weights.sum(axis=1) - y) ** 2)

    def theirs():
        (model := KernelRegression(diag_cov=True)).fit(x, y)
        return model.bandwidth * x.std(axis=0)

    race(
        "automatic bandwidths, 2,000 x 4",
        lambda: KernelRegressor().fit(x, y).bandwidth_,
        {"kernelsmooth": theirs},
        5,
        lambda ours, other: error(ours) <= error(other) * (1 + 1e-5),
    )


def one_column():
    with contextlib.redirect_stdout(io.StringIO()):
        from fastlpr import cv_fastlpr

    (x, y), widths = points("normal", 200_000, 1), np.geomspace(0.01, 1, 20)
    truth = np.sin(x[:, 0])
    race(
        "20 bandwidths, 200,000 x 1",
        lambda: SearchCV(KernelRegressor(), {"bandwidth": widths}, "loo").fit(x, y).predict(x),
        {"fastlpr": lambda: np.ravel(cv_fastlpr(x, y, widths[:, None]).yhat)},
        20,
        lambda ours, theirs: np.std(ours - truth) <= 1.2 * np.std(theirs - truth),
    )


def main():
    race_header()
    neighbours("normal", 200_000, 8, 20_000, 5, only_scikit_learn=True)
    for kind in ("normal", "clustered"):
        neighbours(kind, 1_000_000, 3, 200_000, 3)
        neighbours(kind, 200_000, 8, 20_000, 3)
        neighbours(kind, 100_000, 16, 10_000, 2.5)
        neighbours(kind, 100_000, 64, 10_000, 1.6)
    if DATA.is_dir():
        neighbours("flights", 200_000, 8, 20_000, 3)
        neighbours("flights", 100_000, 13, 10_000, 2.5)
    choosing_k(20_000, "GridSearchCV", 50)
    choosing_k(50_000, "pykdtree", 2.5)
    gaussian(0.2)
    gaussian(0.5)
    bandwidths()
    one_column()
    x, y = points("normal", 100_001, 8)
    ours, theirs = (
        model.fit(x[1:], y[1:]) for model in (KNNRegressor(10, scale=None), KNeighborsRegressor(10))
    )
    race(
        "one query against 100,000 x 8",
        lambda: ours.predict(x[:1]),
        {"scikit-learn": lambda: theirs.predict(x[:1])},
        3,
    )
