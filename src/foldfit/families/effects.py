"""Ridge-shrunk effects for categories of many levels, without a one-hot matrix.

A level's effect is the sum of its rows' residuals over (their weight + a penalty). Columns take
turns, which converges to the joint ridge solution. The penalty is the variance of the noise over
that of the effects, both estimated on the way (MacKay's update). An unseen level has no effect.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Indices, Rows, Splits, totals
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset
from foldfit.families.blocks import Blocks
from foldfit.families.family import Search
from foldfit.families.filling import Filling, FormulaTerms
from foldfit.families.steps import Offset, Working, reweighting, smooth_stand_in
from foldfit.families.words import Words
from foldfit.graph.building import added, formula_node, level_sum
from foldfit.graph.nodes import Node, WordSum
from foldfit.linear.direct import decompose, solve
from foldfit.linear.formula import Formula
from foldfit.losses import Loss

Result = TypeVar("Result")
_ROUNDS = 40


@dataclass(frozen=True)
class Effects:
    by_slot: dict[int, Floats]  # by code, with a last 0 for code -1
    words: list[WordSum] = field(default_factory=list)

    @property
    def slots(self) -> list[int]:
        """Those of levels, and the first of each text's words."""
        return [*self.by_slot, *(own.start for own in self.words)]

    @cached_property
    def node(self) -> Node | None:
        levels = level_sum([*self.by_slot], [*self.by_slot.values()]) if self.by_slot else None
        return added(levels, *self.words) if self.slots else None

    def predict(self, x: Floats) -> Floats:
        return self.node.predict(x) if self.node else np.zeros(len(x))


class Levels:
    """One column's effects, while they are being fitted. `sums` are of weighted residuals."""

    def __init__(self, masses: Floats) -> None:
        self.masses, self.effects = masses, np.zeros(len(masses))
        self.penalty, self.freedom = 0.0, 0.0

    def stands_out(self, sums: Floats, noise: float, rows: int) -> bool:
        """Whether the levels differ by more than chance. If so, that gives a first penalty."""
        seen = np.count_nonzero(self.masses)
        excess = np.sum(sums**2 / (self.masses + 1e-300)) / noise - seen
        self.penalty = float(self.masses.sum() / max(excess, 1e-9))
        return bool(seen < rows and excess > 3 * np.sqrt(2 * seen * max(1 - seen / rows, 0.01)))

    def update(self, sums: Floats) -> Floats:
        """Refit, and return each level's change."""
        sums = sums + self.masses * self.effects
        shares = 1 / (self.masses + self.penalty)
        self.freedom = float(self.masses @ shares)
        level = sums @ shares / self.freedom  # the intercept is not shrunk
        before, self.effects = self.effects, (sums - level * self.masses) * shares
        return self.effects - before

    def learn_penalty(self, noise: float, mean_weight: float) -> None:
        penalty = noise * self.freedom / (self.effects @ self.effects + 1e-300)
        self.penalty = max(float(penalty), 1e-6 * mean_weight)


def level_codes(x: Floats, slot: int, levels: int) -> Indices:
    """With an unseen level last."""
    return np.asarray(x[:, slot].astype(np.intp) % (levels + 1))


def fit_effects(rows: Rows, residuals: Floats, coded: list[tuple[int, int]]) -> Effects:
    """Only columns whose levels differ by more than chance get effects."""
    weights = rows.all_weights
    left = residuals - weights @ residuals / weights.sum()
    noise = float(weights @ left**2) / len(left)
    codes, columns = {slot: level_codes(rows.x, slot, n) for slot, n in coded}, {}
    for slot, count in coded if noise else []:
        levels = Levels(totals(codes[slot], weights, count + 1))
        if levels.stands_out(totals(codes[slot], weights * left, count + 1), noise, len(left)):
            columns[slot] = levels
    for _ in range(_ROUNDS):
        moved = 0.0
        for slot, column in columns.items():
            step = column.update(totals(codes[slot], weights * left, len(column.masses)))
            left -= step[codes[slot]]
            left -= weights @ left / weights.sum()
            moved += float(column.masses @ step**2)
            freedom = len(left) - sum(each.freedom for each in columns.values())
            noise = float(weights @ left**2) / max(freedom, 1)
            column.learn_penalty(noise, weights.mean())
        if moved <= 1e-5 * noise * len(left):
            break
    return Effects({slot: np.append(own.effects[:-1], 0.0) for slot, own in columns.items()})


