"""Polynomials: fitted as Legendre products, reported as plain powers."""

import decimal
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.bases.basis import Basis, Terms, as_float64, check_term_count
from foldfit.blocks.doubled import Doubled
from foldfit.blocks.rows import Floats, Matrix, dense
from foldfit.errors import check_count

Powers = tuple[tuple[int, int], ...]  # (column, power) pairs, by rising column

_DIGITS = decimal.Context(prec=80)


@dataclass
class Polynomial(Basis):
    """Powers and products of the columns, as a basis for `LinearRegressor`.

    They are fitted as Legendre polynomials, which keeps every digit, and reported as plain powers
    in the order of scikit-learn's `PolynomialFeatures`.

    Parameters
    ----------
    degree : int, default=2
        The highest total power of a term.
    interactions : bool, default=True
        Whether a term may multiply different columns.

    Examples
    --------
    >>> from foldfit import LinearRegressor, Polynomial
    >>> model = LinearRegressor(Polynomial(2)).fit([[0], [1], [2], [3]], [1, 6, 17, 34])
    >>> model.terms_, model.coef_.round(6)
    (['x1', 'x1^2'], array([2., 3.]))
    """

    degree: int = 2
    interactions: bool = True

    def learn(self, x: Matrix, *, through_origin: bool = False) -> "PolynomialTerms":
        degree = check_count("degree", self.degree, least=0)
        check_term_count(self, term_count(x.shape[1], degree, self.interactions))
        low, high = (as_float64(dense(end)).ravel() for end in (x.min(axis=0), x.max(axis=0)))
        stretch = 2 / np.where(high > low, high - low, 2.0)
        return PolynomialTerms(
            (low + high) / 2, stretch, degree, bool(self.interactions), through_origin
        )


def term_count(columns: int, degree: int, interactions: bool) -> int:
    return math.comb(columns + degree, degree) - 1 if interactions else columns * degree


def _recurrence(power: int) -> tuple[float, float]:
    """(a, b) in P[power] = a u P[power - 1] - b P[power - 2]."""
    return (2 * power - 1) / power, (power - 1) / power


