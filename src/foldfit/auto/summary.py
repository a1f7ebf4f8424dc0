"""What is said of a tested model: its summary, its intervals and what the report draws."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from foldfit.auto import checks, describing, horizons
from foldfit.auto.calibrating import calibrate
from foldfit.auto.contest import Built, Contest
from foldfit.auto.outlook import outlook
from foldfit.auto.preparing import Prepared
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema
from foldfit.errors import listing
from foldfit.explaining.background import make_background
from foldfit.families.history import clock
from foldfit.graph.cases import Cases, cases_in_distance, cases_in_time
from foldfit.graph.fitted import Fitted
from foldfit.graph.nodes import Node
from foldfit.losses import Loss
from foldfit.selection.metrics import Errors
from foldfit.staleness import reference

_SHOWN_ROWS = 2000


def test_figures(tested: Tested, loss: Loss) -> dict[str, Any]:
    data, weights = tested.data, tested.data.rows.all_weights
    errors = Errors(loss.scaled_to(data.y - tested.predictions, weights))
    layout = data.layout
    errors.add(data.y, tested.predictions, weights, layout.keys, layout.times, data.exposures)
    return errors.describe(tested.method)


def test_pictures(tested: Tested, loss: Loss) -> dict[str, Any]:
    """Some pairs of actual and predicted targets, and the two by tenth from all of the rows."""
    data, predictions = tested.data, tested.predictions
    shown = np.argsort(data.draws, kind="stable")[:_SHOWN_ROWS]
    tenths = describing.by_tenth(data.y, predictions, data.rows.all_weights, data.exposures, loss)
    return {"actual": data.y[shown], "predicted": predictions[shown], "tenths": plain_json(tenths)}


def plain_json(value: Any) -> Any:
    """With Python's own numbers, and None for any that is not finite."""
    if isinstance(value, dict):
        return {key: plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain_json(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def baseline_rmse(data: Dataset, tested: Dataset) -> float:
    """Of the mean of all the rows, or of their overall rate."""
    rate = np.average(data.y, weights=data.rows.weights)
    if data.exposures is not None:
        rate /= np.average(data.exposures, weights=data.rows.weights)
    errors = tested.y - rate * (1.0 if tested.exposures is None else tested.exposures)
    return float(np.sqrt(np.average(errors**2, weights=tested.rows.weights)))


def _notes(contest: Contest, built: Built, schema: Schema) -> Iterator[str]:
    search, bounds = contest.search, built.bounds
    held = [search.data.slots.numbers[slot] for slot in search.data.slots.ignored]
    if held and not all(contest.follows_series):
        yield (
            "trends that repeat a date's, failed on later rows or were named are held level: "
            f"{listing(held)}"
        )
    if search.judge.loss != search.loss:
        yield (
            "a few rows would decide the squared error, so the models are compared by a deviance, "
            "which also aims at the mean"
        )
    ends = {"at least": bounds.low, "at most": bounds.high}
    kept = [f"{side} {end:.10g}" for side, end in ends.items() if np.isfinite(end)]
    if kept and not search.loss.log_link:
        yield f"predictions are {' and '.join(kept)}, like the target"
    for column, text in schema.texts:
        figures = "; ".join(figure.name for figure in text.figures)
        yield (
            f"{column.name!r} is split into {len(text.words):,} words"
            + f" and figures ({figures})" * bool(figures)
        )
    if schema.exposure:
        yield f"a prediction is a rate times {schema.exposure!r}"


def _cases(prepared: Prepared, contest: Contest, built: Built) -> Cases | None:
    """In the distance of the largest member that has one, or else along a forecast's series."""
    data, timeline = prepared.data, prepared.schema.timeline
    rows = len(data) if prepared.whole else prepared.summary["rows_used"]
    for name in sorted(contest.shares, key=lambda name: -contest.shares[name]):
        if found := cases_in_distance(built.members[name].node, data, rows):
            return found
    if timeline and any(contest.follows_series):
        return cases_in_time(timeline, clock(timeline, data.rows.x), data, rows)
    return None


def conclude(
    prepared: Prepared, tested: Tested, contest: Contest, built: Built, quick: Node
) -> Fitted:
    """Summarise a tested model. `quick` is the same model, or one that is cheaper to probe."""
    schema, data, loss = prepared.schema, prepared.data, contest.search.loss
    for member in built.members.values():
        if member.fault:
            raise member.fault
    latest = horizons.at_latest_level(tested := horizons.with_origins(tested, data), data)
    importance, test = describing.importance(quick, schema, data), test_figures(latest, loss)
    schema = describing.with_labels_marked(quick, schema, data, test["rmse"])
    leaderboard = contest.leaderboard(built)
    summary: dict[str, Any] = prepared.summary | {
        "leaderboard": leaderboard,
        "chosen_by": contest.search.judge.loss.name,
        "chosen": contest.chosen,
        "description": describing.describe(
            contest.shares, built.members, leaderboard, schema, loss
        ),
        **describing.formula([*built.members.values()], schema),
        "importance": importance,
        "test": test,
        "baseline_rmse": baseline_rmse(data, latest.data),
        "contains_training_rows": any(node.holds_rows for node in built.node.graph)
        or any(contest.follows_series),
        "contains_training_words": bool(schema.texts),
    }
    summary["notes"] += [*_notes(contest, built, schema), *horizons.growth_note(tested, latest)]
    if schema.group and "standard_errors" in summary:
        summary["notes"].append(f"the standard errors are clustered by {schema.group!r}")
    summary["warnings"] = [
        *summary.pop("warnings"),
        *checks.about_test(tested, schema, test, contest.chosen),
    ]
    pictures: dict[str, Any] = {
        "curves": {entry.family.name: entry.curve for entry in contest.entries if entry.curve},
        "effects": describing.effects(
            quick, schema, data, [n for n, size in importance.items() if size]
        ),
    }
    points = test_pictures(tested, loss)
    intervals = calibrate(tested, schema, importance, built.bounds, data, loss)
    if tested.origins is not None:
        summary["forecast"], whole = horizons.describe(latest, loss), prepared.whole
        pictures["forecasts"] = outlook(schema, data, tested, quick, intervals, whole=whole)
        schema = horizons.with_horizon(schema, data, tested)
    node = built.node
    if not contest.search.textbook:
        node = horizons.for_new_series(node, quick, data, built.bounds, loss)
    return Fitted(
        schema,
        node,
        intervals,
        plain_json(summary),
        plain_json(pictures) | points,
        background=make_background(schema, quick, data.rows.x),
        cases=_cases(prepared, contest, built),
        reference=reference.summarise(schema, data, latest, summary),
    )
