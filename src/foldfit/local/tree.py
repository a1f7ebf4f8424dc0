"""A kd-tree laid out for vectors.

Points are ordered by repeated splits, and every WIDE of them form a leaf, stored column by
column. Every WIDE leaves form a node, every WIDE nodes a higher one, and a node holds its
children's bounding boxes in that same layout. So one pass over the columns measures a query
against a whole leaf, or against all children of a node. There are no pointers: with WIDE = 64,
child 5 of node 2 is number 2 * 64 + 5 on the level below.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.kernels import frozen, helper, kernel
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.vectors import (
    WIDE,
    aligned,
    at_most,
    count_bits,
    first_lanes,
    greatest,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    store,
    where,
    zeros,
)

Reals = NDArray[Any]  # float32 or float64
Places = NDArray[np.int32]
_SUBTREE = 2**15  # points that are ordered in one call, within the second-level cache


class Tree(NamedTuple):
    order: Places  # the point at each place
    leaves: Reals  # leaves x columns x WIDE; the last is padded with its last point
    lows: Reals  # nodes x columns x WIDE, lowest level first; absent children are at infinity
    highs: Reals
    level_starts: NDArray[np.intp]  # the first node of each level


@helper
def bracket(values: Reals, start: int, count: int, wanted: int, slack: int, tries: int) -> Any:
    """Bisect for the `wanted`-th smallest value. Counting by vectors beats selecting.

    Returns (low, below, high): `below` < `wanted` values are at most `low`, and at least `wanted`
    are at most `high`. Ties aside, at most `slack` more are. `values` must be padded by WIDE.
    """
    whole = start + (count - 1) // WIDE * WIDE
    tail_mask = first_lanes(start + count - whole)
    tail = load(values, whole, WIDE)
    smallest = largest = where(tail_mask, tail, values[start])
    for at in range(start, whole, WIDE):
        smallest = minimum(smallest, load(values, at, WIDE))
        largest = maximum(largest, load(values, at, WIDE))
    left, high = np.float64(least(smallest)), np.float64(greatest(largest))
    low, below, within = -np.inf, 0, count
    for _ in range(tries):
        if within <= wanted + slack:
            break
        middle = values.dtype.type(0.5 * (left + high))
        found = count_bits(at_most(tail, middle) & tail_mask)
        for at in range(start, whole, WIDE):
            found += count_bits(at_most(load(values, at, WIDE), middle))
        if found >= wanted:
            high, within = middle, found
        else:
            left, low, below = middle, middle, found
    return low, below, high


@kernel
def _divide(
    points: Reals, order: Places, size: int, final_size: int, keys: Reals, spare: Places
) -> None:
    """Halve aligned runs of `order` along their widest column, from `size` to `final_size`."""
    columns = points.shape[1]
    while size > final_size:
        half = size // 2
        for start in range(0, len(order) - half, size):
            run = order[start : start + size]
            count = len(run)
            sample = 16 if count <= 4 * WIDE else 64
            widest, axis = -1.0, 0
            for column in range(columns):
                first = points[np.uint32(run[0]), column]
                total, squares = 0.0, 0.0
                for at in range(sample):
                    gap = points[np.uint32(run[at * count // sample]), column] - first
                    total += gap
                    squares += gap * gap
                if squares * sample - total * total > widest:
                    widest, axis = squares * sample - total * total, column
            for at in range(count):
                keys[at] = points[np.uint32(run[at]), np.uint32(axis)]
            low, below, high = bracket(keys, 0, count, half, 0, 40)
            # Without branches: each point is written to both sides, and one side advances.
            quota, left, right = half - below, np.uint64(0), np.uint64(0)
            for at in range(count):
                point, key = run[at], keys[at]
                goes_left = key <= low
                if (key <= high) & (key > low):
                    goes_left = quota > 0
                    quota -= 1
                run[left] = point
                spare[right] = point
                left += np.uint64(goes_left)
                right += np.uint64(not goes_left)
            for at in range(count - half):
                run[np.uint64(half + at)] = spare[at]
        size = half


def spatial_order(points: Reals, leaf: int = WIDE) -> Places:
    """An order in which each aligned run of `leaf`, 2 `leaf`, ... points is a compact cell."""
    order = np.arange(len(points), dtype=np.int32)
    size = leaf << (max(len(points) - 1, 0) // leaf).bit_length()
    keys, spare = np.empty(len(points) + WIDE, points.dtype), np.empty_like(order)
    while size > leaf:
        final_size = size // 2 if size > max(_SUBTREE, leaf) else leaf

        def divide(start: int, size: int = size, final_size: int = final_size) -> None:
            run = order[start : start + size]
            _divide(frozen(points), run, size, final_size, keys[start:], spare[start:])

        parallel_map(divide, range(0, len(points), size))
        size = final_size
    return order


@kernel
def _pack(
    points: Reals, order: Places, first: int, last: int, leaves: Reals, lows: Reals, highs: Reals
) -> None:
    columns = points.shape[1]
    for leaf in range(first, last):
        for lane in range(WIDE):
            prefetch(points, order[min(leaf * WIDE + lane + 24, len(order) - 1)] * columns)
            point = np.uint32(order[min(leaf * WIDE + lane, len(order) - 1)])
            for column in range(columns):
                leaves[leaf, column, lane] = points[point, column]
        for column in range(columns):
            values = load(leaves, (leaf * columns + column) * WIDE, WIDE)
            lows[leaf // WIDE, column, leaf % WIDE] = least(values)
            highs[leaf // WIDE, column, leaf % WIDE] = greatest(values)


def build_tree(points: Reals, order: Places) -> Tree:
    """A tree of at least two levels. Any order is correct; a spatial one makes it fast."""
    sizes = [-(-len(points) // WIDE)]
    while len(sizes) < 3 or sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // WIDE))
    starts = np.cumsum([0, *sizes[1:]])
    shape = points.shape[1], WIDE
    leaves, lows, highs = (
        aligned((n, *shape), points.dtype) for n in (sizes[0], *starts[[-1, -1]])
    )
    lows[:], highs[:] = np.inf, -np.inf
    parallel_map(
        lambda span: _pack(frozen(points), order, span.start, span.stop, leaves, lows, highs),
        spans(sizes[0], 1 + 2**18 // (WIDE * points.shape[1])),
    )
    for level in range(1, len(starts) - 1):
        below = slice(starts[level - 1], starts[level])
        node, lane = np.divmod(np.arange(below.stop - below.start), WIDE)
        lows[starts[level] + node, :, lane] = lows[below].min(axis=2)
        highs[starts[level] + node, :, lane] = highs[below].max(axis=2)
    return Tree(order, leaves, lows, highs, starts[:-1])


@helper
def box_distances(tree: Tree, node: int, query: Reals, stretch: Reals, manhattan: bool) -> Any:
    """To each child's box: squared, unless `manhattan`. No point inside can be nearer."""
    distances = zeros(tree.lows, WIDE)
    for column in range(len(query)):
        at = (node * len(query) + column) * WIDE
        before = load(tree.lows, at, WIDE) - query[column]
        gap = maximum(maximum(before, query[column] - load(tree.highs, at, WIDE)), 0.0)
        if len(stretch):
            gap = gap * stretch[column]
        distances = distances + gap if manhattan else multiply_add(gap, gap, distances)
    return distances


