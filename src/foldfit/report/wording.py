"""A summary's figures in words, the same in the terminal and in the report."""

import math
from typing import Any

_MEASURES = {
    "squared": "RMSE",
    "absolute": "MAE",
    "quantile": "pinball loss",
    "huber": "Huber loss",
    "percent": "mean percentage error",
    "poisson": "Poisson deviance",
    "gamma": "gamma deviance",
    "tweedie": "Tweedie deviance",
    "tempered": "deviance",
}
_MOST_DECIMALS = 8
_RULES = {"last value": "the last value", "last season": "the same time one season earlier"}
_AIMS = {
    "squared": "A prediction is the mean {target} of rows like it.",
    "absolute": "A prediction is the median {target}: half the rows like it lie below.",
    "quantile": "A prediction is a value of {target} that {share} of the rows like it stay below.",
    "huber": "A prediction is the typical {target}, which a few wild values do not move.",
    "percent": "A prediction is the {target} that is off by the fewest percent.",
    "poisson": "A prediction is the expected {target}, taken as a count.",
    "gamma": "A prediction is the expected {target}, whose errors grow in proportion to it.",
    "tweedie": "A prediction is the expected {target}, whose errors grow with it.",
}


def figure(value: float | None, digits: int = 4) -> str:
    """A number to about `digits` digits, in plain notation wherever that is readable."""
    if value is None:
        return "undefined"
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def figures(values: list[float], size: float, sign: str = "") -> list[str]:
    """Numbers to be compared, all rounded where `size` has its third digit."""
    decimals = max(2 - math.floor(math.log10(size)), 0) if size else 3
    rounded = [round(value, decimals) for value in values]
    if decimals > _MOST_DECIMALS or size >= 1e12:
        return [f"{own:{sign}.3g}" if own else "0" for own in rounded]
    return [f"{own:{sign},.{decimals}f}" if own else "0" for own in rounded]


def importances(summary: dict[str, Any]) -> list[tuple[str, str, float]]:
    """Each column's name, figure, and share of the largest."""
    sizes = [size or 0.0 for size in summary["importance"].values()]
    top = max(sizes, default=0.0)
    if top < 1e-9 * (summary["baseline_rmse"] or 0):  # the first format kept rounding errors
        sizes, top = [0.0] * len(sizes), 0.0
    shares = [size / (top or 1) for size in sizes]
    return list(zip(summary["importance"], figures(sizes, top), shares, strict=True))


def settings(line: dict[str, Any]) -> str:
    """A leaderboard line's settings, without those that say nothing."""
    if line["model"] == "blend":
        return ", ".join(f"{share:.0%} {name}" for name, share in line["settings"].items())
    words = []
    for name, value in line["settings"].items():
        if isinstance(value, str):
            words += [f"{name.replace('_', ' ')} {value}"] * (value not in ("none", "as is"))
        elif name in ("hold", "text"):
            words.append(f"{name} {','.join(value)}")
        elif name in ("smoothing", "l1_ratio"):
            words += [f"{name.replace('_', ' ')} {value:g}"] * (value != 1)
        elif name == "interactions":
            words += ["no interactions"] * (not value)
        else:
            words.append(f"{name} {value:g}")
    return ", ".join(words) or ("the baseline" if line["model"] == "mean" else "")


def tested_on(test: dict[str, Any]) -> str:
    return {
        "nested": "{:,} rows, each left out of the whole search in turn",
        "folds": "{:,} rows, each predicted by a fit without its fold",
        "holdout": "{:,} rows set aside from the start",
        "rolling": "{:,} rows, each forecast from an earlier cut-off",
        "file": "{:,} rows of a separate table",
    }[test["method"]].format(test["rows"])


def interval(ends: list[float] | list[None], unit: str = "") -> str:
    low, high = ends
    return "" if low is None else f"95% interval {figure(low)}{unit} to {figure(high)}{unit}"


