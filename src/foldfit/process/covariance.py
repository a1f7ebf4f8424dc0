"""The powered exponential kernel, k = exp(-distance^exponent), for an exponent up to 2."""

import math
from typing import Any, NamedTuple

import numpy as np

from foldfit.bases.radial import decay
from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.vectors import (
    DOUBLES,
    aligned,
    first_lanes,
    load,
    log_two,
    maximum,
    minimum,
    multiply_add,
    store,
    total,
    where,
    zeros,
)
from foldfit.linear.cholesky import upper_inverse

LANES = 4 * DOUBLES
_NEAREST, _FURTHEST = 1e-30, 1e30  # squared distances, beyond which the kernel is 1 or 0
_LEAST_SLOPED = 1e-8  # a squared distance: the kernel has a cusp at 0


def _in_vectors(points: Floats) -> Floats:
    """Vectors x columns x lanes, padded with zeros."""
    vectors, columns = -(-len(points) // LANES), points.shape[1]
    padded, out = np.zeros((vectors * LANES, columns)), aligned((vectors, columns, LANES))
    padded[: len(points)] = points
    out[:] = padded.reshape(vectors, LANES, columns).transpose(0, 2, 1)
    return out


@helper
def _squared_distances(x: Floats, row: int, points: Floats, vector: int) -> Any:
    squared, start = zeros(points, LANES), vector * points.shape[1] * LANES
    for column in range(x.shape[1]):
        gap = load(points, start + column * LANES, LANES) - x[np.uint64(row), column]
        squared = multiply_add(gap, gap, squared)
    return minimum(maximum(squared, _NEAREST), _FURTHEST)


@kernel
def _upper(x: Floats, points: Floats, exponent: float, out: Floats) -> None:
    for row in range(len(x)):
        for vector in range(row // LANES, len(points)):
            logarithm = log_two(_squared_distances(x, row, points, vector))
            store(out, row * out.shape[1] + vector * LANES, decay(logarithm, exponent)[1])


def upper_covariance(x: Floats, exponent: float) -> Floats:
    """Only the upper triangle is filled in, which is all that a Cholesky factor reads."""
    points = _in_vectors(x)
    out = np.empty((len(x), len(points) * LANES))
    _upper(np.ascontiguousarray(x), points, exponent, out)
    return out[:, : len(x)]


@kernel
def _slopes(x: Floats, points: Floats, exponent: float, along: Floats, pulls: Floats) -> float:
    """Turns the upper triangle `pulls`, W, into (W - along along') k d^exponent / d^2."""
    by_exponent = zeros(x, LANES)
    for row in range(len(x)):
        for vector in range(row // LANES, len(points)):
            squared, at = _squared_distances(x, row, points, vector), vector * LANES
            logarithm = log_two(squared)
            power, value = decay(logarithm, exponent)
            own = (
                load(pulls, row * pulls.shape[1] + at, LANES) - load(along, at, LANES) * along[row]
            )
            own = where(~first_lanes(max(row + 1 - at, 0)), own * value * power, 0.0)
            by_exponent = multiply_add(own, logarithm, by_exponent)
            store(pulls, row * pulls.shape[1] + at, own / maximum(squared, _LEAST_SLOPED))
    return total(by_exponent)  # type: ignore[no-any-return]


class Likelihood(NamedTuple):
    """The negative log marginal likelihood, and its gradient."""

    cost: float
    by_place: Floats
    by_noise: float  # by the logarithm of all the noises
    by_exponent: float


def likelihood(x: Floats, y: Floats, noises: Floats, exponent: float) -> Likelihood | None:
    """With the level and the signal's variance s at their best. None if rounding swamps the noise.

    With K the covariance over s and a = K^-1 y, a change dK adds trace((K^-1 - a a' / s) dK) / 2.
    """
    if (found := upper_inverse(upper_covariance(x, exponent), noises)) is None:
        return None
    (inverse, determinant), count, points = found, len(y), _in_vectors(x)
    both, diagonal = np.column_stack([y, np.ones(count)]), inverse.diagonal()
    solved = inverse @ both + inverse.T @ both - diagonal[:, None] * both
    along = solved[:, 0] - solved[:, 1] * (solved[:, 0].sum() / solved[:, 1].sum())
    variance = max(float(y @ along) / count, 1e-100)
    padded, pulls = np.zeros(width := len(points) * LANES), np.zeros((count, width))
    padded[:count], pulls[:, :count] = along / math.sqrt(variance), inverse
    by_exponent = _slopes(x, points, exponent, padded, pulls)
    pulls, places = pulls[:, :count], np.column_stack([x, np.ones(count)])
    sums = pulls @ places + pulls.T @ places
    return Likelihood(
        (determinant + count * math.log(variance)) / 2,
        exponent * (sums[:, :-1] - sums[:, -1:] * x),
        float((diagonal - along**2 / variance) @ noises / 2),
        -by_exponent * math.log(2) / 2,
    )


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
            logarithm = log_two(_squared_distances(x, row, packed, vector))
            own = load(packed, (vector * (columns + 1) + columns) * LANES, LANES)
            sums = multiply_add(decay(logarithm, exponent)[1], own, sums)
        out[row] += total(sums)
