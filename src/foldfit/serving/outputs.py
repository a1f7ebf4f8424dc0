"""Which columns `predict` writes, in what order, and under what names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from foldfit.errors import InputError, listing, suggestion
from foldfit.tables.table import Header

_BOUNDS = "lower", "upper"
_KEPT = " (kept)"  # tells an input column from a result of the same name


def beside(kept: Iterable[pl.Series], results: pl.DataFrame) -> pl.DataFrame:
    """The kept columns and then the results, which have the first claim to a name."""
    taken = set(results.columns)
    renamed = (cells.alias(cells.name + _KEPT * (cells.name in taken)) for cells in kept)
    return pl.DataFrame([*renamed, *results])


class _Pick(NamedTuple):
    column: str
    is_result: bool
    name: str


class Outputs:
    """The kept columns and then the results, or only the `chosen`, each as COLUMN[:NAME]."""

    def __init__(self, keep: Sequence[str], chosen: Sequence[str], *, with_interval: bool) -> None:
        self._keep, self._chosen, self._picks = keep, chosen, list[_Pick]()
        self._results = ["prediction", *_BOUNDS * with_interval, "extrapolated"]
        self.kept = list(keep)  # the input columns to read, which `find_in` completes

    def _pick(self, entry: str, header: Header) -> _Pick:
        column, name = entry, entry
        if ":" in entry and not header.match(entry):  # a column's own name may have a colon
            column, name = map(str.strip, entry.rsplit(":", 1))
        if not (column and name):
            raise InputError(
                f"--columns takes a column and any new name, as in prediction:price, not {entry!r}."
            )
        if column in self._results:
            return _Pick(column, True, name)
        if header.match(own := column) or header.match(own := column.removesuffix(_KEPT)):
            return _Pick(header.find(own, "--columns"), False, name)
        if column.lower() in self._results:
            return _Pick(column.lower(), True, name)
        if column in _BOUNDS:
            raise InputError(f"--columns names {column!r}, which needs an --interval, such as 0.9.")
        raise InputError(
            f"--columns names {column!r}, which is neither a result nor a column of "
            f"{header.source}. {suggestion(column, [*self._results, *header.names])}"
        )

    def find_in(self, header: Header) -> None:
        if not self._chosen:
            return
        self._picks = [self._pick(entry, header) for entry in self._chosen]
        counts = Counter(pick.name for pick in self._picks)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(
                f"--columns would write {listing(repeated)} more than once. Give each column a "
                "name of its own, after a colon."
            )
        self.kept[:] = [pick.column for pick in self._picks if not pick.is_result]
        if lost := [name for name in self._keep if header.find(name, "--keep") not in self.kept]:
            raise InputError(
                f"--columns leaves out {listing(lost)}, which --keep asks for. Name every column "
                "in --columns, which needs no --keep."
            )

    def frame(self, kept: list[pl.Series], results: Mapping[str, Any]) -> pl.DataFrame:
        if self._picks:
            inputs = {cells.name: cells for cells in kept}
            return pl.DataFrame(
                {
                    own.name: (results if own.is_result else inputs)[own.column]
                    for own in self._picks
                }
            )
        return beside(kept, pl.DataFrame(dict(results)))
