"""The rule for picking a point of a grid."""

from numbers import Real
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats

# For each setting: the sign that makes simpler models sort first, and its least possible value.
_SETTINGS = {
    "degree": (1, 1),
    "knots": (1, 2),
    "alpha": (-1, 0),
    "n_neighbors": (-1, 1),
    "k": (-1, 1),
    "bandwidth": (-1, 0),
    "width": (-1, 0),
}


def _size(value: Any) -> float:
    numbers = np.asarray(value) if isinstance(value, Real | list | tuple | np.ndarray) else None
    return float(numbers.mean()) if numbers is not None and numbers.dtype.kind in "fiu" else 0.0


def simplest_within(candidates: list[dict[str, Any]], errors: Floats, allowed: Any) -> int:
    """The simplest candidate whose error is at most `allowed`; of equals, the earliest."""

    def complexity(number: int) -> list[float]:
        by_name = {name.split("__")[-1]: value for name, value in candidates[number].items()}
        by_name.setdefault("degree", getattr(by_name.get("basis"), "degree", 0))
        return [sign * _size(by_name.get(name)) for name, (sign, _) in _SETTINGS.items()]

    return min(map(int, np.flatnonzero(errors <= allowed)), key=complexity)


def edge_warning(candidates: list[dict[str, Any]], scores: Floats, best: int) -> str | None:
    """Says so if the best value of a setting is the last that was tried in its direction.

    A higher score is better.
    """
    for name, value in candidates[best].items():
        if (known := _SETTINGS.get(name.split("__")[-1])) is None or not isinstance(value, Real):
            continue
        others = {
            number: float(settings[name])
            for number, settings in enumerate(candidates)
            if isinstance(settings.get(name), Real) and settings[name] != value
        }
        if len(set(others.values())) < 2 or float(value) <= known[1]:
            continue
        gains = not np.any(scores[list(others)] >= scores[best] - 1e-9 * abs(scores[best]))
        if gains and not min(others.values()) < float(value) < max(others.values()):
            side = "smaller" if float(value) < min(others.values()) else "larger"
            return (
                f"The best {name}, {float(value):g}, is at the edge of the grid. "
                f"A {side} one may be better: widen the grid."
            )
    return None
