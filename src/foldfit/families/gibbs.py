"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih, 2008).

A cell of weight w, in row u and column i, is a[u] + b[i] + p[u] . q[i] plus noise of variance
s / (w t[u] t[i]). Given one side's effects and factors, those of each level of the other side are
the coefficients of a small ridge regression, so the sides take turns to draw theirs. The noise
and the penalties are drawn as well, which leaves nothing to tune.

Who rated what says much about taste. So a level's prior mean is a regression on its number of
cells, and on the leading singular vectors of the pattern of cells that are filled.

Some viewers scatter their ratings more than others. Without each level's own trust t, the factors
would be spent on that scatter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats
from foldfit.blocks.threads import parallel_map
from foldfit.blocks.vectors import aligned, load, multiply_add, store, total, where
from foldfit.families.cells import Cells, Codes, Singles

LANES = 16  # a level's effect and its factors: one cache line
WORK = LANES * (LANES + 1)  # the floats that `draw_levels` works in
_FACTOR_LANES = -2  # as a mask: all but the first
_CELLS_OF_A_TASK = 2**15

_PATTERNS = 24  # singular vectors of who rated what
_POWER_STEPS = 4

# In units of the cells' spread. They are held at first, or the factors would be shrunk to nothing
# before they had found anything.
_FIRST_LENGTH, _FIRST_PRECISION, _FIRST_NOISE = 0.5, 10.0, 0.35
_FIRST_RIDGE, _FIRST_FREEDOM = 10.0, 20.0
_PRIOR_SQUARE, _PRIOR_SLOPE = 1.0, 0.01  # one imaginary draw, which keeps each precision finite
_LEAST_FREEDOM, _MOST_FREEDOM = 3.0, 1000.0  # of the trusts' distribution
_LEAST_NOISE = 1e-6  # float32 cannot weigh the prior against less

_HELD, _BURN_IN = 0.1, 0.25  # of the rounds
_MOST_DRAWS = 60  # that are averaged: neighbouring ones are much alike
_KEPT_RANK = 32  # of the draws' mean, which has more dimensions than any one of them
_DROPPED_VARIANCE = 2e-3  # of the noise: what the factors that are left out may add up to


class Tastes(NamedTuple):
    """For each side, by code. An average level has zeros, as has the last row, for code -1."""

    level: float
    effects: list[Floats]
    factors: list[NDArray[Any]]  # float32, which halves a saved model


@kernel
def draw_levels(
    starts: Codes,
    columns: Codes,
    weights: Singles,
    values: Singles,
    others: Singles,
    trusts: Singles,
    precisions: Singles,
    means: Singles,
    noises: Singles,
    shocks: Singles,
    own: Singles,
    squares: Floats,
    work: Singles,
) -> None:
    """Redraw each level of `own`, lane by lane. `squares` gets its r'Wr from before.

    For a level, X has the `others` of its cells with 1 in place of their effects, r has their
    residuals, and W their weights times the others' `trusts`. With a penalty c = noise * precision
    and h = (X'WX)[k, k] + c, lane k moves by ((X'Wr)[k] - c (value - mean)) / h to its likeliest
    value, and then by shock * sqrt(noise / h). `work` holds X'WX and then X'Wr.
    """
    slopes = LANES * LANES
    for level in range(len(starts) - 1):
        for at in range(WORK):
            work[at] = 0
        current, squared = load(own, level * LANES, LANES), 0.0
        for cell in range(starts[level], starts[level + 1]):
            other = columns[cell]
            x = where(_FACTOR_LANES, load(others, other * LANES, LANES), 1)
            weight = weights[cell] * trusts[other]
            residual, weighted = values[cell] - others[other, 0] - total(x * current), x * weight
            squared += weight * residual * residual
            store(work, slopes, multiply_add(weighted, residual, load(work, slopes, LANES)))
            store(work, 0, weighted + load(work, 0, LANES))
            for k in range(1, LANES):
                row = load(work, k * LANES, LANES)
                store(work, k * LANES, multiply_add(weighted, others[other, k], row))
        squares[level] = squared
        for k in range(LANES):
            penalty = noises[level] * precisions[k]
            curvature = work[k * LANES + k] + penalty
            slope = work[slopes + k] - penalty * (own[level, k] - means[level, k])
            step = (slope + shocks[level, k] * np.sqrt(noises[level] * curvature)) / curvature
            own[level, k] += step
            store(work, slopes, load(work, slopes, LANES) - load(work, k * LANES, LANES) * step)


