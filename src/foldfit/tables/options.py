"""The options of reading, and its limits."""

from dataclasses import dataclass

from foldfit.errors import InputError, check_choice

MOST_COLUMNS = 10_000
LONGEST_CELL = 100_000  # characters
MOST_LEVELS = 1_000_000

# Missing in any column. "None" or "-" can be a real level, so those count only among numbers.
MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "?", "<na>", "\\n", "nat")
NUMBER_MARKERS = (
    r"(?i)^(n\.?[ad]\.?|n/a|nan|null|none|nil|missing|unknown|<na>|\\n|nat|"
    r"#[a-z/0]+[!?]?|[-–—.*?_#]*|[-+]?inf(inity)?)$"
)


READING_OPTIONS = ("sheet", "decimal", "dates", "encoding", "no_header", "missing")


@dataclass(frozen=True)
class Reading:
    sheet: str | int | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    no_header: bool = False
    missing: tuple[str, ...] = ()
    # Set by a model that reads new rows, not by users:
    as_text: tuple[str, ...] = ()  # columns whose cells stay as they were written
    labels: frozenset[str] = frozenset()  # levels that it knows, in lower case

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal, (".", ",", None))
        check_choice("--dates", self.dates, ("dmy", "mdy", None))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Try cp1252.") from None


def check_width(columns: int, source: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}.")
