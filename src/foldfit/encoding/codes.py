"""Codes such as -999, which stand for a missing number."""

from collections import Counter

from foldfit.encoding.evidence import Evidence, Seen

_NINES = {float("9" * whole + "." + "9" * more) for whole in range(1, 11) for more in range(4)} - {
    9,
    9.9,
}
_REPEATS = {-float(digit * count) for digit in "78" for count in range(3, 6)} | {-32768, -32767}
# A loss of everything is -100, so that is never a code.
_ROUND = {-float(digit * 10**zeros) for digit in range(1, 10) for zeros in range(2, 7)} - {-100}
CODES = frozenset(_NINES | {-code for code in _NINES} | _REPEATS | _ROUND)
SMALL_CODES = frozenset(range(-9, 0))  # which are too often real to be blanked unasked
_HEAPED, _SHORTEST_SCALE = 3, 5  # times an even share of the cells, on a scale from 0 to this


def is_apart(code: float, rest: Seen) -> bool:
    """By more than the range of the other values, or by its sign."""
    return max(rest.low - code, code - rest.high) > rest.high - rest.low or code < 0 <= rest.low


def suspects(seen: Evidence, mark: str) -> dict[float, int]:
    if ("coded", "") not in seen or not (rest := seen.range(mark)).cells:
        return {}
    return {code: cells for code, cells in seen.codes(mark).items() if is_apart(code, rest)}


def small_suspects(seen: Evidence) -> dict[float, int]:
    """The only negative value, if a gap or its frequency sets it apart. The -1 of a frost or of a
    basement adjoins the other values, and is no commoner than they are."""
    rest = seen.one("unsigned")
    for code, own in seen.of("only negative").items():
        alone = own.cells + rest.cells == seen.count("number")
        gap = rest.low - code > 1 and rest.high > max(rest.low, 2)
        heaped = rest.high >= _SHORTEST_SCALE and own.cells * rest.high >= _HEAPED * rest.cells
        if alone and own.cells > 1 and (gap or heaped):
            return {code: own.cells}
    return {}


def _reach(code: float, rest: Seen) -> float:
    """How many times larger a code is than any other value."""
    return 0.0 if rest.low <= code <= rest.high else abs(code) / (rest.largest or abs(code))


def _is_plain(code: float, seen: Evidence, mark: str, columns: int) -> bool:
    """A price, a stake or a limit can look like a code, and a list of prices has few others."""
    rest, others = seen.range(mark), seen.distinct()
    reach = _reach(code, rest)
    if code in _ROUND:
        return others > 2 and reach >= (3 if columns > 2 else 10)
    if code > 0:
        return reach >= 4 and (others > 10 or others == rest.high - rest.low + 1)
    return others > 1 and (reach >= 2 or (rest.low >= 0 and (code <= -999 or code % 1 == 0)))


def find_codes(columns: dict[str, tuple[Evidence, str]]) -> dict[str, list[float]]:
    """From each number's evidence and decimal mark. Only a negative code serves other columns."""
    repeated = [
        (name, code)
        for name, (seen, mark) in columns.items()
        for code, cells in suspects(seen, mark).items()
        if cells > 1
    ]
    uses, codes = Counter(code for _, code in repeated), dict[str, set[float]]()
    for name, code in repeated:
        if _is_plain(code, *columns[name], uses[code]):
            codes.setdefault(name, set()).add(code)
    for code in {code for own in codes.values() for code in own if code < 0}:
        for name, (seen, mark) in columns.items():
            rest = seen.range(mark)
            if is_apart(code, rest) and (rest.low >= 0 or _reach(code, rest) >= 2):
                codes.setdefault(name, set()).add(code)
    return {name: sorted(own) for name, own in codes.items()}
