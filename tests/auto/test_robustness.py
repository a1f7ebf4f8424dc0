"""Any table gives finite predictions that survive saving, or a clear refusal."""

import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldfit

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_cauchy(n) ** 5,
    "skewed": lambda rng, n: np.exp(8 * rng.normal(size=n)),
    "huge": lambda rng, n: rng.normal(size=n) * 1e99,
    "too huge": lambda rng, n: rng.normal(size=n) * 1e300,
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-99,
    "offset": lambda rng, n: 1e15 + rng.integers(0, 9, n),
    "constant": lambda rng, n: np.full(n, 0.1),
    "rare": lambda rng, n: 1.0 * (np.arange(n) == 2),
    "binary": lambda rng, n: rng.random(n) < 0.5,
    "counter": lambda rng, n: np.arange(n),
    "infinite": lambda rng, n: np.where(rng.random(n) < 0.1, np.inf, rng.normal(size=n)),
    "levels": lambda rng, n: rng.choice(["a", "B", "b", "", "=1", "<i>"], n),
    "many levels": lambda rng, n: np.char.add("n", rng.integers(0, n // 2 + 1, n).astype(str)),
    "mixed": lambda rng, n: rng.choice(["1", "2,5", "x", "2024-01-01", "NA"], n),
    "date": lambda rng, n: pl.Series(
        [
            datetime.datetime(2000, 1, 1) + datetime.timedelta(hours=int(h))
            for h in rng.integers(0, 50_000, n)
        ],
        dtype=pl.Datetime,
    ),
}
OPTIONS = [{}] * 5 + [
    {"models": [name]} for name in ("linear", "polynomial", "spline", "radial", "knn", "kernel")
]
OPTIONS += [
    {"group": "c0"},
    {"time": "c0"},
    {"weights": "c0"},
    {"degree": 3},
    {"categorical": ["c0"]},
]
NUMBERS = list(COLUMNS)[:12]


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([0, 1, 4, 5, 6, 9, 14, 30, 30, 90, 90, 400, 2100]),
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5),
    target=st.sampled_from(["normal"] * 6 + NUMBERS),
    blank=st.sampled_from([0, 0, 0.1, 0.9]),
    options=st.sampled_from(OPTIONS),
)
def test_random_tables(tmp_path_factory, seed, rows, kinds, target, blank, options):
    rng = np.random.default_rng(seed)
    columns = {f"c{n}": COLUMNS[kind](rng, rows) for n, kind in enumerate(kinds)}
    data = pl.DataFrame(columns | {"y": COLUMNS[target](rng, rows) * 1.0})
    if target == "normal" and kinds[0] in NUMBERS:
        data = data.with_columns(y=pl.col("y") + pl.col("c0").rank() / (rows + 1) * 9)
    data = data.with_columns(c.set(pl.Series(rng.random(rows) < blank), None) for c in data[:, :-1])
    try:
        model = foldfit.fit(data, "y", **options)
    except foldfit.InputError as error:
        message = str(error)
    else:
        model.save(path := tmp_path_factory.mktemp("random") / "model")
        predictions = model.predict(data)
        assert np.isfinite(predictions).all()
        assert model.summary["test"]["rmse"] is not None
        np.testing.assert_array_equal(foldfit.load(path).predict(data), predictions)
        return
    assert len(message) > 20
