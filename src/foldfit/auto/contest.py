"""Tune every candidate on the same folds, and choose one or blend a few."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldfit.auto import policy
from foldfit.auto.assembling import assemble
from foldfit.auto.judging import has_heavy_tail, judge_for, with_threshold
from foldfit.auto.options import BLEND, Options
from foldfit.auto.tuning import Entry, EveryRow, Ties, folds_of, tune
from foldfit.blocks.ranks import median
from foldfit.blocks.rows import Floats, Splits
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Schema, as_dates
from foldfit.families import FAMILIES, Family, Member
from foldfit.families.blocks import Blocks
from foldfit.families.bounds import Bounds, learn_bounds, with_scale_end
from foldfit.families.family import Nesting, Search
from foldfit.families.filling import Filling
from foldfit.families.formula import Formula
from foldfit.families.history import Forecaster
from foldfit.families.naive import LastSeason, LastValue
from foldfit.families.steps import Rates
from foldfit.graph.building import picked
from foldfit.graph.nodes import Clip, Node, Product
from foldfit.losses import SQUARED, Loss
from foldfit.selection.metrics import ranking_skill
from foldfit.selection.stacking import stack
from foldfit.selection.validation import CrossValidation

Job = Callable[[], Member]
Together = Callable[[list[Job]], list[Member]]  # may let them share passes over the rows


def side_by_side(jobs: list[Job]) -> list[Member]:
    """Two jobs may be one family's, whose second would repeat what the first is learning."""
    return parallel_map(lambda job: job(), jobs) if len(jobs) > 2 else [job() for job in jobs]


@dataclass(frozen=True)
class Built:
    """The winners, fitted to some rows."""

    members: dict[str, Member]
    node: Node
    bounds: Bounds


def as_rates(rows: Any, data: Dataset, loss: Loss) -> Any:
    """A dataset or blocks, over any exposure."""
    slot = data.slots.exposure
    return rows if slot < 0 else rows.then(Rates(picked([slot]), loss))


def _bounds(data: Dataset, loss: Loss) -> Bounds:
    bounds = learn_bounds(data.y, data.layout.times)
    if not loss.log_link:
        return bounds
    least = max(
        bounds.usual[0], policy.LEAST_MEAN * float(np.average(data.y, 0, data.rows.weights))
    )
    least = min(least, data.y.min() or least)
    return replace(bounds, low=max(bounds.low, 1e-6 * least), usual=(least, bounds.usual[1]))


@dataclass(frozen=True)
class Contest:
    entries: list[Entry]  # simplest first
    shares: dict[str, float]  # of the winners
    blend: dict[str, float]  # its shares, whether or not it won

    @property
    def chosen(self) -> str:
        return BLEND if len(self.shares) > 1 else next(iter(self.shares))

    @property
    def search(self) -> Search:
        return self.entries[0].search

    def predictions(self, shares: dict[str, float]) -> Floats:
        """Of the validation rows."""
        parts = (shares.get(own.family.name, 0) * own.predictions for own in self.entries)
        return np.asarray(sum(np.nan_to_num(part) for part in parts))

    def build(
        self, schema: Schema, versions: list[Blocks], together: Together = side_by_side
    ) -> list[Built]:
        """The winners on each version of the rows. The schema is that of the last."""
        search, built = self.search, []
        winners = [entry for entry in self.entries if entry.family.name in self.shares]
        held = [own.ignoring(search.data.slots.ignored) for own in versions]
        held = [as_rates(own, search.data, search.loss) for own in held]
        fitted = iter(together([partial(entry.fit, own) for own in held for entry in winners]))
        exact = min(entry.error for entry in winners) <= policy.EXACT_FIT * search.judge.baseline
        for blocks in held:
            members, data = {entry.family.name: next(fitted) for entry in winners}, blocks.sample
            whole = blocks is held[-1] or search.textbook  # which heeds no ranges
            seen = schema if whole else schema.ranging_over(data.rows.x)
            bounds = Bounds()
            if not (search.textbook or exact):
                unseen = search.validation.y, self.predictions(self.shares)
                bounds = with_scale_end(_bounds(data, search.loss), data.y, *unseen)
            parts = [(e, members[e.family.name], self.shares[e.family.name]) for e in winners]
            node = assemble(parts, seen, data, bounds)
            if data.exposures is not None:
                exposure = picked([data.slots.exposure], [data.exposures.mean()])
                node = Product([node, Clip([exposure], 0.0)])
                bounds = Bounds(usual=(0.0 if data.y.min() >= 0 else -np.inf, np.inf))
            elif search.textbook and search.loss.log_link:
                bounds = Bounds(usual=(0.0, np.inf))
            built.append(Built(members, node, bounds))
        return built

    def rule_predictions(
        self, schema: Schema, blocks: Blocks, x: Floats, together: Together = side_by_side
    ) -> dict[str, Floats]:
        """By each of the rules that a forecast is compared with."""
        names = [own.name for own in policy.rules(self.search.data)]
        alone = {
            entry.family.name: replace(self, shares={entry.family.name: 1.0})
            for entry in self.entries
            if entry.family.name in names
        }
        return {
            name: own.build(schema, [blocks], together)[0].node.predict(x)
            for name, own in alone.items()
        }

    @property
    def follows_series(self) -> list[bool]:
        """For each winner."""
        return [isinstance(FAMILIES[name], Forecaster) for name in self.shares]

    def leaderboard(self, built: Built) -> list[dict[str, Any]]:
        search, slots = self.search, self.search.data.slots
        adjusted = {name: member.adjusted for name, member in built.members.items()}
        held = {"hold": [slots.column_of(own) for own in slots.ignored]} if slots.ignored else {}
        squared, lines = search.validation.under(SQUARED), list[Any]()
        for entry in self.entries:
            settings = entry.settings | adjusted.get(entry.family.name, {})
            if slots.texts and settings and entry.family.textbook:  # which by name splits no text
                settings["text"] = [text.name for text in slots.texts]
            square = squared.error(entry.predictions) if entry.aim else entry.error
            if settings and not isinstance(entry.family, Forecaster):
                settings |= held
            lines.append((entry.family.name, settings, square, entry.error))
        if self.blend:
            found = self.predictions(self.blend)
            lines.append((BLEND, self.blend, squared.error(found), search.judge.error(found)))
        return [
            {"model": name, "settings": own, "cv_rmse": np.sqrt(square), "cv_loss": float(error)}
            for name, own, square, error in sorted(lines, key=lambda line: line[3])
        ]


