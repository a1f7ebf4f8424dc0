"""A sum of Gaussian processes, each a `Chain` over its own groups and positions.

`learn_variances` finds how large each is, from a few dense blocks of rows. `posterior` then fits
them all to every row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices, totals
from foldfit.process.chains import Chain, Exponentials

Places = NDArray[np.uint32]
_LEAST_NOISE, _LARGEST_VARIANCE = 1e-7, 1e5  # of the target's, which keep the factors accurate
_DOUBT = 0.02  # degrees of freedom that slow the fall of a variance that the rows say little of
_MOST_STEPS, _TOLERANCE = 150, 1e-3  # of conjugate gradients; the latter in standard errors


@kernel
def _spread(ends: Indices, pairs: Places, values: Floats, matrix: Floats) -> None:
    for cell in range(len(values)):
        value = values[cell]
        for pair in pairs[ends[cell] : ends[cell + 1]]:
            matrix[pair] += value


@kernel
def _gather(ends: Indices, pairs: Places, first: Floats, second: Floats, sums: Floats) -> None:
    for cell in range(len(sums)):
        one, other = 0.0, 0.0
        for pair in pairs[ends[cell] : ends[cell + 1]]:
            one += first[pair]
            other += second[pair]
        sums[cell, 0], sums[cell, 1] = one, other


@dataclass(frozen=True)
class Block:
    """The covariances of a few rows, under each shape and lastly as noise.

    Most pairs of rows are unrelated under a term, and the rest lie at few different distances. So
    a cell stands for a term's pairs at one distance. Only the upper triangle is kept, which is the
    lower one to LAPACK.
    """

    rows: Indices
    pairs: Places  # in the flattened matrix, cell after cell
    ends: Indices  # of each cell's pairs, after a first 0
    values: Any  # sparse, cells x shapes

    @staticmethod
    def of(
        rows: Indices, terms: Iterable[tuple[Indices, Floats, list[Exponentials]]], noise: Floats
    ) -> "Block":
        """A term is each row's group and position, and its shapes."""
        from scipy.sparse import block_diag

        count = len(rows)
        upper, pairs, sizes, values = ~np.tri(count, k=-1, dtype=bool), [], [], []
        for groups, positions, shapes in terms:
            related = np.flatnonzero((groups[:, None] == groups) & upper)
            distances = np.abs(positions[related // count] - positions[related % count])
            order = np.argsort(distances)
            firsts = np.flatnonzero(np.diff(distances[order], prepend=-1))
            pairs.append(related[order])
            sizes.append(np.diff(firsts, append=len(order)))
            values.append(np.column_stack([own.at(distances[order[firsts]]) for own in shapes]))
        ends = np.concatenate([[0], *sizes, np.ones(count, np.intp)]).cumsum()
        places = np.concatenate([*pairs, np.arange(count) * (count + 1)]).astype(np.uint32)
        return Block(rows, places, ends, block_diag([*values, noise[:, None]], "csr"))

    def covariance(self, variances: Floats) -> Floats:
        matrix = np.zeros((len(self.rows), len(self.rows)))
        _spread(self.ends, self.pairs, self.values @ variances, matrix.ravel())
        return matrix

    def traces(self, first: Floats, second: Floats) -> Floats:
        """Of two symmetric matrices' products with each shape's covariance. They are spoiled."""
        for own in (first, second):
            np.fill_diagonal(own, own.diagonal() / 2)
        sums = np.empty((len(self.ends) - 1, 2))
        _gather(self.ends, self.pairs, first.ravel(), second.ravel(), sums)
        return np.asarray(2 * (self.values.T @ sums)).T


class Learned(NamedTuple):
    variances: Floats
    freedoms: Floats  # the degrees of freedom that each component takes
    cost: float  # minus the log likelihood


def learn_variances(blocks: Sequence[Block], y: Floats, start: Floats, steps: int) -> Learned:
    """Towards the greatest marginal likelihood of the blocks, for a target of variance 1.

    With K = sum_j v_j K_j and a = K^-1 y, it is stationary where a' K_j a = tr(K^-1 K_j), so each
    step multiplies v_j by their ratio (MacKay's fixed point).
    """
    from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

    variances = start.copy()
    for _ in range(steps):
        traces, cost = np.zeros((2, len(start))), 0.0
        for block in blocks:
            root, _ = dpotrf(block.covariance(variances).T, lower=1, overwrite_a=1, clean=0)
            weights = dpotrs(root, y[block.rows], lower=1)[0]
            cost += np.log(np.abs(root.diagonal())).sum() + weights @ y[block.rows] / 2
            inverse = dpotri(root, lower=1, overwrite_c=1)[0].T
            traces += block.traces(np.outer(weights, weights), inverse)
        found, expected = traces
        freedoms = np.maximum(variances * expected, 0)
        variances *= np.clip(
            (np.maximum(variances * found, 0) + _DOUBT) / (freedoms + _DOUBT), 0.1, 10
        )
        variances = np.minimum(variances, _LARGEST_VARIANCE)
        variances[-1] = max(variances[-1], _LEAST_NOISE)
    return Learned(variances, freedoms, float(cost))


@dataclass(frozen=True)
class Component:
    """Its points are the different pairs of a group and a position, in order."""

    covariance: Exponentials
    groups: Indices
    positions: Floats
    points: Indices  # of the rows

    @staticmethod
    def of(covariance: Exponentials, groups: Indices, positions: Floats) -> "Component":
        values, ranks = np.unique(positions, return_inverse=True)
        pairs, points = np.unique(groups * len(values) + ranks, return_inverse=True)
        return Component(covariance, pairs // len(values), values[pairs % len(values)], points)

    def totals(self, values: Floats) -> Floats:
        return totals(self.points, values, len(self.groups))

    def chain(self, noise: Floats) -> Chain:
        return Chain(self.covariance, self.groups, self.positions, noise)


def posterior(
    components: Sequence[Component], y: Floats, noise: Floats
) -> tuple[list[Floats], Floats]:
    """Each component's weights, whose product with its covariance is its posterior mean; and each
    row's error from the first component's forecast one point ahead.

    The first component is integrated out exactly, which leaves errors of covariance S. The values
    f_j = K_j a_j of the rest solve (X' S^-1 X + K^-1) f = X' S^-1 y, by conjugate gradients. Each
    is preconditioned by its own posterior covariance, which also gives a_j, so that no K_j is
    inverted.
    """
    main, *others = components
    precisions = 1 / noise
    pooled = main.totals(precisions)
    drift = main.chain(1 / pooled)

    def means(values: Floats) -> Floats:
        return main.totals(precisions * values) / pooled

    def whitened(values: Floats) -> Floats:
        """S^-1 values."""
        own = means(values)
        return precisions * (values + (drift.solve(own) / pooled - own)[main.points])

    rough = 1 / (noise + (drift.variances - 1 / pooled)[main.points])
    masses = [own.totals(rough) for own in others]
    chains = [own.chain(1 / mass) for own, mass in zip(others, masses, strict=True)]
    ends = np.cumsum([0, *map(len, masses)])
    spans, mass = list(map(slice, ends, ends[1:])), np.concatenate([np.empty(0), *masses])

    def gathered(values: Floats) -> Floats:
        found = np.empty(len(mass))
        for own, span in zip(others, spans, strict=True):
            found[span] = own.totals(values)
        return found

    left, residual = y.copy(), gathered(whitened(y))
    (weights, step, weight_step, solved), before = np.zeros((4, len(mass))), np.inf
    for _ in range(_MOST_STEPS):
        scaled = residual / mass
        for chain, span in zip(chains, spans, strict=True):
            solved[span] = chain.solve(scaled[span])
        scaled -= solved / mass
        if (size := float(residual @ scaled)) <= _TOLERANCE**2 * len(y):
            break
        step, weight_step = scaled + size / before * step, solved + size / before * weight_step
        moved = np.zeros(len(y))
        for own, span in zip(others, spans, strict=True):
            moved += step[span].take(own.points)
        curved = gathered(whitened(moved)) + weight_step
        stride, before = size / float(step @ curved), size
        weights += stride * weight_step
        left -= stride * moved
        residual -= stride * curved
    level = means(left)
    errors = left + (drift.innovations(level) - level)[main.points]
    return [drift.solve(level), *(weights[span] for span in spans)], errors
