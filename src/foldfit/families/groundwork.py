"""What the flexible families share: a transform of the target and an additive fit."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from foldfit.blocks.lazy import lazy
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks
from foldfit.families.effects import Effects, refined, with_effects
from foldfit.families.family import Check, Family, Member, PerSplit, Search, Settings
from foldfit.families.smooth import AdditiveTerms, predict_each, smooth_fit
from foldfit.families.spread import Clues, following
from foldfit.families.steps import Working, reweighting, smooth_stand_in
from foldfit.families.transforms import LOG_LINK, Aim, Transform, check_transform
from foldfit.families.words import Words
from foldfit.graph.building import added, exponential, formula_node
from foldfit.graph.nodes import Clip, Node, Product, Sum
from foldfit.linear.formula import Formula
from foldfit.linear.summary import Summary, summarise
from foldfit.losses import SQUARED, Deviance, Loss, Pinball

Learned = TypeVar("Learned")
MEAN_POWER = 1.5  # of a deviance that stands in for squared error: between counts and sizes
FEW_ROWS = 2000  # below which each additive fit learns from its own rows alone
_LEAST_SHARE = 0.05  # of the additive fit's mean, that a correction under a log link may leave


@dataclass(frozen=True)
class Base:
    """An additive fit to some rows, after any effects of identifiers."""

    effects: Effects
    data: Dataset  # with the working targets and weights of its last step, less those effects
    summary: Summary
    terms: AdditiveTerms
    variances: Floats
    formula: Formula
    working: Working | None = None  # that made those rows, unless the fit is by least squares
    _learned: dict[Any, Any] = field(default_factory=dict, init=False)

    @staticmethod
    def fit(data: Dataset, terms: AdditiveTerms, variances: Floats | None, loss: Loss) -> "Base":
        def fit_smooth(rows: Rows) -> tuple[Formula, Base]:
            summary = summarise(rows, terms)
            own = terms.tuned(summary) if variances is None else variances
            formula = smooth_fit(summary, tuned := terms.penalised(own))
            return formula, Base(
                Effects({}), replace(data, rows=rows), summary, tuned, own, formula
            )

        def fit(rows: Rows) -> tuple[Node, Base]:
            coded = data.slots.coded("identifier", "recurring")
            effects, base = with_effects(rows, coded, fit_smooth, words)
            return added(effects.node, base.node), replace(base, effects=effects)

        words = Words(data.slots)
        working, base = reweighting(data.rows, loss, fit)
        return replace(base, working=working)

    def once(self, key: Any, learn: Callable[[], Learned]) -> Learned:
        """What a family learns from it, for any search that shares it."""
        if key not in self._learned:
            self._learned.setdefault(key, learn())
        return self._learned[key]  # type: ignore[no-any-return]

    def unlinked(self, linear: Node) -> Node:
        """Under a log link, a change to the working target is a share of the last step's mean.

        Its exponential would overshoot wherever the additive fit is far too low.
        """
        if not (self.working and self.working.loss.log_link):
            return linear
        share = Sum([linear, self.working.node], [1.0, -1.0], 1.0)
        return Product([exponential(self.working.node), Clip([share], _LEAST_SHARE)])

    def complete(self, found: Floats, x: Floats) -> Floats:
        """The same for settings x rows of a fit to `rows`, with the effects."""
        linear = found + self.effects.predict(x)
        if not (self.working and self.working.loss.log_link):
            return linear
        last = self.working.node.predict(x)
        return self.working.loss.inverse_link(last) * np.maximum(1 + linear - last, _LEAST_SHARE)

    @property
    def rows(self) -> Rows:
        return self.data.rows

    @lazy
    def node(self) -> Node:
        return formula_node(self.terms.parts, self.formula)

    @lazy
    def residuals(self) -> Floats:
        return self.rows.y - self.node.transform(self.rows.x)

    @lazy
    def _column_effects(self) -> tuple[Floats, list[Floats], Floats]:
        terms, coefficients = self.terms, self.formula.coefficients[:, 0]
        count, numbers = terms.curves.count, len(terms.filling.means)
        curves = np.zeros((count, numbers))
        curves[np.arange(count), terms.curves.owners] = coefficients[:count]
        spreads, levels = list((terms.parts[0].evaluate(self.rows.x[:2000]) @ curves).std(0)), []
        for column, mixtures in enumerate(terms.filling.one_hot.tables, numbers):
            effect = mixtures @ coefficients[terms.owners == column]
            levels.append(effect - effect[-1])
            spreads.append(np.sqrt(mixtures[-1] @ levels[-1][:-1] ** 2))
        return curves, levels, np.array(spreads)

    @property
    def curves(self) -> Floats:
        """The numbers' terms x numbers, which gives each number's effect."""
        return self._column_effects[0]

    @property
    def level_effects(self) -> list[Floats]:
        """By dense category, with a last 0 for an unseen level."""
        return self._column_effects[1]

    @property
    def importance(self) -> Floats:
        """The spread of each number's effect, and then of each dense category's."""
        return self._column_effects[2]


class Groundwork:
    """What is learned once from all the rows of a search, and the additive fits to any of them."""

    def __init__(self, search: Search) -> None:
        self.search, self.data = search, search.data.without_copies
        self.terms, self.few = AdditiveTerms.learn(self.data), len(self.data) < FEW_ROWS
        self._bases: dict[Any, Base] = search.nesting.fits if search.nesting and self.few else {}
        self._variances: dict[str, Floats] = {}
        self.transform = self._choose_transform()
        self.whole = self.base(self.data, self.transform, in_fold=False)

    def _terms_for(self, train: Dataset) -> AdditiveTerms:
        """Knots in a forecast's future would leave the curves there unconstrained."""
        return self.terms if train.layout.times is None else AdditiveTerms.learn(train)

    def _fitting_loss(self, transform: Transform) -> Loss:
        asked = self.search.loss
        if transform.name == LOG_LINK:
            return asked if asked.log_link else Deviance("", MEAN_POWER)
        return SQUARED if asked.log_link else smooth_stand_in(asked)

    def _transforms(self) -> list[Transform]:
        wanted, suiting = self.search.fixed.get("target_transform"), Transform.suiting(self.data.y)
        if wanted is None:
            return [t for t in suiting if t.name != LOG_LINK or self.search.judge.loss.log_link]
        if found := [transform for transform in suiting if transform.name == wanted]:
            return found
        raise InputError(
            f"The target goes down to {self.data.y.min():g}, which has no {wanted}. Give "
            "another --target-transform, or leave it out."
        )

    def _choose_transform(self) -> Transform:
        """That under which the additive fit errs least. Those of least squares share summaries."""
        transforms, search = self._transforms(), self.search
        if self.few and len(transforms) == 1:
            return transforms[0]
        plain = [own for own in transforms if self._fitting_loss(own).is_quadratic]
        texts = self.data.slots.texts
        if texts and self.base(self.data, transforms[0], in_fold=False).effects.words:
            plain = []  # summaries leave out the words, which may be most of the fit
        others = [own for own in transforms if own not in plain]

        def summary(data: Dataset, terms: AdditiveTerms) -> Summary:
            y = np.hstack([transform.forward(data.rows.y) for transform in plain])
            return summarise(replace(data.rows, y=y), terms)

        tuned = []
        if plain:
            whole = summary(self.data, self.terms)
            tuned = parallel_map(partial(self.terms.tuned, whole), range(len(plain)))
        if not (self.few or self.data.slots.coded("identifier")):  # whose effects change the rest
            self._variances = {own.name: found for own, found in zip(plain, tuned, strict=True)}
            for own in others:
                self._variances[own.name] = self.base(self.data, own, in_fold=False).variances
        if len(transforms) == 1:
            return transforms[0]

        def predict(train: Dataset, x: Floats) -> Floats:
            train, found = train.without_copies, []
            if plain:
                sums = summary(train, terms := self._terms_for(train))
                fits = [
                    smooth_fit(sums.of_target(n), terms.penalised(v)) for n, v in enumerate(tuned)
                ]
                found += list(predict_each(fits, x))
            for base in (self.base(train, own, in_fold=True) for own in others):
                found.append(base.complete(base.node.predict(x), x))
            return np.array(found)

        found = search.validation.predictions(PerSplit(search.data, predict))
        aimed = [
            search.bounds.clip(own.aimed(own.back(values), search.validation).predictions)
            for own, values in zip(plain + others, found, strict=True)
        ]
        return (plain + others)[int(np.nanargmin(search.judge.error(np.array(aimed))))]

    def base(self, data: Dataset, transform: Transform, *, in_fold: bool) -> Base:
        """For distinct rows. Every family gets the same one."""
        loss, shaped = self._fitting_loss(transform), data.then(transform)
        key = data.places.tobytes(), shaped.y.tobytes(), transform.name, loss, *data.slots.ignored
        if key not in self._bases:
            if np.array_equal(data.places, self.data.places):
                terms = self.terms
            else:
                terms = (
                    self._terms_for(data) if in_fold and not self.few else AdditiveTerms.learn(data)
                )
            base = Base.fit(shaped, terms, self._variances.get(transform.name), loss)
            self._bases.setdefault(key, base)
        return self._bases[key]

    @lazy
    def ranked(self) -> list[int]:
        """The matrix's numbers and dense codes, those with the largest effects first."""
        slots = self.data.slots
        every = np.array([*range(len(slots.numbers)), *dict(slots.coded("dense"))], np.intp)
        return list(every[np.argsort(-self.whole.importance, kind="stable")])


