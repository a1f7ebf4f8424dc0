"""A formula's error on rows that its fit has not seen.

Nothing is chosen, so plain cross-validation is honest. A large table needs only its last folds.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from foldfit.auto import policy
from foldfit.auto.options import LEAVE_ONE_OUT
from foldfit.auto.training import check_folds
from foldfit.blocks import progress
from foldfit.blocks.rows import Floats, Folds, Indices, Rows
from foldfit.encoding.schema import Schema
from foldfit.errors import FoldfitWarning, InputError
from foldfit.formulas.design import Design
from foldfit.formulas.estimating import Problem, estimate
from foldfit.formulas.inferring import ALONE
from foldfit.formulas.table import Extras, Parts, draws_of, joined, layout_of
from foldfit.graph.building import formula_node
from foldfit.graph.inference import Equation
from foldfit.graph.nodes import Node
from foldfit.linear.direct import solve
from foldfit.linear.objective import NoOptimum
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, all_but_each, merge_all, summarise
from foldfit.selection.splits import TEST_SHUFFLE

_ENOUGH_ROWS, _ENOUGH_GROUPS = 10_000, 100  # tested, beyond which a further fold tells little
_MOST_ROWS = 100_000  # that are brought back to be scored, unless they are in memory and asked for
_MOST_SUMMARY_CELLS = 2**24
_FAINT = 1e-9  # a penalty for each row, which keeps a level with no counts finite


@dataclass(frozen=True)
class Folding:
    """Parts of the rows. Those from `first` on are tested, each against the rest or, in time,
    against those before it."""

    schema: Schema
    cuts: Any
    first: int

    @staticmethod
    def of(blocks: Parts, schema: Schema, folds: int | None) -> "Folding":
        layout, timed = blocks.sample.layout, bool(schema.time)
        check_folds(layout, folds)
        if (count := min(folds or policy.TEXTBOOK_FOLDS, layout.units - timed)) < 2:
            raise InputError(
                f"There are only {layout.units} {layout.unit}, which are too few to test the "
                "formula on some that it has not seen."
            )
        cuts = layout.cuts(layout.fold_shares(count), TEST_SHUFFLE)
        wanted = max(
            _ENOUGH_ROWS / blocks.count, _ENOUGH_GROUPS / layout.units * bool(schema.group)
        )
        tested = max(int(np.ceil(wanted * count * (1 + timed))), policy.FEWEST_LATER_FOLDS * timed)
        return Folding(schema, cuts, len(cuts) + 1 - (count if folds else min(tested, count)))

    @property
    def tested(self) -> range:
        return range(self.first, len(self.cuts) + 1)

    def labels(self, rows: Rows) -> Indices:
        return layout_of(rows.x, self.schema).labels(self.cuts, TEST_SHUFFLE)

    def training(self, fold: int, rows: Rows) -> Rows:
        labels = self.labels(rows)
        return _taken(rows, labels < fold if self.schema.time else labels != fold)

    def testing(self, share: float, rows: Rows) -> Rows:
        drawn = draws_of(rows.x, self.schema) <= share * 2.0**64
        return _taken(rows, (self.labels(rows) >= self.first) & drawn)


def _taken(rows: Rows, kept: Any) -> Rows:
    """Still laid out by columns."""
    index = np.flatnonzero(kept)
    return replace(replace(rows, x=rows.y).take(index), x=_columns_at(rows.x, index))


def _columns_at(x: Floats, index: Indices) -> Floats:
    taken = np.empty((x.shape[1], len(index)))
    for column, own in zip(x.T, taken, strict=True):
        column.take(index, out=own, mode="clip")  # the one mode that needs no buffer
    return taken.T


class FoldSums(NamedTuple):
    """Of the rows that are never tested, and then of each tested fold. None stands for no rows."""

    summaries: list[Summary | None]

    def merge(self, other: "FoldSums") -> "FoldSums":
        pairs = zip(self.summaries, other.summaries, strict=True)
        return FoldSums([a.merge(b) if a and b else a or b for a, b in pairs])

    @property
    def total(self) -> Summary:
        return merge_all(filter(None, self.summaries))


@dataclass(frozen=True)
class _ByFold:
    design: Design
    folding: Folding

    def __call__(self, rows: Rows) -> FoldSums:
        labels = np.maximum(self.folding.labels(rows) - self.folding.first + 1, 0)
        parts = Folds(labels, len(self.folding.tested) + 1).tests
        return FoldSums([summarise(rows, self.design, own) if len(own) else None for own in parts])


def fold_sums(problem: Problem, blocks: Parts, folding: Folding) -> FoldSums | None:
    """For plain least squares, one pass gives the fit and that of every fold."""
    small = len(folding.tested) * problem.design.count**2 <= _MOST_SUMMARY_CELLS
    if not (problem.is_least_squares and small) or problem.absorbed:
        return None
    sums: FoldSums = blocks.reduce(_ByFold(problem.design, folding))
    return sums


def _from_sums(problem: Problem, sums: FoldSums, folding: Folding) -> dict[int, Node]:
    """The folds whose cross-products suffice."""
    found = {folding.first - 1 + n: own for n, own in enumerate(sums.summaries) if own}
    parts, nodes = list(found.values()), {}
    if len(parts) < 2:
        return {}
    earlier = (merge_all(parts[: max(n, 1)]) for n in range(len(parts)))
    for fold, summary in zip(
        found, earlier if folding.schema.time else all_but_each(parts), strict=True
    ):
        equations = Equations(summary, problem.design, intercept=problem.intercept)
        if fold >= folding.first and (spectrum := equations.spectrum(np.zeros(1))):
            formula = solve(equations, spectrum, 0.0).formula
            nodes[fold] = formula_node(problem.design.parts, formula)
    return nodes


def _refitted(problem: Problem, blocks: Parts) -> Node:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FoldfitWarning)
        try:
            return estimate(problem, blocks).node
        except NoOptimum:
            sample = blocks.sample.rows
            faint = _FAINT * blocks.count * sample.all_weights.mean()
            return estimate(replace(problem, alpha=faint), blocks).node


def cross_validated(
    problem: Problem,
    blocks: Parts,
    folding: Folding,
    sums: FoldSums | None,
    predicting: Callable[[Node], Node],
    *,
    every_row: bool,
) -> tuple[Floats, Floats]:
    """The tested rows' `x`, and their predictions. `predicting` completes a linear predictor."""
    expected = blocks.count * len(folding.tested) / (len(folding.cuts) + 1)
    share = 1.0 if every_row and blocks.whole is not None else _MOST_ROWS / expected
    rows = joined([*blocks.map(partial(folding.testing, share))])
    nodes = _from_sums(problem, sums, folding) if sums else {}
    predictions, folds = np.empty(len(rows)), Folds(folding.labels(rows), len(folding.cuts) + 1)
    with progress.task("Testing", len(folding.tested)) as advance:
        for fold in folding.tested:
            if len(test := folds.tests[fold]):
                training = partial(folding.training, fold)
                node = nodes.get(fold) or _refitted(problem, blocks.then(training))
                predictions[test] = predicting(node).predict(rows.x[test])
            advance(1)
    return rows.x, predictions


def leaves_out_exactly(problem: Problem, schema: Schema, folds: int | None) -> bool:
    """Whether leverages give what leaving out each row would."""
    plain = problem.is_least_squares and not (schema.group or schema.time)
    return folds == LEAVE_ONE_OUT and plain and len(problem.absorbed) < 2


def _sampled(share: float, schema: Schema, rows: Rows) -> Rows:
    return _taken(rows, draws_of(rows.x, schema) <= share * 2.0**64)


def left_out(equation: Equation, blocks: Parts, schema: Schema) -> tuple[Floats, Floats]:
    """Without a row, its residual r is r / (1 - leverage). One that alone fixes a coefficient has
    no such prediction."""
    assert equation.uncertainty
    extras = Extras.after(schema)
    share = 1.0 if blocks.whole is not None else _MOST_ROWS / blocks.count
    x = joined([*blocks.map(partial(_sampled, share, schema))]).x
    leverages = x[:, extras.weight] * equation.uncertainty.variance.predict(x)
    y, linear = equation.target.predict(x), equation.linear.predict(x)
    unseen = y - (y - linear) / np.where(leverages > ALONE, np.nan, 1 - leverages)
    return x, equation.turned_back(x[:, : extras.target], unseen)
