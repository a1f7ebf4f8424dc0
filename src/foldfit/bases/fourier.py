"""Sines and cosines of each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.bases.basis import Basis, Terms, as_float64, check_term_count, per_column
from foldfit.blocks.rows import Floats, Matrix
from foldfit.errors import check_count


@dataclass
class Fourier(Basis):
    """`period` is one number or one per column, in their units; by default each column's range."""

    n_harmonics: int = 3
    period: Any = None

    def learn(self, x: Matrix, *, through_origin: bool = False) -> "FourierTerms":
        harmonics = check_count("n_harmonics", self.n_harmonics)
        check_term_count(self, 2 * harmonics * x.shape[1])
        if self.period is not None:
            return FourierTerms(per_column("period", self.period, x.shape[1]), harmonics)
        extent = (as_float64(x.max(axis=0)) - as_float64(x.min(axis=0))).ravel()
        return FourierTerms(np.where(extent > 0, extent, 1.0), harmonics)


@dataclass(frozen=True)
class FourierTerms(Terms):
    periods: Floats
    harmonics: int

    @property
    def count(self) -> int:
        return 2 * self.harmonics * len(self.periods)

    @property
    def magnitude(self) -> float:
        return 1000.0 * self.harmonics  # a sine sampled at its zeros is rounding, not signal

    def expand(self, x: Matrix) -> Floats:
        # The remainder is exact, so a timestamp loses no phase.
        turn = np.exp(2j * np.pi * (np.fmod(as_float64(x), self.periods) / self.periods))
        waves = np.cumprod(np.repeat(turn[:, :, None], self.harmonics, axis=2), axis=2)
        return np.stack([waves.imag, waves.real], axis=3).reshape(x.shape[0], self.count)

    def names(self, columns: Sequence[str]) -> list[str]:
        return [
            f"{wave}({2 * harmonic}pi*{name}/{period:g})"
            for name, period in zip(columns, self.periods, strict=True)
            for harmonic in range(1, self.harmonics + 1)
            for wave in ("sin", "cos")
        ]
