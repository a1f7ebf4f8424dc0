"""Tune every candidate on the same folds, and choose one or blend a few."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.auto.families import flexible, plain
from foldfit.auto.families.catalogue import family
from foldfit.auto.families.filling import Filling
from foldfit.auto.families.members import Blend, Constant, Entry, Member
from foldfit.auto.families.validation import Validation, first_tied
from foldfit.auto.options import Options
from foldfit.blocks.rows import Floats

_VALIDATION_ROWS = 6000  # enough to rank candidates whose errors go together


@dataclass
class Contest:
    entries: list[Entry]  # simplest first
    shares: dict[str, float]  # of the winners
    blend: dict[str, Any] | None = None  # its line on the leaderboard
    ignored: list[int] = field(default_factory=list)

    @property
    def chosen(self) -> str:
        return "blend" if len(self.shares) > 1 else next(iter(self.shares))

    def build(self, data: Dataset) -> Blend:
        data = data.ignoring(self.ignored)
        winners = [entry for entry in self.entries if entry.name in self.shares]
        members, weights = [e.build(data) for e in winners], [self.shares[e.name] for e in winners]
        return Blend(members, weights, float(data.y.min()), float(data.y.max()))

    def leaderboard(self) -> list[dict[str, Any]]:
        lines = [
            {"model": entry.name, "settings": entry.settings, "cv_rmse": entry.error**0.5}
            for entry in self.entries
        ]
        return sorted([*lines, *filter(None, [self.blend])], key=lambda line: line["cv_rmse"])


def mean_member(data: Dataset) -> Member:
    return Member("mean", [Constant(float(np.average(data.y, weights=data.rows.weights)))])


def _blend(entries: list[Entry], validation: Validation) -> tuple[dict[str, float], float]:
    """Weights that sum to 1 and are not negative, and their error. Few rows pull them level."""
    gaps: Floats = np.array([entry.predictions for entry in entries]) - validation.y
    products = gaps * (validation.weights / validation.weights.sum()) @ gaps.T
    np.fill_diagonal(products, [entry.error for entry in entries])
    steadied = products + np.diag(products.diagonal() * 2 / len(validation.y) + 1e-300)
    kept = np.arange(len(entries))
    while True:
        weights = np.linalg.solve(steadied[np.ix_(kept, kept)] / steadied.max(), np.ones(len(kept)))
        weights /= weights.sum()
        if weights.min() >= 0.05:
            break
        kept = np.delete(kept, weights.argmin())
    shares = {
        entries[number].name: float(weight) for number, weight in zip(kept, weights, strict=True)
    }
    return shares, float(weights @ products[np.ix_(kept, kept)] @ weights)


def named_winner(entries: list[Entry], margin: float, variance: float) -> Contest:
    """The mean is only a baseline when models were asked for by name."""
    best = entries[
        1 + first_tied(np.array([entry.error for entry in entries[1:]]), margin, variance)
    ]
    return Contest(entries, {best.name: 1.0})


def _baseline(validation: Validation) -> Entry:
    means = validation.each(lambda train, x: mean_member(train).predict(x))
    return Entry("mean", {}, float(validation.error(means)), mean_member, means)


def _among_named(data: Dataset, options: Options) -> Contest:
    quick = options.folds or set(options.models) <= set(plain.FORMULAS)
    validation = Validation(data, options.folds or 10, None if quick else 3 * _VALIDATION_ROWS)
    entries = [_baseline(validation), *(plain.tune(n, validation, options) for n in options.models)]
    return named_winner(entries, validation.margin, validation.variance)


def _calendar_numbers(data: Dataset) -> list[int]:
    """Small whole numbers that merely step up with a date, such as its year.

    They say nothing more than it does, and offsetting curves on the two go wild beyond the data.
    """
    clock = data.slots.clock
    if clock < 0:
        return []
    numbers = Filling.learn(data).numbers(data.sample.x)
    falls = -np.diff(numbers[np.argsort(numbers[:, clock])], axis=0).clip(max=0).sum(axis=0)
    extent = np.ptp(numbers, axis=0)
    steps = (falls <= extent / 2) & (extent > 1) & (extent < 60) & np.all(numbers % 1 == 0, axis=0)
    return [int(slot) for slot in np.flatnonzero(steps) if slot != clock]


def _validation(data: Dataset, options: Options) -> Validation:
    """For a forecast, it ignores a trend that has not clearly paid off on later rows."""

    def without(numbers: list[int]) -> Validation:
        most = None if options.folds else _VALIDATION_ROWS
        return Validation(data.without_copies.ignoring(numbers), options.folds or 5, most)

    ignored, trend = [] if options.use else _calendar_numbers(data), data.slots.trend
    if trend < 0 or len(data.slots.numbers) == len(ignored) + 1:
        return without(ignored)
    both = without([*ignored, trend]), without(ignored)
    errors = np.array([plain.tune("linear", each, options).error for each in both])
    return both[first_tied(errors, 0.05, both[0].variance)]


def run_contest(data: Dataset, options: Options) -> Contest:
    if options.models:
        return _among_named(data, options)
    validation = _validation(data, options)
    entries = [_baseline(validation)]
    numbers = len(data.slots.numbers)
    entries.append(plain.tune("linear", validation, options))
    if 0 < 6 * numbers <= min(len(data), 6 * 60):
        entries.append(plain.tune("polynomial", validation, options))
    if numbers > flexible.MOST_NUMBERS:
        entries.append(plain.tune("knn", validation, options))
    elif len(validation.data) >= 12 and validation.variance > 0:
        entries += flexible.tune(validation)

    errors = np.array([entry.error for entry in entries])
    margin, variance = validation.margin, validation.variance
    contest = Contest(entries, {entries[first_tied(errors, margin, variance)].name: 1.0})
    contest.ignored = validation.data.slots.ignored
    shares, error = _blend(entries, validation)
    if len(shares) > 1:
        rounded = {name: round(share, 3) for name, share in shares.items()}
        contest.blend = {"model": "blend", "settings": rounded, "cv_rmse": error**0.5}
        # A formula is worth a near tie. Among the rest none is much easier to read than another.
        readable = np.array([family(entry.name).readable for entry in entries])
        allowed = error * (1 + margin * np.where(readable, 1, 0.25)) + 1e-20 * variance
        tied = np.flatnonzero(errors <= allowed)
        contest.shares = {entries[tied[0]].name: 1.0} if len(tied) else shares
    return contest
