"""A column's cells as numbers, dates or levels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from foldfit.blocks.rows import LARGEST_VALUE, SMALLEST_RANGE
from foldfit.errors import InputError, listing
from foldfit.tables import dates, numbers
from foldfit.tables.levels import spell_numbers
from foldfit.tables.options import LONGEST_CELL, MARKERS, NUMBER_MARKERS
from foldfit.tables.remarks import Strays
from foldfit.tables.table import Table

Convert = Callable[[pl.Series], pl.Series]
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


def _distinct(cells: pl.Series, convert: Convert) -> pl.Series:
    """`convert(cells)`, working on each different cell once if they repeat."""
    if len(cells) < 5000 or cells.head(5000).n_unique() > 4500:
        return convert(cells)
    different = cells.to_frame().lazy().unique().collect(engine="streaming")[:, 0].drop_nulls()
    converted = convert(different)
    if converted.equals(different, check_dtypes=True):
        return cells
    return cells.replace_strict(different, converted, default=None, return_dtype=converted.dtype)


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
        array = (values.drop_nulls() if values.null_count() else values).to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            if SMALLEST_RANGE**2 < array @ array < LARGEST_VALUE**2:
                return values
        if count := int(values.is_infinite().sum()):
            self.table.remarks.infinite[self.name] = count
        largest = np.abs(array[np.isfinite(array)]).max(initial=0)
        if largest and not SMALLEST_RANGE <= largest <= LARGEST_VALUE:
            raise self._fault(
                f"has {largest:g} as its largest number, which must lie between "
                f"{SMALLEST_RANGE:g} and {LARGEST_VALUE:g} in size. Rescale the column."
            )
        return values.set(~values.is_finite().fill_null(True), None)

    def _levels(self, cells: pl.Series) -> pl.Series:
        """Stripped, and with null for the markers that are missing in any column."""
        cells = cells.str.strip_chars()
        given = [marker.strip().lower() for marker in self.table.reading.missing]
        return cells.set(cells.str.to_lowercase().is_in([*MARKERS, *given]).fill_null(False), None)

    def _figures(self, cells: pl.Series) -> pl.Series:
        cells = self._levels(cells)
        return cells.set(cells.str.contains(NUMBER_MARKERS).fill_null(False), None)

    def _from_text(self, cells: pl.Series) -> pl.Series:
        if (longest := cells.str.len_bytes().max()) and int(str(longest)) > LONGEST_CELL:
            raise self._fault(
                f"has a cell of over {LONGEST_CELL:,} characters. Leave it out with --drop."
            )
        glimpse = self._figures(cells.drop_nulls().gather_every(len(cells) // 2000 + 1))
        glimpse, kind = glimpse.drop_nulls(), self.kind
        # Each reading: the kinds that it serves, a lenient trial, and the reading itself.
        readings: list[tuple[tuple[str | None, ...], Convert, Convert]] = [
            ((None, "number", "category"), _any_number, self._numbers),
            ((None, "date"), _any_date, self._dates),
            ((None, "number"), dates.parse_hours, dates.parse_hours),
            (("number",), truth_values, truth_values),
        ]
        if kind is not None or 2 * glimpse.str.contains(r"\d").sum() >= len(glimpse):
            for kinds, trial, convert in readings:
                likely = kind in kinds and 2 * trial(glimpse).count() >= len(glimpse)
                if likely and (typed := self._attempt(cells, convert)) is not None:
                    return typed
        return _distinct(cells, self._levels)

    def _attempt(self, cells: pl.Series, convert: Convert) -> pl.Series | None:
        """The column under one reading, unless too many of its cells resist it."""
        present, kind = _distinct(cells, self._figures), self.kind
        typed = _distinct(present, convert)
        resists = typed.is_null() & present.is_not_null()
        strays = present.filter(resists)
        long_codes = kind != "number" and present.str.contains(r"^\d{16,}$").any()
        if long_codes or (kind == "category" and (len(strays) or not typed.count())):
            return None
        if kind is None and not typed.count() and self._levels(cells).count():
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
            self.table.units[self.name] = numbers.unit(present.drop_nulls().head(2000))
        return typed

    def _numbers(self, cells: pl.Series) -> pl.Series:
        table, given = self.table, self.table.reading.decimal
        plain = cells.cast(pl.Float64, strict=False)
        if plain.count() == cells.count() and (
            given == "." or (table.separator == "," and not given)
        ):
            return plain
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
        if not self.table.reading.dates:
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
