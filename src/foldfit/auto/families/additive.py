"""A smooth effect for each column, each as smooth as the data say.

A number gets two straight lines, in itself and in a warped copy that has lost its skew, and a
cosine series over its quantiles. Cosine j has prior variance a / j^2 + b / j^4: a rough curve
plus a smooth one, which in the limit are linear and cubic smoothing splines. Every such variance,
and each category's, is estimated by maximising the marginal likelihood (MacKay's fixed point).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.auto.families.filling import Filling
from foldfit.bases import Terms
from foldfit.blocks.rows import Floats, Indices
from foldfit.linear.cholesky import inverse_root
from foldfit.linear.summary import Summary

_KNOTS, _MOST_COSINES = 41, 24
_WARPED_REACH = 4.0  # standard deviations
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


@dataclass(frozen=True)
class AdditiveTerms(Terms):
    """Warped lines, plain lines, cosines by frequency, flags of missing cells, then levels."""

    filling: Filling
    origins: Floats
    units: Floats
    centres: Floats  # of the warped columns
    spreads: Floats
    lows: Floats
    highs: Floats
    margins: Floats  # how far past those an effect goes on, before it levels off
    knots: list[Floats]
    angles: list[Floats]  # at the knots, from 0 to pi
    cosines: Indices  # how many each column has
    slopes: Floats  # of each of the numbers' terms, overall, against its own column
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
        most = int(
            np.clip(min(wanted, np.clip(len(data) // 2, 150, 900) // columns - 2), 0, _MOST_COSINES)
        )
        knots, angles, cosines = [], [], []
        for values, shaped in zip(ordered.T, ((warped - centres) / spreads).T, strict=True):
            at = np.flatnonzero(np.concatenate([[True], values[1:] > values[:-1]]))
            places = (np.arange(len(at)) + 0.5) / len(at)  # a few values are evenly spaced
            if len(at) > _KNOTS:
                at = np.unique(
                    np.searchsorted(
                        values, values[np.linspace(0, len(values) - 1, _KNOTS).astype(int)]
                    )
                )
                level = np.clip(shaped[at], -_WARPED_REACH, _WARPED_REACH)
                places = (
                    np.linspace(0, 1, len(at)) + (level - level[0]) / (np.ptp(level) or 1)
                ) / 2
            knots.append(values[at])
            angles.append(np.pi * places)
            cosines.append(min(len(at) - 1, most) if len(at) > 2 else 0)
        numbers = data.rows.x[:, : len(origins)]
        lows, highs = (
            np.fmin(np.fmin.reduce(numbers), filling.means),
            np.fmax(np.fmax.reduce(numbers), filling.means),
        )
        margins = (highs - lows) * np.where(np.arange(len(lows)) == data.slots.trend, 10, 0.25)
        terms = AdditiveTerms(
            filling,
            origins,
            units,
            centres,
            spreads,
            lows,
            highs,
            margins,
            knots,
            angles,
            np.array(cosines, np.intp),
            np.zeros(2 * len(origins) + sum(cosines)),
        )
        sample = terms.of_numbers(filling.numbers(data.rows.x[:2000]))
        sample -= sample.mean(axis=1, keepdims=True)
        plain = sample[len(origins) + terms.owners[: len(sample)]]
        slopes = np.einsum("tr,tr->t", sample, plain) / (np.einsum("tr,tr->t", plain, plain) + 1e-9)
        return replace(terms, slopes=slopes)

    @cached_property
    def _waves(self) -> tuple[Indices, Indices]:
        """Each cosine's frequency, less one, and its column."""
        frequencies, columns = np.nonzero(
            np.arange(self.cosines.max(initial=0))[:, None] < self.cosines
        )
        return frequencies, columns

    @cached_property
    def owners(self) -> Indices:
        """Each term's column, counting numbers and then dense categories."""
        numbers = np.arange(len(self.origins))
        levels = np.repeat(
            np.arange(len(self.filling.shares)), [len(s) for s in self.filling.shares]
        )
        flagged = np.flatnonzero(self.filling.slots.incomplete)
        return np.concatenate([numbers, numbers, self._waves[1], flagged, len(numbers) + levels])

    @cached_property
    def priors(self) -> tuple[Indices, Floats]:
        """Two rows, by term: which unknown variances make up its own, and their multiples."""
        count, (frequency, _) = len(self.origins), self._waves
        sizes = [count, count, len(frequency), self.count - self.number_terms]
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

    def warped(self, numbers: Floats) -> Floats:
        warped = (np.arcsinh((numbers - self.origins) / self.units) - self.centres) / self.spreads
        return np.asarray(np.clip(warped, -_WARPED_REACH, _WARPED_REACH))

    def of_numbers(self, numbers: Floats, out: Floats | None = None) -> Floats:
        """The numbers' terms x rows, in the first rows of `out`.

        Past the training range each term follows its overall slope, and so does any effect. The
        terms' own ends would not do: their large coefficients cancel only within the range.
        """
        count = numbers.shape[1]
        out = np.empty((self.number_terms, len(numbers))) if out is None else out
        inside = np.clip(numbers, self.lows, self.highs)
        out[:count] = self.warped(inside).T
        out[count : 2 * count] = ((inside - self.filling.means) / self.filling.spreads).T
        curved = np.flatnonzero(self.cosines)
        angles = [np.interp(numbers[:, c], self.knots[c], self.angles[c]) for c in curved]
        wave = np.cos(angles).reshape(len(curved), len(numbers))
        twice, before, left, start = 2 * wave, np.ones_like(wave), self.cosines[curved], 2 * count
        for frequency in range(left.max(initial=0)):
            if not (going := left > frequency).all():
                twice, before, wave, left = twice[going], before[going], wave[going], left[going]
            out[start : start + len(wave)] = wave
            start += len(wave)
            wave, before = twice * wave - before, wave
        if len(beyond := np.flatnonzero((numbers != inside).any(axis=1))):
            excess = np.clip(numbers[beyond] - inside[beyond], -self.margins, self.margins)
            by_term = (excess / self.filling.spreads).T[self.owners[:start]]
            out[:start, beyond] += self.slopes[:, None] * by_term
        return out

    def by_number(self, terms: Floats, coefficients: Floats) -> Floats:
        """Each number's effect x rows, from the result of `of_numbers`."""
        count = len(self.origins)
        effects = terms[:count] * coefficients[:count, None]
        ends = np.cumsum([count, count, *np.bincount(self._waves[0])])
        for run in map(slice, ends, ends[1:]):  # within a run, no two terms share a column
            columns = slice(None) if run.stop - run.start == count else self.owners[run]
            effects[columns] += terms[run] * coefficients[run, None]
        return effects

    @property
    def number_terms(self) -> int:
        return 2 * len(self.origins) + int(self.cosines.sum())

    def expand(self, x: Floats) -> Floats:
        out = np.empty((self.count, len(x)))
        self.of_numbers(self.filling.numbers(x), out)
        rest = [self.filling.flags(x), *self.filling.lookup(x, self.filling.one_hot)]
        out[self.number_terms :] = np.hstack(rest).T
        return out.T

    def tuned(self, summary: Summary, target: int = 0) -> Floats:
        """The variances, over that of the noise, under which a target is likeliest."""
        count, (groups, multiples) = self.count, self.priors
        gram, cross = summary.matrix[:count, :count], summary.matrix[:count, count + target]
        total = max(summary.squares[count + target], 1e-300)
        size = len(_KINDS) * (len(self.origins) + len(self.filling.shares))
        variances = np.full(
            size, 2 * summary.rows / summary.weight / max(len(np.unique(groups)), 1)
        )
        # Some imaginary evidence holds each variance near a small one: more, the more there are.
        crowding = len(np.unique(groups)) / summary.rows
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
