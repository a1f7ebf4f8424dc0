"""The rows that a family is fitted from. It sees a sample, and summaries of all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from foldfit.bases import Terms
from foldfit.blocks.rows import Rows
from foldfit.encoding.dataset import Dataset
from foldfit.families.steps import Offset, Step
from foldfit.graph.neighbours import Neighbours, Rule, compacted
from foldfit.graph.nodes import Node
from foldfit.linear.direct import fit_direct
from foldfit.linear.fit import LinearFit

# From a block's rows to a summary that can `merge` with another's.
Reduction = Callable[[Rows], Any]


class Gathered(list[Any]):
    """A summary that keeps each block's part, in order."""

    def merge(self, later: "Gathered") -> "Gathered":
        self += later
        return self


@dataclass(frozen=True)
class Blocks(ABC):
    sample: Dataset  # from which knots, centres and scales are learned

    @property
    def count(self) -> int:
        """Of all the rows."""
        return len(self.sample)

    def narrowing(self, columns: int) -> float:
        """The sample's best bandwidth over all rows'. It falls as rows^(-1 / (4 + columns))."""
        return float((self.count / len(self.sample)) ** (1 / (4 + columns)))

    def share_that_fits(self, row_bytes: int) -> float:
        """Of the rows, for a reduction that keeps this much of each."""
        return 1.0

    def ignoring(self, numbers: list[int]) -> Self:
        return replace(self, sample=self.sample.ignoring(numbers))

    def then(self, step: Step) -> Self:
        """With other targets or weights."""
        return replace(self, sample=self.sample.then(step))

    def less(self, node: Node | None) -> Self:
        """With what this prediction leaves of the target."""
        return self if node is None else self.then(Offset(node))

    def distinct(self) -> Self:
        """Without copied rows, as far as they can be told."""
        return self

    @abstractmethod
    def reduce(self, reduction: Reduction) -> Any:
        """The merged summary of every block."""

    @abstractmethod
    def least_squares(self, terms: Terms, alpha: float) -> LinearFit:
        """With every digit that the rows can give."""

    @abstractmethod
    def neighbours(self, place: Node, rule: Rule) -> Node:
        """A node that keeps the rows, where `place` puts them."""


@dataclass(frozen=True)
class InMemory(Blocks):
    """One block, which is its own sample."""

    def distinct(self) -> Self:
        return replace(self, sample=self.sample.without_copies)

    def reduce(self, reduction: Reduction) -> Any:
        return reduction(self.sample.rows)

    def least_squares(self, terms: Terms, alpha: float) -> LinearFit:
        return fit_direct(self.sample.rows, terms, alpha, intercept=True)

    def neighbours(self, place: Node, rule: Rule) -> Node:
        rows = self.sample.rows
        return Neighbours([place], rule, compacted(place.transform(rows.x)), rows.y, rows.weights)
