"""The command line. Heavy imports wait for a command, so that `--help` is instant."""

import gc
import os
import signal
import sys


def main() -> None:
    gc.disable()  # importing makes millions of objects, none of them garbage
    from foldfit.cli.commands import app

    # A polite kill then unwinds like Ctrl-C, which removes temporary files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # foldfit's own threads do the work
    try:
        app(prog_name="foldfit", windows_expand_args=False)  # a glob is one table
    finally:
        gc.freeze()  # nor is it worth tracing them on the way out
