import itertools

import numpy as np
import pandas as pd
import pytest
from reference.linear import ridge_predictions
from scipy.interpolate import BSpline
from scipy.special import eval_legendre
from sklearn.preprocessing import PolynomialFeatures

from foldfit import Fourier, InputError, LinearRegressor, Polynomial, RadialBasis, Spline


@pytest.mark.parametrize("intercept", [True, False])
def test_polynomial_coefficients_follow_polynomial_features(rng, intercept):
    x = pd.DataFrame(rng.uniform(1, 4, (80, 3)), columns=["a", "b", "c"])
    y, features = rng.normal(size=80), PolynomialFeatures(3, include_bias=False).fit(x)
    model = LinearRegressor(Polynomial(3), fit_intercept=intercept).fit(x, y)
    plain = LinearRegressor(fit_intercept=intercept).fit(features.transform(x), y)
    assert model.terms_ == [name.replace(" ", "*") for name in features.get_feature_names_out()]
    assert model.coef_ == pytest.approx(plain.coef_, rel=1e-8)
    assert model.coef_stderr_ == pytest.approx(plain.coef_stderr_, rel=1e-8)


def test_without_interactions():
    terms = Polynomial(2, interactions=False).learn(np.eye(2))
    assert terms.names(["a", "b"]) == ["a", "b", "a^2", "b^2"]


def test_the_penalty_falls_on_standardised_legendre_products(rng):
    x, y, weights = rng.uniform(5, 9, (60, 2)), rng.normal(size=60), rng.uniform(1, 2, 60)
    u = 2 * (x - x.min(axis=0)) / np.ptp(x, axis=0) - 1
    powers = [p for p in itertools.product(range(4), repeat=2) if 0 < sum(p) <= 3]
    terms = np.column_stack([eval_legendre(np.array(p), u).prod(axis=1) for p in powers])
    found = LinearRegressor(Polynomial(3), alpha=7.0).fit(x, y, weights).predict(x)
    assert found == pytest.approx(ridge_predictions(terms, y, terms, 7.0, weights, True))


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_splines_equal_scipys_inside_and_their_tangents_outside(rng, degree):
    x = rng.exponential(size=(200, 1))
    terms = Spline(6, degree).learn(x)
    knots = np.quantile(x, np.linspace(0, 1, 6))
    spline = BSpline(np.pad(knots, degree, "edge"), np.eye(5 + degree), degree)
    new = np.linspace(-3, 12, 101)
    inside = np.clip(new, knots[0], knots[-1])
    expected = spline(inside) + spline(inside, 1) * (new - inside)[:, None]
    np.testing.assert_allclose(terms.expand(new[:, None]), expected[:, 1:], atol=1e-11)


def test_a_spline_just_past_the_range():
    x = np.arange(11.0)[:, None]
    assert LinearRegressor(Spline()).fit(x, 2 * x[:, 0]).predict([[10.5]]) == pytest.approx([21])


@pytest.mark.filterwarnings("error")
def test_splines_adapt_to_columns_of_few_values(rng):
    x = np.column_stack([rng.integers(0, 2, 90), np.ones(90), rng.integers(0, 5, 90)])
    y = x[:, 0] + np.sin(x[:, 2])
    assert LinearRegressor(Spline()).fit(x, y).predict(x) == pytest.approx(y, abs=1e-12)


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        ("gaussian", lambda r: np.exp(-(r**2) / 2)),
        ("laplace", lambda r: np.exp(-r)),
        ("matern", lambda r: (1 + r) * np.exp(-r)),
    ],
)
def test_radial_terms_follow_their_formula_in_any_row_order(rng, kernel, shape):
    x, basis = rng.normal(size=(70, 2)), RadialBasis(37, kernel, [0.5, 2])
    terms = basis.learn(x)
    distances = np.linalg.norm((x[:, None] - terms.centres) / [0.5, 2], axis=2)
    np.testing.assert_allclose(terms.expand(x), shape(distances), rtol=1e-10)
    np.testing.assert_array_equal(basis.learn(x[::-1]).centres, terms.centres)


@pytest.mark.filterwarnings("ignore:.*redundant")
@pytest.mark.parametrize("basis", [Polynomial(7), Spline(), RadialBasis(), Fourier()])
def test_every_basis_fits_a_wave(rng, basis):
    x, new = np.linspace(0, 2 * np.pi, 300)[:, None], rng.uniform(0.1, 6, (50, 1))
    model = LinearRegressor(basis).fit(x, np.sin(x[:, 0]))
    assert model.predict(new) == pytest.approx(np.sin(new[:, 0]), abs=0.01)
    assert len(model.terms_) == len(model.coef_)


def test_fourier_finds_its_harmonic_and_ignores_sampled_zeros():
    x = np.arange(48.0)[:, None] + 1.2e9
    model = LinearRegressor(Fourier(2, period=4)).fit(x, 3 * np.cos(np.pi * np.arange(48) / 2))
    assert model.coef_ == pytest.approx([0, 3, 0, 0], abs=1e-12)


def test_fourier_joins_the_ends_only_if_given_a_period():
    x, ends = np.linspace(0, 1, 101)[:, None], [[0], [1]]
    assert LinearRegressor(Fourier()).fit(x, x[:, 0]).predict(ends) == pytest.approx([0, 1])
    periodic = LinearRegressor(Fourier(period=1)).fit(x, x[:, 0])
    assert periodic.predict(ends) == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("knots", [[2, 5], [0, 5, 2, 9], [[2], np.array([5, 7.5])], [[2, 5], [5]]])
def test_given_knots_are_where_a_spline_bends(rng, knots):
    x = rng.uniform(0, 9, (60, 2))
    y = np.abs(x - [2, 5]).sum(axis=1)
    model = LinearRegressor(Spline(degree=1, knots=knots)).fit(x, y)
    assert model.predict([[2, 5], [-1, 12]]) == pytest.approx([0, 10], abs=1e-10)


@pytest.mark.parametrize("knots", [4, "abc", [1, np.nan], [[1, 2]], [[1], 2]])
def test_malformed_knots_are_refused(knots):
    with pytest.raises(InputError, match="knots must be a list"):
        Spline(knots=knots).learn(np.eye(2))


def test_a_polynomial_is_restated_for_another_range(rng):
    x = rng.normal(size=(30, 3))
    whole, part = Polynomial(4).learn(x), Polynomial(4).learn(x[:9])
    restated = np.column_stack([np.ones(30), whole.expand(x)]) @ part.in_terms_of(whole)
    assert restated == pytest.approx(part.expand(x), abs=1e-9)


def test_a_function_is_a_basis(rng):
    x = rng.uniform(1, 5, (40, 1))
    model = LinearRegressor(lambda v: np.hstack([np.log(v), 1 / v])).fit(x, 2 * np.log(x[:, 0]))
    assert model.coef_ == pytest.approx([2, 0], abs=1e-12)
    with pytest.raises(InputError, match="depend on the other rows"):
        LinearRegressor(lambda v: v - v.mean()).fit(x, x[:, 0])


def test_too_many_terms_are_refused_at_once():
    with pytest.raises(InputError, match="the limit is 10,000"):
        LinearRegressor(Polynomial(10)).fit(np.eye(100), np.arange(100))
