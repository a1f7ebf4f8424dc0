"""foldfit as a guest in other people's threads, processes and caches."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import scipy.linalg  # noqa: F401 - so that its BLAS is counted from the start
from threadpoolctl import threadpool_info

import foldfit
from foldfit.blocks.threads import one_blas_thread


def python(code, folder=None):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=60).stdout


def test_overlapping_threads_leave_blas_as_it_was():
    before, (first_in, second_in, first_out) = threadpool_info(), (threading.Event() for _ in "abc")

    def first():
        with one_blas_thread():
            first_in.set()
            second_in.wait(5)
        first_out.set()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(first)
        first_in.wait(5)
        with one_blas_thread():
            second_in.set()
            first_out.wait(5)
    assert threadpool_info() == before


def test_a_forked_child_is_told_rather_than_left_to_hang():
    code = """if True:
        import os, foldfit
        foldfit.read_table({"a": [1, 2]})
        if os.fork():
            os.wait()
        else:
            try:
                foldfit.read_table({"a": [1, 2]})
            except foldfit.InputError as error:
                print(error, flush=True)
            os._exit(0)
    """
    assert "spawn" in python(code)


def test_a_changed_helper_is_compiled_again(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(foldfit.__file__).parent, tmp_path / "foldfit", ignore=ignored)
    (package / "local" / "caller.py").write_text(
        "from foldfit.blocks.kernels import kernel\nfrom foldfit.local.callee import value\n"
        "print(kernel(lambda: value())())"
    )
    for number in "12":
        (package / "local" / "callee.py").write_text(
            "from foldfit.blocks.kernels import helper\n@helper\ndef value(): return "
            f"{number * int(number)}"
        )
        assert python("import foldfit.local.caller", tmp_path).strip() == number * int(number)
