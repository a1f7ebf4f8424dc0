"""The public `fit`, input checks included, against the fastest peers."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
from cvmatrix.cvmatrix import CVMatrix
from sklearn.linear_model import LinearRegression, RidgeCV, SGDRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearnex.linear_model import LinearRegression as IntelRegression
from timing import best_time, race, race_header, wanted

import foldfit
from foldfit import LinearRegressor, Polynomial, SearchCV

FOLDS = KFold(10, shuffle=True, random_state=0)
ALPHAS = np.logspace(-3, 5, 50)
LAYOUTS = {"": np.asarray, ", by columns": np.asfortranarray, ", in pandas": pd.DataFrame}


def problem(rows, columns):
    random = np.random.default_rng(rows + columns)
    x = random.normal(size=(rows, columns))
    return x, x @ random.normal(size=columns) + random.normal(size=rows)


def fit(x, y):
    return LinearRegressor().fit(x, y).coef_


def single_fit(rows, columns, peer, kind, target, layout=""):
    if not wanted(name := f"fit {rows:,} x {columns}{layout}"):
        return
    x, y = problem(rows, columns)
    x = LAYOUTS[layout](x)
    race(name, lambda: fit(x, y), {peer: lambda: kind().fit(x, y).coef_}, target)


def tested_by_hand(frame):
    """The main steps of `foldfit.fit`: a test, a cross-validation and a fit to every row."""
    x, y = frame.drop(columns="y"), frame["y"]
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, random_state=0)
    cross_val_score(LinearRegression(), x_train, y_train, cv=5)
    LinearRegression().fit(x_train, y_train).score(x_test, y_test)
    return LinearRegression().fit(x, y).coef_


def whole_fit():
    x, y = problem(2_000_000, 6)
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(y=y)
    for library, own in {"pandas": frame, "Polars": pl.from_pandas(frame)}.items():
        race(
            f"`foldfit.fit` of a line, 2,000,000 x 6 in {library}",
            lambda own=own: foldfit.fit(own, "y", alpha=0).coefficients()["estimate"][1:],
            {"scikit-learn, tested by hand": lambda: tested_by_hand(frame)},
            3,
        )


def by_cvmatrix(x, y):
    matrices, errors = CVMatrix(True, True, False, False, copy=False), []
    matrices.fit(x, y[:, None])
    for _, test in FOLDS.split(x):
        (gram, cross), (mean, _, level, _) = matrices.training_XTX_XTY(test)
        values, vectors = np.linalg.eigh(gram)
        slopes = vectors @ (vectors.T @ cross / (values[:, None] + ALPHAS))
        errors.append(np.mean(((x[test] - mean) @ slopes + level - y[test, None]) ** 2, axis=0))
    return -np.mean(errors, axis=0)


def penalties():
    x, y = problem(200_000, 100)

    def search(cv):
        return SearchCV(LinearRegressor(), {"alpha": ALPHAS}, cv).fit(x, y)

    race(
        "50 penalties by 10 folds, 200,000 x 100",
        lambda: search(10).cv_results_["mean_test_score"],
        {"cvmatrix": lambda: by_cvmatrix(x, y)},
        2,
    )
    race(
        "the same penalties against 3 single fits",
        lambda: search(10),
        {"3 foldfit fits": lambda: [fit(x, y) for _ in range(3)]},
        1,
        lambda *_: True,
    )
    race(
        "50 penalties by leave-one-out, 200,000 x 100",
        lambda: search("loo").best_score_,
        {"RidgeCV": lambda: RidgeCV(ALPHAS).fit(x, y).best_score_},
        15,
    )


def degrees(rows, columns, highest):
    x = np.random.default_rng(0).uniform(-1, 1, (rows, columns))
    y, tried = np.sin(3 * x.sum(axis=1)) + problem(rows, 1)[1], range(1, highest + 1)
    ours = SearchCV(LinearRegressor(Polynomial()), {"basis__degree": tried})
    theirs = GridSearchCV(
        make_pipeline(PolynomialFeatures(include_bias=False), LinearRegression()),
        {"polynomialfeatures__degree": tried},
        cv=FOLDS,
        scoring="neg_mean_squared_error",
        n_jobs=-1,
    )
    race(
        f"degrees 1..{highest} by 10 folds, {rows:,} x {columns}",
        lambda: ours.fit(x, y).cv_results_["mean_test_score"],
        {"GridSearchCV": lambda: theirs.fit(x, y).cv_results_["mean_test_score"]},
        30,
    )


def descent():
    x, y = problem(1_000_000, 50)
    unit = StandardScaler().fit_transform(x)

    def loss(model):
        return np.mean((model.predict(unit) - y) ** 2)

    least = loss(LinearRegressor().fit(unit, y))
    # One averaged pass is the quickest setting of the peer that gets there.
    theirs = SGDRegressor(penalty=None, average=True, max_iter=1, tol=None, random_state=0)
    race(
        "sgd to within 0.1%, 1,000,000 x 50",
        lambda: LinearRegressor(solver="sgd").fit(unit, y),
        {"SGDRegressor": lambda: theirs.fit(unit, y)},
        2,
        lambda *models: all(loss(model) <= 1.001 * least for model in models),
    )


def layouts():
    x, y = problem(1_000_000, 50)
    forms = {
        "row-major": x,
        "column-major": np.asfortranarray(x),
        "float32": x.astype(np.float32),
        "pandas": pd.DataFrame(x),
        "pandas, a block for each column": pd.concat([pd.Series(c.copy()) for c in x.T], axis=1),
    }
    times = {name: best_time(lambda form=form: fit(form, y))[1] for name, form in forms.items()}
    tracemalloc.start()
    fit(x, y)
    extra = tracemalloc.get_traced_memory()[1] / x.nbytes
    tracemalloc.stop()
    costs = "; ".join(f"{name} {spent / min(times.values()):.2f}" for name, spent in times.items())
    print(f"\nCost by layout at 1,000,000 x 50: {costs}. Extra memory: {extra:.1%} of the input.")


def main():
    race_header()
    single_fit(1_000_000, 50, "scikit-learn", LinearRegression, 8)
    for rows, columns, target in ((1_000_000, 50, 2), (100_000, 500, 1.4)):
        single_fit(rows, columns, "scikit-learn-intelex", IntelRegression, target)
    narrow = [(6, ""), *((12, layout) for layout in LAYOUTS), (30, "")]
    for columns, layout in narrow:
        single_fit(2_000_000, columns, "scikit-learn-intelex", IntelRegression, 2.2, layout)
    whole_fit()
    x, y = problem(200, 5)
    race(
        "fit and predict 200 x 5",
        lambda: LinearRegressor().fit(x, y).predict(x),
        {"scikit-learn": lambda: LinearRegression().fit(x, y).predict(x)},
        2,
    )
    penalties()
    degrees(200_000, 1, 10)
    degrees(50_000, 5, 4)
    descent()
    if wanted("layouts"):
        layouts()
