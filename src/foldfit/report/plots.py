"""The report's plots, as SVG images. Users' text is drawn as text, never as mathematics."""

import base64
import io
import unicodedata
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from foldfit.encoding.schema import as_dates
from foldfit.errors import printable
from foldfit.report import wording
from foldfit.report.scales import PlainNumbers, is_wide, log_from, set_log

BLUE, ORANGE, GREY = "#2563a8", "#c2570c", "#6b7280"
_MOST_DATES = 7  # or their labels would run together
_FEW_DOTS, _MANY_DOTS = 50, 400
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
    "date.converter": "concise",
    "legend.frameon": False,
}


def plot(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def as_image(*arguments: Any, wide: bool = False) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Attempting to set identical")
            figure = Figure(figsize=(5.2, 3.3) if wide else (3.9, 2.9))
            axes = figure.subplots()
            axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
            axes.locator_params("x", nbins=6 if wide else 5)
            draw(axes, *arguments)
            for axis, room in ((axes.xaxis, 50 if wide else 33), (axes.yaxis, np.inf)):
                if isinstance(axis.get_major_formatter(), ScalarFormatter):
                    axis.set_major_formatter(PlainNumbers(room))
                if isinstance(dates := axis.get_major_locator(), AutoDateLocator):
                    dates.minticks, dates.maxticks = 3, dict.fromkeys(range(7), _MOST_DATES)
            figure.tight_layout(pad=0.5)
            figure.set_layout_engine(None)  # or saving would lay it out again
            figure.savefig(
                image := io.BytesIO(),
                format="svg",
                dpi=130,
                metadata={"Date": None, "Creator": None},
            )
        return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

    return as_image


def short_label(text: str, most: int = 30) -> str:
    """Cut in the middle, since long names tend to differ at an end. The page has them whole."""
    text = printable(text)
    width = len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    if width <= most:
        return text
    half = max((most - 1) * len(text) // width // 2, 1)
    return f"{text[:half]}…{text[-half:]}"


def dots(axes: Any, x: Any, y: Any) -> None:
    few, many = len(x) <= _FEW_DOTS, len(x) > _MANY_DOTS
    axes.plot(
        x,
        y,
        ".",
        color=BLUE,
        alpha=0.4 if many else 0.6,
        ms=4 if many else 9 if few else 6,
        mew=0,
        rasterized=many,
    )


def _by_prediction(axes: Any, actual: Any, predicted: Any, y: Callable[[Any], Any]) -> Any:
    """Dots along an axis of predictions, which is logarithmic for a skewed target.

    That has no room for predictions far under a target that is never negative, so they are marked
    at its edge. `y` gives the heights from the predictions as drawn, which are returned.
    """
    start = log_from(actual)
    floor = actual.min() / 2 if start is not None and actual.min() >= 0 else -np.inf
    under, drawn = predicted < floor, np.maximum(predicted, floor)
    dots(axes, drawn[~under], y(drawn)[~under])
    if under.any():
        words = f"{under.sum():,} predicted under {wording.figure(floor, 2)}"
        axes.plot(drawn[under], y(drawn)[under], "<", color=GREY, ms=4, label=words)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 0.97), handletextpad=0)
    axes.set_xlabel("predicted")
    if start is not None and is_wide(drawn, start):
        set_log(axes, "x", start)
    return drawn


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


@plot
def validation_curve(axes: Any, curve: dict[str, Any], measure: str) -> None:
    errors = np.array(curve.get("loss") or curve["rmse"], float)
    axes.plot(_setting_axis(axes, curve["parameter"], curve["values"]), errors, ".-", color=BLUE)
    axes.set_ylabel(measure)
    if np.nanmax(errors) > 20 * np.nanmin(errors) > 0:
        axes.set_ylim(0, 4 * np.nanmedian(errors))


@plot
def predicted_against_actual(axes: Any, actual: Any, predicted: Any, target: str) -> None:
    drawn = _by_prediction(axes, actual, predicted, lambda _: actual)
    diagonal = np.quantile(drawn, np.linspace(0, 1, 50))  # which bends if one axis is plain
    axes.plot(diagonal, diagonal, color=ORANGE, lw=1.2)
    start = log_from(actual)
    axes.set_ylabel(f"actual {short_label(target, 22 if start is None else 12)}")
    set_log(axes, "y", start)