def with_effects(
    rows: Rows,
    coded: list[tuple[int, int]],
    fit: Callable[[Rows], tuple[Formula, Result]],
    words: Words,
) -> tuple[Effects, Result]:
    """Effects, and the result of a fit to what they leave. The two take a few turns."""
    effects, of_words = Effects({}), []
    if not words.model:
        formula, result = fit(rows)
        words.decide(rows, formula)
    if words.model:
        of_words = words.model.fit(rows)
        formula, result = fit(rows := Offset(added(*of_words))(rows))
    for _ in range(3 if coded else 0):
        residuals = (rows.y - formula.predict(rows.x))[:, 0]
        if not (found := fit_effects(rows, residuals, coded)).slots:
            break
        effects, offsets = found, found.predict(rows.x)
        formula, result = fit(replace(rows, y=rows.y - offsets[:, None]))
        if offsets.var() < 0.3 * residuals.var():
            break
    return replace(effects, words=of_words), result


class _LevelSums(NamedTuple):
    rows: int
    squares: float  # of the residuals, weighted
    masses: Floats  # by level
    sums: Floats

    def merge(self, other: "_LevelSums") -> "_LevelSums":
        return _LevelSums._make(map(np.add, self, other))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _ByLevel:
    slot: int
    levels: int

    def __call__(self, rows: Rows) -> _LevelSums:
        codes = level_codes(rows.x, self.slot, self.levels)
        weights, left = rows.all_weights, rows.y[:, 0]
        masses, sums = (totals(codes, own, self.levels + 1) for own in (weights, weights * left))
        return _LevelSums(len(rows), float(weights @ left**2), masses, sums)


def _one_column(rows: int, squares: float, masses: Floats, sums: Floats) -> Floats:
    mean = sums.sum() / masses.sum()
    squares, sums, column = squares - masses.sum() * mean**2, sums - masses * mean, Levels(masses)
    if squares > 0 and column.stands_out(sums, squares / rows, rows):
        for _ in range(_ROUNDS):
            column.update(sums - masses * column.effects)
            left = squares - column.effects @ (2 * sums - masses * column.effects)
            column.learn_penalty(left / max(rows - column.freedom, 1), masses.sum() / rows)
    return np.append(column.effects[:-1], 0.0)


def refined(effects: Effects, blocks: Blocks, rest: Node) -> Effects:
    """A sample holds too few rows of each level, so its effects are only a start for all of them.

    Each column's turn is a summary of every row, so there are only two rounds. Words keep the
    sample's effects.
    """
    coded = blocks.sample.slots.coded("identifier") * (blocks.count > len(blocks.sample))
    left = blocks.less(rest) if coded else blocks
    for slot, levels in coded * min(len(coded), 2):
        others = {own: values for own, values in effects.by_slot.items() if own != slot}
        found = _one_column(
            *left.less(Effects(others, effects.words).node).reduce(_ByLevel(slot, levels))
        )
        effects = Effects(others | ({slot: found} if found.any() else {}), effects.words)
    return effects


def _beside_a_line(data: Dataset, loss: Loss) -> tuple[Working | None, tuple[Effects, Node]]:
    """For a family that has none of its own: the effects beside a lightly penalised line."""
    terms, words = FormulaTerms.plain(Filling.learn(data)), Words(data.slots)

    def fit_line(rows: Rows) -> tuple[Formula, Formula]:
        alpha = 0.1 * terms.count * rows.all_weights.mean()
        formula = solve(*decompose(rows, terms, np.array([alpha]), intercept=True), alpha).formula
        return formula, formula

    def fit(rows: Rows) -> tuple[Node, tuple[Effects, Node]]:
        effects, formula = with_effects(rows, data.slots.coded("identifier"), fit_line, words)
        line = formula_node(terms.parts, formula)
        return added(effects.node, line), (effects, line)

    return reweighting(data.rows, smooth_stand_in(loss), fit)


def pilot_predictor(data: Dataset, loss: Loss) -> Node:
    """A rough linear predictor."""
    effects, line = _beside_a_line(data, loss)[1]
    return added(effects.node, line)


def level_effects(blocks: Blocks, loss: Loss) -> Effects:
    working, (effects, line) = _beside_a_line(blocks.sample, loss)
    return refined(effects, blocks.then(working) if working else blocks, line)


class PilotEffects(dict[bytes, Effects]):
    """Those of each training part of a search, for any family that needs them."""

    def __init__(self, search: Search) -> None:
        self.data, self.loss = search.data, search.loss

    def of(self, train: Indices) -> Effects:
        if (key := train.tobytes()) not in self:
            self[key] = _beside_a_line(self.data.take(train), self.loss)[1][0]
        return self[key]


class LessEffects(SplitPath):
    """A path on what each split's effects leave of the target."""

    def __init__(self, path: SplitPath, effects: PilotEffects) -> None:
        self.path, self.effects = path, effects

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        def predict_split(number: int) -> Floats:
            split, loss = splits[number], self.effects.loss
            node = self.effects.of(split.train).node or added()
            (found,) = self.path.predict_splits(Offset(node, loss)(rows), [split])
            offsets = loss.inverse_link(node.transform(rows.x[split.test]))
            return np.asarray(found * offsets if loss.log_link else found + offsets)

        return parallel_map(predict_split, range(len(splits)))