@dataclass(frozen=True)
class PolynomialTerms(Terms):
    """Products of Legendre polynomials in u = (x - centre) * stretch, which spans -1 to 1.

    Terms come by rising degree, so a lower degree is a leading block of a higher one. Through
    the origin, each term's first factor P[n](u) is replaced by x P[n - 1](u).
    """

    centre: Floats
    stretch: Floats
    degree: int
    interactions: bool
    through_origin: bool

    @property
    def count(self) -> int:
        return term_count(len(self.centre), self.degree, self.interactions)

    @cached_property
    def magnitude(self) -> Floats | float:
        if self.through_origin:
            return 0.0
        sizes = (1 + np.abs(self.centre * self.stretch)).tolist()
        return np.array([sum(sizes[c] * power for c, power in term) for term in self._powers])

    def up_to(self, degree: int) -> "PolynomialTerms":
        return replace(self, degree=degree)

    def in_terms_of(self, other: "PolynomialTerms") -> Floats:
        """T such that these terms are [1, the other's] @ T. Neither goes through the origin."""
        size, columns = self.degree + 1, len(self.centre)
        slopes, shifts = self.stretch / other.stretch, (other.centre - self.centre) * self.stretch
        powers = np.zeros((self.count + 1, columns), np.intp)
        for term, factors in enumerate(self._powers, 1):
            for column, power in factors:
                powers[term, column] = power
        # Multiplying by the other's u, as a matrix on Legendre coefficients.
        orders = np.arange(1, size)
        times = np.diag(orders / (2 * orders - 1), -1) + np.diag(orders / (2 * orders + 1), 1)
        change = np.ones((self.count + 1, self.count))
        for own, slope, shift in zip(powers.T, slopes, shifts, strict=True):
            table = np.eye(size)
            for power in range(1, size if (slope, shift) != (1, 0) else 0):
                (a, b), last = _recurrence(power), table[power - 1]
                table[power] = a * (slope * times @ last + shift * last) - b * table[power - 2]
            change *= table.T[np.ix_(own, own[1:])]
        return change

    @cached_property
    def _powers(self) -> list[Powers]:
        columns, degrees = range(len(self.centre)), range(1, self.degree + 1)
        if not self.interactions:
            return [((column, degree),) for degree in degrees for column in columns]
        return [
            tuple(Counter(factors).items())
            for degree in degrees
            for factors in itertools.combinations_with_replacement(columns, degree)
        ]

    def _products(self, x: Any) -> list[Any]:
        """The terms of columns x rows `x`, in the arithmetic of `x`: float64 or `Doubled`."""
        u = (x - self.centre[:, None]) * self.stretch[:, None]
        legendre: list[Any] = [1.0, u]
        for power in range(2, self.degree + 1):
            a, b = _recurrence(power)
            legendre.append(u * legendre[-1] * a - legendre[-2] * b)
        leading = legendre
        if self.through_origin:
            leading = [1.0, *(x * factor for factor in legendre[:-1])]
        terms: dict[Powers, Any] = {}
        for powers in self._powers:
            others, (column, power) = powers[:-1], powers[-1]
            terms[powers] = (
                terms[others] * legendre[power][column] if others else leading[power][column]
            )
        return list(terms.values())

    def expand(self, x: Matrix) -> Floats:
        terms = self._products(np.ascontiguousarray(as_float64(x).T))
        return np.array(terms).reshape(self.count, x.shape[0]).T

    def expand_exactly(self, x: Matrix) -> Doubled:
        terms = self._products(Doubled.of(np.ascontiguousarray(as_float64(x).T)))
        shape = self.count, x.shape[0]
        high, low = np.array([t.high for t in terms]), np.array([t.low for t in terms])
        return Doubled(high.reshape(shape).T, low.reshape(shape).T)

    def names(self, columns: Sequence[str]) -> list[str]:
        return [
            "*".join(columns[column] + f"^{power}" * (power > 1) for column, power in powers)
            for powers in self._powers
        ]

    def _in_powers(self, column: int) -> list[list[Decimal]]:
        """For each Legendre polynomial of a column, its coefficients on 1, x, x^2, ..."""
        slope = Decimal(self.stretch[column])
        shift = -slope * Decimal(self.centre[column])
        zero = Decimal(0)
        table = [[Decimal(1)], [shift, slope]]
        for power in range(2, self.degree + 1):
            a, b = map(Decimal, _recurrence(power))
            aligned = zip(
                [*table[-1], zero], [zero, *table[-1]], [*table[-2], zero, zero], strict=True
            )
            table.append([a * (shift * same + slope * up) - b * old for same, up, old in aligned])
        return table

    @cached_property
    def _restatement(self) -> list[tuple[int, int, Decimal]]:
        """(plain power, stable term, share) entries. Index 0 is the constant on both sides."""
        place = {powers: index for index, powers in enumerate([(), *self._powers])}
        entries = []
        with decimal.localcontext(_DIGITS):
            tables = [self._in_powers(column) for column in range(len(self.centre))]
            for powers, term in place.items():
                factors = [tables[column][power] for column, power in powers]
                if self.through_origin and powers:
                    factors[0] = [Decimal(0), *tables[powers[0][0]][powers[0][1] - 1]]
                for parts in itertools.product(*map(enumerate, factors)):
                    plain = tuple((c, p) for (c, _), (p, _) in zip(powers, parts, strict=True) if p)
                    share = math.prod((value for _, value in parts), start=Decimal(1))
                    entries.append((place[plain], term, share))
        return entries

    def readable(self, coefficients: Doubled) -> Floats:
        # Far from zero the shares are huge and cancel, so this needs far more than 16 digits.
        as_decimal: Any = np.frompyfunc(Decimal, 1, 1)
        with decimal.localcontext(_DIGITS):
            stable: Any = as_decimal(coefficients.high) + as_decimal(coefficients.low)
            plain = np.zeros_like(stable)
            for power, term, share in self._restatement:
                plain[power] += stable[term] * share
        return np.asarray(plain, np.float64)

    def readable_quickly(self, coefficients: Floats) -> Floats:
        plain = np.zeros_like(coefficients)
        for power, term, share in self._restatement:
            plain[power] += coefficients[term] * float(share)
        return plain
