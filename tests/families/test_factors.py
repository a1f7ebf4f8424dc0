"""Where factors join the search, which pair gets them, and what they predict."""

import numpy as np
import polars as pl
import pytest
from reference.ratings import labelled, ratings

import foldfit
from foldfit.auto import policy
from foldfit.auto.options import Options
from foldfit.auto.preparing import prepare_table
from foldfit.auto.streaming import blocks as streamed
from foldfit.blocks.threads import one_blas_thread
from foldfit.families import factors, pairing
from foldfit.families.blocks import InMemory
from foldfit.graph.products import multiplied_slots
from foldfit.losses import parse_loss
from foldfit.tables.sources import Source

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    monkeypatch.setattr(factors, "_FEWEST_ROUNDS", 40)
    monkeypatch.setattr(factors, "_MOST_ROUNDS", 40)


def fit(table, **options):
    return foldfit.fit(table, "y", **{"models": ["factors"], "folds": 2} | options)


def shows_tastes(table, **given):
    options = Options.of("y", given)
    data = prepare_table(Source(table, options.reading), options).data
    with one_blas_thread():
        return policy.shows_tastes(InMemory(data), options.loss)


def counts(*sizes, seed=0, tastes=1.0):
    """Of events over an exposure, with their true mean."""
    table, random = ratings(*sizes, noise=0, tastes=tastes, seed=seed), np.random.default_rng(seed)
    hours = random.uniform(0.5, 4, len(table))
    means = hours * np.exp(0.6 * table["y"].to_numpy())
    return labelled(table).with_columns(hours=hours, y=random.poisson(means)), means


def pair_of(model):
    fitted = model._fitted
    return {fitted.schema.owners[slot].name for slot in multiplied_slots(fitted.prediction)}


def test_the_default_finds_tastes_and_a_saved_model_keeps_them(tmp_path):
    model, new = fit(labelled(ratings()), models=None), labelled(ratings(seed=1))
    assert model.summary["chosen"] == "factors"
    assert "(a by b)" in model.summary["description"][0]
    assert model.score(new)["rmse"] < 0.38
    model.save(tmp_path / "model")
    loaded = foldfit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    assert loaded.predict(new.row(0, named=True)) == pytest.approx(model.predict(new)[0], rel=1e-12)


@pytest.mark.parametrize(
    "table",
    [
        ratings(),
        labelled(ratings()),
        labelled(ratings(items=12)),
        ratings().rename({"a": "userId", "b": "movieId"}),
        ratings(effects=0),
        ratings().with_columns(y=pl.col("y") + pl.col("a") / 20),
    ],
    ids=["numbers", "text", "few items", "identifiers", "no effects", "numbered by merit"],
)
def test_tastes_show_whatever_the_columns_are(table):
    assert shows_tastes(table)


@pytest.mark.parametrize(
    "table",
    [
        labelled(ratings(8000, tastes=0)),
        ratings(8000, tastes=0, effects=0, noise=1).with_columns(
            y=pl.col("y") + (pl.col("a") - 60) * (pl.col("b") - 40) / 2000
        ),
        labelled(ratings()).with_columns(b=pl.col("a").str.to_uppercase()),
        labelled(ratings(items=5)),
    ],
    ids=["only effects", "two quantities", "one category twice", "too few levels"],
)
def test_other_tables_stay_out_of_the_search(table):
    assert not shows_tastes(table)


def test_a_few_wild_targets_are_no_tastes():
    for seed in range(6):
        wild = pl.Series(np.random.default_rng(seed).standard_t(2, 2000))
        assert not shows_tastes(ratings(2000, seed=seed).with_columns(y=wild))


def test_a_table_without_a_pair_is_refused():
    with pytest.raises(foldfit.InputError, match="two different categories"):
        fit(ratings(200, items=5))


def test_the_pair_is_chosen_from_the_data_beside_other_columns(rng):
    def table(seed):
        shop, x = rng.integers(0, 200, 4000), rng.uniform(-2, 2, 4000)
        return ratings(seed=seed).with_columns(
            title=pl.format("the {}", "b"),
            shop=pl.Series(np.char.add("shop ", shop.astype(str))),
            count=rng.integers(0, 300, 4000),
            x=x,
            y=pl.col("y") + np.sin(2 * x) + np.cos(shop**2),
        )

    model = fit(table(0))
    assert pair_of(model) in ({"a", "b"}, {"a", "title"})
    assert model.score(table(1))["rmse"] < 0.52


def test_categories_that_rarely_repeat_or_that_nest_are_not_one(rng):
    x = np.column_stack([rng.integers(0, 10**5, (3000, 2)), np.zeros(3000)])
    x[:, 2] = x[:, 0] // 100
    first, *others = (pairing.Category(slot, 10**5, False) for slot in range(3))
    assert not any(pairing._are_one(x, first, other) for other in others)


def test_an_unseen_level_falls_back_to_the_effects():
    model = fit(labelled(ratings()))
    viewers, items = [f"viewer {n}" for n in range(120)], [f"item {n}" for n in range(80)]
    every = pl.DataFrame({"a": [*viewers, "new"]}).join(
        pl.DataFrame({"b": [*items, "new"]}), how="cross", maintain_order="left_right"
    )
    grid = model.predict(every).reshape(len(viewers) + 1, -1)
    assert grid[-1] == pytest.approx(grid[:-1].mean(axis=0), abs=0.03)
    assert grid[:, -1] == pytest.approx(grid[:, :-1].mean(axis=1), abs=0.03)


