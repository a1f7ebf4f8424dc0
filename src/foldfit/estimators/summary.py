"""The table of a linear fit's coefficients, as text and as HTML."""

from html import escape
from typing import Self

import numpy as np

from foldfit.errors import printable
from foldfit.linear.fit import LinearFit

Section = tuple[str, list[list[str]], list[str]]  # a heading, a table with its header, notes


def _section(fit: LinearFit, names: list[str], level: float, target: int) -> Section:
    estimates, errors = fit.estimates[:, target], fit.standard_errors[:, target]
    columns = {"estimate": (estimates, ".6g")}
    if not np.isnan(errors).all():
        statistic, chance = (values[:, target] for values in fit.p_values())
        half = fit.critical_value(level) * errors
        columns |= {
            "std error": (errors, ".4g"),
            "t": (statistic, ".4g"),
            "p": (chance, ".3g"),
            f"{level * 100:g}% from": (estimates - half, ".5g"),
            "to": (estimates + half, ".5g"),
        }
    table = [["term", *columns]]
    for row, name in enumerate(["intercept", *names]):
        if row or fit.equations is None or fit.equations.intercept:
            cells = (format(values[row], style) for values, style in columns.values())
            table.append([printable(name), *("-" if cell == "nan" else cell for cell in cells)])

    heading = f"Ridge regression, alpha {fit.alpha:.4g}" if fit.alpha else "Least squares"
    notes = []
    if fit.equations is None:
        notes.append("A large sparse fit is solved iteratively, which gives no standard errors.")
    else:
        heading += f", {fit.equations.summary.rows:,} rows"
        notes.append(
            f"Residual SD {fit.residual_sd[target]:.6g} on {fit.degrees_of_freedom:.10g} degrees "
            f"of freedom. R² {fit.r_squared[target]:.6g}."
        )
    if fit.alpha:
        notes.append(
            "The penalty biases the estimates, so classical standard errors, t and p values are "
            "not valid and are left out. Fit with alpha=0 to get them."
        )
    elif fit.equations and np.isnan(errors).any():
        notes.append(
            "A dash marks what the data cannot determine: too few rows, or redundant terms."
        )
    several = len(fit.formula.level) > 1
    return heading + f", target {target + 1}" * several, table, notes


class RegressionSummary(str):
    _sections: list[Section]

    @classmethod
    def of(cls, fit: LinearFit, names: list[str], level: float) -> Self:
        sections = [_section(fit, names, level, t) for t in range(len(fit.formula.level))]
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
