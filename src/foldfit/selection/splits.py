"""Which rows are tested against which.

Rows carry a key, a seeded hash of their content or their group. Splitting by key keeps copies and
groups together, and gives the same split in any order of the rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.blocks.copies import Hashes, count_distinct, mix, salts
from foldfit.blocks.rows import Floats, Folds, Indices, Split, Splits
from foldfit.errors import InputError, check_count

# Test rows, the folds within the rest, and the parts of either from which their errors' sizes are
# learned, come from unrelated shuffles of the same keys.
TEST_SHUFFLE, FOLD_SHUFFLE, CLUE_SHUFFLE = 1, 2, 3
TEST_SHARES = np.array([0.8, 0.2])


def _check_folds(folds: int, units: int, kind: str) -> None:
    check_count("The number of folds", folds, least=2)
    if folds > units:
        raise InputError(
            f"{folds} folds need at least as many {kind}, but there are only {units} "
            f"(n_samples={units}). Use fewer folds."
        )


def shuffled_folds(rows: int, folds: int) -> Folds:
    """The folds of scikit-learn's `KFold(folds, shuffle=True, random_state=0)`.

    Its lists of training rows would take longer to make than a whole linear search does.
    """
    _check_folds(folds, rows, "rows")
    sizes = rows // folds + (np.arange(folds) < rows % folds)
    numbers = np.arange(folds, dtype=np.min_scalar_type(folds))
    labels = np.empty(rows, numbers.dtype)
    labels[np.random.RandomState(0).permutation(rows)] = np.repeat(numbers, sizes)
    return Folds(labels, folds)


def even_cuts(shares: Floats) -> Hashes:
    """For many keys: cuts under which a row's part depends on no other row."""
    return np.array(np.cumsum(shares)[:-1] / shares.sum() * 2.0**64, np.uint64)


@dataclass(frozen=True)
class Layout:
    """What ties rows together: equal keys, or their place in time."""

    keys: Hashes
    times: Floats | None = None
    unit: str = "rows"  # what a key stands for, in messages

    @cached_property
    def units(self) -> int:
        return count_distinct(self.keys if self.times is None else self.times)

    def _order(self, shuffle: int) -> Any:
        return mix(self.keys ^ salts(1, shuffle)) if self.times is None else self.times

    def cuts(self, shares: Floats, shuffle: int) -> Any:
        """Where to cut the rows into parts of about these shares: none empty, no unit divided.

        With times the parts follow one another. Otherwise each `shuffle` gives another order.
        """
        _check_folds(len(shares), self.units, self.unit)
        ends = np.cumsum(shares)[:-1] / shares.sum()
        if self.times is None and self.units >= 10_000 and ends[0] > 0.005:
            return even_cuts(shares)
        values, sizes = np.unique(self._order(shuffle), return_counts=True)
        places = np.searchsorted((np.cumsum(sizes) - sizes / 2) / sizes.sum(), ends)
        steps = np.arange(1, len(shares))
        places = np.maximum.accumulate(np.clip(places - steps, 0, len(sizes) - len(shares)))
        return values[places + steps]

    def labels(self, cuts: Any, shuffle: int) -> Indices:
        order = self._order(shuffle)
        if len(cuts) > 20:
            return np.asarray(np.searchsorted(cuts, order, side="right"))
        # A few comparisons beat a binary search's wrong guesses.
        labels = np.zeros(len(order), np.uint8)
        for cut in cuts:
            labels += order >= cut
        return labels.astype(np.intp)

    def parts(self, shares: Floats, shuffle: int) -> Indices:
        return self.labels(self.cuts(shares, shuffle), shuffle)

    def fold_shares(self, count: int) -> Floats:
        """With times, the earlier half is never tested."""
        if self.times is None:
            _check_folds(count, self.units, self.unit)
            return np.ones(count)
        _check_folds(count, self.units - 1, "later times")
        return np.concatenate([[count], np.ones(count)])

    def folds(self, count: int, shuffle: int) -> Splits:
        """With times, each fold is a stretch that is tested against all before it."""
        parts = self.parts(self.fold_shares(count), shuffle)
        if self.times is None:
            return Folds(parts, count)
        return [
            Split(np.flatnonzero(parts < part), np.flatnonzero(parts == part))
            for part in range(1, count + 1)
        ]
