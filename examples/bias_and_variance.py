"""More neighbours lower the variance and raise the bias. The best k balances them."""

import matplotlib.pyplot as plt
import numpy as np

from foldfit import KNNRegressor, bias_variance

X = np.random.default_rng(0).uniform(0, 1, (100, 1))
ks = [1, 2, 3, 5, 8, 12, 18, 27, 40]
parts = [
    bias_variance(KNNRegressor(k), X, true_function=lambda x: np.sin(7 * x[:, 0]), noise_sd=0.4)
    for k in ks
]

figure, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
for name in ("total", "bias_squared", "variance", "noise"):
    axes.plot(ks, [part[name] for part in parts], ".-", label=name.replace("_", " "))
axes.set(xlabel="k", ylabel="mean squared error")
axes.legend()
figure.savefig("bias_and_variance.png")
