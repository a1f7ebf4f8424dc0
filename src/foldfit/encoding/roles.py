"""What the options say each column of a table is for."""

from dataclasses import dataclass
from typing import Any

from foldfit.encoding.guesses import strays
from foldfit.encoding.plan import Findings, Plan
from foldfit.encoding.spelling import Spelling
from foldfit.errors import InputError, listing
from foldfit.tables.options import Reading
from foldfit.tables.table import Header


@dataclass(frozen=True)
class Asked:
    """The options that concern the table."""

    target: str
    reading: Reading
    use: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    weights: str | None = None
    group: str | None = None
    time: str | None = None
    exposure: str | None = None
    text: tuple[str, ...] = ()

    @property
    def textbook(self) -> bool:
        """Whether the columns are taken as they are, and none is split into words unasked."""
        return False

    def spelled(self, header: Header) -> "Asked":
        """With the options' columns named as the table spells them."""
        found: dict[str, Any] = {}
        for option in ("weights", "group", "time", "exposure"):
            name = getattr(self, option)
            found[option] = None if name is None else header.find(name, f"--{option}")
        for option in ("use", "drop", "categorical", "text"):
            found[option] = tuple(header.find(n, f"--{option}") for n in getattr(self, option))
        return Asked(self.target, self.reading, **found)

    def kinds(self, target: str) -> dict[str, str | None]:
        """Of the columns whose role says what they hold."""
        amounts = ((name, "number") for name in (self.weights, self.exposure, target))
        kinds = (self.time, "time"), (self.group, "category"), *amounts
        return {name: kind for name, kind in kinds if name is not None}


@dataclass(frozen=True)
class Roles:
    """The columns that the options name, as the table spells them."""

    target: str
    weights: str | None
    group: str | None
    time: str | None
    exposure: str | None
    wanted: dict[str, str | None]  # the kind of every column to read; None lets its cells decide
    predictors: list[str]
    named: bool  # whether --use names the predictors, which are then never dropped
    text: dict[str, bool]  # whether a column is split into words, unless its cells are to decide
    textbook: bool = False

    @staticmethod
    def of(header: Header, options: Asked) -> "Roles":
        target = header.find(options.target, "the target")
        if f"{target} (2)" in header.names:
            raise InputError(f"{header.source} has several columns named {target!r}. Rename one.")
        asked = options.spelled(header)
        weights, group, time, exposure = asked.weights, asked.group, asked.time, asked.exposure
        use, drop, categorical, text = asked.use, asked.drop, asked.categorical, asked.text
        special = [name for name in (target, weights, group, exposure) if name is not None]
        twice = [name for name in special if [*special, *use, time].count(name) > 1]
        twice += [name for name in text if name in (*special, time, *categorical)]
        if twice := twice + [target] * (target in drop + categorical):
            raise InputError(f"Column {twice[0]!r} is given two roles. It can have only one.")
        predictors = [
            name
            for name in header.names
            if name not in (*special, *drop) and (not use or name in use or name == time)
        ]
        if not predictors:
            raise InputError(f"{header.source} has no column to predict {target!r} from.")
        wanted = {name: "category" if name in categorical + text else None for name in predictors}
        settled = predictors if options.textbook else categorical + text
        split = {name: name in text for name in settled}
        wanted |= asked.kinds(target)
        named = target, weights, group, time, exposure
        return Roles(*named, wanted, predictors, bool(use), split, options.textbook)


def first_plan(options: Asked, header: Header) -> Plan:
    return Plan(header, Roles.of(header, options).wanted, options.reading)


def misfits(plan: Plan) -> list[str]:
    """The columns that hold text, although their role needs numbers or dates."""
    needed = (name for name, kind in plan.wanted.items() if kind in ("number", "time"))
    return [name for name in needed if plan.spellings[name].kind == "category"]


def conclude_reading(plan: Plan, found: Findings) -> tuple[list[str], list[str]]:
    """The notes and the warnings, once every column suits its role."""
    for name in misfits(plan):
        example = listing([strays(found.evidence[name], Spelling("number")).example])
        if plan.wanted[name] == "time":
            raise InputError(
                f"The --time column {name!r} must hold dates or numbers, not {example}. Write a "
                "month's year with four digits. Of a year and a month in two columns, give the "
                "year."
            )
        raise InputError(
            f"Column {name!r} holds text or dates, such as {example}, but a target, a weight or an "
            "exposure is a number. Choose a column of numbers, or name missing cells with "
            "--missing."
        )
    notes, warnings = plan.conclude(found)
    header = plan.header
    unnamed = ["no header: the columns are x1, x2, ..."] * (not header.named and bool(header.line))
    return [*notes, *unnamed, *header.facts], warnings
