"""`score` is quiet on fresh rows, and says so when the target or a column has moved."""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import foldfit
from foldfit import FoldfitWarning
from foldfit.losses import SQUARED
from foldfit.selection.splits import Layout
from foldfit.staleness.clustering import Clusters, chi_squared_limit
from foldfit.staleness.verdict import Comparison, error_profile

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
Y, A, SOME = pl.col("y"), pl.col("a"), pl.int_range(pl.len()) % 3 == 0


def table(rows, seed):
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows))
    return pl.DataFrame(
        {
            "a": a,
            "b": b,
            "kind": random.choice([*"pqr"], rows),
            "shop": np.char.add("s", (100 * random.random(rows) ** 2).astype(int).astype(str)),
            "y": 2e5 * np.exp(0.3 * a + 0.2 * noise),
        }
    )


@pytest.fixture(scope="module")
def model():
    return foldfit.fit(table(400, 0), "y", models=["linear"])


def test_bias_and_coverage_are_those_of_the_predictions(model):
    new = table(1000, 1).with_columns(Y * 1.15)
    found, (lower, upper), y = model.score(new), model.predict_interval(new), new["y"].to_numpy()
    assert found["bias"] == pytest.approx(np.mean(model.predict(new) - y))
    assert found["coverage"] == pytest.approx(np.mean((lower <= y) & (y <= upper)))
    assert (found["verdict"], found["faults"][0], found["drift"]) == ("worse", "too low", [])
    assert model.score(new[:29])["verdict"] == "too few rows"


