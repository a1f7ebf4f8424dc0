"""Shrunken effects for the words of text columns, as random effects of a sparse mixed model.

With S the rows' words, levels and numbers, and W their weights, the effects b solve
(S'WS + diag(penalties)) b = S'Wy, by conjugate gradients. Only the words' effects are kept. The
rest is there so that "Porsche" in a title does not take what belongs to the brand or the year.

Each column has its own penalty: the noise's variance over its effects'. Those are estimated by
Monte Carlo REML. Targets are simulated under the present penalties and solved for beside y, and a
penalty moves until the real effects are as large as the simulated ones. A step costs one pass
over the words.
"""

from itertools import islice
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Rows, totals
from foldfit.encoding.schema import Slots, WordSlots
from foldfit.encoding.words import FEW_LEVELS
from foldfit.graph.nodes import INPUT, WordSum
from foldfit.linear.conjugate import conjugate_steps
from foldfit.linear.formula import Formula

_MOST_NUMBERS, _MOST_KNOTS, _ROWS_FOR_A_KNOT = 40, 8, 100
# The first penalties, in rows. Where nothing tells a cell from its words, the words get more.
_OF_WORDS, _OF_LEVELS, _OF_NUMBERS = 3.0, 10.0, 0.3
_SIMULATIONS, _ROUNDS = 2, (5, 1, 1)  # of learning the penalties, in the first few fits
_STEPS, _LAST_STEPS, _SOLVED = 12, 40, 1e-3  # each solve goes on from the last, so needs few
_SIGN_CHANGES, _JUDGED_ROWS = 60, 20_000
_CLEAR, _CLEAR_AMONG_FEW, _FEW_CELLS = 3.0, 2.0, 60  # deviations, of which few cells cannot show 3
_USUAL_SHARE = 0.98  # of the errors: a wild one would hide the rest


def _sparse(codes: Indices, count: int, values: Floats | None = None) -> Any:
    """Rows x `count`, with 1 or a value at each of a row's codes that is not -1."""
    from scipy.sparse import csr_array

    known = codes >= 0
    ends = np.append(0, known.sum(axis=1).cumsum()).astype(np.int32)
    entries = np.ones(ends[-1]) if values is None else values[known]
    return csr_array((entries, codes[known].astype(np.int32), ends), (len(codes), count))


def _words(x: Floats, text: WordSlots) -> Any:
    return _sparse(x[:, text.start : text.stop].astype(np.intp), text.words)


def _broken_line(values: Floats) -> Any:
    """A number's shares of the two quantiles around it. A last column is for missing ones."""
    missing = np.isnan(values)
    count = int(np.clip(len(values) // _ROWS_FOR_A_KNOT, 3, _MOST_KNOTS))
    present = np.zeros(1) if missing.all() else values[~missing]
    knots = np.unique(np.quantile(present, np.linspace(0, 1, count)))
    places = np.where(missing, count, np.interp(values, knots, np.arange(len(knots))))
    below, share = places.astype(np.intp), places % 1
    codes = np.column_stack([below, np.where(share > 0, below + 1, -1)])
    return _sparse(codes, count + 1, np.column_stack([1 - share, share]))


def _telling_numbers(rows: Rows, count: int) -> Indices:
    if count <= _MOST_NUMBERS:
        return np.arange(count)
    x = np.nan_to_num(rows.x[:_JUDGED_ROWS, :count])
    y = rows.y[: len(x), 0] - rows.y[: len(x), 0].mean()
    return np.argsort(-np.abs(y @ x) / (x.std(axis=0) + 1e-300))[:_MOST_NUMBERS]


def words_stand_out(rows: Rows, text: WordSlots, formula: Formula) -> bool:
    """Whether different cells that share a word err alike, more than they do with random signs.

    The errors are those that `formula` would make if it had never seen these cells.
    """
    rows = rows.take(slice(_JUDGED_ROWS))
    x, weights, cells = rows.x.copy(), rows.all_weights, np.arange(len(rows))
    firsts = cells
    if text.level >= 0:
        _, firsts, cells = np.unique(x[:, text.level], return_index=True, return_inverse=True)
        x[:, text.level] = -1
    if len(firsts) <= FEW_LEVELS:  # too few to tell, and split only because that was asked for
        return text.words > 0
    errors = (rows.y - formula.predict(x))[:, 0]
    errors = totals(cells, weights * errors) / (totals(cells, weights) + weights.mean())
    errors -= errors.mean()
    reach = np.quantile(np.abs(errors), _USUAL_SHARE)
    errors = np.clip(errors, -reach, reach)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(errors), 1 + _SIGN_CHANGES))
    signs[:, 0], words = 1.0, _words(x[firsts], text)
    sums = words.T @ (signs * (errors - errors.mean())[:, None])
    real, *chance = 1 / (words.sum(axis=0) + 1) @ sums**2
    clear = _CLEAR if len(firsts) > _FEW_CELLS else _CLEAR_AMONG_FEW
    return bool(real > np.mean(chance) * (1 + 1e-9) + clear * np.std(chance))


