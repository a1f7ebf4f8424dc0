"""Shortlists that are certain to hold a query's k nearest points and all that tie with them.

Let u be the machine epsilon, c the most additions that any term goes through (the number of
columns, unless they are summed in runs), q the query and D a true distance.
Rounding the coordinates moves a distance by under u (2|q| + D), and summing moves it by under
c u D. Computed as |p|^2 - 2 p.q + |q|^2, its square moves by under (c + 4) u (4|q|^2 + D^2) more.
`_widened` applies these bounds twice: from the k-th computed distance to the true one, and back.
"""

from typing import Any

import numpy as np

from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.vectors import (
    DOUBLES,
    WIDE,
    at_most,
    first_lanes,
    load,
    lowest_bit,
    multiply_add,
    store,
    widened,
    zeros,
)
from foldfit.local.tree import Places, Reals, Tree, bracket, next_leaf, start_walk

NO_LIMIT = 3e38  # finite in float32, so that absent children stay out of reach
CLIP = 1e15  # coordinates stop here; a distance that may involve such a one bounds nothing
_RUN = 128  # columns whose products are summed apart, which keeps wide rows' shortlists short
TILE = 6  # queries multiplied at once
_SPAN = WIDE if DOUBLES == 8 else WIDE // 2  # their sums then take three quarters of the registers


@helper
def _widened(value: float, columns: int, epsilon: float, manhattan: bool, margins: Any) -> float:
    """`margins` are the query's own error in a distance, and in a squared one."""
    if value > (CLIP / 4 if manhattan else (CLIP / 4) ** 2):
        return NO_LIMIT
    growth = 1 + 1e-9 + (2 * columns + 16) * epsilon
    if manhattan:
        return float(value * growth + margins[0])
    return float((np.sqrt(max(value + margins[1], 0.0)) * growth + margins[0]) ** 2 + margins[1])


@helper
def _margins(query: Reals, epsilon: float, floor: float, manhattan: bool) -> tuple[float, float]:
    size = 0.0
    for value in query:
        size += abs(value) if manhattan else np.float64(value) ** 2
    length = size if manhattan else np.sqrt(size)
    return 5 * epsilon * length + floor if length < CLIP / 4 else NO_LIMIT, size


@helper
def _append(found: Reals, mask: int, leaf: int, values: Reals, places: Places, end: int) -> int:
    while mask:
        lane = lowest_bit(mask)
        values[np.uint64(end)] = found[np.uint64(lane)]
        places[np.uint64(end)] = leaf * WIDE + lane
        end += 1
        mask &= mask - 1
    return end


