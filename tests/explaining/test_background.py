import numpy as np
import polars as pl
import pytest

import foldfit

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


@pytest.mark.parametrize("rows", [6, 16, 47, 3000])
@pytest.mark.parametrize("options", [{"target": "y", "alpha": 0}, {"formula": "y ~ a + b"}])
def test_it_holds_no_training_value_even_where_columns_go_together(rng, rows, options):
    a = rng.normal(size=rows)
    table = pl.DataFrame({"a": a, "b": np.exp(a), "y": a + rng.normal(size=rows)})
    model = foldfit.fit(table, **options)
    assert not model.summary["contains_training_rows"]
    assert model._fitted.cases is None
    assert np.abs(model._fitted.background.ravel()[:, None] - [*a, *np.exp(a)]).min() > 1e-9


def test_it_follows_the_table(rng):
    size = rng.lognormal(size=1500)
    table = pl.DataFrame(
        {
            "size": size,
            "cost": size * rng.lognormal(0, 0.1, 1500),
            "age": np.where(rng.random(1500) < 0.25, np.nan, rng.normal(size=1500)),
            "kind": rng.choice(["p", "q", "r"], 1500, p=[0.5, 0.25, 0.25]),
        }
    ).with_columns(y=pl.col("size") + (pl.col("kind") == "q") + rng.normal(0, 0.1, 1500))
    size, cost, age, kind = foldfit.fit(table, "y", alpha=0)._fitted.background.T
    assert size.mean() == pytest.approx(table["size"].mean())
    assert np.corrcoef(np.log(size), np.log(cost))[0, 1] > 0.9
    assert np.isnan(age).mean() == 0.25
    assert sorted(np.bincount(kind.astype(int))) == pytest.approx([4, 4, 8], abs=1)


def test_it_holds_no_training_text(rng):
    words = np.array([f"{a}{b}o" for a in "bcdfgh" for b in "aeiou"])
    texts = [" ".join(rng.choice(words, 7, replace=False)) for _ in range(200)]
    table = pl.DataFrame({"note": texts, "y": [("bao" in own) + rng.normal() for own in texts]})
    fitted = foldfit.fit(table, "y", alpha=1, text="note")._fitted
    known = {frozenset(own) for own in fitted.schema.matrix(table)}
    assert known.isdisjoint(map(frozenset, fitted.background))
