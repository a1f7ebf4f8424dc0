import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldfit.bases import PlainTerms
from foldfit.blocks.rows import Rows
from foldfit.linear.summary import all_but_each, merge_all, summarise


@given(
    st.integers(0, 10**6),
    st.integers(4, 900),
    st.integers(1, 80),
    st.booleans(),
    st.sampled_from("CF"),
    st.integers(2, 4),
    st.sampled_from([1, 2, 45]),
)
def test_merged_blocks_equal_the_definition(seed, count, columns, factored, order, parts, targets):
    rng = np.random.default_rng(seed)
    x = np.asarray(rng.normal(50, 1, (count, columns)), order=order)
    rows = Rows(x, rng.normal(size=(count, targets)), rng.uniform(0.1, 2, count))
    blocks = np.array_split(rng.permutation(count), parts)
    summaries = [summarise(rows, PlainTerms(columns), at, factored=factored) for at in blocks]
    rests = [np.setdiff1d(np.arange(count), at) for at in blocks]
    for summary, at in zip(
        [merge_all(summaries), *all_but_each(summaries)], [np.arange(count), *rests], strict=True
    ):
        values, weights = np.hstack([x, rows.y])[at], rows.weights[at]
        mean = np.average(values, axis=0, weights=weights)
        assert summary.rows == len(at)
        np.testing.assert_allclose(summary.mean, mean, atol=1e-12)
        expected = (values - mean).T * weights @ (values - mean)
        for form in (summary, summary.as_factor()):
            np.testing.assert_allclose(form.products, expected[:columns], atol=1e-9)
            np.testing.assert_allclose(form.squares, expected.diagonal(), atol=1e-9)


def _in_records(x):
    records = np.zeros(len(x), [("x", x.dtype, x.shape[1:]), ("flag", "u1")])
    records["x"] = x
    return records["x"]


LAYOUTS = {
    "by rows": lambda x: x,
    "by columns": np.asfortranarray,
    "some columns": lambda x: np.hstack([x, x * np.nan])[:, : x.shape[1]],
    "some rows, by columns": lambda x: np.asfortranarray(np.vstack([x, x * np.nan]))[: len(x)],
    "backwards": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "rows backwards": lambda x: x[::-1].copy()[::-1],
    "every other": lambda x: x.repeat(2, 0).repeat(2, 1)[::2, ::2],
    "in packed records": _in_records,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_layout_gives_the_same_products(layout, dtype):
    rng = np.random.default_rng(0)
    for count, columns in itertools.product([3, 8, 171], [1, 6, 7, 8, 9, 16, 33]):
        x, y = rng.normal(3, 1, (count, columns)).astype(dtype), rng.normal(size=(count, 1))
        for index in None, np.arange(0, count, 2):
            summary = summarise(Rows(LAYOUTS[layout](x), y), PlainTerms(columns), index)
            values = np.hstack([x, y])[slice(None) if index is None else index]
            values -= values.mean(axis=0)
            np.testing.assert_allclose(summary.products, (values.T @ values)[:-1], atol=1e-10)
            np.testing.assert_allclose(summary.squares[-1], values[:, -1] @ values[:, -1])
