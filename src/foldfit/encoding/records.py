"""Plain rows as the schema's matrix, without the milliseconds that reading a table costs.

It only takes cells that leave the reader nothing to decide and nothing to warn of: a number in its
usual range, a level as training spelled it, a phrase with a known word. Any other cell sends all
the rows to the reader.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats
from foldfit.encoding.codes import CODES
from foldfit.encoding.levels import BLANK_LEVEL, level_keys
from foldfit.encoding.schema import DAY, Column, Schema
from foldfit.encoding.spelling import Spelling

_MOST_ROWS, _MOST_IN_COLUMNS = 64, 10_000  # beyond which the reader's own cost is spread thin
_NUMBERS = frozenset([float, int, np.float64, np.int64, np.int32])
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
_WHOLE = re.compile(r"0|-?[1-9]\d{0,14}")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)

Convert = Callable[[Any], float]  # raises LookupError for a cell that is not plain


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell)


def _level(column: Column, figures: bool) -> Convert:
    codes: dict[Any, float] = {level: code for code, level in enumerate(column.levels)}
    blank = codes.pop(BLANK_LEVEL, None)
    whole = {int(level): code for level, code in codes.items() if _WHOLE.fullmatch(level)}
    truths = {level.lower() == "true": code for level, code in codes.items()}
    if sorted(map(str.lower, codes)) != ["false", "true"]:
        truths = {}

    def convert(cell: Any) -> float:
        if type(cell) is str:
            return codes[cell.strip(" ")]
        if blank is not None and _is_blank(cell):
            return blank
        if type(cell) in _NUMBERS and figures:
            return whole[cell]
        return truths[cell if type(cell) is bool else None]

    return convert


def _phrase(column: Column, missing: list[str], level: Convert) -> Convert:
    """A text's level, or -1 for a cell that could match none."""
    keys = {*level_keys(pl.Series([*column.levels, *missing], dtype=pl.String))}

    def convert(cell: Any) -> float:
        if type(cell) is not str:
            if not (_is_blank(cell) and column.blank_share):
                raise LookupError
            return level(cell) if column.levels else -1
        with suppress(LookupError):
            return level(cell)
        words = unicodedata.normalize("NFKC", cell).lower().split()
        # One word, or none with a letter, may be a spelling of a missing cell.
        if len(words) < 2 or " ".join(words) in keys or not any(map(str.isalpha, cell)):
            raise LookupError
        return -1

    return convert


def _amount(column: Column, spelling: Spelling, figures: bool) -> Convert:
    """A number, or a date in days."""
    low, high = column.usual_range
    bare = "number" in spelling.forms and "" in spelling.units[0] and column.kind == "number"
    codes = {*spelling.codes, *(code for code in CODES if not column.low <= code <= column.high)}
    labels = set(column.recurring.tolist()) if column.labelled else None

    def convert(cell: Any) -> float:
        if labels and type(cell) in _NUMBERS and cell == cell and cell not in labels:
            raise LookupError
        if (
            bare
            and figures
            and type(cell) in _NUMBERS
            and low <= cell <= high
            and cell not in codes
        ):
            return float(cell)
        if column.blank_share and _is_blank(cell):
            return np.nan
        if type(cell) is bool and "truth" in spelling.forms and low <= cell <= high:
            return float(cell)
        if column.kind == "date" and figures and low <= (days := _days(cell)) <= high:
            return days
        raise LookupError

    return convert


def _days(cell: Any) -> float:
    if type(cell) is date or (type(cell) is str and _ISO.fullmatch(cell)):
        cell = datetime.fromisoformat(str(cell))
    if not isinstance(cell, datetime) or cell.tzinfo or cell != cell:
        raise LookupError
    return (cell - _EPOCH) // _MICROSECOND / DAY


def _rows(data: Any) -> Sequence[Mapping[str, Any]] | None:
    if isinstance(data, dict):
        return [data]
    if isinstance(data, list) and len(data) <= _MOST_ROWS:
        return data if all(isinstance(row, dict) for row in data) else None
    if isinstance(data, pl.DataFrame) and len(data) <= _MOST_ROWS:
        return data.to_dicts()
    if type(data).__module__.startswith("pandas") and data.ndim == 2 and len(data) <= _MOST_ROWS:
        names = data.columns.tolist()
        if len(set(names)) == len(names):
            return [dict(zip(names, row, strict=True)) for row in data.to_numpy(object).tolist()]
    return None


def _columns(data: Any) -> Mapping[str, Any] | None:
    """Of a frame of more than a few rows."""
    is_pandas = type(data).__module__.startswith("pandas") and data.ndim == 2
    if not (is_pandas or isinstance(data, pl.DataFrame)):
        return None
    names = list(data.columns)
    suits = _MOST_ROWS < len(data) <= _MOST_IN_COLUMNS and len(set(names)) == len(names)
    return dict(zip(names, (data[name] for name in names), strict=True)) if suits else None


