"""Guesses about a column of numbers: its decimal mark, its units and its marks."""

import re
from collections.abc import Iterable
from dataclasses import replace

from foldfit.blocks.rows import LARGEST_VALUE, SMALLEST_RANGE
from foldfit.encoding.evidence import Evidence
from foldfit.encoding.spelling import Spelling
from foldfit.errors import listing
from foldfit.tables.numbers import ARROWS, MULTIPLES, UNITS, unit_key

FEW = 20  # different values, as of labels
MOSTLY = 0.8  # of a column's cells, which decide what it holds
_MOST_UNITS = 6
_SLIPS = 0.05  # of a column's cells, which may have the wrong mark by mistake
_POINT_CURRENCIES = {"$", "£", "¥", "₹"}  # whose thousands are seldom marked with a point
_DEAREST_FUEL = 10  # a litre is priced to three decimals, and little that costs more is
# A credit is negative on a bill and positive at a bank, so these tell only that the signs differ.
_SIDE = re.compile(rf"(?i){ARROWS}|(^|\W)[cd]r\.?$")
_CENTS = {"¢": 0.01, "c": 0.01, "ct": 0.01, "cent": 0.01}
_MONEY = {"£": {"£": 1.0, "p": 0.01}, "$": {"$": 1.0} | _CENTS, "€": {"€": 1.0} | _CENTS}
_THOUSANDS = ("k", "K", "M", "B")  # or millions, or billions: a bare number is not in these
_CONVERTIBLE = [  # by `unit_key`
    {"mg": 1e-3, "g": 1.0, "kg": 1e3},
    {"mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3},
    {"ml": 1e-3, "cl": 1e-2, "l": 1.0},
    {"oz": 1.0, "lb": 16.0},
    {"ms": 1e-3, "s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0}
    | {"h": 3600.0, "hr": 3600.0, "hour": 3600.0, "day": 86_400.0, "week": 604_800.0}
    | {"month": 2_629_800.0, "yr": 31_557_600.0, "year": 31_557_600.0},  # of 365.25 days
]


def proven_marks(seen: Evidence) -> set[str]:
    """Those that some cell can only be read with."""
    return set("." * (("style", ".") in seen) + "," * (("style", ",") in seen))


def shown_marks(seen: Evidence) -> set[str]:
    """Beside 594 and 871, the mark of 1,577 is that of a thousand. A point needs more evidence."""
    if (proven := proven_marks(seen)) or (hundreds := seen.one("hundreds")).low >= hundreds.high:
        return proven
    points = seen.one("style", "?.")
    by_points = points.cells and points.high < 100 and hundreds.cells >= 5
    return {*"." * (("style", "?,") in seen), *"," * bool(by_points)}


def given_mark(seen: Evidence, given: str) -> str:
    """--decimal settles doubts, and does not overrule a column that plainly has the other mark."""
    other = "," if given == "." else "."
    # One proof gives its style to all the cells that are parsed on sight, so they are read again.
    proofs = seen.one("style", other).cells - seen.one("parsed", other).cells
    plain = proofs > max(1, _SLIPS * seen.count("number")) and ("style", given) not in seen
    return other if plain else given


def is_measured(seen: Evidence, mark: str) -> bool:
    """Whether its decimals are unlike options such as "1,2", or versions such as 1.2."""
    own = seen.range(mark)
    return own.low < 1 or own.high >= FEW or ("number", "") not in seen


def choose_mark(seen: Evidence, marks: set[str], separator: str) -> Spelling:
    """From the marks that the evidence leaves. A doubt is a fault only if it changes a value."""
    if len(marks) == 1:
        return Spelling("number", min(marks))
    doubts = [seen[key] for key in (("style", "?,"), ("style", "?.")) if key in seen]
    if not doubts:
        return Spelling("number")
    if not marks and separator != ";" and ("style", "?,") not in seen:
        return Spelling("number", ".")
    fault = (
        f"has numbers such as {doubts[0].example!r}, and nothing shows which mark is the decimal "
        "one. Say --decimal . or --decimal ,"
    )
    return Spelling("number", fault=fault)


def has_doubtful_point(seen: Evidence, table: Iterable[Evidence]) -> bool:
    """Whether sums such as 186.206 € may be thousands. Only other sums can tell, since prices that
    were copied as text often stand beside numbers that a program wrote."""
    points = seen.one("style", "?.")
    if not (0 < points.largest < 1000 and seen.of("currency")) or shown_marks(seen):
        return False
    return not any(("style", ".") in other and other.of("currency") for other in table)


def point_fault(seen: Evidence) -> str:
    """Of a doubtful point, if thousands are the likelier reading."""
    points = seen.one("style", "?.")
    if points.largest < _DEAREST_FUEL or seen.of("currency").keys() <= _POINT_CURRENCIES:
        return ""
    return (
        f"has sums such as {points.example!r}, whose point may mark thousands. If it does, say "
        "--decimal , and otherwise --decimal ."
    )


def sign_fault(seen: Evidence) -> str:
    """Of a column that must give one number for each row."""
    written = {unit: own for unit, own in seen.of("number").items() if own.largest}
    sides = [own for unit, own in written.items() if _SIDE.search(unit)]
    if not sides or len({*map(unit_key, written)}) < 2:
        return ""
    return (
        f"has amounts such as {min(sides, key=lambda own: own.row).example!r}, and nothing shows "
        "which of them are negative. Write those with a minus sign, and leave the marks out."
    )


def are_few(seen: Evidence) -> bool:
    return seen.distinct() <= min(FEW, seen.count("number") / 2)


def _is_money(unit: str, seen: Evidence) -> bool:
    """The p of 70p is, beside £1.37."""
    signs = seen.of("currency")
    return any(unit.startswith(sign) or unit_key(unit) in _MONEY.get(sign, ()) for sign in signs)


def _is_unit(unit: str, seen: Evidence) -> bool:
    known = re.fullmatch(UNITS, unit.strip().rstrip("."), re.IGNORECASE) or _SIDE.search(unit)
    return bool(known) or _is_money(unit, seen)


def are_amounts(seen: Evidence) -> bool:
    """Whether most cells are one of many numbers, and some of those have a word after them."""
    cells = {unit: own.cells for unit, own in seen.of("number").items() if len(unit.split()) < 2}
    return any(cells) and sum(cells.values()) >= MOSTLY * seen.filled and not are_few(seen)


def _are_all_units(groups: dict[str, list[str]], seen: Evidence) -> bool:
    """As in 17.5 bu and 40 bales. A whole number and one letter is a label, like seat 12D."""
    decimals = seen.of("style").keys() & {".", ","}
    words = all(len(own[0]) != 1 for own in groups.values())
    return bool(decimals or words) and len(groups) <= _MOST_UNITS and are_amounts(seen)


def _fault(seen: Evidence, mark: str, smallest: float = SMALLEST_RANGE) -> str:
    if len(signs := sorted(seen.of("currency").keys() - {"¢"})) > 1:
        return f"mixes {listing(signs)}. Convert it to one currency, or --drop it."
    if (largest := seen.range(mark).largest) and not smallest <= largest <= LARGEST_VALUE:
        return (
            f"has {largest:g} as its largest number, which must lie between {SMALLEST_RANGE:g} "
            f"and {LARGEST_VALUE:g} in size. Rescale the column."
        )
    return ""


def _ratios(keys: list[str]) -> dict[str, float]:
    """Of each unit in the first, if they all measure one thing."""
    families = [_MONEY.get(keys[0], {}), *_CONVERTIBLE]
    sizes = next((own for own in families if own.keys() >= {*keys}), {})
    return {key: sizes[key] / sizes[keys[0]] for key in keys if sizes}


def _abbreviates(unit: str, seen: Evidence) -> bool:
    """2.5k is 2500 beside 1655. Beside 52, 45k may be 45, and 300 K is a temperature."""
    least = max(seen.one("number", unit).low, 1)
    return unit != " K" and least * MULTIPLES[unit_key(unit)] ** 0.5 < seen.one("number").largest


def _sizes(units: list[list[str]], seen: Evidence) -> dict[str, float]:
    """Of the units, if they convert. 950, 1.2K and 3.4M are counts."""
    keys, written = [unit_key(own[0]) for own in units], {u.strip() for own in units for u in own}
    if written <= {"", *_THOUSANDS} and (
        len({*keys} - {""}) > 1 or any(_abbreviates(own[0], seen) for own in units if own[0])
    ):
        return {key: MULTIPLES[key] for key in keys if key}
    # Among several units, a bare number might be in any.
    return {} if len(keys) < 2 or ("number", "") in seen else _ratios(keys)


def with_units(spelling: Spelling, seen: Evidence) -> Spelling:
    """Whatever follows a number is a unit, a mark, or else a sign that the cell is no number."""
    written, few = seen.of("number"), are_few(seen)
    groups: dict[str, list[str]] = {}
    for unit in sorted(written, key=lambda unit: (-written[unit].cells, unit)):
        groups.setdefault(unit_key(unit), []).append(unit)
    total, units, marks = seen.count("number"), [], sorted(seen.of("mark"))
    shares = {key: sum(written[unit].cells for unit in own) / total for key, own in groups.items()}
    commonest = sorted(groups, key=lambda key: -shares[key])
    for key in commonest:
        unit = groups[key][0]
        apart = not few or unit.startswith(" ")  # 4WD, 1st and 5A are labels if they are few
        known = _is_unit(unit, seen) and (apart or not re.fullmatch("[a-z]", key))
        letters = re.fullmatch(" ?[A-Z]{1,2}| ?[a-z]", unit) and unit not in _THOUSANDS
        if _SIDE.search(unit) or _is_money(unit, seen):
            units.append(groups[key])
        elif letters and not few and shares.get("", 0) > 0.5:  # a qualifier, as in 44.6E or 1.2 UJ
            marks += groups[key]
        elif not unit or known or (apart and (shares[key] > 0.5 or key in MULTIPLES)):
            units.append(groups[key])
    kept = sum(seen.one("number", unit).cells for own in (*units, marks) for unit in own)
    if kept < MOSTLY * seen.filled and _are_all_units(groups, seen):
        units, marks = [groups[key] for key in commonest], sorted(seen.of("mark"))
    if len(units) > 1 and units[1][0] in _MONEY and _ratios([units[1][0], unit_key(units[0][0])]):
        units[:2] = units[1], units[0]  # pounds, however many sums are in pence
    # A sign of money or percent may be left off, and so may the unit of most cells.
    if named := [own for own in units if own != [""]]:
        signed = len(named) == 1 and named[0][0] in ("%", *seen.of("currency"))
        bare = seen.one("number")
        shares_of_1 = named[0][0].strip() == "%" and 0 < bare.high < 1 < written[named[0][0]].high
        telling = named[0][0] in _THOUSANDS or (_SIDE.search(named[0][0]) and bare.largest)
        if (signed or (named[0] is units[0] and not telling)) and not shares_of_1:
            units = [[*named[0], ""], *named[1:]]
        elif units == named:
            units[0] = [*units[0], ""]
    fault = _fault(seen, spelling.decimal) or spelling.fault
    if sizes := _sizes(units, seen):
        units = [[unit for own in units for unit in own]]
    units = units[:_MOST_UNITS] or [[""]]
    return replace(spelling, units=units, marks=marks, fault=fault, sizes=sizes)


def brief_clock(seen: Evidence) -> str:
    """Beside 1:05:04, 57:21 is minutes. Beside 18:30:15, 18:30 is hours."""
    brief = seen.one("clock", "brief").high
    full = max(seen.one("clock", style).high for style in ("full", "stored"))
    return "m:s" if full >= 0 and 2 * full < brief < 100 and (brief >= 24 or full < 2) else "h:m"


def _percent_fault(seen: Evidence, mark: str, unit: str, largest: float) -> str:
    """A workbook holds 51% as 0.51, while in text it is 51."""
    signed = any(written.strip() == "%" for written in seen.of("number"))
    ratio = seen.range(mark).largest / largest if largest and signed != (unit == "%") else 1
    if ratio > 20 if signed else 0 < ratio < 0.02:
        return (
            f"seems to give {'percentages' if signed else 'shares of 1'}, but in training it ran "
            f"to {largest:g}{unit}. Write it as it was then."
        )
    return ""


def as_trained(trained: Spelling, largest: float, own: Spelling, seen: Evidence) -> Spelling:
    """For new cells, whose decimal mark is `own`. `largest` is training's largest number."""
    units, main = [[*spellings] for spellings in trained.units], trained.units[0][0].strip()
    places = {unit_key(unit): place for place, spellings in enumerate(units) for unit in spellings}
    fault = _fault(seen, own.decimal, smallest=0) or own.fault
    fault = fault or _percent_fault(seen, own.decimal, main, largest)
    sizes, base = dict(trained.sizes), unit_key(main)
    for unit in sorted({"", *seen.of("number")} - {*trained.marks}):
        if unit and unit_key(unit) not in places:
            if sizes.get(base, 1) == 1 and (ratios := _ratios([base, unit_key(unit)])):
                sizes |= ratios
            elif not _is_unit(unit, seen):
                continue
            elif main or len(places) > 1 or _SIDE.search(unit):
                earlier = f"it was in {main!r}" if main else "it was not"
                fault = (
                    f"is in {unit.strip()!r}, but in training {earlier}. Convert it to one unit."
                )
        units[places.setdefault(unit_key(unit), 0)].append(unit)
    # A model of format 1 may have had its durations in seconds, which its range shows.
    hour = trained.hour or (3600 if 0 < 60 * seen.one("clock", "stored").high < largest else 1)
    forms, brief = ["number", "clock", "truth"], trained.brief or brief_clock(seen)
    read = replace(trained, decimal=own.decimal, forms=forms, brief=brief, hour=hour)
    return replace(read, units=units, sizes=sizes, fault=fault)
