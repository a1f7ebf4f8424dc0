"""Numbers as people write them: 1.234,50 €, (1,200), 12%, 1 000, <0.5, 12 kg."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

# These stand for a missing number or date. Among words, "None" or "-" is a level.
NO_NUMBER = (
    r"(?i)^(n\.?[ad]\.?|n/a|nan|null|none|nil|missing|unknown|<na>|\\n|nat|#[a-z/0_]+[!?]?|"
    r"\((blank|empty|null|none|missing|n/a)\)|[-–—.*?_#]*|[-+]?inf(inity)?)$"
)
UNITS = (
    r"[%‰]|°?[cfk]|°|deg ?[cf]?|\w{1,4}/\w{1,5}(\^?[23])?|"
    r"[kcmnuμµpg]?(m|g|s|l|w|v|a|b|n|pa|hz|j|mol|bar|wh)(\^?[23²³])?|min|h|hr|sec|rpm|psi|db|"
    r"pp[mb]|percent|(year|month|week|day|hour|minute|second|unit|volt|mile|lb|acre)s?|"
    r"ft|in|oz|mi|mph|kph|cc|hp|tb|sq\.? ?(ft|m)|hrs|yrs?"
)
_CURRENCY = re.compile(
    r"[A-Z]{1,2}\$|[$¢£¥\u20a0-\u20c0]|\b(USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|zł)\b|\bkr\b\.?"
)
_SIGNS = {"USD": "$", "CAD": "$", "AUD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
MULTIPLES = {"k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}
ARROWS = "[▲▼△▽↑↓]"  # no signs: in Japanese accounts, ▲ is a loss
_AFFIXES = re.compile(
    rf"'?(?P<bound>[<>]=?|[≤≥~≈])?(?P<arrow>{ARROWS})? *(?P<open>\()? *(?P<sign>[-+])? *0"
    r"(?P<dash>[.,]-)?(?P<minus>-)?"
    r"(?P<unit> *(%|°\w?|[^\W\d_][\w/.^ ]{0,11}?|/\w+))??(?(open) *\))"
    r" *(?P<note>\+|[*#†‡?]{1,3}|\([a-zA-Z]\)|\[\w\])?"
)
_EXPONENT = r"([eE][-+]?\d+)?"
_GRAMMARS = {
    ".": rf"(?-u)^[-+]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"(?-u)^[-+]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}$",
}
_PARTS = (
    r"^(?<before>\D{0,8}?)(?<digits>(?:\d{1,3}(?:[\s'’_]\d{3})+\b|[.,]?\d)(?:[.,]?\d)*(?:\.$)?"
    r"(?:[eE][-+]?\d+)?)(?<after>\D{1,14}\d{0,3}\D{0,3})?$"
)
LIKELY = r"^(?:[^\w\s]|[A-Z]{1,3}|kr|zł|\s){0,6}\d.{0,60}$|\p{Sc}"  # whatever `parse` may read
_MARKERS = ["", "NA", "N/A", "#N/A", "?", "null", "NULL"]


def spell(numbers: pl.Series) -> pl.Series:
    """1.0 as "1", so that a code reads the same from a file and from a frame."""
    if not numbers.dtype.is_float():
        return numbers.cast(pl.String)
    spelled = (numbers.fill_nan(None) + 0.0).cast(pl.String)
    return spelled.str.strip_suffix(".0").str.replace("e+", "e", literal=True)


def spell_exactly(numbers: pl.Series) -> pl.Series:
    """For real numbers among text, where 1.125 could be taken for 1125."""
    return spell(numbers).str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})$", "${1}0")


def find_styles(rows: Sequence[Sequence[str]]) -> tuple[list[str], list[bool], str]:
    """Of each column that has only digits and marks, the style as in `parse`, and otherwise "".
    Then whether each groups its thousands, and how they spell a missing cell."""
    cells = pl.Series("digits", [cell for row in rows for cell in row], pl.String)
    if not len(cells):
        return [], [], ""
    digits = pl.col("digits")
    tests = {"blank": digits.is_in(_MARKERS), "whole": digits.str.contains(r"^[-+]?[0-9]{1,15}$")}
    tests |= {mark: digits.str.contains(grammar) for mark, grammar in _GRAMMARS.items()}
    tests |= {f"has{mark}": digits.str.contains(mark, literal=True) for mark in ".,"}
    of = {t.name: t.to_numpy().reshape(len(rows), -1) for t in cells.to_frame().select(**tests)}
    has = {mark: of[f"has{mark}"].any(axis=0) for mark in ".,"}
    fits = {name: (of[name] | of["blank"]).all(axis=0) for name in ("whole", ".", ",")}
    styles = {"": of["blank"].all(axis=0), "whole": fits["whole"]}
    styles |= {".": fits["."] & ~fits[","], ",": fits[","] & ~fits["."]}
    styles["?."] = fits["."] & has["."] & ~has[","]
    found = np.select(list(styles.values()), list(styles), "")
    grouped = np.where(found == ",", has["."], has[","])
    markers = cells.filter((of["blank"] & (found != "")).ravel() & (cells != "").to_numpy())
    return found.tolist(), grouped.tolist(), markers[0] if len(markers) else ""


def in_style(cells: pl.Series, style: str) -> pl.Series | None:
    """The column as numbers, if every cell is missing or is spelled in this style."""
    mark, other = (",", ".") if style == "," else (".", ",")
    bare = cells.str.strip_chars()
    if bare.str.contains(other, literal=True).any():
        if style != mark:
            return None
        fits = bare.str.contains(_GRAMMARS[mark]).fill_null(False)
        bare = bare.str.replace_all(other, "", literal=True).set(~fits, None)
    bare = bare.str.replace(",", ".", literal=True) if mark == "," else bare
    values = bare.cast(pl.Int64 if style == "whole" else pl.Float64, strict=False)
    rest = (
        cells.filter(values.is_null()).str.strip_chars()
        if values.count() < cells.count()
        else cells.clear()
    )
    return values if rest.is_in(_MARKERS).all() else None


def unit_key(unit: str) -> str:
    """The same whatever a unit's case and number, except that mW is not MW."""
    unit = unit.strip().rstrip(".")
    if re.fullmatch("[mM][A-Z]", unit):
        return unit
    return (unit.removesuffix("s") if len(unit) > 2 else unit).casefold().replace("μ", "u")


