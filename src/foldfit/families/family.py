"""What a method provides: its settings, their path, its fit from blocks, and a sentence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats, Rows, Splits
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Schema
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.bounds import Bounds
from foldfit.families.transforms import Aim
from foldfit.graph.nodes import Node
from foldfit.losses import Loss
from foldfit.selection.validation import CrossValidation

Settings = dict[str, Any]
Check = Callable[[str, Any], Any]  # from an option's flag and its value to the checked value
Shared = TypeVar("Shared")


class Nesting(NamedTuple):
    """A search's part in a nested test, whose folds are cut so that its searches share fits."""

    splits: Splits
    fits: dict[Any, Any]  # each under a key that holds all that it depends on
    is_outermost: bool  # then each fold's fit is also the one that another search ends with


@dataclass(frozen=True, eq=False)
class Search:
    """The rows on which settings are compared, and what the policy allows there."""

    data: Dataset
    validation: CrossValidation  # under the loss that was asked for
    judge: CrossValidation  # which chooses. It differs where a few rows would decide otherwise.
    bounds: Bounds
    textbook: bool  # whether only plain methods were asked for, which are left as they are
    fixed: Settings  # by the user
    most_terms: float  # of a polynomial
    highest_degree: int
    nesting: Nesting | None = None
    _shared: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def loss(self) -> Loss:
        return self.validation.loss

    def split_by(self, splits: Splits) -> "Search":
        """Tested on other rows. The shared work is kept, since the settings were chosen with it."""
        validation, judge = (replace(own, splits=splits) for own in (self.validation, self.judge))
        search = replace(self, validation=validation, judge=judge)
        search._shared.update(self._shared)
        return search

    def shared(self, make: Callable[["Search"], Shared]) -> Shared:
        """Work that several families need, done once."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Member:
    """A fitted family."""

    node: Node
    adjusted: Settings = field(default_factory=dict)  # settings that changed with the rows
    effects: list[int] = field(default_factory=list)  # the slots whose levels have effects
    shrinks_effects: bool = True
    # For a formula that people can read: its `coefficients` and `standard_errors`, by term.
    formula: Callable[[Schema], dict[str, dict[str, float]]] | None = None
    fault: InputError | None = None  # why it only stands in for what was asked, as a fold's may


class PerSplit(SplitPath):
    """A path from `predict(training rows, x)`, which gives settings x rows."""

    def __init__(self, data: Dataset, predict: Callable[[Dataset, Floats], Floats]) -> None:
        self.data, self.predict = data, predict

    def predict_splits(self, rows: Rows, splits: Splits) -> list[Floats]:
        def predict_split(number: int) -> Floats:
            split = splits[number]
            train = self.data.take(split.train).then(lambda _: rows.take(split.train))
            return self.predict(train, rows.x[split.test])[:, :, None]

        return parallel_map(predict_split, range(len(splits)))


class Family(ABC):
    """It knows no other family, and not where its rows come from."""

    name: ClassVar[str]
    sentence: ClassVar[str]  # how it works, to be filled in with its settings
    settings: ClassVar[Mapping[str, Check]] = {}  # that options can fix
    shape: ClassVar[str] = ""  # the setting that makes it richer; any other only shrinks it
    preferred: ClassVar[Settings] = {}  # the shrinkage that wins a near tie
    textbook: ClassVar[bool] = False  # whether it learns nothing but what its settings say
    readable: ClassVar[bool] = False  # whether its coefficients mean something to a reader
    diverges: ClassVar[bool] = False  # whether one far row could let it outshout a blend

    def fits_identifiers(self, search: Search) -> bool:
        """If not, it gets the target less their shrunken effects."""
        return False

    def fixed_alternative(self, search: Search, *names: str) -> list[Settings]:
        """For settings that say one thing in different units: the grid, if one is fixed."""
        given = [name for name in names if name in search.fixed]
        if len(given) > 1:
            raise InputError(f"Give --{given[0]} or --{given[1]}, not both.")
        return [{name: search.fixed[name]} for name in given]

    def grid(self, search: Search) -> list[Settings]:
        """The settings to try, given those that are fixed."""
        return [{}]

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        """Which between them answer the grid, in order. These refit; a family can do better."""

        def predict(train: Dataset, x: Floats) -> Floats:
            return np.array(
                [self.fit(search, own, InMemory(train)).node.predict(x) for own in grid]
            )

        return [PerSplit(search.data, predict)]

    def aimed(self, search: Search, predictions: Floats) -> Aim:
        """From a setting's predictions of the validation rows. Most fits need no last step."""
        return Aim(predictions)

    def plausible(self, search: Search, grid: list[Settings], errors: Floats) -> Floats:
        """The errors, with infinity for any setting that is unsound although it tests well."""
        return errors

    @abstractmethod
    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member: ...
