"""LinearRegressor: any loss and penalty on any basis."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from foldfit.bases import Polynomial, Terms, as_basis
from foldfit.bases.basis import MOST_TERMS, check_term_count
from foldfit.bases.polynomial import term_count
from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Rows, check_finite, is_sparse
from foldfit.blocks.threads import one_blas_thread
from foldfit.errors import (
    InputError,
    check_amount,
    check_choice,
    check_count,
    check_level,
    listing,
    warn,
)
from foldfit.estimators.base import Offer, Regressor, is_auto, weighted
from foldfit.estimators.summary import RegressionSummary
from foldfit.linear import sparse
from foldfit.linear.descent import Descent, fit_descent
from foldfit.linear.direct import fit_decomposed, fit_direct, fit_more
from foldfit.linear.fit import LinearFit, LossFit
from foldfit.linear.lasso import Lasso, LassoPath
from foldfit.linear.leave_out import choose_penalty
from foldfit.linear.loss_path import LossPath
from foldfit.linear.paths import LinearPath
from foldfit.linear.relearned import RelearnedPath
from foldfit.linear.reweighted import fit_each_target
from foldfit.linear.tuning import cross_validated_penalty
from foldfit.losses import Loss, Pinball, parse_loss

# BLAS's threads slow small decompositions, and by a hundred times on a busy machine.
_ONE_THREAD_TERMS = range(33, 400)


class _Unavailable(InputError, AttributeError):
    """An AttributeError too, as scikit-learn asks `hasattr` whether a method applies."""


class _RidgeOnly:
    """A method that is absent under any other loss or penalty."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, model: "LinearRegressor | None", owner: type) -> Any:
        if model is not None:
            try:
                model._check_ridge(
                    self.method.__name__, "Use fit, or foldfit.fit for a large file."
                )
            except InputError as error:
                raise _Unavailable(str(error)) from None
        return self.method.__get__(model, owner)


