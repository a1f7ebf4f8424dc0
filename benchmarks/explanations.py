"""`Model.explain` against shap's permutation explainer on the same model's `predict`.

Both use the model's own background, and errors are against a far longer run of sampled orders.
shap is also timed with its default background of 100 rows.
"""

import time

import numpy as np
import pandas as pd
import polars as pl
from real_tables import RealTable
from timing import best_time, header, row, seconds, wanted

import foldfit

ROWS, SHAP_ROWS, CHECKED_ROWS, ORDERS = 1000, 20, 12, 100
AMES = (
    "Lot_Area Neighborhood Year_Built Year_Remod_Add Gr_Liv_Area Total_Bsmt_SF Garage_Area "
    "Overall_Cond Bldg_Type Full_Bath Fireplaces Longitude Latitude Central_Air Bedroom_AbvGr "
    "Wood_Deck_SF Sale_Condition Foundation MS_Zoning First_Flr_SF Sale_Price"
)


def synthetic():
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 20))
    y = np.sin(x[:, 0] * x[:, 1]) + x[:, 2] * x[:, 3] * np.tanh(x[:, 4]) + np.abs(x[:, 5])
    y += x[:, 6:] @ np.linspace(0.5, 0.05, 14) + random.normal(0, 0.3, len(x))
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


TABLES = {
    "ames": lambda: RealTable("modeldata/ames", "Sale_Price").load()[AMES.split()],
    "synthetic": synthetic,
}


def by_many_orders(predict, x, background):
    random, columns = np.random.default_rng(1), x.shape[1]
    ranks = random.random((ORDERS, len(background), columns)).argsort()
    taken = ranks[..., None, :] < np.arange(columns + 1)[:, None]
    hybrids = np.where([taken, ~taken], x[0], background[:, None])
    forward, backward = predict(hybrids.reshape(-1, columns)).reshape(hybrids.shape[:-1])
    return np.take_along_axis(np.diff(forward - backward) / 2, ranks, -1).mean(axis=(0, 1))


def measure(name, frame):
    import shap

    model = foldfit.fit(frame, frame.columns[-1])
    asked, schema = frame.sample(ROWS, random_state=0), model._fitted.schema
    firsts = [schema.slot_of[column.name] for column in schema.columns]
    x = schema.matrix(foldfit.read_table(asked))[:, firsts]
    background = model._fitted.background[:, firsts]
    levels = [pl.Series(column.name, column.levels, pl.String) for column in schema.columns]

    def predict(values):
        """shap hands over numbers, and a Polars frame is the quickest table to make of them."""
        pairs = zip(levels, values.T, strict=True)
        cells = [
            own.gather(v.astype(int)) if len(own) else pl.Series(own.name, v) for own, v in pairs
        ]
        return model.predict(pl.DataFrame(cells))

    model.explain(asked[:2])
    ours, own_time = best_time(lambda: model.explain(asked), budget=0)

    def by_shap(background, rows):
        explainer = shap.PermutationExplainer(predict, shap.maskers.Independent(background), seed=0)
        explainer(x[:1], silent=True)
        start = time.perf_counter()
        values = explainer(x[:rows], silent=True).values
        return values, (time.perf_counter() - start) * ROWS / rows  # it takes a row at a time

    (theirs, same), (_, usual) = by_shap(background, SHAP_ROWS), by_shap(x[-100:], SHAP_ROWS)
    truth = np.array([by_many_orders(predict, x[[n]], background) for n in range(CHECKED_ROWS)])
    errors = (
        np.sqrt(np.mean((found[:CHECKED_ROWS] - truth) ** 2)) / ours["prediction"].std()
        for found in (ours.to_numpy()[:, 1:-1], theirs)
    )
    times = (f"{seconds(other)} ({other / own_time:.3g}x)" for other in (usual, same))
    row(name, seconds(own_time), *times, *(f"{error:.2%}" for error in errors))


def main():
    peers = "shap (faster by)", "shap on our background"
    header("1,000 rows of 20 columns", "foldfit", *peers, "our error", "its error")
    for name, load in TABLES.items():
        if wanted(name):
            measure(name, load())
