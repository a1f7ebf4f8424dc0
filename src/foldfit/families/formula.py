"""Penalised least squares on a basis of the numbers, beside flags and levels."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Rows, Split
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Schema
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.families.filling import Filling, FormulaTerms
from foldfit.graph.building import formula_node
from foldfit.linear.paths import LinearPath

check_penalty = partial(check_amount, zero=True)
_FAINT_PENALTIES = (0, 1e-9, 1e-7, 1e-6)  # as shares of the rows' weight
_LARGEST_SWING = 0.15  # of the targets' range


def _read(
    terms: FormulaTerms, estimates: Floats, errors: Floats, schema: Schema
) -> dict[str, dict[str, float]]:
    places = terms.labelled(schema)
    found = {"coefficients": estimates} | (
        {} if np.isnan(errors).all() else {"standard_errors": errors}
    )
    return {
        kind: {name: float(own[at]) for name, at in places.items()} for kind, own in found.items()
    }


def _swings(paths: Sequence[SplitPath], data: Dataset) -> Floats:
    """How far each setting's curve leaves the chord across a gap in a column, over y's range."""
    sample, probes, columns = data.sample, [], len(data.slots.numbers)
    for slot in range(columns if columns <= 4 else 0):
        values = np.unique(sample.x[:, slot])
        values = values[~np.isnan(values)]
        if 4 <= len(values) <= min(40, len(sample) / 2):
            for low, high in itertools.pairwise(values):
                probes.append(np.tile(sample.x[np.argmax(sample.x[:, slot] == low)], (5, 1)))
                probes[-1][:, slot] = np.linspace(low, high, 5)
    if not probes:
        return np.zeros(1)
    x = np.vstack([sample.x, *probes])
    rows = Rows(x, np.resize(sample.y, (len(x), 1)), np.resize(sample.all_weights, len(x)))
    split = Split(np.arange(len(sample)), np.arange(len(sample), len(x)))
    curves = np.concatenate([path.predict_splits(rows, [split])[0] for path in paths])
    curves = curves.reshape(len(curves), -1, 5)
    chords = np.linspace(curves[:, :, 0], curves[:, :, -1], 5, axis=2)
    return np.asarray(np.abs(curves - chords).max(axis=(1, 2)) / (np.ptp(sample.y) or 1))


class Formula(Family):
    preferred = {"alpha": 0}  # its coefficients are unbiased, and have errors
    textbook = True

    @abstractmethod
    def shapes(self, search: Search) -> list[Settings]:
        """The settings of its basis, simplest first."""

    @abstractmethod
    def basis(self, numbers: Floats, spreads: Floats, shape: Settings) -> Terms: ...

    def terms(self, data: Dataset, settings: Settings) -> FormulaTerms:
        filling = Filling.learn(data)
        plain = FormulaTerms.plain(filling, own_units="penalty" not in settings)
        if not data.slots.numbers:
            return plain
        return plain.with_basis(
            self.basis(filling.numbers(data.sample.x), filling.spreads, settings)
        )

    def penalties(self, search: Search, shape: Settings, *, faint: bool = False) -> list[float]:
        """With no penalty at all, many terms are slow to solve for and often redundant."""
        if "alpha" in search.fixed:
            return [search.fixed["alpha"]]
        count, total = self.terms(search.data, shape).count, search.data.rows.all_weights.sum()
        ladder = np.geomspace(1e-5 * (count + 1) ** 0.5, 100, 22)
        shares = [*_FAINT_PENALTIES[2 * count > len(search.data) :] * faint, *ladder]
        return [float(f"{total * share:.3g}") for share in shares]

    def grid(self, search: Search) -> list[Settings]:
        shapes = self.shapes(search)
        return [
            shape | {"alpha": alpha} for shape in shapes for alpha in self.penalties(search, shape)
        ]

    def linear_paths(self, data: Dataset, grid: list[Settings]) -> list[LinearPath]:
        """One for each shape, along its penalties."""
        runs = (list(run) for _, run in itertools.groupby(grid, lambda own: own.get(self.shape)))
        return [LinearPath([self.terms(data, run[-1])], list(map(_penalty, run))) for run in runs]

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        return [*self.linear_paths(search.data, grid)]

    def plausible(self, search: Search, grid: list[Settings], errors: Floats) -> Floats:
        """Where a few values are measured many times, cross-validation only ever tests at those
        values, and is blind to a curve that swings between them."""
        if not self.shape or self.shape in search.fixed:
            return errors
        swings = _swings(self.linear_paths(search.data, grid), search.data)
        exact = errors < 1e-6 * search.validation.variance
        return np.where((swings > max(_LARGEST_SWING, swings.min())) & ~exact, np.inf, errors)

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        terms = self.terms(blocks.sample, settings)
        fit = blocks.least_squares(terms, _penalty(settings))
        node = formula_node(terms.parts, fit.formula)
        if not self.readable:
            return Member(node)
        return Member(
            node, formula=partial(_read, terms, fit.estimates[:, 0], fit.standard_errors[:, 0])
        )


def _penalty(settings: Settings) -> float:
    return float(settings["penalty" if "penalty" in settings else "alpha"])
