"""What is said of a tested model: its summary, its intervals and what the report draws."""

import math
from typing import Any

import numpy as np

from foldfit.auto import checks, explain
from foldfit.auto.contest import Contest, mean_member
from foldfit.auto.families.catalogue import family
from foldfit.auto.families.members import Blend
from foldfit.auto.fitted import Clues, Fitted, Predictor, Tested
from foldfit.auto.options import Options
from foldfit.auto.preparing import Prepared
from foldfit.errors import listing
from foldfit.selection.conformal import Intervals
from foldfit.selection.metrics import Errors

_SHOWN_ROWS = 2000


def test_figures(tested: Tested) -> dict[str, Any]:
    data, errors = tested.data, Errors()
    errors.add(
        data.y, tested.predictions, data.rows.all_weights, data.layout.keys, data.layout.times
    )
    return errors.describe(tested.method)


def plain_json(value: Any) -> Any:
    """With Python's own numbers, and None for any that is not finite."""
    if isinstance(value, dict):
        return {key: plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain_json(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def conclude(
    prepared: Prepared,
    options: Options,
    tested: Tested,
    contest: Contest,
    blend: Blend,
    quick: Blend,
) -> Fitted:
    """Summarise a tested model. `quick` is the same model, or one that is cheaper to probe."""
    schema, data = prepared.schema, prepared.data
    importance = explain.importance(quick, schema, data)
    clues = Clues.choose(schema, data, list(importance), 1 + min(len(tested.data) // 150, 3))
    order = np.argsort(tested.data.draws, kind="stable")
    residuals = (tested.data.y - tested.predictions)[order]
    intervals = Intervals.calibrate(
        clues.of(tested.data.rows.x, tested.predictions)[order], residuals
    )

    test, leaderboard = test_figures(tested), contest.leaderboard()
    baseline = mean_member(data).predict(tested.data.rows.x) - tested.data.y
    summary: dict[str, Any] = prepared.summary | {
        "leaderboard": leaderboard,
        "chosen": contest.chosen,
        "description": explain.describe(blend, leaderboard, schema, named=bool(options.models)),
        **explain.formula(blend, schema),
        "importance": importance,
        "test": test,
        "baseline_rmse": np.sqrt(np.average(baseline**2, weights=tested.data.rows.weights)),
        "contains_training_rows": any(family(m.name).holds_rows for m in blend.members),
    }
    if held := [data.slots.numbers[slot] for slot in contest.ignored]:
        summary["notes"].append(
            "trends that repeat a date's, or that failed on later rows, are held level: "
            f"{listing(held)}"
        )
    summary["warnings"] = [
        *summary.pop("warnings"),
        *checks.about_test(tested, schema, test["r2"], contest.chosen),
    ]
    pictures = {
        "curves": {
            entry.name: entry.curve
            for entry in contest.entries
            if len(entry.curve.get("values", ())) > 1
        },
        "effects": explain.effects(
            quick, schema, data, [n for n, size in importance.items() if size]
        ),
    }
    shown = order[:_SHOWN_ROWS]
    points = {"actual": tested.data.y[shown], "predicted": tested.predictions[shown]}
    return Fitted(
        Predictor(schema, blend, guarded=not options.models),
        clues,
        intervals,
        plain_json(summary),
        plain_json(pictures) | points,
    )
