"""Scoring a grid's points: along a path where one is offered, and by plain refits elsewhere."""

import inspect
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_regressor
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.parallel import Parallel, delayed

from foldfit.blocks.paths import Path, squared_error
from foldfit.blocks.rows import Floats, Folds, Indices, Rows, Split, Splits, tested_rows
from foldfit.errors import InputError, warn
from foldfit.estimators.base import Offer, Regressor, check_weights, weighted
from foldfit.selection.metrics import FROM_SQUARES, total_squares

Settings = dict[str, Any]
Scores = dict[str, float]
SOLE = ""  # the name of a metric that was given alone


class _Predicted(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that exist already."""

    def __init__(self, predictions: Any) -> None:
        self.predictions = predictions

    def predict(self, X: Any) -> Any:
        return self.predictions


def _row_count(values: Any) -> int | None:
    shape = getattr(values, "shape", None)
    return shape[0] if shape else len(values) if isinstance(values, list | tuple) else None


def configured(estimator: Any, settings: Settings) -> Any:
    return clone(estimator).set_params(**clone(settings, safe=False))


def weights_for(estimator: Any, weights: Any) -> Settings:
    """The keyword that hands `weights` to an estimator, or to a pipeline's last step."""
    if weights is None:
        return {}
    step = f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""
    return {f"{step}sample_weight": weights}


class Scoring:
    """Scores are arrays of metrics x parts (test, then training if asked) x splits.

    Without `splits`, each row is left out in turn and the pooled predictions get one score.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        fit_params: Settings,
        splits: Splits | None,
        metrics: dict[str, Any],
        *,
        estimator: Any,
        train_scores: bool,
        error_score: Any,
    ) -> None:
        self.X, self.y, self.fit_params, self.metrics = X, y, fit_params, metrics
        self.count = _row_count(X) or 0
        self.weights = check_weights(sample_weight, self.count)
        self.present = (
            np.arange(self.count) if self.weights is None else np.flatnonzero(self.weights)
        )
        self.pooled, self.error_score = splits is None, error_score
        self.parts = 1 + (train_scores and not self.pooled)
        self.regresses = is_regressor(estimator)
        if self.pooled and not self.regresses and None in metrics.values():
            raise InputError("With cv='loo', name a scoring for an estimator that is no regressor.")
        self.scorers = {name: check_scoring(estimator, metric) for name, metric in metrics.items()}
        self.weighted = [
            self.weights is not None and _takes_weights(s) for s in self.scorers.values()
        ]
        if self.weights is not None and not all(self.weighted):
            warn("A scorer takes no sample_weight, so its scores are not weighted.")
        self.splits: Splits = Folds(np.arange(len(self.present)), len(self.present))
        if splits is not None:
            self.splits = splits if len(self.present) == self.count else self._renumbered(splits)
        self.names = list(metrics)  # until a sole scorer turns out to return a dict

    def _renumbered(self, splits: Splits) -> list[Split]:
        """Splits of the rows of positive weight alone. One left with no test rows is dropped."""
        number = np.full(self.count, -1)
        number[self.present] = np.arange(len(self.present))
        moved = ((number[splits[n].train], number[splits[n].test]) for n in range(len(splits)))
        kept = [Split(train[train >= 0], test[test >= 0]) for train, test in moved]
        if not (kept := [split for split in kept if len(split.test)]):
            raise InputError("Every test row has a sample_weight of zero.")
        return kept

    def _take(self, values: Any, rows: Indices) -> Any:
        per_row = values is not None and _row_count(values) == self.count
        return _safe_indexing(values, self.present[rows]) if per_row else values

    def _judge(self, estimator: Any, X: Any, rows: Indices) -> Scores:
        if self.regresses and None not in self.metrics.values() and self._squares_suffice([rows]):
            tested = self._targets(rows)  # scikit-learn's checks take longer than a small fit
            predictions = np.reshape(estimator.predict(X), (1, *tested.y.shape))
            found = self._from_predictions(predictions, rows, tested)[0]
            return dict(zip(self.metrics, found, strict=True))
        y = self._take(self.y, rows)
        scores: Scores = {}
        for (name, scorer), takes_weights in zip(self.scorers.items(), self.weighted, strict=True):
            extra = {"sample_weight": self._take(self.weights, rows)} if takes_weights else {}
            score = scorer(estimator, X, y, **extra)
            scores |= score if name == SOLE and isinstance(score, Mapping) else {name: score}
        return {name: float(score) for name, score in scores.items()}

    def _listed(self, scores: Scores) -> list[float]:
        """Apart from `_judge`, which may run in another process, where `names` would be lost."""
        if self.names == [SOLE]:
            self.names = list(scores)
        return [scores[name] for name in self.names]

    # Plain refits

    def _refit(self, estimator: Any, settings: Settings, number: int) -> tuple[Any, float, float]:
        """One split's scores, or its predictions if pooled, or the error; and the times taken."""
        split, began = self.splits[number], time.perf_counter()
        model = configured(estimator, settings)
        parts = [split.test, split.train]
        inputs = [self._take(self.X, rows) for rows in parts]
        if get_tags(model).input_tags.pairwise:
            inputs = [_safe_indexing(x, self.present[split.train], axis=1) for x in inputs]
        given = self.fit_params | weights_for(model, self.weights)
        extra = {name: self._take(value, split.train) for name, value in given.items()}
        fitted = began
        try:
            model.fit(inputs[1], self._take(self.y, split.train), **extra)
            fitted = time.perf_counter()
            if self.pooled:
                result = model.predict(inputs[0])
            else:
                result = [self._judge(model, inputs[n], parts[n]) for n in range(self.parts)]
        except Exception as error:
            if self.error_score == "raise":
                raise
            result = error
        return result, fitted - began, time.perf_counter() - fitted

    def by_refits(
        self, estimator: Any, candidates: list[Settings], parallel: Settings, *, others: bool
    ) -> Iterator[tuple[Floats, Floats]]:
        """Each candidate's scores and times. `others` says that some candidates did fit."""
        count = len(self.splits)
        outcomes = Parallel(**parallel)(
            delayed(self._refit)(estimator, settings, number)
            for settings in candidates
            for number in range(count)
        )
        if errors := [result for result, _, _ in outcomes if isinstance(result, Exception)]:
            if len(errors) == len(outcomes) and not others:
                raise errors[0]
            message = f"{len(errors)} fits failed and scored {self.error_score}: {errors[0]}"
            warnings.warn(message, FitFailedWarning, stacklevel=4)
        by_candidate = [outcomes[start : start + count] for start in range(0, len(outcomes), count)]
        # Every name must be known before a failed fit can be given its scores.
        judged = [self._by_split([result for result, _, _ in own]) for own in by_candidate]
        failure = np.full((self.parts, len(self.names)), self.error_score if errors else 0.0, float)
        for by_split, own in zip(judged, by_candidate, strict=True):
            scores = np.array([found or failure for found in by_split])
            yield scores.T, np.array([times for _, *times in own]).T

    def _by_split(self, results: list[Any]) -> list[list[list[float]] | None]:
        """One candidate's scores as splits x parts x metrics, with None for a failed split."""
        if self.pooled:
            if any(isinstance(result, Exception) for result in results):
                return [None]
            everyone, predicted = np.arange(len(results)), _Predicted(np.concatenate(results))
            results = [[self._judge(predicted, self._take(self.X, everyone), everyone)]]
        return [
            None if isinstance(result, Exception) else [self._listed(part) for part in result]
            for result in results
        ]

    # Paths

    def allows_paths(self) -> bool:
        """A user's own scorer may look inside the estimator, so it needs a real one."""
        return not self.fit_params and all(map(_only_predicts, self.scorers.values()))

    def _squares_suffice(self, tests: list[Indices]) -> bool:
        named = all(isinstance(m, str | None) and m in FROM_SQUARES for m in self.metrics.values())
        return named and min(map(len, tests)) > 1

    def _from_squares(self, squares: Floats, tested: Rows) -> Floats:
        """Settings x metrics."""
        weights = tested.all_weights
        needed = any(metric in ("r2", None) for metric in self.metrics.values())
        totals = total_squares(tested.y, weights) if needed else np.empty(0)
        metrics = (FROM_SQUARES[metric] for metric in self.metrics.values())
        return np.array(
            [metric(squares, weights.sum(), totals).mean(axis=1) for metric in metrics]
        ).T

    def _from_predictions(self, predictions: Floats, rows: Indices, tested: Rows) -> Floats:
        if self._squares_suffice([rows]):
            squares = squared_error(predictions, tested.y, tested.all_weights)
            return self._from_squares(squares, tested)
        shaped = predictions[:, :, 0] if np.ndim(self.y) == 1 else predictions
        judged = (self._judge(_Predicted(one), rows[:, None], rows) for one in shaped)
        return np.array([self._listed(scores) for scores in judged])

    def _along(self, offer: Offer, rows: Rows) -> Floats:
        """Settings x metrics x parts x splits."""
        path, splits = offer.path, self.splits
        targets = Rows(rows.y[:, :0], rows.y, rows.weights)
        if self.pooled:
            predictions = path.leave_one_out(rows)
            pooled = self._from_predictions(predictions, np.arange(len(rows)), targets)
            return pooled[..., None, None]
        parts = [splits]
        if self.parts == 2:
            parts.append([Split(splits[n].train, splits[n].train) for n in range(len(splits))])
        scores = []
        for part in parts:
            tests = tested_rows(part)
            if self._squares_suffice(tests):
                pairs = zip(path.squared_errors(rows, part), tests, strict=True)
                scores.append([self._from_squares(found, targets.take(at)) for found, at in pairs])
            else:
                both = zip(path.predict_splits(rows, part), tests, strict=True)
                scores.append([self._from_predictions(p, at, targets.take(at)) for p, at in both])
        return np.transpose(scores, (2, 3, 0, 1))

    def by_paths(
        self, estimator: Regressor, settings: list[Settings]
    ) -> dict[int, tuple[Floats, Path]]:
        rows = weighted(estimator._all_rows(self.X, self.y, self.weights))
        if isinstance(self.splits, Folds):
            fewest = len(rows) - int(np.bincount(self.splits.labels).max())
        else:
            fewest = min(len(split.train) for split in self.splits)
        found: dict[int, tuple[Floats, Path]] = {}
        for offer in estimator._offers(rows, settings, fewest) if fewest else []:
            scores = self._along(offer, rows)
            found |= {n: (scores[place], offer.path) for n, place in offer.places.items()}
        return found

    def by_paths_after(
        self, pipeline: Any, settings: list[Settings]
    ) -> dict[int, tuple[Floats, None]]:
        """Fit a pipeline's transformers once for each split, then follow its last step's paths."""
        last, outcomes = pipeline[-1], []
        for number in range(len(self.splits)):
            split, head = self.splits[number], clone(pipeline[:-1])
            y = self._take(self.y, split.train)
            x = head.fit_transform(self._take(self.X, split.train), y)
            train = last._all_rows(x, y, self._take(self.weights, split.train))
            inputs = [
                last._matrix(head.transform(self._take(self.X, split.test)), reset=False),
                train.x,
            ]
            outcome: dict[int, list[Floats]] = {}
            for offer in last._offers(train, settings, len(train)):
                results = [offer.path.predict(train, x) for x in inputs[: self.parts]]
                if not self.pooled:
                    results = [
                        self._from_predictions(result, rows, self._targets(rows))
                        for result, rows in zip(results, (split.test, split.train), strict=False)
                    ]
                outcome |= {n: [r[place] for r in results] for n, place in offer.places.items()}
            outcomes.append(outcome)
        found = {}
        for n in set.intersection(*map(set, outcomes)):
            scores = np.array([outcome[n] for outcome in outcomes])
            if self.pooled:
                everyone = np.arange(len(scores))
                scores = self._from_predictions(
                    scores[None, :, 0, 0], everyone, self._targets(everyone)
                )[None]
            found[n] = scores.transpose(2, 1, 0), None
        return found

    def _targets(self, rows: Indices) -> Rows:
        y = np.asarray(self._take(self.y, rows), np.float64).reshape(len(rows), -1)
        return Rows(y[:, :0], y, self._take(self.weights, rows))


def _only_predicts(scorer: Any) -> bool:
    return type(scorer).__module__.startswith("sklearn.metrics")


def _takes_weights(scorer: Any) -> bool:
    """scikit-learn's scorers hand any keyword to their metric, which has no public name."""
    metric = getattr(scorer, "_score_func", scorer)
    return "sample_weight" in inspect.signature(metric).parameters or (
        metric is scorer and _only_predicts(scorer)
    )
