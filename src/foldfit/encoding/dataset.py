"""A table's usable rows as numbers, in an order that depends only on their content."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.copies import (
    Hashes,
    copies_arise_by_chance,
    hash_columns,
    label_equal,
    lowest,
    mix,
    rising_order,
    salts,
)
from foldfit.blocks.gathering import gather
from foldfit.blocks.lazy import lazy
from foldfit.blocks.rows import Floats, Indices, Mask, Rows
from foldfit.encoding.levels import by_level, level_keys
from foldfit.encoding.schema import Schema, Slots, as_numbers
from foldfit.errors import InputError
from foldfit.selection.splits import Layout
from foldfit.tables.table import fold_name

# Encodings, knots, centres and scales come from this many rows, so that a stream can have them too.
ENCODING_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows are in the order of `draws`, a seeded hash, so the first few are a random sample."""

    rows: Rows
    slots: Slots
    layout: Layout
    draws: Hashes  # equal for copied rows
    places: Indices  # in the table

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: Indices | Mask | slice) -> "Dataset":
        """`index` must rise."""
        taken: dict[int, Any] = {}  # one array may be the draws, the keys and the clusters

        def take(own: Any) -> Any:
            if own is not None and id(own) not in taken:
                taken[id(own)] = gather(own, index)
            return taken.get(id(own))

        rows, layout = self.rows, self.layout
        rows = Rows(*map(take, (rows.x, rows.y, rows.weights, rows.clusters)))
        layout = Layout(take(layout.keys), take(layout.times), layout.unit)
        return Dataset(rows, self.slots, layout, take(self.draws), take(self.places))

    def some(self, count: int) -> "Dataset":
        """A random sample, even of rows that are not in the order of their draws."""
        ordered = (self.draws[1:] >= self.draws[:-1]).all()
        return self.take(slice(count) if ordered else np.sort(lowest(self.draws, count)))

    def redrawn(self, draws: Hashes) -> "Dataset":
        """In the order of other draws, which are also the keys unless something else is."""
        free = np.array_equal(self.layout.keys, self.draws)
        layout = replace(self.layout, keys=draws) if free else self.layout
        return replace(self, draws=draws, layout=layout).take(rising_order(draws))

    def ignoring(self, numbers: list[int]) -> "Dataset":
        same = numbers == self.slots.ignored
        return self if same else replace(self, slots=replace(self.slots, ignored=numbers))

    def with_targets(self, y: Floats) -> "Dataset":
        return replace(self, rows=replace(self.rows, y=y.reshape(len(self), -1)))

    def then(self, step: Callable[[Rows], Rows]) -> "Dataset":
        """With other targets or weights."""
        return replace(self, rows=step(self.rows))

    @property
    def exposures(self) -> Floats | None:
        return None if self.slots.exposure < 0 else self.rows.x[:, self.slots.exposure]

    @property
    def y(self) -> Floats:
        return self.rows.y[:, 0]

    @property
    def sample(self) -> Rows:
        return self.rows.take(slice(ENCODING_ROWS))

    @lazy
    def without_copies(self) -> "Dataset":
        """One row for each set of copies, with their mean weight."""
        if (fresh := self.draws[1:] != self.draws[:-1]).all():
            return self
        firsts = np.flatnonzero(np.append(True, fresh))
        kept = self.take(firsts)
        if self.rows.weights is None:
            return kept
        weights = np.add.reduceat(self.rows.weights, firsts) / np.diff(firsts, append=len(self))
        return replace(kept, rows=replace(kept.rows, weights=weights))


class Tested(NamedTuple):
    """Rows with predictions from a model that had not seen them."""

    data: Dataset
    predictions: Floats
    method: str
    origins: Floats | None = None  # of a forecast: for each row, the last time that it had seen
    rules: dict[str, Floats] | None = None  # and the predictions of the simple rules


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest())


def _as_floats(cells: pl.Series) -> Floats:
    """Numbers that are equal where the cells are."""
    if cells.dtype != pl.String:
        return as_numbers(cells)
    return by_level(cells, lambda some: pl.Series(map(_digest, level_keys(some)), dtype=pl.Float64))


@lru_cache(maxsize=1024)
def _salt_of(name: str, seed: int) -> np.uint64:
    return np.uint64(salts(1, seed + _digest(fold_name(name)))[0])


def content_hashes(typed: pl.DataFrame, names: list[str], seed: int) -> Hashes:
    """The same in any order of the columns."""
    own_salts = (_salt_of(name, seed) for name in names)
    return hash_columns([_as_floats(typed[name]) for name in names], own_salts, typed.height)


