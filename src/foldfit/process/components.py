"""A sum of Gaussian processes, each a `Chain` over its own groups and positions.

`learn_variances` finds how large each is, from a few dense blocks of rows. `posterior` then fits
them all to every row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldfit.blocks.rows import Floats, Indices, totals
from foldfit.process.chains import Chain, Exponentials

_LEAST_NOISE, _LARGEST_VARIANCE = 1e-7, 1e5  # of the target's, which keep the factors accurate
_DOUBT = 0.02  # degrees of freedom that slow the fall of a variance that the rows say little of
_MOST_STEPS, _TOLERANCE = 150, 1e-3  # of conjugate gradients; the latter in standard errors


class Block(NamedTuple):
    rows: Indices
    covariances: Floats  # components x rows x rows, of which the last is the noise


class Learned(NamedTuple):
    variances: Floats
    freedoms: Floats  # the degrees of freedom that each component takes
    cost: float  # minus the log likelihood


def learn_variances(blocks: Sequence[Block], y: Floats, start: Floats, steps: int) -> Learned:
    """Towards the greatest marginal likelihood of the blocks, for a target of variance 1.

    With K = sum_j v_j K_j and a = K^-1 y, it is stationary where a' K_j a = tr(K^-1 K_j), so each
    step multiplies v_j by their ratio (MacKay's fixed point).
    """
    from scipy.linalg.lapack import dpotrf, dpotri

    variances = start.copy()
    for _ in range(steps):
        (found, expected), cost = np.zeros((2, len(start))), 0.0
        for rows, covariances in blocks:
            flat = covariances.reshape(len(start), -1)
            root, _ = dpotrf((variances @ flat).reshape(len(rows), -1).T, lower=1, overwrite_a=1)
            cost += np.log(np.abs(root.diagonal())).sum()
            half = dpotri(root, lower=1, overwrite_c=1)[0]
            inverse = half + half.T - np.diag(half.diagonal())
            weights = inverse @ y[rows]
            cost += weights @ y[rows] / 2
            found += flat @ np.outer(weights, weights).ravel()
            expected += flat @ inverse.ravel()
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
