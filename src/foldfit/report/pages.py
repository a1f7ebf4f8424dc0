"""Self-contained HTML pages, with no script and nothing to fetch."""

import html
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from foldfit.auto.describing import by_tenth
from foldfit.encoding.schema import as_dates
from foldfit.errors import InputError
from foldfit.explaining.examples import examples
from foldfit.graph.fitted import Fitted
from foldfit.losses import SQUARED
from foldfit.report import bars, plots, wording

_SHORT_NAME = 22  # letters, on average: longer ones get a table twice as wide
TEMPLATES = Environment(
    loader=PackageLoader("foldfit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals["wording"] = wording
TEMPLATES.filters["figure"] = wording.figure


def curve_of(fitted: Fitted) -> dict[str, Any] | None:
    """The model along its only column, if it has only one."""
    if len(fitted.schema.columns) != 1 or "forecasts" in fitted.pictures:
        return None
    if (column := fitted.schema.columns[0]).kind == "category":
        return None
    values = np.linspace(column.low, column.high, 200)
    if column.kind == "number" and 0 < column.low < column.high:  # smooth on a log axis too
        values = np.union1d(values, np.geomspace(column.low, column.high, 50))
    cells = pl.Series(column.name, as_dates(values) if column.kind == "date" else values)
    x = fitted.schema.matrix(cells.to_frame())
    curve: dict[str, Any] = {
        "column": column.name,
        "kind": column.kind,
        "x": values,
        "y": fitted.prediction.predict(x),
    }
    weights = fitted.equation.weights_at(values) if fitted.equation else None
    with suppress(InputError):  # too few rows
        curve["band"] = fitted.intervals.around(x, curve["y"], 0.9, weights)
    return curve


def _effect(shape: dict[str, Any], target: str) -> dict[str, Any]:
    found, names = {"column": shape["column"], "note": shape.get("note", "")}, shape["values"]
    if shape["kind"] != "category":
        return found | {"image": plots.effect(shape, target)}
    broad = sum(map(len, names)) > _SHORT_NAME * len(names)
    return found | {"bars": bars.of_levels(names, shape["mean"]), "broad": broad}


def _effects(fitted: Fitted) -> list[dict[str, Any]]:
    """Without that of a forecast's time, which its own plots show better."""
    schema, summary = fitted.schema, fitted.summary
    hidden = {*bars.of_importance(summary)["idle"], schema.time if "forecast" in summary else None}
    shapes = [
        shape
        for shape in fitted.pictures["effects"]
        if shape["column"] not in hidden and None not in shape["mean"] and np.ptp(shape["mean"])
    ]
    return [_effect(shape, _predicted(fitted)) for shape in shapes]


def _predicted(fitted: Fitted) -> str:
    """What effects and tenths are in."""
    return str(fitted.summary["target"]) + " (rate)" * bool(fitted.schema.exposure)


def accuracy(fitted: Fitted) -> dict[str, Any]:
    """The plots of the test's predictions."""
    pictures, target = fitted.pictures, fitted.summary["target"]
    actual, predicted = pictures["actual"], pictures["predicted"]
    if not bars.of_importance(fitted.summary)["bars"]:  # only the folds would tell the tenths apart
        tenths = None
    elif (
        "tenths" in pictures or fitted.schema.weights
    ):  # the first format has only unweighted pairs
        tenths = pictures.get("tenths")
    else:
        tenths = by_tenth(actual, predicted, np.ones(len(actual)), None, SQUARED)
    return {
        "tenths": tenths and plots.by_tenth(tenths, _predicted(fitted)),
        "rates": bool(fitted.schema.exposure),
        "rows": plots.predicted_against_actual(actual, predicted, target),
        "count": len(actual),
    }


def model_page(fitted: Fitted, points: Any) -> str:
    summary, pictures, curve = fitted.summary, fitted.pictures, curve_of(fitted)
    target, measure = summary["target"], next(iter(wording.leaderboard_figures(summary)))
    return TEMPLATES.get_template("model.html").render(
        summary=summary,
        accuracy=accuracy(fitted),
        forecasts=[
            (own["name"] or "History and forecast", plots.forecast(own, target, not n, wide=not n))
            for n, own in enumerate(pictures.get("forecasts", []))
        ],
        fitted_curve=curve and plots.fitted_curve(curve, points, target, wide=True),
        columns=bars.of_importance(summary),
        effects=[] if curve else _effects(fitted),
        examples=bars.of_examples(examples(fitted)),
        exposure=fitted.schema.exposure,
        curves={
            name: plots.validation_curve(shape, measure)
            for name, shape in pictures["curves"].items()
        },
        residuals=plots.residuals(pictures["actual"], pictures["predicted"], target),
    )


def study_page(study: dict[str, Any]) -> str:
    plot = plots.study_curves(study, wide=True)
    return TEMPLATES.get_template("study.html").render(summary=study, plot=plot)


def embedded(page: str) -> str:
    """For a notebook: in a frame, so that neither's styles or MathJax reach the other."""
    style = "width:100%;height:720px;border:0;background:white"
    source = html.escape(page)
    return f'<iframe sandbox title="foldfit report" style="{style}" srcdoc="{source}"></iframe>'
