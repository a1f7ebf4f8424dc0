import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest

import foldfit

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
SCRIPT = "<script>document.title='run'</script>"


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
    assert text.index("typically off by") < text.index("Leaderboard") < text.index("standard error")
    images = [base64.b64decode(code) for code in re.findall(r"svg\+xml;base64,([^\"]+)", text)]
    drawn = {node.text for image in images for node in ElementTree.fromstring(image).iter()}
    assert {"$x$", r"$\bad{$", "東京"} <= drawn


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
