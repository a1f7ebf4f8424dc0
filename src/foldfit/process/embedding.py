"""A learned place for each row, so that distance means what it should for the target.

A number is cut into pieces at its quantiles, and each piece has its own positive stretch, which can
make a step or a plateau. Each level has an offset from a fixed code. Each column has a scale, and a
few more coordinates are a linear mix of all columns. Priors pull stretches, offsets and the mix
towards nothing. Adam lowers the negative log marginal likelihood of one small block of rows at a
time, so the cost is the same at any size of table.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldfit.bases.piecewise import PiecewiseTerms
from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.process.covariance import likelihood

_PIECES, _TAIL, _ROWS_FOR_TAILS = 12, 0.01, 300  # with enough rows, each tail is a piece too
_CODE_WIDTH, _MIXED, _MOST_COORDINATES = 8, 4, 16
_FIRST_NOISE = 0.05
_LEAST_NOISE, _MOST_NOISE = 3e-7, 100.0  # past the latter there is no signal to learn from
_LEAST_EXPONENT, _MOST_EXPONENT = 0.7, 1.98  # at 2, the covariance is nearly singular
_SEARCHED_ROWS, _STEPS_BETWEEN_PLACINGS = 20_000, 25  # among which a block is sought
_FAINTEST = 1e-3  # of the distance at which rows differ by their noise: less is left out


class Effort(NamedTuple):
    steps: int
    block: int  # rows in each step
    near: float  # the share of those that are one row's neighbours. The rest are random.
    rate: float
    freedom: float  # the prior spread of the log of a stretch, to which the others' are tied
    distance: float = 0.6  # of a row from the mean, at first
    exponent: float = 1.6  # at first
    patience: int = 0  # steps, before which it does not give up for want of a signal


@dataclass(frozen=True)
class Embedding:
    """A row's place is [its curves' values, its levels' rows of `tables`] @ `mix`."""

    curves: PiecewiseTerms
    tables: list[Floats]  # by category: levels x coordinates
    mix: Floats
    exponent: float
    noise: float  # the variance of a row of weight 1, over that of the signal

    def place(self, x: Floats) -> Floats:
        """`x` holds the numbers, and then the codes."""
        numbers, codes = np.hsplit(x, [self.curves.count])
        levels = (t[own.astype(np.intp)] for t, own in zip(self.tables, codes.T, strict=True))
        return np.hstack([self.curves.expand(numbers), *levels]) @ self.mix


def _pieces(ordered: Floats) -> tuple[Floats, Floats]:
    """A column's knots, and its pieces' lengths: half by their rows, and half by their range."""
    knots, count = np.unique(ordered), len(ordered)
    if len(knots) > _PIECES + 1:
        shares = [*np.linspace(0, 1, _PIECES + 1), *[_TAIL, 1 - _TAIL] * (count > _ROWS_FOR_TAILS)]
        knots = np.unique(np.quantile(ordered, shares, method="nearest"))
    ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * count)
    by_rows = np.diff(ranks)
    by_range = np.diff(knots) / (12**0.5 * (ordered - ordered[0]).std() or 1)
    lengths = by_rows + np.minimum(by_range, 4 * by_rows + 0.1)  # a wild cell is not so far
    return knots, lengths / (np.interp(ordered, knots, np.cumsum([0, *lengths])).std() or 1)


def _codes(levels: int) -> Floats:
    """Points about equally far apart."""
    if levels <= _CODE_WIDTH:
        return np.eye(levels) if levels != 2 else np.array([[0.0], [2**0.5]])
    codes = np.random.RandomState(levels).normal(size=(levels, _CODE_WIDTH))
    return np.asarray(codes / np.linalg.norm(codes, axis=1, keepdims=True))


class _Parameters(NamedTuple):
    """Views of one vector, or anything else that there is one of for each kind."""

    scales: Floats  # logarithms, by column
    stretches: Floats  # logarithms, by piece
    offsets: Floats  # by level and coordinate, flat
    mix: Floats  # coordinates x mixed ones, flat
    noise: Floats  # its logarithm
    exponent: Floats


