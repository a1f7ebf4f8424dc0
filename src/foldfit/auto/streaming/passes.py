"""A pass over the pieces of a large table, which answers any number of requests at once."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import reduce
from queue import SimpleQueue
from threading import Thread, local
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.copies import Hashes
from foldfit.blocks.rows import Folds, Indices, Rows
from foldfit.blocks.workers import Piece, Workers
from foldfit.encoding.dataset import content_hashes, labelled_rows, position_hashes
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import Parsed
from foldfit.encoding.schema import Schema
from foldfit.families.blocks import Reduction
from foldfit.families.filling import FormulaTerms
from foldfit.families.steps import Step
from foldfit.linear.summary import Sums, summarise
from foldfit.selection.splits import FOLD_SHUFFLE, TEST_SHUFFLE
from foldfit.tables.table import Table

Result = TypeVar("Result")
Answer = list[Any]  # a summary for each part of the rows, or None where that is empty


@dataclass(frozen=True)
class Reader:
    """Types every piece by the plan, and hashes it as the table's first rows suggested."""

    plan: Plan
    schema: Schema
    identity: list[str]
    seed: int
    starts: list[int] | None = None  # each piece's first row, if rows are hashed by position
    counted: tuple[str, ...] = ()  # whole numbers that may be labels, whose values are all listed

    def draws(self, number: int, typed: pl.DataFrame) -> Hashes:
        if self.starts is None:
            return content_hashes(self.schema.with_labels(typed), self.identity, self.seed)
        return position_hashes(self.starts[number], typed.height, self.seed)


class Request(NamedTuple):
    reduction: Reduction
    steps: tuple[Step, ...]
    over: str  # as in `Streamed`, or each of the "folds" and then the test rows

    @property
    def plain_terms(self) -> Terms | None:
        terms = self.reduction.terms if isinstance(self.reduction, Sums) else None
        plain = isinstance(terms, FormulaTerms) and isinstance(terms.basis, PlainTerms)
        return terms if plain else None

    def of(self, rows: Rows, folds: list[Indices], test: Indices) -> Answer:
        for step in self.steps:
            rows = step(rows)
        if self.over == "all":
            return [self.reduction(rows)]
        folds = folds[:-1] if self.over == "earlier" else folds
        parts = [*folds, test] if self.over == "folds" else [np.sort(np.concatenate(folds))]
        return [self._of_part(rows, part) if len(part) else None for part in parts]

    def _of_part(self, rows: Rows, part: Indices) -> Any:
        if isinstance(sums := self.reduction, Sums):  # which need no copy of the rows
            return summarise(rows, sums.terms, part, factored=sums.factored)
        return self.reduction(rows.take(part))


def merge(earlier: Answer, later: Answer) -> Answer:
    if not (earlier and later):
        return earlier or later
    return [a.merge(b) if a and b else a or b for a, b in zip(earlier, later, strict=True)]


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
    """Answers requests. `early` has the plain columns' sums, if the survey could make them."""

    def __init__(
        self, run: Pass, pieces: list[Piece], workers: Workers, early: tuple[Pass, Answer] | None
    ) -> None:
        self.run, self.pieces, self.workers = run, run.reader.plan.reading_text(pieces), workers
        self.asked, self._job, self._early = False, local(), None
        cuts = ("test_cuts", "fold_cuts")
        if early and all(np.array_equal(getattr(early[0], n), getattr(run, n)) for n in cuts):
            self._early = early[1]

    def _answer(self, requests: list[Request]) -> list[Answer]:
        run = replace(self.run, requests=requests)
        answers: list[Answer] = [[] for _ in requests]
        for _, results in self.workers.map("Fitting", run, self.pieces, lambda result: result[0]):
            answers = list(map(merge, answers, results))
        return answers

    def ask(self, request: Request) -> Answer:
        self.asked = True
        plain = request.plain_terms and not request.steps
        if self._early and plain and not getattr(request.reduction, "factored", True):
            parts = self._early[: -1 if request.over == "training" else None]
            return parts if request.over == "folds" else reduce(merge, ([part] for part in parts))
        if not hasattr(self._job, "replies"):
            return self._answer([request])[0]
        self._job.turns.put(request)
        if (reply := self._job.replies.get()) is None:
            raise SystemExit  # another job has failed
        return reply  # type: ignore[no-any-return]

    def together(self, jobs: list[Callable[[], Result]]) -> list[Result]:
        """Their results, with one pass for all that they ask at the same stage.

        Each has a thread, only so that it can wait in the middle of its work. One runs at a time.
        """
        turns: SimpleQueue[Any] = SimpleQueue()
        replies: list[SimpleQueue[Any]] = [SimpleQueue() for _ in jobs]

        def work(number: int) -> None:
            self._job.turns, self._job.replies = turns, replies[number]
            try:
                turns.put(jobs[number]() if replies[number].get() is not None else None)
            except BaseException as error:
                turns.put(error)

        for number in range(len(jobs)):
            Thread(target=copy_context().run, args=(work, number), daemon=True).start()
        results: dict[int, Any] = {}
        answers: dict[int, Answer] = {number: [] for number in range(len(jobs))}
        try:
            while answers:
                for number, answer in answers.items():
                    replies[number].put(answer)
                    results[number] = turns.get()
                    if isinstance(results[number], BaseException):
                        raise results[number]
                asked = {n: own for n, own in results.items() if isinstance(own, Request)}
                found = self._answer([*asked.values()]) if asked else []
                answers = dict(zip(asked, found, strict=True))
        finally:
            for queue in replies:
                queue.put(None)
        return list(results.values())
