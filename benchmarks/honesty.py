"""Does the reported error hold on new data, and do prediction intervals cover?"""

import itertools
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
from real_tables import DEVELOPMENT
from timing import header, row, wanted

import foldfit

TRUTHS = {
    "straight": lambda x: x[:, 0] + 0.5 * x[:, 1],
    "curved": lambda x: np.sin(2 * x[:, 0]) + 0.5 * x[:, 0] * x[:, 1],
}
NOISES = {
    "even": lambda random, x: random.normal(size=len(x)),
    "uneven": lambda random, x: random.normal(size=len(x)) * (1.3 + 0.5 * x[:, 0]),
    "heavy-tailed": lambda random, x: random.standard_t(3, len(x)),
}
ROUNDS = {50: 150, 500: 60, 5000: 30}


def trial(rows, truth, noise, r_squared, seed):
    """The reported RMSE over the true one, on 10,000 new rows, and if its interval covers."""
    warnings.simplefilter("ignore")
    random = np.random.default_rng([seed, rows, *(truth + noise).encode()])
    x = random.uniform(-2, 2, (rows + 10_000, 3))
    signal, errors = TRUTHS[truth](x), NOISES[noise](random, x)
    data = pl.DataFrame(x).with_columns(
        y=signal + errors * signal.std() / errors.std() * np.sqrt(1 / r_squared - 1)
    )
    model = foldfit.fit(data[:rows], "y", threads=1)
    test, true = model.summary["test"], model.score(data[rows:])["rmse"]
    return test["rmse"] / true, test["rmse_interval"][0] <= true <= test["rmse_interval"][1]


def simulation():
    header("rows", "truth", "noise", "R²", "reported / true RMSE", "covered")
    usual = list(itertools.product(TRUTHS, ["even", "uneven"], [(0.3, 0.7, 0.95)]))
    harder = [("curved", "heavy-tailed", (0.7,)), ("curved", "even", (0.9999,))]
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        for (rows, rounds), (truth, noise, levels) in itertools.product(
            ROUNDS.items(), usual + harder
        ):
            jobs = [
                (rows, truth, noise, levels[seed % len(levels)], seed) for seed in range(rounds)
            ]
            results = np.array(list(pool.map(trial, *zip(*jobs, strict=True))))
            ratios = ", ".join(
                f"{results[n :: len(levels), 0].mean():.3f}" for n in range(len(levels))
            )
            row(
                f"{rows:,}",
                truth,
                noise,
                ", ".join(map(str, levels)),
                ratios,
                f"{results[:, 1].mean():.0%}",
            )
    print()


def coverage():
    header("table", "splits", "90% interval covers", "in each fifth of the predictions")
    for table in DEVELOPMENT:
        if rounds := {"concrete": 20, "california_housing": 3, "diamonds": 3}.get(table.name):
            frame, fifths = table.load(), []
            for seed in range(rounds):
                test = frame.sample(frac=0.2, random_state=seed)
                lower, upper = foldfit.fit(frame.drop(test.index), table.target).predict_interval(
                    test
                )
                inside = ((lower <= test[table.target]) & (test[table.target] <= upper)).to_numpy()
                fifths.append(
                    [part.mean() for part in np.array_split(inside[np.argsort(lower + upper)], 5)]
                )
            row(
                table.name,
                rounds,
                f"{np.mean(fifths):.1%}",
                ", ".join(f"{share:.0%}" for share in np.mean(fifths, axis=0)),
            )


def main():
    for part in (simulation, coverage):
        if wanted(part.__name__):
            part()
