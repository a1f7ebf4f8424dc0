"""A smooth effect for each column, each as smooth as the data say.

A number gets two straight lines, in itself and in a warped copy that has lost its skew, and a
cosine series over its quantiles. Cosine j has prior variance a / j^2 + b / j^4: a rough curve
plus a smooth one, which in the limit are linear and cubic smoothing splines. Every such variance,
and each category's, is estimated by maximising the marginal likelihood (MacKay's fixed point).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.bases import Terms
from foldfit.bases.cosine import CosineTerms
from foldfit.blocks.rows import Floats, Indices, Mask
from foldfit.encoding.dataset import Dataset
from foldfit.families.filling import Filling
from foldfit.graph.nodes import Basis, Node
from foldfit.linear.cholesky import inverse_root, solve_positive
from foldfit.linear.formula import Formula
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary

_KNOTS, _MOST_COSINES, _KNOT_SHIFT = 41, 24, 0.1
_WARPED_REACH = 4.0  # standard deviations
_MARGIN, _TREND_MARGIN = 0.25, 10  # ranges past the data, after which an effect levels off
_END_STRETCH = 0.3  # of the range, whose slope an effect keeps until then
_WARPED, _PLAIN, _ROUGH, _SMOOTH, _LEVELS = _KINDS = range(5)  # of variance, for each column


def _warps(quantiles: Floats) -> tuple[Floats, Floats]:
    """For each column of quantiles, the origin and unit of the asinh that leaves least skew."""
    middle, inner = quantiles[len(quantiles) // 2], quantiles[1:-1]
    low = np.where((quantiles[0] >= 0) & (quantiles[0] < 0.2 * middle), 0.0, quantiles[1])
    origins = np.array([middle, *[low] * 4, *[quantiles[-2]] * 4])
    spread = np.abs(inner - origins[:, None]).mean(axis=1)
    spread = np.where(
        spread > 0, spread, np.where(np.ptp(quantiles, axis=0) > 0, np.ptp(quantiles, axis=0), 1)
    )
    units = spread * np.array([1e3, *[1, 0.3, 0.1, 0.02] * 2])[:, None]  # the first is no warp
    warped = np.arcsinh((inner - origins[:, None]) / units[:, None])
    warped -= warped.mean(axis=1, keepdims=True)
    squares = warped * warped
    skew = np.abs((squares * warped).mean(axis=1)) / (squares.mean(axis=1) ** 1.5 + 1e-300)
    best = (skew + np.array([0, *[0.35, 0.4, 0.45, 0.5] * 2])[:, None]).argmin(axis=0)
    columns = np.arange(quantiles.shape[1])
    return origins[best, columns], units[best, columns]


def _with_slopes(curves: CosineTerms, numbers: Floats, is_trend: Mask) -> CosineTerms:
    """The chord over each end's last stretch; or for a trend, the line through all of time."""
    lows, highs = curves.lows, curves.highs
    spans = (highs - lows) * _END_STRETCH
    ends = curves.expand(np.array([highs, highs - spans, lows + spans, lows]))
    runs = np.where(spans > 0, spans / curves.deviations, 1.0)[curves.owners]
    slopes = (ends[::2] - ends[1::2]) / runs
    for column in np.flatnonzero(is_trend):
        terms, own = curves.expand(numbers), curves.owners == column
        time = terms[:, len(lows) + column] - terms[:, len(lows) + column].mean()
        slopes[:, own] = time @ terms[:, own] / (time @ time + 1e-9)
    return replace(curves, slopes=slopes[0], slopes_below=slopes[1])


def smooth_fit(summary: Summary, terms: Any) -> Formula:
    """Solve for terms that carry their own penalty: per term, and as a matrix if `prior` is one."""
    equations = Equations(summary, terms, intercept=True)
    gram, cross = np.hsplit(summary.matrix, [summary.terms])
    gram = gram + terms.prior() if hasattr(terms, "prior") else gram
    coefficients = solve_positive(gram, equations.penalty**2, cross)
    return Formula.through_mean(equations, coefficients * equations.varying[:, None])


def predict_each(formulas: list[Formula], x: Floats) -> Floats:
    """Formulas x rows, for those whose terms differ only in their penalty."""
    levels, coefficients = (
        np.hstack([getattr(f, n) for f in formulas]) for n in ("level", "coefficients")
    )
    return replace(formulas[0], level=levels, coefficients=coefficients).predict(x).T