def _axes(vectors: Singles) -> tuple[Floats, Floats]:
    """The singular values and right singular vectors, largest first, that are not only rounding."""
    squares, turn = np.linalg.eigh((vectors.T @ vectors).astype(float))
    kept = np.flatnonzero(squares > 1e-6 * squares.max(initial=0))[::-1]
    return np.sqrt(squares[kept]), turn[:, kept]


def _orthonormal(vectors: Singles) -> Singles:
    sizes, turn = _axes(vectors)
    return vectors @ (turn / sizes).astype(np.float32)


def _leading(cells: Cells, entries: Singles, count: int, random: Generator) -> list[Singles]:
    """Each side's places along about the leading singular vectors, by subspace iteration."""
    matrix = cells.matrix(entries)
    right = random.standard_normal((cells.width, count), np.float32)
    for _ in range(_POWER_STEPS):
        right = _orthonormal(matrix.T @ _orthonormal(matrix @ right))
    return [_orthonormal(matrix @ right), right]


def compressed(sides: list[Singles], shares: list[Singles]) -> tuple[list[Singles], Floats]:
    """The same products from uncorrelated factors, and the falling mean squares of each one's.

    A cell counts as the product of its levels' shares. The first few factors are then the best
    approximation of their rank. With S'S = AA' for each weighted side S, they follow from the
    singular vectors of the small matrix A0'A1.
    """
    axes = (_axes(side * np.sqrt(own)[:, None]) for side, own in zip(sides, shares, strict=True))
    first, second = (turn * sizes for sizes, turn in axes)
    left, sizes, right = np.linalg.svd(first.T @ second, full_matrices=False)
    turns = np.array([second @ right.T, first @ left]) / np.sqrt(sizes + 1e-30)
    return list(map(np.matmul, sides, turns.astype(np.float32))), sizes**2


class _Side:
    """The latest draw of one category's levels, and of their prior."""

    def __init__(self, cells: Cells, patterns: Singles, start: Singles, random: Generator) -> None:
        self.cells, self.random, counts = cells, random, cells.counts
        self.own = aligned((len(counts), LANES), np.float32)
        lengths = np.linalg.norm(start, axis=1, keepdims=True) + 1e-12
        self.own[:, 1 : 1 + start.shape[1]] = _FIRST_LENGTH * start / lengths
        self.means, self.trusts = np.zeros_like(self.own), np.ones(len(counts), np.float32)
        self.precisions, self.ridges = np.full((2, LANES), [[_FIRST_PRECISION], [_FIRST_RIDGE]])
        self.freedom, self.squares = _FIRST_FREEDOM, np.empty(len(counts))
        clues = np.column_stack([np.log(counts), 1 / counts, patterns])
        clues = (clues - clues.mean(axis=0)) / (clues.std(axis=0) + 1e-6)
        clues = np.column_stack([np.ones(len(counts)), clues]).astype(np.float32)
        self.sizes, turn = _axes(clues)
        self.clues = clues @ turn.astype(np.float32)  # orthogonal, so each slope is drawn alone
        cuts = np.searchsorted(cells.starts, [*range(0, len(cells), _CELLS_OF_A_TASK), len(cells)])
        self.tasks = list(map(slice, cuts[:-1], cuts[1:]))

    def draw(self, other: "_Side", noise: float) -> None:
        shocks, cells = self.random.standard_normal(self.own.shape, np.float32), self.cells
        precisions, noises = self.precisions.astype(np.float32), np.float32(noise) / self.trusts

        def draw_task(task: slice) -> None:
            starts = cells.starts[task.start : task.stop + 1]
            given = cells.columns, cells.weights, cells.values, other.own, other.trusts, precisions
            by_level = self.means[task], noises[task], shocks[task], self.own[task]
            draw_levels(starts, *given, *by_level, self.squares[task], aligned((WORK,), np.float32))

        parallel_map(draw_task, self.tasks)

    def draw_prior(self) -> None:
        """For each lane: the slopes of its mean, its precision, and the slopes' ridge."""
        random, totals = self.random, self.sizes[:, None] ** 2 + self.ridges
        shocks = random.standard_normal(totals.shape) / np.sqrt(totals * self.precisions)
        slopes = self.clues.T @ self.own / totals + shocks
        self.means = self.clues @ slopes.astype(np.float32)
        gaps, sizes = self.own - self.means, np.sum(slopes**2, axis=0)
        squares = _PRIOR_SQUARE + np.einsum("lk,lk->k", gaps, gaps) + self.ridges * sizes
        self.precisions = random.chisquare(1 + len(gaps) + len(slopes), LANES) / squares
        squares = _PRIOR_SLOPE + self.precisions * sizes
        self.ridges = random.chisquare(1 + len(slopes), LANES) / squares

    def draw_trusts(self, noise: float) -> None:
        """Their prior is a chi-square over its degrees of freedom, which match their variance."""
        trusts = self.random.chisquare(self.freedom + self.cells.counts)
        trusts /= self.freedom + self.squares / noise
        self.trusts = (trusts / trusts.mean()).astype(np.float32)
        self.freedom = max(2 / (float(self.trusts.var()) + 2 / _MOST_FREEDOM), _LEAST_FREEDOM)