@plot
def by_tenth(axes: Any, tenths: dict[str, list[float]], target: str) -> None:
    actual, predicted = (np.array(tenths[key], float) for key in ("actual", "predicted"))
    places, doubt = np.arange(1, len(actual) + 1), np.array(tenths["standard_error"], float)
    axes.plot(places, predicted, ".-", color=ORANGE, label="predicted")
    axes.plot(places, actual, "o", color=BLUE, ms=4, label="actual")
    axes.set(xticks=places, xlabel="lowest to highest prediction", ylabel=short_label(target, 20))
    axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 0.95))
    lows, highs = actual - 2 * doubt, actual + 2 * doubt
    if (least := min(actual.min(), predicted.min())) >= 0:
        lows = np.maximum(lows, 0)
    if least > 0 and log_from(predicted) == 0:
        set_log(axes, "y", 0)
        lows = np.maximum(lows, least / 2)
    axes.vlines(places, lows, highs, color=BLUE, lw=1)


@plot
def residuals(axes: Any, actual: Any, predicted: Any, target: str) -> None:
    """As ratios if the target is skewed and positive, since its errors grow with it."""
    if log_from(actual) == 0:
        drawn = _by_prediction(axes, actual, predicted, lambda drawn: actual / drawn)
        axes.axhline(1, color=ORANGE, lw=1.2)
        axes.set_ylabel("actual ÷ predicted")
        set_log(axes, "y", 0 if is_wide(actual / drawn, 0) else None)
    else:
        _by_prediction(axes, actual, predicted, lambda _: actual - predicted)
        axes.axhline(0, color=ORANGE, lw=1.2)
        axes.set_ylabel("actual − predicted")
        set_log(axes, "y", log_from(actual))
    axes.set_xlabel(axes.get_xlabel().replace("predicted", f"predicted {short_label(target, 16)}"))


@plot
def effect(axes: Any, shape: dict[str, Any], target: str) -> None:
    """On an axis of its own, which shows its shape however small it is."""
    means, values = np.array(shape["mean"], float), shape["values"]
    if shape["kind"] == "cycle":
        x = np.arange(len(values))
        axes.set_xticks(x[:: 1 + (len(x) > 7)], values[:: 1 + (len(x) > 7)])
    else:
        x = _along(values, shape["kind"])
        if shape["kind"] == "number" and not np.any(np.mod(values, 1)):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.plot(x, means, ".-" if len(means) <= 12 else "-", color=BLUE)
    axes.grid(axis="y", color="#e5e7eb")
    axes.set(xlabel=short_label(shape["column"]), ylabel=short_label(target, 26))


@plot
def fitted_curve(axes: Any, curve: dict[str, Any], points: Any, target: str) -> None:
    x = _along(curve["x"], curve["kind"])
    if "band" in curve:
        axes.fill_between(
            x, *curve["band"], color=ORANGE, alpha=0.15, lw=0, label="90% of new rows"
        )
    if points is not None:
        known = ~np.isnan(points.x[:, 0])
        dots(axes, _along(points.x[known, 0], curve["kind"]), points.y[known, 0])
    axes.plot(x, curve["y"], color=ORANGE, label="prediction")
    axes.set(xlabel=short_label(curve["column"]), ylabel=short_label(target, 24))
    axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    # A few standards keep plain axes, on which a line is straight.
    if points is not None and known.sum() > _FEW_DOTS and curve["y"].min() >= 0:
        y = points.y[known, 0]
        if (start := log_from(y)) is not None:
            set_log(axes, "y", start, y.min() / 2 if y.min() > 0 else None)
            if curve["kind"] == "number":
                set_log(axes, "x", log_from(points.x[known, 0]))


@plot
def forecast(axes: Any, picture: dict[str, Any], target: str, labelled: bool) -> None:
    kind = "date" if picture["dated"] else "number"
    (past, actual), (times, values) = (np.array(picture[own], float) for own in _FORECAST_LINES)
    axes.plot(_along(past, kind), actual, color=BLUE, lw=1.2, label="actual")
    style, x = ".-" if len(times) < 15 else "-", _along(times, kind)
    axes.plot(x, values, style, color=ORANGE, lw=1.2, label="forecast")
    if picture["band"]:
        band = np.array(picture["band"], float)
        axes.fill_between(x, *band, color=ORANGE, alpha=0.2, lw=0, label="90% band")
    axes.set_ylabel(short_label(target, 20) + ", averaged" * picture["averaged"])
    if labelled:
        axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


@plot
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
        ylabel=f"{measure} of {short_label(study['target'], 20)}",
        ylim=(0, min(axes.get_ylim()[1], ceiling) or 1),
    )
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
