"""Ridge on sparse columns too many for their cross-products to be worth forming.

With X centred and W the weights, conjugate gradients solve (X'WX + alpha) c = X'Wy. With more
columns than rows, (XX' + alpha / W) a = y is smaller and takes fewer steps, and then c = X'a.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from foldfit.bases import PlainTerms
from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Matrix, Rows, check_finite, is_sparse
from foldfit.blocks.threads import one_blas_thread, parallel_map, thread_count
from foldfit.errors import warn
from foldfit.linear.conjugate import conjugate_steps
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula

_MOST_STEPS = 20_000
_INEXACT = (
    "The sparse solver fell short of full accuracy, as rows or columns are nearly redundant. "
    "Raise alpha, or pass a dense X."
)


def is_large(x: Matrix) -> bool:
    """Whether `x` is sparse, and its summary would cost too much, for all that it gives."""
    rows, columns = x.shape
    return is_sparse(x) and columns > 200 and rows * columns**2 > 2e9


def is_easy(rows: Rows, alpha: float) -> bool:
    """Whether a strong penalty lets a few steps give every digit, sooner than a summary would."""
    if not (alpha and is_sparse(rows.x) and rows.x.shape[1] > 300):
        return False
    return bool(_moments(rows.x, rows.all_weights)[1].max() < 1e3 * alpha)


@kernel
def _there_and_back(
    starts: Any,
    places: Any,
    values: Floats,
    weights: Floats,
    vector: Floats,
    shift: float,
    out: Floats,
) -> None:
    """Add A'W(A vector - shift) for a CSR matrix A, using each row twice while it is in cache."""
    for row in range(len(weights)):
        entries, along = range(np.uint64(starts[row]), np.uint64(starts[row + 1])), -shift
        for at in entries:
            along += values[at] * vector[np.uint32(places[at])]
        along *= weights[row]
        for at in entries:
            out[np.uint32(places[at])] += along * values[at]


@kernel
def _add_moments(starts: Any, places: Any, values: Floats, weights: Floats, out: Floats) -> None:
    for row in range(len(weights)):
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            out[np.uint32(places[at]), 0] += weights[row] * values[at]
            out[np.uint32(places[at]), 1] += weights[row] * values[at] ** 2


def _moments(a: Any, weights: Floats) -> Floats:
    """Each column's weighted sum, and sum of squares."""
    _add_moments(a.indptr, a.indices, a.data, weights, sums := np.zeros((a.shape[1], 2)))
    return sums.T


def _normal_product(a: Any, weights: Floats) -> Callable[[Floats, Floats], Floats]:
    """`_there_and_back` on all threads, for each column of vectors and its shift."""
    # Rows of equal length in a run let the processor foresee where each one ends.
    order = np.argsort(np.minimum(np.diff(a.indptr), 255).astype(np.uint8), kind="stable")
    shares = min(thread_count(), 1 + a.nnz // 100_000)
    parts = [(a[order[first::shares]], weights[order[first::shares]]) for first in range(shares)]

    def product(vectors: Floats, shifts: Floats) -> Floats:
        by_target = frozen(np.ascontiguousarray(vectors.T))

        def of_part(part: tuple[Any, Floats]) -> Floats:
            (rows, own), sums = part, np.zeros(by_target.shape)
            for vector, shift, out in zip(by_target, shifts, sums, strict=True):
                _there_and_back(rows.indptr, rows.indices, rows.data, own, vector, shift, out)
            return sums

        first, *others = parallel_map(of_part, parts)
        return np.asarray(sum(others, first).T)

    return product


def _solve(apply: Callable[[Floats], Floats], right: Floats, diagonal: Floats) -> Floats:
    for solution, gradient in islice(conjugate_steps(apply, right, diagonal), _MOST_STEPS):
        if gradient.max() <= 1e-12:
            return solution
    warn(_INEXACT)
    return solution


@one_blas_thread()
def fit_sparse(rows: Rows, alpha: float, *, intercept: bool) -> LinearFit:
    from scipy.sparse import csr_array

    check_finite(rows.x, "X")
    x, weights = csr_array(rows.x, dtype=np.float64), rows.all_weights
    if not rows.x.has_canonical_format:  # a cell may be stored in several parts
        (x := x.copy()).sum_duplicates()
    share, (sums, squares) = weights / weights.sum() * intercept, _moments(x, weights)
    # Centring is implicit, which cancels digits in a column far from zero. Such a column is
    # mostly full anyway, so it is shifted outright.
    mean = sums / weights.sum() * intercept
    origin = np.where(sums * mean > 0.99 * squares, mean, 0.0)
    if origin.any():
        x = x - csr_array(np.ones((len(rows), 1))) @ csr_array(origin[None])
        sums, squares = _moments(x, weights)
        mean = sums / weights.sum()
    squares = squares - sums * mean
    y = rows.y - share @ rows.y

    if alpha and len(rows) < x.shape[1]:
        turned, ones, softness = x.T.tocsr(), np.ones(x.shape[1]), alpha / weights
        product = _normal_product(turned, ones)

        def balanced(duals: Floats) -> Floats:
            return np.asarray(duals - np.outer(share, duals.sum(axis=0)))

        def by_rows(duals: Floats) -> Floats:
            found = product(balanced(duals), np.zeros(y.shape[1]))
            return np.asarray(found - share @ found + softness[:, None] * duals)

        duals = balanced(_solve(by_rows, y, _moments(turned, ones)[1] + softness))
        coefficients = turned @ duals
        if np.abs(duals).max() * max(squares.max(), 0) ** 0.5 > 1e9 * np.abs(coefficients).max():
            warn(_INEXACT)  # the duals of equal rows have cancelled
    else:
        product, diagonal = _normal_product(x, weights), squares + alpha
        diagonal[diagonal <= weights.sum() * (1e-15 * origin) ** 2] = np.inf
        right = x.T @ (weights[:, None] * y)
        coefficients = _solve(lambda c: product(c, mean @ c) + alpha * c, right, diagonal)
    level = share @ rows.y - mean @ coefficients
    formula = Formula(PlainTerms(x.shape[1]), origin, level, coefficients)
    return LinearFit(formula, alpha, squared_error(x @ coefficients + level, rows.y, weights))
