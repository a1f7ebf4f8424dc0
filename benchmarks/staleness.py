"""Does `score` stay quiet on fresh rows, and speak up when the target or a column has moved?"""

import numpy as np
import polars as pl
from timing import header, row, wanted

import foldfit

FITS, FRESH_ROWS, HUGE = 10, (30, 1000), 10_000
LINE = {"degree": 1}
# How each kind of table is fitted. The methods are quick ones, since a verdict sees only errors.
KINDS = {
    "normal": LINE,
    "heavy tails": LINE,
    "skewed": {"degree": 2},
    "log formula": {"formula": "log(y) ~ a + b"},
    "quantile": LINE | {"loss": "quantile:0.9"},
    "huber": LINE | {"loss": "huber"},
    "percent": LINE | {"loss": "percent"},
    "counts": LINE | {"loss": "poisson"},
    "mostly zero": LINE | {"loss": "tweedie:1.5"},
    "weights": LINE | {"weights": "w"},
    "groups": LINE | {"group": "g"},
    "copies": LINE,
    "forecast": LINE | {"time": "t"},
    "wandering forecast": LINE | {"time": "t"},
}


def table(kind, rows, random, start=0):
    """Rows from the time `start` on, of groups that no other table has."""
    a, b, noise, chance = random.normal(size=(4, rows))
    signal, times, groups = a + b / 2, start + np.arange(rows), np.arange(rows) // 6
    data = pl.DataFrame({"a": a, "b": b})
    if kind in ("heavy tails", "huber"):
        return data.with_columns(y=signal + random.standard_t(2.5, rows))
    if kind in ("skewed", "log formula", "percent"):
        return data.with_columns(y=2e5 * np.exp(0.4 * signal + 0.35 * noise))
    if kind == "counts":
        return data.with_columns(y=random.poisson(np.exp(signal / 2)))
    if kind == "mostly zero":
        return data.with_columns(y=(chance + a / 2 > 1.3) * np.exp(b / 3 + noise))
    if kind == "weights":
        return data.with_columns(w=np.exp(chance), y=signal + noise * np.exp(-chance / 2))
    if kind == "groups":
        y = a + b[groups] / 2 + (chance[groups] + noise) / 2
        return data.with_columns(g=start + groups, b=b[groups], y=y)
    if kind == "copies":
        return data.with_columns(y=signal + noise)[np.arange(rows) // 3]
    if kind == "forecast":
        return data.with_columns(t=times, y=signal + noise)
    if kind == "wandering forecast":  # the errors of one week are much alike
        wander = np.convolve(random.normal(size=rows + 9), np.ones(10) / 10**0.5, "valid")
        return data.with_columns(t=times, y=signal + wander + noise / 2)
    return data.with_columns(y=signal + noise)


def trial(kind, rows, seed):
    """Scores of fresh tables of each size, and of one whose target is shifted each way."""
    random, options = np.random.default_rng([seed, rows, *kind.encode()]), KINDS[kind]
    target = None if "formula" in options else "y"
    model = foldfit.fit(table(kind, rows, random), target, threads=1, **options)
    sizes = [*FRESH_ROWS, *[HUGE] * ("time" not in options)]  # no forecast reaches that far
    fresh = [model.score(table(kind, size, random, rows)) for size in sizes]
    new, shift = table(kind, 1000, random, rows), model.summary["test"]["rmse"] / 2
    shifts = [shift] if new["y"].min() >= 0 else [shift, -shift]
    moved = [new.with_columns(pl.col("y") + own) for own in shifts]
    return fresh, list(map(model.score, moved))


def share(flags):
    return f"{np.mean(list(flags)):.0%}"


def verdicts():
    header("table", "rows fitted", "fresh: worse", "fresh: drift", "shifted by RMSE/2: worse")
    every = []  # the samples of one fit are judged alike, so one line alone is a rough figure
    larger = [(kind, 3000) for kind in ("skewed", "forecast", "wandering forecast")]
    for kind, rows in [*((kind, 300) for kind in KINDS), *larger]:
        if wanted(kind):
            trials = [trial(kind, rows, seed) for seed in range(FITS)]
            fresh, moved = (
                [own for part in parts for own in part] for parts in zip(*trials, strict=True)
            )
            every += fresh
            row(
                kind,
                f"{rows:,}",
                share(own["verdict"] == "worse" for own in fresh),
                share(bool(own["drift"]) for own in fresh),
                share(own["verdict"] == "worse" for own in moved),
            )
    if every:
        worse, drifted = np.mean([[o["verdict"] == "worse", any(o["drift"])] for o in every], 0)
        row(f"all {len(every)} fresh samples", "", f"{worse:.1%}", f"{drifted:.1%}", "")
    print()


def columns(rows, random):
    """Twenty numbers, and a category of 4 levels and one of 400."""
    x = random.normal(size=(rows, 20))
    return pl.DataFrame(x).with_columns(
        few=pl.Series(random.choice(list("abcd"), rows)),
        many=pl.Series(
            np.char.add("shop", (400 * random.random(rows) ** 3).astype(int).astype(str))
        ),
        y=x[:, 0] + random.normal(size=rows),
    )


def drift():
    number, some = pl.col("column_3"), pl.int_range(pl.len()) % 5 == 0
    changes = {
        "none": number,
        "a level up by half its spread": number + 0.5,
        "a spread up by half": number * 1.5,
        "a fifth of the cells blank": pl.when(~some).then(number),
        "a fifth of the rows move to one of 4 levels": pl.when(~some)
        .then("few")
        .otherwise(pl.lit("a")),
        "the same, of 400 levels": pl.when(~some).then("many").otherwise(pl.lit("shop30")),
    }
    random = np.random.default_rng(0)
    models = [foldfit.fit(columns(1000, random), "y", **LINE) for _ in range(FITS)]
    header("change to a table of 22 columns", *(f"drift in {rows:,} rows" for rows in (100, 1000)))
    for name, change in changes.items():
        found = (
            share(
                bool(own.score(columns(rows, random).with_columns(change))["drift"])
                for own in models
            )
            for rows in (100, 1000)
        )
        row(name, *found)


def main():
    verdicts()
    if wanted("drift"):
        drift()
