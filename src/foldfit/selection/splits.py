"""Which rows are tested against which.

Rows carry a key, a seeded hash of their content or their group. Splitting by key keeps copies and
groups together, and gives the same split in any order of the rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.blocks.copies import Hashes, mix, salts
from foldfit.blocks.rows import Floats, Folds, Indices, Split, Splits
from foldfit.errors import InputError, check_count


def _check_folds(folds: int, units: int, kind: str) -> None:
    check_count("The number of folds", folds, least=2)
    if folds > units:
        raise InputError(
            f"{folds} folds need at least as many {kind}, but there are only {units} "
            f"(n_samples={units}). Use fewer folds."
        )


def shuffled_folds(rows: int, folds: int) -> Folds:
    """The folds of scikit-learn's `KFold(folds, shuffle=True, random_state=0)`."""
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

    def take(self, index: Any) -> "Layout":
        return Layout(
            self.keys[index], None if self.times is None else self.times[index], self.unit
        )

    @cached_property
    def units(self) -> int:
        ordered = np.sort(self.keys if self.times is None else self.times)
        return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(ordered))

    def _order(self, draw: int) -> Any:
        return mix(self.keys ^ salts(1, draw)) if self.times is None else self.times

    def cuts(self, shares: Floats, draw: int) -> Any:
        """Where to cut the rows into parts of about these shares: none empty, no unit divided.

        With times the parts follow one another. Otherwise each `draw` shuffles differently.
        """
        values, sizes = np.unique(self._order(draw), return_counts=True)
        _check_folds(len(shares), len(sizes), self.unit)
        ends = np.cumsum(shares)[:-1] / shares.sum()
        if self.times is None and len(sizes) >= 10_000 and ends[0] > 0.005:
            return even_cuts(shares)
        places = np.searchsorted((np.cumsum(sizes) - sizes / 2) / sizes.sum(), ends)
        steps = np.arange(1, len(shares))
        places = np.maximum.accumulate(np.clip(places - steps, 0, len(sizes) - len(shares)))
        return values[places + steps]

    def labels(self, cuts: Any, draw: int) -> Indices:
        order = self._order(draw)
        if len(cuts) > 20:
            return np.asarray(np.searchsorted(cuts, order, side="right"))
        # A few comparisons beat a binary search's wrong guesses.
        labels = np.zeros(len(order), np.uint8)
        for cut in cuts:
            labels += order >= cut
        return labels.astype(np.intp)

    def parts(self, shares: Floats, draw: int) -> Indices:
        return self.labels(self.cuts(shares, draw), draw)

    def fold_shares(self, count: int) -> Floats:
        """With times, the earlier half is never tested."""
        if self.times is None:
            _check_folds(count, self.units, self.unit)
            return np.ones(count)
        _check_folds(count, self.units - 1, "later times")
        return np.concatenate([[count], np.ones(count)])

    def hold_out(self, shares: Floats, draw: int) -> Split:
        tested = self.parts(shares, draw) == 1
        return Split(np.flatnonzero(~tested), np.flatnonzero(tested))

    def folds(self, count: int, draw: int) -> Splits:
        """With times, each fold is a stretch that is tested against all before it."""
        parts = self.parts(self.fold_shares(count), draw)
        if self.times is None:
            return Folds(parts, count)
        return [
            Split(np.flatnonzero(parts < part), np.flatnonzero(parts == part))
            for part in range(1, count + 1)
        ]

    def clusters(self) -> Indices:
        """Rows whose errors may be alike: a key's, or those of one of a few stretches of time."""
        if self.times is None:
            return np.unique(self.keys, return_inverse=True)[1]
        count = min(self.units, int(np.clip(len(self.keys) ** (1 / 3), 5, 12)))
        return self.parts(np.ones(count), 0) if count > 1 else np.zeros(len(self.keys), np.intp)
