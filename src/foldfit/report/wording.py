"""A summary's figures in words, the same in the terminal and in the report."""

import math
from typing import Any

CONTAINS_ROWS = "The model contains training rows: share it only where you would share the data."


def figure(value: float | None, digits: int = 4) -> str:
    """A number to about `digits` digits, in plain notation wherever that is readable."""
    if value is None:
        return "undefined"
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def settings(line: dict[str, Any]) -> str:
    """A leaderboard line's settings, without those that say nothing."""
    if line["model"] == "blend":
        return ", ".join(f"{share:.0%} {name}" for name, share in line["settings"].items())
    words = []
    for name, value in line["settings"].items():
        if isinstance(value, str):
            words += [f"{name.replace('_', ' ')} {value}"] * (value not in ("none", "as is"))
        elif name == "hold":
            words.append(f"hold {','.join(value)}")
        elif name == "smoothing":
            words += [f"smoothing {value:g}"] * (value != 1)
        elif name == "interactions":
            words += ["no interactions"] * (not value)
        else:
            words.append(f"{name} {value:g}")
    return ", ".join(words) or ("the baseline" if line["model"] == "mean" else "")


def tested_on(test: dict[str, Any]) -> str:
    return {
        "nested": "{:,} rows, each left out of the whole search in turn",
        "holdout": "{:,} rows set aside from the start",
        "file": "{:,} rows of a separate table",
    }[test["method"]].format(test["rows"])


def interval(test: dict[str, Any]) -> str:
    low, high = test["rmse_interval"]
    return "" if low is None else f"95% interval {figure(low)} to {figure(high)}"


def r_squared(test: dict[str, Any]) -> str:
    return "undefined" if test["r2"] is None else f"{test['r2']:.{6 if test['r2'] > 0.999 else 3}f}"


def against_mean(summary: dict[str, Any]) -> str:
    baseline, rmse = summary["baseline_rmse"], summary["test"]["rmse"]
    gain = 1 - rmse / baseline if baseline else 0.0
    if gain < 0.005:
        return "That is no better than always guessing the mean."
    amount = "over 99%" if gain > 0.99 else f"{gain:.0%}"
    return f"That is {amount} less error than always guessing the mean."


def column_groups(summary: dict[str, Any]) -> dict[str, list[str]]:
    """Column names under their role."""
    plural = {"number": "numbers", "category": "categories", "date": "dates"}
    groups: dict[str, list[str]] = {}
    order = ["target", *plural, "weights", "group"]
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


def some(names: list[str], most: int = 24) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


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
