"""Where plugins keep their own data on the core's objects."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

T = TypeVar("T")


def extra_attribute(owner: object, name: str) -> Any:
    """For `__getattr__`: what a plugin has put into `owner.extra`."""
    try:
        return vars(owner)["extra"][name]
    except KeyError:
        raise AttributeError(f"{type(owner).__name__} has no attribute {name!r}") from None


class StashKey(Generic[T]):
    """A plugin's own place in `job.stash`, with the type of what it holds: `KEY = StashKey[int]()`."""


class Stash(dict[StashKey[Any], Any]):
    """What a plugin keeps from one of its hooks or passes to the next. No other plugin has the key."""

    def __getitem__(self, key: StashKey[T]) -> T:
        return super().__getitem__(key)
