"""A table made ready for training: its schema, its rows, and all that was noticed on the way."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldfit.auto import checks
from foldfit.auto.near_copies import with_near_copies
from foldfit.auto.options import Options
from foldfit.auto.series import with_timeline
from foldfit.blocks.ranks import known
from foldfit.encoding.dataset import (
    Dataset,
    content_hashes,
    has_target,
    identity_columns,
    labelled_rows,
    position_hashes,
    replicates_by_chance,
    scored_rows,
)
from foldfit.encoding.deciding import Census, Decision, decide
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import read_whole
from foldfit.encoding.roles import Roles, conclude_reading, first_plan
from foldfit.encoding.schema import Schema, as_numbers
from foldfit.errors import InputError, join_alike
from foldfit.tables.options import Reading
from foldfit.tables.sources import Source
from foldfit.tables.table import Header

FEWEST_ROWS = 5


@dataclass
class Prepared:
    schema: Schema
    data: Dataset
    summary: dict[str, Any]  # its first entries, with `notes` and `warnings` so far
    whole: bool = True  # unless the rows are a sample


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
    remarks: tuple[list[str], list[str]],
    census: Census | None = None,
) -> Prepared:
    """`remarks` are the reader's notes and warnings. With a `census`, the rows are a sample."""
    schema, target = decision.schema, decision.schema.target.name
    if len(data.without_copies) < FEWEST_ROWS:
        raise InputError(
            f"There are too few rows: only {len(data.without_copies)} differ from each other and "
            f"have a positive weight, and at least {FEWEST_ROWS} are needed."
        )
    if data.y.min() == data.y.max():
        raise InputError(f"The target {target!r} is constant, so there is nothing to predict.")
    y = as_numbers(typed[target])
    blank, notes = np.isnan(y), list(remarks[0])
    read, used = (
        (census.rows_read, census.rows) if census else (len(y), int(np.count_nonzero(~blank)))
    )
    if read > used:
        notes.append(f"rows without a target, left out: {read - used:,}")
    if not census and used > len(data):
        zero = " or ".join(["weight"] * bool(schema.weights) + ["exposure"] * bool(schema.exposure))
        notes.append(f"rows of {zero} 0, left out: {used - len(data):,}")
    if schema.replicated:
        notes.append("rows that are equal in every predictor are replicates, and share a fold")
    schema, data, of_series = with_timeline(
        schema, data, whole=not census, textbook=decision.textbook
    )
    notes += of_series
    labels = {c.name: "category" for c in schema.columns if c.levels and not c.text}
    blanks = {
        c.name: census.blanks[c.name] if census else round(c.blank_share * used)
        for c in schema.columns
    }
    summary = {
        "target": target,
        "rows_read": read,
        "rows_used": used,
        "target_mean": census.target_mean if census else float(known(y).mean()),
        "missing_cells": {name: count for name, count in blanks.items() if count},
        "columns": decision.described | labels,
        "notes": notes,
        "warnings": [
            *remarks[1],
            *decision.warnings,
            *checks.known_afterwards(typed, blank, schema),
            *checks.about_table(data, schema),
        ],
    }
    return Prepared(schema, data, summary, whole=not census)


def prepare_table(source: Source, options: Options) -> Prepared:
    plan, found, typed, tables = read_whole(source, partial(first_plan, options))
    roles, remarks = Roles.of(plan.header, options), conclude_reading(plan, found)
    usable = has_target(typed, roles.target)
    labelled = int(np.count_nonzero(usable))
    check_enough(labelled, len(typed), source.name, roles.target)
    decision = decide(typed, roles, plan)
    schema = decision.schema
    typed = schema.with_labels(typed)
    draws = content_hashes(typed, identity_columns(schema), options.seed)
    data = labelled_rows(typed, schema, draws, options.seed)
    if len(data.without_copies) < labelled and replicates_by_chance(
        typed.filter(usable), identity_columns(schema), draws[usable]
    ):
        data = data.redrawn(position_hashes(0, len(typed), options.seed)[data.places])
    data = with_near_copies(data)
    decision.warnings += checks.unused_groups(tables, data, schema)
    return prepare(typed, decision, data, remarks)


def typed_table(data: Any, target: str | None, reading: Reading) -> tuple[pl.DataFrame, list[str]]:
    """Every column as training would read it, but for blank ones with no name; and the warnings."""

    def ask(header: Header) -> Plan:
        wanted: dict[str, str | None] = dict.fromkeys(header.names)
        if target is not None:
            wanted[header.find(target, "the target")] = "number"
        return Plan(header, wanted, reading)

    reading = replace(reading, names=frozenset([target] if target else []))
    plan, found, typed, _ = read_whole(Source(data, reading), ask)
    _, warnings = conclude_reading(plan, found)
    blank = [
        name
        for name in plan.header.unnamed & {*typed.columns}
        if len(typed) and not typed[name].count()
    ]
    return typed.drop(blank) if blank else typed, join_alike(warnings)


def read_test_file(prepared: Prepared, options: Options) -> Dataset:
    schema = prepared.schema
    source = Source(options.test, schema.reading(replace(options.reading, lines=None)))
    plan, found, typed, _ = read_whole(source, partial(schema.plan, source.reading, labelled=True))
    notes, warnings = plan.conclude(found)
    test = scored_rows(schema.with_labels(typed), schema)
    options.loss.check(test.y, f"{schema.target.name!r} in {source.name}")
    if len(test) < 2:
        raise InputError(f"{source.name} has too few rows with a target to serve as --test.")
    if unusable := len(typed) - len(test):
        notes.append(f"rows without a target or weight: {unusable:,}")
    prepared.summary["notes"] += [f"test file: {note}" for note in notes]
    prepared.summary["warnings"] += [*warnings, *checks.overlap(test, prepared.data)]
    return test
