"""Whether a deviance with no penalty has a finite optimum.

It has none if some change of the plane leaves every positive target's prediction alone, lowers
that of a zero target, and raises none. Such a change lies in the null space of the positive rows,
which is usually empty. Within it, a linear programme looks for one among a few zero rows, and a
pass either confirms it or brings back the rows that object most.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldfit.bases import PlainTerms
from foldfit.blocks.rows import Floats, Rows
from foldfit.linear.objective import NoOptimum, Objective, Reduce, Sweep
from foldfit.linear.summary import Summary, summarise_block

_WITNESSES = 500
_NOTHING = 1e-9  # of a row or a direction of size 1
_MOST_ROUNDS = 50


class _Maybe(NamedTuple):
    summary: Summary | None

    def merge(self, other: "_Maybe") -> "_Maybe":
        if self.summary and other.summary:
            return _Maybe(self.summary.merge(other.summary))
        return self if self.summary else other


@dataclass(frozen=True)
class _Positive(Sweep):
    factored: bool

    def of_block(self, block: Rows) -> _Maybe:
        rows, plain = Rows(block.x, block.y).take(block.y[:, 0] > 0), PlainTerms(self.terms.count)
        return _Maybe(summarise_block(rows, plain, factored=self.factored) if len(rows) else None)


class _Witnesses(NamedTuple):
    total: Floats  # of all the zero rows, within the null space
    rows: Floats  # those that `change` raises most
    change: Floats

    def trimmed(self) -> "_Witnesses":
        rows = np.unique(self.rows, axis=0)
        return self._replace(rows=rows[np.argsort(rows @ self.change)[-_WITNESSES:]])

    def merge(self, other: "_Witnesses") -> "_Witnesses":
        rows = np.vstack([self.rows, other.rows])
        return _Witnesses(self.total + other.total, rows, self.change).trimmed()


@dataclass(frozen=True)
class _Zeros(Sweep):
    centre: Floats
    null: Floats
    change: Floats

    def of_block(self, block: Rows) -> _Witnesses:
        terms = block.x[block.y[:, 0] == 0]
        along = (terms - self.centre) @ self.null
        rounding = (np.abs(terms) + np.abs(self.centre)) @ np.abs(self.null)
        along[np.abs(along) <= _NOTHING * rounding] = 0.0
        along = along[along.any(axis=1)]
        along /= np.abs(along).max(axis=1, keepdims=True)
        return _Witnesses(along.sum(axis=0), along, self.change).trimmed()


def _spans_everything(objective: Objective, summary: Summary | None) -> bool:
    if summary is None:
        return False
    equations = objective.equations(summary)
    return bool(equations.varying.all() and equations.spectrum(np.zeros(1), limit=1e10))


def _null_space(objective: Objective, summary: Summary) -> Floats:
    """Terms x directions in which the summarised rows do not vary."""
    equations = objective.equations(summary)
    varying = equations.varying
    design = equations.factor[:, : summary.terms][:, varying]
    lengths = np.linalg.norm(design, axis=0)
    _, singular, right = np.linalg.svd(design / lengths)
    right = right[np.count_nonzero(singular > 1e-3 * _NOTHING) :]
    right[np.abs(right) < _NOTHING] = 0.0
    null = np.zeros((summary.terms, len(right)))
    null[varying] = (right / lengths).T * np.sqrt(summary.weight)
    return np.hstack([null, np.eye(summary.terms)[:, ~varying]])


def check_optimum(reduce: Reduce, sample: Rows, objective: Objective) -> None:
    """Raise `NoOptimum` if there is none. Usually the sample shows that there is, with no pass."""
    terms, name = objective.terms, objective.loss.name
    if objective.alpha and (sample.y.any() or not objective.intercept):
        return
    if _spans_everything(objective, _Positive(terms, False)(sample).summary):
        return
    positive = reduce(_Positive(terms, True)).summary
    if positive is None and objective.intercept:
        raise NoOptimum(
            f"Every target is 0, so the {name} loss has no finite optimum, even with a penalty: "
            "the prediction's logarithm falls without end. Add rows with a positive target."
        )
    if objective.alpha:
        return
    null = _null_space(objective, positive) if positive else np.eye(terms.count)
    centre = positive.mean[: terms.count] * objective.intercept if positive else objective.origin
    change, known = np.zeros(null.shape[1]), np.empty((0, null.shape[1]))
    for _ in range(_MOST_ROUNDS if len(change) else 0):
        found = reduce(_Zeros(terms, centre, null, change))
        if not len(found.rows):
            return
        if change.any() and (found.rows @ change).max() <= 1e3 * _NOTHING:
            raise NoOptimum(
                f"The {name} loss has no finite optimum: the terms can set apart some rows whose "
                "targets are all 0, such as those of one level, and their prediction's logarithm "
                "falls without end. Add a penalty (alpha above 0), or remove those rows."
            )
        from scipy.optimize import linprog

        known = np.vstack([known, found.rows])
        best = linprog(found.total, known, np.zeros(len(known)), bounds=(-1, 1))
        if not best.success or best.fun > -1e4 * _NOTHING:
            return
        change = best.x
