"""Where a table starts among the first rows of a file, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence

from foldfit.tables.options import NUMBER_MARKERS

_FIGURE = re.compile(r"[-+−(\s$€£¥₹]*[.,]?\d[\d\s.,'’:/TZ+-]*([eE][-+]?\d+)?[\s%$€£¥₹)]*")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|.*[%°$€£²³µ].*|\w{1,4}/\w{1,4}|\W*|[kcm]?(m|g|s|l|w|v|pa|hz|j)[23]?|min|h|k|"
    r"[km][na]|m?bar|m?mol|nm|sec|hrs?|rpm|psi|db|kwh|"
    r"deg ?[cf]?|pp[mb]|eur|usd|gbp|percent|years|days|hours|units?|count|ft|in|lbs?|mph"
)
_MARKER = re.compile(NUMBER_MARKERS)


def is_figure(cell: str) -> bool:
    """A number, or a date or time in digits."""
    return len(cell) < 60 and _FIGURE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_figure(cell) and not _MARKER.match(cell)


def _counts_or_years(first: Sequence[str], second: Sequence[str], figures: list[int]) -> bool:
    """Whether a first row names its columns by number: 0, 1, 2, ... or 2019, 2020, ..."""

    def years(row: Sequence[str]) -> bool:
        cells = [row[column] for column in sorted(figures) if column < len(row)]
        return len(cells) > 1 and all(map(_YEAR.fullmatch, cells)) and cells == sorted(set(cells))

    counts = len(first) > 2 and list(first) == [str(column) for column in range(len(first))]
    return counts or (years(first) and not years(second))


def find_header(rows: Sequence[Sequence[str]], *, no_header: bool) -> tuple[int | None, int]:
    """The row of names, if there is one, and the first row of data. Cells come stripped.

    Titles fill few cells. Names are words in columns that go on to hold figures.
    """
    filled = [sum(map(bool, row)) for row in rows]
    body = [row for row, count in zip(rows, filled, strict=True) if count]
    if not body:
        return None, len(rows)
    body = body[len(body) // 2 :]
    width = len({column for row in body for column, cell in enumerate(row) if cell})
    votes: Counter[int] = Counter()
    for row in body:
        for column, cell in enumerate(row):
            votes[column] += is_figure(cell) - is_word(cell)
    figures = [column for column, vote in votes.items() if vote > 0]

    def words(number: int) -> int:
        row = rows[number]
        return sum(is_word(row[column]) for column in figures if column < len(row))

    def like_data(cell: str) -> bool:
        """Such as "<0.5", "12 kg" or a level that comes again."""
        return bool(re.match(r"[<>\d]", cell) or (cell and sum(cell in row for row in body) > 1))

    def has_figures(number: int) -> bool:
        return any(is_figure(cell) for cell in rows[number])

    full = [
        number
        for number, row in enumerate(rows)
        if 2 * filled[number] > width or (filled[number] and not row[0] and words(number))
    ] or [next(number for number, count in enumerate(filled) if count)]
    if not no_header:
        second = full[min(1, len(full) - 1)]
        if not figures or _counts_or_years(rows[full[0]], rows[second], figures):
            return full[0], full[0] + 1
        for place, number in enumerate(full[:12]):
            # After rows that look like data, one stray word does not make a header.
            if words(number) and (not place or not has_figures(number)):
                if place > 2 and words(number) < 2:
                    break
                start = number + 1
                for below in range(start, len(rows) - 1):
                    cells = [rows[below][c] for c in figures if c < len(rows[below])]
                    if has_figures(below) or (filled[below] and not words(below)):
                        break
                    if filled[below] and all(map(_UNIT.fullmatch, cells)):
                        return number, below + 1
                    as_wide = filled[number] >= filled[below]
                    if as_wide and any(map(like_data, rows[below])):
                        break
                    wordy = sum(cell.count(" ") > 1 or "{" in cell for cell in rows[below])
                    if as_wide and 2 * wordy >= filled[below] > 0:
                        start = below + 1  # a survey's questions, under their short names
                    elif words(below) >= words(number) and len(set(cells)) == len(cells):
                        number, start = below, below + 1  # a title above held the separator
                return number, start
    first = full[0]
    while first and has_figures(first - 1) and not words(first - 1):
        first -= 1
    return None, first


def column_names(cells: Sequence[str], width: int) -> list[str]:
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
