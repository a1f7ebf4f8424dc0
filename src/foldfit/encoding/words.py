"""A column of names or descriptions as words, and as the figures among them: 300.0HP, 3 bed.

Nothing here sees the target.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats, Indices
from foldfit.tables.numbers import UNITS

MOST_WORDS, MOST_WORDS_IN_A_CELL = 50_000, 256
FEW_LEVELS = 12  # which are a fixed list of choices, however they are worded
_MOST_FIGURES = 8
_LEAST_FIGURE_SHARE, _FEWEST_FIGURE_ROWS = 0.05, 10  # below these, the words say as much
_JUDGED_CELLS, _FEW_CELLS = 2000, 32
_LEAST_SHARING = 0.3  # of the different cells. Among states or countries, under 0.2 share a word.

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, where each character is a word
_SIGN, _LETTER = rf"[^\W_{_UNSPACED}]", r"[^\W\d_]"
_WORD = re.compile(rf"\d+(?:[.,]\d+)+{_SIGN}*|{_SIGN}+|[{_UNSPACED}]|^$")  # "" is a blank's word
_ALIKE = re.compile("[\t\n\r -~\u00a1-\u024f\u0390-\u045f\u2010-\u2027€]*")  # to Polars and `re`
_UNIT = rf'{_LETTER}+[23]?\b|["%]'
_PHRASE = re.compile(rf"\b\w*\d(?:[.,]\d+)*(?:[ -]?(?:{_UNIT}))?")  # that may be a figure
_FIGURE = re.compile(
    rf"(?:([1-9]\d{{0,2}}(?:,\d{{3}}){{1,3}}(?:\.\d+)?)|(\d{{1,12}}(?:[.,]\d+)?))"
    rf"(?:([ -]?)({_UNIT}))?(?: .*)?"
)
_YEAR, _YEARS = "year of", re.compile(r"19\d\d|20[0-4]\d")  # no unit has a space
_SAME_UNITS = {
    spelling: (unit, size)
    for unit, size, spellings in [
        ("l", 1, "liter liters litre litres"),
        ("l", 1e-2, "cl"),
        ("l", 1e-3, "ml"),
        ("kg", 1e-3, "gram grams"),
        ("gb", 1e3, "tb"),
        ("gb", 1e-3, "mb"),
        ("in", 1, 'inch inches "'),
        ("lb", 1, "lbs"),
        ("sqft", 1, "sq sqft"),
        ("bed", 1, "beds bedroom bedrooms"),
        ("bath", 1, "baths bathroom bathrooms"),
    ]
    for spelling in spellings.split()
}
_ORDINALS = ("st", "nd", "rd", "th")

_GIVEN = r"(?:\p{Lu}[\p{L}'’-]+)"
_FULL_NAME = (
    rf"^(?:\p{{L}}{{1,4}}\. )?{_GIVEN},?(?: \p{{Lu}}\.?)? {_GIVEN}(?:,? \p{{L}}{{1,2}}\.)?$"
)
_PEOPLE = re.compile(
    r"(?i)(customer|client|patient|employee|student|person|passenger|owner|seller|buyer|author"
    r"|contact|player|user|host|full|first|last|sur)[\W_]*(name)?"
)
_THINGS = re.compile(r"(?i)product|item|title|model|desc|text|dish|type|colou?r|job|car|vehicle")


def _figure(phrase: str) -> tuple[str, float, bool] | None:
    """Its unit and value, and whether that is surely a unit and not just the next word."""
    if not (match := _FIGURE.fullmatch(phrase)):
        return None
    grouped, plain, gap, unit = match.groups("")
    value = float(grouped.replace(",", "") or plain.replace(",", "."))
    sure = bool(unit) and (gap != " " or unit in _SAME_UNITS or bool(re.fullmatch(UNITS, unit)))
    if not sure and _YEARS.fullmatch(plain):
        return _YEAR, value, True
    unit, size = _SAME_UNITS.get(unit, (unit, 1))
    return (unit, value * size, sure) if unit and unit not in _ORDINALS else None


def _different(cells: pl.Series) -> tuple[pl.Series, Indices]:
    """Each different cell in lower case, and which of them each row has."""
    cells = cells.fill_null("")
    different = cells.unique()
    places = cells.replace_strict(different, np.arange(len(different)), return_dtype=pl.Int64)
    folded = different.str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    return folded, places.to_numpy().astype(np.intp)


def _matches(cells: pl.Series, pattern: re.Pattern[str]) -> pl.DataFrame:
    """The `cell` and each different `match` in it, in order."""
    lists = cells.str.extract_all(pattern.pattern).list.unique(maintain_order=True)
    found = lists.to_frame("match").with_row_index("cell")
    return found.filter(pl.col("match").list.len() > 0).explode("match")


def _figures(cells: pl.Series) -> pl.DataFrame:
    """With the `rank` of each among its cell's figures of that unit, from the largest."""
    found = _matches(cells, _PHRASE)
    parsed = [(own, *parts) for own in found["match"].unique() if (parts := _figure(own))]
    kinds = {"match": pl.String, "unit": pl.String, "value": pl.Float64, "sure": pl.Boolean}
    found = found.join(pl.DataFrame(parsed, pl.Schema(kinds), orient="row"), "match")
    found = found.group_by("cell", "unit", "value").agg(pl.col("sure").any())
    found = found.sort("cell", "unit", "value", descending=True)
    place = pl.int_range(pl.len())
    start = pl.when(pl.struct("cell", "unit").is_first_distinct()).then(place).forward_fill()
    return found.with_columns(rank=place - start)


