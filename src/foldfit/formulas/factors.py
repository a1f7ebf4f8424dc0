"""A formula's expressions as nodes of the schema's matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.rows import LARGEST_VALUE, Floats, Rows
from foldfit.encoding.schema import Column, as_dates
from foldfit.errors import InputError, suggestion
from foldfit.formulas import curves
from foldfit.formulas.syntax import Call, Expression, Factor, Name, columns_of, unknown_coding
from foldfit.formulas.table import Extras, Table
from foldfit.graph.building import added
from foldfit.graph.nodes import INPUT, Clip, Join, Lookup, Node
from foldfit.graph.terms import BINARY, UNARY, Columns, Operation
from foldfit.tables import numbers

_POSITIVE = "a logarithm needs a value above 0"
_DOMAINS = {
    "log": _POSITIVE,
    "log2": _POSITIVE,
    "log10": _POSITIVE,
    "log1p": "log1p needs a value above -1",
    "sqrt": "a square root needs a value of at least 0",
    "logit": "a logit needs a value between 0 and 1",
    "/": "it divides by 0",
}
# A function's inverse, and the range of its values, beyond which the nearest end stands in.
_INVERSES: dict[str, tuple[Any, ...]] = {
    "log": ("exp",),
    "log1p": ("expm1",),
    "logit": ("plogis",),
    "asinh": ("sinh",),
    "sinh": ("asinh",),
    "exp": ("log", 0.0),
    "expm1": ("log1p", -1.0),
    "plogis": ("logit", 0.0, 1.0),
    "asin": ("sin", -math.pi / 2, math.pi / 2),
    "sqrt": ("square", 0.0),
    "square": ("sqrt", 0.0),
}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_WHOLE_FACTORS = ["C", "offset", *curves.CURVES]
_FUNCTIONS = ["I", "Q", "factor", *UNARY, "pmin", "pmax", *curves.SCALINGS, *_WHOLE_FACTORS]


def column_at(slot: int) -> Node:
    return Columns([INPUT], np.array([slot]))


def constant(value: float) -> Node:
    return added(constant=value)


class Amounts(NamedTuple):
    """A factor of numbers."""

    node: Node
    names: list[str]


@dataclass(frozen=True)
class Labels:
    """A factor of levels."""

    name: str
    column: str
    slot: int
    levels: list[str]
    reference: int
    shares: Floats  # an unseen level counts as this mixture

    def coded(self, *, contrasts: bool) -> Amounts:
        """An indicator for each level, or for each but the reference."""
        kept = [n for n in range(len(self.levels)) if not (contrasts and n == self.reference)]
        table = np.vstack([np.eye(len(self.levels)), self.shares]).take(kept, axis=1)
        names = [f"{self.name}[{'T.' * contrasts}{self.levels[n]}]" for n in kept]
        return Amounts(Lookup([INPUT], [self.slot], [table]), names)


@dataclass(frozen=True)
class Truths(Labels):
    """A comparison, which R and statsmodels take for a factor of two levels."""

    holds: Node

    def coded(self, *, contrasts: bool) -> Amounts:
        if contrasts:
            return Amounts(self.holds, [f"{self.name}[T.True]"])
        both = Join([Operation([constant(1.0), self.holds], "-"), self.holds])
        return Amounts(both, [f"{self.name}[{level}]" for level in self.levels])


def _check_defined(factors: dict[Node, str], place: int, rows: Rows) -> None:
    for node, text in factors.items():
        wrong = ~(np.abs(node.evaluate(rows.x)[:, 0]) <= LARGEST_VALUE)
        if not wrong.any():
            continue
        row = rows.x[wrong.argmax(), None]
        failed = next(n for n in node.graph[1:] if not abs(n.evaluate(row)[0, 0]) <= LARGEST_VALUE)
        name = getattr(failed, "name", "")
        reason = _DOMAINS.get(name, "its value is not a real number, or is too large")
        if name in _DOMAINS and name in UNARY:
            reason += f", and is given {failed.inputs[0].evaluate(row)[0, 0]:g}"
        raise InputError(
            f"{text} is undefined in data row {int(row[0, place]) + 1:,}: {reason}. Correct or "
            "remove such rows, or change the formula."
        )


class Builder:
    """Makes each expression's node once, so that terms share it."""

    def __init__(self, table: Table) -> None:
        self.table, self.schema, self.extras = table, table.schema, Extras.after(table.schema)
        self._columns = {column.name: column for column in self.schema.columns}
        self._nodes: dict[Expression, Node] = {}
        self._unchecked: dict[Node, str] = {}

    def check_defined(self) -> None:
        """Refuse a row for which an expression so far has no value. It takes a pass."""
        if self._unchecked:
            list(self.table.blocks.map(partial(_check_defined, self._unchecked, self.extras.place)))
        self._unchecked = {}

    def number(self, expression: Expression, text: str) -> Node:
        """`text` names the whole factor, for messages."""
        node = self._number(expression, text)
        if not isinstance(node, Columns):
            self._unchecked[node] = text
        return node

    def _number(self, expression: Expression, text: str) -> Node:
        if expression not in self._nodes:
            self._nodes[expression] = self._made(expression, text)
        return self._nodes[expression]

    def _category(self, expression: Expression) -> Column | None:
        column = self._columns.get(expression.column) if isinstance(expression, Name) else None
        return column if column and column.kind == "category" else None

    def _made(self, expression: Expression, text: str) -> Node:
        match expression:
            case Name(name) if labels := self._category(expression):
                raise InputError(
                    f"{text} needs numbers, but column {name!r} holds labels, such as "
                    f"{labels.levels[-1][:40]!r}. If some mean missing, name them with --missing."
                )
            case Name(name):
                return column_at(self.schema.slot_of.get(name, self.extras.target))
            case float() | bool():
                return constant(float(expression))
            case Call("pi", (), ()):
                return constant(math.pi)
            case Call("==" | "!=" as sign, (left, level), ()) if labels := self._category(left):
                slot = column_at(self.schema.slot_of[labels.name])
                return Operation([slot, constant(_place_of(level, labels.levels, text))], sign)
            case Call("log", (value, base), ()) | Call("log", (value,), (("base", base),)):
                return self._made(Call("/", (Call("log", (value,)), Call("log", (base,)))), text)
            case Call(name, arguments, ()) if (
                len(arguments) == (name in UNARY) + 2 * (name in BINARY) > 0
            ):
                # A comparison would hide that one of its sides is undefined.
                make = self.number if name in _COMPARISONS else self._number
                return Operation([make(own, text) for own in arguments], name)
            case Call(name, (value, *_)) if name in curves.SCALINGS:
                return self._learned(curves.SCALINGS[name], expression, value, text)
            case Call(name) if name in _WHOLE_FACTORS:
                raise InputError(f"In {text}, {name}() must stand alone, and hold a column.")
            case Call(name) if name not in _FUNCTIONS:
                hint = suggestion(name, _FUNCTIONS)
                raise InputError(f"There is no function {name!r} for a formula. {hint}")
        raise InputError(f"{text} has the wrong number or kind of arguments.")

    def _learned(self, learn: Callable[..., Node], call: Any, value: Expression, text: str) -> Node:
        node = self.number(value, text)
        self.check_defined()
        return curves.learned(learn, call, curves.Values(node, self.table.blocks), text)

    def code_slot(self, name: str) -> tuple[int, int]:
        """The matrix column of a column's codes, and its number of levels."""
        column = self._columns[name]
        return self.schema.slots_of[name][-1], len(column.levels or column.recurring)

    def _level_names(self, column: Column) -> list[str]:
        if self.schema.spellings[column.name].kind == "date":
            return [*map(str, np.datetime_as_string(as_dates(column.recurring), "auto"))]
        return column.levels or numbers.spell(pl.Series(column.recurring)).to_list()

    def _labels(self, name: str, column: str, reference: Any, text: str) -> Labels:
        levels, (slot, count) = self._level_names(self._columns[column]), self.code_slot(column)
        if count < 2:
            raise InputError(
                f"{text} has only one level, {levels[0]!r}, in the rows that are used. Remove it "
                "from the formula."
            )
        codes = self.table.blocks.sample.rows.x[:, slot].astype(np.intp)
        first = 0 if reference is None else _place_of(reference, levels, text)
        shares = np.bincount(codes, minlength=count) / len(codes)
        return Labels(name, column, slot, levels, first, shares)

    def factor(self, factor: Factor) -> Amounts | Labels:
        expression, text = factor.expression, factor.text
        if column := factor.labelled:
            return self._labels(f"C({column})", column, _reference(expression, text), text)
        if labels := self._category(expression):
            return self._labels(labels.name, labels.name, None, text)
        match expression:
            case Call("C", (Call(sign) as comparison,), ()) | (Call(sign) as comparison) if (
                sign in _COMPARISONS
            ):
                holds = self.number(comparison, text)
                return Truths(text, text, -1, ["False", "True"], 0, np.empty(0), holds)
            case Call(name, (value, *_)) if name in curves.CURVES:
                node = self._learned(curves.CURVES[name], expression, value, text)
                return Amounts(node, [f"{text}[{n + 1}]" for n in range(node.width)])
        return Amounts(self.number(expression, text), [text])

    def offset(self, factor: Factor) -> Node:
        match factor.expression:
            case Call("offset", (value,), ()):
                return self.number(value, factor.text)
        raise InputError(f"{factor.text} has the wrong number or kind of arguments.")

    def inverse(self, target: Factor, node: Node) -> Node:
        """The target's column, from a node that gives its expression."""
        expression, name = target.expression, self.schema.target.name
        while isinstance(expression, Call):
            function, arguments = expression.function, expression.arguments
            side = next(n for n, own in enumerate(arguments) if name in columns_of(own))
            others = [own for n, own in enumerate(arguments) if n != side]
            others += [value for _, value in expression.keywords]
            if function in curves.SCALINGS:
                node = curves.unscaled(self._nodes[expression], node)
            else:
                known = [self._number(own, target.text) for own in others]
                node = _undone(function, node, known, side, target.text)
            expression = arguments[side]
        return node


