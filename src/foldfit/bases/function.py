"""A user's function of X as a basis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.bases.basis import Basis, PlainTerms, Terms, as_float64, check_term_count
from foldfit.blocks.rows import Floats, Matrix, check_finite
from foldfit.errors import InputError


def as_basis(basis: Any) -> Basis:
    """A basis from what `LinearRegressor` accepts: None, a `Basis`, or a function."""
    if basis is None:
        return Plain()
    if isinstance(basis, Basis):
        return basis
    if callable(basis) and not isinstance(basis, type):
        return Function(basis)
    raise InputError(f"basis must be None, a function or a basis like Polynomial(), not {basis!r}.")


@dataclass
class Plain(Basis):
    learns = False

    def learn(self, x: Matrix, *, through_origin: bool = False) -> Terms:
        return PlainTerms(x.shape[1])


def _apply(function: Callable[[Floats], Any], x: Matrix) -> Floats:
    terms = as_float64(np.asarray(function(np.array(as_float64(x)))))
    if terms.ndim not in (1, 2) or len(terms) != x.shape[0]:
        raise InputError(
            f"The basis function returned shape {terms.shape} for {x.shape[0]} rows. "
            "It must return one row of terms for each row."
        )
    check_finite(terms, "A block of the basis function's result")
    return terms if terms.ndim == 2 else terms[:, None]


@dataclass
class Function(Basis):
    function: Callable[[Floats], Any]
    learns = False

    def learn(self, x: Matrix, *, through_origin: bool = False) -> Terms:
        terms = _apply(self.function, x[:16])
        check_term_count(self.function, terms.shape[1])
        half = _apply(self.function, x[: (len(terms) + 1) // 2])
        if half.shape[1] != terms.shape[1] or not np.allclose(half, terms[: len(half)]):
            raise InputError(
                "The basis function's terms for a row depend on the other rows. It is called on "
                "blocks of rows, so put centring or scaling in a Pipeline step instead."
            )
        return FunctionTerms(self.function, terms.shape[1])


@dataclass(frozen=True)
class FunctionTerms(Terms):
    function: Callable[[Floats], Any]
    width: int

    @property
    def count(self) -> int:
        return self.width

    def expand(self, x: Matrix) -> Floats:
        return _apply(self.function, x)

    def names(self, columns: Sequence[str]) -> list[str]:
        return [f"f{index + 1}" for index in range(self.width)]
