"""Fitted candidates. A member is a sum of parts, each fitted to what the earlier ones leave."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import one_blas_thread, spans
from foldfit.linear.cholesky import solve_positive
from foldfit.linear.formula import Formula
from foldfit.linear.spectrum import Equations
from foldfit.linear.summary import Summary

_STRAY_GAP = 100  # a target this many times below all the ordinary ones is a stray
_MOST_STRAYS = 0.005  # as a share of the rows: any more are part of the pattern


class Part(Protocol):
    def predict(self, x: Floats) -> Floats: ...


class Space(Protocol):
    """Places rows so that plain distance between them means something."""

    def place(self, x: Floats) -> Floats: ...


@dataclass(frozen=True)
class Constant:
    value: float

    def predict(self, x: Floats) -> Floats:
        return np.full(len(x), self.value)


@dataclass(frozen=True)
class LeastSquares:
    formula: Formula
    alpha: float | None = None  # unless the terms carry their own penalty
    # The readable coefficients, intercept first, where they mean something to a reader.
    estimates: Floats | None = None
    standard_errors: Floats | None = None

    def predict(self, x: Floats) -> Floats:
        return self.formula.predict(x)[:, 0]


def smooth_fit(summary: Summary, terms: Any) -> LeastSquares:
    """Solve for terms that carry their own penalty: per term, and as a matrix if `prior` is one."""
    equations = Equations(summary, terms, intercept=True)
    gram, cross = np.hsplit(summary.matrix, [summary.terms])
    gram = gram + terms.prior() if hasattr(terms, "prior") else gram
    coefficients = solve_positive(gram, equations.penalty**2, cross)
    return LeastSquares(Formula.through_mean(equations, coefficients * equations.varying[:, None]))


@dataclass(frozen=True)
class Rule:
    """How near rows give a prediction: "average" or "kriging" of `size` of them, or "kernel"."""

    method: str
    size: float  # k, or the bandwidth
    scales: Floats
    noise: float = 0.0

    def on(self, rows: Rows, counts: Floats | None = None) -> Callable[[Floats], Floats]:
        from foldfit.local.knn import Neighbourhood, Voting
        from foldfit.local.kriging import Kriging
        from foldfit.local.points import Points
        from foldfit.local.smoother import Smoother

        if self.method == "kernel":
            smoother = Smoother(rows, self.size / self.scales)
            return lambda queries: smoother.predict(queries)[0, :, 0]
        if self.method == "kriging":
            kriging = Kriging(Points.of(rows, always_merge=True), self.noise)
            return lambda queries: kriging.predict(queries, int(self.size))[:, -1]
        neighbourhood = Neighbourhood(rows, Voting(), (0 * self.scales, self.scales), counts=counts)
        return lambda queries: neighbourhood.predict(queries, [int(self.size)])[0, :, 0]


@dataclass(frozen=True)
class Local:
    space: Space
    rule: Rule
    x: Floats  # the training rows, already placed
    y: Floats
    weights: Floats | None

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.y, self.weights)

    @cached_property
    def _predict(self) -> Callable[[Floats], Floats]:
        return self.rule.on(self.rows)

    def predict(self, x: Floats) -> Floats:
        return self._predict(self.space.place(x))


@dataclass(frozen=True)
class Link:
    """The target is modelled as y^power, or as log y for power 0.

    Undoing that gives something nearer the median, and `factor` lifts it back to the mean.
    """

    power: float = 1.0
    factor: float = 1.0
    ceiling: float | None = None  # before undoing, which would magnify a stray prediction
    # The least ordinary target. Under log it stands in for any stray, even one that only the
    # refit meets, whose logarithm would outweigh all the other rows.
    floor: float = 0.0

    @staticmethod
    def suiting(y: Floats) -> list["Link"]:
        """Those that can transform these targets, but for a few strays."""
        lowest = np.sort(y)[: 1 + int(_MOST_STRAYS * len(y))]
        above_gaps = lowest[1:][lowest[:-1] <= np.maximum(lowest[1:], 0) / _STRAY_GAP]
        floor = float(above_gaps.max(initial=lowest[0]))
        links = [Link(), Link(0.5), Link(0.0, floor=floor)][: 1 + (floor >= 0) + (floor > 0)]
        return [link.covering(y) for link in links]

    def forward(self, y: Floats) -> Floats:
        if self.power == 1:
            return y
        if self.power == 0:
            return np.log(np.where(y > self.floor / _STRAY_GAP, y, self.floor))
        return np.maximum(y, 0) ** self.power

    def back(self, values: Floats) -> Floats:
        if self.power == 1:
            return values
        values = np.minimum(values, self.ceiling if self.ceiling is not None else np.inf)
        undone = np.exp(values) if self.power == 0 else np.maximum(values, 0) ** (1 / self.power)
        return np.asarray(self.factor * undone)

    def covering(self, y: Floats) -> "Link":
        return replace(self, ceiling=float(self.forward(2 * y.max(keepdims=True))[0]))


@dataclass(frozen=True)
class Member:
    name: str
    parts: list[Part]
    link: Link = Link()

    def predict(self, x: Floats) -> Floats:
        return self.link.back(sum((part.predict(x) for part in self.parts), np.zeros(len(x))))

    def left_for_last(self, rows: Rows) -> Rows:
        """The rows with the targets that the last part is fitted to."""
        y = self.link.forward(rows.y)
        return replace(rows, y=y - sum(part.predict(rows.x)[:, None] for part in self.parts[:-1]))

    def with_last(self, part: Part) -> "Member":
        return replace(self, parts=[*self.parts[:-1], part])


@dataclass(frozen=True)
class Blend:
    """One member, or a weighted few. `low` and `high` bound the training targets."""

    members: list[Member]
    weights: list[float]
    low: float
    high: float

    def _of(self, member: Member, x: Floats) -> Floats:
        # One far row would let a polynomial outshout the rest.
        tamed = member.name == "polynomial" and len(self.members) > 1
        return np.clip(member.predict(x), self.low, self.high) if tamed else member.predict(x)

    def predict(self, x: Floats) -> Floats:
        total = np.zeros(len(x))
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for span in spans(len(x), 2**18) if len(x) else []:
                for weight, member in zip(self.weights, self.members, strict=True):
                    total[span] += weight * self._of(member, x[span])
        return total


@dataclass
class Entry:
    """A tuned candidate on the leaderboard."""

    name: str
    settings: dict[str, Any]
    error: float  # cross-validated mean square
    build: Callable[[Dataset], Member]
    predictions: Floats | None = None  # of the validation rows
    curve: dict[str, Any] = field(default_factory=dict)


def curve(parameter: str, values: Any, errors: Any) -> dict[str, Any]:
    """A validation curve, from mean squares."""
    return {
        "parameter": parameter,
        "values": np.asarray(values).tolist(),
        "rmse": np.sqrt(errors).tolist(),
    }
