"""Numbers as people write them: 1.234,50 €, (1,200), 12%, 1 000."""

import polars as pl

_CURRENCY = r"(?:[A-Z]{1,2}\$|\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł))"
_SIGNS = {"USD": "$", "CAD": "$", "AUD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_EXPONENT = r"([eE][-+]?\d+)?$"
_GRAMMARS = {
    ".": r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)" + _EXPONENT,
    ",": r"^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)" + _EXPONENT,
}


def currencies(cells: pl.Series) -> list[str]:
    """Each by its sign, where it has one."""
    found = cells.str.extract(f"({_CURRENCY})").drop_nulls().unique()
    return sorted({_SIGNS.get(name, "$" if "$" in name else name.rstrip(".")) for name in found})


def same_unit(one: str, other: str) -> bool:
    """Whatever their case and number, except that mW is not MW."""
    if (
        len(one) == 2
        and one[1:] == other[1:] != one[1:].lower()
        and {one[0], other[0]} == set("mM")
    ):
        return False
    first, second = (name.rstrip("s.") if len(name) > 2 else name for name in (one, other))
    return first.casefold() == second.casefold()


def unit(cells: pl.Series) -> str:
    """The one unit or percent sign that most cells end in, if there is one."""
    units = cells.str.extract(r"^[-+−(\d.,\s]*\d(\s+[^\d\s]\S{0,7}|%)\)?$").drop_nulls()
    units = units.str.strip_chars()
    return str(units[0]) if units.n_unique() == 1 and 2 * len(units) > cells.count() else ""


def bare(cells: pl.Series) -> pl.Series:
    """Without signs of currency or percent, spaces between thousands, or an accountant's minus."""
    cells = cells.str.normalize("NFKC").str.replace_all("[−–]", "-").str.replace(r"^'", "")
    cells = cells.str.replace(rf"^({_CURRENCY}\s*-|-\s*{_CURRENCY})$", "0")  # an accountant's zero
    cells = cells.str.replace_all(rf"\s*{_CURRENCY}\s*|\s*%$", "").str.replace(r"(\d)[.,]-$", "$1")
    cells = cells.str.replace(r"^\(\s*([\d.,].*?)\s*%?\)$", "-$1").str.replace(
        r"^([\d.,]+)-$", "-$1"
    )
    grouped = cells.str.contains(r"^[-+]?\d{1,3}([\s'’_]\d{3})+([.,]\d*)?$")
    cells = cells.str.replace_all(r"[\s'’_]", "").zip_with(grouped, cells)
    if suffix := unit(cells):
        cells = cells.str.strip_suffix(suffix).str.strip_chars()
    return cells


def decimal_marks(cells: pl.Series) -> set[str]:
    """The decimal marks that some `bare` cell can only be read with."""
    point, comma = (cells.str.contains(grammar) for grammar in _GRAMMARS.values())
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def parse_plain(cells: pl.Series, mark: str) -> pl.Series:
    """Quickly, and with null for any cell that has more than digits and this decimal mark."""
    cell = pl.col("cell")
    if mark == ",":
        pointless = pl.when(~cell.str.contains(".", literal=True))
        cell = pointless.then(cell.str.replace(",", ".", literal=True))
    return cells.to_frame("cell").select(cell.cast(pl.Float64, strict=False)).to_series()


def parse(cells: pl.Series, mark: str) -> pl.Series:
    """Floats from `bare` cells, with null for whatever is not a number."""
    plain = cells.str.replace_all("," if mark == "." else ".", "", literal=True)
    numbers = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~cells.str.contains(_GRAMMARS[mark]).fill_null(False), None)
