"""Each row's residual, leverage and influence (Belsley, Kuh and Welsch, 1980)."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.copies import hash_rows
from foldfit.blocks.rows import Floats
from foldfit.blocks.workers import Budget
from foldfit.encoding.dataset import scored_rows
from foldfit.encoding.plan import Plan
from foldfit.encoding.schema import Schema
from foldfit.errors import InputError, listing, warn
from foldfit.formulas.inferring import ALONE
from foldfit.graph.fitted import Fitted
from foldfit.graph.inference import Equation, Uncertainty
from foldfit.graph.nodes import Node
from foldfit.losses import Loss, parse_loss
from foldfit.serving.applying import each_batch
from foldfit.tables.sources import Source
from foldfit.tables.table import Header

_NAMES = "fitted", "residual", "leverage", "studentized", "cooks_distance"
_KINDS = {"time": "time", "clusters": "category"}  # by role


def classical(fitted: Fitted, purpose: str) -> tuple[Equation, Uncertainty]:
    """Refuse a model for which the usual theory does not hold."""
    if not fitted.equation:
        raise InputError(
            f"{purpose} needs a model that was fitted from a formula, as by --formula 'y ~ x'."
        )
    if not fitted.equation.uncertainty:
        raise InputError(
            f"{purpose} needs least squares, or the poisson, gamma or tweedie loss, with no "
            "penalty and a fit that converged."
        )
    return fitted.equation, fitted.equation.uncertainty


def influence(equation: Equation, loss: Loss, x: Floats, weights: Floats) -> dict[str, Floats]:
    """`x` has the target after the schema's matrix. Under a deviance, `studentized` is Pearson's
    residual over its standard error; in least squares, that error is from the other rows."""
    y, linear, known = equation.target.predict(x), equation.linear.predict(x), equation.uncertainty
    found = {"fitted": (fitted := loss.inverse_link(linear)), "residual": y - fitted}
    if not known:
        return found
    factors, working = loss.reweighted(y, linear)
    leverages = weights * factors * known.variance.predict(x)
    room = np.where(leverages > ALONE, np.nan, 1 - leverages)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = (working - linear) * np.sqrt(weights * factors / (known.dispersion * room))
        others = np.maximum(known.freedom - sizes**2, 0.0) / (known.freedom - 1 or np.nan)
        return found | {
            "leverage": leverages,
            "studentized": sizes / np.sqrt(others) if loss.is_quadratic else sizes,
            "cooks_distance": sizes**2 * leverages / (known.parameters * room),
        }


def checksums(target: Node, x: Floats, weights: Floats) -> tuple[int, Floats]:
    """Of the targets and weights, and of each column. They add up over the rows, in any order.

    `x` has the target after the schema's matrix.
    """
    # Rounded, since log(y) may differ in its last bit between machines.
    hashes = hash_rows(np.column_stack([target.predict(x), weights]).astype(np.float32))
    return int(hashes.sum()), (hashes / 2.0**64 - 0.5) @ x


def fingerprint(
    parts: Iterable[tuple[int, Floats]], schema: Schema
) -> tuple[str, dict[str, float]]:
    """An `Equation`'s `rows` and `columns`, from the checksums of all its rows."""
    hashes, sums = zip(*parts, strict=True)
    total = np.sum(sums, axis=0)
    columns = {own.name: float(total[schema.slot_of[own.name]]) for own in schema.columns}
    return f"{sum(hashes) % 2**64:016x}", columns


def differing(ours: dict[str, float], theirs: dict[str, float]) -> list[str]:
    """The columns whose checksums disagree."""
    return [name for name in ours if not math.isclose(ours[name], theirs[name], rel_tol=1e-6)]


def _plan(fitted: Fitted, source: Source, header: Header) -> Plan:
    """With the times and the clusters, since a row that lacked one was left out."""
    plan = fitted.schema.plan(source.reading, header, labelled=True)
    roles = fitted.summary["columns"].items()
    further = {name: _KINDS[role] for name, role in roles if role in _KINDS and header.match(name)}
    return replace(plan, wanted=plan.wanted | further)


def diagnostics(fitted: Fitted, source: Source, budget: Budget) -> pl.DataFrame:
    (equation, uncertainty), schema = classical(fitted, "diagnostics"), fitted.schema
    loss = parse_loss(fitted.summary["test"]["loss"])
    if not uncertainty.exact:
        warn(
            "With so many levels of several fixed effects, their part of the leverage is taken as "
            "that of a balanced panel."
        )

    def diagnose(typed: pl.DataFrame, _: Any, __: Any) -> tuple[pl.DataFrame, Any]:
        if schema.weights and schema.weights not in typed.columns:
            raise InputError(f"{source.name} lacks {schema.weights!r}, the model's weights.")
        data, values = scored_rows(typed, schema), np.full((len(_NAMES), len(typed)), np.nan)
        x = np.hstack([data.rows.x, data.rows.y])
        used = np.isfinite(equation.linear.predict(x))  # unlike a row of exposure 0
        x, weights = x[used], data.rows.all_weights[used]
        found = influence(equation, loss, x, weights)
        values[:, data.places[used]] = [found[name] for name in _NAMES]
        values[:, np.isnan(values[_NAMES.index("leverage")])] = np.nan
        frame = pl.DataFrame(dict(zip(_NAMES, values, strict=True))).fill_nan(None)
        return frame, checksums(equation.target, x, weights)

    batches = [*each_batch(diagnose, partial(_plan, fitted, source), (), fitted, source, budget)]
    rows, columns = fingerprint((sums for _, sums in batches), schema)
    changed = differing(equation.columns, columns)
    if rows != equation.rows or changed:
        what = "rows, targets or weights" if rows != equation.rows else f"{listing(changed)} cells"
        raise InputError(
            f"diagnostics needs the whole table that the model was fitted to, but {source.name} "
            f"has other {what}. For new rows, use predict_interval or score."
        )
    return pl.concat(frame for frame, _ in batches)
