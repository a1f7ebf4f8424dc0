"""Every grid point is compared with its own plain refit, which GridSearchCV makes."""

import numpy as np
import pandas as pd
import pytest
from reference.linear import exact_ridge
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, max_error, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ParameterGrid,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from foldfit import (
    FoldfitWarning,
    Fourier,
    InputError,
    KernelRegressor,
    KNNRegressor,
    LinearRegressor,
    Polynomial,
    RadialBasis,
    SearchCV,
    Spline,
)

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
MSE = "neg_mean_squared_error"
SEARCHES = {
    "ridge": (LinearRegressor(), {"alpha": [0, 1e-6, 1, 300], "fit_intercept": [True, False]}),
    "degree": (LinearRegressor(Polynomial()), {"basis__degree": [3, 0, 1, 2]}),
    "knn": (
        KNNRegressor(scale=None),
        {"n_neighbors": [9, 1, 4], "weights": ["uniform", "distance", "gaussian"]},
    ),
    "planes": (
        KNNRegressor(degree=1, scale=[1, 0.01]),
        [{"n_neighbors": [3, 12]}, {"metric": ["manhattan"]}],
    ),
    "kernel": (
        KernelRegressor(),
        {"bandwidth": [30.0, 2, [0.4, 90], [0.8, 180]], "kernel": ["gaussian", "tricube"]},
    ),
    "local linear": (KernelRegressor(degree=1), {"bandwidth": [[1, 100], [3, 300]]}),
    "pipeline": (
        Pipeline([("scale", StandardScaler()), ("knn", KNNRegressor(scale=None))]),
        {"scale__with_std": [True, False], "knn__n_neighbors": [2, 7]},
    ),
    "foreign": (Ridge(), {"alpha": [0.1, 10]}),
}
PENALTIES = {"alpha": [0, 0.5, 20]}
DEGREES = {"basis__degree": [1, 3]}
# Each of these learns something from X, or has no shortcut to leave-one-out.
REFITTED = {
    "lasso": (LinearRegressor(l1_ratio=1.0), PENALTIES),
    "elastic net": (LinearRegressor(Polynomial(), l1_ratio=0.5), PENALTIES | DEGREES),
    "poisson": (LinearRegressor(Polynomial(), loss="poisson"), PENALTIES),
    "quantile": (LinearRegressor(loss="quantile:0.7", l1_ratio=1.0), {"alpha": [0.1, 3]}),
    "huber": (LinearRegressor(loss="huber"), {"alpha": [0.1, 3]}),
    "polynomial": (LinearRegressor(Polynomial()), PENALTIES | DEGREES),
    "powers": (LinearRegressor(Polynomial(interactions=False)), PENALTIES | DEGREES),
    "origin": (LinearRegressor(Polynomial(), fit_intercept=False), PENALTIES),
    "spline": (LinearRegressor(Spline(4)), PENALTIES | DEGREES),
    "radial": (LinearRegressor(RadialBasis(12)), PENALTIES),
    "waves": (LinearRegressor(Fourier(1)), PENALTIES | {"basis__period": [None, 7]}),
    "function": (LinearRegressor(np.tanh), PENALTIES),
    "standardised": (
        KNNRegressor(weights="distance"),
        {"n_neighbors": [1, 6], "metric": ["euclidean", "manhattan", "cosine"], "degree": [0, 1]},
    ),
}


@pytest.fixture
def table(rng):
    x = np.round(rng.normal(size=(70, 2)), 1) * [1, 100]
    x[60:] = x[:10]
    return x, np.sin(2 * x[:, 0]) + x[:, 1] / 100 + 0.2 * rng.normal(size=70)


