"""The functions of a formula that learn from the rows: scalings, polynomials and splines.

They give the columns that R's functions of these names give. A function's parameters after the
first are those that a formula may pass.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from foldfit.bases import PlainTerms, Polynomial
from foldfit.bases.spline import SplineTerms
from foldfit.blocks.rows import Floats, Rows
from foldfit.errors import InputError, check_count, suggestion
from foldfit.formulas.syntax import Call
from foldfit.formulas.table import Parts
from foldfit.graph.building import added
from foldfit.graph.nodes import Affine, Basis, Join, Node, Sum
from foldfit.graph.terms import Operation
from foldfit.linear.summary import Summary, merge_all, summarise

_MOST_DEGREE, _MOST_KNOTS = 30, 1000
_SECOND_DIFFERENCE = 2.0, -5.0, 4.0, -1.0  # at the first of four even points; exact for cubics
_MOST_SORTED = 5_000_000  # rows of a stream, beyond which its sample places the knots


def _summary(node: Node, rows: Rows) -> Summary:
    return summarise(Rows(node.transform(rows.x), rows.y), PlainTerms(node.width), factored=True)


def _values(node: Node, rows: Rows) -> Floats:
    return node.predict(rows.x)


def _ends(node: Node, rows: Rows) -> list[float]:
    values = node.predict(rows.x)
    return [values.min(), values.max()]


@dataclass(frozen=True)
class Values:
    """An expression over the rows, which count alike whatever their weights. Each question of it
    takes a pass."""

    node: Node
    blocks: Parts

    def summary(self, of: Node) -> Summary:
        return merge_all(self.blocks.map(partial(_summary, of)))

    def ends(self) -> Floats:
        found = np.array([*self.blocks.map(partial(_ends, self.node))])
        if found.min() == found.max():
            raise InputError("its values are all the same.")
        return np.array([found.min(), found.max()])

    def quantiles(self, count: int, ends: Floats) -> Floats:
        if self.blocks.whole is None and self.blocks.count > _MOST_SORTED:
            values = _values(self.node, self.blocks.sample.rows)
        else:
            values = np.concatenate([*self.blocks.map(partial(_values, self.node))])
        inside = values[(values >= ends[0]) & (values <= ends[1])]
        return np.quantile(inside if len(inside) else ends, np.linspace(0, 1, count + 2)[1:-1])


def _whole(name: str, value: Any, least: int, most: int) -> int:
    count = check_count(
        name, int(value) if isinstance(value, float) and value % 1 == 0 else value, least
    )
    if count > most:
        raise InputError(f"{name} is at most {most:,}.")
    return count


def _numbers(name: str, value: Any) -> Floats:
    values = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(own, float) and np.isfinite(own) for own in values):
        raise InputError(f"{name} must be numbers, as in [10, 20] or c(10, 20).")
    return np.array(values, np.float64)


def scale(x: Values, center: Any = True, scale: Any = True, ddof: Any = 1.0) -> Node:
    if not (isinstance(center, bool) and isinstance(scale, bool) and ddof in (0, 1)):
        raise InputError("center and scale are TRUE or FALSE. For others, write I((x - 3) / 2).")
    summary = x.summary(x.node)
    squares = summary.squares[0] + (not center) * summary.rows * summary.mean[0] ** 2
    spread = np.sqrt(squares / (summary.rows - ddof)) if scale and squares else 1.0
    return Affine([x.node], np.array([[1 / spread]]), summary.mean[:1] * center)


def center(x: Values) -> Node:
    return scale(x, scale=False)


def standardize(x: Values, ddof: Any = 0.0) -> Node:
    return scale(x, ddof=ddof)


def unscaled(scaling: Node, node: Node) -> Node:
    assert isinstance(scaling, Affine)
    assert scaling.origin is not None
    return Sum([node], [float(1 / scaling.weights[0, 0])], float(scaling.origin[0]))


def poly(x: Values, degree: Any = 1.0, raw: Any = False) -> Node:
    """Orthonormal over the rows: Legendre's polynomials, times the inverse of their QR factor."""
    degree = _whole("degree", degree, 1, _MOST_DEGREE)
    if raw:
        return Join([Operation([x.node, added(constant=n + 1)], "^") for n in range(degree)])
    legendre = Basis([x.node], Polynomial(degree).learn(x.ends()[:, None]))
    summary = x.summary(legendre)
    upper = np.linalg.qr(summary.matrix[:, :degree], mode="r")
    diagonal = np.diagonal(upper)
    if len(diagonal) < degree or np.abs(diagonal).min() < 1e-11 * np.sqrt(summary.rows):
        raise InputError("the degree must be less than the number of different values.")
    weights = np.linalg.inv(upper * np.sign(diagonal)[:, None])
    return Affine([legendre], weights, summary.mean[:degree])


