"""When two cells name the same level of a category."""

import polars as pl


def spell_numbers(numbers: pl.Series) -> pl.Series:
    """1.0 as "1", so that a code reads the same from a file and from a frame."""
    if not numbers.dtype.is_float():
        return numbers.cast(pl.String)
    return (numbers.fill_nan(None) + 0.0).cast(pl.String).str.strip_suffix(".0")


def level_keys(cells: pl.Series) -> pl.Series:
    """Cells without the differences of case, spacing, accent encoding and zero padding."""
    keys = cells.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    return keys.str.strip_chars().str.replace(r"^0*(\d+)(\.0+)?$", "$1")
