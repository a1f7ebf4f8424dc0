"""The baseline: the best constant."""

from dataclasses import replace

import numpy as np

from foldfit.bases import PlainTerms, Polynomial
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Rows, Splits
from foldfit.blocks.threads import parallel_map
from foldfit.families.blocks import Blocks
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.graph.building import added
from foldfit.linear.paths import LinearPath
from foldfit.linear.summary import Sums
from foldfit.losses import Deviance, Loss


class _Constants(SplitPath):
    """It needs the targets alone."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        y, weights = rows.y[:, 0], rows.all_weights

        def predict(number: int) -> Floats:
            split = splits[number]
            constant = self.loss.best_constant(y[split.train], weights[split.train])
            return np.full((1, len(split.test), 1), constant)

        return parallel_map(predict, range(len(splits)))

    def squared_errors(self, rows: Rows, splits: Splits) -> Floats:
        return LinearPath([PlainTerms(0)], [0.0]).squared_errors(
            replace(rows, x=rows.y[:, :0]), splits
        )


class Mean(Family):
    name = "mean"
    sentence = "the same for every row, whatever the other columns say"
    textbook = readable = True

    def fits_identifiers(self, search: Search) -> bool:
        return True

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        return [_Constants(search.loss)]

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        sample, loss = blocks.sample.rows, search.loss
        if blocks.count == len(sample) or not (loss.is_quadratic or isinstance(loss, Deviance)):
            return Member(added(constant=loss.best_constant(sample.y[:, 0], sample.all_weights)))
        no_terms = Polynomial(0).learn(0 * sample.x[:1])
        return Member(added(constant=blocks.reduce(Sums(no_terms)).mean[-1]))
