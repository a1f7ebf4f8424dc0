"""The lasso and the elastic net, from the summaries of least squares.

With P the terms' penalty scales and r the `l1_ratio`, they minimise the squared error plus
alpha ((1 - r) |Pc|^2 + r |Pc|_1). A coefficient is 0 while its term's product with the residuals
is within alpha r P / 2. So of many terms, only those near that limit are multiplied with each
other, and one product with the residuals then shows whether any other should have been.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.bases.basis import MOST_TERMS
from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Folds, Indices, Matrix, Rows, check_finite, dense
from foldfit.blocks.threads import spans
from foldfit.errors import InputError, warn
from foldfit.linear import sparse
from foldfit.linear.active_set import SLACK, follow
from foldfit.linear.fit import LossFit
from foldfit.linear.formula import Formula
from foldfit.linear.paths import LinearPath
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, summarise

_FEW_TERMS = 200  # for which screening would cost more than it saves
_STRETCH = 5  # penalties that share a screening
_NEAR = 0.8  # of its limit, beyond which a term may well enter within a stretch


@dataclass(frozen=True)
class Lasso:
    """Terms' cross-products G: `matrix` itself, or F'F - shift shift' if that is a factor F."""

    matrix: Any  # a factor may be sparse
    shift: Floats | None  # None for the cross-products themselves
    cross: Floats  # terms x targets
    lengths: Floats  # the root of G's diagonal, and infinite for a term that does not vary
    penalty: Floats
    formula: Callable[[Floats], Formula]  # for terms x (settings x targets) coefficients
    equations: Equations | None = None

    @staticmethod
    def of(equations: Equations) -> "Lasso":
        summary, count = equations.summary, equations.summary.terms
        if summary.factored and len(summary.matrix) <= count:
            factor = equations.factor
            matrix, shift = factor[:, :count], np.zeros(count)
            cross = matrix.T @ factor[:, count:]
        else:
            matrix, shift = equations.products[:, :count], None
            cross = equations.products[:, count:]
        lengths = np.where(equations.varying, equations.scale * np.sqrt(summary.weight), np.inf)
        formula = partial(Formula.through_mean, equations)
        return Lasso(matrix, shift, cross, lengths, equations.penalty, formula, equations)

    @staticmethod
    def of_rows(
        rows: Rows, terms: Terms, *, intercept: bool, summary: Summary | None = None
    ) -> "Lasso":
        """Many sparse columns stay sparse, and are centred only implicitly."""
        if not stays_sparse(rows.x, terms):
            summary = summary or summarise(rows, terms, factored=len(rows) <= terms.count)
            return Lasso.of(Equations(summary, terms, intercept=intercept))
        from scipy.sparse import csc_array, diags_array

        check_finite(rows.x, "X")
        weights, total = rows.all_weights, rows.all_weights.sum()
        share = weights / total * intercept
        mean, level = share @ rows.x, share @ rows.y
        factor = csc_array(diags_array(np.sqrt(weights)) @ rows.x)
        raw = factor.multiply(factor).sum(axis=0)
        squares = raw - total * mean**2
        lengths = np.sqrt(np.where(squares > 1e-12 * raw, squares, np.inf))
        cross = rows.x.T @ (weights[:, None] * (rows.y - level))

        def formula(coefficients: Floats) -> Formula:
            return Formula(terms, mean, np.resize(level, coefficients.shape[1]), coefficients)

        return Lasso(factor, np.sqrt(total) * mean, cross, lengths, np.ones(terms.count), formula)

    def largest_alpha(self, l1_ratio: float) -> float:
        """The least penalty under which every coefficient is 0."""
        pulls = np.abs(self.cross / self.penalty[:, None])[np.isfinite(self.lengths)]
        return float(2 * pulls.max(initial=0.0) / l1_ratio)

    def _gram(self, chosen: Indices) -> Floats:
        if self.shift is None:
            return np.asarray(self.matrix[np.ix_(chosen, chosen)])
        part, shift = self.matrix[:, chosen], self.shift[chosen]
        gram = dense(part.T @ part)
        return gram - np.outer(shift, shift) if shift.any() else gram

    def _times(self, coefficients: Floats) -> Floats:
        """Settings x terms coefficients, mostly zero, times G."""
        used = np.flatnonzero(coefficients.any(axis=0))
        own = coefficients[:, used]
        if self.shift is None:
            return np.asarray(own @ self.matrix[used])
        fitted = own @ self.matrix[:, used].T
        return np.asarray(fitted @ self.matrix - np.outer(own @ self.shift[used], self.shift))

    def _among(
        self, chosen: Indices, target: int, alphas: Floats, l1_ratio: float, start: Floats
    ) -> Floats:
        """Penalties x terms, with all but the chosen terms held at zero."""
        if len(chosen) > MOST_TERMS:
            raise InputError(
                f"Over {MOST_TERMS:,} terms would keep a coefficient. Raise alpha or l1_ratio."
            )
        lengths, gram = self.lengths[chosen], self._gram(chosen)
        gram /= lengths
        gram /= lengths[:, None]
        penalty = self.penalty[chosen] / lengths
        found, solved = follow(
            gram,
            self.cross[chosen, target] / lengths,
            np.outer(alphas * (1 - l1_ratio), penalty**2),
            np.outer(alphas * l1_ratio / 2, penalty),
            start[chosen] * lengths,
        )
        if not solved:
            warn("The lasso did not converge, as some terms are nearly redundant. Raise alpha.")
        out = np.zeros((len(alphas), len(start)))
        out[:, chosen] = found / lengths
        return out

    def _screened(self, target: int, alphas: Floats, l1_ratio: float) -> Floats:
        """A few penalties at a time, among the terms that are nearest to entering."""
        cross, varying = self.cross[:, target], np.isfinite(self.lengths)
        slack = SLACK * np.abs(cross / self.lengths).max() * np.where(varying, self.lengths, 0.0)
        per_pull = 2 * varying / (l1_ratio * self.penalty)
        out, current = np.zeros((len(alphas), len(cross))), np.zeros(len(cross))
        holding = np.abs(cross[None]) * per_pull  # the penalty that would hold each term at zero
        for span in spans(len(alphas), _STRETCH):
            chosen, own = current != 0, alphas[span]
            strain = holding[-1] / own[-1]
            while True:
                fresh = np.flatnonzero((strain > _NEAR) & ~chosen)
                chosen[fresh[np.argsort(-strain[fresh])[: max(chosen.sum(), _FEW_TERMS)]]] = True
                found = self._among(np.flatnonzero(chosen), target, own, l1_ratio, current)
                holding = (np.abs(cross - self._times(found)) - slack) * per_pull
                strain = (holding / own[:, None]).max(axis=0)
                if not (strain[~chosen] > 1).any():
                    break
                current = found[0]
            out[span], current = found, found[-1]
        return out

    def solve(self, alphas: Floats, l1_ratio: float) -> Formula:
        """One formula whose outputs are penalties x targets, flattened."""
        (count, targets), order = self.cross.shape, np.argsort(-alphas)
        varying, out = (
            np.flatnonzero(np.isfinite(self.lengths)),
            np.empty((count, len(alphas), targets)),
        )
        for target in range(targets):
            if count <= _FEW_TERMS or not alphas.min():
                found = self._among(varying, target, alphas[order], l1_ratio, np.zeros(count))
            else:
                found = self._screened(target, alphas[order], l1_ratio)
            out[:, order, target] = found.T
        return self.formula(out.reshape(count, len(alphas) * targets))

    def fit(self, alpha: float, l1_ratio: float) -> LossFit:
        formula = self.solve(np.array([alpha]), l1_ratio)
        unknown = np.full(len(formula.level), np.nan)
        return LossFit(formula, alpha, unknown, self.equations, l1_ratio=l1_ratio)