@lru_cache(2**12)
def _interpret(affixes: str) -> tuple[float | None, str, str, str]:
    """The factor, mark, unit and currency that are written around a number, which stands as 0."""
    text = re.sub("[−–]", "-", unicodedata.normalize("NFKC", affixes))
    currency = ""
    if found := _CURRENCY.search(text):
        currency = _SIGNS.get(found[0], "$" if "$" in found[0] else found[0].rstrip("."))
        text = text.replace(found[0], "", 1).strip()
    if not (parts := _AFFIXES.fullmatch(text)):
        return None, "", "", ""
    factor = -1.0 if parts["open"] or parts["minus"] or parts["sign"] == "-" else 1.0
    unit = re.sub("^(st|nd|rd)$", "th", (parts["unit"] or "").rstrip())
    if currency and unit.strip().lower() in MULTIPLES:
        factor, unit = factor * MULTIPLES[unit.strip().lower()], ""
    mark = (parts["bound"] or "") + (parts["note"] or "")
    return factor, mark, (parts["arrow"] or "") + currency + unit, currency


def _without_affixes(cells: pl.Series) -> pl.DataFrame:
    cells = cells.str.replace(r"^(\p{Sc})\s*-$|^-\s*(\p{Sc})$", "${1}0$2")  # an accountant's zero
    cells = cells.str.replace_many(list("０１２３４５６７８９．，"), list("0123456789.,"))
    parts = cells.str.extract_groups(_PARTS).struct.unnest()
    parts = parts.select(
        pl.col("digits").str.replace_all(r"[\s'’_]", ""),
        affixes=pl.col("before") + "0" + pl.col("after").fill_null(""),
    )
    kinds = {"affixes": str, "factor": float, "mark": str, "unit": str, "currency": str}
    rows = [(each, *_interpret(each)) for each in parts["affixes"].drop_nulls().unique()]
    meanings = pl.DataFrame(rows, kinds, orient="row")
    return parts.join(meanings, "affixes", "left", maintain_order="left")


def parse(cells: pl.Series) -> pl.DataFrame:
    """Each cell's value under either decimal mark, and its style: the mark that it proves,
    "?." or "?," if it has two values, "whole", "dashed" like 50-, or "long"
    if a float would round it."""
    digits = pl.col("digits")
    bare = cells.str.contains(rf"(?-u)^[-+]?[.,]?\d[\d.,]*{_EXPONENT}$").all()
    parts = cells.to_frame("digits").with_columns(factor=1) if bare else _without_affixes(cells)

    def value(mark: str, other: str) -> pl.Expr:
        bare = digits.str.replace_all(other, "", literal=True).str.replace(",", ".", literal=True)
        number = bare.cast(pl.Float64, strict=False) * pl.col("factor")
        return pl.when(digits.str.contains(_GRAMMARS[mark])).then(number).alias(mark)

    point, comma = pl.col("."), pl.col(",")
    dashed = pl.lit(False) if bare else pl.col("affixes") == "0-"
    style = pl.coalesce(
        pl.when(condition).then(pl.lit(name))
        for name, condition in {
            "long": (point == comma) & (digits.str.len_bytes() > 15) & (point.abs() >= 1e15),
            "dashed": (point == comma) & dashed,
            "whole": point == comma,
            "?.": point.abs() < comma.abs(),
            "?,": point.abs() > comma.abs(),
            ".": point.is_not_null(),
            ",": comma.is_not_null(),
        }.items()
    )
    values = parts.with_columns(value(".", ","), value(",", "."))
    affixes = () if bare else ("mark", "unit", "currency")
    return values.select(point.fill_null(comma), comma.fill_null(point), *affixes, style=style)
