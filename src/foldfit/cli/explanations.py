"""Explanations: a table with bars for a few rows on a terminal, and otherwise CSV."""

import math
import shutil
import sys
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import typer

from foldfit.cli import display
from foldfit.cli.predictions import write_predictions
from foldfit.encoding.levels import BLANK_LEVEL
from foldfit.serving.explaining import Explained

MOST_ON_A_TERMINAL = 10  # rows
_SHOWN_COLUMNS, _LONGEST_CELL, _LONGEST_BAR = 12, 24, 30


def _as_csv(batch: Explained, count: int) -> pl.DataFrame:
    """One line for each row, so that it can stand beside the table."""
    frame = batch.side_by_side()
    if batch.similar is None:
        return frame
    ranked = batch.similar.with_columns(rank=pl.int_range(pl.len()).over("row"))
    rows, columns = pl.DataFrame({"row": range(len(frame))}, {"row": pl.Int64}), frame.get_columns()
    for rank in range(count):
        own = rows.join(ranked.filter(rank=rank), "row", "left", maintain_order="left")
        for fact in batch.similar.columns[1:]:
            name = f"similar_{rank + 1}_{fact}"
            columns.append(own[fact].alias(name + " (added)" * (name in frame.columns)))
    return pl.DataFrame(columns)


def _written(cell: Any) -> str:
    if cell is None:
        return BLANK_LEVEL
    text = f"{cell:.10g}" if isinstance(cell, float) else " ".join(str(cell).split())
    text = text.removesuffix(" 00:00:00") if isinstance(cell, datetime) else text
    half = _LONGEST_CELL // 2
    return text if len(text) <= _LONGEST_CELL else f"{text[:half]}…{text[1 - half :]}"


def _bars(values: list[float], room: int) -> list[str]:
    """Losses go left of an axis, and gains right."""
    below, above = max(0, -min(values)), max(0, *values)
    unit = (below + above) / room or 1
    lengths = [round(value / unit) for value in values]
    return [("█" * -n).rjust(round(below / unit)) + "│" + "█" * n for n in lengths]


def _show_contributions(row: dict[str, float], cells: dict[str, Any]) -> None:
    baseline, prediction = row.pop("baseline"), row.pop("prediction")
    if not math.isfinite(prediction):
        return display.wrapped("The formula is undefined for this row.")
    ranked = sorted(row.items(), key=lambda pair: -abs(pair[1]))
    lines = [
        (_written(name), _written(cells.get(name.removesuffix(" (column)"))), value)
        for name, value in ranked
    ]
    if len(rest := lines[_SHOWN_COLUMNS - 1 :]) > 1:
        lines[_SHOWN_COLUMNS - 1 :] = [(f"{len(rest)} others", "", sum(own[2] for own in rest))]
    values = [value for *_, value in lines] or [0.0]
    digits = max(3 - math.floor(math.log10(max(map(abs, values)) or abs(baseline) or 1)), 0)
    table = [
        ["baseline", "", f"{baseline:,.{digits}f}"],
        *([name, cell, f"{value:+z,.{digits}f}" if value else "0"] for name, cell, value in lines),
        ["prediction", "", f"{prediction:,.{digits}f}"],
    ]
    used = sum(max(map(len, column)) + 2 for column in zip(*table, strict=True)) + 4
    room = min(max(shutil.get_terminal_size().columns - used, 4), _LONGEST_BAR)
    bars = ["", *_bars(values, room)[: len(lines)], ""]
    return display.table([[*line, bar] for line, bar in zip(table, bars, strict=True)], (2,))


def _show(batch: Explained, target: str) -> None:
    assert batch.contributions is not None
    for number, row in enumerate(batch.contributions.iter_rows(named=True)):
        kept = ", ".join(f"{own.name} {_written(own[number])}" for own in batch.kept)
        display.heading(f"Row {number}{f' ({kept})' * bool(kept)}: what moves {target}")
        _show_contributions(row, batch.cells.row(number, named=True) if len(row) > 2 else {})
        if batch.similar is not None:
            found = batch.similar.filter(row=number).drop("row")
            heads = ["similar training row", "distance", target, *found.columns[3:]]
            lines = [
                [str(place), f"{distance:,.3f}", *(f"{own:,.10g}" for own in amounts)]
                for place, distance, *amounts in found.rows()
            ]
            typer.echo()
            if lines:
                display.table([heads, *lines], range(len(heads)))
            else:
                display.wrapped("No training row is of this series.")
        typer.echo()
    typer.echo("The baseline is the mean prediction for typical rows. Rows count from 0.")


def write_explanations(
    batches: Iterator[Explained], out: Path | None, target: str, similar: int
) -> None:
    ahead = []
    if out is None and sys.stdout.isatty():
        for batch in batches:
            ahead.append(batch)
            if sum(own.cells.height for own in ahead) > MOST_ON_A_TERMINAL:
                break
        else:
            if len(ahead) == 1 and ahead[0].cells.height:
                return _show(ahead[0], target)
    return write_predictions((_as_csv(own, similar) for own in chain(ahead, batches)), out)