class LinearRegressor(Regressor):
    """A linear model under any loss and penalty, on the columns or on a basis of them.

    It minimises `sum(w * loss) + alpha * ((1 - l1_ratio) * sum(coef**2) + l1_ratio * sum(|coef|))`.

    Parameters
    ----------
    basis : Polynomial, Spline, RadialBasis, Fourier or function of X, optional
        With one, the penalty falls on its stable terms, scaled to unit variance.
    alpha : float or "auto", default=0.0
        The penalty. "auto" chooses it by leave-one-out for ridge, and otherwise by folds.
    fit_intercept : bool, default=True
        The intercept is never penalised.
    solver : {"direct", "gd", "sgd"}, default="direct"
        Gradient descent, on all rows or on batches, is for teaching: it solves directly first.
    learning_rate : float or "auto", default="auto"
        A fixed step is on standardised columns and half the mean loss, from coefficients of zero.
    batch_size : int, default=32
        The rows in a step of "sgd".
    max_iter : int, default=2000
        Steps of "gd", or passes of "sgd" over the rows.
    tol : float, optional
        Where descent stops: for "gd" the predictions' error over the targets' spread (1e-6), for
        "sgd" the loss's relative excess (1e-3). With 0 it takes every step, even if they diverge.
    random_state : int, default=0
        Seeds the order of "sgd"'s rows.
    loss : str, default="squared"
        Or "absolute", "quantile:Q", "huber", "percent", or a deviance with a log link: "poisson",
        "gamma" or "tweedie:P". Then the terms add up to the prediction's logarithm.
    l1_ratio : float, default=0.0
        0 is ridge, 1 the lasso, and anything between them the elastic net.

    Attributes
    ----------
    terms_ : list of str
    coef_, coef_stderr_, coef_t_, coef_p_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The estimates and their classical errors and tests, which are NaN where they are not valid.
    intercept_, intercept_stderr_, residual_sd_ : float or ndarray of shape (n_targets,)
    alpha_ : float
        The penalty that was used.
    rank_ : int
        Of the terms, centred if there is an intercept.
    n_iter_ : int
    loss_history_ : ndarray
        Only after gradient descent.

    References
    ----------
    Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, chapter 3.
    McCullagh and Nelder (1989), Generalized Linear Models.

    Examples
    --------
    >>> from foldfit import LinearRegressor
    >>> model = LinearRegressor().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8])
    >>> model.coef_.round(2), model.coef_stderr_.round(2), model.predict([[5]]).round(2)
    (array([1.94]), array([0.09]), array([10.85]))
    """

    _path_settings = ("alpha", "basis__degree")
    _takes_sparse = True

    def __init__(
        self,
        basis: Any = None,
        alpha: float | str = 0.0,
        fit_intercept: bool = True,
        solver: str = "direct",
        learning_rate: float | str = "auto",
        batch_size: int = 32,
        max_iter: int = 2000,
        tol: float | None = None,
        random_state: Any = 0,
        loss: str = "squared",
        l1_ratio: float = 0.0,
    ) -> None:
        self.basis = basis
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.loss = loss
        self.l1_ratio = l1_ratio

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(InputError):  # which is for `fit` to raise
            tags.target_tags.positive_only = parse_loss(self.loss).log_link
        return tags

    def _objective(self) -> tuple[Loss, float]:
        if not (isinstance(self.l1_ratio, Real) and 0 <= float(self.l1_ratio) <= 1):
            raise InputError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio!r}.")
        return parse_loss(self.loss), float(self.l1_ratio)

    def _check_ridge(self, what: str, remedy: str) -> None:
        loss, l1_ratio = self._objective()
        if not loss.is_quadratic or l1_ratio:
            raise InputError(f"{what} works only with loss='squared' and l1_ratio=0. {remedy}")

    def _reads_blocks(self) -> bool:
        return self.basis is None and self.solver == "direct" and not is_auto(self.alpha)

    def _terms(self, rows: Rows) -> Terms:
        return as_basis(self.basis).learn(rows.x, through_origin=not self.fit_intercept)

    def _descent(self) -> Descent:
        automatic = is_auto(self.learning_rate)
        seed = self.random_state
        return Descent(
            stochastic=self.solver == "sgd",
            step=None if automatic else check_amount("learning_rate", self.learning_rate),
            batch_size=check_count("batch_size", self.batch_size),
            most_steps=check_count("max_iter", self.max_iter),
            tolerance=None if self.tol is None else check_amount("tol", self.tol, zero=True),
            random=np.random.default_rng(seed.randint(2**31) if hasattr(seed, "randint") else seed),
        )

    def _fit_rows(self, rows: Rows, searched: Path | None) -> None:
        check_choice("solver", self.solver, ("direct", "gd", "sgd"))
        if self.solver != "direct":
            self._check_ridge(f"solver={self.solver!r}", "Use solver='direct'.")
        (loss, l1_ratio), rows = self._objective(), weighted(rows)
        loss.check(rows.y, "y")
        terms = self._terms(rows)
        # Few rows are their own summary, but the interior-point method multiplies all terms.
        few = len(rows) * terms.count <= MOST_TERMS**2 and not isinstance(loss, Pinball)
        if not (loss.is_quadratic or few):
            check_term_count(f"The {loss.name} loss", terms.count)
        if self.solver != "direct" or (is_auto(self.alpha) and is_sparse(rows.x) and not l1_ratio):
            check_term_count("Gradient descent, or alpha='auto' on sparse X,", terms.count)
        with one_blas_thread() if terms.count in _ONE_THREAD_TERMS else nullcontext():
            self._keep(self._solve(rows, terms, searched))
        redundant = not self.alpha_ and len(rows) > terms.count and self._fitted[0].redundant
        if np.any(redundant):
            names = listing(np.array(self.terms_)[redundant])
            warn(
                f"The columns {names} are redundant: some are combinations of the others. "
                "Predictions are unaffected, but their coefficients are one choice among many."
            )

    def _solve(self, rows: Rows, terms: Terms, searched: Path | None) -> list[LinearFit]:
        """One fit of all the targets under the squared loss, and otherwise one of each."""
        intercept, summary, decomposed = bool(self.fit_intercept), None, None
        loss, l1_ratio = self._objective()
        if not is_auto(self.alpha):
            alpha = check_amount("alpha", self.alpha, zero=True)
        elif loss.is_quadratic and not l1_ratio:
            alpha, decomposed = choose_penalty(rows, terms, intercept=intercept)
        else:
            alpha = cross_validated_penalty(rows, terms, loss, l1_ratio, intercept=intercept)
        if not loss.is_quadratic:
            return fit_each_target(rows, terms, loss, alpha, l1_ratio=l1_ratio, intercept=intercept)
        if isinstance(searched, LinearPath | RelearnedPath) and searched.whole:
            summary = searched.whole.leading(terms.count)
        if alpha and l1_ratio:
            lasso = Lasso.of_rows(rows, terms, intercept=intercept, summary=summary)
            return [lasso.fit(alpha, l1_ratio)]
        if self.solver != "direct":
            return [fit_descent(rows, terms, alpha, self._descent(), intercept=intercept)]
        if decomposed:
            return [fit_decomposed(rows, *decomposed, alpha)]
        return [fit_direct(rows, terms, alpha, intercept=intercept, summary=summary)]

    def _keep(self, fits: list[LinearFit]) -> None:
        self._fitted, first = fits, fits[0]
        self.alpha_, self._searched = first.alpha, False  # until SearchCV says so
        self.n_iter_ = max(fit.steps for fit in fits)
        self.__dict__.pop("loss_history_", None)
        if first.loss_history:
            self.loss_history_ = np.array(first.loss_history)

    @_RidgeOnly
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the fit, exactly and whatever the solver. It takes what `fit` takes.

        It is for least squares and ridge with a fixed alpha. A basis keeps the knots or centres
        that its first call taught it.
        """
        if is_auto(self.alpha):
            raise InputError("partial_fit keeps no rows to choose alpha from: give it a number.")
        alpha, first = check_amount("alpha", self.alpha, zero=True), not hasattr(self, "_fitted")
        if not first and sample_weight is not None and not np.any(sample_weight):
            return self
        rows = weighted(self._all_rows(X, y, sample_weight, reset=first))
        terms = self._terms(rows) if first else self._fitted[0].formula.terms
        check_term_count("partial_fit", terms.count)
        earlier = None
        if not first:
            fit = self._fitted[0]
            if isinstance(fit, LossFit) or fit.equations is None:
                raise InputError(
                    "A large sparse fit, or one of another loss or penalty, cannot be continued: "
                    "start with partial_fit."
                )
            if rows.y.shape[1] != len(fit.formula.level):
                raise InputError("y has a different number of targets than in the earlier calls.")
            earlier = fit.equations.summary
        self._keep([fit_more(earlier, rows, terms, alpha, intercept=bool(self.fit_intercept))])
        return self

    def _linear(self, X: Any) -> Floats:
        x = self._queries(X)
        with np.errstate(invalid="ignore", over="ignore"):
            predictions = self._joined(lambda fit: fit.formula.predict(x))
        if not np.isfinite(predictions).all():
            check_finite(x, "X")
            raise InputError("A row of X is so far from the training rows that its terms overflow.")
        return self._shaped(predictions)

    def predict(self, X: Any) -> Floats:
        """A value for each row of X, or a row of values if y had several columns."""
        linear = self._linear(X)
        return self._fitted[0].loss.inverse_link(linear)

    def _interval(self, X: Any, level: float, *, new_row: bool) -> tuple[Floats, Floats]:
        centre, x, level = self._linear(X), self._queries(X), check_level(level)
        half = self._shaped(self._joined(lambda fit: fit.half_widths(x, level, new_row=new_row)))
        if self.alpha_:
            warn("With a penalty the classical interval is not valid: this one is approximate.")
        loss = self._fitted[0].loss
        return loss.inverse_link(centre - half), loss.inverse_link(centre + half)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """(lower, upper) for a new observation of weight 1 at each row of X, under normal errors.

        `level` is 0.9 by default, as for every prediction interval in foldfit, whereas that of
        `confidence_interval` is 0.95. It needs the squared loss and `l1_ratio=0`.
        """
        return self._interval(X, level, new_row=True)

    def confidence_interval(self, X: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """(lower, upper) for the mean of the target at each row of X.

        `level` is 0.95 by default, as in `summary`, whereas that of `predict_interval` is 0.9. It
        needs least squares, ridge, or a deviance with no penalty.
        """
        return self._interval(X, level, new_row=False)

    def summary(self, level: float = 0.95) -> RegressionSummary:
        """The coefficients with their tests and intervals, as text or a notebook's table."""
        fits, level = self._fits, check_level(level)
        return RegressionSummary.of(fits, self.terms_, level, searched=self._searched)

    @property
    def _fits(self) -> list[LinearFit]:
        self._check_fitted()
        return self._fitted

    def _joined(self, of_fit: Callable[[LinearFit], Floats]) -> Floats:
        """Along the last axis, which runs over the targets."""
        parts = [of_fit(fit) for fit in self._fits]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def _by_term(self, values: Floats) -> Floats:
        return values[1:, 0] if self._one_target else values[1:].T

    def _by_target(self, values: Floats) -> Any:
        return float(values[0]) if self._one_target else values

    @property
    def terms_(self) -> list[str]:
        terms = self._fits[0].formula.terms
        unnamed = [f"x{column + 1}" for column in range(self.n_features_in_)]
        return terms.names(list(getattr(self, "feature_names_in_", unnamed)))

    @property
    def coef_(self) -> Floats:
        return self._by_term(self._joined(lambda fit: fit.estimates))

    @property
    def intercept_(self) -> Any:
        return self._by_target(self._joined(lambda fit: fit.estimates)[0])

    @property
    def coef_stderr_(self) -> Floats:
        return self._by_term(self._joined(lambda fit: fit.standard_errors))

    @property
    def intercept_stderr_(self) -> Any:
        return self._by_target(self._joined(lambda fit: fit.standard_errors)[0])

    @property
    def coef_t_(self) -> Floats:
        return self._by_term(self._joined(lambda fit: fit.p_values()[0]))

    @property
    def coef_p_(self) -> Floats:
        return self._by_term(self._joined(lambda fit: fit.p_values()[1]))

    @property
    def residual_sd_(self) -> Any:
        return self._by_target(self._joined(lambda fit: fit.residual_sd))

    @property
    def rank_(self) -> int:
        return self._fits[0].rank

    def _path(self, alphas: list[float], nested: list[Terms]) -> Path:
        (loss, l1_ratio), intercept = self._objective(), bool(self.fit_intercept)
        if not loss.is_quadratic:
            return LossPath(nested, alphas, loss, l1_ratio=l1_ratio, intercept=intercept)
        if l1_ratio and any(alphas):
            return LassoPath(nested, alphas, l1_ratio, intercept=intercept)
        return LinearPath(nested, alphas, intercept=intercept)

    def _offers(self, rows: Rows, settings: list[dict[str, Any]], fewest: int) -> list[Offer]:
        (loss, l1_ratio), columns = self._objective(), rows.x.shape[1]
        loss.check(rows.y, "y")
        if self.solver != "direct":
            return []
        basis = as_basis(self.basis)
        groups: dict[tuple[bool, Any], dict[int, tuple[int, float]]] = defaultdict(dict)
        iterative = self.basis is None and sparse.is_large(rows.x)
        for number, setting in enumerate(settings):
            alpha = setting.get("alpha", self.alpha)
            degree: Any = setting.get("basis__degree", getattr(basis, "degree", None))
            if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
                continue
            is_lasso = bool(loss.is_quadratic and l1_ratio and alpha)
            if iterative and not is_lasso:
                continue
            # A polynomial's degrees are nested, and so share a path.
            if not isinstance(basis, Polynomial):
                groups[is_lasso, degree][number] = 0, float(alpha)
            elif _is_usable(degree, basis, columns):
                groups[is_lasso, None][number] = int(degree), float(alpha)

        offers = []
        for (_, degree), members in groups.items():
            degrees, alphas = (sorted(set(axis)) for axis in zip(*members.values(), strict=True))
            places = {
                number: degrees.index(row) * len(alphas) + alphas.index(alpha)
                for number, (row, alpha) in members.items()
            }
            if self.basis is None:
                offers.append(Offer(self._path(alphas, [self._terms(rows)]), places))
                continue
            degree = degrees[-1] if isinstance(basis, Polynomial) else degree
            own = basis if degree is None else replace(basis).set_params(degree=degree)
            along = partial(self._path, alphas)
            path = RelearnedPath(own, degrees, along, intercept=bool(self.fit_intercept))
            offers.append(Offer(path, places))
        return offers


def _is_usable(degree: Any, basis: Polynomial, columns: int) -> bool:
    whole = isinstance(degree, Integral) and int(degree) >= 0
    return whole and term_count(columns, int(degree), basis.interactions) <= MOST_TERMS
