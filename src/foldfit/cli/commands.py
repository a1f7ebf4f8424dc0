"""The commands and their options."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from foldfit.cli import formulas
from foldfit.cli.session import session

app = typer.Typer(
    help="Predict a number from a table, with an error that holds on new data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_COMMA_LISTS = {"use", "drop", "categorical", "text", "models", "hold", "keep", "columns"}


def _option(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A table, a folder, a glob, or - for standard input.")
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by foldfit fit.")]
Target = Annotated[str, _option("--target", "COL", "The column to predict.")]
Use = Annotated[list[str] | None, _option("--use", "A,B", "Predict from only these columns.")]
Drop = Annotated[list[str] | None, _option("--drop", "A,B", "Leave these columns out.")]
Categorical = Annotated[
    list[str] | None, _option("--categorical", "A,B", "These columns hold labels, not amounts.")
]
Text = Annotated[
    list[str] | None, _option("--text", "A,B", "Split these columns into words and figures.")
]
Weights = Annotated[
    str | None, _option("--weights", "COL", "The column that says how much each row counts.")
]
Group = Annotated[
    str | None,
    _option("--group", "COL", "Test only on groups of this column that training has not seen."),
]
Time = Annotated[
    str | None, _option("--time", "COL", "Forecast along this column, and test only on later rows.")
]
Loss = Annotated[
    str | None,
    _option(
        "--loss",
        "LOSS",
        "What an error costs: squared (the default), absolute, quantile:Q, huber, percent, "
        "poisson, gamma or tweedie:P.",
    ),
]
Exposure = Annotated[
    str | None,
    _option("--exposure", "COL", "Predict a rate times this column, such as years insured."),
]
L1Ratio = Annotated[
    float | None,
    _option("--l1-ratio", "R", "The kind of penalty, from 0 (ridge) to 1 (the lasso)."),
]
Folds = Annotated[
    str | None, _option("--folds", "N|loo", "The number of folds, or loo to leave out each row.")
]
Test = Annotated[str | None, _option("--test", "FILE", "Measure the error on this table.")]
Seed = Annotated[int, _option("--seed", "N", "The seed of the splits (default: 0).")]
Report = Annotated[Path | None, _option("--report", "FILE.html", "Also write a report.")]
Json = Annotated[bool, _option("--json", None, "Print JSON.")]
Memory = Annotated[
    str | None,
    _option("--memory", "SIZE", "Stream the table to stay within this much memory, such as 2GB."),
]
Sheet = Annotated[str | None, _option("--sheet", "NAME", "The sheet to read from a workbook.")]
Lines = Annotated[
    str | None, _option("--lines", "2..123", "Read only these lines, from the header down.")
]
Decimal = Annotated[
    str | None, _option("--decimal", "CHAR", "The decimal mark, if the file leaves doubt.")
]
Dates = Annotated[
    str | None, _option("--dates", "dmy|mdy|ymd", "The order in dates, if the file leaves doubt.")
]
Encoding = Annotated[
    str | None, _option("--encoding", "NAME", "The text encoding, such as cp1250.")
]
NoHeader = Annotated[
    bool, _option("--no-header", None, "The first row is data; columns are x1, x2, ...")
]
Missing = Annotated[
    list[str] | None,
    _option("--missing", "TEXT", "Read this text as a missing cell. Repeat the option for others."),
]


def _keywords(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """A command's options for the Python function of the same name, with comma lists split."""
    import csv

    options = {
        name: value for name, value in arguments.items() if name not in ("data", "as_json", *others)
    }
    for name in options.keys() & _COMMA_LISTS:
        rows = csv.reader(options[name] or [], skipinitialspace=True)
        options[name] = [cell.strip() for row in rows for cell in row if cell.strip()]
    return options


@app.callback(invoke_without_command=True)
def _main(
    version: Annotated[bool, _option("--version", None, "Print the version.")] = False,
) -> None:
    if version:
        import foldfit

        print("foldfit", foldfit.__version__)
        raise typer.Exit


