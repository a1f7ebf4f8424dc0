"""Paths on a basis, which must learn nothing from the rows that it is tested on.

Each split learns its own terms, and follows its own path along penalties and degrees. Work is
shared only where that changes nothing: by a basis that learns nothing, and by polynomials, whose
terms over one range are combinations of those over another.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from foldfit.bases import Basis, Polynomial, Terms
from foldfit.bases.polynomial import PolynomialTerms
from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Folds, Indices, Matrix, Rows, Splits, dense, tested_rows
from foldfit.blocks.threads import parallel_map, spans
from foldfit.linear.direct import decompose
from foldfit.linear.fit import leverage_coordinates
from foldfit.linear.formula import Formula
from foldfit.linear.paths import LinearPath
from foldfit.linear.summary import Summary, all_but_each, block_rows, summarise

_ROWS_PER_TERM = 10  # below which summarising a split anew costs less than restating a summary
_MOST_CANCELLATION = 100  # of a restated term's square


def _restated(summary: Summary, change: Floats) -> Summary | None:
    """The summary of [1, terms] @ change, unless that would cancel digits."""
    count, mix = summary.terms, change[1:]
    matrix = mix.T @ summary.matrix
    matrix[:, :count] = matrix[:, :count] @ mix
    parts = np.sqrt(summary.squares[:count]) @ np.abs(mix)
    if (parts**2 > _MOST_CANCELLATION * matrix.diagonal()).any():
        return None
    origin, offset = summary.origin.copy(), summary.offset.copy()
    origin[:count], offset[:count] = change[0] + origin[:count] @ mix, offset[:count] @ mix
    return replace(summary, origin=origin, offset=offset, matrix=matrix)


class RelearnedPath(Path):
    """`along` makes a path from nested terms: a polynomial's `degrees`, or the basis alone."""

    def __init__(
        self,
        basis: Basis,
        degrees: Sequence[int],
        along: Callable[[list[Terms]], Path],
        *,
        intercept: bool,
    ) -> None:
        self.basis, self.degrees, self.along, self.intercept = basis, degrees, along, intercept
        self.whole: Summary | None = None  # as in `LinearPath`

    def _learn(self, x: Matrix) -> Path:
        top = self.basis.learn(x, through_origin=not self.intercept)
        if isinstance(top, PolynomialTerms):
            return self.along([top.up_to(degree) for degree in self.degrees])
        return self.along([top])

    def predict(self, train: Rows, x: Matrix) -> Floats:
        return self._learn(train.x).predict(train, x)

    def _from_shared_summaries(
        self, rows: Rows, splits: Splits
    ) -> list[tuple[LinearPath, list[Formula], Summary | None]] | None:
        """For a polynomial: each fold's own path, formulas and test summary, from one pass."""
        if not (
            isinstance(self.basis, Polynomial) and self.intercept and isinstance(splits, Folds)
        ):
            return None

        def ends(test: Indices) -> Floats:
            columns = np.array(dense(rows.take(test).x).T, np.float64, order="C")
            return np.array([columns.min(axis=1), columns.max(axis=1)])

        lows, highs = np.stack(parallel_map(ends, splits.tests), axis=1)
        (low, next_low), (next_high, high) = np.sort(lows, axis=0)[:2], np.sort(highs, axis=0)[-2:]
        shared = self._learn(np.array([low, high]))
        if not isinstance(shared, LinearPath) or not shared.shares_summaries(rows, splits):
            return None
        top = shared.nested[-1]
        assert isinstance(top, PolynomialTerms)
        if len(rows) < _ROWS_PER_TERM * top.count:
            return None
        tests = parallel_map(lambda test: summarise(rows, top, test), splits.tests)
        trains = list(all_but_each(tests))
        self.whole = trains[0].merge(tests[0])

        def fit(fold: int) -> tuple[LinearPath, list[Formula], Summary | None]:
            least = np.where(lows[fold] == low, next_low, low)
            path = self._learn(np.array([least, np.where(highs[fold] == high, next_high, high)]))
            assert isinstance(path, LinearPath)
            terms = path.nested[-1]
            assert isinstance(terms, PolynomialTerms)
            change = terms.in_terms_of(top)

            def anew(factored: bool = True) -> Summary:
                return summarise(rows, terms, splits[fold].train, factored=factored)

            formulas = path.formulas(_restated(trains[fold], change) or anew(False), anew)
            return path, formulas, _restated(tests[fold], change)

        return parallel_map(fit, range(len(splits)))

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        if not self.basis.learns:
            return self._learn(rows.x).predict_splits(rows, splits)
        if not (fitted := self._from_shared_summaries(rows, splits)):
            return super().predict_splits(rows, splits)
        tested = zip(fitted, tested_rows(splits), strict=True)
        return [path.predict_with(formulas, rows.x[test]) for (path, formulas, _), test in tested]

    def squared_errors(self, rows: Rows, splits: Splits) -> Floats:
        if not self.basis.learns:
            return self._learn(rows.x).squared_errors(rows, splits)
        if not (fitted := self._from_shared_summaries(rows, splits)):
            return super().squared_errors(rows, splits)
        tested = zip(fitted, tested_rows(splits), strict=True)
        return np.array(
            [
                path.test_errors(formulas, summary, rows, test)
                for (path, formulas, summary), test in tested
            ]
        )

    def leave_one_out(self, rows: Rows) -> Floats:
        """Without a penalty only the terms' span matters, if the other rows determine the fit."""
        path = self._learn(rows.x)
        same_span = isinstance(self.basis, Polynomial) or not self.basis.learns
        if not (same_span and type(path) is LinearPath and not path.alphas.any()):
            return super().leave_one_out(rows)
        predictions, top = path.leave_one_out(rows), path.nested[-1]
        equations, spectrum = decompose(
            rows, top, np.zeros(1), intercept=self.intercept, summary=path.whole
        )
        root, self.whole = spectrum.root(0.0), path.whole

        def leverage(span: slice) -> Floats:
            along = leverage_coordinates(equations, rows.x[span], root)
            return np.asarray(np.einsum("ij,ij->i", along, along))

        leverages = np.concatenate(parallel_map(leverage, spans(len(rows), block_rows(top.count))))
        leverages += self.intercept / equations.summary.weight
        alone = np.flatnonzero(rows.all_weights * leverages > 0.999)
        self.refit_without_each(rows, alone, predictions)
        return predictions
