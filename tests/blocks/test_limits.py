"""Limits that are set on a cgroup above this process's own, in a tree of fake files."""

import os
import sys

import proclimits
import pytest

from foldfit.blocks import threads
from foldfit.blocks.workers import available_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
GIB = 2**30


def level(version, memory, cores):
    if version == 2:
        return {
            "cgroup.controllers": "cpu memory",
            "memory.max": memory or "max",
            "memory.current": 1000,
            "memory.stat": "inactive_file 0",
            "cpu.max": f"{int(1000 * cores) or 'max'} 1000",
        }
    return {
        "memory.limit_in_bytes": memory or 2**63 - 4096,
        "memory.usage_in_bytes": 1000,
        "memory.stat": "total_inactive_file 0",
        "cpu.cfs_quota_us": int(1000 * cores) or -1,
        "cpu.cfs_period_us": 1000,
    }


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def limit(request, tmp_path, monkeypatch):
    """Puts this process in /slice/job, on 16 cores and 64 GiB, and limits /slice."""
    version, root = request.param, tmp_path / "root"
    kind, member = (
        ("cgroup2 x rw", "0:") if version == 2 else ("cgroup x cpu,memory", "1:cpu,memory")
    )
    machine = {
        "_PROC_SELF_CGROUP": f"{member}:/slice/job",
        "_PROC_SELF_MOUNTINFO": f"30 20 0:25 / {root} rw - {kind}",
        "_PROC_MEMINFO": f"MemTotal: {64 * 2**20} kB",
        "_SYS_CPU_ONLINE": "0-15",
    }
    for name, text in machine.items():
        (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(f"proclimits._cgroup.{name}", tmp_path / name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def forget():
        proclimits.clear_cache()
        threads._cpu_quota.cache_clear()

    def write(memory, cores):
        for folder, limits in {"": (0, 0), "slice": (memory, cores), "slice/job": (0, 0)}.items():
            (root / folder).mkdir()
            for name, value in level(version, *limits).items():
                (root / folder / name).write_text(f"{value}\n")
        forget()

    yield write
    forget()


@pytest.mark.parametrize(
    ("memory", "cores", "expected"),
    [(2 * GIB, 2.5, (GIB, 3)), (0, 0.2, (32 * GIB, 1)), (0, 0, (32 * GIB, 16))],
)
def test_a_parents_limits_hold(limit, memory, cores, expected):
    limit(memory, cores)
    assert (available_memory(), threads.thread_count()) == expected
