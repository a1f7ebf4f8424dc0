"""The public interface for tables: `fit`, `anova`, `load`, `read_table`, `study` and `Model`."""

import copy
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from foldfit.auto import training
from foldfit.auto.applying import predict_in_pieces
from foldfit.auto.options import Options, as_flag, as_names, parse_size, split_reading
from foldfit.auto.preparing import prepare_table, typed_table
from foldfit.auto.scoring import score_in_pieces
from foldfit.blocks.atomic import check_writable, replacing
from foldfit.blocks.rows import Floats, Mask
from foldfit.blocks.threads import limit_threads, one_blas_thread
from foldfit.blocks.workers import Budget, workers_at
from foldfit.encoding.records import Records
from foldfit.errors import InputError, join_alike, warn
from foldfit.graph import file as model_file
from foldfit.graph.fitted import Fitted
from foldfit.report import wording
from foldfit.tables.options import parse_lines
from foldfit.tables.sources import Source, find_files, is_dask_frame

if TYPE_CHECKING:
    from foldfit.auto.explaining import Explained

PathLike = str | os.PathLike[str]


def check_output(output: PathLike, *inputs: Any) -> None:
    """Refuse a path that cannot be written, or that is one of the tables or models to be read."""
    for path in (path for data in inputs for path in find_files(data)):
        if Path(output).exists() and path.samefile(output):
            raise InputError(
                f"{output} is an input, and would be overwritten. Choose another name."
            )
    check_writable(Path(output))


def _write_page(path: PathLike, page: str) -> None:
    with replacing(Path(path)) as output:
        output.write(page.encode())


def _budget(memory: int | str | None) -> Budget:
    return Budget.of(None if memory is None else parse_size(memory))


