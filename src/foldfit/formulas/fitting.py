"""From a table and a formula to a fitted model, with all that is said of it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldfit.auto import explain
from foldfit.auto.calibrating import calibrate
from foldfit.auto.preparing import Prepared, read_test_file
from foldfit.auto.summary import baseline_rmse, plain_json, test_figures
from foldfit.blocks.copies import hash_rows
from foldfit.blocks.rows import Floats, Rows
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema
from foldfit.errors import InputError, listing
from foldfit.families.bounds import Bounds
from foldfit.families.steps import Offset
from foldfit.formulas import validating
from foldfit.formulas.design import Design, build_design
from foldfit.formulas.diagnosing import influence
from foldfit.formulas.estimating import Estimate, Problem, identified
from foldfit.formulas.factors import Builder, column_at, constant
from foldfit.formulas.inferring import Inference, infer
from foldfit.formulas.request import Request
from foldfit.formulas.table import Extras, Parts, Table, as_dataset, opened
from foldfit.graph.building import added, exponential, joined, picked
from foldfit.graph.fitted import Fitted
from foldfit.graph.inference import ClassicalIntervals, Equation
from foldfit.graph.nodes import Node
from foldfit.graph.terms import Columns, Operation
from foldfit.losses import Loss
from foldfit.tables.sources import Source

_SHOWN_ROWS, _NAMED_ROWS, _WEIGHT_POINTS = 2000, 5, 50
_INFLUENTIAL, _OUTLYING = 0.5, 0.01  # Cook's distance; the chance of so far a row among all
_FEW_CLUSTERS, _OVERDISPERSED = 30, 1.5


@dataclass(frozen=True)
class _Scales:
    """Between the target's column and the linear predictor."""

    builder: Builder
    loss: Loss
    target: Node
    offset: Node | None

    @staticmethod
    def of(builder: Builder, loss: Loss) -> "_Scales":
        uses = builder.table.uses
        offsets = list(map(builder.offset, uses.formula.offsets))
        if uses.exposure:
            offsets.append(Operation([column_at(builder.schema.slot_of[uses.exposure])], "log"))
        target = builder.number(uses.formula.target.expression, uses.formula.target.text)
        return _Scales(builder, loss, target, added(*offsets) if offsets else None)

    def applied(self, blocks: Parts) -> Parts:
        """Rows whose target the terms are to fit."""
        if not isinstance(self.target, Columns):
            blocks = blocks.then(partial(_with_target, self.target))
        return blocks.then(Offset(self.offset, self.loss)) if self.offset else blocks

    def inverse(self, node: Node) -> Node:
        return self.builder.inverse(self.builder.table.uses.formula.target, node)

    def linear(self, terms: Node) -> Node:
        return added(Operation([terms], "defined"), self.offset)

    def predicting(self, terms: Node) -> Node:
        linear = self.linear(terms)
        return Operation(
            [self.inverse(exponential(linear) if self.loss.log_link else linear)], "defined"
        )


def _with_target(target: Node, rows: Rows) -> Rows:
    return replace(rows, y=target.transform(rows.x))


def _checksums(
    target: Node, loss: Loss, name: str, extras: Extras, rows: Rows
) -> tuple[int, Floats]:
    """The same in any order of the rows. It also refuses a target that does not suit the loss."""
    y = target.predict(rows.x)
    loss.check(y, name)
    # Rounded, since log(y) may differ in its last bit between machines.
    hashes = hash_rows(np.column_stack([y, rows.all_weights]).astype(np.float32))
    return int(hashes.sum()), (hashes / 2.0**64 - 0.5) @ rows.x[:, : extras.target]


def _weights_along(table: Table) -> Floats | None:
    """The typical weight at some values of a curve's only column."""
    rows, columns = table.blocks.sample.rows, table.schema.columns
    if rows.weights is None or len(columns) != 1 or columns[0].kind == "category":
        return None
    values, which = np.unique(rows.x[:, 0], return_inverse=True)
    bins = which * min(len(values), _WEIGHT_POINTS) // len(values)
    places, logs = (
        np.bincount(bins, own) / np.bincount(bins) for own in (rows.x[:, 0], np.log(rows.weights))
    )
    return np.array([places, np.exp(logs)])


def _narrowed(x: Floats, schema: Schema) -> Dataset:
    """Rows as the user gave them, without the bookkeeping."""
    extras = Extras.after(schema)
    data = as_dataset(
        Rows(x, x[:, [extras.target]], x[:, extras.weight] if schema.weights else None), schema
    )
    return replace(data, rows=replace(data.rows, x=np.ascontiguousarray(x[:, : extras.target])))


def _tested(x: Floats, predictions: Floats, schema: Schema) -> Tested:
    if not (known := np.isfinite(predictions)).any():
        raise InputError("No row can be predicted from the others. Give a number of --folds.")
    return Tested(_narrowed(x[known], schema), predictions[known], "folds")