def assert_same_scores(ours, theirs, **tolerance):
    names = [name for name in theirs.cv_results_ if "_test_" in name or "_train_" in name]
    for name in (name for name in names if not name.startswith("rank")):
        np.testing.assert_allclose(
            ours.cv_results_[name], theirs.cv_results_[name], **tolerance or {"rtol": 1e-8}
        )
    assert set(ours.cv_results_) == set(theirs.cv_results_)


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize(
    "cv", [4, GroupKFold(3), TimeSeriesSplit(3), ShuffleSplit(2, random_state=1)], ids=str
)
def test_scores_equal_plain_refits(table, name, cv):
    (estimator, grid), groups = SEARCHES[name], np.arange(70) % 7
    splits = list((KFold(4, shuffle=True, random_state=0) if cv == 4 else cv).split(*table, groups))
    ours = SearchCV(estimator, grid, cv, return_train_score=True).fit(*table, groups=groups)
    theirs = GridSearchCV(estimator, grid, cv=splits, scoring=MSE, return_train_score=True).fit(
        *table
    )
    assert_same_scores(ours, theirs, rtol=1e-8, atol=1e-11)
    assert ours.best_params_ == theirs.best_params_
    assert ours.predict(table[0]) == pytest.approx(theirs.predict(table[0]))


@pytest.mark.parametrize("name", SEARCHES)
def test_leave_one_out_pools_real_refits(table, name):
    estimator, grid = SEARCHES[name]
    search = SearchCV(estimator, grid, "loo", "r2").fit(*table)
    expected = [
        r2_score(
            table[1], cross_val_predict(clone(estimator).set_params(**p), *table, cv=LeaveOneOut())
        )
        for p in ParameterGrid(grid)
    ]
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected, rel=1e-8)
    assert "split0_test_score" not in search.cv_results_


@pytest.mark.parametrize("name", ["ridge", "knn", "kernel", "foreign"])
@pytest.mark.parametrize("cv", [3, "loo"])
def test_weights_count_in_fitting_and_scoring(table, rng, name, cv):
    (x, y), (estimator, grid), weights = table, SEARCHES[name], rng.integers(0, 4, 70)
    splitter = KFold(3, shuffle=True, random_state=0) if cv == 3 else LeaveOneOut()
    expected = []
    for settings in ParameterGrid(grid):
        model, splits = clone(estimator).set_params(**settings), list(splitter.split(x))
        errors = cross_val_predict(model, x, y, cv=splits, params={"sample_weight": weights}) - y
        parts = [test for _, test in splits] if cv == 3 else [slice(None)]
        expected.append(-np.mean([np.average(errors[p] ** 2, weights=weights[p]) for p in parts]))
    found = SearchCV(estimator, grid, cv).fit(x, y, sample_weight=weights)
    assert found.cv_results_["mean_test_score"] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "r2",
        "neg_root_mean_squared_error",
        "neg_mean_absolute_error",
        make_scorer(max_error, greater_is_better=False),
        lambda model, x, y: -abs(model.coef_[0]),
        {"a": "r2", "b": "neg_median_absolute_error"},
    ],
)
def test_scorers(table, scoring):
    x, y = pd.DataFrame(table[0], columns=["a", "b"]), pd.Series(table[1])
    options = {
        "cv": KFold(3),
        "scoring": scoring,
        "refit": "b" if isinstance(scoring, dict) else True,
    }
    ours, theirs = (
        kind(LinearRegressor(), {"alpha": [0.1, 30]}, **options).fit(x, y)
        for kind in (SearchCV, GridSearchCV)
    )
    assert_same_scores(ours, theirs)
    assert ours.score(x, y) == pytest.approx(theirs.score(x, y))
    assert list(ours.feature_names_in_) == ["a", "b"]


@pytest.mark.parametrize("hazard", ["outlier", "lone category", "noiseless", "wide", "redundant"])
@pytest.mark.parametrize("cv", [5, "loo"])
def test_shortcuts_survive_hard_tables(rng, hazard, cv):
    x = rng.normal(size=(40, 60 if hazard == "wide" else 4))
    y = x[:, :4] @ [1, 2, 3, 4] + rng.normal(size=40) * (1e-6 if hazard == "noiseless" else 1)
    if hazard == "outlier":
        x[3, 1] = 1e8
    elif hazard == "lone category":
        x[:, 2] = np.arange(40) == 7
    elif hazard == "redundant":
        x[:, 3] = x[:, 0] - x[:, 1]
    alphas, splitter = (
        [0, 1e-8, 2.0],
        KFold(5, shuffle=True, random_state=0) if cv == 5 else LeaveOneOut(),
    )
    ours = SearchCV(LinearRegressor(), {"alpha": alphas}, cv).fit(x, y)
    theirs = GridSearchCV(LinearRegressor(), {"alpha": alphas}, cv=splitter, scoring=MSE).fit(x, y)
    assert ours.cv_results_["mean_test_score"] == pytest.approx(
        theirs.cv_results_["mean_test_score"], rel=1e-8, abs=1e-20
    )


