"""A piece's rows that may not be data, with the sums of the numbers above them.

The ledgers of pieces merge, so that the whole table is judged at once.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.threads import parallel_map
from foldfit.tables.header import is_figure
from foldfit.tables.table import UNCLOSED, Table

SUMS = r"totals?|sum|\w*summe|gesamt\w*|\w*ergebnis|totale|totaal|average|mean"
LAST_ROWS = 6  # of a file, which may be totals and notes
MOST_OF_A_LABEL = 20_000  # rows: beyond that, the label is a level
JUDGED_COLUMNS = 200
Place = tuple[int, int]  # a piece, and a row among those of it that are not blank


class Line(NamedTuple):
    """A place in a file. The lines above its piece are counted only for a message."""

    source: str
    before: Callable[[], int]
    within: int

    def number(self) -> int:
        return self.before() + self.within


@dataclass(frozen=True, eq=False)
class Suspect:
    place: Place
    row: int  # in the table
    cells: list[str]
    label: str  # that suggests a total
    values: Floats  # of the measured columns
    above: Floats  # their sums, their counts, and their counts of values other than 0
    starts_file: bool
    from_end: int  # how many rows of its file follow, up to `LAST_ROWS`
    repeats_header: bool
    blanks: int  # rows directly above
    line: Line | None  # if it could head a table

    @property
    def own(self) -> Floats:
        """Like `above`."""
        known = np.nan_to_num(self.values)
        return np.array([known, ~np.isnan(self.values), known != 0])

    @property
    def text(self) -> str:
        return ",".join(filter(None, self.cells))


@dataclass
class Ledger:
    rows: int = 0
    blank: int = 0
    short: int = 0  # lines that end early
    bad_lines: list[tuple[Place, Line, int]] = field(default_factory=list)  # with their widths
    totals: Any = 0.0  # like a suspect's `above`
    suspects: list[Suspect] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)
    titles: set[str] = field(default_factory=set)
    extents: dict[str, tuple[int, Line]] = field(default_factory=dict)  # of each file's lines

    def add(self, later: "Ledger") -> None:
        self.labels += later.labels
        self.suspects += [
            replace(suspect, row=suspect.row + self.rows, above=suspect.above + self.totals)
            for suspect in later.suspects
            if self.labels[suspect.label] <= MOST_OF_A_LABEL
        ]
        self.rows, self.blank = self.rows + later.rows, self.blank + later.blank
        self.totals, self.short = self.totals + later.totals, self.short + later.short
        self.bad_lines += later.bad_lines[: 100 - len(self.bad_lines)]
        self.extents |= later.extents
        self.titles |= later.titles


def _rows_of(columns: list[pl.Series], texts: list[str]) -> list[int]:
    """The rows that hold each column's text, where "" is a blank. Numbers rule out most soonest."""
    rows = None
    for cells, text in sorted(
        zip(columns, texts, strict=True), key=lambda pair: pair[0].dtype == pl.String
    ):
        cells = cells if rows is None else cells.gather(rows)
        if cells.dtype == pl.String:
            same = cells.str.strip_chars().fill_null("") == text
        else:
            same = cells.is_null() & (not text)
        rows = same.arg_true() if rows is None else rows.filter(same)
        if not len(rows):
            break
    return [] if rows is None else rows.to_list()


def filled_rows(table: Table) -> Indices | None:
    """The rows that are not blank, unless all are not. In one column, a blank is a cell."""
    cells = table.cells
    if cells.width < 2 or not all(own.has_nulls() or own.dtype == pl.String for own in cells):
        return None
    blank = _rows_of(cells.get_columns(), [""] * cells.width)
    return np.delete(np.arange(len(table)), blank) if blank else None


def _repeated_headers(cells: pl.DataFrame, table: Table) -> set[int]:
    header, rows = table.header, set[int]()
    names = [name * (name not in header.unnamed) for name in header.names[:JUDGED_COLUMNS]]
    for line in [names, *header.headings] if cells.width > 1 else []:
        words = {
            n: text for n, text in enumerate(line[: len(names)]) if text and not is_figure(text)
        }
        columns = [cells.to_series(place) for place in words]
        if all(column.dtype == pl.String for column in columns):
            rows.update(_rows_of(columns, list(words.values())))
    return rows


def _labelled(cells: pl.DataFrame, words: dict[str, pl.Series]) -> dict[int, str]:
    found: dict[int, str] = {}
    for name, some in words.items():
        some = some.filter(
            some.str.contains_any(
                ["tota", "sum", "ges", "erg", "aver", "mean", "all"], ascii_case_insensitive=True
            )
        )
        if len(some) and len(
            labels := some.filter(some.str.contains(rf"(?i)\b(sub)?({SUMS})\b|^\s*all\s*$"))
        ):
            column = cells[name].cast(pl.String).str.strip_chars()
            rows = column.is_in(labels.str.strip_chars().implode()).arg_true()
            found = dict(zip(rows, column.gather(rows), strict=True)) | found
    return found


