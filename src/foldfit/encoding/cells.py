"""One column of a piece, parsed in every way that its cells allow.

Nothing is decided here. The cells give their evidence, and later follow the table's `Spelling`.
"""

import math
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats
from foldfit.encoding.codes import CODES, SMALL_CODES, is_apart
from foldfit.encoding.evidence import MOST_VALUES, Evidence, Seen
from foldfit.encoding.spelling import Spelling
from foldfit.errors import InputError
from foldfit.tables import dates, numbers
from foldfit.tables.options import LONGEST_CELL

_CELL, _STYLE = pl.col("cell"), pl.col("style")
_WORDS = {  # the form and the style of whatever is no number, date or time
    ("blank", ""): "^$",
    ("marker", "NA"): "^NA$",
    ("marker", ""): r"^((?i:#?n/a|<na>)|NaN|nan|NAN|NaT|null|NULL|\?|\\N)$",
    ("no number", "infinite"): "(?i)^[-+]?inf(inity)?$",
    ("no number", "none found"): r"(?i)^(n\.?d\.?|nil)$",
    ("no number", ""): numbers.NO_NUMBER,
    ("truth", ""): "(?i)^(true|false)$",
    ("word", "code"): "^[A-Z]{2,5}$",
}
_PARSERS = [  # each form, the cells that are worth trying, and how
    ("date", dates.LIKELY, dates.parse),
    ("clock", r"^-?\d.*:\d", dates.parse_hours),
    ("number", numbers.LIKELY, numbers.parse),
]
_DETAILS = ("style", "unit", "mark", "currency", "offset")
_ISO_SPELLINGS = 3  # in a column, such as those of winter time and summer time
_FEW_LEVELS, _HEAD = 6, 5000


class _Part(NamedTuple):
    """The cells of one form: each with its first `row`, its `count`, and what was parsed."""

    form: str
    frame: pl.DataFrame
    style: str = ""  # unless the frame has one for each cell


@cache
def _given_numbers(missing: tuple[str, ...]) -> list[float]:
    return numbers.parse(pl.Series(missing).str.strip_chars())["."].drop_nulls().to_list()


def _distinct(raw: pl.Series) -> pl.DataFrame:
    """Each different cell, in order, if they repeat. Otherwise every cell."""
    every, head = raw.to_frame("cell").with_row_index("row"), raw.head(_HEAD)
    # Of 5,000 cells drawn from a tenth of a million values, some 120 would repeat.
    if len(raw) < 200 or len(firsts := head.arg_unique()) > 0.98 * len(head):
        return every.with_columns(count=1)
    if len(firsts) <= _FEW_LEVELS:  # comparing is several times quicker than hashing
        counts = [
            raw.null_count() if cell is None else (raw == cell).sum() for cell in head[firsts]
        ]
        if sum(counts) == len(raw):
            return every.head(_HEAD)[firsts].with_columns(count=pl.Series(counts))
    grouped = every.lazy().group_by("cell").agg(pl.col("row").min(), count=pl.len())
    return grouped.collect(engine="streaming").sort("row")


def _parse_words(rows: pl.DataFrame) -> list[_Part]:
    cells = rows["cell"].fill_null("")
    short = cells.str.len_bytes() < 16
    if not (
        special := short & cells.str.contains("|".join(f"({s})" for s in _WORDS.values()))
    ).any():
        return [_Part("word", rows)]
    shapes = (
        pl.when(_CELL.fill_null("").str.contains(s)).then(n) for n, s in enumerate(_WORDS.values())
    )
    kinds = rows.filter(special).with_columns(kind=pl.coalesce(shapes)).partition_by("kind")
    found = [
        _Part(form, own, style) for own in kinds for form, style in [[*_WORDS][own["kind"][0]]]
    ]
    return [*found, _Part("word", rows.filter(~special))]


