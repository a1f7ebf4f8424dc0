"""How inner loops are compiled.

Kernels compile on first use, release the GIL and never allocate: callers hand them buffers.
None uses `fastmath`. Numba's disk cache misses edits to a callee in another file, so delete
the `__pycache__` folders after changing one.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime (`_nrt`), passing an array costs no atomic reference count.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled.enable_caching()
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, and merge it into them."""
    return cast(
        Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
    )


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Users' arrays may be either kind, and each kind would compile again."""
    view = array.view()
    view.flags.writeable = False
    return view
