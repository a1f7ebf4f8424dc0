"""The options of reading, and its limits."""

import re
from dataclasses import dataclass
from typing import Any

from foldfit.errors import InputError, check_choice

MOST_COLUMNS = 10_000
LONGEST_CELL = 100_000  # characters

READING_OPTIONS = ("sheet", "lines", "decimal", "dates", "encoding", "no_header", "missing")


@dataclass(frozen=True)
class Reading:
    sheet: str | int | None = None
    lines: tuple[int, int | None] | None = None  # the first and the last, counted from 1
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    no_header: bool = False
    missing: tuple[str, ...] = ()
    # Set by foldfit, not by users:
    names: frozenset[str] = frozenset()  # that the header is expected to have
    headings: frozenset[str] | None = None  # for a model's new rows: what training had under them

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal, (".", ",", None))
        check_choice("--dates", self.dates, ("dmy", "mdy", "ymd", None))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Try cp1252.") from None


def parse_lines(given: Any) -> tuple[int, int | None]:
    """From "2..123", "2..", a pair or a range."""
    ends = (given.start, given.stop - 1) if isinstance(given, range) else given
    text = "..".join(str(end or "") for end in ends) if isinstance(ends, tuple | list) else ends
    match = re.fullmatch(r"\s*([1-9]\d*)\s*\.\.\s*(\d*)\s*", str(text))
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise InputError(
            f"--lines takes a table's first and last line, like 2..123, not {given!r}."
        )
    return int(match[1]), int(match[2]) if match[2] else None


def check_width(columns: int, source: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}.")
