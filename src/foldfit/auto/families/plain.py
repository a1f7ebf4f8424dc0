"""The textbook methods, as `--models` names them.

A family lays out grids of settings, each with the path that answers it, and builds a member
from one setting.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.auto.families.catalogue import FAMILIES, heeding
from foldfit.auto.families.filling import Filling, FormulaTerms
from foldfit.auto.families.identifiers import fit_effects, with_effects
from foldfit.auto.families.members import Entry, LeastSquares, Local, Member, Part, Rule, curve
from foldfit.auto.families.validation import Validation, first_tied
from foldfit.auto.options import Options
from foldfit.bases import Polynomial, RadialBasis, Spline
from foldfit.bases.polynomial import term_count
from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Rows, Split
from foldfit.errors import InputError
from foldfit.linear.direct import fit_direct
from foldfit.linear.fit import LinearFit
from foldfit.linear.paths import LinearPath
from foldfit.local.knn import KNNPath, Voting, check_k, k_range
from foldfit.local.smoother import KernelPath

Settings = dict[str, Any]
FORMULAS = heeding("alpha")  # the families that are fitted by least squares


@dataclass(frozen=True)
class Grid:
    path: Path
    settings: list[Settings]
    rows: Rows  # as the path takes them
    place: Callable[[Floats], Floats] = np.asarray  # does the same for other rows


def formula_terms(name: str, data: Dataset, settings: Settings, options: Options) -> FormulaTerms:
    filling = Filling.learn(data)
    terms = FormulaTerms.plain(filling, own_units=options.alpha is not None)
    numbers = filling.numbers(data.sample.x)
    if name == "linear" or not numbers.shape[1]:
        return terms
    if name == "polynomial":
        return terms.with_basis(
            Polynomial(settings["degree"], settings["interactions"]).learn(numbers)
        )
    if name == "spline":
        return terms.with_basis(Spline(settings["knots"], settings["degree"]).learn(numbers))
    widths = filling.spreads * settings["width"]
    return terms.with_basis(RadialBasis(settings["centers"], "gaussian", widths).learn(numbers))


def as_part(fit: LinearFit) -> LeastSquares:
    return LeastSquares(fit.formula, fit.alpha, fit.estimates[:, 0], fit.standard_errors[:, 0])


def local_rule(name: str, filling: Filling, settings: Settings) -> Rule:
    if name == "knn":
        return Rule("average", settings["k"], filling.scales(1 / filling.spreads))
    if "width" in settings:  # in standard deviations
        return Rule("kernel", settings["width"], filling.scales(1 / filling.spreads))
    return Rule(
        "kernel",
        settings["bandwidth"],
        filling.scales(np.ones(len(filling.means)), filling.level_gap),
    )


def build(name: str, settings: Settings, options: Options, data: Dataset) -> Member:
    rows, coded = data.rows, data.slots.coded("identifier")
    if name in FORMULAS:
        terms = formula_terms(name, data, settings, options)

        def fit(left: Rows) -> Part:
            return as_part(fit_direct(left, terms, settings["alpha"], intercept=True))

        return Member(name, with_effects(rows, coded, fit))
    filling, effects = Filling.learn(data), fit_effects(rows, data.y, coded)
    left = rows.y - effects.predict(rows.x)[:, None]
    local = Local(
        filling, local_rule(name, filling, settings), filling.place(rows.x), left, rows.weights
    )
    return Member(name, [effects, local] if effects.slots else [local])


def _shapes(name: str, data: Dataset, options: Options) -> list[list[Settings]]:
    """Lists of settings other than alpha, simplest first. Within a list, their terms nest."""
    columns, rows = len(data.slots.numbers), len(data)
    if name == "linear" or not columns:
        return [[{}]]
    if name == "spline":
        knots = [
            count
            for count in (2, 3, 4, 6, 9, 14, 20, 30)
            if (count + 2) * columns <= min(rows, 1000)
        ]
        return [[{"knots": count, "degree": options.degree or 3}] for count in knots or [2]]
    if name == "radial":
        widths = (
            np.geomspace(3, 0.03 if columns < 3 else 0.2, 7 if columns < 3 else 5) * columns**0.5
        )
        return [[{"centers": min(rows, 300), "width": float(f"{width:.3g}")}] for width in widths]
    if options.degree:
        return [[{"degree": options.degree, "interactions": True}]]
    most = min(rows / 2, 400) if options.models else min(rows / 3, 130)
    interactions = term_count(columns, 2, True) <= most
    # The automatic search has safer ways to follow a curve that needs a high degree.
    highest = 3 if not interactions else 10 if options.models else 5
    degrees = [d for d in range(1, highest + 1) if term_count(columns, d, interactions) <= most]
    return [[{"degree": degree, "interactions": interactions} for degree in degrees or [1]]]


def formula_grids(name: str, data: Dataset, options: Options) -> Iterator[Grid]:
    for shapes in _shapes(name, data, options):
        largest = formula_terms(name, data, shapes[-1], options)
        nested = [largest.with_basis(largest.basis.up_to(s["degree"])) for s in shapes[:-1]]  # type: ignore[attr-defined]
        alphas = [options.alpha]
        # A degree that is asked for means ordinary least squares, if the rows can bear it.
        room = len(data) / (1 if len(data.slots.numbers) == 1 else 5)
        if (
            options.alpha is None
            and name == "polynomial"
            and options.degree
            and largest.count < room
        ):
            alphas = [0.0]
        elif options.alpha is None:
            total = data.rows.all_weights.sum()
            # Solving with no penalty at all is slow for many terms, which are often redundant.
            exact = name == "linear" or (name == "polynomial" and largest.count <= 40)
            ladder = np.geomspace(1e-5 * (largest.count + 1) ** 0.5, 100, 22).tolist()
            alphas = [
                float(f"{total * share:.3g}") for share in ([0, 1e-9, 1e-7, 1e-6] * exact + ladder)
            ]
        settings = [shape | {"alpha": alpha} for shape in shapes for alpha in alphas]
        yield Grid(LinearPath([*nested, largest], alphas), settings, data.rows)  # type: ignore[arg-type]


def local_grid(name: str, data: Dataset, settings: list[Settings]) -> Grid:
    filling = Filling.learn(data)
    rows = replace(data.rows, x=filling.place(data.rows.x))
    rules = [local_rule(name, filling, setting) for setting in settings]
    if name == "knn":
        path: Path = KNNPath([s["k"] for s in settings], Voting(scale=rules[0].scales))
    else:
        path = KernelPath(1 / rules[0].scales, [rule.size for rule in rules])
    return Grid(path, settings, rows, filling.place)


def _local_settings(name: str, validation: Validation, options: Options) -> list[Settings]:
    splits, columns = validation.splits, max(len(validation.data.slots.numbers), 1)
    fewest = min(len(splits[number].train) for number in range(len(splits)))
    if name == "knn":
        check_k(options.k or 1, fewest)
        return [{"k": k} for k in ([options.k] if options.k else k_range(fewest + 1))]
    if options.bandwidth:
        return [{"bandwidth": options.bandwidth}]
    widths = np.geomspace(
        0.3 * fewest ** (-1 / columns), 3 * columns**0.5, 24 if columns < 3 else 12
    )
    settings = [{"width": float(f"{width:.3g}")} for width in widths]
    if len(validation.y) * fewest < 2e8:
        return settings
    # A wide kernel is slow on many rows, so a few test rows first rule out the widest.
    grid, pilot = local_grid(name, validation.data, settings), splits[len(splits) - 1]
    errors = grid.path.squared_errors(grid.rows, [Split(pilot.train, pilot.test[:600])]).ravel()
    hopeful = np.flatnonzero(errors <= 1.1 * errors.min())
    return settings[: hopeful[-1] + 2]


def _swings(grid: Grid, data: Dataset) -> Floats:
    """How far each setting's curve leaves the chord across a gap in a column, over y's range.

    Where a few values are measured many times, cross-validation only ever tests at those values,
    and is blind to what happens between them.
    """
    sample, probes = data.sample, []
    for slot in range(len(data.slots.numbers) if len(data.slots.numbers) <= 4 else 0):
        values = np.unique(sample.x[:, slot])
        values = values[~np.isnan(values)]
        if 4 <= len(values) <= min(40, len(sample) / 2):
            for low, high in itertools.pairwise(values):
                probe = np.tile(sample.x[np.argmax(sample.x[:, slot] == low)], (5, 1))
                probe[:, slot] = np.linspace(low, high, 5)
                probes.append(probe)
    if not probes:
        return np.zeros(len(grid.settings))
    curves = grid.path.predict(sample, np.vstack(probes)).reshape(len(grid.settings), -1, 5)
    chords = np.linspace(curves[:, :, 0], curves[:, :, -1], 5, axis=2)
    return np.asarray(np.abs(curves - chords).max(axis=(1, 2)) / (np.ptp(sample.y) or 1))


def choose(
    name: str, settings: list[Settings], errors: Floats, margin: float, variance: float
) -> tuple[int, Settings]:
    """The setting to use, and the validation curve around it."""
    if name not in FORMULAS:
        (parameter,) = settings[0]
        best = len(errors) - 1 - first_tied(errors[::-1], 1e-9, variance)
        return best, curve(parameter, [setting[parameter] for setting in settings], errors)
    alphas = sorted({setting["alpha"] for setting in settings if setting.keys() == {"alpha"}})
    parameter = "alpha" if alphas else FAMILIES[name].searched
    shapes = list(dict.fromkeys(None if alphas else setting[parameter] for setting in settings))
    members = [
        [n for n, s in enumerate(settings) if alphas or s[parameter] == shape] for shape in shapes
    ]
    least = np.array([errors[numbers].min() for numbers in members])
    numbers = members[first_tied(least, margin, variance)]
    # No penalty wins a near tie: its coefficients are unbiased, and have standard errors.
    unpenalised = settings[numbers[0]]["alpha"] == 0
    ranked = np.array([errors[numbers[0]] if unpenalised else np.inf, errors[numbers].min()])
    best = (
        numbers[int(errors[numbers].argmin())]
        if first_tied(ranked, margin, variance)
        else numbers[0]
    )
    if alphas:
        return best, curve("alpha", alphas, errors)
    usable = np.isfinite(least)
    return best, curve(parameter, np.array(shapes)[usable], least[usable])


def tune(name: str, validation: Validation, options: Options) -> Entry:
    data, splits = validation.data, validation.splits
    if name in FORMULAS:
        grids = list(formula_grids(name, data, options))
    else:
        grids = [local_grid(name, data, _local_settings(name, validation, options))]
    settings = [setting for grid in grids for setting in grid.settings]
    predictions = None
    if options.models:
        squares = [grid.path.squared_errors(grid.rows, splits).sum(axis=0) for grid in grids]
        errors = np.concatenate(squares)[:, 0] / validation.weights.sum()
    else:  # the automatic search blends predictions
        found = [
            np.concatenate(grid.path.predict_splits(grid.rows, splits), axis=1) for grid in grids
        ]
        predictions = np.concatenate(found)[:, :, 0]
        errors = validation.error(predictions)
    if not np.isfinite(errors).any():
        raise InputError(f"The {name} model overflows on this table. Look for extreme values.")
    errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    if name in FORMULAS[1:] and not (name == "polynomial" and options.degree):
        swings = np.concatenate([_swings(grid, data) for grid in grids])
        exact = errors < 1e-6 * validation.variance
        errors[(swings > max(0.15, swings.min())) & ~exact] = np.inf
    best, shown = choose(name, settings, errors, validation.margin, validation.variance)

    def built(rows: Dataset) -> Member:
        return build(name, settings[best], options, rows)

    entry = Entry(name, settings[best], float(errors[best]), built, curve=shown)
    entry.predictions = None if predictions is None else predictions[best]
    if data.slots.coded("identifier"):
        entry.predictions = validation.each(lambda train, x: built(train).predict(x))
        entry.error = float(validation.error(entry.predictions))
    return entry