class MixedModel:
    """For one set of rows. A fit to other targets or weights goes on from the last."""

    def __init__(self, rows: Rows, slots: Slots, texts: list[WordSlots]) -> None:
        from scipy.sparse import hstack

        x, coded = rows.x, slots.coded("dense", "identifier", "recurring")
        blocks = [_words(x, text) for text in texts]
        blocks += [_sparse(x[:, [slot]].astype(np.intp), count) for slot, count in coded]
        blocks += [_broken_line(x[:, slot]) for slot in _telling_numbers(rows, len(slots.numbers))]
        blocks.append(_sparse(np.zeros((len(x), 1), np.intp), 1))
        self.texts, self.design = texts, hstack(blocks, format="csr")
        self.columns = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        self.penalties = np.full(len(blocks), _OF_NUMBERS)
        self.penalties[: len(texts) + len(coded)] = _OF_LEVELS
        self.penalties[: len(texts)] = _OF_WORDS
        self.effects = np.zeros((len(self.columns), 1 + _SIMULATIONS))
        self._squares, self._rounds = self.design.power(2).T, iter(_ROUNDS)
        random = np.random.default_rng(0)
        self._noises = random.standard_normal((len(x), _SIMULATIONS))
        self._draws = random.standard_normal((len(self.columns), _SIMULATIONS))

    def _solve(self, y: Floats, weights: Floats, masses: Floats, steps: int) -> None:
        """Improve the effects for each column of `y`."""
        design, turned, effects = self.design, self.design.T, self.effects[:, : y.shape[1]]
        penalties, weights = self.penalties[self.columns, None], weights[:, None]
        left = turned @ (weights * (y - design @ effects)) - penalties * effects
        path = conjugate_steps(
            lambda b: turned @ (weights * (design @ b)) + penalties * b,
            left,
            masses + penalties[:, 0],
        )
        for change, sizes in islice(path, steps):  # noqa: B007
            if sizes.max() < _SOLVED:
                break
        effects += change

    def _learn_penalties(self, y: Floats, weights: Floats, masses: Floats) -> None:
        drawn = self.design @ (self._draws / np.sqrt(self.penalties[self.columns, None]))
        targets = np.hstack([y, drawn + self._noises / np.sqrt(weights[:, None])])
        self._solve(targets, weights, masses, _STEPS)
        left = weights @ (targets - self.design @ self.effects) ** 2
        noise = left[0] / left[1:].mean() + 1e-300
        real, *simulated = (self.penalties * totals(self.columns, b**2) for b in self.effects.T)
        # Both count degrees of freedom. One more on each side steadies a column that has few.
        self.penalties *= (np.mean(simulated, axis=0) + 1) / (real / noise + 1)
        self.penalties = np.clip(self.penalties, 1e-3, 1e6)

    def fit(self, rows: Rows) -> list[WordSum]:
        weights = rows.all_weights / rows.all_weights.mean()
        y, masses = rows.y - weights @ rows.y / len(rows), self._squares @ weights
        rounds = next(self._rounds, 0)
        for _ in range(rounds):
            self._learn_penalties(y, weights, masses)
        self._solve(y, weights, masses, _LAST_STEPS if rounds else _STEPS)
        return [
            WordSum([INPUT], text.start, text.stop, self.effects[self.columns == number, 0])
            for number, text in enumerate(self.texts)
        ]


class Words:
    """Of one set of rows. The first fit decides which columns have words that tell anything."""

    def __init__(self, slots: Slots) -> None:
        self.slots, self.decided = slots, False
        self.model: MixedModel | None = None

    def decide(self, rows: Rows, formula: Formula) -> None:
        if not self.decided:
            texts = [text for text in self.slots.texts if words_stand_out(rows, text, formula)]
            self.model = MixedModel(rows, self.slots, texts) if texts else None
        self.decided = True
