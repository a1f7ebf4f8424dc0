"""The uncertainty of a formula's estimates, and the usual figures of its fit.

Least squares is its own linear problem. A deviance has one at its optimum, with the working
weights and target of Fisher's scoring, and the same formulas then hold for both.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from foldfit.blocks.doubled import Doubled
from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.families.absorbing import Absorbed, Coded, Within, absorbed_least_squares
from foldfit.families.steps import Curved, Working
from foldfit.formulas.design import Design
from foldfit.formulas.estimating import Estimate, least_squares
from foldfit.formulas.request import Covariance
from foldfit.formulas.table import Parts
from foldfit.graph.building import added, level_sum
from foldfit.graph.inference import Uncertainty
from foldfit.graph.nodes import INPUT, Affine, Join, Lookup, Node
from foldfit.graph.products import Dot
from foldfit.graph.terms import Operation
from foldfit.linear.cholesky import inverse_root
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula
from foldfit.linear.sandwich import ClusterTotals, Scores, Whitening, residuals_of, spreads
from foldfit.linear.summary import Sums
from foldfit.losses import Deviance, Loss

ALONE = 1 - 1e-9  # a leverage above which a row fits itself, whatever its target
_LEVERAGE_POWERS = 0, 0, 0.5, 1  # of 1 - leverage, by which HC0 to HC3 divide a residual
_SUSPECTS = 20  # rows of the greatest influence that a pass brings back
_POLISHED_ERROR, _MOST_POLISHING = 1e-13, 2 * 10**7  # of the root; rows times terms squared


class Survey(NamedTuple):
    """What one pass learns from the residuals."""

    squares: float
    alone: int
    products: Floats  # of the rows' scores, if the errors are robust
    scores: list[Scores]  # for each way of clustering
    suspects: Floats  # rows of `x`, after a column of their influence

    def merge(self, other: "Survey") -> "Survey":
        return Survey(
            self.squares + other.squares,
            self.alone + other.alone,
            self.products + other.products,
            list(map(Scores.merge, self.scores, other.scores)),
            _most_suspect(np.vstack([self.suspects, other.suspects])),
        )


def _greatest(values: Floats) -> Indices:
    return np.argpartition(-values, min(_SUSPECTS, len(values) - 1))[:_SUSPECTS]


def _most_suspect(suspects: Floats) -> Floats:
    return suspects[_greatest(suspects[:, 0])]


@dataclass(frozen=True)
class _Surveying:
    formula: Formula
    whitening: Whitening
    errors: Covariance
    shares: dict[int, Floats]  # of leverage, by level of a fixed effect: enough to pick suspects

    def __call__(self, rows: Rows) -> Survey:
        weights, width = rows.all_weights, 1 + self.whitening.root.shape[1]
        (values, leverages), products = np.empty((2, len(rows))), np.zeros((width, width))
        ways = () if rows.clusters is None else np.ascontiguousarray(rows.clusters.T)
        totals = [ClusterTotals(replace(rows, clusters=own), self.whitening) for own in ways]
        for residuals in residuals_of(rows, self.formula, self.whitening):
            span, values[span], coordinates = residuals
            leverages[span] = weights[span] * np.einsum("ij,ij->i", coordinates, coordinates)
            for own in totals:
                own.add(residuals)
            if self.errors.kind == "robust":
                shrinkage = _room(leverages[span]) ** _LEVERAGE_POWERS[self.errors.hc]
                coordinates *= (weights[span] * values[span] / shrinkage)[:, None]
                products += coordinates.T @ coordinates
        for slot, shares in self.shares.items():
            leverages += weights * shares[rows.x[:, slot].astype(np.intp)]
        squares = weights * values**2
        influence = squares * leverages / _room(leverages) ** 2
        chosen, alone = _greatest(influence), np.count_nonzero(leverages > ALONE)
        suspects = np.column_stack([influence[chosen], rows.x[chosen]])
        scores = [own.scores for own in totals]
        return Survey(float(squares.sum()), int(alone), products, scores, suspects)


def _surveyed(blocks: Parts, surveying: _Surveying) -> Survey:
    """Equal numbers of parts are merged, since clusters' scores can grow with the rows."""
    waiting: list[Survey] = []
    for count, survey in enumerate(blocks.map(surveying), 1):
        while count % 2 == 0:
            survey, count = waiting.pop().merge(survey), count // 2
        waiting.append(survey)
    return reduce(Survey.merge, waiting)


def _room(leverages: Floats) -> Floats:
    return np.where(leverages > ALONE, np.inf, 1 - leverages)


class _Linear(NamedTuple):
    fit: LinearFit
    blocks: Parts
    absorbed: Absorbed | None


