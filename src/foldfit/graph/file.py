"""The model file: a NumPy archive of arrays and one JSON member, with no pickles.

The JSON lists the model's objects, each after those that it holds, so that a shared node is stored
once. Each has a "kind" from the table below and that kind's facts, so a class may move or be
renamed. Renaming a kind or one of its fields changes the format: raise the version, and migrate.
"""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from foldfit.bases.cosine import CosineTerms
from foldfit.bases.piecewise import PiecewiseTerms
from foldfit.bases.polynomial import PolynomialTerms
from foldfit.bases.radial import RadialTerms
from foldfit.bases.spline import SplineTerms
from foldfit.blocks.atomic import replacing, sole_writer
from foldfit.encoding.schema import Column, Schema
from foldfit.encoding.spelling import Spelling
from foldfit.encoding.timeline import Timeline
from foldfit.encoding.words import Figure, Text
from foldfit.errors import InputError
from foldfit.graph import inference, migration, nodes, reference, series, terms
from foldfit.graph.cases import Cases
from foldfit.graph.fitted import Fitted
from foldfit.graph.intervals import Intervals
from foldfit.graph.neighbours import Neighbours, Rule, StoredNeighbours, stores_of
from foldfit.graph.products import Dot
from foldfit.graph.stored_rows import StoredRows
from foldfit.process.chains import Exponentials
from foldfit.process.patches import Patches

FORMAT_VERSION = 2
MOST_UNPACKED_BYTES = 16 * 10**9
_MOST_EXPANSION = 200  # foldfit does not compress, but a user's own zip tool may have

KINDS: dict[str, type] = {
    "model": Fitted,
    "intervals": Intervals,
    "cases": Cases,
    "classical intervals": inference.ClassicalIntervals,
    "equation": inference.Equation,
    "uncertainty": inference.Uncertainty,
    "reference": reference.Reference,
    "histogram": reference.Histogram,
    "error profile": reference.ErrorProfile,
    "clustering": reference.Clustering,
    "schema": Schema,
    "column": Column,
    "spelling": Spelling,
    "text": Text,
    "figure": Figure,
    "timeline": Timeline,
    "input": nodes.Input,
    "impute": nodes.Impute,
    "missing": nodes.Missing,
    "lookup": nodes.Lookup,
    "word sum": nodes.WordSum,
    "basis": nodes.Basis,
    "affine": nodes.Affine,
    "kernel sum": nodes.KernelSum,
    "patch sum": nodes.PatchSum,
    "neighbours": Neighbours,
    "stored neighbours": StoredNeighbours,
    "sum": nodes.Sum,
    "product": nodes.Product,
    "dot": Dot,
    "join": nodes.Join,
    "clip": nodes.Clip,
    "function": nodes.Function,
    "guard": nodes.Guard,
    "columns": terms.Columns,
    "operation": terms.Operation,
    "interaction": terms.Interaction,
    "calendar": series.Calendar,
    "phase": series.Phase,
    "match": series.Match,
    "chain sum": series.ChainSum,
    "exponentials": Exponentials,
    "patches": Patches,
    "rule": Rule,
    "stored rows": StoredRows,
    "polynomial terms": PolynomialTerms,
    "spline terms": SplineTerms,
    "radial terms": RadialTerms,
    "cosine terms": CosineTerms,
    "piecewise terms": PiecewiseTerms,
}
_KIND_OF = {cls: kind for kind, cls in KINDS.items()}


def _are_names(value: Any) -> bool:
    """A category may have a million, which need no look at each."""
    return isinstance(value, list) and set(map(type, value)) == {str}


def pack(fitted: Fitted) -> tuple[list[Any], dict[str, Any]]:
    """The objects, of which the model is the last, and the arrays that they name."""
    objects: list[Any] = []
    arrays: dict[str, Any] = {}
    known: dict[int, Any] = {}

    def describe(value: Any) -> Any:
        if id(value) in known:
            return known[id(value)]
        if isinstance(value, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = np.ascontiguousarray(value)
            return known.setdefault(id(value), {"array": name})
        if type(value) in _KIND_OF:
            names = (field.name for field in dataclasses.fields(value) if field.init)
            facts = {name: describe(getattr(value, name)) for name in names}
            objects.append({"kind": _KIND_OF[type(value)], "facts": facts})
            return known.setdefault(id(value), {"object": len(objects) - 1})
        if isinstance(value, dict):
            return {"entries": {key: describe(item) for key, item in value.items()}}
        if _are_names(value):
            return list(value)
        if isinstance(value, list):
            return [describe(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    describe(fitted)
    return objects, arrays


def unpack(
    described: list[Any], arrays: dict[str, Any], kinds: Mapping[str, Any] = KINDS
) -> Fitted:
    objects: list[Any] = []

    def make(value: Any) -> Any:
        if _are_names(value):
            return value
        if not isinstance(value, dict):
            return list(map(make, value)) if isinstance(value, list) else value
        if "kind" in value:
            return kinds[value["kind"]](**make({"entries": value["facts"]}))
        if "entries" in value:
            return {key: make(item) for key, item in value["entries"].items()}
        return arrays[value["array"]] if "array" in value else objects[value["object"]]

    objects.extend(map(make, described))
    assert isinstance(objects[-1], Fitted)
    return objects[-1]


def as_saved(fitted: Fitted) -> Fitted:
    """The model as loading would give it, so that saving cannot change a prediction's last bit."""
    copy = unpack(*pack(fitted))
    for theirs, ours in zip(stores_of(copy.prediction), stores_of(fitted.prediction), strict=True):
        theirs.folder.adopt(ours.folder)
    return copy


def rows_folder(path: Path) -> Path:
    return path.with_name(path.name + ".rows")


def save(fitted: Fitted, path: Path) -> None:
    description, arrays = pack(fitted)
    header = json.dumps({"format": "foldfit", "version": FORMAT_VERSION, "model": description})
    stores, folder = stores_of(fitted.prediction), rows_folder(path.resolve())
    arrays["model.json"] = np.frombuffer(header.encode(), np.uint8)
    with sole_writer(path):  # or one save would clear away the rows of another
        with replacing(path) as file:
            for store in stores:
                store.copy_to(folder)
            np.savez(file, **arrays)
        StoredRows.remove_others(folder, stores)


def _read_archive(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limit = min(MOST_UNPACKED_BYTES, _MOST_EXPANSION * path.stat().st_size + 2**24)
    if size > limit:
        raise InputError(f"{path} would unpack to {size:,} bytes, and its limit is {limit:,}.")
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def load(path: Path) -> Fitted:
    if not path.is_file():
        raise InputError(f"The model file {path} does not exist.")
    try:
        arrays = _read_archive(path)
        header = json.loads(arrays["model.json"].tobytes())
        if header["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was saved by a later foldfit (format {header['version']}). Upgrade."
            )
        if header["version"] == 1:
            fitted = unpack([header["model"]], arrays, migration.KINDS)
        else:
            fitted = unpack(header["model"], arrays)
        stores = stores_of(fitted.prediction)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        AssertionError,
        RuntimeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path} is damaged, or is not a foldfit model ({str(error)[:80]}). Fit the model "
            "again."
        ) from None
    for store in stores:
        store.open_in(rows_folder(path.resolve()))
    return fitted
