"""A learned distance between rows.

Each column offers a few features: its warped value, its additive effect, a flag for a missing
cell, or a code for its level. Each feature's scale is learned by the marginal likelihood of a
radial model, on one small block of neighbouring rows at a time, so the cost is the same at any
size of table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldfit.auto.families.additive import AdditiveTerms
from foldfit.bases import Terms
from foldfit.bases.radial import RadialTerms
from foldfit.blocks.rows import Floats, Indices, Mask, Rows
from foldfit.blocks.threads import parallel_map, spans
from foldfit.linear.cholesky import inverse_root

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
    effects: Floats  # of the numbers' terms, scaled to give each column's effect unit spread
    tables: list[Floats]  # by level: its effect, then its code
    scales: Floats  # 0 leaves a feature out

    @staticmethod
    def of(terms: AdditiveTerms, coefficients: Floats, x: Floats) -> tuple["Features", Floats]:
        """The features under an additive fit, and the spread of each column's effect."""
        count, numbers = terms.number_terms, len(terms.origins)
        sample = terms.of_numbers(terms.filling.numbers(x[:2000]))
        sizes = terms.by_number(sample, coefficients[:count]).std(axis=1)
        effects = coefficients[:count] / np.maximum(sizes, 1e-300)[terms.owners[:count]]
        spreads = sizes.tolist()
        tables = []
        for column, shares in enumerate(terms.filling.shares, numbers):
            effect = coefficients[terms.owners == column]
            effect = np.append(effect - shares @ effect, 0.0)
            spreads.append(np.sqrt(shares @ effect[:-1] ** 2))
            tables.append(np.column_stack([effect / max(spreads[-1], 1e-300), _codes(shares)]))
        width = 2 * numbers + sum(terms.filling.slots.incomplete) + sum(t.shape[1] for t in tables)
        return Features(terms, effects, tables, np.ones(width)), np.array(spreads)

    def layout(self) -> tuple[Indices, Indices]:
        """For each feature: its column, and its group, whose features share a scale."""
        numbers = np.arange(len(self.terms.origins))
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
        return np.concatenate(
            [np.zeros(len(self.terms.origins), bool), self.terms.cosines == 0, flags, *levels]
        )

    def scaled(self, scales: Floats) -> "Features":
        return replace(self, scales=scales)

    def place_block(self, x: Floats) -> Floats:
        filling, numbers = self.terms.filling, len(self.terms.origins)
        terms = self.terms.of_numbers(filling.numbers(x))
        effects = np.clip(self.terms.by_number(terms, self.effects), -50, 50).T
        parts = [terms[:numbers].T, effects, filling.flags(x), *filling.lookup(x, self.tables)]
        used = self.scales > 0
        return np.ascontiguousarray(np.hstack(parts)[:, used] * self.scales[used])

    def place(self, x: Floats) -> Floats:
        # Rounding to float32 halves a saved model, and makes equal rows equal to the last bit.
        blocks = parallel_map(
            lambda span: self.place_block(x[span]).astype(np.float32), spans(len(x), 2048)
        )
        return np.concatenate(blocks)


@dataclass(frozen=True)
class RadialFeatures(Terms):
    """Matérn terms in a learned distance. The prior is that of the full kernel model."""

    features: Features
    centres: Floats
    noise: float

    @cached_property
    def bumps(self) -> RadialTerms:
        return RadialTerms(self.centres, np.ones(self.centres.shape[1]), "matern")

    @property
    def count(self) -> int:
        return len(self.centres)

    def expand(self, x: Floats) -> Floats:
        return self.bumps.expand(self.features.place_block(x))

    def names(self, columns: Sequence[str]) -> list[str]:
        return self.bumps.names(columns)

    def prior(self) -> Floats:
        return self.noise * self.bumps.expand(self.centres)

    def penalty(self, spread: Floats) -> Floats:
        return np.full(self.count, 1e-3 * self.noise**0.5)  # only to keep near centres apart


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
