"""The public interface for tables: `fit`, `anova`, `load`, `read_table`, `study` and `Model`."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from foldfit.auto.options import as_names, parse_size, split_reading
from foldfit.auto.preparing import typed_table
from foldfit.blocks.atomic import check_writable, replacing
from foldfit.blocks.rows import Floats, Mask
from foldfit.blocks.workers import Budget
from foldfit.encoding.records import Records
from foldfit.errors import InputError, warn
from foldfit.graph import file as model_file
from foldfit.graph.fitted import Fitted
from foldfit.report import wording
from foldfit.running import command_line, run_fit, run_study
from foldfit.serving.applying import predict_in_pieces, warn_of_drift
from foldfit.serving.scoring import score_in_pieces
from foldfit.tables.sources import Source, find_files

if TYPE_CHECKING:
    from foldfit.serving.explaining import Explained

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
    """A fitted and tested model of one column, as `fit` and `load` give it.

    A method's `data` is a path or a data frame, whose columns are matched by name. Methods that
    read it take the reading options of `read_table`, and some a `memory` limit such as "2GB".

    Examples
    --------
    >>> import foldfit, polars as pl
    >>> flats = pl.DataFrame({"area": range(40, 100), "rent": range(500, 1100, 10)})
    >>> model = foldfit.fit(flats, "rent", models=["linear"])
    >>> model.predict([{"area": 50}, {"area": 75}]).round()
    array([600., 850.])
    >>> model.summary["chosen"]
    'linear'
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

        `level` adds `lower` and `upper`, and `keep` copies input columns. `columns` picks and
        renames them all, as in `["id", "prediction:SalePrice"]`.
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
                warn_of_drift(self._fitted, self._records, x)
                return predictions
        return np.asarray(self._columns(data, ["prediction"], **reading_options)[0])

    def predict_interval(
        self, data: Any, level: float = 0.9, **reading_options: Any
    ) -> tuple[Floats, Floats]:
        """(lower, upper) for each row, between which about `level` of new targets fall."""
        intervals = self._fitted.intervals
        plain = not (reading_options or intervals.weight_power)
        if plain and (x := self._records.matrix(data)) is not None:
            warn_of_drift(self._fitted, self._records, x)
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

            command = command_line("score MODEL", data, None, reading_options)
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
        from foldfit.serving.explaining import explain_in_pieces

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
        from foldfit.serving.explaining import similar_rows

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
        from foldfit.serving.recommending import recommend

        source = self._source(data, reading_options)
        return recommend(self._fitted, source, _budget(memory), who, top, as_names(keep))

    def coefficients(self, level: float = 0.95) -> pl.DataFrame:
        """`term`, `estimate`, `std_error`, `statistic`, `p_value`, `lower` and `upper`.

        What is not valid for this model is null: only a written formula has p-values.
        """
        from foldfit.report.coefficients import coefficients

        return coefficients(self._fitted.summary, level)

    def diagnostics(self, data: Any, **reading_options: Any) -> pl.DataFrame:
        """`fitted`, `residual`, `leverage`, `studentized` and `cooks_distance` of a formula's rows.

        `data` is the whole table that it was fitted to. A row that was left out has nulls.
        """
        from foldfit.formulas.diagnosing import diagnostics

        return diagnostics(self._fitted, self._source(data, reading_options), _budget(None))

    def invert(
        self, readings: Any, level: float = 0.95, *, weight: float | None = None
    ) -> tuple[float, float, float]:
        """(x, lower, upper) of one unknown, from replicate readings of a curve's target.

        It needs a least-squares formula of one column. A reading's `weight` is by default that of
        the training rows near x.
        """
        from foldfit.formulas.inverting import invert

        return invert(self._fitted, readings, level, weight)

    def save(self, path: PathLike) -> None:
        """Write the file that `load` and the command line read. It holds data, and no code."""
        check_output(path, *filter(Path.exists, self._inputs))
        model_file.save(self._fitted, Path(path))

    def _page(self) -> str:
        from foldfit.report.formula_page import formula_page
        from foldfit.report.pages import model_page

        return (formula_page if self._fitted.equation else model_page)(self._fitted, self._points)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML file on the model and its error."""
        check_output(path, *filter(Path.exists, self._inputs))
        _write_page(path, self._page())

    def _repr_html_(self) -> str:
        from foldfit.report.pages import embedded

        return embedded(self._page())

    def __repr__(self) -> str:
        summary = self._fitted.summary
        error = " ".join(wording.errors(summary["test"])[0][:2])
        return f"<foldfit.Model of {summary['target']!r}: {summary['chosen']}, test {error}>"


def fit(data: Any, target: str | None = None, **options: Any) -> Model:
    """Choose, test and fit a model of one column of a table, or fit a written formula.

    Parameters
    ----------
    data : path, folder, glob, or a pandas, Polars, PyArrow or Dask frame
    target : str, optional
        The column to predict. A formula needs none.
    **options
        The long options of `foldfit fit`, with lists for its comma lists. The main ones follow.
    use, drop, categorical, text : list of str
        The only columns to use, or those to leave out, take as labels, or split into words.
    weights, exposure : str
        The column that says how much a row counts, or that a predicted rate is multiplied by.
    group, time : str
        A column, so as to test only on unseen groups, or to forecast and test only on later rows.
    loss : str, default="squared"
        Or "absolute", "quantile:Q", "huber", "percent", "poisson", "gamma" or "tweedie:P".
    models : list of str
        The methods to compare, such as ["linear", "knn"], in place of the automatic search.
    formula, se : str
        As in "log(y) ~ a*b | firm", with errors such as "robust" or "cluster:firm".
    test : path or frame
        Rows to measure the error on, which are never trained on.
    out, report : path
        Where to write the model and its HTML report. Otherwise no file is written.

    Returns
    -------
    Model

    Examples
    --------
    >>> import foldfit, polars as pl
    >>> flats = pl.DataFrame({"area": [40, 55, 60, 75, 90], "rent": [510, 640, 705, 860, 990]})
    >>> model = foldfit.fit(flats, formula="rent ~ area")
    >>> model.coefficients()["estimate"].round(1).to_list()
    [114.9, 9.8]
    """

    outputs = {name: Path(path) for name in ("out", "report") if (path := options.pop(name, None))}
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise InputError("--out and --report name the same file. Give each its own.")
    for path in outputs.values():
        check_output(path, data, options.get("test"))
    scratch = outputs["out"].resolve().parent if "out" in outputs else None
    model = Model(*run_fit(data, target, options, scratch))
    if "out" in outputs:  # first, so that a fault in a plot loses nothing
        model.save(outputs["out"])
    for message in model._fitted.summary["warnings"]:
        warn(message)
    if "report" in outputs:
        model.report(outputs["report"])
    return model


def anova(smaller: Model, larger: Model) -> dict[str, Any]:
    """The classical F test of a formula against one that contains it.

    Parameters
    ----------
    smaller, larger : Model
        Formulas that were fitted to the same rows, under the same loss.

    Returns
    -------
    dict
        `f`, `p_value` and `df`, the number of further coefficients.

    Examples
    --------
    >>> import foldfit, polars as pl
    >>> table = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [1, 5, 8, 17, 24, 37]})
    >>> line, curve = (foldfit.fit(table, formula=f"y ~ poly(x, {n})") for n in (1, 2))
    >>> round(foldfit.anova(line, curve)["p_value"], 2)
    0.01
    """
    from foldfit.formulas.comparing import compare

    if not (isinstance(smaller, Model) and isinstance(larger, Model)):
        raise InputError("anova compares two models that foldfit.fit made from formulas.")
    return compare(smaller._fitted, larger._fitted)


def load(path: PathLike) -> Model:
    """Open the `Model` that this release or an earlier one saved at `path`. Nothing in it is run.

    Examples
    --------
    >>> import foldfit, polars as pl
    >>> table = pl.DataFrame({"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]})
    >>> foldfit.fit(table, formula="y ~ x").save("line.foldfit")
    >>> foldfit.load("line.foldfit").predict({"x": 2.5}).round(6)
    array([6.])
    """
    return Model(model_file.load(Path(path)))


def read_table(path: Any, target: str | None = None, **reading_options: Any) -> pl.DataFrame:
    """A Polars frame of every data row, typed as `fit` types it.

    Parameters
    ----------
    path : path, folder, glob or frame
    target : str, optional
        The column that `fit` would predict, which must hold numbers.
    **reading_options
        `sheet`, `lines`, `decimal`, `dates`, `encoding`, `no_header` and `missing`, as on the
        command line. Each settles what would otherwise be told from the file.

    Examples
    --------
    >>> import foldfit, pathlib
    >>> _ = pathlib.Path("flats.csv").write_text("area;rent\\n40,5;510\\n55,25;640\\n")
    >>> foldfit.read_table("flats.csv")["area"].to_list()
    [40.5, 55.25]
    """
    typed, warnings = typed_table(path, target, split_reading(reading_options)[0])
    for message in warnings:
        warn(message)
    return typed


def study(data: Any, target: str, **options: Any) -> dict[str, Any]:
    """Training, validation and test errors over a range of one setting.

    Parameters
    ----------
    data, target
        As for `fit`.
    **options
        A range for one of `degree`, `k`, `bandwidth` and `alpha`, and any other long option of
        `foldfit study`, such as `split="60/20/20"` or `report`.

    Returns
    -------
    dict
        What `foldfit study --json` prints: `parameter`, `chosen`, `test` and the `curve`.

    Examples
    --------
    >>> import foldfit, numpy as np, polars as pl
    >>> x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    >>> table = pl.DataFrame({"x": x, "y": 9 * x**2 + noise})
    >>> foldfit.study(table, "y", degree=range(1, 6))["chosen"]
    2
    """
    if report := options.pop("report", None):
        check_output(report, data, options.get("test"))
    result = run_study(data, target, options)
    if report:
        from foldfit.report.pages import study_page

        _write_page(report, study_page(result))
    for message in result["warnings"]:
        warn(message)
    return result
