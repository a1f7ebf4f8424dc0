"""Fitting a table that does not fit in memory.

After the survey and any passes for identifiers, one more gives the rest. Each piece is reduced to
least-squares summaries that merge, and writes out the rows that local methods need. Every model is
made twice: without the test rows, to be scored on them, and with all rows, to be kept.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foldfit.auto import training
from foldfit.auto.contest import Contest, named_winner, run_contest
from foldfit.auto.dataset import Dataset
from foldfit.auto.families import plain
from foldfit.auto.families.members import (
    Blend,
    Constant,
    Entry,
    LeastSquares,
    Local,
    Member,
    smooth_fit,
)
from foldfit.auto.families.validation import tie_margin
from foldfit.auto.fitted import Fitted, Tested
from foldfit.auto.options import Options
from foldfit.auto.streaming.effects import refit_effects
from foldfit.auto.streaming.passes import Pass, Stream, Sums, Writing
from foldfit.auto.streaming.stored_rows import Cells, Folder, Stored, StoredRows
from foldfit.auto.streaming.survey import Survey, survey
from foldfit.auto.summary import conclude
from foldfit.bases import Polynomial, Terms
from foldfit.blocks import progress
from foldfit.blocks.rows import Floats
from foldfit.blocks.workers import Budget, Piece, Workers
from foldfit.linear.direct import decompose_summary, solve
from foldfit.linear.paths import LinearPath
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, all_but_each, merge_all, summarise
from foldfit.selection.splits import FOLD_SHUFFLE
from foldfit.tables.sources import Source

_OVER = ("folds", "all")  # the rows of the version to test, and of the one to keep


def _needs_factor(data: Dataset, terms: Terms, alpha: float) -> bool:
    equations = Equations(summarise(data.sample, terms), terms, intercept=True)
    return equations.spectrum(np.array([alpha]), limit=1e5) is None


def _solved(stream: Stream, ticket: int, terms: Terms, alpha: float) -> LeastSquares:
    def factor() -> Summary:
        return merge_all(stream.factored(ticket))

    summary = merge_all(stream.summaries(ticket))
    decomposed = decompose_summary(summary, factor, terms, np.array([alpha]), intercept=True)
    return plain.as_part(solve(*decomposed, alpha))


@dataclass(frozen=True)
class _Refits:
    """Asks for what each member needs, makes one pass, and finishes them from its answers."""

    stream: Stream
    data: Dataset
    rows: int
    options: Options
    scratch: Path | None

    def of_blends(self, blends: dict[str, Blend]) -> dict[str, Blend]:
        """Each blend refitted on the rows that its key names."""
        jobs = [(member, over) for over, blend in blends.items() for member in blend.members]
        pairs = zip(refit_effects(self.stream, jobs), jobs, strict=True)
        pending = [(self._of_member(member, over), over) for member, (_, over) in pairs]
        self.stream.go()
        return {
            over: replace(blend, members=[finish() for finish, own in pending if own == over])
            for over, blend in blends.items()
        }

    def _of_member(self, member: Member, over: str) -> Callable[[], Member]:
        part, stream = member.parts[-1], self.stream
        if isinstance(part, Local):
            return self._of_local(member, part, over)
        if isinstance(part, Constant):
            no_terms = Polynomial(0).learn(np.zeros((1, self.data.rows.x.shape[1])))
            ticket = stream.ask(Sums(no_terms, None, over))
            return lambda: member.with_last(Constant(merge_all(stream.summaries(ticket)).mean[-1]))
        assert isinstance(part, LeastSquares)
        terms, alpha = part.formula.terms, part.alpha
        factored = alpha is not None and _needs_factor(self.data, terms, alpha)
        ticket = stream.ask(Sums(terms, member.with_last(Constant(0.0)), over, factored))
        if alpha is not None:
            return lambda: member.with_last(_solved(stream, ticket, terms, alpha))
        return lambda: member.with_last(smooth_fit(merge_all(stream.summaries(ticket)), terms))

    def _of_local(self, member: Member, part: Local, over: str) -> Callable[[], Member]:
        rule, columns = part.rule, part.x.shape[1]
        # The best bandwidth falls as rows^(-1 / (4 + columns)), and k follows its volume.
        growth = (self.rows / len(self.data)) ** (1 / (4 + columns))
        if rule.method == "kernel" and not self.options.bandwidth:
            rule = replace(rule, size=rule.size / growth)
        elif rule.method == "average" and not self.options.k:
            rule = replace(rule, size=min(round(rule.size * growth**4), 1000))
        spare = Budget.of(self.options.memory).spare
        partition_rows = int(np.clip(spare // (96 * (columns + 2)), 10_000, 2**21))
        count = min(-(-3 * self.rows // (2 * partition_rows)), 2**14)
        cells, folder = Cells.learn(part.x[:50_000], rule.scales, count), Folder()
        light = member.with_last(replace(part, x=part.x[:0], y=part.y[:0], weights=None))
        ticket = self.stream.ask(Writing(light, cells, folder.make_temporary(self.scratch), over))
        # Beyond this, all rows together weigh under 1e-13 of those that were summed.
        reach = float(2 * np.log(1e13 * self.rows * self.data.rows.all_weights.max()))

        def finish() -> Member:
            store = StoredRows.join(self.stream.answers[ticket], partition_rows, folder)
            return member.with_last(Stored(part.space, rule, store, reach))

        return finish


class _FormulaSearch:
    """A named formula, whose folds, penalties and degrees all come from every row."""

    def __init__(
        self, entry: Entry, stream: Stream, versions: tuple[Dataset, Dataset], options: Options
    ):
        self.entry, self.stream = entry, stream
        # Knots and widths do not nest, so the sample's choice of them stands.
        shape = {key: value for key, value in entry.settings.items() if key != "alpha"}
        grids = plain.formula_grids(entry.name, versions[0], options)
        grid = next(g for g in grids if any(shape.items() <= s.items() for s in g.settings))
        assert isinstance(grid.path, LinearPath)
        self.path, self.settings = grid.path, grid.settings
        self.terms = [
            plain.formula_terms(entry.name, d, grid.settings[-1], options) for d in versions
        ]
        members = refit_effects(
            stream, [(entry.build(d), over) for d, over in zip(versions, _OVER, strict=True)]
        )
        self.offsets = [member.with_last(Constant(0.0)) for member in members]
        factored = _needs_factor(versions[0], self.terms[0], float(self.path.alphas[0]))
        requests = zip(self.terms, self.offsets, _OVER, strict=True)
        self.tickets = [stream.ask(Sums(*request, factored)) for request in requests]

    def _errors(self, *, in_time: bool) -> Floats:
        """Each setting's mean squared error, from the folds' summaries alone."""

        def pairs(folds: list[Summary]) -> list[tuple[Summary, Summary]]:
            if in_time:
                return [(merge_all(folds[:n]), folds[n]) for n in range(1, len(folds))]
            return list(zip(all_but_each(folds), folds, strict=True))

        squares, weight = [], 0.0
        for number, (train, test) in enumerate(pairs(self.stream.summaries(self.tickets[0]))):

            def factor(number: int = number) -> Summary:
                return pairs(self.stream.factored(self.tickets[0]))[number][0]

            squares.append(self.path.errors_from(self.path.formulas(train, factor), test)[0][:, 0])
            weight += test.weight
        return np.asarray(np.sum(squares, axis=0) / weight)

    def choose(self, margin: float, variance: float, *, in_time: bool) -> Entry:
        errors = self._errors(in_time=in_time)
        best, curve = plain.choose(self.entry.name, self.settings, errors, margin, variance)
        # Effects have seen every fold, so with them only the sample's error is fair.
        error = self.entry.error if len(self.offsets[0].parts) > 1 else float(errors[best])
        self.entry = replace(self.entry, settings=self.settings[best], error=error, curve=curve)
        return self.entry

    def member(self, version: int) -> Member:
        terms: Any = self.terms[version]
        if self.entry.name == "polynomial" and "degree" in self.entry.settings:
            terms = terms.with_basis(terms.basis.up_to(self.entry.settings["degree"]))
        part = _solved(self.stream, self.tickets[version], terms, self.entry.settings["alpha"])
        return self.offsets[version].with_last(part)


def _search_formulas(
    stream: Stream, found: Survey, contest: Contest, train: Dataset, options: Options
) -> tuple[Contest, list[Blend]]:
    data, (mean, *entries) = found.sampled.data, contest.entries
    searches = {
        entry.name: _FormulaSearch(entry, stream, (train, data), options) for entry in entries
    }
    if not (found.early and stream.adopt(*found.early)):
        stream.go()
    ties = tie_margin(found.sampled.summary["rows_used"]), float(data.y.var())
    entries = [
        search.choose(*ties, in_time=options.time is not None) for search in searches.values()
    ]
    contest = named_winner([mean, *entries], *ties)
    members = (searches[contest.chosen].member(version) for version in (0, 1))
    return contest, [
        Blend([member], [1.0], float(data.y.min()), float(data.y.max())) for member in members
    ]


def _note_sizes(contest: Contest, blend: Blend) -> None:
    """Put on the leaderboard the k or the width as adjusted to all the rows."""
    for member in blend.members:
        if isinstance(part := member.parts[-1], Stored):
            entry = next(entry for entry in contest.entries if entry.name == member.name)
            entry.settings = entry.settings | dict.fromkeys(
                entry.settings.keys() & {"k", "width"}, part.rule.size
            )


def _fit_surveyed(
    found: Survey, pieces: list[Piece], workers: Workers, options: Options, scratch: Path | None
) -> Fitted:
    sampled = found.sampled
    data, schema, rows = sampled.data, sampled.schema, sampled.summary["rows_used"]
    training.check_splittable(data, options)
    train, test, method, test_cuts = training.hold_out(sampled, options)
    with progress.task("Choosing on a sample"):
        contest = run_contest(train, options)
    run = Pass(found.reader, schema, test_cuts, test_cuts[:0], [])

    if options.models and set(options.models) <= set(plain.FORMULAS):
        shares = train.layout.fold_shares(min(options.folds or 10, train.layout.units - 1))
        stream = Stream(
            replace(run, fold_cuts=train.layout.cuts(shares, FOLD_SHUFFLE)), pieces, workers
        )
        contest, (unseen, blend) = _search_formulas(stream, found, contest, train, options)
        quick, steps = blend, "the encoding"
    else:
        stream, quick = Stream(run, pieces, workers), contest.build(data)
        blends = {"all": quick} | ({"folds": contest.build(train)} if method == "holdout" else {})
        blends = _Refits(stream, data, rows, options, scratch).of_blends(blends)
        blend, unseen = blends["all"], blends.get("folds", blends["all"])
        _note_sizes(contest, blend)
        steps = "the encoding, the choice of model and settings"
    if method == "holdout" and any(isinstance(m.parts[-1], Stored) for m in blend.members):
        test = test.take(slice(10_000))
    with progress.task("Testing"):
        predictions = training.predict_unseen(schema, unseen, train, test.rows.x, options)
    sampled.summary["notes"].append(
        f"streamed: the model is fitted on all {rows:,} rows; a sample of {len(data):,} gave "
        f"{steps}, the warnings and the test rows"
    )
    return conclude(sampled, options, Tested(test, predictions, method), contest, blend, quick)


def train_streamed(
    source: Source, workers: Workers, options: Options, scratch: Path | None
) -> Fitted:
    budget = Budget.of(options.memory)
    with source.pieces(budget.piece, scratch) as pieces:
        found = survey(pieces, workers, options, source.name, budget.sample_cells)
        if found.whole:
            return training.train(found.sampled, options)
        return _fit_surveyed(found, pieces, workers, options, scratch)
