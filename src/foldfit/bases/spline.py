"""Additive B-splines on quantile knots, continued as straight lines beyond the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.bases.basis import Basis, Terms, as_float64, check_term_count
from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Matrix
from foldfit.errors import InputError, check_count


@dataclass
class Spline(Basis):
    """B-splines of each column, straight beyond the data, as a basis for `LinearRegressor`.

    Parameters
    ----------
    n_knots : int, default=8
        The knots of each column, on its quantiles, counting the two at the ends. A column of few
        values gets fewer.
    degree : int, default=3
        Of the polynomial between two knots.
    knots : list of float, or one such list for each column, optional
        Fixes the knots instead. Where a column goes beyond them, its own least or greatest value is
        added as the end.

    References
    ----------
    de Boor (1978), A Practical Guide to Splines.

    Examples
    --------
    >>> from foldfit import LinearRegressor, Spline
    >>> tent = LinearRegressor(Spline(degree=1, knots=[2]))
    >>> tent.fit([[0], [1], [2], [3], [4]], [0, 1, 2, 1, 0]).predict([[2.5], [5]]).round(6)
    array([ 1.5, -1. ])
    """

    n_knots: int = 8
    degree: int = 3
    knots: Any = None

    def learn(self, x: Matrix, *, through_origin: bool = False) -> "SplineTerms":
        degree = check_count("degree", self.degree)
        columns = (as_float64(x[:, n : n + 1]).ravel() for n in range(x.shape[1]))
        if self.knots is None:
            count = check_count("n_knots", self.n_knots, least=2)
            check_term_count(self, x.shape[1] * (count + degree - 2))
            placed = [_on_quantiles(values, count, degree) for values in columns]
        else:
            pairs = zip(columns, _lists(self.knots, x.shape[1]), strict=True)
            placed = [_on_given(values, given, degree) for values, given in pairs]
        terms = SplineTerms([own for own, _ in placed], [own for _, own in placed], through_origin)
        check_term_count(self, terms.count)
        return terms


def _on_quantiles(values: Floats, count: int, degree: int) -> tuple[Floats, int]:
    """A column's knots and degree. One of few values cannot support as many terms."""
    distinct = np.unique(values)
    degree = min(degree, len(distinct) - 1)
    levels = np.linspace(0, 1, min(count, len(distinct) - degree + 1))
    places = np.unique(np.quantile(values, levels))
    return places if len(places) == len(levels) else np.quantile(distinct, levels), degree


def _on_given(values: Floats, given: Floats, degree: int) -> tuple[Floats, int]:
    everything = np.append(given, [values.min(), values.max()])
    knots = np.unique(np.append(given, [everything.min(), everything.max()]))
    return knots, degree if len(knots) > 1 else 0


def _lists(knots: Any, columns: int) -> list[Floats]:
    """The given knots of each column."""
    try:
        nested = any(np.ndim(item) for item in knots)
        lists = [np.asarray(own, np.float64) for own in (knots if nested else [knots] * columns)]
    except (TypeError, ValueError):
        lists = []
    if len(lists) != columns or not all(own.ndim == 1 and np.isfinite(own).all() for own in lists):
        raise InputError(
            f"knots must be a list of finite numbers, or one such list for each of the {columns} "
            f"columns, not {knots!r}. To give their number, use n_knots."
        )
    return lists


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
