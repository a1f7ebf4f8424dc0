"""What users are told of their columns: what was blanked, set apart, or kept despite a doubt."""

from collections.abc import Iterator, Mapping
from operator import attrgetter

from foldfit.encoding.codes import small_suspects, suspects
from foldfit.encoding.evidence import Evidence
from foldfit.encoding.guesses import strays
from foldfit.encoding.quantities import are_amounts, has_doubtful_point
from foldfit.encoding.spelling import Spelling
from foldfit.errors import listing
from foldfit.tables.options import Reading

Columns = Mapping[str, tuple[Evidence, Spelling]]


def respelled(columns: Columns) -> Iterator[str]:
    names = [
        name
        for name, (seen, own) in columns.items()
        if (own.units[0][0] or own.sizes or ("style", ",") in seen or ("style", "?,") in seen)
        and own.kind == "number"
    ]
    if names:
        yield f"numbers with decimal commas, thousands marks, units or signs: {listing(names)}"


def of_cells(columns: Columns) -> Iterator[str]:
    """Of those that cannot be read as their column is."""
    for name, (seen, own) in columns.items():
        if own.kind == "category" or (seen.is_bare and own.kind == "number"):
            continue
        if count := seen.one("no number", "infinite").cells:
            yield f"Column {name!r} has {count:,} infinite cells, read as missing."
        if (found := seen.one("no number", "none found")).cells:
            yield (
                f"Column {name!r} has {found.example!r} in {found.cells:,} cells, read as missing. "
                "If that means nothing was found, write 0, or the limit as in <0.5."
            )
        if (odd := strays(seen, own)).cells:
            example = f", such as {listing([odd.example])} in data row {odd.row + 1:,}" * bool(
                odd.example
            )
            yield (
                f"Column {name!r} has {odd.cells:,} cells that are not {own.kind}s{example}. They "
                "are read as missing: mend them, or name them with --missing."
            )
        if own.kind == "date" and (("never", "") in seen or seen.one("compact", True).high > 3e7):
            yield f"Column {name!r} has dates that stand for none, like 9999-12-31: they are blank."
        if own.kind == "number" and not own.marks and (marks := sorted(seen.of("mark"))):
            yield f"Column {name!r} has marks unseen in training, and ignored: {listing(marks)}."


def _of_parts(name: str, own: Spelling) -> Iterator[str]:
    names = own.names(name)
    if len(own.units) > 1:
        yield (
            f"Column {name!r} mixes the units {listing(unit[0].strip() for unit in own.units)}, so "
            f"each has a column of its own: {listing(names[: len(own.units)])}. Convert it to one "
            "unit if you can."
        )
    if own.marks:
        yield (
            f"Column {name!r} has numbers marked {listing(mark.strip() for mark in own.marks)}. "
            f"Each is read as its number, and its mark goes to {names[-1]!r}."
        )


def _of_lost_parts(name: str, seen: Evidence, own: Spelling) -> Iterator[str]:
    """A target, a weight or an exposure is one number, with no columns for the rest."""
    if others := own.units[1:]:
        cells = sum(seen.one("number", unit).cells for spellings in others for unit in spellings)
        main, *lesser = (unit[0].strip() or "no unit" for unit in own.units)
        yield (
            f"Column {name!r} is mostly in {main!r}, so its {cells:,} cells in {listing(lesser)} "
            "are read as missing. To use their rows, convert it to one unit."
        )
    if own.marks:
        yield (
            f"Column {name!r} has numbers marked {listing(mark.strip() for mark in own.marks)}. "
            "Each is read as its number, and its mark is ignored."
        )


def _of_amounts(name: str, columns: Columns, reading: Reading) -> Iterator[str]:
    seen, own = columns[name]
    if own.kind == "category" and are_amounts(seen):
        first = min(
            (cells for unit, cells in seen.of("number").items() if unit), key=attrgetter("row")
        )
        yield (
            f"Column {name!r} has cells such as {first.example!r}, and is not read as numbers. If "
            "they are amounts, give the number a column of its own. If not, say --categorical."
        )
    table = (other for other, _ in columns.values())
    if own.decimal == "." and not reading.decimal and has_doubtful_point(seen, table):
        yield (
            f"Column {name!r} has sums such as {seen.one('style', '?.').example!r}, read with "
            "three decimals. If the point marks thousands, say --decimal , and otherwise "
            "--decimal ."
        )


def of_guesses(
    columns: Columns, wanted: Mapping[str, str | None], reading: Reading
) -> Iterator[str]:
    blanked: dict[float, dict[str, int]] = {}
    kept: dict[float, dict[str, int]] = {}
    for name, (seen, own) in columns.items():
        if seen.is_bare:
            continue
        if own.na_is_level and seen.one("word", "code").cells < seen.filled:
            yield (
                f"Column {name!r} has blank cells, so its NA is kept as a level. If it is not "
                "one, give --missing=NA."
            )
        alone = wanted[name] == "number"
        yield from _of_lost_parts(name, seen, own) if alone else _of_parts(name, own)
        yield from _of_amounts(name, columns, reading)
        guessing = own.kind == "number" and not reading.missing
        doubts = suspects(seen, own.decimal) if guessing else {}
        for code, count in small_suspects(seen).items() if guessing else ():
            kept.setdefault(code, {})[name] = count
        for code, count in seen.codes(own.decimal).items():
            if code in own.codes or (code in doubts and (count > 1 or code % 100)):
                (blanked if code in own.codes else kept).setdefault(code, {})[name] = count
    for code, cells in sorted(blanked.items()):
        yield (
            f"{code:.10g} is far outside the other values of {listing(cells)}, so its "
            f"{sum(cells.values()):,} cells are read as missing. If it is a real value, give any "
            "--missing, such as --missing=NA, to turn this guess off."
        )
    for code, cells in sorted(kept.items()):
        yield (
            f"Column {listing(cells)} has {code:.10g} in {sum(cells.values()):,} cells, apart from "
            f"its other values. It is kept as a value. If it means missing, give "
            f"--missing={code:.10g}."
        )
