"""Cholesky factors, made while other threads run.

SciPy's Python wrappers hold the GIL, so this calls the same LAPACK through its Cython addresses.
LAPACK reads our rows as columns, and so calls our upper triangle the lower one.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import lapack

from foldfit.blocks.rows import Floats


@cache
def _routine(name: str, arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _integer(value: int) -> Any:
    return ctypes.pointer(ctypes.c_int64(value))  # its first half is the same value in 32 bits


def upper_factor(matrix: Floats, ridge: Floats | float = 0.0) -> Floats | None:
    """U with U'U = matrix + diag(ridge), or None if that is not positive definite."""
    upper, count = np.array(matrix, np.float64, order="C"), len(matrix)
    upper.reshape(-1)[:: count + 1] += ridge
    if count:
        size, rest, failed = _integer(count), _integer(count - 1), _integer(0)
        start, zero = upper.ctypes.data, ctypes.pointer(ctypes.c_double())
        _routine("dpotrf", 5)(b"L", size, start, size, failed)
        _routine("dlaset", 7)(b"U", rest, rest, zero, zero, start + upper.strides[0], size)
    return None if count and failed[0] else upper


def inverse_root(matrix: Floats, ridge: Floats | float = 0.0) -> Floats | None:
    """R with R R' the inverse of matrix + diag(ridge): the inverse of the upper factor."""
    root = upper_factor(matrix, ridge)
    if root is not None and len(root):
        size = _integer(len(root))
        _routine("dtrtri", 6)(b"L", b"N", size, root.ctypes.data, size, _integer(0))
    return root


def solve_positive(matrix: Floats, ridge: Floats | float, right: Floats) -> Floats:
    """(matrix + diag(ridge))^-1 right. A ridge too faint to solve with is raised until it does."""
    while (upper := upper_factor(matrix, ridge)) is None:
        ridge = np.maximum(100 * ridge, 1e-15 * np.abs(matrix.diagonal()) + 1e-300)
        if not np.isfinite(ridge).all():
            return np.full_like(right, np.nan)
    return np.asarray(lapack.dpotrs(upper.T, right, lower=True)[0]) if len(upper) else right
