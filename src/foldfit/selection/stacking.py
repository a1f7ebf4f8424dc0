"""Weights for a blend, from its members' out-of-fold predictions (Breiman, 1996)."""

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.selection.validation import CrossValidation

_STEPS = 15  # of reweighting


def _least_squares(gaps: Floats, weights: Floats, least: float) -> Floats:
    """A penalty of two rows' error pulls the shares level where the rows are few."""
    products = gaps * (weights / weights.sum()) @ gaps.T
    products += np.diag(products.diagonal() * 2 / len(weights) + 1e-300)
    kept, shares = np.arange(len(gaps)), np.zeros(len(gaps))
    while True:
        found = np.linalg.solve(products[np.ix_(kept, kept)] / products.max(), np.ones(len(kept)))
        found /= found.sum()
        if found.min() >= least:
            shares[kept] = found
            return shares
        kept = np.delete(kept, found.argmin())


def stack(predictions: Floats, validation: CrossValidation, least: float) -> Floats:
    """For members x rows: weights that sum to 1, and are 0 or at least `least`."""
    loss, shares = validation.loss, np.full(len(predictions), 1 / len(predictions))
    for step in range(_STEPS, 0, -1) if not loss.is_quadratic else [1]:
        linear = loss.link(blend := shares @ predictions)
        weights, target = loss.reweighted(validation.y, linear)
        slopes = np.exp(linear) if loss.log_link else 1.0  # a blend is of predictions, not links
        gaps = predictions - (blend + slopes * (target - linear))
        weights = weights / slopes**2 * validation.weights
        shares = _least_squares(gaps, weights, least if step <= 2 else 0.0)
    return shares
