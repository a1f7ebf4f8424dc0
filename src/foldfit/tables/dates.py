"""Dates, times and durations as people write them."""

import re
from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import polars as pl

ORDERS = {"dmy": "%d %m %Y", "mdy": "%m %d %Y", "ymd": "%Y %m %d"}
_ZONE = r"\s*(?<utc>z|utc|gmt)?\s*(?:(?<sign>[-+])(?<zone>\d\d):?(?<part>\d\d)?)?$"
_CLOCK = (
    r"^(?:(?<days>-?\d+) days?,? \+?)?(?<hour>\d{1,3})[:.](?<minute>[0-5]\d)"
    r"(?:[:.](?<second>\d\d(?:[.,]\d+)?))?\s*(?<half>[ap])?\.?m?\.?" + _ZONE
)
_MONTHS = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
LIKELY = (  # whatever `parse` may read
    r"(?i-u)^(\d+[-/., ]+\d\d?[-/., ]+\d|\d{4}[-/ :]?[qmw]\d|q\d|\d+[-/]\d+$|\d{8}[t ]"
    rf"|(\d+\w\w?)?\d*[-/., ]*{_MONTHS}|(mon|tue|wed|thu|fri|sat|sun)\w*[., ])"
)
YEARS = 1000, 2900  # beyond these, a date such as 9999-12-31 stands for none
_TRIED_FIRST = 100  # numbers
_TO_WORDS = {  # each spelling of a day, to three words
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+|[,.]+$|/\d{4}-\d\d-\d\d$": "",
    r"(\d)(st|nd|rd|th)\b": "$1",
    r"^(\d{4})(\d\d)(\d\d)$": "$1 $2 $3",
    r"^(\d{4})(?:[-/](\d\d)|[- ]?m(\d\d?))$": "$1 $2$3 01",
    r"^(\d\d)/(\d{4})$": "$2 $1 01",
    r"^q(\d)[-/ ]?(\d{4})$|^(\d{4})[-/ :]?q(\d)$": "$2$3 q$1$4",
    r"^(\d{4})-?w(\d\d)$": "$1 w$2 1",
    r"^(\d\d?)([a-z]{3})(\d+)$": "$1 $2 $3",
    rf"\b{_MONTHS}[a-z]*": "$1",
    r"^([a-z]{3})-(\d\d)$": "1 $1 $2",
    r"[-/.,\s]+": " ",
    r"^([a-z]+) (\d{4})$|^(\d{4}) ([a-z]+)$": "1 $1$4 $2$3",
}
_FORMATS = {
    r"^\d{4} \d\d? \d\d?$": "%Y %m %d",
    r"^\d{4} [a-z]+ \d\d?$": "%Y %b %d",
    r"^\d\d? [a-z]+ \d{4}$": "%d %b %Y",
    r"^[a-z]+ \d\d? \d{4}$": "%b %d %Y",
    r"^\d{4} w\d\d 1$": "%G w%V %u",
}
_STYLES = {  # the years of two digits, which leave room for doubt
    "dashed": r"^\d\d-\d\d-\d\d$",
    "month-day": r"^[a-z]{3}-\d\d$",
    "short": r"^\D*(\d\d?\D+){1,2}\d\d$",
}
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d(:\d\d(?:\.((?:\d{3}){1,3}))?)?(Z| UTC|[-+]\d\d:?\d\d)?)?"
)


