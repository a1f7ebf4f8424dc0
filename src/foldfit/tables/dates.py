"""Dates and times as people write them."""

import polars as pl

from foldfit.tables.levels import by_distinct

_CLOCK = (
    r"(?<hour>\d{1,3})(?::|\.(?<dotted>\d\d)\.)(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?<half>[ap])?\.?m?\.?\s*(?:z|utc|gmt)?\s*(?:(?<sign>[-+])(?<zone>\d\d):?(?<part>\d\d)?)?$"
)
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
_FORMATS = {
    r"^\d{4} \d\d? \d\d?$": "%Y %m %d",
    r"^\d{4} [a-z]+ \d\d?$": "%Y %b %d",
    r"^\d\d? [a-z]+ \d{4}$": "%d %b %Y",
    r"^[a-z]+ \d\d? \d{4}$": "%b %d %Y",
}
_BEFORE_CLOCK = r"(?:t|\s+(?:at\s+)?)"
_BEFORE_YEAR = r"^((?:\d\d?|[a-z]+) (?:\d\d?|[a-z]+) )"
_ORDERS = {"dmy": "%d %m", "mdy": "%m %d"}
_MONTHS = r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"


def _seconds(clock: pl.Expr) -> pl.Expr:
    """Since midnight, in UTC if the cell gives a zone."""
    parts = clock.str.extract_groups(f"^{_CLOCK}").struct

    def number(name: str) -> pl.Expr:
        return parts.field(name).str.replace(",", ".").cast(pl.Float64)

    half, hour = parts.field("half"), number("hour")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    zone = (number("zone") * 60 + number("part").fill_null(0)).fill_null(0)
    zone = pl.when(parts.field("sign") == "-").then(-zone).otherwise(zone)
    minute = pl.coalesce(number("dotted") + number("minute") / 60, number("minute"))
    seconds = (hour * 60 + minute - zone) * 60 + number("second").fill_null(0)
    return pl.when(minute < 60).then(seconds)


def parse_hours(cells: pl.Series) -> pl.Series:
    """Times of day alone and durations, such as 18:30 and 36:15, as hours."""
    cell = pl.col("cell").str.to_lowercase()
    # 25.11.23 is more likely a code, and 09:00-10:00 a slot, than a time with dots or a zone.
    hours = pl.when(cell.str.contains(r"^\d+:[^-+]*$")).then(_seconds(cell) / 3600)
    return cells.to_frame("cell").select(hours)[:, 0]


def _days(cells: pl.Series, order: str) -> pl.Series:
    day = (
        pl.col("day")
        .str.replace(_WEEKDAY, "")
        .str.strip_chars_end(",.")
        .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1 $2 $3")
        .str.replace(r"^(\d{4})[-/](\d\d)$", "$1 $2 01")
        .str.replace(r"^(\d\d)/(\d{4})$", "$2 $1 01")
        .str.replace(r"^(\d\d?)([a-z]{3})(\d+)$", "$1 $2 $3")
        .str.replace(_MONTHS, "$1")
        .str.replace(r"^([a-z]{3})-(\d\d)$", "1 $1 $2")
        .str.replace_all(r"[-/.,\s]+", " ")
        .str.replace(r"^([a-z]+ \d{4})$", "1 $1")
        # As in a spreadsheet, two digits are a year from 1950 to 2049.
        .str.replace(_BEFORE_YEAR + r"([0-4]\d)$", "${1}20$2")
        .str.replace(_BEFORE_YEAR + r"([5-9]\d)$", "${1}19$2")
    )
    formats = _FORMATS | {r"^\d\d? \d\d? \d{4}$": f"{_ORDERS[order]} %Y"}
    date = pl.coalesce(
        pl.when(pl.col("day").str.contains(shape)).then("day").str.to_date(spelling, strict=False)
        for shape, spelling in formats.items()
    )
    return cells.to_frame("day").select(day).select(date.cast(pl.Datetime("us")))[:, 0]


def _since_midnight(clocks: pl.Series) -> pl.Series:
    clock = pl.col("clock").str.replace("^" + _BEFORE_CLOCK, "")
    seconds = pl.when(clock == "").then(0.0).otherwise(_seconds(clock))
    microseconds = (seconds.cast(pl.Float64) * 1e6).round().cast(pl.Int64)
    return clocks.to_frame("clock").select(pl.duration(microseconds=microseconds))[:, 0]


def parse_dates(cells: pl.Series, order: str) -> pl.Series:
    """Date-times, with null for whatever is not one. `order` settles 01/02/2024.

    Days and times of day each recur far more than their pairs do, so they are parsed apart.
    """
    cell = pl.col("cell")
    # `find` counts bytes, so the wide spaces go first.
    cut = cell.str.find(_BEFORE_CLOCK + r"\d\d?(?::|\.\d\d\.)\d\d").fill_null(cell.str.len_bytes())
    lowered = cells.to_frame("cell").select(
        cell.str.to_lowercase().str.replace_all(r"[\u00a0\u202f]", " ")
    )
    days, clocks = lowered.with_columns(cut=cut).select(
        day=cell.str.head("cut"), clock=cell.str.slice("cut")
    )
    return by_distinct(days, lambda some: _days(some, order)) + by_distinct(clocks, _since_midnight)


def may_swap(cells: pl.Series) -> bool:
    """Whether some cell has two short numbers that could be a day and a month."""
    return bool(cells.str.contains(r"^\D*\d\d?[-/.,\s]+\d\d?[-/.,\s]").any())


def straddle_centuries(cells: pl.Series, parsed: pl.Series) -> bool:
    """Whether years of two digits, which surely run on from 49 to 50, were read a century apart."""
    years = parsed.dt.year()
    if not (years.is_between(2040, 2049).any() and years.is_between(1950, 1959).any()):
        return False
    return not cells.str.contains(r"\d{4}").any()


def are_days_of_a_year(cells: pl.Series) -> bool:
    """Whether cells like Jan-20, a spreadsheet's way to write January 2020, count days instead."""
    numbers = cells.str.extract(r"^[A-Za-z]{3}-(\d\d)$").cast(pl.Int8)
    return bool((numbers <= 31).all() and (numbers <= 3).any() and (numbers >= 28).any())
