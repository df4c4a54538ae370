"""What a node's own code sees of the engine: its config, its runtime, questions and parts."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar
from uuid import NAMESPACE_OID, uuid5

from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import (
    RunnableConfig,
    set_config_context,
    var_child_runnable_config,
)
from msgspec import Struct

from stepgraph._namespace import numbered
from stepgraph._task import LazyConfig, Once, Part
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK,
    PREVIOUS,
    PUSH,
    RETURN,
)
from stepgraph.engine.once import Guard
from stepgraph.engine.plan import Keys, Write
from stepgraph.engine.questions import ask
from stepgraph.engine.run import Run
from stepgraph.engine.task import Attempt, task_below
from stepgraph.errors import NodeError
from stepgraph.runtime import ExecutionInfo, Runtime

T = TypeVar("T")

_set_ambient = var_child_runnable_config.set


def enter(run: Run, attempt: Attempt) -> None:
    """Give the attempt its own context variables, with its config in LangChain's variable."""
    if attempt.callbacks is None:
        ambient = attempt.ambient = LazyConfig()
        ambient.task = NodeContext(run, attempt)
        attempt.context = copy_context()
        attempt.context.run(_set_ambient, ambient)
    else:  # LangChain's own function also tells LangSmith which run is the parent
        attempt.config = None
        attempt.ambient = NodeContext(run, attempt).config()
        with set_config_context(attempt.ambient) as context:
            attempt.context = context.copy()


class NodeContext(Struct, eq=False):
    """Implements `stepgraph._task.TaskContext`. Whatever it builds is kept on the attempt."""

    run: Run
    attempt: Attempt

    def __deepcopy__(self, memo: Any) -> NodeContext:
        # A deep copy of a config or a runtime reaches this, and must not go on to copy the run.
        return self

    def config(self) -> RunnableConfig:
        """Return the config that the node receives."""
        run, attempt = self.run, self.attempt
        if attempt.config is None:
            settings, task = run.settings, attempt.task
            config = settings.config.copy()
            config["metadata"] = task.metadata
            if task.node.tags:
                config["tags"] = [*config.get("tags", ()), *task.node.tags]
            assert run.make_callbacks is not None
            config["callbacks"] = attempt.callbacks or run.make_callbacks(attempt)
            config[CONF] = {
                **settings.config[CONF],
                "checkpoint_map": {**settings.parents, settings.ns: task.checkpoint_id},
                "checkpoint_id": None,
                CONFIG_KEY_CHECKPOINTER: settings.saver,
                **self.own_keys(),
            }
            attempt.config = config
        return attempt.config

    def own_keys(self) -> dict[str, Any]:
        """Return the entries of `configurable` that tie a config to this attempt."""
        return {
            "checkpoint_ns": self.attempt.task.ns,
            CONFIG_KEY_TASK: self,
            CONFIG_KEY_RUNTIME: self.runtime(),
            CONFIG_KEY_READ: self.read,
            CONFIG_KEY_SEND: self.send,
        }

    def runtime(self) -> Any:
        """Return the runtime that the node receives."""
        settings, attempt, task = self.run.settings, self.attempt, self.attempt.task
        if attempt.runtime is None:
            config = settings.config
            run_id = config[CONF].get("run_id") or config.get("metadata", {}).get("run_id")
            run_id = run_id or self.run.run_id
            attempt.runtime = Runtime(
                context=settings.context,
                store=settings.store,
                stream_writer=self._write_custom,
                heartbeat=attempt.heartbeat,
                previous=task.position.state.values.get(PREVIOUS),
                execution_info=ExecutionInfo(
                    task.checkpoint_id,
                    task.ns,
                    task.id,
                    settings.thread_id,
                    str(run_id) if run_id else None,
                    attempt.number,
                    task.first_attempt_time or time.time(),
                ),
                server_info=settings.server_info,
                control=settings.control,
            )
        return attempt.runtime

    def handled_error(self) -> NodeError | None:
        """Return the failure that the node handles, if it is an error handler."""
        return self.attempt.task.handling

    def read(self, keys: Keys, fresh: bool = False) -> Any:
        """Return one key's value, or a dict of several. `fresh` includes the task's own writes."""
        task = self.attempt.task
        state = task.position.state
        found = state.preview(self.attempt, keys) if fresh else state.read(keys)
        return task.with_managed(keys, found)

    def read_state(self) -> Any:
        """Return the state as the node would have received it along an edge."""
        return self.attempt.task.read_state()

    def send(self, writes: Sequence[Write]) -> None:
        """Add `(key, value)` pairs to the attempt's writes."""
        self.attempt.show_progress()
        self.attempt.writes.extend(writes)

    def emit(self, mode: str, data: Any) -> None:
        """Send a chunk to the streams that asked for `mode`."""
        self.attempt.show_progress()
        if self.run.observer is not None:
            self.run.observer.emit(mode, data)

    def _write_custom(self, chunk: Any) -> None:
        self.emit("custom", chunk)

    def publish(self, message: BaseMessage) -> None:
        """Send a message to the `messages` streams."""
        self.attempt.show_progress()
        if self.run.observer is not None:
            self.run.observer.publish(self.attempt.task, message)

    def ask(self, value: Any, response_schema: Any) -> Any:
        """Return the answer to the task's next question, or raise `GraphInterrupt`."""
        return ask(self.run, self.attempt, value, response_schema)

    def wait(self, wait: Any, response_schema: Any, default: Any) -> Any:
        """Like `ask`, for a `Wait`. If it times out, return `default`."""
        return ask(self.run, self.attempt, wait.value, response_schema, wait, default)

    def once(self, key: str, subject: Mapping[str, Any]) -> Once:
        """Return the guard of one piece of at-most-once work."""
        return Guard(self.run, self.attempt, key, subject)

    def idempotency_key(self, call_id: str | None) -> str:
        """Return a UUID that names this task, or one tool call of it, in this branch of history."""
        task = self.attempt.task
        *_, top = self.run.lineage(task)
        # Below a paused task, a fork keeps the ids. The root's checkpoint tells the two apart.
        root, own = top.position, task.position.anchor or task.checkpoint_id
        place = (root.settings.thread_id, root.anchor or root.checkpoint_id, own, task.id)
        return str(uuid5(NAMESPACE_OID, ascii([*map(str, place), call_id])))

    def parts(self, keys: Sequence[str]) -> Sequence[Part]:
        """Split the work into one part per key, such as one per tool call."""
        whole, task, parts = self.attempt, self.attempt.task, []
        batch = whole.count("split")
        for place, key in enumerate(keys):
            path = (PUSH, task.path, place, True)
            piece = task_below(task, task.node, None, path, f"part{batch}:{key}")
            # Numbers, so that `get_state` still finds a tool's subgraph by its node's name.
            piece._ns, piece.is_resumed = numbered(task.ns, batch, place), whole.is_resumed
            attempt = Attempt(piece, number=whole.number, runtime=self.runtime())
            # Subgraphs are numbered as if the node had called one graph for each part, in order.
            slot = whole.count("subgraph")
            attempt.first_subgraph_ns = numbered(task.ns, slot) if slot else task.ns
            parts.append(DurablePart(self, attempt))
        return parts


