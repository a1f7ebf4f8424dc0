"""The report of a written formula: its table, and the plots that check its assumptions."""

from itertools import cycle
from statistics import NormalDist
from typing import Any

import numpy as np

from foldfit.explaining.examples import examples
from foldfit.graph.fitted import Fitted
from foldfit.report import bars, coefficients, plots
from foldfit.report.pages import TEMPLATES, accuracy, curve_of
from foldfit.report.plots import GREY, ORANGE, dots, plot, short_label

_LABELLED_ROWS = 3
# From the lowest row up, so that the labels of close rows do not meet.
_CORNERS = ((2, -11), "left"), ((-3, 3), "right"), ((3, 3), "left")


def _name_rows(axes: Any, x: Any, y: Any, rows: dict[str, Any], named: list[int]) -> None:
    marked = np.flatnonzero(np.isin(rows["row"], named) & np.isfinite(x) & np.isfinite(y))
    for at, (offset, side) in zip(marked[np.argsort(y[marked])], cycle(_CORNERS)):
        axes.plot(x[at], y[at], ".", color=ORANGE, ms=9)
        axes.annotate(
            f"{rows['row'][at]}",
            (x[at], y[at]),
            offset,
            ha=side,
            textcoords="offset points",
            color=ORANGE,
            size=9,
        )
    axes.margins(0.08)


@plot
def _residuals(axes: Any, rows: dict[str, Any], named: list[int], response: str) -> None:
    """Over their standard errors, if those are known: weights and counts make them differ."""
    key = "studentized" if "studentized" in rows else "residual"
    dots(axes, rows["fitted"], rows[key])
    axes.axhline(0, color=GREY, lw=1)
    _name_rows(axes, rows["fitted"], rows[key], rows, named)
    axes.set(
        xlabel=f"fitted {short_label(response)}",
        ylabel="studentized residual" if "studentized" in rows else key,
    )


@plot
def _quantiles(axes: Any, rows: dict[str, Any], named: list[int]) -> None:
    """Of the random sample alone. The line goes through the quartiles."""
    values = rows.get("studentized", rows["residual"]).copy()
    values[rows["sampled"] :] = np.nan
    order, normal = np.argsort(values)[: np.count_nonzero(~np.isnan(values))], NormalDist()
    expected = np.full(len(values), np.nan)
    expected[order] = [normal.inv_cdf((rank + 0.5) / len(order)) for rank in range(len(order))]
    dots(axes, expected[order], values[order])
    if len(finite := values[np.isfinite(values)]):
        low, high = np.quantile(finite, [0.25, 0.75])
        ends = expected[order[[0, -1]]]
        axes.plot(
            ends,
            (low + high) / 2 + ends * (high - low) / 2 / normal.inv_cdf(0.75),
            color=GREY,
            lw=1,
        )
    _name_rows(axes, expected, values, rows, named)
    axes.set(
        xlabel="normal quantile",
        ylabel="studentized residual" if "studentized" in rows else "residual",
    )


@plot
def _leverage(axes: Any, rows: dict[str, Any], named: list[int]) -> None:
    dots(axes, rows["leverage"], rows["studentized"])
    axes.axhline(0, color=GREY, lw=1)
    _name_rows(axes, rows["leverage"], rows["studentized"], rows, named)
    axes.set(xlabel="leverage", ylabel="studentized residual")
    axes.set_xlim(left=0)


def formula_page(fitted: Fitted, points: Any) -> str:
    summary, pictures = fitted.summary, fitted.pictures
    figures, rows, target = summary["inference"], pictures["rows"], summary["target"]
    named = [own["row"] for own in figures.get("influential", [])[:_LABELLED_ROWS]]
    checks = {
        "Residuals against fitted values": _residuals(rows, named, figures["response"]),
        "Normal quantile plot": _quantiles(rows, named),
    }
    checks |= {"Residuals against leverage": _leverage(rows, named)} if "leverage" in rows else {}
    curve = curve_of(fitted)
    return TEMPLATES.get_template("formula.html").render(
        summary=summary,
        coefficients=coefficients,
        fitted_curve=curve and plots.fitted_curve(curve, points, target, wide=True),
        examples=bars.of_examples(examples(fitted)),
        checks=checks,
        accuracy=accuracy(fitted),
    )
