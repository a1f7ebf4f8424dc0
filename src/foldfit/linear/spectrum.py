"""From a summary to a decomposition that solves the normal equations for every penalty.

With G the terms' cross-products, b their products with a target and P the diagonal of penalty
scales, ridge solves (G + alpha P^2) c = b. Given directions V with V'GV = diag(values) and
V'P^2V = I, the solution is V (V'b / (values + alpha)): one division for each further penalty.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from foldfit.bases import Terms
from foldfit.blocks.rows import Floats, Mask
from foldfit.linear.cholesky import inverse_root, solve_positive, upper_factor
from foldfit.linear.summary import Summary

EPSILON = float(np.finfo(np.float64).eps)
# Cross-products lose as many digits as their condition number has.
UNREFINED_CONDITION = 1e6
_FEWEST_CHECKED = 32  # rows, below which an SVD costs next to nothing


@dataclass(frozen=True)
class Spectrum:
    directions: Floats  # terms x rank
    values: Floats
    projections: Floats  # rank x targets
    error: float  # of a solution, relative to its size
    included: float = 0.0  # a penalty that is already part of `values`
    redundant: Mask | None = None  # terms that are combinations of others
    images: Floats | None = None  # a wide factor times `directions`, scaled to length 1

    def shrinkage(self, alphas: Floats) -> Floats:
        """1 / (values + alpha): rank x penalties."""
        return 1 / (self.values[:, None] + (alphas - self.included))

    def coefficients(self, alphas: Floats) -> Floats:
        """Penalties x terms x targets."""
        along = self.shrinkage(alphas)[:, :, None] * self.projections[:, None, :]
        flat = self.directions @ along.reshape(len(self.values), along.shape[1] * along.shape[2])
        return flat.reshape(len(flat), *along.shape[1:]).transpose(1, 0, 2)

    def root(self, alpha: float) -> Floats:
        """R such that R R' is the inverse of G + alpha P^2."""
        return np.asarray(self.directions / np.sqrt(self.values + (alpha - self.included)))


class Equations:
    """The least-squares problem that a summary poses, with or without an intercept."""

    def __init__(self, summary: Summary, terms: Terms, *, intercept: bool) -> None:
        self.summary, self.terms, self.intercept = summary, terms, intercept
        count = summary.terms
        spread = np.sqrt(summary.squares[:count] / summary.weight)
        size = np.hypot(summary.mean[:count], spread)
        self.rounding = EPSILON * np.maximum(size, terms.magnitude)  # of one value of each term
        self.scale = spread if intercept else size
        self.varying = self.scale > 4 * self.rounding
        self.penalty = terms.penalty(np.where(spread > 4 * self.rounding, spread, 1.0))

    @cached_property
    def products(self) -> Floats:
        """Terms x (terms + targets), about the mean only if there is an intercept."""
        if self.intercept:
            return self.summary.products
        summary, mean = self.summary, self.summary.mean
        return np.asarray(summary.products + summary.weight * np.outer(mean[: summary.terms], mean))

    def spectrum(self, alphas: Floats, limit: float = UNREFINED_CONDITION) -> Spectrum | None:
        """A decomposition good for all of `alphas`, or None if that takes a factored summary."""
        count, kept = self.summary.terms, self.varying
        everything = bool(kept.all())
        if not kept.any():
            targets = len(self.summary.origin) - count
            return Spectrum(np.zeros((count, 0)), np.zeros(0), np.zeros((0, targets)), EPSILON)
        found: Spectrum | None
        if self.summary.factored:
            found = self._from_factor(alphas)
        else:
            gram, cross = self.products[:, :count], self.products[:, count:]
            if not everything:
                gram, cross = gram[np.ix_(kept, kept)], cross[kept]
            found = _from_products(gram, cross, self.penalty[kept], alphas, limit)
        if found is None or everything:
            return found
        directions, redundant = np.zeros((count, len(found.values))), np.zeros(count, bool)
        directions[kept] = found.directions
        redundant[kept] = False if found.redundant is None else found.redundant
        return replace(found, directions=directions, redundant=redundant)

    @property
    def factor(self) -> Floats:
        """Of `products`, if the summary is factored."""
        summary = self.summary
        if self.intercept:
            return summary.matrix
        return np.vstack([np.sqrt(summary.weight) * summary.mean, summary.matrix])

    def _factor(self) -> tuple[Floats, Floats]:
        """The factor's varying terms, and its targets."""
        summary, factor = self.summary, self.factor
        design = factor[:, : summary.terms]
        return design if self.varying.all() else design[:, self.varying], factor[:, summary.terms :]

    def wide_ridge(self, alpha: float) -> Floats | None:
        """c = F'(F F' + alpha)^-1 q, if the factor F is wide and that is well conditioned."""
        if not (self.summary.factored and alpha and len(self.summary.matrix) < self.varying.sum()):
            return None
        (design, targets), penalty = self._factor(), self.penalty[self.varying]
        design = _over(design, penalty)
        products = design @ design.T
        if np.abs(products).sum(axis=1).max() > alpha * UNREFINED_CONDITION:
            return None
        coefficients = np.zeros((self.summary.terms, targets.shape[1]))
        coefficients[self.varying] = (
            design.T @ solve_positive(products, alpha, targets) / penalty[:, None]
        )
        return coefficients

    def _from_factor(self, alphas: Floats) -> Spectrum:
        (design, targets), kept = self._factor(), self.varying
        penalty, most_rank = self.penalty[kept], self.summary.rows - self.intercept
        wide = most_rank < design.shape[1]
        if found := wide and _from_row_products(design, targets, penalty, most_rank, alphas.min()):
            return found
        noise = self.rounding[kept] / self.scale[kept]
        return _revealing_rank(design, targets, penalty, noise, most_rank, alphas)


