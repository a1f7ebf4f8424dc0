"""Options in pairs: each gives the planted answer, or is refused with a reason.

FOLDFIT_PAIRS=all tries every pair, and not only a seeded sample of them.
"""

import os
import random
from contextlib import nullcontext
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from scipy import stats

import foldfit

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
LOSSES = ["absolute", "quantile:0.9", "huber", "percent", "poisson", "gamma", "tweedie:1.5"]
OTHERS = ["time", "group", "weights", "exposure", "text", "formula", "stream", "dask"]
PAIRS = [*product(["squared", *LOSSES], OTHERS), *combinations(OTHERS, 2)]
REFUSED = {
    ("huber", "exposure"): "threshold in the target's units",
    ("time", "group"): "--group or --time, not both",
    ("text", "formula"): "words are not terms",
}
DELICATE = [("absolute", "stream"), ("percent", "time"), ("time", "weights"), ("time", "text")]
SHAPE, SHOPS, NEW_ROWS = 12, 4, 200  # of the gamma noise, whose mean is 1
WORDS = ["red", "blue", "green", "large", "small", "old", "new", "round", "flat", "tall"]
# What each loss aims at, over the mean. Percent errors weigh a row by one over its target.
AIMS = {
    "absolute": stats.gamma.ppf(0.5, SHAPE) / SHAPE,
    "quantile:0.9": stats.gamma.ppf(0.9, SHAPE) / SHAPE,
    "percent": stats.gamma.ppf(0.5, SHAPE - 1) / SHAPE,
}


def planted(pair, rows):
    """A table in which each option of the pair matters, the options, and each row's mean."""
    rng, options = np.random.default_rng(0), {"loss": pair[0]} if pair[0] in LOSSES else {}
    x, shop = rng.uniform(size=rows), np.arange(rows) % (SHOPS if rows < 5000 else 25)
    columns, mean = {"x": x, "shop": np.char.add("s", shop.astype(str))}, 10 + 5 * x + shop % 2 * 4
    # Each run of rows has the same noise in another order, so that no test is lucky.
    quantiles = stats.gamma.ppf((np.arange(NEW_ROWS) + 0.5) / NEW_ROWS, SHAPE) / SHAPE
    noise = np.concatenate([rng.permutation(quantiles) for _ in range(rows // NEW_ROWS)])
    if "time" in pair:
        days = np.arange(rows) // (shop.max() + 1)
        columns["day"], options["time"] = np.datetime64("2021-01-04") + days, "day"
        mean *= 1 if "formula" in pair else 1 + 0.5 * (days % 7 == 5)
    if "group" in pair:
        columns["site"], options["group"] = np.arange(rows) // 5, "site"
    if "weights" in pair:
        wrong = (rng.uniform(size=rows) < 0.2) & (np.arange(rows) < rows - NEW_ROWS)
        columns["w"], options["weights"] = np.where(wrong, 1e-4, 1.0), "w"
        noise *= 1 + 2 * wrong
    if "exposure" in pair:
        columns["hours"], options["exposure"] = rng.uniform(1, 5, rows), "hours"
        mean *= columns["hours"]
    if "text" in pair:
        phrases = [" ".join(rng.choice(WORDS, 4, replace=False)) for _ in range(rows)]
        columns["title"], options["text"] = phrases, ["title"]
        mean *= [1 + 0.5 * ("large" in own) for own in phrases]
    if "formula" in pair:
        options["formula"] = "y ~ x + shop"
        options |= {"loss": "poisson"} if pair[0] == "exposure" else {}
    return pl.DataFrame(columns | {"y": mean * noise}), options, mean


@pytest.fixture(scope="module")
def scheduler():
    from dask.distributed import LocalCluster

    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, host="127.0.0.1", protocol="tcp",
        dashboard_address=None,
    ) as cluster:  # fmt: skip
        yield cluster.scheduler_address


def chosen_pairs():
    if os.environ.get("FOLDFIT_PAIRS") == "all":
        return PAIRS
    others = [own for own in PAIRS if own not in (*REFUSED, *DELICATE) and "time" not in own]
    return [*REFUSED, *DELICATE, *random.Random(0).sample(others, 8)]


@pytest.mark.parametrize("pair", chosen_pairs(), ids="+".join)
def test_a_pair_gives_the_planted_answer_or_a_reason(pair, tmp_path, request):
    large = "stream" in pair or "dask" in pair
    table, options, mean = planted(pair, NEW_ROWS + (34_000 if large else 800))
    data, new, mean = table[:-NEW_ROWS], table[-NEW_ROWS:], mean[-NEW_ROWS:]
    if large:
        data.write_csv(data := tmp_path / "table.csv")
        options["memory"] = "1MB"
    if "dask" in pair:
        options["scheduler"] = request.getfixturevalue("scheduler")
    if "formula" not in pair:
        options["models"] = "structural" if "time" in pair else "additive"
    refusal = REFUSED.get(pair)
    with pytest.raises(foldfit.InputError, match=refusal) if refusal else nullcontext():
        model = foldfit.fit(data, "y", out=tmp_path / "model", **options)
    if refusal:
        return
    assert large == ("streamed" in str(model.summary["notes"])) or "formula" in pair
    found, test = model.predict(new.drop("y")), model.summary["test"]
    ratios = found / mean / AIMS.get(options.get("loss"), 1)
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    assert ratios.std() < 0.09
    score = model.score(new)
    assert score["mean_loss"] == pytest.approx(test["mean_loss"], rel=0.3)
    assert (score["verdict"], score["drift"]) == ("holds", [])
    lower, upper = model.predict_interval(new, 0.9)
    assert 0.82 < np.mean((lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)) < 0.98
    parts = model.explain(new.head(20))
    np.testing.assert_allclose(parts.drop("prediction").sum_horizontal(), found[:20], rtol=1e-9)
    assert np.corrcoef(parts["x"], new["x"].head(20))[0, 1] > 0.6
    np.testing.assert_array_equal(foldfit.load(tmp_path / "model").predict(new), found)
    model.report(tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text()
