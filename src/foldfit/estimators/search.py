"""SearchCV: a grid search that costs about one fit for each path through the grid."""

import copy
import time
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Folds, Split, Splits
from foldfit.errors import InputError, check_choice, warn
from foldfit.estimators.base import Regressor
from foldfit.estimators.scoring import SOLE, Scoring, Settings, configured, weights_for
from foldfit.selection.choice import edge_warning, simplest_within
from foldfit.selection.splits import shuffled_folds


def make_splits(cv: Any, X: Any, y: Any, groups: Any) -> Splits | None:
    """None stands for "loo"."""
    rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if isinstance(cv, str | Integral | None) and groups is not None:
        warn(f"cv={cv!r} ignores groups. Pass a splitter such as GroupKFold() to keep them whole.")
    if isinstance(cv, str):
        check_choice("cv", cv, ("loo",))
        if rows < 2:
            raise InputError(f"Leave-one-out needs at least 2 rows, but n_samples={rows}.")
        return None
    if isinstance(cv, Integral | None):
        return shuffled_folds(rows, 5 if cv is None else int(cv))
    numbers = np.arange(rows)
    try:
        splits = [Split(numbers[a], numbers[b]) for a, b in check_cv(cv).split(X, y, groups)]
    except (ValueError, IndexError) as error:
        raise InputError(f"cv cannot split these rows: {error}") from None
    if not splits or not all(len(split.test) and len(split.train) for split in splits):
        raise InputError("cv must give at least one split, each with training and test rows.")
    return _as_folds(splits, rows) or splits


def _as_folds(splits: list[Split], rows: int) -> Folds | None:
    """The same splits as a partition, if they are one, so that paths can share work."""
    if len(splits) < 2 or sum(len(split.test) for split in splits) != rows:
        return None
    labels = np.full(rows, -1)
    for number, split in enumerate(splits):
        labels[split.test] = number
    if labels.min() < 0:
        return None
    folds = Folds(labels, len(splits))
    same = all(np.array_equal(split.train, folds[n].train) for n, split in enumerate(splits))
    return folds if same else None


def _of_best(method: str) -> Any:
    """A method of the best estimator, for a search whose estimator has it."""

    def exists(search: Any) -> bool:
        best = getattr(search, "best_estimator_", search.estimator)
        return bool(search.refit) and hasattr(best, method)

    def call(self: Any, X: Any, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self._best, method)(X, *arguments, **keywords)

    call.__name__, call.__doc__ = method, f"Call `{method}` of `best_estimator_`."
    return available_if(exists)(call)


