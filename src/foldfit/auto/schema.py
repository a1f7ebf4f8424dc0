"""The columns that a model reads, and how they become one matrix of numbers and codes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats, Mask, SeparateColumns
from foldfit.blocks.threads import spans
from foldfit.errors import InputError, listing
from foldfit.tables.columns import typed_column
from foldfit.tables.levels import by_level, level_keys
from foldfit.tables.numbers import same_unit
from foldfit.tables.options import Reading
from foldfit.tables.table import Table

_DAY = 86_400e6  # microseconds
_MOST_DENSE_LEVELS, _MOST_DENSE_TERMS = 120, 1200


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "number", "date" or "category"
    blank_share: float = 0.0
    low: float = 0.0  # of a number, or of a date in days since 1970
    high: float = 0.0
    levels: list[str] = field(default_factory=list)
    cycles: list[str] = field(default_factory=list)  # of a date: "year", "week" and "day"
    missing_codes: list[float] = field(default_factory=list)
    # Whole numbers that recur, and so may be labels. The automatic search tries them as both.
    recurring: Floats = field(default_factory=lambda: np.empty(0))
    unit: str = ""  # that the training file wrote with its numbers

    @cached_property
    def _keys(self) -> pl.Series:
        return level_keys(pl.Series(self.levels, dtype=pl.String))

    def read(self, table: Table, name: str) -> pl.Series:
        """This column of a new table, where it is called `name`. Another unit is refused."""
        cells = typed_column(table, name, self.kind).alias(self.name)
        unit, where = table.units.get(name, ""), f"Column {name!r} of {table.source}"
        if unit and self.unit and not same_unit(unit, self.unit):
            raise InputError(f"{where} is in {unit!r}, but in training it was in {self.unit!r}.")
        # A workbook holds 51% as 0.51, while in text it is 51.
        if "%" in (unit, self.unit) and unit != self.unit and cells.count():
            ratio = np.nanmax(np.abs(as_numbers(cells))) / (max(-self.low, self.high) or np.nan)
            if ratio > 20 if unit else 0 < ratio < 0.02 and (cells.count() > 4 or self.low > 1):
                raise InputError(
                    f"{where} seems to give {'percentages' if unit else 'shares of 1'}, but in "
                    f"training it ran from {self.low:g} to {self.high:g}{self.unit}. "
                    "Write it as it was then."
                )
        return cells

    def codes(self, cells: pl.Series) -> Floats:
        """Each cell's place among the levels, or -1."""
        numbers = pl.Series(np.arange(len(self.levels), dtype=np.float64))
        return by_level(cells, lambda keys: keys.replace_strict(self._keys, numbers, default=-1.0))


def as_numbers(cells: pl.Series, missing_codes: list[float] | None = None) -> Floats:
    """A typed column of numbers or dates, with NaN where it is missing."""
    values = (cells.dt.epoch("us") / _DAY if cells.dtype == pl.Datetime else cells).to_numpy()
    return np.where(np.isin(values, missing_codes), np.nan, values) if missing_codes else values


def as_dates(days: Floats) -> Any:
    """The dates that `as_numbers` turned into these days."""
    return (np.asarray(days) * _DAY).astype("datetime64[us]")


@dataclass(frozen=True)
class Slots:
    """The matrix's columns: numbers, then codes. A few levels get a term each; many, an effect."""

    numbers: list[str]
    incomplete: list[bool]
    categories: list[str]
    levels: list[int]
    uses: list[str]  # "dense", "identifier", or "recurring" for a number's second part
    trend: int  # the number that says when a row happened, or -1
    clock: int  # the trend or else the first date, or -1
    ignored: list[int] = field(default_factory=list)  # numbers that are held at their mean

    def coded(self, *uses: str) -> list[tuple[int, int]]:
        """(matrix column, levels) of the codes with these uses."""
        return [
            (len(self.numbers) + place, count)
            for place, (count, use) in enumerate(zip(self.levels, self.uses, strict=True))
            if use in uses
        ]


