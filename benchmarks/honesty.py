"""Does the reported error hold on new data, and do prediction intervals cover?"""

import itertools
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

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
ROUNDS = {50: 45, 500: 24, 5000: 18}
HARD_ROUNDS = {400: 16, 4000: 8}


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


def hard_table(kind, rows, random):
    """With the options that it calls for. New rows come after the first `rows`."""
    count = rows + (rows // 10 if kind == "growing" else 10_000)
    a, b, noise, chance = *random.uniform(-2, 2, (2, count)), *random.normal(size=(2, count))
    signal, places = np.sin(a) + b / 2, np.arange(count)
    data = pl.DataFrame({"a": a, "b": b})
    if kind == "log-normal":
        return data.with_columns(y=np.exp(signal + 0.7 * noise)), {}
    if kind == "zero-heavy":
        return data.with_columns(y=(signal + chance > 1) * np.exp(b / 2 + 0.7 * noise)), {}
    if kind == "weighted":
        weights = np.exp(1.2 * chance)
        return data.with_columns(w=weights, y=signal + noise / weights**0.5), {"weights": "w"}
    if kind == "grouped":  # 40 groups in training, and new ones after
        groups = np.where(places < rows, places % 40, 40 + places % 500)
        y = signal + random.normal(size=540)[groups] + noise / 2
        return data.with_columns(g=groups, y=y), {"group": "g"}
    y = np.exp(2 * places / rows + signal / 4 + noise / 5)
    return data.with_columns(t=places, y=y), {"time": "t"}


def hard_trial(rows, kind, seed):
    """As `trial`, and the share of new rows, as they are weighed, in their 90% intervals."""
    warnings.simplefilter("ignore")
    data, options = hard_table(kind, rows, np.random.default_rng([seed, rows, *kind.encode()]))
    model, new = foldfit.fit(data[:rows], "y", threads=1, **options), data[rows:]
    test, true = model.summary["test"], model.score(new)["rmse"]
    (lower, upper), y = model.predict_interval(new), new["y"].to_numpy()
    inside = (lower <= y) & (y <= upper)
    covered = min(inside.mean(), np.average(inside, weights=new.get_column("w", default=None)))
    return (
        test["rmse"] / true,
        test["rmse_interval"][0] <= true <= test["rmse_interval"][1],
        covered,
    )


def hard_targets():
    header("rows", "target", "reported / true RMSE", "covered", "90% interval covers")
    kinds = ("log-normal", "zero-heavy", "weighted", "grouped", "growing")
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        for (rows, rounds), kind in itertools.product(HARD_ROUNDS.items(), kinds):
            results = list(pool.map(partial(hard_trial, rows, kind), range(rounds)))
            ratio, held, covered = np.mean(results, axis=0)
            row(f"{rows:,}", kind, f"{ratio:.3f}", f"{held:.0%}", f"{covered:.1%}")
    print()


def coverage():
    header("table", "splits", "90% interval covers", "in each fifth of the predictions")
    for table in DEVELOPMENT:
        if rounds := {"concrete": 10, "california_housing": 3, "diamonds": 3}.get(table.name):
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
    for part in (simulation, hard_targets, coverage):
        if wanted(part.__name__):
            part()
