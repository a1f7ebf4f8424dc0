"""scikit-learn's contract, and foldfit's own promises, for every estimator."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from foldfit import (
    AutoRegressor,
    GaussianProcessRegressor,
    InputError,
    KernelRegressor,
    KNNRegressor,
    LinearRegressor,
    Polynomial,
    RadialBasis,
    SearchCV,
    Spline,
)
from foldfit.blocks.threads import limit_threads

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")

WEIGHTS_AS_COPIES = "check_sample_weight_equivalence_on_dense_data"


def expected_failures(estimator):
    if isinstance(estimator, KNNRegressor):
        return {WEIGHTS_AS_COPIES: "a weight multiplies a row's vote, but k counts rows"}
    if getattr(estimator, "loss", None) == "poisson":
        return {"check_regressor_multioutput": "it gives negative targets, whatever the tags say"}
    return {}


@parametrize_with_checks(
    [
        LinearRegressor(),
        LinearRegressor(Polynomial(), alpha=1.0),
        LinearRegressor(alpha=0.1, l1_ratio=1.0),
        LinearRegressor(alpha=0.1, loss="poisson"),
        KNNRegressor(),
        KernelRegressor(),
        GaussianProcessRegressor(n_steps=20),
        AutoRegressor(),
        SearchCV(LinearRegressor(), {"alpha": [0.1, 1.0]}, cv=3),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


ESTIMATORS = [
    LinearRegressor(Spline(), alpha="auto"),
    LinearRegressor(RadialBasis(20), alpha=1.0),
    KNNRegressor("auto", "gaussian"),
    KNNRegressor(12, degree=1),
    KernelRegressor(),
    GaussianProcessRegressor(n_steps=10),
    KernelRegressor(3.0, "tricube", 1),
    LinearRegressor(alpha="auto", l1_ratio=1.0),
]


@pytest.fixture
def table(rng):
    x = np.round(rng.normal(size=(1200, 3)), 1)
    return x, np.sin(x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=1200)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_order_batch_and_threads_change_nothing(estimator, table, rng):
    x, y = table
    model, order = clone(estimator).fit(x[:600], y[:600]), rng.permutation(600)
    expected = pytest.approx(model.predict(x[600:]), abs=1e-7)
    with limit_threads(1):
        assert clone(estimator).fit(x[order, ::-1], y[order]).predict(x[600:, ::-1]) == expected
    assert [model.predict(row[None])[0] for row in x[600:]] == expected
    assert pickle.loads(pickle.dumps(model)).predict(x[600:]) == expected
    with ThreadPoolExecutor(4) as pool:
        assert all(found == expected for found in pool.map(model.predict, [x[600:]] * 8))


@pytest.mark.parametrize("estimator", ESTIMATORS[1:5], ids=repr)
def test_pipelines_in_worker_processes(estimator, table):
    assert cross_val_score(make_pipeline(StandardScaler(), estimator), *table, n_jobs=2).min() > 0.7


@pytest.mark.parametrize("estimator", ESTIMATORS[1:4], ids=repr)
def test_the_wrong_columns_are_refused_and_later_edits_ignored(estimator, table):
    x, y = table
    frame = pd.DataFrame(x, columns=["a", "b", "c"])
    with pytest.raises(InputError, match="feature names"):
        clone(estimator).fit(frame, y).predict(frame[["b", "a", "c"]])
    model, queries = clone(estimator).fit(x, y), x[:9].copy()
    before = model.predict(queries)
    x[:], y[:] = 0, 0
    np.testing.assert_array_equal(model.predict(queries), before)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_the_threads(table):
    model = KNNRegressor().fit(*table)
    expected = model.predict(table[0])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(model.predict, table[:1]).get(60), expected)
