"""Test the whole procedure on rows that it never sees, then run it on every row."""

from typing import Any, NamedTuple

import numpy as np

from foldfit.auto.contest import Contest, run_contest
from foldfit.auto.dataset import Dataset
from foldfit.auto.families.members import Blend
from foldfit.auto.fitted import Fitted, Predictor, Tested
from foldfit.auto.options import Options
from foldfit.auto.preparing import Prepared, read_test_file
from foldfit.auto.schema import Schema
from foldfit.auto.summary import conclude
from foldfit.blocks import progress
from foldfit.blocks.rows import Floats, Split
from foldfit.blocks.threads import parallel_map
from foldfit.errors import InputError
from foldfit.selection.splits import TEST_SHARES, TEST_SHUFFLE

_NESTED_BELOW, _FEWEST_TEST_GROUPS = 2000, 20
_MOST_TEST_ROWS = 100_000


def predict_unseen(
    schema: Schema, blend: Blend, train: Dataset, x: Floats, options: Options
) -> Floats:
    """As a model saved from `train` alone would."""
    return Predictor(schema.ranging_over(train.rows.x), blend, not options.models).predict(x)


def check_splittable(data: Dataset, options: Options) -> None:
    if options.folds:
        data.layout.fold_shares(options.folds)
    fewest = 3 + 2 * (data.layout.times is not None)
    if data.layout.units < fewest:
        raise InputError(
            f"There are only {data.layout.units} {data.layout.unit}. At least {fewest} are needed "
            "to choose a model on some and test it on others."
        )


class HoldOut(NamedTuple):
    train: Dataset
    test: Dataset
    method: str
    cuts: Any  # that set the test rows aside, if they are not a file's


def hold_out(prepared: Prepared, options: Options) -> HoldOut:
    data, cuts = prepared.data, prepared.data.layout.cuts(TEST_SHARES, TEST_SHUFFLE)
    if options.test is not None:
        return HoldOut(data, read_test_file(prepared, options), "file", cuts[:0])
    tested = data.layout.labels(cuts, TEST_SHUFFLE) > 0
    test = data.take(np.flatnonzero(tested)[:_MOST_TEST_ROWS])
    return HoldOut(data.take(np.flatnonzero(~tested)), test, "holdout", cuts)


def _nested(prepared: Prepared, options: Options) -> tuple[Tested, Contest, Blend]:
    data, layout = prepared.data, prepared.data.layout
    # Each outer model has fewer rows than the final one, which matters most when they are few.
    folds = 10 if len(data) < 200 or layout.units < 30 else 5
    splits = layout.folds(
        min(folds, layout.units // (1 + (layout.times is not None))), TEST_SHUFFLE
    )
    everything = Split(np.arange(len(data)), np.arange(0))
    jobs = [everything, *(splits[number] for number in range(len(splits)))]

    def run(split: Split) -> tuple[Floats, Contest, Blend]:
        train, x = data.take(split.train), data.rows.x[split.test]
        contest = run_contest(train, options)
        blend = contest.build(train)
        advance(1)
        return predict_unseen(prepared.schema, blend, train, x, options), contest, blend

    with progress.task("Choosing and testing", len(jobs)) as advance:
        results = parallel_map(run, jobs)
    rows = np.concatenate([split.test for split in jobs])
    predictions = np.concatenate([result[0] for result in results])
    _, contest, blend = results[0]
    return Tested(data.take(np.sort(rows)), predictions[np.argsort(rows)], "nested"), contest, blend


def _tested_once(prepared: Prepared, options: Options) -> tuple[Tested, Contest, Blend]:
    train, test, method, _ = hold_out(prepared, options)
    with progress.task("Choosing and testing", 10) as advance:
        contest = run_contest(train, options)
        advance(5)
        blend = contest.build(train)
        advance(1)
        predictions = predict_unseen(prepared.schema, blend, train, test.rows.x, options)
        advance(2)
        if train is not prepared.data:
            blend = contest.build(prepared.data)
    return Tested(test, predictions, method), contest, blend


def train(prepared: Prepared, options: Options) -> Fitted:
    data = prepared.data
    check_splittable(data, options)
    few_groups = (
        data.layout.times is None and data.layout.units * TEST_SHARES[1] < _FEWEST_TEST_GROUPS
    )
    nested = options.test is None and (len(data.without_copies) < _NESTED_BELOW or few_groups)
    tested, contest, blend = (_nested if nested else _tested_once)(prepared, options)
    return conclude(prepared, options, tested, contest, blend, blend)
