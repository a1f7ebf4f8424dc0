"""Predict a number from a table, with an error that holds on new data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldfit.errors import FoldfitWarning, InputError

if TYPE_CHECKING:
    from foldfit.bases import Fourier, Polynomial, RadialBasis, Spline
    from foldfit.estimators.auto import AutoRegressor
    from foldfit.estimators.curves import bias_variance, learning_curve
    from foldfit.estimators.gaussian_process import GaussianProcessRegressor
    from foldfit.estimators.kernel import KernelRegressor
    from foldfit.estimators.knn import KNNRegressor
    from foldfit.estimators.linear import LinearRegressor
    from foldfit.estimators.search import SearchCV
    from foldfit.model import Model, anova, fit, load, read_table, study

__all__ = [
    "AutoRegressor",
    "FoldfitWarning",
    "Fourier",
    "GaussianProcessRegressor",
    "InputError",
    "KNNRegressor",
    "KernelRegressor",
    "LinearRegressor",
    "Model",
    "Polynomial",
    "RadialBasis",
    "SearchCV",
    "Spline",
    "anova",
    "bias_variance",
    "fit",
    "learning_curve",
    "load",
    "read_table",
    "study",
]

# Names load on first use, so that the command line never pays for importing scikit-learn.
_HOMES = {
    "bases": ("Fourier", "Polynomial", "RadialBasis", "Spline"),
    "estimators.auto": ("AutoRegressor",),
    "estimators.curves": ("bias_variance", "learning_curve"),
    "estimators.gaussian_process": ("GaussianProcessRegressor",),
    "estimators.kernel": ("KernelRegressor",),
    "estimators.knn": ("KNNRegressor",),
    "estimators.linear": ("LinearRegressor",),
    "estimators.search": ("SearchCV",),
    "model": ("Model", "anova", "fit", "load", "read_table", "study"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("foldfit")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"foldfit.{home}"), name))
    raise AttributeError(f"module 'foldfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
