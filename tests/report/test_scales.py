import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from foldfit.report.scales import PlainNumbers, log_from, set_log


def test_ordinary_targets_keep_a_plain_axis(rng):
    normal = rng.normal(size=2000)
    ordinary = [normal, 50 + 10 * normal, rng.uniform(size=2000), np.zeros(9), np.ones(9)]
    ordinary += [rng.poisson(0.2, 2000), rng.integers(1, 6, 2000), 1e6 + np.exp(normal)]
    assert [log_from(own) for own in ordinary] == [None] * len(ordinary)


def test_one_speck_does_not_stretch_a_log_axis(rng):
    prices = 1000 * rng.lognormal(size=500)
    assert log_from(prices) == 0
    assert log_from(np.append(prices, 1e-9)) == 100


@given(st.integers(0, 999), st.integers(-12, 12), st.floats(1.5, 6), st.sampled_from([0, 0.5, 2]))
def test_a_log_axis_holds_every_value_and_has_a_few_ticks(seed, power, spread, shift):
    values = 10.0**power * (np.random.default_rng(seed).lognormal(0, spread, 500) - shift)
    axes = Figure().subplots()
    axes.plot(values)
    set_log(axes, "y", log_from(values))
    low, high = axes.get_ylim()
    assert low <= values.min() < values.max() <= high
    assert axes.get_yscale() == "linear" or 2 <= len(axes.get_yticks()) <= 7


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([2010, 2020], ["2010", "2020"]),
        ([0, 500, 25_000, 1_500_000], ["0", "500", "25k", "1.5M"]),
        ([1_000_000, 1_000_002], ["1,000,000", "1,000,002"]),
        ([-0.1, 1e-17, 0.1 + 0.2], ["\N{MINUS SIGN}0.1", "0", "0.3"]),
    ],
)
def test_ticks_are_written_plainly(values, labels):
    assert PlainNumbers().format_ticks(values) == labels


def test_labels_that_would_run_together_are_thinned():
    labels = PlainNumbers(room=36).format_ticks(1e6 + np.arange(5))
    assert labels == ["1,000,000", "", "1,000,002", "", "1,000,004"]
