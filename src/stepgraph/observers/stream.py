"""One call of `stream`: what its reader asked for, and the chunks that wait for it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from stepgraph._namespace import Namespace
from stepgraph.constants import INTERRUPT
from stepgraph.engine.plan import Mapper
from stepgraph.types import Interrupt

# The segments of a namespace, as the plain tuple that chunks carry.
Segments: TypeAlias = tuple[str, ...]
# Where a chunk comes from, its mode, its data, and the questions that a `values` chunk carries.
Event: TypeAlias = tuple[Segments, str, Any, Sequence[Interrupt]]

_MADE_INSIDE_NODES = frozenset({"messages", "custom", "tools"})


def namespace_of(ns: str) -> Segments:
    """Split a namespace into the tuple that chunks carry."""
    return tuple(Namespace.parse(ns))


class Stream:
    """Any thread may `put`; the run that the reader called takes the chunks out.

    Attributes:
        modes: What to produce: the modes to yield and the modes to print.
        held: Questions of subgraphs, which wait until the whole run is saved.
        seen: The ids of the messages that the reader has, or gave.
        graphs_of: For the namespace of each `@task` call, that of the graph it streams under.
        collected: Where the chunks go, if `invoke` is the reader.
        output_mapper: With `state_mapper`, makes the typed values of `version="v2"`. As in
            LangGraph, these are the streamed graph's, also for the chunks of its subgraphs.
    """

    ns: Segments = ()
    wake: Callable[[], None]
    collected: list[Any] | None = None
    output_mapper: Mapper | None = None
    state_mapper: Mapper | None = None

    def __init__(
        self,
        mode: str | Sequence[str],
        printed: Sequence[str],
        *,
        subgraphs: bool,
        is_v2: bool,
    ) -> None:
        self._is_bare = isinstance(mode, str)
        self._yielded = frozenset((mode,) if isinstance(mode, str) else mode)
        self._printed = printed
        self.modes = self._yielded.union(printed)
        self.subgraphs = subgraphs
        self.is_v2 = is_v2
        self.is_live = subgraphs or not self.modes.isdisjoint(_MADE_INSIDE_NODES)
        self.events: deque[Event] = deque()
        self.held: list[Event] = []
        self.seen: set[str] = set()
        self.graphs_of: dict[str, Segments] = {}

    def put(self, ns: Segments, mode: str, data: Any, asked: Sequence[Interrupt] = ()) -> None:
        """Queue a chunk."""
        self.events.append((ns, mode, data, asked))
        self.wake()

    def release(self) -> None:
        """Queue the chunks that were held."""
        held, self.held = self.held, []
        self.events.extend(held)

    def take(self) -> Sequence[Any]:
        """Remove the oldest event, and return the chunk that the reader gets for it, if any."""
        ns, mode, data, asked = self.events.popleft()
        if asked and not self.is_v2:
            data = {**(data if isinstance(data, dict) else {}), INTERRUPT: asked}
        if mode in self._printed:
            where = f" \x1b[1m[graph={ns}]\x1b[0m" if ns else ""
            print(f"\x1b[1m[{mode}]\x1b[0m{where} {data}")
        if mode not in self._yielded:
            return ()
        if self.is_v2:
            part = {"type": mode, "ns": ns, "data": data}
            return ({**part, "interrupts": tuple(asked)} if mode == "values" else part,)
        if self.subgraphs:
            return ((ns, data) if self._is_bare else (ns, mode, data),)
        return (data if self._is_bare else (mode, data),)
