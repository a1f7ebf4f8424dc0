"""`recommend` lists what predicting every unrated item would."""

import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.ratings import labelled, ratings

import foldfit
from foldfit import FoldfitWarning, InputError
from foldfit.graph.building import added
from foldfit.graph.nodes import Clip, Product, Sum

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
TABLE = ratings(2500).with_columns(title=pl.format("={} (1999)", "b"))
NAMED = labelled(TABLE)


@pytest.fixture(scope="module")
def model():
    return foldfit.fit(TABLE, "y", use=["a", "b"], models=["factors"], folds=2)


def by_hand(model, table, viewer, top, **others):
    rated = table.filter(pl.col("a") == viewer, pl.col("y").is_not_null())["b"]
    items = table.filter(~pl.col("b").is_in(rated.implode())).unique("b")
    rows = items.with_columns(a=pl.lit(viewer), **others)
    rows = rows.with_columns(prediction=model.predict(rows))
    return rows.sort("prediction", descending=True).head(top)


def assert_same(found, expected):
    assert found["b"].to_list() == expected["b"].to_list()
    assert found["prediction"].to_list() == pytest.approx(expected["prediction"].to_list())


@settings(max_examples=12)
@given(st.integers(0, 119), st.integers(1, 100), st.integers(0, 99))
def test_it_is_the_best_of_the_unrated(model, viewer, top, seed):
    blank = pl.Series(np.random.default_rng(seed).random(len(TABLE)) < 0.3)
    table = TABLE.with_columns(pl.when(~blank).then("y")).sample(fraction=0.8, seed=seed)
    found = model.recommend(table, who={"a": viewer}, top=top)
    assert found.columns == ["b", "prediction"]
    assert_same(found, by_hand(model, table, viewer, top))


def test_viewers_differ_and_an_unknown_one_gets_the_overall_best(model):
    assert len({model.recommend(TABLE, {"a": viewer}, 1)["b"][0] for viewer in range(8)}) > 2
    with pytest.warns(FoldfitWarning, match="has not seen '999' in 'a'"):
        assert_same(model.recommend(TABLE, {"a": 999}), by_hand(model, TABLE, 999, 10))


def test_a_table_without_targets_lists_what_was_seen(model):
    assert_same(model.recommend(TABLE.drop("y"), {"a": 3}), model.recommend(TABLE, {"a": 3}))


def test_a_viewer_who_has_rated_everything(model):
    with pytest.warns(FoldfitWarning, match="has no 'b' that"):
        found = model.recommend(TABLE.filter(a=3), {"a": 3})
    assert found.shape == (0, 2)


@pytest.mark.parametrize("models", [["linear"], ["linear", "factors", "blend"]])
def test_other_predictors_come_from_the_item_the_viewer_or_the_typical_row(rng, models):
    table = TABLE.with_columns(
        length=pl.col("b").sin(),
        genre=pl.format("genre {}", pl.col("b") % 11),
        town=pl.format("town {}", pl.col("a") % 90),
        staff=pl.col("a") == 3,
        hour=rng.normal(size=len(TABLE)).round(1),
        screen=rng.choice(["phone", "phone", "wall"], len(TABLE)),
    )
    effects = pl.col("length") + pl.col("hour") + pl.col("staff") + (pl.col("screen") == "wall")
    table = labelled(table).with_columns(y=pl.col("y") + effects)
    model = foldfit.fit(table, "y", models=models, folds=2)
    theirs = {"town": pl.lit("town 3"), "staff": True, "hour": table["hour"].median()}
    for who, screen in (({}, "phone"), ({"Screen": "wall"}, "wall")):
        found = model.recommend(table, {"a": "viewer 3"} | who, keep=["b"])
        assert_same(found, by_hand(model, table, "viewer 3", 10, screen=pl.lit(screen), **theirs))


def test_items_that_could_be_either_of_two_columns(rng):
    table = NAMED.drop("title").with_columns(shopId=rng.integers(0, 50, len(TABLE)))
    model = foldfit.fit(table, "y", models=["linear"])
    with pytest.raises(InputError, match="any of 'b', 'shopId'"):
        model.recommend(table, {"a": "viewer 3"})
    assert model.recommend(table, {"a": "viewer 3", "shopId": 7}).columns[0] == "b"


