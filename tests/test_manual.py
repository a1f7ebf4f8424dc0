"""The manual's examples run as written, and so do the scripts in examples/."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib
import numpy as np
import polars as pl
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_resolve(page, run):
    shutil.copytree(ROOT / "examples", "examples")
    Path("page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path("page.py")
    for line in "".join(blocks(page, "sh")).splitlines():
        if command := re.search(r"(?:^|bin/)foldfit (.*)", line):
            run(*shlex.split(command[1]))
    for link in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link


def test_the_readmes_test_command_is_the_one_that_ci_runs():
    command = blocks(ROOT / "README.md", "sh")[1].strip()
    assert "pytest" in command
    assert command in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize("name", ["descent", "degree", "k_and_bandwidth", "bias_and_variance"])
def test_the_pictures_are_drawn(name, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000


def test_the_example_table_is_what_its_script_makes(tmp_path, houses):
    runpy.run_path(shutil.copy(ROOT / "examples" / "make_houses.py", tmp_path))
    assert pl.read_csv(tmp_path / "houses.csv").equals(pl.read_csv(houses))


def test_the_film_example_gives_two_viewers_their_own_lists(rng, tmp_path, monkeypatch, capsys):
    """Even viewers like the last films, and odd ones the first. Viewers 0 and 1 are the busiest."""
    user, film = rng.integers(0, 200, (2, 5000))
    user[:70], user[70:120] = 0, 1
    ratings = pl.DataFrame(
        {"userId": user, "movieId": film, "title": np.char.add("film ", film.astype(str))}
    )
    stars = 3 + (-1) ** user * (film - 100) / 50 + rng.normal(0, 0.1, 5000)
    ratings.with_columns(rating=stars).write_csv(tmp_path / "r.csv")
    monkeypatch.setattr(sys, "argv", ["films.py", str(tmp_path / "r.csv")])
    runpy.run_path(str(ROOT / "examples" / "films.py"))
    best = np.array(re.findall(r"film (\d+)", capsys.readouterr().out), int).reshape(2, 10)
    assert best[0].min() > 170
    assert best[1].max() < 30
    assert not any(set(best[viewer]) & set(film[user == viewer]) for viewer in range(2))


def test_the_flight_example(data, tmp_path, monkeypatch, capsys):
    """On a tenth of the flights, it is about as good as copying the delay at departure."""
    flights = pl.read_csv(data / "real" / "flights.csv.gz", null_values="NA").gather_every(10)
    flights.write_csv(tmp_path / "flights.csv")
    monkeypatch.setattr(sys, "argv", ["flights.py", str(tmp_path / "flights.csv")])
    runpy.run_path(str(ROOT / "examples" / "flights.py"))
    later = flights.filter(pl.col("month") > 10)
    copied = ((later["arr_delay"] - later["dep_delay"]) ** 2).mean() ** 0.5
    assert float(re.search(r"December: ([\d.]+)", capsys.readouterr().out)[1]) < 1.02 * copied