class Flexible(Family):
    """A family that goes on from the groundwork."""

    settings: ClassVar[dict[str, Check]] = {"target_transform": check_transform}
    searched: ClassVar[tuple[str, tuple[float, ...]]]  # a setting and its values
    preferred = {"smoothing": 1}  # the likelihood's own choice is the steadier

    @abstractmethod
    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        """Settings x rows, from a fold's base and without its effects."""

    @abstractmethod
    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        """Fit what the effects have `left`."""

    def fits_identifiers(self, search: Search) -> bool:
        return True

    def aimed(self, search: Search, predictions: Floats) -> Aim:
        work, validation = search.shared(Groundwork), search.validation
        if not isinstance(search.loss, Pinball):
            return work.transform.aimed(predictions, validation)
        clues = Clues.of(search.data.take(validation.tested), predictions, work.ranked)
        node, moved = clues.quantile(validation.y, validation.weights, search.loss)
        return Aim(moved, partial(following, node))

    def grid(self, search: Search) -> list[Settings]:
        (name, values), transform = self.searched, search.shared(Groundwork).transform.name
        return [
            {"target_transform": transform, name: v}
            for v in ([search.fixed[name]] if name in search.fixed else values)
        ]

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        work = search.shared(Groundwork)

        def predict(train: Dataset, x: Floats) -> Floats:
            base = work.base(train.without_copies, work.transform, in_fold=True)
            return work.transform.back(base.complete(self.predict(work, base, grid, x), x))

        return [PerSplit(search.data, predict)]

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        work, blocks = search.shared(Groundwork), blocks.distinct()
        transform = work.transform.covering(blocks.sample.y)
        base = work.base(blocks.sample.without_copies, transform, in_fold=False)
        blocks = blocks.then(transform)
        blocks = blocks.then(base.working) if base.working else blocks
        effects = refined(base.effects, blocks, base.node)
        node = added(effects.node, self.finish(work, base, settings, blocks.less(effects.node)))
        return Member(transform.undoing(base.unlinked(node)), effects=effects.slots)
