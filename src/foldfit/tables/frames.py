"""Users' data frames and arrays as Polars frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from foldfit.errors import InputError
from foldfit.tables.header import column_names


def _from_objects(values: Any, blank: Any) -> pl.Series:
    """Mixed Python objects as text, which is then typed as a file's cells are."""
    return pl.Series(
        [None if gone else str(v) for v, gone in zip(values, blank, strict=True)], dtype=pl.String
    )


def _from_pandas(column: Any) -> pl.Series:
    """Polars' own conversion needs PyArrow, and fails on mixed objects."""
    kind = column.dtype.kind
    if kind == "M":
        naive = column.dt.tz_convert(None) if column.dt.tz else column
        return pl.Series(naive.to_numpy("datetime64[us]"))
    if kind == "m":
        return pl.Series(column.dt.total_seconds().to_numpy())
    if kind in "iub" and not column.hasnans:
        return pl.Series(np.asarray(column))
    if kind in "iuf":
        return pl.Series(column.to_numpy(np.float64, na_value=np.nan), nan_to_null=True)
    codes, levels = column.factorize()
    spelled = _from_objects([*levels, None], [False] * len(levels) + [True]).gather(codes)
    return spelled.cast(pl.Categorical) if column.dtype.name == "category" else spelled


def _from_array(values: Any) -> pl.Series:
    if values.dtype.kind == "O":
        return _from_objects(values, [value is None for value in values])
    usual = {"f": np.float64, "M": "datetime64[us]", "m": "timedelta64[us]"}
    return pl.Series(values.astype(usual.get(values.dtype.kind, values.dtype), copy=False))


def as_polars(data: Any) -> pl.DataFrame:
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    try:
        if hasattr(data, "iloc") and hasattr(data, "columns"):
            labels, columns = data.columns, [_from_pandas(column) for _, column in data.items()]
        elif isinstance(data, np.ndarray) and data.ndim == 2:
            labels, columns = [""] * data.shape[1], [_from_array(column) for column in data.T]
        elif isinstance(data, pl.DataFrame | Mapping | list) or hasattr(data, "__arrow_c_stream__"):
            frame = (
                data
                if isinstance(data, pl.DataFrame)
                else pl.DataFrame(data, strict=False, infer_schema_length=None)
            )
            labels, columns = frame.columns, frame.get_columns()
        else:
            raise InputError(
                f"data must be a path, or a pandas, Polars, PyArrow or Dask frame, not a "
                f"{type(data).__name__}."
            )
    except (TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"The data cannot be read as a table: {error}") from None
    names = column_names([str(label) for label in labels], len(columns))
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
