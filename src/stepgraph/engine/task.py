"""One run of one node, and the context that the node's code sees."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextvars import copy_context
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config
from xxhash import xxh3_128_hexdigest

from stepgraph._task import Part, TaskContext
from stepgraph.channels.base import MISSING
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK,
    NS_END,
    NS_SEP,
    PREVIOUS,
    PULL,
    PUSH,
)
from stepgraph.engine.answers import ask
from stepgraph.engine.parts import split
from stepgraph.engine.plan import Keys, PregelNode, Write
from stepgraph.errors import GraphInterrupt
from stepgraph.runtime import ExecutionInfo, Runtime

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackManager
    from langchain_core.messages import BaseMessage

    from stepgraph.channels import BaseChannel
    from stepgraph.engine.outcomes import Outcome
    from stepgraph.engine.ports import Lane
    from stepgraph.engine.run import Run
    from stepgraph.errors import NodeError
    from stepgraph.types import Interrupt, TimeoutPolicy

_set_ambient = var_child_runnable_config.set


class Scope(NamedTuple):
    """The task that another continues, across a fork or an edit, and where that one began."""

    task_id: str
    checkpoint_id: str
    step: int


class Task(TaskContext):
    """A node's run in one step.

    Most tasks need almost none of the attributes below, so they default on the class, and ids,
    config and runtime are made when first read.

    Attributes:
        index: The position of the `Send` that started the task, if one did.
        caller: The task whose code started this one: a `@task` call, a part or an error handler.
        depth: How many callers there are above the task.
        error: What ended the task, which may be a pause.
        is_edit: Whether `update_state` stands in for the node.
        is_resumed: Whether an earlier run or attempt may have left progress below this task.
        is_reused: Whether the writes come from a checkpoint or a cache.
        gotos: How many tasks the node's own result starts, as opposed to its edges and routers.
        stand_in: The error handler that ran in this task's place.
        previews: Channels with this task's writes reduced into them, made for its routers.
    """

    index: int | None = None
    caller: Task | None = None
    error: BaseException | None = None
    duration: float | None = None
    timeout: TimeoutPolicy | None = None
    handling: NodeError | None = None
    stand_in: Task | None = None
    carried: Scope | None = None
    first_subgraph_ns: str | None = None
    is_alone = False
    is_edit = False
    is_resumed = False
    is_reused = False
    previews: dict[str, tuple[int, BaseChannel]] | None = None
    context: Any = None
    callbacks: BaseCallbackManager | None = None
    span: Any = None
    cache_entry: tuple[tuple[tuple[str, ...], str], int | None] | None = None
    gotos = 0
    depth = 0
    attempt = 1
    first_attempt_time: float | None = None
    last_progress = 0.0

    # What the node's code has done so far in this attempt.
    answers: tuple[Any, ...] = ()
    answered_ids: tuple[str, ...] = ()
    questions_asked = 0
    open_questions: tuple[Interrupt, ...] = ()
    lane: Lane | None = None
    job: Any = None
    has_answer = False

    _input: Any = MISSING
    _id: str | None = None
    _path: tuple[Any, ...] | None = None
    _ns: str | None = None
    _config: RunnableConfig | None = None
    _runtime: Runtime[Any] | None = None

    def __init__(self, run: Run, node: PregelNode) -> None:
        self.run = run
        self.node = node
        self.step = run.step
        self.saved_checkpoint_id = run.checkpoint_id
        self.writes: list[Write] = []

    def __repr__(self) -> str:
        return f"<task {self.node.name!r} of step {self.step}>"

    # Identity

    @property
    def checkpoint_id(self) -> str:
        """The checkpoint that the task runs from."""
        return self.saved_checkpoint_id or self.run.unsaved_checkpoint_id(self.step)

    @property
    def triggers(self) -> Sequence[str]:
        """The channels that can start the task."""
        if self.is_edit:
            return ()
        return self.node.triggers if self.index is None and self.caller is None else (PUSH,)

    @property
    def path(self) -> tuple[Any, ...]:
        """How the task came to be. Tasks write in the order of their paths."""
        if self._path is not None:
            return self._path
        return (PULL, self.node.name) if self.index is None else (PUSH, self.index, False)

    @property
    def id(self) -> str:
        """The same whenever this task is planned from this checkpoint, here or in LangGraph."""
        if self._id is None:
            name, ns = self.node.name, self.run.ns
            origin = PULL + "".join(self.triggers) if self.index is None else f"{PUSH}{self.index}"
            where = f"{ns}{NS_SEP}{name}" if ns else name
            self._id = task_id(self.checkpoint_id, f"{where}{self.step}{name}{origin}")
        return self._id

    @property
    def scope(self) -> Scope:
        """What the ids and namespaces below this task are derived from."""
        return self.carried or Scope(self.id, self.checkpoint_id, self.step)

    @property
    def ns(self) -> str:
        """The namespace of the task's questions and subgraphs."""
        if self._ns is None:
            above = self.run.ns if self.caller is None else self.caller.ns
            name = self.node.name if self.run.first_names is None else self.first_name
            own = f"{name}{NS_END}{self.carried.task_id if self.carried else self.id}"
            self._ns = f"{above}{NS_SEP}{own}" if above else own
        return self._ns

    @property
    def first_name(self) -> str:
        """The node's name in ids and namespaces, which a migration does not change."""
        name, renamed = self.node.name, self.run.first_names
        if renamed and self.run.plan.nodes.get(name) is self.node:  # and not a `@task` of that name
            return renamed.get(name, name)
        return name

    @property
    def outcome(self) -> Outcome | None:
        """What an earlier run stored about this task."""
        return self.run.outcomes.get(self.id) if self.run.outcomes else None

    @property
    def interrupts(self) -> Sequence[Interrupt]:
        """The questions that the task paused on."""
        return self.error.args[0] if isinstance(self.error, GraphInterrupt) else ()

    def below(self, node: PregelNode, input: Any, path: tuple[Any, ...], origin: str) -> Task:
        """Make a task that this one starts. `origin` tells it from its siblings."""
        task, scope = Task(self.run, node), self.scope
        task.caller, task._input, task._path, task.is_resumed = self, input, path, self.is_resumed
        task.step, task.saved_checkpoint_id = self.step, self.saved_checkpoint_id
        task.depth, task.job = self.depth + 1, self.job
        name = task.first_name
        if self.run.first_names:  # `origin` may hold the path of the step's own task
            top = self
            while top.caller is not None:
                top = top.caller
            origin = origin.replace(f"{PULL}, {top.node.name}", f"{PULL}, {top.first_name}")
        where = f"{self.ns}{NS_SEP}{name}"
        task._id = task_id(scope.checkpoint_id, f"{where}{scope.step}{name}{PUSH}{origin}")
        task.carried = self.carried and scope._replace(task_id=task._id)
        return task

    def next_attempt(self, attempt: int) -> Task:
        """Return a clean copy, so that nothing a failed attempt did or still does can leak."""
        task = Task(self.run, self.node)
        kept = vars(self).keys() - {"writes", "_config", "_runtime"}
        vars(task).update({name: vars(self)[name] for name in kept})
        task.attempt, task.is_resumed = attempt, self.is_resumed or attempt > 1
        return task

    def count(self, kind: str) -> int:
        """Return how many things of this kind the attempt started before. Safe across threads."""
        return next(vars(self).setdefault(f"_{kind}_count", count()))  # type: ignore[no-any-return]

    @property
    def calls(self) -> list[Task]:
        """The `@task` calls that this attempt made."""
        return vars(self).setdefault("_calls", [])  # type: ignore[no-any-return]

    # What the node's code sees

    def enter(self) -> None:
        """Give the task context variables of its own, with itself as the ambient config."""
        context = self.context = copy_context()
        context.run(_set_ambient, self)  # type: ignore[arg-type]

    def leave(self) -> None:
        """Drop what refers back to the task, so that it need not wait for the cycle collector."""
        self.context = self._config = self._runtime = None

    @property
    def input(self) -> Any:
        """The node's argument."""
        if self._input is MISSING:
            self._input = self.read_state()
        return self._input

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of the task's config."""
        return {
            **self.run.config.get("metadata", {}),
            "langgraph_step": self.step,
            "langgraph_node": self.node.name,
            "langgraph_triggers": tuple(self.triggers),
            "langgraph_path": self.path,
            "langgraph_checkpoint_ns": self.ns,
            **(self.node.metadata or {}),
        }

    @property
    def config(self) -> RunnableConfig:
        """The config that the node receives."""
        if self._config is None:
            run = self.run
            config = run.config.copy()
            config["metadata"] = self.metadata
            if self.node.tags:
                config["tags"] = [*config.get("tags", ()), *self.node.tags]
            config["callbacks"] = self.callbacks or run.make_callbacks(self)
            config[CONF] = {
                **run.config[CONF],
                "checkpoint_map": {**run.parents, run.ns: self.checkpoint_id},
                "checkpoint_id": None,
                CONFIG_KEY_CHECKPOINTER: run.saver,
                **self.own_keys(),
            }
            self._config = config
        return self._config

    def own_keys(self) -> dict[str, Any]:
        """The entries of `configurable` that tie a config to this task."""
        return {
            "checkpoint_ns": self.ns,
            CONFIG_KEY_TASK: self,
            CONFIG_KEY_RUNTIME: self.runtime,
            CONFIG_KEY_READ: self.read,
            CONFIG_KEY_SEND: self.send,
        }

    def use_callbacks(self, callbacks: BaseCallbackManager) -> None:
        """Make `callbacks` the parent of whatever the task's code runs from now on."""
        self.callbacks, self._config = callbacks, None

    @property
    def runtime(self) -> Runtime[Any]:
        """The runtime that the node receives."""
        if self._runtime is None:
            run = self.run
            configurable = run.config[CONF]
            run_id = configurable.get("run_id") or run.config.get("metadata", {}).get("run_id")
            self._runtime = Runtime(
                context=run.context,
                store=run.store,
                stream_writer=self._write_custom,
                heartbeat=self._heartbeat,
                previous=run.state.values.get(PREVIOUS),
                execution_info=ExecutionInfo(
                    self.checkpoint_id,
                    self.ns,
                    self.id,
                    configurable.get("thread_id"),
                    str(run_id or run.run_id) if run_id or run.run_id else None,
                    self.attempt,
                    self.first_attempt_time or time.time(),
                ),
                server_info=run.server_info,
                control=run.control,
            )
        return self._runtime

    def read(self, keys: Keys, fresh: bool = False) -> Any:
        """Return one key's value, or a dict of several. `fresh` includes the task's own writes."""
        run = self.run
        found = run.state.preview(self, keys) if fresh else run.state.read(keys)
        if managed := run.plan.managed:
            if isinstance(keys, str):
                return managed[keys].get(run) if keys in managed else found
            found.update({key: spec.get(run) for key, spec in managed.items() if key in keys})
        return found

    def read_state(self) -> Any:
        """Return the state as the node would have received it along an edge."""
        if self.caller is not None and not self.node.channels:
            return self.caller.read_state()
        state = self.read(self.node.channels)
        return state if self.node.mapper is None else self.node.mapper(state)

    def send(self, writes: Sequence[Write]) -> None:
        """Add `(key, value)` pairs to the task's writes."""
        self.show_progress()
        self.writes.extend(writes)

    def emit(self, mode: str, data: Any) -> None:
        """Send a chunk to the streams that asked for `mode`."""
        self.show_progress()
        if self.run.observer is not None:
            self.run.observer.emit(mode, data)

    def publish(self, message: BaseMessage) -> None:
        """Send a message to the `messages` streams."""
        self.show_progress()
        if self.run.observer is not None:
            self.run.observer.publish(self, message)

    def ask(self, value: Any, response_schema: Any) -> Any:
        """Return the answer to the task's next question, or raise `GraphInterrupt`."""
        return ask(self, value, response_schema)

    def parts(self, keys: Sequence[str]) -> Sequence[Part]:
        """Split the work into one part per key."""
        return split(self, keys)

    def show_progress(self) -> None:
        """Reset the idle timeout, unless only heartbeats may."""
        if self.timeout is not None and self.timeout.refresh_on == "auto":
            self._heartbeat()

    def _heartbeat(self) -> None:
        self.last_progress = time.monotonic()

    def _write_custom(self, chunk: Any) -> None:
        self.emit("custom", chunk)


def task_id(checkpoint_id: str, identity: str) -> str:
    """Hash a task's checkpoint and identity into the shape of a UUID."""
    try:
        prefix = bytes.fromhex(checkpoint_id.replace("-", ""))
    except ValueError:  # a checkpoint that was `put` by hand may have any id
        prefix = checkpoint_id.encode()
    h = xxh3_128_hexdigest(prefix + identity.encode("utf-8", "surrogatepass"))
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"
