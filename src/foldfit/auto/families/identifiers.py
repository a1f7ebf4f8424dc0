"""Ridge-shrunk effects for categories of many levels, without a one-hot matrix.

A level's effect is the sum of its rows' residuals over (their weight + a penalty). Columns take
turns, which converges to the joint ridge solution. The penalty is the variance of the noise over
that of the effects, both estimated on the way (MacKay's update). An unseen level has no effect.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from foldfit.auto.families.members import Part
from foldfit.blocks.rows import Floats, Indices, Rows, totals

_USUAL_ROWS = 40  # a level's noise is estimated as if it also had this many typical rows


@dataclass(frozen=True)
class Effects:
    slots: list[int]
    effects: list[Floats]  # by code, with a last 0 for code -1

    def predict(self, x: Floats) -> Floats:
        parts = (
            effect[x[:, s].astype(np.intp)]
            for s, effect in zip(self.slots, self.effects, strict=True)
        )
        return sum(parts, np.zeros(len(x)))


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


def _backfit(
    rows: Rows, residuals: Floats, coded: list[tuple[int, int]]
) -> tuple[dict[int, Levels], Floats]:
    weights = rows.all_weights
    left = residuals - weights @ residuals / weights.sum()
    noise = float(weights @ left**2) / len(left)
    codes, columns = {slot: level_codes(rows.x, slot, n) for slot, n in coded}, {}
    for slot, count in coded if noise else []:
        levels = Levels(totals(codes[slot], weights, count + 1))
        if levels.stands_out(totals(codes[slot], weights * left, count + 1), noise, len(left)):
            columns[slot] = levels
    for _ in range(40):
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
    return columns, left


def fit_effects(rows: Rows, residuals: Floats, coded: list[tuple[int, int]]) -> Effects:
    """Only columns whose levels differ by more than chance get effects."""
    columns, left = _backfit(rows, residuals, coded)
    if len(columns) > 1:
        # An erratic viewer says less about a film, so fit again with such rows counting less.
        slot = min(columns, key=lambda slot: columns[slot].freedom)
        codes = level_codes(rows.x, slot, len(columns[slot].masses) - 1)
        squares = rows.all_weights * left**2 / (rows.all_weights @ left**2 / len(left) + 1e-300)
        noisiness = (totals(codes, squares) + _USUAL_ROWS) / (totals(codes) + _USUAL_ROWS)
        steadied = replace(rows, weights=rows.all_weights / noisiness[codes])
        columns, _ = _backfit(steadied, residuals, [pair for pair in coded if pair[0] in columns])
    for column in columns.values():
        column.effects[-1] = 0.0
    return Effects(list(columns), [column.effects for column in columns.values()])


def with_effects(
    rows: Rows, coded: list[tuple[int, int]], fit: Callable[[Rows], Part]
) -> list[Part]:
    """Effects, if any, and a part fitted to what they leave. The two take a few turns."""
    part, parts = fit(rows), []
    for _ in range(3 if coded else 0):
        residuals = rows.y[:, 0] - part.predict(rows.x)
        effects = fit_effects(rows, residuals, coded)
        if not effects.slots:
            break
        offsets = effects.predict(rows.x)
        part, parts = fit(replace(rows, y=rows.y - offsets[:, None])), [effects]
        if offsets.var() < 0.3 * residuals.var():
            break
    return [*parts, part]
