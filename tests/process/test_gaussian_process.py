"""The compiled Gaussian process against its definition, and what its embedding learns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import foldfit
from foldfit import GaussianProcessRegressor, InputError
from foldfit.bases.piecewise import PiecewiseTerms
from foldfit.blocks.rows import Rows
from foldfit.process import embedding
from foldfit.process.covariance import upper_covariance
from foldfit.process.embedding import Effort, Shape
from foldfit.process.likelihood import Block, padded
from foldfit.process.patches import fit_patches

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def covariance(a, b, exponent):
    return np.exp(-(np.linalg.norm(a[:, None] - b, axis=2) ** exponent))


def slow_cost(x, y, noises, exponent):
    matrix = covariance(x, x, exponent) + np.diag(noises)
    level = np.linalg.solve(matrix, y).sum() / np.linalg.inv(matrix).sum()
    variance = (y - level) @ np.linalg.solve(matrix, y - level) / len(y)
    return (np.linalg.slogdet(matrix)[1] + len(y) * np.log(variance)) / 2


def slow_prediction(rows, queries, exponent, noise):
    """The level is the mean, plus a constant that has the signal's variance."""
    matrix = covariance(rows.x, rows.x, exponent) + 1 + np.diag(noise / rows.all_weights)
    mean = np.average(rows.y[:, 0], weights=rows.weights)
    along = np.linalg.solve(matrix, rows.y[:, 0] - mean)
    return mean + (covariance(queries, rows.x, exponent) + 1) @ along


@given(st.integers(1, 70), st.floats(0.7, 2), st.integers(-6, 3))
def test_the_kernel_is_its_formula(rows, exponent, power):
    x = np.random.default_rng(rows).normal(size=(rows, 3)) * 10.0**power
    found = np.triu(upper_covariance(x, exponent))
    np.testing.assert_allclose(found, np.triu(covariance(x, x, exponent)), atol=1e-9)


@given(st.integers(1, 20), st.integers(1, 40))
def test_pieces_are_interpolation(count, rows):
    rng = np.random.default_rng(count)
    knots = [np.sort(rng.normal(size=own)) for own in (count, 3)]
    values, x = [rng.normal(size=len(own)) for own in knots], 2 * rng.normal(size=(rows, 2))
    expected = np.transpose(list(map(np.interp, x.T, knots, values)))
    np.testing.assert_allclose(PiecewiseTerms(knots, values).expand(x), expected, atol=1e-10)


def first_gradient(rows, levels, vector):
    """That of one step, which has no length."""
    shape, effort, count = Shape(rows.x, levels), Effort(1, len(rows), 1, 0, 1), len(rows)
    adam = embedding._start(shape, effort, None)
    adam.vector[:] = vector
    at, by = shape.split(adam.vector), shape.split(adam.gradient)
    work = padded(len(at.mix), count), Block.of(count, len(at.mix) + shape.mixed)
    targets, drawn = (rows.y[:, 0].copy(), rows.weights), np.arange(count)[None]
    embedding._learn(shape.grid, targets, drawn, adam, (at, by), work, (0, 1, 0, 0.0))
    return adam.gradient, at


@pytest.mark.parametrize("count", [3, 16, 33, 70])
def test_every_parameters_gradient_equals_finite_differences(rng, count):
    x = np.column_stack([rng.normal(size=(count, 2)), rng.integers(0, [3, 2, 10], (count, 3))])
    rows = Rows(x, rng.normal(size=(count, 1)), rng.uniform(1, 2, count))
    shape = Shape(x, [3, 2, 10])
    vector = rng.normal(0, 0.2, sum(shape.sizes))
    vector[:5], vector[-2:] = -1, (-2, 1.3)

    def cost(vector):
        at = shape.split(vector)
        noises = np.exp(at.noise) / rows.weights
        return slow_cost(shape.places(at).T, rows.y[:, 0], noises, at.exponent[0])

    steps = 1e-5 * np.eye(len(vector))
    expected = [(cost(vector + step) - cost(vector - step)) / 2e-5 for step in steps]
    assert first_gradient(rows, [3, 2, 10], vector)[0] == pytest.approx(expected, abs=1e-5)


def test_a_covariance_that_rounding_swamps_raises_the_noise(rng):
    rows = Rows(np.repeat(rng.normal(size=(5, 1)), 4, 0), rng.normal(size=(20, 1)), np.ones(20))
    vector = np.zeros(sum(Shape(rows.x, []).sizes))
    vector[-2:] = -60, 1.98
    assert first_gradient(rows, [], vector)[1].noise == -59


@given(st.integers(2, 400), st.integers(1, 30))
def test_an_embedding_keeps_the_distances_that_were_learned(count, values):
    rng = np.random.default_rng(count)
    x = np.column_stack([rng.normal(size=count), rng.integers(0, [values, 4], (count, 2))])
    shape = Shape(x, [4])
    at = shape.split(rng.normal(0, 0.2, sum(shape.sizes)))
    at.noise[:], at.exponent[:] = -30, 1
    found = shape.embedding(at).place(x)
    assert pdist(found) == pytest.approx(pdist(shape.places(at).T), abs=1e-7)
    for column, knots in zip(x.T, shape.knots, strict=False):
        shares = [*np.arange(13) / 12, *[0.01, 0.99] * (count > 300)]
        many = len(np.unique(column)) > 13
        expected = np.quantile(column, shares, method="nearest") if many else column
        assert list(knots) == list(np.unique(expected))