@dataclass(frozen=True)
class AdditiveTerms(Terms):
    """Warped lines, plain lines, cosines by frequency, flags of missing cells, then levels."""

    filling: Filling
    curves: CosineTerms
    strengths: Floats | None = None  # each term's penalty

    @staticmethod
    def learn(data: Dataset) -> "AdditiveTerms":
        filling = Filling.learn(data)
        ordered = np.sort(filling.numbers(data.sample.x), axis=0)
        origins, units = _warps(ordered[np.linspace(0, len(ordered) - 1, 201).round().astype(int)])
        warped = np.arcsinh((ordered - origins) / units)
        centres, spreads = warped.mean(axis=0), warped.std(axis=0)
        spreads = np.where(spreads > 1e-13, spreads, 1.0)
        # The effects feed the distance, where too much detail does harm.
        columns = max(len(origins), 1)
        wanted = max(len(data) ** (1 / 3) + 1.5, min(len(data) ** 0.5, 20 / columns))
        affordable = np.clip(len(data) // 2, 150, 900) // columns - 2
        most = int(np.clip(min(wanted, affordable), 0, _MOST_COSINES))
        knots, angles, cosines = [], [], []
        for values, shaped in zip(ordered.T, ((warped - centres) / spreads).T, strict=True):
            at = np.flatnonzero(np.concatenate([[True], values[1:] > values[:-1]]))
            places = (np.arange(len(at)) + 0.5) / len(at)  # a few values are evenly spaced
            own = values[at]
            if len(at) > _KNOTS:
                quantiles = values[np.linspace(0, len(values) - 1, _KNOTS).astype(int)]
                at = np.unique(np.searchsorted(values, quantiles))
                level = np.clip(shaped[at], -_WARPED_REACH, _WARPED_REACH)
                by_value = (level - level[0]) / (np.ptp(level) or 1)
                places = (np.linspace(0, 1, len(at)) + by_value) / 2
                own = values[at]  # the inner ones then move off the rows' own values
                own[1:-1] -= (own[1:-1] - values[at[1:-1] - 1]) * _KNOT_SHIFT
            knots.append(own)
            angles.append(np.pi * places)
            cosines.append(min(len(at) - 1, most) if len(at) > 2 else 0)
        numbers = data.rows.x[:, : len(origins)]
        lows = np.fmin(np.fmin.reduce(numbers), filling.means)
        highs = np.fmax(np.fmax.reduce(numbers), filling.means)
        is_trend = np.arange(len(lows)) == data.slots.trend
        margins = (highs - lows) * np.where(is_trend, _TREND_MARGIN, _MARGIN)
        warp = origins, units, centres, spreads, _WARPED_REACH
        ranges = filling.means, filling.spreads, lows, highs, margins
        level = np.zeros(2 * len(origins) + sum(cosines))
        curves = CosineTerms(*warp, *ranges, knots, angles, np.array(cosines, np.intp), level)
        return AdditiveTerms(
            filling, _with_slopes(curves, filling.numbers(data.rows.x[:2000]), is_trend)
        )

    @cached_property
    def parts(self) -> list[Node]:
        """The terms, as nodes."""
        return [Basis([self.filling.filled], self.curves), self.filling.flags, self.filling.one_hot]

    @cached_property
    def owners(self) -> Indices:
        """Each term's column, counting numbers and then dense categories."""
        sizes, numbers = [len(shares) for shares in self.filling.shares], len(self.filling.means)
        levels = np.repeat(numbers + np.arange(len(sizes)), sizes)
        return np.concatenate(
            [self.curves.owners, np.flatnonzero(self.filling.slots.incomplete), levels]
        )

    @cached_property
    def priors(self) -> tuple[Indices, Floats]:
        """Two rows, by term: which unknown variances make up its own, and their multiples."""
        count, (frequency, _) = len(self.filling.means), self.curves.waves
        sizes = [count, count, len(frequency), self.count - self.curves.count]
        kinds = np.repeat([_WARPED, _PLAIN, _ROUGH, _LEVELS], sizes)
        groups = len(_KINDS) * self.owners + [kinds, np.where(kinds == _ROUGH, _SMOOTH, kinds)]
        multiples = np.array([np.ones(self.count), np.zeros(self.count)])
        multiples[:, kinds == _ROUGH] = 2 * (frequency + 1.0) ** np.array([[-2], [-4]])
        return groups, multiples

    @property
    def count(self) -> int:
        return len(self.owners)

    def penalty(self, spread: Floats) -> Floats:
        return spread if self.strengths is None else np.sqrt(self.strengths)

    def names(self, columns: Sequence[str]) -> list[str]:
        return [columns[owner] for owner in self.owners]

    def expand(self, x: Floats) -> Floats:
        out = self.curves.expand(self.filling.numbers(x), np.empty((self.count, len(x))))
        out[:, self.curves.count :] = np.hstack([part.evaluate(x) for part in self.parts[1:]])
        return out

    def tuned(self, summary: Summary, target: int = 0) -> Floats:
        """The variances, over that of the noise, under which a target is likeliest."""
        count, (groups, multiples) = self.count, self.priors
        gram, cross = summary.matrix[:count, :count], summary.matrix[:count, count + target]
        total = max(summary.squares[count + target], 1e-300)
        size = len(_KINDS) * (len(self.filling.means) + len(self.filling.shares))
        unknowns = len(np.unique(groups))
        variances = np.full(size, 2 * summary.rows / summary.weight / max(unknowns, 1))
        # Some imaginary evidence holds each variance near a small one: more, the more there are.
        crowding = unknowns / summary.rows
        doubt, usual = max(0.2 + 0.3 * crowding, 0.3), 3 / summary.weight / max(3 * crowding, 1)
        for _ in range(10 if count < 400 else 6) if count else []:
            prior = (variances[groups] * multiples).sum(axis=0)
            if (inverse := inverse_root(gram, 1 / prior)) is None:
                break
            fitted = inverse @ (cross @ inverse)
            determined = 1 - np.einsum("ij,ij->i", inverse, inverse) / prior
            left = max(total - fitted @ cross - fitted**2 @ (1 / prior), 1e-11 * total)
            noise = left / max(summary.rows - 1 - determined.sum(), 1)
            shares = variances[groups] * multiples / prior
            sizes = np.bincount(groups.ravel(), (shares * fitted**2 / prior).ravel(), size)
            freedoms = np.bincount(groups.ravel(), (shares * determined).ravel(), size)
            variances = (variances * sizes / noise + doubt * usual) / (freedoms + doubt)
            variances = np.minimum(variances, 1e11 / summary.weight)
        return variances

    def penalised(self, variances: Floats) -> "AdditiveTerms":
        groups, multiples = self.priors
        return replace(self, strengths=1 / (variances[groups] * multiples).sum(axis=0))