def stays_sparse(x: Matrix, terms: Terms) -> bool:
    return isinstance(terms, PlainTerms) and sparse.is_large(x)


def largest_alpha(rows: Rows, terms: Terms, l1_ratio: float, *, intercept: bool = True) -> float:
    """The least penalty under which every coefficient is 0, for the squared loss."""
    return Lasso.of_rows(rows, terms, intercept=intercept).largest_alpha(l1_ratio)


class LassoPath(LinearPath):
    """Settings run over `alphas`, within each of `terms` if those are several nested ones."""

    def __init__(
        self,
        terms: Terms | Sequence[Terms],
        alphas: Sequence[float],
        l1_ratio: float,
        *,
        intercept: bool = True,
    ) -> None:
        super().__init__(
            [terms] if isinstance(terms, Terms) else terms, alphas, intercept=intercept
        )
        self.l1_ratio = l1_ratio

    def formulas(self, summary: Summary, factor: Callable[[], Summary]) -> list[Formula]:
        each = (
            Equations(summary.leading(terms.count), terms, intercept=self.intercept)
            for terms in self.nested
        )
        return [Lasso.of(equations).solve(self.alphas, self.l1_ratio) for equations in each]

    def _fit(self, rows: Rows, index: Indices | None) -> list[Formula]:
        if not stays_sparse(rows.x, self.nested[-1]):
            return super()._fit(rows, index)
        own = rows if index is None else rows.take(index)
        lasso = Lasso.of_rows(own, self.nested[-1], intercept=self.intercept)
        return [lasso.solve(self.alphas, self.l1_ratio)]

    def shares_summaries(self, rows: Rows, folds: Folds) -> bool:
        return super().shares_summaries(rows, folds) and not stays_sparse(rows.x, self.nested[-1])

    def predict_with(self, formulas: list[Formula], x: Matrix) -> Floats:
        if not stays_sparse(x, self.nested[-1]):
            return super().predict_with(formulas, x)
        return formulas[0].predict(x).reshape(x.shape[0], len(self.alphas), -1).swapaxes(0, 1)

    def leave_one_out(self, rows: Rows) -> Floats:
        return Path.leave_one_out(self, rows)
