"""The plain encoding: missing numbers filled and flagged, and a column for each level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.doubled import Doubled
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Rows, Splits
from foldfit.blocks.spread import column_spread
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Schema, Slots
from foldfit.graph.building import expanded, joined
from foldfit.graph.nodes import INPUT, Clip, Impute, Lookup, Missing, Node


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

    @cached_property
    def filled(self) -> Node:
        """The numbers, with their means for those that are missing or ignored."""
        slots, means = np.arange(len(self.means)), self.means
        node, held = Impute([INPUT], slots, means), np.isin(slots, self.slots.ignored)
        if not held.any():
            return node
        return Clip([node], np.where(held, means, -np.inf), np.where(held, means, np.inf))

    def numbers(self, x: Floats) -> Floats:
        return self.filled.evaluate(x)

    @cached_property
    def flags(self) -> Node:
        return Missing([INPUT], np.flatnonzero(self.slots.incomplete))

    def lookup(self, tables: list[Floats]) -> Lookup:
        """Each dense category's rows of its table, which ends with a row for unseen levels."""
        return Lookup([INPUT], [slot for slot, _ in self.slots.coded("dense")], tables)

    @cached_property
    def one_hot(self) -> Lookup:
        """An unseen level is the mixture of all, or if they are ordered, of its neighbours."""
        tables = [np.vstack([np.eye(len(shares)), shares]) for shares in self.shares]
        for (slot, _), table in zip(self.slots.coded("dense"), tables, strict=True):
            ranks = np.arange(self.slots.ordered.get(slot, 0))
            if 0 < len(seen := ranks[table[-1, ranks] > 0]) < len(ranks):
                table[ranks] = np.transpose([np.interp(ranks, seen, own) for own in table[seen].T])
        return self.lookup(tables)

    @cached_property
    def place(self) -> Node:
        """Numbers in their own units, and levels at the corners of a simplex."""
        return joined(self.filled, self.one_hot)

    @property
    def level_gap(self) -> float:
        """How far apart levels are when numbers keep their own units."""
        return float(np.exp(np.log(self.spreads).mean())) if len(self.spreads) else 1.0

    def scales(self, of_numbers: Floats, of_levels: float = 1.0) -> Floats:
        return np.append(of_numbers, np.full(self.place.width - len(of_numbers), of_levels))


class Placed(SplitPath):
    """A path among the rows as a node places them."""

    def __init__(self, place: Node, path: SplitPath) -> None:
        self.place, self.path = place, path

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        return self.path.predict_splits(replace(rows, x=self.place.transform(rows.x)), splits)


@dataclass(frozen=True)
class FormulaTerms(Terms):
    """Flags and levels, then a basis of the numbers. Each commonest level is the baseline."""

    filling: Filling
    basis: Terms
    own_units: bool = False  # whether a penalty falls on plain columns as they are

    @cached_property
    def parts(self) -> list[Node]:
        """The terms, as nodes."""
        filling = self.filling
        pairs = zip(filling.one_hot.tables, filling.shares, strict=True)
        contrasts = filling.lookup(
            [np.delete(table, shares.argmax(), axis=1) for table, shares in pairs]
        )
        return [filling.flags, contrasts, expanded(filling.filled, self.basis)]

    @cached_property
    def _lead(self) -> int:
        return sum(part.width for part in self.parts[:-1])

    @property
    def count(self) -> int:
        return self._lead + self.basis.count

    @property
    def are_columns(self) -> bool:
        slots = self.filling.slots  # in a stream, a text's figure may first be missing late
        return self.basis.are_columns and not (self._lead or slots.ignored or slots.texts)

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
        return [part.evaluate(x) for part in self.parts[:-1]]

    def expand(self, x: Floats) -> Floats:
        terms = self.basis.expand(self.filling.numbers(x))
        if self._lead:
            return np.hstack([*self._leading(x), terms])
        return terms if terms.flags.forc else np.ascontiguousarray(terms)

    def expand_exactly(self, x: Floats) -> Doubled:
        lead = np.hstack(self._leading(x))
        exact = self.basis.expand_exactly(self.filling.numbers(x))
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
        numbers = list(columns[: len(self.filling.means)])
        names = [f"{name} is missing" for name in compress(numbers, self.filling.slots.incomplete)]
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
        flags, contrasts, _ = self.parts
        assert isinstance(contrasts, Lookup)
        used = [True] * flags.width + [own.any() for table in contrasts.tables for own in table.T]
        for place in [*self._of_basis, *compress(range(1, 1 + self._lead), used)]:
            places[names[place] + " (column)" * (names[place] in places)] = place
        return places

    def with_basis(self, basis: Terms) -> "FormulaTerms":
        return replace(self, basis=basis)

    @staticmethod
    def plain(filling: Filling, *, own_units: bool = False) -> "FormulaTerms":
        return FormulaTerms(filling, PlainTerms(len(filling.means)), own_units)
