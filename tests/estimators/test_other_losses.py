"""LinearRegressor with other losses and penalties, as its users meet them."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.linear_model import Lasso

from foldfit import FoldfitWarning, InputError, LinearRegressor, Polynomial

pytestmark = pytest.mark.filterwarnings("error")
KINDS = [
    {"loss": "gamma"},
    {"loss": "huber"},
    {"loss": "quantile:0.8", "alpha": 2.0},
    {"loss": "poisson", "alpha": 9.0, "l1_ratio": 0.5},
    {"alpha": 50.0, "l1_ratio": 1.0},
]


@pytest.fixture
def table(rng):
    x = rng.normal(size=(151, 4))
    return x, np.exp(1 + x[:, :2] @ [0.6, -0.4]) * rng.gamma(8, 1 / 8, 151)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_inference_on_a_basis_agrees_with_statsmodels(table, loss):
    x, y = table[0][:, :1], np.ceil(table[1])
    family = getattr(sm.families, loss.title())(sm.families.links.Log())
    theirs = sm.GLM(y, x ** [0, 1, 2], family).fit(tol=1e-13)
    ours = LinearRegressor(Polynomial(2), loss=loss).fit(x, y)
    assert [ours.intercept_, *ours.coef_] == pytest.approx(theirs.params)
    assert ours.coef_stderr_ == pytest.approx(theirs.bse[1:], rel=1e-5)
    assert ours.coef_p_ == pytest.approx(theirs.pvalues[1:], abs=1e-5)
    assert ours.predict(x) == pytest.approx(theirs.fittedvalues)
    bounds = np.transpose(ours.confidence_interval(x))
    assert bounds == pytest.approx(theirs.get_prediction().conf_int(), rel=1e-5)
    assert f"{loss} loss, 151 rows" in ours.summary()
    assert " z " in ours.summary()


def test_the_lasso_is_scikit_learns(table):
    ours = LinearRegressor(alpha=2 * 151 * 0.2, l1_ratio=1).fit(*table)
    assert ours.coef_ == pytest.approx(Lasso(0.2, tol=1e-13).fit(*table).coef_, abs=1e-10)
    assert ours.coef_[3] == 0
    assert ours.summary().startswith("Lasso regression")


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_targets_are_fitted_apart_and_sparse_rows_alike(table, settings):
    x, y = table
    both = LinearRegressor(**settings).fit(sparse.csr_array(x), np.column_stack([y, y[::-1]]))
    alone = LinearRegressor(**settings).fit(x, y[::-1])
    assert both.coef_[1] == pytest.approx(alone.coef_, abs=1e-7)
    assert both.coef_stderr_[1] == pytest.approx(alone.coef_stderr_, nan_ok=True)
    assert pickle.loads(pickle.dumps(both)).predict(x)[:, 1] == pytest.approx(alone.predict(x))
    assert "target 2" in both.summary()
    assert both.rank_ == 4


@pytest.mark.parametrize("settings", KINDS, ids=str)
@pytest.mark.parametrize("count", [151, 1500])
def test_an_automatic_penalty_follows_the_signal(rng, settings, count):
    x, noise = rng.normal(size=(count, 6)), rng.gamma(50, 1 / 50, count)
    x -= np.outer(gaps := noise - noise.mean(), gaps @ x / (gaps @ gaps))  # no signal by chance
    model, y = LinearRegressor(**settings | {"alpha": "auto"}), 9 + x[:, 0]
    assert model.fit(x, y * noise).predict(x).std() == pytest.approx(1, abs=0.3)
    assert model.fit(x, 9 * noise).predict(x).std() < 0.15


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_what_cannot_be_done_is_refused(table, settings):
    (x, y), model = table, LinearRegressor(**settings).fit(*table)
    with pytest.raises(InputError, match="Fit a quantile"):
        model.predict_interval(x)
    if settings != KINDS[0]:
        with pytest.raises(InputError, match="confidence interval needs"):
            model.confidence_interval(x)
    with pytest.raises(InputError, match="partial_fit works only"):
        model.partial_fit(x, y)
    with pytest.raises(InputError, match="solver='direct'"):
        LinearRegressor(solver="gd", **settings).fit(x, y)
    x[99, 2] = np.nan
    with pytest.raises(InputError, match="NaN at row 99, column 2"):
        model.fit(x, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "poisson"}, "never negative"),
        ({"loss": "percent"}, "never zero"),
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"l1_ratio": 1.5}, "between 0 and 1"),
    ],
)
def test_bad_settings_and_targets_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        LinearRegressor(**settings).fit(np.eye(3), [-1, 0, 1])


@pytest.mark.parametrize("loss", ["poisson", "huber", "absolute"])
def test_redundant_columns_are_named(table, loss):
    with pytest.warns(FoldfitWarning, match="'x1', 'x3' are redundant"):
        LinearRegressor(loss=loss).fit(table[0][:, [0, 1, 0]], table[1])


@pytest.mark.parametrize("loss", ["huber", "absolute", "gamma"])
@pytest.mark.parametrize("count", [1, 2, 40])
def test_an_exact_fit_is_found(rng, loss, count):
    x = rng.normal(size=(count, 2))
    for y in (np.full(count, 3.0), np.exp(x[:, 0]) if loss == "gamma" else x[:, 0]):
        assert LinearRegressor(loss=loss).fit(x, y).predict(x) == pytest.approx(y)
