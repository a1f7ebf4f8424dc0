import numpy as np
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
