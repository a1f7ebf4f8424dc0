"""Learning curves and the bias-variance split, for any scikit-learn regressor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, indexable

from foldfit.blocks.copies import copy_groups
from foldfit.blocks.rows import Floats, Indices, check_finite
from foldfit.errors import InputError, check_amount, check_count
from foldfit.estimators.search import make_splits
from foldfit.selection import curves


def _learner(estimator: Any, X: Any) -> curves.Learner:
    def learn(train: Indices, y: Floats, test: Indices) -> Floats:
        model = clone(estimator).fit(_safe_indexing(X, train), y)
        return np.ravel(model.predict(_safe_indexing(X, test)))

    return learn


def _target(X: Any, y: Any) -> Floats:
    values = np.asarray(indexable(X, y)[1], np.float64)
    if values.size != len(values):
        raise InputError("y must be a single target.")
    check_finite(values, "y")
    return values.ravel()


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    train_sizes: Any = (0.1, 0.25, 0.5, 0.75, 1.0),
    cv: Any = 5,
    groups: Any = None,
    random_state: int = 0,
) -> dict[str, Any]:
    """Training and validation errors as training rows are added.

    Parameters
    ----------
    estimator : regressor
    X, y
        As the estimator takes them, with one target.
    train_sizes : array-like, default=(0.1, 0.25, 0.5, 0.75, 1.0)
        Numbers of rows, or floats for shares of a fold's training rows.
    cv, groups
        As for `SearchCV`, but with 5 folds by default.
    random_state : int, default=0
        Seeds the order in which rows are added.

    Returns
    -------
    dict of ndarray
        `train_sizes`, `train_rmse` and `validation_rmse`.

    Examples
    --------
    >>> import numpy as np
    >>> from foldfit import KNNRegressor, learning_curve
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> curve = learning_curve(KNNRegressor(), X, np.sin(X[:, 0]), train_sizes=[20, 80])
    >>> curve["validation_rmse"].round(1)
    array([0.2, 0.1])
    """
    target = _target(X, y)
    splits = make_splits(len(target) if cv == "loo" else cv, X, target, groups)
    assert splits is not None
    most, asked = min(len(splits[n].train) for n in range(len(splits))), np.asarray(train_sizes)
    sizes = np.unique(np.ceil(asked * most) if asked.dtype.kind == "f" else asked).astype(int)
    if not len(sizes) or sizes[0] < 1 or sizes[-1] > most:
        raise InputError(f"train_sizes must be shares up to 1.0, or numbers of rows up to {most}.")
    random = np.random.default_rng(random_state)
    return curves.errors_by_size(_learner(estimator, X), target, splits, sizes.tolist(), random)


def bias_variance(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    true_function: Callable[[Any], Any] | None = None,
    noise_sd: float | None = None,
    n_rounds: int = 200,
    random_state: int = 0,
) -> dict[str, float]:
    """Split a regressor's mean squared error into its parts, by refitting it many times.

    Parameters
    ----------
    estimator : regressor
    X, y
        As the estimator takes them, with one target. `true_function` and `noise_sd` can replace y.
    true_function : function of X, optional
        With it, the refits are to its values plus fresh noise. Without it, they are to 40% of the
        rows, and bias cannot be told from noise.
    noise_sd : float, optional
        By default, that of y about `true_function`.
    n_rounds : int, default=200
    random_state : int, default=0

    Returns
    -------
    dict of float
        `variance` and `total`, with `bias_squared` and `noise` or else `bias_squared_plus_noise`.

    References
    ----------
    Geman, Bienenstock and Doursat (1992), Neural networks and the bias/variance dilemma.

    Examples
    --------
    >>> import numpy as np
    >>> from foldfit import KNNRegressor, bias_variance
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> parts = bias_variance(KNNRegressor(5), X, true_function=np.sin, noise_sd=1.0)
    >>> round(parts["variance"], 1)  # the noise's, over k
    0.2
    """
    rounds, learn = check_count("n_rounds", n_rounds, least=2), _learner(estimator, X)
    random = np.random.default_rng(random_state)
    if y is None and (true_function is None or noise_sd is None):
        raise InputError("bias_variance needs y, or both true_function and noise_sd.")
    if true_function is not None:
        truth = _target(X, true_function(X))
        if noise_sd is None:
            noise_sd = float(np.sqrt(np.mean((_target(X, y) - truth) ** 2)))
        noise = check_amount("noise_sd", noise_sd, zero=True)
        return curves.known_truth(learn, truth, noise, rounds, random)
    target, values = _target(X, y), np.asarray(X)
    numbers = values.ndim == 2 and values.dtype.kind in "fiub"
    units = copy_groups(values, target[:, None])[0] if numbers else np.arange(len(target))
    if units.max() < 4:
        raise InputError("bias_variance needs at least 5 different rows.")
    return curves.unknown_truth(learn, target, units, rounds, random)
