import itertools
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldfit
from foldfit.bases.polynomial import PolynomialTerms
from foldfit.explaining.background import background_of
from foldfit.explaining.examples import examples
from foldfit.explaining.shapley import Shapley, table_columns
from foldfit.graph.building import picked
from foldfit.graph.nodes import INPUT, Affine, Basis, Function, Guard

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
SAVED = sorted((Path(__file__).parents[1] / "saved_models").glob("format*/*.model"))


def by_definition(predict, columns, background, row):
    """Each column's gain in the mean prediction, weighted over every subset of the others."""
    count = len(columns)
    subsets = list(itertools.product([0, 1], repeat=count))
    hybrids = np.tile(background, (len(subsets), 1, 1))
    for hybrid, subset in zip(hybrids, subsets, strict=True):
        slots = list(itertools.chain(*itertools.compress(columns, subset)))
        hybrid[:, slots] = row[slots]
    means = predict(hybrids.reshape(-1, len(row))).reshape(len(subsets), -1).mean(axis=1)
    worth, values = dict(zip(subsets, means, strict=True)), np.zeros(count)
    for subset, column in itertools.product(subsets, range(count)):
        if not subset[column]:
            gain = worth[(*subset[:column], 1, *subset[column + 1 :])] - worth[subset]
            values[column] += gain / (count * math.comb(count - 1, sum(subset)))
    return values


def exact(model, table):
    fitted = model._fitted
    columns, background = [*table_columns(fitted.schema).values()], background_of(fitted)
    x = fitted.schema.matrix(fitted.schema.with_labels(table))
    return np.array([by_definition(fitted.prediction.predict, columns, background, r) for r in x])


def values(explained):
    return explained.drop("baseline", "prediction").to_numpy()


def tangled(rng, rows, columns):
    x = rng.normal(size=(rows, columns))
    y = x[:, 0] * x[:, 1] * x[:, 2] + np.sin(x[:, 3] + x[:, 4]) + x[:, 5:].sum(axis=1) / 3
    return pl.DataFrame(x).with_columns(y=y + rng.normal(0, 0.1, rows))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_kind_of_saved_model_gives_the_exact_values(path):
    model, new = foldfit.load(path), path.with_name("new.csv")
    explained, predictions = model.explain(new), model.predict(new)
    assert np.array_equal(explained["prediction"], predictions, equal_nan=True)
    known = np.flatnonzero(np.isfinite(predictions))
    total = explained.drop("prediction").to_numpy().sum(axis=1)
    assert np.allclose(total[known], predictions[known], rtol=1e-12, atol=1e-12)
    (batch,) = model._explanations(new)
    assert np.allclose(
        values(explained)[known[:3]], exact(model, batch.cells[known[:3]]), atol=1e-7
    )
    for example in examples(model._fitted):
        total = example["baseline"] + sum(example["contributions"].values())
        assert total == pytest.approx(example["prediction"])
        assert example["cells"].keys() == example["contributions"].keys()


@pytest.mark.parametrize(
    ("columns", "options", "error"),
    [
        (8, {"models": ["kriging"]}, 1e-8),
        (10, {"models": ["gaussian-process"]}, 0.05),
        (10, {"degree": 3}, 0.05),
        (9, {"k": 3}, 0.05),
        (10, {"degree": 2}, 1e-8),
        (10, {"models": ["additive"], "target_transform": "none"}, 1e-8),
    ],
    ids=str,
)
def test_the_values_are_near_those_of_enumeration(rng, columns, options, error):
    table = tangled(rng, 500, columns)
    model = foldfit.fit(table, "y", **options)
    gaps = values(model.explain(table[:5])) - exact(model, table[:5])
    assert np.abs(gaps).max() <= error * model.predict(table).std()


