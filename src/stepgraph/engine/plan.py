"""A graph as the engine runs it: everything that can be decided before the first step."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, TypeAlias

from langchain_core.runnables import Runnable, RunnableConfig

from stepgraph._runnable import RunnableCallable, as_action
from stepgraph.channels import BaseChannel, EphemeralValue, LastValue, UntrackedValue
from stepgraph.channels.named_barrier_value import NamedBarrierValue
from stepgraph.constants import BRANCH_PREFIX, TAG_HIDDEN, TASKS
from stepgraph.engine.migration import Migration
from stepgraph.engine.nesting import graphs_in
from stepgraph.managed.base import ManagedValueSpec
from stepgraph.types import CachePolicy, RetryPolicy, TimeoutPolicy, TracePolicy

Write: TypeAlias = tuple[str, Any]
Keys: TypeAlias = str | Sequence[str]
Mapper: TypeAlias = Callable[[Any], Any]

# How a channel is held during a run. The common kinds need no channel object.
PLAIN: Final = 1  # an entry in a dict
SIGNAL: Final = 2  # an edge that was taken: a member of a set
SENDS: Final = 3  # the list of `Send`s for the next step
OBJECT: Final = 4  # a `BaseChannel`


@dataclass(slots=True, eq=False)
class Router:
    """A conditional edge: reads `channels`, and `ends` maps its results to node names."""

    name: str
    action: RunnableCallable
    channels: Keys
    mapper: Mapper | None
    ends: Mapping[Hashable, str] | None
    traces_itself: bool


@dataclass(slots=True, eq=False)
class PregelNode:
    """A node: what starts it, what it reads and calls, and where its result goes.

    Attributes:
        bound: The user's code; `None` passes the input through.
        channels: What the input is read from: one channel's value, or a dict of several.
        collect: Takes a result, the `Attempt` and the `Run`, and adds the result's writes to the
            attempt.
        edges: Writes made whenever the node finishes.
        destinations: For drawing only: where the node's `Command`s may go, with labels.
    """

    name: str
    bound: Runnable[Any, Any] | None
    triggers: list[str]
    channels: Keys
    collect: Callable[[Any, Any, Any], None]
    mapper: Mapper | None = None
    edges: list[Write] = field(default_factory=list)
    routers: list[Router] = field(default_factory=list)
    writes_to: Sequence[str] = ()
    destinations: Mapping[str, str | None] | None = None
    tags: Sequence[str] = ()
    metadata: Mapping[str, Any] | None = None
    retry_policy: Sequence[RetryPolicy] = ()
    cache_policy: CachePolicy | None = None
    timeout: TimeoutPolicy | None = None
    trace_policy: TracePolicy | None = None
    error_handler_node: str | None = None
    is_error_handler: bool = False
    former_names: Sequence[str] = ()
    at_most_once: bool = False
    action: RunnableCallable | None = field(init=False)
    _subgraphs: Sequence[Any] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.action = None if self.bound is None else as_action(self.bound)

    @property
    def subgraphs(self) -> Sequence[Any]:
        """The graph that the node is, or that its code names. Looked for on first use."""
        if self._subgraphs is None:
            self._subgraphs = graphs_in(self.bound)
        return self._subgraphs

    @property
    def is_hidden(self) -> bool:
        """Whether the node is left out of streams and of `"*"` breakpoints."""
        return TAG_HIDDEN in self.tags

    @property
    def has_policies(self) -> bool:
        """Whether running the node takes more than one plain attempt."""
        return bool(
            self.retry_policy or self.cache_policy or self.timeout or self.error_handler_node
        )

    def copy(self, update: Mapping[str, Any]) -> PregelNode:
        """Return a node like this one, with some attributes replaced."""
        twin = replace(self, **update)
        if "bound" not in update:
            twin.action = self.action
        return twin

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Call the node by itself, as a unit test would."""
        return input if self.bound is None else self.bound.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Async form of `invoke`."""
        return input if self.bound is None else await self.bound.ainvoke(input, config, **kwargs)


class Plan:
    """The nodes and channels of a graph, indexed so that a step never scans them.

    Attributes:
        woken_by: For each channel, the nodes it triggers.
        waking_values: The triggers that are not signals.
        consumed_by: For each node, those of its triggers that are channel objects.
        jumps: For each node that an edge can reach, the write that does so.
        eager: Channels that may have a value before anything is written to them.
        guarded: Nodes with policies.
        warned: The sites of mistakes that have been reported.
        version: That of the graph. `migrations` lead to it, each by the version that it makes.
        prepare_input: Gives ids to the messages of a run's input, before it is stored. It also
            takes the `Run`.
        prepare_writes: Does the same for writes that do not come from a node.
    """

    version = 1
    migrations: Mapping[int, Migration] = {}
    prepare_input: Callable[[Any, Any], Any] | None = None
    prepare_writes: Callable[[list[Write], Any], list[Write]] | None = None

    def __init__(
        self,
        nodes: Mapping[str, PregelNode],
        channels: Mapping[str, BaseChannel | ManagedValueSpec],
        input_channels: Keys,
    ) -> None:
        self.nodes = nodes
        self.input_channels = input_channels
        self.channels = {k: c for k, c in channels.items() if not isinstance(c, type)}
        self.managed = {k: c for k, c in channels.items() if isinstance(c, type)}
        self.kinds = {name: _kind(name, channel) for name, channel in self.channels.items()}
        self.kinds[TASKS] = SENDS
        objects = {k: self.channels[k] for k, kind in self.kinds.items() if kind is OBJECT}
        self.eager = [name for name, channel in objects.items() if _is_eager(channel)]
        self.untracked = {k for k, c in objects.items() if isinstance(c, UntrackedValue)}
        self.expiring = {name for name, channel in objects.items() if channel._may_expire}
        self.finishing = {k for k, c in objects.items() if type(c).finish is not BaseChannel.finish}
        self.guarded = {name for name, node in nodes.items() if node.has_policies}
        self.warned: set[str] = set()
        self.woken_by: dict[str, list[str]] = {}
        self.consumed_by: dict[str, list[str]] = {}
        self.jumps: dict[str, Write] = {}
        for name, node in nodes.items():
            for trigger in node.triggers:
                self.woken_by.setdefault(trigger, []).append(name)
                if trigger in objects:
                    self.consumed_by.setdefault(name, []).append(trigger)
                if trigger.startswith(BRANCH_PREFIX):
                    self.jumps[name] = (trigger, None)
        self.waking_values = {key for key in self.woken_by if self.kinds.get(key) is not SIGNAL}


def _kind(name: str, channel: BaseChannel) -> int:
    if type(channel) is LastValue:
        return PLAIN
    return SIGNAL if type(channel) is EphemeralValue and name.startswith(BRANCH_PREFIX) else OBJECT


def _is_eager(channel: BaseChannel) -> bool:
    # A graph may have thousands of joins and deferred nodes, which all start out empty.
    if isinstance(channel, NamedBarrierValue) or channel.key.startswith(BRANCH_PREFIX):
        return False
    return type(channel) is not EphemeralValue
