"""The automatic search's richer candidates, which share one additive fit.

spline   the additive fit itself
radial   kernel ridge in a learned distance
knn      the additive fit, corrected by its residuals at the nearest rows
kernel   a Gaussian average in the radial model's distance
"""

from dataclasses import dataclass, replace
from functools import lru_cache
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
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import parallel_map
from foldfit.linear.cholesky import solve_positive
from foldfit.linear.formula import Formula
from foldfit.linear.summary import summarise
from foldfit.local.kriging import MOST_NEIGHBOURS, Kriging
from foldfit.local.points import Points
from foldfit.local.smoother import Smoother

MOST_NUMBERS = 600  # wider tables are left to ridge and plain neighbours
_SMALL = 2000  # below this many rows, each fold tunes its own additive fit
_MOST_EXACT_ROWS, _CENTRES = 2500, 1000
_MOST_KERNEL_ROWS, _MOST_COLUMNS = 5000, 48
_KS = np.array([4, 8, 15, 30, MOST_NEIGHBOURS])
_WIDTHS = np.geomspace(0.03, 1, 7)


@dataclass(frozen=True)
class _Base:
    """An additive fit to some rows, and what it leaves."""

    parts: list[Part]  # identifiers' effects, if any, then the additive part
    rows: Rows  # with the transformed target, less those effects
    features: Features
    importance: Floats

    @staticmethod
    def fit(data: Dataset, terms: AdditiveTerms, variances: Floats | None) -> "_Base":
        def fit(rows: Rows) -> Part:
            summary = summarise(rows, terms)
            return smooth_fit(
                summary, terms.penalised(terms.tuned(summary) if variances is None else variances)
            )

        parts = with_effects(data.rows, data.slots.coded("identifier", "recurring"), fit)
        assert isinstance(parts[-1], LeastSquares)
        formula = parts[-1].formula
        assert isinstance(formula.terms, AdditiveTerms)
        features, importance = Features.of(formula.terms, formula.coefficients[:, 0], data.rows.x)
        return _Base(parts, Member("", parts).left_for_last(data.rows), features, importance)

    def residuals(self) -> Floats:
        return np.asarray(self.rows.y - self.parts[-1].predict(self.rows.x)[:, None])

    def radial(self, metric: Metric) -> Part:
        rows, features = self.rows, self.features.scaled(metric.scales)
        if len(rows) > _MOST_EXACT_ROWS:
            centres = np.unique(features.place_block(rows.x[:_CENTRES]), axis=0)
            terms = RadialFeatures(features, centres, metric.noise)
            return smooth_fit(summarise(rows, terms), terms)
        terms = RadialFeatures(features, features.place_block(rows.x), metric.noise)
        weights, covariance = rows.all_weights, terms.bumps.expand(terms.centres)
        covariance[np.diag_indices(len(rows))] += metric.noise / weights + 1e-8
        level = weights @ rows.y / weights.sum()
        coefficients = solve_positive(covariance, rows.y - level)
        return LeastSquares(Formula(terms, np.zeros(len(rows)), level, coefficients), 1.0)

    def local(self, metric: Metric, y: Floats, method: str, size: float) -> Local:
        features = self.features.scaled(metric.scales)
        x = features.place(self.rows.x)
        return Local(
            features, Rule(method, size, np.ones(x.shape[1]), metric.noise), x, y, self.rows.weights
        )


def _choose_link(validation: Validation, terms: AdditiveTerms) -> tuple[Link, Floats]:
    """The transform that suits the additive fit best, in the user's units, and its variances."""
    data = validation.data
    powers = [1.0, 0.5, 0.0][: 1 + (data.y.min() >= 0) + (data.y.min() > 0)]
    links = [Link(power).covering(data.y) for power in powers]

    def transformed(rows: Rows) -> Rows:
        return replace(rows, y=np.hstack([link.forward(rows.y) for link in links]))

    whole = summarise(transformed(data.rows), terms)
    tuned = parallel_map(lambda target: terms.tuned(whole, target), range(len(links)))
    if len(links) == 1:
        return links[0], tuned[0]

    def predict(train: Dataset, x: Floats) -> Floats:
        summary = summarise(transformed(train.rows), terms)
        fits = (smooth_fit(summary.of_target(n), terms.penalised(v)) for n, v in enumerate(tuned))
        expanded = terms.expand(x)
        return np.array([fit.formula.from_terms(expanded)[:, 0] for fit in fits])

    found = validation.each(predict)
    errors = [
        _aimed(link, values, validation)[1] for link, values in zip(links, found, strict=True)
    ]
    best = int(np.argmin(np.array(errors) * [1 if power == 1 else 1.01 for power in powers]))
    return links[best], tuned[best]


