"""Exact nearest neighbours: float32 shortlists, and float64 differences decide."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks import vectors
from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.vectors import (
    DOUBLES,
    WIDE,
    aligned,
    at_most,
    count_bits,
    load,
    multiply_add,
    prefetch,
    zeros,
)
from foldfit.local import shortlist
from foldfit.local.shortlist import CLIP, TILE
from foldfit.local.tree import Places, Reals, build_tree, new_trail, spatial_order

TIE = 1e-10  # distances that differ by less than this share of themselves are equal
_PAIR = 2 * DOUBLES
_FEW_LEAVES, _MANY_COLUMNS = 16, 100  # with which a trial would cost more than it could save
_PRODUCT_BATCH, _TRIAL_K = 96, 4


class Neighbours(NamedTuple):
    """For some queries, the k nearest points and all that tie with them, nearest first."""

    queries: Indices
    bounds: Indices  # each query's start and end in the two arrays below
    points: Places
    distances: Floats

    def entries(self) -> tuple[Indices, Indices]:
        """For every entry of every list: the list's number, and its place in the arrays."""
        lengths = self.bounds[:, 1] - self.bounds[:, 0]
        return np.repeat(np.arange(len(lengths)), lengths), ranges(self.bounds[:, 0], lengths)


class _Metric(NamedTuple):
    factors: Floats
    unit: float
    manhattan: bool
    floor: float


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """The ranges of these starts and lengths, joined."""
    shifts: Indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


@kernel
def _to_frame(x: Floats, centre: Floats, factors: Floats, out: Reals) -> None:
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            value = (x[row, column] - centre[column]) * factors[column]
            out[row, column] = min(max(value, -CLIP), CLIP)


