"""What a column's cells show. The evidence of pieces merges to that of the whole table.

group      detail
number     the unit that is written with it
style      of a number's digits, as in `numbers.parse`
parsed     the same, of cells that became numbers on sight
range      of all but the codes; by decimal mark, for the cells whose value depends on that
code       a number like -999 beyond the rest; "code." and "code," likewise
unsigned   the range from 0 up, unless there are other negatives than one "only negative", like -1
value      each different number, if they are few and are not "unlisted"
compact    whether numbers could be dates, like 20210131
layout     any other in which the numbers of a time could be dates, like 31012021
date, clock, truth, word, marker, no number, blank: by their style
invalid, swaps, span, short, decade, never, offset, zone: of dates
"""

import math
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

MOST_VALUES = 64
FORMS = ("number", "clock", "date", "truth", "word")  # of a cell that is not missing
_BARE = {("number", ""), ("range", ""), ("unsigned", ""), ("unlisted", ""), ("compact", False)} | {
    (group, style) for group in ("style", "parsed") for style in ("", "whole", ".", ",", "?.")
}


class Seen(NamedTuple):
    cells: int = 0
    low: float = math.inf
    high: float = -math.inf
    row: float = math.inf  # of the first such cell, from 0
    example: str = ""

    @property
    def largest(self) -> float:
        return max(-self.low, self.high, 0)

    def merged(self, other: "Seen") -> "Seen":
        ends = min(self.low, other.low), max(self.high, other.high)
        return Seen(self.cells + other.cells, *ends, *min(self[3:], other[3:]))


_NOTHING = Seen()


class Evidence(dict[tuple[str, Any], Seen]):
    def note(self, group: str, detail: Any, seen: Seen) -> None:
        earlier = self.get((group, detail))
        self[group, detail] = earlier.merged(seen) if earlier else seen

    def add(self, later: "Evidence", rows_before: int) -> None:
        self.is_bare = self.is_bare and later.is_bare
        many = self.distinct() > MOST_VALUES
        for (group, detail), seen in later.items():
            if group != "value" or not many:
                self.note(group, detail, seen._replace(row=seen.row + rows_before))

    def of(self, group: str) -> dict[Any, Seen]:
        return {detail: seen for (own, detail), seen in self.items() if own == group}

    def one(self, group: str, detail: Any = "") -> Seen:
        return self.get((group, detail), _NOTHING)

    def count(self, *groups: str) -> int:
        return sum(seen.cells for (group, _), seen in self.items() if group in groups)

    @property
    def filled(self) -> int:
        return self.count(*FORMS)

    @cached_property
    def is_bare(self) -> bool:
        """Whether these are numbers with nothing odd about them, as most columns are."""
        return self.keys() <= _BARE

    def range(self, mark: str) -> Seen:
        return self.one("range").merged(self.one("range", mark or "."))

    def codes(self, mark: str) -> Counter[float]:
        sure, doubtful = (self.of(group) for group in ("code", f"code{mark or '.'}"))
        return sum(
            (Counter({code: own.cells for code, own in s.items()}) for s in (sure, doubtful)),
            Counter[float](),
        )

    def distinct(self) -> float:
        """How many different numbers there are, if they are few."""
        values = self.of("value")
        return math.inf if "many" in values or len(values) > MOST_VALUES else len(values)
