"""k fixes how many rows vote, and a bandwidth how far away. They differ where rows are sparse."""

import matplotlib.pyplot as plt
import numpy as np

from foldfit import KernelRegressor, KNNRegressor

random = np.random.default_rng(0)
X = random.beta(1, 2.5, (150, 1)) * 10
y = np.sin(1.5 * X[:, 0]) + random.normal(0, 0.3, 150)
line = np.linspace(0, X.max(), 500)[:, None]

k = KNNRegressor("auto").fit(X, y).n_neighbors_
bandwidth = KernelRegressor("auto").fit(X, y).bandwidth_[0]
panels = [
    {f"k = {count}": KNNRegressor(count) for count in (1, k, 60)},
    {f"bandwidth = {width:.2f}": KernelRegressor(width) for width in (0.02, bandwidth, 1.5)},
]

figure, both = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained", sharey=True)
for axes, models in zip(both, panels, strict=True):
    axes.plot(X, y, ".", color="lightgrey")
    for (label, model), width in zip(models.items(), (0.6, 2.2, 1.2), strict=True):
        chosen = " (by leave-one-out)" * (width > 2)
        axes.plot(line, model.fit(X, y).predict(line), lw=width, label=label + chosen)
    axes.set(xlabel="x", ylim=(-2, 2.8))
    axes.legend(loc="upper right")
figure.savefig("k_and_bandwidth.png")
