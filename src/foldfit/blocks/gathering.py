"""Copying some rows of a large array, on all threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.rows import Indices
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.vectors import prefetch

_FEWEST_ROWS = 2**16  # below which NumPy finds them in cache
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
