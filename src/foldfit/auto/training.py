"""Test the whole procedure on rows that it never sees, then run it on every row."""

from typing import Any, NamedTuple

import numpy as np

from foldfit.auto import policy
from foldfit.auto.contest import Built, Contest, run_contest
from foldfit.auto.options import Options
from foldfit.auto.preparing import Prepared, read_test_file
from foldfit.auto.summary import conclude
from foldfit.blocks import progress
from foldfit.blocks.rows import Floats, Split
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks, InMemory
from foldfit.graph.fitted import Fitted
from foldfit.selection.splits import TEST_SHARES, TEST_SHUFFLE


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
    test = data.take(np.flatnonzero(tested)[: policy.MOST_TEST_ROWS])
    return HoldOut(data.take(np.flatnonzero(~tested)), test, "holdout", cuts)


def _nested(prepared: Prepared, options: Options) -> tuple[Tested, Contest, Built]:
    data, layout = prepared.data, prepared.data.layout
    few = len(data) < policy.FEW_ROWS or layout.units < policy.FEW_GROUPS
    folds = policy.OUTER_FOLDS_OF_FEW if few else policy.OUTER_FOLDS
    splits = layout.folds(
        min(folds, layout.units // (1 + (layout.times is not None))), TEST_SHUFFLE
    )
    everything = Split(np.arange(len(data)), np.arange(0))
    jobs = [everything, *(splits[number] for number in range(len(splits)))]

    def run(split: Split) -> tuple[Floats, tuple[Contest, Built] | None]:
        train = data.take(split.train)
        contest = run_contest(train, options)
        (built,) = contest.build(prepared.schema.ranging_over(train.rows.x), [InMemory(train)])
        advance(1)
        kept = (contest, built) if split is everything else None
        return built.node.predict(data.rows.x[split.test]), kept

    with progress.task("Choosing and testing", len(jobs)) as advance:
        predictions, (final, *_) = zip(*parallel_map(run, jobs), strict=True)
    rows = np.concatenate([split.test for split in jobs])
    tested = Tested(
        data.take(np.sort(rows)), np.concatenate(predictions)[np.argsort(rows)], "nested"
    )
    contest, built = final
    return tested, contest, built


def _tested_once(prepared: Prepared, options: Options) -> tuple[Tested, Contest, Built]:
    train, test, method, _ = hold_out(prepared, options)
    with progress.task("Choosing and testing", 10) as advance:
        contest = run_contest(train, options)
        advance(5)
        versions: list[Blocks] = [InMemory(data) for data in dict.fromkeys([train, prepared.data])]
        built = contest.build(prepared.schema, versions)
        advance(3)
        return Tested(test, built[0].node.predict(test.rows.x), method), contest, built[-1]


def train(prepared: Prepared, options: Options) -> Fitted:
    data = prepared.data
    check_splittable(data, options)
    few_groups = (
        data.layout.times is None and data.layout.units * TEST_SHARES[1] < policy.FEWEST_TEST_GROUPS
    )
    nested = options.test is None and (len(data.without_copies) < policy.NESTED_BELOW or few_groups)
    tested, contest, built = (_nested if nested else _tested_once)(prepared, options)
    return conclude(prepared, tested, contest, built, built.node)
