"""What a fit of any loss minimises, and how it gets to see the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import parallel_map, spans, thread_count
from foldfit.errors import InputError
from foldfit.linear.formula import Formula
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, block_rows
from foldfit.losses import Loss

# Calls a picklable `reduction(rows)` on every block, and merges the results.
Reduce = Callable[[Callable[[Rows], Any]], Any]


class NoOptimum(InputError):
    """The loss keeps falling as some coefficients grow without end."""


def in_memory(rows: Rows) -> Reduce:
    return lambda reduction: reduction(rows)


def each_target(rows: Rows) -> list[Rows]:
    return [Rows(rows.x, np.ascontiguousarray(y)[:, None], rows.weights) for y in rows.y.T]


def thinned(rows: Rows, count: int) -> Rows:
    """About `count` of the rows, drawn at random, with weights that stand for all of them."""
    if len(rows) <= 1.5 * count:
        return rows
    part = rows.take(np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False)))
    return Rows(part.x, part.y, part.all_weights * (len(rows) / count))


@dataclass(frozen=True)
class Sweep(ABC):
    """A reduction that expands a few rows at a time, and so needs little memory."""

    terms: Terms

    @abstractmethod
    def of_block(self, block: Rows) -> Any:
        """From rows whose `x` holds their terms, to something that can `merge`."""

    def __call__(self, rows: Rows) -> Any:
        def of_piece(piece: slice) -> Any:
            block = rows.take(piece)
            return self.of_block(Rows(self.terms.expand(block.x), block.y, block.weights))

        def of_share(share: Any) -> Any:
            with np.errstate(over="ignore", invalid="ignore"):
                return reduce(lambda a, b: a.merge(b), map(of_piece, share))

        pieces = spans(len(rows), 4 * block_rows(self.terms.count))
        count = min(len(pieces), thread_count())
        shares = parallel_map(of_share, [pieces[first::count] for first in range(count)])
        with np.errstate(over="ignore", invalid="ignore"):
            return reduce(lambda a, b: a.merge(b), shares)


@dataclass(frozen=True)
class Expanded(PlainTerms):
    """Terms that are worked out already, but keep their rounding and their penalty."""

    sizes: Floats | float
    scales: Floats

    @property
    def magnitude(self) -> Floats | float:
        return self.sizes

    def penalty(self, spread: Floats) -> Floats:
        return self.scales


@dataclass(frozen=True)
class Objective:
    """sum(w loss) + alpha ((1 - l1_ratio) |Pc|^2 + l1_ratio |Pc|_1), with P the `scales`.

    Its argument is a plane: the level at `origin`, followed by the coefficients c.
    """

    terms: Terms
    loss: Loss
    alpha: float
    l1_ratio: float
    intercept: bool
    scales: Floats  # from the rows' own weights, and not those of a reweighted step
    origin: Floats  # zero, but for terms so far from it that they would lose digits

    @staticmethod
    def of(plain: Equations, loss: Loss, alpha: float, l1_ratio: float) -> "Objective":
        """`plain` poses least squares on the rows."""
        mean = plain.summary.mean[: plain.terms.count] * plain.intercept
        origin = np.where(np.abs(mean) > 100 * plain.scale, mean, 0.0)
        return Objective(plain.terms, loss, alpha, l1_ratio, plain.intercept, plain.penalty, origin)

    @property
    def ridge(self) -> Floats:
        return self.alpha * (1 - self.l1_ratio) * self.scales**2

    @property
    def lasso(self) -> Floats:
        return self.alpha * self.l1_ratio * self.scales

    def penalty(self, plane: Floats) -> float:
        return float(self.ridge @ plane[1:] ** 2 + self.lasso @ np.abs(plane[1:]))

    def shifted(self, terms: Floats) -> Floats:
        return terms - self.origin if self.origin.any() else np.asarray(terms, np.float64)

    def linear(self, terms: Floats, plane: Floats) -> Floats:
        return np.asarray(self.shifted(terms) @ plane[1:] + plane[0])

    def formula(self, plane: Floats) -> Formula:
        return Formula(self.terms, self.origin, plane[:1], plane[1:, None])

    def plane(self, formula: Formula, output: int = 0) -> Floats:
        coefficients = formula.coefficients[:, output]
        level = formula.level[output] + (self.origin - formula.origin) @ coefficients
        return np.append(level, coefficients)

    def constant(self, rows: Rows) -> Floats:
        """The best plane with no slope, or a finite one if every count is zero."""
        level = self.loss.best_constant(rows.y[:, 0], rows.all_weights)
        usable = self.intercept and (level > 0 or not self.loss.log_link)
        return np.append(self.loss.link(np.array(level)) if usable else 0.0, 0 * self.origin)

    def equations(self, summary: Summary) -> Equations:
        equations = Equations(summary, self.terms, intercept=self.intercept)
        equations.penalty = self.scales
        return equations
