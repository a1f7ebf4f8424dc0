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
from foldfit.blocks.vectors import DOUBLES, load, store, zeros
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

    `solution` and `sums` hold high parts and then low parts. A vector holds DOUBLES rows, to which
    `y` and `weights` are padded. For each sum, `work` has vectors of a term and of the sum so far.
    """
    terms, size = high.shape[1], 4 * DOUBLES
    for first in range(0, len(high), DOUBLES):
        for lane in range(DOUBLES):
            row = np.uint64(min(first + lane, len(high) - 1))
            for j in range(terms):
                work[j + 1, 0, lane], work[j + 1, 1, lane] = high[row, j], low[row, j]
        residual, rest = _exact_sum(load(y, first, DOUBLES), 0.0 - solution[0, 0])
        rest = rest - solution[1, 0]
        for j in range(1, terms + 1):
            gap, gap_low = _exact_sum(load(work, j * size, DOUBLES), 0.0 - origin[j - 1])
            gap_low = gap_low + load(work, j * size + DOUBLES, DOUBLES)
            store(work, j * size, gap)
            store(work, j * size + DOUBLES, gap_low)
            product, product_low = _exact_product(gap, solution[0, j])
            residual, carry = _exact_sum(residual, 0.0 - product)
            rest = rest + (
                carry - (product_low + (gap * solution[1, j] + gap_low * solution[0, j]))
            )
        residual, rest = _exact_sum(residual, rest)
        pull, pull_low = _exact_product(residual, load(weights, first, DOUBLES))
        pull_low = pull_low + rest * load(weights, first, DOUBLES)
        store(work, 0, zeros(work, DOUBLES) + 1.0)
        store(work, (terms + 1) * size, residual)
        for at in range(0, (terms + 2) * size, size):
            gap, gap_low = load(work, at, DOUBLES), load(work, at + DOUBLES, DOUBLES)
            product, product_low = _exact_product(gap, pull)
            running, carry = _exact_sum(load(work, at + 2 * DOUBLES, DOUBLES), product)
            carry = carry + (product_low + gap * pull_low + gap_low * pull)
            store(work, at + 2 * DOUBLES, running)
            store(work, at + 3 * DOUBLES, load(work, at + 3 * DOUBLES, DOUBLES) + carry)
    for j in range(terms + 2):
        for lane in range(DOUBLES):
            sums[0, j], carry_of_lane = _exact_sum(sums[0, j], work[j, 2, lane])
            sums[1, j] += carry_of_lane + work[j, 3, lane]


def _gradient(rows: Rows, terms: Terms, origin: Floats, solution: Doubled) -> Floats:
    """The sums of `_add_gradient` over all rows: (terms + 2) x targets."""
    by_target = np.array([solution.high, solution.low]).transpose(2, 0, 1).copy()

    def of_block(span: slice) -> Doubled:
        block = rows.take(span)
        exact = terms.expand_exactly(block.x)
        high, low = frozen(np.ascontiguousarray(exact.high)), np.ascontiguousarray(exact.low)
        padded = np.zeros((len(by_target) + 1, len(block) + DOUBLES))
        padded[:-1, : len(block)], padded[-1, : len(block)] = block.y.T, block.all_weights
        sums = np.zeros((len(by_target), 2, terms.count + 2))
        for y, current, own in zip(padded, by_target, sums, strict=False):
            work = np.zeros((terms.count + 2, 4, DOUBLES))
            _add_gradient(high, low, origin, y, padded[-1], current, work, own)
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
