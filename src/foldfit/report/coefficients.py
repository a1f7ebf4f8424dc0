"""The table of coefficients and the lines under it: for Python, for people and for a paper."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from foldfit.errors import InputError, check_level, printable
from foldfit.report.wording import figure, loss_of, some

_LEAST_P = 1e-300
_LATEX = {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\, a bracket or a star would be read as its argument
    "]": "{]}",
    "*": "{*}",
    "²": "$^2$",
    "χ": r"$\chi$",
} | {sign: "\\" + sign for sign in "&%$#_{}"}


def coefficients(summary: dict[str, Any], level: float = 0.95) -> pl.DataFrame:
    """Tests and intervals are null unless the terms were written down beforehand."""
    from scipy.special import stdtr, stdtrit

    level = check_level(level)
    if "coefficients" not in summary:
        raise InputError(
            f"The {summary['chosen']} model has no table of coefficients. Fit one with --formula."
        )
    terms, figures = list(summary["coefficients"]), summary.get("inference", {})
    estimates, errors = (
        np.array([summary.get(key, {}).get(term) for term in terms], np.float64)
        for key in ("coefficients", "standard_errors")
    )
    statistics = chances = halves = np.full(len(terms), np.nan)
    if "se" in figures:
        freedom = math.inf if figures["test_df"] is None else figures["test_df"]
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = estimates / errors
        chances = 2 * stdtr(freedom, -np.abs(statistics))
        halves = stdtrit(freedom, (1 + level) / 2) * errors
    elif not figures and terms[:1] == ["intercept"]:
        terms[0] = "Intercept"
    columns = {
        "term": pl.Series(terms, dtype=pl.String),
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "p_value": chances,
        "lower": estimates - halves,
        "upper": estimates + halves,
    }
    return pl.DataFrame(columns).fill_nan(None)


def _digits(value: float | None, digits: int) -> str:
    return "" if value is None else figure(value, digits) if math.isfinite(value) else f"{value}"


def _chance(value: float | None) -> str:
    if value is None:
        return ""
    if value < _LEAST_P:
        return f"<{_LEAST_P:g}"
    return f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"


def printed(summary: dict[str, Any]) -> list[list[str]]:
    """The header and the rows, without any column that is empty."""
    statistic = "t" if loss_of(summary["test"]) == "squared" else "z"
    rows = [["term", "estimate", "std error", statistic, "p", "95% from", "to"]]
    for term, estimate, error, ratio, chance, lower, upper in coefficients(summary).iter_rows():
        t = "" if ratio is None else f"{ratio:.3f}" if abs(ratio) < 1e5 else f"{ratio:.3g}"
        value = "redundant" if estimate is None else _digits(estimate, 6)
        ends = _digits(lower, 4), _digits(upper, 4)
        rows.append([term, value, _digits(error, 4), t, _chance(chance), *ends])
    used = [n for n in range(len(rows[0])) if n < 2 or any(row[n] for row in rows[1:])]
    return [[row[n] for n in used] for row in rows]


def method(summary: dict[str, Any]) -> str:
    figures, loss = summary["inference"], loss_of(summary["test"])
    name = "least squares" if loss == "squared" else f"{loss} regression"
    name = f"weighted {name}" if "weights" in summary["columns"].values() else name
    if figures["alpha"]:
        kind = {0: "ridge", 1: "lasso"}.get(figures["l1_ratio"], "elastic-net")
        name += f" with the {kind} penalty {figures['alpha']:g}"
    return name[0].upper() + name[1:]


def rows_used(summary: dict[str, Any]) -> str:
    used = summary["inference"].get("rows", summary["rows_used"])
    if not summary["rows_incomplete"]:
        return f"{used:,} rows."
    blanks = some([f"{name} {count:,}" for name, count in summary["missing_cells"].items()], 8)
    return f"{used:,} rows; {summary['rows_incomplete']:,} left out for missing cells ({blanks})."


def _errors(summary: dict[str, Any]) -> str:
    figures = summary["inference"]
    if "se" not in figures:
        reason = f"the {loss_of(summary['test'])} loss has no classical ones"
        reason = "a penalty biases the estimates" if figures["alpha"] else reason
        reason = reason if figures["converged"] else "the fit did not converge"
        return f"No standard errors or tests: {reason}."
    if figures["se"] == "robust":
        return f"Standard errors: robust (HC{figures['hc']})."
    if figures["se"] == "cluster":
        ways = [f"by {name} ({count:,} clusters)" for name, count in figures["clusters"].items()]
        return f"Standard errors: clustered {' and '.join(ways)}."
    return "Standard errors: classical."


def _fit(figures: dict[str, Any]) -> Iterator[str]:
    freedom = f"on {figures['residual_df']:,} degrees of freedom"
    if "pearson" in figures:
        dispersion = "fixed at 1" if figures["dispersion"] == 1 else figure(figures["dispersion"])
        yield (
            f"Deviance {figure(figures['deviance'], 6)} {freedom}, from "
            f"{figure(figures['null_deviance'], 6)} with no terms. "
            f"Dispersion {dispersion}."
        )
    else:
        names = {"r2": "R²", "adjusted_r2": "adjusted", "within_r2": "within"}
        digits = 6 if (figures["r2"] or 0) > 0.999 else 4
        shares = (
            f"{name} {figures[key]:.{digits}f}"
            for key, name in names.items()
            if figures.get(key) is not None
        )
        about = "" if figures["intercept"] else " (about zero)"
        spread = figure(figures.get("residual_sd"))
        yield f"Residual SD {spread} {freedom}. {', '.join(shares)}{about}."
    if test := figures.get("f_test"):
        (count, rest), chance = test["df"], _chance(test["p_value"])
        words = f"F {figure(test['f'])} on {count:,} and {rest or 0:,}"
        words = f"Wald χ² {figure(test['f'] * count)} on {count:,}" if rest is None else words
        yield f"{words} degrees of freedom, p {chance}."


def table_notes(summary: dict[str, Any]) -> Iterator[str]:
    """What a reader of the table needs."""
    figures = summary["inference"]
    yield _errors(summary)
    if references := [f"{name} = {level}" for name, level in figures["references"].items()]:
        yield f"Reference levels: {some(references)}."
    if absorbed := [f"{name} ({count:,} levels)" for name, count in figures["absorbed"].items()]:
        yield f"Fixed effects: {some(absorbed)}."
    if "se" in figures:
        yield from _fit(figures)


def footnotes(summary: dict[str, Any]) -> Iterator[str]:
    """Those, and what the model's user does."""
    figures, loss = summary["inference"], loss_of(summary["test"])
    yield from table_notes(summary)
    if loss.partition(":")[0] in ("poisson", "gamma", "tweedie"):
        yield f"The terms add up to the logarithm of the expected {figures['response']}."
    if figures["transformed"]:
        yield (
            f"These figures are of {figures['response']}. Predictions are turned back into "
            f"{summary['target']}, with no correction towards its mean."
        )
    if notable := [own for own in figures.get("influential", []) if own["notable"]]:
        rows = (
            f"{own['row']:,} (Cook's distance {figure(own['cooks_distance'], 2)})"
            for own in notable
        )
        yield f"Influential or outlying data rows: {', '.join(rows)}."


