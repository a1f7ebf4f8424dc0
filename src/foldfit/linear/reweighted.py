"""A linear fit of any loss and penalty, from a sample and a few passes over all the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.rows import Rows, check_finite
from foldfit.blocks.threads import one_blas_thread
from foldfit.errors import InputError, warn
from foldfit.linear.direct import decompose, decompose_summary, solve, summed_squares
from foldfit.linear.fit import LinearFit, LossFit
from foldfit.linear.lasso import Lasso
from foldfit.linear.newton import Descended, Reweighting, descend, solve_step
from foldfit.linear.objective import (
    NoOptimum,
    Objective,
    Reduce,
    each_target,
    in_memory,
    thinned,
)
from foldfit.linear.quantile import fit_quantile
from foldfit.linear.separation import check_optimum
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, Sums, summarise
from foldfit.losses import Deviance, Huber, Loss, Pinball

__all__ = ["LossFit", "NoOptimum", "fit_each_target", "fit_loss", "in_memory"]

_PILOT_ROWS_PER_TERM = 1000  # which leave Newton's method about three passes to go
_PILOT_CELLS = 2**22
_PILOT_STEP = 0.01  # the size of its last, far below its sampling error once that is squared
_GENTLE = 0.05  # rows' worth of penalty, on a coefficient times its term's range


def _pilot(sample: Rows, terms: Terms) -> Rows:
    count = terms.count + 1
    return thinned(sample, min(_PILOT_ROWS_PER_TERM * count, _PILOT_CELLS // count + 4 * count))


def pose(
    reduce: Reduce,
    sample: Rows,
    terms: Terms,
    loss: Loss,
    l1_ratio: float,
    *,
    intercept: bool,
    penalised: bool,
) -> Objective:
    """With no penalty as yet. One that goes by the terms' spread takes a pass to learn it."""
    summing, ones = Sums(terms, len(sample) <= terms.count), np.ones(terms.count)
    if penalised and (terms.penalty(ones) != terms.penalty(2 * ones)).any():
        summary = reduce(summing)
    else:
        summary = summing(thinned(sample, 2000 + 2 * terms.count))
    return Objective.of(Equations(summary, terms, intercept=intercept), loss, 0.0, l1_ratio)


def _huber_guess(objective: Objective, pilot: Rows) -> Descended:
    """From least squares, as the threshold and the plane may agree in more than one way."""
    terms, wide = objective.terms, len(pilot) <= objective.terms.count
    squares = replace(objective, alpha=2 * objective.alpha)  # Huber's loss is half the square
    solved = solve_step(squares, objective.equations(summarise(pilot, terms, factored=wide)))
    solved = solved or solve_step(
        squares, objective.equations(summarise(pilot, terms, factored=True))
    )
    assert solved is not None
    residuals = (pilot.y - objective.formula(solved[0]).predict(pilot.x))[:, 0]
    loss = objective.loss.scaled_to(residuals, pilot.all_weights)
    scaled, enough = replace(objective, loss=loss), _PILOT_STEP**2 * np.median(np.abs(residuals))
    return descend(in_memory(pilot), scaled, solved[0], factored=wide, enough=float(enough))


def _deviance_guess(objective: Objective, pilot: Rows) -> Descended:
    """A gentle penalty keeps it finite for a level whose few counts here are all zero."""
    plane, wide = objective.constant(pilot), len(pilot) <= objective.terms.count
    if not objective.lasso.any():
        curvature = objective.loss.reweighted(pilot.y[0], plane[:1])[0][0]
        ranges = np.ptp(objective.terms.expand(pilot.x), axis=0)
        gentle = _GENTLE * pilot.all_weights.mean() * curvature * np.where(ranges, ranges, 1.0) ** 2
        scales = np.sqrt(objective.ridge + gentle)
        objective = replace(objective, alpha=1.0, l1_ratio=0.0, scales=scales)
    return descend(in_memory(pilot), objective, plane, factored=wide, enough=_PILOT_STEP)


def _needs_factor(objective: Objective, summary: Summary) -> bool:
    """Judged on the pilot rows, which spares a pass."""
    if objective.lasso.any() or summary.factored:
        return summary.factored
    return objective.equations(summary).spectrum(np.array([objective.alpha])) is None


