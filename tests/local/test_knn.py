import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import local as reference

from foldfit import InputError, KNNRegressor

KINDS = ["normal", "grid", "offset", "islands", "outlier", "flat", "tiny"]


def make(rng, kind, rows, columns):
    x = rng.normal(size=(rows, columns))
    if kind == "grid":
        x = np.round(x) / 10 + 0.3
    elif kind == "offset":
        x[:, 0] += 1.7e9
    elif kind == "islands":
        x += 1e9 * rng.integers(0, 2, (rows, 1))
    elif kind == "outlier":
        x[::97] *= 1e30
    elif kind == "flat":
        x = x[:, :2] @ rng.normal(size=(min(2, columns), columns)) + 1e-3 * x
    return x * (1e-40 if kind == "tiny" else 1)


@given(
    st.integers(0, 10**6),
    st.sampled_from(KINDS),
    st.sampled_from([1, 5, 70, 900, 5000]),
    st.sampled_from([1, 2, 3, 9, 40]),
    st.sampled_from([1, 3, 10, 70, 600]),
    st.sampled_from(["uniform", "distance", "gaussian"]),
    st.sampled_from(["euclidean", "manhattan"]),
)
def test_predictions_equal_brute_force(seed, kind, rows, columns, k, weighting, metric):
    rng, k = np.random.default_rng(seed), min(k, rows)
    x = make(rng, kind, rows + 20, columns)
    x, queries = x[:rows], x[-25:]
    y, weights = rng.normal(size=(rows, 2)), rng.uniform(0.5, 2, rows)
    found = KNNRegressor(k, weighting, 0, metric, None).fit(x, y, weights).predict(queries)
    expected = reference.knn(x, y, queries, k, weighting, metric, weights=weights)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "columns"), [(6000, 24), (80_000, 3), (300, 300)])
def test_many_queries_find_the_brute_force_neighbours(rng, kind, rows, columns):
    x = make(rng, kind, rows + 700, columns)
    x, queries = x[:rows], x[rows:]
    distances, indices = KNNRegressor(7, scale=None).fit(x, x[:, 0]).kneighbors(queries)
    for at in range(0, 700, 23):
        true = reference.distances(x, queries[at])
        rounded = np.array(
            [float(f"{d:.8e}") if d <= 1.01 * distances[at, -1] else np.inf for d in true]
        )
        np.testing.assert_allclose(distances[at], np.sort(true)[:7], rtol=1e-12)
        if kind not in ("outlier", "islands"):
            np.testing.assert_array_equal(indices[at], np.argsort(rounded, kind="stable")[:7])


@pytest.mark.parametrize("weighting", ["uniform", "distance", "gaussian"])
def test_cosine(rng, weighting):
    x, y = rng.integers(1, 5, (300, 3)).astype(float), rng.normal(size=300)
    model = KNNRegressor(6, weighting, metric="cosine", scale=None).fit(x, y)
    assert model.predict(x[:40] * 3) == pytest.approx(
        reference.knn(x, y, x[:40], 6, weighting, "cosine")
    )
    assert model.kneighbors([[0, 0, 0]])[0] == pytest.approx(np.ones((1, 6)))


def test_standard_and_given_scales(rng):
    x, y = rng.normal(size=(200, 3)) * [1, 100, 0.01], rng.normal(size=200)
    for scale, factors in (("standard", 1 / x.std(axis=0)), ([1, 0, 50], np.array([1, 0, 50]))):
        found = KNNRegressor(scale=scale).fit(x, y).predict(x[:30] + 0.01)
        assert found == pytest.approx(reference.knn(x, y, x[:30] + 0.01, 5, scales=factors))


def test_planes_follow_their_definition_and_reproduce_a_plane(rng):
    x, queries = rng.normal(size=(400, 3)), rng.normal(size=(20, 3))
    y = np.sin(x[:, 0]) + 0.1 * rng.normal(size=400)
    model = KNNRegressor(15, degree=1, scale=None)
    expected = [reference.knn_plane(x, y, query, 15) for query in queries]
    assert model.fit(x, y).predict(queries) == pytest.approx(expected, abs=1e-7)
    assert model.fit(x, x @ [1, 2, 3]).predict(queries * 3) == pytest.approx(
        queries @ [3, 6, 9], abs=1e-4
    )


def test_tied_neighbours_share_their_place():
    x, y = np.repeat([1, 2, 3], 10)[:, None], np.arange(30)
    for order in (slice(None), slice(None, None, -1)):
        assert KNNRegressor(3).fit(x[order], y[order]).predict([[2]]) == pytest.approx([14.5])


def test_distances_beside_a_large_offset():
    x = np.zeros((40, 16))
    x[:, 0] = 1.7e9 + np.arange(40)
    assert KNNRegressor(1, scale=None).fit(x, np.arange(40)).predict(x).tolist() == list(range(40))


def test_kneighbors_numbers_the_users_rows():
    model = KNNRegressor(2, scale=None).fit([[0], [1], [3], [7]], [0, 0, 0, 0], [1, 0, 1, 1])
    assert model.kneighbors([[1]])[1].tolist() == [[0, 2]]
    assert model.kneighbors(return_distance=False).tolist() == [[2, 3], [0, 3], [2, 0]]


def test_automatic_k_minimises_the_error_of_real_refits(rng):
    x = rng.uniform(size=(60, 1))
    y = np.sin(6 * x[:, 0]) + 0.3 * rng.normal(size=60)

    def error(k):
        rest = (np.arange(60) != row for row in range(60))
        return sum((reference.knn(x[r], y[r], x[~r], k)[0] - y[~r][0]) ** 2 for r in rest)

    assert KNNRegressor("auto").fit(x, y).n_neighbors_ == min(range(1, 13), key=error)


def test_copies_do_not_make_one_neighbour_look_perfect(rng):
    x, y = rng.normal(size=(150, 2)), rng.normal(size=150)
    assert KNNRegressor("auto").fit(np.tile(x, (2, 1)), np.tile(y, 2)).n_neighbors_ > 10


def test_learned_scales_ignore_noise_columns(rng):
    x = rng.normal(size=(7000, 23))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.1 * rng.normal(size=7000)

    def error(columns, scale):
        model = KNNRegressor(10, scale=scale).fit(x[:5000, :columns], y[:5000])
        return np.std(model.predict(x[5000:, :columns]) - y[5000:])

    assert error(23, "learned") < 1.1 * error(3, "standard")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_neighbors": 9}, "only 4 training rows"),
        ({"n_neighbors": 0}, "at least 1"),
        ({"weights": "far"}, "weights must be one of"),
        ({"scale": [1, 2]}, "one per column"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        KNNRegressor(**{"n_neighbors": 2} | settings).fit(np.eye(4), np.arange(4))