class DurablePart(Struct):
    """Implements `stepgraph._task.Part`, as a task of its own that no stream or trace shows."""

    whole: NodeContext
    attempt: Attempt

    def run(self, config: RunnableConfig, work: Callable[[RunnableConfig], T]) -> T:
        """Return the saved result, or do the work and save it."""
        if not self._restored():
            with self._recorded(config) as own_config:
                self.attempt.writes.append((RETURN, work(own_config)))
            if (recorder := self.whole.run.recorder) is not None and recorder.saves_each_step:
                recorder.journal.flush()
        return self._result()  # type: ignore[no-any-return]

    async def arun(
        self, config: RunnableConfig, work: Callable[[RunnableConfig], Awaitable[T]]
    ) -> T:
        """Async form of `run`."""
        if not self._restored():
            with self._recorded(config) as own_config:
                self.attempt.writes.append((RETURN, await work(own_config)))
            if (recorder := self.whole.run.recorder) is not None:
                await recorder.save()
        return self._result()  # type: ignore[no-any-return]

    def _restored(self) -> bool:
        outcome = self.attempt.task.outcome
        self.attempt.writes = list(outcome.writes) if outcome is not None else []
        return bool(self.attempt.writes)

    @contextmanager
    def _recorded(self, config: RunnableConfig) -> Iterator[RunnableConfig]:
        run, attempt, piece = self.whole.run, self.attempt, self.attempt.task
        own_keys = NodeContext(run, attempt).own_keys()
        own_config: RunnableConfig = {**config, CONF: config.get(CONF, {}) | own_keys}
        # Else LangChain would copy the part's own namespace there, which no stream or trace shows.
        shown = {"checkpoint_ns": self.whole.attempt.task.ns}
        own_config["metadata"] = shown | (config.get("metadata") or {})
        token = var_child_runnable_config.set(own_config)
        try:
            yield own_config
        except BaseException as error:
            piece.error = error
            raise
        finally:
            var_child_runnable_config.reset(token)
            piece.writes, piece.answers = attempt.writes, attempt.answers
            run.record(piece)

    def _result(self) -> Any:
        self.whole.send([write for write in self.attempt.writes if write[0] != RETURN])
        return dict(self.attempt.writes)[RETURN]
