"""What every channel does, and the common case of a channel that holds one value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Final, Generic, Self

from typing_extensions import TypeVar

from stepgraph.errors import EmptyChannelError, InvalidUpdateError

__all__ = ["BaseChannel"]

Value = TypeVar("Value", default=Any)
Update = TypeVar("Update", default=Any)
Checkpoint = TypeVar("Checkpoint", default=Any)

MISSING: Final[Any] = object()


class BaseChannel(ABC, Generic[Value, Update, Checkpoint]):
    """One key of the state. A graph holds a template; each run makes its own from a checkpoint."""

    # False promises that `update([])` does nothing, which spares that call in every step.
    _may_expire: ClassVar[bool] = True

    def __init__(self, typ: Any, key: str = "") -> None:
        self.typ = typ
        self.key = key

    @property
    @abstractmethod
    def ValueType(self) -> Any:
        """The type that `get` returns."""

    @property
    @abstractmethod
    def UpdateType(self) -> Any:
        """The type of one write."""

    @abstractmethod
    def from_checkpoint(self, checkpoint: Checkpoint | Any) -> Self:
        """Return a new channel like this one, holding what `checkpoint` returned earlier."""

    @abstractmethod
    def get(self) -> Value:
        """Return the value, or raise `EmptyChannelError`."""

    @abstractmethod
    def update(self, values: Sequence[Update]) -> bool:
        """Take a step's writes, possibly none, and tell whether anything changed."""

    def checkpoint(self) -> Checkpoint | Any:
        """Return what should be saved."""
        return self.get() if self.is_available() else MISSING

    def copy(self) -> Self:
        """Return a channel with the same contents that is updated separately."""
        return self.from_checkpoint(self.checkpoint())

    def is_available(self) -> bool:
        """Tell whether `get` would return a value."""
        try:
            self.get()
        except EmptyChannelError:
            return False
        return True

    def consume(self) -> bool:
        """Note that a node this channel triggered has run; tell whether anything changed."""
        return False

    def finish(self) -> bool:
        """Note that nothing else is left to run; tell whether anything changed."""
        return False


class Cell(BaseChannel[Value, Any, Any]):
    """A channel whose contents are `value`. Subclasses say how writes change it."""

    value: Any = MISSING

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._settings() == other._settings()

    # `typing` caches `Annotated[...]` by hash. It would hand one key the channel of an earlier,
    # equal declaration, with that one's lambda or settings.
    __hash__ = None  # type: ignore[assignment]

    def _settings(self) -> object:
        """What two declarations of one key must agree on."""
        return None

    @property
    def ValueType(self) -> Any:
        """The declared type."""
        return self.typ

    @property
    def UpdateType(self) -> Any:
        """The declared type."""
        return self.typ

    def copy(self) -> Self:
        """Return a channel that shares this one's value until either is updated."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def from_checkpoint(self, checkpoint: Any) -> Self:
        """Return a channel like this one that holds `checkpoint`."""
        twin = self.copy()
        twin.value = checkpoint
        return twin

    def checkpoint(self) -> Any:
        """Return the value."""
        return self.value

    def is_available(self) -> bool:
        """Tell whether there is a value."""
        return self.value is not MISSING

    def get(self) -> Value:
        """Return the value, or raise `EmptyChannelError`."""
        if not self.is_available():
            raise EmptyChannelError(f"Nothing has been written to {self.key!r}.")
        value: Value = self.value
        return value

    def _keep_last(self, values: Sequence[Any], *, only_one: bool) -> bool:
        if only_one and len(values) > 1:
            raise too_many_writes(self.key)
        if values:
            self.value = values[-1]
        return bool(values)

    def _clear(self) -> bool:
        had_value, self.value = self.value is not MISSING, MISSING
        return had_value


class Guarded(Cell[Value]):
    """A cell for which, with `guard`, two writes in one step are an error."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard

    def _settings(self) -> object:
        return self.guard


def too_many_writes(key: str, writers: Sequence[str] = ()) -> InvalidUpdateError:
    """Explain that `key` takes one write a step."""
    who = f" (by {', '.join(map(repr, writers))})" if writers else ""
    return InvalidUpdateError(
        f"Key {key!r} was written more than once in one step{who}, and has no reducer to merge "
        f"the values. Declare one, as in `Annotated[list, operator.add]`, or write it once."
    )