def _sums_above(columns: list[pl.Series], rows: list[int], count: int) -> tuple[Floats, Floats]:
    """These rows' values, and the sums above each of them and then above the end."""
    values, above = np.empty((len(rows), len(columns))), np.empty((len(rows) + 1, 3, len(columns)))

    def add_up(place: int) -> None:
        column = columns[place]
        if rows:
            values[:, place] = column.gather(rows).to_numpy()
        if len(rows) > 2 * LAST_ROWS or count < 10_000:
            known = np.nan_to_num(numbers := column.to_numpy())
            every = np.cumsum([known, ~np.isnan(numbers), known != 0], axis=1)
            above[:, :, place] = np.hstack([np.zeros((3, 1)), every])[:, [*rows, count]].T
        else:
            parts = (
                column.slice(start, stop - start) for start, stop in pairwise([0, *rows, count])
            )
            above[:, :, place] = np.cumsum([(p.sum(), p.count(), p.ne(0).sum()) for p in parts], 0)

    parallel_map(add_up, range(len(columns)))
    return values, above


@dataclass(frozen=True)
class Page:
    """A piece, with the numbers of its rows that are not blank and the cells of those."""

    number: int
    table: Table
    filled: Indices | None
    cells: pl.DataFrame

    def _line(self, row: int) -> Line:
        table = self.table
        within = table.lines[row if self.filled is None else self.filled[row]]
        return Line(table.header.source, table.lines_before, int(within))

    def line_ledger(self) -> Ledger:
        """With only the lines that are too short or too long."""
        table, (count, width) = self.table, self.cells.shape
        ledger = Ledger(count, len(table) - count, titles=set(table.header.titles))
        if table.widths is not None:
            widths = table.widths if self.filled is None else table.widths[self.filled]
            ledger.short = int(np.count_nonzero(widths < width))
            fewest = width - (not table.header.separator.startswith(" "))  # a last blank may go
            for bad in (widths > width) | (widths == UNCLOSED), (widths >= 0) & (widths < fewest):
                rows = np.flatnonzero(bad)[:50].tolist()
                ledger.bad_lines += [
                    ((self.number, n), self._line(n), int(widths[n])) for n in rows
                ]
        return ledger

    def _heads(self, gaps: Indices, repeats: set[int], measured: list[pl.Series]) -> set[int]:
        """A title or another table's header has no numbers, and is near a gap or a header."""
        after_gaps = np.flatnonzero(gaps)[:, None] + np.arange(4)
        near = np.union1d(after_gaps, np.array([*repeats], np.intp)[:, None] - np.arange(4))
        near = near[(near >= 0) & (near < len(self.cells))]
        for column in measured if len(near) else []:
            near = near[column.gather(near).is_null().to_numpy()]
        return repeats | set(near.tolist() if measured else ())

    def ledger(self, measured: list[pl.Series], words: dict[str, pl.Series]) -> Ledger:
        """`measured` are some columns as numbers, and `words` the words of some, by name."""
        ledger, table, count = self.line_ledger(), self.table, len(self.cells)
        labelled, repeats = _labelled(self.cells, words), _repeated_headers(self.cells, table)
        ledger.labels = Counter(labelled.values())
        gaps = np.zeros(0, np.intp) if self.filled is None else np.diff(self.filled, prepend=-1) - 1
        heads, source = self._heads(gaps, repeats, measured), table.header.source
        if table.ends_file and table.header.line and (heads or not table.starts_file):
            last = Line(source, table.lines_before, int(table.lines[-1]) - 1)
            ledger.extents[source] = table.header.line, last
        first = range(min(table.starts_file, count))
        ending = range(max(count - LAST_ROWS, 0), count * table.ends_file)
        rare = (row for row, label in labelled.items() if ledger.labels[label] <= MOST_OF_A_LABEL)
        rows = sorted({*first, *ending, *heads, *rare})
        values, above = _sums_above(measured, rows, count)
        ledger.totals = above[-1]
        written = self.cells[:, :JUDGED_COLUMNS][rows].rows() if rows else []
        ledger.suspects = [
            Suspect(
                (self.number, row),
                row,
                ["" if cell is None else str(cell).strip() for cell in written[place]],
                labelled.get(row, ""),
                values[place],
                above[place],
                starts_file=row in first,
                from_end=count - 1 - row if row in ending else LAST_ROWS,
                repeats_header=row in repeats,
                blanks=int(gaps[row]) if len(gaps) else 0,
                line=self._line(row) if row in heads else None,
            )
            for place, row in enumerate(rows)
        ]
        return ledger
