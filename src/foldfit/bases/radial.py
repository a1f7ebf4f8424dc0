"""Radial terms: a bump around each of some training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.bases.basis import Basis, Terms, as_float64, check_term_count, per_column
from foldfit.blocks.copies import sample_rows
from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Matrix
from foldfit.blocks.spread import column_spread
from foldfit.blocks.vectors import (
    DOUBLES,
    load,
    multiply_add,
    power_of_two,
    root,
    store,
    total,
    zeros,
)
from foldfit.errors import check_choice, check_count

SHAPES = ("gaussian", "laplace", "matern")
LANES = 4 * DOUBLES
_LOG2_E = math.log2(math.e)


@dataclass
class RadialBasis(Basis):
    """A bump around each of some training rows, as a basis for `LinearRegressor`.

    Parameters
    ----------
    n_centers : int, default=100
        The most rows to put a bump around. Their choice does not depend on the rows' order.
    kernel : {"gaussian", "laplace", "matern"}, default="gaussian"
        With r the distance to a centre in widths: exp(-r^2 / 2), exp(-r) or (1 + r) exp(-r).
    width : float, array of shape (n_features,) or "auto", default="auto"
        In the columns' units. "auto" is in proportion to each column's spread, and wide enough for
        neighbouring bumps to overlap.

    References
    ----------
    Broomhead and Lowe (1988), Multivariable functional interpolation and adaptive networks.

    Examples
    --------
    >>> import numpy as np
    >>> from foldfit import LinearRegressor, RadialBasis
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> model = LinearRegressor(RadialBasis(20), alpha=1e-6).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.0]]).round(2)
    array([0.84])
    """

    n_centers: int = 100
    kernel: str = "gaussian"
    width: Any = "auto"

    def learn(self, x: Matrix, *, through_origin: bool = False) -> "RadialTerms":
        count = check_count("n_centers", self.n_centers)
        check_choice("kernel", self.kernel, SHAPES)
        check_term_count(self, min(count, x.shape[0]))
        x = as_float64(x)
        centres = x[sample_rows(x, count)]
        if isinstance(self.width, str) and self.width == "auto":
            spread = column_spread(x)[1]
            widths = spread * _automatic_width(centres / spread, self.kernel)
        else:
            widths = per_column("width", self.width, x.shape[1])
        return RadialTerms(centres, 1 / widths, self.kernel)


def _automatic_width(centres: Floats, shape: str) -> float:
    if len(centres) < 2 or shape != "gaussian":
        return 2 * math.sqrt(centres.shape[1])  # peaked terms do best when they overlap widely
    second = min(2, len(centres) - 1)
    gaps = [np.sort(np.linalg.norm(centres - centre, axis=1))[second] for centre in centres[:100]]
    return 2 * float(np.mean(gaps))


@helper
def bump(squared: Any, shape: int) -> Any:
    """A vector of terms from squared distances. `shape` indexes `SHAPES`."""
    distance = squared * 0.5 if shape == 0 else root(squared)
    fall = power_of_two(distance * -_LOG2_E)
    return multiply_add(distance, fall, fall) if shape == 2 else fall


@helper
def decay(logarithm: Any, exponent: float) -> tuple[Any, Any]:
    """Vectors of r^exponent and exp(-r^exponent), from log2 of r^2."""
    power = power_of_two(logarithm * (exponent / 2))
    return power, power_of_two(power * -_LOG2_E)


@helper
def _squared_distances(x: Floats, row: int, centres: Floats, start: int) -> Any:
    squared = zeros(centres, LANES)
    for column in range(x.shape[1]):
        gap = load(centres, column * centres.shape[1] + start, LANES) - x[row, column]
        squared = multiply_add(gap, gap, squared)
    return squared


@kernel
def _radial(x: Floats, centres: Floats, shape: int, out: Floats) -> None:
    """`centres` is columns x centres, padded like `out` to whole vectors."""
    width = centres.shape[1]
    for start in range(0, width, LANES):
        for row in range(x.shape[0]):
            store(out, row * width + start, bump(_squared_distances(x, row, centres, start), shape))


@kernel
def _radial_sum(x: Floats, centres: Floats, weights: Floats, shape: int, out: Floats) -> None:
    """As `_radial`, but each row's terms are weighted and added up."""
    width = centres.shape[1]
    for start in range(0, width, LANES):
        for row in range(x.shape[0]):
            terms = bump(_squared_distances(x, row, centres, start), shape)
            out[row] += total(terms * load(weights, start, LANES))


@dataclass(frozen=True)
class RadialTerms(Terms):
    centres: Floats
    scales: Floats  # 1 / width
    shape: str

    @property
    def count(self) -> int:
        return len(self.centres)

    def _scaled(self, x: Floats) -> Floats:
        return np.ascontiguousarray((x - self.centres[0]) * self.scales)

    @cached_property
    def _packed(self) -> Floats:
        packed = np.zeros((len(self.scales), -(-self.count // LANES) * LANES))
        packed[:, : self.count] = self._scaled(self.centres).T
        return packed

    def expand(self, x: Matrix) -> Floats:
        out = np.empty((x.shape[0], self._packed.shape[1]))
        _radial(self._scaled(as_float64(x)), self._packed, SHAPES.index(self.shape), out)
        return out[:, : self.count]

    def weighted_sum(self, x: Floats, weights: Floats) -> Floats:
        """`expand(x) @ weights`, without the terms ever being stored."""
        padded, out = np.zeros(self._packed.shape[1]), np.zeros(len(x))
        padded[: self.count] = weights
        _radial_sum(self._scaled(x), self._packed, padded, SHAPES.index(self.shape), out)
        return out

    def names(self, columns: Sequence[str]) -> list[str]:
        return [f"{self.shape}(centre {index + 1})" for index in range(self.count)]
