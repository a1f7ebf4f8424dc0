"""What the flexible families share: a transform of the target, an additive fit, and distances."""

from abc import abstractmethod
from dataclasses import dataclass, replace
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
from foldfit.families.smooth import AdditiveTerms
from foldfit.families.transforms import TRANSFORMS, Transform
from foldfit.graph.building import added, formula_node
from foldfit.graph.nodes import Function, Node
from foldfit.linear.cholesky import solve_positive
from foldfit.linear.formula import Formula
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary, summarise

_SMALL = 2000  # rows, below which each fold tunes its own additive fit
_ROWS_FOR_A_COLUMN = 15  # with fewer, a distance learned from all rows would flatter every fold
_MOST_COLUMNS = 48  # in a distance
_METRIC_ROWS = 20_000
_FAINTEST = 0.015  # of a feature's spread in the distance: less would only slow the search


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


class Metrics(NamedTuple):
    far: Metric  # for a model of the whole table
    near: Metric  # for one of the additive fit's residuals


@dataclass(frozen=True)
class Base:
    """An additive fit to some rows, after any effects of identifiers."""

    effects: Effects
    data: Dataset  # less those effects
    summary: Summary
    terms: AdditiveTerms
    formula: Formula

    @staticmethod
    def fit(data: Dataset, terms: AdditiveTerms, variances: Floats | None) -> "Base":
        def fit(rows: Rows) -> tuple[Formula, tuple[Rows, Summary, AdditiveTerms, Formula]]:
            summary = summarise(rows, terms)
            tuned = terms.penalised(terms.tuned(summary) if variances is None else variances)
            return (formula := smooth_fit(summary, tuned)), (rows, summary, tuned, formula)

        effects, (rows, summary, terms, formula) = with_effects(
            data.rows, data.slots.coded("identifier", "recurring"), fit
        )
        return Base(effects, replace(data, rows=rows), summary, terms, formula)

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
        self.terms, self._bases = AdditiveTerms.learn(self.data), dict[bytes, Base]()
        self.transform, variances = self._choose_transform()
        # Identifiers' effects change what is left to explain, and so the variances.
        self.variances = None if self.data.slots.coded("identifier") else variances
        columns = len(np.unique(self.terms.owners))
        self._crowded = len(self.data) < min(_ROWS_FOR_A_COLUMN * columns, _SMALL)

    def _terms_for(self, train: Dataset) -> AdditiveTerms:
        """Knots in a forecast's future would leave the curves there unconstrained."""
        return self.terms if train.layout.times is None else AdditiveTerms.learn(train)

    def _choose_transform(self) -> tuple[Transform, Floats]:
        """That under which the additive fit errs least in the user's units, and its variances."""
        validation, wanted = self.search.validation, self.search.fixed.get("target_transform")
        transforms = [
            transform
            for transform in Transform.suiting(self.data.y)
            if wanted in (None, transform.name)
        ]
        if not transforms:
            raise InputError(
                f"The target goes down to {self.data.y.min():g}, which has no {wanted}. Give "
                "another --target-transform, or leave it out."
            )

        def summary(data: Dataset, terms: AdditiveTerms) -> Summary:
            y = np.hstack([transform.forward(data.rows.y) for transform in transforms])
            return summarise(replace(data.rows, y=y), terms)

        whole = summary(self.data, self.terms)
        tuned = parallel_map(lambda target: self.terms.tuned(whole, target), range(len(transforms)))
        if len(transforms) == 1:
            return transforms[0], tuned[0]

        def predict(train: Dataset, x: Floats) -> Floats:
            own = summary(train.without_copies, terms := self._terms_for(train))
            return predict_each(
                [smooth_fit(own.of_target(n), terms.penalised(v)) for n, v in enumerate(tuned)], x
            )

        found = validation.predictions(PerSplit(self.search.data, predict))
        undone = (
            transform.aimed(v, validation.y, validation.weights).back(v)
            for transform, v in zip(transforms, found, strict=True)
        )
        best = int(validation.error(np.array(list(undone))).argmin())
        return transforms[best], tuned[best]

    def base(self, data: Dataset, *, in_fold: bool) -> Base:
        """For distinct rows with transformed targets. Every family gets the same one."""
        if (key := data.places.tobytes()) not in self._bases:
            same = np.array_equal(data.places, self.data.places)
            terms = self._terms_for(data) if in_fold or same else AdditiveTerms.learn(data)
            own = in_fold and len(self.data) < _SMALL
            self._bases[key] = Base.fit(data, terms, None if own else self.variances)
        return self._bases[key]

    @lazy
    def metrics(self) -> Metrics:
        return self.base(
            self.data.with_targets(self.transform.forward(self.data.y)), in_fold=False
        ).metrics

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
    fits_identifiers = True

    @abstractmethod
    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        """Settings x rows, from a fold's base and without its effects."""

    @abstractmethod
    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        """Fit what the effects have `left`."""

    def transform(self, search: Search) -> Transform:
        return search.shared(Groundwork).transform

    def grid(self, search: Search) -> list[Settings]:
        (name, values), transform = self.searched, self.transform(search).name
        return [
            {"target_transform": transform, name: v}
            for v in ([search.fixed[name]] if name in search.fixed else values)
        ]

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        work = search.shared(Groundwork)
        if self.needs_distance:
            _ = work.metrics  # before the folds, whose threads would each learn it

        def predict(train: Dataset, x: Floats) -> Floats:
            base = work.base(train.without_copies, in_fold=True)
            return self.predict(work, base, grid, x) + base.effects.predict(x)

        return [PerSplit(search.data, predict)]

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        work, blocks = search.shared(Groundwork), blocks.distinct()
        base = work.base(blocks.sample.without_copies, in_fold=False)
        effects = refined(base.effects, blocks, base.node)
        node = self.finish(work, base, settings, blocks.less(effects.node))
        return Member(added(effects.node, node), effects=effects.slots)
