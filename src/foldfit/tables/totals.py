"""Which rows sum up others. A label only makes a row a suspect: its numbers must add up too."""

import re
from collections import Counter

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.tables.ledger import LAST_ROWS, SUMS, Ledger, Suspect

BARE_LABEL = re.compile(
    rf"(?i)((grand|sub|overall)[ -]?)?({SUMS}|all)( (all|overall|g.n.ral)| ?\(.*\))?\W*"
)
# How surely a row adds up: as one row repeats another, as a few rows may by chance, or beyond it.
_TWIN, _LIKELY, _SURE = 1, 2, 3
_ROUNDED, _EXACT = 5e-3, 1e-6  # relative errors of a sum
_PATIENCE = 20  # rows of one label that fail, after which it is a level


def _grade(suspect: Suspect, stretches: Floats, ranges: Floats, *, alone: bool) -> Floats:
    """For each stretch of rows, given like a suspect's `above`. A row is `alone` with its label."""
    own, (sums, counts, terms) = suspect.values, stretches.transpose(1, 0, 2)
    filled, bare = np.count_nonzero(np.nan_to_num(own)), bool(BARE_LABEL.fullmatch(suspect.label))
    size = np.where(own == 0, np.nan, np.abs(own))  # a zero agrees too easily to be evidence
    # An ordinary row lies near the mean, so only a label that never recurs can stand for one.
    means = np.abs(own * counts - sums) < np.minimum(ranges / 100, size / 20) * counts
    averages = (3 * (means & (counts > 2)).sum(axis=1) > 2 * filled) & alone
    if re.search("(?i)average|mean", suspect.label):
        return np.where(averages, _SURE if bare and filled > 1 else _LIKELY, 0)
    near = np.abs(own - sums) <= _ROUNDED * size
    adds = near & (terms > 1)
    exact = adds & (np.abs(own - sums) <= _EXACT * size)
    if not suspect.label:
        gappy = not all(suspect.cells) and not re.search(r"[^\W\d]{2}", suspect.text)
        enough = gappy | (counts.max(axis=1) >= (8 if filled > 1 else 20))
        every = (exact.sum(axis=1) == filled) & (exact & (terms > 3)).any(axis=1)
        return np.where(every & enough, _SURE, 0)
    most = 2 * near.sum(axis=1) > filled
    # Small counts add up by chance, so one such column is not enough.
    telling = adds & (most[:, None] | (size >= 20) | (own % 1 != 0))
    sure = (telling & (exact | bare) & (most[:, None] | (terms > 4))).any(axis=1)
    sure |= (most & (adds.sum(axis=1) > 1)) | (averages & bare & (filled > 1))
    twin = most & (counts.max(axis=1) == 1)
    return np.select([sure, telling.any(axis=1), twin], [_SURE, _LIKELY, _TWIN])


def _scan(
    suspects: list[Suspect],
    aboves: list[Floats],
    levels: set[str],
    ranges: Floats,
    labels: Counter[str],
) -> list[int]:
    """Each suspect's grade. One that adds up is taken out of the sums for those after it."""
    removed = 0 * aboves[0]
    starts, latest, grades = [removed], [removed], []  # where the stretch of a total may begin
    failures: Counter[str] = Counter()
    for suspect, above in zip(suspects, aboves, strict=True):
        here, label, grade = above - removed, suspect.label, 0
        at_an_end = suspect.starts_file or suspect.from_end < LAST_ROWS
        if (label not in levels and failures[label] < _PATIENCE) if label else at_an_end:
            bounds = np.array([starts[0], *starts[-30:], *latest[-2:]])
            found = _grade(
                suspect, here - bounds, ranges, alone=labels[label] == 1 or not suspect.from_end
            )
            grade, start = int(found.max()), bounds[found.argmax()]
            failures[label] += -1 if grade else 1
        if grade:
            removed = removed + suspect.own
            # It closes the groups within it.
            starts = [*(bound for bound in starts if bound[1].sum() <= start[1].sum()), here]
        elif suspect.starts_file or not suspect.from_end:
            starts += [here, here + suspect.own]
        elif label:
            latest.append(here + suspect.own)
        grades.append(grade)
    return grades


def find_totals(suspects: list[Suspect], ledger: Ledger, ranges: Floats) -> list[Suspect]:
    """A label is a total's if nearly all its rows add up: surely, or along with most other labels.

    Totals stand below their rows or above them. `ranges` are those of the measured columns.
    """
    levels: set[str] = set()
    above = [suspect.above for suspect in suspects]
    below = [ledger.totals - suspect.above - suspect.own for suspect in reversed(suspects)]
    while True:
        both = (
            _scan(suspects, above, levels, ranges, ledger.labels),
            _scan(suspects[::-1], below, levels, ranges, ledger.labels)[::-1],
        )
        graded = {s: grade for s, grade in zip(suspects, max(both, key=sum), strict=True) if grade}
        counts = Counter(suspect.label for suspect in graded if suspect.label)
        adding = {label for label, count in counts.items() if count >= 0.8 * ledger.labels[label]}
        grades = [grade for suspect, grade in graded.items() if suspect.label in adding]
        if 2 * len(adding) <= len(ledger.labels) or (
            _SURE not in grades and grades.count(_LIKELY) < 3
        ):
            adding &= {suspect.label for suspect, grade in graded.items() if grade == _SURE}
        if 3 * len(adding) <= len(ledger.labels):  # among many such labels, some add up by chance
            adding = set(filter(BARE_LABEL.fullmatch, adding))
        if counts.keys() <= adding:
            return list(graded)
        levels |= counts.keys() - adding
