"""One setting's whole range, with the errors that show under- and overfitting."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from foldfit.auto import policy
from foldfit.auto.contest import as_rates, search_on
from foldfit.auto.options import Options, heeding
from foldfit.auto.preparing import Prepared, read_test_file
from foldfit.auto.summary import plain_json, test_figures
from foldfit.auto.training import check_folds
from foldfit.auto.tuning import Ties, folds_of, paths_of
from foldfit.blocks.rows import Floats, Rows, Split, Splits, tested_rows
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.errors import InputError, check_amount, check_count
from foldfit.families import FAMILIES
from foldfit.losses import SQUARED
from foldfit.selection.splits import TEST_SHARES, TEST_SHUFFLE, Layout
from foldfit.selection.validation import CrossValidation

_SETTINGS = ("degree", "k", "bandwidth", "alpha")
_CLOSE = 0.02  # how much larger a mean loss may be before its setting under- or overfits
_MOST_VALUES, _MOST_TRAINING_SCORES = 1000, 5000
_OPTIONS_OF_FIT_ALONE = {
    "models": "the setting that it varies decides the model",
    "hold": "it uses every column as it is",
    "memory": "it reads the whole table into memory",
    "scheduler": "it runs in this process",
}


def parse_values(name: str, given: Any) -> list[Any]:
    """Rising values, from numbers or from text such as "1..10" or "0.1,1,10"."""
    values: list[Any] = []
    for item in given.split(",") if isinstance(given, str) else np.ravel(given).tolist():
        if span := re.fullmatch(r"\s*(\d+)\s*\.\.\s*(\d+)\s*", str(item)):
            values += range(int(span[1]), min(int(span[2]), int(span[1]) + _MOST_VALUES) + 1)
        elif str(item).strip():
            try:
                values.append(float(item))
            except ValueError:
                raise InputError(
                    f"--{name} takes a range like 1..10 or a list like 1,2,5, not {item!r}."
                ) from None
    if not 0 < len(values) <= _MOST_VALUES:
        raise InputError(
            f"--{name} {given} is empty or too long: give 1 to {_MOST_VALUES:,} values."
        )
    if name in ("degree", "k"):
        whole = (int(value) if value % 1 == 0 else value for value in values)
        return sorted({check_count(f"--{name}", value, least=int(name == "k")) for value in whole})
    return sorted({check_amount(f"--{name}", value, zero=name == "alpha") for value in values})


def take_range(options: dict[str, Any]) -> tuple[str, list[Any]]:
    """The setting to vary and its values, which are removed from `options`."""
    for name, reason in _OPTIONS_OF_FIT_ALONE.items():
        if options.get(name) is not None:
            raise InputError(f"A study takes no --{name}: {reason}. Leave it out.")
    given = {name: options.pop(name, None) for name in _SETTINGS}
    ranges = {name: parse_values(name, value) for name, value in given.items() if value is not None}
    if ranges.keys() == {"degree", "alpha"}:  # one may be held fixed while the other varies
        fixed = min(("alpha", "degree"), key=lambda name: len(ranges[name]))
        options |= {fixed: ranges.pop(fixed)[0]} if len(ranges[fixed]) == 1 else {}
    if options.get("l1_ratio") is not None and [*ranges, *options.keys() & {"degree"}] != ["alpha"]:
        raise InputError("--l1-ratio goes with a range of --alpha, and no other.")
    if len(ranges) != 1:
        raise InputError("Give a range for exactly one of --degree, --k, --bandwidth and --alpha.")
    return ranges.popitem()


def parse_split(given: Any) -> Floats:
    parts = re.split(r"[/,:]", given) if isinstance(given, str) else list(given)
    try:
        shares = np.array(parts, np.float64)
    except ValueError:
        raise InputError(f"--split must look like 60/20/20, not {given!r}.") from None
    if len(shares) not in (2, 3) or not (shares > 0).all():
        raise InputError(
            f"--split needs training, validation and test shares above 0, not {given!r}."
        )
    if not np.isclose(shares.sum(), [1, 100]).any():
        raise InputError(f"--split {given} adds up to {shares.sum():g}, not to 100.")
    return shares


def _joined(known: Dataset, test: Dataset) -> Dataset:
    """The former's rows, and then the latter's."""
    both = [(d.rows.x, d.rows.y, d.rows.all_weights, d.draws, d.places) for d in (known, test)]
    x, y, weights, draws, places = map(np.concatenate, zip(*both, strict=True))
    return Dataset(Rows(x, y, weights), known.slots, Layout(draws), draws, places)


def _divide(read: Prepared, split: Any, options: Options) -> tuple[Dataset, Dataset, Split | None]:
    """The rows to choose on, the test rows, and the former's one split unless folds choose."""
    data = read.data
    if split is not None and options.folds:
        raise InputError("Give --split or --folds, not both.")
    shares = TEST_SHARES if split is None else parse_split(split)
    if options.test is None:
        parts = data.layout.parts(shares, TEST_SHUFFLE)
        tested = parts == parts.max()
        known, test, parts = data.take(~tested), data.take(tested), parts[~tested]
        if len(shares) == 2:
            return known, test, None
    else:
        if len(shares) == 3:
            raise InputError(
                "With --test, --split takes the training and validation shares alone, as in "
                f"75/25, not {split!r}."
            )
        known, test = data, read_test_file(read, options)
        if split is None:
            return known, test, None
        parts = data.layout.parts(shares, TEST_SHUFFLE)
    return known, test, Split(np.flatnonzero(parts == 0), np.flatnonzero(parts == 1))