@dataclass(frozen=True)
class Schema:
    target: Column
    columns: list[Column]
    weights: str | None = None
    group: str | None = None
    time: str | None = None
    missing: list[str] = field(default_factory=list)
    replicated: bool = False  # whether rows with equal predictors are tested together

    def _number_slots(self) -> Iterator[tuple[Column, str]]:
        for column in self.columns:
            if column.kind != "category":
                yield column, "days" if column.kind == "date" else ""
            if "year" in column.cycles:
                yield from ((column, "season sin"), (column, "season cos"))
            if "day" in column.cycles:
                yield column, "hour"

    def _code_slots(self) -> Iterator[tuple[Column, int]]:
        for column in self.columns:
            if (
                count := len(column.levels)
                or len(column.recurring)
                or 7 * ("week" in column.cycles)
            ):
                yield column, count

    @cached_property
    def owners(self) -> list[Column]:
        """The column that each column of the matrix comes from."""
        return [column for column, _ in (*self._number_slots(), *self._code_slots())]

    @cached_property
    def slot_of(self) -> dict[str, int]:
        """The first matrix column of each column: its value, or its code."""
        return {column.name: slot for slot, column in reversed(list(enumerate(self.owners)))}

    @cached_property
    def slots(self) -> Slots:
        numbers, codes = list(self._number_slots()), list(self._code_slots())
        sizes = np.sort([count for column, count in codes if column.kind != "number"] or [0])
        most = min(_MOST_DENSE_LEVELS, sizes[sizes.cumsum() <= _MOST_DENSE_TERMS].max(initial=7))
        uses = [
            "recurring" if column.kind == "number" else "dense" if count <= most else "identifier"
            for column, count in codes
        ]
        names = [column.name for column, _ in numbers]
        trend = names.index(self.time) if self.time in names else -1
        dates = (slot for slot, (_, part) in enumerate(numbers) if part == "days")
        return Slots(
            numbers=[f"{c.name} ({part})" if part else c.name for c, part in numbers],
            incomplete=[c.blank_share > 0 and part in ("", "days") for c, part in numbers],
            categories=[
                column.name + " (weekday)" * (column.kind == "date") for column, _ in codes
            ],
            levels=[count for _, count in codes],
            uses=uses,
            trend=trend,
            clock=trend if trend >= 0 else next(dates, -1),
        )

    def ranging_over(self, x: Floats) -> "Schema":
        """With the ranges of these rows alone, so that test rows cannot widen them."""
        numbers = x[:, : len(self.slots.numbers)]
        lows, highs = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        columns = [
            replace(c, low=lows[at], high=highs[at])
            if (at := self.slot_of[c.name]) < len(lows)
            else c
            for c in self.columns
        ]
        return replace(self, columns=columns)

    def level_names(self, slot: int) -> list[str]:
        owner = self.owners[slot]
        return owner.levels or ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

    def matrix(self, typed: pl.DataFrame) -> Floats:
        """From a frame of typed columns under their training names."""
        values = {
            column.name: as_numbers(typed[column.name], column.missing_codes)
            for column in self.columns
            if column.kind != "category"
        }
        slots = []
        for column, part in self._number_slots():
            value = values[column.name]
            if part.startswith("season"):
                value = (np.sin if part.endswith("sin") else np.cos)(value * (2 * np.pi / 365.2425))
            slots.append(np.round(value % 1 * 24, 6) if part == "hour" else value)
        for column, _ in self._code_slots():
            if column.kind == "category":
                slots.append(column.codes(typed[column.name]))
            elif column.kind == "date":  # 1970 began on a Thursday
                slots.append(np.nan_to_num((np.floor(values[column.name]) + 3) % 7, nan=-1))
            else:
                place = np.searchsorted(column.recurring[:-1], values[column.name])
                slots.append(np.where(column.recurring[place] == values[column.name], place, -1))
        out = np.empty((typed.height, len(slots)))
        for span in spans(len(out), max(2**16 // len(slots), 256)):  # transposed within the cache
            out[span] = SeparateColumns(slots)[span]
        return out

    def reading(self, given: Reading) -> Reading:
        """How to read new rows: with the same missing cells, and no level taken for a total."""
        labels = frozenset(level.lower() for column in self.columns for level in column.levels)
        return replace(given, missing=(*self.missing, *given.missing), labels=labels)

    def typed(self, table: Table) -> pl.DataFrame:
        """The predictors of a new table, matched by name."""
        found = {column.name: table.match(column.name) for column in self.columns}
        if absent := [name for name, match in found.items() if match is None]:
            raise InputError(
                f"{table.source} lacks {listing(absent)}, which the model needs. "
                f"It has {listing(table.names)}.{table.about_names()}"
            )
        return pl.DataFrame(
            [column.read(table, found[column.name] or "") for column in self.columns]
        )

    def extrapolated(self, x: Floats) -> Mask:
        """Rows x columns: whether a number is outside its training range by a tenth of it."""
        flags = np.zeros((len(self.columns), len(x)), bool)
        for flag, column in zip(flags, self.columns, strict=True):
            if column.kind != "category":
                margin, values = (column.high - column.low) / 10, x[:, self.slot_of[column.name]]
                flag[:] = (values < column.low - margin) | (values > column.high + margin)
        return flags.T
