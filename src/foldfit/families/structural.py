"""A structural time series model (Harvey, 1989), as a sum of Gaussian processes.

Each series has a level that drifts, a damped trend and seasons, in part shared with the others, and
each other column has an effect. `terms` lists them, and the marginal likelihood sizes them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Rows, totals
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.timeline import Timeline
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.effects import level_effects
from foldfit.families.family import Check, Member, Search, Settings
from foldfit.families.history import Forecaster, by_group, grouped
from foldfit.families.terms import Term, Terms
from foldfit.families.transforms import LOG_LINK, TRANSFORMS, Transform, check_transform
from foldfit.graph.building import added
from foldfit.graph.nodes import Node, Sum
from foldfit.graph.series import ChainSum
from foldfit.losses import SQUARED, Huber, Pinball, robust_spread
from foldfit.process.chains import Exponentials
from foldfit.process.components import Block, Component, Learned, learn_variances, posterior

_BLOCK_ROWS, _MOST_BLOCKS, _BLOCK_SERIES = 240, 12, 4
_NOISE_START = 10  # times the share that each shape starts with
_MOST_CELLS = 3e7  # of all the blocks' covariances
_TRIAL_STEPS, _STEPS = 8, 25  # for each transform, and then for the likeliest
_LEAST_FREEDOM = 0.05  # degrees of it, below which a shape is left out
_MOST_AVERAGED_ROWS = 30_000
_WILD = 3.0  # robust standard deviations, beyond which an error counts for less


def _sampled(terms: Terms, count: int) -> Iterator[Indices]:
    """Blocks of rows from a few series. Each is gathered round a random row, at a random scale in
    time and in each season, so that between them they hold pairs of rows at every distance. The
    first are gathered round the events."""
    x, random = terms.rows.x, np.random.default_rng(0)
    times, series = terms.timeline.times(x), terms.timeline.series_of(x)
    if len(x) <= 2 * _BLOCK_ROWS:
        yield np.arange(len(x))
        return
    distinct, moments = np.unique(times, return_inverse=True)
    ages, keys = (distinct[-1] - distinct) / terms.span, terms.timeline.series
    count = min(count, 2 * len(x) // _BLOCK_ROWS)
    for number in range(count):
        at_event = number < len(terms.events)
        near = times == terms.events[number] if at_event else ages[moments] <= random.uniform()
        centre = random.choice(np.flatnonzero(near))
        apart = (keys != keys[series[centre]]).sum(axis=1) + random.uniform(0, 1.5, len(keys))
        ranked = np.argsort(apart)
        enough = np.cumsum(np.bincount(series + 1, None, len(keys) + 1)[1:][ranked]) >= _BLOCK_ROWS
        wanted = max(random.integers(2, _BLOCK_SERIES + 1), int(enough.argmax()) + 1)
        rows = np.flatnonzero(np.isin(series, ranked[:wanted]))
        gaps = distinct - times[centre]
        scores = np.abs(gaps) / terms.span * 10 ** random.uniform(-0.5, 1)
        for period in sorted({*terms.periods}):
            if period > 12.5 * terms.step:
                phases = np.abs((gaps / period + 0.5) % 1 - 0.5)
                # Of hours, the same weeks in each year would be too many rows for a block.
                aligned = (at_event or number % 2) and period == max(terms.periods)
                aligned = aligned and not terms.hour
                scores += phases * 10 ** (2.3 if aligned else random.uniform(-0.5, 1.5))
        scores += random.uniform(size=len(gaps)) * 10 ** random.uniform(-2, 0)
        yield rows[np.argsort(scores[moments[rows]], kind="stable")[:_BLOCK_ROWS]]


def _placed(term: Term, x: Floats) -> tuple[Node, Indices, Floats]:
    return *grouped(term.keys, x), (term.along or added()).predict(x)


def _noise(rows: Rows) -> Floats:
    return np.asarray(rows.all_weights.mean() / rows.all_weights)


def _block(terms: Terms, index: Indices, noise: Floats) -> Block:
    x = terms.rows.x[index]
    return Block.of(index, ((*_placed(own, x)[1:], own.shapes) for own in terms.all), noise[index])


def _words(data: Dataset, transform: Transform) -> Node:
    """Their effects on this scale. A series' own name says no more than its level does."""
    keys = data.slots.timeline.keys if data.slots.timeline else []
    texts = [text for text in data.slots.texts if text.level not in keys]
    if not texts:
        return added()
    data = replace(data, slots=replace(data.slots, texts=texts)).then(transform)
    return added(*level_effects(InMemory(data), SQUARED).words)


