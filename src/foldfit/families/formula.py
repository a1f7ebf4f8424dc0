"""Penalised least squares on a basis of the numbers, beside flags and levels."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.paths import Path, SplitPath
from foldfit.blocks.rows import Floats, Rows, Split
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Schema
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks
from foldfit.families.effects import Effects, pilot_predictor
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.families.filling import Filling, FormulaTerms
from foldfit.families.steps import Working
from foldfit.graph.building import added, exponential, formula_node
from foldfit.linear.fit import LinearFit
from foldfit.linear.lasso import LassoPath
from foldfit.linear.loss_path import LossPath
from foldfit.linear.paths import LinearPath
from foldfit.linear.reweighted import NoOptimum, fit_loss
from foldfit.losses import Deviance, Loss

Nest = tuple[list[FormulaTerms], list[Settings]]  # each a leading block of the last; penalties
_PENALTIES = {"alpha", "penalty"}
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

    def unpenalised(self, search: Search) -> bool:
        """Whether the options ask for no penalty."""
        return any(search.fixed.get(name) == 0 for name in self.settings.keys() & _PENALTIES)

    def fits_identifiers(self, search: Search) -> bool:
        """Unshrunken, unless there are words, which always need shrinking."""
        slots = search.data.slots
        return bool(slots.coded("identifier")) and self.unpenalised(search) and not slots.texts

    def near_constant(self, search: Search) -> Rows:
        """The least squares that mimic the loss at the best constant. They size the penalties."""
        rows, loss = search.data.rows, search.loss
        if loss.is_quadratic:
            return rows
        constant = loss.link(np.array(loss.best_constant(rows.y[:, 0], rows.all_weights)))
        return Working(added(constant=float(constant)), loss)(rows)

    def penalties(self, search: Search, shape: Settings, *, faint: bool = False) -> list[float]:
        """With no penalty at all, many terms are slow to solve for and often redundant. Beside
        shrunken effects, a penalty of 0 would not be true."""
        if "alpha" in search.fixed or self.unpenalised(search):
            return [search.fixed.get("alpha", 0.0)]
        data, total = search.data, self.near_constant(search).all_weights.sum()
        count = self.terms(data, shape).count
        always = 2 * count > len(data) or bool(data.slots.coded("identifier"))
        ladder = np.geomspace(1e-5 * (count + 1) ** 0.5, 100, 22)
        shares = [*_FAINT_PENALTIES[always:] * faint, *ladder]
        return [float(f"{total * share:.3g}") for share in shares]

    def grid(self, search: Search) -> list[Settings]:
        shapes = self.shapes(search)
        return [
            shape | {"alpha": alpha} for shape in shapes for alpha in self.penalties(search, shape)
        ]

    def nested(self, data: Dataset, grid: list[Settings]) -> list[Nest]:
        """One for each shape."""
        runs = (list(run) for _, run in itertools.groupby(grid, lambda own: own.get(self.shape)))
        return [([self.terms(data, run[-1])], run) for run in runs]

    def _faint(self, search: Search) -> float:
        """A penalty that changes nothing, but for keeping a level with no counts finite."""
        return float(f"{self.near_constant(search).all_weights.sum() * _FAINT_PENALTIES[1]:.3g}")

    def linear_paths(self, search: Search, data: Dataset, grid: list[Settings]) -> list[Path]:
        """Among several settings, another loss is compared by its quadratic approximation."""
        loss, share, paths = search.loss, grid[0].get("l1_ratio", 0.0), list[Path]()
        for terms, run in self.nested(data, grid):
            alphas = list(map(_penalty, run))
            if loss.is_quadratic:
                paths.append(
                    LassoPath(terms, alphas, share) if share else LinearPath(terms, alphas)
                )
                continue
            alphas = [alpha or self._faint(search) * loss.log_link for alpha in alphas]
            paths.append(LossPath(terms, alphas, loss, l1_ratio=share, rough=len(grid) > 1))
        return paths

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        if self.fits_identifiers(search):
            return super().paths(search, grid)
        return [*self.linear_paths(search, search.data, grid)]

    def plausible(self, search: Search, grid: list[Settings], errors: Floats) -> Floats:
        """Where a few values are measured many times, cross-validation only ever tests at those
        values, and is blind to a curve that swings between them."""
        if not self.shape or self.shape in search.fixed:
            return errors
        swings = _swings(self.linear_paths(search, search.data, grid), search.data)
        exact = errors < 1e-6 * search.judge.baseline
        return np.where((swings > max(_LARGEST_SWING, swings.min())) & ~exact, np.inf, errors)

    def _solved(
        self, search: Search, settings: Settings, blocks: Blocks, terms: Terms
    ) -> LinearFit:
        alpha, share = _penalty(settings), settings.get("l1_ratio", 0.0)
        if search.loss.is_quadratic and not (alpha and share):
            return blocks.least_squares(terms, alpha)
        return fit_loss(
            blocks.reduce, blocks.sample.rows, terms, search.loss, alpha, l1_ratio=share
        )

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        terms, loss, effects, used = (
            self.terms(blocks.sample, settings),
            search.loss,
            Effects({}),
            0,
        )
        if self.fits_identifiers(search):
            from foldfit.families.absorbing import absorb  # few fits need it

            coded = blocks.sample.slots.coded("identifier")
            first = None if loss.is_quadratic else _first_step(blocks.sample, loss)
            fit, effects, blocks, levels, _ = absorb(blocks, terms, loss, coded, first)
            used = levels.rank() - 1
        else:
            try:
                fit = self._solved(search, settings, blocks, terms)
            except NoOptimum as fault:
                if _penalty(settings):
                    raise
                faint = {"alpha": self._faint(search)}
                member = self.fit(search, settings | faint, blocks)
                return replace(
                    member, adjusted=faint, fault=fault if self.unpenalised(search) else None
                )
            if not loss.is_quadratic:
                blocks = blocks.then(Working(formula_node(terms.parts, fit.formula), loss))
        node = added(effects.node, formula_node(terms.parts, fit.formula))
        node = exponential(node) if loss.log_link else node
        member = Member(node, effects=effects.slots, shrinks_effects=not effects.slots)
        if not self.readable:
            return member
        errors = _standard_errors(fit, loss, blocks, used)
        return replace(member, formula=partial(_read, terms, fit.estimates[:, 0], errors))


def _first_step(data: Dataset, loss: Loss) -> Working:
    node, rows = pilot_predictor(data, loss), data.sample
    return Working(node, loss.scaled_to(rows.y[:, 0] - node.predict(rows.x), rows.all_weights))


def _standard_errors(fit: LinearFit, loss: Loss, working: Blocks, absorbed: int) -> Floats:
    """Clustered, if the rows come in groups. The fit is the least squares of `working`."""
    errors, freedom = fit.standard_errors[:, 0], fit.degrees_of_freedom
    if not ((loss.is_quadratic or loss.log_link) and freedom > absorbed):
        return errors * np.nan
    if working.sample.rows.clusters is not None:
        from foldfit.linear.sandwich import clustered_errors

        errors = clustered_errors(fit, working.reduce)
    elif isinstance(loss, Deviance) and loss.power == 1:  # whose dispersion is known
        return np.asarray(errors / fit.residual_sd[0])
    return np.asarray(errors * np.sqrt(freedom / (freedom - absorbed)))


def _penalty(settings: Settings) -> float:
    return float(settings["penalty" if "penalty" in settings else "alpha"])
