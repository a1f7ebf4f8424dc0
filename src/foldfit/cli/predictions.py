"""Predictions as CSV that is safe to open in a spreadsheet."""

import io
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import polars as pl

from foldfit.blocks.atomic import replacing
from foldfit.errors import warn
from foldfit.tables.dates import spell_durations

_FORMULA, _NUMBER = r"^\s*[=+\-@\t\r]", r"^\s*[-+]?[\d.,\s]*([eE][-+]?\d+)?%?$"


def _as_text(cells: pl.Series, *, on_terminal: bool) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    cells = ("'" + cells).zip_with(risky.fill_null(False), cells).alias(cells.name)
    return cells.str.replace_all(r"[\p{Cc}&&[^\n\t]]", "\ufffd") if on_terminal else cells


def _writable(cells: pl.Series) -> pl.Series:
    """CSV has no durations, lists or bytes."""
    if cells.dtype == pl.Duration:
        return spell_durations(cells)
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        return pl.Series(
            cells.name, [c if c is None else str(c) for c in cells.to_list()], pl.String
        )
    return cells


def write_predictions(batches: Iterable[pl.DataFrame], out: Path | None) -> None:
    if out and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json", ".gz"):
        warn(f"Predictions are always plain CSV, so other programs may not open {out}.")
    on_terminal = out is None and sys.stdout.isatty()
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as file:
        for number, batch in enumerate(batches):
            batch = pl.DataFrame(map(_writable, batch))
            text = batch.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
            batch = batch.with_columns(_as_text(cells, on_terminal=on_terminal) for cells in text)
            batch.columns = _as_text(pl.Series(batch.columns), on_terminal=on_terminal).to_list()
            batch.write_csv(written := io.BytesIO(), include_header=number == 0)
            file.write(written.getbuffer())
        file.flush()