@helper
def _tighten(
    values: Reals,
    places: Places,
    start: int,
    end: int,
    k: int,
    columns: int,
    manhattan: bool,
    margins: Any,
) -> tuple[float, int]:
    """Lower the limit to just past the k-th candidate, and drop those beyond it."""
    kth = bracket(values, start, end - start, k, 1 + k // 16, 12)[2]
    limit = _widened(kth, columns, np.finfo(values.dtype).eps, manhattan, margins)
    kept = np.uint64(start)
    for at in range(np.uint64(start), np.uint64(end)):
        value = values[at]
        values[kept], places[kept] = value, places[at]
        kept += np.uint64(value <= limit)
    return min(limit, NO_LIMIT), int(np.int64(kept))


@kernel
def by_tree(
    tree: Tree,
    queries: Reals,
    k: int,
    manhattan: bool,
    floor: float,
    distances: Reals,
    trail: Any,
    values: Reals,
    places: Places,
    bounds: Indices,
) -> tuple[int, int]:
    """Fill `places` until it is full, and `bounds` with each query's start and end in it.

    Returns how many queries were done, and how many leaves were read.
    """
    columns = queries.shape[1]
    found, no_stretch = distances[-1], distances[0, :0]
    start = visited = 0
    for number in range(len(queries)):
        query = queries[number]
        margins = _margins(query, np.finfo(values.dtype).eps, floor, manhattan)[0], 0.0
        limit, end, trigger, settled = NO_LIMIT, start, start + k, start
        level, leaf = start_walk(distances, trail), 0
        while leaf >= 0:
            leaf = next_leaf(tree, query, no_stretch, manhattan, limit, level, distances, trail)
            level = 0
            if leaf >= 0:
                visited += 1
                sums = zeros(values, WIDE)
                for column in range(columns):
                    gap = load(tree.leaves, (leaf * columns + column) * WIDE, WIDE) - query[column]
                    sums = sums + abs(gap) if manhattan else multiply_add(gap, gap, sums)
                mask = at_most(sums, limit)
                if not mask:
                    continue
                if end + 2 * WIDE > len(values):
                    return number, visited
                store(found, 0, sums)
                mask &= first_lanes(len(tree.order) - leaf * WIDE)
                end = _append(found, mask, leaf, values, places, end)
            if end >= trigger or (leaf < 0 and end > settled + 1):
                limit, end = _tighten(values, places, start, end, k, columns, manhattan, margins)
                trigger, settled = end + 2 + (end - start) // 4, end
        bounds[number, 0], bounds[number, 1] = start, end
        start = end
    return len(queries), visited


@kernel
def square_lengths(leaves: Reals, norms: Reals) -> None:
    """Summed in float64, so that each is rounded only once."""
    columns = leaves.shape[1]
    for leaf in range(len(leaves)):
        for lane in range(0, WIDE, _SPAN):
            sums = widened(zeros(leaves, _SPAN))
            for column in range(columns):
                points = widened(load(leaves, (leaf * columns + column) * WIDE + lane, _SPAN))
                sums = multiply_add(points, points, sums)
            store(norms, leaf * WIDE + lane, sums)


@helper
def _multiply_tile(
    tree: Tree, norms: Reals, leaf: int, queries: Reals, first: int, bars: Reals, found: Reals
) -> bool:
    """Fill `found` with a leaf's sums for TILE queries, and say if any is under its bar."""
    columns, row, near = queries.shape[1], np.uint64(first), 0
    for lane in range(0, WIDE, _SPAN):
        for start in range(0, columns, _RUN):
            begun = zeros(norms, _SPAN) if start else load(norms, leaf * WIDE + lane, _SPAN)
            a = b = c = d = e = f = begun
            for column in range(np.uint64(start), np.uint64(min(start + _RUN, columns))):
                points = load(tree.leaves, (leaf * columns + np.int64(column)) * WIDE + lane, _SPAN)
                a = multiply_add(points, queries[row, column], a)
                b = multiply_add(points, queries[row + np.uint64(1), column], b)
                c = multiply_add(points, queries[row + np.uint64(2), column], c)
                d = multiply_add(points, queries[row + np.uint64(3), column], d)
                e = multiply_add(points, queries[row + np.uint64(4), column], e)
                f = multiply_add(points, queries[row + np.uint64(5), column], f)
            for number, sums in enumerate((a, b, c, d, e, f)):
                if start:
                    sums = sums + load(found, number * WIDE + lane, _SPAN)
                store(found, number * WIDE + lane, sums)
                if start + _RUN >= columns:
                    near |= at_most(sums, bars[first + number])
    return near != 0


@kernel
def by_products(
    tree: Tree,
    norms: Reals,
    queries: Reals,
    k: int,
    floor: float,
    stride: int,
    found: Reals,
    state: Floats,
    bars: Reals,
    values: Reals,
    places: Places,
    bounds: Indices,
) -> None:
    """Multiply every leaf with TILE queries at a time, whose sums stay in registers.

    `queries` holds -2 q, in a multiple of TILE rows. Each has an equal share of `places`, and
    one that outgrows it is given the end -1. Leaves are read `stride` apart, since in the tree's
    order they could keep coming nearer.
    """
    columns, room = queries.shape[1], len(values) // len(queries)
    epsilon, depth = np.finfo(values.dtype).eps, min(columns, _RUN + columns // _RUN + 1)
    for number in range(len(queries)):
        margin, size = _margins(queries[number], epsilon, floor, False)
        state[number, 0], state[number, 1], state[number, 2] = margin, size / 4, number * room + k
        bounds[number, 0] = bounds[number, 1] = number * room
        bars[number] = NO_LIMIT
    for turn in range(len(tree.leaves)):
        leaf = turn * stride % len(tree.leaves)
        for first in range(0, len(queries), TILE):
            if not _multiply_tile(tree, norms, leaf, queries, first, bars, found):
                continue
            for number in range(first, first + TILE):
                sums = load(found, (number - first) * WIDE, WIDE)
                mask = at_most(sums, bars[number]) & first_lanes(len(tree.order) - leaf * WIDE)
                if not mask:
                    continue
                size, start = state[number, 1], bounds[number, 0]
                store(found, TILE * WIDE, sums + size)
                end = _append(found[TILE], mask, leaf, values, places, bounds[number, 1])
                if end >= state[number, 2]:
                    margins = state[number, 0], 4 * (depth + 4) * epsilon * size
                    limit, end = _tighten(values, places, start, end, k, depth, False, margins)
                    bars[number] = limit - size + margins[1]
                    state[number, 2] = end + 2 + (end - start) // 4
                if end + 2 * WIDE > start + room:
                    end, bars[number] = -1, -np.inf
                bounds[number, 1] = end
