"""The report's plots, as SVG images. Users' text is drawn as text, never as mathematics."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

from foldfit.encoding.schema import as_dates
from foldfit.errors import printable
from foldfit.report import wording

BLUE, ORANGE, GREY = "#2563a8", "#c2570c", "#6b7280"
_FORECAST_LINES = "history", "forecast"
_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "foldfit",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
    "legend.frameon": False,
}


def _plot(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def as_image(*arguments: Any, wide: bool = False) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Attempting to set identical")
            figure = Figure(figsize=(6.4, 3.8) if wide else (4.2, 3.0), layout="tight")
            axes = figure.subplots()
            axes.locator_params(nbins=5 if wide else 4)
            draw(axes, *arguments)
            figure.savefig(
                image := io.BytesIO(),
                format="svg",
                dpi=130,
                metadata={"Date": None, "Creator": None},
            )
        return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

    return as_image


def _label(text: str, most: int = 36) -> str:
    return printable(text if len(text) <= most else text[: most - 1] + "…")


def _dots(axes: Any, x: Any, y: Any) -> None:
    many = len(x) > 400
    axes.plot(
        x,
        y,
        ".",
        color=BLUE,
        alpha=0.3 if many else 0.6,
        ms=4 if many else 6,
        mew=0,
        rasterized=many,
    )


def _along(values: Any, kind: str) -> Any:
    return as_dates(values) if kind == "date" else values


def _setting_axis(axes: Any, parameter: str, values: Any) -> Any:
    """Where to draw each value. A wide range goes on a log scale, with 0 at its left end."""
    values = np.array(values, float)
    axes.set_xlabel(parameter)
    positive = values[values > 0]
    if parameter != "degree" and len(positive) and positive.max() > 15 * positive.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        few = len(values) <= 5
        axes.xaxis.set_major_locator(FixedLocator(positive) if few else LogLocator(numticks=5))
        axes.xaxis.set_minor_locator(NullLocator())
        return np.where(values > 0, values, positive.min() / 3)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=bool(np.all(values % 1 == 0))))
    return values


@_plot
def validation_curve(axes: Any, curve: dict[str, Any], measure: str) -> None:
    errors = np.array(curve.get("loss") or curve["rmse"], float)
    axes.plot(_setting_axis(axes, curve["parameter"], curve["values"]), errors, ".-", color=BLUE)
    axes.set_ylabel(f"cross-validated {measure}")
    if np.nanmax(errors) > 20 * np.nanmin(errors) > 0:
        axes.set_ylim(0, 4 * np.nanmedian(errors))


@_plot
def predicted_against_actual(axes: Any, actual: Any, predicted: Any, target: str) -> None:
    _dots(axes, actual, predicted)
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    axes.plot(ends, ends, color=GREY, lw=1)
    axes.set(xlabel=f"actual {_label(target)}", ylabel="predicted")


@_plot
def residuals(axes: Any, actual: Any, predicted: Any, target: str) -> None:
    _dots(axes, predicted, actual - predicted)
    axes.axhline(0, color=GREY, lw=1)
    axes.set(xlabel=f"predicted {_label(target)}", ylabel="actual − predicted")


@_plot
def effect(axes: Any, shape: dict[str, Any], target: str, limits: tuple[float, float]) -> None:
    means = np.array(shape["mean"], float)
    if shape["kind"] == "category":
        order = np.argsort(means)
        axes.plot(means[order], range(len(order)), "o", color=BLUE)
        axes.set_yticks(range(len(order)), [_label(shape["values"][n], 13) for n in order])
        axes.grid(axis="y", color="#e5e7eb")
        axes.set(xlabel=_label(target), xlim=limits, ylim=(-0.6, len(order) - 0.4))
    else:
        axes.plot(
            _along(shape["values"], shape["kind"]),
            means,
            ".-" if len(means) < 12 else "-",
            color=BLUE,
        )
        axes.set(xlabel=_label(shape["column"]), ylabel=_label(target, 28), ylim=limits)


@_plot
def fitted_curve(axes: Any, curve: dict[str, Any], points: Any, target: str) -> None:
    x = _along(curve["x"], curve["kind"])
    if "band" in curve:
        axes.fill_between(
            x, *curve["band"], color=ORANGE, alpha=0.15, lw=0, label="90% of new rows"
        )
    if points is not None:
        known = ~np.isnan(points.x[:, 0])
        _dots(axes, _along(points.x[known, 0], curve["kind"]), points.y[known, 0])
    axes.plot(x, curve["y"], color=ORANGE, label="prediction")
    axes.set(xlabel=_label(curve["column"]), ylabel=_label(target))
    axes.legend()


@_plot
def forecast(axes: Any, picture: dict[str, Any], target: str, labelled: bool) -> None:
    kind = "date" if picture["dated"] else "number"
    (past, actual), (times, values) = (np.array(picture[own], float) for own in _FORECAST_LINES)
    axes.plot(_along(past, kind), actual, color=BLUE, lw=1.2, label="actual")
    style, x = ".-" if len(times) < 15 else "-", _along(times, kind)
    axes.plot(x, values, style, color=ORANGE, lw=1.2, label="forecast")
    if picture["band"]:
        band = np.array(picture["band"], float)
        axes.fill_between(x, *band, color=ORANGE, alpha=0.2, lw=0, label="90% band")
    if kind == "date":  # or the labels would run together
        axes.xaxis.get_major_locator().maxticks = dict.fromkeys(range(7), 7)
        axes.xaxis.get_major_locator().minticks = 3
    axes.set_ylabel(_label(target, 28) + ", averaged" * picture["averaged"])
    if labelled:
        axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


@_plot
def study_curves(axes: Any, study: dict[str, Any]) -> None:
    curve = study["curve"]
    x = _setting_axis(axes, study["parameter"], [point["value"] for point in curve])
    measure, keys = wording.study_figures(study)
    styles = ("training", GREY, ".-"), ("validation", BLUE, ".-"), ("test", ORANGE, ":")
    for key, (name, colour, style) in zip(keys, styles, strict=True):
        axes.plot(
            x, np.array([point[key] for point in curve], float), style, color=colour, label=name
        )
    edges = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
    for verdict, colour in (("underfits", "#fde68a"), ("overfits", "#fecaca")):
        marked = [place for place, point in enumerate(curve) if point["fit"] == verdict]
        for place in marked:
            label = verdict if place == marked[0] else None
            axes.axvspan(
                edges[place],
                edges[place + 1],
                color=colour,
                alpha=0.45,
                lw=0,
                label=label,
                zorder=0,
            )
    chosen = next(place for place, point in enumerate(curve) if point["fit"] == "chosen")
    axes.axvline(x[chosen], color=BLUE, lw=1, ls="--", label="chosen")
    # Overfitting can run to millions, which would flatten everything else.
    ceiling = 2.5 * max(point[keys[0]] or 0 for point in curve)
    ceiling = max(ceiling, 2.5 * (curve[chosen][keys[1]] or 0))
    axes.set(
        ylabel=f"{measure} of {_label(study['target'])}",
        ylim=(0, min(axes.get_ylim()[1], ceiling) or 1),
    )
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
