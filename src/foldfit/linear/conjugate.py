"""Conjugate gradients: descent with an exact line search and the best possible momentum."""

from collections.abc import Callable, Iterator

import numpy as np

from foldfit.blocks.rows import Floats


def conjugate_steps(
    apply: Callable[[Floats], Floats], right: Floats, diagonal: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Approach the solution of `apply(c) = right` from zero, for each column of `right`.

    Yields each new solution with the size of its gradient, relative to that of the first.
    Dividing by `diagonal` makes the steps indifferent to the unknowns' units.
    """
    solution, gradient = np.zeros_like(right), right.copy()
    direction = gradient / diagonal[:, None]
    first = size = (gradient * direction).sum(axis=0)
    while True:
        bent = apply(direction)
        curvature = (direction * bent).sum(axis=0)
        moving = (curvature > 0) & (size > 1e-30 * first)
        length = np.divide(size, curvature, out=np.zeros_like(size), where=moving)
        solution = solution + length * direction
        gradient -= length * bent
        scaled = gradient / diagonal[:, None]
        previous, size = size, (gradient * scaled).sum(axis=0)
        direction = scaled + direction * np.divide(
            size, previous, out=np.zeros_like(size), where=moving
        )
        yield solution, np.sqrt(size / np.where(first > 0, first, 1.0))
