"""What `predict` writes, flags and warns of."""

import pickle
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldfit
from foldfit import InputError
from foldfit.errors import join_alike

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
NEW = pl.DataFrame({"Id": ["007", "8"], "x": [1.0, 2.0], "a:b": [5, 6], "prediction": [0, 1]})


@pytest.fixture(scope="module")
def line():
    x = np.linspace(0, 3, 40)
    return foldfit.fit({"x": x, "y": 2 * x + np.sin(50 * x)}, "y", degree=1)


def warned(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    return [str(own.message) for own in caught]


def test_columns_are_picked_and_renamed(line, run):
    chosen = ["upper:high", "id", "a:b", "a:b:c", "prediction (kept):old", "prediction:y"]
    found = pl.concat(line.batches(NEW, level=0.9, columns=chosen))
    assert found.columns == ["high", "id", "a:b", "c", "old", "y"]
    assert found[0, 1:5].row(0) == ("007", 5, 5, 0)
    assert found["y"].to_list() == pytest.approx(line.predict(NEW))
    assert found["high"].to_list() == pytest.approx(line.predict_interval(NEW)[1])
    line.save("line")
    NEW.write_csv("new.csv")
    lines = run("predict", "line", "new.csv", "--columns", "Id,prediction:Sale").stdout.split()
    assert [lines[0], lines[1][:4]] == ["Id,Sale", "007,"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["predicton"]}, "nor a column of the data. Did you mean 'prediction'"),
        ({"columns": ["Id", "prediction:Id"]}, "write 'Id' more than once"),
        ({"columns": ["lower"]}, "needs an --interval"),
        ({"columns": ["prediction:"]}, "as in prediction:price"),
        ({"columns": ["prediction"], "keep": ["Id"]}, "leaves out 'Id'"),
    ],
)
def test_wrong_columns_are_refused(line, options, message):
    with pytest.raises(InputError, match=message):
        next(line.batches(NEW, **options))


def test_a_frame_is_named_as_a_sentence_needs(line):
    with pytest.raises(InputError, match=r"^The data lacks 'x'") as caught:
        line.predict(NEW.drop("x"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(InputError, match="'x' of the data is blank"):
        line.predict(pl.DataFrame({"x": [None] * 20, "z": range(20)}))


def test_warnings_of_one_kind_are_joined(rng):
    names = [f"c.{number}" for number in range(8)]
    data = pl.DataFrame({name: rng.choice(["oak", "Oak", "elm"], 99) for name in names})
    model = foldfit.fit(data.with_columns(y=rng.normal(size=99)), "y", degree=1)
    (at_fit,) = [own for own in model.summary["warnings"] if "case" in own]
    new = pl.DataFrame({name: [f"St. John's {name}", "elm"] for name in names})
    (at_predict,) = warned(lambda: model.predict(new))
    assert all(repr(name) in at_fit and repr(name) in at_predict for name in names)


@given(st.lists(st.tuples(st.text(max_size=6), st.text(max_size=6), st.booleans()), max_size=9))
def test_joining_loses_no_column_and_mixes_no_advice(cases):
    messages = [f"Column {name!r} has {cell!r}. Do {own}." for name, cell, own in cases]
    joined = join_alike([*messages, "Another."])
    assert len(joined) == 1 + len({own for *_, own in cases})
    for name, _, own in cases:
        assert any(repr(name) in text and text.endswith(f"Do {own}.") for text in joined)
    assert join_alike(messages[:1]) == messages[:1]


def test_a_wide_short_table_flags_only_far_rows(rng):
    x = rng.normal(size=(340, 100))
    data = pl.DataFrame(x).with_columns(y=x[:, 0] + rng.normal(size=340))
    model, new = foldfit.fit(data[:40], "y", models=["linear"]), data[40:]
    assert model.extrapolated(new).mean() < 0.05
    assert model.extrapolated(new.with_columns(column_7=30.0)).all()


def test_an_exposure_in_other_units_is_flagged(rng):
    years = rng.uniform(0.5, 1, 200)
    data = {"x": rng.normal(size=200), "years": years, "y": rng.poisson(3 * years)}
    model = foldfit.fit(data, "y", loss="poisson", exposure="years", degree=1)
    found = model.extrapolated({"x": [0] * 4, "years": [0.001, 0.01, 1, 365]})
    assert found.tolist() == [True, False, False, True]
