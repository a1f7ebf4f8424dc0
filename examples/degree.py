"""Choosing a polynomial's degree: the training error always falls, the validation error not."""

import matplotlib.pyplot as plt
import numpy as np

from foldfit import LinearRegressor, Polynomial, SearchCV

random = np.random.default_rng(1)
X = random.uniform(0, 1, (40, 1))
y = np.sin(2 * np.pi * X[:, 0]) + random.normal(0, 0.25, 40)

degrees = range(1, 15)
search = SearchCV(
    LinearRegressor(Polynomial()), {"basis__degree": degrees}, return_train_score=True
)
best = search.fit(X, y).best_params_["basis__degree"]

figure, (errors, fits) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for part, label in (("train", "training"), ("test", "validation")):
    errors.plot(degrees, np.sqrt(-search.cv_results_[f"mean_{part}_score"]), ".-", label=label)
errors.set(xlabel="degree", ylabel="RMSE", ylim=(0, 0.8))
errors.legend()

line = np.linspace(X.min(), X.max(), 300)[:, None]
fits.plot(X, y, ".", color="grey")
for degree, verdict in ((1, "underfits"), (best, "chosen"), (14, "overfits")):
    model = LinearRegressor(Polynomial(degree)).fit(X, y)
    fits.plot(line, model.predict(line), label=f"degree {degree}: {verdict}")
fits.set(xlabel="x", ylabel="y", ylim=(-2, 2))
fits.legend()
figure.savefig("degree.png")