def measure(loss: str) -> str:
    """What a loss's mean is called."""
    kind, _, number = loss.partition(":")
    return _MEASURES[kind].format(number)


def loss_of(test: dict[str, Any]) -> str:
    return str(test.get("loss", "squared"))  # the first format had no other


def errors(test: dict[str, Any]) -> list[list[str]]:
    """Each measure's name, figure and any interval, beginning with that of the loss."""
    rows = [
        ["RMSE", figure(test["rmse"]), interval(test["rmse_interval"])],
        ["MAE", figure(test["mae"]), ""],
    ]
    if (loss := loss_of(test)) != "squared":
        name, unit = measure(loss), "%" * (loss == "percent")
        own = [name, figure(test["mean_loss"]) + unit, interval(test["loss_interval"], unit)]
        rows = [own, *([row[0], row[1], ""] for row in rows if row[0] != name)]
    return [*rows, ["R²", r_squared(test), ""]]


def aim(summary: dict[str, Any]) -> str:
    """What a prediction is, under the loss."""
    kind, _, number = loss_of(summary["test"]).partition(":")
    level = float(number or 0)
    return _AIMS[kind].format(target=summary["target"], share=f"{100 * level:g}%")


def headline(test: dict[str, Any]) -> tuple[str, str, str]:
    """The loss's own measure in a sentence: the words before its figure, that, and the rest."""
    name, value, _ = errors(test)[0]
    return {
        "squared": ("A prediction is typically off by", value, " (RMSE)."),
        "absolute": ("On average, a prediction is off by", value, " (MAE)."),
        "percent": ("On average, a prediction is off by", value, "."),
    }.get(loss_of(test), (f"The error, as {name}, is", value, "."))


def tenths(test: dict[str, Any], *, rates: bool) -> str:
    """How to read actual against predicted by tenth."""
    kind, _, number = loss_of(test).partition(":")
    rows = "The rows in ten groups, from the lowest prediction to the highest."
    rows = "The rows in ten groups of equal exposure, by predicted rate." if rates else rows
    right = {
        "absolute": "half the rows would lie below it",
        "quantile": f"{100 * float(number or 0):g}% of the rows would lie below it",
        "huber": "the typical error would be zero",
        "percent": "it would be off by the fewest percent",
    }.get(kind)
    if right:
        return f"{rows} “Actual” is a group's mean prediction, moved to where {right}."
    return f"{rows} The two means should agree, give or take the bars (two standard errors)."


def dots(test: dict[str, Any], count: int) -> str:
    """How to read actual against predicted by row."""
    kind, _, number = loss_of(test).partition(":")
    sample = f"A sample of {count:,} tested rows. " * (count < test["rows"])
    if kind == "quantile":
        return f"{sample}{100 * float(number):g}% of the dots should lie below the line."
    return f"{sample}A dot on the line was predicted exactly."


def leaderboard_figures(summary: dict[str, Any]) -> dict[str, str]:
    """The keys of a line's figures by their names, beginning with the one that chose."""
    loss = summary.get("chosen_by", "squared")
    return {measure(loss): "cv_loss"} | (
        {"RMSE": "cv_rmse"} if loss in ("squared", "tempered") else {}
    )


def r_squared(test: dict[str, Any]) -> str:
    return "undefined" if test["r2"] is None else f"{test['r2']:.{6 if test['r2'] > 0.999 else 3}f}"


def _against_rules(summary: dict[str, Any], rules: dict[str, Any]) -> str:
    key, parts = "rmse" if loss_of(summary["test"]) == "squared" else "mean_loss", []
    for name, errors in sorted(rules.items(), key=lambda pair: pair[1][key] or 0):
        gain = 1 - summary["test"][key] / errors[key] if errors[key] else 0.0
        amount = "over 99%" if gain > 0.99 else f"{abs(gain):.{int(abs(gain) < 0.05)}%}"
        verdict = f"{amount} {'less' if gain > 0 else 'more'} error than"
        verdict = "the same error as" if abs(gain) < 0.0005 else verdict
        parts.append(f"{verdict} {_RULES.get(name, name)} ({figure(errors[key])})")
    return f"That is {', and '.join(parts)}."


