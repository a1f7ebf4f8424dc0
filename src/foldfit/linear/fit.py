"""A fitted linear model with what is known of its uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from foldfit.blocks.doubled import Doubled, exact_product
from foldfit.blocks.rows import Floats, Mask, Matrix
from foldfit.blocks.threads import spans
from foldfit.errors import InputError
from foldfit.linear.formula import Formula
from foldfit.linear.spectrum import Equations, Spectrum
from foldfit.linear.summary import block_rows
from foldfit.losses import SQUARED, Deviance, Loss


@dataclass(frozen=True)
class LinearFit:
    """Estimates run over the constant and then the readable terms, by target.

    The classical formulas hold for independent errors of variance sd^2 / weight and no penalty.
    A large sparse fit has no `equations`, and so no standard errors.
    """

    formula: Formula
    alpha: float
    squared_residuals: Floats
    posed: Equations | Callable[[], Equations] | None = None  # or how to, should anyone ask
    decomposition: Spectrum | None = None  # if solving made one
    low_parts: Floats | None = None  # of the level and the coefficients, after refinement
    loss_history: list[float] = field(default_factory=list)
    steps: int = 1
    loss: Loss = SQUARED  # with its threshold, if it has one, as finally scaled
    l1_ratio: float = 0.0
    converged: bool = True

    @cached_property
    def equations(self) -> Equations | None:
        return self.posed() if callable(self.posed) else self.posed

    @cached_property
    def spectrum(self) -> Spectrum | None:
        if self.decomposition or self.equations is None:
            return self.decomposition
        return self.equations.spectrum(np.array([self.alpha]))

    @cached_property
    def estimates(self) -> Floats:
        formula = self.formula
        high = np.vstack([formula.level, formula.coefficients])
        low = np.zeros_like(high) if self.low_parts is None else self.low_parts.copy()
        product, error = exact_product(formula.origin[:, None], high[1:])
        constant = Doubled(high[0], low[0] - error.sum(axis=0) - formula.origin @ low[1:])
        constant -= Doubled.sum_of_rows(product)
        high[0], low[0] = constant.high, constant.low
        return formula.terms.readable(Doubled(high, low))

    @cached_property
    def redundant(self) -> Mask:
        """Terms whose coefficients the data cannot tell from those of others."""
        if self.spectrum is None or self.spectrum.redundant is None:
            return np.zeros(self.formula.terms.count, bool)
        return self.spectrum.redundant

    @cached_property
    def rank(self) -> int:
        """Of the terms, centred if there is an intercept."""
        if self.equations is None or self.spectrum is None:
            return self.formula.terms.count
        if not self.alpha or self.equations.summary.factored or not len(self.spectrum.values):
            return len(self.spectrum.values)
        kept = np.flatnonzero(self.equations.varying)
        scale = self.equations.scale[kept] * np.sqrt(self.equations.summary.weight)
        unit = self.equations.products[np.ix_(kept, kept)] / np.outer(scale, scale)
        return int(lapack.dpstrf(unit, tol=1e-13)[2])

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Rows less parameters, where a penalised parameter counts as a fraction."""
        if self.equations is None or self.spectrum is None:
            return float("nan")
        root = self.spectrum.root(self.alpha) * self.equations.penalty[:, None]
        used = root.shape[1] - (self.alpha * np.square(root).sum() if self.alpha else 0)
        return float(self.equations.summary.rows - self.equations.intercept - used)

    @cached_property
    def residual_sd(self) -> Floats:
        freedom = self.degrees_of_freedom
        return np.sqrt(self.squared_residuals / (freedom if freedom > 1e-9 else np.nan))

    @cached_property
    def r_squared(self) -> Floats:
        """About the mean, or about zero if there is no intercept."""
        if self.equations is None:
            return np.full_like(self.squared_residuals, np.nan)
        summary = self.equations.summary
        about_zero = summary.weight * summary.mean**2 * (not self.equations.intercept)
        total = (summary.squares + about_zero)[summary.terms :]
        return np.asarray(1 - self.squared_residuals / np.where(total > 0, total, np.nan))

    @cached_property
    def standard_errors(self) -> Floats:
        """NaN under a penalty or short of the optimum, and for what the data do not determine."""
        equations, terms = self.equations, self.formula.terms
        if self.alpha or not self.converged or equations is None or self.spectrum is None:
            return np.full((terms.count + 1, len(self.formula.level)), np.nan)
        root = np.pad(self.spectrum.root(0.0), ((1, 0), (1, 0)))
        if equations.intercept:
            root[0] = -equations.summary.mean[: terms.count] @ root[1:]
            root[0, 0] = equations.summary.weight**-0.5
        spread = np.linalg.norm(terms.readable_quickly(root), axis=1)
        spread[1:][self.redundant | ~equations.varying] = np.nan
        return np.outer(spread, self.residual_sd)

    @property
    def _test_freedom(self) -> float:
        return self.degrees_of_freedom

    def critical_value(self, level: float) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self._test_freedom, (1 + level) / 2))

    def p_values(self) -> tuple[Floats, Floats]:
        """Each estimate's t statistic, and its two-sided p value."""
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = self.estimates / self.standard_errors
        return statistic, 2 * stdtr(self._test_freedom, -np.abs(statistic))

    def half_widths(self, x: Matrix, level: float, *, new_row: bool) -> Floats:
        """Of the interval for the mean at each row, or for a new row of weight 1 there."""
        if self.equations is None or self.spectrum is None:
            raise InputError("This sparse fit was solved iteratively, and so has no intervals.")
        if not self.degrees_of_freedom > 1e-9:
            raise InputError("An interval needs more rows than the model has parameters.")
        root = self.spectrum.root(self.alpha)
        variance = np.concatenate(
            [
                np.square(leverage_coordinates(self.equations, x[span], root)).sum(axis=1)
                for span in spans(x.shape[0], block_rows(len(root)))
            ]
        )
        variance += new_row + self.equations.intercept / self.equations.summary.weight
        return np.outer(np.sqrt(variance), self.critical_value(level) * self.residual_sd)