def test_leave_one_out_with_bad_scaling(rng):
    year = np.arange(1990.0, 2026)
    x, y = np.column_stack([year, year**2, year**3]), (year - 2008) ** 3 / 100 + rng.normal(size=36)
    errors = []
    for row in range(36):
        constant, slopes = exact_ridge(np.delete(x, row, 0), np.delete(y, row), 1e-9)
        errors.append(
            float(constant + sum(s * int(v) for s, v in zip(slopes, x[row], strict=True))) - y[row]
        )
    search = SearchCV(LinearRegressor(), {"alpha": [1e-9, 1.0]}, "loo").fit(x, y)
    assert -search.cv_results_["mean_test_score"][0] == pytest.approx(
        np.mean(np.square(errors)), rel=1e-8
    )


@pytest.mark.parametrize("cv", [4, "loo"])
@pytest.mark.parametrize("name", [name for name in SEARCHES if name != "foreign"])
def test_our_estimators_take_a_path(table, monkeypatch, name, cv):
    """Equal scores would not show it, since a path that fails falls back on refits."""
    monkeypatch.delattr("foldfit.estimators.scoring.Scoring.by_refits")
    if (name, cv) == ("pipeline", "loo"):
        table = [own[:20] for own in table]  # its scaler is refitted for every row
    search = SearchCV(*SEARCHES[name], cv).fit(*table)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def assert_paths_equal_refits(monkeypatch, estimator, grid, cv, x, y, weights=None, rtol=1e-8):
    splitter = LeaveOneOut() if cv == "loo" else KFold(cv, shuffle=True, random_state=0)
    splits, expected = list(splitter.split(x)), []
    weights = np.ones(len(y)) if weights is None else weights
    for settings in ParameterGrid(grid):
        model, squares = clone(estimator).set_params(**settings), np.empty(len(y))
        for train, test in splits:
            found = model.fit(x[train], y[train], weights[train]).predict(x[test])
            squares[test] = (found - y[test]) ** 2
        parts = [slice(None)] if cv == "loo" else [test for _, test in splits]
        expected.append(-np.mean([np.average(squares[p], weights=weights[p]) for p in parts]))
    monkeypatch.delattr("foldfit.estimators.scoring.Scoring.by_refits")
    search = SearchCV(estimator, grid, cv).fit(x, y, weights)
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected, rel=rtol)
    best = clone(estimator).set_params(**search.best_params_).fit(x, y, weights)
    assert search.predict(x) == pytest.approx(best.predict(x))


@pytest.mark.parametrize("name", REFITTED)
@pytest.mark.parametrize(("cv", "count"), [(4, 120), ("loo", 18)])
def test_a_path_learns_nothing_from_test_rows(rng, monkeypatch, name, cv, count):
    x = rng.normal(size=(count, 2)) * [1, 3]
    y, weights = np.exp(np.sin(x[:, 0]) + 0.3 * rng.normal(size=count)), rng.uniform(1, 2, count)
    rtol = 1e-6 if name == "huber" else 1e-8
    assert_paths_equal_refits(monkeypatch, *REFITTED[name], cv, x, y, weights, rtol)


