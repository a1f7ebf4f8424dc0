"""A forked child uses Polars or is told why it cannot, though foldfit never saw the fork."""

import os
import subprocess
import sys

import pytest

from foldfit.blocks import forks

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
SCRIPT = """
import os, signal, polars as pl
{}
if os.fork():
    os.wait()
else:
    signal.alarm(30)
    from foldfit import InputError
    from foldfit.blocks import forks
    forks._PATIENCE_SECONDS = 2
    try:
        forks.check_not_forked()
        print(pl.read_csv(b"a\\nworks").sort("a").item())
    except InputError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("", "works"),
        ("pl.thread_pool_size()", "spawn"),
        ("pl.read_csv(b'a\\n1')", "spawn"),
    ],
)
def test_a_child_works_or_is_told(before, expected):
    command = [sys.executable, "-c", SCRIPT.format(before)]
    assert expected in subprocess.check_output(command, text=True, timeout=60)


def test_a_process_is_examined_once(monkeypatch):
    examined = []
    monkeypatch.setattr(forks, "_may_be_a_fork", lambda: examined.append(True))
    forks._trial.cache_clear()
    for _ in range(3):
        forks.check_not_forked()
    assert len(examined) == 1
