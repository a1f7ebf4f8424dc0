"""Which columns are text, and what their cells become."""

import itertools
import uuid

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldfit.encoding import words
from foldfit.encoding.words import Text, is_text

GIVEN = ["Ann", "Bob", "Cara", "Dev", "Eli", "Femi", "Gus", "Hana", "José", "Kim"]
FAMILY = ["Smith", "Ng", "O'Neil", "Patel", "García", "Lund", "Okoye", "Weiss", "Day-Lewis", "Ito"]
PEOPLE = list(itertools.product(GIVEN, FAMILY))
THINGS = [
    f"{colour} {thing}"
    for colour in ("Red", "Blue", "Grey", "Pale")
    for thing in ("Shirt", "Sock", "Hat", "Coat", "Scarf")
]
NOT_TEXT = {
    "key": [str(uuid.UUID(int=(n * 7**44) % 2**128)) for n in range(100)],
    "mail": [f"{first}.{last}@example.com" for first, last in PEOPLE],
    "page": [f"https://example.com/shop/{thing.replace(' ', '-')}" for thing in THINGS],
    "name": [f"{first} {last}" for first, last in PEOPLE],
    "batter": [f"{last}, {first} J." for first, last in PEOPLE],
    "customer_name": [f"{first} van der {last}".lower() for first, last in PEOPLE],
    "phone": [f"+44 20 {7000 + n % 9} {1000 + 37 * n}" for n in range(100)],
    "postcode": [
        f"SW{n % 9} {n % 7}{a}{b}" for n, (a, b) in enumerate(itertools.product("ABDEF", "JLNPQ"))
    ],
    "stamp": [f"{n % 9}/{n % 7}/2017 {n % 5}:00" for n in range(100)],
    "shop": [f"Store {n}" for n in range(100)],
    "degree": ["High school", "Some college", "Bachelor degree", "Master degree"],
    "state": [*FAMILY, *GIVEN, "New York", "New Jersey", "North Dakota", "South Dakota"],
}
TEXT = {
    "product": THINGS,
    "name": [f"{thing} size {size}" for thing in THINGS for size in "SML"],
    "genres": ["|".join(own) for own in itertools.combinations(GIVEN, 2)],
    "memory": [f"{ram}GB {disk}GB" for ram in (4, 8, 16, 32) for disk in (128, 256, 512, 900)],
}


@pytest.mark.parametrize("name", NOT_TEXT)
def test_keys_people_and_short_lists_are_not_text(name):
    assert not is_text(name, pl.Series(NOT_TEXT[name] * 3))


@pytest.mark.parametrize("name", TEXT)
def test_phrases_that_share_words_or_units_are(name):
    assert is_text(name, pl.Series(TEXT[name]))


def figures(cells, new):
    text = Text.learn(pl.Series(cells))
    values = text.encode(pl.Series([new]))[0]
    return {own.name: value for own, value in zip(text.figures, values, strict=False)}


@pytest.mark.parametrize(
    ("pattern", "new", "expected"),
    [
        ("{}00.0HP {}.5L V6", "3.7 Liter, 350 hp", {"in hp": 350, "in l": 3.7}),
        ("{}-Speed A/T {}", "6 speed", {"in speed": 6}),
        ("{} bed flat, {},000 sq ft", "3 Bedrooms 1,250sqft", {"in bed": 3, "in sqft": 1250}),
        ("{}GB RAM {}00GB", "0.5TB disk, 4 GB", {"in gb": 500, "in gb, the lesser": 4}),
        ("201{} Honda {},5l", "Ford (2014) 1,6L", {"year": 2014, "in l": 1.6}),
        ("{}kg box {}", "a 5000kg box", {"in kg": 9.8}),
        ("{}kg box {}", "model X5kg", {"in kg": np.nan}),
    ],
)
def test_figures_with_a_common_unit_become_numbers(pattern, new, expected):
    cells = [pattern.format(n, n) for n in range(1, 10)] * 6
    assert figures(cells, new) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    "pattern",
    [
        "{n} Main Street",
        "{house} Elm Road",
        "{few}th Avenue",
        "part A{n}X",
        "v1.{few} beta",
        "rev 1.2.{few}b",
        "2WD or 2L",
    ],
)
def test_house_numbers_ordinals_and_codes_are_not_figures(pattern):
    assert (
        figures(
            [pattern.format(n=7 * n, house=1500 + 11 * n, few=n % 5 + 4) for n in range(100)], ""
        )
        == {}
    )


def test_a_word_needs_two_rows_and_the_vocabulary_has_a_limit(monkeypatch):
    cells = pl.Series(["Civic EX car", "civic LX car", "CIVIC-ex car", "Ünique car"])
    assert Text.learn(cells).words == ["civic", "ex"]
    monkeypatch.setattr(words, "MOST_WORDS", 1)
    assert Text.learn(cells).words == ["civic"]


def test_a_few_long_cells_do_not_widen_every_row():
    essay = " ".join(f"w{n}" for n in range(1000))
    assert Text.learn(pl.Series([*THINGS * 50, essay, essay + "!"])).width < 300
    assert (
        Text.learn(
            pl.Series([*(f"{t} {n}" for t in THINGS for n in GIVEN * 5), essay, essay])
        ).width
        < 30
    )


PIECES = [*'É東370L_x ., -"%/\t', "Civic", "ex", "2014", "000", "hp", "tb", "GB", "m2", "sq", "th"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
KNOWN = Text.learn(
    pl.Series(
        [None, *(f"Civic ex é 東 {n}hp {n}.7L {n}GB {n}TB {n}m2 201{n}" for n in range(9))] * 3
    )
)


@given(st.lists(CELLS, min_size=1, max_size=8))
def test_a_cell_alone_gets_what_it_gets_in_a_batch(cells):
    alone = [KNOWN.encode_one(cell) for cell in cells]
    np.testing.assert_array_equal(KNOWN.encode_many(pl.Series(cells)), alone)


def test_so_does_one_in_any_script():
    signs = [*map(chr, [*range(0x530), *range(0x2000, 0x2130)])]
    cells = [f"{sign}ex{sign}civic 3hp{sign} {sign}4gb" for sign in signs] + signs
    cells = [cell for cell in cells if words._ALIKE.fullmatch(cell.lower())]
    np.testing.assert_array_equal(
        KNOWN.encode_many(pl.Series(cells)), [*map(KNOWN.encode_one, cells)]
    )


@given(st.lists(st.sampled_from(["civic", "ex", "é", "new", "3hp", "4gb", "2tb"]), min_size=1))
def test_case_order_and_repeats_change_nothing(parts):
    first, second = KNOWN.encode(pl.Series([" ".join(parts), ";  ".join(parts[::-1] * 2).upper()]))
    count = len(KNOWN.figures)
    np.testing.assert_array_equal(first[:count], second[:count])
    found = {KNOWN.words[int(code)] for code in second[count:] if code >= 0}
    assert found == set(parts) & set(KNOWN.words)
