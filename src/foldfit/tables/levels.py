"""When two cells name the same level of a category, and work that is done once for each."""

from collections.abc import Callable

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats

Convert = Callable[[pl.Series], pl.Series]
BLANK_LEVEL = "(missing)"


def spell_numbers(numbers: pl.Series) -> pl.Series:
    """1.0 as "1", so that a code reads the same from a file and from a frame."""
    if not numbers.dtype.is_float():
        return numbers.cast(pl.String)
    spelled = (numbers.fill_nan(None) + 0.0).cast(pl.String)
    return spelled.str.strip_suffix(".0").str.replace("e+", "e", literal=True)


def level_keys(cells: pl.Series) -> pl.Series:
    """Cells without the differences of case, spacing, accent encoding and zero padding."""
    keys = cells.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    return keys.str.strip_chars().str.replace(r"^0*(\d+)(\.0+)?$", "$1")


def by_distinct(cells: pl.Series, convert: Convert) -> pl.Series:
    """`convert(cells)`, working on each different cell once if they repeat."""
    if len(cells) < 5000:
        return convert(cells)
    different, every = cells.head(5000).unique().drop_nulls(), cells.to_frame("cell").lazy()
    # Of 5,000 cells drawn from a tenth of a million values, some 120 would repeat.
    if len(different) > (4500 if len(cells) < 200_000 else 4920):
        return convert(cells)
    # Comparing with a few levels is several times quicker than hashing.
    known = pl.any_horizontal(False, *(pl.col("cell") == level for level in different[:8]))
    if len(different) > 8 or not every.select(known.all()).collect(engine="streaming").item():
        different = every.unique().collect(engine="streaming")[:, 0].drop_nulls()
    converted = convert(different)
    if converted.equals(different, check_dtypes=True):
        return cells
    return cells.replace_strict(different, converted, default=None, return_dtype=converted.dtype)


def by_level(cells: pl.Series, convert: Convert) -> Floats:
    """A number for each cell, from `convert`, which sees the keys of the different cells."""
    if not len(cells):
        return np.empty(0)
    cells = cells.fill_null(BLANK_LEVEL)
    different = cells.unique()
    numbers = convert(level_keys(different))
    return cells.replace_strict(different, numbers, return_dtype=pl.Float64).to_numpy()
