"""Training rows as points. Equal rows merge, so thousands of ties cost as much as one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldfit.blocks.copies import hash_rows, label_equal
from foldfit.blocks.rows import Floats, Indices, Rows, totals

NONE = np.empty(0)
_SAMPLE = 4096


class LeftOut(NamedTuple):
    """For each query that is a training row: its point, and what remains there without it."""

    point: Indices
    rows: Floats
    mass: Floats
    mean: Floats  # queries x targets

    def take(self, index: Indices | slice) -> "LeftOut":
        return LeftOut._make(part[index] for part in self) if len(self.point) else self


NOTHING_LEFT_OUT = LeftOut(np.empty(0, np.intp), NONE, NONE, np.empty((0, 0)))


@dataclass(frozen=True)
class Points:
    """An empty `counts` or `masses` stands for all ones."""

    x: Floats
    means: Floats  # of the targets: points x targets
    masses: Floats  # total weight
    counts: Floats
    of_row: Indices | None  # None if each row is its own point

    @staticmethod
    def of(rows: Rows, *, always_merge: bool = False) -> "Points":
        """Merging changes no result, so it is skipped if a sample has no equal rows."""
        x = np.ascontiguousarray(rows.x, np.float64)
        if not always_merge and len(x) > _SAMPLE:
            sample = x[np.unique(np.random.default_rng(0).integers(len(x), size=_SAMPLE))]
            always_merge = len(label_equal(hash_rows(sample))[1]) < len(sample)
        if always_merge or len(x) <= _SAMPLE:
            labels, firsts = label_equal(hash_rows(x))
            later = np.flatnonzero(firsts[labels] != np.arange(len(x)))
            if len(later) and np.array_equal(x.take(firsts[labels[later]], 0), x.take(later, 0)):
                weights = rows.all_weights
                masses = totals(labels, weights)
                gaps = (rows.y - rows.y[firsts][labels]) * weights[:, None]
                shifts = np.column_stack([totals(labels, gap) for gap in gaps.T])
                means = rows.y[firsts] + shifts / masses[:, None]
                return Points(x.take(firsts, 0), means, masses, totals(labels), labels)
        masses = NONE if rows.weights is None else rows.weights
        return Points(x, np.ascontiguousarray(rows.y), masses, NONE, None)

    @property
    def all_masses(self) -> Floats:
        return self.masses if len(self.masses) else np.ones(len(self.x))

    def without(self, rows: Rows, chosen: Indices, groups: Indices | None) -> LeftOut:
        """Leave out each chosen row, with its group of equal rows. Needs `always_merge`."""
        if self.of_row is None:
            zeros = np.zeros(len(chosen))
            return LeftOut(chosen, zeros, zeros, np.zeros((len(chosen), rows.y.shape[1])))
        count, mass = np.ones(len(chosen)), rows.all_weights[chosen]
        if groups is not None:
            count = totals(groups)[groups[chosen]]
            mass = totals(groups, rows.all_weights)[groups[chosen]]
        point = self.of_row[chosen]
        left = self.counts[point] - count
        left_mass = np.maximum(self.masses[point] - mass, 1e-16 * mass)
        mean = self.means[point]
        mean += (mean - rows.y[chosen]) * ((left > 0) * mass / left_mass)[:, None]
        return LeftOut(point, left, left_mass * (left > 0), mean)