def new_trail(tree: Tree) -> tuple[Reals, NDArray[np.int64]]:
    """Room for a walk: on each level, its boxes' distances, its node and the children to come."""
    levels = len(tree.level_starts) + 1
    return aligned((levels, WIDE), tree.lows.dtype), np.zeros((levels, 2), np.int64)


@helper
def start_walk(distances: Reals, trail: Any) -> int:
    """Stand above the root, as its only parent. Returns the level."""
    top = len(trail) - 1
    store(distances, top * WIDE, zeros(distances, WIDE))
    trail[top, 0], trail[top, 1] = 0, 1
    return top


@helper
def next_leaf(
    tree: Tree,
    query: Reals,
    stretch: Reals,
    manhattan: bool,
    limit: float,
    level: int,
    distances: Reals,
    trail: Any,
) -> int:
    """Walk on, nearest child first, to a leaf within `limit`, or return -1. Resume at level 0."""
    while level < len(trail):
        boxes = load(distances, level * WIDE, WIDE)
        waiting = trail[level, 1] & at_most(boxes, limit)
        if not waiting:
            level += 1
            continue
        lane = lowest_bit(waiting & at_most(boxes, least(where(waiting, boxes, limit))))
        trail[level, 1] = waiting & ~(1 << lane)
        child: int = trail[level, 0] * WIDE + lane
        if level == 0:
            return child
        level -= 1
        node = tree.level_starts[level] + child
        store(distances, level * WIDE, box_distances(tree, node, query, stretch, manhattan))
        trail[level, 0], trail[level, 1] = child, -1
    return -1