def _converted(cells: Any, column: Column, spelling: Spelling, convert: Convert) -> Floats:
    """Numbers are plain if their ends are, and any blank or missing code among them."""
    if column.kind == "number" and str(cells.dtype).lower() in ("float64", "int64"):
        if any(spelling.units[0]):  # so many bare numbers may show shares in place of percentages
            raise LookupError
        values = np.asarray(cells.to_numpy(), np.float64)
        known = values[~np.isnan(values)]
        coded = known[np.isin(known, [*CODES, *spelling.codes])]
        ends = [known.min(), known.max()] if len(known) else []
        telling = values if column.labelled else [*ends, *coded, values.max()]
        for cell in np.unique(telling).tolist():
            convert(cell)
        return values
    listed = cells.to_list()
    if not {*map(type, listed)} <= {str, type(None)}:  # or True would pass for 1
        return np.array([*map(convert, listed)])
    codes = {cell: convert(cell) for cell in set(listed)}
    return np.fromiter(map(codes.__getitem__, listed), np.float64, len(listed))


class Records:
    def __init__(self, schema: Schema) -> None:
        self._schema, self._converters = schema, dict[str, Convert]()
        figures = not re.search(r"\d", "".join(schema.missing))  # whether none means missing
        # A column with marks or several units gives columns that have no spelling of their own.
        if all(column.name in schema.spellings for column in schema.columns):
            for column in schema.columns:
                spelling = schema.spellings[column.name]
                self._converters[column.name] = (
                    _level(column, figures)
                    if column.kind == "category"
                    else _amount(column, spelling, figures)
                )
            for column, _ in schema.texts:
                level = self._converters[column.name]
                self._converters[column.name] = _phrase(column, schema.missing, level)
        places = {column.name: place for place, column in enumerate(schema.columns)}
        self._owners = np.array([places[owner.name] for owner in schema.owners])
        self._seasonal = [column for column in schema.columns if column.unseen]
        self._often_blank = [column for column in schema.columns if column.blank_share]

    def _cells(self, data: Any) -> tuple[Floats, Sequence[Mapping[str, Any]]] | None:
        """Rows x columns, with the rows themselves if they are few."""
        schema, converters = self._schema, self._converters
        if rows := _rows(data):
            values = [[convert(row[name]) for name, convert in converters.items()] for row in rows]
            return np.array(values, np.float64), rows
        if schema.texts or not (columns := _columns(data)):
            return None
        found = [
            _converted(columns[own.name], own, schema.spellings[own.name], converters[own.name])
            for own in schema.columns
        ]
        return np.transpose(found), []

    def blanks(self, x: Floats) -> dict[str, int]:
        """How many cells of each column were, unless it is a text that has no levels."""
        counts = dict.fromkeys(self._converters, 0)
        for column in self._often_blank:
            values = x[:, self._schema.slot_of[column.name]]
            code = column.levels.index(BLANK_LEVEL) if BLANK_LEVEL in column.levels else np.nan
            counts[column.name] = int(np.count_nonzero(np.isnan(values) | (values == code)))
        return counts

    def matrix(self, data: Any) -> Floats | None:
        if isinstance(data, list) and not data:
            return np.empty((0, len(self._owners)))
        try:
            if not self._converters or not (found := self._cells(data)):
                return None
        except (LookupError, ValueError, TypeError):
            return None
        x, rows = found[0].take(self._owners, axis=1), found[1]
        blanks = {} if rows else self.blanks(x)
        for column in self._often_blank:
            count = blanks.get(column.name) or sum(_is_blank(row[column.name]) for row in rows)
            if count == len(x) and column.is_odd_if_blank(count):
                return None
        for slot, derive in self._schema.derived.items():
            x[:, slot] = derive(x[:, slot])
        for column, text in self._schema.texts:
            cells = ("" if _is_blank(row[column.name]) else row[column.name] for row in rows)
            x[:, self._schema.text_slots(column)] = list(map(text.encode_one, cells))
            if self._schema.is_unseen(column, x).any():
                return None
        if timeline := self._schema.timeline:
            if timeline.keys and (timeline.is_new(x) | timeline.has_stopped(x)).any():
                return None
            if len(timeline.slots) > 1 and timeline.is_too_far(x).any():
                return None
        if (self._schema.texts or self._schema.exposure) and self._schema.extrapolated(x).any():
            return None
        for column in self._seasonal:
            if column.is_out_of_season(x[:, self._schema.slot_of[column.name]]).any():
                return None
        return x
