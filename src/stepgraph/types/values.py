"""The values that nodes and callers hand to the engine."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Literal

from langchain_core.messages.tool import ToolOutputMixin
from typing_extensions import TypeVar
from xxhash import xxh3_128_hexdigest

from stepgraph.types.policies import Timeout, TimeoutPolicy
from stepgraph.warnings import renamed

N = TypeVar("N", bound=Hashable, default=Any)
ResponseT = TypeVar("ResponseT", default=Any)


class Send:
    """Run `node` in the next step with `arg` as its input in place of the state."""

    __slots__ = ("arg", "node", "timeout")

    def __init__(self, /, node: str, arg: Any, *, timeout: Timeout = None) -> None:
        self.node = node
        self.arg = arg
        self.timeout = None if timeout is None else TimeoutPolicy.coerce(timeout)

    def __hash__(self) -> int:
        return hash((self.node, self.arg, self.timeout))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Send) and (
            (self.node, self.arg, self.timeout) == (other.node, other.arg, other.timeout)
        )

    def __repr__(self) -> str:
        timeout = "" if self.timeout is None else f", timeout={self.timeout!r}"
        return f"Send(node={self.node!r}, arg={self.arg!r}{timeout})"


# Frozen generic classes have no slots: before Python 3.11.9, `Command[...](...)` would raise.
@dataclass(frozen=True, kw_only=True, repr=False)
class Command(ToolOutputMixin, Generic[N]):
    """Update the state, choose the next nodes, or answer an interrupt.

    Attributes:
        graph: `Command.PARENT` to address the enclosing graph; by default, this one.
        update: What a node could return as its update.
        resume: The answer to the one pending interrupt, or a dict of answers by interrupt id.
        goto: Node names or `Send`s to run next, in addition to the static edges.
    """

    graph: str | None = None
    update: Any | None = None
    resume: dict[str, Any] | Any | None = None
    goto: Send | Sequence[Send | N] | N = ()

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    def __repr__(self) -> str:
        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        return f"Command({', '.join(f'{name}={value!r}' for name, value in given if value)})"


@dataclass(slots=True)
class Overwrite:
    """Set a key to `value` without calling its reducer."""

    value: Any
    type: Literal["__overwrite__"] = "__overwrite__"


@dataclass(init=False, slots=True)
class Interrupt(Generic[ResponseT]):
    """A question that a paused run waits on.

    Attributes:
        value: What was passed to `interrupt()`.
        id: Names this question in `Command(resume={id: answer})`.
        response_schema: The JSON Schema of a valid answer, if one was given.
    """

    value: Any
    id: str
    response_schema: type[ResponseT] | dict[str, Any] | None

    def __init__(
        self,
        value: Any,
        id: str = "placeholder-id",
        *,
        response_schema: type[ResponseT] | dict[str, Any] | None = None,
        **deprecated_kwargs: Any,
    ) -> None:
        namespace = deprecated_kwargs.get("ns")
        self.value = value
        self.id = interrupt_id("|".join(namespace)) if namespace and id == "placeholder-id" else id
        self.response_schema = response_schema

    @classmethod
    def from_ns(
        cls, value: Any, ns: str, *, response_schema: type[ResponseT] | dict[str, Any] | None = None
    ) -> Interrupt[ResponseT]:
        """Make the first interrupt of the task whose namespace is `ns`."""
        return cls(value, interrupt_id(ns), response_schema=response_schema)

    @property
    def interrupt_id(self) -> str:
        """Deprecated spelling of `id`."""
        renamed("interrupt_id", "id")
        return self.id


def interrupt_id(namespace: str, position: int = 0) -> str:
    """Return the id of a task's question, given how many it has asked before."""
    return xxh3_128_hexdigest((f"{namespace}|{position}" if position else namespace).encode())
