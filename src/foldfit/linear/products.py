"""Cross-products of shifted rows, in one read of the input.

A tile of rows is shifted, weighted and widened to float64 as it is copied into cache, and the
next tile is fetched while this one is multiplied. BLAS would need that copy as a separate pass,
and runs far below its peak on few columns.
"""

from typing import Any

import numpy as np

from foldfit.blocks.kernels import frozen, helper, kernel
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows
from foldfit.blocks.vectors import DOUBLES, aligned, load, multiply_add, prefetch, store, zeros

_PAIR = 2 * DOUBLES
_PANEL = 2 * _PAIR if DOUBLES == 8 else _PAIR  # four rows of it take half the registers
_NO_WEIGHTS, _NO_INDEX = np.empty(0), np.empty(0, np.intp)


@helper
def _panel(tile: Floats, rows: int, i: int, j: int, zero: Any, sums: Floats) -> None:
    """Add the products of columns i to i + 3 with a vector of columns from j."""
    width = tile.shape[1]
    a = b = c = d = zero
    for row in range(np.uint64(rows)):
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


@kernel
def _accumulate(
    x: Matrix,
    y: Floats,
    weights: Floats,
    index: Indices,
    start: int,
    stop: int,
    origin: Floats,
    tile: Floats,
    sums: Floats,
    squares: Floats,
) -> None:
    """Add to the lower triangle of `sums`. Rows are `index[start:stop]`, or that range itself."""
    terms, targets = x.shape[1], y.shape[1]
    lead, used = terms + 1, terms + 1 + targets
    row_step, column_step = x.strides[0] // x.itemsize, x.strides[1] // x.itemsize
    by_rows, line = column_step <= row_step, 64 // x.itemsize
    for first in range(start, stop, len(tile)):
        rows = min(len(tile), stop - first)
        if not by_rows:
            for j in range(terms):
                shift = origin[j]
                for i in range(rows):
                    row = np.uint64(index[first + i] if len(index) else first + i)
                    tile[i, j] = x[row, j] - shift
        for i in range(rows):
            row = np.uint64(index[first + i] if len(index) else first + i)
            factor = np.sqrt(weights[row]) if len(weights) else 1.0
            if by_rows:
                for j in range(terms):
                    tile[i, j] = (x[row, j] - origin[j]) * factor
            elif len(weights):
                for j in range(terms):
                    tile[i, j] *= factor
            tile[i, terms] = factor
            for j in range(targets):
                target = (y[row, j] - origin[np.uint64(terms + j)]) * factor
                tile[i, np.uint64(lead + j)] = target
                squares[j] += target**2

        # The next tile lies in runs of adjacent elements: its rows, or its columns.
        ahead = first + rows
        coming = min(len(tile), stop - ahead)
        runs, run_length = (coming, terms) if by_rows else (terms, coming)
        run, runs_per_step = 0, 1 + 4 * runs // (used + used * lead // (2 * _PANEL))
        for panel in range(0, lead, _PANEL):
            for i in range(panel, used, 4):
                j, needed = panel, min(i + 4, lead, panel + _PANEL)
                if needed - j > _PANEL - DOUBLES:
                    _panel(tile, rows, i, j, zeros(tile, _PANEL), sums)
                    j += _PANEL
                if needed - j > DOUBLES:
                    _panel(tile, rows, i, j, zeros(tile, _PAIR), sums)
                    j += _PAIR
                if needed > j:
                    _panel(tile, rows, i, j, zeros(tile, DOUBLES), sums)
                for _ in range(min(runs_per_step, runs - run)):
                    if by_rows:
                        at = (index[ahead + run] if len(index) else ahead + run) * row_step
                    else:
                        at = run * column_step + ahead
                    for offset in range(0, run_length, line):
                        prefetch(x, at + offset)
                    run += 1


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
        width = _padded(len(origin) + 1)
        self._tile = aligned((min(max(4096 // width, 64), 256) if terms < 200 else 128, width))
        self._sums = aligned((width, _padded(terms + 1)))  # by terms, 1 and targets
        self._squares = np.zeros(len(origin) - terms)

    def add(self, x: Matrix, y: Floats, weights: Floats | None, rows: slice | Indices) -> None:
        if isinstance(rows, slice):
            index, (start, stop, _) = _NO_INDEX, rows.indices(len(y))
        else:
            index, start, stop = rows, 0, len(rows)
        weights = _NO_WEIGHTS if weights is None else weights
        _accumulate(
            frozen(x),
            frozen(y),
            frozen(weights),
            index,
            start,
            stop,
            self._origin,
            self._tile,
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
