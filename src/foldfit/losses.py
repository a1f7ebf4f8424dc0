"""What a prediction's error costs. A loss knows no family."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import InputError, suggestion

_HUBER_SPREADS = 1.345  # which keeps 95% of the precision of least squares under normal errors
_MEDIAN_NORMAL_SIZE = 0.6744897501960817
_LARGEST_EXPONENT = 300.0  # whose square still fits in a float


def weighted_quantile(values: Floats, weights: Floats, level: float) -> float:
    """The least value with `level` of the weight at or below it. Where exactly that much is, every
    point up to the next value is as good, and this is half way."""
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    ends = np.searchsorted(below, below[-1] * level * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[np.minimum(ends, len(order) - 1)]].mean())


def robust_spread(residuals: Floats, weights: Floats) -> float:
    """Their standard deviation if they are normal about 0, whatever the worst half of them are."""
    return weighted_quantile(np.abs(residuals), weights, 0.5) / _MEDIAN_NORMAL_SIZE


@dataclass(frozen=True)
class Loss(ABC):
    """A model adds up its terms to a linear predictor, and `inverse_link` makes it a prediction."""

    name: str  # as `--loss` spells it
    is_quadratic = False  # whether its total follows from the summaries of least squares
    log_link = False

    @property
    @abstractmethod
    def degree(self) -> float | None:
        """Multiplying a target and its prediction by c multiplies the loss by c to this power."""

    @abstractmethod
    def value(self, y: Floats, predictions: Floats) -> Floats:
        """For each row."""

    @abstractmethod
    def reweighted(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        """Weights and a working target whose squared error has the loss's slope at `linear`."""

    def newton(self, y: Floats, linear: Floats, caution: float) -> tuple[Floats, Floats]:
        """`reweighted` with the loss's own curvature too, but at least `caution` of that weight."""
        return self.reweighted(y, linear)

    def cost(self, y: Floats, linear: Floats) -> Floats:
        """`value` from the linear predictor, give or take a function of the target alone."""
        return self.value(y, self.inverse_link(linear))

    def best_constant(self, y: Floats, weights: Floats) -> float:
        return float(weights @ y / weights.sum())

    def check(self, y: Floats, target: str) -> None:
        """Refuse values for which the loss is undefined."""
        return

    def scaled_to(self, residuals: Floats, weights: Floats) -> "Loss":
        """With any threshold of its own set by a fit's residuals."""
        return self

    def in_units(self, mean: Any) -> Any:
        """A mean loss as people read it."""
        return np.sqrt(mean) if self.is_quadratic else mean

    def link(self, predictions: Floats) -> Floats:
        return np.log(predictions) if self.log_link else predictions

    def inverse_link(self, linear: Floats) -> Floats:
        if not self.log_link:
            return linear
        return np.exp(np.clip(linear, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def _refuse(self, wrong: Any, y: Floats, target: str, needed: str, remedy: str) -> None:
        if wrong.any():
            raise InputError(
                f"The {self.name} loss needs a target that is {needed}, but {target} has the "
                f"value {y[wrong].flat[0]:g}. Remove such rows, or use {remedy}."
            )


@dataclass(frozen=True)
class Squared(Loss):
    is_quadratic = True
    degree = 2

    def value(self, y: Floats, predictions: Floats) -> Floats:
        return (predictions - y) ** 2  # in place, as NumPy can for a temporary

    def reweighted(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        return np.ones(y.shape), y


@dataclass(frozen=True)
class Pinball(Loss):
    """`factor` times: `level` of an error where the target is higher, and the rest where lower."""

    level: float = 0.5
    factor: float = 1.0
    relative: bool = False  # whether errors count as shares of the target

    @property
    def degree(self) -> float:
        return 0 if self.relative else 1

    def prices(self, y: Floats) -> Floats:
        """Each row's multiple of the plain pinball loss."""
        return self.factor / np.abs(y) if self.relative else np.full(y.shape, self.factor)

    def value(self, y: Floats, predictions: Floats) -> Floats:
        errors = y - predictions
        return np.asarray(errors * (self.level - (errors < 0)) * self.prices(y))

    def reweighted(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        """The parabola that touches it from above (Hunter and Lange, 2000), blunted near 0."""
        sizes = np.abs(y - linear)
        sizes = np.maximum(sizes, 0.01 * float(sizes.mean()) + 1e-300)
        return self.prices(y) / (4 * sizes), y + (2 * self.level - 1) * sizes

    def best_constant(self, y: Floats, weights: Floats) -> float:
        return weighted_quantile(y, weights * self.prices(y), self.level)

    def check(self, y: Floats, target: str) -> None:
        if self.relative:
            self._refuse(y == 0, y, target, "never zero", "the absolute loss")

    def rounded(self, residuals: Floats, weights: Floats, share: float) -> "RoundedPinball":
        """With its corner rounded off over about `share` of these residuals."""
        sizes = np.abs(residuals)
        apart = sizes > 1e-9 * sizes.mean()  # ties would leave it no width
        width = weighted_quantile(sizes[apart], weights[apart], share) if apart.any() else 1e-100
        return RoundedPinball(self.name, self.level, self.factor, self.relative, width)


@dataclass(frozen=True)
class RoundedPinball(Pinball):
    """A parabola within `width` of zero, which gives Newton's method a curvature to go by."""

    width: float = 1.0

    def value(self, y: Floats, predictions: Floats) -> Floats:
        inside = np.maximum(self.width - np.abs(y - predictions), 0.0)
        rounding: Floats = self.prices(y) * inside**2 / (4 * self.width)
        return super().value(y, predictions) + rounding

    def newton(self, y: Floats, linear: Floats, caution: float) -> tuple[Floats, Floats]:
        errors = y - linear
        sizes = np.maximum(np.abs(errors), self.width)
        shares = np.where(sizes > self.width, caution, 1.0)
        steps = (errors + (2 * self.level - 1) * sizes) / shares
        return self.prices(y) * shares / (4 * sizes), linear + steps


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error up to `threshold`, and a straight line beyond it."""

    threshold: float = math.inf
    degree = None

    @property
    def median_size(self) -> float:
        """Of the residuals that would set this threshold."""
        return self.threshold / _HUBER_SPREADS * _MEDIAN_NORMAL_SIZE

    def value(self, y: Floats, predictions: Floats) -> Floats:
        sizes = np.abs(y - predictions)
        inner = np.minimum(sizes, self.threshold)
        return np.asarray(inner * (sizes - inner / 2))

    def reweighted(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        return 0.5 / np.maximum(np.abs(y - linear) / self.threshold, 1.0), y

    def newton(self, y: Floats, linear: Floats, caution: float) -> tuple[Floats, Floats]:
        weights = self.reweighted(y, linear)[0]
        shares = np.where(weights < 0.5, caution, 1.0)
        return weights * shares, linear + (y - linear) / shares

    def best_constant(self, y: Floats, weights: Floats) -> float:
        from scipy.optimize import brentq

        def pull(constant: float) -> float:
            return float(weights @ np.clip(y - constant, -self.threshold, self.threshold))

        return float(brentq(pull, y.min(), y.max(), xtol=1e-300, maxiter=500, disp=False))

    def scaled_to(self, residuals: Floats, weights: Floats) -> "Huber":
        # Where most rows fit exactly, it tends to the absolute loss.
        least = 1e-9 * float(np.average(np.abs(residuals), weights=weights)) + 1e-100
        spread = max(robust_spread(residuals, weights), least)
        return replace(self, threshold=_HUBER_SPREADS * spread)


@dataclass(frozen=True)
class Deviance(Loss):
    """Of a target whose variance grows as its mean to `power`: 1 is Poisson's, and 2 gamma's."""

    power: float = 1.0
    log_link = True

    @property
    def degree(self) -> float:
        return 2 - self.power

    def value(self, y: Floats, predictions: Floats) -> Floats:
        means, power = np.maximum(predictions, math.exp(-_LARGEST_EXPONENT)), self.power
        if power == 1:
            return np.asarray(2 * (y * np.log(np.where(y > 0, y, 1.0) / means) - y + means))
        if power == 2:
            return np.asarray(2 * (y / means - 1 - np.log(y / means)))
        slopes = means ** (1 - power) * (means / (2 - power) - y / (1 - power))
        return np.asarray(2 * (y ** (2 - power) / ((1 - power) * (2 - power)) + slopes))

    def reweighted(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        """Fisher's scoring."""
        means = self.inverse_link(linear)
        return means ** (2 - self.power), linear + (y / means - 1)

    def newton(self, y: Floats, linear: Floats, caution: float) -> tuple[Floats, Floats]:
        if self.power == 1:
            return self.reweighted(y, linear)
        means = self.inverse_link(linear)
        shares = np.maximum(2 - self.power + (self.power - 1) * y / means, caution)
        return means ** (2 - self.power) * shares, linear + (y / means - 1) / shares

    def cost(self, y: Floats, linear: Floats) -> Floats:
        def integral(rate: float) -> Floats:
            # Kept finite, so that a target of 0 cancels it.
            return (
                np.exp(np.minimum(rate * linear, 2 * _LARGEST_EXPONENT)) / rate if rate else linear
            )

        return 2 * (integral(2 - self.power) - y * integral(1 - self.power))

    def check(self, y: Floats, target: str) -> None:
        needed = "above zero" if self.power >= 2 else "never negative"
        self._refuse(y < 0, y, target, needed, "the squared loss")
        if self.power >= 2:
            self._refuse(y == 0, y, target, "above zero", "tweedie:1.5, which allows zeros")


SQUARED = Squared("squared")
_NAMED = {
    own.name: own
    for own in (
        SQUARED,
        Pinball("absolute", factor=2.0),
        Huber("huber"),
        Pinball("percent", factor=200.0, relative=True),
        Deviance("poisson", 1.0),
        Deviance("gamma", 2.0),
    )
}


def parse_loss(given: Any) -> Loss:
    name, colon, number = (part.strip() for part in str(given).lower().partition(":"))
    if name in _NAMED and not colon:
        return _NAMED[name]
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if name == "quantile":
        if not 0 < value < 1:
            raise InputError(
                f"A quantile must lie between 0 and 1, as in quantile:0.9, not {given!r}."
            )
        return Pinball(f"quantile:{value:.15g}", value)
    if name == "tweedie":
        if not 1 <= value <= 3:
            raise InputError(
                f"Tweedie's power must lie between 1 and 3, as in tweedie:1.5, not {given!r}."
            )
        return Deviance(f"tweedie:{value:.15g}", value)
    hint = suggestion(str(given), [*_NAMED, "quantile:Q", "tweedie:P"])
    raise InputError(f"There is no loss {given!r}. {hint}")
