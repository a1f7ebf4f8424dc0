"""What a written formula keeps beside its prediction, and its classical intervals."""

from dataclasses import dataclass

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import InputError, check_level, warn
from foldfit.graph.nodes import Node

_ROUNDING = 1e-12  # of a value near 0 that is turned back and forth


@dataclass(frozen=True)
class Uncertainty:
    """Under the classical assumptions, on the scale that was fitted."""

    variance: Node  # of a row's fitted value, over `dispersion`; times its weight, its leverage
    dispersion: float  # the variance of a row of weight 1
    freedom: int  # of the residuals
    parameters: int
    exact: bool  # whether `variance` is, which takes few enough levels of several fixed effects

    def half_widths(self, x: Floats, level: float, weights: Floats | float) -> Floats:
        """Of the interval for a new observation of this weight."""
        from scipy.special import stdtrit

        if not self.freedom:
            raise InputError("An interval needs more rows than the formula has coefficients.")
        variance = self.dispersion * (self.variance.predict(x) + 1 / weights)
        return np.asarray(stdtrit(self.freedom, (1 + check_level(level)) / 2) * np.sqrt(variance))


@dataclass(frozen=True)
class Equation:
    """target = linear + error. `target` and `inverse` read the schema's matrix with one more
    column, of values in the user's units and on the fitted scale respectively."""

    target: Node
    linear: Node
    inverse: Node
    uncertainty: Uncertainty | None  # of least squares or a deviance, with no penalty
    span: Node  # every term, and any constant
    offset: Node
    rows: str  # a hash of the targets and weights that were fitted
    columns: dict[str, float]  # a checksum of each predictor in those rows
    weights: Floats | None = None  # of a weighted one-column curve: 2 x points, along the column

    def turned_back(self, x: Floats, values: Floats) -> Floats:
        """From the fitted scale to the user's units."""
        return self.inverse.predict(np.column_stack([x, values]))

    def attainable(self, x: Floats, values: Floats) -> Floats:
        """The nearest that the target can be on the fitted scale, as 0 for a negative root."""
        again = self.target.predict(np.column_stack([x, self.turned_back(x, values)]))
        moved = np.isfinite(again) & ~np.isclose(again, values, atol=_ROUNDING)
        return np.where(moved, again, values)

    def weights_at(self, x: Floats) -> Floats:
        """Between the training rows' weights. A power law, such as 1 / x^2, is followed exactly."""
        if self.weights is None:
            return np.ones(len(x))
        places, logs = self.weights[0], np.log(self.weights[1])
        if places[0] > 0:
            places, x = np.log(places), np.log(np.maximum(x, places[0]))
        return np.asarray(np.exp(np.interp(x, places, logs)))


@dataclass(frozen=True)
class ClassicalIntervals:
    """Student's t times a new row's standard error, turned back into the target's units."""

    equation: Equation
    weight_power: float  # not 0 if the fit had weights, and so a new row's matters

    def around(
        self, x: Floats, predictions: Floats, level: float, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        equation, weights = self.equation, np.full(len(x), np.nan) if weights is None else weights
        assert equation.uncertainty
        if self.weight_power and not (weights > 0).all():
            warn(
                "The model has weights, and some rows have none: their intervals are for weight 1."
            )
        half = equation.uncertainty.half_widths(x, level, np.where(weights > 0, weights, 1.0))
        centre = equation.attainable(x, equation.linear.predict(x))
        ends = [equation.turned_back(x, centre + h) for h in (-half, half)]
        lower, upper = np.minimum(*ends), np.maximum(*ends)
        # Past a pole of the inverse, as that of 1/y has at 0, an end is unbounded.
        above, below = predictions < lower, predictions > upper
        return (
            np.where(above, -np.inf, np.where(below, upper, lower)),
            np.where(below, np.inf, np.where(above, lower, upper)),
        )