def _standardised(rows: Rows, transform: Transform, words: Node) -> tuple[Floats, float, float]:
    y = transform.forward(rows.y[:, 0]) - words.predict(rows.x)
    mean = float(np.average(y, weights=rows.weights))
    spread = float(np.average((y - mean) ** 2, weights=rows.weights)) ** 0.5 or 1.0
    return (y - mean) / spread, mean, spread


def _learn(terms: Terms, sample: Dataset, transforms: list[Transform]) -> dict[str, Learned]:
    """For the likeliest transform and the log, whose effects may multiply even where the noise
    does not. Zeros have no density to compare, so then for each."""
    shapes, y = [shape for term in terms.all for shape in term.shapes], terms.rows.y[:, 0]
    count = int(np.clip(_MOST_CELLS / len(shapes) / _BLOCK_ROWS**2, 4, _MOST_BLOCKS))
    noise = _noise(terms.rows)
    blocks = [_block(terms, index, noise) for index in _sampled(terms, count)]
    # Each shape starts with the same share of the differences between rows.
    sized = ((own, len(own.rows)) for own in blocks)
    spreads = np.subtract(
        *np.mean([b.traces(np.eye(n) / n, np.ones((n, n)) / n**2) for b, n in sized], 0)
    )
    start = 1 / len(spreads) / np.where(spreads > 1e-9, np.maximum(spreads, 1e-3), 1.0)
    start[-1] *= _NOISE_START  # so that what the blocks cannot tell from noise is left as noise
    seen, trials = np.concatenate([block.rows for block in blocks]), {}
    for own in transforms:
        scaled, _, spread = _standardised(terms.rows, own, _words(sample, own))
        trial = learn_variances(blocks, scaled, start, _TRIAL_STEPS)
        power, sizes = TRANSFORMS[own.name], np.maximum(y[seen], max(own.floor, 1e-300))
        slopes = np.log((power or 1) / spread) + (power - 1) * np.log(sizes)
        trials[own.name] = trial.cost - slopes.sum(), scaled, trial.variances
    if min(own.floor for own in transforms) > 0:
        likeliest = min(trials, key=lambda name: trials[name][0])
        trials = {name: own for name, own in trials.items() if name in (likeliest, "log")}
    return {name: learn_variances(blocks, *own[1:], _STEPS) for name, own in trials.items()}


def _sized(terms: Terms, learned: Learned) -> Iterator[tuple[Term, Exponentials]]:
    """The terms that matter, each with its shapes added up."""
    each = zip(learned.variances, learned.freedoms, strict=True)
    for term in terms.all:
        sizes: dict[float, float] = {}
        for shape, (variance, freedom) in zip(term.shapes, each, strict=False):
            if freedom >= _LEAST_FREEDOM or (term is terms.all[0] and not sizes):
                for size, length in zip(shape.sizes, shape.lengths, strict=True):
                    sizes[length] = sizes.get(length, 0.0) + variance * size
        if sizes:
            along = term.along if min(sizes) < np.inf else None
            covariance = Exponentials(np.array([*sizes.values()]), np.array([*sizes]))
            yield Term(term.keys, along, []), covariance


def _term_node(term: Term, group: Node, component: Component, weights: Floats) -> Node:
    if term.along is None:
        return by_group(group, weights * component.covariance.sizes.sum(), 0.0)
    counts = np.bincount(component.groups)
    return ChainSum([group, term.along], component.covariance, counts, component.positions, weights)


def _at_the_mean(
    node: Node, transform: Transform, series: Node, main: Component, errors: Floats, rows: Rows
) -> Node:
    """Undoing a transform gives the median. The mean is higher by the errors of late."""
    groups, times = main.groups[main.points], main.positions[main.points]
    follows = np.diff(main.groups, prepend=-1)[main.points] == 0
    weights = follows * rows.all_weights * np.exp(6 * (times - times.max()) / (np.ptp(times) or 1))
    usual = float(weights @ errors**2 / (weights.sum() or 1))
    prior = 3 * weights.mean() + 1e-300
    squares = (totals(groups, weights * errors**2) + prior * usual) / (
        totals(groups, weights) + prior
    )
    if transform.name == "log":
        return transform.undoing(added(node, by_group(series, squares / 2, usual / 2)))
    return added(transform.undoing(node), by_group(series, squares, usual))


