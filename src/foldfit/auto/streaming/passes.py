"""A pass over the pieces of a large table, which answers any number of requests at once."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from foldfit.auto.dataset import content_hashes, labelled_rows, position_hashes
from foldfit.auto.families.filling import FormulaTerms
from foldfit.auto.families.members import Local, Member
from foldfit.auto.schema import Schema
from foldfit.auto.streaming.stored_rows import Cells, StoredRows
from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.copies import Hashes
from foldfit.blocks.rows import Folds, Indices, Rows
from foldfit.blocks.workers import Piece, Workers
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import Parsed
from foldfit.linear.summary import Summary, merge_all, summarise
from foldfit.selection.splits import FOLD_SHUFFLE, TEST_SHUFFLE
from foldfit.tables.table import Table

Answer = list[Any]  # a summary for each part of the rows (None if it is empty), or stored rows


@dataclass(frozen=True)
class Reader:
    """Types every piece by the plan, and hashes it as the table's first rows suggested."""

    plan: Plan
    schema: Schema
    identity: list[str]
    seed: int
    starts: list[int] | None = None  # each piece's first row, if rows are hashed by position

    def draws(self, number: int, typed: pl.DataFrame) -> Hashes:
        if self.starts is None:
            return content_hashes(self.schema.with_labels(typed), self.identity, self.seed)
        return position_hashes(self.starts[number], typed.height, self.seed)


class Request(Protocol):
    def of(self, rows: Rows, folds: list[Indices], test: Indices) -> Answer:
        """One piece's answer, given its rows by training fold and its test rows."""

    def merge(self, earlier: Answer, later: Answer) -> Answer: ...


@dataclass(frozen=True)
class Sums:
    """A request to summarise some terms."""

    terms: Terms
    member: Member | None  # whose last part the terms are for, if it has other parts or a link
    over: str  # "all" rows at once, each of the training "folds", or "folds and test"
    factored: bool = False

    def of(self, rows: Rows, folds: list[Indices], test: Indices) -> Answer:
        rows = self.member.left_for_last(rows) if self.member else rows
        terms = self.terms
        if isinstance(terms, FormulaTerms) and isinstance(terms.basis, PlainTerms):
            rows, terms = replace(rows, x=terms.expand(rows.x)), PlainTerms(terms.count)
        if self.over == "all":
            return [summarise(rows, terms, factored=self.factored)]
        return [
            summarise(rows, terms, part, factored=self.factored) if len(part) else None
            for part in (folds if self.over == "folds" else [*folds, test])
        ]

    @staticmethod
    def merge(earlier: Answer, later: Answer) -> Answer:
        pairs = zip(earlier, later, strict=True)
        return (
            [a.merge(b) if a and b else a or b for a, b in pairs]
            if earlier and later
            else earlier or later
        )


@dataclass(frozen=True)
class Writing:
    """A request to store the rows that a local member predicts from."""

    member: Member
    cells: Cells
    folder: Path
    over: str  # "all" or "folds"

    def of(self, rows: Rows, folds: list[Indices], test: Indices) -> Answer:
        if self.over == "folds":
            rows = rows.take(np.sort(np.concatenate(folds)))
        local = self.member.parts[-1]
        assert isinstance(local, Local)
        if not len(rows):
            return []
        placed = replace(self.member.left_for_last(rows), x=local.space.place(rows.x))
        return [StoredRows.write(placed, self.cells, self.folder)]

    @staticmethod
    def merge(earlier: Answer, later: Answer) -> Answer:
        return earlier + later


@dataclass(frozen=True)
class Pass:
    """What each piece is asked for. It travels to the workers, so it holds no rows."""

    reader: Reader
    schema: Schema
    test_cuts: Any
    fold_cuts: Any
    requests: list[Request]

    def answer(self, typed: pl.DataFrame, draws: Hashes) -> list[Answer]:
        typed = self.schema.with_labels(typed)
        data = labelled_rows(typed, self.schema, draws, self.reader.seed, ordered=False)
        if not len(data):
            return [[] for _ in self.requests]
        count = len(self.fold_cuts) + 1
        labels = data.layout.labels(self.fold_cuts, FOLD_SHUFFLE)
        labels[data.layout.labels(self.test_cuts, TEST_SHUFFLE) > 0] = count
        *folds, test = Folds(labels, count + 1).tests
        return [request.of(data.rows, folds, test) for request in self.requests]

    def __call__(self, number: int, table: Table) -> tuple[int, list[Answer]]:
        typed = Parsed(self.reader.plan, number, table).typed(self.reader.plan)
        return len(table), self.answer(typed, self.reader.draws(number, typed))


class Stream:
    """Collects requests, and answers them by ticket."""

    def __init__(self, run: Pass, pieces: list[Piece], workers: Workers) -> None:
        self.run, self.pieces, self.workers = run, pieces, workers
        self.answers: list[Answer] = []

    def ask(self, request: Request) -> int:
        self.run.requests.append(request)
        return len(self.run.requests) - 1

    def answer_now(self, requests: list[Request]) -> list[Answer]:
        """In a pass of their own."""
        run = replace(self.run, requests=requests)
        answers: list[Answer] = [[] for _ in run.requests]
        pieces = run.reader.plan.reading_text(self.pieces)
        for _, results in self.workers.map("Fitting", run, pieces, lambda result: result[0]):
            answers = [
                ask.merge(*pair) for ask, *pair in zip(run.requests, answers, results, strict=True)
            ]
        return answers

    def go(self) -> None:
        self.answers = self.answer_now(self.run.requests)

    def adopt(self, early: Pass, sums: Answer) -> bool:
        """Answer from an earlier pass's plain sums instead, if it split the rows the same way."""
        cuts = (early.test_cuts, self.run.test_cuts), (early.fold_cuts, self.run.fold_cuts)
        asked = [r.over for r in self.run.requests if isinstance(r, Sums) and not r.factored]
        if len(asked) < len(self.run.requests) or not all(np.array_equal(*pair) for pair in cuts):
            return False
        by_rows = {"folds": sums[:-1], "all": [merge_all(filter(None, sums))]}
        self.answers = [by_rows[over] for over in asked]
        return True

    def summaries(self, ticket: int) -> list[Summary]:
        return [summary for summary in self.answers[ticket] if summary]

    def factored(self, ticket: int) -> list[Summary]:
        """As factors, from a further pass if the sample gave no sign that they were needed."""
        request = self.run.requests[ticket]
        assert isinstance(request, Sums)
        if not request.factored:
            request = self.run.requests[ticket] = replace(request, factored=True)
            self.answers[ticket] = self.answer_now([request])[0]
        return self.summaries(ticket)
