"""Each loss against scikit-learn's metric, and its steps against numerical derivatives."""

import numpy as np
import pytest
from sklearn import metrics

from foldfit import InputError
from foldfit.losses import Pinball, parse_loss

METRICS = {
    "squared": metrics.mean_squared_error,
    "absolute": metrics.mean_absolute_error,
    "quantile:0.8": lambda y, found: metrics.mean_pinball_loss(y, found, alpha=0.8),
    "percent": lambda y, found: 100 * metrics.mean_absolute_percentage_error(y, found),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie:1.3": lambda y, found: metrics.mean_tweedie_deviance(y, found, power=1.3),
}


@pytest.fixture
def pairs(rng):
    return rng.gamma(3, size=(2, 50))


@pytest.mark.parametrize("name", METRICS)
def test_values_are_scikit_learns(pairs, name):
    assert parse_loss(name).value(*pairs).mean() == pytest.approx(METRICS[name](*pairs))


@pytest.mark.parametrize("name", [*METRICS, "huber"])
def test_no_constant_beats_the_best(pairs, name):
    y, weights = pairs
    loss = parse_loss(name).scaled_to(y - y.mean(), weights)
    constants = np.append(loss.best_constant(y, weights), np.linspace(0.1, 9, 200))
    totals = loss.value(y, constants[:, None]) @ weights
    assert totals[0] <= totals.min() * (1 + 1e-12)


@pytest.mark.parametrize("name", [*METRICS, "huber"])
def test_a_newton_step_has_the_slope_and_the_curvature(pairs, name):
    (y, found), ones, step = pairs, np.ones(50), 1e-4
    loss = parse_loss(name).scaled_to(y - found, ones)
    loss = loss.rounded(y - found, ones, 0.5) if isinstance(loss, Pinball) else loss
    near = loss.link(found) + np.array([[-step], [0], [step]])
    values = loss.value(y, loss.inverse_link(near))
    weights, working = loss.newton(y, near[1], 1e-9)
    assert 2 * weights * (near[1] - working) == pytest.approx((values[2] - values[0]) / (2 * step))
    assert 2 * weights == pytest.approx(np.diff(values, 2, axis=0)[0] / step**2, abs=1e-4)
    assert np.diff(loss.cost(y, near), axis=0) == pytest.approx(np.diff(values, axis=0))


@pytest.mark.parametrize("name", ["quantile", "quantile:1", "tweedie:0.5", "poisson:2", None])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(InputError):
        parse_loss(name)
