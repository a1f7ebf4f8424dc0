"""Which columns a formula reads, what their complete rows hold, and the schema that follows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.copies import Hashes, lowest
from foldfit.blocks.rows import Indices
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import ENCODING_ROWS, counted_rows
from foldfit.encoding.deciding import category_column
from foldfit.encoding.plan import Plan
from foldfit.encoding.roles import Asked
from foldfit.encoding.schema import Column, Schema, as_numbers
from foldfit.errors import InputError, listing
from foldfit.formulas.request import Request
from foldfit.formulas.syntax import Specification, columns_of, parse
from foldfit.tables.sources import Source
from foldfit.tables.table import Header

_FEWEST_ROWS = 3


def numbered(typed: pl.DataFrame) -> pl.DataFrame:
    """With each column of text as a category of its own, so that its cells are hashed only once."""
    text = [own for own in typed if own.dtype == pl.String]
    cast = parallel_map(lambda own: own.cast(pl.Categorical(pl.Categories.random())), text)
    return typed.with_columns(cast)


def _is_text(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.Categorical)


def _spelled(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String) if _is_text(cells) else cells


@dataclass(frozen=True, kw_only=True)
class Uses(Asked):
    """The formula and the options, with columns as the table spells them."""

    formula: Specification
    clusters: list[str]  # the columns that the errors are clustered by
    labels: frozenset[str]  # columns whose levels are needed
    wanted: dict[str, str | None]  # the kind of every column to read; None lets its cells decide

    @staticmethod
    def of(header: Header, request: Request) -> "Uses":
        asked, clusters = request.options.spelled(header), request.errors.columns(header)
        grouping = list(filter(None, (asked.group, *clusters)))
        apart = {asked.weights, asked.exposure, *grouping, *asked.drop, *header.unnamed}
        available = [name for name in asked.use or header.names if name not in apart]
        formula = parse(request.formula, lambda name: header.find(name, "the formula"), available)
        target = formula.target_column
        if target in (asked.weights, asked.time, asked.exposure, *grouping, *asked.categorical):
            raise InputError(f"Column {target!r} is given two roles. It can have only one.")
        labels = {*(own.labelled for own in formula.factors), *formula.absorbed, *grouping}
        plain = [own for own in formula.factors if not own.labelled]
        plain += [formula.target, *formula.offsets]
        amounts = {n for own in plain for n in columns_of(own.expression)} - {*asked.categorical}
        wanted = {n: None if n in amounts else "category" for n in (*formula.columns, *grouping)}
        return Uses(
            **vars(replace(asked, target=target)),
            formula=formula,
            clusters=clusters,
            labels=frozenset(filter(None, labels)),
            wanted=wanted | replace(asked, group=None).kinds(target),  # a group may be a term too
        )

    def complete(self, typed: pl.DataFrame) -> Any:
        present = np.ones(len(typed), bool)
        for name in self.wanted:
            if typed[name].has_nulls():
                present &= typed[name].is_not_null().to_numpy()
        return present

    def usable(self, typed: pl.DataFrame) -> tuple[pl.DataFrame, Indices]:
        """The complete rows whose weight and exposure are above zero, and their places."""
        places = np.flatnonzero(self.complete(typed))
        typed = typed.select(map(typed.get_column, self.wanted))
        typed = typed[places] if len(places) < len(typed) else typed
        _, counted = counted_rows(typed, self.target, self.weights, self.exposure)
        return (typed, places) if counted.all() else (typed.filter(counted), places[counted])


@dataclass(frozen=True)
class Census:
    """Of some pieces. All from `used` on concerns their usable rows."""

    starts: list[int]  # of each piece, and then their end
    blanks: dict[str, int]
    incomplete: int
    used: int
    sums: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    levels: dict[str, pl.Series]
    sample: tuple[pl.DataFrame, Hashes, Indices]  # rows, their draws and their places

    @property
    def read(self) -> int:
        return self.starts[-1]

    @staticmethod
    def of(uses: Uses, every: pl.DataFrame, draws: Hashes) -> "Census":
        typed, places = uses.usable(every)
        draws = draws[places] if len(places) < len(draws) else draws
        chosen = lowest(draws, ENCODING_ROWS)
        amounts = {own.name: as_numbers(own) for own in typed if not _is_text(own)}
        labels = [own for own in typed if own.name not in amounts or own.name in uses.labels]
        return Census(
            [0, len(every)],
            {name: every[name].null_count() for name in uses.wanted},
            len(every) - int(np.count_nonzero(uses.complete(every))),
            len(typed),
            {name: float(own.sum()) for name, own in amounts.items()},
            {n: (own.min(initial=np.inf), own.max(initial=-np.inf)) for n, own in amounts.items()},
            {own.name: _spelled(own) for own in parallel_map(pl.Series.unique, labels)},
            (pl.DataFrame(map(_spelled, typed[chosen])), draws[chosen], places[chosen]),
        )

    def merge(self, later: "Census") -> "Census":
        ours, theirs = self.sample, later.sample
        every, places = np.append(ours[1], theirs[1]), np.append(ours[2], theirs[2] + self.read)
        chosen = lowest(every, ENCODING_ROWS)
        return Census(
            self.starts + [self.read + start for start in later.starts[1:]],
            {name: count + later.blanks[name] for name, count in self.blanks.items()},
            self.incomplete + later.incomplete,
            self.used + later.used,
            {name: total + later.sums[name] for name, total in self.sums.items()},
            {
                name: (min(low, later.ranges[name][0]), max(high, later.ranges[name][1]))
                for name, (low, high) in self.ranges.items()
            },
            {n: pl.concat([own, later.levels[n]]).unique() for n, own in self.levels.items()},
            (pl.concat([ours[0], theirs[0]])[chosen], every[chosen], places[chosen]),
        )

    def sampled(self) -> tuple[pl.DataFrame, Indices]:
        return numbered(self.sample[0]), self.sample[2]


def _declared_order(name: str, header: Header, data: Any) -> list[str]:
    """That of an ordered category, or of any of pandas' categories."""
    kinds = data.dtypes if hasattr(data, "iloc") and hasattr(data, "columns") else {}
    return header.orders.get(name) or [*map(str, getattr(kinds.get(name), "categories", []))]


