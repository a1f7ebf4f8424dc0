"""From a table and a formula to a fitted model, with all that is said of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldfit.auto import describing
from foldfit.auto.calibrating import calibrate
from foldfit.auto.preparing import Prepared, read_test_file
from foldfit.auto.summary import baseline_rmse, plain_json, test_figures, test_pictures
from foldfit.blocks.rows import Floats, Rows
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema
from foldfit.errors import InputError, listing
from foldfit.explaining.background import make_background
from foldfit.families.bounds import Bounds
from foldfit.families.steps import Offset
from foldfit.formulas import validating
from foldfit.formulas.design import Design, build_design
from foldfit.formulas.diagnosing import checksums, fingerprint, influence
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
from foldfit.staleness import reference
from foldfit.tables.sources import Source

_SHOWN_ROWS, _NAMED_ROWS, _WEIGHT_POINTS = 2000, 5, 50
_INFLUENTIAL, _OUTLYING = 1.0, 0.01  # Cook's distance; the chance of so far a row among all
_FEW_CLUSTERS = 30
_OVERDISPERSED, _BY_CHANCE = 1.5, 0.01  # times Poisson's variance; the chance of so much without
_POSITIVE = Bounds(usual=(0.0, np.inf))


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
        builder.inverse(uses.formula.target, target)  # which refuses a target that has none
        builder.check_defined()
        if not loss.is_quadratic:
            name = uses.formula.target.text
            list(builder.table.blocks.map(partial(_check_target, target, loss, name)))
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


def _check_target(target: Node, loss: Loss, name: str, rows: Rows) -> None:
    loss.check(target.predict(rows.x), name)


def _checksums(target: Node, rows: Rows) -> tuple[int, Floats]:
    return checksums(target, rows.x, rows.all_weights)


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
    picture: dict[str, Any], figures: dict[str, Any], loss: Loss
) -> list[dict[str, Any]]:
    """The rows of greatest Cook's distance. One is `notable` if that is large, or if it lies
    further off than any of so many rows should."""
    from scipy.special import stdtr

    rows, freedom = figures["rows"], figures["residual_df"]
    distances, found = np.nan_to_num(picture["cooks_distance"]), []
    for at in np.argsort(-distances, kind="stable")[:_NAMED_ROWS]:
        own = {
            key: picture[key][at] for key in ("row", "leverage", "studentized", "cooks_distance")
        }
        chance = 2 * rows * stdtr(freedom - 1, -abs(own["studentized"]))
        far = loss.is_quadratic and chance < _OUTLYING
        if distances[at]:
            found.append(own | {"notable": bool(far or distances[at] > _INFLUENTIAL)})
    return found


def _coefficients(whole: Design, found: Estimate, inference: Inference | None) -> dict[str, Any]:
    """By term. One that was left out has NaN."""
    problem = found.problem
    first = ["Intercept"] * problem.shows_intercept
    labels = {name: name + " (column)" * (name in first) for name in whole.names()}
    places = {name: place for place, name in enumerate(problem.design.names(), 1)}
    values = {"coefficients": found.fit.estimates[:, 0]}
    values |= {"standard_errors": inference.errors} if inference else {}
    return {
        key: dict.fromkeys(first, own[0])
        | {label: own[places[name]] if name in places else np.nan for name, label in labels.items()}
        for key, own in values.items()
    }


def _cautions(found: Estimate, inference: Inference, figures: dict[str, Any]) -> Iterator[str]:
    """Reasons to doubt the standard errors."""
    from scipy.special import chdtrc

    freedom = figures["residual_df"]
    if not freedom:
        yield "With as many coefficients as rows, nothing is left to show an error."
        return
    if inference.alone and figures["se"] == "robust" and not found.absorbed:
        yield (
            f"{inference.alone:,} rows each fix a coefficient alone, as the only row of a level "
            "does. Their noise cannot be seen, so that coefficient's robust error is too small."
        )
    if (fewest := min(inference.clusters, default=_FEW_CLUSTERS)) < _FEW_CLUSTERS:
        yield f"With only {fewest} clusters, the standard errors tend to be too small."
    shown = inference.errors if found.problem.shows_intercept else inference.errors[1:]
    if len(inference.clusters) > 1 and np.isnan(shown).any():
        yield "Two-way clustering gives some terms a negative variance, and so no standard error."
    if found.problem.loss.name == "poisson" and figures["se"] == "classical":
        ratio = figures["pearson"] / freedom
        if ratio > _OVERDISPERSED and chdtrc(freedom, figures["pearson"]) < _BY_CHANCE:
            yield (
                f"The counts vary {ratio:.3g} times as much as Poisson's, so the classical "
                "standard errors are too small. Robust ones (--se robust) allow for that."
            )


def _remark(
    summary: dict[str, Any], whole: Design, found: Estimate, inference: Inference | None
) -> None:
    warnings, figures = summary["warnings"], summary["inference"]
    kept = set(found.problem.design.names())
    if lost := [name for name in whole.names() if name not in kept]:
        others = "earlier terms and the fixed effects" if found.absorbed else "earlier terms"
        warnings.append(
            f"The terms {listing(lost)} are redundant: each is constant, or a combination of "
            f"{others}. As in R, they are left out."
        )
    if not found.converged:
        warnings.append(
            "The fit did not converge, so it has no standard errors or p-values. Some terms may "
            "set apart rows whose targets are all 0."
        )
    if inference:
        figures["cautions"] = list(_cautions(found, inference, figures))
        warnings += figures["cautions"]
        if idle := summary["rows_used"] - figures["rows"]:
            summary["notes"].append(f"rows of a level whose targets are all 0, left out: {idle:,}")


def _equation(
    table: Table, scales: _Scales, whole: Design, found: Estimate, inference: Inference | None
) -> Equation:
    schema, formula, known = table.schema, table.uses.formula, inference and inference.uncertainty
    extras, filled = Extras.after(schema), _filling(table.means)
    return Equation(
        scales.target,
        scales.linear(found.node).reading(filled),
        scales.inverse(column_at(extras.target)).reading(_filling(np.append(table.means, np.nan))),
        replace(known, variance=known.variance.reading(filled)) if known else None,
        joined(*[constant(1.0)] * formula.intercept, *whole.parts),
        scales.offset or constant(0.0),
        *fingerprint(table.blocks.map(partial(_checksums, scales.target)), schema),
        _weights_along(table),
    )


def _filling(means: Floats) -> Node:
    """A new row may have a blank, for which the mean stands in."""
    return picked(range(len(means)), means.tolist())


def _on_test_file(table: Table, sample: Dataset, prediction: Node, request: Request) -> Tested:
    test = read_test_file(Prepared(table.schema, sample, table.summary), request.options)
    if count := np.isnan(predictions := prediction.predict(test.rows.x)).sum():
        raise InputError(f"The formula is undefined in {count:,} rows of the --test table.")
    return Tested(test, predictions, "file")


def _posed(table: Table, request: Request) -> tuple[Problem, _Scales, dict[str, Any]]:
    """Then what the summary says of the formula itself."""
    builder, formula, loss = Builder(table), table.uses.formula, request.options.loss
    design, references = build_design(formula, builder)
    if not (design.count or formula.intercept):
        raise InputError("The formula has no term and no intercept, so there is nothing to fit.")
    scales, coded = _Scales.of(builder, loss), list(map(builder.code_slot, formula.absorbed))
    figures = {
        "response": formula.target.text,
        "transformed": not isinstance(scales.target, Columns),
        "intercept": formula.intercept,
        "references": references,
        "absorbed": {name: count for name, (_, count) in zip(formula.absorbed, coded, strict=True)},
        "alpha": request.alpha,
        "l1_ratio": request.l1_ratio,
    }
    problem = Problem(design, formula.intercept, coded, loss, request.alpha, request.l1_ratio)
    return problem, scales, figures


def _check_reversible(equation: Equation, sample: Dataset, response: str) -> None:
    """A square has two roots, and only the positive one comes back."""
    x, y = sample.sample.x, sample.sample.y
    scaled = equation.target.transform(np.hstack([x, y]))
    back = equation.turned_back(x, scaled)[:, None]
    if (wrong := (back * y < 0) & (np.abs(y) > 1e-6 * np.abs(y).max())).any():
        raise InputError(
            f"The target {response} loses the sign of the value {y[wrong][0]:g}, so predictions "
            "could not be turned back. Work it out as a column of its own."
        )


def _fit(table: Table, request: Request) -> Fitted:
    options, schema, summary = request.options, table.schema, table.summary
    problem, scales, figures = _posed(table, request)
    blocks, loss, folding, by_fold = scales.applied(table.blocks), options.loss, None, None
    if options.test is None and not validating.leaves_out_exactly(problem, schema, options.folds):
        folding = validating.Folding.of(blocks, schema, options.folds)
        by_fold = validating.fold_sums(problem, blocks, folding)
    whole = by_fold.total if by_fold else None
    found = identified(problem, blocks, whole, table.uses.formula.absorbed)
    inference = infer(found, request.errors) if request.errors.kind and found.converged else None
    equation = _equation(table, scales, problem.design, found, inference)
    prediction = scales.predicting(found.node).reading(_filling(table.means))

    sample = _narrowed(table.blocks.sample.rows.x, schema)
    _check_reversible(equation, sample, figures["response"])
    if folding:
        sums = by_fold if found.problem is problem else None
        unseen = validating.cross_validated(
            found.problem, blocks, folding, sums, scales.predicting, every_row=bool(options.folds)
        )
        tested = _tested(*unseen, schema)
    elif options.test is None:
        tested = _tested(*validating.left_out(equation, blocks, schema), schema)
    else:
        tested = _on_test_file(table, sample, prediction, request)

    picture, figures["converged"] = _picture(table, equation, loss, inference), found.converged
    if inference:
        figures |= {"se": request.errors.kind, "hc": request.errors.hc} | inference.figures
        figures["clusters"] = dict(zip(table.uses.clusters, inference.clusters, strict=False))
        figures["influential"] = _influential(picture, figures, loss)
    summary |= {"formula": request.formula, "inference": figures}
    summary |= _coefficients(problem.design, found, inference)
    summary |= _standing(request, prediction, schema, sample, tested)
    _remark(summary, problem.design, found, inference)
    if schema.time:
        summary["notes"].append(
            f"--time only orders the test: each fold is predicted from earlier {schema.time!r}. A "
            "formula follows no series, and has no trend or season but those written in it; for "
            "a forecast, give --target in its place"
        )
    bounds = _POSITIVE if loss.log_link else Bounds()
    intervals = (
        ClassicalIntervals(equation, -0.5 * bool(schema.weights))
        if inference and loss.is_quadratic
        else calibrate(tested, schema, summary["importance"], bounds, sample, loss)
    )
    return Fitted(
        schema,
        prediction,
        intervals,
        plain_json(summary),
        test_pictures(tested, loss) | {"rows": picture},
        equation=equation,
        background=make_background(schema, prediction, sample.rows.x),
        reference=reference.summarise(schema, sample, tested, summary),
    )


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
        "importance": describing.importance(prediction, schema, sample) if schema.columns else {},
        "test": test,
        "baseline_rmse": baseline,
        "contains_training_rows": False,
        "contains_training_words": False,
    }


def fit_formula(
    source: Source, request: Request, scratch: Path | None
) -> tuple[Fitted, Rows | None]:
    """Then some rows to plot."""
    with opened(source, request, scratch) as table:
        points = table.blocks.sample.rows.take(slice(_SHOWN_ROWS))
        return _fit(table, request), points