def _calendar_numbers(data: Dataset) -> list[int]:
    """Those that are a date's own year, quarter or month, and that only step up with it.

    They say nothing more than it does, and offsetting curves on the two go wild beyond the data.
    """
    if (clock := data.slots.clock) < 0 or not data.slots.numbers[clock].endswith("(days)"):
        return []
    numbers = Filling.learn(data).numbers(data.sample.x)
    months = as_dates(numbers[:, clock]).astype("datetime64[M]").astype(np.int64)
    parts = [1970 + months // 12]
    if np.mean(parts[0] == np.median(parts[0])) > policy.ONE_YEAR_SHARE:
        parts += [months % 12 + 1, months % 12 // 3 + 1]
    same = np.max([np.mean(numbers == part[:, None], axis=0) for part in parts], axis=0)
    return np.flatnonzero((same > policy.CALENDAR_SHARE) & (np.ptp(numbers, axis=0) > 1)).tolist()


def search_on(data: Dataset, splits: Splits, options: Options, *, textbook: bool) -> Search:
    """`data` holds rates, if it has an exposure."""
    loss = with_threshold(options.loss, data, curved=not textbook and policy.bears_curves(data))
    validation = CrossValidation(data.rows, splits, loss, data.exposures)
    judge, bounds = validation, Bounds()
    if not textbook:
        judge, bounds = judge_for(data, validation), _bounds(data, loss)
    limits = policy.polynomial_limits(len(data), alone=textbook)
    return Search(data, validation, judge, bounds, textbook, options.settings, *limits)


def search_for(
    data: Dataset,
    families: list[Family],
    options: Options,
    nesting: Nesting | None = None,
    *,
    textbook: bool,
) -> Search:
    if nesting and (options.folds or not textbook):  # else their folds are more, and nearly free
        return replace(search_on(data, nesting.splits, options, textbook=textbook), nesting=nesting)
    folds, most = policy.FOLDS, policy.VALIDATION_ROWS
    if textbook:
        formulas = all(isinstance(own, Formula) for own in families[1:])
        quick = formulas and options.loss.is_quadratic
        folds, most = policy.TEXTBOOK_FOLDS, 0 if quick else policy.TEXTBOOK_VALIDATION_ROWS
    elif has_heavy_tail(data.y, data.rows.all_weights) and np.mean(data.y == 0) > 1 / 2:
        most = policy.MOST_VALIDATION_ROWS
    splits = folds_of(data, options.folds or folds, None if options.folds else most or None)
    return search_on(data, splits, options, textbook=textbook)


def ties_of(search: Search, rows: int | None = None) -> Ties:
    distinct = len(search.data.without_copies) / len(search.data)
    rows = rows or max(round(len(search.validation.y) * distinct), 1)
    judge = search.judge
    usual = policy.USUAL_LOSS * median(judge.loss.value(judge.y, judge.constant))
    return Ties(judge.baseline, policy.chance_margin(rows), usual)


def _guarded(search: Search, options: Options) -> Search:
    """It holds still the numbers that would mislead a forecast."""
    data = search.data
    ignored, trend = [] if options.use else _calendar_numbers(data), data.slots.trend
    kept, held = (replace(search, data=data.ignoring(own)) for own in (ignored, [*ignored, trend]))
    if trend < 0 or len(data.slots.numbers) == len(ignored) + 1:
        return kept
    errors = [
        tune(FAMILIES["linear"], own, ties_of(own), blends=False).error for own in (kept, held)
    ]
    rounding = policy.NOISE_FLOOR * search.judge.baseline
    return held if errors[1] <= errors[0] * (1 + policy.TREND_MARGIN) + rounding else kept


def _without_needless_mean(rivals: list[Entry]) -> list[Entry]:
    """Where another ranks the rows, only luck with a few of them could favour a constant."""
    others = [entry for entry in rivals if entry.family.name != "mean"]
    best = min(others, key=lambda entry: entry.error)
    skill = ranking_skill(best.search.validation.y, best.predictions, best.search.data.layout.units)
    return others if skill > policy.RANKING_SPREADS else rivals


def run_contest(
    data: Dataset,
    options: Options,
    every_row: tuple[EveryRow, int] | None = None,
    nesting: Nesting | None = None,
) -> Contest:
    """`every_row` can cross-validate on more rows than `data`, which is then their sample."""
    named = [name for name in options.models if name != BLEND]
    data = as_rates(data, data, options.loss)
    families = [FAMILIES[name] for name in dict.fromkeys(["mean", *named])]
    if not named:
        families = policy.candidates(data, options.loss, is_sample=every_row is not None)
    blends = not named or BLEND in options.models
    textbook = not blends and all(own.textbook for own in families)
    if textbook or options.hold:
        data = data.ignoring(sorted(set(map(data.slots.number_of, options.hold))))
    search = search_for(data, families, options, nesting, textbook=textbook)
    if not (textbook or options.hold):
        search = _guarded(search, options)
    ties, errors_of = ties_of(search), None
    by_sums = options.loss.is_quadratic and data.exposures is None
    if every_row and textbook and by_sums and all(isinstance(own, Formula) for own in families[1:]):
        errors_of, ties = every_row[0], ties_of(search, every_row[1])
    families += [own for own in policy.rules(data) if own not in families]
    entries = [tune(own, search, ties, blends=blends, every_row=errors_of) for own in families]
    return decide(entries, ties, options)


def _handicaps(rivals: list[Entry]) -> Floats:
    """On a bare series, for each rival and then a blend. A curve in time, like a blend, often suits
    a few cut-offs by chance, and is then far off at the next."""
    families = (entry.family for entry in rivals)
    safe = [isinstance(own, Forecaster) or (own.readable and not own.diverges) for own in families]
    return np.where([*safe, False], 1, 1 / (1 - policy.BARE_SERIES_GAIN))


def _blendable(rivals: list[Entry]) -> list[Entry]:
    """In a blend, the last value would flatten any part of a season that the folds did not meet."""
    seasonal = any(isinstance(own.family, LastSeason) for own in rivals)
    return [own for own in rivals if not (seasonal and isinstance(own.family, LastValue))]


def decide(entries: list[Entry], ties: Ties, options: Options) -> Contest:
    """Among tuned candidates, which share their validation rows."""
    search, named = entries[0].search, [name for name in options.models if name != BLEND]
    rivals = [own for own in entries if own.family.name in named] or _without_needless_mean(entries)
    outcomes = [{entry.family.name: 1.0} for entry in rivals]
    errors, leeway = np.array([entry.error for entry in rivals]), np.ones(len(rivals))
    contest = Contest(entries, {}, {})
    if not named or BLEND in options.models:
        members = rivals if named else _blendable(rivals)
        found = np.array([own.predictions for own in members])
        shares = stack(found, search.judge, policy.LEAST_SHARE)
        blend = {e.family.name: float(own) for e, own in zip(members, shares, strict=True) if own}
        if len(blend) > 1:
            # A formula is worth a near tie. Of the rest, none is much easier to read than another.
            leeway = np.array(
                [*(1 if e.family.readable else policy.OPAQUE_MARGIN for e in rivals), 0]
            )
            errors = np.append(errors, search.judge.error(contest.predictions(blend)))
            contest, outcomes = replace(contest, blend=blend), [*outcomes, blend]
    if not named and policy.is_bare_series(search.data):
        errors, leeway = errors * _handicaps(rivals)[: len(errors)], 0 * leeway
    best = outcomes[ties.choose([{}] * len(outcomes), errors, leeway)]
    return replace(
        contest, shares=contest.blend if contest.blend and BLEND in options.models else best
    )
