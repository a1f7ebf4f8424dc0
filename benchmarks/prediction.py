"""A default model's `predict` against CatBoost's, on the same pandas frame."""

import time

import numpy as np
from real_tables import DEVELOPMENT, splits
from timing import best_time, header, row, seconds, wanted

import foldfit

NAMES = "auto_mpg concrete SaratogaHouses ames Computers california_housing diamonds Sacramento"


def usual_time(predict, rows):
    """The median over different rows, after a round to warm up."""
    times = []
    for one in rows * 2:
        start = time.perf_counter()
        predict(one)
        times.append(time.perf_counter() - start)
    return np.median(times[len(rows) :])


def measure(table):
    from catboost import CatBoostRegressor

    frame = table.load()
    text = frame.select_dtypes(exclude="number").columns.tolist()
    train, test = next(splits(frame.fillna(dict.fromkeys(text, "none"))))
    ours, test = foldfit.fit(train, table.target), test.drop(columns=table.target)
    peer = CatBoostRegressor(cat_features=text, verbose=False, allow_writing_files=False)
    peer.fit(train[test.columns], train[table.target])
    many = test.sample(100_000, replace=True, random_state=0)
    ones, dicts = [many.iloc[[n]] for n in range(200)], many[:200].to_dict("records")
    answer, bulk = best_time(lambda: ours.predict(many))
    for rows in (ones, dicts):
        assert np.allclose(np.concatenate([*map(ours.predict, rows)]), answer[:200], rtol=1e-6)
    some = [many[start : start + 500] for start in range(0, 10_000, 500)]
    times = np.array(
        [
            bulk,
            usual_time(ours.predict, some),
            usual_time(ours.predict, ones),
            usual_time(ours.predict, dicts),
        ]
    )
    theirs = [best_time(lambda: peer.predict(many))[1], usual_time(peer.predict, some)]
    theirs += [usual_time(peer.predict, ones)] * 2
    members = ", ".join(line.split(":")[0].split()[-1] for line in ours.summary["description"])
    cells = (
        f"{seconds(own)} ({own / other:.2f})" for own, other in zip(times, theirs, strict=True)
    )
    row(table.name, members, *cells)
    return times / theirs


def main():
    header("table", "model", "100,000 rows (/ CatBoost's)", "500 rows", "one row", "one dict")
    tables = [t for t in DEVELOPMENT if t.name in NAMES.split() and wanted(t.name)]
    if ratios := [measure(table) for table in tables]:
        means = np.exp(np.log(ratios).mean(axis=0))
        row("**geometric mean**", "", *(f"**{mean:.2f}**" for mean in means))
        row("target", "", 1.5, "", 2, 1)
