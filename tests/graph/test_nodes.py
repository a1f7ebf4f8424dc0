"""The nodes' shortcuts, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldfit.bases.cosine import CosineTerms
from foldfit.bases.radial import RadialTerms
from foldfit.graph.building import weighted_sum
from foldfit.graph.nodes import INPUT, Basis, Impute, KernelSum, Lookup, Missing

seeds, heights = st.integers(0, 10**6), st.sampled_from([0, 1, 5, 31, 32, 700])


@given(seeds, heights)
def test_a_lookup_is_indexing(seed, rows):
    random = np.random.default_rng(seed)
    tables = [random.normal(size=random.integers(1, [6, 4])) for _ in range(3)]
    codes = np.column_stack([random.integers(-1, len(own) - 1, rows) for own in tables])
    expected = np.hstack([tables[slot][codes[:, slot]] for slot in (2, 0)])
    found = Lookup([INPUT], [2, 0], [tables[2], tables[0]]).transform(codes.astype(float))
    np.testing.assert_array_equal(found, expected)


@given(seeds, heights, st.integers(1, 70))
def test_a_kernel_sum_adds_up_its_bumps(seed, rows, count):
    random = np.random.default_rng(seed)
    x, centres = random.normal(size=(rows, 3)), random.normal(size=(count, 3))
    scales, weights = random.uniform(0.1, 3, 3), random.normal(size=count)
    r = np.linalg.norm((x[:, None] - centres) * scales, axis=2)
    found = KernelSum([INPUT], RadialTerms(centres, scales, "matern"), weights).predict(x)
    assert found == pytest.approx((1 + r) * np.exp(-r) @ weights, abs=1e-8)


@given(seeds, heights)
def test_a_weighted_sum_is_that_of_its_parts_side_by_side(seed, rows):
    random = np.random.default_rng(seed)
    x = np.column_stack([random.choice([np.nan, 1.5, -2], rows), random.integers(-1, 3, rows)])
    numbers = Impute([INPUT], np.array([0]), np.array([0.25]))
    bumps = Basis([numbers], RadialTerms(random.normal(size=(4, 1)), np.ones(1), "gaussian"))
    parts = [numbers, Missing([INPUT], np.array([0])), Lookup([INPUT], [1], [np.eye(4, 3)]), bumps]
    origin, weights = random.normal(size=(2, 9))
    expected = 7 + (np.hstack([part.transform(x) for part in parts]) - origin) @ weights
    assert weighted_sum(parts, origin, weights, 7).predict(x) == pytest.approx(expected, abs=1e-10)


@given(seeds)
def test_cosine_terms_follow_their_definition(seed):
    random, ones = np.random.default_rng(seed), np.ones(3)
    knots = [np.r_[-2, np.sort(random.uniform(-2, 2, random.integers(9))), 2] for _ in ones]
    angles = [np.linspace(0, np.pi, len(own)) for own in knots]
    counts = random.integers(0, 7, 3)
    slopes = random.normal(size=6 + counts.sum())
    plain = {"origins": 0 * ones, "units": ones, "centres": 0 * ones, "spreads": ones, "reach": 4}
    plain |= {"means": 0 * ones, "deviations": ones, "lows": -2 * ones, "highs": 2 * ones}
    terms = CosineTerms(
        **plain, margins=ones / 2, knots=knots, angles=angles, cosines=counts, slopes=slopes
    )
    x = random.uniform(-3, 3, (40, 3))
    inside = np.clip(x, -2, 2)
    waves = [(j, column) for j in range(1, 7) for column in range(3) if j <= counts[column]]
    cosines = [np.cos(j * np.interp(inside[:, c], knots[c], angles[c])) for j, c in waves]
    owners = [0, 1, 2, 0, 1, 2, *(column for _, column in waves)]
    expected = np.column_stack([np.arcsinh(inside), inside, *cosines])
    expected += slopes * np.clip(x - inside, -0.5, 0.5)[:, owners]
    assert terms.expand(x) == pytest.approx(expected, abs=1e-10)