def _picture(
    table: Table, equation: Equation, loss: Loss, inference: Inference | None
) -> dict[str, Any]:
    """A sample of the rows, and after them any others of great influence."""
    extras, x = Extras.after(table.schema), table.blocks.sample.rows.x[:_SHOWN_ROWS]
    sampled = len(x)
    if inference:
        suspects = inference.suspects
        x = np.vstack([x, suspects[~np.isin(suspects[:, extras.place], x[:, extras.place])]])
    found = influence(equation, loss, x, x[:, extras.weight])
    return found | {"row": x[:, extras.place].astype(np.intp) + 1, "sampled": sampled}


def _influential(
    picture: dict[str, Any], rows: int, freedom: int, loss: Loss
) -> list[dict[str, Any]]:
    """The rows of greatest Cook's distance. One is `notable` if that is large, or if it lies further
    off than any of so many rows should."""
    from scipy.special import stdtr

    distances, found = np.nan_to_num(picture["cooks_distance"]), []
    for at in np.argsort(-distances, kind="stable")[:_NAMED_ROWS]:
        own = {
            key: picture[key][at] for key in ("row", "leverage", "studentized", "cooks_distance")
        }
        far = (
            loss.is_quadratic
            and 2 * rows * stdtr(freedom - 1, -abs(own["studentized"])) < _OUTLYING
        )
        found += [own | {"notable": bool(far or distances[at] > _INFLUENTIAL)}] * bool(
            distances[at]
        )
    return found


def _coefficients(whole: Design, found: Estimate, inference: Inference | None) -> dict[str, Any]:
    """By term. One that was left out has NaN."""
    problem = found.problem
    constant = ["Intercept"] * (problem.intercept and not problem.absorbed)
    labels = {name: name + " (column)" * (name in constant) for name in whole.names()}
    places = {name: place for place, name in enumerate(problem.design.names(), 1)}
    values = {"coefficients": found.fit.estimates[:, 0]}
    values |= {"standard_errors": inference.errors} if inference else {}
    return {
        key: dict.fromkeys(constant, own[0])
        | {label: own[places[name]] if name in places else np.nan for name, label in labels.items()}
        for key, own in values.items()
    }


def _remark(
    summary: dict[str, Any], whole: Design, found: Estimate, inference: Inference | None
) -> None:
    notes, warnings, figures = summary["notes"], summary["warnings"], summary["inference"]
    if lost := sorted({*whole.names()} - {*found.problem.design.names()}, key=whole.names().index):
        warnings.append(
            f"The terms {listing(lost)} are redundant: each is constant, or a combination of earlier "
            "terms"
            + " and the fixed effects" * bool(found.absorbed)
            + ". As in R, they are left out."
        )
    if not found.converged:
        warnings.append(
            "The fit did not converge, so it has no standard errors or p-values. Some terms may set "
            "apart rows whose targets are all 0."
        )
    if not inference:
        return
    if idle := summary["rows_used"] - figures["rows"]:
        notes.append(f"rows of a level whose targets are all 0, left out: {idle:,}")
    if not figures["residual_df"]:
        warnings.append(
            "There are as many coefficients as rows, so nothing is left to show an error."
        )
    elif inference.alone and figures["se"] == "robust" and not found.absorbed:
        warnings.append(
            f"{inference.alone:,} rows each fix a coefficient alone, as the only row of a level does. "
            "Their noise cannot be seen, so that coefficient's robust error is too small."
        )
    if figures.get("clusters", _FEW_CLUSTERS) < _FEW_CLUSTERS:
        notes.append(f"with only {figures['clusters']} clusters, the errors tend to be too small")
    ratio = figures.get("pearson", 0) / max(figures["residual_df"], 1)
    if (
        found.problem.loss.name == "poisson"
        and figures["se"] == "classical"
        and ratio > _OVERDISPERSED
    ):
        notes.append(f"the counts vary {ratio:.3g} times as much as Poisson's: give --se robust")


