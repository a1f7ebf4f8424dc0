"""Everything that a fit leaves behind, and what it does with new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldfit.auto.dataset import Dataset
from foldfit.auto.families.filling import Filling
from foldfit.auto.families.members import Blend
from foldfit.auto.schema import Schema
from foldfit.blocks.rows import Floats, Mask
from foldfit.errors import InputError, listing
from foldfit.selection.conformal import Intervals

_FEWEST_REFUSED_ROWS = 10


@dataclass(frozen=True)
class Predictor:
    schema: Schema
    blend: Blend
    guarded: bool  # the automatic search's model; one asked for by name is left as it is

    def predict(self, x: Floats) -> Floats:
        """A row that is not flagged as extrapolated stays within reach of the targets seen."""
        predictions, blend = self.blend.predict(x), self.blend
        reach = (blend.high - blend.low) / 2
        wild = ~((predictions >= blend.low - reach) & (predictions <= blend.high + reach))
        if wild.any():
            tame = np.clip(np.nan_to_num(predictions[wild]), blend.low - reach, blend.high + reach)
            free = self.schema.extrapolated(x[wild]).any(axis=1) | (not self.guarded)
            predictions[wild] = np.where(
                free & np.isfinite(predictions[wild]), predictions[wild], tame
            )
        return predictions


@dataclass(frozen=True)
class Clues:
    """What tells how noisy a row is: its prediction, and the numbers that matter most."""

    slots: list[int]
    fills: list[float]

    @staticmethod
    def choose(schema: Schema, data: Dataset, by_importance: list[str], count: int) -> "Clues":
        ranked, slots = (schema.slot_of[name] for name in by_importance), schema.slots
        chosen = [s for s in ranked if s < len(slots.numbers) and s != slots.trend][:count]
        return Clues(chosen, Filling.learn(data).means[chosen].tolist())

    def of(self, x: Floats, predictions: Floats) -> Floats:
        numbers = x[:, self.slots]
        return np.column_stack([predictions, np.where(np.isnan(numbers), self.fills, numbers)])


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    clues: Clues
    intervals: Intervals
    summary: dict[str, Any]
    pictures: dict[str, Any]  # what the report draws

    @property
    def schema(self) -> Schema:
        return self.predictor.schema

    def interval(self, x: Floats, predictions: Floats, level: float) -> tuple[Floats, Floats]:
        half = self.intervals.half_widths(self.clues.of(x, predictions), level)
        return predictions - half, predictions + half


@dataclass(frozen=True)
class Tested:
    """Rows with predictions from a model that had not seen them."""

    data: Dataset
    predictions: Floats
    method: str


class Surprises:
    """Counts, over any number of batches, how new rows differ from the training rows."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.rows, self.flagged = schema, 0, 0
        self.blank, self.outside, self.unseen = np.zeros((3, len(schema.columns)), np.intp)
        self.examples: dict[str, list[str]] = {}
        self.matches: dict[str, tuple[str, str]] = {}

    def add(self, typed: pl.DataFrame, x: Floats) -> Mask:
        """Returns which rows are extrapolated."""
        schema, flags = self.schema, self.schema.extrapolated(x)
        self.rows += len(x)
        self.outside += flags.sum(axis=0)
        for place, column in enumerate(schema.columns):
            cells, values = typed[column.name], x[:, schema.slot_of[column.name]]
            self.blank[place] += np.isnan(values).sum() + cells.null_count() * (
                column.kind == "category"
            )
            if column.levels and (matches := column.doubtful_matches(cells)):
                self.matches.setdefault(column.name, matches[0])
            if column.kind == "category" and (values < 0).any():
                unseen = cells.filter(values < 0).drop_nulls()
                self.unseen[place] += len(unseen)
                self.examples[column.name] = (
                    self.examples.get(column.name)
                    or unseen.unique(maintain_order=True).head(3).to_list()
                )
        flagged = np.asarray(flags.any(axis=1))
        self.flagged += int(flagged.sum())
        return flagged

    def conclude(self, source: str) -> list[str]:
        """The warnings. Many rows without a column that training always had are refused."""
        warnings = [
            f"Column {name!r} has {listing([cell])}, taken for the level {listing([level])}."
            for name, (cell, level) in self.matches.items()
        ]
        for place, column in enumerate(self.schema.columns):
            blank, unseen = self.blank[place], self.unseen[place]
            if blank == self.rows >= _FEWEST_REFUSED_ROWS and not column.blank_share:
                raise InputError(
                    f"Column {column.name!r} of {source} is blank in every row, or holds no "
                    f"{column.kind}, and the model needs it. Fill it in, or fit again without it."
                )
            if blank and not column.blank_share:
                warnings.append(
                    f"Column {column.name!r} is blank in {blank:,} rows, but never was in "
                    "training. A typical value stands in."
                )
            elif blank == self.rows and column.blank_share**self.rows < 1e-3:
                warnings.append(
                    f"Column {column.name!r} is blank in every row, as few were in training."
                )
            if unseen:
                warnings.append(
                    f"Column {column.name!r} has levels unseen in training in {unseen:,} of "
                    f"{self.rows:,} rows, such as {listing(self.examples[column.name])}. They "
                    "count as an average level: check the spelling."
                )
        if self.flagged:
            names = (
                c.name for c, count in zip(self.schema.columns, self.outside, strict=True) if count
            )
            warnings.append(
                f"{self.flagged:,} of {self.rows:,} rows are extrapolated: they lie well outside "
                f"the training range of {listing(names)}. Check the units, and trust them less."
            )
        return warnings
