"""Kernel-weighted sums over the points in reach of each query.

Distance, weight and sum are one loop, so no matrix of distances exists. A few neighbouring
queries share each leaf while it is in cache, and all bandwidths share each distance.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.vectors import (
    DOUBLES,
    WIDE,
    add_products,
    at_most,
    first_lanes,
    least,
    load,
    lowest_bit,
    minimum,
    multiply_add,
    power_of_two,
    root,
    store,
    where,
    zeros,
)
from foldfit.local.tree import Tree, box_distances, next_leaf, start_walk

KERNELS = ("gaussian", "epanechnikov", "tricube", "uniform")
_GAUSSIAN, _EPANECHNIKOV, _TRICUBE = range(3)
_EDGE = 1e-12  # a point this near the end of a compact kernel is on it
_TO_BASE_TWO = -0.5 * math.log2(math.e)

# What is summed besides w v, for weights w, a point's values v (its mass, then mass x targets)
# and z, its position relative to the query's nearest point.
AVERAGE = 0
PLANE = 1  # for each column j: w v z_j, then w mass z_j z_i for i up to j
GRADIENT = 2  # for each column j: w v (z_j relative to the query)^2


def sum_count(mode: int, columns: int, values: int) -> int:
    pairs = columns * (columns + 1) // 2
    return values + (mode != AVERAGE) * columns * values + (mode == PLANE) * pairs


class Job(NamedTuple):
    stretch: Floats  # by column; squared distances are taken after it
    sharpness: Floats  # by bandwidth: what turns a squared distance into r^2
    reach: float  # in r^2, beyond the nearest point's for the Gaussian
    shape: int  # indexes KERNELS
    mode: int
    norms: Floats  # leaves x WIDE: -|p|^2 / 2, for products


@helper
def _squared(tree: Tree, leaf: int, queries: Floats, q: int, stretch: Floats) -> Any:
    squared = zeros(queries, WIDE)
    for column in range(len(stretch)):
        points = load(tree.leaves, (leaf * len(stretch) + column) * WIDE, WIDE)
        gap = (points - queries[np.uint64(q), column]) * stretch[column]
        squared = multiply_add(gap, gap, squared)
    return squared


@helper
def _without(squared: Any, leaf: int, skipped: int) -> Any:
    """Move the point at place `skipped` out of all reach."""
    return where(~(1 << (skipped % WIDE)), squared, 1e300) if skipped // WIDE == leaf else squared


@kernel
def find_nearest(
    tree: Tree,
    queries: Floats,
    stretch: Floats,
    skipped: Indices,
    distances: Floats,
    trail: Any,
    nearest: Floats,
    places: Indices,
) -> None:
    """Lower `nearest` to each query's least squared distance, and note its place."""
    for number in range(len(queries)):
        query, level = queries[number], start_walk(distances, trail)
        while True:
            leaf = next_leaf(tree, query, stretch, False, nearest[number], level, distances, trail)
            if leaf < 0:
                break
            level = 0
            squared = _without(
                _squared(tree, leaf, queries, number, stretch), leaf, skipped[number]
            )
            squared = where(first_lanes(len(tree.order) - leaf * WIDE), squared, 1e300)
            best = least(squared)
            if best < nearest[number]:
                nearest[number] = best
                places[number] = leaf * WIDE + lowest_bit(at_most(squared, best))


@helper
def _weigh(squared: Any, nearest: float, sharpness: float, shape: int) -> Any:
    if shape == _GAUSSIAN:
        return power_of_two((squared - nearest) * (sharpness * _TO_BASE_TWO))
    scaled = squared * sharpness
    if shape == _EPANECHNIKOV:
        return where(at_most(scaled, 1 - _EDGE), 1.0 - scaled, 0.0)
    if shape == _TRICUBE:
        rest = 1.0 - scaled * root(scaled)
        return where(at_most(scaled, 1 - _EDGE), rest * rest * rest, 0.0)
    return where(at_most(scaled, 1 + _EDGE), minimum(scaled, 0.0) + 1.0, 0.0)


@helper
def _add_each(sums: Floats, slot: int, weights: Any, values: Floats, leaf: int) -> None:
    """Add the weights times each of the leaf's values, from `slot` on."""
    for value in range(values.shape[1]):
        terms = load(values, (leaf * values.shape[1] + value) * WIDE, WIDE)
        at = (slot + value) * DOUBLES
        store(sums, at, add_products(load(sums, at, DOUBLES), weights, terms))


