"""The elastic net on cross-products with a unit diagonal, along a falling list of penalties.

It minimises b'Hb - 2c'b + 2 sum(limit |b|), where H includes the ridge. At the optimum the pull
c - Hb equals the limit, with b's sign, on each active term, and is within it on the others.
Coordinate descent gets there in a few sweeps if the terms are nearly unrelated. Otherwise an
active-set method finishes exactly, with a Cholesky factor that gains or loses a term at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Indices

SLACK = 2e-14  # of a pull, relative to the numbers that it is added up from
_DEPENDENT = 1e-13  # the share of a term's square that the active terms leave unexplained
_SWEEPS = 40


class _State(NamedTuple):
    gram: Floats
    ridge: Floats
    limit: Floats
    b: Floats
    pull: Floats
    signs: Floats  # of the terms in the factor, and 0 for the others
    active: Indices
    upper: Floats  # U'U = H, over `active`
    work: Floats


@helper
def _move(state: _State, term: int, change: float) -> None:
    state.b[term] += change
    state.pull[term] -= change * state.ridge[term]
    pull, row = state.pull, state.gram[term]
    for other in range(len(pull)):
        pull[other] -= change * row[other]


@helper
def _descend(state: _State, slack: float) -> bool:
    for _ in range(_SWEEPS):
        moved = False
        for term in range(len(state.b)):
            curvature = state.gram[term, term] + state.ridge[term]
            free = state.pull[term] + curvature * state.b[term]
            wanted = np.sign(free) * max(abs(free) - state.limit[term], 0.0) / curvature
            change = wanted - state.b[term]
            if abs(change) * curvature > slack or (change and not wanted):
                _move(state, term, change)
                moved = True
        if not moved:
            return True
    return False


@helper
def _forward(upper: Floats, size: int, vector: Floats) -> None:
    for i in range(size):
        vector[i] /= upper[i, i]
        known, rest, row = vector[i], vector[i + 1 : size], upper[i, i + 1 : size]
        for j in range(len(rest)):
            rest[j] -= known * row[j]


@helper
def _backward(upper: Floats, size: int, vector: Floats) -> None:
    for i in range(size - 1, -1, -1):
        total, rest, row = vector[i], vector[i + 1 : size], upper[i, i + 1 : size]
        for j in range(len(rest)):
            total -= rest[j] * row[j]
        vector[i] = total / upper[i, i]


@helper
def _drop(state: _State, size: int, place: int) -> None:
    """Take a column out of the factor, and rotate its rows back into a triangle."""
    upper = state.upper
    state.signs[state.active[place]] = 0.0
    for i in range(size):
        for j in range(max(place, i - 1), size - 1):
            upper[i, j] = upper[i, j + 1]
    for i in range(place, size - 1):
        state.active[i] = state.active[i + 1]
        first, second = upper[i, i : size - 1], upper[i + 1, i : size - 1]
        length = np.hypot(first[0], second[0])
        cosine, sine = first[0] / length, second[0] / length
        for j in range(len(first)):
            a, b = first[j], second[j]
            first[j], second[j] = cosine * a + sine * b, cosine * b - sine * a


@helper
def _advance(state: _State, size: int, longest: float) -> int:
    """Go along `work` until an active term reaches zero, and give its place, or else -1."""
    length, blocking = longest, -1
    for i in range(size):
        term = state.active[i]
        if state.work[i] * state.signs[term] < 0 and abs(state.b[term] / state.work[i]) <= length:
            length, blocking = abs(state.b[term] / state.work[i]), i
    for i in range(size if length < np.inf else 0):
        term = state.active[i]
        _move(state, term, -state.b[term] if i == blocking else length * state.work[i])
    return blocking


@helper
def _excess(state: _State, term: int) -> float:
    return float(state.pull[term] - state.signs[term] * state.limit[term])


@helper
def _admit(state: _State, size: int, term: int) -> int:
    """Add a term to the factor, whose new size is returned. One that the active terms already
    span changes only the penalty, so it is traded against them until some term reaches zero."""
    work, upper, square = state.work, state.upper, state.gram[term, term] + state.ridge[term]
    state.signs[term] = np.sign(state.b[term] if state.b[term] else state.pull[term])
    state.active[size], left = term, square
    for i in range(size):
        work[i] = state.gram[term, state.active[i]]
    _forward(upper, size, work)
    for i in range(size):
        upper[i, size] = work[i]
        left -= work[i] ** 2
    upper[size, size] = np.sqrt(max(left, _DEPENDENT * square))
    if left > _DEPENDENT * square:
        return size + 1
    _backward(upper, size, work)
    work[size], slope = -1.0, 0.0
    for i in range(size + 1):
        slope += work[i] * _excess(state, state.active[i])
    for i in range(size + 1 if slope < 0 else 0):
        work[i] = -work[i]
    blocking = _advance(state, size + 1, np.inf)
    if blocking < 0:
        return size + 1
    _drop(state, size + 1, blocking)
    return size


@helper
def _finish(state: _State, size: int, slack: float) -> int:
    """The factor's size at the optimum, or -1 if rounding sends the steps in a circle."""
    settled = False
    for _ in range(100 + 50 * len(state.b)):
        entering: Any = np.intp(-1)
        worst = slack if settled else np.inf
        for term in range(len(state.b)):
            if not state.signs[term]:
                if state.b[term]:
                    entering = term
                    break
                if abs(state.pull[term]) - state.limit[term] > worst:
                    entering, worst = term, abs(state.pull[term]) - state.limit[term]
        if entering >= 0:
            size, settled = _admit(state, size, entering), False
        elif settled:
            return size
        else:
            for i in range(size):
                state.work[i] = _excess(state, state.active[i])
            _forward(state.upper, size, state.work)
            _backward(state.upper, size, state.work)
            blocking = _advance(state, size, 1.0)
            settled = blocking < 0
            if not settled:
                _drop(state, size, blocking)
                size -= 1
    return -1


@kernel
def _follow(state: _State, cross: Floats, ridges: Floats, limits: Floats, out: Floats) -> bool:
    size: Any = np.intp(0)  # a literal would compile every helper twice
    solved = True
    for number in range(len(out)):
        scale = 0.0
        for term in range(len(cross)):
            if state.ridge[term] != ridges[number, term]:
                size = 0
            state.ridge[term], state.limit[term] = ridges[number, term], limits[number, term]
            state.pull[term], out[number, term], state.b[term] = cross[term], state.b[term], 0.0
            scale = max(scale, abs(cross[term]))
        for term in range(len(cross)):  # afresh, so that rounding does not gather
            if out[number, term]:
                _move(state, term, out[number, term])
                scale += abs(out[number, term])
            if not size:
                state.signs[term] = 0.0
        if size or not _descend(state, SLACK * scale):
            size = _finish(state, size, SLACK * scale)
            solved, size = solved and size >= 0, max(size, 0)
        for term in range(len(cross)):
            out[number, term] = state.b[term]
    return solved


def follow(
    gram: Floats, cross: Floats, ridges: Floats, limits: Floats, start: Floats
) -> tuple[Floats, bool]:
    """Coefficients by penalty and term, like `ridges` and `limits`, and whether all are optimal."""
    count, out = len(cross), np.empty(limits.shape)
    ridge, limit, pull, signs, work = np.zeros((5, count))
    active, upper = np.zeros(count, np.intp), np.empty((count, count))
    gram, ridges, limits = map(np.ascontiguousarray, (gram, ridges, limits))
    state = _State(gram, ridge, limit, start.copy(), pull, signs, active, upper, work)
    return out, _follow(state, np.ascontiguousarray(cross), ridges, limits, out)
