"""Rows that are copies of others but for rounding.

Such twins are next to each other in the order of any column, so each is sought in a short run.
"""

import numpy as np

from foldfit.blocks.ranks import ranked_places
from foldfit.blocks.rows import Floats, Indices
from foldfit.encoding.dataset import Dataset

_RUN, _MOST_COLUMNS = 256, 12  # rows and columns that are compared at once
_NEIGHBOURS = 8  # of which the last sets the scale of a row's surroundings
_TWIN, _NEAR = 0.03, 0.3  # of that scale. By chance, a quarter of the near at most are twins.
_LEAST_SHARE_OF_NEAR, _FEWEST_TWINS = 0.6, 10


def _pairs(rows: Floats, units: Floats, searched: Indices) -> list[tuple[Indices, Indices]]:
    """The twins, and all the near pairs. The target is the first column."""
    points = np.nan_to_num((rows - np.nan_to_num(np.fmin.reduce(rows))) / units, nan=-1e3)
    gaps = np.zeros((len(rows), len(rows)))
    for column in points.T[searched]:
        np.maximum(gaps, np.abs(column - column[:, None]), out=gaps)
    scales = np.partition(gaps, _NEIGHBOURS, axis=1)[:, _NEIGHBOURS]
    own, other = np.nonzero(gaps < _NEAR * scales[:, None])
    apart = np.abs(points[own] - points[other])
    differ = apart[:, 1:].any(axis=1)  # or they are replicates, which are new measurements
    close = (differ & (apart.max(axis=1) < share * scales[own]) for share in (_TWIN, _NEAR))
    return [(own[kept], other[kept]) for kept in close]


def with_near_copies(data: Dataset) -> Dataset:
    """With one draw for each set of them, so that they count as copies and share a fold."""
    distinct, measured = data.without_copies, 1 + len(data.slots.numbers)

    def values(index: Indices | slice) -> Floats:
        return np.column_stack([distinct.y[index], distinct.rows.x[index]])

    head = np.sort(values(slice(4 * _RUN))[:, :measured], axis=0)
    if len(head) < 2 * _FEWEST_TWINS or not np.nansum(head[:, 1:] % 1):
        return data
    spreads = np.nan_to_num(head - head[0]).std(axis=0)
    units = np.full(1 + data.rows.x.shape[1], 1e-3)  # so that other levels are never near
    units[:measured] = np.where(spreads > 0, spreads, 1.0)
    searched = np.argsort(-(np.diff(head, axis=0) > 0).sum(axis=0), kind="stable")[:_MOST_COLUMNS]
    leading = distinct.rows.x[:, searched[0] - 1] if searched[0] else distinct.y
    leading, centre = np.ascontiguousarray(leading), len(leading) // 2
    ends = max(centre - _RUN // 2, 0), min(centre + _RUN // 2 + 1, len(leading))
    middle = ranked_places(leading, *ends)
    twins, near = (len(np.unique(own)) for own, _ in _pairs(values(middle), units, searched))
    if twins < max(_LEAST_SHARE_OF_NEAR * near, _FEWEST_TWINS):
        return data
    order, merged = np.argsort(leading, kind="stable"), distinct.draws.copy()
    for start in range(0, max(len(order) - _RUN // 2, 1), _RUN // 2):
        run = order[start : start + _RUN]
        own, other = _pairs(values(run), units, searched)[0]
        np.minimum.at(merged, run[own], merged[run[other]])
    return data.redrawn(merged[np.searchsorted(distinct.draws, data.draws)])
