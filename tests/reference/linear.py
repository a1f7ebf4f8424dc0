import pickle
from fractions import Fraction
from functools import reduce

import numpy as np
from scipy.optimize import linprog


def exact_ridge(terms, y, alpha=0, weights=None, intercept=True):
    """(intercept, coefficients) from the normal equations, solved in fractions."""
    rows = [[Fraction(1)] * intercept + [Fraction(value) for value in row] for row in terms]
    weights = [Fraction(w) for w in (np.ones(len(rows)) if weights is None else weights)]
    size = len(rows[0])
    system = [
        [sum(w * r[i] * r[j] for w, r in zip(weights, rows, strict=True)) for j in range(size)]
        + [sum(w * r[i] * Fraction(t) for w, r, t in zip(weights, rows, y, strict=True))]
        for i in range(size)
    ]
    for i in range(intercept, size):
        system[i][i] += Fraction(alpha)
    for i in range(size):
        system[i] = [value / system[i][i] for value in system[i]]
        for other in set(range(size)) - {i}:
            factor = system[other][i]
            system[other] = [a - factor * b for a, b in zip(system[other], system[i], strict=True)]
    solution = [Fraction(0)] * (not intercept) + [row[-1] for row in system]
    return solution[0], solution[1:]


def exact_powers(x, degree):
    return [[Fraction(value) ** power for power in range(1, degree + 1)] for value in x]


def ridge_predictions(terms, y, new_terms, alpha=0.0, weights=None, standardise=False):
    """Ridge with an intercept, as least squares on extra rows."""
    weights = np.ones(len(y)) if weights is None else weights
    mean, level = np.average(terms, 0, weights), np.average(y, 0, weights)
    scale = np.sqrt(np.average((terms - mean) ** 2, 0, weights)) if standardise else 1.0
    root, count = np.sqrt(weights), terms.shape[1]
    design = np.vstack([(terms - mean) / scale * root[:, None], np.sqrt(alpha) * np.eye(count)])
    wanted = np.concatenate([(y - level) * root, np.zeros(count)])
    return level + (new_terms - mean) / scale @ np.linalg.lstsq(design, wanted)[0]


def digits(found, true):
    """The fewest correct significant digits among the values."""
    found, true = np.ravel(found).astype(float), np.ravel(true).astype(float)
    errors = np.abs(found - true) / np.where(true == 0, 1, np.abs(true))
    return -np.log10(max(errors.max(), 1e-17))


def least_pinball(x, y, level, prices, lasso=0.0, intercept=True):
    """The least of sum(prices * pinball) + lasso * sum(|coef|), from the dual programme."""
    rows, limits = x.T, np.full(2 * x.shape[1], lasso)
    balance = {"A_eq": np.ones((1, len(y))), "b_eq": [0]} if intercept else {}
    bounds = np.outer(prices, [level - 1, level])
    return -linprog(-y, np.vstack([rows, -rows]), limits, bounds=bounds, **balance).fun


def in_pieces(rows, pieces, passes=None):
    """A `reduce` over blocks that get their reduction as a worker would, and count the passes."""

    def reduce_blocks(reduction):
        if passes is not None:
            passes.append(reduction)
        reduction = pickle.loads(pickle.dumps(reduction))
        parts = [
            reduction(rows.take(part)) for part in np.array_split(np.arange(len(rows)), pieces)
        ]
        return reduce(lambda a, b: a.merge(b), pickle.loads(pickle.dumps(parts)))

    return reduce_blocks
