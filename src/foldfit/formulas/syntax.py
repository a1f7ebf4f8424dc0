"""A formula's text as data.

formulaic splits the text and expands its operators into terms. What stands inside a call is read
by Python's grammar into a tree of the few things below, and is never evaluated.
"""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from foldfit.errors import InputError

_LONGEST, _LONGEST_CALL = 50_000, 2_000  # characters
_MOST_PRODUCTS = 100_000  # that expanding the operators may form
_DEEPEST = 100  # of the arithmetic in a call
_WORD = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')|`(?P<quoted>[^`]*)`"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[^\W\d][\w.]*)"
)
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_CONSTANTS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_SYNONYMS = {
    "factor": "C",
    "as.factor": "C",
    "relevel": "C",
    "ln": "log",
    "power": "^",
    "minimum": "pmin",
    "maximum": "pmax",
    "arcsinh": "asinh",
    "arcsin": "asin",
    "qlogis": "logit",
    "contr.treatment": "Treatment",
}


@dataclass(frozen=True)
class Name:
    column: str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


Expression = Name | Call | float | str | bool | tuple[Any, ...]


def columns_of(expression: Expression) -> Iterator[str]:
    if isinstance(expression, Name):
        yield expression.column
    for argument in expression.arguments if isinstance(expression, Call) else ():
        yield from columns_of(argument)


def is_call(expression: Expression, function: str) -> bool:
    return isinstance(expression, Call) and expression.function == function


def unknown_coding(text: str) -> InputError:
    return InputError(
        f"{text} cannot be read. Levels are only ever compared with one reference, as in "
        "C(g, ref='b') or C(g, Treatment('b')): there are no sum, Helmert or polynomial contrasts."
    )


@dataclass(frozen=True)
class Factor:
    expression: Expression
    text: str = field(compare=False)  # as it was typed

    @property
    def labelled(self) -> str | None:
        """The column of C(column, ...)."""
        match self.expression:
            case Call("C", (Name(column), *_)):
                return str(column)
        return None


@dataclass(frozen=True)
class Specification:
    target: Factor
    terms: list[tuple[Factor, ...]]  # by rising number of factors
    intercept: bool
    offsets: list[Factor]
    absorbed: list[str]

    @property
    def target_column(self) -> str:
        return next(columns_of(self.target.expression))

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> list[str]:
        """Those that a prediction needs."""
        factors = (*self.factors, *self.offsets)
        names = [name for factor in factors for name in columns_of(factor.expression)]
        beside = [*columns_of(self.target.expression)][1:]
        return list(dict.fromkeys([*names, *beside, *self.absorbed]))


