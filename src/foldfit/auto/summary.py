"""What is said of a tested model: its summary, its intervals and what the report draws."""

import math
from typing import Any

import numpy as np

from foldfit.auto import checks, explain
from foldfit.auto.contest import Built, Contest
from foldfit.auto.preparing import Prepared
from foldfit.blocks.rows import Floats
from foldfit.encoding.dataset import Tested
from foldfit.errors import listing
from foldfit.families.filling import Filling
from foldfit.graph import building
from foldfit.graph.fitted import Fitted
from foldfit.graph.nodes import Node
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


def _intervals(prepared: Prepared, tested: Tested, by_importance: list[str]) -> tuple[Node, Floats]:
    """The size of a row's error, from its prediction and the numbers that matter most."""
    slots, order = prepared.schema.slots, np.argsort(tested.data.draws, kind="stable")
    ranked = (prepared.schema.slot_of[name] for name in by_importance)
    chosen = [slot for slot in ranked if slot < len(slots.numbers) and slot != slots.trend]
    chosen = chosen[: 1 + min(len(tested.data) // 150, 3)]
    clues = building.clues(chosen, Filling.learn(prepared.data).means[chosen].tolist())
    seen = clues.evaluate(np.column_stack([tested.data.rows.x, tested.predictions]))
    found = Intervals.calibrate(seen[order], (tested.data.y - tested.predictions)[order])
    size = building.error_size(clues, found.root_size, found.low, found.high, found.floor)
    return size, found.ratios


def conclude(
    prepared: Prepared, tested: Tested, contest: Contest, built: Built, quick: Node
) -> Fitted:
    """Summarise a tested model. `quick` is the same model, or one that is cheaper to probe."""
    schema, data, loss = prepared.schema, prepared.data, contest.search.validation.loss
    importance, test = explain.importance(quick, schema, data), test_figures(tested)
    baseline = loss.value(
        tested.data.y, np.array(loss.best_constant(data.y, data.rows.all_weights))
    )
    leaderboard = contest.leaderboard(built)
    summary: dict[str, Any] = prepared.summary | {
        "leaderboard": leaderboard,
        "chosen": contest.chosen,
        "description": explain.describe(contest.shares, built.members, leaderboard, schema),
        **explain.formula([*built.members.values()], schema),
        "importance": importance,
        "test": test,
        "baseline_rmse": loss.in_units(
            np.asarray(np.average(baseline, weights=tested.data.rows.weights))
        )[()],
        "contains_training_rows": any(node.holds_rows for node in built.node.graph),
    }
    if held := [data.slots.numbers[slot] for slot in contest.search.data.slots.ignored]:
        summary["notes"].append(
            "trends that repeat a date's, failed on later rows or were named are held level: "
            f"{listing(held)}"
        )
    summary["warnings"] = [
        *summary.pop("warnings"),
        *checks.about_test(tested, schema, test["r2"], contest.chosen),
    ]
    pictures = {
        "curves": {entry.family.name: entry.curve for entry in contest.entries if entry.curve},
        "effects": explain.effects(
            quick, schema, data, [n for n, size in importance.items() if size]
        ),
    }
    shown = np.argsort(tested.data.draws, kind="stable")[:_SHOWN_ROWS]
    points = {"actual": tested.data.y[shown], "predicted": tested.predictions[shown]}
    intervals = _intervals(prepared, tested, list(importance))
    return Fitted(
        schema, built.node, *intervals, plain_json(summary), plain_json(pictures) | points
    )
