"""Errors of predictions, and how well they are known."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, Indices


def total_squares(y: Floats, weights: Floats) -> Floats:
    """The squared error of predicting the mean."""
    gaps = y - y[0]
    return np.asarray(weights @ (gaps - weights @ gaps / weights.sum()) ** 2)


def _r_squared(squares: Floats, _: float, totals: Floats) -> Floats:
    """Where the target is constant, 1 for a perfect prediction and else 0, as in scikit-learn."""
    return np.where(totals > 0, 1 - squares / np.where(totals > 0, totals, 1), squares == 0)


# Scores by scikit-learn's names, from (squared error, total weight, `total_squares`).
FROM_SQUARES: dict[str | None, Callable[[Floats, float, Floats], Floats]] = {
    "neg_mean_squared_error": lambda squares, weight, _: -squares / weight,
    "neg_root_mean_squared_error": lambda squares, weight, _: -np.sqrt(squares / weight),
    "r2": _r_squared,
    None: _r_squared,
}


def _student_quantile(chance: float, freedom: int) -> float:
    """By Fisher's expansion, to 1% from 3 degrees of freedom: SciPy's is slow to import."""
    z = NormalDist().inv_cdf(chance)
    if freedom < 3:
        odd = 2 * chance - 1
        return math.tan(math.pi * odd / 2) if freedom == 1 else odd * math.sqrt(2 / (1 - odd**2))
    terms = [(z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96]
    terms.append((3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return z + sum(term / freedom ** (power + 1) for power, term in enumerate(terms))


def rmse_interval(
    squares: Floats, weights: Floats, clusters: Indices | None, *, crossed: bool
) -> list[float | None]:
    """A 95% interval, from the standard error of the log mean square.

    Rows of one cluster (a group, a stretch of time, or copies) may err together, so clusters are
    the unit. A small sample tends to miss its largest errors, so the spread is never taken to be
    less than that of normal errors, and the upper side is stretched by the skew. Cross-validated
    errors share training rows, which makes their mean vary more than they show (Bates, Hastie
    and Tibshirani); `crossed` allows for that.
    """
    shares = weights / weights.sum()
    mean = float(shares @ squares)
    if mean == 0:
        return [0.0, 0.0]
    pulls = shares * (squares / mean - 1)
    if clusters is not None:
        pulls = np.bincount(np.unique(clusters, return_inverse=True)[1], pulls)
    if len(pulls) < 2:
        return [None, None]
    variance = max(pulls @ pulls * len(pulls) / (len(pulls) - 1), 2 * shares @ shares)
    half = _student_quantile(0.975, len(pulls) - 1) * math.sqrt(variance) * (1.2 if crossed else 1)
    skew = max(float((pulls**3).sum() / variance**1.5), 0.0)
    low, high = -half / 2, min(half * (1 + skew / 2) / 2, 20.0)
    return [math.sqrt(mean) * math.exp(low), math.sqrt(mean) * math.exp(high)]


def describe_errors(
    y: Floats, predictions: Floats, weights: Floats, clusters: Indices | None, method: str
) -> dict[str, Any]:
    """The `test` object of a summary, for one target."""
    errors, shares = predictions - y, weights / weights.sum()
    mean_square, variance = float(shares @ errors**2), float(total_squares(y, shares))
    return {
        "method": method,
        "rows": len(y),
        "rmse": math.sqrt(mean_square),
        "mae": float(shares @ np.abs(errors)),
        "r2": 1 - mean_square / variance if variance > 0 else None,
        "rmse_interval": rmse_interval(errors**2, weights, clusters, crossed=method == "nested"),
    }


def dominant_rows(squares: Floats) -> tuple[int, float] | None:
    """(how many, their share), if a few rows carry most of the squared error."""
    if len(squares) < 30 or not squares.any():
        return None
    shares = np.cumsum(np.sort(squares)[::-1]) / squares.sum()
    count = int(np.searchsorted(shares, 0.5)) + 1
    return (count, float(shares[count - 1])) if count <= max(1, len(squares) // 200) else None
