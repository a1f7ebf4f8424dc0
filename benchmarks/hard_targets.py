"""Heavy tails, counts, costs and quantiles, on real tables."""

import itertools

import numpy as np
import pandas as pd
import real_tables
from real_tables import DEVELOPMENT, RealTable, splits
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from timing import header, row, wanted

import foldfit

COSTS = RealTable("car_claims.csv.gz", "claimcst0", "clm numclaims")
DEVIANCES = [  # the table, Tweedie's power, and the exposure
    (RealTable("car_claims.csv.gz", "numclaims", "clm claimcst0"), 1, "exposure"),
    (COSTS, 1.5, "exposure"),
    (RealTable("AER/NMES1988", "visits", "nvisits ovisits novisits"), 1, None),
    (RealTable("Ecdat/MedExp", "med"), 1.5, None),
]
QUANTILES = "concrete SaratogaHouses Wage Computers california_housing fiat_500"


def _rates(train, target, exposure, power):
    """The predictors, the rate, and the weights under which its deviance is the amount's."""
    sizes = train[exposure] if exposure else pd.Series(1.0, train.index)
    x = train.drop(columns=[target, *[exposure] * bool(exposure)])
    return x, train[target] / sizes, sizes ** (2 - power)


def glum(x, y, weights, power):
    from glum import GeneralizedLinearRegressorCV, TweedieDistribution

    model = GeneralizedLinearRegressorCV(
        family=TweedieDistribution(power),
        link="log",
        l1_ratio=0,
        n_alphas=15,
        min_alpha=1e-5,
        scale_predictors=True,
        cv=3,
    )
    return model.fit(x, y, sample_weight=weights).predict


def lightgbm(x, y, weights, power):
    """The best of six shapes of tree, with its rounds, by three folds."""
    import lightgbm

    name = "poisson" if power == 1 else "tweedie"
    loss = {"objective": name, "tweedie_variance_power": power, "learning_rate": 0.03}
    trials = []
    for leaves, least in itertools.product((4, 8, 31), (20, 200)):
        settings = loss | {"num_leaves": leaves, "min_data_in_leaf": least, "verbose": -1}
        stop = [lightgbm.early_stopping(30, verbose=False)]
        rows = lightgbm.Dataset(x, y, weight=weights)
        scores = lightgbm.cv(settings, rows, 1000, nfold=3, stratified=False, callbacks=stop)
        trials.append((scores[f"valid {name}-mean"], settings))
    scores, settings = min(trials, key=lambda trial: trial[0][-1])
    return lightgbm.train(settings, lightgbm.Dataset(x, y, weight=weights), len(scores)).predict


def deviances():
    header("table", "target", "loss", "deviance", "/ glum", "/ LightGBM", "at most")
    for table, power, exposure in DEVIANCES:
        frame, loss = table.load(), "poisson" if power == 1 else f"tweedie:{power}"
        frame = frame.astype(dict.fromkeys(real_tables.text_columns(frame), "category"))
        totals = []
        for train, test in splits(frame):
            ours = foldfit.fit(train, table.target, loss=loss, exposure=exposure).predict(test)
            known, new = (_rates(own, table.target, exposure, power) for own in (train, test))
            sizes = test[exposure] if exposure else 1
            found = [ours, *(peer(*known, power)(new[0]) * sizes for peer in (glum, lightgbm))]
            totals.append(
                [mean_tweedie_deviance(test[table.target], f, power=power) for f in found]
            )
        own, *peers = np.mean(totals, axis=0)
        row(table.name, table.target, loss, f"{own:.4g}", *(f"{own / p:.3f}" for p in peers), 1.005)
    print()


def quantiles():
    levels, ratios = (0.1, 0.5, 0.9), []
    header("pinball loss / CatBoost's", *levels)
    for table in (own for own in DEVELOPMENT if own.name in QUANTILES.split()):
        train, test = next(splits(table.load()))
        for level in levels:
            ours = foldfit.fit(train, table.target, loss=f"quantile:{level}").predict
            peer = real_tables.catboost(
                train, table.target, loss_function=f"Quantile:alpha={level}"
            )
            losses = [
                mean_pinball_loss(test[table.target], f(test), alpha=level) for f in (ours, peer)
            ]
            ratios.append(losses[0] / losses[1])
        row(table.name, *(f"{ratio:.3f}" for ratio in ratios[-3:]))
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.3f}; the target is at most 0.98.\n")


def steady_error():
    frame = RealTable("used_cars.csv", "price").load()
    errors = [foldfit.fit(frame, "price", seed=seed).summary["test"]["rmse"] for seed in range(6)]
    print(
        f"`used_cars`, reported RMSE over seeds 0 to 5: {min(errors):,.0f} to {max(errors):,.0f}, "
        f"a ratio of {max(errors) / min(errors):.2f}; the target is at most 1.25."
    )


def ranked_costs():
    frame = COSTS.load().sample(frac=1, random_state=0)
    train, test = frame[: len(frame) // 2], frame[len(frame) // 2 :]
    order = np.argsort(foldfit.fit(train, COSTS.target).predict(test))
    fifths = [part.mean() for part in np.array_split(test[COSTS.target].to_numpy()[order], 5)]
    print(
        "`car_claims` with no options, the real cost of each fifth of the predictions: "
        f"{', '.join(f'{cost:.0f}' for cost in fifths)}, a ratio of {fifths[-1] / fifths[0]:.1f}; "
        "the target is at least 2."
    )


def main():
    for part in (deviances, quantiles, steady_error, ranked_costs):
        if wanted(part.__name__):
            part()
