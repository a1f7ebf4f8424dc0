"""Whatever befalls the cache of compiled kernels, they run."""

import errno
import os
import runpy

import numba
import pytest

SOURCE = """
from foldfit.blocks.kernels import kernel

@kernel
def triple(value):
    return 3 * value
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes the kernel as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "loops.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "loops.py"), run_name="__main__")["triple"]


def flip(path, share):
    content = bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped early": lambda path: flip(path, 0.05),
    "flipped late": lambda path: flip(path, 0.9),
    "unreadable": lambda path: (path.unlink(), path.symlink_to(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_compiled_again_and_mended(fresh, tmp_path, suffix, damage):
    fresh()(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    DAMAGE[damage](path)
    for hits in (0, 1):
        triple = fresh()
        assert triple(5) == 15
        assert triple.stats.cache_hits.total() == hits


def test_a_full_disk_neither_stops_a_kernel_nor_leaves_it_the_wrong_code(
    fresh, tmp_path, monkeypatch
):
    def room_for_the_index_alone(source, target, replace=os.replace):
        if target.endswith(".nbc"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    fresh()(1)
    next(tmp_path.rglob("*.nbi")).unlink()  # so that the code for floats gets the integers' file
    monkeypatch.setattr(os, "replace", room_for_the_index_alone)
    assert [fresh()(0.5), fresh()(0.5)] == [1.5, 1.5]