@dataclass(frozen=True)
class _Lesson:
    """What a search's rows taught. It serves other rows that have the same terms."""

    terms: Terms
    transforms: dict[str, Transform]
    learned: dict[str, Learned]

    @staticmethod
    def of(data: Dataset, timeline: Timeline, wanted: str | None) -> "_Lesson":
        rows, wanted = data.rows, "log" if wanted == LOG_LINK else wanted
        suiting = {own.name: own for own in Transform.suiting(rows.y[:, 0]) if own.name != LOG_LINK}
        if wanted and wanted not in suiting:
            raise InputError(
                f"The target goes down to {rows.y.min():g}, which has no {wanted}. Give another "
                "--target-transform, or leave it out."
            )
        terms = Terms(data.slots, timeline, rows)
        tried = [suiting[wanted]] if wanted else [*suiting.values()]
        return _Lesson(terms, suiting, _learn(terms, data, tried))

    def serving(self, rows: Rows, sample: Dataset, names: list[str]) -> "_Lesson":
        """Many more rows, or some that span another season, are learned from afresh."""
        first = self.terms
        if len(rows) <= len(first.rows):
            return self
        terms = Terms(first.slots, first.timeline, rows)
        if terms.periods == first.periods and len(rows) < 2 * len(first.rows):
            return self
        tried = [self.transforms[name] for name in names]
        return _Lesson(terms, self.transforms, _learn(terms, sample, tried))

    def fit(self, name: str, rows: Rows, sample: Dataset, *, robust: bool) -> Node:
        transform, learned = self.transforms[name].covering(rows.y[:, 0]), self.learned[name]
        y, mean, spread = _standardised(rows, transform, words := _words(sample, transform))
        terms, groups, components = [], [], []
        for term, covariance in _sized(self.terms, learned):
            group, labels, positions = _placed(term, rows.x)
            terms.append(term)
            groups.append(group)
            components.append(Component.of(covariance, labels, positions))
        noise = learned.variances[-1] * _noise(rows)
        weights, errors = posterior(components, y, noise)
        if robust:
            reach = _WILD * robust_spread(errors, rows.all_weights)
            wild = np.where(np.abs(errors) > reach, errors**2, 0.0)
            weights, errors = posterior(components, y, noise + wild * (reach > 0))
        parts = list(map(_term_node, terms, groups, components, weights))
        node: Node = Sum(parts, [spread] * len(parts), mean)
        node = added(node, words) if sample.slots.texts else node
        if robust or name == "none":
            return transform.undoing(node)
        return _at_the_mean(node, transform, groups[0], components[0], spread * errors, rows)


class Structural(Forecaster):
    """Where two transforms suit, a few cut-offs cannot tell which is better, and the forecast is
    the mean of both. A large table can tell, and saves a fit by choosing."""

    name = "structural"
    sentence = "a drifting level, a damped trend, seasons, and an effect for each other column"
    settings: ClassVar[dict[str, Check]] = {"target_transform": check_transform}

    def _lesson(self, search: Search) -> _Lesson:
        data, wanted = search.data, search.fixed.get("target_transform")
        return _Lesson.of(data, self.timeline(data), wanted)

    def grid(self, search: Search) -> list[Settings]:
        names = search.shared(self._lesson).learned
        if len(names) > 1 and len(search.data) <= _MOST_AVERAGED_ROWS:
            return [{}]
        return [{"target_transform": name} for name in names]

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        rows, first = self.history(blocks), search.shared(self._lesson)
        names = [*settings.values()] or [*first.learned]
        lesson = first.serving(rows, blocks.sample, names)
        fit = partial(lesson.fit, robust=isinstance(search.loss, Pinball | Huber))
        nodes = [fit(name, rows, blocks.sample) for name in names if name in lesson.learned]
        return Member(Sum(nodes, [1 / len(nodes)] * len(nodes)))
