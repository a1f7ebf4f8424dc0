"""Prediction intervals from the residuals of rows that the model had not seen.

A small spline model learns how the residuals' size varies. Each residual is divided by the size
expected of it without its own help, and an interval is that size times a quantile of the ratios
(locally weighted conformal prediction; Lei, G'Sell, Rinaldo, Tibshirani and Wasserman).
"""

import math
from dataclasses import dataclass

import numpy as np

from foldfit.bases import Spline
from foldfit.blocks.rows import Floats, Rows
from foldfit.errors import InputError, check_level
from foldfit.linear.direct import decompose, solve
from foldfit.linear.formula import Formula
from foldfit.linear.leave_out import leave_one_out

_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Intervals:
    """`clues` are a few columns that may tell how noisy a row is, without missing cells."""

    root_size: Formula  # of |residual|, whose square root is far less skewed
    low: Floats
    high: Floats
    floor: float
    ratios: Floats  # rising

    @staticmethod
    def calibrate(clues: Floats, residuals: Floats) -> "Intervals":
        clues, residuals = clues[:_MOST_ROWS], np.abs(residuals[:_MOST_ROWS])
        low, high = np.quantile(clues, [0.002, 0.998], axis=0)
        roots = np.sqrt(residuals)
        rows = Rows(np.clip(clues, low, high), roots[:, None])
        terms = Spline(int(np.clip(len(rows) ** (1 / 3) + 1, 2, 12)), degree=1).learn(rows.x)
        alphas = len(rows) * np.array([1e-3, 1e-2, 0.1, 0.3, 1, 3, 1e3])
        equations, spectrum = decompose(rows, terms, alphas, intercept=True)
        floor = max(0.3 * float(roots.mean()), 1e-150)
        unseen = np.tile(roots.mean(), (len(alphas), len(rows)))
        if len(rows) > 2:
            unseen = leave_one_out(rows, equations, spectrum, alphas)[:, :, 0]
        sizes = np.maximum(unseen, floor) ** 2
        # A size that is too small costs more than one too large, as under a Laplace likelihood.
        losses = np.log(sizes).mean(axis=1) + np.log((residuals / sizes).mean(axis=1) + 1e-300)
        best = int(losses.argmin())
        formula = solve(equations, spectrum, float(alphas[best])).formula
        return Intervals(formula, low, high, floor, np.sort(residuals / sizes[best]))


def ratio_at(ratios: Floats, level: float) -> float:
    """The quantile of rising ratios that covers `level` of new ones."""
    count = len(ratios)
    rank = math.ceil(check_level(level) * (count + 1) - 1e-9)
    if rank > count:
        raise InputError(
            f"There are too few rows for a {level * 100:g}% interval: it needs "
            f"{math.ceil(level / (1 - level) - 1e-9):,} tested rows, and the model has "
            f"{count:,}. Ask for a level of at most "
            f"{math.floor(count / (count + 1) * 1e4) / 1e4:g}."
        )
    return float(ratios[max(rank, 1) - 1])
