"""The table of a linear fit's coefficients, as text and as HTML."""

from html import escape
from typing import Self

import numpy as np

from foldfit.errors import printable
from foldfit.linear.fit import LinearFit, LossFit
from foldfit.losses import Huber

Section = tuple[str, list[list[str]], list[str]]  # a heading, a table with its header, notes


_SEARCHED = (
    "A search chose this model on the same rows, so its tests would mislead, and are left out."
)


def _section(
    fit: LinearFit, names: list[str], level: float, target: int, *, searched: bool
) -> Section:
    estimates, errors = fit.estimates[:, target], fit.standard_errors[:, target]
    columns = {"estimate": (estimates, ".6g")}
    known = not np.isnan(errors).all()
    if known and searched:
        columns["std error"] = errors, ".4g"
    elif known:
        statistic, chance = (values[:, target] for values in fit.p_values())
        half = fit.critical_value(level) * errors
        columns |= {
            "std error": (errors, ".4g"),
            "z" if isinstance(fit, LossFit) else "t": (statistic, ".4g"),
            "p": (chance, ".3g"),
            f"{level * 100:g}% from": (estimates - half, ".5g"),
            "to": (estimates + half, ".5g"),
        }
    table = [["term", *columns]]
    for row, name in enumerate(["intercept", *names]):
        if row or fit.equations is None or fit.equations.intercept:
            cells = (format(values[row], style) for values, style in columns.values())
            table.append([printable(name), *("-" if cell == "nan" else cell for cell in cells)])

    rows = f", {fit.equations.summary.rows:,} rows" if fit.equations else ""
    return _method(fit) + rows, table, _notes(fit, target) + [_SEARCHED] * (known and searched)


def _method(fit: LinearFit) -> str:
    penalty = {0.0: "Ridge", 1.0: "Lasso"}.get(fit.l1_ratio, "Elastic-net")
    method = f"{penalty} regression, alpha {fit.alpha:.4g}" if fit.alpha else "Regression"
    if fit.alpha and 0 < fit.l1_ratio < 1:
        method += f", l1_ratio {fit.l1_ratio:g}"
    if fit.loss.is_quadratic:
        return method if fit.alpha else "Least squares"
    return f"{method}, {fit.loss.name} loss"


def _notes(fit: LinearFit, target: int) -> list[str]:
    notes, known = [], not np.isnan(fit.squared_residuals[target])
    freedom = f"on {fit.degrees_of_freedom:.10g} degrees of freedom" if known else ""
    if fit.loss.log_link:
        notes.append("The terms add up to the logarithm of the prediction.")
    if isinstance(fit.loss, Huber):
        notes.append(f"Errors beyond {fit.loss.threshold:.6g} count by their size, not its square.")
    if isinstance(fit, LossFit):
        if known:
            notes.append(
                f"Dispersion {fit.residual_sd[target] ** 2:.6g}. Pearson's chi-squared "
                f"{fit.squared_residuals[target]:.6g} {freedom}."
            )
        elif not fit.alpha:
            notes.append("This fit has no classical standard errors.")
    elif fit.equations is None:
        notes.append("A large sparse fit is solved iteratively, which gives no standard errors.")
    else:
        notes.append(
            f"Residual SD {fit.residual_sd[target]:.6g} {freedom}. R² {fit.r_squared[target]:.6g}."
        )
    if fit.alpha:
        remedy = " Fit with alpha=0 to get them." * (fit.loss.is_quadratic or fit.loss.log_link)
        notes.append(
            "The penalty biases the estimates, so classical standard errors, t and p values are "
            f"not valid and are left out.{remedy}"
        )
    elif not fit.converged:
        notes.append("Descent stopped short of the least loss, so no errors or tests are shown.")
    elif known and fit.equations and np.isnan(fit.standard_errors[:, target]).any():
        notes.append(
            "A dash marks what the data cannot determine: too few rows, or redundant terms."
        )
    return notes


class RegressionSummary(str):
    _sections: list[Section]

    @classmethod
    def of(cls, fits: list[LinearFit], names: list[str], level: float, *, searched: bool) -> Self:
        sections = [
            _section(fit, names, level, target, searched=searched)
            for fit in fits
            for target in range(len(fit.formula.level))
        ]
        if len(sections) > 1:
            sections = [
                (f"{heading}, target {number}", table, notes)
                for number, (heading, table, notes) in enumerate(sections, 1)
            ]
        blocks = []
        for heading, table, notes in sections:
            first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
            lines = [
                "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
                for name, *cells in table
            ]
            blocks.append("\n".join([heading, "", *lines, "", *notes]))
        summary = cls("\n\n".join(blocks))
        summary._sections = sections
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        return "".join(
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{heading}</caption>'
            f"{row(table[0], 'th')}{''.join(row(cells, 'td') for cells in table[1:])}</table>"
            f"<p>{' '.join(notes)}</p>"
            for heading, table, notes in self._sections
        )