def _from_products(
    gram: Floats, cross: Floats, penalty: Floats, alphas: Floats, limit: float
) -> Spectrum | None:
    least = float(alphas.min())
    if len(alphas) > 1:
        values, vectors = np.linalg.eigh(gram / np.outer(penalty, penalty))
        if (values[0] + least) * UNREFINED_CONDITION > values[-1]:
            directions = vectors / penalty[:, None]
            error = EPSILON * values[-1] / (values[0] + least)
            return Spectrum(directions, values, directions.T @ cross, error)

    # Cholesky is indifferent to the columns' sizes, so the condition is judged on unit columns.
    ridge = least * penalty**2
    if (inverse := inverse_root(gram, ridge)) is None:
        return None
    inflation = np.einsum("ij,ij->i", inverse, inverse) * (gram.diagonal() + ridge)
    condition = float(np.sqrt(inflation.max() * inflation.sum()))
    if not condition <= limit:
        return None
    directions, values = inverse, np.ones(len(gram))
    if len(alphas) > 1:
        _, singular, right = _graded_svd(np.asarray(upper_factor(gram, ridge)) / penalty)
        directions, values = right / penalty[:, None], singular**2
    return Spectrum(directions, values, directions.T @ cross, EPSILON * condition, least)


def _over(design: Floats, penalty: Floats) -> Floats:
    return design if (penalty == 1).all() else design / penalty


def _from_row_products(
    design: Floats, targets: Floats, penalty: Floats, rank: int, alpha: float
) -> Spectrum | None:
    """With more terms than rows, decompose the small products of rows, if well conditioned."""
    design = _over(design, penalty)
    values, left = np.linalg.eigh(design @ design.T)
    values, left = values[-rank:], left[:, -rank:]
    if (values[0] + alpha) * UNREFINED_CONDITION <= values[-1]:
        return None
    error = EPSILON * values[-1] / (values[0] + alpha)
    real = values > 16 * EPSILON * values[-1]
    values, left = values[real], left[:, real]
    directions = _over((left / np.sqrt(values)).T @ design, penalty).T
    projections = (left * np.sqrt(values)).T @ targets
    return Spectrum(
        directions, values, projections, error, 0.0, np.ones(design.shape[1], bool), left
    )


def _graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s, V of a square matrix, with small values accurate however its columns differ in size."""
    sizes = np.linalg.norm(matrix, axis=0)
    if sizes.max() < 1e3 * sizes.min():
        left, singular, right = np.linalg.svd(matrix)
        return left, singular, right.T
    singular, left, right, work, _, _ = lapack.dgejsv(matrix, joba=2, jobr=0, jobp=0)  # Jacobi
    return left, singular * (work[0] / work[1]), right


def _thin_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s, V'. Rows that are orthogonal already, as a factor of cross-products has, are kept."""
    if _FEWEST_CHECKED <= len(matrix) <= matrix.shape[1]:
        lengths = np.linalg.norm(matrix, axis=1)
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        right = matrix[order] / lengths[order, None]
        if np.abs(right @ right.T - np.eye(len(right))).max() < 64 * EPSILON:
            return np.eye(len(matrix))[:, order], lengths[order], right
    return np.linalg.svd(matrix, full_matrices=False)


def _revealing_rank(
    design: Floats, targets: Floats, penalty: Floats, noise: Floats, most_rank: int, alphas: Floats
) -> Spectrum:
    """Drop directions no larger than the data's own rounding, and keep the solution shortest."""
    norms = np.linalg.norm(design, axis=0)
    left, singular, right = _thin_svd(design / norms)
    real = singular > 2 * np.sqrt(right**2 @ noise**2) + 32 * EPSILON * singular[0]
    real[most_rank:] = False
    left, singular, right = left[:, real], singular[real], right[real]
    sizes = norms / penalty
    reduced = singular[:, None] * right * sizes
    rank, count = right.shape

    redundant = np.square(right).sum(axis=0) < 1 - 1e-12
    span = None
    if rank < count:
        # Only redundant terms are rotated: mixing in others would spread a large one's rounding.
        involved, alone = np.flatnonzero(redundant), np.flatnonzero(~redundant)
        involved = involved[np.argsort(-sizes[involved])]
        shared = _thin_svd(right[:, involved])[2][: rank - len(alone)]
        span = np.zeros((count, rank))
        span[alone, np.arange(len(alone))] = 1
        span[involved, len(alone) :] = np.linalg.qr((shared * sizes[involved]).T)[0]
        reduced = reduced @ span
    if len(alphas) == 1 and not alphas[0]:  # any root of the inverse will do
        inner_left, values, inner_right = np.eye(rank), np.ones(rank), np.linalg.inv(reduced)
    else:
        inner_left, values, inner_right = _graded_svd(reduced)
    directions = (inner_right if span is None else span @ inner_right) / penalty[:, None]
    projections = values[:, None] * (inner_left.T @ (left.T @ targets))
    error = EPSILON * singular[0] / singular[-1]
    return Spectrum(directions, values**2, projections, error, 0.0, redundant)
