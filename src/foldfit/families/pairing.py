"""Which two categories' factors should multiply, what that is worth, and their cells."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foldfit.blocks.copies import mix
from foldfit.blocks.lazy import lazy
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset
from foldfit.families.blocks import Blocks, Gathered
from foldfit.families.cells import Cells
from foldfit.families.effects import Effects, fit_effects
from foldfit.families.gibbs import Tastes, sample_tastes
from foldfit.families.groundwork import Base
from foldfit.families.smooth import AdditiveTerms
from foldfit.families.steps import smooth_stand_in
from foldfit.graph.building import added, level_sum
from foldfit.graph.nodes import INPUT, Clip, Lookup, Node, Sum
from foldfit.graph.products import Dot
from foldfit.linear.summary import summarise
from foldfit.losses import Loss

FEWEST_LEVELS = 10  # with fewer, factors share next to nothing between the levels
_MOST_CATEGORIES = 4  # whose every pair gets a trial
_SAME_REPEATS = 0.9  # of two categories that are one: a few films share a title
_TRIAL_ROWS = 1_000_000  # shared among the pairs
_TRIAL_ROUNDS, _TRIAL_HELD = 30, 0.15
_LONGEST_STRIDE = 1.0  # under a log link, where a level of few rows would overshoot
_DOUBT = 2.5  # standard errors
_COARSE_STEPS = 12  # along each of two numbers, which follow a smooth interaction well enough


class Category(NamedTuple):
    slot: int
    levels: int
    is_number: bool  # and so perhaps a quantity, whose codes are in its order


Pair = tuple[Category, Category]


def categories(data: Dataset) -> list[Category]:
    """Those of many levels, the most first. The --time column is none: its levels do not return."""
    slots = data.slots
    clock = slots.numbers[slots.trend] if slots.trend >= 0 else None
    found = [
        Category(slot, levels, use == "recurring")
        for use in ("identifier", "dense", "recurring")
        for slot, levels in slots.coded(use)
        if levels >= FEWEST_LEVELS and slots.categories[slot - len(slots.numbers)] != clock
    ]
    return sorted(found, key=lambda own: -own.levels)


def _are_one(x: Floats, first: Category, second: Category) -> bool:
    """Whether they nearly always repeat together, like a film's number and its title."""
    a, b = x[:, first.slot], x[:, second.slot]
    *alone, both = (len(x) - len(np.unique(own)) for own in (a, b, a * (second.levels + 1) + b))
    return both > _SAME_REPEATS * max(alone)


def tastes_node(pair: Pair, tastes: Tastes) -> Node:
    slots = [own.slot for own in pair]
    sides: list[Node] = [
        Lookup([INPUT], [slot], [table]) for slot, table in zip(slots, tastes.factors, strict=True)
    ]
    products = Dot(sides) if sides[0].width else None
    return added(level_sum(slots, tastes.effects), products, constant=tastes.level)


@dataclass(frozen=True)
class _Gathering:
    """A reduction that keeps a hashed `share` of the cells, or of the first category's levels.

    For each block and each pair it gives two codes, a target and any weight, by row.
    """

    pairs: list[Pair]
    share: float
    whole_levels: bool
    units: tuple[float, float]  # of the target and the weights, which float32 might not hold

    def __call__(self, rows: Rows) -> Gathered:
        parts = []
        y = (rows.y[:, 0] / self.units[0]).astype(np.float32)
        weights = None if rows.weights is None else np.maximum(rows.weights / self.units[1], 1e-20)
        for pair in self.pairs:
            first, second = (rows.x[:, own.slot].astype(np.int32) for own in pair)
            kept = (first >= 0) & (second >= 0)
            if self.share < 1:
                keys = first.astype(np.uint64) + np.uint64(1) << np.uint64(32)
                keys += np.uint64(0) if self.whole_levels else second.astype(np.uint64)
                kept &= mix(keys) < self.share * 2.0**64
            codes = (
                at[kept].astype(np.min_scalar_type(own.levels))
                for own, at in zip(pair, (first, second), strict=True)
            )
            extra = [] if weights is None else [weights[kept].astype(np.float32)]
            parts.append([*codes, y[kept], *extra])
        return Gathered([parts])


class _Left(NamedTuple):
    """What everything else leaves of the target, in units of `Pairing.units`."""

    cells: Cells
    squares: float  # weighted, over the rows, after the pair's own effects too


def _coded(pair: Pair, cells: Cells) -> tuple[Rows, list[tuple[int, int]]]:
    """The cells as rows of their two codes, and the codes whose effects need no factors.

    For two numbers those include a coarse grid, since other families follow a smooth surface.
    """
    x = np.column_stack([cells.rows, cells.columns]).astype(float)
    coded = [(place, own.levels) for place, own in enumerate(pair)]
    if all(own.is_number for own in pair):
        steps = x * _COARSE_STEPS // [own.levels for own in pair]
        x = np.column_stack([x, steps @ [_COARSE_STEPS, 1]])
        coded.append((2, _COARSE_STEPS**2))
    return Rows(x, cells.values.astype(float)[:, None], cells.weights.astype(float)), coded


