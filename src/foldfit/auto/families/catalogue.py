"""The families that `--models` names, simplest first, and the facts about each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    searched: str  # the setting along its validation curve
    heeds: tuple[str, ...]  # the options that fix one of its settings
    sentence: str  # how it works, filled in with its settings
    plain_sentence: str = ""  # if it works differently when asked for by name
    readable: bool = False  # whether its coefficients mean something to a reader
    holds_rows: bool = False


FAMILIES = {
    "linear": Family("alpha", ("alpha",), "a weighted sum of the columns", readable=True),
    "polynomial": Family(
        "degree",
        ("degree", "alpha"),
        "a polynomial of degree {degree} in the columns",
        readable=True,
    ),
    "spline": Family("knots", ("degree", "alpha"), "a smooth curve for each column, added up"),
    "radial": Family(
        "width",
        ("alpha",),
        "a smooth surface of bumps around training rows, in a distance learned from the data",
        "a weighted sum of {centers} bumps around training rows",
        holds_rows=True,
    ),
    "knn": Family(
        "k",
        ("k",),
        "a curve for each column, corrected by the errors at the {k} most similar training rows",
        "the average of the {k} nearest training rows",
        holds_rows=True,
    ),
    "kernel": Family(
        "width",
        ("bandwidth",),
        "an average of similar training rows, in a distance learned from the data",
        "an average of the training rows, weighted by how near they are",
        holds_rows=True,
    ),
}
_MEAN = Family("", (), "the mean of the target, whatever the other columns say", readable=True)


def family(name: str) -> Family:
    """Of a line on the leaderboard, which may be the baseline."""
    return FAMILIES.get(name, _MEAN)


def heeding(option: str) -> list[str]:
    """The families that heed an option. Given alone, it asks for the first of them."""
    return [name for name, facts in FAMILIES.items() if option in facts.heeds]
