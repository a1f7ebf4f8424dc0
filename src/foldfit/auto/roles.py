"""What the options say each column of a table is for."""

from dataclasses import dataclass

import polars as pl

from foldfit.auto.options import Options
from foldfit.errors import InputError, listing
from foldfit.tables.columns import kind_of, truth_values, typed_column
from foldfit.tables.table import Table


@dataclass(frozen=True)
class Roles:
    """The columns that the options name, as the table spells them."""

    names: list[str]
    target: str
    weights: str | None
    group: str | None
    time: str | None
    kinds: dict[str, str | None]  # of every column to read; None lets its cells decide
    predictors: list[str]
    named: bool  # whether --use names the predictors, which are then never dropped

    @staticmethod
    def of(table: Table, options: Options) -> "Roles":
        def one(option: str) -> str | None:
            name = getattr(options, option)
            return None if name is None else table.find(name, f"--{option}")

        def many(option: str) -> list[str]:
            return [table.find(name, f"--{option}") for name in getattr(options, option)]

        target = table.find(options.target, "the target")
        if f"{target} (2)" in table.names:
            raise InputError(f"{table.source} has several columns named {target!r}. Rename one.")
        weights, group, time = one("weights"), one("group"), one("time")
        use, drop, categorical = many("use"), many("drop"), many("categorical")
        special = [name for name in (target, weights, group) if name is not None]
        for name in special:
            if (special + use + [time]).count(name) > 1 or (
                name == target and name in drop + categorical
            ):
                raise InputError(f"Column {name!r} is given two roles. It can have only one.")
        predictors = [
            name
            for name in table.names
            if name not in special + drop and (not use or name in use or name == time)
        ]
        if not predictors:
            raise InputError(f"{table.source} has no column to predict {target!r} from.")
        kinds: dict[str, str | None] = {
            n: "category" if n in categorical else None for n in predictors
        }
        for column, kind in (
            (time, None),
            (group, "category"),
            (weights, "number"),
            (target, None),
        ):
            if column is not None:
                kinds[column] = kind
        return Roles(table.names, target, weights, group, time, kinds, predictors, bool(use))

    def read(self, table: Table) -> pl.DataFrame:
        """The typed columns."""
        typed = [
            typed_column(table, table.find(name, "fit"), kind).alias(name)
            for name, kind in self.kinds.items()
        ]
        frame = pl.DataFrame(typed)
        target = frame[self.target]
        if target.dtype == pl.String and (truths := truth_values(target)).count() == target.count():
            frame = frame.with_columns(truths)
        if kind_of(frame[self.target]) != "number":
            examples = listing(frame[self.target].drop_nulls().unique(maintain_order=True).head(3))
            raise InputError(
                f"The target {self.target!r} holds text or dates, such as {examples}. foldfit "
                "predicts a number: choose a column of numbers, or name missing cells with "
                "--missing."
            )
        if self.time and kind_of(frame[self.time]) == "category":
            raise InputError(f"The --time column {self.time!r} must hold dates or numbers.")
        return frame