def _paper_notes(summary: dict[str, Any]) -> str:
    if "formula" not in summary:
        return "No tests: the model was not written down beforehand as a formula."
    heading = f"{method(summary)} of {summary['inference']['response']}, {rows_used(summary)}"
    return " ".join([heading, *table_notes(summary), *summary["inference"].get("cautions", [])])


def _as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~^$&@#!{}])", r"\\\1", printable(text))


def markdown(summary: dict[str, Any]) -> str:
    header, *rows = ([_as_markdown(cell) for cell in row] for row in printed(summary))
    rule = [":---", *["---:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([*lines, "", _as_markdown(_paper_notes(summary))])


def _as_latex(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in printable(text))


def _latex_number(cell: str) -> str:
    if not cell[-1:].isdigit():
        return cell
    return "$" + re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", cell).replace(",", "{,}") + "$"


def latex(summary: dict[str, Any]) -> str:
    """It needs no package."""
    header, *rows = printed(summary)
    cells = [
        [*map(_as_latex, header)],
        *([_as_latex(term), *map(_latex_number, rest)] for term, *rest in rows),
    ]
    first, *lines = (" & ".join(row) + r" \\" for row in cells)
    opening = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    table = [opening, r"\hline", first, r"\hline", *lines, r"\hline", r"\end{tabular}"]
    return "\n".join([*table, "", rf"{{\footnotesize {_as_latex(_paper_notes(summary))}}}"])
