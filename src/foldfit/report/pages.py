"""Self-contained HTML pages, with no script and nothing to fetch."""

import html
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from foldfit.auto.describing import by_tenth
from foldfit.encoding.schema import as_dates
from foldfit.errors import InputError
from foldfit.graph.fitted import Fitted
from foldfit.losses import SQUARED
from foldfit.report import plots, wording

_SHOWN_COLUMNS = 12
_SHORT_NAME = 22  # letters, on average: longer ones get a table twice as wide
_TEMPLATES = Environment(
    loader=PackageLoader("foldfit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["wording"] = wording
_TEMPLATES.filters["figure"] = wording.figure


class Bar(NamedTuple):
    """A line of a table of bars. Its ends are shares of the width."""

    name: str
    figure: str
    start: float
    length: float
    negative: bool = False


def diverging(names: list[str], figures: list[str], values: Any) -> list[Bar]:
    """Bars to either side of zero."""
    low, high = min(*values, 0.0), max(*values, 0.0)
    width = high - low or 1.0
    return [
        Bar(name, figure, (min(value, 0) - low) / width, abs(value) / width, value < 0)
        for name, figure, value in zip(names, figures, values, strict=True)
    ]


def _curve(fitted: Fitted) -> dict[str, Any] | None:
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


def _columns(summary: dict[str, Any]) -> dict[str, Any]:
    """Bars for those that matter most, and the names of the rest."""
    lines = wording.importances(summary)
    used = [line for line in lines if line[1] != "0"]
    return {
        "bars": [Bar(name, size, 0.0, share) for name, size, share in used[:_SHOWN_COLUMNS]],
        "minor": [name for name, _, _ in used[_SHOWN_COLUMNS:]],
        "idle": [name for name, size, _ in lines if size == "0"],
    }


def _effect(shape: dict[str, Any], target: str) -> dict[str, Any]:
    """A curve is a plot. Levels are a table, where a name of any length or script fits whole."""
    means = np.array(shape["mean"], float)
    found = {"column": shape["column"], "note": shape.get("note", "")}
    if shape["kind"] != "category":
        return found | {"image": plots.effect(shape, target)}
    order = np.argsort(-means, kind="stable")
    sizes = wording.figures(means[order].tolist(), float(np.ptp(means)))
    names = [shape["values"][place] for place in order]
    bars = diverging(names, sizes, means[order] - means.mean())
    return found | {"bars": bars, "broad": sum(map(len, names)) > _SHORT_NAME * len(names)}


def _effects(fitted: Fitted) -> list[dict[str, Any]]:
    """Without that of a forecast's time, which its own plots show better."""
    schema, summary = fitted.schema, fitted.summary
    hidden = {*_columns(summary)["idle"], schema.time if "forecast" in summary else None}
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
    if not _columns(fitted.summary)["bars"]:  # only the folds would tell the tenths apart
        tenths = None
    elif "tenths" in pictures or fitted.schema.weights:  # the first format has only unweighted pairs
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
    summary, pictures, curve = fitted.summary, fitted.pictures, _curve(fitted)
    target, measure = summary["target"], next(iter(wording.leaderboard_figures(summary)))
    return _TEMPLATES.get_template("model.html").render(
        summary=summary,
        accuracy=accuracy(fitted),
        forecasts=[
            (own["name"] or "History and forecast", plots.forecast(own, target, not n, wide=not n))
            for n, own in enumerate(pictures.get("forecasts", []))
        ],
        fitted_curve=curve and plots.fitted_curve(curve, points, target, wide=True),
        columns=_columns(summary),
        effects=[] if curve else _effects(fitted),
        exposure=fitted.schema.exposure,
        curves={
            name: plots.validation_curve(shape, measure)
            for name, shape in pictures["curves"].items()
        },
        residuals=plots.residuals(pictures["actual"], pictures["predicted"], target),
    )


def study_page(study: dict[str, Any]) -> str:
    plot = plots.study_curves(study, wide=True)
    return _TEMPLATES.get_template("study.html").render(summary=study, plot=plot)


def embedded(page: str) -> str:
    """For a notebook: in a frame, so that neither's styles or MathJax reach the other."""
    style = "width:100%;height:720px;border:0;background:white"
    source = html.escape(page)
    return f'<iframe sandbox title="foldfit report" style="{style}" srcdoc="{source}"></iframe>'