@kernel
def _decide(
    x: Floats,
    order: Places,
    queries: Floats,
    metric: _Metric,
    k: int,
    lists: Neighbours,
    exact: Floats,
    spare: Places,
) -> None:
    """Turn shortlists of places into sorted lists of points, in place."""
    factors, unit, manhattan, floor = metric
    bounds, points, distances = lists.bounds, lists.points, lists.distances
    whole = x.shape[1] // _PAIR * _PAIR
    for number in range(len(bounds)):
        for at in range(bounds[number, 0], bounds[number, 1]):
            points[at] = order[np.uint32(points[at])]
    for number in range(len(bounds)):
        coming = min(number + 3, len(bounds) - 1)
        prefetch(queries, lists.queries[coming] * x.shape[1])
        for at in range(bounds[coming, 0], bounds[coming, 1]):
            prefetch(x, points[at] * x.shape[1])
        query, start = queries[lists.queries[number]], bounds[number, 0]
        count = bounds[number, 1] - start
        for at in range(count):
            point, total = np.uint32(points[start + at]), 0.0
            if whole:
                sums = zeros(x, _PAIR)
                for column in range(0, whole, _PAIR):
                    gaps = load(x, np.int64(point) * x.shape[1] + column, _PAIR) - load(
                        query, column, _PAIR
                    )
                    gaps = gaps * load(factors, column, _PAIR)
                    sums = sums + abs(gaps) if manhattan else multiply_add(gaps, gaps, sums)
                total = vectors.total(sums)
            for column in range(np.uint64(whole), np.uint64(x.shape[1])):
                gap = (x[point, column] - query[column]) * factors[column]
                total += abs(gap) if manhattan else gap * gap
            distance = (total if manhattan else np.sqrt(total)) / unit
            exact[at], spare[at] = distance if distance > floor else 0.0, point
            points[start + at] = -1
        sorted_distances, sorted_points = distances[start:], points[start:]
        if count <= 512:
            # A value's rank is how many are no larger: vectors count that without a branch.
            for at in range(count, count + _PAIR):
                exact[at] = np.nan
            for at in range(count):
                rank = -1
                for others in range(0, count, _PAIR):
                    rank += count_bits(at_most(load(exact, others, _PAIR), exact[at]))
                while sorted_points[rank] >= 0:
                    rank -= 1
                sorted_distances[rank], sorted_points[rank] = exact[at], spare[at]
        else:
            for at in range(count):
                sorted_distances[at], sorted_points[at] = exact[at], spare[at]
            step = count
            while step > 1:  # Shell's sort
                step = max(step * 5 // 11, 1)
                for at in range(step, count):
                    distance, moved, to = sorted_distances[at], sorted_points[at], at
                    while to >= step and sorted_distances[to - step] > distance:
                        sorted_distances[to] = sorted_distances[to - step]
                        sorted_points[to] = sorted_points[to - step]
                        to -= step
                    sorted_distances[to], sorted_points[to] = distance, moved
        reach = sorted_distances[k - 1] * (1 + TIE)
        while sorted_distances[count - 1] > reach:
            count -= 1
        bounds[number, 1] = start + count


class Index:
    """Finds neighbours by |(a - b) * scales|, where distances up to `floor` count as zero.

    Shortlists are drawn in a frame: the points centred, scaled to about unit size and, if they
    lie near a few directions, rotated onto those. A trial search picks the frame's precision and
    whether to walk the tree or multiply through it.
    """

    def __init__(self, x: Floats, scales: Floats, *, manhattan: bool = False, floor: float = 0.0):
        self.x, self.manhattan, self.floor = frozen(x), manhattan, floor
        sample = x[:: len(x) // int(np.clip(2**14 // x.shape[1], 15, 256)) + 1]
        self._centre = np.sort(sample, axis=0)[len(sample) // 2]
        sizes = np.sort(np.abs((sample - self._centre) * scales).max(axis=1))
        typical = sizes[len(sizes) // 2] or np.abs(np.ptp(x, axis=0) * scales).max() or 1.0
        self._unit = 2.0 ** -math.frexp(typical)[1]
        self._factors = scales * self._unit
        self._slack = 2 * floor * self._unit + 1e-18
        self._rotation = self._find_rotation()
        self._norms: Reals | None = None
        self._shares: dict[int, float] = {}
        if not self._build(np.float32):
            self._rotation = None
            self._build(np.float64)

    def _find_rotation(self) -> Floats | None:
        rows, columns = self.x.shape
        if self.manhattan or not 6 <= columns <= 1024 or rows < max(4096, 8 * columns):
            return None
        sample = (self.x[:: rows // max(1024, 2 * columns)] - self._centre) * self._factors
        covariance = np.cov(np.clip(sample, -1e3, 1e3).T)
        # Both traces are the same, so the squares compare how few directions hold the variance.
        if np.square(covariance).sum() < 1.5 * np.square(covariance.diagonal()).sum():
            return None
        return np.ascontiguousarray(np.linalg.eigh(covariance)[1][:, ::-1])

    def _frame(self, x: Floats, dtype: Any) -> Reals:
        out = np.empty(x.shape, dtype)

        def convert(span: slice) -> None:
            block, centre, factors = x[span], self._centre, self._factors
            if self._rotation is not None:
                block = (block - centre) * factors @ self._rotation
                centre, factors = np.zeros_like(centre), np.ones_like(centre)
            _to_frame(frozen(block), centre, factors, out[span])

        parallel_map(convert, spans(len(x), 2**18 // x.shape[1]))
        return out

    def _build(self, dtype: Any) -> bool:
        """Returns whether `dtype` can tell the points apart."""
        points = self._frame(self.x, dtype)
        self._tree = build_tree(points, spatial_order(points))
        step = len(points) // int(np.clip(2**26 // points.size, 6, 24)) + 1
        self._trial, self._shares = points[::step].copy(), {}
        if len(points) < _FEW_LEAVES * WIDE:
            return True
        trial = np.arange(len(self._trial))
        lists, self._shares[_TRIAL_K] = self._try(_TRIAL_K, 32 * len(trial))
        if len(lists.queries) == len(trial):
            return True
        # Long shortlists are no fault of the precision if they are real ties.
        lists, _ = self._try(_TRIAL_K, 2**13)
        listed = np.diff(lists.bounds).sum()
        self._settle(frozen(self.x[::step].copy()), _TRIAL_K, lists)
        return bool(2 * np.diff(lists.bounds).sum() > listed)

    def _try(self, k: int, room: int) -> tuple[Neighbours, float]:
        """The trial's shortlists, and the share of the leaves that a query had to read."""
        lists, visited = self._walk(self._trial, np.arange(len(self._trial)), k, room)
        return lists, visited / (max(len(lists.queries), 1) * len(self._tree.leaves))

    def _settle(self, queries: Floats, k: int, lists: Neighbours) -> None:
        room = len(lists.points) + _PAIR
        metric = _Metric(self._factors, self._unit, self.manhattan, self.floor)
        _decide(
            self.x,
            self._tree.order,
            queries,
            metric,
            k,
            lists,
            np.empty(room),
            np.empty(room, np.int32),
        )

    def _walk(self, frame: Reals, queries: Indices, k: int, room: int) -> tuple[Neighbours, int]:
        room += 4 * WIDE
        values, places = np.empty(room, frame.dtype), np.empty(room, np.int32)
        bounds = np.empty((len(queries), 2), np.intp)
        done, visited = shortlist.by_tree(
            self._tree,
            frame,
            k,
            self.manhattan,
            self._slack,
            *new_trail(self._tree),
            values,
            places,
            bounds,
        )
        return Neighbours(queries[:done], bounds[:done], places, np.empty(room)), visited

    def _multiply(self, frame: Reals, queries: Indices, k: int) -> Neighbours:
        leaves = self._tree.leaves
        padded = frame.take(np.resize(queries, -(-len(queries) // TILE) * TILE), axis=0)
        padded *= -2
        room = len(padded) * (2 * k + 4 * WIDE + 1000)
        places, bounds = np.empty(room, np.int32), np.empty((len(padded), 2), np.intp)
        stride = int(0.618 * len(leaves)) + 1
        while math.gcd(stride, len(leaves)) > 1:
            stride += 1
        assert self._norms is not None
        shortlist.by_products(
            self._tree,
            self._norms,
            padded,
            k,
            self._slack,
            stride,
            aligned((TILE + 1, WIDE), frame.dtype),
            np.empty((len(padded), 3)),
            np.empty(len(padded), frame.dtype),
            np.empty(room, frame.dtype),
            places,
            bounds,
        )
        fitted = bounds[: len(queries), 1] >= 0
        return Neighbours(queries[fitted], bounds[: len(queries)][fitted], places, np.empty(room))

    def _products_pay(self, queries: int, k: int) -> bool:
        leaves = self._tree.leaves
        # Below some 50 million products, even compiling the second kernel would cost more.
        if self.manhattan or leaves.shape[1] < 8 or queries < 6 or queries * leaves.size < 5e7:
            return False
        # More neighbours never take fewer leaves.
        pays = any(share > 0.2 for tried, share in list(self._shares.items()) if tried <= k)
        pays |= len(leaves) < _FEW_LEAVES and leaves.shape[1] > _MANY_COLUMNS
        if not pays and k not in self._shares:
            self._shares[k] = self._try(k, 4 * len(self._trial) * (k + WIDE))[1]
            pays = self._shares[k] > 0.2
        if pays and self._norms is None:
            shortlist.square_lengths(leaves, norms := np.empty((len(leaves), WIDE)))
            self._norms = norms.astype(leaves.dtype)
        return pays

    def search(self, queries: Floats, k: int, consume: Callable[[Neighbours], None]) -> None:
        """Hand `consume` the lists of a batch of queries at a time, from several threads."""
        k = min(k, len(self.x))
        queries = frozen(np.ascontiguousarray(queries, np.float64))
        frame = self._frame(queries, self._tree.leaves.dtype)
        multiply = self._products_pay(len(queries), k)
        # Queries that follow their neighbours find the same leaves in cache.
        nearby = not multiply and len(queries) > 512
        order = spatial_order(frame).astype(np.intp) if nearby else np.arange(len(queries))

        def decide(lists: Neighbours) -> None:
            if len(lists.queries):
                self._settle(queries, k, lists)
                consume(lists)

        def search_batch(span: slice) -> None:
            waiting = order[span]
            if multiply:
                lists = self._multiply(frame, waiting, k)
                decide(lists)
                waiting = np.setdiff1d(waiting, lists.queries, assume_unique=True)
            room = (len(waiting) + 1) * (k + k // 8 + 4)
            while len(waiting):
                lists, _ = self._walk(frame.take(waiting, axis=0), waiting, k, room)
                decide(lists)
                waiting = waiting[len(lists.queries) :]
                room = max(room, min(2 * room + 1024, 2**20 + 2 * len(self.x)))

        batch = _PRODUCT_BATCH if multiply else min(2**15 // k, len(queries) // 8) + 64
        parallel_map(search_batch, spans(len(queries), batch))
