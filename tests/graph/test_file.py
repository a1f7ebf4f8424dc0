"""The model file: saved models keep opening, and damage is always noticed."""

import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldfit
from foldfit import InputError
from foldfit.graph import file as model_file

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
SAVED = Path(__file__).parents[1] / "saved_models"
MODELS = sorted(SAVED.glob("*/*.model"))


def resaved(model, folder):
    model.save(folder / "again")
    return foldfit.load(folder / "again")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_saved_models_still_open_whole(path, tmp_path):
    model, new = foldfit.load(path), path.with_name("new.csv")
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    close = {"rel": 0, "abs": 1e-9 * model.summary["baseline_rmse"]}
    for own in (model, resaved(model, tmp_path)):
        assert own.predict(new) == pytest.approx(expected["prediction"], **close)
        assert own.predict_interval(new)[1] == pytest.approx(expected["upper"], **close)
        assert own.summary == model.summary
    model.report(tmp_path / "report.html")
    assert model.summary["chosen"] in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_saved_models_cover_every_kind():
    latest = SAVED.glob(f"format{model_file.FORMAT_VERSION}/*.model")
    text = "".join(np.load(path)["model.json"].tobytes().decode() for path in latest)
    assert [kind for kind in model_file.KINDS if f'"kind": "{kind}"' not in text] == []


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_damage_is_refused_or_harmless(tmp_path_factory, place, change):
    """A change of 0 truncates the file instead."""
    original = next(path for path in MODELS if path.stem == "polynomial")
    content, new = bytearray(original.read_bytes()), original.with_name("new.csv")
    content[at := int(place * len(content))] ^= change
    (path := tmp_path_factory.mktemp("damaged") / "model").write_bytes(
        content if change else content[:at]
    )
    try:
        found = foldfit.load(path).predict(new)
    except InputError as error:
        found = str(error)
    if isinstance(found, str):
        assert str(path) in found
    else:
        np.testing.assert_array_equal(found, foldfit.load(original).predict(new))


def test_pickles_later_formats_and_bombs_are_refused(tmp_path):
    np.savez(tmp_path / "pickle", **{"model.json": np.array([sys.exit], object)})
    np.savez(tmp_path / "later", **{"model.json": np.frombuffer(b'{"version": 99}', np.uint8)})
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json.npy", bytes(10**8))
    for name, message in (
        ("pickle", "damaged"),
        ("later", "later foldfit"),
        ("bomb", "would unpack"),
    ):
        with pytest.raises(InputError, match=message):
            foldfit.load(tmp_path / f"{name}.npz")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_earlier_model_whole(tmp_path, monkeypatch, fault):
    (path := tmp_path / "model").write_bytes(b"earlier")

    def fail(output: io.IOBase, **_):
        output.write(b"half")
        raise fault

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises((KeyboardInterrupt, InputError)):
        foldfit.load(MODELS[0]).save(path)
    assert [(found.name, found.read_bytes()) for found in tmp_path.iterdir()] == [
        ("model", b"earlier")
    ]


def test_a_formula_holds_no_predictor_values(rng, tmp_path):
    data = pl.DataFrame({"x": rng.normal(size=200), "y": rng.normal(size=200)})
    model = foldfit.fit(data, "y", degree=1, out=tmp_path / "model")
    assert not model.summary["contains_training_rows"]
    stored = np.concatenate([array.ravel() for array in np.load(tmp_path / "model").values()])
    assert np.isin(data["x"], stored).sum() < 10
    assert foldfit.fit(data, "y", k=3).summary["contains_training_rows"]