@pytest.mark.parametrize("hazard", ["outlier", "lone value", "two values"])
@pytest.mark.parametrize(("cv", "alphas"), [(5, [0, 1]), ("loo", [0]), ("loo", [1])])
def test_shared_polynomials_survive_hard_tables(rng, monkeypatch, hazard, cv, alphas):
    x, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    x[:, 1] = x[:, 1] if hazard == "outlier" else x[:, 1] > 0
    x[7, 1] = {"outlier": 1e5, "lone value": 3, "two values": 1}[hazard]
    model = LinearRegressor(Polynomial())
    assert_paths_equal_refits(monkeypatch, model, {"alpha": alphas}, cv, x, y)


@pytest.mark.parametrize("hazard", ["ties", "outlier", "lone value"])
def test_neighbours_are_standardised_without_the_row_left_out(rng, monkeypatch, hazard):
    x, y = np.round(rng.normal(size=(150, 3)) * 2), rng.normal(size=150)
    if hazard != "ties":
        x[:, 2] = np.where(np.arange(150) == 7, 1e9, x[:, 2] * (hazard == "outlier"))
    assert_paths_equal_refits(monkeypatch, KNNRegressor(), {"n_neighbors": [2, 9]}, "loo", x, y)


def test_a_setting_with_no_optimum_fails_alone():
    x, y = np.arange(12.0)[:, None] % 2, np.arange(12) * (np.arange(12) % 2)
    with pytest.warns(FitFailedWarning, match="no finite optimum"):
        search = SearchCV(LinearRegressor(loss="poisson"), {"alpha": [0, 1]}, 3).fit(x, y)
    assert search.best_params_ == {"alpha": 1}


def test_a_sorted_file_is_shuffled():
    x = np.linspace(0, 10, 200)[:, None]
    assert (
        SearchCV(KNNRegressor(), {"n_neighbors": [2]}, 5, "r2").fit(x, x[:, 0] ** 2).best_score_
        > 0.99
    )


@pytest.mark.parametrize("cv", [10, "loo"])
def test_one_standard_error_prefers_the_simpler(rng, cv):
    x = rng.uniform(-1, 1, (100, 1))
    y = x[:, 0] ** 2 + 0.05 * x[:, 0] ** 3 + 0.1 * rng.normal(size=100)
    grid = {"basis__degree": [6, 5, 4, 3, 2, 1], "alpha": [0, 0.1, 1e4]}
    search = SearchCV(LinearRegressor(Polynomial()), grid, cv, rule="one_se").fit(x, y)
    assert search.best_params_ == {"basis__degree": 2, "alpha": 0.1}


def test_a_win_at_the_edge_warns(rng):
    x = rng.normal(size=(80, 3)) * 1e-3
    with pytest.warns(FoldfitWarning, match="edge of the grid. A smaller"):
        SearchCV(LinearRegressor(), {"alpha": [0.1, 1, 10]}).fit(x, x.sum(axis=1))


def test_a_failing_point_scores_nan(table):
    with pytest.warns(FitFailedWarning, match="neighbours were asked for"):
        search = SearchCV(KNNRegressor(), {"n_neighbors": [500, 3]}, 3).fit(*table)
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("grid", "cv", "constant", "message"),
    [
        ({}, 3, False, "empty"),
        ({"alpha": []}, 3, False, "empty"),
        ({"alpha": [1]}, 71, False, "71 folds need"),
        ({"alpha": [1]}, 3, True, "constant"),
    ],
)
def test_impossible_searches_are_named(table, grid, cv, constant, message):
    with pytest.raises(InputError, match=message):
        SearchCV(LinearRegressor(), grid, cv).fit(table[0], table[1] * (not constant))


def test_a_classifier_keeps_its_methods_and_is_not_scored_as_a_regressor(rng):
    x = rng.normal(size=(40, 2))
    settings = LogisticRegression(), {"C": [0.1, 1]}
    search = SearchCV(*settings, cv=3, scoring="accuracy").fit(x, x[:, 0] > 0)
    assert search.predict_proba(x).shape == (40, len(search.classes_))
    with pytest.raises(InputError, match="name a scoring"):
        SearchCV(*settings, cv="loo", scoring=None).fit(x, x[:, 0] > 0)


