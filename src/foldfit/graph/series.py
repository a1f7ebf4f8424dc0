"""The nodes of a forecast: a time's place in a season, a row's group, and each group's curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, Indices
from foldfit.encoding.timeline import RowFinder, days_from_months, month, months_from_days, weekday
from foldfit.graph.nodes import Node
from foldfit.process.chains import Exponentials, running_sums

_MINUTES = 1440
_MONTH_STARTS = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])


def _day_of_month(days: Floats) -> Floats:
    return days - days_from_months(months_from_days(days))


_OF_DAYS: dict[str, Callable[[Floats], Any]] = {
    "weekday": weekday,
    "weekend": lambda days: weekday(days) >= 5,
    "month": month,
    "day of month": _day_of_month,
    "day of year": lambda days: _MONTH_STARTS[month(days).astype(np.intp)] + _day_of_month(days),
    # Such as the fourth Thursday of November.
    "weekday of year": lambda d: (month(d) * 5 + _day_of_month(d) // 7) * 7 + weekday(d),
}


@dataclass(frozen=True, eq=False)
class Calendar(Node):
    """A part of a date, which is given in days since 1970; or those "days", from months."""

    part: str

    def apply(self, days: Floats) -> Floats:
        if self.part == "days":
            return days_from_months(days)
        minutes = np.rint(np.clip(days, -1e9, 1e9) * _MINUTES)
        if self.part == "minute":
            return np.asarray(minutes % _MINUTES)
        return np.asarray(_OF_DAYS[self.part](minutes // _MINUTES), np.float64)


@dataclass(frozen=True, eq=False)
class Phase(Node):
    """The nearest step from `origin`, counted round a season of `steps` unless that is 0."""

    origin: float
    step: float
    steps: int

    def apply(self, times: Floats) -> Floats:
        nearest = np.floor((times - self.origin) / self.step + 0.5)
        return np.asarray(nearest % self.steps if self.steps else nearest)


@dataclass(frozen=True, eq=False)
class Match(Node):
    """The place of its input among the rows of a sorted table, or -1."""

    table: Floats
    width = 1

    @cached_property
    def _finder(self) -> RowFinder:
        return RowFinder(self.table)

    def apply(self, keys: Floats) -> Floats:
        return self._finder(keys)[:, None].astype(np.float64)


@dataclass(frozen=True, eq=False)
class ChainSum(Node):
    """From a group and a position: the weights of that group's points, times their covariances
    with it. Group -1 has no points."""

    covariance: Exponentials
    counts: Indices  # of each group's points
    positions: Floats
    weights: Floats
    holds_rows = True
    width = 1

    @cached_property
    def _index(self) -> tuple[Floats, Indices, Indices, Floats, Floats]:
        groups = np.repeat(np.arange(len(self.counts)), self.counts)
        values, ranks = np.unique(self.positions, return_inverse=True)
        sums = running_sums(self.covariance.decays(groups, self.positions), self.weights)
        return values, groups, groups * (len(values) + 1) + ranks, *sums

    def apply(self, group: Floats, position: Floats) -> Floats:
        values, groups, codes, earlier, later = self._index
        own, at, total = group[:, 0].astype(np.intp), position[:, 0], np.zeros(len(group))
        after = codes.searchsorted(own * (len(values) + 1) + values.searchsorted(at))
        for wanted, sums in ((after - 1, earlier), (after, later)):
            point = np.clip(wanted, 0, len(codes) - 1)
            decays = np.exp(np.abs(at - self.positions[point])[:, None] / -self.covariance.lengths)
            found = (decays * sums[point]) @ self.covariance.sizes
            total += np.where((point == wanted) & (groups[point] == own), found, 0.0)
        return total[:, None]