def _parse_text(rows: pl.DataFrame, missing: tuple[str, ...], *, as_words: bool) -> list[_Part]:
    """A cell has the first form that it suits."""
    parts = []

    def claim(
        form: str, tried: pl.DataFrame, found: pl.DataFrame, valid: pl.Series
    ) -> pl.DataFrame:
        parts.append(
            _Part(form, tried.hstack(found) if valid.all() else tried.hstack(found).filter(valid))
        )
        if len(tried) == len(rows):
            return rows.filter(~valid)
        return rows.filter(~pl.col("row").is_in(parts[-1].frame["row"].implode()))

    if missing:
        given = (
            _CELL.str.strip_chars().str.to_lowercase().is_in([m.strip().lower() for m in missing])
        )
        given |= _CELL.cast(pl.Float64, strict=False).is_in(_given_numbers(missing))
        parts.append(_Part("marker", rows.filter(given)))
        rows = rows.filter(~given.fill_null(False))
    for _ in range(0 if as_words else _ISO_SPELLINGS):
        if (found := dates.parse_iso(rows["cell"])) is not None:
            rows = claim("date", rows, found, found["dmy"].is_not_null())
    if rows["cell"].str.len_bytes().gt(LONGEST_CELL).any():
        raise InputError(f"has a cell of over {LONGEST_CELL:,} characters")
    rows = rows.with_columns(_CELL.str.strip_chars())
    for form, likely, parse in (
        _PARSERS if not as_words and rows["cell"].str.contains(r"[\d\p{Sc}]").any() else []
    ):
        if len(tried := rows.filter(_CELL.str.contains(likely))):
            found = parse(tried["cell"])
            rows = claim(form, tried, found, found["style"].is_not_null())
    if missing and parts[-1].form == "number":
        frame, given = parts.pop().frame, pl.col(".").is_in(_given_numbers(missing))
        parts += [
            _Part("number", frame.filter(~given)),
            _Part("marker", frame.filter(given).select(rows.columns)),
        ]
    return parts + _parse_words(rows) if len(rows) else parts


def _parse_times(raw: pl.Series) -> _Part:
    rows = raw.to_frame("cell").with_row_index("row").with_columns(count=1).drop_nulls()
    if raw.dtype in (pl.Time, pl.Duration):
        ticks = (
            _CELL.cast(pl.Int64) / 1000 if raw.dtype == pl.Time else _CELL.dt.total_microseconds()
        )
        return _Part("clock", rows.with_columns(hours=ticks / 3.6e9), "stored")
    zoned = getattr(raw.dtype, "time_zone", None)
    local = (_CELL.dt.replace_time_zone(None) if zoned else _CELL).cast(pl.Datetime("us"))
    offset = {"offset": (local.dt.epoch("us") - _CELL.dt.epoch("us")) / 6e7} if zoned else {}
    return _Part("date", rows.with_columns(dmy=local, **offset))


def _peel_codes(values: pl.Series, counts: Any, every: Seen) -> tuple[dict[float, int], Seen]:
    """The codes at either end with their counts, and the range of what lies between."""
    array: Floats = values.to_numpy()
    codes, low, high = {}, every.low, every.high
    while low in CODES or high in CODES:
        code = low if low in CODES else high
        same = array == code
        codes[code] = int(np.count_nonzero(same) if counts is None else counts.filter(same).sum())
        array = np.where(same, np.nan, array)
        low, high = float(np.fmin.reduce(array)), float(np.fmax.reduce(array))
    return codes, Seen() if math.isnan(low) else Seen(every.cells, low, high)


def _note_signs(seen: Evidence, values: pl.Series, counts: Any, every: Seen) -> None:
    if every.low >= 0:
        seen.note("unsigned", "", every)
    elif every.low in SMALL_CODES:
        same = values == every.low
        least: Any = values.filter(~same).min()
        if least is None or least >= 0:
            cells = int(same.sum() if counts is None else counts.filter(same).sum())
            seen.note("only negative", every.low, Seen(cells))
            if least is not None:
                seen.note("unsigned", "", Seen(every.cells - cells, least, every.high))