def _linearised(found: Estimate, step: type[Working]) -> _Linear:
    problem, absorbed = found.problem, found.absorbed
    if absorbed and step is Working:  # which is how absorbing ends
        return _Linear(absorbed.fit, cast(Parts, absorbed.left), absorbed)
    if problem.is_least_squares:
        return _Linear(found.fit, found.blocks, None)
    blocks = found.blocks.then(step(found.node, problem.loss))
    if not absorbed:
        return _Linear(least_squares(problem, blocks), blocks, None)
    absorbed = absorbed_least_squares(blocks, problem.design, problem.absorbed)
    return _Linear(absorbed.fit, cast(Parts, absorbed.left), absorbed)


def _whitening(linear: _Linear) -> Whitening:
    """Where the terms are nearly redundant, as high powers are, the root has lost digits. The
    coordinates that it gives in double-double are nearly white, and can be whitened again."""
    fit, blocks, absorbed = linear
    whitening, terms = Whitening.of(fit), fit.formula.terms
    assert fit.spectrum
    cheap = blocks.whole is not None and blocks.count * terms.count**2 <= _MOST_POLISHING
    if absorbed or not cheap or fit.spectrum.error < _POLISHED_ERROR:
        return whitening
    rows = blocks.gathered()
    exact, weights = terms.expand_exactly(rows.x) - whitening.origin, rows.all_weights
    parts = (exact[:, n, None] * whitening.root[n] for n in range(terms.count))
    u = sum(parts, Doubled.of(0.0)).high
    u -= np.average(u, 0, weights) * bool(whitening.constant)
    again = inverse_root(u.T @ (u * weights[:, None]))
    return whitening if again is None else replace(whitening, root=whitening.root @ again)


def _cluster_ranges(coded: Coded, rows: Rows) -> list[Any]:
    """For each level, the least and the greatest of its rows' clusters, in each way."""
    assert rows.clusters is not None
    found = []
    for slot, count in coded:
        codes, ways = rows.x[:, slot].astype(np.intp), rows.clusters.T[:2]
        ends = np.zeros((2, len(ways), count), np.uint64)
        for low, high, clusters in zip(*ends, ways, strict=True):
            np.maximum.at(low, codes, ~clusters)  # inverted, so that both merge alike
            np.maximum.at(high, codes, clusters)
        found.append(ends)
    return found


def _free_effects(found: Estimate) -> int:
    """An effect whose levels each lie within one cluster costs clustered errors no freedom, as the
    clusters have paid for it already (Cameron and Miller, 2015)."""
    assert found.absorbed
    ranges = found.blocks.map(partial(_cluster_ranges, found.problem.absorbed))
    ends = reduce(lambda earlier, later: list(map(np.maximum, earlier, later)), ranges)
    crossing = [n for n, (low, high) in enumerate(ends) if (~low < high).any(axis=1).all()]
    return found.absorbed.levels.rank(crossing)


def _squared_length(node: Node) -> Node:
    return Dot([node, node])


def _variance(
    linear: _Linear, design: Design, whitening: Whitening, noise: float
) -> tuple[Node, bool]:
    """As in `Uncertainty`, and whether it is exact."""
    terms, parts, absorbed = linear.fit.formula.terms, list[Node](), linear.absorbed
    if design.count:
        node: Node = Join(design.parts)
        for slot, table in terms.tables.items() if isinstance(terms, Within) else ():
            node = Operation([node, Lookup([INPUT], [slot], [table])], "-")
        parts.append(_squared_length(Affine([node], whitening.root, whitening.origin)))
    if not absorbed:
        return added(*parts, constant=whitening.constant**2), True
    effects, (shares, vectors, exact) = absorbed.effects.by_slot, absorbed.levels.inverse()
    for own, mass, effect in zip(shares, absorbed.levels.masses, effects.values(), strict=True):
        own[mass == 0] = np.nan  # a level that was left out
        own[-1] = mass @ effect**2 / mass.sum() / (noise or 1)  # an unseen level's is unknown
    if vectors:
        node, *others = (Lookup([INPUT], [s], [v]) for s, v in zip(effects, vectors, strict=True))
        for other in others:
            node = Operation([node, other], "+")
        parts.append(_squared_length(node))
    return added(*parts, level_sum([*effects], shares)), exact


def _deviances(node: Node, mean: float, loss: Loss, rows: Rows) -> Floats:
    fitted = loss.inverse_link(node.predict(rows.x))
    return np.array(
        [loss.value(rows.y[:, 0], own) @ rows.all_weights for own in (fitted, np.array(mean))]
    )


def f_test(statistic: float, count: int, freedom: int | None) -> dict[str, Any]:
    from scipy.special import chdtrc, fdtrc

    chance = (
        chdtrc(count, statistic * count) if freedom is None else fdtrc(count, freedom, statistic)
    )
    return {"f": statistic, "df": [count, freedom], "p_value": chance}


def _wald(slopes: Floats, root: Floats, covariance: Floats) -> float:
    """Of the hypothesis that every slope is 0, over their number."""
    values, vectors = np.linalg.eigh(covariance[1:, 1:])
    if not values[0] > 1e-12 * values[-1]:  # as with fewer clusters than slopes
        return np.nan
    return float(np.mean((np.linalg.solve(root, slopes) @ vectors) ** 2 / values))


