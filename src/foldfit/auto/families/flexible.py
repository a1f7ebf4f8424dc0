"""The automatic search's richer candidates, which share one additive fit.

spline   the additive fit itself
radial   kernel ridge in a learned distance
knn      the additive fit, corrected by its residuals at the nearest rows
kernel   a Gaussian average in the radial model's distance
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.auto.families.additive import AdditiveTerms
from foldfit.auto.families.distance import Features, Metric, RadialFeatures, learn_metric
from foldfit.auto.families.identifiers import with_effects
from foldfit.auto.families.members import (
    Entry,
    LeastSquares,
    Link,
    Local,
    Member,
    Part,
    Rule,
    curve,
    smooth_fit,
)
from foldfit.auto.families.validation import Validation
from foldfit.blocks.rows import Floats, Mask, Rows
from foldfit.blocks.threads import parallel_map
from foldfit.linear.cholesky import solve_positive
from foldfit.linear.formula import Formula
from foldfit.linear.summary import Summary, summarise
from foldfit.local.kriging import MOST_NEIGHBOURS, Kriging
from foldfit.local.points import Points
from foldfit.local.smoother import Smoother

MOST_NUMBERS = 600  # wider tables are left to ridge and plain neighbours
_SMALL = 2000  # below this many rows, each fold tunes its own additive fit
_MOST_EXACT_ROWS, _CENTRES = 2500, 1000
_MOST_KERNEL_ROWS, _MOST_COLUMNS = 5000, 48
_TARGETS = {1.0: "as is", 0.5: "square root", 0.0: "log"}
# Each family's searched setting. A penalty is a multiple of the one that the likelihood suggests.
_SETTINGS: dict[str, tuple[str, list[Any]]] = {
    "spline": ("penalty", [0.1, 1.0, 10.0]),
    "radial": ("penalty", [0.25, 1.0, 4.0]),
    "knn": ("k", [4, 8, 15, 30, MOST_NEIGHBOURS]),
    "kernel": ("width", [0.03, 0.055, 0.1, 0.17, 0.3, 0.55, 1.0]),
}


@dataclass(frozen=True)
class _Base:
    """An additive fit to some rows, and what it leaves."""

    parts: list[Part]  # identifiers' effects, if any, then the additive part
    rows: Rows  # with the transformed target, less those effects
    summary: Summary
    features: Features
    importance: Floats

    @staticmethod
    def fit(data: Dataset, terms: AdditiveTerms, variances: Floats | None) -> "_Base":
        turns: list[tuple[Rows, Summary, AdditiveTerms, LeastSquares]] = []

        def fit(rows: Rows) -> Part:
            summary = summarise(rows, terms)
            tuned = terms.penalised(terms.tuned(summary) if variances is None else variances)
            turns.append((rows, summary, tuned, smooth_fit(summary, tuned)))
            return turns[-1][-1]

        parts = with_effects(data.rows, data.slots.coded("identifier", "recurring"), fit)
        rows, summary, tuned, part = turns[-1]
        return _Base(
            parts, rows, summary, *Features.of(tuned, part.formula.coefficients[:, 0], rows.x)
        )

    def residuals(self) -> Floats:
        return np.asarray(self.rows.y - self.parts[-1].predict(self.rows.x)[:, None])

    def splines(self, factors: Sequence[float]) -> list[LeastSquares]:
        """With the estimated penalties times each factor."""
        terms = self.features.terms
        assert terms.strengths is not None
        return [
            smooth_fit(self.summary, replace(terms, strengths=terms.strengths * f)) for f in factors
        ]

    def radials(self, metric: Metric, factors: Sequence[float]) -> list[LeastSquares]:
        """With the estimated noise times each factor."""
        rows, features = self.rows, self.features.scaled(metric.scales)
        if len(rows) > _MOST_EXACT_ROWS:
            centres = np.unique(features.place_block(rows.x[:_CENTRES]), axis=0)
            each = [RadialFeatures(features, centres, metric.noise * factor) for factor in factors]
            summary = summarise(rows, each[0])
            return [smooth_fit(summary, terms) for terms in each]
        centres, weights, fits = features.place_block(rows.x), rows.all_weights, []
        each = [RadialFeatures(features, centres, metric.noise * factor) for factor in factors]
        covariance, level = each[0].bumps.expand(centres), weights @ rows.y / weights.sum()
        np.fill_diagonal(covariance, 1.0)
        for terms in each:
            coefficients = solve_positive(covariance, terms.noise / weights + 1e-8, rows.y - level)
            fits.append(LeastSquares(Formula(terms, np.zeros(len(rows)), level, coefficients)))
        return fits

    def local(self, metric: Metric, y: Floats, method: str, size: float) -> Local:
        features = self.features.scaled(metric.scales)
        x = features.place(self.rows.x)
        return Local(
            features, Rule(method, size, np.ones(x.shape[1]), metric.noise), x, y, self.rows.weights
        )


def _predict_all(fits: list[LeastSquares], x: Floats) -> Floats:
    """Fits x rows, for fits whose terms differ only in their penalty."""
    formulas = [fit.formula for fit in fits]
    levels, coefficients = (
        np.hstack([f.level for f in formulas]),
        np.hstack([f.coefficients for f in formulas]),
    )
    return replace(formulas[0], level=levels, coefficients=coefficients).predict(x).T


def _terms_for(train: Dataset, shared: AdditiveTerms) -> AdditiveTerms:
    """Knots that reached into a forecast's future would leave the curves there unconstrained."""
    return shared if train.layout.times is None else AdditiveTerms.learn(train)


