"""The F test of one formula against another that contains it."""

import math
from typing import Any

import numpy as np
import polars as pl
from numpy.linalg import norm

from foldfit.blocks.rows import Floats
from foldfit.encoding.schema import Column, Schema, as_dates
from foldfit.errors import InputError, listing, warn
from foldfit.formulas.diagnosing import classical, differing
from foldfit.formulas.inferring import f_test
from foldfit.graph.fitted import Fitted
from foldfit.tables import numbers

_PROBED_LEVELS = 30  # of a fixed effect
_OUTSIDE = 1e-7  # of a term's size: what the other formula's terms leave of it, if they lack it


def _cells(column: Column, count: int, most: int | None, random: Any) -> pl.Series:
    if column.levels or len(column.recurring):
        values = pl.Series(column.levels or column.recurring)
        return values.gather(random.permutation(len(values))[:most]).sample(
            count, with_replacement=True, seed=int(random.integers(2**31))
        )
    values = random.uniform(column.low, column.high, count)
    return pl.Series(as_dates(values) if column.kind == "date" else values)


def _matrix(schema: Schema, cells: dict[str, pl.Series], count: int) -> Floats:
    def typed(column: Column) -> pl.Series:
        own = cells[column.name].alias(column.name)
        if column.kind == "category":
            return numbers.spell(own)
        return own.cast(pl.Float64, strict=False) if own.dtype == pl.String else own

    if not schema.columns:
        return np.empty((count, 0))
    return schema.matrix(pl.DataFrame(map(typed, schema.columns)))


def _terms(fitted: Fitted, x: Floats) -> Floats:
    assert fitted.equation
    parts = [fitted.equation.offset.transform(x), fitted.equation.span.transform(x)]
    for name in fitted.summary["inference"]["absorbed"]:
        codes = x[:, fitted.schema.slots_of[name][-1], None]
        parts.append(1.0 * (codes == np.unique(codes)))
    return np.hstack(parts)


def _is_nested(smaller: Fitted, larger: Fitted) -> bool:
    """Whether the larger's terms can make each of the smaller's, on rows that are made up for the
    purpose. So x is found within poly(x, 2), a spline or C(x)."""
    assert smaller.equation
    assert larger.equation
    both = sorted(
        (*smaller.schema.columns, *larger.schema.columns),
        key=lambda own: bool(own.levels or len(own.recurring)),
    )
    absorbed = {name for own in (smaller, larger) for name in own.summary["inference"]["absorbed"]}
    terms = smaller.equation.span.width + larger.equation.span.width
    count, random = 500 + 4 * (terms + _PROBED_LEVELS * len(absorbed)), np.random.default_rng(0)
    cells = {
        own.name: _cells(own, count, _PROBED_LEVELS if own.name in absorbed else None, random)
        for own in both
    }
    inner, outer = (_terms(own, _matrix(own.schema, cells, count)) for own in (smaller, larger))
    defined = np.isfinite(inner).all(axis=1) & np.isfinite(outer).all(axis=1)
    inner[:, 0] -= outer[:, 0]  # what the offsets differ by must be a term too
    inner, outer = inner[defined], outer[defined, 1:]
    lengths = norm(outer, axis=0)
    outer = outer / np.where(lengths > 0, lengths, 1.0)
    left = inner - outer @ np.linalg.lstsq(outer, inner, rcond=1e-14)[0]
    # A constant has no spread, so a little of its size counts too.
    sizes = norm(inner - inner.mean(axis=0), axis=0) + 1e-4 * norm(inner, axis=0)
    return bool((norm(left, axis=0) <= _OUTSIDE * sizes).all())


def _check_same_rows(smaller: Fitted, larger: Fitted) -> None:
    assert smaller.equation
    assert larger.equation
    first, second = (own.summary["inference"] for own in (smaller, larger))
    if first["rows"] != second["rows"]:
        raise InputError(
            f"The models used other rows: {first['rows']:,} and {second['rows']:,}. A formula "
            "leaves out the rows with a missing cell, so remove those first, and fit both again."
        )
    kinds = {own.name: own.kind for own in larger.schema.columns}
    shared = [own.name for own in smaller.schema.columns if kinds.get(own.name) == own.kind]
    ours = {name: smaller.equation.columns[name] for name in shared}
    if smaller.equation.rows != larger.equation.rows:
        raise InputError(
            f"The models used other rows, targets or weights: their values of {first['response']} "
            f"and {second['response']} or their weights differ. Fit both to the same."
        )
    if changed := differing(ours, larger.equation.columns):
        raise InputError(f"The models used other rows: they differ in {listing(changed)}.")


def compare(smaller: Fitted, larger: Fitted) -> dict[str, Any]:
    """Under a deviance it is that which is compared, and Poisson's needs no estimate of noise."""
    (_, inner), (_, outer) = classical(smaller, "anova"), classical(larger, "anova")
    losses = [own.summary["test"]["loss"] for own in (smaller, larger)]
    if losses[0] != losses[1]:
        raise InputError(f"The models have different losses, {listing(losses)}, so are not nested.")
    _check_same_rows(smaller, larger)
    first, second = (own.summary["inference"] for own in (smaller, larger))
    count = inner.freedom - outer.freedom
    if count <= 0 or not _is_nested(smaller, larger):
        swapped = count < 0 and _is_nested(larger, smaller)
        raise InputError(
            f"The models are not nested: {larger.summary['formula']!r} must contain every term of "
            f"{smaller.summary['formula']!r}, and more."
            + (" Give the smaller first." if swapped else " Compare their tested errors instead.")
        )
    if not outer.freedom:
        raise InputError("The larger model has as many coefficients as rows, so cannot be tested.")
    if second["se"] != "classical":
        warn("anova's F test is the classical one: it is neither robust nor clustered.")
    gain = max(first["deviance"] - second["deviance"], 0.0) / count
    statistic = gain / outer.dispersion if outer.dispersion else math.inf
    test = f_test(statistic, count, None if losses[0] == "poisson" else outer.freedom)
    return {"f": statistic, "df": count, "p_value": float(test["p_value"])}
