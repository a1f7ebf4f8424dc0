"""Warnings about a table. Each names the column and what to do; a clean table gets none."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from foldfit.auto import policy
from foldfit.auto.judging import slips
from foldfit.bases import PlainTerms
from foldfit.blocks.copies import hash_rows
from foldfit.blocks.rows import Floats, Indices, Mask, Rows
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.deciding import is_named_identifier
from foldfit.encoding.schema import Column, Schema
from foldfit.errors import listing
from foldfit.families.bounds import CAPPED_SHARE, is_capped
from foldfit.families.filling import Filling
from foldfit.linear.direct import decompose, solve
from foldfit.selection.metrics import correlation, dominant_rows, ranking_skill, ranks
from foldfit.tables.table import Table

_ROWS = 5000  # a sample shows any of these patterns
_SLIP_SHARE = 0.15  # of the tested squared error
_GROUP_NAME = re.compile(r"(?i)subject|patient|participant|person|animal|batch|session|household")
_TIME_NAME = re.compile(r"(?i)t|time|timestamp|date|day|week|year|period")


def known_afterwards(typed: pl.DataFrame, blank: Mask, schema: Schema) -> Iterator[str]:
    """`blank` marks the rows that have no target."""
    if blank.sum() < 3:
        return
    alike = []
    for column in schema.columns:
        own = typed[column.name].is_null().to_numpy()
        if (own & blank).sum() >= 0.98 * (own | blank).sum():
            alike.append(column.name)
    # Where most columns go blank together, whole rows were lost, which gives nothing away.
    if alike and 2 * len(alike) <= len(schema.columns):
        yield (
            f"Column {listing(alike)} is blank exactly where the target is, so it may be known "
            "only afterwards. If it will not be known when you predict, leave it out with --drop."
        )


def _between_share(codes: Floats, values: Floats) -> float:
    """The share of variance that lies between levels, less what chance would put there."""
    which = np.unique(codes, return_inverse=True)[1]
    counts = np.bincount(which)
    if len(values) - len(counts) < 10 or not values.var():
        return 0.0
    within = np.sum((values - (np.bincount(which, values) / counts)[which]) ** 2)
    return float(1 - within / (len(values) - len(counts)) / values.var(ddof=1))


def _giveaways(rows: Rows, schema: Schema) -> Iterator[str]:
    y = rows.y[:, 0]
    if len(schema.predictors) < 2 or len(rows) < 20:
        return  # one column that fixes the target is simply a curve
    for column in schema.predictors:
        values = rows.x[:, schema.slot_of[column.name]]
        known = ~np.isnan(values)
        if column.kind == "category":
            strength = _between_share(values, y)
        elif known.sum() >= 20:
            pairs = (values[known], y[known]), (ranks(values[known]), ranks(y[known]))
            strength = max(correlation(*pair) ** 2 for pair in pairs)
        else:
            continue
        is_key = column.name == schema.time or schema.slot_of[column.name] in schema.series_keys
        if strength > 0.985 and not is_key:
            yield (
                f"Column {column.name!r} alone gives the target away. If it is worked out from the "
                "target, or will not be known when you predict, leave it out with --drop."
            )


def _dependencies(data: Dataset, schema: Schema) -> Iterator[str]:
    """Numbers that are combinations of each other, or that add up to the target."""
    sample, names = data.take(slice(_ROWS)), np.array(data.slots.numbers)
    if not 1 < len(names) < min(len(sample) - 3, 300):
        return
    rows = Rows(np.ascontiguousarray(Filling.learn(sample).numbers(sample.rows.x)), sample.rows.y)
    fit = solve(*decompose(rows, PlainTerms(len(names)), np.zeros(1), intercept=True), 0.0)
    if fit.redundant.any():
        yield (
            f"The columns {listing(names[fit.redundant])} are redundant: one is a combination of "
            "the others. Predictions are unaffected, but their effects cannot be told apart: "
            "--drop one."
        )
    slopes = np.abs(fit.formula.coefficients[:, 0])
    parts = np.abs(slopes - 1) < 1e-6
    if (
        fit.r_squared[0] > 1 - 1e-10
        and 1 < parts.sum() < len(schema.columns)
        and slopes[~parts].sum() < 1e-6
    ):
        yield (
            f"The columns {listing(names[parts])} add up to the target, and so give it away. "
            "Leave them out with --drop."
        )


def _capped(y: Floats, name: str) -> Iterator[str]:
    if max(np.count_nonzero(y == end) for end in (y.min(), y.max())) < CAPPED_SHARE * len(y):
        return  # which spares a sort
    values, counts = np.unique(y, return_counts=True)
    for end, inwards in ((-1, counts[::-1]), (0, counts)):
        if is_capped(inwards) and values[end] != 0:
            yield (
                f"The target {name!r} looks capped at {values[end]:.10g}: "
                f"{counts[end] / len(y):.1%} of the rows have exactly that value. The model "
                "learns the cap too; remove those rows if their true values lie beyond it."
            )


def _names_groups(name: str) -> bool:
    return bool(is_named_identifier(name) or _GROUP_NAME.search(name))


def _about_groups(name: str, codes: Floats, rows: Rows, schema: Schema) -> Iterator[str]:
    named = _names_groups(name)
    if len(np.unique(codes)) < (5 if named else 15):
        return
    alike = _between_share(codes, rows.y[:, 0])
    numbers = rows.x[:, : len(schema.slots.numbers)].T[:50]
    fixed = sum(
        _between_share(codes, values) > 0.95 for values in numbers if not np.isnan(values).any()
    )
    if alike > 0.3 and (named or 2 * fixed >= max(len(numbers), 1) or alike > 0.85):
        yield (
            f"Rows with the same {name!r} are much alike, and the folds split them up. "
            f"If you will predict for new ones, give --group {name}: the error may be larger."
        )


def unused_groups(tables: list[Table], data: Dataset, schema: Schema) -> Iterator[str]:
    """Leaving out a patient's number does not stop the other columns from recognising them."""
    used = {schema.target.name, schema.weights, *schema.slot_of}
    for name in [] if schema.time or schema.group else tables[0].header.names:
        if name not in used and _names_groups(name):
            parts = (table.columns([name])[name] for table in tables)
            cells = pl.concat([part.to_frame("cell").hash_rows() for part in parts])
            codes = cells.gather(data.places[:_ROWS]).to_numpy()
            yield from _about_groups(name, codes, data.rows.take(slice(_ROWS)), schema)