class _CallReader:
    """Names are set aside first, so that `yield` or `Sepal.Length` can be a column."""

    def __init__(self, text: str, find: Callable[[str], str]) -> None:
        self.text, self.find, self.words = text, find, dict[str, re.Match[str]]()

    def _set_aside(self, word: re.Match[str]) -> str:
        self.words[key := f"_{len(self.words)}"] = word
        return f" {key} "

    def _refusal(self) -> InputError:
        return InputError(
            f"The formula cannot hold {self.text[:80]!r}: only columns, numbers, arithmetic and "
            "known functions. Put `backticks` around a name that has spaces or signs."
        )

    def read(self) -> Expression:
        if len(self.text) > _LONGEST_CALL:
            raise InputError(f"A call in a formula has at most {_LONGEST_CALL:,} characters.")
        code = _WORD.sub(self._set_aside, self.text).replace("^", "**")
        code = re.sub(r"\|\|?", " or ", re.sub("&&?", " and ", code))  # which bind last, as in R
        try:
            tree = ast.parse(" ".join(code.split()), mode="eval")
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            raise self._refusal() from None
        return self._expression(tree.body, 0)

    def _name(self, key: str | None) -> str:
        if key not in self.words or not (name := self.words[key or ""]["name"]):
            raise self._refusal()
        return re.sub(r"^(np|numpy|math)\.", "", name)

    def _word(self, word: re.Match[str]) -> Expression:
        if word["text"] or word["number"]:
            return word["text"][1:-1] if word["text"] else float(word["number"])
        if word["name"] in _CONSTANTS:
            return _CONSTANTS[word["name"]]
        if word["name"] in ("np.pi", "math.pi"):
            return Call("pi", ())
        try:
            return Name(self.find(word["name"] or word["quoted"]))
        except InputError:
            if word["name"] == "pi":
                return Call("pi", ())
            if word["name"] in ("T", "F"):
                return word["name"] == "T"
            raise

    def _call(self, name: str, arguments: tuple[Any, ...], keywords: Any) -> Expression:
        plain = len(arguments) == 1 and not keywords
        if name == "c" and not keywords:
            return arguments
        if name == "Q" and plain and isinstance(arguments[0], str):
            return Name(self.find(arguments[0]))
        if name == "C" and arguments and is_call(arguments[0], "C"):  # relevel(factor(g), ...)
            arguments = (*arguments[0].arguments, *arguments[1:])
        return arguments[0] if name == "I" and plain else Call(name, arguments, keywords)

    def _expression(self, tree: ast.expr, depth: int) -> Expression:
        def each(*trees: ast.expr) -> tuple[Any, ...]:
            return tuple(self._expression(own, depth + 1) for own in trees)

        match tree if depth < _DEEPEST else None:
            case ast.Name(key) if key in self.words:
                return self._word(self.words[key])
            case ast.List(items) | ast.Tuple(items):
                return each(*items)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                (value,), factor = each(operand), -1.0 if isinstance(sign, ast.USub) else 1.0
                return factor * value if isinstance(value, float) else Call("*", (factor, value))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return Call(_OPERATORS[type(operator)], each(left, right))
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
                return Call(_OPERATORS[type(comparison)], each(left, right))
            case ast.BoolOp(joint, operands) if depth + len(operands) < _DEEPEST:
                combine = "pmin" if isinstance(joint, ast.And) else "pmax"
                truths = (Call("!=", (own, 0.0)) for own in each(*operands))
                return Call(">", (reduce(lambda *pair: Call(combine, pair), truths), 0.0))
            case ast.Call(ast.Name(key), arguments, keywords):
                name = _SYNONYMS.get(self._name(key), self._name(key))
                first = each(*arguments[:1])
                try:
                    named = tuple((self._name(own.arg), *each(own.value)) for own in keywords)
                    return self._call(name, first + each(*arguments[1:]), named)
                except InputError:  # what follows the column of C(g, Sum) is no column
                    if name == "C":
                        raise unknown_coding(self.text) from None
                    raise
        raise self._refusal()


def _products(tree: Any, available: int) -> int:
    """At most how many terms formulaic forms on its way, since a few signs can ask for billions."""
    if not hasattr(tree, "operator"):
        return 1
    sizes, sign = [_products(own, available) for own in tree.args], tree.operator.symbol
    if sign in ("^", "**"):
        power = str(tree.args[1])
        if not (power.isdecimal() and int(power) > 0):
            raise InputError(
                "After ^ comes a whole number. For a power, write I(x^2). For a fixed effect of "
                "each combination, add a column that names it."
            )
        if not hasattr(tree.args[0], "operator"):
            raise InputError("Outside I(), ^ crosses terms and is no power. Write I(x^2).")
        size = max(sizes[0], 2) ** min(int(power), 64)
    elif sign in ("*", ":"):
        size = sizes[0] * sizes[1] + sum(sizes) * (sign == "*")
    else:
        size = sum(sizes) if sizes else available
    if size > _MOST_PRODUCTS:
        raise InputError(f"The formula expands to over {_MOST_PRODUCTS:,} products. Shorten it.")
    return int(size)