def study(
    read: Prepared, parameter: str, values: list[Any], split: Any, options: Options
) -> dict[str, Any]:
    """Choose on validation rows, refit on those and the training rows, then score the test rows."""
    data = read.data
    if parameter in ("degree", "alpha") and not data.slots.numbers:
        raise InputError(f"A study of --{parameter} needs a column of numbers.")
    known, test, single = _divide(read, split, options)
    options.loss.check(data.y, repr(options.target))
    check_folds(data.layout, options.folds)
    folds = options.folds or policy.TEXTBOOK_FOLDS
    splits: Splits = [single] if single else folds_of(known, folds)
    name = "polynomial" if options.settings.get("degree", 1) > 1 else heeding(parameter)[0]
    name = "lasso" if "l1_ratio" in options.settings else name
    plain = {"interactions": True, "alpha": 0.0} if name == "polynomial" else {}
    fixed = {key: value for key, value in (plain | options.settings).items() if key != parameter}
    grid, family = [fixed | {parameter: value} for value in values], FAMILIES[name]
    rates = as_rates(_joined(known, test), data, options.loss)
    search = search_on(
        rates.take(slice(len(known))), splits, replace(options, settings=fixed), textbook=True
    )
    trains = (splits[number].train for number in range(len(splits)))
    parts = {
        "train": [Split(own, own[:_MOST_TRAINING_SCORES]) for own in trains],
        "validation": splits,
        "test": [Split(*np.split(np.arange(len(rates)), [len(known)]))],
    }
    (path,) = paths_of(family, search, grid)
    curve: list[dict[str, Any]] = [{"value": value} for value in values]
    for part, own in parts.items():
        validation = CrossValidation(rates.rows, own, search.loss, rates.exposures)
        if search.loss.is_quadratic and part != "test":
            errors = squares = validation.errors(path)
        else:
            predictions = validation.predictions(path)
            errors, squares = (
                v.error(predictions) for v in (validation, validation.under(SQUARED))
            )
        for point, error, square in zip(curve, errors, squares, strict=True):
            point |= {f"{part}_rmse": np.sqrt(square), f"{part}_loss": error}
    errors = np.nan_to_num([point["validation_loss"] for point in curve], nan=np.inf, posinf=np.inf)
    best = Ties(search.validation.baseline).choose(grid, errors)
    close = (1 + _CLOSE) * errors[best] + policy.NOISE_FLOOR * search.validation.baseline
    for place, point in enumerate(curve):
        simpler, worse = (place < best) == (parameter == "degree"), errors[place] > close
        verdict = "close" if not worse else "underfits" if simpler else "overfits"
        point["fit"] = "chosen" if place == best else verdict
    chosen = predictions[best] * (1.0 if test.exposures is None else test.exposures)
    warnings = list(read.summary["warnings"])
    least = {"degree": 1, "k": 1}.get(parameter, 0)
    if len(values) > 2 and best in (0, len(values) - 1) and values[best] > least:
        warnings.append(
            f"The best {parameter}, {values[best]:g}, is at the edge of the range: widen it."
        )
    validated = sum(map(len, tested_rows(splits)))
    method = "holdout" if options.test is None else "file"
    result = {
        "target": read.summary["target"],
        "parameter": parameter,
        "model": name,
        "rows": {
            "train": len(single.train) if single else len(known),
            "validation": validated,
            "test": len(test),
        },
        "folds": None if single else len(splits),
        "curve": curve,
        "chosen": values[best],
        "test": test_figures(Tested(test, chosen, method), search.loss),
        "notes": read.summary["notes"],
        "warnings": warnings,
    }
    return dict(plain_json(result))
