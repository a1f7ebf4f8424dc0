"""Ridge on sparse columns too many for their cross-products to be worth forming.

With X centred and W the weights, conjugate gradients solve (X'WX + alpha) c = X'Wy. With more
columns than rows, (XX' + alpha / W) a = y is smaller and takes fewer steps, and then c = X'a.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from foldfit.bases import PlainTerms
from foldfit.blocks.kernels import kernel
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows, check_finite, is_sparse
from foldfit.blocks.threads import one_blas_thread, parallel_map, thread_count
from foldfit.errors import warn
from foldfit.linear.cholesky import inverse_root
from foldfit.linear.conjugate import Operator, conjugate_steps
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula

_MOST_STEPS = 20_000
_CELLS_FOR_A_THREAD = 700_000  # with fewer, waking it for each step takes what it saves
_MOST_HEAVY = 48  # columns, which are kept dense; more would cost what they save
_MOST_INFLATION = 100  # of a variance, up to which Cholesky's Q is as good as Householder's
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
        end = starts[row + 1] if weights[row] else starts[row]
        for at in range(np.uint64(starts[row]), np.uint64(end)):
            out[np.uint32(places[at]), 0] += weights[row] * values[at]
            out[np.uint32(places[at]), 1] += weights[row] * values[at] ** 2


def _moments(a: Any, weights: Floats) -> Floats:
    """Each column's weighted sum, and sum of squares."""
    _add_moments(a.indptr, a.indices, a.data, weights, sums := np.zeros((a.shape[1], 2)))
    return sums.T


