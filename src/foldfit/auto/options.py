"""The options of a fit, checked once. Their names are the command line's."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

from foldfit.encoding.roles import Asked
from foldfit.errors import InputError, check_amount, check_count, suggestion
from foldfit.families import FAMILIES, family
from foldfit.losses import SQUARED, Loss, parse_loss
from foldfit.tables.options import READING_OPTIONS, Reading, parse_lines

BLEND = "blend"
LEAVE_ONE_OUT = sys.maxsize  # as a number of folds: there are never more than rows


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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
class Options(Asked):
    models: tuple[str, ...] = ()  # none asks for the automatic search
    settings: dict[str, Any] = field(default_factory=dict)  # of families: these are not searched
    loss: Loss = SQUARED
    hold: tuple[str, ...] = ()  # columns whose trend is held level
    folds: int | None = None
    test: Any = None
    seed: int = 0
    threads: int | None = None
    memory: int | None = None
    scheduler: str | None = None

    @property
    def textbook(self) -> bool:
        return all(name != BLEND and FAMILIES[name].textbook for name in self.models or [BLEND])

    @staticmethod
    def of(target: Any, given: dict[str, Any]) -> "Options":
        own = {each.name for each in fields(Options)} - {"target", "reading", "settings"}
        tunable = {name for each in FAMILIES.values() for name in each.settings}
        reading, rest = split_reading(given, sorted(own | tunable))
        values = {name: value for name, value in rest.items() if value is not None}
        settings = {name: values.pop(name) for name in sorted(values.keys() - own)}
        for name in values.keys() & {"use", "drop", "categorical", "text", "models", "hold"}:
            values[name] = as_names(values[name])
        if isinstance(folds := values.get("folds"), str):
            if not (folds.isdecimal() or folds.lower() == "loo"):
                raise InputError(f"--folds must be a whole number or loo, not {folds!r}.")
            values["folds"] = int(folds) if folds.isdecimal() else LEAVE_ONE_OUT
        for name, least in (("folds", 2), ("seed", 0), ("threads", 1)):
            if name in values:
                values[name] = check_count(f"--{name}", values[name], least)
        for name in values.keys() & {"weights", "group", "time", "exposure"}:
            if not isinstance(values[name], str | int):
                raise InputError(f"{name} must be the name of a column.")
            values[name] = str(values[name])
        values["loss"] = loss = parse_loss(values.get("loss", SQUARED.name))
        if loss.degree is None and "exposure" in values:
            raise InputError(
                f"The {loss.name} loss has a threshold in the target's units, which a rate has "
                "not. With --exposure, use the absolute loss or another."
            )
        if "memory" in values:
            values["memory"] = parse_size(values["memory"])
        for first, second in (("use", "drop"), ("group", "time")):
            if values.get(first) and values.get(second):
                raise InputError(f"Give --{first} or --{second}, not both.")
        if not isinstance(target, str | int):
            raise InputError("target must be the name of a column.")
        values["models"] = models = _models(values.get("models", ()), settings)
        for each in (FAMILIES[name] for name in models or FAMILIES if name != BLEND):
            for name in settings.keys() & each.settings:
                settings[name] = each.settings[name](as_flag(name), settings[name])
        values["settings"] = settings
        return Options(str(target), replace(reading, names=frozenset([str(target)])), **values)


def heeding(setting: str) -> list[str]:
    return [name for name, own in FAMILIES.items() if setting in own.settings]


def _models(given: Sequence[str], settings: dict[str, Any]) -> tuple[str, ...]:
    """Given alone, a textbook method's setting asks for the first that heeds it."""
    named = {name.strip().lower() for name in given}
    models = {name if name == BLEND else family(name).name for name in named}
    for setting, value in sorted(
        settings.items(), key=lambda pair: len(heeding(pair[0])) + (pair[0] == "alpha")
    ):
        names = heeding(setting)
        if models & set(names) or (setting == "degree" and value == 1 and "linear" in named):
            continue
        if named - {BLEND} or (models and not FAMILIES[names[0]].textbook):
            chosen = f"it is no setting of {', '.join(sorted(models))}"
            raise InputError(
                f"{as_flag(setting)} needs {' or '.join(names)} among --models: {chosen}."
            )
        models |= {names[0]} if FAMILIES[names[0]].textbook else set()
    return tuple(name for name in [*FAMILIES, BLEND] if name in models)
