"""Every fold, penalty and degree from one pass over the rows.

Each fold is summarised once. A training summary merges the other folds, a lower degree is a
leading block of it, and a fold's squared error follows from the fold's own summary.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.paths import Path, squared_error
from foldfit.blocks.rows import Floats, Folds, Indices, Matrix, Rows, Splits, tested_rows
from foldfit.blocks.threads import parallel_map, spans
from foldfit.linear import leave_out
from foldfit.linear.direct import decompose, decompose_summary, summed_squares
from foldfit.linear.formula import Formula
from foldfit.linear.summary import Summary, all_but_each, block_rows, summarise

_MOST_CELLS = 2**25  # in the summaries of very many folds


class LinearPath(Path):
    """Settings run over `nested` terms, each a leading block of the last, then over `alphas`."""

    def __init__(self, nested: Sequence[Terms], alphas: Sequence[float], *, intercept: bool = True):
        self.nested, self.alphas, self.intercept = nested, np.array(alphas, float), intercept
        self.whole: Summary | None = None  # of all the rows, once folds have been summarised

    def formulas(self, summary: Summary, factor: Callable[[], Summary]) -> list[Formula]:
        """One for each of `nested`. `factor` is called only if cross-products do not suffice."""
        factor, alphas = cache(factor), self.alphas
        each = (
            decompose_summary(summary, factor, terms, alphas, intercept=self.intercept)
            for terms in self.nested
        )
        return [leave_out.formula_for(*decomposed, alphas) for decomposed in each]

    def _summary(self, rows: Rows, index: Indices | None, *, factored: bool = False) -> Summary:
        largest = self.nested[-1]
        wide = (len(rows) if index is None else len(index)) <= largest.count
        return summarise(rows, largest, index, factored=factored or wide)

    def _fit(self, rows: Rows, index: Indices | None) -> list[Formula]:
        summary = self._summary(rows, index)
        return self.formulas(summary, lambda: self._summary(rows, index, factored=True))

    def shares_summaries(self, rows: Rows, folds: Folds) -> bool:
        """Merging costs terms^2 for each fold, in time and in memory."""
        count = self.nested[-1].count
        return len(rows) > 2 * count and (len(folds) <= 20 or len(folds) * count**2 <= _MOST_CELLS)

    def _fit_splits(self, rows: Rows, splits: Splits) -> tuple[list[list[Formula]], list[Summary]]:
        """Each split's formulas, and its test rows' summary if that came for free."""
        largest = self.nested[-1]
        if not isinstance(splits, Folds) or not self.shares_summaries(rows, splits):
            return parallel_map(lambda n: self._fit(rows, splits[n].train), range(len(splits))), []

        def by_fold(factored: bool) -> list[Summary]:
            return parallel_map(
                lambda test: summarise(rows, largest, test, factored=factored), splits.tests
            )

        tests = by_fold(False)
        trains = list(all_but_each(tests))
        self.whole = trains[0].merge(tests[0])
        factors: list[Summary] = []

        def fit(fold: int) -> list[Formula]:
            def factor() -> Summary:
                if not factors:
                    factors[:] = all_but_each(by_fold(True))
                return factors[fold]

            return self.formulas(trains[fold], factor)

        # The first fold goes alone, so that factors, if needed, are usually made only once.
        return [fit(0), *parallel_map(fit, range(1, len(splits)))], tests

    def predict_with(self, formulas: list[Formula], x: Matrix) -> Floats:
        targets = len(formulas[0].level) // len(self.alphas)
        out = np.empty((len(formulas), len(self.alphas), x.shape[0], targets))

        def fill(span: slice) -> None:
            terms = self.nested[-1].expand(x[span])
            for part, formula in zip(out, formulas, strict=True):
                flat = formula.from_terms(terms[:, : formula.terms.count])
                part[:, span] = flat.reshape(len(flat), len(self.alphas), targets).swapaxes(0, 1)

        parallel_map(fill, spans(x.shape[0], block_rows(self.nested[-1].count)))
        return out.reshape(len(formulas) * len(self.alphas), x.shape[0], targets)

    def predict(self, train: Rows, x: Matrix) -> Floats:
        return self.predict_with(self._fit(train, None), x)

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        pairs = zip(self._fit_splits(rows, splits)[0], tested_rows(splits), strict=True)
        return parallel_map(lambda pair: self.predict_with(pair[0], rows.x[pair[1]]), pairs)

    def errors_from(self, formulas: list[Formula], test: Summary) -> tuple[Floats, bool]:
        """A fold's squared errors by setting and target, and whether they kept their digits."""
        parts = [summed_squares(test.leading(f.terms.count), f) for f in formulas]
        errors = np.concatenate([squares for squares, _ in parts])
        return errors.reshape(len(formulas) * len(self.alphas), -1), all(ok for _, ok in parts)

    def errors_of_summaries(
        self, pairs: Callable[[bool], list[tuple[Summary, Summary]]], *, factored: bool
    ) -> Floats:
        """Mean squared errors without the rows. `pairs(factored)` gives each split's training
        and test summaries: as factors if they are asked for, or if squares have lost digits."""
        pairs = cache(pairs)

        def score(number: int) -> tuple[Floats, bool]:
            train, test = pairs(factored)[number]
            return self.errors_from(self.formulas(train, lambda: pairs(True)[number][0]), test)

        squares, exact = zip(*map(score, range(len(pairs(factored)))), strict=True)
        if not all(exact):
            return self.errors_of_summaries(pairs, factored=True)
        return np.asarray(np.sum(squares, axis=0) / sum(test.weight for _, test in pairs(factored)))

    def test_errors(
        self, formulas: list[Formula], summary: Summary | None, rows: Rows, test: Indices
    ) -> Floats:
        """From the test rows' summary, if there is one and it keeps enough digits."""
        if summary:
            errors, exact = self.errors_from(formulas, summary)
            if exact:
                return errors
        own = rows.take(test)
        return squared_error(self.predict_with(formulas, own.x), own.y, own.all_weights)

    def squared_errors(self, rows: Rows, splits: Splits) -> Floats:
        fitted, summaries = self._fit_splits(rows, splits)
        tests = tested_rows(splits)

        def score(number: int) -> Floats:
            summary = summaries[number] if summaries else None
            return self.test_errors(fitted[number], summary, rows, tests[number])

        return np.array(parallel_map(score, range(len(splits))))

    def leave_one_out(self, rows: Rows) -> Floats:
        self.whole = self._summary(rows, None)
        parts, several = [], np.append(self.alphas, self.alphas[-1])  # one would get only a root
        for terms in self.nested:
            summary = self.whole.leading(terms.count)
            solved = decompose(rows, terms, several, intercept=self.intercept, summary=summary)
            parts.append(leave_out.leave_one_out(rows, *solved, self.alphas))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
