"""The sampler of factors, against its definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference.ratings import gibbs_step, ratings

from foldfit.blocks.threads import limit_threads, one_blas_thread
from foldfit.families import gibbs
from foldfit.families.cells import Cells
from foldfit.families.gibbs import LANES, compressed, draw_levels, sample_tastes

tables = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 60), st.integers(0, 99))


@pytest.fixture(autouse=True)
def blas_as_in_a_fit():
    with one_blas_thread():
        yield


def drawn(height, width, rows, seed):
    random = np.random.default_rng(seed)
    codes = [random.integers(0, own, rows, np.int32) for own in (height, width)]
    values, weights = random.normal(size=rows), random.uniform(0.5, 2, rows)
    return codes, [height, width], np.float32(values), np.float32(weights)


def cells_of(table):
    codes = [np.int32(table[name]) for name in "ab"]
    shape = [own.max() + 1 for own in codes]
    return Cells.of(codes, shape, np.float32(table["y"]), np.ones(len(table), np.float32))


def predict(tastes, a, b):
    products = np.sum(tastes.factors[0][a] * tastes.factors[1][b], axis=1)
    return tastes.level + tastes.effects[0][a] + tastes.effects[1][b] + products


def error(tastes, table):
    return np.std(predict(tastes, table["a"], table["b"]) - table["y"].to_numpy())


@given(tables)
def test_cells_hold_each_pairs_weight_and_mean(table):
    codes, shape, values, weights = drawn(*table)
    masses, sums = np.zeros((2, *shape))
    for a, b, value, weight in zip(*codes, values, weights, strict=True):
        masses[a, b] += weight
        sums[a, b] += weight * value
    cells = Cells.of(codes, shape, values, weights)
    kept = cells.values > 0
    for own, expected in ((cells.weights, masses), (cells.weights * cells.values, sums)):
        assert cells.matrix(own).toarray() == pytest.approx(expected, abs=1e-5)
    turned, taken = cells.transposed(), cells.take(kept)
    products = turned.weights * turned.values
    assert turned.matrix(products).toarray() == pytest.approx(sums.T, abs=1e-5)
    assert taken.matrix(taken.weights).toarray() == pytest.approx(masses * (sums > 0), abs=1e-5)


@given(tables)
def test_the_kernel_is_a_gibbs_step(table):
    cells, (height, width, _, seed) = Cells.of(*drawn(*table)), table
    random = np.random.default_rng(seed)
    others = random.standard_normal((width, LANES), np.float32)
    start, means, shocks = random.standard_normal((3, height, LANES), np.float32)
    trusts, precisions, noises = (
        np.float32(random.uniform(0.5, 2, n)) for n in (width, LANES, height)
    )
    own, squares = start.copy(), np.empty(height)
    filled = cells.starts, cells.columns, cells.weights, cells.values
    prior = precisions, means, noises, shocks
    draw_levels(*filled, others, trusts, *prior, own, squares, np.empty(gibbs.WORK, np.float32))
    for level in range(height):
        at = cells.rows == level
        met = np.float64(others[cells.columns[at]])
        x, y = np.column_stack([np.ones(len(met)), met[:, 1:]]), cells.values[at] - met[:, 0]
        weights = cells.weights[at] * trusts[cells.columns[at]]
        known = noises[level], precisions, means[level], start[level], shocks[level]
        assert own[level] == pytest.approx(gibbs_step(x, y, weights, *known), abs=1e-3)
        assert squares[level] == pytest.approx(weights @ (y - x @ start[level]) ** 2, rel=1e-3)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 6), st.integers(0, 99))
def test_the_first_compressed_factors_are_the_best_of_their_rank(height, width, rank, seed):
    random = np.random.default_rng(seed)
    sides = [random.standard_normal((own, 6), np.float32) for own in (height, width)]
    shares = [np.float32(random.uniform(0.2, 1, own)) for own in (height, width)]
    scales = np.sqrt(np.outer(*shares))
    left, sizes, right = np.linalg.svd(scales * (sides[0] @ sides[1].T), full_matrices=False)
    (first, second), squares = compressed(sides, shares)
    best = left[:, :rank] * sizes[:rank] @ right[:rank] / scales
    assert first[:, :rank] @ second[:, :rank].T == pytest.approx(best, abs=0.02)
    assert squares[0] == pytest.approx(sizes[0] ** 2, rel=1e-3)


@given(tables, st.booleans())
def test_any_table_gives_finite_tastes_and_none_for_an_unseen_level(table, constant):
    codes, shape, values, weights = drawn(*table)
    tastes = sample_tastes(Cells.of(codes, shape, values * (not constant), weights), 8)
    assert np.abs(predict(tastes, *codes)).max() <= 10 * np.abs(values).max()
    for own, levels, effects, factors in zip(codes, shape, *tastes[1:], strict=True):
        unseen = np.setdiff1d(np.arange(levels + 1), own)
        assert not effects[unseen].any()
        assert not factors[unseen].any()


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(gibbs, "_CELLS_OF_A_TASK", 100)
    found = []
    for threads in (1, 3):
        with limit_threads(threads):
            found.append(sample_tastes(cells_of(ratings()), 10).factors[0])
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_it_comes_near_the_noise(noise):
    tastes = sample_tastes(cells_of(ratings(noise=noise)), 100)
    assert error(tastes, ratings(noise=noise, seed=1)) < 1.15 * noise + 0.01


def test_strong_tastes_in_a_thin_table_are_not_taken_for_noise():
    train, test = (ratings(15_000, 1200, 800, seed=seed) for seed in range(2))
    assert error(sample_tastes(cells_of(train), 150), test) < 0.5


def test_a_table_in_separate_blocks_stays_tame(rng):
    """Each film has one genre, so most levels have no place along the leading singular vectors."""
    codes = [np.arange(2000, dtype=np.int32), np.int32(rng.zipf(1.3, 2000) % 200)]
    cells = Cells.of(codes, [2000, 200], np.float32(rng.normal(size=2000)), np.ones(2000, "f"))
    assert np.abs(predict(sample_tastes(cells, 20), *codes)).max() < 5


def test_who_rated_what_tells_the_taste_of_a_viewer_with_few_ratings(rng, monkeypatch):
    """Viewers mostly rate their own camp's items, and one camp is the more generous."""
    a = np.repeat(np.arange(1000), 6)
    b = 2 * rng.integers(0, 50, len(a)) + (a + (rng.random(len(a)) < 0.15)) % 2
    y = a % 2 + rng.normal(0, 1.5, len(a))
    cells = Cells.of([np.int32(a), np.int32(b)], [1000, 100], np.float32(y), np.ones(len(a), "f"))
    viewers, errors = np.arange(1000), []
    for patterns in (gibbs._PATTERNS, 0):
        monkeypatch.setattr(gibbs, "_PATTERNS", patterns)
        found = predict(sample_tastes(cells, 60), viewers, viewers // 10)
        errors.append(np.std(found - viewers % 2))
    assert errors[0] < 0.9 * errors[1]
