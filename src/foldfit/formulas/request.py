"""What was asked of a formula, checked before any row is read."""

from dataclasses import dataclass, replace
from typing import Any

from foldfit.auto.options import Options, as_flag
from foldfit.errors import InputError, check_amount
from foldfit.formulas.syntax import parse
from foldfit.tables.table import fold_name

_INSTEAD = {
    "text": "a column's words are not terms. Fit with --target, or add a column for each word",
    "hold": "leave the column out of the formula",
    "degree": "write poly(x, 2) or I(x^2)",
    "knots": "write bs(x, df=6) or bs(x, knots=[...])",
    "target_transform": "write it in the formula, as in log(y) ~ x",
    "penalty": "give --alpha, and write scale(x) to standardise a column",
}
_PENALTIES = ("alpha", "l1_ratio")


@dataclass(frozen=True)
class Request:
    formula: str
    errors: str  # "classical", "robust" or "cluster"
    cluster: str | None
    alpha: float
    l1_ratio: float
    options: Options

    @staticmethod
    def of(target: Any, given: dict[str, Any]) -> "Request":
        given = dict(given)
        text, asked = given.pop("formula"), given.pop("se", None)
        if isinstance(text, str) and text.lstrip().startswith("~") and target is not None:
            text = f"`{target}` {text}"
        formula = parse(text)
        if target is not None and fold_name(str(target)) != fold_name(formula.target_column):
            raise InputError(
                f"The formula predicts {formula.target_column!r}, but the target is {target!r}. A "
                "formula needs no target."
            )
        alpha, share = (
            check_amount(as_flag(n), given.pop(n, None) or 0, zero=True) for n in _PENALTIES
        )
        if share > 1 or (share and not alpha):
            raise InputError("With a formula, --l1-ratio lies between 0 and 1, and needs --alpha.")
        options = Options.of(formula.target_column, given)
        _check_unused(options)
        loss = options.loss
        if options.exposure and not loss.log_link:
            raise InputError(
                "With a formula, --exposure needs the poisson, gamma or tweedie loss. For least "
                "squares of a rate, write I(y / exposure) ~ x."
            )
        has_errors = (loss.is_quadratic or loss.log_link) and not alpha
        what = "a penalty" if alpha else f"the {loss.name} loss"
        if not has_errors and (asked is not None or formula.absorbed):
            raise InputError(
                f"{'--se' if asked else 'Fixed effects after |'} cannot go with {what}, only with "
                "least squares or the poisson, gamma or tweedie loss, and no --alpha."
            )
        kind, cluster = _errors(asked, options.group)
        names = frozenset([formula.target_column, *formula.columns])
        options = replace(options, reading=replace(options.reading, names=names))
        return Request(
            " ".join(text.split("\n")), kind, cluster if has_errors else None, alpha, share, options
        )


def _check_unused(options: Options) -> None:
    named = {"text": options.text, "hold": options.hold}
    unused = [*options.settings, *filter(named.get, named)]
    if unused or options.models not in ((), ("linear",)):
        name = unused[0] if unused else "models"
        instead = _INSTEAD.get(name, "a formula is fitted as it is written, with no search")
        raise InputError(f"{as_flag(name)} does not go with --formula: {instead}.")


def _errors(asked: Any, group: str | None) -> tuple[str, str | None]:
    kind, colon, column = map(str.strip, str("cluster" if asked is None else asked).partition(":"))
    if kind.lower() == "cluster" and (column or group):
        return "cluster", column or group
    if asked is None or (kind.lower() in ("classical", "robust") and not colon):
        return "classical" if asked is None else kind.lower(), None
    raise InputError(f"--se must be classical, robust or cluster:COL, not {asked!r}.")
