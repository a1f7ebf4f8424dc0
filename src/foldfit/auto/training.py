"""Test the whole procedure on rows that it never sees, then run it on every row."""

import math
from typing import Any

import numpy as np

from foldfit.auto import checks, contest, explain
from foldfit.auto.contest import Contest
from foldfit.auto.dataset import Dataset
from foldfit.auto.families.members import Blend
from foldfit.auto.fitted import Clues, Fitted, Predictor, Tested
from foldfit.auto.options import Options
from foldfit.auto.reading import Training, read_test_file
from foldfit.auto.schema import Schema
from foldfit.blocks import progress
from foldfit.blocks.rows import Floats, Split
from foldfit.blocks.threads import parallel_map
from foldfit.errors import InputError
from foldfit.selection.conformal import Intervals
from foldfit.selection.metrics import Errors

OUTER_DRAW, TEST_SHARES = 1, np.array([0.8, 0.2])
_NESTED_BELOW, _FEWEST_TEST_GROUPS = 2000, 20
MOST_TEST_ROWS, _SHOWN_ROWS = 100_000, 2000


def predictor(schema: Schema, blend: Blend, options: Options) -> Predictor:
    return Predictor(schema, blend, guarded=not options.models)


def check_splittable(data: Dataset, options: Options) -> None:
    if options.folds:
        data.layout.fold_shares(options.folds)
    fewest = 3 + 2 * (data.layout.times is not None)
    if data.layout.units < fewest:
        raise InputError(
            f"There are only {data.layout.units} {data.layout.unit}. At least {fewest} are needed "
            "to choose a model on some and test it on others."
        )


def _nested(training: Training, options: Options) -> tuple[Tested, Contest, Blend]:
    data, layout = training.data, training.data.layout
    # Each outer model has fewer rows than the final one, which matters most when they are few.
    folds = 10 if len(data) < 200 or layout.units < 30 else 5
    splits = layout.folds(min(folds, layout.units // (1 + (layout.times is not None))), OUTER_DRAW)
    everything = Split(np.arange(len(data)), np.arange(0))
    jobs = [everything, *(splits[number] for number in range(len(splits)))]

    def run(split: Split) -> tuple[Floats, Contest, Blend]:
        train = data.take(split.train)
        held = contest.hold(train, options)
        blend = held.build(train)
        advance(1)
        return (
            predictor(training.schema, blend, options).predict(data.rows.x[split.test]),
            held,
            blend,
        )

    with progress.task("Choosing and testing", len(jobs)) as advance:
        results = parallel_map(run, jobs)
    rows = np.concatenate([split.test for split in jobs])
    predictions = np.concatenate([result[0] for result in results])
    _, held, blend = results[0]
    return Tested(data.take(np.sort(rows)), predictions[np.argsort(rows)], "nested"), held, blend


def _held_out(training: Training, options: Options) -> tuple[Tested, Contest, Blend]:
    data = train = training.data
    if options.test is None:
        split = data.layout.hold_out(TEST_SHARES, OUTER_DRAW)
        train, test = data.take(split.train), data.take(split.test[:MOST_TEST_ROWS])
    else:
        test = read_test_file(training, options)
    with progress.task("Choosing and testing", 10) as advance:
        held = contest.hold(train, options)
        advance(5)
        blend = held.build(train)
        advance(1)
        predictions = predictor(training.schema, blend, options).predict(test.rows.x)
        advance(2)
        if train is not data:
            blend = held.build(data)
    return Tested(test, predictions, "holdout" if options.test is None else "file"), held, blend


def train(training: Training, options: Options) -> Fitted:
    data = training.data
    check_splittable(data, options)
    few_groups = (
        data.layout.times is None and data.layout.units * TEST_SHARES[1] < _FEWEST_TEST_GROUPS
    )
    nested = options.test is None and (len(data.without_copies) < _NESTED_BELOW or few_groups)
    tested, held, blend = (_nested if nested else _held_out)(training, options)
    return conclude(training, options, tested, held, blend, blend)


def test_figures(tested: Tested) -> dict[str, Any]:
    data, errors = tested.data, Errors()
    errors.add(data.y, tested.predictions, data.rows.all_weights, data.layout.clusters())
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
    training: Training, options: Options, tested: Tested, held: Contest, blend: Blend, quick: Blend
) -> Fitted:
    """Summarise a tested model. `quick` is the same model, or one that is cheaper to probe."""
    schema, data = training.schema, training.data
    importance = explain.importance(quick, schema, data)
    clues = Clues.choose(schema, data, list(importance), 1 + min(len(tested.data) // 150, 3))
    order = np.argsort(tested.data.draws, kind="stable")
    residuals = (tested.data.y - tested.predictions)[order]
    intervals = Intervals.calibrate(
        clues.of(tested.data.rows.x, tested.predictions)[order], residuals
    )

    test, leaderboard = test_figures(tested), held.leaderboard()
    baseline = contest.mean_member(data).predict(tested.data.rows.x) - tested.data.y
    summary: dict[str, Any] = training.summary | {
        "leaderboard": leaderboard,
        "chosen": held.chosen,
        "description": explain.describe(blend, leaderboard, schema, named=bool(options.models)),
        **explain.formula(blend, schema),
        "importance": importance,
        "test": test,
        "baseline_rmse": np.sqrt(np.average(baseline**2, weights=tested.data.rows.weights)),
        "contains_training_rows": any(m.name in ("radial", "knn", "kernel") for m in blend.members),
    }
    summary["warnings"] = [
        *summary.pop("warnings"),
        *checks.about_test(tested, schema, test["r2"], held.chosen),
    ]
    pictures = {
        "curves": {
            entry.name: entry.curve
            for entry in held.entries
            if len(entry.curve.get("values", ())) > 1
        },
        "effects": explain.effects(
            quick, schema, data, [n for n, size in importance.items() if size]
        ),
    }
    shown = order[:_SHOWN_ROWS]
    points = {"actual": tested.data.y[shown], "predicted": tested.predictions[shown]}
    return Fitted(
        predictor(schema, blend, options),
        clues,
        intervals,
        plain_json(summary),
        plain_json(pictures) | points,
    )
