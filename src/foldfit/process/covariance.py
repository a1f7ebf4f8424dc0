"""The powered exponential kernel, k = exp(-distance^exponent), for an exponent up to 2."""

from typing import Any

import numpy as np

from foldfit.bases.radial import decay
from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.vectors import (
    DOUBLES,
    aligned,
    load,
    log_two,
    maximum,
    minimum,
    multiply_add,
    store,
    total,
    zeros,
)

LANES = 4 * DOUBLES
_NEAREST, _FURTHEST = 1e-30, 1e30  # squared distances, beyond which the kernel is 1 or 0


def _in_vectors(points: Floats) -> Floats:
    """Vectors x columns x lanes, padded with zeros."""
    vectors, columns = -(-len(points) // LANES), points.shape[1]
    padded, out = np.zeros((vectors * LANES, columns)), aligned((vectors, columns, LANES))
    padded[: len(points)] = points
    out[:] = padded.reshape(vectors, LANES, columns).transpose(0, 2, 1)
    return out


@helper
def squared_distances(x: Floats, row: int, points: Floats, start: int, step: int) -> Any:
    """From a row to a vector of points, whose columns are `step` apart."""
    squared = zeros(points, LANES)
    for column in range(x.shape[1]):
        gap = load(points, start + column * step, LANES) - x[np.uint64(row), column]
        squared = multiply_add(gap, gap, squared)
    return minimum(maximum(squared, _NEAREST), _FURTHEST)


@kernel
def _upper(x: Floats, points: Floats, exponent: float, out: Floats) -> None:
    for row in range(len(x)):
        for vector in range(row // LANES, len(points)):
            start = vector * x.shape[1] * LANES
            logarithm = log_two(squared_distances(x, row, points, start, LANES))
            store(out, row * out.shape[1] + vector * LANES, decay(logarithm, exponent)[1])


def upper_covariance(x: Floats, exponent: float) -> Floats:
    """Only the upper triangle is filled in, which is all that a Cholesky factor reads."""
    points = _in_vectors(x)
    out = np.empty((len(x), len(points) * LANES))
    _upper(np.ascontiguousarray(x), points, exponent, out)
    return out[:, : len(x)]


@kernel
def add_sums(
    x: Floats,
    rows: Indices,
    cells: Indices,
    patches: tuple[Floats, Any, Floats],
    exponent: float,
    packed: Floats,
    out: Floats,
) -> None:
    """For some `rows` of x, the weighted sum of the kernel over their cells' points.

    `patches` holds the points, and by cell their members and weights. Each run of one cell's rows
    shares its `packed` copy: vectors x (columns, then weights) x lanes, which starts as zeros.
    """
    points, members, weights = patches
    cell, columns = -1, x.shape[1]
    for row in rows:
        if cells[row] != cell:
            cell = cells[row]
            for member in range(members.shape[1]):
                lanes, point = packed[member // LANES, :, member % LANES], members[cell, member]
                for column in range(columns):
                    lanes[column] = points[point, column]
                lanes[columns] = weights[cell, member]
        sums = zeros(x, LANES)
        for vector in range(len(packed)):
            start = vector * (columns + 1) * LANES
            logarithm = log_two(squared_distances(x, row, packed, start, LANES))
            own = load(packed, start + columns * LANES, LANES)
            sums = multiply_add(decay(logarithm, exponent)[1], own, sums)
        out[row] += total(sums)
