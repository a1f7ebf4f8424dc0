"""Test the whole procedure on rows that it never sees, then run it on every row."""

from typing import Any, NamedTuple

import numpy as np

from foldfit.auto import policy
from foldfit.auto.contest import Built, Contest, run_contest
from foldfit.auto.horizons import last_time, rolling_splits, some_series
from foldfit.auto.options import LEAVE_ONE_OUT, Options
from foldfit.auto.preparing import Prepared, read_test_file
from foldfit.auto.summary import conclude
from foldfit.blocks import progress
from foldfit.blocks.ranks import median
from foldfit.blocks.rows import Floats, Folds, Split
from foldfit.blocks.threads import limit_threads, parallel_map
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.family import Nesting
from foldfit.families.groundwork import FEW_ROWS
from foldfit.graph.fitted import Fitted
from foldfit.graph.neighbours import stores_of
from foldfit.losses import Loss
from foldfit.selection.metrics import telling_rows
from foldfit.selection.splits import TEST_SHARES, TEST_SHUFFLE, Layout

_CHECKED_ROWS = 2000


def check_folds(layout: Layout, folds: int | None, most: int = policy.MOST_LEFT_OUT) -> None:
    if folds and folds != LEAVE_ONE_OUT:
        layout.fold_shares(folds)
    elif folds and layout.units > most:
        raise InputError(
            f"--folds loo would refit for each of {layout.units:,} {layout.unit}, and its limit is "
            f"{most:,}. Give a number of folds, or a least-squares --formula."
        )


def check_splittable(data: Dataset, options: Options) -> None:
    options.loss.check(data.y, repr(options.target))
    most = policy.MOST_LEFT_OUT if options.models else policy.MOST_LEFT_OUT_OF_A_SEARCH
    check_folds(data.layout, options.folds, most)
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


class Outcome(NamedTuple):
    contest: Contest
    built: Built


class Trial(NamedTuple):
    tested: Tested
    final: Outcome  # from all the rows
    proven: Outcome  # one that was tested


