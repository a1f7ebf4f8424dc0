"""What every basis provides. A `Basis` is settings; its `Terms` are what it learned from X."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldfit.blocks.doubled import Doubled
from foldfit.blocks.rows import Floats, Matrix, dense
from foldfit.errors import InputError, suggestion

MOST_TERMS = 10_000  # their cross-products take 800 MB


class Terms(ABC):
    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def expand(self, x: Matrix) -> Floats:
        """The terms of a block of rows: rows x terms."""

    @abstractmethod
    def names(self, columns: Sequence[str]) -> list[str]: ...

    @property
    def magnitude(self) -> Floats | float:
        """The size of the numbers that a term is worked out from, which sets its rounding."""
        return 0.0

    @property
    def are_columns(self) -> bool:
        """Whether the terms of training rows are simply their leading columns."""
        return False

    def penalty(self, spread: Floats) -> Floats:
        """Each coefficient's factor within the penalty, given the terms' spread."""
        return spread

    def expand_exactly(self, x: Matrix) -> Doubled:
        """The terms without the rounding of `expand`, where that can be had."""
        return Doubled.of(self.expand(x))

    def readable(self, coefficients: Doubled) -> Floats:
        """Restate (constant + terms) x anything coefficients for the terms that `names` names."""
        return coefficients.high

    def readable_quickly(self, coefficients: Floats) -> Floats:
        """`readable` in plain float64, for matrices too large to restate exactly."""
        return coefficients


@dataclass
class Basis(ABC):
    """Has scikit-learn's parameter protocol, without the cost of importing scikit-learn."""

    @property
    def learns(self) -> bool:
        """Whether other rows would give other terms."""
        return True

    @abstractmethod
    def learn(self, x: Matrix, *, through_origin: bool = False) -> Terms:
        """The terms that suit the rows `x`. `through_origin` is for a model with no intercept."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **settings: Any) -> Self:
        """Change some settings in place, and return the basis."""
        for name, value in settings.items():
            if name not in self.get_params():
                hint = suggestion(name, self.get_params())
                raise InputError(f"{type(self).__name__} has no setting {name!r}. {hint}")
            setattr(self, name, value)
        return self


@dataclass(frozen=True)
class PlainTerms(Terms):
    """The columns themselves."""

    columns: int

    @property
    def count(self) -> int:
        return self.columns

    @property
    def are_columns(self) -> bool:
        return True

    def expand(self, x: Matrix) -> Floats:
        return dense(x)

    def penalty(self, spread: Floats) -> Floats:
        return np.ones(self.columns)

    def names(self, columns: Sequence[str]) -> list[str]:
        return list(columns)


def check_term_count(basis: object, count: int) -> None:
    if count > MOST_TERMS:
        raise InputError(
            f"{basis} would make {count:,} terms, and the limit is {MOST_TERMS:,}. "
            "Use a smaller basis or fewer columns."
        )


def as_float64(x: Matrix) -> Floats:
    return np.asarray(dense(x), np.float64)


def per_column(name: str, value: Any, columns: int) -> Floats:
    """A positive setting given as one number, or as one for each column."""
    amounts = np.asarray(value)
    if amounts.dtype.kind not in "fiu" or not np.all((amounts > 0) & np.isfinite(amounts)):
        raise InputError(f"{name} must be positive and finite, not {value!r}.")
    if amounts.shape not in ((), (1,), (columns,)):
        raise InputError(
            f"{name} has {amounts.size} values for {columns} columns. Give one, or one per column."
        )
    return np.full(columns, amounts, np.float64)
