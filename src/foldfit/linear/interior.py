"""Quantile regression on rows in memory, by a primal-dual interior-point method.

It minimises sum(c pinball(y - Xb)) + b'Db / 2 for prices c and a level t. At the optimum each row
has a pull a - (1 - t) c with 0 <= a <= c, and X' times the pulls is Db. A residual is `over` less
`under`; a times `under` and (c - a) times `over` are 0. Newton's method follows those products
down to 0 with Mehrotra's predictor and corrector, as in Portnoy and Koenker (1997).
"""

import numpy as np
from scipy.linalg import lapack

from foldfit.blocks.rows import Floats, Rows
from foldfit.linear.cholesky import upper_factor
from foldfit.linear.direct import decompose
from foldfit.linear.objective import Expanded, Objective
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import summarise
from foldfit.losses import weighted_quantile

GAP = 1e-11  # between the objective and its lower bound, relative to it
_MOST_STEPS = 200
_REACH = 0.9995  # of the way to the boundary


def _longest(values: Floats, changes: Floats) -> float:
    """The step, of at most 1, that keeps the values positive."""
    return _REACH / max(-float((changes / values).min()), _REACH)


def _factor(matrix: Floats) -> Floats:
    for share in (0.0, *np.geomspace(1e-15, 1, 6)):
        if (upper := upper_factor(matrix, share * matrix.diagonal())) is not None:
            return upper
    return np.eye(len(matrix))


def _minimise(
    x: Floats, y: Floats, prices: Floats, level: float, ridge: Floats
) -> tuple[Floats, bool]:
    """The coefficients, and whether they converged. Here `x` is terms x rows."""
    b, residuals, total = np.zeros(len(x)), y, prices.sum()
    rest = (1 - level) * prices
    duals = np.array([rest, level * prices])  # a, and c - a
    size = prices @ np.abs(y) / total
    parts = np.maximum(np.array([-y, y]), 0.0) + size  # under, and over

    def direction(targets: Floats | None) -> tuple[Floats, Floats, Floats]:
        shifts = None if targets is None else targets / duals
        wanted = residuals if shifts is None else residuals + shifts[0] - shifts[1]
        right = x @ (weights * wanted + duals[0] - rest) - ridge @ b
        step = lapack.dpotrs(upper.T, right, lower=True)[0]
        change = weights * (wanted - step @ x)
        of_duals = np.array([change, -change])
        of_parts = -parts - ratios * of_duals
        return step, of_duals, of_parts if shifts is None else of_parts + shifts

    def lengths(of_duals: Floats, of_parts: Floats) -> tuple[float, float]:
        both = _longest(duals, of_duals), _longest(parts, of_parts)
        return (min(both), min(both)) if ridge.any() else both

    for _ in range(_MOST_STEPS):
        gap = np.vdot(duals, parts)
        value = prices @ (residuals * (level - (residuals < 0))) + b @ ridge @ b / 2
        if gap <= GAP * value + 1e-16 * size * total:
            return b, True
        ratios = parts / duals
        weights = 1 / (ratios[0] + ratios[1])
        scaled = x * np.sqrt(weights)
        upper = _factor(scaled @ scaled.T + ridge)
        _, of_duals, of_parts = direction(None)
        dual, primal = lengths(of_duals, of_parts)
        reached = np.vdot(duals + dual * of_duals, parts + primal * of_parts)
        centre = (reached / gap) ** 3 * gap / (2 * total)
        step, of_duals, of_parts = direction(centre * prices - of_duals * of_parts)
        dual, primal = lengths(of_duals, of_parts)
        duals += dual * of_duals
        parts += primal * of_parts
        b = b + primal * step
        residuals = y - b @ x
    return b, False


def best_plane(objective: Objective, rows: Rows, level: float) -> tuple[Floats, bool]:
    """For rows of terms less the objective's origin, whose weights are their prices. An absolute
    penalty is two more rows for each term, as pinball(r) + pinball(-r) = |r|."""
    x, y, prices = rows.x, rows.y[:, 0], rows.all_weights
    count, intercept, lasso = x.shape[1], objective.intercept, objective.lasso
    start = weighted_quantile(y, prices, level) * intercept
    y = y - start
    loss = prices @ np.abs(y)
    if not loss:
        return np.append(start, np.zeros(count)), True

    # A row may be the mean of millions, with the rounding of their sum.
    sizes = objective.terms.magnitude + np.abs(objective.origin) + 1e3 * np.abs(x).mean(axis=0)
    terms, even = Expanded(count, sizes, objective.scales), Rows(x, rows.y)
    stiffness = objective.alpha * loss / prices.sum() / prices.mean()
    if lasso.any():  # which settles what the rows leave open, so no direction may be dropped
        equations = Equations(summarise(even, terms), terms, intercept=intercept)
        directions = np.eye(count)[:, equations.varying] / equations.scale[equations.varying]
    else:
        equations, spectrum = decompose(even, terms, np.array([stiffness]), intercept=intercept)
        directions = spectrum.root(stiffness) * np.sqrt(len(y))
    mean = equations.summary.mean[:count] * intercept
    design = directions.T @ (x - mean).T
    if lasso.any():
        # Each is scaled like a row of the data, and its price makes up for that.
        units = np.where(equations.varying, equations.scale, 1.0)
        own = directions.T * units
        design, y = np.hstack([design, own, -own]), np.pad(y, (0, 2 * count))
        prices = np.concatenate([prices, lasso / units, lasso / units])
    if intercept:
        design = np.vstack([np.arange(len(y)) < len(x), design])
        directions = np.pad(directions, ((0, 0), (1, 0)))
    if not len(design):
        return np.zeros(count + 1), True
    ridge = directions.T @ (2 * objective.ridge[:, None] * directions)
    b, converged = _minimise(design, y, prices, level, ridge)
    slopes = directions @ b
    if lasso.any():
        least = prices @ np.abs(y - b @ design)
        slopes[np.abs(slopes) * (lasso + rows.all_weights @ np.abs(x - mean)) < 1e-9 * least] = 0.0
    return np.append(start + b[0] * intercept - mean @ slopes, slopes), converged