def forecast_tests(forecast: dict[str, Any]) -> str:
    *earlier, last = forecast["cut_offs"]
    ends = f"{', '.join(earlier)} and {last}" if earlier else last
    return f"Tested up to {forecast['horizon']} ahead, from rows that end at {ends}."


def by_distance(summary: dict[str, Any]) -> list[list[str]]:
    """A header, and the errors for each distance ahead."""
    loss = loss_of(summary["test"])
    keys = {measure(loss): "mean_loss"} | {"RMSE": "rmse", "MAE": "mae"}
    return [
        ["ahead, up to", *keys, "rows"],
        *(
            [line["up_to"], *(figure(line[key]) for key in keys.values()), f"{line['rows']:,}"]
            for line in summary["forecast"]["by_distance"]
        ),
    ]


def against_baseline(summary: dict[str, Any]) -> str:
    """For a forecast, the mean is too easy a rival to be named first."""
    rules, sentence = summary.get("forecast", {}).get("baselines"), _against_constant(summary)
    if not rules:
        return sentence
    return f"{_against_rules(summary, rules)} {sentence.replace('That is', 'It is', 1)}"


def _against_constant(summary: dict[str, Any]) -> str:
    test, guess = summary["test"], "the same value"
    if loss_of(test) == "squared":
        error, baseline, guess = test["rmse"], summary["baseline_rmse"], "the mean"
    else:
        error, baseline = test["mean_loss"], test["baseline_loss"]
    guess = "the overall rate" if "exposure" in summary["columns"].values() else guess
    if (gain := 1 - error / baseline if baseline else 0.0) < 0.0005:
        return f"That is no better than always guessing {guess}."
    amount = "over 99%" if gain > 0.99 else f"{gain:.{int(gain < 0.05)}%}"
    return f"That is {amount} less error than always guessing {guess}."


def column_groups(summary: dict[str, Any]) -> dict[str, list[str]]:
    """Column names under their role."""
    plural = {"number": "numbers", "category": "categories", "date": "dates"}
    groups: dict[str, list[str]] = {}
    order = ["target", *plural, "text", "exposure", "weights", "group", "clusters"]
    for name, role in sorted(
        summary["columns"].items(), key=lambda pair: [*order, pair[1]].index(pair[1])
    ):
        role, _, reason = role.partition(": ")
        groups.setdefault(plural.get(role, role), []).append(
            f"{name} ({reason})" if reason else name
        )
    if blanks := summary["missing_cells"]:
        groups["missing cells"] = [f"{name} {count:,}" for name, count in blanks.items()]
    return groups


def contents(summary: dict[str, Any]) -> str:
    """What the model holds of the training data, if anything."""
    held = ["training rows"] * summary["contains_training_rows"]
    held += ["words of the training data"] * summary.get("contains_training_words", False)
    advice = "share it only where you would share the data"
    return f"The model contains {' and '.join(held)}: {advice}." if held else ""


def some(names: list[str], most: int = 24) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def study_figures(study: dict[str, Any]) -> tuple[str, list[str]]:
    """The measure that chose, and the keys of its training, validation and test figures."""
    loss = loss_of(study["test"])
    kind = "rmse" if loss == "squared" else "loss"
    return measure(loss), [f"{part}_{kind}" for part in ("train", "validation", "test")]


def study_procedure(study: dict[str, Any]) -> str:
    rows = study["rows"]
    if study["folds"]:
        chosen = f"Chosen by {study['folds']} folds of {rows['train']:,} rows, refitted on them all"
    else:
        chosen = (
            f"Fitted on {rows['train']:,} rows, chosen on {rows['validation']:,}, refitted on both"
        )
    tested = "rows of a separate table" if study["test"]["method"] == "file" else "test rows"
    return f"{chosen}, and scored once on {rows['test']:,} {tested}."
