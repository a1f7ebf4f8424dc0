"""Tables with names and descriptions, as they come, against CatBoost with hand-made columns."""

import re
import time
from collections import Counter

import numpy as np
import pandas as pd
from real_tables import DATA, RealTable, catboost, splits
from timing import header, row, seconds, wanted

import foldfit

WORD, FIGURE = r"\w+(?:\.\d\w*)?", r"(\d+(?:\.\d+)?)[ -]?([a-z]+)"


def used_cars():
    return pd.read_csv(DATA / "real" / "used_cars.csv", encoding="cp1252")


def vehicles():
    kept = "comb_mpg division carline engine_displacement no_cylinders transmission_speed drive_sys"
    return RealTable("openintro/epa2021", "comb_mpg").load()[kept.split()]


LEAKS = "OrigPrice ListPrice SPLPPct CostPerSqFt"
# How to load each, its target, and the columns that the peer is told to split.
TABLES = {
    "used_cars": (used_cars, "price", "model engine transmission ext_col int_col"),
    "GrinnellHouses": (
        RealTable("Stat2Data/GrinnellHouses", "SalePrice", LEAKS).load,
        "SalePrice",
        "Address",
    ),
    "mariokart": (RealTable("openintro/mariokart", "total_pr", "id").load, "total_pr", "title"),
    "epa2021": (vehicles, "comb_mpg", "carline"),
}


def as_numbers(frame):
    """With numbers for cells like $10,300 and 51,000 mi."""
    digits = {
        name: pd.to_numeric(cells.str.replace(r"[$,]|mi\.", "", regex=True), errors="coerce")
        for name, cells in frame.select_dtypes(exclude="number").items()
    }
    return frame.assign(**{name: own for name, own in digits.items() if own.notna().all()})


def hand_made(train, names):
    """Adds the count of each word that is seen twice, and the figure of each common unit."""

    def features(frame):
        for cells in frame[names].fillna("").to_numpy():
            found = Counter()
            for name, cell in zip(names, map(str.lower, cells), strict=True):
                found.update(f"{name} has {word}" for word in re.findall(WORD, cell))
                for value, unit in re.findall(FIGURE, cell.replace(" liter", "l")):
                    found[f"{name} in {unit}"] = float(value)
            yield found

    seen = Counter(key for found in features(train) for key in found)
    words = [key for key, rows in seen.items() if " has " in key and rows > 1]
    units = [key for key, rows in seen.items() if " has " not in key and rows > len(train) / 50]

    def add(frame):
        made = pd.DataFrame(features(frame), frame.index, words + units)
        return pd.concat([frame, made[words].fillna(0), made[units]], axis=1)

    return add


def peer(train, target, names):
    add, train = hand_made(train, names), as_numbers(train)
    predict = catboost(add(train).assign(**{target: np.log(train[target])}), target)
    return lambda test: np.exp(predict(add(as_numbers(test))))


def ours(train, target, names):
    return foldfit.fit(train, target, loss="percent").predict


def measure(method, name):
    """The mean percentage error, and the time of a fit, over the splits."""
    (load, target, names), results = TABLES[name], []
    for train, test in splits(load()):
        start = time.perf_counter()
        predict = method(train, target, names.split())
        taken = time.perf_counter() - start
        errors = predict(test) / as_numbers(test)[target] - 1
        results.append((100 * np.abs(errors).mean(), taken))
    return np.mean(results, axis=0)


def main():
    header("table", "mean percentage error", "CatBoost's", "time", "CatBoost's")
    for name in filter(wanted, TABLES):
        (error, taken), (theirs, their_time) = measure(ours, name), measure(peer, name)
        verdict = f"{error:.2f}" + " (missed)" * bool(error > theirs)
        row(name, verdict, f"{theirs:.2f}", seconds(taken), seconds(their_time))
