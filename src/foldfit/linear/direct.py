"""The default solver: the cheapest route that still gives every digit."""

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


def decompose(
    rows: Rows,
    terms: Terms,
    alphas: Floats,
    *,
    intercept: bool,
    limit: float = UNREFINED_CONDITION,
    summary: Summary | None = None,
) -> tuple[Equations, Spectrum]:
    """From cross-products where they suffice, and else from a factor of the rows."""
    summary = summary or summarise(rows, terms, factored=len(rows) <= terms.count)
    equations = Equations(summary, terms, intercept=intercept)
    if spectrum := equations.spectrum(alphas, limit):
        return equations, spectrum
    factor = summarise(rows, terms, factored=True)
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
    few = len(rows) < 16 * terms.count
    summary = summarise(rows, terms, factored=few).as_factor()
    # Each row of that factor is a direction of the terms. One far shorter than they has few digits.
    units = np.where(summary.squares > 0, summary.squares, np.inf)
    lengths = np.square(summary.matrix[:, : terms.count]) @ (1 / units[: terms.count])
    if not few and min([*lengths, *(summary.leftover / units[terms.count :])]) < 1e-3:
        summary = summarise(rows, terms, factored=True)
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
    plain = isinstance(terms, PlainTerms)
    if plain and sparse.is_large(rows.x):
        return sparse.fit_sparse(rows, alpha, intercept=intercept)
    small = len(rows) * terms.count * rows.y.shape[1] <= _SMALL
    if len(rows) <= terms.count and not small:
        summary = summary or summarise(rows, terms, factored=True)
        equations = Equations(summary, terms, intercept=intercept)
        if (coefficients := equations.wide_ridge(alpha)) is not None:
            formula = Formula.through_mean(equations, coefficients)
            return LinearFit(formula, alpha, summed_squares(summary, formula)[0], equations)
    equations, spectrum = decompose(
        rows,
        terms,
        np.array([alpha]),
        intercept=intercept,
        limit=_REFINABLE_CONDITION,
        summary=summary,
    )
    if plain and not equations.varying.all():
        check_ranges(rows.x, np.flatnonzero(~equations.varying))
    root = spectrum.root(alpha)
    formula = Formula.through_mean(equations, spectrum.coefficients(np.array([alpha]))[0])
    if not small and spectrum.error <= _GOOD_ENOUGH:
        squares, exact = summed_squares(equations.summary, formula)
        if not exact:
            squares = squared_error(formula.predict(rows.x), rows.y, rows.all_weights)
        return LinearFit(formula, alpha, squares, equations, spectrum)

    # Plain powers can need ten digits more than the stable terms that they are restated from.
    tolerance = 1e-26 if small else 1e-16
    refined = refine(
        rows, equations, formula, root, alpha, error=spectrum.error, tolerance=tolerance
    )
    high, low = refined.solution.high, refined.solution.low
    formula = Formula(terms, formula.origin, high[0], high[1:])
    return LinearFit(formula, alpha, refined.squared_residuals, equations, spectrum, low)
