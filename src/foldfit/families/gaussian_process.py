"""Gaussian process regression with a Matérn kernel in a learned distance.

Above a few thousand rows it is the subset of regressors (Rasmussen and Williams, 2006, 8.3).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldfit.bases import Terms
from foldfit.bases.radial import RadialTerms
from foldfit.blocks.rows import Floats
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks, InMemory, Sums
from foldfit.families.family import Settings
from foldfit.families.groundwork import Base, Flexible, Groundwork
from foldfit.families.smooth import predict_each, smooth_fit
from foldfit.graph.building import formula_node
from foldfit.graph.nodes import Basis, Node
from foldfit.linear.cholesky import solve_positive
from foldfit.linear.formula import Formula

_MOST_EXACT_ROWS, _CENTRES = 2500, 1000


@dataclass(frozen=True)
class _Bumps(Terms):
    """Matérn terms around some rows. The prior is that of the full model."""

    place: Node
    centres: Floats
    noise: float

    @cached_property
    def bumps(self) -> RadialTerms:
        return RadialTerms(self.centres, np.ones(self.centres.shape[1]), "matern")

    @property
    def count(self) -> int:
        return len(self.centres)

    def expand(self, x: Floats) -> Floats:
        return self.bumps.expand(self.place.evaluate(x))

    def names(self, columns: Sequence[str]) -> list[str]:
        return self.bumps.names(columns)

    def prior(self) -> Floats:
        return self.noise * self.bumps.expand(self.centres)

    def penalty(self, spread: Floats) -> Floats:
        return np.full(self.count, 1e-3 * self.noise**0.5)  # only to keep near centres apart


def _formulas(place: Node, noises: list[float], blocks: Blocks) -> list[Formula]:
    rows = blocks.sample.rows
    if blocks.count > _MOST_EXACT_ROWS:
        centres = np.unique(place.evaluate(rows.x[:_CENTRES]), axis=0)
        summary = blocks.reduce(Sums(_Bumps(place, centres, noises[0])))
        return [smooth_fit(summary, _Bumps(place, centres, noise)) for noise in noises]
    terms, weights = _Bumps(place, place.evaluate(rows.x), 0.0), rows.all_weights
    covariance, level = terms.bumps.expand(terms.centres), weights @ rows.y / weights.sum()
    np.fill_diagonal(covariance, 1.0)
    solutions = (
        solve_positive(covariance, noise / weights + 1e-8, rows.y - level) for noise in noises
    )
    return [Formula(terms, np.zeros(len(rows)), level, own) for own in solutions]


class GaussianProcess(Flexible):
    """`smoothing` multiplies the noise that the marginal likelihood suggests."""

    name = "gaussian-process"
    sentence = "a smooth surface of bumps around training rows, in a distance learned from the data"
    settings = Flexible.settings | {"smoothing": check_amount}
    searched = "smoothing", (0.25, 1.0, 4.0)

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        metric = work.metrics_for(base).far
        noises = [metric.noise * own["smoothing"] for own in grid]
        return predict_each(_formulas(base.place(metric), noises, InMemory(base.data)), x)

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        metric = work.metrics.far
        (formula,) = _formulas(
            place := base.place(metric), [metric.noise * settings["smoothing"]], left
        )
        assert isinstance(formula.terms, _Bumps)
        bumps = Basis([place], formula.terms.bumps)
        return formula_node([bumps], formula)