class SearchCV(MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A grid search with the arguments and results of `GridSearchCV`, at about the cost of one fit.

    `alpha`, a polynomial's `basis__degree`, `n_neighbors` and `bandwidth` of foldfit's estimators
    share their work, also as a pipeline's last step. Anything else is refitted for each split.

    Parameters
    ----------
    estimator : estimator
    param_grid : dict of lists, or a list of such dicts
    cv : int, "loo", splitter or list of index pairs, default=10
        A number gives shuffled folds. "loo" scores the pooled predictions, so has no split results.
    scoring : str, callable, list or dict, default="neg_mean_squared_error"
    rule : {"best", "one_se"}, default="best"
        "one_se" takes the simplest point within one standard error of the best: a lower degree, a
        larger alpha, k or bandwidth, and otherwise the earlier point.
    n_jobs, refit, verbose, pre_dispatch, error_score, return_train_score
        As in `GridSearchCV`.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_
        Of the point that `rule` chose.
    cv_results_, scorer_, n_splits_, refit_time_, multimetric_
        As in `GridSearchCV`.

    References
    ----------
    Breiman, Friedman, Olshen and Stone (1984), Classification and Regression Trees, for "one_se".

    Examples
    --------
    >>> import numpy as np
    >>> from foldfit import LinearRegressor, Polynomial, SearchCV
    >>> X = np.linspace(-1, 1, 100)[:, None]
    >>> y = X[:, 0] ** 3 + np.random.default_rng(0).normal(0, 0.05, 100)
    >>> grid = {"basis__degree": range(1, 9)}
    >>> SearchCV(LinearRegressor(Polynomial()), grid, rule="one_se").fit(X, y).best_params_
    {'basis__degree': 3}
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        cv: Any = 10,
        scoring: Any = "neg_mean_squared_error",
        rule: str = "best",
        *,
        n_jobs: int | None = None,
        refit: Any = True,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        error_score: Any = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv
        self.scoring = scoring
        self.rule = rule
        self.n_jobs = n_jobs
        self.refit = refit
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.return_train_score = return_train_score

    def __sklearn_tags__(self) -> Any:
        tags = copy.deepcopy(get_tags(self.estimator))
        if tags.regressor_tags and self.scoring not in (None, "r2"):
            tags.regressor_tags.poor_score = True  # `score` follows `scoring`, so it is not R²
        return tags

    def _candidates(self) -> list[Settings]:
        try:
            candidates = list(ParameterGrid(self.param_grid))
        except (TypeError, ValueError) as error:
            raise InputError(f"param_grid is empty or malformed: {error}") from None
        if not any(candidates):
            raise InputError("param_grid is empty. Give settings to try, like {'alpha': [0.1, 1]}.")
        return candidates

    def _metrics(self) -> dict[str, Any]:
        if not isinstance(self.scoring, list | tuple | set | dict):
            return {SOLE: self.scoring}
        named = self.scoring if isinstance(self.scoring, dict) else {m: m for m in self.scoring}
        self._chooser(list(named))  # a wrong `refit` fails before the work
        return named

    def _chooser(self, names: list[str]) -> str | None:
        """The name in `cv_results_` of the metric that chooses."""
        if names == [SOLE]:
            return "score"
        if self.refit and not callable(self.refit) and self.refit not in names:
            raise InputError(f"With several scorers, refit must be False or one of {names}.")
        return self.refit if isinstance(self.refit, str) else None

    def _follow_paths(
        self, scoring: Scoring, candidates: list[Settings]
    ) -> dict[int, tuple[Floats, Floats, Path | None]]:
        """Scores, times and the path of each candidate that lies on one."""
        piped = isinstance(self.estimator, Pipeline)
        prefix = f"{self.estimator.steps[-1][0]}__" if piped else ""
        inner = self.estimator[-1] if piped else self.estimator
        along = {prefix + name: name for name in getattr(inner, "_path_settings", ())}
        groups: dict[Any, list[int]] = {}
        for number, settings in enumerate(candidates if along and scoring.allows_paths() else []):
            fixed = tuple(
                (name, id(value)) for name, value in settings.items() if name not in along
            )
            groups.setdefault(fixed, []).append(number)

        found: dict[int, tuple[Floats, Floats, Path | None]] = {}
        for members in groups.values():
            began, first = time.perf_counter(), candidates[members[0]]
            configured(self.estimator, first)  # a misspelt setting fails here
            base = configured(self.estimator, {k: v for k, v in first.items() if k not in along})
            last = base[-1] if piped else base
            # A subclass may predict differently, so only foldfit's own classes have paths.
            if not isinstance(last, Regressor) or not type(last).__module__.startswith("foldfit."):
                continue
            varied = [
                {along[k]: v for k, v in candidates[n].items() if k in along} for n in members
            ]
            try:
                transforms = piped and len(base) > 1
                scored = (
                    scoring.by_paths_after(base, varied)
                    if transforms
                    else scoring.by_paths(last, varied)
                )
            except ValueError:
                continue  # plain refits will tell which candidates are at fault
            times = np.zeros((2, 1))
            times[0] = (time.perf_counter() - began) / (max(len(scored), 1) * len(scoring.splits))
            for number, (scores, path) in scored.items():
                if not np.isnan(scores).any():  # or else a plain refit will tell what failed
                    found[members[number]] = scores, times, path
        return found

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Score every point of the grid, refit the chosen one to all rows, and return the search.

        Parameters
        ----------
        X, y
            As the estimator takes them.
        sample_weight : array-like of shape (n_samples,), optional
            Weighs both the fits and the scores.
        groups : array-like of shape (n_samples,), optional
            For a splitter such as `GroupKFold`.
        **fit_params
            Handed to the estimator's `fit`.
        """
        check_choice("rule", self.rule, ("best", "one_se"))
        candidates, metrics = self._candidates(), self._metrics()
        if y is None and get_tags(self.estimator).target_tags.required:
            raise InputError("SearchCV requires y to be passed, but the target y is None.")
        if get_config()["enable_metadata_routing"] and (sample_weight is not None or fit_params):
            raise InputError(
                "SearchCV hands weights and fit parameters straight to the estimator, and cannot "
                "route them. Turn off enable_metadata_routing, or use GridSearchCV."
            )
        X, y, groups = indexable(X, y, groups)
        if not is_classifier(self.estimator):
            _check_varies(y)
        splits = make_splits(self.cv, X, y, groups)
        scoring = Scoring(
            X,
            y,
            sample_weight,
            fit_params,
            splits,
            metrics,
            estimator=self.estimator,
            train_scores=self.return_train_score,
            error_score=self.error_score,
        )
        found = self._follow_paths(scoring, candidates)
        if rest := [number for number in range(len(candidates)) if number not in found]:
            parallel = {key: getattr(self, key) for key in ("n_jobs", "pre_dispatch", "verbose")}
            plain = [candidates[number] for number in rest]
            refitted = scoring.by_refits(self.estimator, plain, parallel, others=bool(found))
            found |= {n: (*outcome, None) for n, outcome in zip(rest, refitted, strict=True)}
        scores, times, paths = zip(*(found[n] for n in range(len(candidates))), strict=True)

        chooser, names = self._chooser(scoring.names), [name or "score" for name in scoring.names]
        self.cv_results_ = _tabulate(candidates, np.array(scores), times, names, scoring.pooled)
        self.n_splits_ = len(scoring.splits)
        self.multimetric_ = scoring.names != [SOLE]
        self.scorer_: Any = scoring.scorers.get(SOLE, scoring.scorers)
        if callable(self.refit):
            self.best_index_ = int(self.refit(self.cv_results_))
        elif chooser:
            self.best_index_ = self._choose(candidates, chooser, scoring)
            self.best_score_ = float(self.cv_results_[f"mean_test_{chooser}"][self.best_index_])
        else:
            return self
        self.best_params_ = candidates[self.best_index_]
        if self.refit:
            began, best = time.perf_counter(), configured(self.estimator, self.best_params_)
            if isinstance(best, Regressor) and paths[self.best_index_]:
                best._fit(X, y, sample_weight, paths[self.best_index_])
            else:
                best.fit(X, y, **fit_params, **weights_for(best, sample_weight))
            last = best[-1] if isinstance(best, Pipeline) else best
            if len(candidates) > 1 and hasattr(last, "_searched"):
                last._searched = True  # so that its summary prints no p-values
            self.best_estimator_, self.refit_time_ = best, time.perf_counter() - began
        return self

    def _choose(self, candidates: list[Settings], name: str, scoring: Scoring) -> int:
        means = self.cv_results_[f"mean_test_{name}"]
        if np.isnan(means).all():
            raise InputError(
                "No setting has a score. R² is undefined on single rows: use cv='loo', which pools."
            )
        best = int(np.nanargmax(means))
        if self.rule == "best":
            if message := edge_warning(candidates, means, best):
                warn(message)
            return best
        if scoring.pooled:
            error = self._pooled_standard_error(candidates[best], name, scoring)
        else:
            spread = self.cv_results_[f"std_test_{name}"][best]
            error = spread / np.sqrt(max(self.n_splits_ - 1, 1))
        return simplest_within(candidates, -means, error - means[best])

    def _pooled_standard_error(self, settings: Settings, name: str, scoring: Scoring) -> float:
        """From how the same candidate's score varies over ten folds."""
        folds = min(10, scoring.count // 2)
        if folds < 2:
            return 0.0
        grid = {key: [value] for key, value in settings.items()}
        search = SearchCV(self.estimator, grid, folds, self.scoring, refit=False)
        search.fit(scoring.X, scoring.y, scoring.weights, **scoring.fit_params)
        spread = search.cv_results_[f"std_test_{name}"][0]
        return float(np.nan_to_num(spread) / np.sqrt(folds - 1))

    @property
    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    predict = _of_best("predict")
    predict_interval = _of_best("predict_interval")
    predict_proba = _of_best("predict_proba")
    decision_function = _of_best("decision_function")
    transform = _of_best("transform")

    def score(self, X: Any, y: Any = None, **params: Any) -> float:
        """The best estimator's score under `scoring`, as in `GridSearchCV`."""
        best = self._best
        if isinstance(self.scorer_, dict):
            return float(self.scorer_[self.refit](best, X, y, **params))
        score = self.scorer_(best, X, y, **params)
        return float(score[self.refit] if self.multimetric_ else score)

    @property
    def n_features_in_(self) -> int:
        return int(self._best.n_features_in_)

    @property
    def classes_(self) -> Any:
        return self._best.classes_

    @property
    def feature_names_in_(self) -> Any:
        return self._best.feature_names_in_


def _check_varies(y: Any) -> None:
    values = np.asarray(y)
    if (
        values.dtype.kind in "fiu"
        and values.ndim
        and len(values) > 1
        and (values == values[0]).all()
    ):
        raise InputError("The target y is constant, so every setting would score the same.")


def _tabulate(
    candidates: list[Settings], scores: Floats, times: Any, metrics: list[str], pooled: bool
) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for row, step in enumerate(("fit", "score")):
        results[f"mean_{step}_time"] = np.array(
            [spent[row].sum() / len(spent[row]) for spent in times]
        )
        results[f"std_{step}_time"] = np.array(
            [t[row].std() if len(t[row]) > 1 else 0.0 for t in times]
        )
    for name in sorted({name for settings in candidates for name in settings}):
        given = {n: settings[name] for n, settings in enumerate(candidates) if name in settings}
        numbers = all(isinstance(value, Real) for value in given.values())
        kind = np.array([*given.values()]).dtype if numbers else object
        column = np.ma.array(np.empty(len(candidates), kind), mask=True)
        for number, value in given.items():
            column[number] = value
        results[f"param_{name}"] = column
    results["params"] = candidates
    for name, by_part in zip(metrics, scores.transpose(1, 2, 0, 3), strict=True):
        for part, values in zip(("test", "train"), by_part, strict=False):
            for number in range(0 if pooled else values.shape[1]):
                results[f"split{number}_{part}_{name}"] = values[:, number]
            means = results[f"mean_{part}_{name}"] = values.mean(axis=1)
            results[f"std_{part}_{name}"] = values.std(axis=1) + (np.nan if pooled else 0)
            if part == "test":
                losses = np.where(np.isnan(means), np.inf, -means)
                ranks = np.searchsorted(np.sort(losses), losses) + 1
                results[f"rank_test_{name}"] = ranks.astype(np.int32)
    return results