def _each_once(cells: pl.Series, parse: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Days and times of day each recur far more than their pairs do."""
    every = cells.to_frame("cell")
    distinct = every.unique()
    return every.join(distinct.hstack(parse(distinct)), "cell", "left", maintain_order="left")


def _clock(cell: pl.Expr) -> dict[str, pl.Expr]:
    """The seconds since midnight, the zone's minutes ahead of UTC, and if it gives no seconds."""
    parts = cell.str.extract_groups(_CLOCK).struct

    def number(name: str) -> pl.Expr:
        return parts.field(name).str.replace(",", ".").cast(pl.Float64)

    half, hour = parts.field("half"), number("hour") + 24 * number("days").fill_null(0)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    ahead = number("zone") * 60 + number("part").fill_null(0)
    ahead = pl.when(parts.field("sign") == "-").then(-ahead).otherwise(ahead)
    return {
        "seconds": (hour * 60 + number("minute")) * 60 + number("second").fill_null(0),
        "offset": pl.coalesce(ahead, pl.when(parts.field("utc").is_not_null()).then(0.0)),
        "brief": pl.when(hour.is_not_null()).then(number("second").is_null() & half.is_null()),
    }


def parse_hours(cells: pl.Series) -> pl.DataFrame:
    """Times of day and durations as hours. The style of 18:30, which may be minutes, is "brief"."""
    cell = pl.col("cell").str.to_lowercase()
    cell = cell.str.replace(r"^(\d\d:\d\d[.,]\d+)$", "0:$1").str.replace(
        r"^(\d:\d\d[.,]\d+)$", "0:0$1"
    )
    # 25.11.23 is more likely a code, and 09:00-10:00 a slot, than a time with dots or a zone.
    clock = _clock(pl.when(cell.str.contains(r"^(-?\d+ days?,? \+?)?\d+:[^-+]*$")).then(cell))
    style = pl.when(clock["brief"]).then(pl.lit("brief")).when(~clock["brief"]).then(pl.lit("full"))
    return cells.to_frame("cell").select(hours=clock["seconds"] / 3600, style=style)


def _with_century(day: pl.Expr, before: str, after: str) -> pl.Expr:
    """As in a spreadsheet, two digits are a year from 1950 to 2049."""
    day = day.str.replace(rf"^({before})([0-4]\d)({after})$", "${1}20$2$3")
    return day.str.replace(rf"^({before})([5-9]\d)({after})$", "${1}19$2$3")


def _days(days: pl.DataFrame) -> pl.DataFrame:
    cell = words = pl.col("cell")
    for pattern, replacement in _TO_WORDS.items():
        words = words.str.replace_all(pattern, replacement)
    words = words.str.replace_many(
        [f" q{n + 1}" for n in range(4)], [f" {3 * n + 1} 1" for n in range(4)]
    )
    late = _with_century(pl.col("words"), r"\w{1,3} \w{1,3} ", "")
    early = _with_century(pl.col("words"), "", r" \d\d \d\d")
    days = days.with_columns(words=words).with_columns(
        late=late, early=pl.when(cell.str.contains(r"^\d\d[-/]\d\d[-/]\d\d$")).then(early)
    )

    def read(name: str, shape: str, spelling: str) -> pl.Expr:
        fitting = pl.when(pl.col(name).str.contains(shape)).then(name)
        return fitting.str.to_date(spelling, strict=False).cast(pl.Datetime("us"))

    days = days.with_columns(sure=pl.coalesce(read("late", *pair) for pair in _FORMATS.items()))
    last = {order: read("late", r"^\d\d? \d\d? \d{4}$", ORDERS[order]) for order in ("dmy", "mdy")}
    readings = last | {"ymd": read("early", "", ORDERS["ymd"])}
    styles = (pl.when(cell.str.contains(shape)).then(pl.lit(n)) for n, shape in _STYLES.items())
    return days.select(
        **{order: pl.coalesce("sure", date) for order, date in readings.items()},
        style=pl.coalesce(*styles, pl.lit("")),
    )


def _later(moment: pl.Expr, seconds: pl.Expr) -> pl.Expr:
    return moment + pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))


def parse(cells: pl.Series) -> pl.DataFrame:
    """Each cell's local time under each of the `ORDERS`, its zone's offset, and its style."""
    cell = pl.col("cell")
    lowered = cell.str.to_lowercase().str.replace_all(r"[\u00a0\u202f]", " ")
    spelled = lowered.str.replace(r"^(\d{8})[t ](\d\d)(\d\d)(\d\d)?", "$1 $2:$3:$4")
    spelled = spelled.str.replace(r"(?:t|\s+(?:at\s+)?)(\d\d?(?::|\.\d\d\.)\d\d)(?::$)?", "|$1")
    days, clocks = cells.to_frame("cell").select(spelled.str.splitn("|", 2).struct.unnest())
    times = _each_once(clocks.fill_null("0:00"), lambda some: some.select(**_clock(cell)))
    found = _each_once(days, _days).hstack(times.drop("cell"))
    found = found.with_columns(_later(pl.col(*ORDERS), pl.col("seconds")))
    valid = pl.any_horizontal(pl.col(*ORDERS).is_not_null())
    return found.select(*ORDERS, "offset", style=pl.when(valid).then("style"))


def parse_iso(cells: pl.Series) -> pl.DataFrame | None:
    """Far quicker than `parse`, for the cells that are spelled as ISO 8601 and as the first is."""
    if not (shape := _ISO.fullmatch(str(cells.head(100).drop_nulls().first()))):
        return None
    between, seconds, fraction, zone = shape.groups("")
    clock = f"{between}%H:%M" + ":%S" * bool(seconds) + f".%{len(fraction)}f" * bool(fraction)
    spelling, cell = "%Y-%m-%d" + clock * bool(between) + zone, pl.col("cell")
    fitting = pl.when(cell.str.len_bytes() == shape.end()).then(cell)  # or 24 might be a year
    found = {"dmy": fitting.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)}
    if zone:
        found["offset"] = pl.lit(pl.select(_clock(pl.lit("0:00" + zone.lower()))["offset"]).item())
    return cells.to_frame("cell").lazy().select(**found).collect(engine="streaming")


