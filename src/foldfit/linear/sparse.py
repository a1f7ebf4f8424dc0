"""Ridge on sparse columns too many for their cross-products to be worth forming."""

from itertools import islice

import numpy as np

from foldfit.bases import PlainTerms
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Matrix, Rows, check_finite, is_sparse
from foldfit.errors import warn
from foldfit.linear.conjugate import conjugate_steps
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula

_MOST_STEPS = 20_000


def is_large(x: Matrix) -> bool:
    """Whether `x` is sparse, and summarising it as dense blocks would waste much time."""
    rows, columns = x.shape
    return is_sparse(x) and columns > 64 and rows * columns**2 > 2e9


def fit_sparse(rows: Rows, alpha: float, *, intercept: bool) -> LinearFit:
    """By conjugate gradients. Each step reads the non-zeros twice."""
    from scipy.sparse import csr_array

    check_finite(rows.x, "X")
    x, weights = csr_array(rows.x, dtype=np.float64), rows.all_weights
    share = weights / weights.sum() * intercept
    # Centring is implicit, which cancels digits in a column far from zero. Such a column is
    # mostly full anyway, so it is shifted outright.
    mean = share @ x
    origin = np.where(2 * mean**2 > share @ x.power(2), mean, 0.0)
    if origin.any():
        x = x - csr_array(np.ones((len(rows), 1))) @ csr_array(origin[None])
        mean = share @ x

    def pull(values: Floats) -> Floats:
        return np.asarray(x.T @ (weights[:, None] * (values - share @ values)))

    diagonal = weights @ x.power(2) - weights.sum() * mean**2 + alpha
    diagonal = np.where(diagonal > weights.sum() * (1e-15 * origin) ** 2, diagonal, np.inf)
    steps = conjugate_steps(lambda c: pull(x @ c) + alpha * c, pull(rows.y), diagonal)
    for coefficients, gradient in islice(steps, _MOST_STEPS):  # noqa: B007
        if gradient.max() <= 1e-12:
            break
    else:
        warn(
            f"The sparse solver stopped after {_MOST_STEPS:,} steps, short of full accuracy: "
            "the columns are nearly redundant. Raise alpha, or pass a dense X."
        )
    level = share @ rows.y - mean @ coefficients
    formula = Formula(PlainTerms(x.shape[1]), origin, level, coefficients)
    squares = squared_error(x @ coefficients + level, rows.y, weights)
    return LinearFit(formula, alpha, squares)
