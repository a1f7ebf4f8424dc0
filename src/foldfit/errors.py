"""What foldfit raises and warns with."""

import difflib
import re
import sys
import warnings
from collections.abc import Iterable
from numbers import Integral, Real

# What a message calls a table that has no file name.
FRAME, STANDARD_INPUT = "the data", "standard input"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_ABOUT_A_COLUMN = re.compile(rf"Column ({_QUOTED}) ((?:{_QUOTED}|[^.]|\.\S)++)\.(.*)")
_MOST_FINDINGS, _MOST_NAMES = 3, 40  # in one warning


def _as_sentence(message: str) -> str:
    """A file's name keeps its case even as the first word."""
    unnamed = re.match(f"({FRAME}|{STANDARD_INPUT})[ :]", message)
    return message[0].upper() + message[1:] if unnamed else message


class InputError(ValueError):
    """A fault in the data or the options. The message names the cause and the remedy.

    Examples
    --------
    >>> from foldfit import InputError, KNNRegressor
    >>> try:
    ...     KNNRegressor(n_neighbors=0).fit([[1], [2]], [1, 2])
    ... except InputError as error:
    ...     print(error)
    n_neighbors must be a whole number of at least 1, not 0.
    """

    def __init__(self, message: str) -> None:
        super().__init__(_as_sentence(message))


class FoldfitWarning(UserWarning):
    """A result that was produced but deserves a second look.

    Examples
    --------
    >>> import warnings
    >>> from foldfit import FoldfitWarning, LinearRegressor
    >>> with warnings.catch_warnings(action="error", category=FoldfitWarning):
    ...     LinearRegressor().fit([[1, 2], [2, 4], [3, 6]], [1, 3, 4])
    Traceback (most recent call last):
    foldfit.errors.FoldfitWarning: The columns 'x1', 'x2' are redundant: ...
    """


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep inside foldfit this is."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("foldfit."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(_as_sentence(message), FoldfitWarning, stacklevel=depth)


def _of_several(findings: dict[str, list[str]], advice: str) -> str:
    """`findings` has the quoted names of the columns that each is true of."""

    def some(names: list[str]) -> str:
        rest = len(names) - _MOST_NAMES
        return ", ".join(names[:_MOST_NAMES]) + f" and {rest:,} more" * (rest > 0)

    text = "; ".join(
        f"{'each of the columns' if len(names) > 1 else 'column'} {some(names)} {finding}"
        for finding, names in [*findings.items()][:_MOST_FINDINGS]
    )
    others = [name for names in [*findings.values()][_MOST_FINDINGS:] for name in names]
    rest = f" The same goes for {some(others)}." * bool(others)
    return f"{text[0].upper()}{text[1:]}.{rest}{advice}"


def join_alike(messages: Iterable[str]) -> list[str]:
    """One warning of each kind. Those of the form "Column 'a' FINDING. ADVICE" are of one kind if
    they give the same advice, and their findings differ only in figures and quoted cells."""
    kinds: dict[tuple[str, str], dict[str, list[str]]] = {}
    for message in dict.fromkeys(messages):
        if match := _ABOUT_A_COLUMN.fullmatch(message):
            name, finding, advice = match.groups()
            wording = re.sub(rf"{_QUOTED}|[\d\W]", "", finding)
            kinds.setdefault((wording, advice), {}).setdefault(finding, []).append(name)
        else:
            kinds["", message] = {}
    return [_of_several(own, advice) if own else advice for (_, advice), own in kinds.items()]


def listing(names: Iterable[object], most: int = 6) -> str:
    """Names quoted for a message, cut short when there are many."""
    quoted = [repr(str(name)[:60]) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {listing(by_folded.values(), 12)}."


def check_choice(name: str, value: object, options: Iterable[object]) -> None:
    options = list(options)
    if not isinstance(value, str | Integral | None) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_amount(name: str, value: object, *, zero: bool = False) -> float:
    """A finite number above zero, or from zero up."""
    amount = float(value) if isinstance(value, Real) else float("nan")
    if not (0 < amount < float("inf") or (zero and amount == 0)):
        wanted = "a number of at least 0" if zero else "a positive number"
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return amount


def check_flag(name: str, value: object) -> bool:
    check_choice(name, value, (True, False))
    return bool(value)


def check_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"An interval's level lies between 0 and 1, as in 0.9, not {level!r}.")
    return float(level)


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
