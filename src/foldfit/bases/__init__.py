"""Bases: the terms that least squares combines, made a block of rows at a time."""

from foldfit.bases.basis import Basis, PlainTerms, Terms
from foldfit.bases.fourier import Fourier
from foldfit.bases.function import as_basis
from foldfit.bases.polynomial import Polynomial
from foldfit.bases.radial import RadialBasis
from foldfit.bases.spline import Spline

__all__ = [
    "Basis",
    "Fourier",
    "PlainTerms",
    "Polynomial",
    "RadialBasis",
    "Spline",
    "Terms",
    "as_basis",
]
