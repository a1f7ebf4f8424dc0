"""Shapley values: each column's mean gain, over every order in which the columns of a background
row could be replaced by a row's own (Shapley, 1953; Štrumbelj and Kononenko, 2014).

An order with its reverse is exact for effects of one column or two. A round tries two such pairs
for each background row, and their disagreement shows what is left. A row that needs more has every
subset of its columns enumerated if they are few, and otherwise further rounds.
"""

import math
from functools import cached_property

import numpy as np

from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.threads import one_blas_thread, spans
from foldfit.encoding.schema import Schema
from foldfit.errors import InputError
from foldfit.explaining.hybrids import Hybrids, Rows
from foldfit.graph.nodes import Node

MOST_ENUMERATED = 8
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 32
_STANDARD_ERROR, _ROUNDING = 0.01, 1e-9  # of the predictions' spread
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

    def _gains(self, rows: Rows, steps: Indices) -> Floats:
        """Over each background row. A hybrid for which a formula is undefined has none."""
        gains = self._hybrids.along(rows, steps) - self._starts[:, None]
        return gains if np.isfinite(gains.sum()) else np.where(np.isfinite(gains), gains, 0.0)

    def _enumerated(self, rows: Rows) -> Floats:
        steps, weights = _gray_walk(len(self._columns))
        gains = self._gains(rows, np.tile(steps, (len(self._starts), 1)))
        return np.asarray(gains.mean(axis=1) @ weights)

    def _round(self, rows: Rows, number: int) -> tuple[Floats, Floats]:
        """An estimate and its variance."""
        homes, columns = len(self._starts), len(self._columns)
        steps, places = _paired_walks(number, homes, columns)
        changes = np.diff(self._gains(rows, steps), prepend=0.0).reshape(len(rows.x), -1)
        own = changes.take(places + 4 * columns * np.arange(homes)[:, None], axis=1)
        first, second = own[..., 0::4] - own[..., 1::4], own[..., 2::4] - own[..., 3::4]
        gaps = (first - second) / (4 * homes)
        return (first + second).mean(axis=1) / 4, np.einsum("rhc,rhc->rc", gaps, gaps)

    def _of_batch(self, x: Floats, rounding: Floats) -> Floats:
        rows = self._hybrids.prepare(x)
        (sums, variances), rounds = self._round(rows, 0), np.ones((len(x), 1))
        waiting = np.flatnonzero(variances.max(axis=1) > rounding**2)
        if len(waiting) and len(self._columns) <= MOST_ENUMERATED:
            sums[waiting], waiting = self._enumerated(rows.take(waiting)), waiting[:0]
        for done in range(1, _MOST_ROUNDS):
            if done >= _FEWEST_ROUNDS:
                errors = np.sqrt(variances[waiting].max(axis=1)) / done
                waiting = waiting[errors > _STANDARD_ERROR * self._spread]
            if not len(waiting):
                break
            estimate, variance = self._round(rows.take(waiting), done)
            sums[waiting] += estimate
            variances[waiting] += variance
            rounds[waiting] += 1
        return sums / rounds

    def values(self, x: Floats, predictions: Floats) -> Floats:
        """Rows x columns, which add up to each prediction less the baseline. NaN where it is."""
        out = np.full((len(x), len(self._columns)), np.nan)
        defined = np.flatnonzero(np.isfinite(predictions))
        if not (len(defined) and self._columns):
            return out
        rounding = _ROUNDING * self._spread + 1e-14 * np.abs(predictions)
        cells = len(self._columns) * max(self._hybrids.sums, 4 * len(self._starts))
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for batch in (defined[span] for span in spans(len(defined), _CELLS // cells)):
                out[batch] = self._of_batch(x[batch], rounding[batch])
        out[np.abs(out) <= rounding[:, None]] = 0  # or an unused column would show rounding
        sizes = np.abs(out).sum(axis=1)
        left = (predictions - self.baseline - out.sum(axis=1)) / np.where(sizes > 0, sizes, np.inf)
        return np.asarray(out + np.abs(out) * left[:, None])
