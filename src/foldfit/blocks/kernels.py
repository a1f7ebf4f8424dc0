"""How inner loops are compiled.

Kernels compile on first use, release the GIL and never allocate: callers hand them buffers.
None uses `fastmath`.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime (`_nrt`), passing an array costs no atomic reference count.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


if numba.config.DISABLE_JIT:
    raise ImportError("foldfit's loops exist only compiled: unset NUMBA_DISABLE_JIT.")


@cache
def _helpers_digest() -> str:
    """Numba's cache watches only a kernel's own file, and would outlive an upgrade of the rest."""
    package, digest = Path(__file__).parents[1], 0
    for path in sorted(package.glob("*/*.py")):
        source = path.read_bytes()
        if path.parent.name == "blocks" or b"@helper" in source:
            digest = zlib.crc32(source, digest)
    return f"{digest:08x}"


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls."""
    function.__qualname__ += f"_{_helpers_digest()}"  # which names its files in the cache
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
