import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from reference.linear import ridge_predictions
from sklearn.linear_model import Ridge

from foldfit import FoldfitWarning, InputError, LinearRegressor, Polynomial


@given(
    st.integers(0, 10**6),
    st.integers(2, 60),
    st.integers(1, 40),
    st.sampled_from([0.0, 1e-3, 5.0]),
)
def test_any_shape_matches_the_definition(seed, rows, columns, alpha):
    rng = np.random.default_rng(seed)
    x, new = rng.normal(size=(2, rows, columns)) * rng.uniform(0.1, 10, columns)
    y, weights = rng.normal(size=(rows, 2)), rng.uniform(0.1, 2, rows)
    found = LinearRegressor(alpha=alpha).fit(x, y, weights).predict(new)
    for target in range(2):
        expected = ridge_predictions(x, y[:, target], new, alpha, weights)
        np.testing.assert_allclose(found[:, target], expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("basis", [None, Polynomial(1)])
def test_wide_ridge_matches_the_definition(rng, basis):
    x, y, weights = rng.normal(size=(150, 400)), rng.normal(size=150), rng.uniform(1, 2, 150)
    model = LinearRegressor(basis, alpha=3.0).fit(x, y, weights)
    assert model.predict(x + 1) == pytest.approx(
        ridge_predictions(x, y, x + 1, 3.0, weights, bool(basis))
    )
    assert model.rank_ == 149


@pytest.mark.parametrize("rows", [40, 30_000])
def test_inference_agrees_with_statsmodels(rng, rows):
    x, weights = rng.normal(3, 1, (rows, 3)), rng.uniform(0.5, 2, rows)
    y = x @ [1, 0, -2] + rng.normal(size=rows)
    model, peer = LinearRegressor().fit(x, y, weights), sm.WLS(y, sm.add_constant(x), weights).fit()
    assert np.r_[model.intercept_stderr_, model.coef_stderr_] == pytest.approx(peer.bse, rel=1e-9)
    assert model.coef_t_ == pytest.approx(peer.tvalues[1:])
    assert model.coef_p_ == pytest.approx(peer.pvalues[1:])
    expected = peer.get_prediction(sm.add_constant(x[:5]), weights=1)
    assert np.transpose(model.predict_interval(x[:5], 0.9)) == pytest.approx(
        expected.conf_int(True, 0.1)
    )
    assert np.transpose(model.confidence_interval(x[:5])) == pytest.approx(expected.conf_int())
    assert f"{peer.conf_int()[1, 0]:.5g}" in model.summary()
    assert f"R² {peer.rsquared:.6g}" in model.summary()


def test_a_penalty_is_said_to_void_the_classical_formulas(rng):
    x = pd.DataFrame({"<b>": rng.normal(size=30)})
    model = LinearRegressor(alpha=1.0).fit(x, rng.normal(size=30))
    assert np.isnan(model.coef_stderr_).all()
    assert "not valid" in model.summary()
    assert "&lt;b&gt;" in model.summary()._repr_html_()
    with pytest.warns(FoldfitWarning, match="not valid"):
        model.predict_interval(x)


@pytest.mark.parametrize("shape", [(200, 8), (3000, 40), (6000, 900), (300, 3000)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("full_column", [True, False])
def test_sparse_equals_dense(rng, shape, intercept, full_column):
    dense = rng.normal(size=shape) * (rng.random(shape) < 0.05)
    dense[:, 0] = full_column * (1e6 * intercept + rng.normal(size=len(dense)))
    y, weights = rng.normal(size=len(dense)), rng.uniform(1, 2, len(dense))
    x, model = scipy.sparse.coo_matrix(dense), LinearRegressor(alpha=0.5, fit_intercept=intercept)
    expected = Ridge(0.5, fit_intercept=intercept).fit(dense, y, weights)
    assert model.fit(x, y, weights).coef_ == pytest.approx(expected.coef_, abs=1e-9)
    assert model.predict(x) == pytest.approx(expected.predict(dense), abs=1e-8)


@pytest.mark.parametrize("alpha", [1e-3, 1.0])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("size", [1, 100])
def test_wide_counts_with_common_and_repeated_words_equal_dense(rng, alpha, intercept, size):
    rows, words = 150, 4000
    cells = np.repeat(np.arange(rows), 40), (words ** rng.random(40 * rows)).astype(int)
    dense = scipy.sparse.csr_array((np.ones(40 * rows), cells), shape=(rows, words)).toarray()
    dense[:, 1] *= size
    dense[:, 0], dense[7] = dense[:, 1], 0
    y, weights = 50 * intercept + rng.normal(size=(rows, 2)), rng.uniform(0.2, 5, rows)
    model = LinearRegressor(alpha=alpha, fit_intercept=intercept)
    expected = Ridge(alpha, fit_intercept=intercept, solver="svd").fit(dense, y, weights)
    model.fit(scipy.sparse.csr_array(dense), y, weights)
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-8)
    assert model.intercept_ == pytest.approx(expected.intercept_, abs=1e-8)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("alpha", [0, 1e-6])
@pytest.mark.filterwarnings("ignore:.*redundant")
def test_full_sets_of_dummies_get_the_shortest_coefficients(rng, form, alpha):
    x = np.hstack([np.eye(levels)[rng.integers(levels, size=4000)] for levels in (5, 40)])
    x = np.column_stack([x, rng.normal(size=4000) * (rng.random(4000) < 0.1)])
    y = rng.normal(size=4000)
    model = LinearRegressor(alpha=alpha).fit(form(x), y)
    left, singular, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    shrunk = np.where(singular > 1e-8, singular / (singular**2 + alpha), 0)
    assert model.coef_ == pytest.approx((y @ left * shrunk) @ right, abs=1e-11)
    assert model.rank_ == 44


@pytest.mark.parametrize("size", [1, 7, 300])
@pytest.mark.parametrize("basis", [None, Polynomial(3)])
def test_partial_fit_is_exact(rng, size, basis):
    x, y = rng.normal(size=(600, 2)) + np.array([1.7e9, 0]), rng.normal(size=600)
    weights, model = rng.uniform(1, 2, 600), LinearRegressor(basis)
    for start in range(0, 600, size):
        model.partial_fit(*(part[start : start + size] for part in (x, y, weights)))
    whole = LinearRegressor(basis).fit(x, y, weights)
    assert model.predict(x) == pytest.approx(whole.predict(x), abs=1e-10)
    assert model.coef_stderr_ == pytest.approx(whole.coef_stderr_, rel=1e-9)


def test_zero_weights_are_absent_rows(rng):
    x, y, weights = rng.normal(size=(50, 2)), rng.normal(size=50), np.arange(50) % 2
    x[0] = 1e12
    model = LinearRegressor(Polynomial(2), alpha="auto")
    found, sd = model.fit(x, y, weights).coef_, model.residual_sd_
    assert found == pytest.approx(model.fit(x[1::2], y[1::2]).coef_)
    assert sd == pytest.approx(model.residual_sd_)


def test_the_automatic_penalty_follows_the_scale_and_ignores_copies(rng):
    x = rng.normal(size=(60, 20))
    y = x[:, 0] + 2 * rng.normal(size=60)
    alpha = LinearRegressor(alpha="auto").fit(x, y).alpha_
    assert 5 < alpha < 2000
    assert LinearRegressor(alpha="auto").fit(x * 1e-3, y).alpha_ == pytest.approx(alpha * 1e-6)
    twice = LinearRegressor(alpha="auto").fit(np.tile(x, (2, 1)), np.tile(y, 2))
    assert twice.alpha_ == pytest.approx(2 * alpha)


def test_every_layout_gives_the_same_fit_without_a_copy(rng):
    x = rng.normal(size=(400_000, 20)).astype(np.float32).astype(float)
    y = x[:, 0] + rng.normal(size=len(x))
    scattered = pd.concat([pd.Series(x[:, j], name=f"c{j}") for j in range(20)], axis=1)
    expected = LinearRegressor().fit(x, y).coef_
    for layout in (
        np.asfortranarray(x),
        x.astype("f4"),
        pd.DataFrame(x),
        scattered,
        pl.DataFrame(x),
    ):
        assert LinearRegressor().fit(layout, y).coef_ == pytest.approx(expected, abs=1e-13)
        tracemalloc.start()
        LinearRegressor().fit(layout, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[1.0, 2], [3, np.nan], [5, 6]]}, "X contains NaN at row 1, column 1"),
        ({"X": [[1.0, 2], [3, 4], [np.inf, 6]]}, "X contains infinity at row 2"),
        ({"X": [[1e200, 2], [3, 4], [5, 6]]}, r"X contains 1e\+200"),
        ({"y": np.array([1, np.nan, 3])}, "y contains NaN at row 1"),
        ({"X": [[1e-200, 2], [0, 4], [0, 7]]}, "Column 0 varies by under"),
        ({"y": [1, 2]}, "3 and 2 rows"),
        ({"sample_weight": [1, -1, 1]}, "negative"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        LinearRegressor().fit(**{"X": [[1, 2], [3, 5], [5, 6]], "y": [1, 2, 3]} | change)


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("flaw", [0, 1e-9])
def test_full_dummies_give_the_shortest_solution_and_a_faint_difference_is_kept(rng, form, flaw):
    x = np.hstack([np.eye(12)[rng.integers(0, 12, 9000)] for _ in range(2)])
    x[7, 0] += flaw
    y = rng.normal(size=9000)
    expected = np.linalg.lstsq(x - x.mean(axis=0), y - y.mean(), rcond=1e-13)[0]
    model = LinearRegressor().fit(form(x), y)
    assert model.rank_ == 22 + bool(flaw)
    assert model.coef_[:12] == pytest.approx(expected[:12], rel=1e-3 if flaw else 1e-9)
    assert model.predict(x[7:8]) == pytest.approx(
        y[7] if flaw else y.mean() + (x[7] - x.mean(axis=0)) @ expected, abs=1e-5
    )


@pytest.mark.parametrize("rows", [6, 400])
def test_many_targets_equal_one_at_a_time(rng, rows):
    x, y = rng.normal(size=(rows, 7)), rng.normal(size=(rows, 300))
    together = LinearRegressor(alpha=0.1).fit(x, y)
    for target in (0, 150, 299):
        alone = LinearRegressor(alpha=0.1).fit(x, y[:, target])
        assert together.coef_[target] == pytest.approx(alone.coef_)
        assert together.residual_sd_[target] == pytest.approx(alone.residual_sd_)


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
@pytest.mark.parametrize("rows", [150, 900])
def test_a_sparse_fit_by_steps_still_has_intervals_and_goes_on(rng, rows):
    x, y = (
        scipy.sparse.csr_array(rng.normal(size=(rows, 400)) * (rng.random((rows, 400)) < 0.03)),
        rng.normal(size=rows),
    )
    ours, dense = (LinearRegressor(alpha=1).fit(form, y) for form in (x, x.toarray()))
    ours = pickle.loads(pickle.dumps(ours))
    assert ours.predict_interval(x)[0] == pytest.approx(dense.predict_interval(x)[0], abs=1e-10)
    assert ours.partial_fit(x[:9], y[:9]).coef_ == pytest.approx(
        dense.partial_fit(x[:9], y[:9]).coef_, abs=1e-10
    )
