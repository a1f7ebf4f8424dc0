"""From the evidence of a whole table to each column's `Spelling`. docs/reading.md has the rules."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from foldfit.blocks.rows import LARGEST_VALUE, SMALLEST_RANGE
from foldfit.encoding import calendars, quantities
from foldfit.encoding.codes import find_codes
from foldfit.encoding.evidence import FORMS, Evidence, Seen
from foldfit.encoding.quantities import MOSTLY
from foldfit.encoding.spelling import Spelling
from foldfit.errors import listing
from foldfit.tables.options import Reading

_BARE = {mark: Spelling("number", mark) for mark in ("", ".", ",")}


def strays(seen: Evidence, spelling: Spelling) -> Seen:
    """The cells that do not suit a column of numbers or dates."""
    units = {*spelling.marks, *(unit for own in spelling.units for unit in own)}
    forms, odd = spelling.forms, Seen()
    if spelling.kind == "date":
        in_digits = ("layout", spelling.layout) if spelling.layout else ("compact", True)
        compact = seen.one(*in_digits).cells == seen.count("number")
        forms, odd = ["date", *["number"] * compact], seen.one("invalid", spelling.order or "dmy")
    for (group, detail), own in seen.items():
        if group in FORMS and (group not in forms or (group == "number" and detail not in units)):
            odd = odd.merged(own)
    return odd


def _labels(seen: Evidence) -> Spelling:
    """NA is also North America and Namibia."""
    among_codes = seen.one("word", "code").cells == seen.filled
    level = ("marker", "NA") in seen and seen.filled > 0 and (among_codes or ("blank", "") in seen)
    return Spelling("category", na_is_level=level)


@dataclass(frozen=True)
class Judge:
    evidence: Mapping[str, Evidence]
    wanted: Mapping[str, str | None]  # by the options: "number", "category", "time" or None
    reading: Reading
    separator: str
    known: Mapping[str, tuple[Spelling, float]]  # from training, with the largest number

    def _trained(self, name: str) -> Spelling:
        return self.known[name][0] if name in self.known else _BARE[""]

    @cached_property
    def _table_marks(self) -> set[str]:
        """What one column says of the others. Of new rows, only a change since training counts."""
        usual, marks = "," if self.separator == ";" else ".", set[str]()
        for name, seen in self.evidence.items():
            for mark in ".,":
                if (
                    mark in marks
                    or ("style", mark) not in seen
                    or mark == self._trained(name).decimal
                ):
                    continue
                telling = mark == usual or name in self.known or quantities.is_measured(seen, mark)
                if telling and seen.count("number") >= MOSTLY * seen.filled:
                    marks.add(mark)
        return marks

    @cached_property
    def _table_orders(self) -> set[str]:
        proven = {name: calendars.proven_order(seen) for name, seen in self.evidence.items()}
        return {
            order for name, order in proven.items() if order not in ("", self._trained(name).order)
        }

    def _marks(self, seen: Evidence, trained: str = "") -> set[str]:
        if self.reading.decimal:
            return {quantities.given_mark(seen, self.reading.decimal)}
        if not trained:
            return quantities.shown_marks(seen) or self._table_marks
        marks = quantities.proven_marks(seen) or self._table_marks
        return marks if len(marks) == 1 else {trained}

    def _guess(self, name: str, seen: Evidence) -> Spelling:
        wanted = self.wanted[name]
        if wanted == "category" or (not wanted and ("labels", "") in seen):
            return _labels(seen)
        if seen.is_bare and SMALLEST_RANGE < seen.one("range").largest < LARGEST_VALUE:
            marks = self._marks(seen) or set(
                "." * (("style", "?.") in seen and self.separator != ";")
            )
            if len(marks) == 1 or ("style", "?.") not in seen:
                return _BARE[min(marks) if len(marks) == 1 else ""]
        if not (filled := seen.filled):
            return (
                _labels(seen)
                if seen.of("no number").keys() - {"infinite"} and not wanted
                else _BARE[""]
            )
        dated = calendars.dated_cells(name, seen, is_time=wanted == "time")
        if wanted != "number" and dated >= MOSTLY * filled:
            return calendars.with_clock(
                calendars.choose_order(seen, self.reading.dates, self._table_orders), seen
            )
        if wanted == "time" and (date := calendars.in_digits(seen, self.reading.dates)):
            return date
        if seen.count("clock") >= MOSTLY * filled:
            return Spelling("number", forms=["clock"], brief=quantities.brief_clock(seen))
        spelling = quantities.with_units(
            quantities.choose_mark(seen, self._marks(seen), self.separator), seen
        )
        if wanted == "number" and ("truth", "") in seen:
            spelling = replace(spelling, forms=["number", "truth"])
        own = sum(seen.one("number", unit).cells for unit in spelling.units[0])
        if wanted and len(spelling.units) > 1 and own < MOSTLY * filled:
            units = listing(unit[0].strip() for unit in spelling.units)
            spelling = replace(spelling, fault=f"mixes the units {units}. Convert it to one.")
        if wanted == "number" and (fault := quantities.sign_fault(seen)):
            return replace(spelling, fault=fault)
        guessed = spelling.decimal == "." and not (self.reading.decimal or spelling.fault)
        if guessed and quantities.has_doubtful_point(seen, self.evidence.values()):
            spelling = replace(spelling, fault=quantities.point_fault(seen))
        odd = strays(seen, spelling).cells
        whole = seen.of("style").keys() <= {"", "whole", "dashed", "long"}
        # 50- is a debit in accounts, but one of several bands if no number stands bare.
        bands = ("style", "dashed") in seen and seen.one("style", "whole") == seen.one("mark", "+")
        codes = whole and (bands or ("style", "long") in seen or (odd and quantities.are_few(seen)))
        return (
            _labels(seen) if filled - odd < MOSTLY * filled or (codes and not wanted) else spelling
        )

    def _follow(self, seen: Evidence, trained: Spelling, largest: float) -> Spelling:
        """New rows are read as training's were, but for any spelling that they prove."""
        if trained.kind == "category":
            return trained
        if trained.kind == "date":
            own = calendars.choose_order(
                seen, self.reading.dates, self._table_orders, trained.order
            )
            return calendars.as_trained(trained, own, seen)
        own = quantities.choose_mark(seen, self._marks(seen, trained.decimal), self.separator)
        return quantities.as_trained(trained, largest, own, seen)

    def spellings(self) -> dict[str, Spelling]:
        found = {
            name: self._follow(seen, *self.known[name])
            if name in self.known
            else self._guess(name, seen)
            for name, seen in self.evidence.items()
        }
        if self.reading.missing or not any(
            ("coded", "") in seen for seen in self.evidence.values()
        ):
            return found
        numbers = {
            name: (self.evidence[name], own.decimal)
            for name, own in found.items()
            if own.kind == "number" and name not in self.known
        }
        return found | {
            name: replace(found[name], codes=own) for name, own in find_codes(numbers).items()
        }
