"""The folds on which all candidates are compared, and when two of them tie."""

from collections.abc import Callable

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.blocks.rows import Floats, Split, Splits, tested_rows
from foldfit.blocks.threads import parallel_map
from foldfit.selection.splits import FOLD_SHUFFLE


def tie_margin(rows: int) -> float:
    """How much larger a simpler model's mean square may be. By chance alone, a richer model
    gains a few rows' worth of it, and less than half a percent is not worth a formula."""
    return 0.005 + min(9 / rows, 0.3)


def first_tied(errors: Floats, margin: float, variance: float) -> int:
    """The first, and so simplest, of the errors that tie with the least."""
    return int(np.argmax(errors <= np.min(errors) * (1 + margin) + 1e-20 * variance))


class Validation:
    """With `most` rows tested, further folds would cost more than they tell, and are skipped."""

    def __init__(self, data: Dataset, folds: int, most: int | None) -> None:
        self.data = data
        count = min(folds, data.layout.units - (data.layout.times is not None))
        self.splits: Splits = data.layout.folds(count, FOLD_SHUFFLE)
        if most is not None and sum(map(len, tested_rows(self.splits))) > most:
            # The last folds of a time series are most like what comes next.
            # No one stretch is typical, so it gets at least three.
            needed = -(-most // len(self.splits[count - 1].test))
            wanted = min(max(needed, 1 if data.layout.times is None else 3), count)
            kept = (self.splits[number] for number in range(count - wanted, count))
            self.splits = [Split(split.train, split.test[: 2 * most]) for split in kept]
        tested = np.concatenate(tested_rows(self.splits))
        self.y, self.weights = data.y[tested], data.rows.all_weights[tested]
        self.margin = tie_margin(len(tested))
        self.variance = float(np.var(self.y))

    def error(self, predictions: Floats) -> Floats:
        """The mean square along the last axis."""
        return np.asarray((predictions - self.y) ** 2 @ self.weights / self.weights.sum())

    def each(self, work: Callable[[Dataset, Floats], Floats]) -> Floats:
        """`work(training rows, x to predict)` for each split, joined along the last axis."""

        def one(number: int) -> Floats:
            split = self.splits[number]
            return work(self.data.take(split.train), self.data.rows.x[split.test])

        return np.concatenate(parallel_map(one, range(len(self.splits))), axis=-1)
