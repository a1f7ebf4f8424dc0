"""What was asked of a formula, checked before any row is read."""

import re
from dataclasses import dataclass, replace
from typing import Any

from foldfit.auto.options import Options, as_flag
from foldfit.errors import InputError, check_amount
from foldfit.formulas.syntax import parse
from foldfit.tables.table import Header, fold_name

_INSTEAD = {
    "text": "a column's words are not terms. Fit with --target, or add a column for each word",
    "hold": "leave the column out of the formula",
    "degree": "write poly(x, 2) or I(x^2)",
    "knots": "write bs(x, df=6) or bs(x, knots=[...])",
    "target_transform": "write it in the formula, as in log(y) ~ x",
    "penalty": "give --alpha, and write scale(x) to standardise a column",
}
_PENALTIES = ("alpha", "l1_ratio")
_ROBUST = {f"hc{number}": number for number in range(4)}


@dataclass(frozen=True)
class Covariance:
    """The kind of standard errors."""

    kind: str | None  # "classical", "robust" or "cluster"; None if the fit has none
    hc: int = 0  # of robust errors: which of MacKinnon and White's HC0 to HC3
    by: str = ""  # the columns of clusters, as they were typed

    @staticmethod
    def of(asked: Any, group: str | None, *, absorbed: bool) -> "Covariance":
        if asked is None:
            return Covariance("cluster", by=group) if group else Covariance("classical")
        kind, colon, by = map(str.strip, str(asked).partition(":"))
        kind = kind.lower()
        if kind == "cluster" and (by := by or group or ""):
            return Covariance(kind, by=by)
        if colon or kind not in ("classical", "robust", *_ROBUST):
            raise InputError(
                f"--se must be classical, robust or cluster:COL, not {asked!r}. It may also be one "
                "of hc0 to hc3, or cluster:COL,COL."
            )
        if kind == "classical":
            return Covariance(kind)
        hc = _ROBUST.get(kind, 1 if absorbed else 3)
        if absorbed and hc > 1:
            raise InputError(
                f"--se {asked} cannot go with fixed effects after |. Give hc1, or write them as "
                "terms, as in C(firm)."
            )
        return Covariance("robust", hc)

    def columns(self, header: Header) -> list[str]:
        """Those of the clusters. A name may itself hold a comma or a plus."""
        names = [self.by] if header.match(self.by) else re.split("[,+]", self.by)
        found = list(dict.fromkeys(header.find(n.strip(), "--se") for n in names if self.by))
        if len(found) > 2:
            raise InputError(f"Errors are clustered by one column or two, not by {self.by!r}.")
        return found


@dataclass(frozen=True)
class Request:
    formula: str
    errors: Covariance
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
        errors = Covariance.of(asked, options.group, absorbed=bool(formula.absorbed))
        errors = errors if has_errors else Covariance(None)
        names = frozenset([formula.target_column, *formula.columns])
        options = replace(options, reading=replace(options.reading, names=names))
        return Request(" ".join(text.split("\n")), errors, alpha, share, options)


def _check_unused(options: Options) -> None:
    named = {"text": options.text, "hold": options.hold}
    unused = [*options.settings, *filter(named.get, named)]
    if unused or options.models not in ((), ("linear",)):
        name = unused[0] if unused else "models"
        instead = _INSTEAD.get(name, "a formula is fitted as it is written, with no search")
        raise InputError(f"{as_flag(name)} does not go with --formula: {instead}.")
