"""A second trial for factors, whose worth a sample of rows cannot show.

The sample holds only a few of each viewer's ratings. So factors and the sample's winners are
fitted to every training row outside the last fold, and compared on the sample's rows within it.
"""

from dataclasses import replace

import numpy as np

from foldfit.auto import policy
from foldfit.auto.contest import Contest
from foldfit.auto.options import BLEND, Options
from foldfit.auto.streaming.blocks import Streamed
from foldfit.auto.tuning import Entry, choose
from foldfit.blocks.rows import Split
from foldfit.encoding.schema import Schema
from foldfit.families import FAMILIES
from foldfit.families.factors import ROW_BYTES, Factors
from foldfit.families.transforms import Transform
from foldfit.selection.splits import FOLD_SHUFFLE
from foldfit.selection.stacking import stack
from foldfit.selection.validation import CrossValidation

_NAME = Factors.name


def rematch(contest: Contest, schema: Schema, training: Streamed, options: Options) -> Contest:
    """The same contest, unless factors now earn a share."""
    if [*contest.shares] == [_NAME] or not (
        _NAME in options.models if options.models else policy.shows_tastes(training)
    ):
        return contest
    data, cuts = training.sample, training.stream.run.fold_cuts
    last = data.layout.labels(cuts, FOLD_SHUFFLE) == len(cuts)
    rows = training.rows * int(np.sum(~last)) // len(data)
    earlier = replace(training, sample=data.take(~last), over="earlier", rows=rows)
    entries = {own.family.name: own for own in contest.entries}
    entries.setdefault(_NAME, Entry(FAMILIES[_NAME], contest.search, {}, Transform(), np.inf))
    rivals = dict.fromkeys([*contest.shares, _NAME], 1.0)
    trial = replace(contest, entries=[*entries.values()], shares=rivals)
    members = trial.build(schema, [earlier], training.stream.together)[0].members
    split = Split(np.flatnonzero(~last), np.flatnonzero(last)[: policy.MOST_STORED_TEST_ROWS])
    validation = CrossValidation(data.rows, [split], contest.search.validation.loss)
    found = np.array([members[name].node.predict(data.rows.x[split.test]) for name in rivals])

    # The outcomes, in order of preference: as before, factors alone, and a blend with them.
    weights = [
        [contest.shares.get(name, 0) for name in rivals],
        [float(name == _NAME) for name in rivals],
    ]
    if blends := not options.models or BLEND in options.models:
        weights.append(list(stack(found, validation, policy.LEAST_SHARE)))
    errors = validation.error(np.array(weights) @ found)
    margin = policy.OPAQUE_MARGIN * policy.tie_margin(len(split.test))
    best = choose([{}] * len(errors), errors, margin, validation.variance)
    if BLEND in options.models:
        best = -1
    outcomes = [{n: float(w) for n, w in zip(rivals, own, strict=True) if w} for own in weights]
    if not best or _NAME not in outcomes[best]:
        return contest
    for name, error in zip(rivals, validation.error(found), strict=True):
        entries[name] = replace(entries[name], error=float(error))
    blend = (outcomes[-1], float(errors[-1])) if blends and len(outcomes[-1]) > 1 else None
    return Contest([*entries.values()], outcomes[best], blend, textbook=False)


def notes_on_factors(before: Contest, after: Contest, blocks: Streamed) -> list[str]:
    notes = []
    if after is not before:
        notes.append(
            "a sample holds too few rows of each level for factors, so they and the sample's "
            "winners were compared again, fitted to all training rows but one fold"
        )
    if _NAME in after.shares and (share := blocks.share_that_fits(ROW_BYTES)) < 1:
        notes.append(
            f"the factors and their two columns' effects come from a sample of about "
            f"{int(share * blocks.count):,} rows; a larger --memory would take more"
        )
    return notes
