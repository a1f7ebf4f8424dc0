"""Prediction intervals: a row's expected size of error, times quantiles of how unseen rows' errors
compared with theirs (locally weighted conformal prediction; Lei, G'Sell, Rinaldo, Tibshirani and
Wasserman)."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import InputError, check_level
from foldfit.graph.nodes import Node


@dataclass(frozen=True)
class Intervals:
    size: Node  # of the schema's matrix, with the prediction as a last column
    ratios: Floats  # of unseen rows' errors to their sizes, rising
    lopsided: bool = False  # whether there are enough for each side to have a quantile of its own
    units: float = math.inf  # how many independent rows they are worth, where rows err together
    low: float = -math.inf  # bounds that the target respects
    high: float = math.inf
    doubt: Node | None = None  # the variance that comes from cells that the model cannot use
    # Where a row's weight tells its noise: the size is also multiplied by the weight to this power.
    weight_power: float = 0.0
    weighted_ratios: Floats | None = None
    # Where rows pile up at a bound: some predictions, and the shares then at `low` and at `high`.
    piles: Floats | None = None

    def _ends(self, ratios: Floats, level: float) -> tuple[float, float]:
        """The ratios between which `level` of new ones fall."""
        count = len(ratios)
        if check_level(level) * (count + 1) - 1e-9 > count:
            raise InputError(
                f"There are too few rows for a {level * 100:g}% interval: it needs "
                f"{math.ceil(level / (1 - level) - 1e-9):,} tested rows, and the model has "
                f"{count:,}. Ask for a level of at most "
                f"{math.floor(count / (count + 1) * 1e4) / 1e4:g}."
            )
        # A new row is one more among the tested ones, or a new group one more among theirs.
        covered = math.ceil(level * count * (1 + 1 / min(self.units, count)) - 1e-9)
        beyond = max(count + 1 - covered, 1)
        if self.lopsided and beyond >= 2:
            return min(ratios[beyond // 2 - 1], 0.0), max(ratios[-(beyond // 2)], 0.0)
        half = float(np.sort(np.abs(ratios))[-min(beyond, count)])
        return -half, half

    def around(
        self, x: Floats, predictions: Floats, level: float, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        sizes = self.size.predict(np.column_stack([x, predictions]))
        reach = np.outer(np.abs(self._ends(self.ratios, level)), sizes)
        if weights is not None and self.weighted_ratios is not None:
            known = weights > 0
            scaled = sizes[known] * weights[known] ** self.weight_power
            reach[:, known] = np.outer(np.abs(self._ends(self.weighted_ratios, level)), scaled)
        if self.doubt:
            spreads = NormalDist().inv_cdf((1 + level) / 2)
            reach = np.hypot(reach, spreads * np.sqrt(self.doubt.predict(x)))
        lower, upper = predictions - reach[0], predictions + reach[1]
        if self.piles is not None:  # a pile that outweighs a tail cannot be left out
            for end, bound, shares in zip(
                (lower, upper), (self.low, self.high), self.piles[1:], strict=True
            ):
                piled = np.interp(predictions, self.piles[0], shares) > (1 - level) / 2
                end[
                    piled & (sizes > 0) & (predictions >= self.low) & (predictions <= self.high)
                ] = bound
        # A prediction beyond a bound is of a row so unusual that the bound may not hold.
        np.maximum(lower, self.low, out=lower, where=predictions >= self.low)
        np.minimum(upper, self.high, out=upper, where=predictions <= self.high)
        return lower, upper
