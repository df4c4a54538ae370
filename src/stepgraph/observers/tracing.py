"""A run as LangChain's callback handlers see it: a tree of graph, node and router runs."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import filterfalse
from typing import Any
from uuid import UUID, uuid4

from langchain_core.callbacks import (
    AsyncCallbackManager,
    BaseCallbackHandler,
    BaseCallbackManager,
    CallbackManager,
)
from langchain_core.runnables import RunnableSequence
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)

from stepgraph import callbacks
from stepgraph.engine.instruments import Instrument, Proceed
from stepgraph.engine.plan import Router
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt
from stepgraph.observers.messages import TokensHandler
from stepgraph.observers.sequences import stepwise
from stepgraph.observers.stream import namespace_of
from stepgraph.observers.tools import ToolEventsHandler
from stepgraph.observers.usage import UsageHandler
from stepgraph.types import Interrupt

_INTEGRATION = {"ls_integration": "langgraph"}

_log = logging.getLogger("stepgraph")


class ProgressHandler(BaseCallbackHandler):
    """Counts whatever happens below a node as progress toward its idle timeout."""

    run_inline = True

    def __init__(self, attempt: Attempt) -> None:
        for name in dir(BaseCallbackHandler):
            if name.startswith("on_"):
                setattr(self, name, lambda *args, **kwargs: attempt.show_progress())


# These handlers ignore graph and node runs, so they alone are no reason to report any.
_OURS = (TokensHandler, ToolEventsHandler, ProgressHandler, UsageHandler)


def connect(run: Run, name: str, own_handlers: Sequence[BaseCallbackHandler]) -> list[Instrument]:
    """Configure the run's callbacks. Return a tracer if any handler would hear it."""
    is_async, config = run.driver.is_async, run.settings.config
    configure = (
        get_async_callback_manager_for_config if is_async else get_callback_manager_for_config
    )
    manager: BaseCallbackManager = configure(config)
    for handler in own_handlers:
        manager.add_handler(handler)
    run.run_id = config.pop("run_id", None)
    name = config.pop("run_name", "") or name
    run.make_callbacks = partial(_untraced_callbacks, manager)
    if all(type(handler) in _OURS for handler in manager.handlers):
        return []
    manager.add_metadata({**_INTEGRATION, **manager.metadata})
    return [RunTracer(run, manager, name)]


def _untraced_callbacks(root: BaseCallbackManager, attempt: Attempt) -> BaseCallbackManager:
    """What a model inside a node needs: the handlers, and a parent, even if none hears of it."""
    manager = type(root)(
        list(root.inheritable_handlers),
        list(root.inheritable_handlers),
        root.parent_run_id or _UNTRACED,
        tags=list(root.inheritable_tags),
        inheritable_tags=list(root.inheritable_tags),
        metadata={**_INTEGRATION, **root.inheritable_metadata},
        inheritable_metadata={**_INTEGRATION, **root.inheritable_metadata},
    )
    return _watched(manager, attempt)


_UNTRACED: UUID = uuid4()


def _watched(manager: BaseCallbackManager, attempt: Attempt) -> BaseCallbackManager:
    if attempt.task.timeout is not None and attempt.task.timeout.idle_timeout is not None:
        manager.add_handler(ProgressHandler(attempt))
    return manager


