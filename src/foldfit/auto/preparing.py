"""A table made ready for training: its schema, its rows, and all that was noticed on the way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldfit.auto import checks
from foldfit.auto.dataset import (
    Dataset,
    content_hashes,
    has_target,
    identity_columns,
    labelled_rows,
    position_hashes,
    read_labelled,
    replicates_by_chance,
)
from foldfit.auto.deciding import Census, Decision, decide
from foldfit.auto.options import Options
from foldfit.auto.roles import Roles
from foldfit.auto.schema import Schema, as_numbers
from foldfit.errors import InputError
from foldfit.tables.codes import Codes, count_codes, find_codes
from foldfit.tables.columns import typed_column
from foldfit.tables.remarks import Remarks
from foldfit.tables.sources import Source
from foldfit.tables.table import Table

FEWEST_ROWS = 5


@dataclass
class Prepared:
    schema: Schema
    data: Dataset
    summary: dict[str, Any]  # its first entries, with `notes` and `warnings` so far


def check_enough(usable: int, read: int, source: str, target: str) -> None:
    if usable < FEWEST_ROWS:
        raise InputError(
            f"{source} has too few rows: {usable} of {read:,} have a value of {target!r}, and at "
            f"least {FEWEST_ROWS} are needed to fit and test a model (n_samples={usable})."
        )


def prepare(
    typed: pl.DataFrame,
    decision: Decision,
    data: Dataset,
    remarks: Remarks,
    census: Census | None = None,
) -> Prepared:
    """With a `census`, the rows are a sample of the table."""
    schema, target = decision.schema, decision.schema.target.name
    if len(data.without_copies) < FEWEST_ROWS:
        raise InputError(
            f"There are too few rows: only {len(data.without_copies)} differ from each other and "
            f"have a positive weight, and at least {FEWEST_ROWS} are needed."
        )
    if data.y.min() == data.y.max():
        raise InputError(f"The target {target!r} is constant, so there is nothing to predict.")
    y = as_numbers(typed[target], schema.target.missing_codes)
    blank, notes = np.isnan(y), remarks.notes() + remarks.facts
    read, used = (census.rows_read, census.rows) if census else (len(y), int((~blank).sum()))
    if read > used:
        notes.append(f"rows without a target, left out: {read - used:,}")
    if not census and used > len(data):
        notes.append(f"rows of weight 0, left out: {used - len(data):,}")
    if schema.replicated:
        notes.append("rows that are equal in every predictor are replicates, and share a fold")
    blanks = {
        c.name: census.blanks[c.name] if census else round(c.blank_share * used)
        for c in schema.columns
    }
    summary = {
        "target": target,
        "rows_read": read,
        "rows_used": used,
        "target_mean": census.target_mean if census else float(y[~blank].mean()),
        "missing_cells": {name: count for name, count in blanks.items() if count},
        "columns": decision.described,
        "notes": notes + ([] if census else decision.notes),  # they count the cells at hand
        "warnings": [
            *remarks.warnings(),
            *decision.warnings,
            *checks.known_afterwards(typed, blank, schema),
            *checks.about_table(data, schema),
        ],
    }
    return Prepared(schema, data, summary)


def _missing_codes(typed: pl.DataFrame, table: Table) -> Codes:
    codes = {} if table.reading.missing else find_codes(typed, table.extremes)
    table.remarks.codes = count_codes(typed, codes)
    return codes


def prepare_table(table: Table, options: Options) -> Prepared:
    roles = Roles.of(table, options)
    typed = roles.read(table)
    codes = _missing_codes(typed, table)
    usable = has_target(typed, roles.target, codes)
    check_enough(int(usable.sum()), len(table), table.source, roles.target)
    decision = decide(typed, roles, codes, table.units, options)
    schema = decision.schema
    # A column that turned out to hold labels is read again, since a float rounds long ones.
    typed = typed.with_columns(
        typed_column(table, c.name, "category")
        for c in schema.columns
        if c.levels and typed[c.name].dtype != pl.String
    )
    draws = content_hashes(typed, identity_columns(schema), options.seed)
    if replicates_by_chance(typed.filter(usable), identity_columns(schema), draws[usable]):
        draws = position_hashes(0, len(table), options.seed)
    data = labelled_rows(typed, schema, draws, options.seed)
    decision.warnings += checks.unused_groups(table, data, schema)
    return prepare(typed, decision, data, table.remarks)


def typed_table(table: Table, target: str | None) -> pl.DataFrame:
    """Every column as training would read it, but for blank ones that have no name."""
    numbers = {table.find(target, "the target"): "number"} if target is not None else {}
    columns = [typed_column(table, name, numbers.get(name)) for name in table.names]
    if table.has_header and len(table):
        columns = [c for n, c in enumerate(columns, 1) if c.count() or c.name != f"x{n}"]
    typed = pl.DataFrame(columns)
    return typed.with_columns(
        typed[name].set(typed[name].is_in(own).fill_null(False), None)
        for name, own in _missing_codes(typed, table).items()
    )


def read_test_file(prepared: Prepared, options: Options) -> Dataset:
    table = Source(options.test, prepared.schema.reading(options.reading)).read()
    test, _ = read_labelled(table, prepared.schema)
    if len(test) < 2:
        raise InputError(f"The --test table {table.source} has too few rows with a target.")
    table.remarks.counts["rows without a target or weight"] = len(table) - len(test)
    prepared.summary["notes"] += [f"test file: {note}" for note in table.remarks.notes()]
    prepared.summary["warnings"] += [
        *table.remarks.warnings(),
        *checks.overlap(test, prepared.data),
    ]
    return test