def _goodness(found: Estimate, linear: _Linear, squares: float, freedom: int) -> dict[str, Any]:
    problem, equations = found.problem, linear.fit.equations
    assert equations
    plain = problem.is_least_squares and not found.absorbed
    whole = equations.summary if plain else found.blocks.reduce(Sums(Design([])))
    if problem.loss.log_link:
        mean = whole.mean[-1] if problem.intercept else 1.0
        deviance, null = reduce(
            np.add, found.blocks.map(partial(_deviances, found.node, mean, problem.loss))
        )
        return {"deviance": deviance, "null_deviance": null, "pearson": squares}
    total = whole.squares[-1] + whole.weight * whole.mean[-1] ** 2 * (not problem.intercept)
    figures = {"deviance": squares, "r2": 1 - squares / total}
    if freedom:
        figures["adjusted_r2"] = 1 - squares / total * (whole.rows - problem.intercept) / freedom
        figures["residual_sd"] = np.sqrt(squares / freedom)
    within = equations.summary.squares[-1]
    return figures | ({"within_r2": 1 - squares / within} if found.absorbed and within else {})


class Inference(NamedTuple):
    errors: Floats  # of the constant and the coefficients
    uncertainty: Uncertainty
    figures: dict[str, Any]
    suspects: Floats  # rows of `x`
    alone: int
    clusters: list[int]  # their number, in each way


def _clustered(scores: list[Scores], rows: int, parameters: int) -> Floats:
    """With two ways: the one's covariance plus the other's, less that of their intersection
    (Cameron, Gelbach and Miller, 2011). All three allow for the fewer clusters, as in fixest."""
    fewest = min(len(own.sums) for own in scores)
    first, *others = (own.products(rows, parameters, fewest) for own in scores)
    return first + others[0] - others[1] if others else first


def infer(found: Estimate, errors: Covariance) -> Inference:
    """Robust errors are those of R's sandwich package. Clustered errors of a deviance take its
    observed curvature, as statsmodels' do."""
    problem, loss, linear = found.problem, found.problem.loss, _linearised(found, Working)
    fit, absorbed, whitening = linear.fit, linear.absorbed, _whitening(linear)
    assert fit.equations
    shares = {}
    if absorbed:
        pairs = zip(problem.absorbed, absorbed.levels.masses, strict=True)
        shares = {slot: 1 / np.where(mass > 0, mass, np.inf) for (slot, _), mass in pairs}
    survey = _surveyed(linear.blocks, _Surveying(fit.formula, whitening, errors, shares))
    rows, slopes = fit.equations.summary.rows, whitening.root.shape[1]
    parameters = slopes + (absorbed.levels.rank() if absorbed else problem.intercept)
    freedom, poisson = rows - parameters, isinstance(loss, Deviance) and loss.power == 1
    squares = survey.squares if fit.low_parts is None else float(fit.squared_residuals[0])
    dispersion = 1.0 if poisson else squares / freedom if freedom else np.nan
    variance, exact = _variance(linear, problem.design, whitening, dispersion)
    figures = {"rows": rows, "residual_df": freedom, "dispersion": dispersion}
    figures |= _goodness(found, linear, squares, freedom)

    tested: int | None = freedom
    covariance, scores = dispersion * np.eye(1 + slopes), survey.scores
    if errors.kind != "classical" and not freedom:
        covariance *= np.nan
    elif errors.kind == "robust":
        covariance = survey.products * (rows / freedom if errors.hc == 1 else 1)
    elif scores:
        if loss.log_link and not poisson:
            whitening = _whitening(curved := _linearised(found, Curved))
            surveying = _Surveying(curved.fit.formula, whitening, errors, {})
            scores = _surveyed(curved.blocks, surveying).scores
        charged = slopes + _free_effects(found) if absorbed else parameters
        covariance = _clustered(scores, rows, charged)
        tested = min(len(own.sums) for own in scores) - 1
    tested = None if loss.log_link else tested
    figures["test_df"] = tested
    if slopes == problem.design.count > 0 and np.isfinite(covariance).all():
        statistic = _wald(fit.formula.coefficients[:, 0], whitening.root, covariance)
        figures |= {"f_test": f_test(statistic, slopes, tested)} if np.isfinite(statistic) else {}
    uncertainty = Uncertainty(
        variance, float(np.nan_to_num(dispersion)), freedom, parameters, exact
    )
    sizes, clusters = spreads(whitening.estimates, covariance), [len(own.sums) for own in scores]
    if len(clusters) > 1:  # a difference of covariances can give a variance under 0
        sizes[sizes == 0] = np.nan
    return Inference(sizes, uncertainty, figures, survey.suspects[:, 1:], survey.alone, clusters)
