"""How inner loops are compiled.

Kernels compile on first use, release the GIL and never allocate: callers hand them buffers.
None uses `fastmath`.
"""

import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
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


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba's cache files, each ending in a checksum. One that fails it counts as absent.

    Catching errors would not do: damaged machine code loads, and then aborts or miscalculates.
    """

    def _checksum(self, content: bytes) -> bytes:
        origin = repr((self._version, self._source_stamp)).encode()  # so that stale files fail too
        return zlib.crc32(content, zlib.crc32(origin)).to_bytes(4)

    def _is_whole(self, path: str) -> bool:
        try:
            content = Path(path).read_bytes()
        except OSError:
            return False
        return content[-4:] == self._checksum(content[:-4])

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as file:  # unpickling ignores what follows a pickle
            file.write(content.getvalue() + self._checksum(content.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if self._is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if self._is_whole(self._data_path(name)) else None

    def save(self, key: Any, code: Any) -> None:
        # The index is written first, so after a failure it may name another signature's file.
        super().save(key, (key, code))

    def load(self, key: Any) -> Any:
        saved_key, code = super().load(key) or (None, None)
        return code if saved_key == key else None


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._cache_file._source_stamp
        self._cache_file: Any = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first load all that it needs to compile, which takes a fifth of a short
        command. Finished code that never allocates needs none of it."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk: the next process compiles again
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls."""
    function.__qualname__ += f"_{_helpers_digest()}"  # which names its files in the cache
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled._cache = _Cache(function)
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