def test_a_scorer_that_takes_no_weights_says_so(rng):
    x, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    search = SearchCV(LinearRegressor(), {"alpha": [0.1, 1]}, 3, "neg_max_error")
    with pytest.warns(FoldfitWarning, match="not weighted"):
        assert search.fit(x, y, np.ones(40)).best_score_ < 0


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alphas", [[0, 1e-9, 1], [1e-7, 1], [0], [1e-8]])
@pytest.mark.parametrize("far", [1, 1e5])
def test_leaving_out_the_only_row_of_a_level_equals_a_refit(rng, intercept, alphas, far):
    x = np.hstack(
        [
            np.eye(9)[np.minimum(np.arange(40), 8), : 9 - (len(alphas) == 1)],
            rng.normal(size=(40, 2)),
        ]
    )
    x[20, -1] = far  # a row that is merely far from the rest must still be refitted
    y, weights = rng.normal(size=40), rng.uniform(1, 2, 40)
    search = SearchCV(LinearRegressor(fit_intercept=intercept), {"alpha": alphas}, "loo")
    for alpha, score in zip(
        alphas, search.fit(x, y, weights).cv_results_["mean_test_score"], strict=True
    ):
        model, rest = LinearRegressor(alpha=alpha, fit_intercept=intercept), ~np.eye(40, dtype=bool)
        found = [model.fit(x[own], y[own], weights[own]).predict(x[~own])[0] for own in rest]
        assert -score == pytest.approx(np.average((found - y) ** 2, weights=weights), rel=1e-8)


@pytest.fixture
def two_scores():
    def scorer(estimator, X, y):  # local, so that it is sent whole to other processes
        errors = np.abs(estimator.predict(X) - y)
        return {"typical": -errors.mean(), "worst": -errors.max()}

    return scorer


@pytest.fixture
def line(rng):
    x = rng.normal(size=(40, 3))
    return x, x @ [1, 2, 3] + rng.normal(size=40)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning", "ignore:One or more")
@pytest.mark.parametrize(
    "options",
    [
        {"refit": "worst", "return_train_score": True},
        {"refit": "typical", "error_score": -99, "n_jobs": 2},
        {"refit": False},
    ],
    ids=str,
)
def test_a_scorer_may_return_a_dict(line, two_scores, options):
    grid = {"alpha": [-1, 0.1, 3, 100]}  # the first cannot be fitted
    ours, theirs = (
        search(LinearRegressor(), grid, cv=KFold(4), scoring=two_scores, **options).fit(*line)
        for search in (SearchCV, GridSearchCV)
    )
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    for name, values in theirs.cv_results_.items():
        if name.endswith(("typical", "worst")):
            np.testing.assert_allclose(ours.cv_results_[name], values)
    for name in ("multimetric_", "scorer_", "best_params_", "best_score_"):
        assert getattr(ours, name, None) == getattr(theirs, name, None)
    if options["refit"]:
        assert ours.score(*line) == pytest.approx(theirs.score(*line))


@pytest.mark.parametrize("rule", ["best", "one_se"])
def test_a_dict_of_scores_is_pooled_like_named_ones(line, two_scores, rule):
    grid = {"alpha": [-1, 0.1, 3, 100]}
    with pytest.warns(FitFailedWarning):
        ours = SearchCV(Ridge(), grid, "loo", two_scores, rule, refit="typical").fit(*line)
    grid["alpha"] = grid["alpha"][1:]
    named = SearchCV(Ridge(), grid, "loo", "neg_mean_absolute_error", rule).fit(*line)
    expected = [np.nan, *named.cv_results_["mean_test_score"]]
    np.testing.assert_allclose(ours.cv_results_["mean_test_typical"], expected)
    assert ours.best_params_ == named.best_params_


@pytest.mark.parametrize("refit", [True, "absent"])
def test_a_dict_of_scores_needs_refit_to_name_one(line, two_scores, refit):
    with pytest.raises(InputError, match=r"one of \['typical', 'worst'\]"):
        SearchCV(Ridge(), {"alpha": [1, 2]}, scoring=two_scores, refit=refit).fit(*line)
