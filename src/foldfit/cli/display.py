"""Results on standard output. Users' text is never read as markup or as control codes."""

import json as json_module
import shutil
import textwrap
from pathlib import Path
from typing import Any

import typer

from foldfit.errors import printable
from foldfit.report import score_wording, wording
from foldfit.report.wording import figure

_MOST_CHANGES = 12
_MOST_TERMS, _MOST_FORMULA_TERMS = 30, 100


def json(value: Any) -> None:
    print(json_module.dumps(value, indent=2, allow_nan=False))


def heading(text: str) -> None:
    typer.secho(printable(text), bold=True)


def wrapped(text: str, label: str = "") -> None:
    width, start = min(shutil.get_terminal_size((100, 24)).columns, 100), f"  {label}"
    indent = " " * (len(start) if label else 4)
    print(
        textwrap.fill(
            printable(text),
            width,
            initial_indent=start,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
    )


def table(rows: list[list[str]], right: range | tuple[int, ...], chosen: int | None = None) -> None:
    from rich.cells import cell_len

    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (
            gap + cell if n in right else cell + gap
            for n, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        )
        line = ("> " if number == chosen else "  ") + "  ".join(cells).rstrip()
        typer.secho(line, fg="cyan" if number == chosen else None)


def errors(test: dict[str, Any], target: str) -> None:
    heading(f"Error in {target}, on {wording.tested_on(test)}")
    table(wording.errors(test), (1,))


def score(found: dict[str, Any], summary: dict[str, Any], report: Path | None) -> None:
    errors(found, summary["target"])
    wrapped(score_wording.bias(found))
    wrapped(score_wording.coverage(found))
    if title := score_wording.drift_heading(found):
        print()
        heading(title)
    for name in found["drift"][:_MOST_CHANGES]:
        wrapped(f"{name} {found['changes'][name]}")
    if others := found["drift"][_MOST_CHANGES:]:
        wrapped(f"and also {wording.some(others)}")
    print()
    heading(f"{score_wording.heading(found, summary)} (verdict: {found['verdict']})")
    wrapped(score_wording.verdict(found, summary))
    if report:
        print()
        heading(f"Saved {report}")


def _formula(summary: dict[str, Any], *, in_full: bool) -> None:
    from foldfit.report import coefficients

    heading(f"{coefficients.method(summary)}: {summary['formula']}")
    wrapped(coefficients.rows_used(summary))
    for note in summary["notes"]:
        wrapped(note, "note  ")
    print()
    rows = coefficients.printed(summary)
    shown = rows if in_full else rows[: 1 + _MOST_FORMULA_TERMS]
    if len(rows) > 1:
        table(shown, range(1, len(rows[0])))
        if len(shown) < len(rows):
            wrapped(f"and {len(rows) - len(shown):,} more terms, which `foldfit show` lists")
        print()
    for line in coefficients.footnotes(summary):
        wrapped(line)
    print()
    errors(summary["test"], summary["target"])
    wrapped(wording.against_baseline(summary))


def _model(summary: dict[str, Any], *, in_full: bool) -> None:
    if "formula" in summary:
        _formula(summary, in_full=in_full)
        return
    if wording.loss_of(summary["test"]) != "squared":
        heading(f"Loss: {summary['test']['loss']}")
        wrapped(wording.aim(summary))
        print()
    heading(f"Read {summary['rows_read']:,} rows")
    groups = wording.column_groups(summary)
    width = max(map(len, groups)) + 2
    for role, names in groups.items():
        wrapped(wording.some(names), role.ljust(width))
    for note in summary["notes"]:
        wrapped(note, "note".ljust(width))

    print()
    lines, figures = summary["leaderboard"], wording.leaderboard_figures(summary)
    heading(f"Leaderboard, by cross-validated {', beside '.join(figures)}")
    rows = [
        [line["model"], *(figure(line[key]) for key in figures.values()), wording.settings(line)]
        for line in lines
    ]
    table(
        rows, range(1, 1 + len(figures)), [line["model"] for line in lines].index(summary["chosen"])
    )

    print()
    behind = lines[0]["model"] not in (summary["chosen"], "mean")
    reason = f", the {'safest' if 'forecast' in summary else 'simplest'} of a near tie"
    heading(f"Chosen: {summary['chosen']}" + reason * behind)
    for line in summary["description"]:
        wrapped(line)
    if terms := list(summary.get("coefficients", {}).items()):
        spreads = summary.get("standard_errors", {})
        shown = terms if in_full else [term for term in terms if term[1]][:_MOST_TERMS]
        rows = [
            [name, figure(value, 10 if in_full else 6), figure(spreads[name], 3) if spreads else ""]
            for name, value in shown
        ]
        table([["term", "coefficient", "std error" if spreads else ""], *rows], (1, 2))
        if len(shown) < len(terms):
            wrapped(f"and {len(terms) - len(shown):,} more terms, which `foldfit show` lists")

    if in_full:
        print()
        heading(f"Columns that matter, by how far they move the predicted {summary['target']}")
        sizes = wording.importances(summary)[:20]
        table([[name, size, "#" * round(30 * share)] for name, size, share in sizes], (1,))
    print()
    errors(summary["test"], summary["target"])
    wrapped(wording.against_baseline(summary))
    if "forecast" in summary:
        print()
        heading("Error by distance ahead")
        wrapped(wording.forecast_tests(summary["forecast"]))
        table(wording.by_distance(summary), range(1, 5))


def fit(summary: dict[str, Any], out: Path, report: Path | None) -> None:
    _model(summary, in_full=False)
    print()
    heading(f"Saved {out}" + (f" and {report}" if report else ""))
    if contents := wording.contents(summary):
        wrapped(contents)


def show(summary: dict[str, Any]) -> None:
    _model(summary, in_full=True)
    notices = list(filter(None, [*summary["warnings"], wording.contents(summary)]))
    if notices:
        print()
        heading("Keep in mind")
    for notice in notices:
        wrapped(notice)


def study(result: dict[str, Any]) -> None:
    curve = result["curve"]
    name, keys = wording.study_figures(result)
    heading(f"{name[0].upper()}{name[1:]} of {result['target']} by {result['parameter']}")
    ranked = sorted(point[keys[1]] or 0 for point in curve)
    top = min(ranked[-1], 4 * ranked[0]) or 1
    rows = [
        [
            f"{point['value']:g}",
            *(figure(point[key]) for key in keys),
            point["fit"],
            "#" * round(24 * min((point[keys[1]] or 0) / top, 1)),
        ]
        for point in curve
    ]
    header = [result["parameter"], "training", "validation", "test", "", "validation"]
    table([header, *rows], range(4), 1 + [point["fit"] for point in curve].index("chosen"))
    print()
    heading(f"Chosen: {result['parameter']} {result['chosen']:g}")
    for line in (wording.study_procedure(result), *result["notes"]):
        wrapped(line)
    print()
    errors(result["test"], result["target"])
