"""A column's cells as numbers, dates or levels."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.rows import LARGEST_VALUE, SMALLEST_RANGE
from foldfit.errors import InputError, listing
from foldfit.tables import dates, numbers
from foldfit.tables.header import is_figure, is_word
from foldfit.tables.levels import Convert, by_distinct, spell_numbers
from foldfit.tables.options import LONGEST_CELL, MARKERS, NUMBER_MARKERS
from foldfit.tables.remarks import Strays
from foldfit.tables.table import Table

_MOSTLY = 0.8
_HOUR = 3.6e9  # microseconds


def kind_of(typed: pl.Series) -> str:
    if typed.dtype == pl.Float64:
        return "number"
    return "date" if typed.dtype == pl.Datetime else "category"


def typed_column(table: Table, name: str, kind: str | None = None) -> pl.Series:
    """Float64 for a "number", Datetime for a "date" or String for a "category", with nulls.

    Without `kind`, the cells decide.
    """
    labels = table.cells[name].dtype in (pl.Categorical, pl.Enum)
    return _Column(table, name, kind or ("category" if labels else None)).typed().alias(name)


@cache
def _blanking(given: tuple[str, ...], among_numbers: bool) -> pl.Expr:
    cell = pl.col("cell").str.strip_chars()
    blank = cell.str.to_lowercase().is_in([*MARKERS, *(marker.strip().lower() for marker in given)])
    if among_numbers:
        blank |= cell.str.contains(NUMBER_MARKERS)
    return pl.when(~blank).then(cell)


def _any_number(cells: pl.Series) -> pl.Series:
    if (plain := cells.cast(pl.Float64, strict=False)).count() == cells.count():
        return plain
    cells = numbers.bare(cells)
    return numbers.parse(cells, ".").fill_null(numbers.parse(cells, ","))


def _any_date(cells: pl.Series) -> pl.Series:
    return dates.parse_dates(cells, "dmy").fill_null(dates.parse_dates(cells, "mdy"))


def truth_values(cells: pl.Series) -> pl.Series:
    """True and false as 1 and 0, and null for anything else."""
    return cells.str.to_lowercase().replace_strict(
        {"true": 1.0, "false": 0.0}, default=None, return_dtype=pl.Float64
    )


@dataclass(frozen=True)
class _Column:
    table: Table
    name: str
    kind: str | None

    def _fault(self, what: str) -> InputError:
        return InputError(f"Column {self.name!r} of {self.table.source} {what}")

    def _misfits(self, strays: pl.Series) -> InputError:
        examples = listing(strays.drop_nulls().unique(maintain_order=True).head(3))
        return self._fault(
            f"must hold {self.kind}s, but has {examples}. "
            "If such cells mean that a value is missing, say so with --missing."
        )

    def typed(self) -> pl.Series:
        cells, kind = self.table.cells[self.name], self.kind
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise self._fault(f"holds {cells.dtype} values. Leave it out with --drop.")
        if cells.dtype == pl.Boolean:
            typed = cells.cast(pl.Float64 if kind == "number" else pl.String)
        elif cells.dtype in (pl.Date, pl.Datetime):
            typed = cells.dt.epoch("us").cast(pl.Datetime("us"))
        elif cells.dtype == pl.Time:
            typed = cells.cast(pl.Int64) / (1000 * _HOUR)
        elif cells.dtype == pl.Duration:
            typed = cells.dt.total_microseconds() / _HOUR
        elif cells.dtype.is_integer() and kind == "category" and not self.table.reading.missing:
            typed = cells
        elif kind != "date" and (cells.dtype.is_numeric() or cells.dtype == pl.Null):
            typed = cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)
        else:
            typed = self._from_text(spell_numbers(cells))
        if typed.dtype == pl.Float64:
            typed = self._checked(typed)
        if kind == "category" and typed.dtype != pl.String:
            typed = spell_numbers(typed)
        if kind is not None and kind_of(typed) != kind:
            raise self._misfits(cells.cast(pl.String))
        return typed

    def _checked(self, values: pl.Series) -> pl.Series:
        if missing := self.table.reading.missing:
            codes = _any_number(pl.Series(missing, dtype=pl.String).str.strip_chars()).drop_nulls()
            values = values.set(values.is_in(codes.to_list()).fill_null(False), None)
        ends: Any = self.table.extremes.get(self.name) or (values.min(), values.nan_max())
        if ends[0] is None or SMALLEST_RANGE < np.abs(np.array(ends, float)).max() < LARGEST_VALUE:
            return values
        array = values.to_numpy()
        if count := int(values.is_infinite().sum()):
            self.table.remarks.infinite[self.name] = count
        largest = np.abs(array[np.isfinite(array)]).max(initial=0)
        if largest and not SMALLEST_RANGE <= largest <= LARGEST_VALUE:
            raise self._fault(
                f"has {largest:g} as its largest number, which must lie between "
                f"{SMALLEST_RANGE:g} and {LARGEST_VALUE:g} in size. Rescale the column."
            )
        return values.set(~values.is_finite().fill_null(True), None)

    def _blanked(self, cells: pl.Series, *, among_numbers: bool = False) -> pl.Series:
        """Stripped, and with null for the markers of a missing cell."""
        if (longest := cells.str.len_bytes().max()) and int(str(longest)) > LONGEST_CELL:
            raise self._fault(
                f"has a cell of over {LONGEST_CELL:,} characters. Leave it out with --drop."
            )
        blanking = _blanking(self.table.reading.missing, among_numbers)
        return cells.to_frame("cell").select(blanking).to_series()

    def _figures(self, cells: pl.Series) -> pl.Series:
        return self._blanked(cells, among_numbers=True)

    def _plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """At one stroke, if every cell is blank or a bare number with the table's decimal mark."""
        table = self.table
        marks = table.reading.decimal or ("." if table.separator == "," else table.decimal_marks)
        if len(marks) != 1:
            return None
        values = numbers.parse_plain(cells, min(marks))
        if values.null_count() > cells.null_count():
            rest = cells.filter(values.is_null())
            if not values.count() or by_distinct(rest, self._figures).count():
                return None
        if not (values.abs() < 1e15).all():
            return None  # these may be labels, which a float would round
        if "," in marks and (count := int(cells.str.contains(",", literal=True).sum())):
            table.remarks.respelled[self.name], table.settled["decimal"] = count, ","
        return values

    def _from_text(self, cells: pl.Series) -> pl.Series:
        glimpse, kind = cells[:: len(cells) // 2000 + 1].drop_nulls(), self.kind
        if len(glimpse) <= 20 and cells.null_count():
            glimpse = cells.drop_nulls()[:2000]
        seen = set(glimpse.to_list())
        wordy = not re.search(r"\d", "".join(seen)) and any(is_word(cell.strip()) for cell in seen)
        if wordy and kind in (None, "category") and not self.table.reading.missing:
            return by_distinct(cells, self._blanked)
        figures = len(glimpse) and is_figure(glimpse[len(glimpse) // 2])
        if figures and kind != "date" and (plain := self._plain_numbers(cells)) is not None:
            return plain
        glimpse = self._figures(glimpse).drop_nulls()
        # Each reading: the kinds that it serves, a lenient trial, and the reading itself.
        readings: list[tuple[tuple[str | None, ...], Convert, Convert]] = [
            ((None, "number", "category"), _any_number, self._numbers),
            (
                ("date",) if dates.are_days_of_a_year(glimpse) else (None, "date"),
                _any_date,
                self._dates,
            ),
            ((None, "number"), dates.parse_hours, dates.parse_hours),
            (("number",), truth_values, truth_values),
        ]
        if kind is not None or 2 * glimpse.str.contains(r"\d").sum() >= len(glimpse):
            for kinds, trial, convert in readings:
                likely = kind in kinds and 2 * trial(glimpse).count() >= len(glimpse)
                if likely and (typed := self._attempt(cells, convert)) is not None:
                    return typed
        return by_distinct(cells, self._blanked)

    def _attempt(self, cells: pl.Series, convert: Convert) -> pl.Series | None:
        """The column under one reading, unless too many of its cells resist it."""
        present, kind = by_distinct(cells, self._figures), self.kind
        typed = by_distinct(present, convert)
        resists = typed.is_null() & present.is_not_null()
        strays = present.filter(resists)
        long_codes = kind != "number" and present.str.contains(r"^\d{16,}$").any()
        if long_codes or (kind == "category" and (len(strays) or not typed.count())):
            return None
        if kind is None and not typed.count() and self._blanked(cells).count():
            return None
        if len(strays):
            numeric = typed.dtype == pl.Float64
            few_codes = numeric and typed.n_unique() <= 20 and (typed % 1 == 0).all()
            if typed.count() < _MOSTLY * present.count() or (kind is None and few_codes):
                if kind is None:
                    return None
                raise self._misfits(strays)
            found = Strays(len(strays), kind_of(typed), strays[0], resists.arg_true()[0])
            self.table.remarks.strays[self.name] = found
        respelled = typed.count() - present.cast(pl.Float64, strict=False).count()
        if convert == self._numbers and respelled > 0:
            self.table.remarks.respelled[self.name] = respelled
            some = present.drop_nulls().gather_every(len(present) // 5000 + 1)
            if len(signs := numbers.currencies(some)) > 1 and kind != "category":
                raise self._fault(
                    f"mixes {listing(signs)}. Convert it to one currency, or --drop it."
                )
            self.table.units[self.name] = "".join(signs) or numbers.unit(some)
        return typed

    def _numbers(self, cells: pl.Series) -> pl.Series:
        table, given = self.table, self.table.reading.decimal
        cells = numbers.bare(cells)
        by_point, by_comma = numbers.parse(cells, "."), numbers.parse(cells, ",")
        if by_point.equals(by_comma):
            return by_point
        marks = {given} if given else numbers.decimal_marks(cells)
        marks = marks or table.decimal_marks or set(table.settled.get("decimal", ""))
        doubtful = cells.filter(by_point.ne_missing(by_comma))
        if not marks and table.separator != ";" and not doubtful.str.contains(",").any():
            marks = {"."}
        if len(marks) != 1:
            raise self._fault(
                f"has numbers such as {doubtful[0]!r}, and the rows read so far do not show which "
                "mark is the decimal one. Say --decimal . or --decimal ,"
            )
        (table.settled["decimal"],) = marks
        return by_point if marks == {"."} else by_comma

    def _dates(self, cells: pl.Series) -> pl.Series:
        found = dates.parse_dates(cells, self.table.reading.dates or "dmy")
        if not self.table.reading.dates and dates.may_swap(cells):
            found = self._in_proven_order(cells, found, dates.parse_dates(cells, "mdy"))
        if dates.straddle_centuries(cells, found):
            raise self._fault(
                "has two-digit years on both sides of 50, so their century is in doubt. Save it "
                "with four digits, or leave it out with --drop."
            )
        return found

    def _in_proven_order(
        self, cells: pl.Series, day_first: pl.Series, month_first: pl.Series
    ) -> pl.Series:
        if day_first.equals(month_first):
            return day_first
        sides = ("dmy", day_first, month_first), ("mdy", month_first, day_first)
        proven = {
            order for order, own, other in sides if (own.is_not_null() & other.is_null()).any()
        }
        proven = proven or {self.table.settled.get("dates", "")} - {""}
        if len(proven) != 1:
            example = cells.filter(day_first.ne_missing(month_first))[0]
            raise self._fault(
                f"has dates such as {example!r}, and the rows read so far do not show whether the "
                "day or the month comes first. Say --dates dmy or --dates mdy."
            )
        (self.table.settled["dates"],) = proven
        return day_first if proven == {"dmy"} else month_first
