"""The bounds that a target respects: zero, a cap, or the ends of a scale."""

from dataclasses import dataclass, replace

import numpy as np

from foldfit.blocks.rows import Floats, Indices
from foldfit.graph.nodes import Clip, Node

_FEWEST_PILED, _LEAST_PILED_SHARE = 5, 0.002  # rows at one end
CAPPED_SHARE = 0.01  # of the rows, at least
_MOST_GRADES = 21  # on a scale, such as 0 to 10 in halves
_PILE, _BLUNT_END = 4, 0.25  # times the rows at the values next to an end
_SCALE_ENDS = (1.0, 5.0, 10.0, 100.0)
_LEAST_SKEW = 0.5  # of amounts that crowd towards zero


@dataclass(frozen=True)
class Bounds:
    """Predictions always keep within `low` and `high`. For rows like the training rows they also
    keep within the `usual` ones, which the target may respect by chance."""

    low: float = -np.inf
    high: float = np.inf
    usual: tuple[float, float] = (-np.inf, np.inf)

    def clip(self, predictions: Floats) -> Floats:
        return np.clip(predictions, *self.usual)

    def clipping(self, node: Node) -> Node:
        free = (self.low, self.high) == (-np.inf, np.inf)
        return node if free else Clip([node], self.low, self.high)


def is_capped(counts: Indices) -> bool:
    """Whether measurements pile up at their first value, given the rows at each."""
    piled = counts[0] >= max(8, CAPPED_SHARE * counts.sum(), _PILE * counts[1:11].max(initial=0))
    return bool(piled and len(counts) >= _MOST_GRADES)


def _low_ends(y: Floats, earlier: Floats) -> tuple[float, float]:
    """The sure bound from below, and the usual one."""
    values, counts = np.unique(y, return_counts=True)
    least, gaps = float(values[0]), y - y.mean()
    piled = counts[0] >= max(_FEWEST_PILED, _LEAST_PILED_SHARE * len(y)) and least in earlier
    graded = len(values) <= _MOST_GRADES
    if piled and (is_capped(counts) or (graded and counts[0] >= _BLUNT_END * counts[:2][-1])):
        return least, least
    skewed = np.mean(gaps**3) > _LEAST_SKEW * np.mean(gaps**2) ** 1.5
    sure = 0.0 if least >= 0 and (skewed or (piled and not least)) else -np.inf
    return sure, least if piled and graded else 0.0 if least >= 0 else -np.inf


def with_scale_end(bounds: Bounds, y: Floats, tested: Floats, predictions: Floats) -> Bounds:
    """Under the round number that shares or ratings never pass, if their errors should often have
    taken them past it. `tested` are some of the targets."""
    end = next((own for own in _SCALE_ENDS if y.max() <= own), np.inf)
    errors = np.sort(tested - predictions)
    crossings = np.sum(1 - errors.searchsorted(end - predictions, "right") / len(errors))
    if y.min() < 0 or crossings < _FEWEST_PILED:
        return bounds
    return replace(bounds, usual=(bounds.usual[0], min(bounds.usual[1], end)))


def learn_bounds(y: Floats, times: Floats | None) -> Bounds:
    """An end that only the later rows reach is where a trend has got to, and no bound."""
    earlier = y if times is None else y[times <= np.median(times)]
    (low, usual_low), (high, usual_high) = _low_ends(y, earlier), _low_ends(-y, -earlier)
    return Bounds(low, 0.0 - high, (usual_low, 0.0 - usual_high))
