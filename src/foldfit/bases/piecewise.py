"""A piecewise-linear function of each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldfit.bases.basis import Terms
from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Matrix


def as_ramps(knots: list[Floats], values: list[Floats]) -> Floats:
    """Columns x pieces x (start, end, slope, first value). A piece of no length ends a column."""
    ramps = np.zeros((len(knots), max(map(len, knots), default=1), 4))
    for column, (own, at) in enumerate(zip(knots, values, strict=True)):
        slopes = np.diff(at) / np.diff(own)
        ramps[column, : len(slopes), :3] = np.transpose([own[:-1], own[1:], slopes])
        ramps[column, 0, 3] = at[0]
    return ramps


@helper
def interpolate(x: Floats, ramps: Floats, column: int, out: Floats, term: int) -> None:
    """From a row of x to one of `out`, level beyond the knots. In vectors, adding up a ramp for
    each piece is quicker than searching for one."""
    source, target, own = x[column], out[term], ramps[column]
    for row in range(len(source)):
        target[row] = own[0, 3]
    for piece in range(len(own)):
        start, end, slope = own[piece, 0], own[piece, 1], own[piece, 2]
        for row in range(len(source) * (end > start)):
            target[row] += slope * (min(max(source[row], start), end) - start)


@kernel
def _interpolate_each(x: Floats, ramps: Floats, out: Floats) -> None:
    for column in range(len(x)):
        interpolate(x, ramps, column, out, column)


@dataclass(frozen=True)
class PiecewiseTerms(Terms):
    knots: list[Floats]  # by column, rising
    values: list[Floats]

    @property
    def count(self) -> int:
        return len(self.knots)

    @cached_property
    def _ramps(self) -> Floats:
        return as_ramps(self.knots, self.values)

    def expand(self, x: Matrix) -> Floats:
        out = np.empty(x.shape[::-1])
        _interpolate_each(np.ascontiguousarray(x.T, np.float64), self._ramps, out)
        return out.T

    def names(self, columns: Sequence[str]) -> list[str]:
        return list(columns)
