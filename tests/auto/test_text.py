"""Fitting and predicting from names and descriptions."""

import json
import warnings
from functools import cache

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import FoldfitWarning, InputError
from foldfit.blocks.rows import Rows
from foldfit.encoding.schema import Slots, WordSlots
from foldfit.families.words import MixedModel

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
MODELS = {"Civic": 10, "Accord": 20, "Pilot": 30, "Fit": 5, "Ridge": 40, "Odyssey": 25}
TRIMS = {"LX": 0, "EX": 2, "Sport": 4, "Touring": 6}
FILLERS = [first + second for first in ("cle", "fi", "ra", "lo") for second in "abcdefghij"]
UNSEEN = {"age": 5.0, "title": "Civic EX Turbo 200HP"}


def cars(rows, seed=0):
    random = np.random.default_rng(seed)
    model, trim, filler = (random.choice(list(own), rows) for own in (MODELS, TRIMS, FILLERS))
    age, power = random.uniform(0, 10, rows), random.integers(100, 400, rows)
    price = np.array([MODELS[m] + TRIMS[t] for m, t in zip(model, trim, strict=True)])
    titles = list(map("{} {} {} {}HP".format, model, trim, filler, power))
    price = price + power / 20 - age / 2 + random.normal(0, 0.5, rows)
    return pl.DataFrame({"age": age, "title": titles, "price": price})


TRUTH = 10 + 2 + 200 / 20 - 5 / 2


@cache
def model():
    return foldfit.fit(cars(400), "price", test=cars(100, 1))


def test_an_unseen_cell_is_placed_by_its_words_and_figures():
    with warnings.catch_warnings(action="error"):
        assert model().predict(pl.DataFrame([UNSEEN] * 70)) == pytest.approx(TRUTH, abs=0.5)
    summary = model().summary
    assert summary["test"]["rmse"] < 0.7
    assert summary["columns"]["title"] == "text"
    assert list(summary["importance"]) == ["title", "age"]
    with pytest.warns(FoldfitWarning, match="'title' has only words unseen in training in 1 of"):
        model().predict({"age": 5.0, "title": "Zonda Roadster"})


@pytest.mark.parametrize(("trims", "options"), [(4, {}), (1, {"text": "title"})])
def test_so_is_one_among_cells_that_repeat(trims, options):
    frame = cars(600).with_columns(pl.col("title").str.extract(r"^(\w+ \w+)"))
    frame = frame.filter(pl.col("title").str.contains("|".join(list(TRIMS)[:trims])))
    fitted = foldfit.fit(frame, "price", models="additive", test=frame, **options)
    civic, ridge = fitted.predict([UNSEEN | {"title": f"{m} Turbo"} for m in ("Civic", "Ridge")])
    assert ridge - civic > 20


@pytest.mark.parametrize(
    "title",
    ["Civic EX Turbo 200HP", " civic  ex", "Civic", "Cívic EX", "Zonda R", "n/a", "", None, 7],
)
def test_a_dict_gets_what_a_table_gets(title):
    found = []
    for options in ({}, {"decimal": "."}):  # any reading option sends a dict to the reader
        with warnings.catch_warnings(record=True, action="always") as caught:
            value = model().predict(UNSEEN | {"title": title}, **options)
        found.append((pytest.approx(value[0]), [str(own.message) for own in caught]))
    assert found[0][0] == value[0]
    assert found[0][1] == found[1][1]


def test_a_new_phrase_needs_no_reader():
    assert model()._records.matrix(UNSEEN) is not None


@pytest.mark.parametrize(
    "loss", ["absolute", "quantile:0.6", "huber", "percent", "poisson", "gamma"]
)
@pytest.mark.parametrize("name", ["linear", "additive"])
def test_every_loss_learns_from_words(loss, name):
    options = {"loss": loss, "models": name, "text": "title", "folds": 2}
    fitted = foldfit.fit(cars(400), "price", test=cars(100, 1), **options)
    assert fitted.summary["test"]["r2"] > 0.95


def test_text_may_be_the_only_column():
    frame = cars(300).select(pl.col("title").str.replace(r"\d+HP", ""), "price")
    assert foldfit.fit(frame, "price", test=frame).summary["test"]["r2"] > 0.8


def test_useless_words_leave_a_line_as_it_is(rng):
    notes = [" ".join(own) for own in rng.choice(FILLERS, (500, 6))]
    frame = pl.DataFrame({"x": (x := rng.normal(size=500)), "note": notes})
    frame = frame.with_columns(y=3 * x + rng.normal(size=500))
    both, alone = (foldfit.fit(frame, "y", test=frame, drop=own).summary for own in ([], "note"))
    assert both["columns"]["note"] == "text"
    assert both["description"] == ["linear: a weighted sum of the columns"]
    assert both["standard_errors"] == pytest.approx(alone["standard_errors"])


