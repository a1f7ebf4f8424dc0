"""What a column is and how its cells are spelled. A model keeps this for each of its columns."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from foldfit.tables import dates
from foldfit.tables.numbers import unit_key

UNMARKED = "none"


@dataclass(frozen=True)
class Spelling:
    kind: str  # "number", "date" or "category"
    decimal: str = ""
    forms: list[str] = field(default_factory=lambda: ["number"])  # or "clock", "truth"
    brief: str = ""  # what 57:21 means: "h:m" or "m:s"
    hour: float = 1.0  # in the column's unit, or 0 if that was not recorded
    # The spellings of each unit. The first is the column's own, and the rest get a column each.
    units: list[list[str]] = field(default_factory=lambda: [[""]])
    marks: list[str] = field(default_factory=list)  # such as "<", which get a column of their own
    codes: list[float] = field(default_factory=list)  # that mean missing
    order: str = ""  # of a date's parts
    zone: str = ""  # whose clock the dates follow, if it has a name
    offsets: list[float] = field(default_factory=list)  # of that clock, in minutes
    na_is_level: bool = False
    layout: str = ""  # of a date that is written as a number, among `dates.LAYOUTS`
    fault: str = ""  # why the column cannot be read, and the remedy
    sizes: dict[str, float] = field(default_factory=dict)  # of units that convert, by `unit_key`

    @cached_property
    def is_plain(self) -> bool:
        """Whether a bare number stays as it is, and alone."""
        alone = len(self.units) == 1 and "" in self.units[0] and not (self.marks or self.codes)
        return alone and self.kind == "number" and "number" in self.forms

    def names(self, name: str) -> list[str]:
        """Of the typed columns."""
        if self.is_plain:
            return [name]
        others = (f"{name} in {unit[0].strip() or 'no unit'}" for unit in self.units[1:])
        return [name, *others, *[f"{name} mark"] * bool(self.marks)]

    @property
    def dtypes(self) -> list[Any]:
        own = {"number": pl.Float64, "date": pl.Datetime("us"), "category": pl.String}[self.kind]
        return [own] * len(self.units) + [pl.String] * bool(self.marks)

    def readings(self, form: str, style: str, has: Collection[str]) -> list[pl.Expr]:
        """The typed columns, from parsed cells of one form, which have these facts."""
        value = pl.lit(None)
        if self.kind == "category":
            missing = form in ("blank", "marker") and not (style == "NA" and self.na_is_level)
            return [value if missing else pl.col("hours" if style == "stored" else "cell")]
        if self.kind == "date":
            if form not in ("date", "number"):
                return [value]
            moment = (
                self._moment(has) if form == "date" else dates.from_digits(pl.col("."), self.layout)
            )
            first, last = (pl.datetime(year, 1, 1) for year in dates.YEARS)
            return [pl.when(moment.is_between(first, last, closed="left")).then(moment)]
        if form == "number" and form in self.forms:
            return self._numbers(has)
        if form == "clock" and form in self.forms:
            value = pl.col("hours") * self.hour
            if self.brief == "m:s" and "style" in has:
                value = pl.when(pl.col("style") == "brief").then(value / 60).otherwise(value)
        elif form == "truth" and form in self.forms:
            value = pl.col("cell").str.to_lowercase() == "true"
        return [
            value,
            *[pl.lit(None)] * (len(self.units) - 1),
            *[pl.lit(UNMARKED)] * bool(self.marks),
        ]

    def _numbers(self, has: Collection[str]) -> list[pl.Expr]:
        value = pl.col(self.decimal if self.decimal in has else ".")
        value = pl.when(value.is_finite() & ~value.is_in(self.codes)).then(value)
        unit, mark = (pl.col(name) if name in has else pl.lit("") for name in ("unit", "mark"))
        lettered = unit.is_in(self.marks)  # such as the E of 44.6E
        mark = pl.when(lettered).then(unit.str.strip_chars()).otherwise(mark).replace("", UNMARKED)
        unit = pl.when(lettered).then(pl.lit("")).otherwise(unit)
        if self.sizes:
            sizes = {own: self.sizes.get(unit_key(own), 1.0) for own in self.units[0]}
            value *= unit.replace_strict(sizes, default=1.0)
        by_unit = [pl.when(unit.is_in(spellings)).then(value) for spellings in self.units]
        return by_unit + [mark] * bool(self.marks)

    def _moment(self, has: Collection[str]) -> pl.Expr:
        """By the local clock. A cell from another zone is moved to the column's own."""
        local, offset = pl.col(self.order if self.order in has else "dmy"), pl.col("offset")
        if not self.offsets or "offset" not in has:
            return local
        utc = local - pl.duration(minutes=offset.cast(pl.Int64))
        moved = utc + pl.duration(minutes=int(self.offsets[0]))
        if self.zone:
            moved = utc.dt.convert_time_zone(self.zone).dt.replace_time_zone(None)
        return pl.when(offset.is_null() | offset.is_in(self.offsets)).then(local).otherwise(moved)
