"""From a call of `invoke` or `stream` to a run of the engine, and back to its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any, cast, get_args

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from msgspec import Struct
from msgspec.structs import replace
from pydantic import BaseModel

from stepgraph import _telemetry
from stepgraph._namespace import numbered
from stepgraph.checkpoint.opening import open_journal
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_INSTRUMENTS,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_TASK,
    INTERRUPT,
)
from stepgraph.engine.context import NodeContext
from stepgraph.engine.instruments import PROCESS_WIDE, wrapped
from stepgraph.engine.loop import execute
from stepgraph.engine.plan import Keys
from stepgraph.engine.ports import Driver
from stepgraph.engine.position import Position
from stepgraph.engine.recorder import Recorder
from stepgraph.engine.run import Run
from stepgraph.engine.settings import Settings
from stepgraph.engine.task import subgraph_ns
from stepgraph.errors import suggest
from stepgraph.observers import tracing
from stepgraph.observers.chunks import ChunkObserver, Subscription, typed
from stepgraph.observers.messages import TokensHandler
from stepgraph.observers.stream import Stream, namespace_of
from stepgraph.observers.tools import ToolEventsHandler
from stepgraph.pregel import configs
from stepgraph.pregel.base import GraphBase
from stepgraph.runtime import DEFAULT_RUNTIME, RunControl, ServerInfo
from stepgraph.types import All, Durability, GraphOutput, StreamMode, ensure_valid_checkpointer
from stepgraph.warnings import renamed

_DURABILITIES = ("sync", "async", "exit")


class Options(Struct):
    """The keyword arguments of a call. `extra` holds the rarely used ones."""

    context: Any = None
    stream_mode: str | Sequence[str] | None = None
    print_mode: str | Sequence[str] = ()
    output_keys: Keys | None = None
    interrupt_before: All | Sequence[str] | None = None
    interrupt_after: All | Sequence[str] | None = None
    durability: Durability | None = None
    control: RunControl | None = None
    version: str = "v1"
    extra: dict[str, Any] = {}
    logs_writes: bool = False


async def invoke(
    graph: GraphBase, driver: Driver, input: Any, config: RunnableConfig | None, options: Options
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
    graph: GraphBase, driver: Driver, input: Any, config: RunnableConfig | None, options: Options
) -> None:
    """Run to the end, suspending at each chunk."""
    run = new_run(graph, driver, config, options, graph.stream_channels_asis)
    reader = _new_stream(graph, run, options, _printed_modes(graph, options), yields=True)
    await conduct(graph, run, input, reader)


def _printed_modes(graph: GraphBase, options: Options) -> Sequence[str]:
    debug, modes = options.extra.get("debug"), options.print_mode
    if graph.debug if debug is None else debug:
        return ("updates", "values")
    return (modes,) if isinstance(modes, str) else modes


def _new_stream(
    graph: GraphBase, run: Run, options: Options, printed: Sequence[str], *, yields: bool
) -> Stream:
    mode = options.stream_mode
    if mode is None:
        mode = graph.stream_mode if run.parent is None else "values"
    subgraphs, is_v2 = bool(options.extra.get("subgraphs")), options.version == "v2"
    stream = Stream(mode if yields else (), printed, subgraphs=subgraphs, is_v2=is_v2)
    _warn_of_unknown(run.settings, "stream mode", stream.modes, get_args(StreamMode))
    stream.ns, stream.wake = namespace_of(run.settings.ns), run.driver.wake
    stream.output_mapper, stream.state_mapper = graph._output_mapper, graph._state_mapper
    stream.is_live = stream.is_live or graph.stream_eager
    return stream


def _warn_of_unknown(
    settings: Settings, kind: str, names: Iterable[str], known: Sequence[str]
) -> None:
    for name in set(names).difference(known):
        message = f"The {kind} {name!r} is unknown, so it has no effect.{suggest(name, known)}"
        settings.warn(f"{kind} {name}", message)


async def conduct(graph: GraphBase, run: Run, input: Any, stream: Stream | None) -> None:
    """Connect a run to its readers and its instruments, and execute it."""
    outer, parent = run.outer, run.parent and run.parent.task
    above = outer and cast("ChunkObserver | None", outer.observer)
    outer_streams = above.for_subgraphs if above else () if outer else _inherited_streams(run)
    handlers: list[BaseCallbackHandler] = []
    if stream is not None or outer_streams:
        run.observer = ChunkObserver(run, graph.stream_channels_asis, stream, outer_streams)
    if stream is not None:
        if "messages" in stream.modes:
            handlers.append(TokensHandler(stream))
        if "tools" in stream.modes:
            handlers.append(ToolEventsHandler(stream))
    is_node = parent and parent.node.bound is graph and not (graph.config or parent.timeout)
    if is_node and outer and not outer.instruments:
        # No code has run that could have added a handler, and looking for one is slow.
        run.make_callbacks = outer.make_callbacks
    else:
        run.instruments = tracing.connect(run, graph.name, handlers)
    if factories := run.settings.config[CONF].get(CONFIG_KEY_INSTRUMENTS):
        run.instruments = [*(make(run) for make in factories), *run.instruments]
    if spans := _telemetry.instruments_for(run, graph.name):
        run.instruments = [*spans, *run.instruments]
    for instruments_for in PROCESS_WIDE:
        run.instruments = [*run.instruments, *instruments_for(run)]
    if run.recorder is not None:
        run.recorder.instruments = run.instruments
    await wrapped(run.instruments, "run", partial(execute, run, input), input)
    # These refer back to the run, whose state would then need the garbage collector to be freed.
    run.recorder, run.observer, run.instruments = None, None, ()


def _inherited_streams(run: Run) -> Sequence[Subscription]:
    """Sort out the streams around a graph that a node calls with a thread of its own.

    Such a run is a root, but its callbacks come from the node. A stream with `subgraphs=True` gets
    its messages and tool events. Any other must not, or it would take them for its own graph's.
    """
    config = run.settings.config
    if not isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        return ()
    subscriptions = []
    own = config["callbacks"] = manager.copy()
    for handler in manager.handlers:
        if isinstance(handler, TokensHandler | ToolEventsHandler):
            mode = "messages" if isinstance(handler, TokensHandler) else "tools"
            if handler.stream.subgraphs:
                subscriptions.append(Subscription(handler.stream, [mode]))
            else:
                own.remove_handler(handler)
    return subscriptions


def new_run(
    graph: GraphBase, driver: Driver, given: RunnableConfig | None, options: Options, keys: Keys
) -> Run:
    """Set up a run from the graph's settings, the call's, and those of the node that called.

    Args:
        keys: The output keys, unless the call names others.
    """
    config, durability = configs.for_call(graph.config, given), _durability(options)
    caller: NodeContext | None = config[CONF].get(CONFIG_KEY_TASK)
    inherited = config[CONF].get(CONFIG_KEY_RUNTIME) or DEFAULT_RUNTIME
    if options.output_keys is not None:
        keys = graph._known_channels(options.output_keys, "output_keys")
    context = _as_context(graph.context_schema, options.context)
    settings = Settings(
        graph._plan,
        config,
        keys,
        caller.run.settings.saver if caller else _root_saver(graph, config),
        durability=durability or (caller.run.settings.durability if caller else "sync"),
        logs_writes=options.logs_writes,
        strict=graph.strict or bool(caller and caller.run.settings.strict),
        run_ahead=graph.run_ahead,
        interrupt_before=options.interrupt_before or graph.interrupt_before_nodes,
        interrupt_after=options.interrupt_after or graph.interrupt_after_nodes,
        retry_policy=graph.retry_policy,
        cache_policy=graph.cache_policy,
        step_timeout=graph.step_timeout,
        context=inherited.context if context is None else context,
        store=graph.store if inherited.store is None else inherited.store,
        cache=graph.cache,
        server_info=inherited.server_info or _server_info(config[CONF]),
        control=options.control or inherited.control,
        name=graph.get_name(),
    )
    if options.interrupt_before or options.interrupt_after:
        named = (*(options.interrupt_before or ()), *(options.interrupt_after or ()))
        _warn_of_unknown(settings, "breakpoint", named, ("*", *graph.nodes))
    if caller is not None:
        return _subgraph_run(graph, driver, settings, caller)
    run = Run.alone(settings, driver)
    if settings.saver is not None:
        journal = open_journal(settings.saver, thread_of(config), "", config)
        run.recorder = run.root.recorder = Recorder(run.position, driver, journal)
    return run


def _server_info(configurable: dict[str, Any]) -> ServerInfo | None:
    """Read the keys under which a server names the assistant and the user of a run."""
    assistant_id, graph_id = configurable.get("assistant_id"), configurable.get("graph_id")
    if assistant_id is None and graph_id is None:
        return None
    user = configurable.get("langgraph_auth_user")
    user = user if hasattr(user, "identity") else None
    return ServerInfo(str(assistant_id or ""), str(graph_id or ""), user)


def _subgraph_run(graph: GraphBase, driver: Driver, own: Settings, caller: NodeContext) -> Run:
    """Make a run that is a subgraph of the node that called it."""
    outer, parent, above = caller.run, caller.attempt, caller.run.settings
    is_stateful, ns = graph.checkpointer is True, subgraph_ns(parent.task, graph)
    if place := parent.count("subgraph"):
        ns = numbered(ns, place)
    elif parent.first_subgraph_ns is not None and not is_stateful:
        ns = parent.first_subgraph_ns
    parents = {**above.parents, above.ns: parent.task.checkpoint_id}
    settings = replace(own, ns=ns, parents=parents, is_stateful=is_stateful)
    run = Run(settings, Position(settings), driver, outer.root, outer, parent)
    recorder = outer.recorder or outer.root.recorder
    if recorder is not None and graph.checkpointer is not False:
        run.recorder = Recorder(run.position, driver, recorder.journal.child(ns))
    return run


def _root_saver(graph: GraphBase, config: RunnableConfig) -> Any:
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
    is_class = isinstance(context, dict) and isinstance(schema, type)
    is_record = is_class and (issubclass(schema, BaseModel) or is_dataclass(schema))
    return schema(**context) if is_record else context
