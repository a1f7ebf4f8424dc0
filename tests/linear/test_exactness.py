import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference.linear import digits, exact_powers, exact_ridge

from foldfit import FoldfitWarning, LinearRegressor, Polynomial

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]


@pytest.mark.parametrize("name", NIST + [f"Wampler{n}" for n in range(1, 6)])
def test_nist(data, name):
    certified = json.loads((data / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(data / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    basis = Polynomial(certified["degree"]) if certified["degree"] else None
    model = LinearRegressor(basis, fit_intercept=certified["intercept"])
    model.fit(table[:, 1:], table[:, 0])
    first = 0 if certified["intercept"] else 1
    assert digits(np.r_[model.intercept_, model.coef_][first:], certified["coef"]) >= 13
    errors = np.r_[model.intercept_stderr_, model.coef_stderr_][first:]
    assert digits(errors, certified["stderr"]) >= 10
    assert digits(model.residual_sd_, certified["residual_sd"]) >= 10


@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from([0, 3, 2000]), st.booleans())
def test_polynomials_match_fractions(seed, degree, offset, intercept):
    rng = np.random.default_rng(seed)
    x, y, weights = offset + rng.uniform(0, 5, 25), rng.normal(size=25), rng.uniform(0.1, 3, 25)
    model = LinearRegressor(Polynomial(degree), fit_intercept=intercept).fit(x[:, None], y, weights)
    constant, slopes = exact_ridge(exact_powers(x, degree), y, 0, weights, intercept)
    assert digits([model.intercept_, *model.coef_], [constant, *slopes]) >= 13


@given(st.integers(0, 10**6), st.integers(0, 11), st.sampled_from([0, 1e-9, 2.5]), st.booleans())
def test_ill_conditioned_columns_match_fractions(seed, lost, alpha, intercept):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    x = (rng.normal(size=(30, 4)) * np.logspace(0, -lost, 4)) @ rotation * [1, 1e6, 1e-5, 30]
    y = rng.normal(size=30)
    model = LinearRegressor(alpha=alpha, fit_intercept=intercept).fit(x, y)
    constant, slopes = exact_ridge(x, y, alpha, None, intercept)
    assert digits([model.intercept_, *model.coef_], [constant, *slopes]) >= 12


def test_a_large_ill_conditioned_problem_is_refined(rng):
    x = rng.integers(0, 1000, (60_000, 3)).astype(float)
    x[:, 2] = x[:, 0] * 2**20 + rng.integers(0, 2, len(x))
    model = LinearRegressor().fit(x, x @ [3, -2, 5] + 7)
    assert digits([model.intercept_, *model.coef_], [7, 3, -2, 5]) >= 13


def test_columns_of_very_different_size():
    i = np.arange(40)
    x = np.column_stack([1.7e9 + 864000 * i, i % 2])
    model = LinearRegressor().fit(x, 1e-7 * (x[:, 0] - 1.7e9) + 50 * x[:, 1])
    assert model.coef_ == pytest.approx([1e-7, 50], rel=1e-13)


def test_polynomials_far_from_zero():
    x = np.arange(1990, 2026)[:, None]
    y = ((x - 2008) ** 3 - 200 * (x - 2008)).ravel()
    assert LinearRegressor(Polynomial(3)).fit(x, y).predict(x) == pytest.approx(y, abs=1e-10)


def test_coefficients_are_in_the_users_units():
    x = np.arange(10, 21)
    model = LinearRegressor(Polynomial(2)).fit(x[:, None], 1 + 2 * x + 3 * x**2)
    assert [model.intercept_, *model.coef_] == [1, 2, 3]


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_narrow_types_give_the_float64_result(rng, dtype):
    x, y = rng.uniform(1000, 3000, (50, 2)).astype(dtype), rng.normal(size=50)
    for basis in (None, Polynomial(3)):
        narrow, wide = (LinearRegressor(basis).fit(v, y) for v in (x, x.astype(float)))
        assert narrow.coef_ == pytest.approx(wide.coef_, rel=1e-13)


@pytest.mark.parametrize("rows", [60, 40_000])
def test_redundant_columns_are_named_and_stay_modest(rng, rows):
    celsius, kind = rng.uniform(15, 25, rows), np.eye(3)[rng.integers(0, 3, rows)]
    small = rng.normal(size=rows) * 1e-12
    x = np.column_stack([celsius, celsius + 273.15, small, kind])
    truth = 2 * celsius + 1e12 * small + kind @ [1, 2, 3]
    with pytest.warns(FoldfitWarning, match="'x1', 'x2', 'x4', 'x5', 'x6' are redundant"):
        model = LinearRegressor().fit(x, truth)
    assert model.predict(x) == pytest.approx(truth, abs=1e-10)
    assert model.coef_ == pytest.approx([1, 1, 1e12, -1, 0, 1], rel=1e-9, abs=1e-9)
    assert model.rank_ == 4
    assert np.isnan(model.coef_stderr_).tolist() == [True, True, False, True, True, True]


def test_an_outlier_of_tiny_weight_costs_no_digits(rng):
    x, y, weights = rng.normal(size=(100, 2)), rng.normal(size=100), np.full(100, 1e-30)
    x[::4] += 1e9
    weights[1::4] = 1
    constant, slopes = exact_ridge(x, y, Fraction(0), weights)
    model = LinearRegressor().fit(x, y, weights)
    assert digits([model.intercept_, *model.coef_], [constant, *slopes]) >= 13
