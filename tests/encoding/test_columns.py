"""Each guess about a column: where it is right, and an ordinary table that it would get wrong."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import foldfit
from foldfit import FoldfitWarning, InputError, read_table

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def column(cells, name="a", **options):
    return read_table({name: [None if c is None else str(c) for c in cells]}, **options)[
        name
    ].to_list()


def means(cells, **options):
    """What a model makes of each level, when the target is the level's place in `cells`."""
    data = pl.DataFrame({"a": pl.concat([pl.Series(cells)] * 30)})
    y = np.tile(np.arange(len(cells)), 30) + np.repeat(np.linspace(-0.1, 0.1, 30), len(cells))
    model = foldfit.fit(data.with_columns(y=y), "y", degree=1, alpha=0, **options)
    return model.predict(data.head(len(cells))).round(1).tolist()


@pytest.mark.parametrize(
    ("values", "code", "is_code"),
    [
        (np.linspace(0.15, 1.3, 60), -9.99, True),
        (np.arange(60) % 5, 99, True),
        (np.arange(18, 90), 999, True),
        (np.arange(18, 90), -99, True),
        (np.linspace(0, 9e4, 60), -999, True),
        (np.linspace(-12, 35, 60), -99.9, True),
        (np.linspace(0.1, 8, 60), -200, True),
        (np.linspace(10, 300, 60), -100, False),
        (np.linspace(160, 200, 60), -200, False),
        ([5, 10, 15] * 20, 99, False),
        (np.linspace(4.99, 19.99, 60), -9.99, False),
        (np.linspace(100, 400, 60), 999, False),
    ],
)
def test_missing_codes(values, code, is_code):
    data = pl.DataFrame({"a": np.append(values, [code] * 15).astype(float)})
    for form in (data, data.cast(pl.String)):
        assert read_table(form)["a"].null_count() == 15 * is_code


def test_a_code_in_doubt_is_kept_with_a_warning():
    with pytest.warns(FoldfitWarning, match="'a' has 999 in 2 cells.*--missing=999"):
        assert column([*range(100, 400, 7), 999, 999])[-1] == 999


def test_a_code_does_not_spread_to_a_column_where_it_is_a_value(rng):
    area, children = rng.uniform(30, 60, 300).round(), np.append(rng.integers(0, 5, 294), [99] * 6)
    model = foldfit.fit({"area": area, "children": children, "y": 1000 * area}, "y", degree=1)
    assert model.summary["missing_cells"] == {"children": 6}
    assert model.predict({"area": [99, 50], "children": [1, 99]}) == pytest.approx([99_000, 50_000])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["AA", "Aa", "aa"], [0, 1, 2]),
        (["AABB", "AaBb", "aabb"], [0, 1, 2]),
        (["mW", "MW"], [0, 1]),
        (["001x7abcDE", "001x7abcDe"], [0, 1]),
        (["3.1", "3.10", "3.2"], [0, 1, 2]),
        (["1", "01", "001"], [0, 1, 2]),
        (["Oslo", "OSLO ", "AA", "aa"], [0.5, 0.5, 2, 3]),
        (["McLean", "MCLEAN", "no", "No"], [0.5, 0.5, 2.5, 2.5]),
        (["007", "7.0", "8"], [0.5, 0.5, 2]),
        (["EU", "NA", None], [0, 1, 2]),
        (["Na", "Nan", "Null", None], [0, 1, 2, 3]),
        (["Oslo", "N/A", None], [0, 1.5, 1.5]),
    ],
)
def test_levels(cells, expected):
    assert means(cells, categorical=["a"]) == expected


def test_merging_and_keeping_apart_are_both_warned_of():
    with pytest.warns(FoldfitWarning) as caught:
        means(["Oslo", "OSLO", "AA", "aa"])
    text = " ".join(str(warning.message) for warning in caught)
    assert "'OSLO', 'Oslo'. They are read as one" in text
    assert "'AA', 'aa'. They are kept apart" in text


def test_versions_in_a_file_stay_apart(save):
    path = save("v,y\n" + "".join(f"3.1,{n / 99}\n3.10,{5 + n / 99}\n" for n in range(20)))
    model = foldfit.fit(path, "y", categorical=["v"], degree=1)
    assert model.predict(save("v\n3.10\n3.1\n")).round().tolist() == [5, 0]


def test_rows_that_differ_only_in_a_levels_case_are_no_copies(rng):
    x = rng.normal(size=40)
    data = pl.DataFrame({"g": ["AA"] * 40 + ["aa"] * 40, "x": [*x, *x], "y": [*x, *x]})
    assert not any("copies" in w for w in foldfit.fit(data, "y", degree=1).summary["warnings"])


