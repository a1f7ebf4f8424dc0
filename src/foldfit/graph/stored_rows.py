"""Training rows too many for memory, kept on disk in partitions with bounds.

Each piece of the table writes one file, with its rows sorted by the cell of space that they fall
in. A partition is one cell's runs across those files. A query reads only the partitions whose
bounds are in its reach, and the in-memory methods do the rest.
"""

import os
import secrets
import shutil
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.errors import InputError

_SUFFIX = ".part"
_FILE, _CELL, _COUNT = 0, 1, 3  # columns of `StoredRows.runs`


class Folder:
    """Where a store's files are now: beside a saved model, or in a temporary folder until then."""

    def __init__(self) -> None:
        self.path = Path()
        self._temporary: Any = None

    def make_temporary(self, parent: Path | None) -> Path:
        self._temporary = tempfile.TemporaryDirectory(prefix=".foldfit-", dir=parent)
        self.path = Path(self._temporary.name).resolve()
        return self.path

    def adopt(self, other: "Folder") -> None:
        self.path, self._temporary = other.path, other._temporary


@dataclass(frozen=True)
class Cells:
    """A complete binary tree of cuts: node n sends a row to 2n or to 2n + 1."""

    axes: Indices
    cuts: Floats

    @staticmethod
    def learn(sample: Floats, scales: Floats, count: int) -> "Cells":
        size = 1 << max(count - 1, 0).bit_length()
        axes, cuts, parts = np.zeros(size, np.intp), np.zeros(size), {1: sample}
        for node in range(1, size):
            part = parts.pop(node)
            if len(part):
                axes[node] = (part.std(axis=0) * scales).argmax()
                cuts[node] = np.median(part[:, axes[node]])
            right = part[:, axes[node]] > cuts[node]
            parts[2 * node], parts[2 * node + 1] = part[~right], part[right]
        return Cells(axes, cuts)

    def of(self, x: Floats) -> Indices:
        nodes, rows = np.ones(len(x), np.intp), np.arange(len(x))
        for _ in range(len(self.axes).bit_length() - 1):
            nodes = 2 * nodes + (x[rows, self.axes[nodes]] > self.cuts[nodes])
        return nodes - len(self.axes)


@dataclass(frozen=True)
class StoredRows:
    """A row is its place, its target and its weight, as little-endian float64."""

    files: list[str]
    runs: NDArray[np.int64]  # by run: file, cell, first row, rows, checksum
    lows: Floats  # by run
    highs: Floats
    partition_rows: int  # the most to read at once
    folder: Folder = field(default_factory=Folder, init=False, compare=False)

    @staticmethod
    def write(rows: Rows, cells: Cells, folder: Path) -> "StoredRows":
        """One piece's rows, under a name that no earlier model has used."""
        cell = cells.of(rows.x).astype(np.uint16)
        order = np.argsort(cell, kind="stable")
        records = np.column_stack([rows.x, rows.y, rows.all_weights]).astype("<f8", copy=False)
        records = records.take(order, axis=0)
        counts = np.bincount(cell)
        used = np.flatnonzero(counts)
        starts = (np.cumsum(counts) - counts)[used]
        checksums = [
            zlib.crc32(records[at : at + n].data)
            for at, n in zip(starts, counts[used], strict=True)
        ]
        name = secrets.token_hex(12) + _SUFFIX
        try:
            with (folder / name).open("xb") as file:
                file.write(records.data)
        except OSError as error:
            raise InputError(
                f"The training rows cannot be written in {folder}: {error.strerror}."
            ) from None
        runs = np.column_stack([0 * used, used, starts, counts[used], checksums]).astype(np.int64)
        lows, highs = (
            reduce.reduceat(records, starts)[:, :-2] for reduce in (np.minimum, np.maximum)
        )
        return StoredRows([name], runs, lows, highs, 0)

    @staticmethod
    def join(stores: list["StoredRows"], partition_rows: int, folder: Folder) -> "StoredRows":
        runs = np.vstack(
            [store.runs + np.eye(5, dtype=np.int64)[_FILE] * n for n, store in enumerate(stores)]
        )
        lows, highs = np.vstack([s.lows for s in stores]), np.vstack([s.highs for s in stores])
        joined = StoredRows([store.files[0] for store in stores], runs, lows, highs, partition_rows)
        joined.folder.adopt(folder)
        return joined

    @property
    def _row_bytes(self) -> int:
        return 8 * (int(self.lows.shape[1]) + 2)

    def _fault(self, name: str, what: str) -> InputError:
        return InputError(
            f"The partition file {self.folder.path / name} {what}. The model needs its folder of "
            "rows beside it, exactly as it was written: restore it, or fit again."
        )

    def open_in(self, folder: Path) -> None:
        self.folder.path = folder
        sizes = np.bincount(self.runs[:, _FILE], self.runs[:, _COUNT]) * self._row_bytes
        for name, size in zip(self.files, sizes, strict=True):
            if Path(name).name != name or not (folder / name).is_file():
                raise self._fault(name, "is missing")
            if (folder / name).stat().st_size != size:
                raise self._fault(name, "has changed")

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name in self.files:
            source, copy = self.folder.path / name, folder / name
            if not copy.exists():
                partial = copy.with_suffix(".tmp" + _SUFFIX)
                # Fresh files can be linked; a saved model's must stay independent of its copy's.
                partial.unlink(missing_ok=True)
                if self.folder._temporary and source.stat().st_nlink == 1:
                    with suppress(OSError):  # another disk, or one that has no links
                        os.link(source, partial)
                if not partial.exists():
                    shutil.copyfile(source, partial)
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
                partial.replace(copy)

    @staticmethod
    def remove_others(folder: Path, stores: list["StoredRows"]) -> None:
        """Delete the partition files of a model that has just been replaced."""
        kept = {name for store in stores for name in store.files}
        for path in folder.glob("?" * 24 + "*" + _SUFFIX):
            if path.name not in kept:
                path.unlink()
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()

    def partitions(self) -> list[Indices]:
        """The runs of each. A crowded cell, as of equal rows, makes several."""
        found = []
        for cell in np.unique(self.runs[:, _CELL]):
            runs = np.flatnonzero(self.runs[:, _CELL] == cell)
            share = np.cumsum(self.runs[runs, _COUNT]) // self.partition_rows
            found += [runs[share == number] for number in np.unique(share)]
        return found

    def read(self, partition: Indices) -> Rows:
        shape = self.runs[partition, _COUNT].sum(), self.lows.shape[1] + 2
        records, at = np.empty(shape, "<f8"), 0
        for number, _, start, count, checksum in self.runs[partition]:
            run, name = records[at : at + count], self.files[number]
            try:
                with (self.folder.path / name).open("rb") as file:
                    file.seek(start * self._row_bytes)
                    complete = file.readinto(run.data) == run.nbytes
            except OSError:
                raise self._fault(name, "is missing") from None
            if not complete or zlib.crc32(run.data) != checksum:
                raise self._fault(name, "has changed")
            at += count
        return Rows(records[:, :-2].copy(), records[:, -2:-1].copy(), records[:, -1].copy())

    def gaps(self, partition: Indices, queries: Floats, scales: Floats) -> Floats:
        """No row of the partition is nearer to each query than this."""
        low, high = self.lows[partition].min(axis=0), self.highs[partition].max(axis=0)
        return np.asarray(np.linalg.norm((queries - np.clip(queries, low, high)) * scales, axis=1))
