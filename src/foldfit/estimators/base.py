"""What the regressors share: checking input once, and offering paths to the search."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, validate_data

from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Matrix, Rows, SeparateColumns, check_finite, is_sparse
from foldfit.errors import InputError

_MANY_ROWS, _MOST_COLUMNS = 50_000, 2000  # of a frame whose columns are read where they lie


class Offer(NamedTuple):
    """A path that answers some of the settings that it was asked about."""

    path: Path
    places: dict[int, int]  # a setting's number -> its place on the path


def _is_clean(array: Any, dimensions: tuple[int, ...]) -> bool:
    floats = type(array) is np.ndarray and array.dtype in (np.float64, np.float32)
    return bool(floats and array.ndim in dimensions and array.size and array.flags.aligned)


def _is_clean_csr(X: Any) -> bool:
    return (
        is_sparse(X)
        and getattr(X, "format", "") == "csr"
        and X.ndim == 2
        and _is_clean(X.data, (1,))
    )


def check_weights(sample_weight: Any, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    weights = np.full(rows, weights) if weights.ndim == 0 else np.ascontiguousarray(weights)
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {rows} rows.")
    check_finite(weights, "sample_weight")
    if weights.min() < 0:
        row = int(weights.argmin())
        raise InputError(f"sample_weight is negative ({weights[row]:g}) at row {row}.")
    if not weights.any():
        raise InputError("Every sample_weight is zero: at least one must be positive.")
    return weights


class Regressor(RegressorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    _path_settings: ClassVar[tuple[str, ...]]
    _takes_sparse: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _reads_blocks(self) -> bool:
        """Whether X is only ever read a block of rows at a time, and checked on the way."""
        return False

    def _matrix(self, X: Any, *, reset: bool) -> Matrix:
        """scikit-learn's validation takes longer than a small fit, so clean arrays skip it."""
        unnamed = not hasattr(self, "feature_names_in_")
        clean = _is_clean(X, (2,)) or (self._takes_sparse and _is_clean_csr(X))
        if unnamed and clean and (reset or X.shape[1] == self.n_features_in_):
            self.n_features_in_: int = X.shape[1]
            return X if self._reads_blocks() else _finite(X)
        try:
            if self._reads_blocks() and (columns := _separate_columns(X)):
                validate_data(self, X, reset=reset, skip_check_array=True)
                return columns
            if (
                hasattr(X, "iloc")
                and not hasattr(X, "sparse")
                and _is_clean(values := X.to_numpy(), (2,))
            ):
                validate_data(self, X, reset=reset, skip_check_array=True)
                return values if self._reads_blocks() else _finite(values)
            matrix = validate_data(
                self,
                X,
                reset=reset,
                accept_sparse=self._takes_sparse and "csr",
                dtype=(np.float64, np.float32),
                ensure_all_finite=False,
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        return matrix if self._reads_blocks() else _finite(matrix)

    def _all_rows(self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True) -> Rows:
        """Checked rows, among which some may have no weight."""
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        x = self._matrix(X, reset=reset)
        y = y.to_numpy() if hasattr(y, "iloc") and getattr(y, "dtype", None) == np.float64 else y
        if not _is_clean(y, (1, 2)):
            try:
                y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
            except ValueError as error:
                raise InputError(str(error)) from None
        if len(y) != x.shape[0]:
            raise InputError(
                f"X and y have inconsistent numbers of samples: {x.shape[0]} and {len(y)} rows."
            )
        check_finite(y, "y")
        if reset:
            self._one_target = y.ndim == 1
        targets = np.ascontiguousarray(y, np.float64).reshape(len(y), -1)
        return Rows(x, targets, check_weights(sample_weight, len(y)))

    def _shaped(self, by_target: Floats) -> Floats:
        return by_target[..., 0] if self._one_target else by_target

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _queries(self, X: Any) -> Matrix:
        self._check_fitted()
        return self._matrix(X, reset=False)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows, and return the estimator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers. `LinearRegressor` also takes a sparse matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies a row's loss or vote. Rows of weight 0 count as absent.
        """
        return self._fit(X, y, sample_weight, None)

    def _fit(self, X: Any, y: Any, sample_weight: Any, searched: Path | None) -> Self:
        self.__dict__.pop("_fitted", None)
        self._fit_rows(self._all_rows(X, y, sample_weight), searched)
        return self

    @abstractmethod
    def _fit_rows(self, rows: Rows, searched: Path | None) -> None:
        """Set `_fitted`. `searched` is a path that has seen these same rows."""

    @abstractmethod
    def _offers(self, rows: Rows, settings: list[dict[str, Any]], fewest: int) -> list[Offer]:
        """Paths for changes of `_path_settings`, when no training set has under `fewest` rows."""


def _finite(x: Matrix) -> Matrix:
    check_finite(x, "X")
    return x


def _separate_columns(X: Any) -> SeparateColumns | None:
    """A large data frame's columns, if making one array of them would take a copy."""
    if not hasattr(X, "columns") or X.shape[0] < _MANY_ROWS or not 0 < X.shape[1] <= _MOST_COLUMNS:
        return None
    if hasattr(X, "iloc") and np.may_share_memory(X.iloc[:2].to_numpy(), X.iloc[:2, 0].to_numpy()):
        return None
    columns = [np.asarray(X[name]) for name in X.columns if isinstance(name, str | int)]
    numbers = all(column.ndim == 1 and column.dtype.kind in "fiub" for column in columns)
    return SeparateColumns(columns) if numbers and len(columns) == X.shape[1] else None


def weighted(rows: Rows) -> Rows:
    """Only the rows of positive weight."""
    if rows.weights is None or rows.weights.all():
        return rows
    check_finite(rows.x, "X")
    return rows.take(rows.weights > 0)


def owned(rows: Rows) -> Rows:
    """A float64 copy for a model to keep, safe from later changes to the user's arrays."""
    weights = None if rows.weights is None else rows.weights.copy()
    return Rows(np.array(rows.x, np.float64, order="C"), rows.y.copy(), weights)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
