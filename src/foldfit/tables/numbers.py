"""Numbers as people write them: 1.234,50 €, (1,200), 12%, 1 000."""

import re
from typing import Any

import numpy as np
import polars as pl

_CURRENCY = r"(?:[A-Z]{1,2}\$|\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł))"
_EXPONENT = r"([eE][-+]?\d+)?$"
_GRAMMARS = {
    ".": r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)" + _EXPONENT,
    ",": r"^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)" + _EXPONENT,
}
_CODE = re.compile(r"-?9{2,}(\.9+)?|-[1-9]0{2,}|-([78])\2{2,}")


def bare(cells: pl.Series) -> pl.Series:
    """Without signs of currency or percent, spaces between thousands, or an accountant's minus."""
    cells = cells.str.normalize("NFKC").str.replace_all("[−–]", "-").str.replace(r"^'", "")
    cells = cells.str.replace_all(rf"\s*{_CURRENCY}\s*|\s*%$", "")
    cells = cells.str.replace(r"^\(\s*([\d.,].*?)\s*%?\)$", "-$1").str.replace(
        r"^([\d.,]+)-$", "-$1"
    )
    grouped = cells.str.contains(r"^[-+]?\d{1,3}([\s'’_]\d{3})+([.,]\d*)?$")
    cells = cells.str.replace_all(r"[\s'’_]", "").zip_with(grouped, cells)
    units = cells.str.extract(r"^[-+\d.,]+\s+([^\d\s]\S{0,7})$").drop_nulls()
    if units.n_unique() == 1 and 2 * len(units) > cells.count():
        cells = cells.str.strip_suffix(units[0]).str.strip_chars()
    return cells


def decimal_marks(cells: pl.Series) -> set[str]:
    """The decimal marks that some `bare` cell can only be read with."""
    point, comma = (cells.str.contains(grammar) for grammar in _GRAMMARS.values())
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def parse(cells: pl.Series, mark: str) -> pl.Series:
    """Floats from `bare` cells, with null for whatever is not a number."""
    plain = cells.str.replace_all("," if mark == "." else ".", "", literal=True)
    numbers = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~cells.str.contains(_GRAMMARS[mark]).fill_null(False), None)


def missing_code(cells: pl.Series) -> float | None:
    """A repeated code such as -999 that lies far outside the other values, if there is one."""
    if cells.count() < 8:
        return None
    ends: Any = cells.to_frame("cell").select(low=pl.min("cell"), high=pl.max("cell")).row(0)
    for code in ends:
        if not _CODE.fullmatch(f"{code:.12g}") or (cells == code).sum() < 2:
            continue
        values = cells.to_numpy()
        others = values[(values != code) & ~np.isnan(values)]
        if len(np.unique(others[:10_000])) < 3:
            continue
        low, high = others.min(), others.max()
        gap = max(low - code, code - high)
        if gap > high - low or code < 0 <= low:
            return float(code)
    return None
