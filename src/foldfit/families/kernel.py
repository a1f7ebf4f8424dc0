"""A Gaussian-weighted average of the rows (Nadaraya, 1964; Watson, 1964)."""

from dataclasses import replace

import numpy as np

from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Split
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.families.filling import Filling, Placed
from foldfit.graph.neighbours import Rule
from foldfit.local.quantiles import LocalQuantiles
from foldfit.local.smoother import KernelPath
from foldfit.losses import Pinball

_QUICK_PAIRS, _PILOT_ROWS = 2e8, 600


def _scales(filling: Filling, settings: Settings) -> Floats:
    if "width" in settings:
        return filling.scales(1 / filling.spreads)
    return filling.scales(np.ones(len(filling.means)), filling.level_gap)


class Kernel(Family):
    """`bandwidth` is in the columns' own units. `width`, which is searched, is in their spreads."""

    name = "kernel"
    sentence = "the {summary} of the training rows, weighted by how near they are"
    settings = {"bandwidth": check_amount, "width": check_amount}
    textbook = True

    def grid(self, search: Search) -> list[Settings]:
        if fixed := self.fixed_alternative(search, "bandwidth", "width"):
            return fixed
        validation, columns = search.validation, max(len(search.data.slots.numbers), 1)
        fewest = validation.fewest_training_rows
        widths = np.geomspace(
            0.3 * fewest ** (-1 / columns), 3 * columns**0.5, 24 if columns < 3 else 12
        )
        grid = [{"width": float(f"{width:.3g}")} for width in widths]
        if len(validation.y) * fewest < _QUICK_PAIRS:
            return grid
        # A wide kernel is slow on many rows, so a few test rows first rule out the widest.
        (path,), last = self.paths(search, grid), validation.splits[len(validation.splits) - 1]
        errors = replace(validation, splits=[Split(last.train, last.test[:_PILOT_ROWS])]).errors(
            path
        )
        return grid[: np.flatnonzero(errors <= 1.1 * errors.min())[-1] + 2]

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        filling, sizes = Filling.learn(search.data), [size for own in grid for size in own.values()]
        scales = _scales(filling, grid[0])
        if isinstance(search.loss, Pinball):
            return [Placed(filling.place, LocalQuantiles(True, sizes, scales, search.loss))]
        return [Placed(filling.place, KernelPath(1 / scales, sizes))]

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        filling, ((name, size),) = Filling.learn(blocks.sample), settings.items()
        if name not in search.fixed:
            size = float(f"{size / blocks.narrowing(filling.place.width):.3g}")
        rule = Rule("kernel", size, _scales(filling, settings)).under(search.loss)
        return Member(blocks.neighbours(filling.place, rule), {name: size})