class Shape:
    """How parameters place some rows, and the gradient of their likelihood."""

    def __init__(self, x: Floats, levels: list[int]) -> None:
        self.numbers = x.shape[1] - len(levels)
        pieces = [_pieces(own) for own in np.sort(x[:, : self.numbers], axis=0).T]
        self.knots, self.codes = [knots for knots, _ in pieces], list(map(_codes, levels))
        self.owners = np.repeat(np.arange(self.numbers), [len(own) for _, own in pieces])
        self.lengths, self.starts, self.widths, codes = (
            np.concatenate([np.empty(0), *parts])
            for parts in (
                (lengths for _, lengths in pieces),
                (own[:-1] for own in self.knots),
                map(np.diff, self.knots),
                map(np.ravel, self.codes),
            )
        )
        widths = np.array([own.shape[1] for own in self.codes], np.intp)
        self.flat_codes, self.firsts = codes, np.cumsum([0, *(own.size for own in self.codes)])
        self.columns = np.repeat(np.arange(x.shape[1]), [*[1] * self.numbers, *widths])
        # A coordinate of a level is at base + level * stride among the flat codes.
        category = self.columns[self.numbers :] - self.numbers
        within = np.arange(len(category)) - (np.cumsum(widths) - widths)[category]
        self.bases, self.strides = self.firsts[category] + within, widths[category]
        self.mixed = min(_MIXED, len(self.columns)) * (x.shape[1] > 1)
        mix = len(self.columns) * self.mixed
        self.sizes = [x.shape[1], len(self.owners), len(codes), mix, 1, 1]
        self._cuts = np.cumsum(self.sizes)[:-1].tolist()
        self._sums = np.eye(self.numbers)[self.owners]

    def split(self, vector: Floats) -> _Parameters:
        return _Parameters(*np.split(vector, self._cuts))

    def _mix(self, at: _Parameters) -> Floats:
        own = np.diag(np.exp(at.scales)[self.columns])
        return np.hstack([own, at.mix.reshape(len(self.columns), self.mixed)])

    def embedding(self, at: _Parameters) -> Embedding:
        lengths = self.lengths * np.exp(at.stretches)
        values = [np.cumsum([0.0, *lengths[self.owners == own]]) for own in range(self.numbers)]
        offsets = np.split(at.offsets, self.firsts[1:])
        tables = [a + b.reshape(a.shape) for a, b in zip(self.codes, offsets, strict=False)]
        kernel = float(at.exponent[0]), float(np.exp(at.noise[0]))
        return Embedding(PiecewiseTerms(self.knots, values), tables, self._mix(at), *kernel)

    def gradient(self, at: _Parameters, rows: Rows) -> Floats | None:
        ramps = np.clip((rows.x[:, self.owners] - self.starts) / self.widths, 0, 1)
        cells = rows.x[:, self.columns[self.numbers :]].astype(np.intp) * self.strides + self.bases
        lengths, mix = self.lengths * np.exp(at.stretches), self._mix(at)
        plain = np.hstack([ramps * lengths @ self._sums, (self.flat_codes + at.offsets)[cells]])
        noises = np.exp(at.noise) / rows.all_weights
        if (found := likelihood(plain @ mix, rows.y[:, 0], noises, at.exponent[0])) is None:
            return None
        by_plain, by_mix = found.by_place @ mix.T, plain.T @ found.by_place
        return np.concatenate(
            [
                np.bincount(self.columns, by_mix.diagonal() * mix.diagonal()),
                np.einsum("rp,rp->p", ramps, by_plain[:, self.owners]) * lengths,
                np.bincount(cells.ravel(), by_plain[:, self.numbers :].ravel(), len(at.offsets)),
                by_mix[:, len(mix) :].ravel(),
                [found.by_noise, found.by_exponent],
            ]
        )


class _Blocks:
    """Rows to learn from: mostly the neighbours of one, since those are what predict it."""

    def __init__(self, rows: Rows, effort: Effort) -> None:
        self.rows, self.effort, self.random = rows, effort, np.random.RandomState(0)

    def are_placed_by(self, embedding: Embedding) -> None:
        places = embedding.place(self.rows.x)
        self.places = (places - places.mean(axis=0)).astype(np.float32)
        self.norms = np.einsum("rc,rc->r", self.places, self.places)

    def draw(self) -> Rows:
        count, size = len(self.rows), self.effort.block
        if count <= size:
            return self.rows
        gaps = self.norms - self.places @ (2 * self.places[self.random.randint(count)])
        gaps[self.random.randint(count, size=round(size * (1 - self.effort.near)))] = -np.inf
        chosen: Indices = np.sort(np.argpartition(gaps, size)[:size])
        return self.rows.take(chosen)


