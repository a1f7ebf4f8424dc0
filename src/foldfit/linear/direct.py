"""The default solver: the cheapest route that still gives every digit."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Rows, check_ranges
from foldfit.linear import sparse
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula
from foldfit.linear.refine import refine
from foldfit.linear.spectrum import UNREFINED_CONDITION, Equations, Spectrum
from foldfit.linear.summary import Summary, summarise

_SMALL = 50_000  # cells: below this, refinement takes a few milliseconds at most
_REFINABLE_CONDITION = 1e10
_GOOD_ENOUGH = 1e-12

Decomposed = tuple[Equations, Spectrum]


def _sound_factor(rows: Rows, terms: Terms, summary: Summary) -> Summary | None:
    """A factor made from the rows' cross-products, if those lost no digit that matters.

    Each direction of the terms must be strong, or else prove absent from the rows themselves, as
    the sum of a full set of dummies is. So the commonest redundancy costs no QR of the rows.
    """
    factor, count = summary.as_factor(), summary.terms
    units = np.where(summary.squares > 0, summary.squares, np.inf)
    lengths = np.square(factor.matrix[:, :count]) @ (1 / units[:count])
    weak = lengths < 1e-3 * lengths.max(initial=1)
    if (lengths[weak] > 1e-12).any() or (factor.leftover < 1e-5 * summary.squares[count:]).any():
        return None
    if weak.any():
        strong = factor.matrix[~weak, :count] / np.sqrt(units[:count])
        absent = np.linalg.qr(strong.T, mode="complete")[0][:, len(strong) :]
        absent /= np.sqrt(units[:count, None])
        formula = Formula(terms, summary.origin[:count], -summary.offset[:count] @ absent, absent)
        if (rows.all_weights @ np.square(formula.predict(rows.x)) > 1e-26).any():
            return None
    leftover = factor.leftover + np.square(factor.matrix[weak, count:]).sum(axis=0)
    return replace(factor, matrix=factor.matrix * ~weak[:, None], leftover=leftover)


def decompose_summary(
    summary: Summary,
    factor: Callable[[], Summary],
    terms: Terms,
    alphas: Floats,
    *,
    intercept: bool,
) -> Decomposed:
    """For leading `terms`, without the rows. `factor` is called if `summary` does not suffice."""
    equations = Equations(summary.leading(terms.count), terms, intercept=intercept)
    if spectrum := equations.spectrum(alphas):
        return equations, spectrum
    return decompose_summary(factor(), factor, terms, alphas, intercept=intercept)


def decompose(
    rows: Rows,
    terms: Terms,
    alphas: Floats,
    *,
    intercept: bool,
    limit: float = UNREFINED_CONDITION,
    summary: Summary | None = None,
) -> Decomposed:
    """From cross-products where they suffice, and else from a factor of the rows."""
    summary = summary or summarise(rows, terms, factored=len(rows) <= terms.count)
    equations = Equations(summary, terms, intercept=intercept)
    spectrum, factor = equations.spectrum(alphas, limit), None
    doubtful = not summary.factored and (spectrum is None or spectrum.error > _GOOD_ENOUGH)
    if doubtful and len(rows) > 50 * terms.count:
        factor = _sound_factor(rows, terms, summary)
    if spectrum and not factor:
        return equations, spectrum
    factor = factor or summarise(rows, terms, factored=True)
    return decompose(rows, terms, alphas, intercept=intercept, summary=factor)


def summed_squares(summary: Summary, formula: Formula) -> tuple[Floats, bool]:
    """Squared residuals of the summarised rows, and whether they have nine good digits."""
    count, slopes = summary.terms, formula.coefficients
    targets = np.arange(slopes.shape[1]) % (len(summary.origin) - count) + count
    place = (summary.origin[:count] - formula.origin) + summary.offset[:count]
    bias = (summary.origin[targets] - formula.level) + summary.offset[targets] - place @ slopes
    squares, matrix = summary.squares, summary.matrix
    if summary.factored:
        within = np.square(matrix[:, targets] - matrix[:, :count] @ slopes).sum(axis=0)
        within += summary.leftover[targets - count]
    else:
        pull = matrix[:, :count] @ slopes - 2 * matrix[:, targets]
        within = squares[targets] + (slopes * pull).sum(axis=0)
    result = np.maximum(within, 0.0) + summary.weight * bias**2
    cancelled = squares[targets] + squares[:count] @ slopes**2
    return result, summary.factored or bool((result >= 1e-6 * cancelled).all())


def fit_more(
    earlier: Summary | None, rows: Rows, terms: Terms, alpha: float, *, intercept: bool
) -> LinearFit:
    """Add rows to a fit. They cannot be read again, so the summary is kept as a factor."""
    many = len(rows) > 16 * terms.count
    summary = _sound_factor(rows, terms, summarise(rows, terms)) if many else None
    summary = summary or summarise(rows, terms, factored=True)
    summary = earlier.as_factor().merge(summary) if earlier else summary
    solved = decompose(rows, terms, np.array([alpha]), intercept=intercept, summary=summary)
    return solve(*solved, alpha)


def solve(equations: Equations, spectrum: Spectrum, alpha: float) -> LinearFit:
    """The fit from a summary alone, when the rows are gone."""
    formula = Formula.through_mean(equations, spectrum.coefficients(np.array([alpha]))[0])
    squares, _ = summed_squares(equations.summary, formula)
    return LinearFit(formula, alpha, squares, equations, spectrum)


def fit_direct(
    rows: Rows, terms: Terms, alpha: float, *, intercept: bool, summary: Summary | None = None
) -> LinearFit:
    """`summary` saves a pass over the rows where the caller has it already."""
    if isinstance(terms, PlainTerms) and sparse.is_large(rows.x):
        return sparse.fit_sparse(rows, alpha, intercept=intercept)
    if isinstance(terms, PlainTerms) and not summary and sparse.is_easy(rows, alpha):
        later = partial(_equations, deepcopy(rows), terms, intercept)
        return replace(sparse.fit_sparse(rows, alpha, intercept=intercept), posed=later)
    if len(rows) <= terms.count and not _is_small(rows, terms):
        summary = summary or summarise(rows, terms, factored=True)
        equations = Equations(summary, terms, intercept=intercept)
        if (coefficients := equations.wide_ridge(alpha)) is not None:
            formula = Formula.through_mean(equations, coefficients)
            return LinearFit(formula, alpha, summed_squares(summary, formula)[0], equations)
    alphas = np.array([alpha])
    decomposed = decompose(
        rows, terms, alphas, intercept=intercept, limit=_REFINABLE_CONDITION, summary=summary
    )
    return fit_decomposed(rows, *decomposed, alpha)


def _equations(rows: Rows, terms: Terms, intercept: bool) -> Equations:
    return Equations(summarise(rows, terms, factored=True), terms, intercept=intercept)


def _is_small(rows: Rows, terms: Terms) -> bool:
    return rows.y.size * terms.count <= _SMALL


def fit_decomposed(rows: Rows, equations: Equations, spectrum: Spectrum, alpha: float) -> LinearFit:
    """Solve, and go back to the rows if they hold more digits."""
    terms, small = equations.terms, _is_small(rows, equations.terms)
    if isinstance(terms, PlainTerms) and not equations.varying.all():
        check_ranges(rows.x, np.flatnonzero(~equations.varying))
    formula = Formula.through_mean(equations, spectrum.coefficients(np.array([alpha]))[0])
    if not small and spectrum.error <= _GOOD_ENOUGH:
        squares, exact = summed_squares(equations.summary, formula)
        if not exact:
            squares = squared_error(formula.predict(rows.x), rows.y, rows.all_weights)
        return LinearFit(formula, alpha, squares, equations, spectrum)

    # Plain powers can need ten digits more than the stable terms that they are restated from.
    tolerance = 1e-26 if small else 1e-16
    refined = refine(
        rows,
        equations,
        formula,
        spectrum.root(alpha),
        alpha,
        error=spectrum.error,
        tolerance=tolerance,
    )
    high, low = refined.solution.high, refined.solution.low
    formula = Formula(terms, formula.origin, high[0], high[1:])
    return LinearFit(formula, alpha, refined.squared_residuals, equations, spectrum, low)
