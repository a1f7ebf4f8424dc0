"""The model file: a NumPy archive of arrays and one JSON member, with no pickles.

The JSON describes the model as nested objects. Each has a "kind" from the table below and that
kind's facts, so a class may move or be renamed freely. Renaming a kind or one of its fields changes
the format: raise the version, and add a migration.
"""

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from foldfit.auto.families import members
from foldfit.auto.families.additive import AdditiveTerms
from foldfit.auto.families.distance import Features, RadialFeatures
from foldfit.auto.families.filling import Filling, FormulaTerms
from foldfit.auto.families.identifiers import Effects
from foldfit.auto.fitted import Clues, Fitted, Predictor
from foldfit.auto.schema import Column, Schema, Slots
from foldfit.auto.streaming.stored_rows import Stored, StoredRows, stores_of
from foldfit.bases import PlainTerms
from foldfit.bases.polynomial import PolynomialTerms
from foldfit.bases.radial import RadialTerms
from foldfit.bases.spline import SplineTerms
from foldfit.blocks.atomic import replacing, sole_writer
from foldfit.encoding.spelling import Spelling
from foldfit.errors import InputError
from foldfit.linear.formula import Formula
from foldfit.selection.conformal import Intervals

FORMAT_VERSION = 2
MOST_UNPACKED_BYTES = 16 * 10**9
_MOST_EXPANSION = 200  # foldfit does not compress, but a user's own zip tool may have

KINDS: dict[str, type] = {
    "model": Fitted,
    "predictor": Predictor,
    "schema": Schema,
    "column": Column,
    "spelling": Spelling,
    "slots": Slots,
    "clues": Clues,
    "intervals": Intervals,
    "blend": members.Blend,
    "member": members.Member,
    "link": members.Link,
    "constant": members.Constant,
    "least squares": members.LeastSquares,
    "local": members.Local,
    "rule": members.Rule,
    "stored local": Stored,
    "stored rows": StoredRows,
    "level effects": Effects,
    "formula": Formula,
    "filling": Filling,
    "table terms": FormulaTerms,
    "plain terms": PlainTerms,
    "polynomial terms": PolynomialTerms,
    "spline terms": SplineTerms,
    "radial terms": RadialTerms,
    "additive terms": AdditiveTerms,
    "features": Features,
    "radial features": RadialFeatures,
}
_KIND_OF = {cls: kind for kind, cls in KINDS.items()}


def pack(fitted: Fitted) -> tuple[Any, dict[str, Any]]:
    """The description, and the arrays that it names."""
    arrays: dict[str, Any] = {}
    names: dict[int, str] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in names:
                names[id(value)] = f"array{len(arrays)}"
                arrays[names[id(value)]] = np.ascontiguousarray(value)
            return {"array": names[id(value)]}
        if type(value) in _KIND_OF:
            facts = {
                f.name: describe(getattr(value, f.name))
                for f in dataclasses.fields(value)
                if f.init
            }
            return {"kind": _KIND_OF[type(value)], "facts": facts}
        if isinstance(value, dict):
            return {"entries": {key: describe(item) for key, item in value.items()}}
        if isinstance(value, list):
            return [describe(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    return describe(fitted), arrays


def unpack(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "entries" in value:
        return {key: unpack(item, arrays) for key, item in value["entries"].items()}
    return KINDS[value["kind"]](
        **{name: unpack(item, arrays) for name, item in value["facts"].items()}
    )


def _migrate_format_1(model: Any) -> None:
    """Its columns held their own codes and unit, read dates in UTC, and knew no decimal mark."""
    schema = model["facts"]["predictor"]["facts"]["schema"]["facts"]
    spellings = {}
    for column in (each["facts"] for each in (schema["target"], *schema["columns"])):
        facts = {"kind": column["kind"], "codes": column.pop("missing_codes")}
        facts |= {"units": [[column.pop("unit")]], "hour": 0}
        if column["kind"] == "date":
            facts |= {"zone": "UTC", "offsets": [0.0]}
        spellings[column["name"]] = {"kind": "spelling", "facts": facts}
    schema["spellings"] = {"entries": spellings}
    schema["missing"] += ["na", "nan", "nat", "null"]  # which meant missing in any case


def as_saved(fitted: Fitted) -> Fitted:
    """The model as loading would give it, so that saving cannot change a prediction's last bit."""
    copy: Fitted = unpack(*pack(fitted))
    for theirs, ours in zip(stores_of(copy), stores_of(fitted), strict=True):
        theirs.folder.adopt(ours.folder)
    return copy


def rows_folder(path: Path) -> Path:
    return path.with_name(path.name + ".rows")


def save(fitted: Fitted, path: Path) -> None:
    description, arrays = pack(fitted)
    header = json.dumps({"format": "foldfit", "version": FORMAT_VERSION, "model": description})
    stores, folder = stores_of(fitted), rows_folder(path.resolve())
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
            _migrate_format_1(header["model"])
        fitted: Fitted = unpack(header["model"], arrays)
        stores = stores_of(fitted)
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
