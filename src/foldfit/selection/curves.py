"""Why a model errs: too few rows, too little flexibility, or too much."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Splits

# Fits on the rows and targets given, and predicts the other rows given.
Learner = Callable[[Indices, Floats, Indices], Floats]


def errors_by_size(
    learn: Learner, y: Floats, splits: Splits, sizes: Sequence[int], random: np.random.Generator
) -> dict[str, Any]:
    """Training and validation RMSE from the first rows of each shuffled training set."""
    squares = np.zeros((2, len(sizes), len(splits)))
    for number in range(len(splits)):
        split = splits[number]
        order = random.permutation(split.train)
        for place, size in enumerate(sizes):
            both = np.concatenate([order[:size], split.test])
            errors = (learn(order[:size], y[order[:size]], both) - y[both]) ** 2
            squares[:, place, number] = errors[:size].mean(), errors[size:].mean()
    train, validation = np.sqrt(squares.mean(axis=2))
    return {"train_sizes": np.array(sizes), "train_rmse": train, "validation_rmse": validation}


def known_truth(
    learn: Learner, truth: Floats, noise: float, rounds: int, random: np.random.Generator
) -> dict[str, float]:
    """Refit on fresh normal noise at the same rows, and judge the predictions there."""
    rows = np.arange(len(truth))
    fits = [learn(rows, truth + random.normal(0, noise, len(rows)), rows) for _ in range(rounds)]
    variance = float(np.var(fits, axis=0, ddof=1).mean())
    # The mean of a few fits still wobbles, which would pass for bias.
    bias = max(float(np.mean((np.mean(fits, axis=0) - truth) ** 2)) - variance / rounds, 0.0)
    parts = {"bias_squared": bias, "variance": variance, "noise": noise**2}
    return parts | {"total": sum(parts.values())}


def unknown_truth(
    learn: Learner, y: Floats, units: Indices, rounds: int, random: np.random.Generator
) -> dict[str, float]:
    """Refit on two separate halves of the rows, and judge the predictions of the rest.

    Halves that share no row are independent samples, so half their squared disagreement is an
    unbiased estimate of the variance. A bootstrap's repeated rows would mislead local methods.
    """
    variance, total = 0.0, 0.0
    for _ in range(rounds):
        part = (random.permutation(units.max() + 1) % 5)[units]
        test, halves = np.flatnonzero(part == 4), (np.flatnonzero(part // 2 == n) for n in (0, 1))
        first, second = (learn(half, y[half], test) for half in halves)
        variance += float(np.mean((first - second) ** 2)) / (2 * rounds)
        total += float(np.mean((first - y[test]) ** 2 + (second - y[test]) ** 2)) / (2 * rounds)
    return {"bias_squared_plus_noise": total - variance, "variance": variance, "total": total}
