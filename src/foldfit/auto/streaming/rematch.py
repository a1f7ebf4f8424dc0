"""A second trial for factors, whose worth a sample of rows cannot show.

The sample holds only a few of each viewer's ratings. So factors and the sample's winners are
fitted to every training row outside the last fold, and compared on the sample's rows within it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from foldfit.auto import policy
from foldfit.auto.contest import Contest, as_rates, decide, ties_of
from foldfit.auto.options import Options
from foldfit.auto.streaming.blocks import Streamed
from foldfit.auto.tuning import Entry
from foldfit.blocks.rows import Split
from foldfit.families import FAMILIES
from foldfit.families.factors import ROW_BYTES, Factors
from foldfit.selection.splits import FOLD_SHUFFLE


def _is_due(contest: Contest, rows: Streamed, options: Options) -> bool:
    loss = contest.search.loss
    if contest.chosen == Factors.name:  # but a quantile would be aimed by the sample's wider errors
        return not (loss.is_quadratic or loss.log_link)
    return Factors.name in options.models if options.models else policy.shows_tastes(rows, loss)


def rematch(contest: Contest, training: Streamed, options: Options) -> Contest:
    """The same contest, unless the table may have tastes."""
    data, cuts = contest.search.data, training.stream.run.fold_cuts
    rated = partial(as_rates, data=data, loss=contest.search.loss)
    training = training.ignoring(data.slots.ignored)
    if not _is_due(contest, rated(training), options):
        return contest
    last = data.layout.labels(cuts, FOLD_SHUFFLE) == len(cuts)
    split = Split(np.flatnonzero(~last), np.flatnonzero(last)[: policy.MOST_STORED_TEST_ROWS])
    search, rows = contest.search.split_by([split]), training.rows * len(split.train) // len(data)
    earlier = replace(training, sample=training.sample.take(split.train), over="earlier", rows=rows)
    settings = {entry.family.name: entry.settings for entry in contest.entries}
    entries = [
        Entry(family, search, settings.get(name, {}), np.inf)
        for name, family in FAMILIES.items()
        if name in ("mean", *contest.shares, Factors.name)
    ]
    members = training.stream.together([partial(entry.fit, rated(earlier)) for entry in entries])
    for at, (entry, member) in enumerate(zip(entries, members, strict=True)):
        aim = entry.family.aimed(search, member.node.predict(data.rows.x[split.test]))
        error = float(search.judge.error(search.bounds.clip(aim.predictions)))
        entries[at] = replace(entry, error=error, aim=aim)
    return decide(entries, ties_of(search), options)


def notes_on_factors(before: Contest, after: Contest, blocks: Streamed) -> list[str]:
    notes = []
    if after is not before:
        notes.append(
            "a sample holds too few rows of each level for factors, so they and the sample's "
            "winners were compared again, fitted to all training rows but one fold"
        )
    if Factors.name in after.shares and (share := blocks.share_that_fits(ROW_BYTES)) < 1:
        notes.append(
            f"the factors and their two columns' effects come from a sample of about "
            f"{int(share * blocks.count):,} rows; a larger --memory would take more"
        )
    return notes
