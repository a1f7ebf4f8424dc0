"""The penalty of least cross-validated loss, where leave-one-out has no shortcut."""

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.copies import hash_rows
from foldfit.blocks.rows import Floats, Folds, Rows, check_finite, dense, is_sparse
from foldfit.errors import InputError
from foldfit.linear.direct import decompose
from foldfit.linear.lasso import LassoPath, largest_alpha
from foldfit.linear.loss_path import LossPath
from foldfit.linear.objective import each_target
from foldfit.losses import Loss, Pinball

_FOLDS = 10
_LASSO_PENALTIES, _LOSS_PENALTIES = 100, 25
_ROUGH_FROM = 1000  # rows, and 20 for each term: there the rough path chooses as well


def _folds(rows: Rows, count: int) -> Folds:
    """By content, so that copies stay together and no order of rows or columns matters."""
    x = rows.x
    if is_sparse(x):  # a projection tells sparse rows apart without making them dense
        x = dense(x @ np.random.default_rng(0).random((x.shape[1], 2)))
    hashes = hash_rows(np.sort(x, axis=1)) + hash_rows(rows.y)
    distinct, ranks = np.unique(hashes, return_inverse=True)
    if len(distinct) < 3:
        raise InputError(
            f"alpha='auto' needs at least 3 different rows, but n_samples={len(rows)}."
        )
    return Folds(ranks % count, min(count, len(distinct)))


def _at_constant(rows: Rows, loss: Loss, *, intercept: bool) -> Rows:
    """Least squares with the loss's slope and curvature at its best constant."""
    y, weights = rows.y[:, 0], rows.all_weights
    level = loss.best_constant(y, weights) if intercept else 0.0
    if isinstance(loss, Pinball):
        loss = loss.rounded(y - level, weights, 0.5)
    loss = loss.scaled_to(y - level, weights)
    linear = loss.link(np.full(len(y), level)) if level else np.zeros(len(y))
    curvatures, working = loss.newton(y, linear, 1.0)
    return Rows(rows.x, working[:, None], curvatures * weights)


def _penalties(rows: Rows, terms: Terms, loss: Loss, l1_ratio: float, *, intercept: bool) -> Floats:
    """Falling, from one that leaves next to nothing of the coefficients."""
    count = _LASSO_PENALTIES if loss.is_quadratic else _LOSS_PENALTIES
    own = (
        [rows]
        if loss.is_quadratic
        else [_at_constant(one, loss, intercept=intercept) for one in each_target(rows)]
    )
    if l1_ratio:
        top = max(largest_alpha(one, terms, l1_ratio, intercept=intercept) for one in own) or 1.0
        return top * np.geomspace(1, 1e-4 if len(rows) > terms.count else 1e-3, count)
    alphas = np.array([0.0, 1.0])
    values = np.concatenate(
        [decompose(one, terms, alphas, intercept=intercept)[1].values for one in own]
    )
    return (
        np.geomspace(values.max() * 1e3, values.min() / 1e3, count) if len(values) else alphas[1:]
    )


def cross_validated_penalty(
    rows: Rows, terms: Terms, loss: Loss, l1_ratio: float, *, intercept: bool
) -> float:
    """One for all the targets. Ties go to the stronger."""
    check_finite(rows.x, "X")
    folds = _folds(rows, _FOLDS if loss.is_quadratic else _FOLDS // 2)
    alphas = _penalties(rows, terms, loss, l1_ratio, intercept=intercept)
    if loss.is_quadratic:
        squares = LassoPath(terms, [*alphas], l1_ratio, intercept=intercept).squared_errors(
            rows, folds
        )
        return float(alphas[squares.sum(axis=(0, 2)).argmin()])
    rough = len(rows) > _ROUGH_FROM + 20 * terms.count
    path = LossPath([terms], [*alphas], loss, l1_ratio=l1_ratio, intercept=intercept, rough=rough)
    tested, errors = rows.take(np.concatenate(folds.tests)), np.zeros(len(alphas))
    weights, predictions = (
        tested.all_weights,
        np.concatenate(path.predict_splits(rows, folds), axis=1),
    )
    for y, found in zip(tested.y.T, predictions.transpose(2, 0, 1), strict=True):
        # A fold that holds every positive target leaves no fit, whatever the penalty.
        found = np.where(np.isnan(found), y, found)
        closest = found[np.argmin(np.abs(found - y) @ weights)]
        errors += loss.scaled_to(y - closest, weights).value(y, found) @ weights
    return float(alphas[errors.argmin()])
