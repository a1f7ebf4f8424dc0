"""Fitting a table that does not fit in memory.

The contest runs on the survey's sample. Its winners are fitted twice, in the same passes: without
the test rows, to be scored on them, and with all rows, to be kept.
"""

from functools import partial
from pathlib import Path

from foldfit.auto import policy, training
from foldfit.auto.contest import run_contest
from foldfit.auto.options import Options
from foldfit.auto.streaming.blocks import Streamed
from foldfit.auto.streaming.passes import Pass, Stream
from foldfit.auto.streaming.rematch import notes_on_factors, rematch
from foldfit.auto.streaming.survey import survey
from foldfit.auto.summary import conclude
from foldfit.blocks import progress
from foldfit.blocks.workers import Budget, Workers
from foldfit.encoding.dataset import Tested
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.factors import Factors
from foldfit.families.history import share_kept
from foldfit.graph.fitted import Fitted
from foldfit.graph.neighbours import stores_of
from foldfit.graph.nodes import PatchSum
from foldfit.selection.splits import FOLD_SHUFFLE
from foldfit.tables.sources import Source

_PIECE_BESIDE_FACTORS = 2**25  # bytes, which leave room for the rows that they gather


def train_streamed(
    source: Source, workers: Workers, options: Options, scratch: Path | None
) -> Fitted:
    budget = Budget.of(options.memory)
    piece = budget.piece
    if not options.models or Factors.name in options.models:
        piece = min(piece, _PIECE_BESIDE_FACTORS)
    with source.pieces(piece, scratch) as pieces:
        found = survey(pieces, workers, options, source.name, budget.sample_cells)
        if found.whole:
            return training.train(found.sampled, options)
        sampled = found.sampled
        data, schema, rows = sampled.data, sampled.schema, sampled.summary["rows_used"]
        training.check_splittable(data, options)
        train, test, method, test_cuts = training.hold_out(sampled, options)
        shares = train.layout.fold_shares(
            min(options.folds or policy.TEXTBOOK_FOLDS, train.layout.units - 1)
        )
        run = Pass(found.reader, schema, test_cuts, train.layout.cuts(shares, FOLD_SHUFFLE), [])
        stream = Stream(run, pieces, workers, found.early)
        streamed = partial(Streamed, stream=stream, spare=budget.spare, scratch=scratch)
        unseen = streamed(train, over="training", rows=rows * len(train) // len(data))
        with progress.task("Choosing on a sample"):
            contest = run_contest(train, options, (unseen.errors, rows))
        steps = "the encoding" if stream.asked else "the encoding, the choice of model and settings"
        steps += ", the words and their effects" * bool(schema.texts)
        first, contest = contest, rematch(contest, unseen, options)
        every = streamed(data, over="all", rows=rows)
        sampled.summary["notes"] += notes_on_factors(first, contest, every)
        versions: list[Blocks] = [*[unseen] * (train is not data), every]
        built = contest.build(schema, versions, stream.together)
        rules = contest.rule_predictions(schema, versions[0], test.rows.x, stream.together)
        if any(contest.follows_series) and (share := share_kept(every)) < 1:
            sampled.summary["notes"].append(
                f"the series are followed through the latest {share:.0%} of the rows; a larger "
                "--memory would take more"
            )
    quick = built[-1].node
    if stores_of(quick):  # probing it would read rows from disk
        quick = contest.build(schema, [InMemory(data)])[0].node
        test = test.take(slice(policy.MOST_STORED_TEST_ROWS)) if method == "holdout" else test
    with progress.task("Testing"):
        tested = Tested(test, built[0].node.predict(test.rows.x), method)
        tested = tested._replace(rules={name: own[: len(test)] for name, own in rules.items()})
    sampled.summary["notes"].append(
        f"streamed: the model is fitted on all {rows:,} rows; a sample of {len(data):,} gave "
        f"{steps}, the warnings and the test rows"
    )
    if any(isinstance(node, PatchSum) for node in built[-1].node.graph):
        sampled.summary["notes"].append("kriging's correction is fitted to that sample alone")
    outcomes = (training.Outcome(contest, built[number]) for number in (-1, 0))
    kept = training.checked_refit(sampled, training.Trial(tested, *outcomes))
    return conclude(sampled, tested, *kept, quick)
