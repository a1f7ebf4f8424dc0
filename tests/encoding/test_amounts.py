"""Amounts with a currency, a unit or a sign in words keep their values, or the user is told."""

import warnings

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import InputError, read_table

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")

STEPS = range(40)


def read(cells, target=None, beside=None, **options):
    """The typed table, and its warnings as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = read_table({"a": cells} | ({"b": beside} if beside else {}), target, **options)
    return table, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("beside", [None, ["1.5", "2.25"]])
def test_euros_that_may_be_thousands_are_a_question(beside):
    cells = ["186.206 €", "80.125 €"]
    with pytest.raises(InputError, match=r"'186.206 €'.*--decimal"):
        read(cells, beside=beside)
    for mark, first in {",": 186_206, ".": 186.206}.items():
        table, said = read(cells, decimal=mark)
        assert (table["a"][0], said) == (first, "")


def test_the_given_mark_spares_a_column_that_plainly_has_the_other(save):
    path = save("a,b,c\n186.206 €,1.125,1.250\n80.125 €,2.25,2.5\n9.000 €,3.5,3.000\n")
    assert read_table(path, decimal=",").row(0) == (186_206, 1.125, 1250)


@pytest.mark.parametrize(
    ("cells", "beside", "first", "warned"),
    [
        (["1.459 €", "1.502 €"], None, 1.459, True),
        (["$99.125", "$101.500"], None, 99.125, True),
        (["1.459 €", "0.989 €"], None, 1.459, False),
        (["1.459 €", "1.502 €"], ["58.36 €", "20.00 €"], 1.459, False),
        (["186.206 €", "80.125 €"], ["0,5", "2,25"], 186_206, False),
        (["€1.250M", "€2.125M"], None, 1_250_000, False),
        (["186.206", "80.125"], None, 186.206, False),
        (["186.206 kg", "80.125 kg"], None, 186.206, False),
    ],
)
def test_ordinary_three_decimals_are_read(cells, beside, first, warned):
    table, said = read(cells, beside=beside)
    assert (table["a"][0], "--decimal" in said) == (first, warned)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["70p", "£1.37", "£2"], [0.7, 1.37, 2]),
        (["70p", "50p", "£2"] * 9, [0.7, 0.5, 2] * 9),
        (["70¢", "$1.37", "5c"], [0.7, 1.37, 0.05]),
        (["2.5k", "1655", "2003"], [2500, 1655, 2003]),
        (["1.2M", "3.4M", "950,000", "1,000.5"], [1.2e6, 3.4e6, 950_000, 1000.5]),
        (["2 years", "3 years", "6 months", "1461 days"], [2, 3, 0.5, 4]),
    ],
)
@pytest.mark.parametrize("target", [None, "a"])
def test_amounts_convert(cells, expected, target):
    table, said = read(cells, target, beside=["x"] * len(cells))
    assert table["a"].to_list() == pytest.approx(expected)
    assert not said


@pytest.mark.parametrize("cells", [["300K", "310K", "295"], ["45k", "52", "61"], ["4 K", "295"]])
def test_a_k_that_may_have_been_left_off_multiplies_nothing(cells):
    assert np.nanmax(read(cells)[0].to_numpy()) < 400


@pytest.mark.parametrize(
    ("minus", "plus"),
    [("{} CR", "{} DR"), ("{} CR", "{}"), ("${} Cr", "${}"), ("▼{}", "▲{}"), ("{} out", "{} back")],
)
@pytest.mark.parametrize("negative", [0.1, 0.5, 0.9])
def test_a_sign_in_words_is_learned_or_refused(rng, minus, plus, negative):
    is_word = "out" in minus
    y = rng.uniform(1, 500, 100).round(2)
    y[: 50 if is_word else round(100 * negative)] *= -1
    cells = [(minus if v < 0 else plus).format(abs(v)) for v in y]
    model = foldfit.fit({"a": cells, "y": y}, "y", degree=1, alpha=0)
    assert model.predict({"a": [minus.format(300), plus.format(30)]}) == pytest.approx([-300, 30])
    with pytest.raises(InputError, match="mixes the units" if is_word else "minus sign"):
        foldfit.fit({"a": cells, "y": y}, "a", degree=1)


def test_a_target_of_credits_alone_is_read():
    assert read(["5.50 CR", "0.00", "7.25 CR"], "a", [1, 2, 4])[0]["a"].to_list() == [5.5, 0, 7.25]


@pytest.mark.parametrize(
    ("cells", "warned"),
    [
        ([f"{n}{'ADEH'[n % 4]}" for n in STEPS], True),
        ([f"{n}.5 {'qrtxyz'[n % 6]}{'qxz'[n % 7 % 3]}" for n in STEPS], True),
        ([f"{n} {['Elm', 'Oak', 'High'][n % 3]} Road" for n in STEPS], False),
        (["720p", "1080p", "1080i"] * 9, False),
    ],
)
def test_many_numbers_that_stay_labels_are_warned_of(cells, warned):
    table, said = read(cells)
    assert (table["a"].to_list(), "not read as numbers" in said) == (cells, warned)
    model = foldfit.fit({"a": cells, "y": range(len(cells))}, "y", degree=1, categorical=["a"])
    assert "not read as numbers" not in str(model.summary["warnings"])


def test_a_target_is_told_what_becomes_of_its_cells():
    def fitted(odd, usual):
        cells = [(usual if n % 8 else odd).format(100 + n) for n in STEPS]
        summary = foldfit.fit({"x": STEPS, "y": cells}, "y", degree=1).summary
        return summary["rows_used"], " ".join(summary["warnings"])

    rows, said = fitted("${}/wk", "${}/mo")
    assert rows == 35
    assert "its 5 cells in '$/wk' are read as missing" in said
    rows, said = fitted("<{}", "{}")
    assert rows == 40
    assert "its mark is ignored" in said


@pytest.mark.parametrize(
    ("values", "code", "count", "warned"),
    [
        (range(18, 80), -1, 2, True),
        (range(80), -1, 17, True),
        ([1, 2, 3, 4, 5] * 20, -9, 5, True),
        (range(18, 80), -1, 1, False),
        ([*range(25)] * 4, -1, 4, False),
        ([0, 1] * 10, -1, 60, False),
        ([1] * 20, -1, 20, False),
        ([-0.5, *range(18, 80)], -1, 17, False),
    ],
)
def test_an_only_negative_is_kept_and_may_be_warned_of(values, code, count, warned):
    numbers = pl.Series([*values, *[code] * count], dtype=pl.Float64)
    for cells in (numbers, numbers.cast(pl.String)):
        table, said = read(cells)
        assert table["a"].to_list() == numbers.to_list()
        assert (f"--missing={code}" in said) == warned


def test_new_rows_in_any_unit_that_converts_are_converted():
    def model(unit):
        cells = [unit.format(n) for n in STEPS]
        return foldfit.fit({"a": cells, "y": STEPS}, "y", degree=1, alpha=0)

    ages = ["3 weeks", "6 months", "2 years"]
    assert model("{} years").predict({"a": ages}) == pytest.approx([21 / 365.25, 0.5, 2])
    assert model("£{}").predict({"a": ["70p"]}) == pytest.approx([0.7])
    for unit, cell in {"{} kg": "3 lb", "{} C": "$3", "{}": "3 CR"}.items():
        with pytest.raises(InputError, match="but in training"):
            model(unit).predict({"a": [cell]})
