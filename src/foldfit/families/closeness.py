"""What the families that go by a learned distance share.

Each column offers the embedding its value or its level, and its effect in the additive fit. Missing
cells' flags and the identifiers' effects are offered too.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from foldfit.blocks.rows import Floats, Mask, Rows
from foldfit.errors import InputError
from foldfit.families.groundwork import FEW_ROWS, Base, Flexible, Groundwork
from foldfit.graph.building import added, joined
from foldfit.graph.nodes import INPUT, Affine, Basis, Lookup, Missing, Node
from foldfit.process.embedding import Effort, Embedding, learn_embedding

_MOST_COLUMNS = 32
_MOST_LABELS = 120  # values of a number, up to which each may have a place of its own
_SCREENED_ROWS = 20_000

# On few rows, stopping early is a second prior.
_OF_FEW = Effort(steps=50, block=192, near=0.7, rate=0.15, freedom=0.5)
# A distance that had seen a fold's test rows would flatter it, so each learns its own, in haste.
_FOLDS_WORTH, _FEWEST_STEPS, _HASTY_RATE = 1.25, 18, 0.25


def _worth_a_distance(base: Base) -> Mask:
    """Of many columns, those with the largest effects, and those that seem to interact.

    A product of two columns has no additive effect, but its residuals grow with either one.
    """
    ranks = np.argsort(np.argsort(-base.importance, kind="stable"))
    if len(ranks) > _MOST_COLUMNS:
        sample, terms = base.rows.take(slice(_SCREENED_ROWS)), base.terms
        sizes = np.abs(sample.y[:, 0] - base.node.predict(sample.x))
        reach = np.abs(terms.curves.warped(terms.filling.numbers(sample.x)))
        scores = np.abs((sizes - sizes.mean()) @ reach) / (reach.std(axis=0) * sizes.std() + 1e-300)
        strongest = np.argsort(-scores)[: _MOST_COLUMNS // 4]
        ranks[strongest[scores[strongest] > 3 * len(sizes) ** 0.5]] = 0
    used, trend = ranks < _MOST_COLUMNS, base.data.slots.trend
    used[base.data.slots.ignored] = False
    if trend >= 0 and used.sum() > 1:  # what happened on some day says little of later ones
        used[trend] = False
    return np.asarray(used)


@dataclass(frozen=True)
class Offered:
    """Which columns go into the embedding. Any fold's additive fit can then give their effects."""

    numbers: list[int]
    curved: list[int]  # the numbers whose effects are more than a line
    flagged: list[int]
    categories: list[int]  # counted among the dense ones
    labels: list[tuple[int, int]]  # the slots and sizes of numbers whose values have effects
    identifiers: bool  # whether the sum of their effects does
    total: bool  # whether the additive fit itself does, which a correction may then bend

    @staticmethod
    def of(base: Base, *, total: bool) -> "Offered":
        slots, count = base.data.slots, len(base.data.slots.numbers)
        if not (used := np.flatnonzero(_worth_a_distance(base)).tolist()):
            raise InputError("A distance needs a column of numbers, or a category of few levels.")
        numbers, recurring = [own for own in used if own < count], slots.coded("recurring")
        return Offered(
            numbers,
            [own for own in numbers if base.terms.curves.cosines[own]],
            [own for own in numbers if slots.incomplete[own]],
            [own - count for own in used if own >= count],
            [
                (s, size)
                for s, size in recurring
                if size <= _MOST_LABELS and s in base.effects.slots
            ],
            base.effects.node is not None,
            total,
        )

    def as_numbers(self, base: Base) -> tuple[Node, Floats]:
        """With the importance of the column that each comes from."""
        filling, count = base.terms.filling, len(base.terms.filling.means)
        graded = [own for own in self.categories if len(filling.shares[own]) > 2]
        sums = [added(base.effects.node)] * self.identifiers + [base.node] * self.total
        parts = [
            Affine([filling.filled], np.eye(count)[:, self.numbers]),
            Affine([base.terms.parts[0]], base.curves[:, self.curved]),
            Missing([INPUT], np.array(self.flagged, np.intp)),
            Lookup(
                [INPUT],
                [filling.one_hot.slots[own] for own in graded],
                [base.level_effects[own][:, None] for own in graded],
            ),
            *sums,
        ]
        owners = [*self.numbers, *self.curved, *self.flagged, *(count + own for own in graded)]
        hints = [*base.importance[owners], *[base.importance.mean()] * len(sums)]
        return joined(*parts), np.array(hints or [0.0])

    def coded(self, base: Base) -> list[tuple[int, int]]:
        dense = base.data.slots.coded("dense")
        return [dense[own] for own in self.categories] + self.labels


@dataclass(frozen=True, eq=False)
class Distance:
    offered: Offered
    embedding: Embedding

    @staticmethod
    def learn(base: Base, offered: Offered, y: Floats, effort: Effort) -> "Distance":
        rows = base.rows.take(slice(_SCREENED_ROWS))
        (numbers, hints), coded = offered.as_numbers(base), dict(offered.coded(base))
        x = np.hstack([numbers.transform(rows.x), np.maximum(rows.x[:, list(coded)], 0)])
        of_levels = base.importance[len(base.data.slots.numbers) :][offered.categories]
        hints = np.concatenate([hints, of_levels, [hints.max()] * len(offered.labels)])
        points = Rows(x, y[: len(x)], rows.weights)
        return Distance(offered, learn_embedding(points, [*coded.values()], effort, hints))

    def place(self, base: Base) -> Node:
        """An unseen level is where its mixture of the known ones is."""
        offered, found, one_hot = self.offered, self.embedding, base.terms.filling.one_hot
        mixtures = [one_hot.tables[own] for own in offered.categories]
        mixtures += [np.vstack([np.eye(n), np.full(n, 1 / n)]) for _, n in offered.labels]
        tables = list(map(np.dot, mixtures, found.tables))
        levels = Lookup([INPUT], [slot for slot, _ in offered.coded(base)], tables)
        curves = Basis([offered.as_numbers(base)[0]], found.curves)
        return Affine([joined(curves, levels)], found.mix)


class Close(Flexible):
    """A family that predicts from the rows that are close in a learned distance."""

    effort: ClassVar[Effort]  # on many rows

    @abstractmethod
    def learn(self, base: Base, effort: Effort, rows: int) -> Distance:
        """`rows` counts those of the whole search."""

    def distance(self, work: Groundwork, fold: Base | None = None) -> Distance:
        base, nesting = fold or work.whole, work.search.nesting
        hasty = fold and not (nesting and nesting.is_outermost)
        rows = len(base.rows if work.few else work.data)
        effort = _OF_FEW if rows < FEW_ROWS // 2 else self.effort
        if hasty:
            share = 0 if work.few else min(_FOLDS_WORTH / len(work.search.validation.splits), 1)
            steps = max(round(effort.steps * share), _FEWEST_STEPS)
            effort = effort._replace(steps=steps, block=min(effort.block, 160), rate=_HASTY_RATE)
        return base.once((self.name, effort), partial(self.learn, base, effort, rows))
