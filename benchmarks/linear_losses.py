"""Other losses and the lasso, through the public `fit`, against the fastest peers."""

import numpy as np
import skglm
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import HuberRegressor, LassoCV, PoissonRegressor
from sklearn.model_selection import KFold
from timing import close, race, race_header, wanted

from foldfit import LinearRegressor, SearchCV

FOLDS = KFold(10, shuffle=True, random_state=0)


def problem(rows, columns, used):
    """Columns that share a fifth of their variance, and a signal of variance about 1."""
    random = np.random.default_rng(rows + columns)
    x = random.normal(size=(rows, columns))
    x += 0.5 * random.normal(size=(rows, 1))
    return x, x[:, :used] @ random.normal(size=used) / np.sqrt(used), random


def coefficients(model):
    return np.append(model.intercept_, model.coef_)


def poisson(name):
    x, signal, random = problem(1_000_000, 30, 30)
    y = random.poisson(np.exp(0.5 * signal)).astype(float)
    peers = {
        "scikit-learn's lbfgs": PoissonRegressor(alpha=0),
        "scikit-learn's newton-cholesky": PoissonRegressor(alpha=0, solver="newton-cholesky"),
        "glum": GeneralizedLinearRegressor(family="poisson", alpha=0),
    }
    race(
        name,
        lambda: coefficients(LinearRegressor(loss="poisson").fit(x, y)),
        {peer: lambda own=own: coefficients(own.fit(x, y)) for peer, own in peers.items()},
        4,
        lambda ours, theirs: close(ours, theirs, 1e-3),  # the peers stop at their default tolerance
    )


def quantile(name):
    x, signal, random = problem(200_000, 20, 20)
    y, design = signal + random.standard_t(3, len(x)), sm.add_constant(x)

    def pinball(found):
        errors = y - design @ found
        return errors @ (0.9 - (errors < 0))

    race(
        name,
        lambda: coefficients(LinearRegressor(loss="quantile:0.9").fit(x, y)),
        {"QuantReg": lambda: sm.QuantReg(y, design).fit(0.9).params},
        20,
        lambda ours, theirs: 1 - 1e-5 < pinball(ours) / pinball(theirs) < 1 + 1e-9,
    )


def huber(name):
    x, signal, random = problem(200_000, 20, 20)
    y = signal + random.standard_t(3, len(x))
    race(
        name,
        lambda: coefficients(LinearRegressor(loss="huber").fit(x, y)),
        {"HuberRegressor": lambda: coefficients(HuberRegressor(alpha=0).fit(x, y))},
        5,
        lambda ours, theirs: close(ours, theirs, 5e-3),  # it estimates the scale in another way
    )


def lasso(name, rows, columns, target):
    """Each side's errors by penalty, and its refit at the best one."""
    x, signal, random = problem(rows, columns, 20)
    y, wide = signal + random.normal(size=rows), columns > rows
    largest = np.abs((y - y.mean()) @ x).max() / rows
    alphas = largest * np.geomspace(1, 1e-2 if wide else 1e-3, 100)

    def ours():
        grid = {"alpha": 2 * (0.9 * rows) * alphas}  # the same penalties on a fold's training rows
        search = SearchCV(LinearRegressor(l1_ratio=1), grid, 10).fit(x, y)
        return -search.cv_results_["mean_test_score"]

    def by_skglm():
        errors = []
        for train, test in FOLDS.split(x):
            mean, level = x[train].mean(axis=0), y[train].mean()
            centred = np.asfortranarray(x[train] - mean)
            slopes = skglm.Lasso(fit_intercept=False).path(centred, y[train] - level, alphas)[1]
            errors.append(np.mean(((x[test] - mean) @ slopes + level - y[test, None]) ** 2, axis=0))
        errors = np.mean(errors, axis=0)
        skglm.Lasso(alphas[errors.argmin()]).fit(x, y)
        return errors

    def by_scikit_learn(jobs):
        return LassoCV(alphas=alphas, cv=FOLDS, n_jobs=jobs).fit(x, y).mse_path_.mean(axis=1)

    peers = {
        "LassoCV": lambda: by_scikit_learn(None),
        "LassoCV, folds in parallel": lambda: by_scikit_learn(-1),
    }
    if wide:
        peers["skglm"] = by_skglm
    race(name, ours, peers, target, lambda ours, theirs: close(ours, theirs, 5e-3))


def main():
    race_header()
    for name, work, *arguments in [
        ("Poisson, 1,000,000 x 30", poisson),
        ("the 0.9 quantile, 200,000 x 20", quantile),
        ("Huber, 200,000 x 20", huber),
        ("lasso, 100 penalties by 10 folds, 200,000 x 100", lasso, 200_000, 100, 25),
        ("lasso, 100 penalties by 10 folds, 500 x 10,000", lasso, 500, 10_000, 2),
    ]:
        if wanted(name):
            work(name, *arguments)


if __name__ == "__main__":
    main()