@pytest.mark.parametrize("kind", [pl.Int64, pl.UInt64, pl.Decimal(20, 0), pl.String])
def test_long_identifiers_stay_apart(kind):
    assert means(pl.Series([10**18 + 1, 10**18 + 2, None]).cast(kind)) == [0, 1, 2]


def test_long_identifiers_from_pandas():
    ids = [10**18 + 1, 10**18 + 2]
    data = pd.DataFrame({"a": pd.array([*ids, None], "Int64"), "b": [*map(Decimal, ids), None]})
    assert read_table(data).rows()[:2] == [(str(n), str(n)) for n in ids]


def test_na_is_a_level_only_among_codes_or_beside_blanks():
    assert column(["EU", "NA", "AS"]) == ["EU", "NA", "AS"]
    assert column(["Europe", "NA", None]) == ["Europe", "NA", None]
    assert (
        column(["Europe", "NA"])
        == column(["Europe", "NA", None], missing=["NA"])[:2]
        == ["Europe", None]
    )


@pytest.mark.parametrize("marked", ["<{}", "{}#", "{}+", "≥ {}", "{}*", "{} (e)", "{}E", "{} UJ"])
def test_a_marked_number_is_a_number_and_a_flag(rng, save, marked):
    x, flag = rng.uniform(1, 50, 200).round(1), rng.random(200) < 0.25
    cells = [marked.format(v) if f else str(v) for v, f in zip(x, flag, strict=True)]
    path = save(pl.DataFrame({"x": cells, "y": 2 * x + 7 * flag}).write_csv())
    with pytest.warns(FoldfitWarning, match="'x' has numbers marked"):
        model = foldfit.fit(path, "y", degree=1)
    assert model.summary["columns"] == {"x": "number", "x mark": "category", "y": "target"}
    assert model.predict(read_table(path)) == pytest.approx(2 * x + 7 * flag)
    assert model.predict({"x": [marked.format(3), "3"]}) == pytest.approx([13, 6])


@pytest.mark.parametrize(
    ("usual", "rare"), [(" kmpl", " km/kg"), (" nM", " uM"), ("kg", "lb"), ("", "k")]
)
def test_each_unit_gets_a_column(rng, usual, rare):
    x, other = rng.uniform(1, 50, 300).round(1), np.arange(300) % 50 == 7
    cells = [f"{v}{rare if o else usual}" for v, o in zip(x, other, strict=True)]
    with pytest.warns(FoldfitWarning, match="'x' mixes the units"):
        model = foldfit.fit({"x": cells, "y": x * np.where(other, 9, 1)}, "y", degree=1)
    assert model.predict({"x": [f"5{usual}", f"5{rare}"]}) == pytest.approx([5, 45])
    assert model.predict({"x": [f"5{rare}"]}) == pytest.approx([45])


@pytest.mark.parametrize(
    "cells",
    [
        "2WD 4WD",
        "1st 2nd 3rd",
        "5A 5B 6A",
        "<18 18-25 26-40 65+",
        "1 2 3 other",
        "A1 B2",
        "1,2,3 1,2 4,5,6",
    ],
)
def test_labels_with_digits_stay_labels(cells):
    assert column(cells.split() * 10) == cells.split() * 10


def test_sums_of_money_are_multiplied_out():
    assert column(["$1.5M", "$20k", "$300"]) == [1.5e6, 2e4, 300]


def test_options_do_not_decide_how_rents_are_spelled(save):
    text = 'options,rent\n"1,2","1,577"\n"1,3","1,030"\n"2,3",{}\n"1,2",{}\n'
    assert read_table(save(text.format(594, 871)))["rent"].to_list() == [1577, 1030, 594, 871]
    with pytest.raises(InputError, match=r"'rent'.*--decimal"):
        read_table(save(text.format('"2,100"', '"1,200"')))


def test_thirds_beside_a_hundred_keep_their_point(save):
    cells = ["33.333", "66.667", "100", "0", "100", "100", "100", "100"]
    assert read_table(save("a,b\n" + "".join(f"{c},1\n" for c in cells)))["a"][0] == 33.333


