"""What reading skipped or changed. The counts of pieces add up to those of the whole table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from foldfit.errors import listing


class Strays(NamedTuple):
    """Cells that were read as missing, since they did not suit their column."""

    cells: int
    kind: str
    example: str
    row: int  # of the example, from 0


@dataclass
class Remarks:
    counts: Counter[str] = field(default_factory=Counter)  # by what was done
    facts: list[str] = field(default_factory=list)  # about the file as a whole
    respelled: Counter[str] = field(default_factory=Counter)  # these three by column
    infinite: Counter[str] = field(default_factory=Counter)
    strays: dict[str, Strays] = field(default_factory=dict)
    codes: Counter[tuple[float, str]] = field(default_factory=Counter)  # by code and column

    def add(self, later: "Remarks", rows_before: int = 0) -> None:
        self.counts += later.counts
        self.respelled += later.respelled
        self.infinite += later.infinite
        self.codes += later.codes
        self.facts = list(dict.fromkeys(self.facts + later.facts))[:20]
        for name, strays in later.strays.items():
            own = self.strays.get(name, strays._replace(cells=0, row=rows_before + strays.row))
            self.strays[name] = own._replace(cells=own.cells + strays.cells)

    def notes(self) -> list[str]:
        notes = [f"{what}: {count:,}" for what, count in self.counts.items() if count]
        if self.respelled:
            notes.append(
                "numbers with decimal commas, thousands marks, units or signs such as $ and %: "
                f"{self.respelled.total():,} in {listing(self.respelled)}"
            )
        return notes

    def warnings(self) -> Iterator[str]:
        for name, count in self.infinite.items():
            yield f"Column {name!r} has {count:,} infinite cells, read as missing."
        for name, strays in self.strays.items():
            yield (
                f"Column {name!r} has {strays.cells:,} cells that are not {strays.kind}s, such as "
                f"{listing([strays.example])} in data row {strays.row + 1:,}. They are read as "
                "missing: mend them, or name them with --missing."
            )
        for code in sorted({code for code, _ in self.codes}):
            cells = {name: count for (own, name), count in self.codes.items() if own == code}
            yield (
                f"{code:g} is far outside the other values of {listing(cells)}, so its "
                f"{sum(cells.values()):,} cells are read as missing. If it is a real value, give "
                "any --missing, such as --missing=NA, to turn this guess off."
            )
