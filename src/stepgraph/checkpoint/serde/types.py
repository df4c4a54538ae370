"""Names that savers written for LangGraph import from here."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from stepgraph.constants import ERROR, INTERRUPT, RESUME, TASKS

__all__ = ["ERROR", "INTERRUPT", "RESUME", "SCHEDULED", "TASKS", "ChannelProtocol", "SendProtocol"]

SCHEDULED: Final = "__scheduled__"

Value = TypeVar("Value", covariant=True)
Update = TypeVar("Update", contravariant=True)
C = TypeVar("C")


class _DeltaSnapshot(NamedTuple):
    """The whole value of a `DeltaChannel`, which LangGraph stores only now and then."""

    value: Any


class ChannelProtocol(Protocol[Value, Update, C]):
    """What a saver may ask of a channel."""

    def checkpoint(self) -> C | None:
        """Return what is to be stored."""

    def from_checkpoint(self, checkpoint: C | None) -> Self:
        """Return a channel like this one that holds what was stored."""

    def update(self, values: Sequence[Update]) -> bool:
        """Merge a step's writes, and tell whether anything changed."""

    def get(self) -> Value:
        """Return the value."""

    def consume(self) -> bool:
        """Note that a node has read the value, and tell whether anything changed."""


@runtime_checkable
class SendProtocol(Protocol):
    """The shape of a `Send`."""

    node: str
    arg: Any