def test_new_rows_are_spelled_as_in_training_unless_they_prove_otherwise(save):
    cells, y = ["1.250", "3,5", "800", "2.000", "41,25", "7"], [1250, 3.5, 800, 2000, 41.25, 7]
    model = foldfit.fit({"x": cells, "y": y}, "y", degree=1)
    for text, expected in {
        "x\n1.250": [1250],
        "x,n\n1.250,a": [1250],
        "x\n1.250\n2.5": [1.25, 2.5],
    }.items():
        assert model.predict(save(text)) == pytest.approx(expected)
    days = [f"{day}/02/2024" for day in range(1, 29)]
    model = foldfit.fit({"day": days, "y": range(1, 29)}, "y", degree=1)
    assert model.predict({"day": ["03/02/2024"]}) == pytest.approx([3])
    assert model.predict({"day": ["02/03/2024", "02/20/2024"]}) == pytest.approx([3, 20])


def test_true_is_one(rng):
    on, x = rng.random(40) < 0.5, rng.normal(size=40)
    for trained, asked in ((on, [1, 0]), (on.astype(str), [1.0, 0.0]), (1 * on, ["TRUE", "false"])):
        model = foldfit.fit({"on": trained, "x": x, "y": 5 * on + x}, "y", degree=1)
        assert model.predict({"on": asked, "x": [0, 0]}) == pytest.approx([5, 0], abs=1e-9)


def test_a_column_that_is_often_blank_may_be_wholly_so(rng):
    x, holiday = rng.normal(size=300), ["Easter", "Yule", *[None] * 8] * 30
    model = foldfit.fit({"x": x, "holiday": holiday, "y": x}, "y", degree=1)
    assert model.predict({"x": x, "holiday": [None] * 300}) == pytest.approx(x)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["57:21", "1:05:04"], [3441, 3904]),
        (["57:21.5", "2:00.25"], [3441.5, 120.25]),
        (["18:30", "09:15:30"], [66600, 33330]),
        (["36:15", "40:10:05"], [130500, 144605]),
        (["0 days 01:05:04", "1 day, 0:00:01"], [3904, 86401]),
    ],
)
def test_durations_have_one_unit(cells, seconds):
    assert np.multiply(column(cells), 3600) == pytest.approx(seconds)


def test_a_duration_is_the_same_from_pandas_parquet_and_text(rng, tmp_path):
    seconds = rng.integers(2400, 5000, 50)
    data = pd.DataFrame({"t": pd.to_timedelta(seconds, "s"), "y": seconds})
    data.to_parquet(tmp_path / "t")
    model = foldfit.fit(data, "y", degree=1)
    assert model.predict(tmp_path / "t") == pytest.approx(seconds)
    text = [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}".removeprefix("0:") for s in seconds]
    model = foldfit.fit({"t": text, "y": seconds}, "y", degree=1)
    assert model.predict({"t": ["57:21"]}) == pytest.approx([3441])
    assert model.predict(data) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2010-Q2", datetime(2010, 4, 1)),
        ("2010Q4", datetime(2010, 10, 1)),
        ("Q3 2010", datetime(2010, 7, 1)),
        ("2010M02", datetime(2010, 2, 1)),
        ("2010-W02", datetime(2010, 1, 11)),
        ("2010 March", datetime(2010, 3, 1)),
        ("20240120T090500Z", datetime(2024, 1, 20, 9, 5)),
        ("2024-01-20T09:05:01.25-03:30", datetime(2024, 1, 20, 9, 5, 1, 250_000)),
        ("2024-01-20 9:05 PM", datetime(2024, 1, 20, 21, 5)),
        ("20.01.2024 18.30.00", datetime(2024, 1, 20, 18, 30)),
        ("31/01/24", datetime(2024, 1, 31)),
        ("99-01-13", datetime(1999, 1, 13)),
    ],
)
def test_spellings_of_a_date(cell, expected):
    assert column([cell]) == column(["2000-01-01", cell, cell, cell])[-1:] == [expected]


def test_whole_numbers_are_dates_only_if_all_of_them_are():
    days, months = [20210101 + n for n in range(20)], [202101 + n for n in range(12)]
    assert read_table({"a": days})["a"][-1] == column(days)[-1] == datetime(2021, 1, 20)
    assert column(months, "month")[-1] == datetime(2021, 12, 1)
    assert column(months, "price")[-1] == 202112
    assert column([*days, 20210199])[0] == read_table({"a": days}, "a")["a"][0] == 20210101


@pytest.mark.parametrize("mark", "-/")
def test_a_year_that_may_come_first_is_a_question(mark):
    cells = [f"24{mark}01{mark}{day:02}" for day in range(1, 29)]
    with pytest.raises(InputError, match="--dates ymd"):
        column(cells)
    assert column(cells, dates="ymd")[12] == datetime(2024, 1, 13)
    assert column(cells, dates="dmy")[12] == datetime(2013, 1, 24)