@pytest.mark.parametrize("noise", ["normal", "heavy", "skewed", "grouped"])
def test_false_alarms_are_rare_and_shifts_are_caught(noise, rng):
    def residuals(rows):
        own = rng.standard_t(2.5, rows) if noise == "heavy" else rng.normal(size=rows)
        shared = np.repeat(rng.normal(size=rows // 3), 3) * (noise == "grouped")
        return np.exp(own) - np.exp(0.5) if noise == "skewed" else own + shared

    def is_worse(profile, y):
        comparison = Comparison(profile, SQUARED, grouped=False, timed=False)
        comparison.add(y, np.zeros(len(y)), None)
        return bool(comparison.faults(np.inf, 0.0, abs(y.mean())))

    clusters = Clusters.of(Layout(np.arange(300) // (3 if noise == "grouped" else 1)), 1.0)
    verdicts = []
    for _ in range(200):
        profile = error_profile(SQUARED, y := residuals(300), np.zeros(300), np.ones(300), clusters)
        samples = residuals(30), residuals(6000), residuals(999) + rng.choice([-1, 1]) * y.std() / 2
        verdicts.append([is_worse(profile, own) for own in samples])
    few, many, shifted = np.mean(verdicts, axis=0)
    assert max(few, many) <= 0.05
    assert shifted >= 0.9


@pytest.mark.parametrize(
    "options",
    [{"formula": "log(y) ~ a + kind"}, {"target": "y", "loss": "quantile:0.9", "degree": 1}],
    ids=["log", "quantile"],
)
def test_a_bias_by_design_is_no_fault_but_losing_it_to_a_shift_is(options):
    model, new = foldfit.fit(table(400, 0).drop("shop"), **options), table(5000, 2)
    assert [model.score(new)[key] for key in ("verdict", "drift")] == ["holds", []]
    shift = model.summary["test"]["rmse"] / 2
    assert model.score(new[:1000].with_columns(Y + shift))["verdict"] == "worse"


def test_noise_and_wild_rows_are_worse_and_copies_are_not(model):
    new = table(1000, 3)
    noise = 8e4 * np.random.default_rng(0).normal(size=1000)
    assert model.score(new.with_columns(Y + noise))["faults"] == ["larger"]
    wild = pl.when(pl.int_range(1000) < 20).then(Y * 100).otherwise(Y)
    assert model.score(new.with_columns(wild))["verdict"] == "worse"
    assert [model.score(pl.concat([new[:8]] * 200))[key] for key in ("verdict", "drift")] == [
        "holds",
        [],
    ]


def test_rounding_is_no_error():
    model = foldfit.fit(table(50, 0).with_columns(y=3 * A + 1), formula="y ~ a")
    assert model.score(table(500, 1).with_columns(y=3 * A + 1 + 1e-12))["verdict"] == "holds"


@pytest.mark.parametrize(
    ("change", "name", "how"),
    [
        (A + 0.6, "a", "tends to be higher"),
        (A + 1000, "a", "(typically 1000, against about"),
        (A * 2, "a", "is more spread out"),
        (A / 2, "a", "is less spread out"),
        (pl.when(~SOME).then(A), "a", "is blank in 33% of rows, against 0%"),
        (pl.when(~SOME).then("kind"), "kind", "is blank in 33%"),
        (pl.when(~SOME).then("kind").otherwise(pl.lit("q")), "kind", "is 'q' in"),
        (pl.when(~SOME).then("kind").otherwise(pl.lit("z")), "kind", "is a new level in 33%"),
        (pl.when(~SOME).then("shop").otherwise(pl.lit("s9")), "shop", "another mix of levels"),
    ],
)
def test_drift_names_the_column_that_changed(model, change, name, how, tmp_path):
    report = tmp_path / "report.html" if name == "shop" else None
    found = model.score(table(1000, 4).with_columns(change), report=report)
    assert found["drift"] == [name]
    assert how in found["changes"][name]


def test_a_long_tail_of_levels_is_no_drift(rng):
    def colours(rows):
        colour = np.char.add("c", rng.zipf(1.8, rows).astype(str))
        return table(rows, rows).select("a", "y", colour=pl.Series(colour))

    for _ in range(4):
        assert foldfit.fit(colours(500), "y", degree=1).score(colours(5000))["drift"] == []


def test_predict_warns_only_of_strong_drift_in_many_rows(model):
    new = table(500, 5)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "These rows have drifted")
        for quiet in (new, new.with_columns(A + 0.3), new[:80].with_columns(A + 2)):
            model.predict(quiet)
    with pytest.warns(FoldfitWarning, match="drifted far .* 'a' tends to be higher"):
        model.predict(new.with_columns(A + 1))


def test_a_sorted_file_in_pieces_scores_as_it_does_whole(tmp_path):
    table(40_000, 6).drop("shop").sort("a").write_csv(path := tmp_path / "sorted.csv")
    model = foldfit.fit(path, "y", models=["linear"], memory="1MB")
    assert any("streamed" in note for note in model.summary["notes"])
    pieces, whole = model.score(path, memory="1MB"), model.score(path)
    assert (pieces["verdict"], pieces["drift"]) == ("holds", [])
    assert [pieces["bias"], pieces["coverage"]] == pytest.approx(
        [whole["bias"], whole["coverage"]], abs=1e-6
    )
    assert model.score(table(500, 7).with_columns(A + 1))["drift"] == ["a"]


def test_a_forecasts_dates_and_seasons_may_move_on(rng):
    days = np.arange(900)
    heat, price = np.sin(days / 58.1) + rng.normal(0, 0.2, 900), rng.normal(size=900)
    data = pl.DataFrame({"day": np.datetime64("2022-01-01") + days, "heat": heat, "price": price})
    data = data.with_columns(y=3 * heat + price + rng.normal(size=900))
    model, new = foldfit.fit(data[:800], "y", time="day", degree=1), data[800:]
    assert [model.score(new)[key] for key in ("verdict", "drift")] == ["holds", []]
    moved = model.score(new.with_columns(Y + 2, pl.col("price") + 1))
    assert (moved["verdict"], moved["drift"]) == ("worse", ["price"])


def test_a_model_of_the_first_format_gives_a_verdict_too(rng, tmp_path):
    model = foldfit.load(Path(__file__).parents[1] / "saved_models" / "format1" / "spline.model")
    (a, b), kind = rng.normal(size=(2, 1000)), rng.choice([*"pqr"], 1000)
    y = np.exp(np.sin(a * b) + a / 2 + (kind == "p") / 2 + rng.normal(0, 0.1, 1000))
    new = pl.DataFrame({"a": a, "b": b, "kind": kind, "y": y}).with_columns(
        pl.when(A < 1.5).then("b")
    )
    assert [model.score(new)[key] for key in ("verdict", "drift")] == ["holds", []]
    moved = model.score(new.with_columns(Y + 2, A - 3), report=tmp_path / "report.html")
    assert (moved["verdict"], moved["drift"]) == ("worse", ["a"])


def test_the_command_says_it_in_words_and_draws_it(run):
    hostile = pl.col("kind").replace("q", "<script>\x1b")
    foldfit.fit(table(300, 0).drop("shop").with_columns(hostile), "y", degree=1, out="model")
    table(300, 1).with_columns(Y * 1.5, kind=pl.lit("<script>\x1b")).write_csv("new.csv")
    words = run("score", "model", "new.csv", "--report", "check.html").stdout
    page = Path("check.html").read_text(encoding="utf-8")
    assert all(own in words and own in page for own in ("doing worse", "too low", "has drifted"))
    assert "\x1b" not in words
    assert "<script>" not in page
    assert json.loads(run("score", "model", "new.csv", "--json").stdout)["drift"] == ["kind"]
    for path in ("model", "new.csv"):
        assert "overwritten" in run("score", "model", "new.csv", "--report", path, code=2).stderr


@given(
    st.integers(0, 99), st.integers(2, 60), st.integers(1, 9), st.booleans(), st.integers(1, 10**6)
)
def test_rows_are_never_worth_more_than_their_number(seed, count, size, timed, rows):
    random, units = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    scores = random.normal(size=count).cumsum()[units] + random.normal(size=len(units))
    clusters = Clusters.of(Layout(units, units * 1.0 if timed else None), 1.0)
    found = clusters.measure(scores, np.ones(len(units)))
    assert 1 - 1e-9 <= found.own_worth <= len(units) + 1e-9
    assert 1 - 1e-9 <= found.worth(rows) <= min(rows, found.worth(2 * rows) + 1e-9)


@pytest.mark.parametrize("freedom", [1, 3, 10, 50])
def test_the_chi_squared_limit_is_close(freedom):
    assert chi_squared_limit(freedom, 1e-3) == pytest.approx(
        stats.chi2.isf(1e-3, freedom), rel=0.04
    )
