"""AutoRegressor: `foldfit.fit` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from foldfit.blocks.rows import Floats, check_finite
from foldfit.errors import InputError
from foldfit.estimators.base import check_weights
from foldfit.model import fit
from foldfit.tables.frames import as_polars
from foldfit.tables.header import column_names


class AutoRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`foldfit.fit` as a scikit-learn estimator: it chooses, tests and fits a model of a table.

    X may be a data frame with text, dates and missing cells. An array's columns are x1, x2, ...
    The parameters are the options of `foldfit.fit`, and None leaves one to it.

    Parameters
    ----------
    use, drop, categorical, text, hold : list of str, optional
        The only columns to use, or those to leave out, take as labels, split into words, or keep
        from trending.
    weights, group, time, exposure : str, optional
        The column of X that has this role.
    loss : str, optional
        As for `LinearRegressor`.
    models : list of str, optional
        The methods to try, such as ["spline", "knn"].
    degree, k, bandwidth, alpha, penalty, l1_ratio, interactions, knots, width, smoothing : optional
        A setting of a method, which is then not searched.
    target_transform : str, optional
        The scale on which the flexible methods model the target.
    folds, seed, threads : int, optional
    decimal, dates, missing : optional
        How cells of text spell numbers, dates and blanks.

    Attributes
    ----------
    model_ : Model
        With its `summary`, `report` and `save`.

    Examples
    --------
    >>> import polars as pl
    >>> from foldfit import AutoRegressor
    >>> X = pl.DataFrame({"area": [40, 41, 55, 70, 90] * 6, "garden": ["yes", "no", "no"] * 10})
    >>> y = 3 * X["area"] + pl.Series([50, 0, 0] * 10)
    >>> AutoRegressor(models=["linear"]).fit(X, y).predict(X.head(2)).round()
    array([170., 123.])
    """

    def __init__(
        self,
        *,
        use: Any = None,
        drop: Any = None,
        categorical: Any = None,
        text: Any = None,
        weights: str | None = None,
        group: str | None = None,
        time: str | None = None,
        loss: str | None = None,
        exposure: str | None = None,
        models: Any = None,
        degree: int | None = None,
        k: int | None = None,
        bandwidth: float | None = None,
        alpha: float | None = None,
        penalty: float | None = None,
        l1_ratio: float | None = None,
        interactions: bool | None = None,
        knots: int | None = None,
        width: float | None = None,
        smoothing: float | None = None,
        target_transform: str | None = None,
        hold: Any = None,
        folds: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: Any = None,
    ) -> None:
        for name, value in list(locals().items()):
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, *, reset: bool) -> pl.DataFrame:
        if not hasattr(X, "columns"):
            X = check_array(X, dtype=None, ensure_all_finite="allow-nan", estimator=self)
        named = hasattr(X, "columns") and hasattr(self, "feature_names_in_")
        if reset or not named:  # named columns are matched by name, in any order
            validate_data(self, X, reset=reset, skip_check_array=True)
        frame = as_polars(X)
        if not hasattr(self, "feature_names_in_"):  # labels such as 0 and 1 are no names
            frame.columns = column_names([""] * frame.width, frame.width)
        elif not (reset or named):
            frame.columns = self._names
        return frame

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose, test and fit a model, and return the estimator.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            In place of a `weights` column.
        """
        if y is None:
            raise InputError("AutoRegressor requires y to be passed, but the target y is None.")
        frame, options = self._frame(X, reset=True), self.get_params()
        self._names = frame.columns
        target = column_or_1d(
            check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), warn=True
        )
        check_finite(target, "y")
        if len(target) != frame.height:
            raise InputError(f"X has {frame.height} rows, but y has {len(target)}.")
        extra = {_unused(str(getattr(y, "name", None) or "target"), frame): target}
        if (weights := check_weights(sample_weight, len(target))) is not None:
            options["weights"] = _unused("sample_weight", frame)
            extra[options["weights"]] = weights
        frame = frame.with_columns(pl.Series(name, values) for name, values in extra.items())
        self.model_ = fit(frame, next(iter(extra)), **options)
        return self

    def _read(self, X: Any) -> tuple[pl.DataFrame, dict[str, Any]]:
        check_is_fitted(self, "model_")
        given = {"decimal": self.decimal, "dates": self.dates}
        return self._frame(X, reset=False), {name: own for name, own in given.items() if own}

    def predict(self, X: Any) -> Floats:
        """A value for each row of X. A frame's columns are matched by name."""
        frame, reading = self._read(X)
        return self.model_.predict(frame, **reading)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """(lower, upper) for each row of X, between which about `level` of new targets fall."""
        frame, reading = self._read(X)
        return self.model_.predict_interval(frame, level, **reading)


def _unused(name: str, frame: pl.DataFrame) -> str:
    while name.casefold() in map(str.casefold, frame.columns):
        name += "'"
    return name