class _Average:
    """Of some draws. Factors turn from one to the next, so it is their products that are added."""

    def __init__(self, sides: list[_Side]) -> None:
        self.sides, self.draws = sides, 0
        self.shares = [(side.cells.counts / len(side.cells)).astype(np.float32) for side in sides]
        self.effects = [np.zeros(len(side.own)) for side in sides]
        self.factors: list[Singles] = [side.own[:, :0] for side in sides]

    def add(self) -> None:
        """What the factors of an average level would give counts among the effects."""
        centres = [side.own[:, 1:].mean(axis=0) for side in self.sides]
        for at, side in enumerate(self.sides):
            centred = side.own[:, 1:] - centres[at]
            self.effects[at] += side.own[:, 0] + (centred + centres[at] / 2) @ centres[1 - at]
            self.factors[at] = np.hstack([self.factors[at], centred])
        self.draws += 1
        if self.factors[0].shape[1] > 2 * _KEPT_RANK:
            self.factors = [own[:, :_KEPT_RANK] for own in compressed(self.factors, self.shares)[0]]

    def tastes(self, noise: float) -> Tastes:
        factors, sizes = compressed(self.factors, self.shares)
        tails = np.cumsum(sizes[::-1]) / self.draws**2
        rank = min(np.count_nonzero(tails > _DROPPED_VARIANCE * noise), _KEPT_RANK)
        return Tastes(
            sum(own.mean() for own in self.effects) / self.draws,
            [(own - own.mean()) / self.draws for own in self.effects],
            [own[:, :rank] / self.draws**0.5 for own in factors],
        )


def _sampled(cells: Cells, rounds: int) -> Tastes:
    random = np.random.default_rng(0)
    patterns = _leading(cells, np.ones(len(cells), np.float32), _PATTERNS, random)
    # From a random start, a short chain might never find faint factors.
    starts = _leading(cells, cells.values, LANES - 1, random)
    both = zip((cells, cells.transposed()), patterns, starts, strict=True)
    sides = [_Side(*own, random) for own in both]
    noise, average = _FIRST_NOISE, _Average(sides)
    kept = range(rounds - 1, int(_BURN_IN * rounds), -math.ceil(rounds / _MOST_DRAWS))
    for number in range(rounds):
        for side, other in (sides, sides[::-1]):
            side.draw(other, noise)
            if number >= _HELD * rounds:
                side.draw_prior()
            if number >= _BURN_IN * rounds:  # or strong tastes, not yet found, would pass for noise
                side.draw_trusts(noise)
        if number >= _HELD * rounds:
            squares = float(side.squares @ side.trusts)
            noise = max(squares / random.chisquare(len(cells)), _LEAST_NOISE)
        if number in kept:
            average.add()
    return average.tastes(noise)


def sample_tastes(cells: Cells, rounds: int) -> Tastes:
    """The posterior mean, as far as these rounds reveal it. Empty rows and columns play no part."""
    filled = [cells.counts > 0, np.bincount(cells.columns, minlength=cells.width) > 0]
    starts = np.append(cells.starts[:-1][filled[0]], cells.starts[-1])
    columns = (np.cumsum(filled[1], dtype=np.int32) - 1)[cells.columns]
    weights = cells.weights / cells.weights.mean()
    values = cells.values - (mean := float(np.mean(weights * cells.values)))
    values /= (unit := float(np.mean(weights * values**2)) ** 0.5) or 1
    found = _sampled(Cells(starts, columns, weights, values, int(filled[1].sum())), rounds)
    tastes = Tastes(mean + unit * found.level, [], [])
    for own, effects, factors in zip(filled, found.effects, found.factors, strict=True):
        tastes.effects.append(np.zeros(len(own) + 1))
        tastes.effects[-1][:-1][own] = unit * effects
        tastes.factors.append(np.zeros((len(own) + 1, factors.shape[1]), np.float32))
        tastes.factors[-1][:-1][own] = unit**0.5 * factors
    return tastes
