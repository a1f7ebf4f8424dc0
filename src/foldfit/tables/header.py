"""Where a table starts among the first rows of a file, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from foldfit.tables.numbers import NO_NUMBER, UNITS
from foldfit.tables.options import Reading, check_width
from foldfit.tables.table import Header, fold_name

Row = Sequence[str]

_FIGURE = re.compile(
    r"[-+−(<>~≤≥\s$€£¥₹]*[.,]?\d[\d\s.,'’:/TZ+-]*([eE][-+]?\d+)?[\s%$€£¥₹)*#]*", re.ASCII
)
_PERIOD = re.compile(r"(1[89]|2[01])\d\d([-/]\d\d.*)?|(\d\d?[-/.]){2}\d{4}")
_HEADING = re.compile(
    rf"(?i)[(\[]?({UNITS}|eur|usd|gbp|[$€£-]|count|ts|rn|avg|smp|tot|std|max|"
    r"(open-ended )?response)[)\]]?|\[.+\]|.+ .+\?|\{.*\}"
)
_NO_NUMBER, _DASHES = re.compile(NO_NUMBER), re.compile("[-–—=+]+")
_JUDGED_ROWS, _JUDGED_COLUMNS = 40, 60


def is_figure(cell: str) -> bool:
    """A number, or a date or time in digits."""
    return len(cell) < 60 and _FIGURE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_figure(cell) and not _NO_NUMBER.match(cell)


def column_names(cells: Row, width: int) -> list[str]:
    """Distinct names. A blank one is called by its place, and a repeated one gets a number."""
    names: dict[str, None] = {}
    for place in range(width):
        given = " ".join(cells[place].split()) if place < len(cells) else ""
        if given.startswith("^") and given.endswith("$"):
            given = f"({given})"  # Polars would take it for a pattern
        name = stem = given or f"x{place + 1}"
        repeat = 1
        while name in names:
            repeat += 1
            name = f"{stem} ({repeat})"
        names[name] = None
    return list(names)


def _completed(names: Row, below: Row) -> list[str]:
    """A name that is repeated, or that spans several columns, takes in the cell below it."""
    counts, spanning, completed = Counter(names), "", []
    for place, (name, part) in enumerate(zip(names, below, strict=True)):
        spans = not name or (any(below[place + 1 : place + 2]) and not names[place + 1])
        spanning = name or spanning
        completed.append(f"{spanning} {part}" if part and (spans or counts[name] > 1) else name)
    return completed


class _Head:
    """Titles fill few cells. Names are words in columns that go on to hold figures."""

    def __init__(self, rows: Sequence[Row], reading: Reading) -> None:
        self.rows, self.reading = [row[:_JUDGED_COLUMNS] for row in rows], reading
        self.filled = [number for number, row in enumerate(self.rows) if any(row)]
        body = self.filled[len(self.filled) // 2 :][-_JUDGED_ROWS:]
        columns = list(zip(*(self.rows[number] for number in body), strict=True))
        self.used = [place for place, cells in enumerate(columns) if any(cells)]
        self.figures = [
            place
            for place, cells in enumerate(columns)
            if sum(map(is_figure, cells)) > sum(map(is_word, cells))
        ]
        wanted = set(map(fold_name, reading.names))
        # A model's columns are looked for among all the cells, but only near the top.
        self.hits = Counter(
            {
                number: len(wanted & set(map(fold_name, filter(None, rows[number]))))
                for number in self.filled[: 2 + 2000 // len(rows[0])]
                if wanted
            }
        )

    def different_words(self, number: int) -> int:
        return len(set(filter(is_word, (self.rows[number][place] for place in self.figures))))

    def words(self, number: int) -> int:
        return sum(is_word(self.rows[number][place]) for place in self.figures)

    def has_figures(self, number: int) -> bool:
        return any(map(is_figure, self.rows[number]))

    def _is_full(self, number: int) -> bool:
        row, words = self.rows[number], self.words(number)
        cells = sum(map(bool, row))
        return 2 * cells > len(self.used) or words > (len(self.figures) / 2 + 0.5) * bool(row[0])

    def _is_numbered(self, number: int, following: int) -> bool:
        """Whether a row names its columns by number: 0, 1, 2, ... or by periods"""

        def periods(row: Row) -> bool:
            cells = [row[place] for place in self.figures]
            in_order = cells == sorted(cells) or not cells[0].isdigit()
            return (
                1 < len(set(cells)) == len(cells)
                and in_order
                and all(map(_PERIOD.fullmatch, cells))
            )

        row = list(self.rows[number])
        counts = len(row) > 2 and row == [str(place) for place in range(len(row))]
        return counts or (periods(row) and not periods(self.rows[following]))

    def first_line(self) -> tuple[int, bool]:
        """Where the table begins, and whether that is a header."""
        full = list(islice(filter(self._is_full, self.filled), 12)) or self.filled[:12]
        if not self.reading.no_header:
            if self.reading.headings is not None and max(self.hits.values(), default=0):
                return self.hits.most_common(1)[0][0], True
            if not self.figures or self._is_numbered(full[0], full[min(1, len(full) - 1)]):
                return full[0], True
            for place, number in enumerate(full):
                # After rows that look like data, one stray word does not make a header.
                if self.words(number) > (place > 2) and not (place and self.has_figures(number)):
                    return number, True
        first = full[0]
        while first and self.has_figures(first - 1) and not self.words(first - 1):
            first -= 1
        return first, False

    def header_lines(self, first: int) -> tuple[int, list[int]]:
        """The line of names, and the lines of units or questions below it."""
        names, below, known = first, list[int](), self.reading.headings
        for number in self.filled[self.filled.index(first) + 1 : -1]:
            row, above = self.rows[number], self.rows[names]
            # A ticked cell repeats the option that heads it, under a name that spans the options.
            own = [p for p, cell in enumerate(row) if cell and all(above[p : p + 2])]
            recurs = any(row[p] == later[p] for p in own for later in self.rows[number + 2 :])
            dashes = len(self.used) > 1 and _DASHES.fullmatch("".join(row))
            # Under two lines of names, pandas gives the index's name a line of its own.
            index = below and len(self.used) > 2 and row[0] and not any(row[1:])
            if (
                (dashes or index)
                and not recurs
                and (known is None or "--" in max(row) or {*row} <= known)
            ):
                below.append(number)
                continue
            if self.has_figures(number) or not self.words(number) or recurs:
                break
            cells = [row[p] for p in own] or list(filter(None, row))
            describes = 2 * sum(map(bool, map(_HEADING.fullmatch, cells))) > len(cells)
            rank, other = self._rank(number), self._rank(names)
            after_title = len(self.used) < 3 or not any(self.rows[number - 1])
            outranks = rank > other or (rank == other and after_title)
            if known is None and (rank[0] > other[0] or (outranks and not describes and not below)):
                names, below = number, []
            elif describes or (
                self.different_words(number) > 1 if known is None else set(cells) <= known
            ):
                below.append(number)
            else:
                break
        return names, below

    def _rank(self, number: int) -> tuple[int, bool, int]:
        """How much a line looks like names."""
        distinct = {self.rows[number][place] for place in self.used} - {""}
        return self.hits[number], not self.has_figures(number), len(distinct)


def find_header(rows: Sequence[Row], reading: Reading, source: str) -> tuple[Header, int]:
    """From stripped rows of equal length: the header, and the number of the first row of data."""
    check_width(len(rows[0]), source)
    head = _Head(rows, reading)
    line, named = head.first_line()
    line, below = head.header_lines(line) if named else (line, [])
    cells = rows[line] if named else [""] * len(rows[0])
    cells = _completed(cells, rows[below[0]]) if below and head.words(below[0]) else cells
    if len(below) > 1 and not any(rows[below[-1]][1:]):
        cells = [rows[below[-1]][0], *cells[1:]]
    names = column_names(cells, len(cells))
    unnamed = frozenset(name for name, cell in zip(names, cells, strict=True) if named and not cell)
    titles = [",".join(filter(None, row)) for row in rows[:line] if any(row)]
    header = Header(names, source, named, unnamed, titles, [list(rows[n]) for n in below], line + 1)
    return header, max([line, *below]) + named
