"""Tables of ratings, and the steps of their sampler as the textbook gives them."""

import numpy as np
import polars as pl


def ratings(rows=4000, viewers=120, items=80, *, tastes=1.0, effects=0.5, noise=0.3, seed=0):
    """Columns a and b of plain whole numbers, and y. The truth is the same for every seed."""
    truth, random = np.random.default_rng(100), np.random.default_rng(200 + seed)
    a, b = random.integers(0, viewers, rows), random.integers(0, items, rows)
    first, second = truth.normal(size=(viewers, 3))[a], truth.normal(size=(items, 3))[b]
    y = effects * (first[:, 0] + second[:, 0]) + tastes * np.sum(first * second * [0, 1, 0.5], 1)
    return pl.DataFrame({"a": a, "b": b, "y": y + random.normal(0, noise, rows)})


def labelled(table):
    return table.with_columns(a=pl.format("viewer {}", "a"), b=pl.format("item {}", "b"))


def gibbs_step(x, y, weights, noise, precisions, means, start, shocks):
    """Each coefficient in turn from its normal distribution given the others."""
    precision = x.T * weights @ x / noise + np.diag(precisions)
    centre = np.linalg.solve(precision, x.T * weights @ y / noise + precisions * means)
    draw = np.array(start, float)
    for k, shock in enumerate(shocks):
        rest = np.arange(len(draw)) != k
        pull = precision[k, rest] @ (draw - centre)[rest]
        draw[k] = centre[k] - pull / precision[k, k] + shock / np.sqrt(precision[k, k])
    return draw
