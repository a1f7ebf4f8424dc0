"""Weighted quantiles of the targets near a query, in place of their weighted average."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows, Splits, totals
from foldfit.blocks.threads import parallel_map, spans
from foldfit.local.neighbours import TIE, Index, Neighbours
from foldfit.losses import Pinball

_SIDES = np.array([1 - 1e-9, 1 + 1e-9])  # of a level, as in `weighted_quantile`


def _by_owner(y: Floats, weights: Floats, owners: Indices, level: float) -> Floats:
    """Entries are in the order of their owners, and then of y."""
    below = np.cumsum(weights / totals(owners, weights)[owners])
    starts = np.arange(owners[-1] + 1)
    return np.asarray(y[np.searchsorted(below, starts + level * _SIDES[:, None])].mean(axis=0))


@dataclass(frozen=True)
class LocalQuantiles(SplitPath):
    """Settings run over the rising `sizes`: numbers of neighbours, or a Gaussian's bandwidths."""

    by_kernel: bool
    sizes: Sequence[float]
    scales: Floats
    loss: Pinball

    def _among_nearest(self, rows: Rows, queries: Floats, out: Floats) -> None:
        def consume(lists: Neighbours) -> None:
            owners, at = lists.entries()
            order = np.lexsort((lists.points[at], owners))
            points, distances = lists.points[at][order], lists.distances[at][order]
            for found, k in zip(out, map(int, self.sizes), strict=True):
                reach = lists.distances[lists.bounds[:, 0] + k - 1][owners]
                inside = distances < reach * (1 - TIE)
                tied = ~inside & (distances <= reach * (1 + TIE))
                shares = (k - np.bincount(owners, inside)) / np.bincount(owners, tied)
                votes = np.where(tied, shares[owners], inside) * rows.all_weights[points]
                found[lists.queries] = _by_owner(rows.y[points, 0], votes, owners, self.loss.level)

        Index(rows.x, self.scales).search(queries, int(self.sizes[-1]), consume)

    def _by_kernel(self, rows: Rows, queries: Floats, out: Floats) -> None:
        columns = np.ascontiguousarray((rows.x * self.scales).T)

        def fill(span: slice) -> None:
            squares = np.zeros((span.stop - span.start, len(rows)))
            for column, values in zip(columns, (queries[span] * self.scales).T, strict=True):
                squares += np.square(column - values[:, None])
            squares -= squares.min(axis=1, keepdims=True)
            owners, y = (
                np.arange(len(squares)).repeat(len(rows)),
                np.tile(rows.y[:, 0], len(squares)),
            )
            for found, size in zip(out, self.sizes, strict=True):
                votes = np.exp(squares * (-0.5 / size**2)) * rows.all_weights
                found[span] = _by_owner(y, votes.ravel(), owners, self.loss.level)

        parallel_map(fill, spans(len(queries), 2**16 // len(rows)))

    def predict(self, train: Rows, x: Matrix) -> Floats:
        train = train.take(np.argsort(train.y[:, 0], kind="stable"))
        weights = train.all_weights * self.loss.prices(train.y[:, 0])
        rows = Rows(np.ascontiguousarray(train.x, np.float64), train.y, weights)
        queries, which = np.unique(x, axis=0, return_inverse=True)  # equal rows have many ties
        out = np.empty((len(self.sizes), len(queries)))
        (self._by_kernel if self.by_kernel else self._among_nearest)(rows, queries, out)
        return out[:, which.ravel(), None]

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        each = (splits[number] for number in range(len(splits)))
        return [self.predict(rows.take(split.train), rows.x[split.test]) for split in each]