def _choose_link(validation: Validation, terms: AdditiveTerms) -> tuple[Link, Floats]:
    """The transform that suits the additive fit best, in the user's units, and its variances."""
    data = validation.data
    links = Link.suiting(data.y)

    def transformed(rows: Rows) -> Rows:
        return replace(rows, y=np.hstack([link.forward(rows.y) for link in links]))

    whole = summarise(transformed(data.rows), terms)
    tuned = parallel_map(lambda target: terms.tuned(whole, target), range(len(links)))
    if len(links) == 1:
        return links[0], tuned[0]

    def predict(train: Dataset, x: Floats) -> Floats:
        own = _terms_for(train, terms)
        summary = summarise(transformed(train.rows), own)
        fits = [smooth_fit(summary.of_target(n), own.penalised(v)) for n, v in enumerate(tuned)]
        return _predict_all(fits, x)

    found = validation.each(predict)
    errors = [
        _aimed(link, values, validation)[1] for link, values in zip(links, found, strict=True)
    ]
    best = int(np.argmin(np.array(errors) * [1 if link.power == 1 else 1.01 for link in links]))
    return links[best], tuned[best]


def _aimed(link: Link, values: Floats, validation: Validation) -> tuple[Link, float]:
    """The link whose predictions have the validation rows' mean, and their error."""
    mean = float(validation.weights @ link.back(values))
    if link.power != 1 and mean > 0:
        link = replace(link, factor=float(validation.weights @ validation.y) / mean)
    return link, float(validation.error(link.back(values)))


