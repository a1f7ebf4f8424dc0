"""Cross-products of shifted rows, in one read of the input.

A tile of rows is shifted, weighted and widened to float64 as it is copied into cache, and the
next tile is fetched while this one is multiplied. BLAS would need that copy as a separate pass,
and runs far below its peak on few columns.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.kernels import frozen, helper, kernel
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows
from foldfit.blocks.vectors import (
    DOUBLES,
    aligned,
    load,
    multiply_add,
    prefetch,
    store,
    transpose,
    widened,
    zeros,
)

_PAIR = 2 * DOUBLES
_PANEL = 2 * _PAIR if DOUBLES == 8 else _PAIR  # four rows of it take half the registers
_LINE, _PACE_BITS = 64, 32  # bytes in a cache line; binary places in a pace
_NO_WEIGHTS, _NO_INDEX = np.empty(0), np.empty(0, np.intp)

# A matrix as its first cell, its length, and the cells from one row and one column to the next.
# Every layout then has the same type, and shares one compiled kernel.
Strided = tuple[NDArray[Any], int, int, int]


def _strided(matrix: NDArray[Any]) -> Strided:
    matrix = matrix if matrix.flags.aligned else matrix.copy()
    row_step, column_step = (stride // matrix.itemsize for stride in matrix.strides)
    return frozen(matrix[:1, :1].reshape(-1)), len(matrix), row_step, column_step


@helper
def _cell(matrix: Strided, row: int, column: Any) -> Any:
    cells, _, row_step, column_step = matrix
    return cells[np.uint64(row * row_step + column * column_step)]


@helper
def _panel(tile: Floats, rows: int, i: int, j: int, zero: Any, sums: Floats, fetching: Any) -> Any:
    """Add the products of columns i to i + 3 with a vector of columns from j.

    Meanwhile, go on through the `lines` of x at an even pace: in bursts, fetching would stall.
    """
    width, (x, corner, lines, progress, pace) = tile.shape[1], fetching
    a = b = c = d = zero
    for row in range(np.uint64(rows)):
        prefetch(x, corner + lines[np.uint64(progress >> _PACE_BITS)])
        progress += pace
        others = load(tile, np.int64(row) * width + j, zero)
        a = multiply_add(others, tile[row, np.uint64(i)], a)
        b = multiply_add(others, tile[row, np.uint64(i + 1)], b)
        c = multiply_add(others, tile[row, np.uint64(i + 2)], c)
        d = multiply_add(others, tile[row, np.uint64(i + 3)], d)
    width = sums.shape[1]
    at = i * width + j
    store(sums, at, load(sums, at, zero) + a)
    store(sums, at + width, load(sums, at + width, zero) + b)
    store(sums, at + 2 * width, load(sums, at + 2 * width, zero) + c)
    store(sums, at + 3 * width, load(sums, at + 3 * width, zero) + d)
    return x, corner, lines, progress, pace


@helper
def _row(index: Indices, place: int) -> Any:
    return index[np.uint64(place)] if len(index) else place


@helper
def _copy_terms(
    matrix: Strided, index: Indices, first: int, rows: int, terms: int, origin: Floats, tile: Floats
) -> None:
    """Less their origin. Whatever a vector takes in past the last term is never used."""
    width, done = tile.shape[1], 0
    x, length, row_step, column_step = matrix
    if column_step == 1 and row_step > 0:
        # A vector could reach past the end of x from its last few rows.
        while done < rows and _row(index, first + done) < length - DOUBLES:
            done = done + 1 if len(index) else min(rows, length - DOUBLES - first)
        for j in range(0, terms, DOUBLES):
            shift = load(origin, j, DOUBLES)
            for i in range(done):
                values = load(x, _row(index, first + i) * row_step + j, DOUBLES)
                store(tile, i * width + j, widened(values) - shift)
    elif row_step == 1 and not len(index):
        done = rows - rows % DOUBLES
        for j in range(0, terms, DOUBLES):
            for i in range(0, done, DOUBLES):
                transpose(
                    x, j * column_step + first + i, column_step, terms - j, tile, i * width + j
                )
            shift = load(origin, j, DOUBLES)
            for at in range(j, done * width, width):
                store(tile, at, load(tile, at, DOUBLES) - shift)
    for j in range(terms if done < rows else 0):
        for i in range(done, rows):
            tile[np.uint64(i), j] = _cell(matrix, _row(index, first + i), j) - origin[j]


@helper
def _copy_targets(
    y: Strided, index: Indices, first: int, rows: int, terms: int, origin: Floats, tile: Floats
) -> None:
    """After a column of ones."""
    shift, one, lead = origin[terms], np.uint64(terms), np.uint64(terms + 1)
    for i in range(rows):
        tile[i, one], tile[i, lead] = 1.0, _cell(y, _row(index, first + i), 0) - shift
    targets = len(origin) - DOUBLES - terms
    for i in range(rows if targets > 1 else 0):
        row = _row(index, first + i)
        for j in range(np.uint64(1), np.uint64(targets)):
            tile[i, lead + j] = _cell(y, row, np.int64(j)) - origin[one + j]


@helper
def _add_squares(tile: Floats, rows: int, lead: int, squares: Floats) -> None:
    square = 0.0  # the first, and usually the only one, stays in a register
    for i in range(rows):
        square += tile[i, np.uint64(lead)] ** 2
    squares[0] += square
    for i in range(rows if len(squares) > 1 else 0):
        for j in range(np.uint64(1), np.uint64(len(squares))):
            squares[j] += tile[i, np.uint64(lead) + j] ** 2


@helper
def _list_lines(
    matrix: Strided, index: Indices, first: int, rows: int, terms: int, lines: Indices
) -> int:
    """An element of x in each cache line of some rows. Returns how many there are."""
    x, _, row_step, column_step = matrix
    line, count = _LINE // x.itemsize, 0
    if row_step == terms and not len(index):  # the rows are one stretch
        runs, length = 1, rows * terms
    else:
        runs, length = (rows, terms) if column_step <= row_step else (terms, rows)
    for run in range(runs):
        start = run * column_step
        if column_step <= row_step:
            start = _row(index, first + run) * row_step
        for at in range(start, start + length + line - 1, line):
            lines[np.uint64(count)] = min(at, start + length - 1)
            count += 1
    return count


@helper
def _multiply(tile: Floats, rows: int, lead: int, used: int, sums: Floats, fetching: Any) -> int:
    """Returns how many panels that took."""
    count = 0
    for panel in range(0, lead, _PANEL):
        for i in range(panel, used, 4):
            j, needed = panel, min(i + 4, lead, panel + _PANEL)
            if needed - j > _PANEL - DOUBLES:
                fetching = _panel(tile, rows, i, j, zeros(tile, _PANEL), sums, fetching)
                j, count = j + _PANEL, count + 1
            if needed - j > DOUBLES:
                fetching = _panel(tile, rows, i, j, zeros(tile, _PAIR), sums, fetching)
                j, count = j + _PAIR, count + 1
            if needed > j:
                fetching = _panel(tile, rows, i, j, zeros(tile, DOUBLES), sums, fetching)
                count += 1
    return count


@kernel
def _accumulate(
    x: Strided,
    y: Strided,
    weights: Floats,
    index: Indices,
    start: int,
    stop: int,
    origin: Floats,
    tile: Floats,
    lines: Indices,
    sums: Floats,
    squares: Floats,
) -> None:
    """Add to the lower triangle of `sums`. Rows are `index[start:stop]`, or that range itself.

    The terms are the leading columns of `x`. A vector's worth of padding follows `origin`.
    """
    terms, width = len(origin) - DOUBLES - len(squares), tile.shape[1]
    lead, used = terms + 1, terms + 1 + len(squares)
    cells, _, row_step, _ = x
    count, panels = _list_lines(x, index[:0], 0, len(tile), terms, lines), 0
    for first in range(start, stop, len(tile)):
        rows = min(len(tile), stop - first)
        _copy_terms(x, index, first, rows, terms, origin, tile)
        _copy_targets(y, index, first, rows, terms, origin, tile)
        for i in range(rows if len(weights) else 0):
            factor = np.sqrt(weights[_row(index, first + i)])
            for at in range(i * width, i * width + used, DOUBLES):
                store(tile, at, load(tile, at, DOUBLES) * factor)
        _add_squares(tile, rows, lead, squares)
        ahead = first + rows
        corner = ahead * row_step
        if len(index):
            corner, count = 0, _list_lines(x, index, ahead, min(rows, stop - ahead), terms, lines)
        pace = (count << _PACE_BITS) // (panels * rows) if panels and ahead < stop else 0
        panels = _multiply(tile, rows, lead, used, sums, (cells, corner, lines, 0, pace))


@kernel
def _accumulate_sparse(
    starts: Any,
    places: Any,
    values: Any,
    y: Floats,
    weights: Floats,
    sums: Floats,
    squares: Floats,
) -> None:
    """The same for CSR rows, whose non-zeros alone are multiplied."""
    one = len(sums) - y.shape[1] - 1
    for row in range(len(y)):
        entries, weight = range(np.uint64(starts[row]), np.uint64(starts[row + 1])), weights[row]
        for at in entries:
            term, value = np.uint32(places[at]), weight * values[at]
            for other in entries:
                sums[term, np.uint32(places[other])] += value * values[other]
            sums[one, term] += value
            for j in range(y.shape[1]):
                sums[one + 1 + j, term] += value * y[row, j]
        sums[one, one] += weight
        for j in range(y.shape[1]):
            sums[one + 1 + j, one] += weight * y[row, j]
            squares[j] += weight * y[row, j] ** 2


def _padded(count: int) -> int:
    return (-(-count // 8) | 1) * 8  # an odd number of cache lines avoids set conflicts


class CrossProducts:
    """Weighted sums over rows, whose terms and targets are taken about `origin`."""

    def __init__(self, origin: Floats, terms: int) -> None:
        self._origin, self._terms = origin, terms
        self._padded_origin = np.concatenate([origin, np.zeros(DOUBLES)])
        width = _padded(len(origin) + 1)
        self._tile = aligned((80 if terms < 200 else 128, width))
        self._sums = aligned((width, _padded(terms + 1)))  # by terms, 1 and targets
        self._squares = np.zeros(len(origin) - terms)

    def add(self, x: Matrix, y: Floats, weights: Floats | None, rows: slice | Indices) -> None:
        if isinstance(rows, slice):
            index, (start, stop, _) = _NO_INDEX, rows.indices(len(y))
        else:
            index, start, stop = rows, 0, len(rows)
        weights = _NO_WEIGHTS if weights is None else weights
        _accumulate(
            _strided(x),
            _strided(y),
            frozen(np.ascontiguousarray(weights)),
            index,
            start,
            stop,
            self._padded_origin,
            self._tile,
            np.zeros(self._tile.size // 2, np.intp),
            self._sums,
            self._squares,
        )

    def add_sparse(self, rows: Rows) -> None:
        """The terms' origin must be zero."""
        x, y, sums = (
            rows.x,
            rows.y - self._origin[self._terms :],
            self._sums[: len(self._origin) + 1],
        )
        _accumulate_sparse(x.indptr, x.indices, x.data, y, rows.all_weights, sums, self._squares)

    def result(self) -> tuple[float, Floats, Floats, Floats]:
        """The weight, each column's sum, its products with the terms, and the targets' squares."""
        terms = self._terms
        square, below = np.vsplit(self._sums[: len(self._origin) + 1, : terms + 1], [terms + 1])
        square = np.where(np.tri(terms + 1, dtype=bool), square, square.T)
        sums = np.concatenate([square[:, :terms], below.T], axis=1)
        return square[terms, terms], sums[terms], sums[:terms], self._squares
