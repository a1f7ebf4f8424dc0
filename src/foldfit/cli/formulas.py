"""The options and the command that belong to a written formula."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from foldfit.cli.session import session
from foldfit.errors import InputError, check_choice, printable

Formula = Annotated[
    str | None,
    typer.Option(
        "--formula", metavar="TEXT", help="Fit a formula, as in 'log(y) ~ a*b + C(g) | firm'."
    ),
]
Errors = Annotated[
    str | None,
    typer.Option(
        "--se",
        metavar="KIND",
        help="A formula's standard errors: classical, robust, hc0 to hc3, or cluster:COL[,COL].",
    ),
]
Format = Annotated[
    str | None,
    typer.Option("--format", metavar="csv|markdown|latex", help="Write only the coefficients."),
]


def print_table(summary: dict[str, Any], table_format: str, *, as_json: bool) -> None:
    from foldfit.cli.predictions import write_predictions
    from foldfit.report import coefficients

    check_choice("--format", table_format, ("csv", "markdown", "latex"))
    if as_json:
        raise InputError("Give --format or --json, not both.")
    if table_format == "csv":
        write_predictions([coefficients.coefficients(summary)], None)
    else:
        print((coefficients.latex if table_format == "latex" else coefficients.markdown)(summary))


def _readings(lists: list[str]) -> list[float]:
    try:
        return [float(cell) for own in lists for cell in own.split(",")]
    except ValueError:
        raise InputError(
            f"--y takes numbers, as in 0.071,0.072, not {','.join(lists)!r}."
        ) from None


def invert(
    model_file: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model fitted with a one-column --formula.")
    ],
    y: Annotated[list[str], typer.Option("--y", metavar="A,B", help="Readings of one unknown.")],
    interval: Annotated[
        float, typer.Option("--interval", metavar="LEVEL", help="The level of the interval for x.")
    ] = 0.95,
    weight: Annotated[
        float | None,
        typer.Option(
            "--weight",
            metavar="W",
            help="A reading's weight (default: that of the standards near it).",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Read x back from new readings of a calibration curve."""
    with session():
        from foldfit import model
        from foldfit.cli import display
        from foldfit.report.wording import figure

        loaded, readings = model.load(model_file), _readings(y)
        found = [
            own if math.isfinite(own) else None
            for own in loaded.invert(readings, interval, weight=weight)
        ]
        if as_json:
            display.json(
                dict(zip(("x", "lower", "upper"), found, strict=True)) | {"level": interval}
            )
            return
        x, lower, upper = ("unbounded" if own is None else figure(own, 6) for own in found)
        name = next(iter(loaded.summary["importance"]))
        print(f"{printable(name)} = {x}, {interval * 100:g}% interval {lower} to {upper}")
