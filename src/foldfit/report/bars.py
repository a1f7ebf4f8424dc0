"""Tables of bars. They are HTML, where a name of any length or script fits whole."""

from typing import Any, NamedTuple

import numpy as np

from foldfit.report import wording

_SHOWN_COLUMNS, _SHOWN_CONTRIBUTIONS = 12, 5
_EXAMPLES = {1: ["typical"], 2: ["low", "high"], 3: ["low", "middle", "high"]}


class Bar(NamedTuple):
    """One line. Its start and length are shares of the width."""

    name: str
    figure: str
    start: float
    length: float
    negative: bool = False
    cell: str = ""  # of the column that it names


def _either_side(value: float, every: list[float]) -> tuple[float, float, bool]:
    """The start, length and side of a bar from zero, on a scale that fits every value."""
    low, high = min(*every, 0.0), max(*every, 0.0)
    width = high - low or 1.0
    return (min(value, 0) - low) / width, abs(value) / width, value < 0


def of_importance(summary: dict[str, Any]) -> dict[str, Any]:
    """Bars for the columns that matter most, and the names of the rest."""
    lines = wording.importances(summary)
    used = [line for line in lines if line[1] != "0"]
    return {
        "bars": [Bar(name, size, 0.0, share) for name, size, share in used[:_SHOWN_COLUMNS]],
        "minor": [name for name, _, _ in used[_SHOWN_COLUMNS:]],
        "idle": [name for name, size, _ in lines if size == "0"],
    }


def of_levels(names: list[str], means: list[float]) -> list[Bar]:
    """The highest first, from the average of them all."""
    figures = wording.figures(means, max(means) - min(means))
    gaps = np.subtract(means, np.mean(means)).tolist()
    order = sorted(range(len(names)), key=lambda place: -means[place])
    return [Bar(names[own], figures[own], *_either_side(gaps[own], gaps)) for own in order]


def _largest(example: dict[str, Any]) -> list[tuple[str, str, float]]:
    """Name, cell and contribution of the few largest, and then of the rest together."""
    used = [(name, example["cells"][name], own) for name, own in example["contributions"].items()]
    used = sorted((line for line in used if line[2]), key=lambda line: -abs(line[2]))
    if len(rest := used[_SHOWN_CONTRIBUTIONS:]) < 2:
        return used
    others = len(example["contributions"]) - _SHOWN_CONTRIBUTIONS
    together = f"{others:,} other columns", "", sum(own for _, _, own in rest)
    return [*used[:_SHOWN_CONTRIBUTIONS], together]


def of_examples(examples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """From the baseline to each prediction. They share a scale, so that they can be compared."""
    lines = [_largest(example) for example in examples]
    if not (every := [value for own in lines for _, _, value in own]):
        return []
    size, found = max(map(abs, every)), []
    for height, example, own in zip(_EXAMPLES[len(lines)], examples, lines, strict=True):
        baseline, prediction = wording.figures([example["baseline"], example["prediction"]], size)
        figures = wording.figures([value for _, _, value in own], size, "+")
        bars = [
            Bar(name, figure, *_either_side(value, every), cell)
            for (name, cell, value), figure in zip(own, figures, strict=True)
        ]
        found.append(
            {"height": height, "baseline": baseline, "bars": bars, "prediction": prediction}
        )
    return found
