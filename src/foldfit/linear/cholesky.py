"""Large positive definite systems."""

import numpy as np
from scipy.linalg import lapack

from foldfit.blocks.rows import Floats


def solve_positive(matrix: Floats, right: Floats) -> Floats:
    """NumPy's factorisation, unlike SciPy's, lets other threads run meanwhile."""
    return np.asarray(lapack.dpotrs(np.linalg.cholesky(matrix).T, right)[0])
