"""What every registered family promises."""

import pickle

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit.auto.contest import search_for
from foldfit.auto.options import Options
from foldfit.auto.preparing import prepare_table
from foldfit.auto.tuning import paths_of
from foldfit.families import FAMILIES
from foldfit.families.blocks import InMemory
from foldfit.families.groundwork import Flexible
from foldfit.families.history import Forecaster
from foldfit.tables.sources import Source

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
every_family = pytest.mark.parametrize(
    "name", [name for name, own in FAMILIES.items() if not isinstance(own, Forecaster)]
)  # those need a time, and are tested in auto/test_forecasts.py


def table(rows=300, seed=0, name=""):
    """With two categories of many levels for the family that needs them."""
    random = np.random.default_rng(seed)
    (a, b), kind = random.uniform(-2, 2, (2, rows)), random.choice(["p", "q", "r"], rows)
    y = np.sin(2 * a) + a + b / 2 + (kind == "p") + random.normal(0, 0.2, rows)
    pair = {"userId": np.arange(rows) % 11, "itemId": np.arange(rows) % 13}
    columns = {"a": a, "b": 1000 * b, "kind": kind, "y": y}
    return pl.DataFrame(columns | pair if name == "factors" else columns)


def line_of(summary, name):
    return next(line for line in summary["leaderboard"] if line["model"] == name)


@every_family
def test_a_path_equals_a_refit_at_each_setting(name):
    family, options = FAMILIES[name], Options.of("y", {"folds": 3, "target_transform": "none"})
    data = prepare_table(Source(table(name=name), options.reading), options).data
    search = search_for(data, [family], options, textbook=True)
    grid, validation = family.grid(search), search.validation
    found = np.concatenate([validation.predictions(p) for p in paths_of(family, search, grid)])
    assert len(found) == len(grid)
    for number in {0, len(grid) // 2, len(grid) - 1}:
        folds = [validation.splits[fold] for fold in range(3)]
        refits = np.concatenate(
            [
                family.fit(search, grid[number], InMemory(data.take(fold.train))).node.predict(
                    data.rows.x[fold.test]
                )
                for fold in folds
            ]
        )
        # Knots and scales come from all rows on a path, and from a fold's own in a refit.
        exact = name in ("mean", "linear", "polynomial") and number == 0
        limit = 1e-8 if exact else 0.3 if isinstance(family, Flexible) else 0.6
        assert np.std(found[number] - refits) <= limit * np.std(refits - validation.y)


@every_family
def test_it_can_be_asked_for_and_learns(name):
    model = foldfit.fit(table(name=name), "y", models=[name])
    assert model.summary["chosen"] == name
    assert model.summary["description"][0].startswith(f"{name}: ")
    assert model.score(table(500, 1, name))["r2"] > (-0.05 if name == "mean" else 0.6)


@every_family
def test_its_printed_settings_give_the_same_model(name, run):
    table(name=name).write_csv("t.csv")
    printed = run("fit", "t.csv", "--target", "y", "--models", name, "--out", "first").stdout
    line = next(line for line in printed.splitlines() if line.startswith(">"))
    settings = line.split(maxsplit=3)[3:] if FAMILIES[name].settings else []
    options = []
    for setting in settings and settings[0].split(", "):
        *words, value = setting.split() + [None] * (setting == "no interactions")
        options += ["--" + "-".join(words), *[value] * bool(value)]
    run("fit", "t.csv", "--target", "y", "--models", name, *options, "--out", "second")
    first, second = foldfit.load("first"), foldfit.load("second")
    np.testing.assert_allclose(first.predict("t.csv"), second.predict("t.csv"), atol=1e-9)


@every_family
def test_its_curve_passes_through_its_figure(name):
    model = foldfit.fit(table(name=name), "y", models=[name])
    line, curve = line_of(model.summary, name), model._fitted.pictures["curves"].get(name)
    assert bool(curve) == bool(FAMILIES[name].settings)
    if curve:
        at = curve["values"].index(line["settings"].get(curve["parameter"], 0))
        assert curve["rmse"][at] == pytest.approx(line["cv_rmse"], rel=1e-12)


def test_every_line_of_the_automatic_search_can_be_asked_for():
    data = table()
    lines = foldfit.fit(data, "y").summary["leaderboard"]
    for line in lines:
        if isinstance(FAMILIES.get(line["model"]), Flexible):
            asked = foldfit.fit(data, "y", models=[line["model"]], **line["settings"]).summary
            assert line_of(asked, line["model"]) == line | {
                name: pytest.approx(line[name]) for name in ("cv_rmse", "cv_loss")
            }
    assert {line["model"] for line in lines} <= {*FAMILIES, "blend"}


def test_a_blend_can_be_asked_for():
    summary = foldfit.fit(table(80), "y", models=["linear", "knn", "blend"]).summary
    shares = line_of(summary, "blend")["settings"]
    assert summary["chosen"] == "blend"
    assert set(shares) == {"linear", "knn"}
    assert sum(shares.values()) == pytest.approx(1)


@every_family
def test_it_pickles_after_predicting(name):
    model = foldfit.fit(data := table(60, name=name), "y", models=[name], folds=2)
    expected = model.predict(data)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(data), expected)


def test_a_held_trend_is_printed_and_can_be_asked_for(rng):
    days = np.datetime64("2019-01-01") + np.arange(0, 1500, 5)
    data = pl.DataFrame({"day": days, "y": np.arange(300) / 50 + rng.normal(size=300)})
    data = data.with_columns(year=pl.col("day").dt.year())
    line = line_of(foldfit.fit(data, "y").summary, "linear")
    assert line["settings"]["hold"] == ["year"]
    asked = foldfit.fit(data, "y", models=["linear"], folds=5, **line["settings"]).summary
    assert line_of(asked, "linear")["cv_rmse"] == pytest.approx(line["cv_rmse"])
    assert asked["coefficients"]["year"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 1, "bandwidth": 1}, "not both"),
        ({"alpha": 1, "penalty": 1}, "not both"),
        ({"hold": ["kind"]}, "no predictor of numbers"),
        ({"target_transform": "log"}, "has no log"),
        ({"models": ["additive"], "k": 3}, "no setting of additive"),
    ],
)
def test_settings_that_cannot_hold_are_refused(options, message):
    with pytest.raises(foldfit.InputError, match=message):
        foldfit.fit(table(60), "y", **options)
