"""Measuring how much less rows tell when they come in groups, as copies, or in order of time."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from foldfit.blocks.rows import Floats, Indices, totals
from foldfit.graph.reference import Clustering
from foldfit.selection.splits import Layout

_STRETCHES = 160, 80, 40, 20, 10, 5  # of time. A likeness within the longest two is taken to last.
_BY_CHANCE = 0.01  # that independent rows look alike within the stretches of one length
_UNSEEN_CLUSTERS, _UNSEEN_CORRELATION = 20, 0.5


def chi_squared_limit(freedom: float, chance: float) -> float:
    """The value that is passed with this chance, nearly (Wilson and Hilferty). SciPy's exact one
    would take longer to import than most tables do to predict."""
    spread = math.sqrt(2 / (9 * freedom))
    return freedom * (1 - spread**2 - NormalDist().inv_cdf(chance) * spread) ** 3


def effective_count(weights: Floats) -> float:
    """How many equal weights would give as steady a mean."""
    return float(weights.sum() ** 2 / (weights @ weights))


@dataclass(frozen=True)
class Clusters:
    """The ways to divide some rows, which are a random `share` of their table's."""

    units: Indices | None  # groups, copies or equal times, unless each row stands alone
    stretches: list[Indices]
    share: float

    @staticmethod
    def of(layout: Layout, share: float) -> "Clusters":
        if layout.units == len(layout.keys) and layout.times is None:
            return Clusters(None, [], share)
        keys = layout.keys if layout.times is None else layout.times
        units = np.unique(keys, return_inverse=True)[1]
        counts = [own for own in _STRETCHES if own < layout.units and layout.times is not None]
        stretches = [units * count // layout.units for count in counts]
        return Clusters(units if layout.units < len(keys) else None, stretches, share)

    def measure(self, scores: Floats, weights: Floats) -> Clustering:
        rows, span, scales = effective_count(weights), math.inf, list[list[float]]()
        pulls = weights * (scores - np.average(scores, weights=weights))
        for labels in [*([] if self.units is None else [self.units]), *self.stretches]:
            count = effective_count(totals(labels, weights))
            if count >= rows:
                continue
            effect = rows  # one cluster alone shows nothing, so the worst is assumed
            if count > 1 and pulls.any():
                effect = np.square(totals(labels, pulls)).sum() / (pulls @ pulls) / (1 - 1 / count)
            size = 1 + (rows / count - 1) / self.share
            if labels is not self.units:
                freedom, known = max(count - 1, 1), rows / Clustering(rows, scales).own_worth
                if effect < known * chi_squared_limit(freedom, _BY_CHANCE) / freedom:
                    continue
                span = size if labels.max() < _STRETCHES[-2] else span
            scales.append([size, float(np.clip((effect - 1) / (rows / count - 1), 0, 1)), count])
        return Clustering(rows, scales, span)


def assumed(rows: int, *, grouped: bool, timed: bool) -> Clustering:
    """A cautious guess, where it was not measured."""
    if not (grouped or timed):
        return Clustering(rows)
    count = min(_UNSEEN_CLUSTERS, rows)
    scale = [rows / count, 1.0 if timed else _UNSEEN_CORRELATION, count]
    return Clustering(rows, [scale], rows / count if timed else math.inf)
