"""A few order statistics of many values, without sorting them all (Floyd and Rivest, 1975)."""

import numpy as np

from foldfit.blocks.rows import Floats, Indices

_SAMPLE = 2**13
_SPREADS = 4  # of a sampled rank, which the bounds allow for


def _bracketed(values: Floats, start: int, stop: int) -> tuple[Indices | slice, int]:
    """Places that are sure to include those of these ranks, and how many values lie below them."""
    if len(values) > 8 * _SAMPLE:
        sample = np.sort(values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)])
        shares = np.array([start, stop]) / len(values)
        margins = _SPREADS * np.sqrt(_SAMPLE * shares * (1 - shares)) + 1
        first, last = (_SAMPLE * shares + [-1, 1] * margins).astype(int)
        inside, below = values <= (sample[last] if last < _SAMPLE else np.inf), 0
        if first > 0:
            inside &= ~(lower := values < sample[first])
            below = int(np.count_nonzero(lower))
        places = np.flatnonzero(inside)
        if below <= start and stop <= below + len(places):
            return places, below
    return slice(None), 0


def ranked(values: Floats, start: int, stop: int) -> Floats:
    """`np.sort(values)[start:stop]`."""
    places, below = _bracketed(values, start, stop)
    return np.sort(values[places])[start - below : stop - below]


def ranked_places(values: Floats, start: int, stop: int) -> Indices:
    """Where the values of `ranked` are, in any order."""
    places, below = _bracketed(values, start, stop)
    start, stop = start - below, stop - below
    chosen = np.argpartition(values[places], [start, stop - 1])[start:stop]
    return chosen if isinstance(places, slice) else places[chosen]


def median(values: Floats) -> float:
    return float(ranked(values, (len(values) - 1) // 2, len(values) // 2 + 1).mean())


def known(values: Floats) -> Floats:
    """Those that are not NaN, side by side in memory."""
    values = np.ascontiguousarray(values)
    return values[~np.isnan(values)] if np.isnan(values.min(initial=0)) else values