def _worth_a_distance(base: _Base, sample: Rows, residuals: Floats) -> Mask:
    """Of many columns, those with the largest effects, and those that seem to interact.

    A product of two columns has no additive effect, but its residuals grow with either one.
    """
    ranks = np.argsort(np.argsort(-base.importance, kind="stable"))
    if len(ranks) > _MOST_COLUMNS:
        terms, sizes = base.features.terms, np.abs(residuals[:, 0])
        reach = np.abs(terms.warped(terms.filling.numbers(sample.x)))
        scores = np.abs((sizes - sizes.mean()) @ reach) / (reach.std(axis=0) * sizes.std() + 1e-300)
        strongest = np.argsort(-scores)[: _MOST_COLUMNS // 6]
        ranks[strongest[scores[strongest] > 3 * len(sizes) ** 0.5]] = 0
    return ranks < _MOST_COLUMNS


def _learn_metrics(base: _Base, trend: int) -> list[Metric]:
    """For the radial model, which sees the whole table, and for the local one."""
    (columns, groups), sample = base.features.layout(), base.rows.take(slice(20_000))
    targets = sample.y, sample.y - base.parts[-1].predict(sample.x)[:, None]
    used = _worth_a_distance(base, sample, targets[1])[columns] & ~base.features.repeats()
    if (used & (columns != trend)).any():  # what happened on some day says little about later ones
        used &= columns != trend
    x = base.features.scaled(used.astype(np.float64)).place(sample.x).astype(np.float64)
    start = np.full(x.shape[1], len(np.unique(groups[used])) ** -0.5)
    small = len(x) < _SMALL
    efforts: list[dict[str, Any]] = [
        {"shape": "matern", "pool": 4000, "block": 160 if small else 224},
        {"shape": "laplace", "pool": 20_000, "block": 112},
    ]

    def learn(which: int) -> Metric:
        rows = Rows(x, targets[which], sample.weights)
        metric = learn_metric(
            rows, groups[used], start, steps=20 if small else 80, **efforts[which]
        )
        # Features too faint to matter would only slow the search for neighbours.
        reach = metric.scales * x.std(axis=0)
        scales = np.zeros(len(used))
        scales[used] = metric.scales * (reach >= min(0.015, reach.max()))
        return Metric(scales, metric.noise)

    return parallel_map(learn, range(2))


class _Search:
    """Holds what is learned once from all the rows, and fits the families on any of them."""

    def __init__(self, validation: Validation) -> None:
        self.validation, self.data = validation, validation.data
        data, self.terms = self.data, AdditiveTerms.learn(validation.data)
        self.link, variances = _choose_link(validation, self.terms)
        # Identifiers' effects change what is left to explain, and so the variances.
        self.variances = None if data.slots.coded("identifier") else variances
        self.columns = len(np.unique(self.terms.owners))
        # With few rows for each column, a distance learned from them all would flatter every fold.
        self.crowded = len(data) < min(15 * self.columns, _SMALL)
        self.names = list(_SETTINGS)[
            : 1 if not self.columns else 3 + (len(data) <= _MOST_KERNEL_ROWS)
        ]
        self._last: tuple[Dataset, _Base] | None = None
        if self.columns:
            self.metrics = _learn_metrics(self._final_base(data), data.slots.trend)

    def _base(self, rows: Dataset, terms: AdditiveTerms, variances: Floats | None) -> _Base:
        return _Base.fit(rows.with_targets(self.link.forward(rows.y)), terms, variances)

    def _final_base(self, rows: Dataset) -> _Base:
        """Members of one blend share it."""
        if self._last is None or self._last[0] is not rows:
            terms = self.terms if rows is self.data else AdditiveTerms.learn(rows)
            self._last = rows, self._base(rows, terms, self.variances)
        return self._last[1]

    def predict(self, train: Dataset, x: Floats) -> Floats:
        """Every setting of every family x rows, before the link is undone."""
        terms = _terms_for(train, self.terms)
        base = self._base(train, terms, None if len(self.data) < _SMALL else self.variances)
        values = {name: _SETTINGS[name][1] for name in self.names}
        found = [_predict_all(base.splines(values["spline"]), x)]
        if self.columns:
            far, near = _learn_metrics(base, train.slots.trend) if self.crowded else self.metrics
            found.append(_predict_all(base.radials(far, values["radial"]), x))
            local = base.local(near, base.residuals(), "kriging", MOST_NEIGHBOURS)
            kriging = Kriging(Points.of(local.rows, always_merge=True), near.noise)
            path = kriging.predict(local.space.place(x), MOST_NEIGHBOURS)
            found.append(base.parts[-1].predict(x) + path[:, np.array(values["knn"]) - 1].T)
        if "kernel" in values:
            local = base.local(far, base.rows.y, "kernel", 1.0)
            smoother = Smoother(local.rows, local.rule.scales)
            found.append(smoother.predict(local.space.place(x), values["kernel"])[:, :, 0])
        return np.asarray(np.vstack(found) + sum(part.predict(x) for part in base.parts[:-1]))

    def build(self, name: str, value: Any, link: Link, rows: Dataset) -> Member:
        base = self._final_base(rows.without_copies)
        *parts, additive = base.parts
        if name == "spline":
            parts += base.splines([value])
        elif name == "radial":
            parts += base.radials(self.metrics[0], [value])
        elif name == "knn":
            parts += [additive, base.local(self.metrics[1], base.residuals(), "kriging", value)]
        else:
            parts.append(base.local(self.metrics[0], base.rows.y, "kernel", value))
        return Member(name, parts, link.covering(rows.y))

    def entry(self, name: str, outcomes: Floats) -> Entry:
        parameter, values = _SETTINGS[name]
        links, raw = zip(
            *(_aimed(self.link, found, self.validation) for found in outcomes), strict=True
        )
        errors = np.array(raw)
        settings: dict[str, Any] = {"target": _TARGETS[self.link.power]}
        if name != "spline":
            settings["distance"] = "learned"
            # The distance was learned from these same rows, which flatters it by about this much.
            errors *= 1 if self.crowded else 1 + 0.7 * self.columns / len(self.data)
        best = int(errors.argmin())
        if parameter == "penalty" and errors[1] <= errors[best] * (1 + self.validation.margin / 2):
            best = 1  # the likelihood's own choice is the steadier one
        build = partial(self.build, name, values[best], links[best])
        predictions, shown = links[best].back(outcomes[best]), curve(parameter, values, errors)
        return Entry(
            name,
            settings | {parameter: values[best]},
            float(errors[best]),
            build,
            predictions,
            shown,
        )


def tune(validation: Validation) -> list[Entry]:
    search = _Search(validation)
    ends = np.cumsum([len(_SETTINGS[name][1]) for name in search.names])
    outcomes = np.split(validation.each(search.predict), ends[:-1])
    return [search.entry(name, found) for name, found in zip(search.names, outcomes, strict=True)]
