"""Which columns a fitted model leans on, the shape of their effects, and how it works."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats
from foldfit.blocks.threads import spans
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Column, Schema
from foldfit.families import FAMILIES, Member
from foldfit.families.formula import Formula
from foldfit.families.transforms import LOG_LINK
from foldfit.graph.nodes import Node
from foldfit.graph.products import multiplied_slots
from foldfit.losses import Loss, Pinball

_SHOWN_EFFECTS, _PROBED_ROWS = 6, 24
_SHOWN_WORDS, _PROBED_WORDS = 10, 100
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


def importance(model: Node, schema: Schema, data: Dataset) -> dict[str, float]:
    """By column, in the target's units, the largest first."""
    x = data.without_copies.rows.x[: int(np.clip(6000 // len(schema.columns), 24, 400))]
    sizes = moves(model, x, list(schema.slots_of.values())).tolist()
    return dict(sorted(zip(schema.slots_of, sizes, strict=True), key=lambda pair: -pair[1]))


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


def _probes(column: Column, values: Floats, count: int) -> tuple[Floats, list[Any]]:
    if column.kind == "category":
        codes, counts = np.unique(values[values >= 0], return_counts=True)
        commonest = codes[np.argsort(-counts, kind="stable")[:10]]
        return commonest, [column.levels[int(code)] for code in commonest]
    known = values[~np.isnan(values)]
    places = np.unique(known)
    if len(places) > count:
        places = np.linspace(np.quantile(known, 0.01), np.quantile(known, 0.99), count)
    return places, places.tolist()


def _means(model: Node, batch: Floats) -> Floats:
    """The mean prediction for each version of some rows."""
    found = model.predict(batch.reshape(-1, batch.shape[2]))
    return np.asarray(found.reshape(batch.shape[:2]).mean(axis=1))


def _word_effects(model: Node, schema: Schema, column: Column, x: Floats) -> dict[str, Any]:
    """Of its commonest words, those that alone in a cell give the least and the most."""
    assert column.text
    words = [word for word in column.text.words if word.isalpha()][:_PROBED_WORDS]
    batch = np.tile(x, (len(words), 1, 1))
    batch[:, :, schema.slot_of[column.name]] = -1
    cells = pl.Series(words, dtype=pl.String)
    batch[:, :, schema.text_slots(column)] = column.text.encode(cells)[:, None]
    means = _means(model, batch)
    order, half = np.argsort(means, kind="stable"), _SHOWN_WORDS // 2
    shown = np.union1d(order[:half], order[-half:])
    values = [words[place] for place in shown]
    return {"column": column.name, "kind": "category", "values": values, "mean": means[shown]}


def _text_effects(model: Node, schema: Schema, column: Column, x: Floats) -> dict[str, Any]:
    """Those of its words, or of one of its figures if they are larger."""
    shapes, shown = [_word_effects(model, schema, column, x[:_PROBED_ROWS])], x[:_PROBED_ROWS]
    for slot in (own for own in schema.text_slots(column) if own < len(schema.slots.numbers)):
        if np.isnan(x[:, slot]).all():
            continue
        figure = Column(schema.slots.numbers[slot], "number")
        places, values = _probes(figure, x[:, slot], 20)
        batch = np.tile(shown, (len(places), 1, 1))
        batch[:, :, slot] = places[:, None]
        means = _means(model, batch)
        shapes.append({"column": figure.name, "kind": "number", "values": values, "mean": means})
    return max(shapes, key=lambda shape: np.ptp(shape["mean"]) if len(shape["mean"]) else 0)


def effects(model: Node, schema: Schema, data: Dataset, names: list[str]) -> list[dict[str, Any]]:
    """The mean prediction over some rows as one column is varied (partial dependence)."""
    x, slots, found = data.without_copies.rows.x[:_PROBED_ROWS], schema.slots_of, []
    for name in names[:_SHOWN_EFFECTS]:
        column = schema.owners[slots[name][0]]
        if column.text:
            shape = _text_effects(model, schema, column, data.sample.x)
            found += [shape] * (len(set(shape["mean"])) > 1)
            continue
        places, shown = _probes(column, data.sample.x[:, slots[name][0]], 20)
        if len(places) > 1:
            batch = np.tile(x, (len(places), 1, 1))
            batch[:, :, slots[name][0]] = places[:, None]
            if len(column.recurring):
                batch[:, :, slots[name][-1]] = -1
            means = _means(model, batch)
            found.append(
                {"column": name, "kind": column.kind, "values": shown, "mean": means.tolist()}
            )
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
