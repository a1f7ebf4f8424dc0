"""What the flexible families share: a transform of the target, an additive fit, and distances."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from foldfit.blocks.lazy import lazy
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Mask, Rows
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset
from foldfit.errors import InputError, check_choice
from foldfit.families.blocks import Blocks
from foldfit.families.distance import Features, Metric, learn_metric
from foldfit.families.effects import Effects, refined, with_effects
from foldfit.families.family import Check, Family, Member, PerSplit, Search, Settings
from foldfit.families.smooth import AdditiveTerms, predict_each, smooth_fit
from foldfit.families.spread import Clues, following
from foldfit.families.steps import Working, reweighting, smooth_stand_in
from foldfit.families.transforms import LOG_LINK, TRANSFORMS, Aim, Transform
from foldfit.graph.building import added, exponential, formula_node
from foldfit.graph.nodes import Clip, Function, Node, Product, Sum
from foldfit.linear.formula import Formula
from foldfit.linear.summary import Summary, summarise
from foldfit.losses import SQUARED, Deviance, Loss, Pinball

MEAN_POWER = 1.5  # of a deviance that stands in for squared error: between counts and sizes
_SMALL = 2000  # rows, below which each fold tunes its own additive fit
_ROWS_FOR_A_COLUMN = 15  # with fewer, a distance learned from all rows would flatter every fold
_MOST_COLUMNS = 48  # in a distance
_METRIC_ROWS = 20_000
_LEAST_SHARE = 0.05  # of the additive fit's mean, that a correction under a log link may leave
_FAINTEST = 0.015  # of a feature's spread in the distance: less would only slow the search


class Metrics(NamedTuple):
    far: Metric  # for a model of the whole table
    near: Metric  # for one of the additive fit's residuals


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
            effects, base = with_effects(rows, coded, fit_smooth)
            return added(effects.node, base.node), replace(base, effects=effects)

        working, base = reweighting(data.rows, loss, fit)
        return replace(base, working=working)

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
    def features(self) -> Features:
        return Features.of(self.terms, self.formula.coefficients[:, 0], self.rows.x)

    def place(self, metric: Metric) -> Node:
        return self.features.node(metric.scales)

    def rounded_place(self, metric: Metric) -> Node:
        """For a search of neighbours, in which equal rows must be equal to the last bit."""
        return Function([self.place(metric)], "float32")

    def _worth_a_distance(self, sample: Rows, residuals: Floats) -> Mask:
        """Of many columns, those with the largest effects, and those that seem to interact.

        A product of two columns has no additive effect, but its residuals grow with either one.
        """
        ranks = np.argsort(np.argsort(-self.features.importance, kind="stable"))
        if len(ranks) > _MOST_COLUMNS:
            sizes = np.abs(residuals[:, 0])
            reach = np.abs(self.terms.curves.warped(self.terms.filling.numbers(sample.x)))
            scores = np.abs((sizes - sizes.mean()) @ reach) / (
                reach.std(axis=0) * sizes.std() + 1e-300
            )
            strongest = np.argsort(-scores)[: _MOST_COLUMNS // 6]
            ranks[strongest[scores[strongest] > 3 * len(sizes) ** 0.5]] = 0
        return ranks < _MOST_COLUMNS

    @lazy
    def metrics(self) -> Metrics:
        (columns, groups), sample = self.features.layout(), self.rows.take(slice(_METRIC_ROWS))
        if not len(columns):
            raise InputError("A distance needs a column of numbers, or a category of few levels.")
        targets, trend = (sample.y, sample.y - self.node.transform(sample.x)), self.data.slots.trend
        used = self._worth_a_distance(sample, targets[1])[columns] & ~self.features.repeats()
        if (used & (columns != trend)).any():  # what happened on some day says little of later ones
            used &= columns != trend
        x = self.features.node(used.astype(np.float64)).transform(sample.x)
        start, small = np.full(x.shape[1], len(np.unique(groups[used])) ** -0.5), len(x) < _SMALL
        efforts: list[dict[str, Any]] = [
            {"shape": "matern", "pool": 4000, "block": 160 if small else 224},
            {"shape": "laplace", "pool": _METRIC_ROWS, "block": 112},
        ]

        def learn(which: int) -> Metric:
            rows = Rows(x, targets[which], sample.weights)
            metric = learn_metric(
                rows, groups[used], start, steps=20 if small else 80, **efforts[which]
            )
            reach, scales = metric.scales * x.std(axis=0), np.zeros(len(used))
            scales[used] = metric.scales * (reach >= min(_FAINTEST, reach.max()))
            return Metric(scales, metric.noise)

        return Metrics(*parallel_map(learn, range(2)))


class Groundwork:
    """What is learned once from all the rows of a search, and the additive fits to any of them."""

    def __init__(self, search: Search) -> None:
        self.search, self.data = search, search.data.without_copies
        self.terms, self._bases = AdditiveTerms.learn(self.data), dict[Any, Base]()
        self._variances: dict[str, Floats] = {}
        self.transform = self._choose_transform()
        columns = len(np.unique(self.terms.owners))
        self._crowded = len(self.data) < min(_ROWS_FOR_A_COLUMN * columns, _SMALL)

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
        plain = [own for own in transforms if self._fitting_loss(own).is_quadratic]
        others = [own for own in transforms if own not in plain]

        def summary(data: Dataset, terms: AdditiveTerms) -> Summary:
            y = np.hstack([transform.forward(data.rows.y) for transform in plain])
            return summarise(replace(data.rows, y=y), terms)

        tuned = []
        if plain:
            whole = summary(self.data, self.terms)
            tuned = parallel_map(partial(self.terms.tuned, whole), range(len(plain)))
        if not self.data.slots.coded("identifier"):  # whose effects change what is left to explain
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
        if (key := (data.places.tobytes(), transform.name)) not in self._bases:
            same = np.array_equal(data.places, self.data.places)
            terms = self._terms_for(data) if in_fold or same else AdditiveTerms.learn(data)
            own = in_fold and len(self.data) < _SMALL
            variances = None if own else self._variances.get(transform.name)
            loss = self._fitting_loss(transform)
            self._bases[key] = Base.fit(data.then(transform), terms, variances, loss)
        return self._bases[key]

    @lazy
    def whole(self) -> Base:
        return self.base(self.data, self.transform, in_fold=False)

    @lazy
    def metrics(self) -> Metrics:
        return self.whole.metrics

    @lazy
    def ranked(self) -> list[int]:
        """The matrix's numbers and dense codes, those with the largest effects first."""
        slots = self.data.slots
        every = np.array([*range(len(slots.numbers)), *dict(slots.coded("dense"))], np.intp)
        return list(every[np.argsort(-self.whole.features.importance, kind="stable")])

    def metrics_for(self, fold: Base) -> Metrics:
        return fold.metrics if self._crowded else self.metrics


def _check_transform(flag: str, name: Any) -> Any:
    check_choice(flag, name, TRANSFORMS)
    return name


class Flexible(Family):
    """A family that goes on from the groundwork."""

    settings: ClassVar[dict[str, Check]] = {"target_transform": _check_transform}
    searched: ClassVar[tuple[str, tuple[float, ...]]]  # a setting and its values
    needs_distance: ClassVar[bool] = True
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
        if self.needs_distance:
            _ = work.metrics  # before the folds, whose threads would each learn it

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