def _follows_time(column: Column, times: Floats, y: Floats) -> str | None:
    """How the rows show an order in time, if they do. Both arrays are in the file's order."""
    steps = np.sign(np.diff(times[~np.isnan(times)]))
    if np.count_nonzero(steps) < 20:
        return None
    if abs(steps.sum()) > 0.9 * np.count_nonzero(steps):
        return f"The rows are in the order of {column.name!r}"
    by_time = y[np.argsort(times)]
    if column.kind == "date" and correlation(by_time[1:], by_time[:-1]) > 0.8:
        return f"Rows that are close in {column.name!r} have nearly the same target"
    return None


def _ignored_structure(data: Dataset, schema: Schema) -> Iterator[str]:
    if schema.time or schema.group:
        return
    rows = data.rows.take(np.argsort(data.places[:_ROWS]))
    for column in schema.columns:
        name, values = column.name, rows.x[:, schema.slot_of[column.name]]
        timely = column.kind == "number" and len(schema.columns) > 1 and _TIME_NAME.fullmatch(name)
        if (timely or column.kind == "date") and (
            sign := _follows_time(column, values, rows.y[:, 0])
        ):
            yield (
                f"{sign}, but the folds mix earlier and later rows. To predict the future, give "
                f"--time {name}: the error may be larger."
            )
            return
        if column.kind != "date" and (column.levels or _GROUP_NAME.search(name)):
            yield from _about_groups(name, values, rows, schema)


def overlap(test: Dataset, train: Dataset) -> Iterator[str]:
    """Test rows that are training rows too, far more often than training rows repeat."""
    tested, trained = (hash_rows(np.hstack([d.rows.x, d.rows.y])) for d in (test, train))
    counts = np.unique(trained, return_counts=True)[1]
    shared, usual = int(np.isin(tested, trained).sum()), counts[counts > 1].sum() / len(trained)
    if shared > len(tested) * (2 * usual + 0.01):
        yield (
            f"{shared:,} of the {len(tested):,} rows of the --test table are also training rows, "
            "so the error is too low. Remove them from one of the tables, or leave out --test."
        )


def about_table(data: Dataset, schema: Schema) -> Iterator[str]:
    yield from _giveaways(data.rows.take(slice(_ROWS)), schema)
    yield from _dependencies(data, schema)
    yield from _capped(data.y, schema.target.name)
    yield from _ignored_structure(data, schema)
    if copies := len(data) - len(data.without_copies):
        together = "" if schema.group else "Copies share a fold, so the error stays honest. "
        count = "One row is a copy of another" if copies == 1 else f"{copies:,} rows are copies"
        yield (
            f"{count}, at least to rounding, in the target {schema.target.name!r} and every "
            f"predictor. {together}Remove them if they are accidents."
        )


def _names_rows(places: Indices) -> str:
    return ("rows " if len(places) > 1 else "row ") + ", ".join(f"{n + 1:,}" for n in places)


def about_test(tested: Tested, schema: Schema, test: dict[str, Any], chosen: str) -> Iterator[str]:
    data, target, r_squared = tested.data, schema.target.name, test["r2"]
    errors, sizes = tested.predictions - data.y, 1 if data.exposures is None else data.exposures
    exact = r_squared is not None and r_squared > 1 - 1e-12
    # The end of a steep curve is off any parabola too, but a flexible model comes near it.
    slipped = [row for row in slips(data) if errors[row] ** 2 > _SLIP_SHARE * (errors @ errors)]
    slipped = [] if exact else sorted(slipped, key=data.places.__getitem__)
    if slipped:
        yield (
            f"Data {_names_rows(data.places[slipped])} of {target!r} "
            f"({', '.join(f'{value:g}' for value in data.y[slipped])}): far off the pattern of the "
            "other rows, which spoils the fit and its error. Look there for a slip."
        )
    gain = 1 - test["mean_loss"] / (test["baseline_loss"] or 1)
    useless = chosen == "mean" or gain < min(2 / len(errors) + 0.005, 0.1)
    rates = data.y / sizes, tested.predictions / sizes
    useless = useless and ranking_skill(*rates, data.layout.units) < policy.RANKING_SPREADS
    if useless and not slipped and r_squared is not None:
        yield (
            f"The model shows no skill beyond a constant guess of {target!r}. These columns do not "
            "predict it: look for others, or for more rows."
        )
    few = dominant_rows(errors**2 * data.rows.all_weights)
    if few and test["loss"] == "squared" and not (exact or slipped):
        worst = data.places[[np.abs(errors).argmax()]]
        yield (
            f"A few rows carry most of the squared error in {target!r}: {few[0]:,} of "
            f"{len(errors):,} have {few[1]:.0%} of it, the worst being data {_names_rows(worst)}. "
            "The RMSE is less certain than it looks: check those rows, and go by the MAE too, or "
            "give another --loss."
        )
