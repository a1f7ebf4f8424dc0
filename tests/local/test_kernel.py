import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import local as reference

from foldfit import FoldfitWarning, InputError, KernelRegressor, SearchCV


@pytest.mark.filterwarnings("ignore:.*reach")
@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 3, 200, 6000]),
    st.integers(1, 4),
    st.sampled_from(list(reference.KERNELS)),
    st.sampled_from([1e-4, 0.2, 1.0, 50.0]),
    st.sampled_from([0, 1.7e9]),
    st.booleans(),
)
def test_averages_equal_the_direct_sum(seed, rows, columns, kernel, width, offset, islands):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + 15, columns)) + offset
    x += 1e7 * islands * rng.integers(0, 2, (len(x), 1))
    x, queries = x[:rows], x[-18:]
    y, weights = rng.normal(size=(rows, 2)), rng.uniform(0.1, 2, rows)
    bandwidth = width * rng.uniform(0.5, 2, columns)
    found = KernelRegressor(bandwidth, kernel).fit(x, y, weights).predict(queries)
    expected = reference.kernel_regression(x, y, queries, bandwidth, kernel, 0, weights)
    np.testing.assert_allclose(found, expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize("kernel", reference.KERNELS)
@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("own", [False, True])
def test_planes_and_own_kernels_equal_the_direct_sum(rng, kernel, columns, own):
    x, queries = rng.uniform(size=(500, columns)) + 1e6, rng.uniform(size=(30, columns)) + 1e6
    y, weights = np.sin(5 * x[:, 0]) + rng.normal(size=500), rng.uniform(0.5, 2, 500)
    for degree in (0, 1):
        model = KernelRegressor(0.4, reference.KERNELS[kernel] if own else kernel, degree)
        expected = reference.kernel_regression(x, y, queries, 0.4, kernel, degree, weights)
        assert model.fit(x, y, weights).predict(queries) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("bandwidth", [0.02, 0.3, 40.0])
def test_the_one_column_expansion_keeps_its_bound(rng, degree, bandwidth):
    x, queries = rng.normal(size=(30_000, 1)), np.linspace(-3.3, 3.3, 1000)[:, None]
    y = np.sin(3 * x[:, 0]) + rng.standard_t(2, 30_000)
    found = KernelRegressor(bandwidth, degree=degree).fit(x, y).predict(queries)[::20]
    expected = reference.kernel_regression(x, y, queries[::20], bandwidth, degree=degree)
    assert found == pytest.approx(expected, abs=1e-8 * y.std())


@pytest.mark.parametrize("degree", [0, 1])
def test_expanded_leave_one_out_equals_real_refits(rng, degree):
    x = np.round(rng.uniform(size=(6000, 1)), 4)
    y = np.sin(9 * x[:, 0]) + rng.normal(size=6000)
    gaps = x - x.T
    w = np.exp(-0.5 * (gaps / 0.03) ** 2) * ~np.eye(6000, dtype=bool)
    if degree:
        w *= (w * gaps**2).sum(axis=0) - gaps * (w * gaps).sum(axis=0)
    search = SearchCV(KernelRegressor(degree=degree), {"bandwidth": [0.03]}, cv="loo").fit(x, y)
    assert -search.best_score_ == pytest.approx(np.mean((y @ w / w.sum(axis=0) - y) ** 2), rel=1e-9)


def test_a_plane_is_level_where_the_rows_do_not_spread(rng):
    t = rng.uniform(size=50)
    model = KernelRegressor(1.0, degree=1).fit(np.column_stack([t, 2 * t, np.ones(50)]), 5 * t)
    assert model.predict([[0.5 + 2, 1 - 1, 7], [2, 4, 1]]) == pytest.approx([2.5, 10])


def test_gaps_and_far_queries():
    x = np.r_[0:10, 100:110][:, None]
    y = 100 + 2 * x[:, 0]
    queries = [[54.5], [1e6], [-1e99]]
    assert KernelRegressor(1).fit(x, y).predict(queries) == pytest.approx([209, 318, 100])
    assert KernelRegressor(1e-200).fit(x, y).predict([[3.2]]) == pytest.approx([106])
    assert KernelRegressor(1, degree=1).fit(x, y).predict([[112]]) == pytest.approx([324])
    with pytest.warns(FoldfitWarning, match="2 of 2 rows have no training row within"):
        assert KernelRegressor(1, "tricube").fit(x, y).predict(queries[:2]) == pytest.approx(
            [209, 318]
        )


@pytest.mark.parametrize("seed", range(5))
def test_the_bandwidth_escapes_a_local_minimum(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(80, 1))
    y = np.sin(60 * x[:, 0]) + 0.1 * rng.normal(size=80)
    assert 0.003 < KernelRegressor().fit(x, y).bandwidth_[0] < 0.012


@pytest.mark.filterwarnings("ignore:.*reach")
@pytest.mark.parametrize(
    ("kernel", "degree"), [("gaussian", 0), ("gaussian", 1), ("epanechnikov", 0)]
)
def test_each_column_gets_its_own_bandwidth(rng, kernel, degree):
    x = rng.uniform(size=(800, 3)) * [1, 1000, 1]
    truth = np.sin(40 * x[:, 0])
    model = KernelRegressor("auto", kernel, degree).fit(
        x[:500], truth[:500] + 0.1 * rng.normal(size=500)
    )
    assert model.bandwidth_[0] < 0.03
    assert model.bandwidth_[1] > 200
    assert model.score(x[500:], truth[500:]) > 0.98


@pytest.mark.parametrize("bandwidth", [0, -1.0, np.nan, [1, 2, 3], "wide"])
def test_bad_bandwidths_are_refused(bandwidth):
    with pytest.raises(InputError, match="bandwidth"):
        KernelRegressor(bandwidth).fit(np.eye(2), [0, 1])