@pytest.mark.parametrize("step", ["Y", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h"])
def test_periods_are_their_starts(tmp_path, step):
    data = pd.DataFrame({"p": [*pd.period_range("2020-01-01", periods=4, freq=step), None]})
    data.to_parquet(tmp_path / "t")
    starts = [*data["p"].dropna().dt.start_time, None]
    assert read_table(data)["p"].to_list() == read_table(tmp_path / "t")["p"].to_list() == starts


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d", "%Y%m%d"])
def test_never_is_missing(tmp_path, spelling):
    ends = [datetime(2020, 1, 1) + timedelta(9 * n) for n in range(40)] + [
        datetime(9999, 12, 31)
    ] * 9
    data = {"end": [end.strftime(spelling) if spelling else end for end in ends], "y": range(49)}
    with pytest.warns(FoldfitWarning, match="stand for none"):
        model = foldfit.fit(data, "y", degree=1, report=tmp_path / "r.html")
    assert model.summary["missing_cells"] == {"end": 9}


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin", "Asia/Kolkata"])
@pytest.mark.parametrize("as_text", [False, True])
def test_times_follow_the_local_clock(rng, zone, as_text):
    moments = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(
        rng.integers(0, 8000, 300), "h"
    )
    local = pd.Series(moments.tz_convert(zone))
    data = pd.DataFrame({"t": local.astype(str) if as_text else local, "y": local.dt.hour})
    model = foldfit.fit(data, "y", degree=1)
    forms = [local, local.astype(str), local.dt.tz_localize(None)]
    forms += [] if as_text and zone == "Europe/Berlin" else [local.dt.tz_convert("UTC")]
    for asked in forms:
        assert model.predict(pd.DataFrame({"t": asked})) == pytest.approx(data["y"], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("No.", np.arange(1, 61), "dropped: row counter"),
        ("Unnamed: 0", np.arange(0, 200)[np.arange(200) % 7 < 3][:60], "dropped: row counter"),
        ("index", np.arange(60) * 3 + 400, "number"),
        ("threads", np.arange(1, 61), "number"),
    ],
)
def test_only_its_name_makes_a_column_a_row_counter(rng, name, values, role):
    data = {name: values, "x": rng.normal(size=60), "y": values + rng.normal(0, 9, 60)}
    assert foldfit.fit(data, "y", degree=1).summary["columns"][name] == role


def test_a_counter_in_a_table_sorted_by_its_target_is_dropped(rng):
    data = {"house": range(60), "x": rng.normal(size=60), "y": np.sort(rng.normal(size=60))}
    assert foldfit.fit(data, "y", degree=1).summary["columns"]["house"] == "dropped: row counter"


def test_a_trailing_minus_is_a_debit_or_a_band():
    assert column(["150-", "20", "7.50-"]) == [-150, 20, -7.5]
    assert column(["0-", "5-", "10-", "15+"]) == ["0-", "5-", "10-", "15+"]


def test_shares_among_percentages_are_another_unit():
    assert column(["12%", "0", "15"]) == [12, 0, 15]
    assert read_table({"a": ["12%", "15%", "0.13"]}).rows() == [
        (12, None),
        (15, None),
        (None, 0.13),
    ]
    with pytest.raises(InputError, match="mixes the units"):
        read_table({"a": ["12%", "15%", "0.13"]}, "a")


def test_dates_in_both_orders_are_named():
    with pytest.raises(InputError, match="both '13/01/2024' and '01/14/2024'"):
        column(["13/01/2024", "01/14/2024", "02/03/2024"])


def test_seasons_are_no_months():
    seasons = [f"{year}-{year - 1999:02}" for year in range(2001, 2013)]
    assert column(seasons) == seasons
    assert column(["2004-05", "2004-06"]) == [datetime(2004, 5, 1), datetime(2004, 6, 1)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["500 g", "2 kg", "750 g"], [500, 2000, 750]),
        (["45 min", "2 hours", "30 mins"], [45, 120, 30]),
        (["1.2K", "950", "3.4M", "12K"], [1200, 950, 3.4e6, 12_000]),
        (["300K", "310K", "295K"], [300, 310, 295]),
        (["5 kg", "2 lb", "7 kg"], [5, None, 7]),
    ],
)
def test_units_of_one_kind_are_converted(cells, expected):
    assert column(cells)[: len(cells)] == pytest.approx(expected)


def test_new_rows_are_converted_like_the_first():
    sizes = [f"{n}00 g" for n in range(1, 10)] + ["2 kg", "3 kg"]
    model = foldfit.fit({"a": sizes, "y": [*range(1, 10), 20, 30]}, "y", degree=1, alpha=0)
    assert model.predict({"a": ["1.5 KG", "250 g"]}) == pytest.approx([15, 2.5])
