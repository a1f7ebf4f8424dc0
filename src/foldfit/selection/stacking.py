"""Weights for a blend, from its members' out-of-fold predictions (Breiman, 1996)."""

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.selection.validation import CrossValidation


def stack(predictions: Floats, validation: CrossValidation, least: float) -> Floats:
    """For members x rows: weights that sum to 1, and are 0 or at least `least`.

    A penalty of two rows' error pulls them level where the rows are few.
    """
    weights, target = validation.loss.reweighted(validation.y, predictions.mean(axis=0))
    weights, gaps = weights * validation.weights, predictions - target
    products = gaps * (weights / weights.sum()) @ gaps.T
    products += np.diag(products.diagonal() * 2 / len(target) + 1e-300)
    kept, shares = np.arange(len(predictions)), np.zeros(len(predictions))
    while True:
        found = np.linalg.solve(products[np.ix_(kept, kept)] / products.max(), np.ones(len(kept)))
        found /= found.sum()
        if found.min() >= least:
            shares[kept] = found
            return shares
        kept = np.delete(kept, found.argmin())
