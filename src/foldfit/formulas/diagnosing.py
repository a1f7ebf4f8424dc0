"""Each row's residual, leverage and influence (Belsley, Kuh and Welsch, 1980)."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldfit.auto.applying import each_batch
from foldfit.blocks.rows import Floats
from foldfit.blocks.workers import Budget
from foldfit.encoding.dataset import scored_rows
from foldfit.errors import InputError, warn
from foldfit.formulas.inferring import ALONE
from foldfit.graph.fitted import Fitted
from foldfit.graph.inference import Equation, Uncertainty
from foldfit.losses import Loss, parse_loss
from foldfit.tables.sources import Source

_NAMES = "fitted", "residual", "leverage", "studentized", "cooks_distance"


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


def diagnostics(fitted: Fitted, source: Source, budget: Budget) -> pl.DataFrame:
    (equation, uncertainty), schema = classical(fitted, "diagnostics"), fitted.schema
    loss = parse_loss(fitted.summary["test"]["loss"])
    if not uncertainty.exact:
        warn(
            "With so many levels of several fixed effects, their part of the leverage is taken as "
            "that of a balanced panel."
        )

    def diagnose(typed: pl.DataFrame, _: Any, __: Any) -> pl.DataFrame:
        if schema.weights and schema.weights not in typed.columns:
            raise InputError(f"{source.name} lacks {schema.weights!r}, the model's weights.")
        data, values = scored_rows(typed, schema), np.full((len(_NAMES), len(typed)), np.nan)
        found = influence(
            equation, loss, np.hstack([data.rows.x, data.rows.y]), data.rows.all_weights
        )
        values[:, data.places] = [found[name] for name in _NAMES]
        return pl.DataFrame(dict(zip(_NAMES, values, strict=True))).fill_nan(None)

    ask = partial(schema.plan, source.reading, labelled=True)
    return pl.concat([*each_batch(diagnose, ask, (), fitted, source, budget)])