def _note_values(
    seen: Evidence, values: pl.Series, counts: Any, every: Seen, mark: str, *, listed: bool
) -> None:
    """The range of some numbers apart from any codes at its ends, and if need be their values.

    `mark` is the decimal mark that they were read with, if that matters.
    """
    rest, low, high = every, every.low, every.high
    if low >= 1900_00 and high <= 9999_12_31:
        months = (end if end < 1e6 else end // 100 for end in (low, high))
        dated = all(
            (month < 2100_00 and 0 < month % 100 < 13) or month == 9999_12 for month in months
        )
        dated = dated and bool(dates.fitting_layouts(values, [""]))
        seen.note("compact", dated, every)
    if low in CODES or high in CODES:
        codes, others = _peel_codes(values, counts, every)
        if not others.cells or any(is_apart(code, others) for code in codes):
            seen.update({(f"code{mark}", code): Seen(cells) for code, cells in codes.items()})
            rest, seen["coded", ""], listed = others, Seen(), True
    seen["range", mark] = rest
    if mark != ",":
        _note_signs(seen, values, counts, every)
    if not listed:
        seen["unlisted", ""] = rest
    elif mark != ",":
        few = values.head(4 * MOST_VALUES).n_unique() <= 2 * MOST_VALUES
        some = values.drop_nulls().unique().head(2 * MOST_VALUES) if few else ["many"]
        seen.update({("value", value): Seen() for value in some if value not in CODES})


class Numbers:
    """Cells that came as numbers. `style` is what their text showed, if they had any."""

    def __init__(self, raw: pl.Series, missing: tuple[str, ...], style: str) -> None:
        self.raw, self.style, self.infinite = raw, style, 0
        floats = style != "whole" if style else raw.dtype == pl.Float64
        values = raw if floats else raw.cast(pl.Float64)
        if missing:
            values = values.set(values.is_in(_given_numbers(missing)).fill_null(False), None)
        if style != "whole" and not math.isfinite(values.sum()):
            self.infinite = int(values.is_infinite().sum())
            values = values.set(~values.is_finite().fill_null(True), None)
        self.values = values

    def evidence(self, *, listed: bool) -> Evidence:
        seen, style, values = Evidence(), self.style, self.values
        low: Any = values.min()
        high: Any = values.max()
        if self.infinite:
            seen["no number", "infinite"] = Seen(self.infinite)
        every = Seen() if low is None else Seen(values.count(), low, high)
        if style:
            seen["parsed", style] = every
        if every.cells:
            _note_values(seen, values, None, every, "", listed=listed)
            long = (high >= 1e15 or low <= -1e15) and not self.raw.dtype.is_float()
            seen["number", ""] = seen["style", "long" if long else style] = every
        return seen

    def lenient(self, mark: str) -> pl.Series:
        return self.values

    def typed(self, spelling: Spelling) -> list[pl.Series]:
        if spelling.kind == "category":
            return [numbers.spell(self.raw).set(self.values.is_null(), None)]
        if spelling.is_plain:
            return [self.values]
        frame = self.values.to_frame(".")
        return _select(frame, spelling.readings("number", "", ["."]), spelling.dtypes).get_columns()


def _select(
    frame: pl.DataFrame, columns: list[pl.Expr], kinds: list[Any], *kept: str
) -> pl.DataFrame:
    named = {
        str(n): column.cast(kind)
        for n, (column, kind) in enumerate(zip(columns, kinds, strict=True))
    }
    return frame.with_columns(**named).select(*named, *kept)


class Cells:
    """Text, dates or times."""

    def __init__(self, raw: pl.Series, missing: tuple[str, ...], *, as_words: bool) -> None:
        self.labels = raw.dtype in (pl.Categorical, pl.Enum)
        self.raw = raw if raw.dtype.is_temporal() else raw.cast(pl.String)
        if self.raw.dtype == pl.String:
            rows = _distinct(self.raw)
            parts = _parse_text(rows, missing, as_words=as_words)
        else:
            rows, parts = raw.to_frame(), [_parse_times(raw)]
        self.written = rows["cell"] if len(rows) < len(raw) else None
        self.parts = [part for part in parts if len(part.frame)]

    def words(self) -> pl.Series:
        found = [part.frame["cell"] for part in self.parts if part.form == "word"]
        return pl.concat(found) if found else pl.Series(dtype=pl.String)

    def evidence(self, *, listed: bool) -> Evidence:
        seen = Evidence({("labels", ""): Seen()} if self.labels else {})
        if zone := getattr(self.raw.dtype, "time_zone", None):
            seen["zone", zone] = Seen()
        for part in self.parts:
            _note_part(seen, part)
            if part.form == "number":
                _note_numbers(seen, part.frame)
            elif part.form == "date":
                _note_dates(seen, part.frame)
        return seen

    def _spread(
        self, read: Callable[[str, str, Collection[str]], list[pl.Expr]], kinds: list[Any]
    ) -> list[pl.Series]:
        """What `read` makes of each part, in the rows that its cells came from."""
        found = [
            _select(p.frame, read(p.form, p.style, p.frame.columns), kinds, "row")
            for p in self.parts
        ]
        if not found:
            return [pl.repeat(None, len(self.raw), dtype=kind, eager=True) for kind in kinds]
        *columns, rows = pl.concat(found).sort("row") if len(found) > 1 else found[0]
        if self.written is not None:
            return [
                self.raw
                if own.equals(self.written, check_dtypes=True)
                else self.raw.replace_strict(self.written, own, return_dtype=own.dtype)
                for own in columns
            ]
        if len(rows) == len(self.raw):
            return columns
        return [own.clear(len(self.raw)).scatter(rows, own) for own in columns]

    def lenient(self, mark: str) -> pl.Series:
        """Whatever can be read as a number."""
        return self._spread(
            lambda form, *_: [pl.col(mark) if form == "number" else pl.lit(None)], [pl.Float64]
        )[0]

    def typed(self, spelling: Spelling) -> list[pl.Series]:
        return self._spread(spelling.readings, spelling.dtypes)


def _seen(frame: pl.DataFrame, values: pl.Series | None = None) -> Seen:
    low: Any = math.inf if values is None else values.min()
    high: Any = -math.inf if values is None else values.max()
    return Seen(int(frame["count"].sum()), low, high, frame["row"][0], str(frame["cell"][0]))


def _note_part(seen: Evidence, part: _Part) -> None:
    columns = part.frame.columns
    keys = [name for name in _DETAILS if name in columns]
    values = next((name for name in (".", "hours") if name in columns), None)
    slim = part.frame.select("row", "count", "cell", *keys, *filter(None, [values]))
    varied = [key for key in keys if not slim[key].eq_missing(slim[key].head(1)).all()]
    for frame in slim.partition_by(varied) if varied else [slim]:
        own, facts = _seen(frame, frame[values] if values else None), frame.row(0, named=True)
        seen.note(
            "style" if part.form == "number" else part.form, facts.get("style", part.style), own
        )
        if part.form == "number":
            seen.note("number", facts.get("unit", ""), own)
        for key in ("mark", "currency", "offset"):
            if facts.get(key) not in (None, ""):
                seen.note(key, facts[key], own)


def _note_numbers(seen: Evidence, frame: pl.DataFrame) -> None:
    point = pl.col(".")
    if frame["."].is_infinite().any():
        seen.note("no number", "infinite", _seen(frame.filter(point.is_infinite())))
    frame = frame.select("row", "count", "cell", "style", ".", ",").filter(point.is_finite())
    sure, doubtful = frame.filter(point == pl.col(",")), frame.filter(point != pl.col(","))
    for mark, own in (("", sure), (".", doubtful), (",", doubtful)):
        if len(own):
            values = own[mark or "."]
            _note_values(seen, values, own["count"], _seen(own, values), mark, listed=True)
    if len(hundreds := sure.filter(_STYLE == "whole", point.abs().is_between(100, 998))):
        seen["hundreds", ""] = _seen(hundreds, hundreds["."])


def _note_dates(seen: Evidence, frame: pl.DataFrame) -> None:
    orders = [order for order in dates.ORDERS if order in frame.columns]
    year = pl.coalesce(orders).dt.year()
    tests = {("never", ""): ~year.is_between(*dates.YEARS, closed="left")}
    if len(orders) > 1:
        short = _STYLE != ""
        tests |= {("invalid", order): pl.col(order).is_null() for order in orders}
        tests |= {("decade", str(d)): short & (year // 10 == d) for d in (195, 204)}
        follows = pl.col("dmy").dt.month() == (year + 1) % 100
        tests |= {("span", ""): follows & _CELL.str.contains(r"^\d{4}[-/]\d\d$")}
        tests |= {("swaps", ""): pl.col("dmy") != pl.col("mdy"), ("short", "year"): short}
        tests |= {("short", "ymd"): short & pl.col("ymd").is_not_null()}
    else:  # the ends show whether there is anything to find
        ends = frame["dmy"].gather([frame["dmy"].arg_min() or 0, frame["dmy"].arg_max() or 0])
        tests = {} if ends.dt.year().is_between(*dates.YEARS, closed="left").all() else tests
    for key, test in tests.items():
        if len(own := frame.filter(test)):
            years = (
                own["ymd"].dt.year() if key == ("short", "ymd") else own.select(year).to_series()
            )
            seen.note(*key, _seen(own, years))


def note_layouts(seen: Evidence, cells: Numbers | Cells) -> None:
    """For a time, whose numbers may be dates in any layout."""
    if (numbers := seen.one("number")).cells:
        layouts = dates.fitting_layouts(cells.lenient("."), [own for own in dates.LAYOUTS if own])
        seen.update({("layout", own): numbers for own in layouts})


def parse_column(
    raw: pl.Series, missing: tuple[str, ...], style: str, kind: str | None
) -> Numbers | Cells:
    """`kind` spares parsing labels."""
    if style or (dtype := raw.dtype).is_numeric():
        return Numbers(raw, missing, style)
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise InputError(f"holds {dtype} values")
    return Cells(
        raw,
        missing,
        as_words=kind == "category" or (not kind and dtype in (pl.Categorical, pl.Enum)),
    )
