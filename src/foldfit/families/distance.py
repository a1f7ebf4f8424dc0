"""A learned distance between rows.

Each column offers a few features: its warped value, its additive effect, a flag for a missing
cell, or a code for its level. Each feature's scale is learned by the marginal likelihood of a
radial model, on one small block of neighbouring rows at a time, so the cost is the same at any
size of table.
"""

from dataclasses import dataclass

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Mask, Rows
from foldfit.families.smooth import AdditiveTerms
from foldfit.graph.building import joined
from foldfit.graph.nodes import Affine, Clip, Node
from foldfit.linear.cholesky import inverse_root

_LARGEST_EFFECT = 50  # in its own spreads
_CODE_WIDTH = 8


def _codes(shares: Floats) -> Floats:
    """Points about equally far apart, one for each level, and their mean for unseen ones."""
    count = len(shares)
    if count <= _CODE_WIDTH:
        codes = np.eye(count) if count != 2 else np.array([[0.0], [2.0]])
    else:
        codes = np.random.RandomState(count).normal(size=(count, _CODE_WIDTH))
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
    return np.vstack([codes, shares @ codes])


@dataclass(frozen=True)
class Features:
    """Numbers' warped values, then their effects, their flags, and each category's features."""

    terms: AdditiveTerms
    effects: Floats  # the numbers' terms x numbers, which gives each column's effect unit spread
    tables: list[Floats]  # by level: its effect, then its code
    importance: Floats  # the spread of each column's effect

    @staticmethod
    def of(terms: AdditiveTerms, coefficients: Floats, x: Floats) -> "Features":
        """Under an additive fit."""
        curves, numbers = terms.curves, len(terms.filling.means)
        effects = np.zeros((curves.count, numbers))
        effects[np.arange(curves.count), curves.owners] = coefficients[: curves.count]
        sizes = (terms.parts[0].evaluate(x[:2000]) @ effects).std(axis=0)
        spreads, tables = sizes.tolist(), []
        for column, mixtures in enumerate(terms.filling.one_hot.tables, numbers):
            effect, shares = mixtures @ coefficients[terms.owners == column], mixtures[-1]
            effect -= effect[-1]
            spreads.append(np.sqrt(shares @ effect[:-1] ** 2))
            tables.append(
                np.column_stack([effect / max(spreads[-1], 1e-300), mixtures @ _codes(shares)[:-1]])
            )
        return Features(terms, effects / np.maximum(sizes, 1e-300), tables, np.array(spreads))

    def layout(self) -> tuple[Indices, Indices]:
        """For each feature: its column, and its group, whose features share a scale."""
        numbers = np.arange(len(self.terms.filling.means))
        columns = [numbers, numbers, np.flatnonzero(self.terms.filling.slots.incomplete)]
        fresh = [np.ones(sum(map(len, columns)), np.intp)]
        for column, table in enumerate(self.tables, len(numbers)):
            columns.append(np.full(table.shape[1], column))
            fresh.append(np.array(np.arange(table.shape[1]) < 2, np.intp))
        return np.concatenate(columns), np.concatenate(fresh).cumsum() - 1

    def repeats(self) -> Mask:
        """Features that only repeat another: the effects of two-valued columns."""
        flags = np.zeros(sum(self.terms.filling.slots.incomplete), bool)
        levels = [(np.arange(table.shape[1]) == 0) & (len(table) <= 3) for table in self.tables]
        plain = self.terms.curves.cosines == 0
        return np.concatenate([np.zeros_like(plain), plain, flags, *levels])

    def node(self, scales: Floats) -> Node:
        """The features times their scales, without those whose scale is 0."""
        (curves, flags, _), numbers = self.terms.parts, self.effects.shape[1]
        widths = [2 * numbers, flags.width, *(table.shape[1] for table in self.tables)]
        own, flagged, *by_level, _ = np.split(scales, np.cumsum(widths))
        weights = (np.hstack([np.eye(*self.effects.shape), self.effects]) * own)[:, own > 0]
        limits = np.repeat([np.inf, _LARGEST_EFFECT], numbers)[own > 0] * own[own > 0]
        tables = [(table * s)[:, s > 0] for table, s in zip(self.tables, by_level, strict=True)]
        return joined(
            Clip([Affine([curves], weights)], -limits, limits),
            Affine([flags], np.diag(flagged)[:, flagged > 0]),
            self.terms.filling.lookup(tables),
        )


