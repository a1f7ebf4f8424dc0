"""Cross-validation: the mean loss of each setting along a path, over some splits of the rows."""

from functools import cached_property

import numpy as np

from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Rows, Splits, tested_rows
from foldfit.losses import SQUARED, Loss


class CrossValidation:
    """Of the first target. `y` and `weights` are those of the tested rows, split after split."""

    def __init__(self, rows: Rows, splits: Splits, loss: Loss = SQUARED) -> None:
        self.rows, self.splits, self.loss = rows, splits, loss
        tested = np.concatenate(tested_rows(splits))
        self.y, self.weights = rows.y[tested, 0], rows.all_weights[tested]

    @cached_property
    def variance(self) -> float:
        return float(np.var(self.y))

    @cached_property
    def fewest_training_rows(self) -> int:
        return min(len(self.splits[number].train) for number in range(len(self.splits)))

    def error(self, predictions: Floats) -> Floats:
        """The mean loss along the last axis."""
        return np.asarray(self.loss.value(self.y, predictions) @ self.weights / self.weights.sum())

    def predictions(self, path: SplitPath, y: Floats | None = None) -> Floats:
        """Settings x tested rows. The path is trained on `y`, if that is given."""
        rows = self.rows if y is None else Rows(self.rows.x, y, self.rows.weights)
        return np.concatenate(path.predict_splits(rows, self.splits), axis=1)[:, :, 0]

    def errors(self, path: SplitPath) -> Floats:
        """By setting. A path may know its squared errors without predicting."""
        if not self.loss.is_quadratic:
            return self.error(self.predictions(path))
        squares = path.squared_errors(self.rows, self.splits)
        return np.asarray(squares[:, :, 0].sum(axis=0) / self.weights.sum())
