"""Cross-products of shifted rows, in one read of the input.

A tile of rows is shifted, weighted and widened to float64 as it is copied into cache, and the
next tile is fetched while this one is multiplied. BLAS would need that copy as a separate pass,
and runs far below its peak on few columns.
"""

from typing import Any

import numpy as np

from foldfit.blocks.kernels import frozen, helper, kernel
from foldfit.blocks.rows import Floats, Indices, Matrix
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
) -> None:
    """Add to the lower triangle of `sums`. Rows are `index[start:stop]`, or that range itself."""
    terms, targets = x.shape[1], y.shape[1]
    used = terms + targets + 1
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
            if by_rows:
                for j in range(terms):
                    tile[i, j] = x[row, j] - origin[j]
            for j in range(targets):
                tile[i, terms + j] = y[row, j] - origin[terms + j]
            tile[i, used - 1] = 1.0
            if len(weights):
                factor = np.sqrt(weights[row])
                for j in range(used):
                    tile[i, j] *= factor

        # The next tile lies in runs of adjacent elements: its rows, or its columns.
        ahead = first + rows
        coming = min(len(tile), stop - ahead)
        runs, run_length = (coming, terms) if by_rows else (terms, coming)
        run, runs_per_step = 0, 1 + 4 * runs // (used + used * used // (2 * _PANEL))
        for panel in range(0, used, _PANEL):
            for i in range(panel, used, 4):
                j, needed = panel, min(i + 4, used, panel + _PANEL)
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


class CrossProducts:
    """Sums of w u u', where u = (terms - origin, targets - origin, 1) for each row added."""

    def __init__(self, origin: Floats) -> None:
        self._origin = origin
        used = len(origin) + 1
        width = (-(-used // 8) | 1) * 8  # an odd number of cache lines avoids set conflicts
        self._tile = aligned((min(max(4096 // width, 64), 256) if used < 200 else 128, width))
        self._sums = aligned((width, width))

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
        )

    def result(self) -> Floats:
        used = len(self._origin) + 1
        sums = self._sums[:used, :used]
        return np.where(np.tri(used, dtype=bool), sums, sums.T)
