"""The fast arithmetic of forecasts against dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldfit.encoding.timeline import RowFinder, label_rows
from foldfit.graph.nodes import INPUT
from foldfit.graph.series import Calendar, ChainSum
from foldfit.process.chains import Chain, Exponentials
from foldfit.process.components import Block, Component, learn_variances, posterior

seeds = st.integers(0, 10**6)
# A constant, a rough process, and a smooth one, which is a difference of two.
COVARIANCE = Exponentials(np.array([2.0, 0.5, 1.25, -0.25]), np.array([np.inf, 1.0, 20.0, 4.0]))


def dense(covariance, groups, positions, other_groups, other_positions):
    distances = np.abs(positions[:, None] - other_positions)[..., None]
    return (groups[:, None] == other_groups) * (
        np.exp(-distances / covariance.lengths) @ covariance.sizes
    )


def points(random, count):
    """With gaps and ties."""
    return random.integers(0, 3, count), random.integers(0, 40, count) / 2


@given(seeds, st.integers(1, 60))
def test_a_chain_solves_as_a_dense_matrix_does(seed, count):
    random = np.random.default_rng(seed)
    own = Component.of(COVARIANCE, *points(random, count))
    at, (noise, y) = (own.groups, own.positions), random.uniform(0.01, 2, (2, len(own.groups)))
    matrix, chain = dense(COVARIANCE, *at, *at) + np.diag(noise), Chain(COVARIANCE, *at, noise)
    root = np.linalg.cholesky(matrix)
    np.testing.assert_allclose(chain.solve(y), np.linalg.solve(matrix, y), atol=1e-9)
    expected = np.linalg.solve(root, y) * root.diagonal()
    np.testing.assert_allclose(chain.innovations(y), expected, atol=1e-9)


@given(seeds, st.integers(1, 60))
def test_a_chain_sum_is_a_plain_sum_before_among_and_after_its_points(seed, count):
    random = np.random.default_rng(seed)
    own = Component.of(COVARIANCE, *points(random, count))
    weights = random.normal(size=len(own.groups))
    node = ChainSum([INPUT], COVARIANCE, np.bincount(own.groups), own.positions, weights)
    groups, positions = random.integers(-1, 3, 50), random.integers(-20, 100, 50) / 4
    expected = dense(COVARIANCE, groups, positions, own.groups, own.positions) @ weights
    found = node.apply(groups[:, None] * 1.0, positions[:, None])[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@given(seeds, st.integers(1, 4))
def test_the_posterior_is_the_gaussian_process_s(seed, count):
    random = np.random.default_rng(seed)
    places = [points(random, 80) for _ in range(count)]
    y, noise = random.normal(size=80), random.uniform(0.1, 1, 80)
    components = [Component.of(COVARIANCE, *own) for own in places]
    matrices = [dense(COVARIANCE, *own, *own) for own in places]
    exact = np.linalg.solve(sum(matrices) + np.diag(noise), y)
    found = zip(components, posterior(components, y, noise)[0], places, matrices, strict=True)
    for own, weights, at, matrix in found:
        mean = dense(COVARIANCE, *at, own.groups, own.positions) @ weights
        np.testing.assert_allclose(mean, matrix @ exact, atol=0.03)


@given(seeds)
def test_a_block_stands_for_its_dense_covariances(seed):
    random = np.random.default_rng(seed)
    places, noise, other = [points(random, 30) for _ in "ab"], random.random(30), random.random(30)
    block = Block.of(np.arange(30), [(*own, [COVARIANCE]) for own in places], noise)
    each = np.array([*(dense(COVARIANCE, *own, *own) for own in places), np.diag(noise)])
    np.testing.assert_allclose(block.covariance(np.arange(3.0)), np.triu(each[1] + 2 * each[2]))
    traces = block.traces(np.outer(other, other), np.eye(30))
    np.testing.assert_allclose(traces, [each @ other @ other, each.trace(axis1=1, axis2=2)])


def test_planted_variances_are_found(rng):
    blocks, y, constant = [], [], Exponentials(np.ones(1), np.array([np.inf]))
    for start in range(0, 2000, 100):
        groups, unrelated = rng.integers(0, 20, (2, 100))
        terms = [(own, np.zeros(100), [constant]) for own in (groups, unrelated)]
        blocks.append(Block.of(start + np.arange(100), terms, np.ones(100)))
        y.append(rng.normal(0, 0.8, 20)[groups] + rng.normal(0, 0.6, 100))
    found = learn_variances(blocks, np.concatenate(y), np.ones(3), 30).variances
    assert found == pytest.approx([0.64, 0, 0.36], abs=0.07)


@given(seeds, st.integers(0, 3))
def test_rows_are_found_among_the_different_ones(seed, width):
    rows, asked = np.random.default_rng(seed).integers(-1, 3, (2, 20, width)) / 2
    table, labels = label_rows(rows)
    known = sorted(set(map(tuple, rows)))
    assert list(map(tuple, table)) == known
    np.testing.assert_array_equal(table[labels], rows)
    expected = [known.index(own) if own in known else -1 for own in map(tuple, asked)]
    assert RowFinder(table)(asked).tolist() == expected


@given(st.datetimes())
def test_calendar_parts_are_the_standard_library_s(moment):
    moment = moment.replace(second=0, microsecond=0)
    days = np.array([[np.datetime64(moment, "m").astype(np.int64) / 1440]])
    expected = {
        "minute": 60 * moment.hour + moment.minute,
        "weekday": moment.weekday(),
        "month": moment.month - 1,
        "day of month": moment.day - 1,
        "day of year": moment.replace(year=2000).timetuple().tm_yday - 1,
    }
    assert {part: Calendar([INPUT], part).apply(days).item() for part in expected} == expected
