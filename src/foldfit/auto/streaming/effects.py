"""Identifiers' effects from every row. A sample holds too few rows of each level.

The columns take turns as they do in memory, starting from the sample's effects. Each turn is a
pass that adds up the residuals by level, so there are only two rounds of them.
"""

from dataclasses import dataclass, replace

import numpy as np

from foldfit.auto.families.identifiers import Effects, Levels, level_codes
from foldfit.auto.families.members import Constant, Local, Member
from foldfit.auto.streaming.passes import Answer, Request, Stream
from foldfit.blocks.rows import Floats, Indices, Rows, totals


@dataclass(frozen=True)
class _LevelSums:
    """A request for rows, weighted squared residuals, and each level's weight and residual."""

    member: Member  # whose last part is yet to be fitted
    over: str
    slot: int
    levels: int

    def of(self, rows: Rows, folds: list[Indices], test: Indices) -> Answer:
        rows = rows.take(np.concatenate(folds)) if self.over == "folds" else rows
        left = self.member.left_for_last(rows).y[:, 0]
        codes, weights = level_codes(rows.x, self.slot, self.levels), rows.all_weights
        by_level = (totals(codes, values, self.levels + 1) for values in (weights, weights * left))
        return [len(rows), weights @ left**2, *by_level]

    def merge(self, earlier: Answer, later: Answer) -> Answer:
        both = earlier and later
        return [a + b for a, b in zip(earlier, later, strict=True)] if both else earlier or later


def _refitted(before: Floats, rows: int, squares: float, masses: Floats, sums: Floats) -> Floats:
    """One column's effects, from the residuals that were left under those `before`."""
    squares += float(before @ (2 * sums + masses * before))
    sums = sums + masses * before
    mean = sums.sum() / masses.sum()
    squares, sums = squares - masses.sum() * mean**2, sums - masses * mean
    column = Levels(masses)
    if squares > 0 and column.stands_out(sums, squares / rows, rows):
        for _ in range(40):
            column.update(sums - masses * column.effects)
            left = squares - column.effects @ (2 * sums - masses * column.effects)
            column.learn_penalty(left / max(rows - column.freedom, 1), masses.sum() / rows)
    return np.append(column.effects[:-1], 0.0)


def _with_effects(member: Member, effects: dict[int, Floats]) -> Member:
    rest = [part for part in member.parts if not isinstance(part, Effects)]
    used = {slot: values for slot, values in effects.items() if values.any()}
    return replace(member, parts=[Effects(list(used), list(used.values()))] * bool(used) + rest)


def refit_effects(stream: Stream, members: list[tuple[Member, str]]) -> list[Member]:
    """Each member comes with the rows that it may see. Its last part needs refitting afterwards."""
    coded = stream.run.schema.slots.coded("identifier")
    effects: list[dict[int, Floats]] = []
    for member, _ in members:
        first = member.parts[0]
        effects.append(
            dict(zip(first.slots, first.effects, strict=True)) if isinstance(first, Effects) else {}
        )
    for slot, levels in coded * min(len(coded), 2):
        requests: list[Request] = []
        for (member, over), own in zip(members, effects, strict=True):
            parts = [p for p in _with_effects(member, own).parts if not isinstance(p, Local)]
            requests.append(
                _LevelSums(replace(member, parts=[*parts, Constant(0.0)]), over, slot, levels)
            )
        for own, answer in zip(effects, stream.answer_now(requests), strict=True):
            own[slot] = _refitted(own.get(slot, np.zeros(levels + 1)), *answer)
    return [
        member if member.name == "mean" else _with_effects(member, own)
        for (member, _), own in zip(members, effects, strict=True)
    ]
