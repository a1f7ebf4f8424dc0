"""One setting's whole range, with the errors that show under- and overfitting."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.auto.families import plain
from foldfit.auto.families.catalogue import heeding
from foldfit.auto.families.validation import Validation, first_tied
from foldfit.auto.fitted import Tested
from foldfit.auto.options import SETTINGS, Options
from foldfit.auto.preparing import Prepared, read_test_file
from foldfit.auto.summary import plain_json, test_figures
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Split, Splits, tested_rows
from foldfit.errors import InputError, check_amount, check_count
from foldfit.linear.paths import LinearPath
from foldfit.selection.splits import TEST_SHARES, TEST_SHUFFLE

_MOST_VALUES, _MOST_TRAINING_SCORES = 1000, 5000
_OPTIONS_OF_FIT_ALONE = {
    "models": "the setting that it varies decides the model",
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
    given = {name: options.pop(name, None) for name in SETTINGS}
    ranges = {name: parse_values(name, value) for name, value in given.items() if value is not None}
    if ranges.keys() == {"degree", "alpha"}:  # one may be held fixed while the other varies
        fixed = min(("alpha", "degree"), key=lambda name: len(ranges[name]))
        options |= {fixed: ranges.pop(fixed)[0]} if len(ranges[fixed]) == 1 else {}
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


class _Range:
    def __init__(self, parameter: str, values: list[Any], options: Options) -> None:
        self.parameter, self.values, self.options = parameter, values, options

    def grid(self, data: Dataset) -> plain.Grid:
        """The path, with its encoding learned from `data`."""
        parameter, values, options = self.parameter, self.values, self.options
        if parameter == "k":
            return plain.local_grid("knn", data, [{"k": k} for k in values])
        if parameter == "bandwidth":
            return plain.local_grid("kernel", data, [{"bandwidth": value} for value in values])
        degrees = values if parameter == "degree" else [options.degree or 1]
        name = "linear" if parameter == "alpha" and degrees == [1] else "polynomial"
        settings = {"degree": degrees[-1], "interactions": True}
        top: Any = plain.formula_terms(name, data, settings, replace(options, alpha=0.0))
        nested = [top.with_basis(top.basis.up_to(degree)) for degree in degrees[:-1]]
        alphas = values if parameter == "alpha" else [options.alpha or 0.0]
        return plain.Grid(LinearPath([*nested, top], alphas), [], data.rows)

    def predict(self, train: Dataset, x: Floats) -> Floats:
        """Values x rows."""
        grid = self.grid(train)
        return grid.path.predict(grid.rows, grid.place(x))[:, :, 0]

    def errors(self, data: Dataset, splits: Splits) -> Floats:
        """Training, then validation mean squares, by value."""
        sums, weights = np.zeros((2, len(self.values))), np.zeros((2, 1))
        for number in range(len(splits)):
            split = splits[number]
            parts = [
                data.rows.take(split.train[:_MOST_TRAINING_SCORES]),
                data.rows.take(split.test),
            ]
            found = self.predict(data.take(split.train), np.vstack([part.x for part in parts]))
            for side, (part, own) in enumerate(
                zip(parts, np.split(found, [len(parts[0])], axis=1), strict=True)
            ):
                sums[side] += squared_error(own[:, :, None], part.y, part.all_weights)[:, 0]
                weights[side] += part.all_weights.sum()
        return np.asarray(sums / weights)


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
    if options.folds:
        data.layout.fold_shares(options.folds)
    splits: Splits = [single] if single else Validation(known, options.folds or 10, None).splits
    setting = _Range(parameter, values, options)
    train_errors, validation_errors = setting.errors(known, splits)
    # A low degree is the simple end of its range, and so is a large k, bandwidth or penalty.
    simplest_first = np.arange(len(values))[:: 1 if parameter == "degree" else -1]
    best = int(
        simplest_first[first_tied(validation_errors[simplest_first], 1e-9, float(data.y.var()))]
    )

    predictions = setting.predict(known, test.rows.x)
    test_errors = np.average((predictions - test.y) ** 2, axis=1, weights=test.rows.weights)
    curve = []
    for place, value in enumerate(values):
        simpler = (place < best) == (parameter == "degree")
        worse = validation_errors[place] > 1.02 * validation_errors[best] + 1e-20 * data.y.var()
        verdict = "close" if not worse else "underfits" if simpler else "overfits"
        curve.append(
            {
                "value": value,
                "train_rmse": train_errors[place] ** 0.5,
                "validation_rmse": validation_errors[place] ** 0.5,
                "test_rmse": test_errors[place] ** 0.5,
                "fit": "chosen" if place == best else verdict,
            }
        )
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
        "model": "polynomial" if (options.degree or 1) > 1 else heeding(parameter)[0],
        "rows": {
            "train": len(single.train) if single else len(known),
            "validation": validated,
            "test": len(test),
        },
        "folds": None if single else len(splits),
        "curve": curve,
        "chosen": values[best],
        "test": test_figures(Tested(test, predictions[best], method)),
        "notes": read.summary["notes"],
        "warnings": warnings,
    }
    return dict(plain_json(result))
