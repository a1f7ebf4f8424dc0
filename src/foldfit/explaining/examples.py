"""Three explained rows for a report. They are made up, since a report is handed on."""

from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.encoding.levels import BLANK_LEVEL
from foldfit.encoding.schema import Column, Schema, as_dates
from foldfit.explaining.background import background_of
from foldfit.explaining.shapley import Shapley, table_columns
from foldfit.graph.fitted import Fitted

_QUANTILES = 0.1, 0.5, 0.9  # of the background's predictions
_SHOWN_WORDS = 6
_ROUNDS, _MOST_WORK = 4, 100_000  # so that neighbours in hundreds of columns do not delay a report


def _rounded(column: Column, value: float) -> float:
    """As a person would give it: to a thousandth of the range or so, and whole if its ends are."""
    if not np.isfinite(value) or column.high == column.low:
        return value
    digits = 2 - int(np.floor(np.log10(column.high - column.low)))
    digits = max(digits, 1 - int(np.floor(np.log10(abs(value) or 1))))
    whole = column.low % 1 == column.high % 1 == 0 and column.high - column.low > 1
    return round(value, min(digits, 0) if whole else digits)


def _cell(schema: Schema, column: Column, row: Floats) -> str:
    value = row[schema.slot_of[column.name]]
    if column.text:
        codes = row[schema.text_slots(column)[len(column.text.figures) :]]
        words = dict.fromkeys(column.text.words[int(code)] for code in codes if code >= 0)
        return " ".join([*words][:_SHOWN_WORDS]) + " …" * (len(words) > _SHOWN_WORDS)
    if column.kind == "category":
        return (column.levels[int(value)] or BLANK_LEVEL) if value >= 0 else "(average)"
    if np.isnan(value):
        return BLANK_LEVEL
    if column.kind == "date":
        minute = as_dates(np.array(value + 1 / 2880)).astype("datetime64[m]")
        return str(minute).replace("T", " ").removesuffix(" 00:00")
    return f"{value:,.12g}" if abs(value) >= 10_000 and not column.labelled else f"{value:.12g}"


def examples(fitted: Fitted) -> list[dict[str, Any]]:
    """Of a low, a middle and a high prediction: `baseline`, `prediction`, and by column its
    `cells` and `contributions`."""
    schema, model, background = fitted.schema, fitted.prediction, background_of(fitted)
    if not (len(background) and schema.columns):
        return []
    x = background.copy()
    for column in schema.columns:
        if column.kind == "number" and not len(column.recurring):
            slot = schema.slot_of[column.name]
            x[:, slot] = [_rounded(column, value) for value in x[:, slot].tolist()]
    predictions = model.predict(x)
    ranked = np.argsort(predictions)[: np.isfinite(predictions).sum()]
    if not len(ranked) or predictions[ranked[0]] == predictions[ranked[-1]]:
        return []
    shown = ranked[np.unique((np.array(_QUANTILES) * len(ranked)).astype(np.intp))]
    columns = table_columns(schema)
    shapley = Shapley(model, [*columns.values()], background)
    if shapley.work > _MOST_WORK:
        return []
    found = shapley.values(x[shown], predictions[shown], _ROUNDS)
    return [
        {
            "baseline": shapley.baseline,
            "prediction": float(predictions[row]),
            "cells": {
                n: _cell(schema, schema.owners[own[0]], x[row]) for n, own in columns.items()
            },
            "contributions": dict(zip(columns, values.tolist(), strict=True)),
        }
        for row, values in zip(shown, found, strict=True)
    ]
