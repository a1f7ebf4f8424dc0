"""The training rows that a model can point to: where they are in its distance, and in the table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.blocks.copies import hash_rows, label_equal
from foldfit.blocks.rows import Floats, Indices
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.timeline import Timeline
from foldfit.graph.building import added, joined, picked
from foldfit.graph.neighbours import Neighbours, StoredNeighbours, compacted
from foldfit.graph.nodes import Affine, Function, KernelSum, Node, PatchSum, Sum
from foldfit.graph.series import Match

_MOST_BEYOND_ITS_OWN = 100_000  # rows, for a model that would otherwise hold far fewer
_SERIES_APART = 1e9  # steps


@dataclass(frozen=True)
class Cases:
    place: Node
    scales: Floats
    points: Floats
    numbers: Indices  # in the training table, from 0
    targets: Floats
    exposures: Floats | None
    out_of: int  # training rows, of which these may be only some
    reach: float = np.inf  # beyond which a row is not similar at all

    @cached_property
    def _search(self) -> tuple[Any, Indices, Indices]:
        """An index of the different points, the rows in order of those, and where each starts."""
        from foldfit.local.neighbours import Index

        labels, firsts = label_equal(hash_rows(self.points))
        index = Index(self.points[firsts].astype(np.float64), self.scales)
        return index, np.lexsort([self.numbers, labels]), np.cumsum([0, *np.bincount(labels)])

    def nearest(self, x: Floats, k: int) -> tuple[Indices, Indices, Floats]:
        """(row, case, distance) of each row's k nearest. A tie goes to the earlier case."""
        from foldfit.local.neighbours import ranges

        index, order, starts = self._search
        found = [(np.arange(0), np.arange(0), np.empty(0))]

        def consume(lists: Any) -> None:
            owners, listed = lists.entries()
            points = lists.points[listed]
            counts = np.minimum(starts[points + 1] - starts[points], k)
            rows = lists.queries[owners].repeat(counts)
            distances = lists.distances[listed].repeat(counts)
            cases = order[ranges(starts[points], counts)]
            ranked = np.lexsort([self.numbers[cases], distances, rows])
            among_own = np.arange(len(rows)) - rows[ranked].searchsorted(rows[ranked])
            kept = ranked[(among_own < k) & (distances[ranked] < self.reach)]
            found.append((rows[kept], cases[kept], distances[kept]))

        if len(x):
            index.search(self.place.transform(x), k, consume)
        rows, cases, distances = map(np.concatenate, zip(*found, strict=True))
        by_row = np.argsort(rows, kind="stable")
        return rows[by_row], cases[by_row], distances[by_row]


def _cases(place: Node, scales: Floats, data: Dataset, out_of: int) -> Cases:
    points = compacted(place.transform(data.rows.x))
    exposures = None if data.exposures is None else data.exposures.copy()
    numbers = data.places.astype(np.min_scalar_type(data.places.max()))
    return Cases(place, scales, points, numbers, data.y.copy(), exposures, out_of)


def _corrected(model: Node, correction: Node, data: Dataset) -> list[Node]:
    """What a correction is added to, in standard deviations. Its own distance leaves out whatever
    that has already explained, and rows that differ in it are not alike."""
    sums = (own for own in model.graph if isinstance(own, Sum) and correction in own.inputs)
    rest = added(*(own for total in sums for own in total.inputs if own is not correction))
    values = rest.predict(data.sample.x)
    if not np.ptp(values):
        return []
    return [Affine([rest], np.array([[1 / values.std()]]), values.mean(keepdims=True))]


def cases_in_distance(model: Node, data: Dataset, out_of: int) -> Cases | None:
    """In that of the model's last node that measures one, if any does."""
    for node in reversed(model.graph):
        if isinstance(node, PatchSum):
            place = Function([joined(*node.inputs, *_corrected(model, node, data))], "float32")
            return _cases(place, np.ones(place.width), data, out_of)
        if isinstance(node, KernelSum):
            some = data.take(slice(_MOST_BEYOND_ITS_OWN))
            return _cases(node.inputs[0], node.bumps.scales, some, out_of)
        if isinstance(node, Neighbours | StoredNeighbours):
            found = _cases(node.inputs[0], node.rule.scales, data, out_of)
            if isinstance(node, Neighbours) and np.array_equal(node.x, found.points):
                return replace(found, points=node.x)  # which is saved once
            return found
    return None


def cases_in_time(timeline: Timeline, clock: Node, data: Dataset, out_of: int) -> Cases:
    """The latest rows, at their distance in steps from a row of the same series."""
    keys = [Match([picked(timeline.keys)], timeline.series)] if timeline.keys else []
    scales = np.array([1 / timeline.step, *[_SERIES_APART] * len(keys)])
    latest = np.sort(np.argsort(timeline.times(data.rows.x))[-_MOST_BEYOND_ITS_OWN:])
    found = _cases(joined(clock, *keys), scales, data.take(latest), out_of)
    return replace(found, reach=_SERIES_APART / 2)
