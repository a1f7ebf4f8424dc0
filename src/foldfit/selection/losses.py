"""What a prediction's error costs. A loss knows no family."""

from abc import ABC, abstractmethod

import numpy as np

from foldfit.blocks.rows import Floats


class Loss(ABC):
    is_quadratic = False  # whether its total follows from the summaries of least squares

    @abstractmethod
    def value(self, y: Floats, predictions: Floats) -> Floats:
        """For each row."""

    @abstractmethod
    def best_constant(self, y: Floats, weights: Floats) -> float: ...

    @abstractmethod
    def reweighted(self, y: Floats, predictions: Floats) -> tuple[Floats, Floats]:
        """The weights and the working target whose least squares mimic it near `predictions`."""

    def in_units(self, mean: Floats) -> Floats:
        """A mean loss as people read it."""
        return mean


class Squared(Loss):
    is_quadratic = True

    def value(self, y: Floats, predictions: Floats) -> Floats:
        return np.square(predictions - y)

    def best_constant(self, y: Floats, weights: Floats) -> float:
        return float(np.average(y, weights=weights))

    def reweighted(self, y: Floats, predictions: Floats) -> tuple[Floats, Floats]:
        return np.ones(len(y)), y

    def in_units(self, mean: Floats) -> Floats:
        return np.sqrt(mean)


SQUARED = Squared()