def _narrowed(found: Embedding, x: Floats, mean_weight: float) -> Embedding:
    """Turned to its principal directions, without those along which rows hardly differ."""
    places = found.place(x)
    places -= places.mean(axis=0)
    variances, directions = np.linalg.eigh(places.T @ places / len(x))
    faint = _FAINTEST * min(found.noise, 1) ** (2 / found.exponent) * min(variances[-1], 1)
    count = np.clip(np.count_nonzero(np.cumsum(variances) > faint), 1, _MOST_COORDINATES)
    mix = found.mix @ directions[:, : -count - 1 : -1]
    return Embedding(found.curves, found.tables, mix, found.exponent, found.noise * mean_weight)


def learn_embedding(
    rows: Rows, levels: list[int], effort: Effort, hints: Floats | None = None
) -> Embedding:
    """The last columns are codes of so many `levels`. `hints` says how much each may matter.

    The rows come in a random order.
    """
    rows, columns = rows.take(slice(_SEARCHED_ROWS)), rows.x.shape[1]
    mean_weight, shape = float(rows.all_weights.mean()), Shape(rows.x, levels)
    gaps = rows.y - rows.y.mean()
    rows = Rows(rows.x, gaps / (np.abs(gaps).max() or 1), rows.all_weights / mean_weight)
    blocks, size = _Blocks(rows, effort), effort.distance / columns**0.5
    scales = np.ones(columns) if hints is None else np.sqrt(hints / (hints.mean() or 1) + 0.1)
    first = np.repeat([0, 0, 0, 0, np.log(_FIRST_NOISE), effort.exponent], shape.sizes)
    first[:columns] = np.log(effort.distance * scales / np.linalg.norm(scales))
    # Each kind of parameter has a usual size, which sets its steps and its prior.
    units = np.repeat([1, 1, 0.15, size / 4, 3, 0.3], shape.sizes)
    spreads = [2**0.5, effort.freedom, 2 * effort.freedom, 1.2 * effort.freedom, 0.4, 0.8]
    pulls = min(effort.block / len(rows), 1) / (np.repeat(spreads, shape.sizes) * units) ** 2
    at = shape.split(vector := first.copy())
    # At 0 the mix has no gradient. Some rows give it a random start, in any order of the columns.
    places = shape.embedding(at).place(rows.x[:_ROWS_FOR_TAILS])[:, : len(shape.columns)]
    at.mix[:] = (
        np.resize(places - places.mean(axis=0), (shape.mixed, places.shape[1])).T.ravel() / 10
    )
    mean, square = np.zeros((2, len(vector)))
    for step in range(effort.steps):
        if len(rows) > effort.block and not step % _STEPS_BETWEEN_PLACINGS:
            blocks.are_placed_by(shape.embedding(at))
        if (gradient := shape.gradient(at, blocks.draw())) is None:
            at.noise[:] += 1
            continue
        moved = vector - first
        moved[:columns] -= moved[:columns].mean()  # only their differences are doubted
        np.minimum(own := shape.split(moved).noise, 0, out=own)  # and only a want of noise
        gradient = (gradient + pulls * moved) * units
        mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * gradient**2
        move = mean / (1 - 0.8 ** (step + 1)) / (np.sqrt(square / (1 - 0.95 ** (step + 1))) + 0.3)
        vector -= effort.rate * min(1, 2 - 2 * step / effort.steps) * units * move
        at.exponent.clip(_LEAST_EXPONENT, _MOST_EXPONENT, out=at.exponent)
        at.noise.clip(np.log(_LEAST_NOISE), out=at.noise)
        if at.noise[0] > np.log(_MOST_NOISE) and step >= effort.patience:
            break
    return _narrowed(shape.embedding(at), rows.x, mean_weight)
