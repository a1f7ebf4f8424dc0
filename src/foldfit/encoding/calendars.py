"""Guesses about a column of dates: that it is one, the order of its parts, and its clock."""

import re
from dataclasses import replace

from foldfit.encoding.evidence import Evidence
from foldfit.encoding.spelling import Spelling
from foldfit.tables.dates import LAYOUTS

_MONTH_NAME = re.compile(r"(?i)month|period|date|yymm|^ym$|mnth|monat|mois|^mes$")
_FEWEST_IN_DIGITS, _LEAST_IN_DIGITS = 8, 10_000  # 101, 102, 201 are terms, and no days of 2000
_SUMMER = 60  # minutes


def dated_cells(name: str, seen: Evidence, *, is_time: bool) -> int:
    """How many cells are dates. Whole numbers count only if every one of them could be a date."""
    compact, short, dates = seen.one("compact", True), seen.one("short", "year"), seen.count("date")
    # Jan-20 is a spreadsheet's January 2020, unless such numbers run from 1 to 31.
    if ("date", "month-day") in seen and 2001 <= short.low <= 2003 and 2028 <= short.high <= 2031:
        return 0
    # 2004-05 and 2005-06 are seasons. As a time, the months that they spell keep their order.
    if (spans := seen.one("span")).cells == dates and spans.low < spans.high and not is_time:
        return 0
    named = is_time or _MONTH_NAME.search(name)
    days = 1e7 < compact.low < compact.high and compact.cells > 4
    likely = compact.cells == seen.count("number") and (dates or days or named)
    return dates + compact.cells * bool(likely)


def in_digits(seen: Evidence, given: str | None) -> Spelling | None:
    """A time whose every number is a date, in a layout that a mere count would not keep to."""
    numbers = seen.one("number")
    fitting = [
        name
        for name, layout in LAYOUTS.items()
        if seen.one("layout", name).cells == seen.filled >= _FEWEST_IN_DIGITS
        and numbers.high - numbers.low > layout.least_range
        and numbers.high * 10**layout.decimals > _LEAST_IN_DIGITS
    ]
    # Four digits that are always a year would not be so by chance.
    fitting = [name for name in fitting if "yyyy" in name] or fitting
    fitting = [name for name in fitting if LAYOUTS[name].order == given] or fitting
    if len(orders := [LAYOUTS[name].order for name in fitting if LAYOUTS[name].order]) > 1:
        advice = " or ".join(f"--dates {order}" for order in orders)
        return Spelling(
            "date",
            fault=f"has dates such as {numbers.high:.0f}, whose order is in doubt. Say {advice}.",
        )
    return Spelling("date", layout=fitting[0]) if fitting else None


def proven_order(seen: Evidence) -> str:
    """Of day and month: the one that fails on next to no cell, where the other fails on some."""
    fewer, more = sorted((seen.one("invalid", order).cells, order) for order in ("dmy", "mdy"))
    return fewer[1] if 20 * fewer[0] < more[0] else ""


def choose_order(
    seen: Evidence, given: str | None, others: set[str], trained: str = ""
) -> Spelling:
    """`others` are the orders that the rest of the table proves."""
    short, early = seen.one("short", "year"), seen.one("short", "ymd")
    year_first = seen.one("invalid", "ymd").cells
    year_last = min(seen.one("invalid", order).cells for order in ("dmy", "mdy"))
    if given and (given != "ymd" or early.cells):
        return Spelling("date", order=given)
    if early.cells and year_first <= year_last:
        if trained == "ymd" or year_last > year_first + early.cells / 10:
            return Spelling("date", order="ymd")
        # Read with the wrong end as its year, a short stretch of days runs over decades.
        stretched = 5 * (early.high - early.low + 1) < short.high - short.low
        if not trained and (("date", "dashed") in seen or stretched):
            advice = "Say --dates ymd, --dates dmy or --dates mdy."
            return Spelling(
                "date",
                fault=f"has dates such as {early.example!r}, whose year may come first. {advice}",
            )
    orders = {proven_order(seen)} - {""}
    if not year_last:
        orders = orders or (others if len(others) == 1 else {trained} - {"", "ymd"})
    doubt = (seen.one("invalid", "dmy") if year_last else seen.one("swaps")).example
    if orders or not doubt:
        return Spelling("date", order="".join(orders))
    if year_last:
        other = seen.one("invalid", "mdy").example
        fault = (
            f"has both {other!r} and {doubt!r}, with the day and the month in different orders. "
            "Write them one way, or say --dates dmy or --dates mdy to lose the others."
        )
    else:
        fault = (
            f"has dates such as {doubt!r}, and nothing shows whether the day or the month comes "
            "first. Say --dates dmy or --dates mdy, or --categorical if they are not dates."
        )
    return Spelling("date", fault=fault)


def with_clock(spelling: Spelling, seen: Evidence) -> Spelling:
    if len(seen.of("decade")) > 1 and spelling.order != "ymd" and not spelling.fault:
        fault = (
            "has two-digit years on both sides of 50, so their century is in doubt. Save it with "
            "four digits, or leave it out with --drop."
        )
        return replace(spelling, fault=fault)
    counts = seen.of("offset")
    offsets = sorted(counts, key=lambda offset: (-counts[offset].cells, offset))
    # Beside one local clock, UTC is only another way to write it.
    local = [offset for offset in offsets if offset]
    if local and max(local) - min(local) <= _SUMMER < max(map(abs, local)):
        offsets = local
    zones = [zone for zone in sorted(seen.of("zone")) if zone != "UTC" or not local]
    return replace(spelling, zone="".join(zones[:1]), offsets=offsets)


def as_trained(trained: Spelling, own: Spelling, seen: Evidence) -> Spelling:
    """For new cells, whose order is `own`. Training may have seen only winter time, or summer."""
    offsets = list(trained.offsets)
    if len(offsets) == 1 and offsets[0] and not trained.zone:
        offsets += [o for o in seen.of("offset") if o and abs(o - offsets[0]) <= _SUMMER]
    return replace(trained, order=own.order, offsets=offsets, fault=own.fault)
