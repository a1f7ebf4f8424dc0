"""Each warning names its column, and a clean table gets none."""

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import FoldfitWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
ROWS = 300


@pytest.fixture
def clean(rng):
    a, b, kind = rng.normal(size=ROWS), rng.uniform(0, 60, ROWS), rng.choice(["p", "q", "r"], ROWS)
    y = 10 + a + b / 20 + (kind == "p") + rng.normal(0, 0.5, ROWS)
    return pl.DataFrame({"a": a, "b": b, "kind": kind, "y": y})


ROW, Y = pl.int_range(pl.len()), pl.col("y")
FAULTS = {
    "'leak' alone gives the target away": {"leak": 1 / Y},
    "'later' is blank exactly where": {
        "y": pl.when(ROW % 20 > 0).then(Y),
        "later": pl.when(ROW % 20 > 0).then(ROW % 7),
    },
    "'n' looks like a row counter": {"n": ROW + 1},
    "'name' looks like an identifier": {"name": pl.format("item {}", ROW)},
    "'y' looks capped at 13": {"y": Y.clip(upper_bound=13)},
    "'b', 'kelvin' are redundant": {"kelvin": pl.col("b") + 273.15},
    "'a', 'b' add up to the target": {"y": pl.col("a") + pl.col("b")},
    "give --time when": {"when": ROW.cast(pl.Date)},
    "close in 'when' have nearly the same target": {
        "when": (ROW * 131 % ROWS).cast(pl.Date),
        "y": Y + ROW * 131 % ROWS / 20,
    },
    "give --group patient": {"patient": pl.format("p{}", ROW % 30), "y": Y + (ROW % 30).sin() * 4},
    "-999 is far outside the other values of 'b'": {
        "b": pl.when(ROW < 5).then(-999).otherwise("b")
    },
    "Data row 8 of 'y' .* far off the pattern": {"y": Y + (ROW == 7) * 50},
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(clean, message):
    with pytest.warns(FoldfitWarning, match=message):
        foldfit.fit(clean.with_columns(**FAULTS[message]), "y", models=["linear"])


def test_a_few_dominant_rows_are_named(rng):
    a = rng.normal(size=3000)
    with pytest.warns(FoldfitWarning, match="few rows carry most"):
        foldfit.fit({"a": a, "y": a + rng.standard_t(1.2, 3000)}, "y", models=["linear"])


def test_copies_are_counted(clean):
    with pytest.warns(FoldfitWarning, match="40 rows are copies"):
        foldfit.fit(pl.concat([clean, clean.head(40)]), "y", models=["linear"])


@pytest.mark.filterwarnings("error")
def test_a_clean_table_gets_none(clean, houses):
    assert foldfit.fit(clean, "y").predict(clean).shape == (ROWS,)
    assert not foldfit.fit(houses, "price").summary["warnings"]


def test_years_and_wanted_columns_are_never_dropped(clean):
    data = clean.head(60).with_columns(since=ROW + 1950, n=ROW)
    assert foldfit.fit(data, "y", degree=1).summary["columns"]["since"] == "number"
    assert foldfit.fit(data, "y", degree=1, use=["n", "a"]).summary["columns"]["n"] == "number"
    assert foldfit.fit(data["n", "y"], "y", degree=1).summary["columns"]["n"] == "number"


@pytest.mark.parametrize("drop", [[], ["week_id"]])
def test_a_time_column_may_be_named_like_an_identifier_or_dropped(clean, drop):
    data = clean.with_columns(week_id=ROW // 5)
    assert foldfit.fit(data, "y", time="week_id", drop=drop, degree=1).score(data)["r2"] > 0.7


def test_new_data_is_matched_by_name_and_checked(clean):
    model = foldfit.fit(clean, "y")
    expected = model.predict(clean)
    retyped = clean.select(KIND=" " + pl.col("kind").str.to_uppercase(), B="b", extra=1, A="a")
    assert model.predict(retyped) == pytest.approx(expected)
    assert model.predict(clean[7]) == pytest.approx(expected[7:8])
    assert model.predict(clean.head(0)).shape == (0,)
    with pytest.warns(FoldfitWarning, match="'kind' has levels unseen in training in 300 of 300"):
        model.predict(clean.with_columns(kind=pl.lit("new")))
    with pytest.warns(FoldfitWarning, match="extrapolated.*'b'"):
        assert model.extrapolated(clean.with_columns(b=pl.col("b") * 60)).mean() > 0.9
    with pytest.raises(InputError, match="lacks 'b'"):
        model.predict(clean.drop("b"))
    for name in ("a", "kind"):
        with pytest.raises(InputError, match=f"'{name}' .* is blank in every row"):
            model.predict(clean.with_columns(pl.lit(None).alias(name)))


def test_missing_markers_stay_with_the_model(clean):
    data = clean.with_columns(b=pl.when(ROW % 10 == 0).then(77777).otherwise("b"))
    model = foldfit.fit(data, "y", missing=[77777], degree=1)
    assert model.predict(data) == pytest.approx(
        model.predict(data.with_columns(pl.col("b").replace(77777, None)))
    )
    assert np.abs(model.predict(data)).max() < 20


def test_air_time_is_known_only_afterwards(data):
    flights = pl.read_csv(data / "real" / "flights.csv.gz", null_values="NA").gather_every(50)
    with pytest.warns(FoldfitWarning, match="'air_time' is blank exactly where the target is"):
        foldfit.fit(flights, "arr_delay", models=["linear"])


def test_a_dropped_group_is_still_named(clean):
    data = clean.with_columns(patient_id=ROW % 30, y=Y + (ROW % 30).sin() * 4)
    with pytest.warns(FoldfitWarning, match="give --group patient_id"):
        foldfit.fit(data, "y", drop=["patient_id"], degree=1)


def test_a_test_table_that_was_trained_on(clean):
    with pytest.warns(FoldfitWarning, match="20 of the 70 rows of the --test table"):
        foldfit.fit(clean.head(250), "y", test=clean.tail(70), degree=1)


def test_readings_of_one_sample_share_a_fold(clean, rng):
    samples = clean.with_columns(y=pl.Series(rng.normal(size=ROWS)))
    data = pl.concat([samples] * 3).with_columns(y=Y + rng.normal(0, 0.05, 3 * ROWS))
    assert foldfit.fit(data, "y", models=["knn"]).summary["test"]["r2"] < 0.05


def test_a_change_of_unit_is_refused(clean):
    def written(unit):
        return clean.with_columns(b=pl.col("b").round(2).cast(pl.String) + unit)

    with pytest.raises(InputError, match=r"'b' .* is in 'lb', but in training it was in 'kg'"):
        foldfit.fit(written(" kg"), "y", degree=1).predict(written(" lb"))
    with pytest.raises(InputError, match=r"is in '€', but in training it was in '.'"):
        foldfit.fit(written(" USD"), "y", degree=1).predict(written(" €"))
    assert len(foldfit.fit(written(" years"), "y", degree=1).predict(written(" Year"))) == ROWS
    percent, shares = (
        foldfit.fit(written("%"), "y", degree=1),
        clean.with_columns(pl.col("b") / 100),
    )
    assert percent.predict(clean) == pytest.approx(percent.predict(written("%")), abs=1e-3)
    with pytest.raises(InputError, match=r"'b' .* seems to give shares of 1"):
        percent.predict(shares)
    with pytest.raises(InputError, match=r"'b' .* seems to give percentages"):
        foldfit.fit(shares, "y", degree=1).predict(written("%"))


def test_true_and_false_are_a_target(clean):
    data = clean.with_columns(Y > 12)
    assert foldfit.fit(data, "y", degree=1).summary["target_mean"] == data["y"].mean()
