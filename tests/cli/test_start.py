"""What `main` asks of Typer."""

import json
import subprocess
import sys


def test_windows_leaves_a_glob_for_foldfit_to_expand(tmp_path):
    code = """if True:
        import os, sys, types
        import foldfit.cli.commands, foldfit.model
        from foldfit.cli import main

        windows = types.SimpleNamespace(**vars(os) | {"name": "nt"})
        for name in {"typer.core", "click.core"} & sys.modules.keys():
            sys.modules[name].os = windows
        main()
    """
    for part in range(2):
        rows = "".join(f"{n},{n + part}\n" for n in range(10))
        (tmp_path / f"{part}.csv").write_text("x,y\n" + rows)
    words = ["fit", "*.csv", "--target", "y", "--degree", "1", "--json"]
    output = subprocess.check_output([sys.executable, "-c", code, *words], cwd=tmp_path)
    assert json.loads(output)["rows_used"] == 20