class _Reader:
    """Each factor goes to formulaic under a plain label, so that it has no code to look at."""

    def __init__(self, find: Callable[[str], str]) -> None:
        self.find, self.labels = find, dict[Factor, str]()

    def label(self, factor: Factor) -> str:
        return self.labels.setdefault(factor, f"f{len(self.labels)}")

    def column(self, name: str) -> str:
        return self.label(Factor(Name(name), name))

    def word(self, token: Any) -> str:
        text, kind = token.token, token.kind.value
        if kind == "name":
            return self.column(self.find(text))
        if kind == "python":
            return self.label(Factor(_CallReader(text, self.find).read(), " ".join(text.split())))
        if kind == "value" and text[0] in "'\"":
            return self.column(self.find(text[1:-1]))
        return "%in%" if text == "in" else str(text)

    def sides(self, text: str, available: Sequence[str]) -> list[list[tuple[Factor, ...]]]:
        """The target's terms, then those of each part. The intercept has no factors."""
        try:
            words = [self.word(token) for token in tokenize(text)]
            if words.count("~") != 1 or "~" in (words[0], words[-1]):
                words = re.sub(r"([~|])", r" \1 ", " ".join(words)).split()  # as in y ~ -1 + x
            if words.count("~") != 1 or "~" in (words[0], words[-1]):
                raise InputError(
                    f"A formula has the target, one ~ and then the terms, as in 'y ~ a + b', not "
                    f"{text[:80]!r}."
                )
            labelled, parser = " ".join(words), DefaultFormulaParser()
            context = {"__formulaic_variables_available__": [*map(self.column, available)]}
            _products(parser.get_ast(labelled, context=context), len(available))
            parsed = parser.get_terms(labelled, context=context)
        except (FormulaicError, RecursionError) as error:
            reason = re.sub(r"\bf\d+\b", self._text_of, str(error).partition("\n")[0])
            raise InputError(f"The formula {text[:80]!r} cannot be read: {reason}") from None
        parts = [parsed.lhs, *(parsed.rhs if isinstance(parsed.rhs, tuple) else [parsed.rhs])]
        if isinstance(parsed.lhs, tuple):
            raise InputError("Fixed effects follow the terms, as in 'y ~ x | firm'.")
        factors = {label: factor for factor, label in self.labels.items()}
        terms = [[[own.expr for own in term.factors] for term in part] for part in parts]
        if numbers := {own for part in terms for term in part for own in term} - {*factors, "1"}:
            raise InputError(f"Arithmetic goes inside I(), as in I({min(numbers)} * x).")
        return [[tuple(factors[f] for f in term if f != "1") for term in part] for part in terms]

    def _text_of(self, label: re.Match[str]) -> str:
        return next((own.text for own, name in self.labels.items() if name == label[0]), label[0])


def _absorbed(term: tuple[Factor, ...]) -> str:
    plain = term[0].expression
    name = plain.column if isinstance(plain, Name) else term[0].labelled
    if len(term) > 1 or name is None:
        raise InputError(
            f"After | come plain columns, not {':'.join(own.text for own in term)!r}. For an "
            "effect of each combination, add a column that names it."
        )
    return name


def parse(
    text: str, find: Callable[[str], str] = str, available: Sequence[str] = ()
) -> Specification:
    """`find` gives a column's name as the table spells it. `.` stands for those `available` that
    are neither in the target nor absorbed."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise InputError(f"A formula is text such as 'y ~ a + b', of at most {_LONGEST:,} letters.")
    reader = _Reader(find)
    targets, terms, *others = reader.sides(text, available)
    if len(targets) != 1 or len(targets[0]) != 1 or not [*columns_of(targets[0][0].expression)]:
        raise InputError("A formula has one target, such as y, log(y) or I(y / n).")
    if len(others) > 1:
        raise InputError("A formula has at most one |, as in 'y ~ x | firm + year'.")
    target = targets[0][0]
    absorbed = list(dict.fromkeys(_absorbed(term) for part in others for term in part if term))
    if (taken := {*columns_of(target.expression), *absorbed}) & {*available}:
        return parse(text, find, [name for name in available if name not in taken])
    offsets = [term for term in terms if any(is_call(own.expression, "offset") for own in term)]
    if any(len(term) > 1 for term in offsets):
        raise InputError("An offset is added as it is, and cannot be part of an interaction.")
    found = Specification(
        target,
        sorted((term for term in terms if term and term not in offsets), key=len),
        () in terms or bool(absorbed),
        [term[0] for term in offsets],
        absorbed,
    )
    if found.target_column in found.columns:
        raise InputError(
            f"The target {found.target_column!r} can stand only once in a formula, so that "
            "predictions can be turned back into its units."
        )
    return found
