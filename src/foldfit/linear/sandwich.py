"""Standard errors that let the rows of a cluster err together (Liang and Zeger, 1986).

In coordinates u whose weighted products are the identity, a cluster's score is the sum of w r u
over its rows, with r the residual. The estimates' covariance is the scores' sum of products.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Rows, totals
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula


class _Scores(NamedTuple):
    clusters: Any
    sums: Floats  # clusters x (the constant, then the terms about their mean)

    @staticmethod
    def of(clusters: Any, values: Floats) -> "_Scores":
        keys, which = np.unique(clusters, return_inverse=True)
        return _Scores(keys, np.column_stack([totals(which, own) for own in values.T]))

    def merge(self, other: "_Scores") -> "_Scores":
        return _Scores.of(
            np.append(self.clusters, other.clusters), np.vstack([self.sums, other.sums])
        )


@dataclass(frozen=True)
class _Scoring:
    formula: Formula
    mean: Floats

    def __call__(self, rows: Rows, index: Indices | None) -> _Scores:
        rows = rows if index is None else rows.take(index)
        terms = self.formula.terms.expand(rows.x)
        pulls = (rows.y - self.formula.from_terms(terms)) * rows.all_weights[:, None]
        return _Scores.of(rows.clusters, np.hstack([pulls, pulls * (terms - self.mean)]))


def clustered_errors(fit: LinearFit, reduce: Callable[[Any], Any]) -> Floats:
    """For an unpenalised fit of one target with an intercept, from the rows that it solves.

    The usual allowance for few clusters and rows is G / (G - 1) times (n - 1) / (n - k).
    """
    classical = fit.standard_errors[:, 0]
    if fit.equations is None or fit.spectrum is None or np.isnan(classical).all():
        return classical
    summary, root = fit.equations.summary, fit.spectrum.root(0.0)
    mean = summary.mean[: summary.terms]
    scores = reduce(_Scoring(fit.formula, mean)).sums
    slopes = root @ (scores[:, 1:] @ root).T
    influences = np.vstack([scores[:, 0] / summary.weight - mean @ slopes, slopes])
    spread = np.linalg.norm(fit.formula.terms.readable_quickly(influences), axis=1)
    allowance = len(scores) / max(len(scores) - 1, 1) * (summary.rows - 1) / fit.degrees_of_freedom
    return np.where(np.isnan(classical), np.nan, spread * np.sqrt(allowance))
