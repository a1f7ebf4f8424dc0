"""Codes such as -999, which stand for a missing number."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

Codes = dict[str, list[float]]  # by column
_CODE = re.compile(r"-?9{2,}(\.9+)?|-[1-9]0{2,}|-([78])\2{2,}")


def looks_like_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.12g}"))


def _plain_code(cells: pl.Series, ends: Any) -> float | None:
    """A repeated code such as -999 that lies far outside the other values, if there is one."""
    if cells.count() < 8:
        return None
    if ends is None or not np.isfinite(ends).all():
        ends = cells.min(), cells.max()
    for code in filter(looks_like_code, ends):
        values = cells.to_numpy()
        others = values[(values != code) & ~np.isnan(values)]
        if len(others) > cells.count() - 2 or len(np.unique(others[:10_000])) < 3:
            continue
        low, high = others.min(), others.max()
        if max(low - code, code - high) > high - low or code < 0 <= low:
            return float(code)
    return None


def find_codes(columns: Iterable[pl.Series], extremes: dict[str, Any]) -> Codes:
    """A code that is plain in one column is missing wherever it lies outside the other values.

    `extremes` spares looking for those of the columns that it has.
    """
    numbers = [cells for cells in columns if cells.dtype == pl.Float64]
    codes: Codes = {}
    plain = (_plain_code(cells, extremes.get(cells.name)) for cells in numbers)
    for code in sorted(filter(None, set(plain))):
        for cells in numbers:
            values = cells.to_numpy()
            others = values[(values != code) & ~np.isnan(values)]
            margin = np.ptp(others) * (code > 0) if len(others) else 0.0
            if not len(others) or not others.min() <= code <= others.max() + margin:
                codes.setdefault(cells.name, []).append(code)
    return codes


def count_codes(typed: pl.DataFrame, codes: Codes) -> Counter[tuple[float, str]]:
    """The cells of each code and column."""
    pairs = ((code, name) for name, own in codes.items() for code in own)
    return +Counter({(code, name): int((typed[name] == code).sum()) for code, name in pairs})
