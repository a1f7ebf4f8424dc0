"""Users' data frames and arrays as Polars frames, by way of Arrow."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from foldfit.errors import InputError
from foldfit.tables.header import column_names
from foldfit.tables.numbers import spell_exactly
from foldfit.tables.options import check_width
from foldfit.tables.table import Header, Table, fold_name

_STORED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_WEEKDAYS, _MONTHS = (
    "SUN MON TUE WED THU FRI SAT",
    "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC",
)
_PERIODS = {"Y": "Y", "A": "Y", "Q": "3M", "M": "M", "W": "W", "D": "D", "H": "h", "MIN": "m"}


def _as_text(values: Any, blank: Any) -> pl.Series:
    """Whatever Arrow has no one type for. It is then typed as a file's cells are."""
    kept = [None if gone else value for value, gone in zip(values, blank, strict=True)]
    floats = pl.Series([v if isinstance(v, float) else None for v in kept], dtype=pl.Float64)
    text = pl.Series([None if value is None else str(value) for value in kept], dtype=pl.String)
    return spell_exactly(floats).fill_null(text)


def _from_pandas(column: Any) -> pl.Series:
    import pandas as pd
    import pyarrow as pa

    if column.dtype.name == "category":  # Polars would keep only those of text as labels
        names = [*map(str, column.cat.categories)]
        ordered = column.cat.ordered and len(set(names)) == len(names)
        levels = pl.Series([*names, None], dtype=pl.Enum(names) if ordered else pl.Categorical)
        return levels.gather(column.cat.codes.to_numpy())
    if column.dtype == np.float64:  # Arrow would copy it, only to look for NaN
        values = column.to_numpy()
        return pl.Series(values, nan_to_null=bool(np.isnan(values.min(initial=0))))
    with suppress(pa.ArrowException, OverflowError, pl.exceptions.PolarsError):
        if not pd.api.types.infer_dtype(column).startswith(("mixed", "interval")):
            return pl.Series(pa.array(column))  # which would take a number among dates for a date
    return _as_text(column, column.isna())


def _from_array(values: Any) -> pl.Series:
    if values.dtype.kind == "O":
        return _as_text(values, [value is None for value in values])
    usual = {"f": np.float64, "M": "datetime64[us]", "m": "timedelta64[us]"}
    return pl.Series(values.astype(usual.get(values.dtype.kind, values.dtype), copy=False))


def _from_cells(cells: list[Any]) -> pl.Series:
    # NaN and NaT alone differ from themselves, and pandas' NA cannot say.
    blank = [cell is None or str(cell == cell) in ("False", "<NA>") for cell in cells]
    kept = [None if gone else cell for cell, gone in zip(cells, blank, strict=True)]
    if len({type(cell) for cell in kept if cell is not None}) == 1:
        with suppress(TypeError, OverflowError, pl.exceptions.PolarsError):
            if (typed := pl.Series(kept)).dtype != pl.Object:
                return typed
    return _as_text(kept, blank)


def _unwrapped(cells: pl.Series) -> pl.Series:
    """Arrow holds pandas' periods as counts since 1970. Each is read as its start."""
    if not isinstance(kind := cells.dtype, pl.Extension):
        return cells
    cells = cells.ext.storage()
    if kind.ext_name() != "pandas.period":
        return cells
    step, _, end = json.loads(kind.ext_metadata() or "")["freq"].upper().partition("-")
    starts = cells.fill_null(0).to_numpy().astype(f"datetime64[{_PERIODS.get(step, 's')}]")
    if end:  # the day that a week ends on, or the month that a year does
        ends, unit, first = (_WEEKDAYS, "D", -10) if step == "W" else (_MONTHS, "M", -11)
        starts = starts + np.array(first + ends.index(end) // 4, f"timedelta64[{unit}]")
    return pl.Series(starts.astype("datetime64[us]")).set(cells.is_null(), None)


def is_record(data: Any) -> bool:
    """Whether it is one row. A dict is a frame instead if every value is a column."""
    if hasattr(data, "iloc"):
        return bool(data.ndim == 1)
    cells = data.values() if isinstance(data, Mapping) else ()
    return any(isinstance(cell, str | Mapping) or not hasattr(cell, "__len__") for cell in cells)


def _from_records(rows: list[Any]) -> tuple[list[Any], list[pl.Series]]:
    """Keys that differ only in case or spacing are one column, unless some row has both."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    folded = {key: fold_name(str(key)) for key in keys}
    if len(set(folded.values())) < len(keys):
        firsts = {own: key for key, own in reversed(folded.items())}
        renamed = [{firsts[folded[key]]: cell for key, cell in row.items()} for row in rows]
        if list(map(len, renamed)) == list(map(len, rows)):
            rows, keys = renamed, [key for key in keys if firsts[folded[key]] == key]
    return keys, [_from_cells([row.get(key) for row in rows]) for key in keys]


def as_polars(data: Any) -> pl.DataFrame:
    data = data.collect() if isinstance(data, pl.LazyFrame) else data
    data = [dict(data)] if is_record(data) else data
    try:
        if hasattr(data, "iloc") and hasattr(data, "columns"):
            labels, columns = data.columns, [_from_pandas(column) for _, column in data.items()]
        elif isinstance(data, np.ndarray) and data.ndim == 2:
            labels, columns = [""] * data.shape[1], [_from_array(column) for column in data.T]
        elif isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
            labels, columns = _from_records(data)
        elif isinstance(data, pl.DataFrame | Mapping | list) or hasattr(data, "__arrow_c_stream__"):
            frame = pl.DataFrame(data, strict=False, infer_schema_length=None)
            labels, columns = frame.columns, frame.get_columns()
        else:
            raise InputError(
                f"data must be a path, or a pandas, Polars, PyArrow or Dask frame, not a "
                f"{type(data).__name__}."
            )
    except (TypeError, UnicodeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"The data cannot be read as a table: {error}") from None
    names = column_names([str(label) for label in labels], len(columns))
    return pl.DataFrame(dict(zip(names, map(_unwrapped, columns), strict=True)))


def read_frame(
    data: Any, source: str, needed: Collection[str] = (), *, sparse: bool = False
) -> Table:
    """A stored index is no column, unless it is `needed` by name."""
    cells = as_polars(data)
    check_width(cells.width, source)
    indexes = [
        name for name in cells.columns if _STORED_INDEX.fullmatch(name) and name not in needed
    ]
    cells, facts = cells.drop(indexes), ("a frame's stored index is left out",) * bool(indexes)
    named, sparse = not isinstance(data, np.ndarray), sparse or isinstance(data, list)
    sparse = sparse or is_record(data)
    orders = {
        name: kind.categories.to_list()
        for name, kind in cells.schema.items()
        if isinstance(kind, pl.Enum)
    }
    header = Header(cells.columns, source, named, sparse=sparse, facts=facts, orders=orders)
    return Table(cells, header)
