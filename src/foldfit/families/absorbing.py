"""Least squares with an unshrunken (fixed) effect for each of any number of levels.

With D the levels' indicators, G = (D'WD)^-1 D'W [X y] gives each column's own effects. The slopes
are those of y - D G_y on X - D G_X (Frisch, Waugh and Lovell), so D is only ever sparse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.doubled import Doubled
from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.families.blocks import Blocks
from foldfit.families.effects import Effects, level_codes, pilot_predictor
from foldfit.families.filling import FormulaTerms
from foldfit.families.steps import Working
from foldfit.graph.building import added, formula_node
from foldfit.linear.conjugate import conjugate_steps
from foldfit.linear.fit import LinearFit
from foldfit.losses import Loss

_MOST_STEPS, _SETTLED = 200, 1e-12  # of reweighting; a change in the loss, as a share of it
_MOST_ITERATIONS, _SOLVED = 100_000, 1e-13  # of conjugate gradients; of the first gradient
_ABSORBED = 1e-9  # of a term's spread: what its own effects leave of it is then rounding


class _Products(NamedTuple):
    levels: Any  # D'WD
    columns: Floats  # D'W [X y], about an origin

    def merge(self, other: "_Products") -> "_Products":
        return _Products(self.levels + other.levels, self.columns + other.columns)


@dataclass(frozen=True)
class _ByLevels:
    coded: list[tuple[int, int]]
    terms: Terms
    origin: Floats

    def __call__(self, rows: Rows, index: Indices | None) -> _Products:
        from scipy.sparse import csr_array

        rows = rows if index is None else rows.take(index)
        starts = np.cumsum([0, *(count + 1 for _, count in self.coded)])
        codes = np.transpose([level_codes(rows.x, *own) for own in self.coded]) + starts[:-1]
        ends = np.arange(len(rows) + 1) * len(self.coded)
        marks = csr_array((np.ones(codes.size), codes.ravel(), ends), (len(rows), starts[-1]))
        weighted = (marks * rows.all_weights[:, None]).T.tocsr()
        values = np.hstack([self.terms.expand(rows.x), rows.y]) - self.origin
        return _Products(weighted @ marks, weighted @ values)


def _solve(products: _Products) -> Floats:
    """With one category, the first step is the answer."""
    masses = products.levels.diagonal()
    steps = conjugate_steps(products.levels.dot, products.columns, np.where(masses > 0, masses, 1))
    return next(
        solution
        for count, (solution, sizes) in enumerate(steps)
        if sizes.max() <= _SOLVED or count == _MOST_ITERATIONS
    )


@dataclass(frozen=True)
class _Within(Terms):
    """Terms less their own effects."""

    inner: FormulaTerms
    tables: dict[int, Floats]  # by slot: levels x terms
    kept: Floats  # 0 for a term that the effects absorb, and else 1

    @property
    def count(self) -> int:
        return self.inner.count

    def expand(self, x: Floats) -> Floats:
        effects = sum(table[x[:, slot].astype(np.intp)] for slot, table in self.tables.items())
        return np.asarray((self.inner.expand(x) - effects) * self.kept)

    def names(self, columns: Sequence[str]) -> list[str]:
        return self.inner.names(columns)

    def readable(self, coefficients: Doubled) -> Floats:
        return self.inner.readable(coefficients)

    def readable_quickly(self, coefficients: Floats) -> Floats:
        return self.inner.readable_quickly(coefficients)


class Absorbed(NamedTuple):
    fit: LinearFit  # of the terms within the levels
    effects: Effects
    left: Blocks  # that it was fitted to
    parameters: int  # that the effects add


def _least_squares(blocks: Blocks, terms: FormulaTerms) -> Absorbed:
    from scipy.sparse.csgraph import connected_components

    coded, sample = blocks.sample.slots.coded("identifier"), blocks.sample.sample
    values = np.hstack([terms.expand(sample.x), sample.y])
    products = blocks.reduce(_ByLevels(coded, terms, values.mean(axis=0)))
    masses, cuts = products.levels.diagonal(), np.cumsum([count + 1 for _, count in coded])[:-1]
    tables = {}
    pairs = zip(np.split(_solve(products), cuts), np.split(masses, cuts), strict=True)
    for (slot, _), (table, mass) in zip(coded, pairs, strict=True):
        tables[slot] = (table - mass @ table / mass.sum()) * (mass > 0)[:, None]
    of_terms = {slot: table[:, :-1] for slot, table in tables.items()}
    spreads = _Within(terms, of_terms, np.ones(terms.count)).expand(sample.x).std(axis=0)
    within = _Within(terms, of_terms, 1.0 * (spreads > _ABSORBED * values[:, :-1].std(axis=0)))
    left = blocks.less(Effects({slot: table[:, -1] for slot, table in tables.items()}).node)
    fit = left.least_squares(within, 0.0)
    slopes = np.append(-fit.formula.coefficients[:, 0], 1.0)
    # Each set of levels that share no row with the rest repeats its constant in every category.
    sets = connected_components(products.levels)[0] - np.count_nonzero(masses == 0)
    parameters = np.count_nonzero(masses) - (len(coded) - 1) * sets - 1
    effects = Effects({slot: table @ slopes for slot, table in tables.items()})
    return Absorbed(fit, effects, left, int(parameters))


def absorb(blocks: Blocks, terms: FormulaTerms, loss: Loss) -> Absorbed:
    """Another loss is reached by reweighting."""
    if loss.is_quadratic:
        return _least_squares(blocks, terms)
    sample, node, before = blocks.sample.sample, pilot_predictor(blocks.sample, loss), np.inf
    y, weights = sample.y[:, 0], sample.all_weights
    for _ in range(_MOST_STEPS):
        own = loss.scaled_to(y - (linear := node.predict(sample.x)), weights)
        found = _least_squares(blocks.then(Working(node, own)), terms)
        node = added(found.effects.node, formula_node(terms.parts, found.fit.formula))
        now = float(weights @ own.value(y, own.inverse_link(linear)))
        if abs(before - now) <= _SETTLED * now:
            break
        before = now
    return found
