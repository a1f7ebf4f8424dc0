"""Ridge-shrunk effects for categories of many levels, without a one-hot matrix.

A level's effect is the sum of its rows' residuals over (their weight + a penalty). Columns take
turns, which converges to the joint ridge solution. The penalty is the variance of the noise over
that of the effects, both estimated on the way (MacKay's update). An unseen level has no effect.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from foldfit.auto.families.members import Part
from foldfit.blocks.rows import Floats, Rows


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


def fit_effects(rows: Rows, residuals: Floats, coded: list[tuple[int, int]]) -> Effects:
    """Only columns whose levels differ by more than chance get effects."""
    weights = rows.all_weights
    left = residuals - weights @ residuals / weights.sum()
    noise = float(weights @ left**2) / len(left)
    codes, masses, effects, penalties, freedom = {}, {}, {}, {}, {}
    for slot, levels in coded if noise else []:
        code = rows.x[:, slot].astype(np.intp) % (levels + 1)
        mass = np.bincount(code, weights, levels + 1)
        mass[-1] = np.inf
        seen = np.count_nonzero(mass) - 1
        between = (
            np.sum(np.bincount(code, weights * left, levels + 1) ** 2 / (mass + 1e-300)) / noise
        )
        if between > seen + 3 * np.sqrt(2 * seen * max(1 - seen / len(left), 0.01)) and seen < len(
            left
        ):
            codes[slot], masses[slot], effects[slot] = code, mass, np.zeros(levels + 1)
            penalties[slot], freedom[slot] = weights.sum() / (between - seen), 0.0
    for _ in range(40 if codes else 0):
        moved = 0.0
        for slot, code in codes.items():
            mass = np.append(masses[slot][:-1], 0.0)
            sums = np.bincount(code, weights * left, len(mass)) + mass * effects[slot]
            shares = 1 / (masses[slot] + penalties[slot])
            level = sums @ shares / (mass @ shares)  # the intercept is not shrunk
            effect = (sums - level * mass) * shares
            step = effect - effects[slot]
            left -= step[code]
            left -= weights @ left / weights.sum()
            effects[slot], freedom[slot] = effect, float(mass @ shares)
            moved += float(mass @ step**2)
            noise = float(weights @ left**2) / max(len(left) - sum(freedom.values()), 1)
            penalties[slot] = max(
                noise * freedom[slot] / (effect @ effect + 1e-300), 1e-6 * weights.mean()
            )
        if moved < 1e-5 * noise * len(left):
            break
    return Effects(list(effects), list(effects.values()))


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
