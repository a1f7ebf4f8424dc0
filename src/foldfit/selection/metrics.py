"""Errors of predictions, and how well they are known."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, totals
from foldfit.losses import SQUARED, Huber, Loss, parse_loss

_MOST_BASELINE_ROWS = 2_000_000


def total_squares(y: Floats, weights: Floats) -> Floats:
    """The squared error of predicting the mean."""
    gaps = y - y[0]
    return np.asarray(weights @ (gaps - weights @ gaps / weights.sum()) ** 2)


def _r_squared(squares: Floats, _: float, whole: Floats) -> Floats:
    """Where the target is constant, 1 for a perfect prediction and else 0, as in scikit-learn."""
    return np.where(whole > 0, 1 - squares / np.where(whole > 0, whole, 1), squares == 0)


# Scores by scikit-learn's names, from (squared error, total weight, `total_squares`).
FROM_SQUARES: dict[str | None, Callable[[Floats, float, Floats], Floats]] = {
    "neg_mean_squared_error": lambda squares, weight, _: -squares / weight,
    "neg_root_mean_squared_error": lambda squares, weight, _: -np.sqrt(squares / weight),
    "r2": _r_squared,
    None: _r_squared,
}


class Errors:
    """The errors of one target's predictions, added a batch at a time.

    Rows of one cluster (a group, a stretch of time, or copies) may err together, so clusters are
    the unit of the interval. Rows that stand alone are pooled into at most 100,000 clusters.
    """

    def __init__(self, loss: Loss = SQUARED) -> None:
        self.loss, self.rows, self._origin, self._sums = loss, 0, 0.0, np.zeros(4)
        self._keys, self._clusters = np.empty(0, np.uint64), np.empty((3, 0))
        self._kept, self._stride = np.empty((3, 0)), 1  # evenly spaced rows, for the baseline
        self._timed, self._start = False, 0.0

    def add(
        self,
        y: Floats,
        predictions: Floats,
        weights: Floats,
        keys: Any = None,
        times: Floats | None = None,
        exposures: Floats | None = None,
    ) -> None:
        facts = np.array([y, weights, np.ones(len(y)) if exposures is None else exposures])
        self._kept = np.hstack([self._kept, facts[:, -self.rows % self._stride :: self._stride]])
        while self._kept.shape[1] > _MOST_BASELINE_ROWS:
            self._kept, self._stride = self._kept[:, ::2], 2 * self._stride
        self._timed = times is not None
        if times is not None:  # rounding their distance from the first keeps them few
            self._start = self._start if self.rows else times[0]
            fraction, power = np.frexp(times - self._start)
            keys = np.ldexp(np.round(fraction * 2**14), power - 14)
        elif keys is None:
            keys = (self.rows + np.arange(len(y))) % 100_000
        self._origin = self._origin if self.rows else float(y.mean())
        self.rows += len(y)
        errors, gaps = predictions - y, y - self._origin
        self._sums += [
            weights @ np.abs(errors),
            weights @ gaps,
            weights @ gaps**2,
            weights @ weights,
        ]
        keys = np.concatenate([self._keys.astype(keys.dtype), keys])
        self._keys, which = np.unique(keys, return_inverse=True)
        losses = self.loss.value(y, predictions)
        joined = np.hstack([self._clusters, [weights, weights * errors**2, weights * losses]])
        self._clusters = np.array([np.bincount(which, values) for values in joined])

    def _interval(self, losses: Floats, least: float, *, crossed: bool) -> list[float] | list[None]:
        """95%, for the mean of the clusters' losses, from the standard error of its logarithm.

        A small sample tends to miss its largest errors, so the spread is never taken to be less
        than the `least` relative variance of a row's loss, and the upper side is stretched by the
        skew. Cross-validated errors share training rows, which makes their mean vary more than they
        show (Bates, Hastie and Tibshirani); `crossed` allows for that, by a factor set in
        simulation.
        """
        from scipy.special import stdtrit  # slow to import, and predicting needs none

        weights, squares = self._clusters[0], losses
        if self._timed:
            count = int(np.clip(self.rows ** (1 / 3), 5, 12))
            shares = (np.cumsum(weights) - weights / 2) / weights.sum()
            stretches = np.unique((shares * count).astype(np.intp), return_inverse=True)[1]
            weights, squares = totals(stretches, weights), totals(stretches, squares)
        if len(weights) < 2:
            return [None, None]
        if not squares.any():
            return [0.0, 0.0]
        pulls = squares / squares.sum() - weights / weights.sum()
        normal = least * self._sums[3] / weights.sum() ** 2
        variance = max(pulls @ pulls * len(pulls) / (len(pulls) - 1), normal)
        half = stdtrit(len(pulls) - 1, 0.975) * math.sqrt(variance)
        half *= 1.15 + min(20 / self.rows, 0.5) if crossed else 1
        skew = max(float(pulls**2 @ pulls / variance**1.5), 0.0)
        mean = squares.sum() / weights.sum()
        return [mean * math.exp(-half), mean * math.exp(min(half * (1 + skew / 2), 40.0))]

    def _baseline(self) -> float:
        """The loss of the best constant for these rows, times any exposure."""
        (y, weights, exposures), loss = self._kept, self.loss
        rate = loss.best_constant(y / exposures, weights * exposures ** (loss.degree or 0))
        return float(np.average(loss.value(y, rate * exposures), weights=weights))

    def describe(self, method: str) -> dict[str, Any]:
        """The `test` object of a summary."""
        (weight, squares, loss), crossed = self._clusters.sum(axis=1), method in ("nested", "folds")
        of_squares = self._interval(self._clusters[1], 2, crossed=crossed)
        absolute, mean, second, _ = self._sums / weight
        variance = second - mean**2
        return {
            "method": method,
            "rows": self.rows,
            "rmse": math.sqrt(squares / weight),
            "mae": float(absolute),
            "r2": float(1 - squares / weight / variance) if variance > 1e-12 * second else None,
            "rmse_interval": [end and math.sqrt(end) for end in of_squares],
            "loss": self.loss.name,
            "mean_loss": loss / weight,
            "loss_interval": of_squares
            if self.loss.is_quadratic
            else self._interval(self._clusters[2], 0.5, crossed=crossed),
            "baseline_loss": self._baseline(),
        } | ({"threshold": self.loss.threshold} if isinstance(self.loss, Huber) else {})


def tested_loss(test: dict[str, Any]) -> Loss:
    """The loss that a summary's `test` was measured in. The first format had only the squared."""
    loss = parse_loss(test.get("loss", SQUARED.name))
    return replace(loss, threshold=test["threshold"]) if isinstance(loss, Huber) else loss


def ranks(values: Floats) -> Floats:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[which])


def correlation(a: Floats, b: Floats) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1))


def ranking_skill(y: Floats, predictions: Floats, units: int) -> float:
    """Spearman's correlation, in its standard errors among so many independent rows."""
    found = min(correlation(ranks(y), ranks(predictions)), 1 - 1e-12)
    return float(found * math.sqrt(max(min(units, len(y)) - 2, 0) / max(1 - found**2, 1e-12)))


def telling_rows(losses: Floats) -> float:
    """How many equal rows would make a mean that is as steady as the mean of these."""
    shares = losses / (losses.sum() or 1)
    return float(1 / (shares @ shares)) if shares.any() else len(losses)


def dominant_rows(squares: Floats) -> tuple[int, float] | None:
    """(how many, their share), if a few rows carry most of the squared error."""
    if len(squares) < 30 or not squares.any():
        return None
    shares = np.cumsum(np.sort(squares)[::-1]) / squares.sum()
    count = int(np.searchsorted(shares, 0.5)) + 1
    return (count, float(shares[count - 1])) if count <= max(1, len(squares) // 200) else None
