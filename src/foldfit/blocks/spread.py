"""Columns' means and standard deviations."""

import numpy as np

from foldfit.blocks.rows import SMALLEST_RANGE, Floats, Matrix, check_ranges
from foldfit.blocks.threads import parallel_map, spans


def column_spread(x: Matrix, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, with 1 for that of a constant column."""
    share = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    first = np.asarray(x[0], np.float64)

    def moments(span: slice) -> tuple[float, Floats, Floats]:
        gaps = np.array(x[span].T, np.float64, order="C")  # NumPy is slow along short rows
        gaps -= first[:, None]
        weight = share[span].sum()
        offset = gaps @ share[span] / weight
        gaps -= offset[:, None]
        return weight, offset, np.square(gaps, out=gaps) @ share[span]

    parts = parallel_map(moments, spans(len(x), max(2**16 // max(x.shape[1], 1), 256)))
    shares, offsets, squares = map(np.array, zip(*parts, strict=True))
    offset = shares @ offsets
    spread = np.sqrt(squares.sum(axis=0) + shares @ (offsets - offset) ** 2)
    check_ranges(x, np.flatnonzero(spread < SMALLEST_RANGE))
    return first + offset, np.where(spread > 1e-15 * np.abs(first + offset), spread, 1.0)
