"""The gradient of the marginal likelihood of one small block of rows, in one kernel.

With K the covariance over the signal's variance s, and a = K^-1 (y - level), a change dK adds
trace((K^-1 - a a' / s) dK) / 2 to the negative log likelihood (Rasmussen and Williams, 2006, 5.4).
The level and s are at their best. At this size LAPACK takes several times as long as these loops.
"""

import math
from typing import NamedTuple

import numpy as np

from foldfit.bases.radial import decay
from foldfit.blocks.kernels import helper
from foldfit.blocks.rows import Floats
from foldfit.blocks.vectors import (
    DOUBLES,
    aligned,
    first_lanes,
    load,
    log_two,
    maximum,
    multiply_add,
    store,
    total,
    where,
    zeros,
)
from foldfit.process.covariance import LANES, squared_distances

_TALL, _WIDE = 4, 2 * DOUBLES  # a tile of a product, whose sums fit any processor's registers
_LEAST_SLOPED = 1e-8  # a squared distance: the kernel has a cusp at 0
_Y, _ONES, _NOISES, _WHITE_Y, _WHITE_ONES, _ALONG = range(6)


def padded(lines: int, rows: int) -> Floats:
    """Zeros with room for whole tiles. An odd number of vectors spreads the lines over a cache."""
    return aligned((lines + -lines % _TALL, rows + -rows % LANES + DOUBLES))


class Block(NamedTuple):
    """Room for the work. Each line of an array has a cell for each row of the block."""

    places: Floats  # by coordinate, and then a line of ones
    by_place: Floats  # the gradient
    lines: Floats  # the targets, and others
    upper: Floats  # K, then U with U'U = K, then the pull between each pair of rows
    root: Floats  # the inverse of U'
    by_distance: Floats  # the slopes of K, but for constant factors
    by_exponent: Floats

    @staticmethod
    def of(rows: int, coordinates: int) -> "Block":
        sizes = [coordinates + 1] * 2 + [_ALONG + 1] + [rows] * 4
        block = Block(*(padded(size, rows) for size in sizes))
        block.places[coordinates, :rows] = block.lines[_ONES, :rows] = 1
        return block


@helper
def observe(block: Block, row: int, y: float, noise: float) -> None:
    block.lines[_Y, row], block.lines[_NOISES, row] = y, noise


@helper
def dot(a: Floats, line: int, b: Floats, other: int, count: int) -> float:
    """Of two lines, one of which has zeros after `count` cells."""
    sums = zeros(a, _WIDE)
    for at in range(0, count, _WIDE):
        left = load(a, line * a.shape[1] + at, _WIDE)
        sums = multiply_add(left, load(b, other * b.shape[1] + at, _WIDE), sums)
    return total(sums)  # type: ignore[no-any-return]


@helper
def combine(
    out: Floats, line: int, kept: float, b: Floats, other: int, factor: float, start: int, end: int
) -> None:
    """out[line] = kept * out[line] + factor * b[other], over the vectors from `start` to `end`."""
    for at in range(start - start % _WIDE, end, _WIDE):
        own = load(out, line * out.shape[1] + at, _WIDE) * kept
        more = load(b, other * b.shape[1] + at, _WIDE)
        store(out, line * out.shape[1] + at, multiply_add(more, factor, own))


@helper
def clear(out: Floats, line: int, count: int) -> None:
    for at in range(0, count, _WIDE):
        store(out, line * out.shape[1] + at, zeros(out, _WIDE))


@helper
def _subtract(a: Floats, b: Floats, out: Floats, line: int, at: int, start: int, end: int) -> None:
    """From one tile of `out`, that of a[start:end]' b[start:end]."""
    step, corner = out.shape[1], line * out.shape[1] + at
    first, second = load(out, corner, _WIDE), load(out, corner + step, _WIDE)
    third, fourth = load(out, corner + 2 * step, _WIDE), load(out, corner + 3 * step, _WIDE)
    for inner in range(start, end):
        own, factors = load(b, inner * step + at, _WIDE), a[np.uint64(inner)]
        first = multiply_add(own, -factors[np.uint64(line)], first)
        second = multiply_add(own, -factors[np.uint64(line + 1)], second)
        third = multiply_add(own, -factors[np.uint64(line + 2)], third)
        fourth = multiply_add(own, -factors[np.uint64(line + 3)], fourth)
    store(out, corner, first)
    store(out, corner + step, second)
    store(out, corner + 2 * step, third)
    store(out, corner + 3 * step, fourth)