class Model:
    """A fitted model. `data` is a path or a data frame, with its columns matched by name.

    Methods that read `data` take the reading options, such as `sheet` and `decimal`.
    """

    def __init__(self, fitted: Fitted, inputs: Sequence[Path] = (), points: Any = None) -> None:
        self._fitted, self._inputs = fitted, list(inputs)
        self._points = points  # of a one-column fit, for the report; never saved

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the search structures and shortcuts that predicting has built.
        return Model, (model_file.as_saved(self._fitted), self._inputs, self._points)

    @property
    def summary(self) -> dict[str, Any]:
        """What was read, the leaderboard, the choice, the test error and the warnings."""
        return copy.deepcopy(self._fitted.summary)

    def _source(self, data: Any, options: dict[str, Any]) -> Source:
        return Source(data, self._fitted.schema.reading(split_reading(options)[0]))

    def batches(
        self,
        data: Any,
        *,
        level: float | None = None,
        keep: Sequence[str] = (),
        columns: Sequence[str] = (),
        memory: int | str | None = None,
        **reading_options: Any,
    ) -> Iterator[pl.DataFrame]:
        """The columns of `foldfit predict`, a batch of rows at a time, in the order of `data`.

        `columns` picks and renames them, as in `["id", "prediction:SalePrice"]`.
        """
        source, names = self._source(data, reading_options), (as_names(keep), as_names(columns))
        yield from predict_in_pieces(self._fitted, source, _budget(memory), level, *names)

    def _columns(self, data: Any, names: list[str], **options: Any) -> list[Any]:
        frame = pl.concat([*self.batches(data, **options)])  # or warnings would blame Polars
        return [frame[name].to_numpy(writable=True) for name in names]

    @cached_property
    def _records(self) -> Records:
        return Records(self._fitted.schema)

    def predict(self, data: Any, **reading_options: Any) -> Floats:
        """A value for each row. `data` may also be one row as a dict, or a list of such dicts."""
        if not reading_options and (x := self._records.matrix(data)) is not None:
            predictions = self._fitted.prediction.predict(x)
            if not (self._fitted.equation and np.isnan(predictions).any()):  # which needs a warning
                return predictions
        return np.asarray(self._columns(data, ["prediction"], **reading_options)[0])

    def predict_interval(
        self, data: Any, level: float = 0.9, **reading_options: Any
    ) -> tuple[Floats, Floats]:
        """(lower, upper), between which about `level` of new targets fall."""
        intervals = self._fitted.intervals
        plain = not (reading_options or intervals.weight_power)
        if plain and (x := self._records.matrix(data)) is not None:
            return intervals.around(x, self._fitted.prediction.predict(x), level)
        lower, upper = self._columns(data, ["lower", "upper"], level=level, **reading_options)
        return lower, upper

    def extrapolated(self, data: Any, **reading_options: Any) -> Mask:
        """Which rows are unlike the training rows: in a number, a time, or a new blank."""
        return np.asarray(self._columns(data, ["extrapolated"], **reading_options)[0])

    def score(
        self,
        data: Any,
        *,
        report: PathLike | None = None,
        memory: int | str | None = None,
        **reading_options: Any,
    ) -> dict[str, Any]:
        """The errors on rows that have a target, like `summary["test"]`, and how they compare.

        It adds `bias` (the mean of predicted less actual), `coverage` (of the 90% interval),
        `drift` (the columns that have changed) and `verdict`: "holds", "worse" or "too few rows".
        `report` names an HTML file that draws them.
        """
        if report:
            check_output(report, data, *filter(Path.exists, self._inputs))
        scored = score_in_pieces(self._fitted, self._source(data, reading_options), _budget(memory))
        if report:
            from foldfit.report.score_page import score_page

            command = _command("score MODEL", data, None, reading_options)
            _write_page(report, score_page(self._fitted, scored, command))
        return scored.figures

    def _explanations(
        self,
        data: Any,
        *,
        similar: int | None = None,
        keep: Sequence[str] = (),
        memory: int | str | None = None,
        **reading_options: Any,
    ) -> Iterator["Explained"]:
        from foldfit.auto.explaining import explain_in_pieces

        source, budget = self._source(data, reading_options), _budget(memory)
        yield from explain_in_pieces(self._fitted, source, budget, as_names(keep), similar)

    def explain(self, data: Any, *, keep: Sequence[str] = (), **options: Any) -> pl.DataFrame:
        """For each row: `baseline`, each predictor's contribution, and `prediction`, their sum.

        The contributions are Shapley values in the target's units. `keep` copies input columns.
        """
        batches = self._explanations(data, keep=keep, **options)
        return pl.concat([batch.side_by_side() for batch in batches])

    def similar(
        self, data: Any, k: int = 5, *, memory: int | str | None = None, **reading_options: Any
    ) -> pl.DataFrame:
        """Each row's `k` nearest training rows in the model's own distance, the nearest first:
        `row` and `training_row`, both counted from 0, `distance` and `target`.

        A model that holds no training rows raises InputError.
        """
        from foldfit.auto.explaining import similar_rows

        return similar_rows(self._fitted, self._source(data, reading_options), _budget(memory), k)

    def recommend(
        self,
        data: Any,
        who: Mapping[str, Any],
        top: int = 10,
        *,
        keep: Sequence[str] = (),
        memory: int | str | None = None,
        **reading_options: Any,
    ) -> pl.DataFrame:
        """The items of `data` that a viewer has not rated there, best first, with `prediction`.

        `who` names the viewer, as in `{"userId": 7}`, and may fix other predictors as well.
        """
        from foldfit.auto.recommending import recommend

        source = self._source(data, reading_options)
        return recommend(self._fitted, source, _budget(memory), who, top, as_names(keep))

    def coefficients(self, level: float = 0.95) -> pl.DataFrame:
        """`term`, `estimate`, `std_error`, `statistic`, `p_value`, `lower` and `upper`.

        What is not valid for this model is null: only a written formula has p-values.
        """
        from foldfit.report.coefficients import coefficients

        return coefficients(self._fitted.summary, level)

    def diagnostics(self, data: Any, **reading_options: Any) -> pl.DataFrame:
        """For each row that a formula was fitted to: `fitted`, `residual`, `leverage`,
        `studentized` and `cooks_distance`. They are null for a row that it left out."""
        from foldfit.formulas.diagnosing import diagnostics

        return diagnostics(self._fitted, self._source(data, reading_options), _budget(None))

    def invert(
        self, readings: Any, level: float = 0.95, *, weight: float | None = None
    ) -> tuple[float, float, float]:
        """(x, lower, upper) of one unknown, from replicate readings of a one-column formula's
        target. A reading's `weight` is by default that of the training rows near x."""
        from foldfit.formulas.inverting import invert

        return invert(self._fitted, readings, level, weight)

    def save(self, path: PathLike) -> None:
        check_output(path, *filter(Path.exists, self._inputs))
        model_file.save(self._fitted, Path(path))

    def _page(self) -> str:
        from foldfit.report.formula_page import formula_page
        from foldfit.report.pages import model_page

        return (formula_page if self._fitted.equation else model_page)(self._fitted, self._points)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML file."""
        check_output(path, *filter(Path.exists, self._inputs))
        _write_page(path, self._page())

    def _repr_html_(self) -> str:
        from foldfit.report.pages import embedded

        return embedded(self._page())

    def __repr__(self) -> str:
        summary = self._fitted.summary
        error = " ".join(wording.errors(summary["test"])[0][:2])
        return f"<foldfit.Model of {summary['target']!r}: {summary['chosen']}, test {error}>"


def _command(verb: str, data: Any, target: Any, options: dict[str, Any]) -> str:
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


def _sign(summary: dict[str, Any], command: str) -> None:
    """Complete the summary of a run."""
    summary |= {"warnings": join_alike(summary["warnings"]), "command": command}


@contextmanager
def _computing(options: Options) -> Iterator[None]:
    # A candidate that overflows on extreme values simply loses.
    with (
        limit_threads(options.threads),
        one_blas_thread(),
        np.errstate(over="ignore", invalid="ignore"),
    ):
        yield


def _fit_formula(data: Any, target: Any, given: dict[str, Any], scratch: Path | None) -> Model:
    from foldfit.formulas.fitting import fit_formula
    from foldfit.formulas.request import Request

    request = Request.of(target, given)
    source = Source(data, request.options.reading)
    with _computing(request.options):
        fitted, points = fit_formula(source, request, scratch)
    _sign(fitted.summary, _command("fit", data, target, given))
    inputs = source.files + find_files(request.options.test)
    return Model(model_file.as_saved(fitted), inputs, points)


def _fit(data: Any, target: Any, given: dict[str, Any], scratch: Path | None = None) -> Model:
    """`fit`, with the warnings left in the summary. Rows kept on disk wait in `scratch`."""
    if given.get("formula") is not None:
        return _fit_formula(data, target, given, scratch)
    if given.get("se") is not None:
        raise InputError("--se needs --formula: the errors of a searched model would mislead.")
    if target is None:
        raise InputError("Name the column to predict with --target, or give a --formula.")
    given = {name: value for name, value in given.items() if name not in ("formula", "se")}
    options = Options.of(target, given)
    source, points = Source(data, options.reading), None
    fits = Budget.of(options.memory).holds(source.size(), automatic=not options.models)
    with _computing(options):
        if fits and options.scheduler is None and not is_dask_frame(data):
            read = prepare_table(source, options)
            fitted = training.train(read, options)
            points = read.data.rows.take(slice(2000))
        else:
            from foldfit.auto.streaming.fitting import train_streamed

            with workers_at(options.scheduler, use_running_client=is_dask_frame(data)) as workers:
                fitted = train_streamed(source, workers, options, scratch)
    _sign(fitted.summary, _command("fit", data, target, given))
    one_column = len(fitted.schema.columns) == 1
    return Model(
        model_file.as_saved(fitted),
        source.files + find_files(options.test),
        points if one_column else None,
    )


def fit(data: Any, target: str | None = None, **options: Any) -> Model:
    """Choose, test and fit a model of the column `target`, or fit `formula="y ~ a + b"`.

    `data` is a path, a folder or a glob, or a pandas, Polars, PyArrow or Dask frame. The options
    are those of `foldfit fit`, with lists for its comma lists. `out` and `report` write files.
    """

    outputs = {name: Path(path) for name in ("out", "report") if (path := options.pop(name, None))}
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise InputError("--out and --report name the same file. Give each its own.")
    for path in outputs.values():
        check_output(path, data, options.get("test"))
    scratch = outputs["out"].resolve().parent if "out" in outputs else None
    model = _fit(data, target, options, scratch)
    if "out" in outputs:  # first, so that a fault in a plot loses nothing
        model.save(outputs["out"])
    for message in model._fitted.summary["warnings"]:
        warn(message)
    if "report" in outputs:
        model.report(outputs["report"])
    return model


def anova(smaller: Model, larger: Model) -> dict[str, Any]:
    """The F test of a formula against one that contains it, fitted to the same rows.

    It gives `f`, `p_value` and `df`, the number of further coefficients.
    """
    from foldfit.formulas.comparing import compare

    if not (isinstance(smaller, Model) and isinstance(larger, Model)):
        raise InputError("anova compares two models that foldfit.fit made from formulas.")
    return compare(smaller._fitted, larger._fitted)


def load(path: PathLike) -> Model:
    return Model(model_file.load(Path(path)))


def read_table(path: Any, target: str | None = None, **reading_options: Any) -> pl.DataFrame:
    """A Polars frame of every data row, typed as `fit` types it."""
    typed, warnings = typed_table(path, target, split_reading(reading_options)[0])
    for message in warnings:
        warn(message)
    return typed


def study(data: Any, target: str, **options: Any) -> dict[str, Any]:
    """Training, validation and test errors over a range of `degree`, `k`, `bandwidth` or `alpha`.

    The options and the result are those of `foldfit study --json`.
    """
    from foldfit.auto import study as studies

    report = options.pop("report", None)
    command, split = _command("study", data, target, options), options.pop("split", None)
    parameter, values = studies.take_range(options)
    checked = Options.of(target, options)
    source = Source(data, checked.reading)
    if report:
        check_output(report, data, checked.test)
    with _computing(checked):
        read = prepare_table(source, replace(checked, models=("linear",)))  # a textbook's columns
        result = studies.study(read, parameter, values, split, checked)
    _sign(result, command)
    if report:
        from foldfit.report.pages import study_page

        _write_page(report, study_page(result))
    for message in result["warnings"]:
        warn(message)
    return result