def _knots(x: Values, df: Any, knots: Any, others: int, bounds: tuple[Any, Any, Any]) -> Floats:
    """With the two ends. `others` of the `df` columns need no inner knot."""
    ends, (both, low, high) = x.ends(), bounds
    for place, end in enumerate((low, high) if both is None else _numbers("Boundary.knots", both)):
        ends[min(place, 1)] = ends[min(place, 1)] if end is None else _numbers("A bound", end)[0]
    if knots is not None:
        inner = np.sort(_numbers("knots", knots))
    elif df is not None:
        inner = x.quantiles(_whole("df", df, others, _MOST_KNOTS) - others, ends)
        inner = np.unique(inner[(inner > ends[0]) & (inner < ends[1])])
    else:
        inner = np.empty(0)
    if (np.diff(every := np.concatenate([ends[:1], inner, ends[1:]])) <= 0).any():
        raise InputError(
            f"the knots must differ, and lie strictly between {ends[0]:g} and {ends[1]:g}."
        )
    return every


def bs(
    x: Values,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3.0,
    intercept: Any = False,
    boundary_knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Node:
    degree = _whole("degree", degree, 1, _MOST_DEGREE)
    every = _knots(
        x, df, knots, degree + bool(intercept), (boundary_knots, lower_bound, upper_bound)
    )
    return Basis([x.node], SplineTerms([every], [degree], bool(intercept)))


def ns(
    x: Values,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    boundary_knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Node:
    """The combinations of cubic B-splines that do not bend at the ends."""
    every = _knots(x, df, knots, 1 + bool(intercept), (boundary_knots, lower_bound, upper_bound))
    splines = SplineTerms([every], [3], bool(intercept))
    pieces = (np.linspace(end, inner, 4)[:, None] for end, inner in (every[:2], every[:-3:-1]))
    bends = np.array([_SECOND_DIFFERENCE @ splines.expand(own) for own in pieces])
    straight = np.linalg.qr(bends.T, mode="complete")[0][:, 2:].copy()
    return Affine([Basis([x.node], splines)], straight)


def cr(
    x: Values,
    df: Any = None,
    knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
    constraints: Any = None,
) -> Node:
    """patsy's name for a natural spline. Its `df` counts the constant, unless it is centred."""
    if df is not None and constraints is None:
        df = float(_whole("df", df, 2, _MOST_KNOTS) - 1)
    return ns(x, df, knots, lower_bound=lower_bound, upper_bound=upper_bound)


SCALINGS: dict[str, Callable[..., Node]] = {
    own.__name__: own for own in (scale, center, standardize)
}
CURVES: dict[str, Callable[..., Node]] = {own.__name__: own for own in (poly, bs, ns, cr)}


def learned(function: Callable[..., Node], call: Call, x: Values, text: str) -> Node:
    names = [*inspect.signature(function).parameters][1:]
    given = dict(zip(names, call.arguments[1:], strict=False))
    try:
        if len(call.arguments) > 1 + len(names):
            raise InputError("there are too many arguments.")
        for written, value in call.keywords:
            name = written.lower().replace(".", "_").removeprefix("include_")
            if name not in names:
                raise InputError(f"there is no setting {written!r}. {suggestion(name, names)}")
            given[name] = value
        return function(x, **given)
    except InputError as error:
        raise InputError(f"In {text}, {error}") from None
