"""When two cells name the same level of a category."""

import re
from collections.abc import Callable, Collection

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats

BLANK_LEVEL = "(missing)"
MOST_LEVELS = 1_000_000
_FIGURE = re.compile(r"(-?)(0*)(\d+)(?:[.,](\d+))?|(?i:true|false)")


def _written(cell: pl.Expr) -> pl.Expr:
    return cell.str.normalize("NFC").str.replace_all(r"\s\s+|[^\S ]", " ").str.strip_chars()


def as_written(cells: pl.Series) -> pl.Series:
    """Without the differences that cannot be seen: of spacing, and of how accents are encoded."""
    return cells.to_frame().select(_written(pl.first())).to_series()


def level_keys(cells: pl.Series) -> pl.Series:
    """Equal for cells that may be one level: without case, or the zeros that pad a number."""
    key = _written(pl.first().str.normalize("NFKC").str.to_lowercase())
    key = key.str.replace(r"^(-?\d+)[.,](\d*?)0*$", "$1.$2").str.replace(r"^0*(\d+)\.?$", "$1")
    return cells.to_frame().select(key.replace({"true": "1", "false": "0"})).to_series()


def are_one_level(spellings: Collection[str]) -> bool:
    """Of cells with one key. Oslo is OSLO and 007 is 7, but Aa is not AA, nor 3.1 3.10."""
    if all(figures := list(map(_FIGURE.fullmatch, spellings))):
        parts = [figure.groups("") for figure in figures if figure]
        paddings = {zeros for _, zeros, _, _ in parts if zeros}
        return (
            len(paddings) < 2
            and len({decimals for *_, decimals in parts if decimals.strip("0")}) < 2
        )
    letters = re.sub(r"[\W\d_]", "", lowered := min(spellings).lower())
    is_word = (len(letters) > 2 or lowered == "no") and not re.fullmatch(r"((.)\2+)+", letters)
    styled = [s for s in spellings if s not in (s.lower(), s.upper(), s.title(), s.capitalize())]
    coded = any(re.search(r"\d[a-zA-Z]|[a-z][A-Z]$", spelling) for spelling in styled)
    return is_word and len(styled) < 2 and not coded


def find_levels(cells: pl.Series) -> tuple[list[str], list[list[str]], list[list[str]]]:
    """The levels under their commonest spellings, in the order of their keys. Then the spellings
    that were taken for one level, and those that were kept apart."""
    counts = cells.fill_null(BLANK_LEVEL).rename("level").value_counts()
    counts = counts.with_columns(
        key=level_keys(counts["level"]), written=as_written(counts["level"])
    )
    counts = counts.sort("key", "count", "level", descending=[False, True, False])
    counts = counts.unique("written", keep="first", maintain_order=True)
    if counts["key"].n_unique() == len(counts):
        return counts["level"].to_list(), [], []
    alike = counts.filter(pl.col("key").is_duplicated()).group_by("key", maintain_order=True)
    merged, apart = list[list[str]](), list[list[str]]()
    for group in alike.agg("written")["written"].to_list():
        (merged if are_one_level(group) else apart).append(group)
    lesser = [spelling for group in merged for spelling in group[1:]]
    levels = counts.filter(~pl.col("written").is_in(lesser)).sort("key", "level")
    return levels["level"].to_list(), merged, apart


def by_level(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> Floats:
    """A number for each cell, from `convert`, which sees each different cell once."""
    if not len(cells):
        return np.empty(0)
    cells = cells.fill_null(BLANK_LEVEL)
    different = cells.unique()
    return cells.replace_strict(different, convert(different), return_dtype=pl.Float64).to_numpy()