@given(st.integers(1, 11), st.integers(0, 2**16), st.sampled_from([1, 2, 3]), st.booleans())
def test_the_axioms_hold_for_any_polynomial(columns, seed, degree, curved):
    random = np.random.default_rng(seed)
    used = np.flatnonzero(random.random(columns) < 0.7) if columns > 1 else np.array([0])
    used = used if len(used) else np.array([0])
    terms = PolynomialTerms(np.zeros(len(used)), np.ones(len(used)), degree, True, False)
    model = Affine([Basis([picked(used)], terms)], random.normal(0, 0.3, (terms.count, 1)))
    model = Function([model], "exp") if curved else model
    model = Guard([model, INPUT], -1, 2, used[:1], np.array([-0.8]), np.array([0.8]))
    background, x = random.uniform(-1, 1, (2, 6, columns))
    shapley = Shapley(model, [[slot] for slot in range(columns)], background)
    found = shapley.values(x, predictions := model.predict(x))
    assert np.allclose(found.sum(axis=1), predictions - shapley.baseline, atol=1e-12)
    assert not np.delete(found, used, axis=1).any()
    assert np.allclose(shapley.values(x[4:5], predictions[4:5]), found[4], atol=1e-10)
    if columns <= 6:
        wanted = by_definition(model.predict, [[n] for n in range(columns)], background, x[0])
        assert np.allclose(found[0], wanted, atol=1e-8)


def test_a_line_gives_its_slope_times_the_distance_from_the_mean(rng):
    table = pl.DataFrame({"a": rng.lognormal(size=203), "b": rng.normal(1e6, 1, 203)})
    table = table.with_columns(y=3 * pl.col("a") - 2 * pl.col("b"))
    explained = foldfit.fit(table, "y", alpha=0).explain(table)
    assert np.allclose(explained["a"], 3 * (table["a"] - table["a"].mean()), atol=1e-6)
    assert np.allclose(explained["b"], -2 * (table["b"] - table["b"].mean()), atol=1e-6)
    assert explained["baseline"][0] == pytest.approx(table["y"].mean(), abs=1e-6)


def test_a_column_that_the_lasso_drops_gets_zero(rng):
    table = pl.DataFrame(rng.normal(size=(200, 30))).with_columns(y=pl.col("column_3") * 5)
    explained = foldfit.fit(table, "y", alpha=100, l1_ratio=1).explain(table[:20])
    assert np.flatnonzero(values(explained).any(axis=0)).tolist() == [3]


def test_a_row_alone_gets_what_it_gets_among_others_and_after_saving(rng, tmp_path):
    table = tangled(rng, 300, 12)
    model = foldfit.fit(table, "y", models=["gaussian-process"], out=tmp_path / "model")
    alone = foldfit.load(tmp_path / "model").explain(table[57].to_dicts()[0])
    assert np.allclose(alone.to_numpy(), model.explain(table[:80])[57].to_numpy(), atol=1e-9)


def test_a_column_keeps_its_marks_and_its_name(rng):
    dose = rng.uniform(0, 5, 200).round(2)
    cells = [f"{own}" if own >= 1 else "<1" for own in dose]
    table = pl.DataFrame({"dose": cells, "prediction": rng.normal(size=200), "y": dose})
    explained = foldfit.fit(table, "y", alpha=0).explain(table, keep=["dose"])
    assert explained.columns == [
        "dose (kept)",
        "baseline",
        "dose",
        "prediction (column)",
        "prediction",
    ]


def test_a_formula_explains_the_rows_for_which_it_is_defined(rng):
    low = rng.uniform(0, 10, 100)
    table = pl.DataFrame({"low": low, "high": low + rng.uniform(1, 3, 100)})
    table = table.with_columns(y=(pl.col("high") - pl.col("low")).log() + rng.normal(0, 0.1, 100))
    model = foldfit.fit(table, formula="y ~ log(high - low)")
    explained = model.explain(pl.DataFrame({"low": [2.0, 2.0], "high": [5.0, 1.0]})).to_numpy()
    assert explained[0, :-1].sum() == pytest.approx(np.log(3), abs=0.1)
    assert np.isnan(explained[1, 1:]).all()