class RunTracer(Instrument):
    """Reports the run, its nodes and its routers to LangChain's callback handlers."""

    _span: Any

    def __init__(self, run: Run, manager: BaseCallbackManager, name: str) -> None:
        self._run = run
        self._manager = manager
        self._name = name
        self._is_async = run.driver.is_async
        self._node_spans: dict[Attempt, Any] = {}

    async def _sent(self, outcome: Any) -> Any:
        """Finish a call of a callback manager, whichever kind it is."""
        return await outcome if self._is_async else outcome

    async def _within(
        self, span: Any, work: Awaitable[Any], shown: Callable[[Any], Any] = lambda result: result
    ) -> Any:
        try:
            result = await work
        except BaseException as error:
            await self._sent(span.on_chain_error(error))
            raise
        await self._sent(span.on_chain_end(shown(result)))
        return result

    async def _start(self, manager: Any, name: str, input: Any, run_id: Any = None) -> Any:
        return await self._sent(manager.on_chain_start(None, input, name=name, run_id=run_id))

    async def run(self, input: Any, proceed: Proceed) -> None:
        """Report the graph's own run."""
        run = self._run
        self._span = await self._start(self._manager, self._name, input, run.run_id)
        run.run_id = self._span.run_id
        await self._within(self._span, proceed(), lambda _: run.result())

    async def attempt(self, attempt: Attempt, proceed: Proceed) -> Any:
        """Report a node's run, and make it the parent of whatever the node's code runs."""
        task = attempt.task
        node, input = task.node, task.input
        if node.action is None and node.is_hidden and not node.routers:
            return await proceed()
        if task.callbacks is None:
            manager = self._span.get_child(f"graph:step:{task.step}")
        else:  # a `@task` call, which hangs below whatever called it
            kind = AsyncCallbackManager if self._is_async else CallbackManager
            manager = kind.configure(task.callbacks)
        manager.add_tags(list(node.tags))
        manager.add_metadata(task.metadata)
        if node.action is not None and node.action.explode_args:
            input = node.action._named_arguments(*input)
        if (policy := node.trace_policy) is not None:
            # The same run is reported twice: processed to tracers, and whole to other handlers.
            for_tracers = manager.copy()
            for_tracers.handlers = list(filter(_is_tracer, manager.handlers))
            manager.handlers = list(filterfalse(_is_tracer, manager.handlers))
        span = self._node_spans[attempt] = await self._start(manager, node.name, input)
        attempt.callbacks = _watched(span.get_child("seq:step:1"), attempt)
        if type(node.bound) is RunnableSequence:
            is_streamed = any(map(_is_event_stream, span.handlers))
            attempt.action = stepwise(node.bound.steps, span, is_streamed=is_streamed)
        work = self._within(span, self._streamed(span, proceed()))
        if policy is not None:
            input = _processed(policy.process_inputs, input)
            traced = await self._start(for_tracers, node.name, input, span.run_id)
            work = self._within(traced, work, partial(_processed, policy.process_outputs))
        try:
            return await work
        finally:
            del self._node_spans[attempt]

    async def _streamed(self, span: Any, work: Awaitable[Any]) -> Any:
        """Show a node's output as its one chunk to `astream_events`."""
        result = await work

        async def only_chunk() -> AsyncIterator[Any]:
            yield result

        for handler in span.handlers if self._is_async else ():
            if _is_event_stream(handler):
                async for _ in handler.tap_output_aiter(span.run_id, only_chunk()):
                    pass
        return result

    async def route(self, attempt: Attempt, router: Router, input: Any, proceed: Proceed) -> Any:
        """Report a router's run below its node's. A cached node has no run."""
        if attempt not in self._node_spans:
            return await proceed()
        node = attempt.task.node
        place = node.routers.index(router) + (3 if node.action else 2)
        manager = self._node_spans[attempt].get_child(f"seq:step:{place}")
        if router.traces_itself:
            attempt.callbacks = _watched(manager, attempt)
            return await proceed()
        span = await self._start(manager, router.action.get_name(), input)
        attempt.callbacks = _watched(span.get_child(), attempt)
        return await self._within(span, proceed())

    async def resumed(self) -> None:
        """The run continues a thread."""
        event = callbacks.GraphResumeEvent(*self._whereabouts("input"))
        await self._sent(self._lifecycle().on_resume(event))

    async def paused(self, status: str, interrupts: Sequence[Interrupt]) -> None:
        """The run paused."""
        event = callbacks.GraphInterruptEvent(*self._whereabouts(status), tuple(interrupts))
        await self._sent(self._lifecycle().on_interrupt(event))

    def _whereabouts(self, status: Any) -> tuple[Any, Any, str, tuple[str, ...]]:
        position = self._run.position
        checkpoint_id = position.checkpoint_id or position.unsaved_checkpoint_id(position.step)
        return self._run.run_id, status, checkpoint_id, namespace_of(position.settings.ns)

    def _lifecycle(self) -> Any:
        if self._is_async:
            return callbacks.get_async_graph_callback_manager_for_config(self._run.settings.config)
        return callbacks.get_sync_graph_callback_manager_for_config(self._run.settings.config)


def _is_event_stream(handler: BaseCallbackHandler) -> bool:
    return hasattr(handler, "tap_output_aiter") and type(handler) not in _OURS


def _is_tracer(handler: BaseCallbackHandler) -> bool:
    """Tell a handler that records runs from one that streams them to the caller."""
    from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer  # slow to import

    return isinstance(handler, BaseTracer | AsyncBaseTracer) and not _is_event_stream(handler)


def _processed(process: Callable[[Any], Any] | None, payload: Any) -> Any:
    try:
        return payload if process is None else process(payload)
    except Exception:
        _log.exception("A TracePolicy processor failed, so the trace has the whole payload.")
        return payload
