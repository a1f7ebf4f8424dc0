"""Iterative refinement: solve again for what the residuals say is left.

It gains digits only because the terms, the residuals and their products are all carried in
double-double. Each step multiplies the error by about the decomposition's own.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks import doubled
from foldfit.blocks.doubled import Doubled
from foldfit.blocks.kernels import frozen, helper, kernel
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import parallel_map, spans
from foldfit.linear.formula import Formula
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import block_rows

_exact_sum, _exact_product = helper(doubled.exact_sum), helper(doubled.exact_product)


@kernel
def _add_gradient(
    high: Floats,
    low: Floats,
    origin: Floats,
    y: Floats,
    weights: Floats,
    solution: Floats,
    work: Floats,
    sums: Floats,
) -> None:
    """Add up w r, then w r (term - origin) for each term, then w r^2, for residuals r.

    `solution`, `sums` and `work` hold high parts in their first row and low parts in their second.
    """
    terms = high.shape[1]
    for row in range(len(y)):
        for j in range(terms):
            gap, gap_low = _exact_sum(high[row, j], -origin[j])
            work[0, j], work[1, j] = gap, gap_low + low[row, j]
        residual, rest = _exact_sum(y[row], -solution[0, 0])
        rest -= solution[1, 0]
        for j in range(terms):
            product, product_low = _exact_product(work[0, j], solution[0, j + 1])
            residual, carry = _exact_sum(residual, -product)
            product_low += work[0, j] * solution[1, j + 1] + work[1, j] * solution[0, j + 1]
            rest += carry - product_low
        residual, rest = _exact_sum(residual, rest)
        pull, pull_low = _exact_product(residual, weights[row])
        pull_low += rest * weights[row]
        for j in range(terms):
            product, product_low = _exact_product(work[0, j], pull)
            sums[0, j + 1], carry = _exact_sum(sums[0, j + 1], product)
            sums[1, j + 1] += carry + (product_low + work[0, j] * pull_low + work[1, j] * pull)
        sums[0, 0], carry = _exact_sum(sums[0, 0], pull)
        sums[1, 0] += carry + pull_low
        sums[0, terms + 1] += pull * residual


def _gradient(rows: Rows, terms: Terms, origin: Floats, solution: Doubled) -> Floats:
    """The sums of `_add_gradient` over all rows: (terms + 2) x targets."""
    by_target = np.array([solution.high, solution.low]).transpose(2, 0, 1).copy()

    def of_block(span: slice) -> Doubled:
        block = rows.take(span)
        exact = terms.expand_exactly(block.x)
        high, low = frozen(np.ascontiguousarray(exact.high)), np.ascontiguousarray(exact.low)
        weights, work = frozen(block.all_weights), np.empty((2, terms.count))
        sums = np.zeros((len(by_target), 2, terms.count + 2))
        for target, current in enumerate(by_target):
            y = block.y[:, target].copy()
            _add_gradient(high, low, origin, y, weights, current, work, sums[target])
        return Doubled(sums[:, 0].T, sums[:, 1].T)

    parts = parallel_map(of_block, spans(len(rows), block_rows(4 * terms.count)))
    total = reduce(Doubled.__add__, parts)
    return total.high + total.low


@dataclass(frozen=True)
class Refined:
    solution: Doubled  # the level, then the coefficients
    squared_residuals: Floats


def refine(
    rows: Rows,
    equations: Equations,
    start: Formula,
    root: Floats,
    alpha: float,
    *,
    error: float,
    tolerance: float,
) -> Refined:
    """Step until the error left is `tolerance` of the solution, or stops shrinking."""
    summary, count = equations.summary, equations.summary.terms
    offset = summary.offset[:count] * equations.intercept
    solution = Doubled.of(np.concatenate([start.level[None], start.coefficients]))
    size = np.maximum(equations.scale @ np.abs(start.coefficients), 1e-300)
    last = np.inf
    for _ in range(12):
        sums = _gradient(rows, equations.terms, start.origin, solution)
        pull = sums[1:-1] - offset[:, None] * sums[0]
        if alpha:
            pull -= (alpha * equations.penalty**2)[:, None] * solution.high[1:]
        step = np.empty_like(solution.high)
        step[1:] = root @ (root.T @ pull)
        step[0] = sums[0] / summary.weight - offset @ step[1:] if equations.intercept else 0.0
        squares = sums[-1]
        change = float((equations.scale @ np.abs(step[1:]) / size).max())
        if change >= last:
            break
        solution, last = solution + step, change
        squares = np.maximum(squares - (step * sums[:-1]).sum(axis=0), 0.0)
        if change * error <= tolerance:
            break
    return Refined(solution, squares)