@helper
def _add_moments(
    tree: Tree,
    values: Floats,
    leaf: int,
    weights: Any,
    origin: Floats,
    job: Job,
    gaps: Floats,
    sums: Floats,
    slot: int,
) -> None:
    for column in range(len(origin)):
        points = load(tree.leaves, (leaf * len(origin) + column) * WIDE, WIDE)
        gap = (points - origin[column]) * job.stretch[column]
        pull = weights * gap
        _add_each(sums, slot, pull if job.mode == PLANE else pull * gap, values, leaf)
        slot += values.shape[1]
        if job.mode == PLANE:
            store(gaps, column * WIDE, gap)
            pull = pull * load(values, leaf * values.shape[1] * WIDE, WIDE)
            for other in range(column + 1):
                at, terms = slot * DOUBLES, load(gaps, other * WIDE, WIDE)
                store(sums, at, add_products(load(sums, at, DOUBLES), pull, terms))
                slot += 1


@helper
def _add_by_products(
    tree: Tree,
    values: Floats,
    job: Job,
    leaf: int,
    queries: Floats,
    q: int,
    shift: float,
    sums: Floats,
) -> None:
    """The plain Gaussian average from p.q - |p|^2 / 2, in half the operations of differences."""
    products = load(job.norms, leaf * WIDE, WIDE)
    for column in range(queries.shape[1]):
        points = load(tree.leaves, (leaf * queries.shape[1] + column) * WIDE, WIDE)
        products = multiply_add(points, queries[np.uint64(q), column], products)
    for setting in range(len(job.sharpness)):
        factor = job.sharpness[setting] * _TO_BASE_TWO
        weights = power_of_two(multiply_add(products, -2 * factor, shift * factor))
        _add_each(sums, (q * len(job.sharpness) + setting) * sums.shape[2], weights, values, leaf)


@kernel
def add_sums(
    tree: Tree,
    values: Floats,
    job: Job,
    queries: Floats,
    origins: Floats,
    nearest: Floats,
    shifts: Floats,
    skipped: Indices,
    boxes: Floats,
    gaps: Floats,
    sums: Floats,
) -> None:
    """Add to `sums`: queries x bandwidths x sums x lanes. `values` is laid out like the leaves.

    Gaussian weights are relative to that of the nearest point, so none that matters underflows.
    `shifts` holds |q|^2 - `nearest` where products are accurate enough, and NaN elsewhere.
    """
    together, settings, nodes = len(boxes), len(job.sharpness), tree.level_starts[1]
    widest = job.reach / job.sharpness[-1]
    for first in range(0, len(queries), together):
        last = min(first + together, len(queries))
        near_nodes = 0
        for node in range(nodes):
            near_leaves, parent = 0, nodes + node // WIDE
            if node % WIDE == 0:
                near_nodes = 0
                for q in range(first, last):
                    excess = box_distances(tree, parent, queries[q], job.stretch, False)
                    near_nodes |= at_most(excess - nearest[q] * (1 + _EDGE), widest)
            if (near_nodes >> (node % WIDE)) & 1:
                for q in range(first, last):
                    excess = box_distances(tree, node, queries[q], job.stretch, False)
                    excess = excess - nearest[q] * (1 + _EDGE)
                    store(boxes, (q - first) * WIDE, excess)
                    near_leaves |= at_most(excess, widest)
            while near_leaves:
                lane = lowest_bit(near_leaves)
                near_leaves &= near_leaves - 1
                leaf = node * WIDE + lane
                for q in range(first, last):
                    gap = boxes[np.uint64(q - first), np.uint64(lane)]
                    if gap > widest:
                        continue
                    if shifts[q] == shifts[q] and skipped[q] // WIDE != leaf:
                        _add_by_products(tree, values, job, leaf, queries, q, shifts[q], sums)
                        continue
                    squared = _without(
                        _squared(tree, leaf, queries, q, job.stretch), leaf, skipped[q]
                    )
                    for setting in range(settings):
                        if gap * job.sharpness[setting] > job.reach:
                            continue
                        weights = _weigh(squared, nearest[q], job.sharpness[setting], job.shape)
                        slot = (q * settings + setting) * sums.shape[2]
                        _add_each(sums, slot, weights, values, leaf)
                        if job.mode != AVERAGE:
                            slot += values.shape[1]
                            _add_moments(
                                tree, values, leaf, weights, origins[q], job, gaps, sums, slot
                            )
