"""Conjugate gradients: descent with an exact line search and the best possible momentum."""

from collections.abc import Callable, Iterator

import numpy as np

from foldfit.blocks.rows import Floats

Operator = Callable[[Floats], Floats]


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(a[:, 0] @ b if a.shape[1] == 1 else np.einsum("ij,ij->j", a, b))


def conjugate_steps(
    apply: Operator, right: Floats, preconditioner: Floats | Operator
) -> Iterator[tuple[Floats, Floats]]:
    """Approach the solution of `apply(c) = right` from zero, for each column of `right`.

    Yields each new solution with the size of its gradient, relative to that of the first. The
    `preconditioner` is a rough inverse of `apply`, or a diagonal to divide by, which makes the
    steps indifferent to the unknowns' units.
    """

    def scale(gradient: Floats) -> Floats:
        if callable(preconditioner):
            return preconditioner(gradient)
        return gradient / preconditioner[:, None]

    solution, gradient = np.zeros_like(right), right.copy()
    direction = scale(gradient)
    size = _dots(gradient, direction)
    first, least = np.where(size > 0, size, 1.0), 1e-30 * size
    while True:
        bent = apply(direction)
        curvature = _dots(direction, bent)
        moving = (curvature > 0) & (size > least)
        length = size / np.where(moving, curvature, np.inf)
        solution = solution + length * direction
        gradient -= length * bent
        scaled = scale(gradient)
        previous, size = size, _dots(gradient, scaled)
        direction = scaled + direction * (size / np.where(moving, previous, np.inf))
        yield solution, np.sqrt(np.abs(size) / first)
