"""The quick ways to rank, order and copy many rows, each against NumPy's plain one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldfit.blocks.copies import count_distinct, hash_columns, hash_rows, rising_order, salts
from foldfit.blocks.gathering import gather, side_by_side
from foldfit.blocks.ranks import known, median, ranked, ranked_places
from foldfit.blocks.rows import Folds

ROWS = 70_001
VALUES = {
    "normal": lambda random: random.normal(size=ROWS),
    "sorted": lambda random: np.arange(ROWS, dtype=float),
    "two values": lambda random: (random.random(ROWS) < 0.004).astype(float),
    "constant": lambda random: np.ones(ROWS),
    "with blanks": lambda random: np.where(random.random(ROWS) < 0.5, np.nan, random.random(ROWS)),
    "infinite": lambda random: random.choice([-np.inf, 0, np.inf], ROWS),
    "few": lambda random: random.normal(size=1000),
}


@pytest.mark.parametrize("kind", VALUES)
def test_order_statistics_are_those_of_a_sort(kind):
    values = VALUES[kind](np.random.default_rng(0))
    ordered, count = np.sort(values), len(values)
    for start, stop in (0, 1), (0, 350), (count // 2, count // 2 + 257), (count - 350, count):
        np.testing.assert_array_equal(ranked(values, start, stop), ordered[start:stop])
        places = ranked_places(values, start, stop)
        np.testing.assert_array_equal(np.sort(values[places]), ordered[start:stop])
        assert len(set(places)) == stop - start
    for own in known(values), known(values)[1:]:
        assert median(own) == np.median(own)


@given(st.lists(st.tuples(st.sampled_from([0, 2**20, 2**63, 2**64 - 64]), st.integers(0, 63))))
def test_hashes_that_differ_only_in_their_lowest_bits_are_ordered_stably(parts):
    hashes = np.array([high + low for high, low in parts], np.uint64)
    np.testing.assert_array_equal(rising_order(hashes), np.argsort(hashes, kind="stable"))
    assert count_distinct(hashes) == count_distinct(np.sort(hashes)) == len(set(hashes))


def test_columns_hash_as_the_rows_that_they_make():
    x = np.random.default_rng(0).normal(size=(ROWS, 3))
    np.testing.assert_array_equal(hash_columns(list(x.T), salts(3), ROWS), hash_rows(x))


@pytest.mark.parametrize("shape", [(), (0,), (1,), (9,)])
def test_gathering_is_indexing(shape):
    random = np.random.default_rng(0)
    array, index = random.normal(size=(ROWS, *shape)), random.permutation(ROWS)
    for rows in index, index[::-1], -index, index[:5], index > 9, slice(3, 9):
        for own in array, np.asfortranarray(array), array.astype(np.float32):
            np.testing.assert_array_equal(gather(own, rows), own[rows])
    with pytest.raises(IndexError):
        gather(array, index + 1)


@pytest.mark.parametrize("width", [1, 3, 4, 5, 11])
def test_columns_go_side_by_side(width):
    x = np.random.default_rng(0).normal(size=(ROWS, width))
    for rows in 0, 5, ROWS:
        np.testing.assert_array_equal(side_by_side(list(x[:rows].T), rows), x[:rows])


@pytest.mark.parametrize("count", [2, 6, 7, 300])
def test_each_fold_lists_its_rows(count):
    labels = np.random.default_rng(0).integers(count, size=500)
    expected = [[row for row in range(500) if labels[row] == fold] for fold in range(count)]
    assert [list(own) for own in Folds(labels, count).tests] == expected