def test_the_order_of_rows_and_the_units_change_nothing():
    table = ratings().with_columns(w=1.0)
    first = fit(table).predict(table)
    np.testing.assert_array_equal(fit(table.reverse(), threads=1).predict(table), first)
    huge = table.with_columns(pl.col("y", "w") * 2.0**160)
    assert fit(huge, weights="w").predict(table) / 2.0**160 == pytest.approx(first, abs=0.02)


def test_weights_count():
    good, bad = ratings().with_columns(w=1.0), ratings(noise=5, seed=2).with_columns(w=0.004)
    assert fit(pl.concat([good, bad]), weights="w").score(ratings(seed=1))["rmse"] < 0.4


@pytest.mark.parametrize("option", ["group", "time"])
def test_groups_and_times(rng, option):
    model = fit(ratings().with_columns(day=rng.integers(0, 300, 4000)), **{option: "day"})
    assert pair_of(model) == {"a", "b"}
    assert model.summary["test"]["rmse"] < 0.45


@pytest.mark.parametrize("loss", ["huber", "percent"])
def test_a_robust_loss_finds_tastes_among_wild_targets(rng, loss):
    wild = 10 + 200 * (rng.random(4000) < 0.02)
    table, new = labelled(ratings()).with_columns(pl.col("y") + wild), labelled(ratings(seed=1))
    assert shows_tastes(table, loss=loss)
    assert np.abs(fit(table, loss=loss).predict(new) - 10 - new["y"].to_numpy()).mean() < 0.35


def test_a_quantile_covers_its_share():
    new = ratings(seed=1)
    above = fit(ratings(), loss="quantile:0.9", folds=5).predict(new) - new["y"].to_numpy()
    assert np.mean(above > 0) == pytest.approx(0.9, abs=0.03)
    assert above.std() < 0.4


@pytest.mark.parametrize("loss", ["poisson", "tweedie:1.5"])
def test_under_a_log_link_tastes_multiply_a_rate(loss):
    model, (new, means) = fit(counts(6000)[0], loss=loss, exposure="hours"), counts(seed=1)
    found, deviance = model.predict(new), parse_loss(loss).value
    assert (
        deviance(new["y"].to_numpy(), found).mean()
        < 1.3 * deviance(new["y"].to_numpy(), means).mean()
    )
    assert model.predict(new.with_columns(pl.col("hours") * 2)) == pytest.approx(2 * found)


def test_effects_that_multiply_are_no_tastes_under_a_log_link():
    assert not shows_tastes(counts(8000, tastes=0)[0].drop("hours"), loss="poisson")


def test_predictions_keep_to_the_scale():
    stars = ratings().with_columns(y=(3 + pl.col("y")).round().clip(1, 5))
    found = fit(stars).predict(ratings(seed=1))
    assert (found.min(), found.max()) == (1, 5)


def test_streamed_rates(tmp_path):
    counts(40_000, 400, 300)[0].write_parquet(tmp_path / "r.parquet")
    options = {"loss": "poisson", "exposure": "hours", "models": ["linear", "factors", "blend"]}
    model, (new, means) = (
        fit(tmp_path / "r.parquet", memory="4MB", **options),
        counts(4000, 400, 300, seed=1),
    )
    assert "streamed" in " ".join(model.summary["notes"])
    assert np.median(np.abs(np.log(model.predict(new) / means))) < 0.15


@pytest.mark.parametrize("options", [{}, {"loss": "quantile:0.9", "models": ["factors"]}])
def test_a_sample_does_not_hide_tastes_from_a_streamed_fit(tmp_path, options):
    """It has under three ratings by each viewer, and so would aim a quantile far too high."""
    ratings(160_000, 10_000, 1000).write_parquet(tmp_path / "r.parquet")
    model = foldfit.fit(tmp_path / "r.parquet", "y", memory="60MB", **options)
    assert any("compared again" in note for note in model.summary["notes"])
    assert model.summary["chosen"] == "factors"
    new = ratings(5000, 10_000, 1000, seed=1)
    errors = model.predict(new) - new["y"].to_numpy()
    assert errors.std() < 0.5
    assert np.mean(errors > 0) == pytest.approx(0.9 if options else 0.5, abs=0.05)


def test_rows_beyond_the_memory_are_sampled_and_that_is_said(tmp_path, monkeypatch):
    monkeypatch.setattr(streamed, "_LEAST_GATHERED", 10_000 * factors.ROW_BYTES)
    ratings(40_000).write_parquet(tmp_path / "r.parquet")
    model = fit(tmp_path / "r.parquet", memory="4MB")
    assert any("about 10,000 rows" in note for note in model.summary["notes"])
    assert model.score(ratings(seed=1))["rmse"] < 0.4


def test_streamed_equals_in_memory(tmp_path):
    table = labelled(ratings(40_000, 400, 300))
    table.reverse().write_csv(tmp_path / "r.csv")
    whole, pieces = fit(table), fit(tmp_path / "r.csv", memory="4MB")
    assert "streamed" in " ".join(pieces.summary["notes"])
    assert np.std(pieces.predict(table) - whole.predict(table)) < 0.03
