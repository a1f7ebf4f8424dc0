"""A run of `fit` or `study`: which procedure does it, and the command that reproduces it."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldfit.auto import training
from foldfit.auto.options import Options, as_flag
from foldfit.auto.preparing import prepare_table
from foldfit.blocks.rows import Rows
from foldfit.blocks.threads import limit_threads, one_blas_thread
from foldfit.blocks.workers import Budget, workers_at
from foldfit.errors import InputError, join_alike
from foldfit.graph.file import as_saved
from foldfit.graph.fitted import Fitted
from foldfit.tables.options import parse_lines
from foldfit.tables.sources import Source, find_files, is_dask_frame

_PLOTTED_ROWS = 2000


class Run(NamedTuple):
    fitted: Fitted
    inputs: list[Path]  # the files that were read
    points: Rows | None  # to plot, if the model has one column


def command_line(verb: str, data: Any, target: Any, options: dict[str, Any]) -> str:
    """What reproduces a run. Files go by name alone, since a report is handed on."""

    def shown(value: Any) -> Any:
        return Path(value).name if isinstance(value, str | os.PathLike) else "DATA"

    words = [
        "foldfit",
        *verb.split(),
        shown(data),
        *["--target", str(target)] * (target is not None),
    ]
    for name, value in options.items():
        flag = as_flag(name)
        if value is None or name in ("threads", "scheduler") or (name == "seed" and not value):
            continue
        if value is False:
            words += ["--no-interactions"] * (name == "interactions")
            continue
        values = (
            [value] if isinstance(value, str) or not isinstance(value, Sequence) else list(value)
        )
        if name == "test":
            words += [flag, shown(value)]
        elif name == "lines":
            words += [flag, "..".join(str(end or "") for end in parse_lines(value))]
        elif name == "missing":
            words += [f"{flag}={item}" for item in values]
        elif values:
            words += [flag] if value is True else [flag, ",".join(map(str, values))]
    return shlex.join(words)


@contextmanager
def _computing(options: Options) -> Iterator[None]:
    # A candidate that overflows on extreme values simply loses.
    with (
        limit_threads(options.threads),
        one_blas_thread(),
        np.errstate(over="ignore", invalid="ignore"),
    ):
        yield


def _sign(summary: dict[str, Any], command: str) -> None:
    """Complete the summary of a run."""
    summary |= {"warnings": join_alike(summary["warnings"]), "command": command}


def _search(source: Source, options: Options, scratch: Path | None) -> tuple[Fitted, Rows | None]:
    fits = Budget.of(options.memory).holds(source.size(), automatic=not options.models)
    spread = is_dask_frame(source.data)
    if fits and options.scheduler is None and not spread:
        read = prepare_table(source, options)
        return training.train(read, options), read.data.rows.take(slice(_PLOTTED_ROWS))
    from foldfit.auto.streaming.fitting import train_streamed

    with workers_at(options.scheduler, use_running_client=spread) as workers:
        return train_streamed(source, workers, options, scratch), None


def run_fit(data: Any, target: Any, given: dict[str, Any], scratch: Path | None) -> Run:
    """Its warnings are left in the summary. Rows kept on disk wait in `scratch`."""
    if given.get("formula") is not None:
        from foldfit.formulas.fitting import fit_formula
        from foldfit.formulas.request import Request

        request = Request.of(target, given)
        options, procedure = request.options, partial(fit_formula, request=request)
    elif given.get("se") is not None:
        raise InputError("--se needs --formula: the errors of a searched model would mislead.")
    elif target is None:
        raise InputError("Name the column to predict with --target, or give a --formula.")
    else:
        options = Options.of(target, {n: v for n, v in given.items() if n not in ("formula", "se")})
        procedure = partial(_search, options=options)
    source = Source(data, options.reading)
    with _computing(options):
        fitted, points = procedure(source, scratch=scratch)
    _sign(fitted.summary, command_line("fit", data, target, given))
    inputs = source.files + find_files(options.test)
    return Run(as_saved(fitted), inputs, points if len(fitted.schema.columns) == 1 else None)


def run_study(data: Any, target: Any, given: dict[str, Any]) -> dict[str, Any]:
    from foldfit.auto.study import study, take_range

    rest = dict(given)
    split, (parameter, values) = rest.pop("split", None), take_range(rest)
    options = Options.of(target, rest)
    textbook = replace(options, models=("linear",))  # which takes the columns as they are
    with _computing(options):
        read = prepare_table(Source(data, options.reading), textbook)
        result = study(read, parameter, values, split, options)
    _sign(result, command_line("study", data, target, given))
    return result
