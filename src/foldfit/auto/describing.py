"""Which columns a fitted model leans on, the shape of their effects, and how it works."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats, Mask, totals
from foldfit.blocks.threads import spans
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Column, Schema
from foldfit.errors import listing
from foldfit.families import FAMILIES, Member
from foldfit.families.formula import Formula
from foldfit.families.transforms import LOG_LINK
from foldfit.graph.nodes import Node
from foldfit.graph.products import multiplied_slots
from foldfit.losses import Huber, Loss, Pinball, weighted_quantile
from foldfit.selection.metrics import correlation

Shape = dict[str, Any]  # of one effect, as the report draws it

_SHOWN_EFFECTS, _PROBED_ROWS = 6, 24
_SHOWN_WORDS, _PROBED_WORDS = 10, 100
_SHOWN_LEVELS, _LEVELS_SHOWN_WHOLE, _CURVE_POINTS = 10, 14, 24
_CLOSE_CORRELATION, _FEWEST_CORRELATED_ROWS, _CORRELATED_ROWS = 0.9, 10, 500
_FEWEST_ROWS_BY_TENTH = 50
# A change is rounding error under this share of the target's spread, or of its size.
_ROUNDING_OF_SPREAD, _ROUNDING_OF_SIZE = 1e-9, 1e-14
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_SCALES = {
    "sqrt": ", fitted to the target's square root",
    "log": ", fitted to the target's log",
    LOG_LINK: ", which gives the log of the prediction",
}


def moves(model: Node, x: Floats, groups: list[list[int]]) -> Floats:
    """How far predictions move when each group of the matrix's columns comes from another row."""
    before, others, sizes = model.predict(x), np.roll(x, 1, axis=0), [np.empty(0)]
    for span in spans(len(groups), max(2**22 // x.size, 1)) if groups else []:
        batch = np.tile(x, (len(groups[span]), 1, 1))
        for copy, own in zip(batch, groups[span], strict=True):
            copy[:, own] = others[:, own]
        after = model.predict(batch.reshape(-1, x.shape[1])).reshape(len(batch), -1)
        # Two independent values differ by root 2 times their spread.
        sizes.append(np.sqrt(np.mean((after - before) ** 2, axis=1) / 2))
    return np.concatenate(sizes)


def _rounding_error(y: Floats) -> float:
    return float(_ROUNDING_OF_SPREAD * y.std() + _ROUNDING_OF_SIZE * np.abs(y).mean())


def _differs(x: Floats, row: Floats) -> Mask:
    return np.asarray((x != row) & ~(np.isnan(x) & np.isnan(row)))


def _rare_moves(model: Node, sample: Floats, groups: list[list[int]]) -> Floats:
    """As `moves`, for groups that are nearly always as in the first row: from where they differ."""
    usual, sizes = sample[0], [np.empty(0)]
    for span in spans(len(groups), max(2**22 // (_PROBED_ROWS * len(usual)), 1)) if groups else []:
        pairs, shares = [], []
        for own in groups[span]:
            rare = np.flatnonzero(_differs(sample[:, own], usual[own]).any(axis=1))
            pair = np.tile(sample[np.resize(rare, _PROBED_ROWS // 2)], (2, 1, 1))
            pair[1][:, own] = usual[own]
            pairs.append(pair)
            shares.append(len(rare) / len(sample))
        found = model.predict(np.reshape(pairs, (-1, len(usual)))).reshape(len(pairs), 2, -1)
        squares, share = np.mean((found[:, 0] - found[:, 1]) ** 2, axis=1), np.array(shares)
        sizes.append(np.sqrt(share * (1 - share) * squares))
    return np.concatenate(sizes)


def importance(model: Node, schema: Schema, data: Dataset) -> dict[str, float]:
    """By column, in the target's units, the largest first. An unused column has exactly 0."""
    sample, groups = data.without_copies.sample.x, list(schema.slots_of.values())
    x = sample[: int(np.clip(6000 // len(schema.columns), 24, 400))]
    varies = np.asarray(_differs(x, x[0]).any(axis=0))
    varied, sizes = np.array([varies[own].any() for own in groups]), np.empty(len(groups))
    sizes[varied] = moves(model, x, list(compress(groups, varied)))
    sizes[~varied] = _rare_moves(model, sample, list(compress(groups, ~varied)))
    sizes[sizes <= _rounding_error(data.sample.y[:, 0])] = 0.0
    named = zip(schema.slots_of, sizes.tolist(), strict=True)
    return dict(sorted(named, key=lambda pair: -pair[1]))


def with_labels_marked(model: Node, schema: Schema, data: Dataset, noise: float) -> Schema:
    """Whole numbers count as labels if their own effects matter beside the error."""
    slots = [slot for slot, _ in schema.slots.coded("recurring")]
    if not slots:
        return schema
    sizes = moves(model, data.without_copies.rows.x[:200], [[slot] for slot in slots])
    names = {
        schema.owners[s].name for s, size in zip(slots, sizes, strict=True) if size > noise / 2
    }
    columns = [replace(own, labelled=True) if own.name in names else own for own in schema.columns]
    return replace(schema, columns=columns) if names else schema


def _means(model: Node, x: Floats, slots: list[int], cells: Any) -> Floats:
    """The mean prediction for some rows, with each line of `cells` put into those slots."""
    batch = np.tile(x[:_PROBED_ROWS], (len(cells), 1, 1))
    batch[:, :, slots] = np.reshape(cells, (len(cells), 1, len(slots)))
    found = model.predict(batch.reshape(-1, batch.shape[2]))
    return np.asarray(found.reshape(batch.shape[:2]).mean(axis=1))


def _shape(name: str, kind: str, values: Any, means: Floats, note: str = "") -> Shape:
    return {"column": name, "kind": kind, "values": values, "mean": means, "note": note}


def _places(values: Floats) -> Floats:
    """Where to draw a curve: at every value if they are few, or evenly over nearly all."""
    known = values[~np.isnan(values)]
    places = np.unique(known)
    if len(places) <= _CURVE_POINTS:
        return places
    low, high = np.quantile(known, [0.01, 0.99])
    if low == high:
        low, high = places[[0, -1]]
    return np.linspace(float(low), float(high), _CURVE_POINTS)


def _commonest(codes: Floats, of: int) -> tuple[list[int], str]:
    """And a note, if they are not all."""
    found, counts = np.unique(codes[codes >= 0], return_counts=True)
    most = of if of <= _LEVELS_SHOWN_WHOLE else _SHOWN_LEVELS
    shown = found[np.argsort(-counts, kind="stable")[:most]].astype(int).tolist()
    return shown, f"The {len(shown)} commonest of {of:,} values." * (len(shown) < of)


def _level_effects(model: Node, schema: Schema, column: Column, x: Floats) -> Iterator[Shape]:
    slot = schema.slot_of[column.name]
    codes, note = _commonest(x[:, slot], len(column.levels))
    if codes:
        levels = [column.levels[code] for code in codes]
        yield _shape(column.name, "category", levels, _means(model, x, [slot], codes), note)


def _companions(schema: Schema, x: Floats, slot: int) -> str:
    """A note on other columns that move with this one, since a change in it alone is unlike any
    real row, and the model may share out their joint effect in any way."""
    numbers = x[:_CORRELATED_ROWS, : len(schema.slots.numbers)]
    known = ~np.isnan(numbers) & ~np.isnan(numbers[:, [slot]])
    close = {
        schema.owners[other].name: None
        for other, rows in enumerate(known.T)
        if other != slot
        and rows.sum() >= _FEWEST_CORRELATED_ROWS
        and abs(correlation(numbers[rows, slot], numbers[rows, other])) > _CLOSE_CORRELATION
    }
    return f"It moves with {listing(list(close))}, so read them together." if close else ""


def _number_effects(model: Node, schema: Schema, column: Column, x: Floats) -> Iterator[Shape]:
    """A curve, unless the numbers name series, or are many and the model takes them as labels."""
    slots = schema.slots_of[column.name]
    few, of_series = len(column.recurring) <= _CURVE_POINTS, {*slots} & {*schema.series_keys}
    if len(column.recurring) and (of_series or (column.labelled and not few)):
        codes, note = _commonest(x[:, slots[1]], len(column.recurring))
        values = column.recurring[codes]
        means = _means(model, x, slots, np.column_stack([values, codes]))
        yield _shape(column.name, "category", [f"{own:.15g}" for own in values], means, note)
    elif len(places := _places(x[:, slots[0]])):
        cells = [places]
        if len(column.recurring):  # many values' own effects would only roughen the curve
            cells.append(column.recurring_codes(places) if few else np.full(len(places), -1.0))
        means = _means(model, x, slots, np.transpose(cells))
        yield _shape(column.name, "number", places, means, _companions(schema, x, slots[0]))


def _date_effects(model: Node, schema: Schema, column: Column, x: Floats) -> Iterator[Shape]:
    """Its trend, and each of its cycles."""
    name, slots = column.name, schema.slots_of[column.name]
    if not len(days := _places(x[:, slots[0]])):
        return
    note = "The trend, without its cycles." * bool(column.cycles)
    yield _shape(name, "date", days, _means(model, x, slots[:1], days), note)
    if "year" in column.cycles:
        months = [own for own in range(12) if own not in column.unseen.get("year", [])]
        middles = (np.array(months) + 0.5) * 365.25 / 12
        waves = np.transpose([schema.derived[slot](middles) for slot in slots[1:3]])
        means = _means(model, x, slots[1:3], waves)
        yield _shape(f"{name} (month)", "cycle", [_MONTHS[own] for own in months], means)
    if "day" in column.cycles:
        slot = slots[3 if "year" in column.cycles else 1]
        hours = _places(x[:, slot])
        yield _shape(f"{name} (hour)", "number", hours, _means(model, x, [slot], hours))
    if "week" in column.cycles:
        codes = sorted(_commonest(x[:, slots[-1]], 7)[0])
        weekdays = [schema.level_names(slots[-1])[code] for code in codes]
        yield _shape(f"{name} (weekday)", "cycle", weekdays, _means(model, x, slots[-1:], codes))


def _text_effects(model: Node, schema: Schema, column: Column, x: Floats) -> Iterator[Shape]:
    """Of its commonest words, those that alone give the least and the most; then its figures."""
    assert column.text
    slots = schema.text_slots(column)
    if words := [word for word in column.text.words if word.isalpha()][:_PROBED_WORDS]:
        nameless = x[:_PROBED_ROWS].copy()
        nameless[:, schema.slot_of[column.name]] = -1
        means = _means(model, nameless, slots, column.text.encode(pl.Series(words)))
        order, half = np.argsort(means, kind="stable"), _SHOWN_WORDS // 2
        shown = np.union1d(order[:half], order[-half:])
        note = "The common words that move it most, each alone in the cell."
        yield _shape(column.name, "category", [words[n] for n in shown], means[shown], note)
    for slot in slots:
        if slot < len(schema.slots.numbers) and len(places := _places(x[:, slot])):
            name = schema.slots.numbers[slot]
            yield _shape(name, "number", places, _means(model, x, [slot], places))


def _typical_first(model: Node, x: Floats) -> Floats:
    """The same rows, led by some whose predictions are spread like all of theirs. Those are the
    ones that are probed, and a random few would shift every curve."""
    ranked = np.argsort(model.predict(x[:_CORRELATED_ROWS]), kind="stable")
    middles = (np.arange(_PROBED_ROWS) + 0.5) * len(ranked) / _PROBED_ROWS
    typical = np.unique(ranked[middles.astype(np.intp)])
    return np.vstack([x[typical], np.delete(x, typical, axis=0)])


def effects(model: Node, schema: Schema, data: Dataset, names: list[str]) -> list[Shape]:
    """The mean prediction over some rows as one column is varied (partial dependence).

    A column with several parts shows the largest. With an exposure, the predictions are rates.
    """
    x, found = data.without_copies.sample.x, []
    if schema.exposure:
        x = x.copy()
        x[:, schema.slots.exposure] = 1.0
    x = _typical_first(model, x)
    by_kind = {"category": _level_effects, "number": _number_effects, "date": _date_effects}
    for name in [own for own in names if own != schema.exposure][:_SHOWN_EFFECTS]:
        column = schema.owners[schema.slot_of[name]]
        shapes = (_text_effects if column.text else by_kind[column.kind])(model, schema, column, x)
        largest = max(shapes, key=lambda shape: np.ptp(shape["mean"]), default=None)
        if largest and np.ptp(largest["mean"]) > _rounding_error(largest["mean"]):
            found.append(largest)
    return found


def _bias(errors: Floats, y: Floats, weights: Floats, loss: Loss) -> tuple[float, float]:
    """What the loss would have added to every prediction, and for a mean its standard error."""
    if isinstance(loss, Pinball):
        return weighted_quantile(errors, weights * loss.prices(y), loss.level), np.nan
    if isinstance(loss, Huber) and np.ptp(errors):
        scaled = loss.scaled_to(errors - np.median(errors), weights)
        return scaled.best_constant(errors, weights), np.nan
    mean = float(np.average(errors, weights=weights))
    return mean, float(np.linalg.norm(weights * (errors - mean)) / weights.sum())


def by_tenth(
    y: Floats, predictions: Floats, weights: Floats, exposures: Floats | None, loss: Loss
) -> dict[str, list[float]] | None:
    """The mean prediction in each tenth of the rows, from the lowest, and what it should have been.

    That is the mean target, unless the loss aims elsewhere. With exposures both are rates. A tenth
    is of the weight times the exposure, and equal predictions stay together, so there can be fewer.
    """
    if len(y) < _FEWEST_ROWS_BY_TENTH:
        return None
    sizes = np.ones(len(y)) if exposures is None else exposures
    rates, errors, weights = predictions / sizes, (y - predictions) / sizes, weights * sizes
    # In single precision, so that rates which differ only by the division's rounding are equal.
    scale = np.abs(rates).max() if exposures is not None else 0
    keys = (rates / scale).astype(np.float32) if scale else rates
    which = np.unique(keys, return_inverse=True)[1]
    shares = totals(which, weights) / weights.sum()
    tenths = np.minimum(10 * (np.cumsum(shares) - shares / 2), 9).astype(int)[which]
    found: dict[str, list[float]] = {"predicted": [], "actual": [], "standard_error": []}
    for own in (np.flatnonzero(tenths == tenth) for tenth in np.unique(tenths)):
        found["predicted"].append(mean := float(np.average(rates[own], weights=weights[own])))
        bias, doubt = _bias(errors[own], y[own], weights[own], loss)
        found["actual"].append(mean + bias)
        found["standard_error"].append(doubt)
    return found


def formula(members: list[Member], schema: Schema) -> dict[str, dict[str, float]]:
    """The coefficients and any standard errors, if the model is one readable formula."""
    member, *others = members
    found = member.formula(schema) if member.formula and not others else {}
    if member.effects and member.shrinks_effects:  # the errors would take those as known
        found.pop("standard_errors", None)
    return found


def _effects_in_words(slots: list[int], schema: Schema) -> str:
    starts, names = {text.start for text in schema.slots.texts}, dict[str, list[str]]()
    for slot in slots:
        names.setdefault("word" if slot in starts else "value", []).append(schema.owners[slot].name)
    return " and ".join(f"each {part} of {', '.join(own)}" for part, own in names.items())


def describe(
    shares: dict[str, float],
    members: dict[str, Member],
    leaderboard: list[dict[str, Any]],
    schema: Schema,
    loss: Loss,
) -> list[str]:
    """A line for each member."""
    settings, lines = {line["model"]: line["settings"] for line in leaderboard}, []
    local = f"{loss.level:g} quantile" if isinstance(loss, Pinball) else "average"
    for name in sorted(shares, key=lambda name: -shares[name]):
        text = FAMILIES[name].sentence.format(summary=local, **settings[name])
        text += _SCALES.get(settings[name].get("target_transform"), "")
        text += _SCALES[LOG_LINK] * (loss.log_link and isinstance(FAMILIES[name], Formula))
        if pair := [schema.owners[slot].name for slot in multiplied_slots(members[name].node)]:
            text += f" ({' by '.join(pair)})"
        if effects := _effects_in_words(members[name].effects, schema):
            kind = "a shrunken" if members[name].shrinks_effects else "an unshrunken"
            text += f", plus {kind} effect for {effects}"
        lines.append(f"{shares[name]:.0%} " * (len(shares) > 1) + f"{name}: {text}")
    return lines