@dataclass(frozen=True)
class Figure:
    unit: str
    rank: int  # 0 for a cell's largest of this unit, and 1 for the next: 512GB and 8GB
    low: float
    high: float
    incomplete: bool

    @property
    def limits(self) -> tuple[float, float]:
        """A new one is held within these, since a pattern can mistake a code for a figure."""
        return self.low - (self.high - self.low) / 10, self.high + (self.high - self.low) / 10

    @property
    def name(self) -> str:
        return ("year" if self.unit == _YEAR else f"in {self.unit}") + ", the lesser" * self.rank


def _common_figures(cells: pl.Series, counts: Indices) -> Iterator[Figure]:
    """`counts` are the rows that have each cell."""
    found, value = _figures(cells).filter(pl.col("rank") < 2), pl.col("value")
    found = found.with_columns(rows=counts[found["cell"].to_numpy()])
    units = found.group_by("unit", "rank").agg(
        pl.col("rows").sum(),
        pl.col("sure").mean(),
        values=value.n_unique(),
        low=value.min(),
        high=value.max(),
    )
    fewest = max(_LEAST_FIGURE_SHARE * counts.sum(), _FEWEST_FIGURE_ROWS)
    # The counts of "3 bed" recur, and the house numbers of "120 Main Street" do not.
    counted = (5 * pl.col("values") <= pl.col("rows")) & (pl.col("values") <= 30)
    units = units.filter(pl.col("rows") >= fewest, pl.col("values") > 2)
    houses = found.filter(~pl.col("sure"), value >= 100)["rows"].sum()  # of which some are 19xx
    units = units.filter((pl.col("sure") > 0.5) | counted)
    units = units.filter((pl.col("unit") != _YEAR) | (pl.col("rows") > houses))
    for own in units.sort(-pl.col("rows"), "unit", "rank").head(_MOST_FIGURES).to_dicts():
        yield Figure(own["unit"], own["rank"], own["low"], own["high"], own["rows"] < counts.sum())


