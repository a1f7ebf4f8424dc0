"""A table's cells under their names, as yet untyped.

Typing waits for a request, so that an ambiguity in a column that nobody uses is no fault.
"""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl
import polars.selectors

from foldfit.errors import InputError, suggestion
from foldfit.tables import numbers
from foldfit.tables.options import Reading, check_width
from foldfit.tables.remarks import Remarks


def fold_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


@dataclass
class Table:
    cells: pl.DataFrame
    source: str
    reading: Reading = field(default_factory=Reading)
    separator: str | None = None  # of a text file
    has_header: bool = True
    remarks: Remarks = field(default_factory=Remarks)
    # What typing has found so far:
    settled: dict[str, str] = field(default_factory=dict)  # the "decimal" mark, the "dates" order
    units: dict[str, str] = field(default_factory=dict)  # written with each column's numbers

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

    def match(self, name: str) -> str | None:
        """The column of this name, whatever its case and spacing."""
        matches = self._folded.get(fold_name(name), [])
        if len(matches) > 1 and name not in matches:
            raise InputError(f"{self.source} has several columns named {name!r}. Rename one.")
        return name if name in matches else next(iter(matches), None)

    def find(self, name: str, role: str) -> str:
        if (found := self.match(name)) is None:
            hint = suggestion(name, self.names) + self.about_names()
            raise InputError(f"{self.source} has no column {name!r} for {role}. {hint}")
        return found

    def about_names(self) -> str:
        """Why a column might not have the name that is expected, if there is a reason."""
        if not self.has_header:
            return " The file has no header, so its columns are named by their place."
        if self.reading.encoding == "cp1252" and not "".join(self.names).isascii():
            return " It was read as cp1252: if its letters look wrong, name its --encoding."
        return ""

    @cached_property
    def extremes(self) -> dict[str, tuple[Any, Any]]:
        """Of each column that came as numbers, found for all at once. A NaN is the greatest."""
        numbers = self.cells.select(polars.selectors.float() | polars.selectors.integer())
        if numbers.is_empty():
            return {}
        ends = numbers.select(pl.all().min(), pl.all().nan_max().name.prefix("\0")).row(0)
        return {name: ends[n :: numbers.width] for n, name in enumerate(numbers.columns)}

    @cached_property
    def decimal_marks(self) -> set[str]:
        """Those that the columns prove, in their first rows."""
        marks: set[str] = set()
        head = self.cells.head(2000)
        for column in head[:, :: head.width // 40 + 1]:
            if column.dtype == pl.String:
                cells = numbers.bare(column.str.strip_chars()).drop_nulls()
                if 2 * cells.str.contains(r"^[-+\d.,]+$").sum() > len(cells):
                    marks |= numbers.decimal_marks(cells)
            elif self.separator and column.dtype.is_float() and (column % 1 != 0).any():
                marks.add(".")
        return marks
