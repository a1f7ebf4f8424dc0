"""A piece of a table: its cells under their names, as yet untyped."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from foldfit.blocks.rows import Indices
from foldfit.errors import InputError, suggestion

UNCLOSED = -1  # as the width of a line that opens a quote and never closes it


def fold_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


@dataclass(frozen=True)
class Header:
    """The columns' names, and what else stands above the data."""

    names: list[str]
    source: str
    named: bool = True  # by the file, rather than by their place
    unnamed: frozenset[str] = frozenset()  # those that it left blank
    titles: list[str] = field(default_factory=list)
    headings: list[list[str]] = field(default_factory=list)  # lines of units or questions
    line: int = 0  # of the names, from 1, if the source has lines
    separator: str = ""  # of a text file
    sparse: bool = False  # whether a record may leave out its blank cells, as in JSON
    facts: tuple[str, ...] = ()  # for the notes
    orders: dict[str, list[str]] = field(default_factory=dict)  # the levels of ordered categories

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
        if not self.named:
            return " The file has no header, so its columns are named by their place."
        doubts = [fact for fact in self.facts if "--encoding" in fact]
        return f" Its {doubts[0]}." if doubts and not "".join(self.names).isascii() else ""


@dataclass(frozen=True)
class Table:
    cells: pl.DataFrame
    header: Header
    starts_file: bool = True
    ends_file: bool = True
    # Of text and workbooks:
    lines_before: Callable[[], int] = int  # the first row; counting them may take long
    widths: Indices | None = None  # of each line, unless all are full; 0 for an empty one
    parsed: dict[str, str] = field(default_factory=dict)  # the decimal mark that a column proved

    def __len__(self) -> int:
        return self.cells.height

    def columns(self, names: Iterable[str]) -> dict[str, pl.Series]:
        """Blank where there is no such column."""
        own, match = self.cells.to_dict(), self.header.match
        found = {name: name if name in own else match(name) for name in names}
        return {
            name: own[at] if at else pl.Series([None]).clear(len(self))
            for name, at in found.items()
        }

    @cached_property
    def lines(self) -> Indices:
        """Where each row starts, and the last one ends. Only text has cells that span lines."""
        text = self.cells.select(pl.col(pl.String)).get_columns() if self.header.separator else []
        breaks = (cells.str.count_matches("\n", literal=True).fill_null(0) for cells in text)
        spanned = sum((count.to_numpy() for count in breaks), np.ones(len(self), np.intp))
        return np.concatenate([[1], 1 + np.cumsum(spanned)])
