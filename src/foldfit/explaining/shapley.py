"""Shapley values: each column's mean gain, over every order in which the columns of a background
row could be replaced by a row's own (Shapley, 1953; Štrumbelj and Kononenko, 2014).

An order with its reverse is exact for effects of one column or two. A round tries two such pairs
for each background row, and their disagreement shows what is left. A row that needs more has every
subset of its columns enumerated if they are few, and otherwise further rounds for the columns that
are still in doubt.
"""

import math
from functools import cached_property

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Mask
from foldfit.blocks.threads import one_blas_thread, spans
from foldfit.encoding.schema import Schema
from foldfit.errors import InputError
from foldfit.explaining.hybrids import Ends, Hybrids
from foldfit.graph.nodes import Node

MOST_ENUMERATED = 8
_USUAL_ROUNDS, _MOST_ROUNDS = 4, 64
# Shares of the predictions' spread. Within the usual rounds, a standard error needs no further one
# if it is negligible, or minor beside its row's largest. After them it need only be tolerable.
_ROUNDING, _NEGLIGIBLE, _TOLERABLE = 1e-9, 0.001, 0.0125
_MINOR = 0.25
_CELLS = 2**22  # of a batch of rows


def _paired_walks(number: int, homes: int, columns: int) -> tuple[Indices, Indices]:
    """A round's steps, and where each column's four are. Taking columns in one order and giving
    them back in the same is that order and its reverse. The second order has the halves of the
    first swapped, so that its errors tend to cancel the first's."""
    orders = np.random.default_rng(number).random((homes, columns)).argsort()
    turned = np.roll(orders, columns // 2, axis=1)
    steps = np.hstack([orders, ~orders, turned, ~turned])
    return steps, np.maximum(steps, ~steps).argsort(kind="stable")


def _gray_walk(columns: int) -> tuple[Indices, Floats]:
    """Steps that visit every subset and end at none, and each subset's weight for each column."""
    counts = np.arange(2**columns)
    members = ((counts ^ counts >> 1)[:, None] >> np.arange(columns)) & 1
    changes = (after := np.roll(members, -1, axis=0)) - members
    moved = np.abs(changes).argmax(axis=1)
    shares = [1 / (columns * math.comb(columns - 1, others)) for others in range(columns)]
    weights = np.take(shares, after.sum(axis=1, keepdims=True) - after) * (2 * after - 1)
    return np.where(changes.sum(axis=1) > 0, moved, ~moved), weights


def table_columns(schema: Schema) -> dict[str, list[int]]:
    """The slots of each column of the table, with those of its marks and its other units."""
    whole = {part: name for name, own in schema.spellings.items() for part in own.names(name)}
    found: dict[str, list[int]] = {}
    for name in (column.name for column in schema.columns):
        found.setdefault(whole.get(name, name), []).extend(schema.slots_of.get(name, []))
    return found


class Shapley:
    """`columns` are groups of the matrix's slots. A row's values depend on no other row."""

    def __init__(self, model: Node, columns: list[list[int]], background: Floats) -> None:
        if not len(background):
            raise InputError("The formula is undefined for typical rows, so it has no baseline.")
        self._model, self._columns, self._background = model, columns, background
        self._starts = model.predict(background)
        self.baseline, self._spread = float(self._starts.mean()), float(self._starts.std())

    @cached_property
    def _hybrids(self) -> Hybrids:
        return Hybrids(self._model, self._columns, self._background)

    @property
    def work(self) -> int:
        """The cells of one walk."""
        return len(self._columns) * self._hybrids.widest

    def _gains(self, rows: Ends, steps: Indices, wanted: Mask) -> Floats:
        """Over each background row. A hybrid for which a formula is undefined has none."""
        gains = self._hybrids.along(rows, steps, wanted) - self._starts[:, None]
        gains[~np.isfinite(gains)] = 0
        return gains

    def _enumerated(self, rows: Ends) -> Floats:
        steps, weights = _gray_walk(len(self._columns))
        steps = np.tile(steps, (len(self._starts), 1))
        gains = self._gains(rows, steps, np.ones((len(rows.x), *steps.shape), bool))
        return np.asarray(gains.mean(axis=1) @ weights)

    def _round(self, rows: Ends, number: int, doubtful: Mask) -> tuple[Floats, Floats]:
        """Rows x columns: an estimate and its variance, or 0 where there is no doubt."""
        homes, columns = len(self._starts), len(self._columns)
        steps, places = _paired_walks(number, homes, columns)
        wanted = doubtful[:, np.maximum(steps, ~steps)]
        wanted[..., :-1] |= wanted[..., 1:].copy()  # each step is a difference from the one before
        wanted[..., 2 * columns - 1 :: 2 * columns] = False  # home again, with no gain
        changes = np.diff(self._gains(rows, steps, wanted), prepend=0.0).reshape(len(rows.x), -1)
        own = changes.take(places + 4 * columns * np.arange(homes)[:, None], axis=1)
        first, second = own[..., 0::4] - own[..., 1::4], own[..., 2::4] - own[..., 3::4]
        gaps = (first - second) / (4 * homes)
        estimate = (first + second).mean(axis=1) / 4
        return estimate * doubtful, np.einsum("rhc,rhc->rc", gaps, gaps) * doubtful

    def _of_batch(self, x: Floats, rounding: Floats, most: int) -> tuple[Floats, Floats]:
        """The values and their variances."""
        rows, rounds = self._hybrids.ends(x), np.ones((len(x), len(self._columns)))
        sums, variances = self._round(rows, 0, rounds > 0)
        if len(self._columns) <= MOST_ENUMERATED:
            if len(waiting := np.flatnonzero((variances > rounding**2).any(axis=1))):
                sums[waiting] = self._enumerated(rows.take(waiting))
            return sums, 0 * variances
        for number in range(1, most):
            errors = np.sqrt(variances) / rounds
            enough: Floats | float = _TOLERABLE * self._spread
            if number < _USUAL_ROUNDS:
                minor = _MINOR * errors.max(axis=1, keepdims=True)
                enough = np.clip(minor, _NEGLIGIBLE * self._spread, enough)
            doubtful = errors > enough + rounding
            if not len(waiting := np.flatnonzero(doubtful.any(axis=1))):
                break
            estimate, variance = self._round(rows.take(waiting), number, doubtful[waiting])
            sums[waiting] += estimate
            variances[waiting] += variance
            rounds += doubtful
        return sums / rounds, variances / rounds**2

    def values(self, x: Floats, predictions: Floats, rounds: int = _MOST_ROUNDS) -> Floats:
        """Rows x columns, which add up to each prediction less the baseline. NaN where it is."""
        out, doubts = np.full((2, len(x), len(self._columns)), np.nan)
        defined = np.flatnonzero(np.isfinite(predictions))
        if not (len(defined) and self._columns):
            return np.asarray(out)
        rounding = _ROUNDING * self._spread + 1e-14 * np.abs(predictions)[:, None]
        steps = (
            4 * len(self._columns)
            if len(self._columns) > MOST_ENUMERATED
            else 2 ** len(self._columns)
        )
        cells = max(len(self._columns) * self._hybrids.sums, steps * len(self._starts))
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for batch in (defined[span] for span in spans(len(defined), _CELLS // cells)):
                out[batch], doubts[batch] = self._of_batch(x[batch], rounding[batch], rounds)
            out[np.abs(out) <= rounding] = 0  # or an unused column would show rounding
            # Columns with unlike rounds do not quite add up. The least certain make up the rest.
            doubts = (doubts + rounding**2) * (out != 0)
            left = predictions - self.baseline - out.sum(axis=1)
            return np.asarray(
                out + np.nan_to_num(doubts / doubts.sum(axis=1)[:, None]) * left[:, None]
            )
