"""A formula's coefficients, under any loss, and the terms that the rows cannot tell apart."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from foldfit.blocks.rows import Floats, Mask, Rows, totals
from foldfit.errors import InputError, listing
from foldfit.families.absorbing import Absorbed, Coded, absorb
from foldfit.families.effects import Effects
from foldfit.formulas.design import Design
from foldfit.formulas.table import Parts
from foldfit.graph.building import formula_node
from foldfit.graph.nodes import Node
from foldfit.linear.direct import decompose_summary, fit_decomposed, solve
from foldfit.linear.fit import LinearFit
from foldfit.linear.reweighted import fit_loss, minimise, pose
from foldfit.linear.summary import Summary, Sums
from foldfit.losses import Deviance, Loss

_ALWAYS_REFINED = 50_000  # cells of the design
_TOLERATED_ERROR = 1e-10  # of a larger one's solution, beyond which it is refined as well
_INVOLVED = 1e-6  # a term's part in a combination that vanishes, beside the largest part


@dataclass(frozen=True)
class Problem:
    design: Design
    intercept: bool
    absorbed: Coded
    loss: Loss
    alpha: float
    l1_ratio: float

    @property
    def shows_intercept(self) -> bool:
        """Fixed effects take its place."""
        return self.intercept and not self.absorbed

    @property
    def is_least_squares(self) -> bool:
        return self.loss.is_quadratic and not self.alpha


class Estimate(NamedTuple):
    problem: Problem
    blocks: Parts  # without any rows that say nothing
    fit: LinearFit
    node: Node  # the linear predictor, without any offset
    absorbed: Absorbed | None = None
    converged: bool = True


def least_squares(problem: Problem, blocks: Parts, summary: Summary | None = None) -> LinearFit:
    """From summaries alone."""
    design = problem.design
    summary = summary or blocks.reduce(Sums(design))
    factor = partial(blocks.reduce, Sums(design, factored=True))
    posed = decompose_summary(summary, factor, design, np.zeros(1), intercept=problem.intercept)
    return solve(*posed, 0.0)


def _refined(fit: LinearFit, blocks: Parts) -> LinearFit:
    assert fit.equations
    assert fit.spectrum
    count = fit.formula.terms.count
    wanted = blocks.count * count <= _ALWAYS_REFINED or fit.spectrum.error > _TOLERATED_ERROR
    if blocks.whole is None or not (wanted and count):
        return fit
    return fit_decomposed(blocks.gathered(), fit.equations, fit.spectrum, 0.0)


def _tally(coded: Coded, rows: Rows) -> Floats:
    """For each level of each category in turn: its rows, and those with a positive target."""
    counted = np.ones(len(rows)), np.where(rows.y[:, 0] > 0, 1.0, 0.0)
    return np.hstack(
        [[totals(rows.x[:, s].astype(np.intp), own, n + 1) for own in counted] for s, n in coded]
    )


def _without(levels: dict[int, Mask], rows: Rows) -> Rows:
    among = [own[rows.x[:, slot].astype(np.intp)] for slot, own in levels.items()]
    return rows.take(~np.any(among, axis=0))


def _halfway(mean: float, loss: Loss, rows: Rows) -> Rows:
    """The first step of reweighting, from predictions between each target and their mean."""
    y = rows.y[:, 0]
    weights, target = loss.reweighted(y, loss.link((y + mean) / 2))
    return replace(rows, y=target[:, None], weights=rows.all_weights * weights)


def _with_effects(problem: Problem, blocks: Parts) -> Estimate:
    """A level whose counts are all 0 has no finite effect, and says nothing of the slopes. Its rows
    are left out, and it takes the lowest effect of the others."""
    design, loss, coded, first, empty = problem.design, problem.loss, problem.absorbed, None, {}
    if isinstance(loss, Deviance):
        seen, positive = reduce(np.add, blocks.map(partial(_tally, coded)))
        masks = np.split((seen > 0) & (positive == 0), np.cumsum([n + 1 for _, n in coded]))
        empty = {slot: own for (slot, _), own in zip(coded, masks, strict=False) if own.any()}
        blocks = blocks.then(partial(_without, empty)) if empty else blocks
        sample = blocks.sample.rows
        first = partial(_halfway, loss.best_constant(sample.y[:, 0], sample.all_weights), loss)
    found = absorb(blocks, design, loss, coded, first)
    effects = found.effects.by_slot
    effects = effects | {s: np.where(own, effects[s].min(), effects[s]) for s, own in empty.items()}
    node = found._replace(effects=Effects(effects)).node(design)
    return Estimate(problem, blocks, found.fit, node, found, found.converged)


def estimate(problem: Problem, blocks: Parts) -> Estimate:
    """Redundant terms share their effect in some way, which serves for predicting."""
    design, loss, sample = problem.design, problem.loss, blocks.sample.rows
    alpha, share, intercept, converged = problem.alpha, problem.l1_ratio, problem.intercept, True
    if problem.absorbed:
        return _with_effects(problem, blocks)
    if loss.is_quadratic:
        fit = fit_loss(
            blocks.reduce, sample, design, loss, alpha, l1_ratio=share, intercept=intercept
        )
    else:
        posed = pose(
            blocks.reduce, sample, design, loss, share, intercept=intercept, penalised=False
        )
        fit, found = minimise(blocks.reduce, sample, replace(posed, alpha=alpha))
        converged = found is None or found.converged
    return Estimate(problem, blocks, fit, formula_node(design.parts, fit.formula), None, converged)


def _distinguishable(fit: LinearFit) -> Mask:
    """As in R, of terms that are combinations of each other, the last is left out."""
    assert fit.equations
    kept, varying = fit.equations.varying.copy(), np.flatnonzero(fit.equations.varying)
    if fit.rank == len(varying):
        return kept
    factor = fit.equations.factor[:, varying]
    vanishing = np.linalg.svd(factor / np.linalg.norm(factor, axis=0))[2][fit.rank :]
    while len(vanishing):
        sizes = np.linalg.norm(vanishing, axis=0)
        last = np.flatnonzero(sizes > _INVOLVED * sizes.max())[-1]
        kept[varying[last]] = False
        vanishing = np.linalg.qr(vanishing[:, last, None], mode="complete")[0][:, 1:].T @ vanishing
    return kept


def _check_not_absorbed(design: Design, fit: LinearFit, effects: list[str]) -> None:
    assert fit.equations
    varying = [term.factors for term, own in design.by_term(fit.equations.varying) if own.any()]
    # The a of a*b is merely left out, as its interaction is what was wanted.
    if lost := [t.text for t in design.terms if not any(t.factors <= own for own in varying)]:
        raise InputError(
            f"The fixed effects of {listing(effects)} absorb {listing(lost)}: nothing of it varies "
            "once they are taken out, so it has no coefficient. Remove it, or the effect."
        )


def identified(
    problem: Problem, blocks: Parts, summary: Summary | None, effects: list[str]
) -> Estimate:
    """With every digit, and without redundant terms. `summary` may spare a pass."""
    if problem.alpha:
        return estimate(problem, blocks)
    if problem.absorbed:
        found = estimate(problem, blocks)
        kept = _distinguishable(found.fit)
        _check_not_absorbed(problem.design, found.fit, effects)
        return found if kept.all() else estimate(_keeping(problem, kept), blocks)
    fit = least_squares(problem, blocks, summary)
    if not (kept := _distinguishable(fit)).all():
        return identified(_keeping(problem, kept), blocks, None, effects)
    if not problem.is_least_squares:
        return estimate(problem, blocks)
    fit = _refined(fit, blocks)
    return Estimate(problem, blocks, fit, formula_node(problem.design.parts, fit.formula))


def _keeping(problem: Problem, kept: Mask) -> Problem:
    return replace(problem, design=problem.design.keeping(kept))