@dataclass(frozen=True)
class LossFit(LinearFit):
    """A fit of another loss, or with an absolute penalty. `formula` gives the linear predictor.

    Only a deviance with no penalty has `squared_residuals`, which are Pearson's, and so standard
    errors. Its `equations` are those of Fisher's scoring at the optimum, and its tests normal ones.
    """

    @cached_property
    def residual_sd(self) -> Floats:
        """The root of the dispersion, which is 1 for Poisson's counts."""
        if isinstance(self.loss, Deviance) and self.loss.power == 1:
            return np.where(np.isnan(self.squared_residuals), np.nan, 1.0)
        freedom = self.degrees_of_freedom
        return np.sqrt(self.squared_residuals / (freedom if freedom > 0 else np.nan))

    @property
    def _test_freedom(self) -> float:
        return np.inf

    def half_widths(self, x: Matrix, level: float, *, new_row: bool) -> Floats:
        """On the scale of the linear predictor."""
        if new_row:
            raise InputError(
                "A prediction interval needs loss='squared' and l1_ratio=0. Fit a quantile for "
                "each bound instead, as with loss='quantile:0.05' and loss='quantile:0.95'."
            )
        if np.isnan(self.squared_residuals).any():
            raise InputError(
                "A confidence interval needs least squares, ridge, or a poisson, gamma or tweedie "
                "loss with alpha=0. For this fit, refit on bootstrap samples of the rows."
            )
        return super().half_widths(x, level, new_row=False)


def leverage_coordinates(equations: Equations, x: Matrix, directions: Floats) -> Floats:
    """Rows' terms, centred if there is an intercept, along `directions`."""
    summary, terms = equations.summary, equations.terms.expand(x)
    if not equations.intercept:
        return np.asarray(terms @ directions)
    along = (terms - summary.origin[: summary.terms]) @ directions
    along -= summary.offset[: summary.terms] @ directions
    return np.asarray(along)
