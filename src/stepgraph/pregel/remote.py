"""A graph that runs on a server, used as if it were here. Needs `langgraph-sdk`."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, closing, nullcontext, suppress
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Graph

from stepgraph._db.base import import_extra
from stepgraph._json import checkpoint_of
from stepgraph.constants import CONF, CONFIG_KEY_CHECKPOINTER
from stepgraph.pregel import configs
from stepgraph.pregel._remote_call import RemoteCall, RemoteException
from stepgraph.pregel._remote_json import config_at, drawing_of, snapshot_of
from stepgraph.pregel.protocol import PregelProtocol
from stepgraph.types import All, GraphOutput, StateSnapshot, StreamMode

if TYPE_CHECKING:
    from langgraph_sdk.client import LangGraphClient, SyncLangGraphClient

__all__ = ["RemoteException", "RemoteGraph"]

Headers = dict[str, str] | None


class RemoteGraph(PregelProtocol[Any, Any, Any, Any]):
    """A graph or assistant on a server that speaks LangGraph's protocol.

    Values come back as JSON, so a message is a dict. As a node, it uses the remote thread that has
    the id of the caller's; its interrupts pause the caller, whose answers reach them.

    Args:
        assistant_id: An assistant's id, or a graph's name.
        url: The server, unless `client` (async) or `sync_client` is given.
        api_key: Sent as `x-api-key`.
        config: Laid under the config of each call.
        distributed_tracing: Whether to tell the server which LangSmith trace a run is part of.
    """

    def __init__(
        self,
        assistant_id: str,
        /,
        *,
        url: str | None = None,
        api_key: str | None = None,
        headers: Headers = None,
        client: LangGraphClient | None = None,
        sync_client: SyncLangGraphClient | None = None,
        config: RunnableConfig | None = None,
        name: str | None = None,
        distributed_tracing: bool = False,
    ) -> None:
        if url is not None:
            sdk = import_extra("langgraph_sdk", "server")
            client = client or sdk.get_client(url=url, api_key=api_key, headers=headers)
            sync_client = sync_client or sdk.get_sync_client(
                url=url, api_key=api_key, headers=headers
            )
        self.assistant_id = assistant_id
        self.name = assistant_id if name is None else name
        self.config = config
        self.distributed_tracing = distributed_tracing
        self.client = client
        self.sync_client = sync_client

    def _sync(self) -> Any:
        if self.sync_client is None:
            raise ValueError("For blocking calls, give RemoteGraph a url or a sync_client.")
        return self.sync_client

    def _async(self) -> Any:
        if self.client is None:
            raise ValueError("For async calls, give RemoteGraph a url or a client.")
        return self.client

    def copy(self, update: dict[str, Any]) -> Self:
        """Return a copy with some attributes changed."""
        changed = copy(self)
        vars(changed).update(update)
        return changed

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Self:
        """Return a copy whose calls start from this config."""
        return self.copy({"config": configs.merged(self.config, config, kwargs)})

    def get_graph(
        self,
        config: RunnableConfig | None = None,
        *,
        xray: int | bool = False,
        headers: Headers = None,
        params: Any = None,
    ) -> Graph:
        """Return the graph as something to draw. `xray` opens subgraphs: all, or to a depth."""
        read = self._sync().assistants.get_graph
        return drawing_of(read(self.assistant_id, xray=xray, headers=headers, params=params))

    async def aget_graph(
        self,
        config: RunnableConfig | None = None,
        *,
        xray: int | bool = False,
        headers: Headers = None,
        params: Any = None,
    ) -> Graph:
        """Async form of `get_graph`."""
        read = self._async().assistants.get_graph
        return drawing_of(await read(self.assistant_id, xray=xray, headers=headers, params=params))

    def _place(self, given: RunnableConfig, **request: Any) -> dict[str, Any]:
        """Return the arguments of a request about the thread and checkpoint in a config."""
        config = configs.merged(self.config, given)
        if config[CONF].get("thread_id") in (None, ""):
            raise ValueError('The config needs a thread_id: {"configurable": {"thread_id": "1"}}.')
        # A namespace that comes from the graph around this one means nothing to the server.
        checkpoint = {} if _is_passed_down(config) else checkpoint_of(config) or {}
        place = {"thread_id": str(config[CONF]["thread_id"])}
        return {**place, "checkpoint": checkpoint | place, **request}

    def get_state(
        self,
        config: RunnableConfig,
        *,
        subgraphs: bool = False,
        headers: Headers = None,
        params: Any = None,
    ) -> StateSnapshot:
        """Return the thread as it stands, or the checkpoint that `config` names."""
        request = self._place(config, subgraphs=subgraphs, headers=headers, params=params)
        with _if_not_begun(config):
            return snapshot_of(self._sync().threads.get_state(**request))
        return _blank(request)

    async def aget_state(
        self,
        config: RunnableConfig,
        *,
        subgraphs: bool = False,
        headers: Headers = None,
        params: Any = None,
    ) -> StateSnapshot:
        """Async form of `get_state`."""
        request = self._place(config, subgraphs=subgraphs, headers=headers, params=params)
        with _if_not_begun(config):
            return snapshot_of(await self._async().threads.get_state(**request))
        return _blank(request)

    def get_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
        headers: Headers = None,
        params: Any = None,
    ) -> Iterator[StateSnapshot]:
        """Yield the thread's checkpoints, newest first: ten, unless `limit` is given."""
        request = self._place(config, headers=headers, params=params)
        page = {"metadata": filter, "before": checkpoint_of(before), "limit": limit or 10}
        yield from map(snapshot_of, self._sync().threads.get_history(**request, **page))

    async def aget_state_history(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
        headers: Headers = None,
        params: Any = None,
    ) -> AsyncIterator[StateSnapshot]:
        """Async form of `get_state_history`."""
        request = self._place(config, headers=headers, params=params)
        page = {"metadata": filter, "before": checkpoint_of(before), "limit": limit or 10}
        for state in await self._async().threads.get_history(**request, **page):
            yield snapshot_of(state)

    def update_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        *,
        headers: Headers = None,
        params: Any = None,
    ) -> RunnableConfig:
        """Write `values` as if `as_node` had returned them."""
        edit = self._place(config, values=values, as_node=as_node, headers=headers, params=params)
        return config_at(self._sync().threads.update_state(**edit)["checkpoint"])

    async def aupdate_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        *,
        headers: Headers = None,
        params: Any = None,
    ) -> RunnableConfig:
        """Async form of `update_state`."""
        edit = self._place(config, values=values, as_node=as_node, headers=headers, params=params)
        return config_at((await self._async().threads.update_state(**edit))["checkpoint"])

    def bulk_update_state(self, config: RunnableConfig, updates: Any) -> NoReturn:
        """Not available: the protocol has no such request."""
        raise NotImplementedError("A remote thread takes one edit at a time: use update_state.")

    async def abulk_update_state(self, config: RunnableConfig, updates: Any) -> NoReturn:
        """Not available: the protocol has no such request."""
        self.bulk_update_state(config, updates)

    def astream_events(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available: callbacks do not cross the network."""
        raise NotImplementedError("RemoteGraph has no callback events: use stream or astream.")

    def _call(
        self,
        input: Any,
        config: RunnableConfig,
        mode: str | Sequence[str] | None,
        subgraphs: bool,
        version: str,
        **options: Any,
    ) -> RemoteCall:
        options["assistant_id"] = self.assistant_id
        if self.distributed_tracing:
            options["headers"] = _with_trace(options["headers"] or {})
        return RemoteCall(input, config, mode, subgraphs, version, options)

    def stream(  # type: ignore[override]
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        context: Any = None,
        stream_mode: StreamMode | Sequence[StreamMode] | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        subgraphs: bool = False,
        headers: Headers = None,
        params: Any = None,
        version: Literal["v1", "v2"] = "v1",
        **kwargs: Any,
    ) -> Iterator[Any]:
        """Start a run and yield its chunks. Other keywords go to the SDK's `runs.stream`."""
        config = configs.merged(self.config, config)
        kwargs |= {"interrupt_before": interrupt_before, "interrupt_after": interrupt_after}
        kwargs |= {"context": context, "headers": headers, "params": params}
        call = self._call(input, config, stream_mode, subgraphs, version, **kwargs)
        if call.may_have_begun:
            call.continue_from(self.get_state(config, headers=headers, params=params))
        with closing(self._sync().runs.stream(**call.request)) as parts:
            for part in parts:
                yield from call.chunks(part)
        call.finish()

    async def astream(  # type: ignore[override]
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        context: Any = None,
        stream_mode: StreamMode | Sequence[StreamMode] | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        subgraphs: bool = False,
        headers: Headers = None,
        params: Any = None,
        version: Literal["v1", "v2"] = "v1",
        **kwargs: Any,
    ) -> AsyncIterator[Any]:
        """Async form of `stream`."""
        config = configs.merged(self.config, config)
        kwargs |= {"interrupt_before": interrupt_before, "interrupt_after": interrupt_after}
        kwargs |= {"context": context, "headers": headers, "params": params}
        call = self._call(input, config, stream_mode, subgraphs, version, **kwargs)
        if call.may_have_begun:
            call.continue_from(await self.aget_state(config, headers=headers, params=params))
        async with aclosing(self._async().runs.stream(**call.request)) as parts:
            async for part in parts:
                for chunk in call.chunks(part):
                    yield chunk
        call.finish()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Run to the end or to a pause, and return the output. Takes the keywords of `stream`."""
        last = deque(self.stream(input, config, stream_mode="values", **kwargs), maxlen=1)
        return _output(last[0] if last else None, kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Async form of `invoke`."""
        last = None
        async for chunk in self.astream(input, config, stream_mode="values", **kwargs):
            last = chunk
        return _output(last, kwargs)


def _output(chunk: Any, options: Mapping[str, Any]) -> Any:
    if options.get("version") != "v2":
        return chunk
    return GraphOutput(None) if chunk is None else GraphOutput(chunk["data"], chunk["interrupts"])


def _is_passed_down(config: RunnableConfig) -> bool:
    return CONFIG_KEY_CHECKPOINTER in config.get(CONF, {})


def _if_not_begun(config: RunnableConfig) -> AbstractContextManager[None]:
    """A node's remote thread does not exist until the node has run, which is no error."""
    missing = import_extra("langgraph_sdk.errors", "server").NotFoundError
    return suppress(missing) if _is_passed_down(config) else nullcontext()


def _blank(request: Mapping[str, Any]) -> StateSnapshot:
    return StateSnapshot({}, (), config_at(request["checkpoint"]), None, None, None, (), ())


def _with_trace(headers: dict[str, str]) -> dict[str, str]:
    from langsmith import get_current_run_tree

    tree = get_current_run_tree()
    traced = {} if tree is None else tree.to_headers()
    if "baggage" in headers and "baggage" in traced:
        traced["baggage"] = f"{headers['baggage']},{traced['baggage']}"
    return headers | traced
