"""Covariances that let rows differ in noise (White, 1980), or let the rows of a cluster err
together (Liang and Zeger, 1986).

In coordinates u whose weighted products are the identity, a row's score is w r u, with r the
residual, and its leverage is w |u|^2. The covariance of the coefficients of u is the sum of the
products of the rows' scores, or of the clusters' totals of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks.copies import Hashes, label_equal
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import spans
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula
from foldfit.linear.indicators import add_rows
from foldfit.linear.summary import block_rows


@dataclass(frozen=True)
class Whitening:
    """u = (constant, (terms - origin) @ root). With no intercept, the first is 0."""

    origin: Floats
    root: Floats
    constant: float

    @staticmethod
    def of(fit: LinearFit) -> "Whitening":
        assert fit.equations
        assert fit.spectrum
        summary, intercept = fit.equations.summary, fit.equations.intercept
        origin = summary.mean[: summary.terms] * intercept
        return Whitening(origin, fit.spectrum.root(0.0), intercept * summary.weight**-0.5)

    def coordinates(self, terms: Floats) -> Floats:
        u = (terms - self.origin) @ np.pad(self.root, ((0, 0), (1, 0)))
        u[:, 0] = self.constant
        return np.asarray(u)

    @property
    def estimates(self) -> Floats:
        """The constant and the coefficients that each coordinate stands for."""
        matrix = np.pad(self.root, ((1, 0), (1, 0)))
        matrix[0] = np.append(self.constant, -self.origin @ self.root)
        return matrix


class Scores(NamedTuple):
    clusters: Hashes
    sums: Floats  # clusters x coordinates

    def merge(self, other: "Scores") -> "Scores":
        clusters = np.append(self.clusters, other.clusters)
        which, firsts = label_equal(clusters)
        sums = np.zeros((len(firsts), self.sums.shape[1]))
        add_rows(which, np.ones(len(which)), np.vstack([self.sums, other.sums]), sums)
        return Scores(clusters[firsts], sums)

    def products(self, rows: int, parameters: int, count: int | None = None) -> Floats:
        """With the usual allowance for few clusters and rows: G / (G - 1) (n - 1) / (n - k).

        G is their number, unless `count` gives another.
        """
        count = count or len(self.sums)
        allowance = count / max(count - 1, 1) * (rows - 1) / (rows - parameters)
        return np.asarray(self.sums.T @ self.sums * allowance)


class Residuals(NamedTuple):
    """Of a few rows."""

    span: slice
    values: Floats
    coordinates: Floats


def residuals_of(rows: Rows, formula: Formula, whitening: Whitening) -> Iterator[Residuals]:
    for span in spans(len(rows), block_rows(formula.terms.count) // 2):
        terms = formula.terms.expand(rows.x[span])
        values = (rows.y[span] - formula.from_terms(terms))[:, 0]
        yield Residuals(span, values, whitening.coordinates(terms))


class ClusterTotals:
    """Adds up the scores of one block's rows."""

    def __init__(self, rows: Rows, whitening: Whitening) -> None:
        assert rows.clusters is not None
        self.weights, (self.which, firsts) = rows.all_weights, label_equal(rows.clusters)
        sums = np.zeros((len(firsts), 1 + whitening.root.shape[1]))
        self.scores = Scores(rows.clusters[firsts], sums)

    def add(self, residuals: Residuals) -> None:
        span, values, coordinates = residuals
        add_rows(self.which[span], self.weights[span] * values, coordinates, self.scores.sums)


@dataclass(frozen=True)
class Scoring:
    """The reduction to clusters' scores."""

    formula: Formula
    whitening: Whitening

    def __call__(self, rows: Rows) -> Scores:
        totals = ClusterTotals(rows, self.whitening)
        for residuals in residuals_of(rows, self.formula, self.whitening):
            totals.add(residuals)
        return totals.scores


def spreads(estimates: Floats, covariance: Floats) -> Floats:
    """Standard errors, from the covariance of the coordinates."""
    return np.asarray(np.sqrt(np.maximum(((estimates @ covariance) * estimates).sum(axis=1), 0.0)))


def clustered_errors(fit: LinearFit, reduce: Callable[[Any], Any]) -> Floats:
    """For an unpenalised fit of one target, from the rows that it solves."""
    classical = fit.standard_errors[:, 0]
    if fit.equations is None or fit.spectrum is None or np.isnan(classical).all():
        return classical
    whitening, rows = Whitening.of(fit), fit.equations.summary.rows
    scores = reduce(Scoring(fit.formula, whitening))
    covariance = scores.products(rows, rows - round(fit.degrees_of_freedom))
    errors = spreads(fit.formula.terms.readable_quickly(whitening.estimates), covariance)
    return np.where(np.isnan(classical), np.nan, errors)
