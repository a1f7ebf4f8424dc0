"""Output goes where the shell sent it, and rival writers leave one whole result."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import InputError
from foldfit.blocks.atomic import replacing
from foldfit.graph.stored_rows import StoredRows

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's special files")


@on_linux
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_predictions_are_appended_to_a_redirected_stream(tmp_path, stream):
    (table := tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{n},{n}\n" for n in range(20)))
    foldfit.fit(table, "y", degree=1, out=tmp_path / "model")
    (everything := tmp_path / "all.csv").write_text("earlier\n")
    words = ["-m", "foldfit", "predict", tmp_path / "model", table, "--out", f"/dev/{stream}"]
    with everything.open("a") as file:
        subprocess.run([sys.executable, *words], check=True, **{stream: file})
    assert everything.read_text().startswith("earlier\nprediction")


@on_linux
@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"])
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_descriptor_is_written_where_it_stands(tmp_path, mode, folder, linked):
    with (tmp_path / "all").open(mode, buffering=0) as shell:
        path = Path(folder, str(shell.fileno()))
        if linked:
            (tmp_path / "first").symlink_to(path)
            (path := tmp_path / "second").symlink_to("first")
        shell.write(b"before ")
        with replacing(path) as file:
            file.write(b"ours ")
        shell.write(b"after")
    assert (tmp_path / "all").read_bytes() == b"before ours after"


@on_linux
def test_a_descriptor_for_reading_is_refused(tmp_path):
    (path := tmp_path / "input").write_text("kept")
    with path.open() as file, pytest.raises(InputError, match="cannot be written"):
        replacing(Path(f"/dev/fd/{file.fileno()}")).__enter__()
    assert path.read_text() == "kept"


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no /dev/shm")
def test_a_file_under_dev_is_replaced():
    with TemporaryDirectory(dir="/dev/shm") as folder:
        (path := Path(folder, "1")).write_text("earlier")
        with replacing(path) as file:
            file.write(b"later")
            assert path.read_text() == "earlier"
        assert path.read_text() == "later"


@pytest.mark.parametrize("rival", [{"k": 4}, {"degree": 1}], ids=str)
def test_rival_saves_leave_one_whole_model(rng, tmp_path, monkeypatch, rival):
    table = pl.DataFrame({"x": rng.normal(size=40_000), "y": rng.normal(size=40_000)})
    table.write_csv(path := tmp_path / "t.csv")
    models = [foldfit.fit(path, "y", memory="1MB", **options) for options in ({"k": 3}, rival)]
    (folder := tmp_path / "out").mkdir()
    both, remove_others = threading.Barrier(2), StoredRows.remove_others

    def remove_together(*arguments):
        with suppress(threading.BrokenBarrierError):
            both.wait(0.5)
        remove_others(*arguments)

    monkeypatch.setattr(StoredRows, "remove_others", remove_together)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda model: model.save(folder / "model"), models))
    saved = foldfit.load(folder / "model")
    assert any(np.array_equal(saved.predict(table[:99]), m.predict(table[:99])) for m in models)
    rows = {"model.rows"} if saved.summary["contains_training_rows"] else set()
    assert {path.name for path in folder.iterdir()} == {"model"} | rows


def test_processes_take_turns(tmp_path):
    code = """if True:
        from pathlib import Path
        from foldfit.blocks.atomic import sole_writer
        for _ in range(200):
            with sole_writer(path := Path("count")):
                path.write_text(str(int(path.read_text()) + 1))
    """
    (count := tmp_path / "count").write_text("0")
    rivals = [subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) for _ in range(3)]
    assert [rival.wait(60) for rival in rivals] == [0, 0, 0]
    assert count.read_text() == "600"
    assert list(tmp_path.iterdir()) == [count]
