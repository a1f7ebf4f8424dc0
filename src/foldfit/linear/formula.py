"""A fitted linear model, as much of it as prediction needs."""

from dataclasses import dataclass

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.rows import Floats, Matrix, is_sparse
from foldfit.blocks.threads import parallel_map, spans
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import block_rows


@dataclass(frozen=True)
class Formula:
    """level + (terms - origin) @ coefficients. Subtracting first keeps large offsets harmless."""

    terms: Terms
    origin: Floats
    level: Floats  # targets
    coefficients: Floats  # terms x targets

    @staticmethod
    def through_mean(equations: Equations, coefficients: Floats) -> "Formula":
        """The formula with the best intercept, if any, for each column of `coefficients`.

        The columns may repeat the targets, once for each of several settings.
        """
        summary, count = equations.summary, equations.summary.terms
        if not equations.intercept:
            level = np.zeros(coefficients.shape[1])
            return Formula(equations.terms, np.zeros(count), level, coefficients)
        means = summary.mean[count:]
        if len(means) < coefficients.shape[1]:
            means = np.tile(means, coefficients.shape[1] // len(means))
        level = means - summary.offset[:count] @ coefficients
        return Formula(equations.terms, summary.origin[:count], level, coefficients)

    def from_terms(self, terms: Floats) -> Floats:
        return np.asarray((terms - self.origin) @ self.coefficients + self.level)

    def predict(self, x: Matrix) -> Floats:
        if isinstance(self.terms, PlainTerms) and is_sparse(x):
            return np.asarray(x @ self.coefficients + self.from_terms(np.zeros_like(self.origin)))
        size = block_rows(self.terms.count) // 2
        if x.shape[0] <= size:
            return self.from_terms(self.terms.expand(x))
        out = np.empty((x.shape[0], len(self.level)))

        def fill(span: slice) -> None:
            out[span] = self.from_terms(self.terms.expand(x[span]))

        parallel_map(fill, spans(x.shape[0], size))
        return out