def _normal_product(a: Any, weights: Floats) -> Callable[[Floats, Floats], Floats]:
    """`_there_and_back` on all threads, for each column of vectors and its shift."""
    # Rows of equal length in a run let the processor foresee where each one ends.
    lengths = np.diff(a.indptr)
    order = np.argsort(np.minimum(lengths, 255).astype(np.uint8), kind="stable")
    order = order[weights[order] > 0]
    shares = min(thread_count(), 1 + int(lengths[order].sum()) // _CELLS_FOR_A_THREAD)
    parts = [(a[order[first::shares]], weights[order[first::shares]]) for first in range(shares)]

    def product(vectors: Floats, shifts: Floats) -> Floats:
        by_target = np.ascontiguousarray(vectors.T)

        def of_part(part: tuple[Any, Floats]) -> Floats:
            (rows, own), sums = part, np.zeros(by_target.shape)
            for at in range(len(sums)):
                _there_and_back(
                    rows.indptr, rows.indices, rows.data, own, by_target[at], shifts[at], sums[at]
                )
            return sums

        first, *others = parallel_map(of_part, parts)
        return np.asarray(sum(others, first).T)

    return product


def _solve(apply: Operator, right: Floats, preconditioner: Floats | Operator) -> Floats:
    for solution, gradient in islice(conjugate_steps(apply, right, preconditioner), _MOST_STEPS):
        if gradient.max() <= 1e-12:
            return solution
    warn(_INEXACT)
    return solution


def _heaviest(turned: Any, softness: Floats, squares: Floats) -> Indices:
    """Columns that outweigh a whole row, as common words do. Each would cost a step."""
    rows = len(softness)
    order = np.flatnonzero(squares > softness.min())
    order = order[np.argsort(-squares[order])[:_MOST_HEAVY]]
    lighter = squares.sum() - np.cumsum(squares[order])
    return np.extract(squares[order] > softness.mean() + lighter / rows, order)


def _orthonormal(columns: Floats) -> tuple[Floats, Floats]:
    """The two parts of Q, where QR is these columns above an identity."""
    count, products = columns.shape[1], columns.T @ columns
    if count and (inverse := inverse_root(products, np.ones(count))) is not None:
        inflation = np.square(inverse).sum(axis=1) * (products.diagonal() + 1)
        if inflation.max() < _MOST_INFLATION:
            return (inverse.T @ columns.T).T, inverse
    both = np.linalg.qr(np.vstack([columns, np.eye(count)]))[0]
    return both[: len(columns)], both[len(columns) :]


def _by_duals(
    turned: Any, y: Floats, softness: Floats, squares: Floats, *, intercept: bool
) -> Floats:
    """c = X'a, where (UU' + LL' + softness) a = y. U has the heaviest columns and L the rest.

    The preconditioner M = UU' + D, with D the diagonal of all else, is inverted by Woodbury's
    identity. With z = M^-1 r that gives UU'z and U'z, which each vector carries after z. So the
    product never reads U (Eisenstat, 1981), and the coefficients of U cancel no digits.

    An intercept keeps the duals' sum at zero. It is taken out of the gradient, whose rounding
    would otherwise never shrink (Gould, Hribar and Nocedal, 2001).
    """
    rows, heavy = len(y), _heaviest(turned, softness, squares)
    light = np.diff(turned.indptr) > 1
    lone = ~light  # a column with one cell only adds to the diagonal
    light[heavy] = lone[heavy] = False
    softness = (softness + _moments(turned, lone.astype(float))[1])[:, None]
    diagonal = softness + _moments(turned, light.astype(float))[1][:, None]
    product, no_shifts = _normal_product(turned, light.astype(float)), np.zeros(y.shape[1])
    roots, share = np.sqrt(diagonal), intercept / diagonal[:, 0] / np.sum(1 / diagonal)
    u = turned[heavy].toarray().T
    u -= share @ u
    u /= roots
    basis, to_coefficients = _orthonormal(u)

    def precondition(gradient: Floats) -> Floats:
        left = gradient[:rows]
        left -= share @ left
        along = basis.T @ (left / roots)
        taken = roots * (basis @ along)
        return np.concatenate([(left - taken) / diagonal, taken, to_coefficients @ along])

    def apply(vector: Floats) -> Floats:
        duals, out = vector[:rows], np.zeros(vector.shape)
        out[:rows] = product(duals, no_shifts) + softness * duals + vector[rows : 2 * rows]
        return out

    found = _solve(apply, np.pad(y, [(0, rows + len(heavy)), (0, 0)]), precondition)
    coefficients: Floats = turned @ (duals := found[:rows])
    coefficients[heavy] = found[2 * rows :]
    if np.abs(duals).max() * max(squares.max(), 0) ** 0.5 > 1e9 * np.abs(coefficients).max():
        warn(_INEXACT)  # the duals of equal rows have cancelled
    return coefficients


@one_blas_thread()
def fit_sparse(rows: Rows, alpha: float, *, intercept: bool) -> LinearFit:
    from scipy.sparse import csr_array

    check_finite(rows.x, "X")
    x, weights = csr_array(rows.x, dtype=np.float64), rows.all_weights
    if not rows.x.has_canonical_format:  # a cell may be stored in several parts
        (x := x.copy()).sum_duplicates()
    if max(x.nnz, *x.shape) < 2**31:  # each step is bound by the bytes that it reads
        x.indices, x.indptr = (own.astype(np.int32, copy=False) for own in (x.indices, x.indptr))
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
        sizes = squares / weights.mean()
        coefficients = _by_duals(x.T.tocsr(), y, alpha / weights, sizes, intercept=intercept)
    else:
        product, diagonal = _normal_product(x, weights), squares + alpha
        diagonal[diagonal <= weights.sum() * (1e-15 * origin) ** 2] = np.inf
        right = x.T @ (weights[:, None] * y)
        coefficients = _solve(lambda c: product(c, mean @ c) + alpha * c, right, diagonal)
    level = share @ rows.y - mean @ coefficients
    formula = Formula(PlainTerms(x.shape[1]), origin, level, coefficients)
    return LinearFit(formula, alpha, squared_error(x @ coefficients + level, rows.y, weights))
