"""What `score` found, in words: the same in the terminal and in its report."""

from typing import Any

from foldfit.errors import listing
from foldfit.report import wording
from foldfit.report.wording import figure
from foldfit.staleness.verdict import FEWEST_ROWS

_HEADINGS = {
    "holds": "The model holds up",
    "worse": "The model is doing worse than when it was fitted",
    "too few rows": "There are too few rows to judge the model",
}
_NAMED_COLUMNS = 3
_VISIBLY_HIGHER = 1.1  # times the error at fitting, which then needs explaining


def _against_fitting(now: dict[str, Any], then: dict[str, Any]) -> str:
    (name, value, _), (_, before, _) = wording.errors(now)[0], wording.errors(then)[0]
    return f"Its error ({name}) is {value} on these rows, against {before} at fitting."


def _is_higher(now: dict[str, Any], then: dict[str, Any]) -> bool:
    key = "rmse" if wording.loss_of(then) == "squared" else "mean_loss"
    return bool((now[key] or 0) > _VISIBLY_HIGHER * (then[key] or 0))


def heading(now: dict[str, Any], summary: dict[str, Any]) -> str:
    if now["verdict"] == "holds" and _is_higher(now, summary["test"]):
        return "The model's error is higher, but not clearly beyond chance"
    return _HEADINGS[now["verdict"]]


def verdict(now: dict[str, Any], summary: dict[str, Any]) -> str:
    """The grounds for the verdict, and what to do."""
    then, faults = summary["test"], now["faults"]
    sentences = [_against_fitting(now, then)]
    if now["verdict"] == "too few rows":
        sentences.append(f"That could be chance: a verdict takes at least {FEWEST_ROWS} rows.")
    elif not faults and _is_higher(now, then):
        sentences.append(
            "A few large errors, groups or times could give such a rise by chance. Look at the "
            "largest errors, and check again with more rows."
        )
    if faults:
        found = (
            "its errors have grown"
            if fault == "larger"
            else f"its predictions of {summary['target']} tend to be {fault}"
            for fault in faults
        )
        sentences += [
            f"By more than chance explains, {' and '.join(found)}.",
            "Check that the data are recorded as before, and then fit it again with recent rows.",
        ]
        if now["drift"]:
            sentences.append(
                f"Look first at {listing(now['drift'][:_NAMED_COLUMNS])}, which drifted."
            )
    return " ".join(sentences)


def _lean(bias: float | None) -> str:
    return f"{figure(abs(bias), 3)} too {'high' if bias > 0 else 'low'}" if bias else "right"


def bias(now: dict[str, Any]) -> str:
    return (
        f"Bias: on average the predictions are {_lean(now['bias'])}; at fitting they were "
        f"{_lean(now['bias_at_fitting'])}."
    )


def coverage(now: dict[str, Any]) -> str:
    if now["coverage"] is None:
        return "Coverage: the model can give no 90% intervals for these rows."
    return f"Coverage: the 90% intervals contain {now['coverage']:.0%} of the actual values."


def drift_heading(now: dict[str, Any]) -> str:
    if count := len(now["drift"]):
        return f"{count:,} column{' has' if count == 1 else 's have'} drifted since training"
    return (
        "" if now["verdict"] == "too few rows" else "No column has clearly drifted since training"
    )
