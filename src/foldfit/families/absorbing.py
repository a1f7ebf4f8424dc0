"""Least squares with an unshrunken (fixed) effect for each of any number of levels.

With D the levels' indicators, G = (D'WD)^-1 D'W [X y] gives each column's own effects. The slopes
are those of y - D G_y on X - D G_X (Frisch, Waugh and Lovell), so D is never formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.doubled import Doubled
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import spans
from foldfit.families.blocks import Blocks
from foldfit.families.effects import Effects
from foldfit.families.steps import Curved, Step, Working
from foldfit.graph.building import added, formula_node
from foldfit.graph.nodes import Node
from foldfit.linear.direct import solve
from foldfit.linear.fit import LinearFit
from foldfit.linear.indicators import Indicators, add_rows
from foldfit.linear.spectrum import EPSILON, Equations
from foldfit.linear.summary import Summary, block_rows, merge_all, summarise_block
from foldfit.losses import Loss

_MOST_STEPS, _SETTLED = 200, 1e-12  # of reweighting; a change in the loss, as a share of it
_MOST_LOG_STEPS, _NEAR, _LAST_STEP = 50, 0.3, 1e-6  # Newton's method squares a step in the log
_ABSORBED = 2.5e-10  # of a term's spread: what its own effects leave of it is then rounding
_LEAST_WITHIN = 0.01  # of a column's squares, for what its effects leave to follow by subtraction

Coded = list[tuple[int, int]]  # each category's column of codes, and its number of levels


class _Products(NamedTuple):
    levels: Indicators
    sums: list[Floats]  # D'W [X y], about an origin
    summary: Summary

    def merge(self, other: "_Products") -> "_Products":
        sums = list(map(np.add, self.sums, other.sums))
        return _Products(self.levels.merge(other.levels), sums, self.summary.merge(other.summary))


@dataclass(frozen=True)
class _ByLevels:
    coded: Coded
    terms: Terms
    origin: Floats

    def __call__(self, rows: Rows) -> _Products:
        counts = [n + 1 for _, n in self.coded]
        codes = np.array([rows.x[:, slot] for slot, _ in self.coded], np.intp)
        for own, count in zip(codes, counts, strict=True):
            own[own < 0] = count - 1
        weights, plain, summaries = rows.all_weights, PlainTerms(self.terms.count), []
        sums = [np.zeros((count, len(self.origin))) for count in counts]
        for span in spans(len(rows), 2 * block_rows(self.terms.count)):
            block = rows.take(span)
            block = replace(block, x=self.terms.expand(block.x))
            summaries.append(summarise_block(block, plain, factored=False))
            values = np.empty((len(block), len(self.origin)))
            np.subtract(block.x, self.origin[:-1], out=values[:, :-1])
            np.subtract(block.y, self.origin[-1], out=values[:, -1:])
            for own, table in zip(codes, sums, strict=True):
                add_rows(own[span], weights[span], values, table)
            summaries = [merge_all(summaries)]
        return _Products(Indicators(counts, [(codes, weights)]), sums, *summaries)


@dataclass(frozen=True)
class Within(Terms):
    """Terms less their own effects."""

    inner: Terms
    tables: dict[int, Floats]  # by slot: levels x terms
    spreads: Floats  # before that

    @property
    def count(self) -> int:
        return self.inner.count

    @property
    def magnitude(self) -> Floats:
        """So that a term which the effects absorb counts as constant."""
        return np.asarray(self.spreads * _ABSORBED / EPSILON + self.inner.magnitude)

    def expand(self, x: Floats) -> Floats:
        values = np.array(self.inner.expand(x), order="C")
        rows, minus = np.arange(len(x)), np.full(len(x), -1.0)
        for slot, table in self.tables.items():
            codes = x[:, slot].astype(np.intp)
            codes[codes < 0] = len(table) - 1
            add_rows(rows, minus, table, values, codes)
        return values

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
    levels: Indicators
    converged: bool = True

    def node(self, terms: Any) -> Node:
        """The linear predictor, for terms that have `parts`."""
        return added(self.effects.node, formula_node(terms.parts, self.fit.formula))


def _by_subtraction(whole: Summary, explained: Floats, within: Within) -> LinearFit | None:
    """From the columns' products less those of their effects, unless that cancels digits."""
    count = whole.terms
    left = whole.matrix - explained[:count], whole.leftover - explained[count, count]
    summary = replace(whole, matrix=left[0], leftover=left[1])
    if not (summary.squares > _LEAST_WITHIN * whole.squares).all():
        return None
    equations = Equations(summary, within, intercept=True)
    spectrum = equations.spectrum(np.zeros(1), limit=1 / _LEAST_WITHIN)
    return solve(equations, spectrum, 0.0) if spectrum else None


def absorbed_least_squares(blocks: Blocks, terms: Terms, coded: Coded) -> Absorbed:
    sample = blocks.sample.sample
    origin = np.average(np.hstack([terms.expand(sample.x), sample.y]), 0, sample.weights)
    levels, sums, whole = blocks.reduce(_ByLevels(coded, terms, origin))
    squares, tables = whole.squares + whole.weight * (whole.mean - origin) ** 2, {}
    for (slot, _), own, mass in zip(coded, levels.solve(sums, squares), levels.masses, strict=True):
        tables[slot] = (own - mass @ own / whole.weight) * (mass > 0)[:, None]
    of_terms = {slot: table[:, :-1].copy() for slot, table in tables.items()}
    within = Within(terms, of_terms, np.sqrt(squares[:-1] / whole.weight))
    left = blocks.less(Effects({slot: table[:, -1].copy() for slot, table in tables.items()}).node)
    explained = np.sum([a.T @ b for a, b in zip(tables.values(), sums, strict=True)], axis=0)
    fit = _by_subtraction(whole, explained, within) or left.least_squares(within, 0.0)
    slopes = np.append(-fit.formula.coefficients[:, 0], 1.0)
    return Absorbed(
        fit, Effects({slot: own @ slopes for slot, own in tables.items()}), left, levels
    )


def absorb(blocks: Blocks, terms: Terms, loss: Loss, coded: Coded, first: Step | None) -> Absorbed:
    """Another loss than the squared is reached by reweighting, of which `first` is a step."""
    if first is None:
        return absorbed_least_squares(blocks, terms, coded)
    sample, step, before, earlier = blocks.sample.sample, first, np.inf, np.array(np.inf)
    y, weights = sample.y[:, 0], sample.all_weights
    for _ in range(_MOST_LOG_STEPS if loss.log_link else _MOST_STEPS):
        found = absorbed_least_squares(blocks.then(step), terms, coded)
        linear = (node := found.node(terms)).predict(sample.x)
        own = loss.scaled_to(y - linear, weights)
        now = float(weights @ own.value(y, own.inverse_link(linear)))
        if loss.log_link:  # a rare level or term may have no row in the sample
            state = np.concatenate([linear, *found.effects.by_slot.values()])
            change, earlier = np.abs(state - earlier).max(), state
            if change <= _LAST_STEP and isinstance(step, Curved):  # errors want Fisher's weights
                return absorbed_least_squares(blocks.then(Working(node, own)), terms, coded)
        elif abs(before - now) <= _SETTLED * now:
            return found
        step = Curved(node, own) if loss.log_link and change < _NEAR else Working(node, own)
        before = now
    return found._replace(converged=False)
