"""Additive B-splines on quantile knots, continued as straight lines beyond the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldfit.bases.basis import Basis, Terms, as_float64, check_term_count
from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Matrix
from foldfit.errors import check_count


@dataclass
class Spline(Basis):
    """A piecewise polynomial in each column. `n_knots` counts the two at the ends."""

    n_knots: int = 8
    degree: int = 3

    def learn(self, x: Matrix, *, through_origin: bool = False) -> "SplineTerms":
        count = check_count("n_knots", self.n_knots, least=2)
        degree = check_count("degree", self.degree)
        check_term_count(self, x.shape[1] * (count + degree - 2))
        knots, degrees = [], []
        for column in range(x.shape[1]):
            values = as_float64(x[:, column : column + 1]).ravel()
            distinct = np.unique(values)
            # A column of few values cannot support as many terms.
            degrees.append(min(degree, len(distinct) - 1))
            levels = np.linspace(0, 1, min(count, len(distinct) - degrees[-1] + 1))
            places = np.unique(np.quantile(values, levels))
            knots.append(places if len(places) == len(levels) else np.quantile(distinct, levels))
        return SplineTerms(knots, degrees, keep_first=through_origin)


@kernel
def _b_splines(x: Floats, knots: Floats, degree: int, values: Floats, out: Floats) -> None:
    """Cox and de Boor's recurrence, into splines x rows `out`. `knots` repeats its ends."""
    last = len(knots) - degree - 2
    for row in range(len(x)):
        inside = min(max(x[row], knots[0]), knots[-1])
        span = degree
        for knot in range(degree + 1, last + 1):
            span += knots[knot] <= inside
        values[0] = 1.0
        for order in range(1, degree + 1):
            # Only the last step sees x itself, times the degree: that gives the tangent line.
            at = inside + degree * (x[row] - inside) if order == degree else inside
            carried = 0.0
            for index in range(order):
                left, right = knots[span + index + 1 - order], knots[span + index + 1]
                share = values[index] / (right - left)
                values[index] = carried + (right - at) * share
                carried = (at - left) * share
            values[order] = carried
        for index in range(degree + 1):
            out[span - degree + index, row] = values[index]


@dataclass(frozen=True)
class SplineTerms(Terms):
    """A column's B-splines sum to 1, so its first is left out.

    With `keep_first`, for a model with no intercept, the first varying column keeps its own.
    """

    knots: list[Floats]
    degrees: list[int]
    keep_first: bool

    def _splines(self) -> list[range]:
        keeper = next((c for c, degree in enumerate(self.degrees) if degree), None)
        return [
            range(0 if self.keep_first and column == keeper else 1, len(knots) + degree - 1)
            if degree
            else range(0)
            for column, (knots, degree) in enumerate(zip(self.knots, self.degrees, strict=True))
        ]

    @property
    def count(self) -> int:
        return sum(map(len, self._splines()))

    def expand(self, x: Matrix) -> Floats:
        columns = np.array(as_float64(x).T, order="C")
        parts = [np.empty((0, x.shape[0]))]
        for column, kept in enumerate(self._splines()):
            if kept:
                knots, degree = self.knots[column], self.degrees[column]
                padded = np.concatenate([knots[[0] * degree], knots, knots[[-1] * degree]])
                splines = np.zeros((kept.stop, x.shape[0]))
                _b_splines(columns[column], padded, degree, np.empty(degree + 1), splines)
                parts.append(splines[kept.start :])
        return np.concatenate(parts).T

    def names(self, columns: Sequence[str]) -> list[str]:
        return [
            f"spline{index}({name})"
            for name, kept in zip(columns, self._splines(), strict=True)
            for index in kept
        ]
