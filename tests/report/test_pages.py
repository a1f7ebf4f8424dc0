import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit.report import wording

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
SCRIPT = "<script>document.title='run'</script>"


def drawn(text):
    """The words in a page's plots."""
    images = [base64.b64decode(code) for code in re.findall(r"svg\+xml;base64,([^\"]+)", text)]
    return {node.text for image in images for node in ElementTree.fromstring(image).iter()}


@pytest.fixture
def page(rng, tmp_path):
    levels, x = rng.choice([SCRIPT, r"$\bad{$", "東京"], 200), rng.normal(size=200)
    data = pl.DataFrame(
        {SCRIPT: levels, "$x$": x, "<y>": x + (levels == SCRIPT) + rng.normal(size=200)}
    )
    foldfit.fit(data, "<y>", models=["linear", "knn"], report=tmp_path / "report.html")
    return tmp_path / "report.html"


def test_the_page_is_self_contained_and_names_stay_text(page):
    text = page.read_text(encoding="utf-8")
    assert "<script" not in text
    assert not re.search(r'(src|href)="(?!data:)', text)
    assert "$x$" in drawn(text)
    assert all(f"<bdi>{level}</bdi>" in text for level in (r"$\bad{$", "東京"))


def test_it_opens_in_a_browser(page, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    flags = "headless dump-dom no-first-run disable-gpu disable-quic disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>foldfit: &lt;y&gt;</title>" in shown
    assert shown.count("<img") == 6


def test_a_loaded_model_reports_and_shows_itself(houses, tmp_path):
    foldfit.fit(houses, "price", use=["area"], out=tmp_path / "model")
    model = foldfit.load(tmp_path / "model")
    assert "The fitted curve" in model._repr_html_()
    assert "foldfit fit houses.csv --target price --use area" in model._repr_html_()


def test_the_page_reads_in_a_managers_order_and_long_levels_stay_whole(rng):
    levels = [f"Department of Engineering, {own} time, North Campus" for own in ("full", "part")]
    which, x = rng.integers(2, size=100), rng.normal(size=100)
    data = pl.DataFrame({"unit": np.array(levels)[which], "x": x, "y": which + np.sin(x)})
    text = foldfit.fit(pl.concat([data, data[:20]]), "y", degree=1)._page()
    parts = "typically off by", "by tenth", ">Warnings<", "What matters", "A high prediction"
    parts += ("How the model was chosen",)
    assert sorted(parts, key=text.index) == list(parts)
    assert all(f"<bdi>{level}</bdi>" in text for level in levels)


@pytest.mark.parametrize(
    ("loss", "key", "baseline"),
    [("squared", "rmse", None), ("absolute", "mae", "baseline_loss")],
)
def test_the_headline_and_its_percentage_are_of_one_measure(houses, loss, key, baseline):
    summary = foldfit.fit(houses, "price", degree=1, loss=loss).summary
    test = summary["test"]
    gain = 1 - test[key] / (test[baseline] if baseline else summary["baseline_rmse"])
    assert wording.headline(test)[1:] == (wording.figure(test[key]), f" ({key.upper()}).")
    assert f"{gain:.0%} less" in wording.against_baseline(summary)


def test_the_first_formats_rounding_errors_are_shown_as_zero():
    def shown(**sizes):
        lines = wording.importances({"importance": sizes, "baseline_rmse": 5.0})
        return [figure for _, figure, _ in lines]

    assert shown(a=3.14159, b=0.02, c=1.45e-13) == ["3.14", "0.02", "0"]
    assert shown(a=1.45e-13, b=0.0) == ["0", "0"]


@pytest.mark.parametrize("kind", ["positive", "zeros", "both signs"])
def test_a_skewed_target_is_drawn_on_a_log_scale(rng, kind):
    x = rng.normal(size=300)
    y = np.exp(1.5 * x + rng.normal(0, 0.3, 300))
    y = {"positive": y, "zeros": np.floor(y), "both signs": y - 1 / y}[kind]
    text = foldfit.fit(pl.DataFrame({"x": x, "y": y}), "y", degree=1)._page()
    assert "actual y (log scale)" in drawn(text)


@pytest.mark.parametrize("repeats", [3, 30])
def test_only_a_crowded_fitted_curve_gets_log_axes(rng, repeats):
    dose = np.repeat([1.0, 2, 5, 10, 50], repeats)
    data = pl.DataFrame({"dose": dose, "y": dose + rng.normal(0, 0.1, len(dose))})
    words = drawn(foldfit.fit(data, formula="y ~ dose")._page())
    assert ("y (log scale)" in words) == ("dose (log scale)" in words) == (repeats == 30)


@pytest.mark.parametrize("options", [{"target": "y", "degree": 1}, {"formula": "y ~ ."}])
def test_three_examples_add_up_with_their_minor_columns_on_one_line(rng, options):
    x = rng.normal(size=(200, 9))
    text = foldfit.fit(pl.DataFrame(x).with_columns(y=x @ np.arange(1, 10)), **options)._page()
    tables = re.findall(r'(?s)<table class="bars example">(.*?)</table>', text)
    figures = [[*map(float, re.findall(r'"number">([^<]+)', table))] for table in tables]
    assert [len(own) for own in figures] == [8, 8, 8]
    assert all("4 other columns" in table for table in tables)
    assert [sum(own[:-1]) for own in figures] == pytest.approx(
        [own[-1] for own in figures], abs=0.4
    )
    assert figures[0][-1] < figures[1][-1] < figures[2][-1]
