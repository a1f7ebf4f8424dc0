"""The automatic search's shortcuts, against their definitions."""

import numpy as np
import pytest

from foldfit.blocks.rows import Rows
from foldfit.families.effects import fit_effects
from foldfit.local.kriging import Kriging
from foldfit.local.points import Points


def distances(a, b, exponent=1):
    return np.linalg.norm(a[:, None] - b, axis=2) ** exponent


@pytest.mark.parametrize("exponent", [1.0, 1.7])
def test_kriging_equals_a_solve_for_each_k(rng, exponent):
    x, y, weights = rng.normal(size=(200, 3)), rng.normal(size=(200, 1)), rng.uniform(1, 2, 200)
    queries = rng.normal(size=(5, 3))
    found = Kriging(Points.of(Rows(x, y, weights)), 0.3, exponent).predict(queries, 60)
    for query, path in zip(queries[:, None], found, strict=True):
        for k in (1, 7, 60):
            near = np.argsort(distances(query, x)[0])[:k]
            covariance = np.exp(-distances(x[near], x[near], exponent)) + np.diag(
                0.3 / weights[near]
            )
            at_query = np.exp(-distances(query, x[near], exponent))
            expected = at_query @ np.linalg.solve(covariance, y[near])
            assert path[k - 1] == pytest.approx(expected.item(), abs=1e-7)


def test_identifier_effects_are_ridge_on_one_hot_columns(rng):
    codes = rng.integers(0, [150, 200, 130], (6000, 3))
    y = (
        rng.normal(size=150)[codes[:, 0]]
        + rng.normal(0, 0.5, 200)[codes[:, 1]]
        + rng.normal(size=6000)
    )
    effects = fit_effects(Rows(codes.astype(float), y[:, None]), y, [(0, 150), (1, 200), (2, 130)])
    assert effects.slots == [0, 1]
    one_hot = np.hstack([np.eye(150)[codes[:, 0]], np.eye(200)[codes[:, 1]]])
    one_hot -= one_hot.mean(axis=0)
    penalty = np.diag([1.0] * 150 + [4.0] * 200)  # the true ratios of the variances
    expected = one_hot @ np.linalg.solve(one_hot.T @ one_hot + penalty, one_hot.T @ y)
    found = effects.predict(codes)
    assert found - found.mean() == pytest.approx(expected, abs=0.1)
