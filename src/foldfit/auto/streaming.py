"""Fitting a table that does not fit in memory.

After the survey, one more pass gives everything. Each piece is reduced to least-squares summaries
that merge, and writes out the rows that local methods need. Every model is made twice: without
the test rows, to be scored on them, and with all rows, to be kept.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldfit.auto import contest, training
from foldfit.auto.contest import Contest
from foldfit.auto.dataset import Dataset
from foldfit.auto.families import plain
from foldfit.auto.families.filling import FormulaTerms
from foldfit.auto.families.members import (
    Blend,
    Constant,
    Entry,
    LeastSquares,
    Local,
    Member,
    Part,
    smooth_fit,
)
from foldfit.auto.families.validation import INNER_DRAW, tie_margin
from foldfit.auto.fitted import Fitted, Tested
from foldfit.auto.options import Options
from foldfit.auto.reading import Training, read_test_file
from foldfit.auto.schema import Schema
from foldfit.auto.stored_rows import Cells, Folder, Stored, StoredRows
from foldfit.auto.survey import Reader, survey
from foldfit.bases import PlainTerms, Polynomial, Terms
from foldfit.blocks import progress
from foldfit.blocks.rows import Floats, Folds, Indices, Rows
from foldfit.blocks.workers import Budget, Piece, Workers
from foldfit.linear.direct import solve
from foldfit.linear.paths import LinearPath
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, all_but_each, merge_all, summarise
from foldfit.tables.sources import Source
from foldfit.tables.table import Table


@dataclass(frozen=True)
class _Sums:
    """A request to summarise some terms, over each part of the rows."""

    terms: Terms
    member: Member | None  # whose last part the terms are for, if it has other parts or a link
    final: bool  # over all rows at once, rather than over each fold of the training rows
    factored: bool

    def of(self, rows: Rows, parts: list[Indices | None]) -> list[Summary | None]:
        rows = self.member.left_for_last(rows) if self.member else rows
        terms = self.terms
        if isinstance(terms, FormulaTerms) and isinstance(terms.basis, PlainTerms):
            rows, terms = replace(rows, x=terms.expand(rows.x)), PlainTerms(terms.count)
        return [
            summarise(rows, terms, part, factored=self.factored)
            if part is None or len(part)
            else None
            for part in parts
        ]


@dataclass(frozen=True)
class _Writing:
    """A request to store the rows that a local member predicts from."""

    member: Member
    cells: Cells
    folder: Path
    final: bool

    def of(self, rows: Rows, parts: list[Indices | None]) -> list[StoredRows]:
        if not self.final:
            rows = rows.take(np.sort(np.concatenate(parts)))  # type: ignore[arg-type]
        local = self.member.parts[-1]
        assert isinstance(local, Local)
        if not len(rows):
            return []
        placed = replace(self.member.left_for_last(rows), x=local.space.place(rows.x))
        return [StoredRows.write(placed, self.cells, self.folder)]


@dataclass(frozen=True)
class _Pass:
    """What each piece is asked for. It travels to the workers, so it holds no rows."""

    reader: Reader
    schema: Schema
    test_cuts: Any
    fold_cuts: Any
    requests: list[_Sums | _Writing]

    def __call__(self, number: int, table: Table) -> tuple[int, list[Any]]:
        data = self.reader.rows(number, table, self.schema)
        if not len(data):
            return len(table), [[] for _ in self.requests]
        count = len(self.fold_cuts) + 1
        labels = data.layout.labels(self.fold_cuts, INNER_DRAW)
        labels[data.layout.labels(self.test_cuts, training.OUTER_DRAW) > 0] = count
        folds: list[Any] = Folds(labels, count + 1).tests[:count]
        rows = replace(data.rows, x=np.ascontiguousarray(data.rows.x))
        return len(table), [ask.of(rows, [None] if ask.final else folds) for ask in self.requests]


class _Stream:
    """Collects requests, and answers them all in one pass."""

    def __init__(self, run: _Pass, pieces: list[Piece], workers: Workers) -> None:
        self.run, self.pieces, self.workers = run, pieces, workers
        self.answers: list[list[Any]] = []

    def ask(self, request: _Sums | _Writing) -> int:
        self.run.requests.append(request)
        return len(self.run.requests) - 1

    def _answer(self, run: _Pass) -> list[list[Any]]:
        answers: list[list[Any]] = [[] for _ in run.requests]
        for _, results in self.workers.map("Fitting", run, self.pieces, lambda result: result[0]):
            for request, answer, result in zip(run.requests, answers, results, strict=True):
                if isinstance(request, _Writing) or not answer:
                    answer += result
                elif result:
                    answer[:] = [
                        a.merge(b) if a and b else a or b
                        for a, b in zip(answer, result, strict=True)
                    ]
        return answers

    def go(self) -> None:
        self.answers = self._answer(self.run)

    def factored(self, ticket: int) -> list[Summary]:
        """Summaries as factors, from a further pass if the sample gave no sign that they were needed."""
        request = self.run.requests[ticket]
        assert isinstance(request, _Sums)
        if not request.factored:
            request = self.run.requests[ticket] = replace(request, factored=True)
            self.answers[ticket] = self._answer(replace(self.run, requests=[request]))[0]
        return self.summaries(ticket)

    def summaries(self, ticket: int) -> list[Summary]:
        return [summary for summary in self.answers[ticket] if summary]


def _needs_factor(sample: Rows, terms: Terms, alpha: float) -> bool:
    equations = Equations(summarise(sample, terms), terms, intercept=True)
    return equations.spectrum(np.array([alpha]), limit=1e5) is None


def _solved(stream: _Stream, ticket: int, terms: Terms, alpha: float) -> LeastSquares:
    summaries = stream.summaries(ticket)
    while True:
        equations = Equations(merge_all(summaries).leading(terms.count), terms, intercept=True)
        if spectrum := equations.spectrum(np.array([alpha])):
            return plain.as_part(solve(equations, spectrum, alpha))
        summaries = stream.factored(ticket)


class _Refits:
    """Turns members that were fitted on the sample into members fitted on every row."""

    def __init__(
        self, stream: _Stream, data: Dataset, rows: int, budget: Budget, scratch: Path | None
    ):
        self.stream, self.data, self.rows, self.budget, self.scratch = (
            stream,
            data,
            rows,
            budget,
            scratch,
        )

    def of(self, member: Member, *, final: bool, searched: bool) -> Callable[[], Member]:
        part = member.parts[-1]
        if isinstance(part, Local):
            return self._local(member, part, final, searched)
        if isinstance(part, Constant):
            ticket = self.stream.ask(
                _Sums(
                    Polynomial(0).learn(np.zeros((1, self.data.rows.x.shape[1]))),
                    None,
                    final,
                    False,
                )
            )
            return lambda: member.with_last(
                Constant(merge_all(self.stream.summaries(ticket)).mean[-1])
            )
        assert isinstance(part, LeastSquares)
        terms = part.formula.terms
        readable = isinstance(terms, FormulaTerms)
        factored = readable and _needs_factor(self.data.sample, terms, part.alpha)
        ticket = self.stream.ask(_Sums(terms, member.with_last(Constant(0.0)), final, factored))
        if readable:
            return lambda: member.with_last(_solved(self.stream, ticket, terms, part.alpha))
        return lambda: member.with_last(smooth_fit(merge_all(self.stream.summaries(ticket)), terms))

    def _local(
        self, member: Member, part: Local, final: bool, searched: bool
    ) -> Callable[[], Member]:
        rule, columns = part.rule, part.x.shape[1]
        if searched and rule.method != "kriging":
            # The best bandwidth falls as rows^(-1 / (4 + columns)), and k follows its volume.
            growth = (self.rows / len(self.data)) ** (1 / (4 + columns))
            size = (
                rule.size / growth
                if rule.method == "kernel"
                else min(round(rule.size * growth**4), 1000)
            )
            rule = replace(rule, size=size)
        partition_rows = int(np.clip(self.budget.spare // (96 * (columns + 2)), 10_000, 2**21))
        cells = Cells.learn(
            part.x[:50_000], rule.scales, min(-(-3 * self.rows // (2 * partition_rows)), 2**14)
        )
        folder = Folder()
        light = member.with_last(replace(part, x=part.x[:0], y=part.y[:0], weights=None))
        ticket = self.stream.ask(_Writing(light, cells, folder.make_temporary(self.scratch), final))
        # Beyond this, all rows together weigh under 1e-13 of those that were summed.
        reach = 2 * np.log(1e13 * self.rows * self.data.rows.all_weights.max())

        def finish() -> Member:
            store = StoredRows.join(self.stream.answers[ticket], partition_rows, folder)
            return member.with_last(Stored(part.space, rule, store, float(reach)))

        return finish


def _fold_errors(stream: _Stream, ticket: int, path: LinearPath, *, in_time: bool) -> Floats:
    """Each setting's mean squared error, from the folds' summaries alone."""

    def pairs(folds: list[Summary]) -> list[tuple[Summary, Summary]]:
        if in_time:
            return [(merge_all(folds[:n]), folds[n]) for n in range(1, len(folds))]
        return list(zip(all_but_each(folds), folds, strict=True))

    errors, weight = [], 0.0
    for number, (train, test) in enumerate(pairs(stream.summaries(ticket))):
        formulas = path.formulas(train, lambda n=number: pairs(stream.factored(ticket))[n][0])  # type: ignore[misc]
        errors.append(path.errors_from(formulas, test)[0][:, 0])
        weight += test.weight
    return np.asarray(np.sum(errors, axis=0) / weight)


class _FormulaSearch:
    """A named formula, whose folds, penalties and degrees all come from every row."""

    def __init__(
        self, entry: Entry, stream: _Stream, train: Dataset, data: Dataset, options: Options
    ):
        self.entry, self.stream, self.options = entry, stream, options
        # Knots and widths do not nest, so the sample's choice of them stands.
        shape = {key: value for key, value in entry.settings.items() if key != "alpha"}
        grids = plain.formula_grids(entry.name, train, options)
        self.grid = next(g for g in grids if any(shape.items() <= s.items() for s in g.settings))
        assert isinstance(self.grid.path, LinearPath)
        self.path = self.grid.path
        self.largest = (
            self.path.nested[-1],
            plain.formula_terms(entry.name, data, self.grid.settings[-1], options),
        )
        offsets = (
            [built.with_last(Constant(0.0)) for built in (entry.build(train), entry.build(data))]
            if data.slots.coded("identifier")
            else [Member(entry.name, [Constant(0.0)])] * 2
        )
        self.offsets = offsets
        factored = _needs_factor(train.sample, self.largest[0], float(self.path.alphas[0]))
        self.tickets = [
            stream.ask(_Sums(terms, member, final, factored))
            for terms, member, final in zip(self.largest, offsets, (False, True), strict=True)
        ]

    def choose(self, *, in_time: bool) -> Entry:
        errors = _fold_errors(self.stream, self.tickets[0], self.path, in_time=in_time)
        whole = merge_all(self.stream.summaries(self.tickets[0]))
        variance = float(whole.squares[-1] / whole.weight)
        best, curve = plain.choose(
            self.entry.name, self.grid.settings, errors, tie_margin(whole.rows), variance
        )
        self.entry = replace(
            self.entry, settings=self.grid.settings[best], error=float(errors[best]), curve=curve
        )
        return self.entry

    def member(self, *, final: bool) -> Member:
        terms: Any = self.largest[final]
        if self.entry.name == "polynomial" and "degree" in self.entry.settings:
            terms = terms.with_basis(terms.basis.up_to(self.entry.settings["degree"]))
        part: Part = _solved(self.stream, self.tickets[final], terms, self.entry.settings["alpha"])
        return self.offsets[final].with_last(part)


def _refit_blend(
    blend: Blend, refit: Callable[[Member], Callable[[], Member]]
) -> Callable[[], Blend]:
    pending = [refit(member) for member in blend.members]
    return lambda: replace(blend, members=[finish() for finish in pending])


def _fit_surveyed(
    reader: Reader,
    sampled: Training,
    pieces: list[Piece],
    workers: Workers,
    options: Options,
    budget: Budget,
    scratch: Path | None,
) -> Fitted:
    data, schema, rows = sampled.data, sampled.schema, sampled.summary["rows_used"]
    training.check_splittable(data, options)
    test_cuts = data.layout.cuts(
        np.array([1 - training.TEST_SHARE, training.TEST_SHARE]), training.OUTER_DRAW
    )
    if options.test is None:
        tested_rows = data.layout.labels(test_cuts, training.OUTER_DRAW) > 0
        train, test = data.take(~tested_rows), data.take(tested_rows)
    else:
        train, test, test_cuts = data, read_test_file(sampled, options), test_cuts[:0]
    with progress.task("Choosing on a sample"):
        held = contest.hold(train, options)
    formulas_only = bool(options.models) and set(options.models) <= set(plain.FORMULAS)
    folds = min(options.folds or 10, train.layout.units - 1)
    fold_cuts = train.layout.cuts(train.layout.fold_shares(folds), INNER_DRAW)
    stream = _Stream(
        _Pass(reader, schema, test_cuts, fold_cuts if formulas_only else fold_cuts[:0], []),
        pieces,
        workers,
    )

    if formulas_only:
        searches = {
            e.name: _FormulaSearch(e, stream, train, data, options) for e in held.entries[1:]
        }
        stream.go()
        entries = [search.choose(in_time=schema.time is not None) for search in searches.values()]
        whole = merge_all(stream.summaries(0))
        held = contest.named_winner(
            [held.entries[0], *entries], tie_margin(whole.rows), float(np.var(data.y))
        )
        bounds = float(data.y.min()), float(data.y.max())
        unseen, blend = (
            Blend([searches[held.chosen].member(final=f)], [1.0], *bounds) for f in (False, True)
        )
        quick, sampled_steps = blend, "the encoding"
    else:
        refits, quick = _Refits(stream, data, rows, budget, scratch), held.build(data)
        searched = options.k is None and options.bandwidth is None
        pending = [_refit_blend(quick, partial(refits.of, final=True, searched=searched))]
        if options.test is None:
            pending.append(
                _refit_blend(held.build(train), partial(refits.of, final=False, searched=searched))
            )
        stream.go()
        blend, unseen = pending[0](), pending[-1]()
        _note_sizes(held, blend)
        sampled_steps = "the encoding and the choice of model and settings"
    local = any(isinstance(member.parts[-1], Stored) for member in blend.members)
    if options.test is None:
        test = test.take(slice(10_000 if local else training.MOST_TEST_ROWS))
    with progress.task("Testing"):
        predictions = training.predictor(schema, unseen, options).predict(test.rows.x)
    effects = ", identifiers' effects" * bool(data.slots.coded("identifier"))
    sampled.summary["notes"].append(
        f"streamed: a sample of {len(data):,} rows gave {sampled_steps}{effects}, the warnings and "
        f"the test rows; the model is fitted on all {rows:,}"
    )
    tested = Tested(test, predictions, "holdout" if options.test is None else "file")
    return training.conclude(sampled, options, tested, held, blend, quick)


def _note_sizes(held: Contest, blend: Blend) -> None:
    """Put on the leaderboard the k or the width as adjusted to all the rows."""
    for member in blend.members:
        if isinstance(part := member.parts[-1], Stored):
            entry = next(entry for entry in held.entries if entry.name == member.name)
            entry.settings = entry.settings | {
                key: part.rule.size for key in entry.settings.keys() & {"k", "width"}
            }


def train(source: Source, workers: Workers, options: Options, scratch: Path | None) -> Fitted:
    budget = Budget.of(options.memory)
    with source.pieces(budget.piece) as pieces:
        cells = budget.sample_cells(automatic=not options.models)
        reader, sampled = survey(pieces, workers, options, source.name, cells)
        if sampled.whole:
            return training.train(sampled, options)
        return _fit_surveyed(reader, sampled, pieces, workers, options, budget, scratch)