def _aimed(link: Link, values: Floats, validation: Validation) -> tuple[Link, float]:
    """The link whose predictions have the validation rows' mean, and their error."""
    mean = float(validation.weights @ link.back(values))
    if link.power != 1 and mean > 0:
        link = replace(link, factor=float(validation.weights @ validation.y) / mean)
    return link, float(validation.error(link.back(values)))


def _learn_metrics(base: _Base, trend: int) -> list[Metric]:
    """For the radial model, which sees the whole table, and for the local one."""
    columns, groups = base.features.layout()
    ranks = np.argsort(np.argsort(-base.importance, kind="stable"))
    used = (ranks[columns] < _MOST_COLUMNS) & ~base.features.repeats()
    if (used & (columns != trend)).any():  # what happened on some day says little about later ones
        used &= columns != trend
    sample = base.rows.take(slice(20_000))
    x = base.features.scaled(used.astype(np.float64)).place(sample.x).astype(np.float64)
    targets = sample.y, sample.y - base.parts[-1].predict(sample.x)[:, None]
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


def tune(validation: Validation) -> list[Entry]:
    data = validation.data
    terms = AdditiveTerms.learn(data)
    link, variances = _choose_link(validation, terms)
    small, sizes = len(data) < _SMALL, {"spline": [0.0]}
    # Identifiers' effects change what is left to explain, and so the variances.
    shared = None if data.slots.coded("identifier") else variances

    def base_of(rows: Dataset, terms: AdditiveTerms, variances: Floats | None) -> _Base:
        return _Base.fit(rows.with_targets(link.forward(rows.y)), terms, variances)

    if terms.count:
        far, near = _learn_metrics(
            base_of(data.take(slice(100_000)), terms, shared), data.slots.trend
        )
        sizes |= {"radial": [0.0], "knn": _KS.tolist()}
        if len(data) <= _MOST_KERNEL_ROWS:
            sizes["kernel"] = _WIDTHS.tolist()

    def predict(train: Dataset, x: Floats) -> Floats:
        base = base_of(train, terms, None if small else shared)
        *effects, additive = (part.predict(x) for part in base.parts)
        found = [additive]
        if "radial" in sizes:
            found.append(base.radial(far).predict(x))
            local = base.local(near, base.residuals(), "kriging", MOST_NEIGHBOURS)
            points = Points.of(Rows(local.x, local.y, local.weights), always_merge=True)
            path = Kriging(points, near.noise).predict(
                local.space.place(x).astype(np.float64), MOST_NEIGHBOURS
            )
            found.extend(additive + path[:, _KS - 1].T)
        if "kernel" in sizes:
            local = base.local(far, base.rows.y, "kernel", 1.0)
            smoother = Smoother(Rows(local.x, local.y, local.weights), local.rule.scales)
            found.extend(smoother.predict(local.space.place(x), _WIDTHS)[:, :, 0])
        return np.asarray(np.array(found) + sum(effects))

    @lru_cache(maxsize=1)
    def final_base(rows: Dataset) -> _Base:
        rows = rows.without_copies
        return base_of(rows, terms if rows is data else AdditiveTerms.learn(rows), shared)

    def entry(name: str, outcomes: Floats) -> Entry:
        aimed = [_aimed(link, values, validation) for values in outcomes]
        errors = np.array([error for _, error in aimed])
        best = int(errors.argmin())
        own_link, size = aimed[best][0], sizes[name][best]

        def build(rows: Dataset) -> Member:
            base = final_base(rows)
            parts = base.parts
            if name == "radial":
                parts = [*parts[:-1], base.radial(far)]
            elif name == "knn":
                parts = [*parts, base.local(near, base.residuals(), "kriging", size)]
            elif name == "kernel":
                parts = [*parts[:-1], base.local(far, base.rows.y, "kernel", size)]
            return Member(name, parts, own_link.covering(rows.y))

        settings: dict[str, Any] = {
            "target": {1.0: "as is", 0.5: "square root", 0.0: "log"}[link.power]
        }
        found = Entry(name, settings, float(errors[best]), build, own_link.back(outcomes[best]))
        if name != "spline":
            # The distance was learned from these same rows, which flatters it by about this much.
            found.error *= 1 + min(0.5 * len(np.unique(terms.owners)) / len(data), 1.0)
            settings["distance"] = "learned"
        if len(errors) > 1:
            parameter = "k" if name == "knn" else "width"
            settings[parameter] = size if name == "knn" else round(size, 3)
            found.curve = curve(
                parameter, sizes[name], errors * (found.error / (errors[best] or 1))
            )
        return found

    outcomes = np.split(validation.each(predict), np.cumsum([len(s) for s in sizes.values()])[:-1])
    return [entry(name, found) for name, found in zip(sizes, outcomes, strict=True)]
