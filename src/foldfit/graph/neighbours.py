"""The nodes that predict from the training rows near a query."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.graph.nodes import Node
from foldfit.graph.stored_rows import StoredRows
from foldfit.losses import Loss, Pinball


@dataclass(frozen=True)
class Rule:
    """How near rows give a prediction: "average" or "kriging" of `size` of them, or "kernel"."""

    method: str
    size: float  # k, or the bandwidth
    scales: Floats
    noise: float = 0.0
    level: float | None = None  # of the quantile that stands in for an average
    relative: bool = False  # whether rows then weigh less the larger their targets
    exponent: float = 1.0  # of kriging's kernel

    def under(self, loss: Loss) -> "Rule":
        return (
            replace(self, level=loss.level, relative=loss.relative)
            if isinstance(loss, Pinball)
            else self
        )

    def on(self, rows: Rows, counts: Floats | None = None) -> Callable[[Floats], Floats]:
        from foldfit.local.knn import Neighbourhood, Voting
        from foldfit.local.kriging import Kriging
        from foldfit.local.points import Points
        from foldfit.local.quantiles import LocalQuantiles
        from foldfit.local.smoother import Smoother

        if self.level is not None:
            loss = Pinball("", self.level, relative=self.relative)
            path = LocalQuantiles(self.method == "kernel", [self.size], self.scales, loss)
            return lambda queries: path.predict(rows, queries)[0, :, 0]
        if self.method == "kernel":
            smoother = Smoother(rows, self.size / self.scales)
            return lambda queries: smoother.predict(queries)[0, :, 0]
        if self.method == "kriging":
            kriging = Kriging(Points.of(rows, always_merge=True), self.noise, self.exponent)
            return lambda queries: kriging.predict(queries, int(self.size))[:, -1]
        neighbourhood = Neighbourhood(rows, Voting(), (0 * self.scales, self.scales), counts=counts)
        return lambda queries: neighbourhood.predict(queries, [int(self.size)])[0, :, 0]


def compacted(points: Floats) -> Any:
    """In float32, which halves a saved model, where that loses nothing."""
    rounded = points.astype(np.float32)
    return rounded if (rounded == points).all() else points


@dataclass(frozen=True, eq=False)
class Neighbours(Node):
    """Its input places a query among the points `x`."""

    rule: Rule
    x: Floats
    y: Floats
    weights: Floats | None
    holds_rows = searches = True
    width = 1

    @cached_property
    def _predict(self) -> Callable[[Floats], Floats]:
        return self.rule.on(Rows(self.x, self.y, self.weights))

    def apply(self, x: Floats) -> Floats:
        return self._predict(x)[:, None]


@dataclass(frozen=True, eq=False)
class StoredNeighbours(Node):
    """The same from rows on disk."""

    rule: Rule
    store: StoredRows
    reach: float  # for a kernel: the r^2 past the nearest row's beyond which nothing counts
    holds_rows = searches = True
    width = 1

    def _visits(self, queries: Floats, bounds: Floats) -> Iterator[tuple[int, Rows, Indices]]:
        """Each partition with the queries that need it, while the caller tightens `bounds`.

        A query visits its nearest partition first, after which few others are in reach.
        """
        store, scales, partitions = self.store, self.rule.scales, self.store.partitions()
        nearest, home = np.full(len(queries), np.inf), np.zeros(len(queries), np.intp)
        for number, partition in enumerate(partitions):
            gaps = store.gaps(partition, queries, scales)
            home[gaps < nearest], nearest = number, np.minimum(gaps, nearest)
        for first in (True, False):
            for number, partition in enumerate(partitions):
                needed = home == number
                if not first:
                    needed = ~needed & (
                        store.gaps(partition, queries, scales) <= bounds * (1 + 1e-9)
                    )
                if needed.any():
                    yield number, store.read(partition), np.flatnonzero(needed)

    def _by_kernel(self, queries: Floats) -> Floats:
        from foldfit.local.smoother import Smoother

        log_mass, average = np.full(len(queries), -np.inf), np.zeros(len(queries))
        bounds, size = np.full(len(queries), np.inf), self.rule.size
        for _, rows, at in self._visits(queries, bounds):
            own_mass, own = Smoother(rows, size / self.rule.scales).log_mass_and_average(
                queries[at]
            )
            share = 0.5 + 0.5 * np.tanh((own_mass - log_mass[at]) / 2)
            average[at] += share * (own[:, 0] - average[at])
            log_mass[at] = np.logaddexp(log_mass[at], own_mass)
            bounds[at] = size * np.sqrt(np.maximum(self.reach - 2 * log_mass[at], 0))
        return average

    def _by_neighbours(self, queries: Floats) -> Floats:
        """Gather every point that could be among some query's nearest, then predict from those."""
        from foldfit.local.neighbours import Index
        from foldfit.local.points import Points

        k, bounds = int(self.rule.size), np.full(len(queries), np.inf)
        kept: dict[int, tuple[Indices, Floats]] = {}
        for number, rows, at in self._visits(queries, bounds):
            points = Points.of(rows, always_merge=self.rule.method == "kriging")
            wanted = np.zeros(len(points.x), bool)
            if number in kept:
                wanted[kept[number][0]] = True

            def consume(lists: Any, at: Indices = at, wanted: Any = wanted) -> None:
                owners, listed = lists.entries()
                query = at[lists.queries]
                if len(wanted) >= k:
                    bounds[query] = np.minimum(
                        bounds[query], lists.distances[lists.bounds[:, 1] - 1]
                    )
                near = lists.distances[listed] <= bounds[query][owners] * (1 + 1e-9)
                wanted[lists.points[listed[near]]] = True

            Index(points.x, self.rule.scales).search(queries[at], k, consume)
            counts = points.counts if len(points.counts) else np.ones(len(wanted))
            facts = (points.x, points.means, points.all_masses, counts)
            kept[number] = np.flatnonzero(wanted), np.column_stack([fact[wanted] for fact in facts])
        found = np.vstack([records for _, records in kept.values()])
        rows = Rows(found[:, :-3].copy(), found[:, -3:-2].copy(), found[:, -2].copy())
        return self.rule.on(rows, found[:, -1].copy())(queries)

    def apply(self, x: Floats) -> Floats:
        queries = np.ascontiguousarray(x)
        if self.rule.method == "kernel":
            return self._by_kernel(queries)[:, None]
        size = max(2 * self.store.partition_rows // int(self.rule.size), 1000)
        out, order = np.empty(len(x)), self._nearby_first(queries)
        for start in range(0, len(x), size):
            batch = order[start : start + size]
            out[batch] = self._by_neighbours(queries[batch])
        return out[:, None]

    def _nearby_first(self, queries: Floats) -> Indices:
        from foldfit.local.tree import spatial_order

        frame = np.clip((queries - queries[0]) * self.rule.scales, -1e15, 1e15)
        return spatial_order(frame.astype(np.float32)).astype(np.intp)


def stores_of(node: Node) -> list[StoredRows]:
    return [own.store for own in node.graph if isinstance(own, StoredNeighbours)]
