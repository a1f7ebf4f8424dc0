"""Self-contained HTML pages, with no script and nothing to fetch."""

import html
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from foldfit.encoding.schema import as_dates
from foldfit.errors import InputError
from foldfit.graph.fitted import Fitted
from foldfit.report import plots, wording

_TEMPLATES = Environment(
    loader=PackageLoader("foldfit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["wording"] = wording
_TEMPLATES.filters["figure"] = wording.figure


def _curve(fitted: Fitted) -> dict[str, Any] | None:
    """The model along its only column, if it has only one."""
    if len(fitted.schema.columns) != 1 or "forecasts" in fitted.pictures:
        return None
    if (column := fitted.schema.columns[0]).kind == "category":
        return None
    values = np.linspace(column.low, column.high, 200)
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


def model_page(fitted: Fitted, points: Any) -> str:
    summary, pictures, curve = fitted.summary, fitted.pictures, _curve(fitted)
    target, pairs = summary["target"], (pictures["actual"], pictures["predicted"])
    effects = [] if curve else pictures["effects"]
    if "forecast" in summary:  # whose plots show the time's effect better
        effects = [own for own in effects if own["column"] != fitted.schema.time]
    means = np.array([mean for shape in effects for mean in shape["mean"]] or [0.0], float)
    margin = 0.06 * (np.nanmax(means) - np.nanmin(means)) or 1.0
    limits = np.nanmin(means) - margin, np.nanmax(means) + margin
    measure = next(iter(wording.leaderboard_figures(summary)))
    return _TEMPLATES.get_template("model.html").render(
        summary=summary,
        fitted_curve=curve and plots.fitted_curve(curve, points, target, wide=True),
        curves={
            name: plots.validation_curve(shape, measure)
            for name, shape in pictures["curves"].items()
        },
        forecasts=[
            (own["name"] or "History and forecast", plots.forecast(own, target, not n, wide=not n))
            for n, own in enumerate(pictures.get("forecasts", []))
        ],
        against_actual=plots.predicted_against_actual(*pairs, target),
        residuals=plots.residuals(*pairs, target),
        effects={shape["column"]: plots.effect(shape, target, limits) for shape in effects},
    )


def study_page(study: dict[str, Any]) -> str:
    plot = plots.study_curves(study, wide=True)
    return _TEMPLATES.get_template("study.html").render(summary=study, plot=plot)


def embedded(page: str) -> str:
    """For a notebook: in a frame, so that neither's styles or MathJax reach the other."""
    style = "width:100%;height:720px;border:0;background:white"
    source = html.escape(page)
    return f'<iframe sandbox title="foldfit report" style="{style}" srcdoc="{source}"></iframe>'
