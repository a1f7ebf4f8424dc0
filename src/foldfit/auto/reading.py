"""A table read for training: its schema, its rows, and all that was noticed on the way."""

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
from foldfit.auto.options import Options
from foldfit.auto.roles import Decision, Roles, decide, find_missing_codes
from foldfit.auto.schema import Schema, as_numbers
from foldfit.errors import InputError
from foldfit.tables.sources import Source
from foldfit.tables.table import Table

FEWEST_ROWS = 5


@dataclass
class Training:
    schema: Schema
    data: Dataset
    summary: dict[str, Any]  # its first entries, with `notes` and `warnings` so far


def missing_codes(
    typed: pl.DataFrame, options: Options
) -> tuple[dict[str, list[float]], list[str]]:
    return ({}, []) if options.reading.missing else find_missing_codes(typed)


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
    counts: dict[str, Any],
    notes: list[str],
    warnings: list[str],
) -> Training:
    """`counts` holds rows_read, rows_used, target_mean and missing_cells, of the whole table."""
    schema, target = decision.schema, decision.schema.target.name
    if len(data.without_copies) < FEWEST_ROWS:
        raise InputError(
            f"There are too few rows: only {len(data.without_copies)} differ from each other and "
            f"have a positive weight, and at least {FEWEST_ROWS} are needed."
        )
    if data.y.min() == data.y.max():
        raise InputError(f"The target {target!r} is constant, so there is nothing to predict.")
    if unusable := counts["rows_read"] - counts["rows_used"]:
        notes = [*notes, f"rows without a target, left out: {unusable:,}"]
    warnings = [*warnings, *decision.warnings, *checks.known_afterwards(typed, schema)]
    warnings += checks.about_table(data, schema)
    summary = {"target": target, **counts, "columns": decision.described}
    return Training(schema, data, summary | {"notes": notes + decision.notes, "warnings": warnings})


def read_training(table: Table, options: Options) -> Training:
    roles = Roles.of(table, options)
    typed = roles.read(table)
    codes, warnings = missing_codes(typed, options)
    usable = has_target(typed, roles.target, codes.get(roles.target, []))
    check_enough(int(usable.sum()), len(table), table.source, roles.target)
    decision = decide(typed, pl.Series(usable), roles, codes, options)
    schema = decision.schema
    # A column that turned out to hold labels is read again as such.
    typed = typed.with_columns(
        table.column(c.name, "category")
        for c in schema.columns
        if c.levels and typed[c.name].dtype != pl.String
    )
    draws = content_hashes(typed, identity_columns(schema), options.seed)
    if replicates_by_chance(typed.filter(usable), identity_columns(schema), draws[usable]):
        draws = position_hashes(0, len(table), options.seed)
    data = labelled_rows(typed, schema, draws, options.seed)
    counts = {
        "rows_read": len(table),
        "rows_used": int(usable.sum()),
        "target_mean": float(np.mean(as_numbers(typed[roles.target])[usable])),
        "missing_cells": {
            column.name: round(column.blank_share * usable.sum())
            for column in schema.columns
            if column.blank_share
        },
    }
    notes = table.counted()
    if len(data) < usable.sum():
        notes.append(f"rows of weight 0, left out: {usable.sum() - len(data):,}")
    if not table.has_header:
        notes.append("no header: the columns are x1, x2, ...")
    return prepare(
        typed, decision, data, counts, notes, list(dict.fromkeys(table.warnings)) + warnings
    )


def typed_table(table: Table, target: str | None) -> tuple[pl.DataFrame, list[str]]:
    """Every column as training would read it, and the warnings."""
    numbers = {table.find(target, "the target"): "number"} if target is not None else {}
    columns = [table.column(name, numbers.get(name)) for name in table.names]
    unnamed = table.has_header and len(table)
    typed = pl.DataFrame(
        [c for n, c in enumerate(columns, 1) if c.count() or not unnamed or c.name != f"x{n}"]
    )
    codes, warnings = ({}, []) if table.reading.missing else find_missing_codes(typed)
    blanked = (
        typed[name].set(typed[name].is_in(own).fill_null(False), None)
        for name, own in codes.items()
    )
    return typed.with_columns(blanked), table.warnings + warnings


def read_test_file(training: Training, options: Options) -> Dataset:
    table = Source(options.test, options.reading).read()
    test, _ = read_labelled(table, training.schema)
    if len(test) < 2:
        raise InputError(f"The --test table {table.source} has too few rows with a target.")
    training.summary["notes"] += [f"test file: {note}" for note in table.notes]
    if len(test) < len(table):
        training.summary["notes"].append(
            f"test file: rows without a target or weight: {len(table) - len(test):,}"
        )
    training.summary["warnings"] += table.warnings
    return test
