"""A table of cells, whose columns are typed on request.

Typing waits for the request so that an ambiguity in a column that nobody uses is no fault.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from foldfit.blocks.rows import LARGEST_VALUE, SMALLEST_RANGE
from foldfit.errors import InputError, listing, suggestion
from foldfit.tables import dates, numbers
from foldfit.tables.levels import spell_numbers
from foldfit.tables.reading import LONGEST_CELL, MARKERS, NUMBER_MARKERS, Reading, check_width

_MOSTLY = 0.8


def fold_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def _distinct(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`convert(cells)`, working on each different cell once if they repeat."""
    if len(cells) < 5000 or cells.head(5000).n_unique() > 4500:
        return convert(cells)
    different = cells.to_frame().lazy().unique().collect(engine="streaming")[:, 0].drop_nulls()
    converted = convert(different)
    if converted.equals(different, check_dtypes=True):
        return cells
    return cells.replace_strict(different, converted, default=None, return_dtype=converted.dtype)


@dataclass
class Table:
    """`notes` counts what was dropped or changed on the way, and `warnings` what needs a look."""

    cells: pl.DataFrame
    source: str
    reading: Reading = field(default_factory=Reading)
    separator: str | None = None  # of a text file
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    respelled: dict[str, int] = field(default_factory=dict)  # numbers not written plainly
    settled: dict[str, str] = field(default_factory=dict)  # conventions that the cells showed

    def __post_init__(self) -> None:
        check_width(self.cells.width, self.source)

    def __len__(self) -> int:
        return self.cells.height

    @property
    def names(self) -> list[str]:
        return self.cells.columns

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        folded: dict[str, list[str]] = {}
        for name in self.names:
            folded.setdefault(fold_name(name), []).append(name)
        return folded

    def counted(self) -> list[str]:
        """The notes, with one on the numbers that have been respelled so far."""
        cells = f"{sum(self.respelled.values()):,} in {listing(self.respelled)}"
        note = (
            f"numbers with decimal commas, thousands marks, units or signs such as $ and %: {cells}"
        )
        return self.notes + [note] * bool(self.respelled)

    def match(self, name: str) -> str | None:
        """The column of this name, whatever its case and spacing."""
        matches = self._folded.get(fold_name(name), [])
        if len(matches) > 1 and name not in matches:
            raise InputError(f"{self.source} has several columns named {name!r}. Rename one.")
        return name if name in matches else next(iter(matches), None)

    def find(self, name: str, role: str) -> str:
        if (found := self.match(name)) is None:
            hint = suggestion(name, self.names)
            if not self.has_header:
                hint += " The file has no header, so its columns are named by their place."
            raise InputError(f"{self.source} has no column {name!r} for {role}. {hint}")
        return found

    def _stripped(self, name: str) -> pl.Series:
        cells = self.cells[name].cast(pl.String)
        if (longest := cells.str.len_bytes().max()) and int(str(longest)) > LONGEST_CELL:
            raise InputError(
                f"Column {name!r} of {self.source} has a cell of over {LONGEST_CELL:,} characters. "
                "Leave it out with --drop."
            )
        return cells

    def _blanked(self, cells: pl.Series, *, among_numbers: bool) -> pl.Series:
        cells = cells.str.strip_chars()
        given = [marker.strip().lower() for marker in self.reading.missing]
        blank = cells.str.to_lowercase().is_in([*MARKERS, *given])
        if among_numbers:
            blank |= cells.str.contains(NUMBER_MARKERS)
        return cells.set(blank.fill_null(False), None)

    def column(self, name: str, kind: str | None = None) -> pl.Series:
        """Float64 for a "number", Datetime for a "date" or String for a "category", with nulls.

        Without `kind`, the cells decide.
        """
        cells = self.cells[name]
        kind = kind or ("category" if cells.dtype in (pl.Categorical, pl.Enum) else None)
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise InputError(
                f"Column {name!r} holds {cells.dtype} values. Leave it out with --drop."
            )
        if cells.dtype == pl.Boolean:
            typed = cells.cast(pl.Float64 if kind == "number" else pl.String)
        elif cells.dtype in (pl.Date, pl.Datetime):
            typed = cells.dt.epoch("us").cast(pl.Datetime("us"))
        elif cells.dtype == pl.Time:
            typed = cells.cast(pl.Int64) / 3.6e12
        elif cells.dtype == pl.Duration:
            typed = cells.dt.total_microseconds() / 1e6
        elif cells.dtype.is_integer() and kind == "category" and not self.reading.missing:
            typed = cells
        elif kind != "date" and (cells.dtype.is_numeric() or cells.dtype == pl.Null):
            typed = cells.cast(pl.Float64)
        else:
            typed = self._from_text(name, kind)
        if typed.dtype == pl.Float64:
            typed = self._checked(name, typed)
        if kind == "category" and typed.dtype != pl.String:
            typed = spell_numbers(typed)
        if kind is not None and kind_of(typed) != kind:
            raise self._not_a(kind, name, cells.cast(pl.String))
        return typed.alias(name)

    def _checked(self, name: str, values: pl.Series) -> pl.Series:
        if self.reading.missing:
            given = numbers.bare(pl.Series(self.reading.missing, dtype=pl.String).str.strip_chars())
            codes = numbers.parse(given, ".").fill_null(numbers.parse(given, ",")).drop_nulls()
            values = values.set(values.is_in(codes.to_list()).fill_null(False), None)
        array = values.drop_nulls().to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            if SMALLEST_RANGE**2 < array @ array < LARGEST_VALUE**2:
                return values
        if count := values.is_infinite().sum():
            self.warnings.append(f"Column {name!r} has {count:,} infinite cells, read as missing.")
        values = values.set(~values.is_finite().fill_null(True), None)
        largest = np.abs(array[np.isfinite(array)]).max(initial=0)
        if largest and not SMALLEST_RANGE <= largest <= LARGEST_VALUE:
            raise InputError(
                f"The largest number in column {name!r} is {largest:g}, and it must lie between "
                f"{SMALLEST_RANGE:g} and {LARGEST_VALUE:g} in size. Rescale the column."
            )
        return values

    def _not_a(self, kind: str, name: str, strays: pl.Series) -> InputError:
        examples = listing(strays.drop_nulls().unique(maintain_order=True).head(3))
        return InputError(
            f"Column {name!r} of {self.source} must hold {kind}s, but has {examples}. "
            "If such cells mean that a value is missing, say so with --missing."
        )

    def _from_text(self, name: str, kind: str | None) -> pl.Series:
        cells = (
            self._stripped(name)
            if self.cells[name].dtype != pl.Float64
            else spell_numbers(self.cells[name])
        )
        glimpse = cells.drop_nulls().gather_every(len(cells) // 2000 + 1)
        glimpse = self._blanked(glimpse, among_numbers=True).drop_nulls()
        if kind is not None or 2 * glimpse.str.contains(r"\d").sum() >= len(glimpse):
            for tried, parse in (
                ("number", self._numbers),
                ("date", self._dates),
                ("number", self._hours),
            ):
                if kind in (None, tried) or (kind == "category" and parse == self._numbers):
                    typed = self._attempt(name, cells, glimpse, parse, kind)
                    if typed is not None:
                        return typed
        if kind == "number" and glimpse.str.to_lowercase().is_in(["true", "false"]).all():
            return (self._blanked(cells, among_numbers=True).str.to_lowercase() == "true").cast(
                pl.Float64
            )
        return _distinct(cells, lambda some: self._blanked(some, among_numbers=False))

    def _attempt(
        self,
        name: str,
        cells: pl.Series,
        glimpse: pl.Series,
        parse: Callable[[str | None, pl.Series], pl.Series],
        kind: str | None,
    ) -> pl.Series | None:
        """The column under one reading, unless too many of its cells resist it."""
        if 2 * parse(None, glimpse).count() < len(glimpse):
            return None
        present = _distinct(cells, lambda some: self._blanked(some, among_numbers=True))
        typed = _distinct(present, lambda some: parse(name, some))
        strays = present.filter(typed.is_null()).drop_nulls()
        long_codes = kind != "number" and present.str.contains(r"^\d{16,}$").any()
        if long_codes or (kind == "category" and (len(strays) or not typed.count())):
            return None
        if kind is None and not typed.count() and self._blanked(cells, among_numbers=False).count():
            return None
        if len(strays):
            few_codes = (
                typed.dtype == pl.Float64 and typed.n_unique() <= 20 and (typed % 1 == 0).all()
            )
            if typed.count() < _MOSTLY * present.count() or (kind is None and few_codes):
                if kind is None:
                    return None
                raise self._not_a(kind, name, strays)
            first = int((typed.is_null() & present.is_not_null()).arg_true()[0]) + 1
            self.warnings.append(
                f"Column {name!r} has {len(strays):,} cells that are not {kind_of(typed)}s, such "
                f"as {listing(strays.head(1))} in data row {first:,}. They are read as missing: "
                "mend them, or name them with --missing."
            )
        if (
            parse == self._numbers
            and (count := typed.count() - present.cast(pl.Float64, strict=False).count()) > 0
        ):
            self.respelled[name] = count
        return typed

    def _hours(self, _: str | None, cells: pl.Series) -> pl.Series:
        return dates.parse_hours(cells)

    @cached_property
    def _file_marks(self) -> set[str]:
        """The decimal marks that the table's columns prove, in their first rows."""
        marks: set[str] = set()
        for column in self.cells.head(2000):
            if column.dtype == pl.String:
                cells = numbers.bare(column.str.strip_chars()).drop_nulls()
                if 2 * cells.str.contains(r"^[-+\d.,]+$").sum() > len(cells):
                    marks |= numbers.decimal_marks(cells)
            elif self.separator and column.dtype.is_float() and (column % 1 != 0).any():
                marks.add(".")
        return marks

    def _numbers(self, name: str | None, cells: pl.Series) -> pl.Series:
        """Without a `name` this is a trial, in which any reading of a cell counts."""
        plain = cells.cast(pl.Float64, strict=False)
        points = self.reading.decimal == "." or (self.separator == "," and not self.reading.decimal)
        if plain.count() == cells.count() and (points or name is None):
            return plain
        cells = numbers.bare(cells)
        by_point, by_comma = numbers.parse(cells, "."), numbers.parse(cells, ",")
        if name is None or by_point.equals(by_comma):
            return by_point.fill_null(by_comma)
        marks = {self.reading.decimal} if self.reading.decimal else numbers.decimal_marks(cells)
        marks = marks or self._file_marks or set(self.settled.get("decimal", ""))
        doubtful = cells.filter(by_point.ne_missing(by_comma))
        if not marks and self.separator != ";" and not doubtful.str.contains(",").any():
            marks = {"."}
        if len(marks) != 1:
            raise InputError(
                f"Column {name!r} of {self.source} has numbers such as {doubtful[0]!r}, and the "
                "file does not show which mark is the decimal one. Say --decimal . or --decimal ,"
            )
        self.settled["decimal"] = marks.copy().pop()
        return by_point if marks == {"."} else by_comma

    def _dates(self, name: str | None, cells: pl.Series) -> pl.Series:
        if name and self.reading.dates:
            return dates.parse_dates(cells, self.reading.dates)
        day_first, month_first = dates.parse_dates(cells, "dmy"), dates.parse_dates(cells, "mdy")
        if name is None or day_first.equals(month_first):
            return day_first.fill_null(month_first)
        proven = {
            order
            for order, only, other in (
                ("dmy", day_first, month_first),
                ("mdy", month_first, day_first),
            )
            if (only.is_not_null() & other.is_null()).any()
        } or {self.settled.get("dates", "")} - {""}
        if len(proven) != 1:
            example = cells.filter(day_first.ne_missing(month_first))[0]
            raise InputError(
                f"Column {name!r} of {self.source} has dates such as {example!r}, and the file "
                "does not show whether the day or the month comes first. Say --dates dmy or "
                "--dates mdy."
            )
        self.settled["dates"] = proven.copy().pop()
        return day_first if proven == {"dmy"} else month_first


def kind_of(column: pl.Series) -> str:
    return (
        "number"
        if column.dtype == pl.Float64
        else "date"
        if column.dtype == pl.Datetime
        else "category"
    )