@dataclass(frozen=True)
class Metric:
    scales: Floats  # by feature
    noise: float  # variance of a row of weight 1, over that of the signal


def _likelihood_gradient(x: Floats, y: Floats, noises: Floats, shape: str) -> tuple[Floats, float]:
    """Of the negative log marginal likelihood, by each feature's log scale and by the log noise.

    With K the covariance, a = K^-1 y and the signal's variance s profiled out, a change dK adds
    trace((K^-1 - a a' / s) dK) / 2.
    """
    norms = np.einsum("ij,ij->i", x, x)
    distances = x @ (-2 * x.T)
    distances += norms
    distances += norms[:, None]
    np.sqrt(np.abs(distances, out=distances), out=distances)
    slopes = np.exp(-distances)  # -2 dK / d(distance^2), for the Matérn
    covariance = slopes * (1 + distances) + 1 if shape == "matern" else slopes + 1
    if shape == "laplace":
        slopes /= np.maximum(distances, 1e-4)
    np.fill_diagonal(covariance, 2 + noises)
    if (root := inverse_root(covariance)) is None:
        return np.zeros(x.shape[1]), -1.0  # rounding outweighs the noise, which must grow
    pull = root @ root.T
    along = pull @ y
    pull -= np.outer(along, along * (len(y) / (y @ along + 1e-300)))
    by_noise = float(pull.diagonal() @ noises / 2)
    np.fill_diagonal(slopes, 0.0)
    pull *= slopes
    return np.einsum("ij,ij->j", x, pull @ x - pull.sum(axis=1)[:, None] * x), by_noise


def learn_metric(
    rows: Rows, groups: Indices, start: Floats, shape: str, *, pool: int, block: int, steps: int
) -> Metric:
    """Adam on log scales. A block is a row's nearest among `pool` rows, which sets its reach."""
    random, weights = np.random.RandomState(0), rows.all_weights / rows.all_weights.mean()
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    logs = np.append(np.log(start[firsts]), np.log(0.1))
    y = (rows.y[:, 0] - rows.y.mean()) / (rows.y.std() or 1)
    mean, square = np.zeros_like(logs), np.zeros_like(logs)
    for step in range(1, steps + 1):
        scales, chosen = np.exp(logs[groups]), np.arange(len(y))
        if len(y) > block:
            first = random.randint(max(len(y) - pool, 0) + 1)
            gaps = rows.x[first : first + pool] - rows.x[random.randint(len(y))]
            chosen = (
                first + np.argpartition(np.square(gaps, out=gaps) @ scales**2, block - 1)[:block]
            )
        x = (rows.x[chosen] - rows.x[chosen].mean(axis=0)) * scales
        noises = np.exp(logs[-1]) / weights[chosen] + 1e-7
        by_feature, by_noise = _likelihood_gradient(x, y[chosen] - y[chosen].mean(), noises, shape)
        gradient = np.append(np.bincount(groups, by_feature), by_noise)
        gradient[:-1] += 0.5 * (logs[:-1] - logs[:-1].mean()) * len(chosen) / len(y)
        mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * gradient**2
        move = mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.95**step)) + 0.3)
        move[-1] *= 2
        logs -= 0.15 * min(1, 2 - 2 * (step - 1) / steps) * move
        logs[-1] = np.clip(logs[-1], -14, 6)
    return Metric(np.exp(logs[groups]), float(np.exp(logs[-1]) * rows.all_weights.mean()))
