"""The compiled graph: a thin Runnable whose methods pick a driver and hand over to the engine."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Literal, Self, TypeAlias

from langchain_core.runnables import RunnableConfig

from stepgraph.cache.base import BaseCache
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.drivers.asynchronous import AsyncDriver
from stepgraph.drivers.blocking import BlockingDriver, complete
from stepgraph.drivers.streaming import aiterate, iterate
from stepgraph.engine.caching import cache_namespace
from stepgraph.engine.plan import Keys
from stepgraph.pregel import calls, configs
from stepgraph.pregel.base import Breakpoints, GraphBase
from stepgraph.pregel.calls import Options
from stepgraph.pregel.node_builder import NodeBuilder
from stepgraph.pregel.threads import ThreadView
from stepgraph.pregel.through_stream import OutputCollector
from stepgraph.pregel.waking import Waker
from stepgraph.runtime import RunControl
from stepgraph.types import Command, Durability, StateSnapshot, StateUpdate, StreamMode
from stepgraph.typing import ContextT, InputT, OutputT, StateT

__all__ = ["NodeBuilder", "Pregel"]

Modes: TypeAlias = StreamMode | Sequence[StreamMode]


class Pregel(GraphBase[StateT, ContextT, InputT, OutputT]):
    """Nodes that read and write channels, in steps. `StateGraph` and `@entrypoint` compile to one.

    Attributes:
        stream_eager: Whether `stream` yields while a node runs, whatever the mode.
        step_timeout: The seconds that one step may take.
        strict: Whether likely mistakes raise, rather than warn.
    """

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
        if type(self).stream is _STREAM and "stream" not in vars(self):
            return complete(calls.invoke(self, BlockingDriver(), input, config, options))
        output = OutputCollector(self, options)
        for chunk in self.stream(input, config, **output.arguments):
            output.add(chunk)
        return output.result()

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
        if type(self).astream is _ASTREAM and "astream" not in vars(self):
            return await calls.invoke(self, AsyncDriver(), input, config, options)
        output = OutputCollector(self, options)
        async for chunk in self.astream(input, config, **output.arguments):
            output.add(chunk)
        return output.result()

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
        return complete(ThreadView(self, BlockingDriver(), config).state(subgraphs))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Async form of `get_state`."""
        return await ThreadView(self, AsyncDriver(), config).state(subgraphs)

    def get_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """Yield the thread's checkpoints, newest first. `filter` matches their metadata."""
        view = ThreadView(self, BlockingDriver(), config)
        found = view.saver.list(view.history_config, filter=filter, before=before, limit=limit)
        if not isinstance(view.saver, Saver):
            # Other savers may hold a lock while they list, and the caller may use them meanwhile.
            found = (complete(view.filled(saved)) for saved in list(found))
        yield from map(view.snapshot, found)

    async def aget_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        """Async form of `get_state_history`."""
        view = ThreadView(self, AsyncDriver(), config)
        found = view.saver.alist(view.history_config, filter=filter, before=before, limit=limit)
        if isinstance(view.saver, Saver):
            async for saved in found:
                yield view.snapshot(saved)
        else:
            for saved in [each async for each in found]:
                yield view.snapshot(await view.filled(saved))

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
        return complete(ThreadView(self, BlockingDriver(), config).update(supersteps))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Async form of `bulk_update_state`."""
        return await ThreadView(self, AsyncDriver(), config).update(supersteps)

    def send_event(
        self, config: RunnableConfig, name: str, payload: Any = None, *, id: str | None = None
    ) -> bool:
        """Store an event for the thread's next `wait_for_event(name)`. It runs nothing itself.

        Returns false, and stores nothing, if the thread has had an event with this `id`.
        """
        return complete(Waker(self, BlockingDriver(), config).send_event(name, payload, id))

    async def asend_event(
        self, config: RunnableConfig, name: str, payload: Any = None, *, id: str | None = None
    ) -> bool:
        """Async form of `send_event`."""
        return await Waker(self, AsyncDriver(), config).send_event(name, payload, id)

    def due_threads(self) -> list[str]:
        """Return the ids of this graph's threads that have a past deadline or an awaited event."""
        return complete(Waker(self, BlockingDriver(), None).due_threads())

    async def adue_threads(self) -> list[str]:
        """Async form of `due_threads`."""
        return await Waker(self, AsyncDriver(), None).due_threads()

    def resume_due(
        self, config: RunnableConfig | None = None, *, context: ContextT | None = None
    ) -> list[str]:
        """Continue each of `due_threads()`, and return the ids of those that this call continued.

        A thread that fails is logged and listed, and the others still run. If `config` names a
        thread, only that one is continued, if it is due, and its error is raised.
        """
        return complete(Waker(self, BlockingDriver(), config).resume_due(context))

    async def aresume_due(
        self, config: RunnableConfig | None = None, *, context: ContextT | None = None
    ) -> list[str]:
        """Async form of `resume_due`."""
        return await Waker(self, AsyncDriver(), config).resume_due(context)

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


_STREAM, _ASTREAM = Pregel.stream, Pregel.astream  # As they are before anyone wraps them.


def _without_v3(kwargs: dict[str, Any]) -> dict[str, Any]:
    if kwargs.get("version") == "v3":
        raise NotImplementedError(
            'stream_events(version="v3") is deprecated in LangGraph and left out of stepgraph. '
            'Use stream(stream_mode=[...], version="v2") or astream_events(version="v2").'
        )
    return {key: value for key, value in kwargs.items() if key != "transformers"}
