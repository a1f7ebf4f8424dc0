"""Gaussian process regression in a learned distance, alone and on the additive model's residuals.

The latter is known as regression kriging (Hengl, Heuvelink and Rossiter, 2007).
"""

from dataclasses import replace

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.closeness import Close, Distance
from foldfit.families.family import Search, Settings
from foldfit.families.groundwork import FEW_ROWS, Base, Flexible, Groundwork
from foldfit.families.inducing import induced_surface
from foldfit.graph.building import added
from foldfit.graph.neighbours import Rule
from foldfit.graph.nodes import Function, Node, PatchSum
from foldfit.process.patches import Patches, fit_patches

_MANY_ROWS = 50_000  # above which the process that stands alone is one surface, and not patches
_PROBES = 100
_NEIGHBOURS = 30  # of each query, among more rows than memory holds


def _surface(base: Base, distance: Distance, settings: Settings, blocks: Blocks) -> Node:
    noise = distance.embedding.noise * settings["smoothing"]
    return induced_surface(distance.place(base), noise, blocks)


def _is_too_sparse(base: Base, distance: Distance) -> bool:
    """Whether the signal between neighbouring rows exceeds the noise that a few of them leave."""
    found, places = distance.embedding, distance.place(base).transform(base.rows.x)
    places -= places.mean(axis=0)
    norms = np.einsum("rc,rc->r", places, places)
    gaps = [np.partition(norms - places @ (2 * own), 1)[1] + own @ own for own in places[:_PROBES]]
    unseen = np.mean(np.clip(gaps, 0, 1) ** (found.exponent / 2))
    return bool(unseen > 2 * found.noise / base.rows.all_weights.mean() / _NEIGHBOURS)


class GaussianProcess(Close):
    """`smoothing` multiplies the noise that the marginal likelihood suggests."""

    name = "gaussian-process"
    sentence = "a smooth surface of bumps around training rows, in a distance learned from the data"
    settings = Flexible.settings | {"smoothing": check_amount}
    searched = "smoothing", (0.3, 1.0, 3.0)

    def grid(self, search: Search) -> list[Settings]:
        """Each value costs a whole fit, and on many rows the likelihood's own is reliable."""
        grid = super().grid(search)
        return grid if len(search.data) < FEW_ROWS else [grid[len(grid) // 2]]

    def _fit(self, base: Base, distance: Distance, grid: list[Settings]) -> list[Patches]:
        found, places = distance.embedding, distance.place(base).transform(base.rows.x)
        noises = [found.noise * own["smoothing"] for own in grid]
        return fit_patches(
            replace(base.rows, x=places, y=self.target(base)), found.exponent, noises
        )

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        if not self.of_residuals and len(work.data) > _MANY_ROWS:
            distance, blocks = self.distance(work, base), InMemory(base.data)
            return np.array([_surface(base, distance, own, blocks).predict(x) for own in grid])
        places = (distance := self.distance(work, base)).place(base).transform(x)
        found = np.array([own.predict(places) for own in self._fit(base, distance, grid)])
        return found + base.node.predict(x) if self.of_residuals else found

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        if not self.of_residuals and (len(work.data) > _MANY_ROWS or left.count > len(left.sample)):
            return _surface(base, self.distance(work), settings, left)
        (patches,) = self._fit(base, distance := self.distance(work), [settings])
        bumps = PatchSum([distance.place(base)], patches)
        return added(base.node, bumps) if self.of_residuals else bumps


class RegressionKriging(GaussianProcess):
    name = "kriging"
    sentence = "a curve for each column, corrected by the errors at similar training rows"
    of_residuals = True

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        """Where a sample is too sparse, each query has a fit to its nearest among all the rows."""
        if left.count == len(left.sample) or not _is_too_sparse(base, self.distance(work)):
            return super().finish(work, base, settings, left)
        found = (distance := self.distance(work)).embedding
        place, noise = (
            Function([distance.place(base)], "float32"),
            found.noise * settings["smoothing"],
        )
        rule = Rule("kriging", _NEIGHBOURS, np.ones(place.width), noise, exponent=found.exponent)
        return added(base.node, left.less(base.node).neighbours(place, rule))