def inner_folds(outer: Folds, fold: int) -> Folds:
    """Of one fold's training rows, cut so that each inner fit is also another fold's.

    Folds a and b both need the fit that has seen neither. Nine folds are instead the cells of a
    3 x 3 grid that wraps round. Four lines pass through each cell, and the fit without a line
    serves all three of its cells.
    """
    others = outer.labels[outer.labels != fold].astype(np.intp)
    if len(outer) == 9:
        third = -(others // 3 + fold // 3) % 3 * 3 + -(others + fold) % 3
        others = np.minimum(others, third)
    kinds, labels = np.unique(others, return_inverse=True)
    return Folds(labels, len(kinds))


def _nested(prepared: Prepared, options: Options) -> Trial:
    data, layout = prepared.data, prepared.data.layout
    few = len(data) < policy.FEW_ROWS or layout.units < policy.FEW_GROUPS
    folds = policy.OUTER_FOLDS_OF_FEW if few else policy.OUTER_FOLDS
    splits = layout.folds(
        min(folds, layout.units // (1 + (layout.times is not None))), TEST_SHUFFLE
    )
    everything, fits = Split(np.arange(len(data)), np.arange(0)), dict[Any, Any]()
    jobs = [*(splits[number] for number in range(len(splits))), everything]

    # On more rows, a search tests only some folds, and their fits draw on all of its rows.
    small = len(data) < FEW_ROWS

    def nesting(number: int) -> Nesting | None:
        if not (small and isinstance(splits, Folds)) or options.folds not in (None, len(splits)):
            return None
        outermost = number == len(splits)
        return Nesting(splits if outermost else inner_folds(splits, number), fits, outermost)

    def run(number: int) -> tuple[Floats, Outcome | None]:
        train = data.take(jobs[number].train)
        # A small search's parts are too short to hand round, until the other threads fall idle.
        with limit_threads(1 if small and number < len(splits) else None):
            contest = run_contest(train, options, nesting=nesting(number))
            (built,) = contest.build(prepared.schema.ranging_over(train.rows.x), [InMemory(train)])
        advance(1)
        kept = Outcome(contest, built) if number >= len(splits) - 1 else None
        return built.node.predict(data.rows.x[jobs[number].test]), kept

    threads = 1 if data.rows.x.size < policy.THREADED_CELLS else None
    with limit_threads(threads), progress.task("Choosing and testing", len(jobs)) as advance:
        predictions, (*_, last, final) = zip(*parallel_map(run, range(len(jobs))), strict=True)
    rows = np.concatenate([split.test for split in jobs])
    tested = Tested(
        data.take(np.sort(rows)), np.concatenate(predictions)[np.argsort(rows)], "nested"
    )
    return Trial(tested, final, last)


def _rolling(prepared: Prepared, options: Options) -> Trial:
    """A forecast from each of several cut-offs, by a model that has seen nothing after it.

    A small table is searched afresh at each, and a larger one when it has grown. The final model
    has a search of its own, unless the table is large.
    """
    data = prepared.data
    large, growth = len(data) > policy.LARGE_SERIES, policy.STALE_GROWTH
    growth = 1 if len(data) < policy.SEARCHED_AFRESH else np.inf if large else growth
    splits = rolling_splits(data, policy.CUT_OFFS_OF_LARGE if large else policy.CUT_OFFS)
    splits = [Split(own.train, own.test[: policy.MOST_TEST_ROWS // len(splits)]) for own in splits]
    each, searched = list[dict[str, Floats]](), 0
    with progress.task("Choosing and testing", len(splits) + 1) as advance:
        for split in splits:
            train, x = data.take(split.train), data.rows.x[split.test]
            if not searched or len(train) > growth * searched:
                contest, searched = run_contest(some_series(train), options), len(train)
            schema, blocks = prepared.schema.ranging_over(train.rows.x), InMemory(train)
            found = contest.rule_predictions(schema, blocks, x)
            found["predictions"] = contest.build(schema, [blocks])[0].node.predict(x)
            each.append(found | {"origins": np.full(len(x), last_time(train))})
            advance(1)
        contest = contest if large else run_contest(data, options)
        final = Outcome(contest, contest.build(prepared.schema, [InMemory(data)])[0])
    order = np.argsort(rows := np.concatenate([split.test for split in splits]))
    shared = [name for name in each[0] if all(name in own for own in each)]
    found = {name: np.concatenate([own[name] for own in each])[order] for name in shared}
    predictions, origins = found.pop("predictions"), found.pop("origins")
    tested = Tested(data.take(rows[order]), predictions, "rolling", origins, found)
    return Trial(tested, final, final)


def _is_lucky_draw(losses: Floats, tested: float) -> bool:
    """Whether so few rows carry these losses that a test of so many would hang on which it has."""
    return telling_rows(losses) / len(losses) * tested < policy.FEWEST_TELLING_ROWS


def _tested_once(prepared: Prepared, options: Options) -> Trial:
    train, test, method, _ = hold_out(prepared, options)
    with progress.task("Choosing and testing", 10) as advance:
        contest = run_contest(train, options)
        advance(5)
        versions: list[Blocks] = [InMemory(data) for data in dict.fromkeys([train, prepared.data])]
        built = contest.build(prepared.schema, versions)
        advance(3)
        rules = contest.rule_predictions(prepared.schema, versions[0], test.rows.x)
        tested = Tested(test, built[0].node.predict(test.rows.x), method, rules=rules)
        return Trial(tested, Outcome(contest, built[-1]), Outcome(contest, built[0]))


def checked_refit(prepared: Prepared, trial: Trial) -> Outcome:
    """The refit has seen the tested rows, so it should predict them at least as well as the model
    that had not. If it does not, the reported error is not its own, and that model is kept."""
    (data, unseen, method, *_), (contest, built) = trial.tested, trial.final
    # A forecast from the latest rows need not suit the earlier ones.
    if method == "file" or stores_of(built.node) or any(contest.follows_series):
        return trial.final
    data, unseen = data.take(slice(_CHECKED_ROWS)), unseen[:_CHECKED_ROWS]
    both = np.array([built.node.predict(data.rows.x), unseen])
    errors = contest.search.loss.value(data.y, both)
    # The tested rows may include the very few that spoil the refit, and would hide the rest.
    usual = errors[1] <= np.quantile(errors[1], 1 - policy.FEW_ROWS_SHARE)
    refit, before = errors @ (data.rows.all_weights * usual) / data.rows.all_weights.sum()
    margin = policy.WORSE_REFIT + policy.chance_margin(len(data)) * 5
    if refit <= margin * before + policy.EXACT_FIT * contest.search.validation.baseline:
        return trial.final
    kept = not contest.search.textbook
    prepared.summary["warnings"].append(
        f"Fitted again on all the rows, the model has {refit / before:.3g} times the tested loss "
        f"on most of them, so a few must be extreme: check {prepared.schema.target.name!r} and the "
        "columns. " + ("The tested model is saved instead." if kept else "Its error may be larger.")
    )
    return trial.proven if kept else trial.final


def _needs_every_row(data: Dataset, loss: Loss) -> bool:
    """Whether one test part would be too few rows or groups, or would hang on a few of them."""
    few_groups = data.layout.units * TEST_SHARES[1] < policy.FEWEST_TEST_GROUPS
    if len(data.without_copies) < policy.NESTED_BELOW or (data.layout.times is None and few_groups):
        return True
    weights = data.rows.all_weights
    if not loss.is_quadratic:
        loss = loss.scaled_to(data.y - median(data.y), weights)
    losses = weights * loss.value(data.y, np.array(loss.best_constant(data.y, weights)))
    return _is_lucky_draw(losses, len(data) * TEST_SHARES[1])


def _holds(trial: Trial) -> bool:
    """Whether the errors of the test and of the folds, which the target alone does not show, are
    spread over enough rows. With a nearly exact fit it matters little which are largest."""
    (test, predictions, *_), contest = trial.tested, trial.final.contest
    validation = contest.search.validation
    losses = [test.rows.all_weights * validation.loss.value(test.y, predictions)]
    if contest.entries[0].aim:
        found = contest.predictions(contest.shares)
        losses.append(validation.weights * validation.loss.value(validation.y, found))
    pooled = np.concatenate(losses)
    slight = pooled.mean() < policy.SLIGHT_ERROR * validation.baseline * validation.weights.mean()
    return slight or not _is_lucky_draw(pooled, len(test))


def train(prepared: Prepared, options: Options) -> Fitted:
    data, loss, given = prepared.data, options.loss, options.test is not None
    check_splittable(data, options)
    if prepared.schema.timeline and not given:
        tested, (contest, built), _ = _rolling(prepared, options)
        return conclude(prepared, tested, contest, built, built.node)
    trial = None if not given and _needs_every_row(data, loss) else _tested_once(prepared, options)
    if trial is None or not (given or _holds(trial)):
        trial = _nested(prepared, options)
    contest, built = checked_refit(prepared, trial)
    return conclude(prepared, trial.tested, contest, built, built.node)
