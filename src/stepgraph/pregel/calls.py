"""From a call of `invoke` or `stream` to a run of the engine, and back to its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, cast, get_args

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel

from stepgraph.checkpoint.opening import open_journal
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_TASK,
    INTERRUPT,
    NS_SEP,
)
from stepgraph.engine.ledger import Ledger
from stepgraph.engine.loop import execute
from stepgraph.engine.run import Run
from stepgraph.engine.stored import without_task_ids
from stepgraph.errors import suggest
from stepgraph.observers import tracing
from stepgraph.observers.chunks import ChunkObserver, View, typed
from stepgraph.observers.messages import TokensHandler
from stepgraph.observers.stream import Stream, namespace_of
from stepgraph.observers.tools import ToolEventsHandler
from stepgraph.pregel import configs
from stepgraph.runtime import RunControl, ServerInfo
from stepgraph.types import All, Durability, GraphOutput, StreamMode, ensure_valid_checkpointer
from stepgraph.warnings import renamed

if TYPE_CHECKING:
    from stepgraph.engine.ports import Driver
    from stepgraph.engine.task import Task
    from stepgraph.pregel.main import Pregel

_DURABILITIES = ("sync", "async", "exit")


@dataclass(slots=True)
class Options:
    """The keyword arguments of a call. `extra` holds the rarely used ones."""

    context: Any
    stream_mode: str | Sequence[str] | None
    print_mode: str | Sequence[str]
    output_keys: str | Sequence[str] | None
    interrupt_before: All | Sequence[str] | None
    interrupt_after: All | Sequence[str] | None
    durability: Durability | None
    control: RunControl | None
    version: str
    extra: dict[str, Any]


async def invoke(
    graph: Pregel, driver: Driver, input: Any, config: RunnableConfig | None, options: Options
) -> Any:
    """Run to the end, and return the output or, for other stream modes, the list of chunks."""
    run = new_run(graph, driver, config, options, graph.output_channels)
    wants_chunks, stream = options.stream_mode != "values", None
    printed = _printed_modes(graph, options)
    if wants_chunks or printed:
        stream = _new_stream(graph, run, options, printed, yields=wants_chunks)
        stream.collected = []
    await conduct(graph, run, input, stream)
    if stream is not None and wants_chunks:
        return stream.collected
    result = run.result()
    if options.version == "v2":
        return GraphOutput(typed(graph._output_mapper, result), tuple(run.interrupts))
    if run.interrupts:
        return {**(result if isinstance(result, dict) else {}), INTERRUPT: list(run.interrupts)}
    return result


async def stream(
    graph: Pregel, driver: Driver, input: Any, config: RunnableConfig | None, options: Options
) -> None:
    """Run to the end, suspending at each chunk."""
    run = new_run(graph, driver, config, options, graph.stream_channels_asis)
    reader = _new_stream(graph, run, options, _printed_modes(graph, options), yields=True)
    await conduct(graph, run, input, reader)


def _printed_modes(graph: Pregel, options: Options) -> Sequence[str]:
    debug, modes = options.extra.get("debug"), options.print_mode
    if graph.debug if debug is None else debug:
        return ("updates", "values")
    return (modes,) if isinstance(modes, str) else modes


def _new_stream(
    graph: Pregel, run: Run, options: Options, printed: Sequence[str], *, yields: bool
) -> Stream:
    mode = options.stream_mode
    if mode is None:
        mode = graph.stream_mode if run.parent is None else "values"
    subgraphs, is_v2 = bool(options.extra.get("subgraphs")), options.version == "v2"
    stream = Stream(mode if yields else (), printed, subgraphs=subgraphs, is_v2=is_v2)
    _warn_of_unknown(run, "stream mode", stream.modes, get_args(StreamMode))
    stream.ns, stream.wake = namespace_of(run.ns), run.driver.wake
    stream.is_live = stream.is_live or graph.stream_eager
    return stream


def _warn_of_unknown(run: Run, kind: str, names: Iterable[str], known: Sequence[str]) -> None:
    for name in set(names).difference(known):
        message = f"The {kind} {name!r} is unknown, so it has no effect.{suggest(name, known)}"
        run.complain(f"{kind} {name}", message)


async def conduct(graph: Pregel, run: Run, input: Any, stream: Stream | None) -> None:
    """Connect a run to its readers and its callback handlers, and execute it."""
    above = run.parent and cast("ChunkObserver | None", run.parent.run.observer)
    outer = above.for_subgraphs if above else ()
    handlers: list[BaseCallbackHandler] = []
    if stream is not None or outer:
        keys = graph.stream_channels_asis
        view = View(keys, graph._output_mapper, graph._state_mapper)
        run.observer = ChunkObserver(run, view, stream, outer)
    if stream is not None:
        if "messages" in stream.modes:
            handlers.append(TokensHandler(stream))
        if "tools" in stream.modes:
            handlers.append(ToolEventsHandler())
    tracer, task = None, run.parent
    if task and task.node.bound is graph and not (graph.config or task.run.tracer or task.timeout):
        # No code has run that could have added a handler, and looking for one is slow.
        run.make_callbacks = task.run.make_callbacks
    else:
        tracer = tracing.connect(run, graph.name, handlers)
    if tracer is None:
        await execute(run, input)
    else:
        await tracer.trace_run(input, partial(execute, run, input))
    run.release()


def new_run(
    graph: Pregel,
    driver: Driver,
    given: RunnableConfig | None,
    options: Options,
    default_keys: str | Sequence[str],
) -> Run:
    """Set up a run from the graph's settings, the call's, and those of the node that called."""
    config = configs.for_call(graph.config, given)
    run, configurable = Run(graph._plan, driver, config), config[CONF]
    run.output_keys = default_keys
    if options.output_keys is not None:
        run.output_keys = check_channels(graph, options.output_keys, "output_keys")
    run.interrupt_before = options.interrupt_before or graph.interrupt_before_nodes
    run.interrupt_after = options.interrupt_after or graph.interrupt_after_nodes
    run.retry_policy, run.cache_policy = graph.retry_policy, graph.cache_policy
    run.step_timeout, run.strict = graph.step_timeout, graph.strict
    if options.interrupt_before or options.interrupt_after:
        named = (each or () for each in (options.interrupt_before, options.interrupt_after))
        _warn_of_unknown(run, "breakpoint", chain(*named), ("*", *graph.nodes))
    run.store, run.cache, run.control = graph.store, graph.cache, options.control
    if options.context is not None:
        run.context = _as_context(graph.context_schema, options.context)
    if (runtime := configurable.get(CONFIG_KEY_RUNTIME)) is not None:
        run.server_info = runtime.server_info
        run.control = run.control or runtime.control
        run.store = run.store if runtime.store is None else runtime.store
        run.context = runtime.context if run.context is None else run.context
    if run.server_info is None and configurable:
        run.server_info = _server_info(configurable)
    durability = _durability(options)
    if (parent := configurable.get(CONFIG_KEY_TASK)) is not None:
        _nest(graph, run, parent, durability)
    elif (saver := root_saver(graph, config)) is not None:
        run.saver = saver
        journal = open_journal(saver, thread_of(config), "", config)
        run.ledger = Ledger(run, journal, durability or "sync")
    return run


def _server_info(configurable: dict[str, Any]) -> ServerInfo | None:
    """Read the keys under which a server names the assistant and the user of a run."""
    assistant_id, graph_id = configurable.get("assistant_id"), configurable.get("graph_id")
    if assistant_id is None and graph_id is None:
        return None
    user = configurable.get("langgraph_auth_user")
    user = user if hasattr(user, "identity") else None
    return ServerInfo(str(assistant_id or ""), str(graph_id or ""), user)


def _nest(graph: Pregel, run: Run, parent: Task, durability: Durability | None) -> None:
    """Make `run` a subgraph of the task that called it."""
    above = parent.run
    run.parent, run.saver = parent, above.saver
    run.strict = run.strict or above.strict
    run.parents = {**above.parents, above.ns: parent.checkpoint_id}
    run.cache = run.cache if above.cache is None else above.cache
    run.is_stateful = graph.checkpointer is True
    ns, position = parent.ns, parent.count("subgraph")
    ns = without_task_ids(ns) if run.is_stateful else ns
    run.ns = f"{ns}{NS_SEP}{position}" if position else ns
    if parent.first_subgraph_ns is not None and not position and not run.is_stateful:
        run.ns = parent.first_subgraph_ns
    ledger = above.ledger or above.root.ledger
    if ledger is not None and graph.checkpointer is not False:
        run.ledger = Ledger(run, ledger.journal.child(run.ns), durability or ledger.durability)


def root_saver(graph: Pregel, config: RunnableConfig) -> Any:
    """Return the saver of a call that no node made, if it has one."""
    saver, given = graph.checkpointer, config[CONF].get(CONFIG_KEY_CHECKPOINTER)
    if saver is False:
        return None
    if saver is True and given is None:
        raise RuntimeError(
            "checkpointer=True is for subgraphs, which then remember across calls. A root graph "
            "needs a saver, such as checkpointer=InMemorySaver()."
        )
    return ensure_valid_checkpointer(saver if given is None else given)


def thread_of(config: RunnableConfig) -> str:
    """Return the thread that a config names, or explain that it must name one."""
    thread_id = config[CONF].get("thread_id")
    if thread_id is None or thread_id == "":
        raise ValueError(
            "This graph has a checkpointer, so the config needs a thread_id: "
            '{"configurable": {"thread_id": "1"}}.'
        )
    return str(thread_id)


def check_channels(graph: Pregel, keys: str | Sequence[str], role: str) -> str | Sequence[str]:
    """Return `keys`, or explain that one of them is no channel of the graph."""
    for key in (keys,) if isinstance(keys, str) else keys:
        if key not in graph.channels:
            raise ValueError(
                f"{role} names {key!r}, which the graph does not have."
                + suggest(key, graph.channels)
            )
    return keys


def _durability(options: Options) -> Durability | None:
    durability = options.durability
    if (during := options.extra.get("checkpoint_during")) is not None:
        renamed("checkpoint_during", "durability")
        if durability is not None:
            raise ValueError("Give durability alone: checkpoint_during is its older form.")
        return "async" if during else "exit"
    if durability is not None and durability not in _DURABILITIES:
        raise ValueError(f"durability is one of {_DURABILITIES}, not {durability!r}.")
    return durability


def _as_context(schema: Any, context: Any) -> Any:
    is_class = isinstance(schema, type) and (issubclass(schema, BaseModel) or is_dataclass(schema))
    return schema(**context) if is_class and isinstance(context, dict) else context