@app.command()
def fit(
    data: Data,
    target: Annotated[str | None, _option("--target", "COL", "The column to predict.")] = None,
    formula: formulas.Formula = None,
    se: formulas.Errors = None,
    use: Use = None,
    drop: Drop = None,
    categorical: Categorical = None,
    text: Text = None,
    weights: Weights = None,
    group: Group = None,
    time: Time = None,
    loss: Loss = None,
    exposure: Exposure = None,
    models: Annotated[
        list[str] | None,
        _option(
            "--models",
            "A,B",
            "Compare only these methods: linear, lasso, polynomial, spline, radial, knn, kernel, "
            "additive, gaussian-process, kriging, factors, mean; with --time, structural, "
            "'last value' and 'last season'. Add blend to combine them.",
        ),
    ] = None,
    degree: Annotated[
        int | None, _option("--degree", "N", "Fit a polynomial of this degree.")
    ] = None,
    k: Annotated[int | None, _option("--k", "N", "Average this many neighbours.")] = None,
    bandwidth: Annotated[
        float | None, _option("--bandwidth", "H", "The kernel's width, in the columns' units.")
    ] = None,
    alpha: Annotated[float | None, _option("--alpha", "A", "The ridge or lasso penalty.")] = None,
    penalty: Annotated[
        float | None, _option("--penalty", "A", "Like --alpha, but on standardised columns.")
    ] = None,
    l1_ratio: L1Ratio = None,
    interactions: Annotated[
        bool | None,
        _option(
            "--interactions/--no-interactions",
            None,
            "Whether a polynomial has products of columns.",
        ),
    ] = None,
    knots: Annotated[
        int | None, _option("--knots", "N", "The number of a spline's knots in each column.")
    ] = None,
    width: Annotated[
        float | None,
        _option("--width", "W", "The width of a kernel or bump, in standard deviations."),
    ] = None,
    smoothing: Annotated[
        float | None,
        _option("--smoothing", "S", "Multiply the smoothing that the data suggest by this."),
    ] = None,
    target_transform: Annotated[
        str | None,
        _option(
            "--target-transform",
            "NAME",
            "The scale for flexible methods: none, sqrt, log or log-link.",
        ),
    ] = None,
    hold: Annotated[
        list[str] | None,
        _option("--hold", "A,B", "Hold these columns at their means; a date keeps its seasons."),
    ] = None,
    folds: Folds = None,
    test: Test = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None,
        _option("--out", "FILE", "The model file (default: DATA's name, with .foldfit)."),
    ] = None,
    report: Report = None,
    as_json: Json = False,
    threads: Annotated[
        int | None, _option("--threads", "N", "Use at most this many threads.")
    ] = None,
    memory: Memory = None,
    scheduler: Annotated[
        str | None, _option("--scheduler", "ADDRESS", "Work on this Dask cluster.")
    ] = None,
    sheet: Sheet = None,
    lines: Lines = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    missing: Missing = None,
) -> None:
    """Choose a model, test it on unseen rows, and save it."""
    options = _keywords(locals(), "target")
    with session(threads):
        from foldfit import model
        from foldfit.cli import display

        options["out"] = out or _model_name(data)
        summary = model.fit(data, target, **options).summary
        display.json(summary) if as_json else display.fit(summary, options["out"], report)


def _model_name(data: str) -> Path:
    path = Path(data)
    while any(mark in path.name for mark in "*?") and not path.exists():
        path = path.parent
    stem = Path(re.sub(r"\.(gz|zst|bz2|xz)$", "", path.absolute().name)).stem
    return Path(f"{'model' if data == '-' or not stem else stem}.foldfit")


@app.command()
def predict(
    model_file: ModelFile,
    data: Data,
    out: Annotated[
        Path | None, _option("--out", "FILE", "Write here, not to standard output.")
    ] = None,
    interval: Annotated[
        float | None,
        _option("--interval", "LEVEL", "Add the bounds of an interval at this level, such as 0.9."),
    ] = None,
    keep: Annotated[
        list[str] | None, _option("--keep", "A,B", "Copy these columns to the output.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        _option(
            "--columns",
            "A,B:NAME",
            "Write only these columns of DATA or of the output, renamed after a colon, as in "
            "id,prediction:SalePrice.",
        ),
    ] = None,
    memory: Memory = None,
    sheet: Sheet = None,
    lines: Lines = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    missing: Missing = None,
) -> None:
    """Write a prediction for each row, as CSV."""
    options = _keywords(locals(), "model_file", "out", "interval")
    with session():
        from foldfit import model
        from foldfit.cli.predictions import write_predictions

        if out:
            model.check_output(out, data, model_file)
        write_predictions(model.load(model_file).batches(data, level=interval, **options), out)


