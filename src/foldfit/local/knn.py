"""k-nearest-neighbour regression, for every k from one list of neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows
from foldfit.blocks.threads import spans
from foldfit.blocks.vectors import prefetch
from foldfit.errors import InputError, check_choice
from foldfit.local.neighbours import TIE, Index, Neighbours, ranges
from foldfit.local.planes import ridge_plane
from foldfit.local.points import NONE, NOTHING_LEFT_OUT, LeftOut, Points

WEIGHTINGS = ("uniform", "distance", "gaussian")
METRICS = ("euclidean", "manhattan", "cosine")
_DISTANCE, _GAUSSIAN = 1, 2


@dataclass(frozen=True)
class Voting:
    """Every setting of k-NN but k."""

    weights: str = "uniform"
    degree: int = 0
    metric: str = "euclidean"
    scale: Any = "standard"

    def __post_init__(self) -> None:
        check_choice("weights", self.weights, WEIGHTINGS)
        check_choice("degree", self.degree, (0, 1))
        check_choice("metric", self.metric, METRICS)


@kernel
def _vote(
    lists: Neighbours,
    ks: Indices,
    weighting: int,
    counts: Floats,
    masses: Floats,
    means: Floats,
    left: LeftOut,
    sums: Floats,
    out: Floats,
    votes: Floats,
) -> None:
    """Fill `out` (ks x queries x targets) with averages for the rising `ks`.

    Row i of `sums` is, over the first i neighbours: rows, weight, then weighted targets. Rows tied
    at the k-th distance get equal shares of what is left of k. If `votes` is not empty, it gets
    each neighbour's weight under the last k.
    """
    targets = means.shape[1]
    for number in range(len(lists.queries)):
        coming = min(number + 3, len(lists.queries) - 1)
        for at in range(lists.bounds[coming, 0], lists.bounds[coming, 1]):
            prefetch(means, lists.points[at] * targets)
        query, start, end = lists.queries[number], lists.bounds[number, 0], lists.bounds[number, 1]
        points, distances = lists.points[start:end], lists.distances[start:end]
        own = left.point[query] if len(left.point) else -1
        nearest = np.inf
        for at in range(len(points)):
            count = counts[points[at]] if len(counts) else 1.0
            count = left.rows[query] if points[at] == own else count
            sums[at + 1, 0] = sums[at, 0] + count
            nearest = min(nearest, distances[at] if count else np.inf)

        kth = first_tied = past_tied = summed = 0
        for setting in range(len(ks)):
            while kth + 1 < len(points) and sums[kth + 1, 0] < ks[setting]:
                kth += 1
            reach = distances[kth]
            while distances[first_tied] < reach * (1 - TIE):
                first_tied += 1
            while past_tied < len(points) and distances[past_tied] <= reach * (1 + TIE):
                past_tied += 1
            before = sums[first_tied, 0]
            share = min((ks[setting] - before) / (sums[past_tied, 0] - before), 1.0)

            for at in range(0 if weighting == _GAUSSIAN else summed, past_tied):
                point = np.uint32(points[at])
                weight = masses[point] if len(masses) else 1.0
                weight = left.mass[query] if point == own else weight
                if weighting == _DISTANCE and distances[at] > 0:
                    weight *= nearest / distances[at]
                elif weighting == _GAUSSIAN and reach > 0:
                    weight *= np.exp(-0.5 * (distances[at] / reach) ** 2)
                sums[at + 1, 1] = sums[at, 1] + weight
                for target in range(targets):
                    value = left.mean[query, target] if point == own else means[point, target]
                    sums[at + 1, 2 + target] = sums[at, 2 + target] + weight * value
                if len(votes):
                    votes[start + at] = weight * (share if at >= first_tied else 1.0)
            summed = past_tied
            total = (1 - share) * sums[first_tied, 1] + share * sums[past_tied, 1]
            for target in range(2, 2 + targets):
                value = (1 - share) * sums[first_tied, target] + share * sums[past_tied, target]
                out[setting, query, target - 2] = value / total


def check_k(k: int, rows: int) -> None:
    if k > rows:
        raise InputError(
            f"{k} neighbours were asked for, but there are only {rows} training rows "
            f"(n_samples={rows}). Use a smaller k (n_neighbors)."
        )


class Neighbourhood:
    """Training rows, indexed for k-NN. It keeps `rows`, which must not change afterwards."""

    def __init__(
        self,
        rows: Rows,
        voting: Voting,
        frame: tuple[Floats, Floats],
        *,
        always_merge: bool = False,
        counts: Floats | None = None,
    ) -> None:
        """`frame` is the columns' origin, which only the cosine heeds, and their scales.

        With `counts`, each of `rows` already stands for that many equal ones.
        """
        self.rows, self.voting = rows, voting
        self.origin, self.scales = frame
        cosine = voting.metric == "cosine"
        placed = Rows(self._place(rows.x), rows.y, rows.weights)
        if counts is None:
            self._points, self._count = Points.of(placed, always_merge=always_merge), len(rows)
        else:
            self._points = Points(placed.x, rows.y, rows.all_weights, counts, None)
            self._count = int(counts.sum())
        self._stretch = np.ones(placed.x.shape[1]) if cosine else self.scales
        self._index = Index(
            self._points.x,
            self._stretch,
            manhattan=voting.metric == "manhattan",
            floor=1e-14 * cosine,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # The index's layout depends on the processor, so it is rebuilt.
        return Neighbourhood, (self.rows, self.voting, (self.origin, self.scales))

    def _place(self, x: Matrix) -> Floats:
        """For the cosine, unit vectors. A zero row gets an axis of its own, square to the rest."""
        if self.voting.metric != "cosine":
            return np.ascontiguousarray(x, np.float64)
        scaled = (x - self.origin) * self.scales
        largest = np.abs(scaled).max(axis=1, keepdims=True)
        scaled = np.hstack([scaled / np.where(largest > 0, largest, 1.0), largest == 0])
        return np.ascontiguousarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True))

    def _search(self, queries: Floats, k: int, consume: Callable[[Neighbours], None]) -> None:
        def in_metric(lists: Neighbours) -> None:
            if self.voting.metric == "cosine":  # 1 - cosine is half the chord's square
                _, listed = lists.entries()
                lists.distances[listed] = lists.distances[listed] ** 2 / 2
            consume(lists)

        self._index.search(queries, k, in_metric)

    def predict(self, x: Matrix, ks: Sequence[int], left: LeftOut = NOTHING_LEFT_OUT) -> Floats:
        """ks x queries x targets, for rising `ks`."""
        check_k(ks[-1], self._count - bool(len(left.point)))
        points, queries, rising = self._points, self._place(x), np.array(ks, np.intp)
        out = np.empty((len(ks), len(queries), points.means.shape[1]))
        weighting = WEIGHTINGS.index(self.voting.weights)

        def vote(lists: Neighbours, settings: slice, votes: Floats) -> None:
            longest = int((lists.bounds[:, 1] - lists.bounds[:, 0]).max())
            _vote(
                lists,
                rising[settings],
                weighting,
                frozen(points.counts),
                frozen(points.masses),
                frozen(points.means),
                left,
                np.zeros((longest + 1, 2 + out.shape[2])),
                out[settings],
                votes,
            )

        def consume(lists: Neighbours) -> None:
            if self.voting.degree == 0:
                return vote(lists, slice(None), NONE)
            for setting in range(len(ks)):
                votes = np.zeros(len(lists.points))
                vote(lists, slice(setting, setting + 1), votes)
                self._fit_planes(lists, votes, queries, left, ks[setting], out[setting])
            return None

        self._search(queries, ks[-1] + bool(len(left.point)), consume)
        return out

    def _fit_planes(
        self, lists: Neighbours, votes: Floats, queries: Floats, left: LeftOut, k: int, out: Floats
    ) -> None:
        points = self._points
        starts, ends = lists.bounds.T
        longest = int((ends - starts).max())
        size = 2**17 // (queries.shape[1] * max(longest, queries.shape[1]))
        for span in spans(len(starts), size):
            query, at = lists.queries[span], starts[span, None] + np.arange(longest)
            listed = at < ends[span, None]
            at = np.where(listed, at, starts[span, None])
            weights = votes[at] * listed
            used = weights.any(axis=0)
            weights, point = weights[:, used], lists.points[at[:, used]]
            y = points.means[point]
            count = points.counts[point] if len(points.counts) else np.ones(point.shape)
            if len(left.point):
                own = point == left.point[query, None]
                y = np.where(own[:, :, None], left.mean[query, None], y)
                count = np.where(own, np.maximum(left.rows[query, None], 1), count)
            positions = (points.x[point] - queries[query, None]) * self._stretch
            weights /= weights.sum(axis=1, keepdims=True)
            rows = 1 / (weights**2 / count).sum(axis=1)
            out[query] = ridge_plane(weights, positions, y, np.minimum(rows, k))

    def leave_out(self, chosen: Indices, groups: Indices | None, ks: Sequence[int]) -> Floats:
        left = self._points.without(self.rows, chosen, groups)
        return self.predict(self.rows.x[chosen], ks, left)

    def nearest(self, x: Matrix, k: int) -> tuple[Floats, Indices]:
        """Distances and row numbers, queries x k, with ties going to the lowest row."""
        of_row = self._points.of_row
        if of_row is not None:
            members, sizes = np.argsort(of_row, kind="stable"), np.bincount(of_row)
            firsts = np.cumsum(sizes) - sizes
        distances, rows = np.empty((len(x), k)), np.empty((len(x), k), np.intp)

        def consume(lists: Neighbours) -> None:
            owner, at = lists.entries()
            row, distance = lists.points[at].astype(np.intp), lists.distances[at]
            if of_row is not None:
                taken = np.minimum(sizes[row], k)
                row = members[ranges(firsts[row], taken)]
                distance, owner = np.repeat(distance, taken), np.repeat(owner, taken)
            fresh = np.r_[True, owner[1:] != owner[:-1]]
            apart = fresh | np.r_[True, distance[1:] > distance[:-1] * (1 + TIE)]
            if not apart.all():
                row = row[np.lexsort((row, np.cumsum(apart)))]
            kept = np.flatnonzero(fresh)[:, None] + np.arange(k)
            distances[lists.queries], rows[lists.queries] = distance[kept], row[kept]

        self._search(self._place(x), k, consume)
        return distances, rows
