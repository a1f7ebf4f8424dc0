"""The command line. Heavy imports wait for a command, so that `--help` is instant."""

import gc
import os
import signal
import sys


def _defer_start(package: str) -> None:
    """Let a package's modules be imported, and run its `__init__` only if one needs it."""
    import importlib.util

    if package in sys.modules or not (spec := importlib.util.find_spec(package)) or not spec.loader:
        return
    module, loader = importlib.util.module_from_spec(spec), spec.loader

    def start(name: str) -> object:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"], sys.modules[package] = start, module


def main() -> None:
    gc.disable()  # importing makes millions of objects, none of them garbage
    from foldfit.cli.commands import app

    if any(word.startswith("--formula") for word in sys.argv):
        _defer_start("formulaic")  # which imports pandas, though its parser needs none

    # A polite kill then unwinds like Ctrl-C, which removes temporary files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # foldfit's own threads do the work
    try:
        app(prog_name="foldfit", windows_expand_args=False)  # a glob is one table
    finally:
        gc.freeze()  # nor is it worth tracing them on the way out