@app.command()
def explain(
    model_file: ModelFile,
    data: Data,
    similar: Annotated[
        int | None, _option("--similar", "N", "Also list this many similar training rows.")
    ] = None,
    keep: Annotated[
        list[str] | None, _option("--keep", "A,B", "Copy these columns to the output.")
    ] = None,
    out: Annotated[
        Path | None, _option("--out", "FILE", "Write CSV here, not to standard output.")
    ] = None,
    memory: Memory = None,
    sheet: Sheet = None,
    lines: Lines = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    missing: Missing = None,
) -> None:
    """Show how much each column adds to each prediction."""
    options = _keywords(locals(), "model_file", "out")
    with session():
        from foldfit import model
        from foldfit.cli.explanations import write_explanations

        if out:
            model.check_output(out, data, model_file)
        loaded = model.load(model_file)
        batches = loaded._explanations(data, **options)
        write_explanations(batches, out, loaded.summary["target"], similar or 0)


def _who(pairs: list[str]) -> dict[str, str]:
    from foldfit.errors import InputError

    who: dict[str, str] = {}
    for pair in pairs:
        name, _, value = map(str.strip, pair.partition("="))
        if not (name and value):
            raise InputError(f"--for takes a column and its value, as in userId=7, not {pair!r}.")
        if who.setdefault(name, value) != value:
            raise InputError(f"--for takes one value of {name!r}.")
    return who


@app.command()
def recommend(
    model_file: ModelFile,
    data: Data,
    who: Annotated[
        list[str], _option("--for", "COL=VALUE", "The viewer; repeat it to fix other predictors.")
    ],
    top: Annotated[int, _option("--top", "N", "How many items to list (default: 10).")] = 10,
    keep: Annotated[
        list[str] | None, _option("--keep", "A,B", "Copy these columns, such as a title.")
    ] = None,
    out: Annotated[
        Path | None, _option("--out", "FILE", "Write here, not to standard output.")
    ] = None,
    memory: Memory = None,
    sheet: Sheet = None,
    lines: Lines = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    missing: Missing = None,
) -> None:
    """Write the best items that a viewer has not rated, as CSV."""
    options = _keywords(locals(), "model_file", "who", "out")
    with session():
        from foldfit import model
        from foldfit.cli.predictions import write_predictions

        if out:
            model.check_output(out, data, model_file)
        write_predictions([model.load(model_file).recommend(data, _who(who), **options)], out)


@app.command()
def score(
    model_file: ModelFile,
    data: Data,
    report: Report = None,
    as_json: Json = False,
    memory: Memory = None,
    sheet: Sheet = None,
    lines: Lines = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    missing: Missing = None,
) -> None:
    """Check whether a model still holds, on rows with the target."""
    options = _keywords(locals(), "model_file")
    with session():
        from foldfit import model
        from foldfit.cli import display

        if report:
            model.check_output(report, model_file)
        loaded = model.load(model_file)
        found = loaded.score(data, **options)
        display.json(found) if as_json else display.score(found, loaded.summary, report)


@app.command()
def show(
    model_file: ModelFile,
    as_json: Json = False,
    report: Report = None,
    table_format: formulas.Format = None,
) -> None:
    """Describe a model: how it works, what matters, and its error."""
    with session():
        from foldfit import model
        from foldfit.cli import display

        loaded = model.load(model_file)
        if report:
            model.check_output(report, model_file)
            loaded.report(report)
        if table_format:
            formulas.print_table(loaded.summary, table_format, as_json=as_json)
        else:
            display.json(loaded.summary) if as_json else display.show(loaded.summary)


app.command()(formulas.invert)


@app.command()
def study(
    data: Data,
    target: Target,
    use: Use = None,
    drop: Drop = None,
    categorical: Categorical = None,
    text: Text = None,
    degree: Annotated[
        str | None, _option("--degree", "1..10", "Polynomial degrees to compare.")
    ] = None,
    k: Annotated[str | None, _option("--k", "1..50", "Numbers of neighbours to compare.")] = None,
    bandwidth: Annotated[
        str | None, _option("--bandwidth", "LIST", "Kernel widths to compare.")
    ] = None,
    alpha: Annotated[str | None, _option("--alpha", "LIST", "Penalties to compare.")] = None,
    split: Annotated[
        str | None,
        _option("--split", "60/20/20", "The shares of rows for training, validation and the test."),
    ] = None,
    folds: Folds = None,
    test: Test = None,
    weights: Weights = None,
    group: Group = None,
    time: Time = None,
    loss: Loss = None,
    exposure: Exposure = None,
    l1_ratio: L1Ratio = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: Json = False,
    sheet: Sheet = None,
    lines: Lines = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    missing: Missing = None,
) -> None:
    """Show under- and overfitting over the range of one setting."""
    options = _keywords(locals(), "target")
    with session():
        from foldfit import model
        from foldfit.cli import display

        result = model.study(data, target, **options)
        display.json(result) if as_json else display.study(result)
