"""The lasso, against scikit-learn and the conditions for an optimum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference.linear import in_pieces
from scipy import sparse
from sklearn.linear_model import ElasticNet

from foldfit.bases import PlainTerms
from foldfit.blocks.rows import Folds, Rows
from foldfit.linear.lasso import Lasso, LassoPath, largest_alpha
from foldfit.linear.reweighted import fit_loss
from foldfit.losses import SQUARED

pytestmark = pytest.mark.filterwarnings("error")


def table(rng, count, columns):
    x = rng.normal(size=(count, columns)) + rng.normal(size=(count, 1))
    return x, x[:, :3] @ [3, -2, 1] + rng.normal(size=count)


def peer(x, y, alpha, ratio, weights=None, intercept=True):
    total = len(y) if weights is None else weights.sum()
    strength = alpha * (1 - ratio / 2) / total
    model = ElasticNet(strength, l1_ratio=ratio / (2 - ratio), tol=1e-13, max_iter=10**6)
    return model.set_params(fit_intercept=intercept).fit(x, y, weights)


def assert_optimal(rows, formula, alphas, ratio):
    slopes, limits = formula.coefficients, alphas * ratio
    pulls = 2 * rows.x.T @ (rows.all_weights[:, None] * (rows.y - formula.predict(rows.x)))
    left = pulls - 2 * alphas * (1 - ratio) * slopes
    allowed = np.where(slopes, limits * np.sign(slopes), left.clip(-limits, limits))
    assert np.abs(left - allowed).max() <= 1e-9 * alphas.max()


@pytest.mark.parametrize("shape", [(200, 8), (30, 250)])
@pytest.mark.parametrize("ratio", [1.0, 0.5])
@pytest.mark.parametrize("intercept", [True, False])
def test_one_pass_agrees_with_scikit_learn(rng, shape, ratio, intercept):
    (x, y), weights, passes = table(rng, *shape), rng.uniform(0.5, 2, shape[0]), []
    rows, terms = Rows(x, y[:, None], weights), PlainTerms(shape[1])
    reduce = in_pieces(rows, 3, passes)
    ours = fit_loss(reduce, rows, terms, SQUARED, 30.0, l1_ratio=ratio, intercept=intercept)
    theirs = peer(x, y, 30.0, ratio, weights, intercept)
    assert ours.estimates[:, 0] == pytest.approx([theirs.intercept_, *theirs.coef_], abs=1e-8)
    assert ((ours.estimates[1:, 0] == 0) == (theirs.coef_ == 0)).all()
    assert len(passes) == 1


@given(
    st.sampled_from([(5, 4), (60, 12), (15, 40), (25, 300)]),
    st.sampled_from(["plain", "copies", "dummies", "close"]),
    st.sampled_from([1.0, 0.9, 0.1]),
    st.integers(0, 999),
)
def test_every_penalty_is_optimal(shape, kind, ratio, seed):
    rng = np.random.default_rng(seed)
    x, y = table(rng, *shape)
    if kind == "copies":
        x[:, 1], x[:, 3] = x[:, 0], 7.0
    elif kind == "dummies":
        x = np.eye(shape[1])[rng.integers(4, size=shape[0])] + (rng.random(shape) < 0.1)
    elif kind == "close":
        x = x[:, :1] + 1e-3 * x
    rows, terms = Rows(x, y[:, None]), PlainTerms(shape[1])
    alphas = largest_alpha(rows, terms, ratio) * np.array([1e-4, 1, 0.999, 0.1, 0.03, 0.01, 1e-3])
    formula = Lasso.of_rows(rows, terms, intercept=True).solve(alphas, ratio)
    assert_optimal(rows, formula, alphas, ratio)
    assert formula.coefficients[:, 1:3].any(axis=0).tolist() == [False, True]


def test_many_sparse_columns_stay_sparse(rng):
    x = sparse.random_array((300, 20_000), density=0.002, format="csr", rng=rng)
    rows = Rows(x, x @ rng.normal(size=(20_000, 1)) + 5, rng.uniform(1, 2, 300))
    alphas = largest_alpha(rows, PlainTerms(20_000), 1.0) * np.array([0.5, 0.05])
    formula = Lasso.of_rows(rows, PlainTerms(20_000), intercept=True).solve(alphas, 1.0)
    assert_optimal(rows, formula, alphas, 1.0)
    found = LassoPath(PlainTerms(20_000), alphas, 1.0).predict(rows, x)
    assert pytest.approx(formula.predict(x)) == found[:, :, 0].T


@pytest.mark.parametrize("shape", [(90, 6), (24, 40)])
def test_the_path_equals_refits(rng, shape):
    (x, y), alphas, folds = (
        table(rng, *shape),
        [3.0, 100.0, 20.0],
        Folds(np.arange(shape[0]) % 3, 3),
    )
    rows, path = Rows(x, np.column_stack([y, -y])), LassoPath(PlainTerms(shape[1]), alphas, 0.8)
    for number, squares in enumerate(path.squared_errors(rows, folds)):
        train, test = folds[number].train, folds[number].test
        errors = [peer(x[train], y[train], a, 0.8).predict(x[test]) - y[test] for a in alphas]
        assert pytest.approx(np.tile(np.square(errors).sum(axis=1), (2, 1))) == squares.T
