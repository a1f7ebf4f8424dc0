"""LinearRegressor: least squares and ridge on any basis."""

from contextlib import nullcontext
from dataclasses import replace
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
from foldfit.linear.fit import LinearFit
from foldfit.linear.leave_out import choose_penalty
from foldfit.linear.paths import LinearPath


class LinearRegressor(Regressor):
    """Minimises `sum(w * (y - prediction)**2) + alpha * sum(coef**2)`.

    basis: None, `Polynomial`, `Spline`, `RadialBasis`, `Fourier`, or a function of X. With one,
        the penalty falls on its stable terms, scaled to unit variance.
    alpha: the penalty, or "auto" to choose it (`alpha_`) by leave-one-out error.
    solver: "direct", or gradient descent on all rows ("gd") or on small batches ("sgd").
        Descent is for teaching: it solves directly first, to know how far it has to go.
    learning_rate: "auto", or a fixed step on standardised columns and half the mean loss.
    max_iter: steps for "gd", and passes over the rows for "sgd".
    tol: where descent stops: for "gd" the predictions' error over the targets' spread (1e-6),
        for "sgd" the loss's relative excess (1e-3). With 0 it takes all `max_iter` steps.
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
        rows = weighted(rows)
        terms = self._terms(rows)
        if self.solver != "direct" or (is_auto(self.alpha) and is_sparse(rows.x)):
            check_term_count("Gradient descent, or alpha='auto' on sparse X,", terms.count)
        # BLAS's threads slow small decompositions, and by a hundred times on a busy machine.
        with one_blas_thread() if 32 < terms.count < 400 else nullcontext():
            self._keep(self._solve(rows, terms, searched))
        if not self.alpha_ and len(rows) > terms.count and self._fitted.redundant.any():
            names = listing(np.array(self.terms_)[self._fitted.redundant])
            warn(
                f"The columns {names} are redundant: some are combinations of the others. "
                "Predictions are unaffected, but their coefficients are one choice among many."
            )

    def _solve(self, rows: Rows, terms: Terms, searched: Path | None) -> LinearFit:
        intercept, summary, decomposed = bool(self.fit_intercept), None, None
        if is_auto(self.alpha):
            alpha, decomposed = choose_penalty(rows, terms, intercept=intercept)
        else:
            alpha = check_amount("alpha", self.alpha, zero=True)
        if isinstance(searched, LinearPath) and searched.whole:
            summary = searched.whole.leading(terms.count)
        if self.solver != "direct":
            return fit_descent(rows, terms, alpha, self._descent(), intercept=intercept)
        if decomposed:
            return fit_decomposed(rows, *decomposed, alpha)
        return fit_direct(rows, terms, alpha, intercept=intercept, summary=summary)

    def _keep(self, fit: LinearFit) -> None:
        self._fitted = fit
        self.alpha_ = fit.alpha
        self.n_iter_ = max(len(fit.loss_history), 1)
        self.__dict__.pop("loss_history_", None)
        if fit.loss_history:
            self.loss_history_ = np.array(fit.loss_history)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, exactly, whatever the solver. A basis keeps what its first call taught it."""
        if is_auto(self.alpha):
            raise InputError("partial_fit keeps no rows to choose alpha from: give it a number.")
        alpha, first = check_amount("alpha", self.alpha, zero=True), not hasattr(self, "_fitted")
        if not first and sample_weight is not None and not np.any(sample_weight):
            return self
        rows = weighted(self._all_rows(X, y, sample_weight, reset=first))
        terms = self._terms(rows) if first else self._fitted.formula.terms
        check_term_count("partial_fit", terms.count)
        earlier = None
        if not first:
            if self._fitted.equations is None:
                raise InputError("A large sparse fit cannot be continued: start with partial_fit.")
            if rows.y.shape[1] != len(self._fitted.formula.level):
                raise InputError("y has a different number of targets than in the earlier calls.")
            earlier = self._fitted.equations.summary
        self._keep(fit_more(earlier, rows, terms, alpha, intercept=bool(self.fit_intercept)))
        return self

    def predict(self, X: Any) -> Floats:
        x = self._queries(X)
        with np.errstate(invalid="ignore", over="ignore"):
            predictions = self._fitted.formula.predict(x)
        if not np.isfinite(predictions).all():
            check_finite(x, "X")
            raise InputError("A row of X is so far from the training rows that its terms overflow.")
        return self._shaped(predictions)

    def _interval(self, X: Any, level: float, *, new_row: bool) -> tuple[Floats, Floats]:
        centre = self.predict(X)
        half = self._fitted.half_widths(self._queries(X), check_level(level), new_row=new_row)
        if self.alpha_:
            warn("With a penalty the classical interval is not valid: this one is approximate.")
        return centre - self._shaped(half), centre + self._shaped(half)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """(lower, upper) for a new observation of weight 1 at each row, under normal errors."""
        return self._interval(X, level, new_row=True)

    def confidence_interval(self, X: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """(lower, upper) for the mean of the target at each row."""
        return self._interval(X, level, new_row=False)

    def summary(self, level: float = 0.95) -> RegressionSummary:
        """The coefficients with their uncertainty, as text that a notebook shows as a table."""
        return RegressionSummary.of(self._result, self.terms_, check_level(level))

    @property
    def _result(self) -> LinearFit:
        self._check_fitted()
        return self._fitted

    def _by_term(self, values: Floats) -> Floats:
        return values[1:, 0] if self._one_target else values[1:].T

    def _by_target(self, values: Floats) -> Any:
        return float(values[0]) if self._one_target else values

    @property
    def terms_(self) -> list[str]:
        terms = self._result.formula.terms
        unnamed = [f"x{column + 1}" for column in range(self.n_features_in_)]
        return terms.names(list(getattr(self, "feature_names_in_", unnamed)))

    @property
    def coef_(self) -> Floats:
        return self._by_term(self._result.estimates)

    @property
    def intercept_(self) -> Any:
        return self._by_target(self._result.estimates[0])

    @property
    def coef_stderr_(self) -> Floats:
        return self._by_term(self._result.standard_errors)

    @property
    def intercept_stderr_(self) -> Any:
        return self._by_target(self._result.standard_errors[0])

    @property
    def coef_t_(self) -> Floats:
        return self._by_term(self._result.p_values()[0])

    @property
    def coef_p_(self) -> Floats:
        return self._by_term(self._result.p_values()[1])

    @property
    def residual_sd_(self) -> Any:
        return self._by_target(self._result.residual_sd)

    @property
    def rank_(self) -> int:
        return self._result.rank

    def _offers(self, rows: Rows, settings: list[dict[str, Any]], fewest: int) -> list[Offer]:
        if self.solver != "direct" or (self.basis is None and sparse.is_large(rows.x)):
            return []
        basis, intercept = as_basis(self.basis), bool(self.fit_intercept)
        by_degree: dict[Any, dict[int, float]] = {}
        for number, setting in enumerate(settings):
            alpha = setting.get("alpha", self.alpha)
            degree = setting.get("basis__degree", getattr(basis, "degree", None))
            if isinstance(alpha, Real) and 0 <= float(alpha) < np.inf:
                by_degree.setdefault(degree, {})[number] = float(alpha)

        groups: list[tuple[list[Any], list[Terms]]] = []
        if isinstance(basis, Polynomial):
            degrees = sorted(
                int(degree)
                for degree in by_degree
                if isinstance(degree, Integral)
                and int(degree) >= 0
                and term_count(rows.x.shape[1], int(degree), basis.interactions) <= MOST_TERMS
            )
            if degrees:
                top = replace(basis, degree=degrees[-1]).learn(rows.x, through_origin=not intercept)
                groups.append((degrees, [top.up_to(degree) for degree in degrees]))
        else:
            for degree in by_degree:
                own = basis if degree is None else replace(basis).set_params(degree=degree)
                groups.append(([degree], [own.learn(rows.x, through_origin=not intercept)]))

        offers = []
        for degrees, nested in groups:
            alphas = sorted({alpha for degree in degrees for alpha in by_degree[degree].values()})
            places = {
                number: row * len(alphas) + alphas.index(alpha)
                for row, degree in enumerate(degrees)
                for number, alpha in by_degree[degree].items()
            }
            offers.append(Offer(LinearPath(nested, alphas, intercept=intercept), places))
        return offers