def position_hashes(start: int, count: int, seed: int) -> Hashes:
    return mix(np.arange(start, start + count, dtype=np.uint64) + salts(1, seed))


def replicates_by_chance(typed: pl.DataFrame, names: list[str], hashes: Hashes) -> bool:
    labels, firsts = label_equal(hashes)
    if len(firsts) == len(hashes):
        return False
    distinct = np.column_stack([_as_floats(typed[name].gather(firsts)) for name in names])
    return copies_arise_by_chance(distinct, np.bincount(labels))


def has_target(typed: pl.DataFrame, target: str) -> Mask:
    cells = typed[target]
    return cells.is_not_null().to_numpy() if cells.has_nulls() else np.ones(len(cells), bool)


def _complete(typed: pl.DataFrame, name: str, option: str) -> pl.Series:
    if blanks := typed[name].null_count():
        raise InputError(
            f"The {option} column {name!r} is blank in {blanks:,} rows that have a target. "
            "Fill them in, or remove those rows."
        )
    return typed[name]


def counted_rows(
    typed: pl.DataFrame, target: str, weights: str | None, exposure: str | None
) -> tuple[Floats | None, Mask]:
    """Any weights, and which rows count: those whose weight and exposure are above zero."""
    found, counted = {}, np.ones(typed.height, bool)
    for option, name in (("--weights", weights), ("--exposure", exposure)):
        if name is not None and name in typed.columns:
            found[option] = values = _complete(typed, name, option).to_numpy()
            if (values < 0).any():
                raise InputError(f"The {option} column {name!r} has negative values.")
            unexposed = counted & (values == 0) & (option == "--exposure")
            if count := np.count_nonzero(typed[target].to_numpy()[unexposed]):
                raise InputError(
                    f"The --exposure column {name!r} is 0 in {count:,} rows whose target is not, "
                    "which no rate could give. Correct them, or remove them."
                )
            counted &= values > 0
    return found.get("--weights"), counted


def labelled_rows(
    typed: pl.DataFrame, schema: Schema, draws: Hashes, seed: int, *, ordered: bool = True
) -> Dataset:
    """The rows that have a target, and a positive weight and exposure."""
    needed = typed.columns if schema.complete_cases else [schema.target.name]
    places = np.flatnonzero(np.all([has_target(typed, name) for name in needed], axis=0))
    if len(places) < typed.height:
        typed = typed[places]
    weights, counted = counted_rows(typed, schema.target.name, schema.weights, schema.exposure)
    if not counted.all():
        typed, places = typed.filter(counted), places[counted]
        weights = None if weights is None else weights[counted]
    x, draws = schema.matrix(typed), draws[places] if len(places) < len(draws) else draws
    for column in schema.columns:  # AA and Aa hash alike, but are not copies
        if column.levels and column.ranks.any():
            codes = x[:, schema.slot_of[column.name]].astype(int)
            draws = draws + column.ranks[codes].astype(np.uint64)
    layout = Layout(draws)
    if schema.group in typed.columns:
        name = _complete(typed, schema.group or "", "--group").name
        layout = Layout(content_hashes(typed, [name], seed), unit=f"groups in {name!r}")
    elif schema.time in typed.columns:
        times = as_numbers(_complete(typed, schema.time or "", "--time"))
        if schema.timeline and len(parts := schema.timeline.slots) > 1:
            for slot in parts[1:]:
                _complete(typed, schema.owners[slot].name, "--time")
            times = schema.timeline.times(x)
        layout = Layout(draws, times, f"different times in {schema.time!r}")
    elif schema.replicated:
        keys = content_hashes(typed, [column.name for column in schema.columns], seed)
        layout = Layout(keys, unit="rows with different predictors")
    y = typed[schema.target.name].to_numpy(writable=not ordered).reshape(-1, 1)
    clusters = layout.keys if schema.group in typed.columns else None
    dataset = Dataset(Rows(x, y, weights, clusters), schema.slots, layout, draws, places)
    return dataset.take(rising_order(draws)) if ordered else dataset


def scored_rows(typed: pl.DataFrame, schema: Schema) -> Dataset:
    """New rows to score a model on. Weights and groups count if they are present."""
    return labelled_rows(typed, schema, position_hashes(0, len(typed), 0), 0, ordered=False)


def identity_columns(schema: Schema) -> list[str]:
    """Rows are copies if the model cannot tell them apart and their targets agree."""
    return [schema.target.name, *(column.name for column in schema.columns)]
