"""Calibration: reading x back from new values of a one-column curve's target.

The interval holds every x at which the readings' mean lies within the prediction interval for such
a mean (Fieller's, for a line). It is as wide as the curve is flat, and need not be symmetric.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import InputError, check_amount, check_level, warn
from foldfit.formulas.diagnosing import classical
from foldfit.graph.fitted import Fitted
from foldfit.graph.inference import Equation

_POINTS = 1025  # of the range, and of each narrower one in a search
_FURTHEST = 1e6  # ranges beyond the data, at which an interval counts as unbounded

Curve = Callable[[Floats], Floats]


def _readings(given: Any, equation: Equation, response: str) -> Floats:
    try:
        values = np.atleast_1d(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(f"The readings must be one or more numbers, not {str(given)[:60]}.")
    scaled = equation.target.predict(np.column_stack([0 * values, values]))
    if not np.isfinite(scaled).all():
        raise InputError(
            f"{response} is undefined for the reading {values[~np.isfinite(scaled)][0]:g}."
        )
    return scaled


def _monotonic_span(curve: Curve, low: float, high: float, name: str) -> Floats:
    """Points over the data's range, and beyond it for as long as the curve keeps its direction."""
    inside = np.linspace(low, high, _POINTS)
    beyond = (high - low) * np.geomspace(1e-4, _FURTHEST, 500)
    values = curve(inside)
    direction = np.sign(values[-1] - values[0])
    if not (onward := np.diff(values) * direction > 0).all():
        turns = np.flatnonzero(onward != onward[0])
        where = f": it turns or is flat near {name} = {inside[turns[0]]:.4g}" if len(turns) else ""
        raise InputError(
            f"The curve is not monotonic from {low:g} to {high:g}{where}, so a reading may have "
            "several answers. Fit a simpler formula, or only the standards on one side."
        )
    sides = []
    for end, sign in ((low, -1), (high, 1)):
        points = end + sign * np.append(0.0, beyond)
        sides.append(
            points[1:][np.logical_and.accumulate(np.diff(curve(points)) * direction * sign > 0)]
        )
    if low > 0 and not np.isfinite(curve(np.zeros(1))[0]):  # as a logarithm is, towards its end
        last = sides[0][-1] if len(sides[0]) else low
        points = last * np.geomspace(1, 1e-12, 200)
        onward = np.logical_and.accumulate(np.diff(curve(points)) * direction < 0)
        sides[0] = np.append(sides[0], points[1:][onward])
    return np.concatenate([sides[0][::-1], inside, sides[1]])


def _first_zero(function: Curve, points: Floats) -> float | None:
    """Where it first leaves the sign that it has at the first point."""
    for _ in range(6):  # each narrows it a thousandfold
        signs = np.sign(function(points))
        if not len(changes := np.flatnonzero((signs != signs[0]) | (signs == 0))):
            return None
        if not signs[changes[0]]:
            return float(points[changes[0]])
        points = np.linspace(points[changes[0] - 1], points[changes[0]], _POINTS)
    return float(points[0])


def invert(
    fitted: Fitted, readings: Any, level: float, weight: float | None
) -> tuple[float, float, float]:
    (equation, uncertainty), schema = classical(fitted, "invert"), fitted.schema
    response, level = fitted.summary["inference"]["response"], check_level(level)
    if len(schema.owners) != 1 or schema.columns[0].kind != "number":
        raise InputError(
            "invert needs a formula of one column of numbers, such as 'signal ~ dose'."
        )
    if fitted.summary["test"]["loss"] != "squared":
        raise InputError("invert needs least squares. For a curve of ratios, write log(y) ~ x.")
    column, y = schema.columns[0], _readings(readings, equation, response)

    def curve(x: Floats) -> Floats:
        return equation.linear.predict(x[:, None])

    def gap(x: Floats) -> Floats:
        return curve(x) - float(y.mean())

    points = _monotonic_span(curve, column.low, column.high, column.name)
    if (x := _first_zero(gap, points)) is None:
        raise InputError(
            "The curve never reaches that reading while it is monotonic. Dilute the sample, or add "
            "standards nearer to it."
        )
    own = (
        equation.weights_at(np.array([x]))[0] if weight is None else check_amount("weight", weight)
    )

    def excess(at: Floats) -> Floats:
        return np.asarray(
            np.abs(gap(at)) - uncertainty.half_widths(at[:, None], level, own * len(y))
        )

    lower, upper = (
        x if excess(np.array([x]))[0] >= 0 else _first_zero(excess, np.append(x, side))
        for side in (points[points < x][::-1], points[points > x])
    )
    if not column.low <= x <= column.high:
        warn(
            f"{column.name} = {x:.4g} lies outside the standards, {column.low:g} to "
            f"{column.high:g}, so it is extrapolated."
        )
    if lower is None or upper is None:
        warn("The interval is unbounded: the curve is too flat or too uncertain to limit x.")
    return x, -np.inf if lower is None else lower, np.inf if upper is None else upper
