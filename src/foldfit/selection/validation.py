"""Cross-validation: the mean loss of each setting along a path, over some splits of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from foldfit.blocks.gathering import gather
from foldfit.blocks.lazy import lazy
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Indices, Rows, Splits, tested_rows
from foldfit.losses import SQUARED, Loss


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Of the first target. `y` and `weights` are those of the tested rows, split after split."""

    rows: Rows
    splits: Splits
    loss: Loss = SQUARED
    # With these, the rows hold rates and the weights that suit the loss. Errors are of amounts.
    exposures: Floats | None = None

    @lazy
    def tested(self) -> Indices:
        return np.concatenate(tested_rows(self.splits))

    @lazy
    def y(self) -> Floats:
        return gather(self.rows.y[:, 0], self.tested)

    @lazy
    def weights(self) -> Floats:
        weights = self.rows.weights
        return np.ones(len(self.tested)) if weights is None else weights[self.tested]

    @lazy
    def _mass(self) -> float:
        if self.exposures is None:
            return float(self.weights.sum())
        return float(np.sum(self.weights / self.exposures[self.tested] ** (self.loss.degree or 0)))

    @lazy
    def constant(self) -> Floats:
        """The best one."""
        return np.array(self.loss.best_constant(self.y, self.weights))

    @lazy
    def baseline(self) -> float:
        return float(self.error(self.constant))

    @lazy
    def fewest_training_rows(self) -> int:
        return min(len(self.splits[number].train) for number in range(len(self.splits)))

    def under(self, loss: Loss) -> "CrossValidation":
        """The same rows and splits, scored by another loss."""
        if self.exposures is None:
            return replace(self, loss=loss)
        change = self.exposures ** ((loss.degree or 0) - (self.loss.degree or 0))
        rows = replace(self.rows, weights=self.rows.all_weights * change)
        return replace(self, rows=rows, loss=loss)

    def error(self, predictions: Floats) -> Floats:
        """The mean loss along the last axis."""
        return np.asarray(self.loss.value(self.y, predictions) @ self.weights / self._mass)

    def predictions(self, path: SplitPath, y: Floats | None = None) -> Floats:
        """Settings x tested rows. The path is trained on `y`, if that is given."""
        rows = self.rows if y is None else replace(self.rows, y=y)
        return np.concatenate(path.predict_splits(rows, self.splits), axis=1)[:, :, 0]

    def errors(self, path: SplitPath) -> Floats:
        """By setting. A path may know its squared errors without predicting."""
        if not self.loss.is_quadratic:
            return self.error(self.predictions(path))
        squares = path.squared_errors(self.rows, self.splits)
        return np.asarray(squares[:, :, 0].sum(axis=0) / self._mass)
