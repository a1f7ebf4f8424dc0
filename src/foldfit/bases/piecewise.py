"""A piecewise-linear function of each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldfit.bases.basis import Terms
from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Matrix


def padded_knots(knots: list[Floats], values: list[Floats]) -> tuple[Floats, Floats]:
    """A row for each column, as `interpolate` takes them."""
    width = 1 << max(map(len, knots), default=1).bit_length()
    places, heights = np.full((len(knots), width), np.inf), np.zeros((len(knots), width))
    for column, (own, at) in enumerate(zip(knots, values, strict=True)):
        places[column, : len(own)], heights[column, : len(own)] = own, at
    return places, heights


@helper
def interpolate(value: float, knots: Floats, heights: Floats, column: int) -> float:
    """Level beyond the knots, which are padded with infinity to a power of two."""
    own, at, step = np.uint64(column), np.uint64(0), np.uint64(knots.shape[1] // 2)
    while step:
        at += step * np.uint64(knots[own, at + step] <= value)
        step >>= np.uint64(1)
    after = at + np.uint64(1)
    share = max(value - knots[own, at], 0.0) / (knots[own, after] - knots[own, at])
    return float(heights[own, at] + share * (heights[own, after] - heights[own, at]))


@kernel
def _interpolate_each(x: Floats, knots: Floats, heights: Floats, out: Floats) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            out[row, column] = interpolate(x[row, column], knots, heights, column)


@dataclass(frozen=True)
class PiecewiseTerms(Terms):
    knots: list[Floats]  # by column, rising
    values: list[Floats]

    @property
    def count(self) -> int:
        return len(self.knots)

    @cached_property
    def _packed(self) -> tuple[Floats, Floats]:
        return padded_knots(self.knots, self.values)

    def expand(self, x: Matrix) -> Floats:
        out = np.empty(x.shape)
        _interpolate_each(np.ascontiguousarray(x, np.float64), *self._packed, out)
        return out

    def names(self, columns: Sequence[str]) -> list[str]:
        return list(columns)
