"""Smooth additive terms: two straight lines and a cosine series for each column."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldfit.bases.basis import Terms
from foldfit.bases.piecewise import as_ramps, interpolate
from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices, Matrix

# Of sin(a) / a in a^2, highest first: exact to rounding up to pi / 2, and it runs in vectors.
_SINE = tuple((-1) ** power / math.factorial(2 * power + 1) for power in range(10, -1, -1))


@kernel
def _cosines(x: Floats, ramps: Floats, places: Indices, out: Floats) -> None:
    """`x` and `out` are transposed. A column's `places` among the terms end with -1."""
    for column in range(len(x)):
        first = places[column, 0]
        if first < 0:
            continue
        interpolate(x, ramps, column, out, first)
        wave = out[first]
        for row in range(len(wave)):
            angle, series = math.pi / 2 - wave[row], 0.0
            for coefficient in _SINE:
                series = series * (angle * angle) + coefficient
            wave[row] = series * angle
        for frequency in range(1, places.shape[1]):
            term, last = places[column, frequency], places[column, frequency - 1]
            if term < 0:
                break
            if frequency == 1:
                for row in range(x.shape[1]):
                    out[term, row] = 2 * out[first, row] * out[first, row] - 1
                continue
            before = places[column, frequency - 2]
            for row in range(x.shape[1]):
                out[term, row] = 2 * out[first, row] * out[last, row] - out[before, row]


@dataclass(frozen=True)
class CosineTerms(Terms):
    """Each column warped by an asinh, each standardised, then cos(j angle) by rising j.

    A column's angle runs piecewise linearly over its knots. Past its range each term follows a
    slope for a margin, and so does any sum of them. The terms' own tangents would not do:
    their large coefficients cancel only within the range.
    """

    origins: Floats  # of the warp
    units: Floats
    centres: Floats  # of the warped columns
    spreads: Floats
    reach: float  # of those, in standard deviations
    means: Floats  # of the plain columns
    deviations: Floats
    lows: Floats
    highs: Floats
    margins: Floats
    knots: list[Floats]
    angles: list[Floats]  # at the knots, from 0 to pi
    cosines: Indices  # how many each column has
    slopes: Floats  # of each term, against its own column
    slopes_below: Floats | None = None  # if they differ below the range

    @cached_property
    def waves(self) -> tuple[Indices, Indices]:
        """Each cosine's frequency, less one, and its column."""
        frequencies, columns = np.nonzero(
            np.arange(self.cosines.max(initial=0))[:, None] < self.cosines
        )
        return frequencies, columns

    @cached_property
    def owners(self) -> Indices:
        """Each term's column."""
        return np.concatenate([*[np.arange(len(self.origins))] * 2, self.waves[1]])

    @property
    def count(self) -> int:
        return len(self.owners)

    @cached_property
    def _packed(self) -> tuple[Floats, Indices]:
        columns = len(self.origins)
        places = np.full((columns, self.cosines.max(initial=1)), -1, np.intp)
        places[self.waves[::-1]] = np.arange(2 * columns, self.count)
        return as_ramps(self.knots, self.angles), places

    def warped(self, x: Floats) -> Floats:
        warped = (np.arcsinh((x - self.origins) / self.units) - self.centres) / self.spreads
        return np.asarray(np.minimum(np.maximum(warped, -self.reach), self.reach))

    def expand(self, x: Matrix, out: Floats | None = None) -> Floats:
        """`out` has a row for each term, and may have more."""
        columns, inside = x.shape[1], np.minimum(np.maximum(x, self.lows), self.highs)
        out = np.empty((self.count, len(x))) if out is None else out
        out[:columns] = self.warped(inside).T
        out[columns : 2 * columns] = ((inside - self.means) / self.deviations).T
        _cosines(np.ascontiguousarray(inside.T), *self._packed, out)
        if (outside := x != inside).any():
            beyond = np.flatnonzero(outside.any(axis=1))
            excess = (
                np.clip(x[beyond] - inside[beyond], -self.margins, self.margins) / self.deviations
            )
            excess, below = excess.T[self.owners], self.slopes_below
            slopes = self.slopes[:, None]
            slopes = slopes if below is None else np.where(excess < 0, below[:, None], slopes)
            out[: self.count, beyond] += slopes * excess
        return out.T

    def names(self, columns: Sequence[str]) -> list[str]:
        return [columns[owner] for owner in self.owners]