def _worth(pair: Pair, left: _Left) -> float:
    """The share of the squared error that a short chain saves on cells that it has not seen.

    Its mean is still noisy, so it counts at its best blend with the effects alone, less
    what a few large errors could give by chance.
    """
    held = np.random.default_rng(0).random(len(left.cells)) < _TRIAL_HELD
    if held.all() or not held.any() or not left.squares:
        return 0.0
    rows, coded = _coded(pair, left.cells)
    train, test = rows.take(~held), rows.take(held)
    effects = fit_effects(train, train.y[:, 0], coded)
    level = np.average(train.y[:, 0] - effects.predict(train.x), weights=train.weights)
    placed = pair[0]._replace(slot=0), pair[1]._replace(slot=1)
    tastes = tastes_node(placed, sample_tastes(left.cells.take(~held), _TRIAL_ROUNDS))
    before = level + effects.predict(test.x)
    errors, change = test.y[:, 0] - before, tastes.predict(test.x) - before
    gains, size = test.all_weights * change * errors, test.all_weights @ change**2
    sure = max(gains.sum() - _DOUBT * np.linalg.norm(gains), 0)
    return float(sure**2 / (size + 1e-300) / held.mean() / left.squares)


@dataclass(frozen=True)
class Pairing:
    """An additive fit to some rows, and the pairs whose factors might add to it."""

    blocks: Blocks  # in which no category repeats another
    base: Base
    pairs: list[Pair]

    @staticmethod
    def of(blocks: Blocks, loss: Loss) -> "Pairing":
        """Of many whole numbers, only those whose values differ beyond a curve count as labels."""
        blocks = blocks.distinct()
        data, kept = blocks.sample, list[Category]()
        uses = list(data.slots.uses)
        for own in categories(data):
            # A second name for a level would take half of its effect, and shrink it all wrong.
            if any(_are_one(data.sample.x, other, own) for other in kept[:_MOST_CATEGORIES]):
                uses[own.slot - len(data.slots.numbers)] = "repeated"
            else:
                kept.append(own)
        blocks = replace(blocks, sample=replace(data, slots=replace(data.slots, uses=uses)))
        data = blocks.sample.without_copies
        terms = AdditiveTerms.learn(data)
        # Tuning on the target itself is quicker, but suits no other loss.
        variances = terms.tuned(summarise(data.sample, terms)) if loss.is_quadratic else None
        base = Base.fit(data, terms, variances, smooth_stand_in(loss))
        doubted = [own for own in kept if own.is_number and own.slot not in base.effects.slots]
        labels = [own for own in kept if own not in doubted][:_MOST_CATEGORIES]
        tried = sorted(labels + doubted[: max(2 - len(labels), 0)], key=kept.index)
        return Pairing(blocks, base, list(itertools.combinations(tried, 2)))

    @lazy
    def working(self) -> Blocks:
        """With the targets and weights under which least squares mimics the loss."""
        return self.blocks.then(self.base.working) if self.base.working else self.blocks

    def towards(self, linear: Node) -> "Pairing":
        """With the working targets of a step towards this fit to the present ones."""
        last = self.base.working
        assert last
        stride = Clip([Sum([linear, last.node], [1.0, -1.0])], -_LONGEST_STRIDE, _LONGEST_STRIDE)
        working = replace(last, node=added(last.node, stride))
        return replace(self, base=replace(self.base, working=working))

    @property
    def units(self) -> tuple[float, float]:
        """Of the working targets and weights."""
        rows = self.working.sample.sample
        return float(rows.y.std()) or 1.0, float(rows.all_weights.mean())

    def _gather(self, gathering: _Gathering, effects: Effects) -> list[_Left]:
        """In one pass. The cells include their own pair's effects."""
        found = self.working.less(added(self.base.node, effects.node)).reduce(gathering)
        lefts = []
        for pair in gathering.pairs:
            parts = list(zip(*(block.pop(0) for block in found), strict=True))
            codes = [np.concatenate(parts.pop(0), dtype=np.int32) for _ in pair]
            values, *given = map(np.concatenate, parts)
            del parts  # which is as large again
            weights = given[0] if given else np.broadcast_to(np.float32(1), len(values))
            squares = float(np.sum(weights * values**2, dtype=float))
            for own, at in zip(pair, codes, strict=True):
                if own.slot in effects.slots:
                    values += (effects.by_slot[own.slot] / self.units[0]).astype(np.float32)[at]
            shape = [own.levels for own in pair]
            lefts.append(_Left(Cells.of(codes, shape, values, weights), squares))
        return lefts

    def cells(self, pair: Pair, effects: Effects, share: float) -> Cells:
        """What the curves and the other effects leave of a share of the pair's cells."""
        return self._gather(_Gathering([pair], share, False, self.units), effects)[0].cells

    def worths(self) -> list[float]:
        """Of each pair. Some levels with all their rows show it, as a sample of rows would not."""
        share = _TRIAL_ROWS / max(len(self.pairs), 1) / self.blocks.count
        gathering = _Gathering(self.pairs, share, True, self.units)
        trials = zip(self.pairs, self._gather(gathering, self.base.effects), strict=True)
        return parallel_map(lambda trial: _worth(*trial), trials)