def _fit(table: Table, request: Request) -> Fitted:
    options, formula, schema, loss = (
        request.options,
        table.uses.formula,
        table.schema,
        request.options.loss,
    )
    builder, extras = Builder(table), Extras.after(schema)
    design, references = build_design(formula, builder)
    if not (design.count or formula.intercept):
        raise InputError("The formula has no term and no intercept, so there is nothing to fit.")
    scales = _Scales.of(builder, loss)
    inverse = scales.inverse(column_at(extras.target))
    builder.check_defined()
    checking = partial(_checksums, scales.target, loss, formula.target.text, extras)
    hashes, sums = zip(*table.blocks.map(checking), strict=True)

    blocks, coded = scales.applied(table.blocks), list(map(builder.code_slot, formula.absorbed))
    problem = Problem(design, formula.intercept, coded, loss, request.alpha, request.l1_ratio)
    folding = by_fold = None
    if options.test is None and not validating.leaves_out_exactly(problem, schema, options.folds):
        folding = validating.Folding.of(blocks, schema, options.folds)
        by_fold = validating.fold_sums(problem, blocks, folding)
    found = identified(problem, blocks, by_fold.total if by_fold else None, formula.absorbed)
    inference = infer(found, request.errors) if problem.has_errors and found.converged else None

    # A new row may have a blank, for which the mean stands in.
    filled, wider = (
        picked(range(len(own)), own.tolist())
        for own in (table.means, np.append(table.means, np.nan))
    )
    known = inference and inference.uncertainty
    equation = Equation(
        scales.target,
        scales.linear(found.node).reading(filled),
        inverse.reading(wider),
        known and replace(known, variance=known.variance.reading(filled)),
        joined(*[constant(1.0)] * formula.intercept, *design.parts),
        scales.offset or constant(0.0),
        f"{sum(hashes) % 2**64:016x}",
        {own.name: float(np.sum(sums, axis=0)[schema.slot_of[own.name]]) for own in schema.columns},
        _weights_along(table),
    )
    prediction = scales.predicting(found.node).reading(filled)
    sample, summary = _narrowed(table.blocks.sample.rows.x, schema), table.summary
    if folding:
        same = by_fold if found.problem.design is design else None
        every = bool(options.folds)
        tested = _tested(
            *validating.cross_validated(
                found.problem, blocks, folding, same, scales.predicting, every_row=every
            ),
            schema,
        )
    elif options.test is None:
        tested = _tested(*validating.left_out(equation, blocks, schema), schema)
    else:
        test = read_test_file(Prepared(schema, sample, summary), options)
        if count := np.isnan(predictions := prediction.predict(test.rows.x)).sum():
            raise InputError(f"The formula is undefined in {count:,} rows of the --test table.")
        tested = Tested(test, predictions, "file")

    picture = _picture(table, equation, loss, inference)
    figures: dict[str, Any] = {
        "response": formula.target.text,
        "transformed": not isinstance(scales.target, Columns),
        "intercept": formula.intercept,
        "references": references,
        "absorbed": {name: count for name, (_, count) in zip(formula.absorbed, coded, strict=True)},
        "alpha": request.alpha,
        "l1_ratio": request.l1_ratio,
        "converged": found.converged,
    }
    if inference:
        figures |= {"se": request.errors, "cluster": table.uses.cluster} | inference.figures
        figures["influential"] = _influential(
            picture, figures["rows"], figures["residual_df"], loss
        )
    summary |= {"formula": request.formula, "inference": figures}
    summary |= _coefficients(design, found, inference) | _standing(
        request, prediction, schema, sample, tested
    )
    _remark(summary, design, found, inference)
    if inference and loss.is_quadratic:
        intervals: Any = ClassicalIntervals(equation, -0.5 * bool(schema.weights))
    else:
        bounds = Bounds(usual=(0.0 if loss.log_link else -np.inf, np.inf))
        intervals = calibrate(tested, schema, summary["importance"], bounds)
    shown = np.argsort(tested.data.draws, kind="stable")[:_SHOWN_ROWS]
    pictures = {
        "actual": tested.data.y[shown],
        "predicted": tested.predictions[shown],
        "rows": picture,
    }
    return Fitted(schema, prediction, intervals, plain_json(summary), pictures, equation)


def _standing(
    request: Request, prediction: Node, schema: Schema, sample: Dataset, tested: Tested
) -> dict[str, Any]:
    """The entries that every model's summary has."""
    loss, test = request.options.loss, test_figures(tested, request.options.loss)
    name, baseline = "lasso" if request.l1_ratio else "linear", baseline_rmse(sample, tested.data)
    errors = {name: (test["mean_loss"], test["rmse"]), "mean": (test["baseline_loss"], baseline)}
    return {
        "leaderboard": [
            {
                "model": model,
                "settings": {}
                if model == "mean"
                else {"formula": request.formula, "alpha": request.alpha},
                "cv_loss": loss.in_units(mean),
                "cv_rmse": rmse,
            }
            for model, (mean, rmse) in sorted(errors.items(), key=lambda pair: pair[1])
        ],
        "chosen_by": loss.name,
        "chosen": name,
        "description": [f"{name}: the formula {request.formula}"],
        "importance": explain.importance(prediction, schema, sample) if schema.columns else {},
        "test": test,
        "baseline_rmse": baseline,
        "contains_training_rows": False,
        "contains_training_words": False,
    }


def fit_formula(
    source: Source, request: Request, scratch: Path | None
) -> tuple[Fitted, Rows | None]:
    """Then some rows to plot, if the formula has one column."""
    with opened(source, request.formula, request.cluster, request.options, scratch) as table:
        points = table.blocks.sample.rows.take(slice(_SHOWN_ROWS))
        return _fit(table, request), points if len(table.schema.columns) == 1 else None
