"""Folds, penalties and degrees for any loss: exactly, or roughly for a few times ridge's cost.

The rough path replaces the loss by its quadratic approximation around a pilot fit, and answers
every setting from that one summary. It is most accurate near the pilot, so each of the pilot's few
steps takes the penalty that Takeuchi's criterion favours: the settings that may win are near it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Matrix, Rows
from foldfit.linear.direct import summed_squares
from foldfit.linear.formula import Formula
from foldfit.linear.lasso import Lasso
from foldfit.linear.leave_out import formula_for
from foldfit.linear.newton import Reweighting
from foldfit.linear.objective import Expanded, NoOptimum, Objective, each_target, in_memory, thinned
from foldfit.linear.reweighted import minimise, pose
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, summarise
from foldfit.losses import Loss, Pinball

_PILOT_STEPS = 4
_PILOT_ROWS = 2000  # and some more for each term
_CAUTION = 0.1
_SHORTER = 0.5 ** np.arange(8)


class LossPath(Path):
    """Settings run over `nested` terms, each a leading block of the last, then over `alphas`.

    Predictions are on the target's scale, and NaN for a setting with no finite optimum.
    """

    def __init__(
        self,
        nested: Sequence[Terms],
        alphas: Sequence[float],
        loss: Loss,
        *,
        l1_ratio: float = 0.0,
        intercept: bool = True,
        rough: bool = False,
    ) -> None:
        self.nested, self.alphas, self.loss = nested, np.array(alphas, float), loss
        self.l1_ratio, self.intercept, self.rough = l1_ratio, intercept, rough

    def _pose(self, rows: Rows, terms: Terms) -> Objective:
        return pose(
            in_memory(rows),
            rows,
            terms,
            self.loss,
            self.l1_ratio,
            intercept=self.intercept,
            penalised=bool(self.alphas.any()),
        )

    def _exact(self, rows: Rows, terms: Terms) -> Formula:
        """From the strongest penalty down, each fit starting at the one before."""
        posed, start = self._pose(rows, terms), None
        planes = np.full((terms.count + 1, len(self.alphas)), np.nan)
        for number in np.argsort(-self.alphas):
            objective = replace(posed, alpha=float(self.alphas[number]))
            with suppress(NoOptimum):
                fit, start = minimise(in_memory(rows), rows, objective, start)
                planes[:, number] = objective.plane(fit.formula)
        return Formula(terms, posed.origin, planes[0], planes[1:])

    def _along(self, equations: Equations) -> tuple[Formula, Floats] | None:
        """Every penalty's solution and its effective number of terms, unless it takes a factor."""
        if self.l1_ratio:
            formula = Lasso.of(equations).solve(self.alphas, self.l1_ratio)
            return formula, np.count_nonzero(formula.coefficients, axis=0)
        if (spectrum := equations.spectrum(self.alphas)) is None:
            return None
        freedom = (spectrum.values - spectrum.included) @ spectrum.shrinkage(self.alphas)
        return formula_for(equations, spectrum, self.alphas), freedom

    def _solved(
        self, objective: Objective, summary: Summary, terms: Terms
    ) -> tuple[Formula, Floats]:
        """A rough answer can spare the digits that a factor of the rows would bring."""
        own = replace(objective, terms=terms, scales=objective.scales[: terms.count])
        summary = summary.leading(terms.count)
        found = self._along(own.equations(summary)) or self._along(
            own.equations(summary.as_factor())
        )
        assert found is not None
        return found

    def _local(self, residuals: Floats, rows: Rows, freedom: float) -> Loss:
        """The loss, scaled or smoothed to suit a fit's residuals."""
        if not isinstance(self.loss, Pinball):
            return self.loss.scaled_to(residuals, rows.all_weights)
        tail = min(self.loss.level, 1 - self.loss.level)
        share = 2 * np.sqrt(tail) * ((freedom + np.log(len(rows))) / len(rows)) ** 0.4
        return self.loss.rounded(residuals, rows.all_weights, min(share, 0.7))

    def _pilot(self, objective: Objective, rows: Rows) -> tuple[Objective, Floats]:
        count = objective.terms.count
        x, y, weights = objective.terms.expand(rows.x), rows.y[:, 0], rows.all_weights
        plain = Expanded(count, objective.terms.magnitude, objective.scales)
        plane, used = objective.constant(rows), float(count)
        linear = objective.linear(x, plane)
        for step in range(_PILOT_STEPS):
            loss = self._local(y - linear, rows, used)
            curvatures, working = loss.newton(y, linear, _CAUTION if step else 1.0)
            curvatures = curvatures * weights
            summary = summarise(
                Rows(x, working[:, None], curvatures), plain, factored=len(y) <= count
            )
            formula, freedom = self._solved(objective, summary, objective.terms)
            noise = np.square(curvatures * (working - linear)).sum() / curvatures.sum()
            optimism = 2 * noise * freedom * len(y) / np.maximum(len(y) - freedom - 2, 1e-3)
            best = int(np.argmin(summed_squares(summary, formula)[0] + optimism))
            objective, used = replace(objective, alpha=float(self.alphas[best])), freedom[best]
            value = weights @ loss.cost(y, linear) + objective.penalty(plane)
            change = objective.plane(formula, best) - plane
            for length in _SHORTER:
                moved = objective.linear(x, trial := plane + length * change)
                with np.errstate(over="ignore", invalid="ignore"):
                    if weights @ loss.cost(y, moved) + objective.penalty(trial) <= value:
                        plane, linear = trial, moved
                        break
        return replace(objective, loss=self._local(y - linear, rows, used)), plane

    def _rough(self, rows: Rows) -> list[Formula]:
        top = self.nested[-1]
        few = thinned(rows, _PILOT_ROWS + 10 * top.count)
        objective, plane = self._pilot(self._pose(few, top), few)
        survey = Reweighting(top, objective, plane, _CAUTION, len(rows) <= top.count)(rows)
        formulas = [self._solved(objective, survey.summary, terms)[0] for terms in self.nested]
        if self.loss.log_link and self.intercept and not rows.y.any():
            return [replace(own, level=own.level * np.nan) for own in formulas]
        return formulas

    def predict(self, train: Rows, x: Matrix) -> Floats:
        out = np.empty((len(self.nested), len(self.alphas), x.shape[0], train.y.shape[1]))
        for target, rows in enumerate(each_target(train)):
            formulas = (
                self._rough(rows)
                if self.rough
                else [self._exact(rows, terms) for terms in self.nested]
            )
            for part, formula in zip(out, formulas, strict=True):
                part[:, :, target] = self.loss.inverse_link(formula.predict(x)).T
        return out.reshape(-1, *out.shape[2:])
