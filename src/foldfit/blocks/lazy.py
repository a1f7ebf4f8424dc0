"""A property that is worked out once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Like `cached_property`, which in Python 3.11 makes every instance wait on one lock."""

    def __init__(self, make: Callable[[Any], Value]) -> None:
        self.make, self.__doc__ = make, make.__doc__

    def __get__(self, instance: Any, _: type | None = None) -> Value:
        value = instance.__dict__[self.make.__name__] = self.make(instance)
        return value
