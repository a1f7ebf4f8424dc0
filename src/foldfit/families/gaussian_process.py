"""Gaussian process regression in a learned distance, alone and on the additive model's residuals.

The latter is known as regression kriging (Hengl, Heuvelink and Rossiter, 2007).
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.closeness import Close, Distance, Offered
from foldfit.families.family import Search, Settings
from foldfit.families.groundwork import FEW_ROWS, Base, Flexible, Groundwork
from foldfit.families.inducing import induced_surface
from foldfit.graph.building import added
from foldfit.graph.neighbours import Rule
from foldfit.graph.nodes import Function, Node, PatchSum
from foldfit.process.embedding import Effort
from foldfit.process.patches import Patches, fit_patches

_MANY_ROWS = 50_000  # above which the process that stands alone is one surface, and not patches
_PROBES = 100
_NEIGHBOURS = 30  # of each query, among more rows than memory holds
# From afar, what only the very nearest rows share (one day's weather) looks like noise.
_FAINT_SIGNAL, _FEWEST_FOR_A_CLOSER_LOOK = 10.0, 4000  # the noise over the signal; rows
_CLOSER_LOOK: dict[str, Any] = {"distance": 12.0, "exponent": 1.0, "rate": 0.18}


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


class _Patched(Close):
    """Exact fits to patches. `smoothing` multiplies the noise that the likelihood suggests."""

    settings = Flexible.settings | {"smoothing": check_amount}
    searched = "smoothing", (0.3, 1.0, 3.0)

    @abstractmethod
    def target(self, base: Base) -> Floats: ...

    def grid(self, search: Search) -> list[Settings]:
        """Each value costs a whole fit, and on many rows the likelihood's own is reliable."""
        grid = super().grid(search)
        return grid if len(search.data) < FEW_ROWS else [grid[len(grid) // 2]]

    def _fit(
        self, work: Groundwork, base: Base, distance: Distance, grid: list[Settings]
    ) -> tuple[Node, list[Patches]]:
        def fit() -> tuple[Node, list[Patches]]:
            found, place = distance.embedding, distance.place(base)
            rows = replace(base.rows, x=place.transform(base.rows.x), y=self.target(base))
            return place, fit_patches(rows, found.exponent, [found.noise * own for own in values])

        values = [own["smoothing"] for own in grid]
        return base.once((distance, *values), fit) if work.search.nesting else fit()

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        place, fits = self._fit(work, base, self.distance(work, base), grid)
        places = place.transform(x)
        return np.array([own.predict(places) for own in fits])

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        nesting = work.search.nesting  # whose outermost search needs the others' whole grids
        grid = self.grid(work.search) if nesting and not nesting.is_outermost else [settings]
        place, fits = self._fit(work, base, self.distance(work), grid)
        return PatchSum([place], fits[grid.index(settings)])


class GaussianProcess(_Patched):
    name = "gaussian-process"
    sentence = "a smooth surface of bumps around training rows, in a distance learned from the data"
    effort = Effort(steps=160, block=192, near=0.7, rate=0.15, freedom=0.7)

    def target(self, base: Base) -> Floats:
        return base.rows.y

    def learn(self, base: Base, effort: Effort, rows: int) -> Distance:
        return Distance.learn(base, Offered.of(base, total=False), self.target(base), effort)

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        if len(work.data) <= _MANY_ROWS:
            return super().predict(work, base, grid, x)
        distance, blocks = self.distance(work, base), InMemory(base.data)
        return np.array([_surface(base, distance, own, blocks).predict(x) for own in grid])

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        if len(work.data) <= _MANY_ROWS and left.count == len(left.sample):
            return super().finish(work, base, settings, left)
        return _surface(base, self.distance(work), settings, left)


class RegressionKriging(_Patched):
    name = "kriging"
    sentence = "a curve for each column, corrected by the errors at similar training rows"
    # The residuals matter only among near rows.
    effort = Effort(steps=280, block=128, near=1.0, rate=0.13, freedom=1.0)

    def target(self, base: Base) -> Floats:
        return base.residuals

    def learn(self, base: Base, effort: Effort, rows: int) -> Distance:
        offered, y = Offered.of(base, total=True), self.target(base)
        found = Distance.learn(base, offered, y, effort)
        faint = found.embedding.noise > _FAINT_SIGNAL * base.rows.all_weights.mean()
        if not faint or rows < _FEWEST_FOR_A_CLOSER_LOOK:
            return found
        steps = effort.steps  # doubled, since it has further to go
        closer = effort._replace(**_CLOSER_LOOK, steps=2 * steps, patience=steps // 2)
        both = found, Distance.learn(base, offered, y, closer)
        return min(both, key=lambda own: own.embedding.noise)

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        return super().predict(work, base, grid, x) + base.node.predict(x)

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        """Where a sample is too sparse, each query has a fit to its nearest among all the rows."""
        distance = self.distance(work)
        if left.count == len(left.sample) or not _is_too_sparse(base, distance):
            return added(base.node, super().finish(work, base, settings, left))
        found, place = distance.embedding, Function([distance.place(base)], "float32")
        noise = found.noise * settings["smoothing"]
        rule = Rule("kriging", _NEIGHBOURS, np.ones(place.width), noise, exponent=found.exponent)
        return added(base.node, left.less(base.node).neighbours(place, rule))
