"""Copying some rows of a large array, or columns into rows, on all threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.rows import Floats, Indices, SeparateColumns
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.vectors import prefetch

_FEWEST_ROWS = 2**15  # below which NumPy is about as quick
_BLOCK = 2**17  # cells that are turned within the second-level cache
_AHEAD = 32  # rows


@kernel
def _gather(words: NDArray[Any], index: Indices, out: NDArray[Any]) -> None:
    width = words.shape[1]
    if width == 1:
        for row in range(len(index)):
            out[row, 0] = words[np.uint64(index[row]), 0]
        return
    for row in range(len(index)):
        coming = index[min(row + _AHEAD, len(index) - 1)] * width
        prefetch(words, coming)
        prefetch(words, coming + width - 1)
        for column in range(width):
            out[row, column] = words[np.uint64(index[row]), column]


def gather(array: NDArray[Any], index: NDArray[Any] | slice) -> NDArray[Any]:
    """`array[index]`, for a slice, a mask or a list of rows."""
    if isinstance(index, slice) or index.dtype != np.intp or not array.flags.c_contiguous:
        return array[index]
    # The kernel checks nothing. As unsigned, a negative row is out of range too.
    if len(index) < _FEWEST_ROWS or array.itemsize != 8 or index.view(np.uintp).max() >= len(array):
        return array.take(index, axis=0)
    out = np.empty((len(index), *array.shape[1:]), array.dtype)
    source, target = (own.view(np.uint64).reshape(len(own), -1) for own in (array, out))
    parallel_map(
        lambda span: _gather(
            frozen(source), frozen(np.ascontiguousarray(index[span])), target[span]
        ),
        spans(len(index), max(2**19 // max(source.shape[1], 1), 1)),
    )
    return out


@kernel
def _place(a: Floats, b: Floats, c: Floats, d: Floats, start: int, out: Floats, first: int) -> None:
    """Rows of four columns, from their `start`, into `out` from its column `first`."""
    for row in range(len(out)):
        at, cells = np.uint64(start + row), out[row, first:]
        cells[0], cells[1], cells[2], cells[3] = a[at], b[at], c[at], d[at]


def side_by_side(columns: list[Floats], rows: int) -> Floats:
    """A matrix that is laid out by rows."""
    out, width = np.empty((rows, len(columns))), len(columns)
    quick = width >= 4 and rows >= _FEWEST_ROWS
    if quick:
        columns = [frozen(np.ascontiguousarray(column, np.float64)) for column in columns]

    def fill(span: slice) -> None:
        if not quick:
            out[span] = SeparateColumns(columns)[span]
            return
        for first in (*range(0, width - 4, 4), width - 4):  # the last four may overlap
            a, b, c, d = columns[first : first + 4]
            _place(a, b, c, d, span.start, out[span], first)

    parallel_map(fill, spans(rows, max(_BLOCK // width, 256)) if columns else [])
    return out
