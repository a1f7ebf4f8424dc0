"""One family's best setting by cross-validation, and its fit with that setting."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foldfit.auto import policy
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Split, tested_rows
from foldfit.encoding.dataset import Dataset
from foldfit.errors import InputError
from foldfit.families import Family, Member
from foldfit.families.blocks import Blocks
from foldfit.families.effects import LessEffects, PilotEffects, level_effects
from foldfit.families.family import Search, Settings
from foldfit.families.transforms import Transform
from foldfit.graph.building import added
from foldfit.selection.choice import simplest_within
from foldfit.selection.splits import FOLD_SHUFFLE
from foldfit.selection.validation import CrossValidation

# A path's errors over more rows than a search has, if it can be had.
EveryRow = Callable[[SplitPath], Floats | None]


def cross_validation(data: Dataset, folds: int, most: int | None = None) -> CrossValidation:
    """With `most` rows tested, further folds would cost more than they tell, and are skipped."""
    timed = data.layout.times is not None
    count = min(folds, data.layout.units - timed)
    splits = data.layout.folds(count, FOLD_SHUFFLE)
    if most is not None and sum(map(len, tested_rows(splits))) > most:
        # The last folds of a time series are most like what comes next.
        wanted = max(-(-most // len(splits[count - 1].test)), policy.FEWEST_LATER_FOLDS * timed)
        kept = (splits[number] for number in range(max(count - wanted, 0), count))
        splits = [Split(split.train, split.test[: 2 * most]) for split in kept]
    return CrossValidation(data.rows, splits)


def choose(candidates: list[Settings], errors: Floats, margins: Any, variance: float) -> int:
    """The simplest candidate whose error is within its margin of the least."""
    allowed = errors.min() * (1 + np.asarray(margins)) + policy.NOISE_FLOOR * variance
    return simplest_within(candidates, errors, allowed)


def paths_of(family: Family, search: Search, grid: list[Settings]) -> list[SplitPath]:
    paths = family.paths(search, grid)
    if family.fits_identifiers or not search.data.slots.coded("identifier"):
        return paths
    return [LessEffects(path, search.shared(PilotEffects)) for path in paths]


@dataclass(frozen=True)
class Entry:
    """A tuned candidate on the leaderboard."""

    family: Family
    search: Search
    settings: Settings
    transform: Transform
    error: float  # its cross-validated mean loss
    predictions: Floats | None = None  # of the validation rows, for a blend
    curve: dict[str, Any] = field(default_factory=dict)

    def fit(self, blocks: Blocks) -> Member:
        transform, family = self.transform.covering(blocks.sample.y), self.family
        blocks = blocks.under(transform)
        if family.fits_identifiers or not blocks.sample.slots.coded("identifier"):
            member = family.fit(self.search, self.settings, blocks)
        else:
            effects = level_effects(blocks)
            member = family.fit(self.search, self.settings, blocks.less(effects.node))
            member = replace(member, node=added(effects.node, member.node), effects=effects.slots)
        return replace(member, node=transform.undoing(member.node))


def _best(
    family: Family, grid: list[Settings], errors: Floats, margin: float, variance: float
) -> tuple[int, dict[str, Any]]:
    """The shrinkage for each shape, then the shape; and the validation curve through the choice."""
    by_shape: dict[Any, list[int]] = {}
    for number, settings in enumerate(grid):
        by_shape.setdefault(settings.get(family.shape), []).append(number)
    plain = np.array([bool(family.preferred.items() & own.items()) for own in grid])
    finalists = []
    for own in by_shape.values():
        ranked = sorted(own, key=lambda number: not plain[number])
        margins = np.where(plain[ranked], margin, policy.EXACT_TIE)
        finalists.append(ranked[choose([{}] * len(own), errors[ranked], margins, variance)])
    margin = margin if family.preferred else policy.EXACT_TIE
    best = finalists[choose([grid[n] for n in finalists], errors[finalists], margin, variance)]
    along = finalists if len(finalists) > 1 else range(len(grid))
    shown = [number for number in along if np.isfinite(errors[number])]
    first, last = grid[shown[0]], grid[shown[-1]]
    if not (varied := [name for name in last if first.get(name) != last[name]]):
        return best, {}
    parameter = family.shape if family.shape in varied else varied[0]
    values = [grid[number].get(parameter, 0) for number in shown]
    return best, {"parameter": parameter, "values": values, "rmse": errors[shown]}


def tune(
    family: Family,
    search: Search,
    margin: float,
    *,
    blends: bool,
    every_row: EveryRow | None = None,
) -> Entry:
    validation, grid, transform = search.validation, family.grid(search), family.transform(search)
    paths, transforms, predictions = paths_of(family, search, grid), [transform] * len(grid), None
    if blends or transform.name != "none":
        y = transform.forward(search.data.rows.y)
        found = np.concatenate([validation.predictions(path, y) for path in paths])
        transforms = [transform.aimed(values, validation.y, validation.weights) for values in found]
        predictions = np.array(
            [own.back(values) for own, values in zip(transforms, found, strict=True)]
        )
        by_path = [validation.error(predictions)]
    else:
        by_path = [validation.errors(path) for path in paths]
    errors = np.nan_to_num(np.concatenate(by_path), nan=np.inf, posinf=np.inf)
    if not np.isfinite(errors).any():
        raise InputError(
            f"The {family.name} model overflows on this table. Look for extreme values."
        )
    errors = family.plausible(search, grid, errors)
    best, curve = _best(family, grid, errors, margin, validation.variance)
    if every_row:  # each path costs its own summary of every row, so the sample picks one
        ends = np.cumsum([0, *map(len, by_path)])
        number = int(np.searchsorted(ends, best, side="right")) - 1
        own = slice(ends[number], ends[number + 1])
        if (exact := every_row(paths[number])) is not None:
            grid, errors = grid[own], np.where(np.isfinite(errors[own]), exact, np.inf)
            best, curve = _best(family, grid, errors, margin, validation.variance)
    if curve:
        curve["rmse"] = validation.loss.in_units(curve["rmse"])
    chosen = None if predictions is None else predictions[best]
    return Entry(family, search, grid[best], transforms[best], float(errors[best]), chosen, curve)
