"""The compiled graph: a thin Runnable whose methods pick a driver and hand over to the engine."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from langchain_core.runnables import RunnableConfig

from stepgraph.channels import BaseChannel, Topic
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.constants import TASKS
from stepgraph.drivers.asynchronous import AsyncDriver
from stepgraph.drivers.blocking import BlockingDriver, complete
from stepgraph.drivers.streaming import aiterate, iterate
from stepgraph.engine.caching import cache_namespace
from stepgraph.engine.plan import Keys, Mapper, Plan, PregelNode
from stepgraph.managed.base import ManagedValueSpec
from stepgraph.pregel import calls, configs
from stepgraph.pregel.calls import Options
from stepgraph.pregel.description import Described
from stepgraph.pregel.node_builder import NodeBuilder
from stepgraph.pregel.threads import Place
from stepgraph.pregel.validation import validate
from stepgraph.runtime import RunControl
from stepgraph.types import (
    All,
    CachePolicy,
    Checkpointer,
    Command,
    Durability,
    RetryPolicy,
    Send,
    StateSnapshot,
    StateUpdate,
    StreamMode,
    ensure_valid_checkpointer,
)
from stepgraph.typing import ContextT, InputT, OutputT, StateT
from stepgraph.warnings import renamed

if TYPE_CHECKING:
    from stepgraph.cache.base import BaseCache
    from stepgraph.store.base import BaseStore

__all__ = ["NodeBuilder", "Pregel"]

Modes: TypeAlias = StreamMode | Sequence[StreamMode]
Breakpoints: TypeAlias = All | Sequence[str]


class Pregel(Described[StateT, ContextT, InputT, OutputT]):
    """Nodes that read and write channels, in steps. `StateGraph` and `@entrypoint` compile to one.

    Attributes:
        stream_eager: Whether `stream` yields while a node runs, whatever the mode.
        step_timeout: The seconds that one step may take.
        strict: Whether likely mistakes raise, rather than warn.
    """

    name: str
    strict = False
    _output_mapper: Mapper | None = None
    _state_mapper: Mapper | None = None

    def __init__(
        self,
        *,
        nodes: Mapping[str, PregelNode | NodeBuilder],
        channels: Mapping[str, BaseChannel | ManagedValueSpec] | None,
        input_channels: Keys,
        output_channels: Keys,
        auto_validate: bool = True,
        stream_mode: StreamMode = "values",
        stream_eager: bool = False,
        stream_channels: Keys | None = None,
        interrupt_after_nodes: Breakpoints = (),
        interrupt_before_nodes: Breakpoints = (),
        step_timeout: float | None = None,
        debug: bool | None = None,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] = (),
        cache_policy: CachePolicy | None = None,
        context_schema: type[ContextT] | None = None,
        config: RunnableConfig | None = None,
        name: str = "LangGraph",
        stream_transformers: Sequence[Any] | None = None,
        **deprecated_kwargs: Any,
    ) -> None:
        if "config_type" in deprecated_kwargs:
            renamed("config_type", "context_schema")
        self.nodes = {key: _named(key, node) for key, node in nodes.items()}
        self.channels = dict(channels or {})
        if type(self.channels.setdefault(TASKS, Topic(Send))) is not Topic:
            raise ValueError(f"Channel name {TASKS!r} is reserved.")
        self.input_channels = input_channels
        self.output_channels = output_channels
        self.stream_mode = stream_mode
        self.stream_eager = stream_eager
        self.stream_channels = stream_channels
        self.interrupt_after_nodes = interrupt_after_nodes
        self.interrupt_before_nodes = interrupt_before_nodes
        self.step_timeout = step_timeout
        self.debug = bool(debug)
        self.checkpointer = ensure_valid_checkpointer(checkpointer)
        self.store = store
        self.cache = cache
        self.retry_policy = as_policies(retry_policy)
        self.cache_policy = cache_policy
        self.context_schema = context_schema or deprecated_kwargs.get("config_type")
        self.config = config
        self.name = name
        self.stream_transformers = tuple(stream_transformers or ())
        if auto_validate:
            validate(self)
        self._plan = self._make_plan()

    def _make_plan(self) -> Plan:
        return Plan(self.nodes, self.channels, self.input_channels)

    def validate(self) -> Self:
        """Check the graph's names, and take up any change made to its nodes or channels."""
        validate(self)
        self._plan = self._make_plan()
        return self

    @property
    def trigger_to_nodes(self) -> Mapping[str, Sequence[str]]:
        """For each channel, the nodes that it starts."""
        return self._plan.woken_by

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        """Return a graph like this one, with some attributes replaced."""
        twin = copy(self)
        vars(twin).update(update or {})
        if not {"nodes", "channels", "input_channels"}.isdisjoint(update or ()):
            twin.validate()
        return twin

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Self:
        """Return a graph like this one, whose calls start from the given config."""
        return self.copy({"config": configs.merged(self.config, config, kwargs)})

    def invoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        version: Literal["v1", "v2"] = "v1",
        **kwargs: Any,
    ) -> Any:
        """Run until the graph ends or pauses, and return its output.

        Args:
            input: A new turn. `None` continues the thread, and a `Command` answers or redirects.
            context: What nodes get as `runtime.context`. It is not saved.
            stream_mode: Any but `"values"` returns the list of that mode's chunks.
            print_mode: Modes whose chunks are printed.
            durability: When checkpoints are stored: before the next step (`"sync"`, the default),
                while it runs (`"async"`), or when the run ends (`"exit"`).
            version: `"v2"` returns a `GraphOutput`. Otherwise the questions of a paused run are
                in the output, under `"__interrupt__"`.
        """
        options = Options(
            context, stream_mode, print_mode, output_keys, interrupt_before, interrupt_after,
            durability, control, version, kwargs,
        )  # fmt: skip
        return complete(calls.invoke(self, BlockingDriver(), input, config, options))

    async def ainvoke(
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        version: Literal["v1", "v2"] = "v1",
        **kwargs: Any,
    ) -> Any:
        """Async form of `invoke`. Sync nodes run in threads."""
        options = Options(
            context, stream_mode, print_mode, output_keys, interrupt_before, interrupt_after,
            durability, control, version, kwargs,
        )  # fmt: skip
        return await calls.invoke(self, AsyncDriver(), input, config, options)

    def stream(  # type: ignore[override]
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Literal["v1", "v2"] = "v1",
        **kwargs: Any,
    ) -> Iterator[Any]:
        """Like `invoke`, but yield chunks as the run goes. Closing the iterator stops the run.

        A chunk is `data`, or `(mode, data)` for a list of modes. `subgraphs=True` adds the chunks
        of subgraphs and puts the namespace first. With `version="v2"`, each is a `StreamPart`.
        """
        options = Options(
            context, stream_mode, print_mode, output_keys, interrupt_before, interrupt_after,
            durability, control, version, {**kwargs, "subgraphs": subgraphs, "debug": debug},
        )  # fmt: skip
        yield from iterate(calls.stream(self, BlockingDriver(), input, config, options))

    def astream(  # type: ignore[override]
        self,
        input: InputT | Command[Any] | None,
        config: RunnableConfig | None = None,
        *,
        context: ContextT | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Literal["v1", "v2"] = "v1",
        **kwargs: Any,
    ) -> AsyncIterator[Any]:
        """Async form of `stream`."""
        options = Options(
            context, stream_mode, print_mode, output_keys, interrupt_before, interrupt_after,
            durability, control, version, {**kwargs, "subgraphs": subgraphs, "debug": debug},
        )  # fmt: skip
        return aiterate(lambda: calls.stream(self, AsyncDriver(), input, config, options))

    def stream_events(self, *args: Any, **kwargs: Any) -> Any:
        """As on any Runnable, but for `version="v3"`, which is not supported."""
        return super().stream_events(*args, **_without_v3(kwargs))

    def astream_events(self, *args: Any, **kwargs: Any) -> Any:
        """As on any Runnable, but for `version="v3"`, which is not supported."""
        return super().astream_events(*args, **_without_v3(kwargs))

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Return the thread as it stands, or the checkpoint that `config` names.

        With `subgraphs`, each task's `state` is its subgraph's snapshot, not a config for it.
        """
        return complete(Place(self, BlockingDriver(), config).state(subgraphs))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Async form of `get_state`."""
        return await Place(self, AsyncDriver(), config).state(subgraphs)

    def get_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """Yield the thread's checkpoints, newest first. `filter` matches their metadata."""
        place = Place(self, BlockingDriver(), config)
        found = place.saver.list(place.history_config, filter=filter, before=before, limit=limit)
        if not isinstance(place.saver, Saver):
            # Other savers may hold a lock while they list, and the caller may use them meanwhile.
            found = (complete(place.filled(saved)) for saved in list(found))
        yield from map(place.snapshot, found)

    async def aget_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        """Async form of `get_state_history`."""
        place = Place(self, AsyncDriver(), config)
        found = place.saver.alist(place.history_config, filter=filter, before=before, limit=limit)
        if isinstance(place.saver, Saver):
            async for saved in found:
                yield place.snapshot(saved)
        else:
            for saved in [each async for each in found]:
                yield place.snapshot(await place.filled(saved))

    def update_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
    ) -> RunnableConfig:
        """Write `values` as if `as_node`, by default the node that ran last, had returned them.

        That node's edges and routers choose what runs next. Returns the new checkpoint's config.
        """
        return self.bulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    async def aupdate_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
    ) -> RunnableConfig:
        """Async form of `update_state`."""
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Make one checkpoint for each list of updates, and return the last one's config."""
        return complete(Place(self, BlockingDriver(), config).update(supersteps))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Async form of `bulk_update_state`."""
        return await Place(self, AsyncDriver(), config).update(supersteps)

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Forget the cached results of the named nodes, or of all."""
        cache, namespaces = self._cached(nodes)
        cache.clear(namespaces)

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Async form of `clear_cache`."""
        cache, namespaces = self._cached(nodes)
        await cache.aclear(namespaces)

    def _cached(self, names: Sequence[str] | None) -> tuple[BaseCache[Any], list[tuple[str, ...]]]:
        if self.cache is None:
            raise ValueError("This graph has no cache to clear.")
        known = (self.nodes[name] for name in names or self.nodes if name in self.nodes)
        return self.cache, list(map(cache_namespace, known))


def _named(name: str, node: PregelNode | NodeBuilder) -> PregelNode:
    node = node.build() if isinstance(node, NodeBuilder) else node
    return node if node.name == name else node.copy({"name": name})


def as_policies(given: RetryPolicy | Sequence[RetryPolicy] | None) -> Sequence[RetryPolicy]:
    """Return no, one or several retry policies as a sequence."""
    return (given,) if isinstance(given, RetryPolicy) else given or ()


def _without_v3(kwargs: dict[str, Any]) -> dict[str, Any]:
    if kwargs.get("version") == "v3":
        raise NotImplementedError(
            'stream_events(version="v3") is deprecated in LangGraph and left out of stepgraph. '
            'Use stream(stream_mode=[...], version="v2") or astream_events(version="v2").'
        )
    return {key: value for key, value in kwargs.items() if key != "transformers"}
