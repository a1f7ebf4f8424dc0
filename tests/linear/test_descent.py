import re

import numpy as np
import pytest

from foldfit import FoldfitWarning, InputError, LinearRegressor, Polynomial

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def problem(rng):
    x = rng.normal(size=(400, 5))
    x[:, 1] = x[:, 0] + 0.05 * x[:, 1]
    y = x @ [1, -2, 3, 0, 1] + rng.normal(size=400) * 0.3
    return x * [1, 1e3, 1e-3, 5, 1] + [0, 1e5, 0, 20, 0], y, rng.uniform(0.2, 3, 400)


@pytest.mark.parametrize(
    "settings",
    [{}, {"alpha": 30.0}, {"fit_intercept": False}, {"basis": Polynomial(2), "alpha": 1}],
)
def test_descent_reaches_the_direct_solution(problem, settings):
    x, y, weights = problem
    direct = LinearRegressor(**settings).fit(x, y, weights)
    full = LinearRegressor(solver="gd", **settings).fit(x, y, weights)
    assert np.abs(full.predict(x) - direct.predict(x)).max() <= 1e-6 * y.std()
    assert np.all(np.diff(full.loss_history_) <= 1e-9 * full.loss_history_[0])
    stochastic = LinearRegressor(solver="sgd", **settings).fit(x, y, weights)
    assert stochastic.loss_history_[-1] <= 1.001 * full.loss_history_[-1]
    if "basis" not in settings:
        penalty = settings.get("alpha", 0) * stochastic.coef_ @ stochastic.coef_
        loss = weights @ (stochastic.predict(x) - y) ** 2 + penalty
        assert stochastic.loss_history_[-1] == pytest.approx(loss)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_raw_units(solver):
    x = np.arange(50.0, 251)[:, None]
    assert LinearRegressor(solver=solver).fit(x, 3 * x[:, 0] + 10).coef_ == pytest.approx([3])


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_teachers_steps_are_the_textbooks(problem, solver):
    x, y, _ = problem
    unit, theta = np.column_stack([np.ones(400), (x - x.mean(axis=0)) / x.std(axis=0)]), np.zeros(6)
    for _ in range(7):
        theta -= 0.1 * unit.T @ (unit @ theta - y) / len(y)
    model = LinearRegressor(solver=solver, learning_rate=0.1, batch_size=400, max_iter=7, tol=0)
    assert model.fit(x, y).coef_ == pytest.approx(theta[1:] / x.std(axis=0))
    assert model.predict(x) == pytest.approx(unit @ theta)
    assert model.loss_history_[-1] == pytest.approx(np.sum((unit @ theta - y) ** 2))
    assert np.isnan(model.coef_p_).all()
    assert "stopped short" in model.summary()
    assert len(model.loss_history_) == 7


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_diverging_step_suggests_one_that_works(problem, solver):
    x, y, _ = problem
    with pytest.raises(InputError, match="diverges") as error:
        LinearRegressor(solver=solver, learning_rate=5.0).fit(x, y)
    step = float(re.search(r"Use learning_rate=([\d.e-]+),", str(error.value))[1])
    model = LinearRegressor(solver=solver, learning_rate=step, max_iter=50, tol=0).fit(x, y)
    assert model.score(x, y) > 0.9


def test_stopping_short_warns(problem):
    with pytest.warns(FoldfitWarning, match="did not converge"):
        LinearRegressor(solver="gd", max_iter=2).fit(*problem)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("steps", [8, 2000])
def test_divergence_can_be_watched(problem, solver, steps):
    model = LinearRegressor(solver=solver, learning_rate=2.5, max_iter=steps, tol=0, batch_size=200)
    with pytest.warns(FoldfitWarning, match="diverges"):
        history = model.fit(*problem[:2]).loss_history_
    assert len(history) >= 8
    assert np.all(np.diff(history) > 0)
    assert np.isfinite(model.predict(problem[0])).all()
