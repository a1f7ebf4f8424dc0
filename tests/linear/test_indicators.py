import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldfit.linear import indicators
from foldfit.linear.indicators import Indicators


@given(st.integers(0, 10**6), st.lists(st.integers(1, 12), min_size=1, max_size=4), st.booleans())
def test_indicators_equal_their_dense_matrix(seed, counts, packed):
    rng = np.random.default_rng(seed)
    codes, weights = np.array([rng.integers(0, n, 30) for n in counts]), rng.uniform(0.1, 3, 30)
    parts = [np.eye(n)[own] for n, own in zip(counts, codes, strict=True)]
    z = np.column_stack([rng.normal(size=(30, 2)), codes[0]])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indicators, "_FEWEST_PACKED", 0 if packed else 100)
        first, second = (Indicators(counts, [(codes[:, n::2], weights[n::2])]) for n in (0, 1))
        levels = first.merge(second)
    effects = levels.solve([own.T * weights @ z for own in parts], weights @ z**2)
    dense, roots = np.hstack(parts), np.sqrt(weights)[:, None]
    best = np.linalg.lstsq(dense * roots, z * roots, rcond=1e-10)[0]
    assert dense @ np.vstack(effects) == pytest.approx(dense @ best, abs=1e-9)
    assert levels.rank() == np.linalg.matrix_rank(dense)
