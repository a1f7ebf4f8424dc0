"""One family's best setting by cross-validation, and its fit with that setting."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foldfit.auto import policy
from foldfit.auto.horizons import rolling_splits
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Split, Splits, tested_rows
from foldfit.encoding.dataset import Dataset
from foldfit.errors import InputError
from foldfit.families import Family, Member
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.effects import LessEffects, PilotEffects, level_effects
from foldfit.families.family import Search, Settings
from foldfit.families.steps import Offset
from foldfit.families.transforms import Aim
from foldfit.graph.building import added
from foldfit.selection.choice import simplest_within
from foldfit.selection.splits import FOLD_SHUFFLE

# A path's errors over more rows than a search has, if it can be had.
EveryRow = Callable[[SplitPath], Floats | None]


def folds_of(data: Dataset, folds: int, most: int | None = None) -> Splits:
    """With `most` rows tested, further folds would cost more than they tell, and are skipped."""
    timed = data.layout.times is not None
    count = min(folds, data.layout.units - timed)
    in_series = data.slots.timeline is not None
    if count < 2 and (times := data.layout.times) is not None:  # the first test of a few times
        return [Split(np.flatnonzero(times < times.max()), np.flatnonzero(times == times.max()))]
    splits = rolling_splits(data, count) if in_series else data.layout.folds(count, FOLD_SHUFFLE)
    count = len(splits)
    if most is not None and sum(map(len, tested_rows(splits))) > most:
        # The last folds of a time series are most like what comes next.
        wanted = max(-(-most // len(splits[count - 1].test)), policy.FEWEST_LATER_FOLDS * timed)
        kept = (splits[number] for number in range(max(count - wanted, 0), count))
        splits = [Split(split.train, split.test[: 2 * most]) for split in kept]
    return splits


@dataclass(frozen=True)
class Ties:
    """How much larger a simpler model's mean loss may be."""

    baseline: float  # the best constant's
    chance: float = 0.0  # as a share of the least
    usual: float = np.inf  # a loss beyond this comes from wild rows, which all models miss alike

    def margin(self, least: float) -> float:
        skill = max(self.baseline - least, 0.0)
        least = min(least, self.usual)
        slight = min(policy.LEAST_GAIN * least, policy.LEAST_SHARE_OF_SKILL * skill)
        return slight + self.chance * least

    def choose(self, candidates: list[Settings], errors: Floats, leeway: Any = 0.0) -> int:
        """The simplest candidate that is within its `leeway` times the margin of the least."""
        least = float(errors.min())
        rounding = policy.EXACT_TIE * least + policy.NOISE_FLOOR * self.baseline
        allowed = least + rounding + np.asarray(leeway) * self.margin(least)
        return simplest_within(candidates, errors, allowed)


def _needs_effects(family: Family, search: Search) -> bool:
    slots = search.data.slots
    return bool(slots.coded("identifier") or slots.texts) and not family.fits_identifiers(search)


def paths_of(family: Family, search: Search, grid: list[Settings]) -> list[SplitPath]:
    paths = family.paths(search, grid)
    if not _needs_effects(family, search):
        return paths
    return [LessEffects(path, search.shared(PilotEffects)) for path in paths]


@dataclass(frozen=True)
class Entry:
    """A tuned candidate on the leaderboard."""

    family: Family
    search: Search
    settings: Settings
    error: float  # its cross-validated mean loss, by the judge
    aim: Aim | None = None  # unless its errors came without predictions
    curve: dict[str, Any] = field(default_factory=dict)

    @property
    def predictions(self) -> Floats:
        """Of the validation rows."""
        assert self.aim
        return self.search.bounds.clip(self.aim.predictions)

    def fit(self, blocks: Blocks) -> Member:
        family, search = self.family, self.search
        if _needs_effects(family, search):
            effects = level_effects(blocks, search.loss)
            offset = Offset(effects.node or added(), search.loss)
            member = family.fit(search, self.settings, blocks.then(offset))
            node = offset.restoring(member.node)
            member = replace(member, node=node, effects=effects.slots)
        else:
            member = family.fit(search, self.settings, blocks)
        return replace(member, node=self.aim.moving(member.node)) if self.aim else member


def _best(
    family: Family, grid: list[Settings], errors: Floats, ties: Ties
) -> tuple[int, dict[str, Any]]:
    """The shrinkage for each shape, then the shape; and the validation curve through the choice."""
    by_shape: dict[Any, list[int]] = {}
    for number, settings in enumerate(grid):
        by_shape.setdefault(settings.get(family.shape), []).append(number)
    plain = np.array([bool(family.preferred.items() & own.items()) for own in grid])
    finalists = []
    for own in by_shape.values():
        ranked = sorted(own, key=lambda number: not plain[number])
        finalists.append(ranked[ties.choose([{}] * len(own), errors[ranked], plain[ranked])])
    shapes = [grid[number] for number in finalists]
    best = finalists[ties.choose(shapes, errors[finalists], bool(family.preferred))]
    along = finalists if len(finalists) > 1 else range(len(grid))
    shown = [number for number in along if np.isfinite(errors[number])]
    first, last = grid[shown[0]], grid[shown[-1]]
    varied = [n for n in last if first.get(n) != last[n] and not isinstance(last[n], str)]
    if not varied:
        return best, {}
    parameter = family.shape if family.shape in varied else varied[0]
    values = [grid[number].get(parameter, 0) for number in shown]
    return best, {"parameter": parameter, "values": values, "error": errors[shown]}


def tune(
    family: Family, search: Search, ties: Ties, *, blends: bool, every_row: EveryRow | None = None
) -> Entry:
    validation, grid, aims = search.validation, family.grid(search), list[Aim]()
    paths = paths_of(family, search, grid)
    if search.textbook and search.loss.is_quadratic and not blends:
        by_path = [validation.errors(path) for path in paths]
    else:
        found = np.concatenate([validation.predictions(path) for path in paths])
        aims = [family.aimed(search, values) for values in found]
        by_path = [search.judge.error(search.bounds.clip(np.array([a.predictions for a in aims])))]
    errors = np.nan_to_num(np.concatenate(by_path), nan=np.inf, posinf=np.inf)
    if not np.isfinite(errors).any():
        if len(grid) == 1:  # a fit says why it cannot be done
            family.fit(search, grid[0], InMemory(search.data))
        raise InputError(
            f"The {family.name} model has no finite fit to part of this table. Look for extreme "
            "values or rare levels, or give a penalty."
        )
    errors = family.plausible(search, grid, errors)
    best, curve = _best(family, grid, errors, ties)
    if every_row:  # each path costs its own summary of every row, so the sample picks one
        ends = np.cumsum([0, *map(len, by_path)])
        number = int(np.searchsorted(ends, best, side="right")) - 1
        own = slice(ends[number], ends[number + 1])
        if (exact := every_row(paths[number])) is not None:
            grid, errors = grid[own], np.where(np.isfinite(errors[own]), exact, np.inf)
            best, curve = _best(family, grid, errors, ties)
    if curve:
        loss = search.judge.loss
        curve["rmse" if loss.is_quadratic else "loss"] = loss.in_units(curve.pop("error"))
    aim = aims[best] if aims else None
    return Entry(family, search, grid[best], float(errors[best]), aim, curve)
