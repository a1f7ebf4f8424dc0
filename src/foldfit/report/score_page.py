"""The page of `score --report`: the verdict, the errors then and now, and what has drifted."""

from typing import Any

import numpy as np

from foldfit.auto.describing import by_tenth
from foldfit.blocks.rows import Floats
from foldfit.encoding.levels import BLANK_LEVEL
from foldfit.encoding.schema import Column, as_dates
from foldfit.graph.fitted import Fitted
from foldfit.report import plots, score_wording, wording
from foldfit.report.pages import TEMPLATES
from foldfit.report.plots import plot, short_label
from foldfit.selection.metrics import tested_loss
from foldfit.serving.scoring import Scored
from foldfit.staleness.drift import Change

_DRAWN_COLUMNS, _DRAWN_BINS = 6, 12
_UNITS: list[Any] = ["D", "m", "s", "us"]  # of time
_ERROR_BINS, _WILD_SHARE = (6, 30), 0.01


@plot
def _errors(axes: Any, then: Floats, now: Floats, target: str) -> None:
    """The wildest errors are counted in the end bins, or they would squeeze the rest."""
    ends = np.array([np.quantile(own, [_WILD_SHARE, 1 - _WILD_SHARE]) for own in (then, now)])
    count = int(np.clip(min(len(then), len(now)) ** 0.5, *_ERROR_BINS))
    edges = np.histogram_bin_edges(np.append(ends, 0.0), count)
    for errors, colour, label in ((then, plots.GREY, "at fitting"), (now, plots.BLUE, "now")):
        shares = np.histogram(np.clip(errors, edges[0], edges[-1]), edges)[0] / len(errors)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.45, label=label)
    axes.axvline(0, color=plots.ORANGE, lw=1.2)
    axes.set(xlabel=f"predicted − actual {short_label(target, 16)}", ylabel="share of rows")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 0.95))


def _edge_names(column: Column, edges: list[float]) -> list[str]:
    """With as few digits as tell them apart."""
    if column.kind == "date":
        versions = (np.datetime_as_string(as_dates(np.array(edges)), u).tolist() for u in _UNITS)
    else:
        versions = ([wording.figure(edge, digits) for edge in edges] for digits in range(3, 18))
    return next((list(own) for own in versions if len(set(own)) == len(own)), [*map(str, edges)])


def _range_names(column: Column, edges: list[float]) -> list[str]:
    if not edges:
        return ["filled in"]
    halves = [column.low, column.high, *(2 * edge for edge in edges)]
    if column.kind == "number" and not any(own % 1 for own in halves):  # of whole numbers
        lasts, firsts = ([f"{edge // 1 + step:.0f}" for edge in edges] for step in (0, 1))
    else:
        lasts = firsts = _edge_names(column, edges)
    inner = (a if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts[1:], strict=False))
    return [f"up to {lasts[0]}", *inner, f"over {lasts[-1]}"]


def _bin_names(column: Column, change: Change) -> list[str]:
    if change.histogram.binning == "levels":
        return [*column.levels, "a new level", BLANK_LEVEL]
    return [*_range_names(column, change.histogram.edges), BLANK_LEVEL]


def _shares(column: Column, change: Change) -> list[tuple[str, float, float]]:
    """Each bin's name, and its share then and now. Of many levels, those that changed most."""
    if change.histogram.binning == "hashed":
        return []
    then, now, names = np.array(change.histogram.shares), change.shares, _bin_names(column, change)
    shown = np.sort(np.argsort(-np.abs(now - then), kind="stable")[:_DRAWN_BINS])
    return [(names[place], then[place], now[place]) for place in shown if then[place] or now[place]]


def _comparison(now: dict[str, Any], then: dict[str, Any]) -> list[list[str]]:
    pairs = zip(wording.errors(then), wording.errors(now), strict=True)
    return [
        ["", "at fitting", "now"],
        *([name, before, after] for (name, before, _), (_, after, _) in pairs),
        ["bias", *(wording.figure(now[key], 3) for key in ("bias_at_fitting", "bias"))],
        ["rows", f"{then['rows']:,}", f"{now['rows']:,}"],
    ]


def score_page(fitted: Fitted, scored: Scored, command: str) -> str:
    summary, schema, now = fitted.summary, fitted.schema, scored.figures
    target, (actual, predicted, weights, exposures) = summary["target"], scored.sample
    loss, rates = tested_loss(summary["test"]), bool(schema.exposure)
    tenths = by_tenth(actual, predicted, weights, exposures if rates else None, loss)
    before = fitted.pictures["predicted"] - fitted.pictures["actual"]
    return TEMPLATES.get_template("score.html").render(
        summary=summary | {"warnings": scored.warnings, "command": command},
        words=score_wording,
        now=now,
        comparison=_comparison(now, summary["test"]),
        errors=_errors(before, predicted - actual, target),
        tenths=tenths
        and plots.by_tenth(tenths, f"{target} per {schema.exposure}" if rates else target),
        rates=rates,
        rows=plots.predicted_against_actual(actual, predicted, target),
        count=len(actual),
        drawn=[
            (own, _shares(schema.owners[own.histogram.slot], own))
            for own in scored.changes[:_DRAWN_COLUMNS]
        ],
        others=scored.changes[_DRAWN_COLUMNS:],
    )
