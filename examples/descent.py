"""Gradient descent beside the normal equation: both end at the same least loss."""

import matplotlib.pyplot as plt
import numpy as np

from foldfit import LinearRegressor

random = np.random.default_rng(0)
area = random.uniform(50, 250, 200)
X = np.column_stack([area, area / 30 + random.normal(0, 0.7, 200)])
y = X @ [3, 20] + 10 + random.normal(0, 25, 200)

least = np.sum((LinearRegressor().fit(X, y).predict(X) - y) ** 2)
descents = {
    "step 0.05": LinearRegressor(solver="gd", learning_rate=0.05, max_iter=60, tol=0),
    "step 0.9": LinearRegressor(solver="gd", learning_rate=0.9, max_iter=60, tol=0),
    "batches of 10, step 0.1": LinearRegressor(
        solver="sgd", learning_rate=0.1, batch_size=10, max_iter=60, tol=0
    ),
    "automatic": LinearRegressor(solver="gd"),
}

figure, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
for label, model in descents.items():
    history = model.fit(X, y).loss_history_
    axes.plot(np.arange(1, len(history) + 1), history / least, ".-", label=label)
axes.axhline(1, color="black", lw=1, label="normal equation")
axes.set(xlabel="passes over the rows", ylabel="loss / least loss", ylim=(0.95, 2))
axes.legend()
figure.savefig("descent.png")