def test_ties(model):
    """At the top of a scale they keep the model's order, and otherwise go to the most rated."""
    fitted = model._fitted
    clipped = foldfit.Model(replace(fitted, prediction=Clip([fitted.prediction], -9.0, -1.0)))
    found = clipped.recommend(TABLE, {"a": 3})
    assert found["prediction"].to_list() == [-1] * 10
    assert found["b"].equals(model.recommend(TABLE, {"a": 3})["b"])
    flat = foldfit.fit(NAMED.drop("title"), "y", models=["mean"])
    counts = NAMED["b"].value_counts().sort("count", "b", descending=[True, False])
    for table in (NAMED, NAMED.reverse()):
        assert flat.recommend(table, {"a": "new"}, 80)["b"].equals(counts["b"])


def test_items_beyond_the_scale_keep_their_order_in_a_blend_of_rates(model):
    fitted = model._fitted
    members = [Clip([fitted.prediction], -9.0, -1.0), added(constant=1.0)]
    capped = Product([Clip([Sum(members, [0.5, 0.5])], -9.0, 0.0), added(constant=2.0)])
    found = foldfit.Model(replace(fitted, prediction=capped)).recommend(TABLE, {"a": 3})
    assert found["prediction"].to_list() == [0] * 10
    assert found["b"].equals(model.recommend(TABLE, {"a": 3})["b"])


def test_an_exposure_is_typical_unless_it_is_given(rng):
    hours = rng.integers(1, 4, len(TABLE)) + rng.random(len(TABLE))
    table = NAMED.drop("title").with_columns(
        hours=hours, y=rng.poisson(hours * np.exp(TABLE["y"] / 2))
    )
    model = foldfit.fit(table, "y", loss="poisson", exposure="hours", models=["factors"], folds=2)
    for who, own in (({}, np.sort(hours)[len(hours) // 2]), ({"hours": 1}, 1.0)):
        found = model.recommend(table, {"a": "viewer 3"} | who)
        assert_same(found, by_hand(model, table, "viewer 3", 10, hours=own))


def test_the_command_reads_in_pieces_and_keeps_text(model, run):
    table = ratings(40_000, 4000, seed=3).with_columns(title=pl.format("={} (1999)", "b"))
    table.with_columns(b=pl.col("b").cast(pl.String).str.zfill(3)).write_csv("r.csv")
    model.save("model")
    words = "recommend", "model", "r.csv", "--for", "a=3", "--top", 4, "--keep", "title"
    printed = run(*words, "--memory", "4MB").stdout
    assert printed == run(*words).stdout
    found, expected = (
        pl.read_csv(io.StringIO(printed), infer_schema=False),
        by_hand(model, table, 3, 4),
    )
    assert found.columns == ["b", "title", "prediction"]
    assert found["b"].to_list() == [f"{item:03}" for item in expected["b"]]
    assert found["title"].to_list() == ["'" + title for title in expected["title"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--for", "a"], "a column and its value"),
        (["--for", "a="], "a column and its value"),
        (["--for", "a=1", "--for", "a=2"], "one value of 'a'"),
        (["--for", "aa=1"], "Did you mean 'a'"),
        (["--for", "a=someone"], "someone"),
        (["--for", "a=1", "--for", "b=1"], "no category of many levels"),
        (["--for", "a=1", "--top", "0"], "--top must be a whole number"),
        (["--for", "a=1", "--keep", "tittle"], "Did you mean 'title'"),
    ],
)
def test_bad_requests_are_named(model, run, words, message):
    model.save("model")
    TABLE.write_csv("r.csv")
    assert message in run("recommend", "model", "r.csv", *words, code=2).output


@pytest.mark.parametrize("who", [7, {}, {"a": [1, 2]}, {"a": None}, {"a": np.nan}])
def test_who_must_be_one_viewer(model, who):
    with pytest.raises(InputError):
        model.recommend(TABLE, who)