def test_one_patch_is_the_exact_process_even_with_equal_rows(rng):
    x = rng.normal(size=(300, 2)).round(1)
    rows = Rows(x, np.sin(x[:, :1]) + rng.normal(5, 0.2, (300, 1)), rng.uniform(1, 3, 300))
    queries, noises = rng.normal(size=(50, 2)), [0.01, 0.5]
    for noise, patches in zip(noises, fit_patches(rows, 1.4, noises), strict=True):
        expected = slow_prediction(rows, queries, 1.4, noise)
        assert patches.predict(queries) == pytest.approx(expected, abs=1e-6)


def test_many_patches_are_near_the_exact_process_in_any_batch(rng):
    x, queries = rng.normal(size=(1500, 3)), rng.normal(size=(300, 3))
    rows = Rows(x, np.sin(x[:, :1] * x[:, 1:2]) + rng.normal(0, 0.1, (1500, 1)))
    (patches,) = fit_patches(rows, 1.5, [0.05])
    found = patches.predict(queries)
    assert len(patches.levels) > 8
    assert np.std(found - slow_prediction(rows, queries, 1.5, 0.05)) < 0.03  # the noise is 0.1
    assert [patches.predict(own[None])[0] for own in queries] == list(found)


def test_it_learns_steps_and_ignores_idle_columns(rng):
    x = np.column_stack([rng.integers(0, 10, (2500, 2)), rng.normal(size=(2500, 6))])
    truth = 3.0 * (x[:, 0] > 3) * (x[:, 1] > 6) + (x[:, 1] > 1)
    model = GaussianProcessRegressor().fit(x[:1500], truth[:1500] + rng.normal(0, 0.1, 1500))
    assert np.std(model.predict(x[1500:]) - truth[1500:]) < 0.04
    steps = np.diff(
        model.embed(np.column_stack([np.arange(10), np.tile(x[0, 1:], (10, 1))])), axis=0
    )
    assert np.linalg.norm(steps, axis=1).argmax() == 3


def test_a_step_is_still_learned_where_parameters_outnumber_the_rows(rng):
    x = rng.normal(size=(1150, 20))
    truth = (x[:, 0] > 0) * (1 + x[:, 1])
    model = GaussianProcessRegressor().fit(x[:150], truth[:150] + rng.normal(0, 0.1, 150))
    assert np.std(model.predict(x[150:]) - truth[150:]) < 0.3 * truth.std()


def test_units_change_nothing(rng):
    x = rng.normal(size=(200, 2))
    y = np.sin(x[:, 0] * x[:, 1])
    plain = GaussianProcessRegressor().fit(x[:150], y[:150]).predict(x[150:])
    x = x * [1e6, 1e-6] + [1e9, 0]
    scaled = GaussianProcessRegressor().fit(x[:150], 1e8 * y[:150]).predict(x[150:])
    assert scaled / 1e8 == pytest.approx(plain, abs=1e-3)


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="at most 1,000"):
        GaussianProcessRegressor().fit(np.eye(5, 1001), np.arange(5.0))


@pytest.mark.parametrize(("rows", "columns"), [(60, 3), (400, 8)])
def test_a_learned_distance_does_not_flatter_itself_against_a_line(rng, rows, columns):
    x = rng.uniform(0, 10, (rows, columns))
    data = {f"x{n}": own for n, own in enumerate(x.T)} | {
        "y": x.sum(axis=1) + rng.normal(size=rows)
    }
    assert foldfit.fit(data, "y").summary["chosen"] == "linear"


@pytest.mark.parametrize("stores", [12, 30, 80])
def test_whole_numbers_that_are_labels_need_no_option(rng, stores):
    store, x = rng.integers(1, stores + 1, 4000), rng.uniform(-1, 1, 4000)
    levels, slopes = rng.normal(size=(2, stores + 1))
    truth = 3 * levels[store] + slopes[store] * x
    data = {"Store": store, "x": x, "y": truth + rng.normal(0, 0.3, 4000)}
    errors = [
        np.std(foldfit.fit(data, "y", categorical=own).predict(data) - truth)
        for own in ([], ["Store"])
    ]
    assert errors[0] < errors[1] + 0.03


def test_what_only_one_days_rows_share_is_found(rng):
    month, day = rng.integers(0, [[12], [28]], (2, 12_000))
    others = {f"x{n}": own for n, own in enumerate(rng.normal(size=(4, 12_000)))}
    y = rng.normal(size=(12, 28))[month, day] + others["x0"] + rng.normal(size=12_000)
    model = foldfit.fit({"a": month, "b": day, "y": y} | others, "y", models=["kriging"])
    assert model.summary["test"]["rmse"] < 1.12  # 1.41 without it


def test_very_many_rows_average_their_noise_away(rng):
    a, b = rng.uniform(-2, 2, (2, 70_000))
    truth = np.sin(a * b)
    data = {"a": a, "b": b, "y": truth + rng.normal(0, 0.5, 70_000)}
    model = foldfit.fit(data, "y", models=["gaussian-process"])
    assert np.std(model.predict(data) - truth) < 0.035