@dataclass(frozen=True)
class Text:
    """A cell becomes its figures, and then the codes of its first known words, padded with -1."""

    figures: list[Figure]
    words: list[str]  # those of at least two rows, the commonest first
    width: int  # codes

    @staticmethod
    def learn(cells: pl.Series) -> "Text":
        different, places = _different(cells)
        counts, found = np.bincount(places), _matches(different, _WORD)
        found = found.with_columns(rows=counts[found["cell"].to_numpy()])
        rows = pl.col("rows")
        common = found.group_by("match").agg(rows.sum()).filter(rows > 1, rows < len(cells))
        words = common.sort(-rows, "match").head(MOST_WORDS)["match"]
        known = found.filter(pl.col("match").is_in(words.implode()), pl.col("match") != "")
        lengths = known["cell"].value_counts()["count"].to_numpy() if len(known) else np.zeros(1)
        # With room for a new cell that is a little longer, but not for one far longer than most.
        width = min(lengths.max() + 2, 3 * lengths.mean() + 4, MOST_WORDS_IN_A_CELL)
        return Text(list(_common_figures(different, counts)), words.to_list(), int(width))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.words)}

    @cached_property
    def _vocabulary(self) -> pl.DataFrame:
        return pl.Series("match", self.words, pl.String).to_frame().with_row_index("code")

    def encode(self, cells: pl.Series) -> Floats:
        if 0 < len(cells) <= _FEW_CELLS:
            return np.array([self.encode_one(cell or "") for cell in cells])
        return self.encode_many(cells)

    def encode_many(self, cells: pl.Series) -> Floats:
        different, places = _different(cells)
        out = np.full((len(different), len(self.figures) + self.width), -1.0)
        values, codes = np.hsplit(out, [len(self.figures)])
        if self.figures:
            values[:], found = np.nan, _figures(different)
            for column, figure in zip(values.T, self.figures, strict=True):
                own = found.filter(unit=figure.unit, rank=figure.rank)
                column[own["cell"].to_numpy()] = own["value"].clip(*figure.limits)
        known = _matches(different, _WORD).join(self._vocabulary, "match", maintain_order="left")
        cell, code = known.select("cell", "code").to_numpy().T
        lengths = np.bincount(cell)
        rank = np.arange(len(cell)) - (lengths.cumsum() - lengths)[cell]
        kept = rank < self.width
        codes[cell[kept], rank[kept]] = code[kept]
        return out[places]

    def encode_one(self, cell: str) -> list[float]:
        """The same, without the millisecond that Polars takes to start."""
        if not _ALIKE.fullmatch(folded := unicodedata.normalize("NFKC", cell).lower()):
            return list(self.encode_many(pl.Series([cell]))[0])
        cell, values = folded.strip(), list[float]()
        found = {own[:2] for own in map(_figure, _PHRASE.findall(cell) * bool(self.figures)) if own}
        for figure in self.figures:
            own = sorted((value for unit, value in found if unit == figure.unit), reverse=True)
            has, (low, high) = len(own) > figure.rank, figure.limits
            values.append(min(max(own[figure.rank], low), high) if has else np.nan)
        codes = [self._codes[w] for w in dict.fromkeys(_WORD.findall(cell)) if w in self._codes]
        return [*values, *codes[: self.width], *[-1.0] * (self.width - len(codes))]


def _names_people(name: str, cells: pl.Series) -> bool:
    """Red Shirt is spelled like Ann Smith, so the column's own name has a say."""
    if _PEOPLE.fullmatch(name):
        return True
    return not _THINGS.search(name) and cells.str.contains(_FULL_NAME).sum() > 0.8 * len(cells)


def is_text(name: str, cells: pl.Series) -> bool:
    """Whether different cells are phrases that have words or units in common.

    Keys, e-mail addresses and paths are not phrases, and "item 17" shares only what all do.
    """
    different = cells.drop_nulls().unique()
    judged = different.gather(different.hash().arg_sort().head(_JUDGED_CELLS))
    phrases = judged.filter(judged.str.contains(r"\w\W*[\s|,;]\W*\w")).str.to_lowercase()
    least = _LEAST_SHARING * len(judged)
    if len(judged) <= FEW_LEVELS or len(phrases) < least or _names_people(name, judged):
        return False
    words = _matches(phrases, _WORD)
    shared = words.filter(
        pl.col("match").str.contains(rf"^{_LETTER}{{2,}}$"),
        pl.len().over("match").is_between(2, len(phrases) - 1),
    )
    units = _figures(phrases).filter(
        "sure", pl.col("unit") != _YEAR, pl.len().over("unit") >= least
    )
    return max(shared["cell"].n_unique(), units["cell"].n_unique()) >= least