def _either_year(value: pl.Expr) -> pl.Expr:
    return value + pl.when(value < 50).then(2000).otherwise(1900)


def _quarter(year: pl.Expr, quarter: pl.Expr) -> list[pl.Expr]:
    return [year, 3 * quarter - 2, pl.lit(1)]


def _usual(value: pl.Expr) -> list[pl.Expr]:
    days = pl.when(value < 10**6).then(value * 100 + 1).otherwise(value)
    return [days // 10**4, days // 100 % 100, days % 100]


class Layout(NamedTuple):
    """Of a date that is written as a number."""

    decimals: int
    parts: Callable[[pl.Expr], list[pl.Expr]]  # from its digits: year, month or week, and day
    least_range: float  # within which a mere count could have such digits too
    order: str = ""  # as --dates names it


# The first is 20210131, or the month 202101. Only a time is tried in the others.
LAYOUTS = {
    "": Layout(0, _usual, 0),
    "yyyyww": Layout(0, lambda n: [n // 100, n % 100, pl.lit(1)], 53),
    "yyyyq": Layout(0, lambda n: _quarter(n // 10, n % 10), 4),
    "yyyy.q": Layout(1, lambda n: _quarter(n // 10, n % 10), 0.5),
    "yyyy.mm": Layout(2, lambda n: [n // 100, n % 100, pl.lit(1)], 0.5),
    "mmyyyy": Layout(0, lambda n: [n % 10**4, n // 10**4, pl.lit(1)], 5000),
    "mm.yyyy": Layout(4, lambda n: [n % 10**4, n // 10**4, pl.lit(1)], 0.5),
    "ddmmyyyy": Layout(0, lambda n: [n % 10**4, n // 10**4 % 100, n // 10**6], 5000, "dmy"),
    "mmddyyyy": Layout(0, lambda n: [n % 10**4, n // 10**6, n // 10**4 % 100], 5000, "mdy"),
    "yymmdd": Layout(0, lambda n: [_either_year(n // 10**4), n // 100 % 100, n % 100], 31, "ymd"),
    "ddmmyy": Layout(0, lambda n: [_either_year(n % 100), n // 100 % 100, n // 10**4], 5000, "dmy"),
    "mmddyy": Layout(0, lambda n: [_either_year(n % 100), n // 10**4, n // 100 % 100], 100, "mdy"),
}


def from_digits(value: pl.Expr, layout: str = "") -> pl.Expr:
    """Null where a number is no date from 1900 to 2099, or 9999-12-31."""
    scaled = value * 10 ** LAYOUTS[layout].decimals
    exact = ((scaled - scaled.round()).abs() < 1e-6) & scaled.is_between(1, 1e8)
    digits = pl.when(exact).then(scaled.round()).cast(pl.Int64)
    year, month, day = LAYOUTS[layout].parts(digits)
    likely = year.is_between(1900, 2099) | (digits == 9999_12_31)
    likely &= (digits < 10**6) | ("yyyy" in layout or not layout)
    spelling = "%G %V %u" if layout == "yyyyww" else "%Y %m %d"
    words = pl.when(likely).then(pl.format("{} {} {}", year, month, day))
    return words.str.to_date(spelling, strict=False).cast(pl.Datetime("us"))


def fitting_layouts(values: pl.Series, layouts: list[str]) -> list[str]:
    """Those in which every number is a date. The first few rule most of them out."""
    for some in (values.head(_TRIED_FIRST), values):
        if layouts:
            cells = some.unique().drop_nulls().to_frame("cell")
            fits = (
                from_digits(pl.col("cell"), own).is_not_null().all().alias(f"as {own}")
                for own in layouts
            )
            layouts = list(compress(layouts, cells.select(fits).row(0)))
    return layouts


def spell_durations(durations: pl.Series) -> pl.Series:
    """As hours, minutes and seconds: 36:15:00."""
    ticks = pl.col("cell").dt.total_microseconds()
    sign = pl.when(ticks < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    rest = (ticks.abs() * 1000 % (3600 * 10**9)).cast(pl.Time).dt.to_string("%M:%S%.f")
    spelled = pl.format("{}{}:{}", sign, ticks.abs() // (3600 * 10**6), rest)
    return durations.to_frame("cell").select(spelled).to_series().alias(durations.name)
