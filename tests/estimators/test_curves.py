import numpy as np
import pytest

from foldfit import KNNRegressor, LinearRegressor, Polynomial, bias_variance, learning_curve


def wave(x):
    return np.sin(3 * x[:, 0])


@pytest.mark.parametrize("degree", [1, 4])
def test_bias_and_variance_match_the_closed_form(degree):
    x = np.linspace(-1, 1, 40)[:, None]
    powers = np.vander(x[:, 0], degree + 1)
    bias = np.mean((powers @ np.linalg.lstsq(powers, wave(x))[0] - wave(x)) ** 2)
    found = bias_variance(
        LinearRegressor(Polynomial(degree)), x, true_function=wave, noise_sd=0.3, n_rounds=1500
    )
    assert found["bias_squared"] == pytest.approx(bias, rel=0.03)
    assert found["variance"] == pytest.approx(0.09 * (degree + 1) / 40, rel=0.06)
    assert found["noise"] == pytest.approx(0.09)


def test_real_data_cannot_tell_bias_from_noise(rng):
    x = rng.uniform(-1, 1, (2000, 1))
    found = bias_variance(KNNRegressor(4), x, wave(x) + rng.normal(size=2000), n_rounds=30)
    assert found == pytest.approx(
        {"bias_squared_plus_noise": 1, "variance": 0.25, "total": 1.25}, rel=0.1
    )


def test_the_learning_curves_close_in_on_the_noise(rng):
    x = rng.normal(size=(500, 10))
    curve = learning_curve(
        LinearRegressor(), x, x[:, 0] + rng.normal(size=500), train_sizes=[20, 400]
    )
    assert curve["train_rmse"][0] < 0.85 < 1.2 < curve["validation_rmse"][0]
    assert [curve["train_rmse"][1], curve["validation_rmse"][1]] == pytest.approx([1, 1], abs=0.1)
