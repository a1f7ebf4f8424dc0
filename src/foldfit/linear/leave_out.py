"""Leave-one-out for every penalty, from one decomposition.

Removing row i from a ridge fit turns its residual r into r / (1 - h), where the leverage is
h = w (1 / W + sum_j z_j^2 / (values_j + alpha)), with w its weight, W the total weight and z its
centred terms along the spectrum's directions (Allen's PRESS). As h nears 1 that cancels, so such
rows are refitted.
"""

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.copies import copy_groups
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Indices, Rows, check_finite, dense, is_sparse, totals
from foldfit.blocks.threads import parallel_map, spans
from foldfit.errors import InputError
from foldfit.linear.direct import Decomposed, decompose
from foldfit.linear.fit import leverage_coordinates
from foldfit.linear.formula import Formula
from foldfit.linear.spectrum import Equations, Spectrum
from foldfit.linear.summary import Summary, block_rows, summarise


def formula_for(equations: Equations, spectrum: Spectrum, alphas: Floats) -> Formula:
    """One formula whose outputs are penalties x targets, flattened."""
    coefficients = spectrum.coefficients(alphas).transpose(1, 0, 2)
    terms, penalties, targets = coefficients.shape
    return Formula.through_mean(equations, coefficients.reshape(terms, penalties * targets))


def _interpolating(rows: Rows, equations: Equations, spectrum: Spectrum, alphas: Floats) -> Floats:
    """With a direction for every row, r and 1 - h share a factor alpha, which is divided out."""
    root = np.sqrt(rows.all_weights)[:, None]
    singular, left = np.sqrt(spectrum.values), spectrum.images
    if left is None or not equations.intercept or len(left) != len(rows):  # not of these very rows
        left = root * leverage_coordinates(equations, rows.x, spectrum.directions) / singular
    shrinkage = spectrum.shrinkage(alphas).T
    residuals = left @ (shrinkage[:, :, None] * (spectrum.projections / singular[:, None]))
    return np.asarray(rows.y - residuals / root / (shrinkage @ np.square(left).T)[:, :, None])


def _refit(rows: Rows, equations: Equations, alphas: Floats, chosen: Indices, out: Floats) -> None:
    """Each half of `chosen` joins the other rows while the other half is refitted, and so on."""
    terms = equations.terms

    def summary_with(known: Summary | None, part: Indices) -> Summary:
        own = summarise(rows, terms, part, factored=True)
        return known.merge(own) if known else own

    def refit(part: Indices, others: Summary | None) -> None:
        if len(part) > 1:
            first, second = np.array_split(part, 2)
            refit(first, summary_with(others, second))
            return refit(second, summary_with(others, first))
        assert others is not None
        without = Equations(others, terms, intercept=equations.intercept)
        without.penalty = equations.penalty
        spectrum = without.spectrum(alphas)
        assert spectrum is not None
        formula = formula_for(without, spectrum, alphas)
        out[:, part[0]] = formula.predict(rows.x[part]).reshape(len(alphas), -1)
        return None

    rest = np.setdiff1d(np.arange(len(rows)), chosen)
    refit(chosen, summary_with(None, rest) if len(rest) else None)


def leave_one_out(rows: Rows, equations: Equations, spectrum: Spectrum, alphas: Floats) -> Floats:
    """Penalties x rows x targets."""
    summary, rank = equations.summary, len(spectrum.values)
    if summary.factored and rank == len(rows) - equations.intercept:
        return _interpolating(rows, equations, spectrum, alphas)
    shrinkage = spectrum.shrinkage(alphas).T
    level = summary.mean[summary.terms :] * equations.intercept
    weights = rows.all_weights
    out, fragile = np.empty((len(alphas), *rows.y.shape)), np.zeros(len(rows), bool)
    least_slack = min(max(1e9 * spectrum.error, 1e-6), 1e-3)

    def fill(span: slice) -> None:
        along = leverage_coordinates(equations, rows.x[span], spectrum.directions).T
        slack = shrinkage @ np.square(along)
        slack += equations.intercept / summary.weight
        slack *= -weights[span]
        slack += 1
        fragile[span] = slack.min(axis=0) < least_slack
        np.maximum(slack, least_slack, out=slack)
        for target, y in enumerate(rows.y[span].T):
            errors = (shrinkage * spectrum.projections[:, target]) @ along
            errors -= y - level[target]
            errors /= slack
            np.add(errors, y, out=out[:, span, target])

    parallel_map(fill, spans(len(rows), block_rows(summary.terms + len(alphas)) // 2))
    if fragile.any():
        _refit(rows, equations, alphas, np.flatnonzero(fragile), out)
    return out


def merge_copies(rows: Rows, groups: Indices) -> Rows:
    """One row for each group of equal rows, with their total weight: the same least squares."""
    firsts = np.empty(groups.max() + 1, np.intp)
    if len(firsts) == len(rows):
        return rows
    firsts[groups] = np.arange(len(rows))
    return Rows(rows.x[firsts], rows.y[firsts], totals(groups, rows.all_weights))


def penalty_range(values: Floats) -> Floats:
    """From no noticeable shrinkage of the weakest direction to nearly all of the strongest."""
    if not len(values):
        return np.ones(1)
    low, high = values.min() / 1e3, values.max() * 1e3
    steps = int(np.clip(6 * np.log10(high / low), 20, 80))
    return np.concatenate([[low / 1e6, low / 1e3], np.geomspace(low, high, steps)])


def choose_penalty(rows: Rows, terms: Terms, *, intercept: bool) -> tuple[float, Decomposed | None]:
    """The penalty of least leave-one-out error, and the rows' decomposition if one was made."""
    if len(rows) < 3:
        raise InputError(f"alpha='auto' needs at least 3 rows, but n_samples={len(rows)}.")
    check_finite(rows.x, "X")
    # A projection tells sparse rows apart without making them dense.
    content = rows.x
    if is_sparse(content):
        content = dense(content @ np.random.default_rng(0).random((content.shape[1], 2)))
    distinct = merge_copies(rows, copy_groups(content, rows.y)[0])
    equations, spectrum = decompose(distinct, terms, np.array([0.0, 1.0]), intercept=intercept)
    alphas = penalty_range(spectrum.values)
    predictions = leave_one_out(distinct, equations, spectrum, alphas)
    errors = squared_error(predictions, distinct.y, distinct.all_weights).sum(axis=1)
    return float(alphas[errors.argmin()]), (equations, spectrum) if distinct is rows else None