@pytest.mark.parametrize("options", [{"models": "linear"}, {"alpha": 0}, {"k": 3}])
def test_a_textbook_method_splits_only_what_it_is_told_to(options):
    plain, told = (
        foldfit.fit(cars(200), "price", test=cars(50, 1), text=own, **options)
        for own in ([], "title")
    )
    assert plain.summary["columns"]["title"] == "dropped: identifier"
    assert not plain.summary["contains_training_words"]
    assert "each word of title" in told.summary["description"][0]


def test_a_leaderboard_line_names_the_text():
    line = next(own for own in model().summary["leaderboard"] if own["model"] == "linear")
    again = foldfit.fit(cars(400), "price", test=cars(100, 1), folds=5, **line["settings"])
    assert again.summary["leaderboard"][0]["cv_rmse"] == pytest.approx(line["cv_rmse"])


def test_categorical_keeps_a_column_whole():
    frame = cars(300).with_columns(pl.col("title").str.extract(r"^(\w+ \w+)"))
    fitted = foldfit.fit(frame, "price", categorical="title", models="additive", test=frame)
    assert fitted.summary["columns"]["title"] == "category"
    for options in ({"categorical": "title"}, {"group": "title"}):
        with pytest.raises(InputError, match="'title' is given two roles"):
            foldfit.fit(frame, "price", text="title", **options)


def test_rare_words_do_not_flatter_the_test(rng):
    """Each word is in two rows, so effects that had seen the test rows would half predict them."""
    pairs = [rng.permutation(2400) // 2 for _ in range(4)]
    notes = ["a{} b{} c{} d{}".format(*own) for own in zip(*pairs, strict=True)]
    shared = rng.normal(size=1200)[pairs[0]]
    frame = pl.DataFrame({"note": notes, "y": shared + rng.normal(size=2400)})
    summary = foldfit.fit(frame, "y", text="note", models="additive").summary
    assert "each word" in summary["description"][0]
    assert summary["test"]["rmse"] > 1.15  # the best possible is the root of 1.5


def test_a_stream_says_that_its_sample_gave_the_words(tmp_path):
    cars(36_000).write_parquet(path := tmp_path / "cars.parquet", row_group_size=12_000)
    fitted = foldfit.fit(path, "price", memory="1MB", models="linear", text="title")
    assert any("sample" in note and "the words" in note for note in fitted.summary["notes"])
    assert fitted.predict(UNSEEN) == pytest.approx(TRUTH, abs=0.2)


def test_the_commands_say_that_the_model_holds_words(run, tmp_path):
    cars(100).write_csv("cars.csv")
    command = "fit cars.csv --target price --text title --alpha 0 --report cars.html"
    outputs = run(*command.split()).stdout, run("show", "cars.foldfit").stdout
    for output in (*outputs, (tmp_path / "cars.html").read_text(encoding="utf-8")):
        assert "contains words of the training data" in output
    assert (
        "title (in hp)" in json.loads(run("show", "cars.foldfit", "--json").stdout)["coefficients"]
    )


def test_the_effects_are_ridge_on_a_column_for_each_word(rng):
    codes = np.argsort(rng.random((1500, 200)), axis=1)[:, :4]
    marks, weights = np.eye(200)[codes].sum(axis=1), rng.uniform(0.5, 1.5, 1500)
    weights /= weights.mean()
    y = 100 + marks @ rng.normal(0, 0.5, 200) + rng.normal(size=1500) / np.sqrt(weights)
    rows, text = Rows(codes.astype(float), y[:, None], weights), WordSlots("", 0, 4, 200, -1)
    mixed = MixedModel(rows, Slots([], [], [], [], [], -1, -1), [text])
    (node,) = mixed.fit(rows)
    assert mixed.penalties[0] == pytest.approx(4, rel=0.3)  # the true ratio of the variances
    marks -= weights @ marks / len(y)
    gram = (marks.T * weights) @ marks + mixed.penalties[0] * np.eye(200)
    expected = marks @ np.linalg.solve(gram, (marks.T * weights) @ y)
    found = node.predict(rows.x)
    assert found - found.mean() == pytest.approx(expected - expected.mean(), abs=0.01)


def test_used_cars_are_priced_from_their_words(data):
    options = {"loss": "percent", "models": "additive", "target_transform": "log", "folds": 2}
    fitted = foldfit.fit(data / "real" / "used_cars.csv", "price", **options)
    assert fitted.summary["test"]["mean_loss"] < 18.9


def test_factors_keep_the_words(rng):
    frame = cars(1500).with_columns(
        buyer_id=rng.integers(0, 40, 1500), dealer_id=rng.integers(0, 40, 1500)
    )
    fitted = foldfit.fit(frame[100:], "price", models="factors", test=frame[:100], folds=2)
    assert "each word of title" in fitted.summary["description"][0]
    assert fitted.summary["test"]["rmse"] < 1
