"""The base of values that are computed from a run's progress."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, Protocol, TypeAlias, TypeGuard

from typing_extensions import TypeVar

__all__ = ["ManagedValue", "ManagedValueMapping", "ManagedValueSpec", "is_managed_value"]

V = TypeVar("V", default=Any)


class Progress(Protocol):
    """The step that is running, and the last that the recursion limit allows."""

    step: int
    stop: int


class ManagedValue(ABC, Generic[V]):
    """Name a subclass in `Annotated[type, Subclass]` to have a key computed on each read."""

    @staticmethod
    @abstractmethod
    def get(scratchpad: Progress) -> V:
        """Return the value at this point of the run."""


ManagedValueSpec: TypeAlias = type[ManagedValue]
ManagedValueMapping: TypeAlias = dict[str, ManagedValueSpec]


def is_managed_value(value: Any) -> TypeGuard[ManagedValueSpec]:
    """Tell whether `value` is a subclass of `ManagedValue`."""
    return isinstance(value, type) and issubclass(value, ManagedValue)
