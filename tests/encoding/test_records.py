"""A dict gets what the same row gets as a table, warnings included."""

import warnings
from datetime import date, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foldfit

START = datetime(2020, 1, 1)
USUAL = {
    "size": [3.25, 7, np.float64(1.125), np.int64(4)],
    "rooms": [2, 3.0, None, float("nan")],
    "town": ["Oslo", "Bergen ", None],
    "zone": [7, 12.0, "7"],
    "lift": [True, False],
    "sold": ["2021-03-04", "2021-03-04T05:06", date(2021, 3, 4), datetime(2021, 3, 4, 5, 6, 7, 8)],
}
ODD = [None, "", "NA", "oslo", "1,5", "007", -999, 99, 1e9, np.inf, True, pd.NA, "04/03/2021", 0]


@cache
def model(missing=()):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "size": random.uniform(0, 98, 400),
            "rooms": random.choice([1, 2, 3, 4, np.nan], 400),
            "town": random.choice(np.array(["Oslo", "Bergen", None]), 400).tolist(),
            "zone": random.choice([7, 12, 30], 400),
            "lift": random.random(400) < 0.5,
            "sold": [START + timedelta(hours=int(n)) for n in random.integers(0, 30_000, 400)],
            "y": random.normal(size=400),
        }
    )
    with warnings.catch_warnings(action="ignore"):
        return foldfit.fit(frame, "y", alpha=1, categorical=["zone"], missing=list(missing))


def outcome(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            values = work()
        except foldfit.InputError as error:
            return [], str(error)
    return values.tolist(), [str(own.message) for own in caught]


usual_rows = st.fixed_dictionaries({name: st.sampled_from(own) for name, own in USUAL.items()})
changes = st.dictionaries(st.sampled_from([*USUAL]), st.sampled_from(ODD), max_size=1)


@settings(max_examples=200)
@given(st.lists(usual_rows, min_size=1, max_size=5), changes, st.sampled_from([(), ("7", "?")]))
def test_the_shortcut_equals_the_reader(rows, change, missing):
    own, rows = model(missing), [rows[0] | change, *rows[1:]]
    expected = outcome(lambda: pl.concat([*own.batches(rows)])["prediction"].to_numpy())
    values, messages = outcome(lambda: own.predict(rows))
    assert (values, messages) == (pytest.approx(expected[0], abs=1e-12), expected[1])


@settings(max_examples=60)
@given(st.lists(usual_rows, min_size=1, max_size=9), changes, st.sampled_from([70, 130]))
def test_the_shortcut_by_columns_equals_the_reader(rows, change, count):
    """So few different rows have also drifted, once there are enough to tell."""
    rows = [rows[0] | change, *(rows * count)[: count - 1]]
    frame = pd.DataFrame(rows)
    expected = outcome(lambda: pl.concat([*model().batches(frame)])["prediction"].to_numpy())
    values, messages = outcome(lambda: model().predict(frame))
    assert (values, messages) == (pytest.approx(expected[0], abs=1e-12), expected[1])


@pytest.mark.parametrize("library", [pd, pl])
def test_a_usual_frame_takes_the_shortcut(houses, library):
    own, frame = foldfit.fit(houses, "price", alpha=1), library.read_csv(houses)
    assert own._records.matrix(frame) is not None
    assert own.predict(frame) == pytest.approx(own.predict(houses), rel=1e-12)


@given(usual_rows)
def test_a_usual_row_takes_the_shortcut_in_any_form(row):
    expected = pl.concat([*model().batches(row, level=0.9)])
    for data in (row, [row], pd.DataFrame([row]), pl.DataFrame([row])):
        assert model()._records.matrix(data) is not None
        assert model().predict(data) == pytest.approx(expected["prediction"].to_numpy())
        assert model().predict_interval(data)[1] == pytest.approx(expected["upper"].to_numpy())


def test_a_dict_that_lacks_a_column_is_refused():
    row = {name: cells[0] for name, cells in USUAL.items() if name != "size"}
    with pytest.raises(foldfit.InputError, match="lacks 'size'"):
        model().predict(row)


ROW = {name: cells[0] for name, cells in USUAL.items()}


@pytest.mark.parametrize("tags", [[], ["a", 1, None], {"a": 1}, np.arange(3)])
@pytest.mark.parametrize("size", [3.25, "3.25"])
def test_a_list_among_the_cells_makes_no_more_rows(tags, size):
    assert model().predict(ROW | {"tags": tags, "size": size}) == pytest.approx(
        model().predict(ROW)
    )


def test_rows_may_spell_their_keys_differently():
    shouted = {name.upper(): cell for name, cell in ROW.items()}
    assert model().predict([ROW, shouted]) == pytest.approx(model().predict([ROW, ROW]))
    assert model().predict(pd.Series(ROW)) == pytest.approx(model().predict(ROW))
    assert model().predict([]).shape == (0,)


def test_a_mistyped_key_is_noticed():
    row = {name.replace("town", "twon"): cell for name, cell in ROW.items()}
    with pytest.warns(foldfit.FoldfitWarning, match="'town' in no record"):
        model().predict(row)


def test_a_tiny_number_is_predicted_and_broken_text_is_refused():
    assert model().predict(ROW | {"size": "1e-200"}) == model().predict(ROW | {"size": 0})
    with pytest.raises(foldfit.InputError, match="cannot be read"):
        model().predict(ROW | {"town": "\ud800"})


def test_a_stored_index_is_read_if_a_model_needs_it(tmp_path):
    frame = pl.DataFrame({"x": np.arange(30.0) % 7, "__index_level_0__": np.arange(30.0) ** 2})
    frame.write_parquet(tmp_path / "t")
    assert foldfit.read_table(tmp_path / "t").columns == ["x"]
    assert foldfit.read_table(tmp_path / "t", "__index_level_0__").columns == frame.columns