@helper
def _fill(block: Block, count: int, coordinates: int, exponent: float) -> None:
    """The upper triangles of K and of its slopes."""
    places, step = block.places, block.upper.shape[1]
    x = places[:coordinates].T
    for row in range(count):
        for at in range(row - row % LANES, count, LANES):
            squared = squared_distances(x, row, places, at, step)
            logarithm = log_two(squared)
            power, value = decay(logarithm, exponent)
            slope = where(~first_lanes(max(row + 1 - at, 0)), value * power, 0.0)
            store(block.upper, row * step + at, value)
            store(block.by_distance, row * step + at, slope / maximum(squared, _LEAST_SLOPED))
            store(block.by_exponent, row * step + at, slope * logarithm)
        block.upper[row, row] += block.lines[_NOISES, row]


@helper
def _factorise(upper: Floats, root: Floats, count: int) -> bool:
    """Cholesky's elimination, which turns [K, I] into [U, root]. False if a pivot is lost."""
    for top in range(0, count, _TALL):
        for row in range(top, top + _TALL):
            clear(root, row, row + 1)
            root[row, row] = 1
        for at in range(top - top % _WIDE, count, _WIDE):
            _subtract(upper, upper, upper, top, at, 0, top)
        for at in range(0, top, _WIDE):
            _subtract(upper, root, root, top, at, at, top)
        for row in range(top, min(top + _TALL, count)):
            for above in range(top, row):
                factor = -upper[above, row]
                combine(upper, row, 1.0, upper, above, factor, row, count)
                combine(root, row, 1.0, root, above, factor, 0, row)
            if not upper[row, row] > 0:
                return False
            scale = 1 / math.sqrt(upper[row, row])
            combine(upper, row, scale, upper, row, 0.0, row, count)
            combine(root, row, scale, root, row, 0.0, 0, row + 1)
    return True


@helper
def _solve(root: Floats, lines: Floats, count: int) -> None:
    """For a over the root of s."""
    for row in range(count):
        lines[_WHITE_Y, row] = dot(root, row, lines, _Y, row + 1)
        lines[_WHITE_ONES, row] = dot(root, row, lines, _ONES, row + 1)
    level = dot(lines, _WHITE_Y, lines, _WHITE_ONES, count)
    level /= dot(lines, _WHITE_ONES, lines, _WHITE_ONES, count)
    combine(lines, _WHITE_Y, 1.0, lines, _WHITE_ONES, -level, 0, count)
    spread = math.sqrt(max(dot(lines, _WHITE_Y, lines, _WHITE_Y, count) / count, 1e-100))
    clear(lines, _ALONG, count)
    for row in range(count):
        combine(lines, _ALONG, 1.0, root, row, lines[_WHITE_Y, row] / spread, 0, row + 1)


@helper
def differentiate(
    block: Block, count: int, coordinates: int, exponent: float
) -> tuple[float, float]:
    """Fills in `by_place`, and gives the gradient by the noises' logarithm and by the exponent.

    Those are NaN if rounding swamps the noise.
    """
    places, by_place, lines, pulls, root, by_distance, _ = block
    _fill(block, count, coordinates, exponent)
    if not _factorise(block.upper, root, count):
        return np.nan, np.nan
    _solve(root, lines, count)
    by_noise, by_exponent, step = 0.0, zeros(pulls, _WIDE), pulls.shape[1]
    for top in range(0, count, _TALL):
        for at in range(top - top % _WIDE, count, _WIDE):
            along = load(lines, _ALONG * step + at, _WIDE)
            for row in range(top, top + _TALL):
                store(pulls, row * step + at, along * lines[_ALONG, row])
            _subtract(root, root, pulls, top, at, max(top, at), count)  # leaves a a' / s - K^-1
        for row in range(top, min(top + _TALL, count)):
            by_noise -= pulls[row, row] * lines[_NOISES, row]
            for at in range(row * step + top - top % _WIDE, row * step + count, _WIDE):
                own = load(pulls, at, _WIDE)
                by_exponent = multiply_add(own, load(block.by_exponent, at, _WIDE), by_exponent)
                store(pulls, at, own * load(by_distance, at, _WIDE) * exponent)
            for above in range(row):
                pulls[row, above] = pulls[above, row]
    for line in range(len(by_place)):
        clear(by_place, line, count)
    for at in range(0, count, _WIDE):
        for top in range(0, coordinates + 1, _TALL):
            _subtract(places.T, pulls, by_place, top, at, 0, count)
    for line in range(coordinates):
        for row in range(count):  # the ones have given each row's whole pull
            by_place[line, row] -= by_place[coordinates, row] * places[line, row]
    return by_noise / 2, total(by_exponent) * math.log(2) / 2
