"""A streamed table as the blocks that a family is fitted from."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from foldfit.auto.streaming.passes import Request, Stream
from foldfit.bases import Terms
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Rows
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks, Gathered, Reduction
from foldfit.families.steps import Step
from foldfit.graph.neighbours import Rule, StoredNeighbours
from foldfit.graph.nodes import Node
from foldfit.graph.stored_rows import Cells, Folder, StoredRows
from foldfit.linear.direct import decompose_summary, solve
from foldfit.linear.fit import LinearFit
from foldfit.linear.paths import LinearPath
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, Sums, all_but_each, merge_all, summarise

_GATHERED_SHARE = 2 / 3  # of the spare memory: the sample and the pieces need the rest
_LEAST_GATHERED = 50 * 10**6  # bytes, which the budget's reserve can bear


@dataclass(frozen=True)
class _Writing:
    """A reduction that leaves its rows on disk."""

    place: Node
    cells: Cells
    folder: Path

    def __call__(self, rows: Rows) -> Gathered:
        placed = replace(rows, x=self.place.transform(rows.x))
        return Gathered([StoredRows.write(placed, self.cells, self.folder)])


@dataclass(frozen=True)
class Streamed(Blocks):
    stream: Stream
    over: str  # "all" rows, the "training" ones, or those "earlier" than their last fold
    rows: int
    spare: int  # bytes
    scratch: Path | None  # where rows wait until the model is saved
    steps: tuple[Step, ...] = ()

    @property
    def count(self) -> int:
        return self.rows

    def then(self, step: Step) -> Self:
        return replace(super().then(step), steps=(*self.steps, step))

    def share_that_fits(self, row_bytes: int) -> float:
        room = max(_GATHERED_SHARE * self.spare, _LEAST_GATHERED)
        return min(room / (row_bytes * self.rows), 1.0)

    def reduce(self, reduction: Reduction) -> Any:
        return self.stream.ask(Request(reduction, self.steps, self.over))[0]

    def _needs_factor(self, terms: Terms, alpha: float) -> bool:
        """Judged on the sample, which spares a pass."""
        equations = Equations(summarise(self.sample.sample, terms), terms, intercept=True)
        return equations.spectrum(np.array([alpha]), limit=1e5) is None

    def least_squares(self, terms: Terms, alpha: float) -> LinearFit:
        summary = self.reduce(Sums(terms, self._needs_factor(terms, alpha)))
        factor = lambda: self.reduce(Sums(terms, factored=True))  # noqa: E731
        return solve(
            *decompose_summary(summary, factor, terms, np.array([alpha]), intercept=True), alpha
        )

    def neighbours(self, place: Node, rule: Rule) -> Node:
        if rule.level is not None:
            raise InputError(
                "A quantile of neighbours needs the rows in memory. Give a larger --memory, or "
                "other --models."
            )
        partition_rows = int(np.clip(self.spare // (96 * (place.width + 2)), 10_000, 2**21))
        count = min(-(-3 * self.rows // (2 * partition_rows)), 2**14)
        sample, folder = place.transform(self.sample.rows.x[:50_000]), Folder()
        cells = Cells.learn(sample, rule.scales, count)
        files = self.reduce(_Writing(place, cells, folder.make_temporary(self.scratch)))
        # Beyond this, all rows together weigh under 1e-13 of those that were summed.
        reach = float(2 * np.log(1e13 * self.rows * self.sample.rows.all_weights.max()))
        return StoredNeighbours(
            [place], rule, StoredRows.join(files, partition_rows, folder), reach
        )

    def errors(self, path: SplitPath) -> Floats | None:
        """A path's mean squared errors over every training row, if summaries can give them."""
        if not isinstance(path, LinearPath):
            return None

        def pairs(factored: bool) -> list[tuple[Summary, Summary]]:
            request = Request(Sums(path.nested[-1], factored), self.steps, "folds")
            folds = list(filter(None, self.stream.ask(request)[:-1]))
            if self.sample.layout.times is None:
                return list(zip(all_but_each(folds), folds, strict=True))
            return [(merge_all(folds[:number]), folds[number]) for number in range(1, len(folds))]

        return path.errors_of_summaries(
            pairs, factored=self._needs_factor(path.nested[-1], path.alphas[0])
        )[:, 0]
