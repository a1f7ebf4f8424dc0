"""What a family of models offers to the search: many settings for about the cost of one."""

from abc import ABC, abstractmethod

import numpy as np

from foldfit.blocks.rows import Floats, Folds, Indices, Matrix, Rows, Splits, tested_rows
from foldfit.blocks.threads import parallel_map


class SplitPath(ABC):
    """A list of settings of one family. Predictions are settings x rows x targets."""

    @abstractmethod
    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        """For each split, predictions of its test rows from its training rows."""

    def squared_errors(self, rows: Rows, splits: Splits) -> Floats:
        """Weighted sums of squared test errors: splits x settings x targets."""
        tests = zip(tested_rows(splits), self.predict_splits(rows, splits), strict=True)
        weights = rows.all_weights
        return np.array([squared_error(found, rows.y[at], weights[at]) for at, found in tests])


class Path(SplitPath):
    """One that can also predict any rows."""

    @abstractmethod
    def predict(self, train: Rows, x: Matrix) -> Floats: ...

    def leave_one_out(self, rows: Rows) -> Floats:
        """Predict each row without itself."""
        each = Folds(np.arange(len(rows)), len(rows))
        return np.concatenate(self.predict_splits(rows, each), axis=1)

    def refit_without_each(self, rows: Rows, chosen: Indices, predictions: Floats) -> None:
        """Mend a shortcut's leave-one-out `predictions` of the rows that it does not hold for."""

        def refit(row: int) -> None:
            others = rows.take(np.delete(np.arange(len(rows)), row))
            predictions[:, row] = self.predict(others, rows.x[row : row + 1])[:, 0]

        parallel_map(refit, chosen)

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        def predict_split(number: int) -> Floats:
            split = splits[number]
            return self.predict(rows.take(split.train), rows.x[split.test])

        return parallel_map(predict_split, range(len(splits)))


def squared_error(predictions: Floats, y: Floats, weights: Floats) -> Floats:
    """The weighted sum over rows, for each setting and target."""
    errors = predictions - y
    return np.asarray(weights @ np.square(errors, out=errors))
