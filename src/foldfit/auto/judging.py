"""What candidates are judged by, so that a few rows never decide among them."""

from dataclasses import dataclass, replace

import numpy as np

from foldfit.auto import policy
from foldfit.blocks.rows import Floats, Indices
from foldfit.encoding.dataset import Dataset
from foldfit.families.effects import pilot_predictor
from foldfit.families.filling import Filling, FormulaTerms
from foldfit.families.groundwork import MEAN_POWER, Base
from foldfit.families.smooth import AdditiveTerms
from foldfit.families.steps import smooth_stand_in
from foldfit.graph.building import added
from foldfit.losses import Deviance, Huber, Loss
from foldfit.selection.validation import CrossValidation

_MOST_SLIPS, _MOST_ROWS, _MOST_TERMS = 3, 2000, 60
_THRESHOLD_ROWS = 20_000
_SLIP_SHARE, _SLIP_CHANCE = 2 / 3, 1e-4  # of the squared error; of so far a row among all


@dataclass(frozen=True)
class Tempered(Deviance):
    """A deviance of the target plus `shift`, so that a prediction of `floor` has a finite one.

    Like squared error it is least at the mean, but an error counts for less among larger values.
    """

    floor: float = 0.0
    shift: float = 0.0

    def value(self, y: Floats, predictions: Floats) -> Floats:
        return super().value(y + self.shift, np.maximum(predictions, self.floor) + self.shift)

    def link(self, predictions: Floats) -> Floats:
        return np.log(np.maximum(predictions, self.floor) + self.shift)

    def reweighted(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        return super().reweighted(y + self.shift, linear)


def has_heavy_tail(y: Floats, weights: Floats) -> bool:
    squares = np.sort(weights * (y - np.average(y, weights=weights)) ** 2)
    few = squares[-max(int(policy.FEW_ROWS_SHARE * len(y)), 1) :]
    return bool(few.sum() > (policy.HEAVY_SHARE + 5 / len(y)) * squares.sum())


def slips(data: Dataset) -> Indices:
    """In a small table, up to a few rows that lie far off a line or a parabola that suits the rest.

    Leaving out a row of residual r and leverage h lowers the squared error by r^2 / (1 - h).
    """
    from scipy.special import stdtr

    terms = FormulaTerms.plain(filling := Filling.learn(data))
    if len(data) > _MOST_ROWS or terms.count > _MOST_TERMS:
        return np.empty(0, np.intp)
    x, roots = data.rows.x, np.sqrt(data.rows.all_weights)
    numbers = (filling.numbers(x) - filling.means) / filling.spreads
    squares = [numbers**2] * (numbers.shape[1] <= 3)
    levels = [part.evaluate(x) for part in terms.parts[:-1]]
    design = np.column_stack([np.ones(len(x)), numbers, *squares, *levels]) * roots[:, None]
    y, left, removed, count = (data.y - data.y.mean()) * roots, np.arange(len(x)), list[int](), 0
    while len(removed) < _MOST_SLIPS and (freedom := len(left) - design.shape[1] - 1) >= 4:
        basis, sizes, _ = np.linalg.svd(design[left], full_matrices=False)
        basis = basis[:, sizes > 1e-9 * sizes[0]]
        residuals = y[left] - basis @ (y[left] @ basis)
        gains = residuals**2 / np.maximum(1 - np.square(basis).sum(axis=1), 1e-6)
        total, gain = residuals @ residuals + 1e-20 * (y @ y), gains.max()
        chance = (
            2 * len(left) * stdtr(freedom, -np.sqrt(freedom * gain / max(total - gain, 1e-300)))
        )
        removed.append(left[gains.argmax()])
        count = len(removed) if gain > _SLIP_SHARE * total and chance < _SLIP_CHANCE else count
        left = np.delete(left, gains.argmax())
    return np.array(removed[:count], np.intp)


def with_threshold(loss: Loss, data: Dataset, *, curved: bool) -> Loss:
    """Huber's, from a robust line's or additive fit's residuals: the same for every candidate."""
    if not isinstance(loss, Huber):
        return loss
    sample = data.take(slice(_THRESHOLD_ROWS))
    if curved:
        base = Base.fit(sample, AdditiveTerms.learn(sample), None, smooth_stand_in(loss))
        pilot = added(base.effects.node, base.node)
    else:
        pilot = pilot_predictor(sample, loss)
    return loss.scaled_to(sample.y - pilot.predict(sample.rows.x), sample.rows.all_weights)


def judge_for(data: Dataset, validation: CrossValidation) -> CrossValidation:
    """The validation itself, unless it is by squared error and a few rows would carry that."""
    if not validation.loss.is_quadratic:
        return validation
    weights = data.rows.all_weights.copy()
    weights[slipped := slips(data)] *= 1e-12
    judge = replace(validation, rows=replace(data.rows, weights=weights))
    if not has_heavy_tail(data.y, weights):
        return judge if len(slipped) else validation
    floor = min(float(data.y.min()), 0.0)
    shift = policy.TEMPERING * (float(np.average(data.y, weights=weights)) - floor) - floor
    return judge.under(Tempered("tempered", MEAN_POWER, floor, shift))