def _with_errors(reduce: Reduce, objective: Objective, fit: LossFit, found: Descended) -> LossFit:
    """Fisher's information, which for Poisson's loss alone is the last step's curvature."""
    assert isinstance(objective.loss, Deviance)

    def scoring(factored: bool) -> Summary:
        sweep = Reweighting(objective.terms, objective, found.plane, None, factored)
        summary: Summary = reduce(sweep).summary
        return summary

    summary = found.summary if objective.loss.power == 1 else scoring(found.summary.factored)
    equations, spectrum = decompose_summary(
        summary, partial(scoring, True), objective.terms, np.zeros(1), intercept=objective.intercept
    )
    pearson = summed_squares(equations.summary, fit.formula)[0]
    return replace(fit, squared_residuals=pearson, posed=equations, decomposition=spectrum)


def minimise(
    reduce: Reduce, sample: Rows, objective: Objective, start: Descended | None = None
) -> tuple[LossFit, Descended | None]:
    """The fit without standard errors, and a start for a fit with a similar penalty."""
    loss, found = objective.loss, None
    if isinstance(loss, Pinball):
        plane, steps, converged = fit_quantile(reduce, sample, objective)
    else:
        pilot = _pilot(sample, objective.terms)
        if isinstance(loss, Deviance) and loss.power < 2:
            check_optimum(reduce, pilot, objective)
        guess = _huber_guess if isinstance(loss, Huber) else _deviance_guess
        start = start or guess(objective, pilot)
        objective = replace(objective, loss=start.loss)
        factored = _needs_factor(objective, start.summary)
        found = descend(reduce, objective, start.plane, factored=factored, caution=0.01)
        plane, loss, steps, converged, _ = found
    if not converged:
        warn(
            f"The {loss.name} fit did not converge, and its coefficients are approximate. "
            "A larger penalty (alpha) or fewer terms may help."
        )
    unknown, formula = np.full(1, np.nan), objective.formula(plane)
    fit = LossFit(
        formula, objective.alpha, unknown, loss=loss, l1_ratio=objective.l1_ratio, steps=steps
    )
    return fit, found


@one_blas_thread()
def fit_loss(
    reduce: Reduce,
    sample: Rows,
    terms: Terms,
    loss: Loss,
    alpha: float,
    *,
    l1_ratio: float = 0.0,
    intercept: bool = True,
) -> LinearFit:
    """Minimise sum(w loss) + alpha ((1 - l1_ratio) sum(coef^2) + l1_ratio sum(|coef|)).

    The rows have one target, which passes `loss.check`. `sample` is some of them, or all, and
    changes only the number of passes. All but least squares and ridge give a `LossFit`.
    """
    if loss.is_quadratic:
        summary = reduce(Sums(terms, len(sample) <= terms.count))
        if alpha and l1_ratio:
            return Lasso.of(Equations(summary, terms, intercept=intercept)).fit(alpha, l1_ratio)
        factor, alphas = partial(reduce, Sums(terms, True)), np.array([alpha])
        return solve(*decompose_summary(summary, factor, terms, alphas, intercept=intercept), alpha)
    posed = pose(reduce, sample, terms, loss, l1_ratio, intercept=intercept, penalised=alpha > 0)
    fit, found = minimise(reduce, sample, replace(posed, alpha=alpha))
    if isinstance(loss, Deviance) and found and found.converged and not alpha:
        return _with_errors(reduce, posed, fit, found)
    return fit


def fit_each_target(
    rows: Rows, terms: Terms, loss: Loss, alpha: float, *, l1_ratio: float, intercept: bool
) -> list[LinearFit]:
    """In memory, with the equations that tell each fit's rank and redundant terms."""
    try:
        fits = [
            fit_loss(
                in_memory(one), one, terms, loss, alpha, l1_ratio=l1_ratio, intercept=intercept
            )
            for one in each_target(rows)
        ]
    except InputError:
        check_finite(rows.x, "X")  # which names the row among all, and not within a block
        raise
    if all(fit.equations for fit in fits):
        return fits
    equations, spectrum = decompose(rows, terms, np.array([alpha]), intercept=intercept)
    return [
        fit if fit.equations else replace(fit, posed=equations, decomposition=spectrum)
        for fit in fits
    ]
