"""Clean training rows, and the ways to split them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldfit.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Matrix = Any  # rows x columns: float32 or float64 in any layout, CSR, or SeparateColumns

# Sums of squares of anything beyond these could overflow, or vanish.
LARGEST_VALUE, SMALLEST_RANGE = 1e100, 1e-100
_FEW_FOLDS = 6  # for which a scan for each is quicker than a sort


@dataclass(frozen=True)
class Rows:
    x: Matrix
    y: Floats  # rows x targets
    weights: Floats | None = None  # all positive
    clusters: NDArray[np.uint64] | None = None  # equal for rows that may err together

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: Indices | Mask | slice) -> Self:
        rest: list[Any] = [
            None if own is None else own[index] for own in (self.weights, self.clusters)
        ]
        if (
            isinstance(index, np.ndarray)
            and index.dtype != bool
            and isinstance(self.x, np.ndarray)
            and self.x.flags.c_contiguous
        ):
            # Several times faster than indexing, for short rows.
            return type(self)(self.x.take(index, axis=0), self.y.take(index, axis=0), *rest)
        return type(self)(self.x[index], self.y[index], *rest)

    @property
    def all_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights


@dataclass(frozen=True)
class Split:
    train: Indices
    test: Indices


class Folds:
    """A partition of the rows: each fold is tested once, against all the others."""

    def __init__(self, labels: NDArray[Any], count: int) -> None:
        self.labels = labels.astype(np.min_scalar_type(count))  # small integers sort by radix
        self.count = count

    @cached_property
    def tests(self) -> list[Indices]:
        if self.count <= _FEW_FOLDS:
            return [np.flatnonzero(self.labels == fold) for fold in range(self.count)]
        ends = np.cumsum(np.bincount(self.labels, minlength=self.count))
        return np.split(np.argsort(self.labels, kind="stable"), ends[:-1])

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, fold: int) -> Split:
        test = self.tests[fold]
        return Split(np.flatnonzero(self.labels != fold), test)


Splits = Folds | list[Split]


def tested_rows(splits: Splits) -> list[Indices]:
    return splits.tests if isinstance(splits, Folds) else [split.test for split in splits]


class SeparateColumns:
    """A data frame's columns as a matrix whose rows are gathered only when they are sliced."""

    def __init__(self, columns: list[NDArray[Any]]) -> None:
        self.columns, self.shape = columns, (len(columns[0]), len(columns))

    def __getitem__(self, rows: Any) -> Floats:
        parts = [column[rows] for column in self.columns]
        return np.concatenate(parts, dtype=np.float64).reshape(len(parts), -1).T


def totals(labels: Indices, values: Floats | None = None, length: int = 0) -> Floats:
    """The sum of the values under each label, or their count."""
    return np.asarray(np.bincount(labels, values, length), np.float64)


def is_sparse(x: Matrix) -> bool:
    return hasattr(x, "nnz")


def dense(x: Matrix) -> NDArray[Any]:
    return np.asarray(x.toarray() if is_sparse(x) else x[:])


def check_ranges(x: Matrix, columns: Indices) -> None:
    """Refuse columns that vary, but by so little that they would pass for constant."""
    for column in columns if isinstance(x, np.ndarray) else []:
        if 0 < float(np.ptp(x[:, column])) < SMALLEST_RANGE:
            raise InputError(f"Column {column} varies by under {SMALLEST_RANGE:g}. Rescale it.")


def check_finite(values: Matrix, name: str) -> None:
    """Refuse NaN, infinity and numbers too large to square, naming the first."""
    stored = values.data if is_sparse(values) else dense(values)
    if not stored.size or max(-float(stored.min()), float(stored.max())) <= LARGEST_VALUE:
        return
    first = int(np.argmin(np.abs(stored, dtype=np.float64) <= LARGEST_VALUE))
    value = stored.flat[first]
    if not is_sparse(values):
        place = np.unravel_index(first, values.shape)
    else:
        place = tuple(axis[first] for axis in values.tocoo().coords)
    what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
    column = f", column {place[1]}" if len(place) > 1 and values.shape[1] > 1 else ""
    raise InputError(
        f"{name} contains {what} at row {place[0]}{column}. Values must be finite and at most "
        f"{LARGEST_VALUE:g} in size: fill in or drop that row."
    )