def _undone(function: str, node: Node, known: list[Node], side: int, text: str) -> Node:
    """One argument of a function, from its result and any other argument."""
    if function in ("log", "log2", "log10") and (known or function != "log"):
        return Operation([*(known or [constant(float(function[3:]))]), node], "^")
    if function in _INVERSES:
        inverse, *ends = _INVERSES[function]
        return Operation([Clip([node], *ends) if ends else node], inverse)
    if function == "^" and not side:
        return Operation([Clip([node], 0.0), Operation([constant(1.0), *known], "/")], "^")
    if function in ("-", "/") and side:
        return Operation([*known, node], function)
    if function in ("+", "-", "*", "/"):
        return Operation([node, *known], {"+": "-", "-": "+", "*": "/", "/": "*"}[function])
    raise InputError(
        f"The target {text} cannot be turned back into its column's units. Use log, sqrt, exp, "
        "logit, a power or arithmetic, or work it out as a column of its own."
    )


def _reference(call: Any, text: str) -> Any:
    """The level in C(g, "b"), C(g, ref="b") or C(g, Treatment("b")), if there is one."""
    settings = [*call.arguments[1:], *(value for _, value in call.keywords)]
    known = {name for name, _ in call.keywords} <= {"ref", "reference", "base", "contrasts"}
    match settings if known else None:
        case []:
            return None
        case [str() | float() | bool() as level]:
            return level
        case [Call("Treatment", arguments, keywords)]:
            return _reference(Call("C", (None, *arguments), keywords), text)
    raise unknown_coding(text)


def _place_of(level: Any, levels: list[str], text: str) -> int:
    written = pl.Series([level if isinstance(level, str | float | bool) else str(level)])
    place = int(Column("", "category", levels=levels).codes(numbers.spell(written))[0])
    if place < 0:
        name = numbers.spell(written)[0]
        raise InputError(
            f"{text} names no level {name!r} of its column. {suggestion(name, levels)}"
        )
    return place