def _category(cells: pl.Series, order: list[str], warnings: list[str]) -> Column:
    """The first level is the usual reference: by any declared order, by value, or by alphabet."""
    column = category_column(cells.name, cells, warnings)
    levels = pl.Series(column.levels, dtype=pl.String)
    ranks = levels.cast(pl.Float64, strict=False)
    if order and levels.is_in(order).all():
        ranks = levels.cast(pl.Enum(list(dict.fromkeys(order)))).to_physical()
    if ranks.has_nulls():
        return column
    return replace(column, levels=levels[np.argsort(ranks.to_numpy(), kind="stable")].to_list())


def _column(name: str, census: Census, order: list[str], warnings: list[str]) -> Column:
    if name not in census.ranges:
        return _category(census.levels[name], order, warnings)
    low, high = map(float, census.ranges[name])
    if name in census.levels:  # both an amount and a label
        values = np.sort(as_numbers(census.levels[name]))
        return Column(name, "number", 0.0, low, high, recurring=values)
    dated = census.sample[0][name].dtype == pl.Datetime
    return Column(name, "date" if dated else "number", 0.0, low, high)


def _check_rows(uses: Uses, census: Census, source: str) -> None:
    if census.used < _FEWEST_ROWS:
        worst = max(census.blanks, key=census.blanks.__getitem__)
        blame = f" Column {worst!r} lacks {census.blanks[worst]:,}." if census.blanks[worst] else ""
        raise InputError(
            f"{source} has too few rows: {census.used} of {census.read:,} have every cell that the "
            f"formula needs, and at least {_FEWEST_ROWS} must.{blame}"
        )
    low, high = census.ranges[target := uses.target]
    if low == high:
        raise InputError(f"The target {target!r} is constant, so there is nothing to predict.")


def describe(
    uses: Uses, plan: Plan, remarks: tuple[list[str], list[str]], census: Census, source: Source
) -> tuple[Schema, dict[str, Column], dict[str, Any]]:
    """The schema, the columns of groups and clusters, and the summary's first entries."""
    _check_rows(uses, census, source.name)
    (notes, warnings), target, header = remarks, uses.target, plan.header
    needed = list(dict.fromkeys([*uses.formula.columns, *filter(None, [uses.exposure])]))
    grouping = list(filter(None, (uses.group, *uses.clusters)))
    columns = {
        name: _column(name, census, _declared_order(name, header, source.data), warnings)
        for name in dict.fromkeys([*needed, *grouping])
    }
    for name in uses.clusters:
        if len(columns[name].levels or columns[name].recurring) < 2:
            raise InputError(
                f"There is only one cluster in {name!r}. Clustered errors need at least 2, and "
                "about 30 to be trusted: choose another column, or --se robust."
            )
    if split := [name for name in needed if len(plan.spellings[name].names(name)) > 1]:
        warnings.append(
            f"Of column {listing(split)} the formula takes only the numbers in the commonest unit, "
            "without their marks. Correct the cells if that is not meant."
        )
    # An exposure that is also a term is an ordinary column, which the prediction reads twice.
    exposure = None if uses.exposure in uses.formula.columns else uses.exposure
    schema = Schema(
        Column(target, "number"),
        [columns[name] for name in needed],
        uses.weights,
        uses.group,
        uses.time,
        list(plan.reading.missing),
        spellings={name: plan.spellings[name] for name in (target, *needed)},
        headings=sorted({cell for line in header.headings for cell in line}),
        exposure=exposure,
        complete_cases=True,
    )
    roles: dict[str | None, str] = dict.fromkeys(uses.clusters, "clusters")
    roles |= {uses.group: "group", uses.time: "time", uses.weights: "weights"}
    roles |= {name: columns[name].kind for name in needed}
    roles |= {exposure: "exposure", target: "target"}
    if idle := census.read - census.incomplete - census.used:
        notes.append(f"rows of weight or exposure 0, left out: {idle:,}")
    summary = {
        "target": target,
        "rows_read": census.read,
        "rows_used": census.used,
        "rows_incomplete": census.incomplete,
        "target_mean": census.sums[target] / census.used,
        "missing_cells": {name: count for name, count in census.blanks.items() if count},
        "columns": {name: roles.get(name, "dropped: not in the formula") for name in header.names},
        "notes": notes,
        "warnings": warnings,
    }
    return schema, {name: columns[name] for name in grouping}, summary
