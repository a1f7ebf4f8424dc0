"""The options of a fit, checked once. Their names are the command line's."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from foldfit.auto.families.catalogue import FAMILIES, heeding
from foldfit.errors import InputError, check_amount, check_count, suggestion
from foldfit.tables.options import READING_OPTIONS, Reading, parse_lines

SETTINGS = ("degree", "k", "bandwidth", "alpha")


def as_names(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    return (str(value),) if isinstance(value, str | Real) else tuple(map(str, value))


def parse_size(size: Any) -> int:
    """Bytes, from a number or from text such as 512MB or 2GiB."""
    if not (match := re.fullmatch(r"(\d*\.?\d+)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())):
        raise InputError(f"--memory must be a size such as 512MB or 2GB, not {size!r}.")
    power = " kmgt".index(match[2] or " ")
    return int(check_amount("--memory", float(match[1]) * (1024 if match[3] else 1000) ** power))


def split_reading(
    given: dict[str, Any], others: Sequence[str] = ()
) -> tuple[Reading, dict[str, Any]]:
    """The reading options among keywords, and the rest, which must be among `others`."""
    rest = {name: value for name, value in given.items() if name not in READING_OPTIONS}
    for name in rest:
        if name not in others:
            hint = suggestion(name, [*others, *READING_OPTIONS])
            raise InputError(f"There is no option {name!r}. {hint}")
    ours = {name: given[name] for name in READING_OPTIONS if given.get(name) is not None}
    ours["missing"] = as_names(ours.get("missing"))
    if "lines" in ours:
        ours["lines"] = parse_lines(ours["lines"])
    return Reading(**ours), rest


@dataclass(frozen=True)
class Options:
    target: str
    reading: Reading
    use: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    weights: str | None = None
    group: str | None = None
    time: str | None = None
    models: tuple[str, ...] = ()  # none asks for the automatic search
    degree: int | None = None
    k: int | None = None
    bandwidth: float | None = None
    alpha: float | None = None
    folds: int | None = None
    test: Any = None
    seed: int = 0
    threads: int | None = None
    memory: int | None = None
    scheduler: str | None = None

    @staticmethod
    def of(target: Any, given: dict[str, Any]) -> "Options":
        reading, rest = split_reading(
            given, [field.name for field in dataclasses.fields(Options)][2:]
        )
        values = {name: value for name, value in rest.items() if value is not None}
        for name in values.keys() & {"use", "drop", "categorical", "models"}:
            values[name] = as_names(values[name])
        for name, least in (("degree", 1), ("k", 1), ("folds", 2), ("seed", 0), ("threads", 1)):
            if name in values:
                values[name] = check_count(f"--{name}", values[name], least)
        for name in values.keys() & {"alpha", "bandwidth"}:
            values[name] = check_amount(f"--{name}", values[name], zero=name == "alpha")
        for name in values.keys() & {"weights", "group", "time"}:
            if not isinstance(values[name], str | int):
                raise InputError(f"{name} must be the name of a column.")
            values[name] = str(values[name])
        if "memory" in values:
            values["memory"] = parse_size(values["memory"])
        for first, second in (("use", "drop"), ("group", "time")):
            if values.get(first) and values.get(second):
                raise InputError(f"Give --{first} or --{second}, not both.")
        if not isinstance(target, str | int):
            raise InputError("target must be the name of a column.")
        values["models"] = _models(values)
        return Options(str(target), replace(reading, names=frozenset([str(target)])), **values)


def _models(values: dict[str, Any]) -> tuple[str, ...]:
    named = [name.strip().lower() for name in values.get("models", ())]
    for name in named:
        if name not in FAMILIES:
            raise InputError(f"There is no model {name!r}. {suggestion(name, FAMILIES)}")
    models = set(named)
    for setting in SETTINGS:
        if setting in values and not models & set(heeding(setting)):
            if named and not (setting == "degree" and values[setting] == 1 and "linear" in named):
                raise InputError(
                    f"--{setting} needs {' or '.join(heeding(setting))} among --models."
                )
            models |= set() if named else {heeding(setting)[0]}
    return tuple(name for name in FAMILIES if name in models)
