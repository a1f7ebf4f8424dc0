"""The plain encoding: missing numbers filled and flagged, and a column for each level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.auto.schema import Schema, Slots
from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.doubled import Doubled
from foldfit.blocks.rows import Floats
from foldfit.blocks.spread import column_spread


@dataclass(frozen=True)
class Filling:
    slots: Slots
    means: Floats
    spreads: Floats
    shares: list[Floats]  # of each dense category's levels; an unseen level is their mixture

    @staticmethod
    def learn(data: Dataset) -> "Filling":
        rows, slots = data.sample, data.slots
        numbers, weights = rows.x[:, : len(slots.numbers)], rows.all_weights
        if (blank := np.isnan(numbers)).any():
            means = weights @ np.where(blank, 0.0, numbers) / np.maximum(weights @ ~blank, 1e-300)
            numbers = np.where(blank, means, numbers)
        shares = [
            np.bincount(rows.x[:, slot].astype(np.intp) + 1, weights, levels + 1)[1:]
            / weights.sum()
            for slot, levels in slots.coded("dense")
        ]
        return Filling(slots, *column_spread(numbers, rows.weights), shares)

    def numbers(self, x: Floats) -> Floats:
        numbers = x[:, : len(self.means)]
        blank = np.isnan(numbers)
        blank[:, self.slots.ignored] = True
        return np.where(blank, self.means, numbers) if blank.any() else numbers

    def flags(self, x: Floats) -> Floats:
        return np.isnan(x[:, np.flatnonzero(self.slots.incomplete)]).astype(np.float64)

    def lookup(self, x: Floats, tables: list[Floats]) -> list[Floats]:
        """Each dense category's rows of its table, which ends with a row for unseen levels."""
        slots = (slot for slot, _ in self.slots.coded("dense"))
        return [
            table[x[:, slot].astype(np.intp)] for slot, table in zip(slots, tables, strict=True)
        ]

    @cached_property
    def one_hot(self) -> list[Floats]:
        return [np.vstack([np.eye(len(shares)), shares]) for shares in self.shares]

    def place(self, x: Floats) -> Floats:
        """Numbers in their own units, and levels at the corners of a simplex."""
        return np.hstack(
            [self.numbers(x), *self.lookup(x, self.one_hot), np.zeros((len(x), self._spare))]
        )

    @property
    def _spare(self) -> int:
        return int(not len(self.means) and not self.shares)  # a search needs at least one column

    @property
    def level_gap(self) -> float:
        """How far apart levels are when numbers keep their own units."""
        return float(np.exp(np.log(self.spreads).mean())) if len(self.spreads) else 1.0

    def scales(self, of_numbers: Floats, of_levels: float = 1.0) -> Floats:
        levels = sum(map(len, self.shares)) + self._spare
        return np.concatenate([of_numbers, np.full(levels, of_levels)])


@dataclass(frozen=True)
class FormulaTerms(Terms):
    """Flags and levels, then a basis of the numbers. Each commonest level is the baseline."""

    filling: Filling
    basis: Terms
    own_units: bool = False  # whether a penalty falls on plain columns as they are

    @cached_property
    def _contrasts(self) -> list[Floats]:
        pairs = zip(self.filling.one_hot, self.filling.shares, strict=True)
        return [np.delete(table, shares.argmax(), axis=1) for table, shares in pairs]

    @cached_property
    def _lead(self) -> int:
        return sum(self.filling.slots.incomplete) + sum(t.shape[1] for t in self._contrasts)

    @property
    def count(self) -> int:
        return self._lead + self.basis.count

    @property
    def magnitude(self) -> Floats:
        return np.concatenate(
            [np.zeros(self._lead), np.broadcast_to(self.basis.magnitude, self.basis.count)]
        )

    def penalty(self, spread: Floats) -> Floats:
        # Unscaled, a rare level is shrunk more than a common one, as it should be.
        rest = spread[self._lead :]
        return np.concatenate(
            [np.ones(self._lead), self.basis.penalty(rest) if self.own_units else rest]
        )

    def _leading(self, x: Floats) -> list[Floats]:
        return [self.filling.flags(x), *self.filling.lookup(x, self._contrasts)]

    def expand(self, x: Floats) -> Floats:
        terms = self.basis.expand(self.filling.numbers(x))
        if self._lead:
            return np.hstack([*self._leading(x), terms])
        return terms if terms.flags.forc else np.ascontiguousarray(terms)

    def expand_exactly(self, x: Floats) -> Doubled:
        lead, exact = (
            np.hstack(self._leading(x)),
            self.basis.expand_exactly(self.filling.numbers(x)),
        )
        return Doubled(np.hstack([lead, exact.high]), np.hstack([0 * lead, exact.low]))

    @property
    def _of_basis(self) -> list[int]:
        return [0, *range(1 + self._lead, 1 + self.count)]

    def readable(self, coefficients: Doubled) -> Floats:
        out = coefficients.high.copy()
        out[self._of_basis] = self.basis.readable(coefficients[self._of_basis])
        return out

    def readable_quickly(self, coefficients: Floats) -> Floats:
        out = coefficients.copy()
        out[self._of_basis] = self.basis.readable_quickly(coefficients[self._of_basis])
        return out

    def names(self, columns: Sequence[str]) -> list[str]:
        """`columns` names the numbers, and then every level of every dense category."""
        numbers, names = list(columns[: len(self.filling.means)]), []
        names += [
            f"{n} is missing"
            for n, gaps in zip(numbers, self.filling.slots.incomplete, strict=True)
            if gaps
        ]
        start = len(numbers)
        for shares in self.filling.shares:
            names += [columns[start + n] for n in range(len(shares)) if n != shares.argmax()]
            start += len(shares)
        return names + self.basis.names(numbers)

    def labelled(self, schema: Schema) -> dict[str, int]:
        """Each readable term's place among the estimates, in the order for reading."""
        slots, count = schema.slots, len(schema.slots.numbers)
        levels = [
            f"{slots.categories[slot - count]}={level}"
            for slot, _ in slots.coded("dense")
            for level in schema.level_names(slot)
        ]
        names = ["intercept", *self.names(slots.numbers + levels)]
        places: dict[str, int] = {}
        for place in [*self._of_basis, *range(1, 1 + self._lead)]:
            places[names[place] + " (column)" * (names[place] in places)] = place
        return places

    def with_basis(self, basis: Terms) -> "FormulaTerms":
        return replace(self, basis=basis)

    @staticmethod
    def plain(filling: Filling, *, own_units: bool = False) -> "FormulaTerms":
        return FormulaTerms(filling, PlainTerms(len(filling.means)), own_units)
