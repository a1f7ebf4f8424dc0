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
    """Sines and cosines of each column, as a basis for `LinearRegressor`.

    Parameters
    ----------
    n_harmonics : int, default=3
        The number of sine and cosine pairs, at 1, 2, ... cycles in a period.
    period : float or array of shape (n_features,), optional
        In the columns' units. Without one, the waves span each column's range. Nothing then says
        that its two ends meet, so the columns themselves follow as further terms.

    Examples
    --------
    >>> from foldfit import Fourier, LinearRegressor
    >>> daily = LinearRegressor(Fourier(1, period=24)).fit([[0], [6], [12], [18]], [10, 15, 20, 15])
    >>> daily.predict([[36]]).round(6)
    array([20.])
    """

    n_harmonics: int = 3
    period: Any = None

    @property
    def learns(self) -> bool:
        return self.period is None

    def learn(self, x: Matrix, *, through_origin: bool = False) -> "FourierTerms":
        harmonics = check_count("n_harmonics", self.n_harmonics)
        check_term_count(self, (2 * harmonics + self.learns) * x.shape[1])
        if self.period is not None:
            return FourierTerms(per_column("period", self.period, x.shape[1]), harmonics)
        extent = (as_float64(x.max(axis=0)) - as_float64(x.min(axis=0))).ravel()
        return FourierTerms(np.where(extent > 0, extent, 1.0), harmonics, trend=True)


@dataclass(frozen=True)
class FourierTerms(Terms):
    periods: Floats
    harmonics: int
    trend: bool = False

    @property
    def count(self) -> int:
        return (2 * self.harmonics + self.trend) * len(self.periods)

    @property
    def magnitude(self) -> Floats:
        # A sine sampled at its zeros is rounding, not signal.
        is_wave = np.arange(self.count) < 2 * self.harmonics * len(self.periods)
        return np.where(is_wave, 1000.0 * self.harmonics, 0.0)

    def expand(self, x: Matrix) -> Floats:
        # The remainder is exact, so a timestamp loses no phase.
        turn = np.exp(2j * np.pi * (np.fmod(as_float64(x), self.periods) / self.periods))
        waves = np.cumprod(np.repeat(turn[:, :, None], self.harmonics, axis=2), axis=2)
        terms = np.stack([waves.imag, waves.real], axis=3).reshape(x.shape[0], -1)
        return np.hstack([terms, as_float64(x)]) if self.trend else terms

    def names(self, columns: Sequence[str]) -> list[str]:
        return [
            f"{wave}({2 * harmonic}pi*{name}/{period:g})"
            for name, period in zip(columns, self.periods, strict=True)
            for harmonic in range(1, self.harmonics + 1)
            for wave in ("sin", "cos")
        ] + list(columns) * self.trend
