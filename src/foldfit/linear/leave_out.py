"""Leave-one-out for every penalty, from one decomposition.

Removing row i from a ridge fit turns its residual r into r / (1 - h), where the leverage is
h = w (1 / W + sum_j z_j^2 / (values_j + alpha)), with w its weight, W the total weight and z its
centred terms along the spectrum's directions (Allen's PRESS). As h nears 1 that cancels, so such
rows are refitted, unless they have a direction to themselves, as the only row of a level does.
"""

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.copies import copy_groups
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Indices, Mask, Rows, check_finite, dense, is_sparse, totals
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


def _whitened(rows: Rows, equations: Equations, spectrum: Spectrum) -> Floats:
    """Rows whose products with each other are the hat matrix's entries, less the intercept's."""
    along = leverage_coordinates(equations, rows.x, spectrum.directions)
    return np.asarray(np.sqrt(rows.all_weights)[:, None] * along / np.sqrt(spectrum.values))


def _isolated(rows: Rows, equations: Equations, spectrum: Spectrum, chosen: Indices) -> Mask:
    """Which chosen rows would move no other row's fitted value, were there no penalty."""
    # Beside a vast outlier, every other row would seem to be nothing.
    if spectrum.included or not (spectrum.values > 1e-20 * spectrum.values.max(initial=0)).all():
        return np.zeros(len(chosen), bool)
    own, roots = _whitened(rows.take(chosen), equations, spectrum), np.sqrt(rows.all_weights)
    level, pulls = roots[chosen] * equations.intercept / equations.summary.weight, 0.0
    for span in spans(len(rows), block_rows(len(chosen))):
        hat = _whitened(rows.take(span), equations, spectrum) @ own.T + np.outer(roots[span], level)
        hat[np.arange(span.start, span.stop)[:, None] == chosen] = 0
        pulls += np.square(hat).sum(axis=0)
    return np.asarray(pulls < 1e-24)


def _interpolating(rows: Rows, left: Floats, spectrum: Spectrum, alphas: Floats) -> Floats:
    """For isolated rows, whitened as `left`, r and 1 - h share a factor alpha, which cancels."""
    root, singular = np.sqrt(rows.all_weights)[:, None], np.sqrt(spectrum.values)
    shrinkage = spectrum.shrinkage(alphas).T
    residuals = left @ (shrinkage[:, :, None] * (spectrum.projections / singular[:, None]))
    return np.asarray(rows.y - residuals / root / (shrinkage @ np.square(left).T)[:, :, None])


def _refit(rows: Rows, equations: Equations, alphas: Floats, chosen: Indices) -> Floats:
    """Each half of `chosen` joins the other rows while the other half is refitted, and so on."""
    terms = equations.terms

    def summary_with(known: Summary | None, part: Indices) -> Summary:
        own = summarise(rows, terms, part, factored=True)
        return known.merge(own) if known else own

    def refit(part: Indices, others: Summary | None) -> list[Floats]:
        if len(part) > 1:
            first, second = np.array_split(part, 2)
            earlier = refit(first, summary_with(others, second))
            return earlier + refit(second, summary_with(others, first))
        assert others is not None
        without = Equations(others, terms, intercept=equations.intercept)
        without.penalty = equations.penalty
        spectrum = without.spectrum(alphas)
        assert spectrum is not None
        formula = formula_for(without, spectrum, alphas)
        return [formula.predict(rows.x[part]).reshape(len(alphas), -1)]

    rest = np.setdiff1d(np.arange(len(rows)), chosen)
    return np.stack(refit(chosen, summary_with(None, rest) if len(rest) else None), axis=1)


def leave_one_out(
    whole: Rows, equations: Equations, spectrum: Spectrum, alphas: Floats, part: slice = slice(None)
) -> Floats:
    """Penalties x rows x targets, for all rows or a part. The spectrum must suit any penalty."""
    summary, rows = equations.summary, whole.take(part)
    if summary.factored and len(spectrum.values) == len(whole) - equations.intercept:
        left = spectrum.images
        if left is None or not equations.intercept or len(left) != len(whole):  # of other rows
            left = _whitened(whole, equations, spectrum)
        return _interpolating(rows, left[part], spectrum, alphas)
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
    if len(places := np.flatnonzero(fragile)):
        chosen = places + (part.start or 0)
        if (alone := _isolated(whole, equations, spectrum, chosen)).any():
            own = whole.take(chosen[alone])
            out[:, places[alone]] = _interpolating(
                own, _whitened(own, equations, spectrum), spectrum, alphas
            )
        if not alone.all():
            out[:, places[~alone]] = _refit(whole, equations, alphas, chosen[~alone])
    return out


def _merge_copies(rows: Rows, groups: Indices, firsts: Indices) -> Rows:
    """One row for each group of equal rows, with their total weight: the same least squares."""
    if len(firsts) == len(rows):
        return rows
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
    distinct = _merge_copies(rows, *copy_groups(content, rows.y))
    equations, spectrum = decompose(distinct, terms, np.array([0.0, 1.0]), intercept=intercept)
    alphas = penalty_range(spectrum.values)
    errors = np.zeros(len(alphas))
    for part in spans(len(distinct), max(2**15 // rows.y.shape[1], 2 * terms.count)):
        own = distinct.take(part)
        predictions = leave_one_out(distinct, equations, spectrum, alphas, part)
        errors += squared_error(predictions, own.y, own.all_weights).sum(axis=1)
    return float(alphas[errors.argmin()]), (equations, spectrum) if distinct is rows else None
