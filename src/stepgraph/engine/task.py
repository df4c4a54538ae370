"""One node's work in one step: which task it is, how it ended, and each attempt at it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from stepgraph._namespace import Namespace, task_namespace
from stepgraph._runnable import RunnableCallable
from stepgraph.channels.base import MISSING
from stepgraph.constants import NS_SEP, PULL, PUSH, TASK_SCOPES
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.plan import Keys, PregelNode, Write
from stepgraph.engine.position import Position
from stepgraph.engine.state import Previews
from stepgraph.errors import GraphInterrupt, NodeError
from stepgraph.types import Interrupt, TimeoutPolicy


class Scope(NamedTuple):
    """What the ids and namespaces below a task derive from. See `forks` for why it is stored."""

    task_id: str
    checkpoint_id: str
    step: int


class Task(Struct, eq=False):
    """A node in one step, or work that such a task started.

    The id, namespace and input are worked out when first read, since most tasks need only the
    input. A task has ended well if `error` is `None`; only then do its `writes` count.

    Attributes:
        index: The position of the `Send` that started the task, if one did.
        caller: The task whose code started this one: a `@task` call, a part or an error handler.
        depth: How many callers there are above the task.
        carried: The scope of the task that this one continues, across a fork or an edit.
        is_edit: Whether `update_state` stands in for the node.
        is_resumed: Whether an earlier run may have stored progress below this task.
        handling: For an error handler, the failure that it handles.
        callbacks: For a `@task` call, the callbacks of the code that called it.
        is_early: Whether the task started before its step. If it `must_wait`, it runs again there.
        job: The asyncio task that runs this one, if it may refuse to be cancelled.
        error: What ended the task, which may be a pause.
        gotos: How many tasks the node's own result starts, as opposed to its edges and routers.
        answers: The answers that the last attempt took, in order, by interrupt id.
        has_answer: Whether the task, or anything below it, took an answer in this run.
        handler: The error handler that ran in this task's place.
        is_reused: Whether the writes come from a checkpoint or a cache.
    """

    # Which task this is.
    position: Position
    node: PregelNode
    step: int
    saved_checkpoint_id: str | None
    index: int | None = None
    caller: Task | None = None
    depth: int = 0
    carried: Scope | None = None
    is_edit: bool = False
    _input: Any = MISSING
    _id: str | None = None
    _path: tuple[Any, ...] | None = None
    _ns: str | None = None

    # How it runs.
    is_resumed: bool = False
    timeout: TimeoutPolicy | None = None
    handling: NodeError | None = None
    callbacks: BaseCallbackManager | None = None
    first_attempt_time: float | None = None
    is_early: bool = False
    must_wait: bool = False
    job: Any = None
    _inputs_below: dict[str, Any] | None = None

    # How it ended.
    writes: Sequence[Write] = ()
    error: BaseException | None = None
    duration: float | None = None
    gotos: int = 0
    previews: Previews | None = None
    answers: tuple[tuple[str, Any], ...] = ()
    has_answer: bool = False
    handler: Task | None = None
    is_reused: bool = False

    def __repr__(self) -> str:
        return f"<task {self.node.name!r} of step {self.step}>"

    @property
    def checkpoint_id(self) -> str:
        """The checkpoint that the task runs from."""
        return self.saved_checkpoint_id or self.position.unsaved_checkpoint_id(self.step)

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
            name, ns = self.node.name, self.position.settings.ns
            origin = PULL + "".join(self.triggers) if self.index is None else f"{PUSH}{self.index}"
            where = f"{ns}{NS_SEP}{name}" if ns else name
            self._id = task_id(self.checkpoint_id, f"{where}{self.step}{name}{origin}")
        return self._id

    @property
    def scope(self) -> Scope:
        """What the ids and namespaces below this task derive from."""
        return self.carried or Scope(self.id, self.checkpoint_id, self.step)

    @property
    def ns(self) -> str:
        """The namespace of the task's questions and subgraphs."""
        if self._ns is None:
            above = self.position.settings.ns if self.caller is None else self.caller.ns
            own_id = self.carried.task_id if self.carried else self.id
            self._ns = task_namespace(above, self.first_name, own_id)
        return self._ns

    @property
    def first_name(self) -> str:
        """The node's name in ids and namespaces, which a migration does not change."""
        name, renamed = self.node.name, self.position.first_names
        # A `@task` may have the name of a renamed node, and keeps it.
        if renamed and self.position.settings.plan.nodes.get(name) is self.node:
            return renamed.get(name, name)
        return name

    @property
    def inputs_below(self) -> dict[str, Any]:
        """Snapshots of the inputs that its attempts gave to `@task`s and graphs. See `retried`."""
        if self._inputs_below is None:
            self._inputs_below = {}
        return self._inputs_below

    @property
    def outcome(self) -> Outcome | None:
        """What an earlier run or attempt left about this task."""
        return self.position.outcomes.get(self.id) if self.position.outcomes else None

    @property
    def has_finished(self) -> bool:
        """Whether an earlier run or attempt finished this task."""
        return bool(self.outcome and self.outcome.writes)

    @property
    def interrupts(self) -> Sequence[Interrupt]:
        """The questions that the task paused on."""
        return self.error.args[0] if isinstance(self.error, GraphInterrupt) else ()

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of the task's config."""
        return {
            **self.position.settings.config.get("metadata", {}),
            "langgraph_step": self.step,
            "langgraph_node": self.node.name,
            "langgraph_triggers": tuple(self.triggers),
            "langgraph_path": self.path,
            "langgraph_checkpoint_ns": self.ns,
            **(self.node.metadata or {}),
        }

    @property
    def input(self) -> Any:
        """The node's argument."""
        if self._input is MISSING:
            self._input = self.read_state()
        return self._input

    def carry(self, stored: Sequence[Any]) -> None:
        """Take a stored scope. A fourth item says that the task itself has the scope's id."""
        self.carried = Scope(*stored[:3])
        if stored[3:]:
            self._id = self.carried.task_id

    def read_state(self) -> Any:
        """Return the state as the node would have received it along an edge."""
        node = self.node
        if self.caller is not None and not node.channels:
            return self.caller.read_state()
        state = self.position.state.read(node.channels)
        if self.position.settings.plan.managed:
            state = self.with_managed(node.channels, state)
        return state if node.mapper is None else node.mapper(state)

    def with_managed(self, keys: Keys, found: Any) -> Any:
        """Add the keys that are computed, such as `RemainingSteps`, to what was read of `keys`."""
        managed = self.position.settings.plan.managed
        if isinstance(keys, str):
            return managed[keys].get(self.position) if keys in managed else found
        return found | {
            key: each.get(self.position) for key, each in managed.items() if key in keys
        }

    def lineage(self) -> Iterator[Task]:
        """Yield this task, and then its callers."""
        yield self
        if self.caller is not None:
            yield from self.caller.lineage()


class Attempt(Struct, eq=False):
    """One try at a task. A retry starts a new one, so nothing that a failed try did can leak.

    Attributes:
        action: What is called as the node. An instrument may replace it.
        callbacks: The parent of what the node's code runs. An instrument may set it.
        context: The context variables that the node's code runs with.
        ambient: The config in LangChain's context variable, which may be a `LazyConfig`.
        config: The node's config, once built. `runtime` likewise.
        open_questions: Questions that were raised as pauses, to notice if the node swallows one.
        calls: The `@task` calls that the node made, which run in `lane`.
        first_subgraph_ns: For a part, where its first subgraph is stored.
    """

    task: Task
    action: RunnableCallable | None = None
    number: int = 1
    writes: list[Write] = []
    gotos: int = 0
    previews: Previews | None = None
    callbacks: BaseCallbackManager | None = None
    context: Any = None
    ambient: Any = None
    config: RunnableConfig | None = None
    runtime: Any = None
    answers: tuple[tuple[str, Any], ...] = ()
    open_questions: tuple[Interrupt, ...] = ()
    calls: list[Task] = []
    lane: Any = None
    first_subgraph_ns: str | None = None
    last_progress: float = 0.0
    _counters: dict[str, count[int]] = {}

    def __deepcopy__(self, memo: Any) -> Attempt:
        # A deep copy of a runtime reaches this through `heartbeat`, which must stay connected.
        return self

    @property
    def is_resumed(self) -> bool:
        """Whether an earlier run or attempt may have stored progress below this one."""
        return self.task.is_resumed or self.number > 1

    def count(self, kind: str) -> int:
        """Return how many things of this kind the attempt started before. Safe across threads."""
        return next(self._counters.setdefault(kind, count()))

    def heartbeat(self) -> None:
        """Reset the idle timeout."""
        self.last_progress = time.monotonic()

    def show_progress(self) -> None:
        """Reset the idle timeout, unless only heartbeats may."""
        if self.task.timeout is not None and self.task.timeout.refresh_on == "auto":
            self.heartbeat()


def task_below(
    caller: Task, node: PregelNode, input: Any, path: tuple[Any, ...], origin: str
) -> Task:
    """Make a task that `caller` starts. `origin` tells it from its siblings."""
    task, scope = new_task(caller.position, node), caller.scope
    task.step, task.saved_checkpoint_id = caller.step, caller.saved_checkpoint_id
    task.caller, task.depth, task._input, task._path = caller, caller.depth + 1, input, path
    task.is_resumed, task.job, name = caller.is_resumed, caller.job, task.first_name
    if caller.position.first_names:  # `origin` may hold the path of the step's own task
        *_, top = caller.lineage()
        origin = origin.replace(f"{PULL}, {top.node.name}", f"{PULL}, {top.first_name}")
    where = f"{caller.ns}{NS_SEP}{name}"
    task._id = task_id(scope.checkpoint_id, f"{where}{scope.step}{name}{PUSH}{origin}")
    task.carried = caller.carried and scope._replace(task_id=task._id)
    return task


def subgraph_ns(task: Task, graph: Any) -> str:
    """Return where the first call that `task` makes of `graph` is stored."""
    return str(Namespace.parse(task.ns).nodes) if graph.checkpointer is True else task.ns


def new_task(position: Position, node: PregelNode) -> Task:
    """Make a task of the position's next step."""
    return Task(position, node, position.step, position.checkpoint_id)


def plan_tasks(position: Position, names: Sequence[str]) -> list[Task]:
    """Make the next step's tasks: the `Send`s, and then the named nodes."""
    nodes, tasks = position.settings.plan.nodes, []
    step, checkpoint_id = position.step, position.checkpoint_id
    if position.state.sends:
        for index, send in enumerate(position.state.sends):
            if send.node in nodes:  # a stored `Send` may name a node that has since been removed
                task = Task(position, nodes[send.node], step, checkpoint_id, index)
                task._input, task.timeout = send.arg, send.timeout
                tasks.append(task)
    for name in names:
        tasks.append(Task(position, nodes[name], step, checkpoint_id))
    return tasks


def due_tasks(position: Position) -> list[Task]:
    """Make the tasks that a loaded checkpoint leads to."""
    tasks, scopes = plan_tasks(position, position.state.due()), position.state.hidden(TASK_SCOPES)
    for task in tasks:
        task.is_resumed = True
        if scopes and task.id in scopes:
            task.carry(scopes[task.id])
    return tasks


def task_id(checkpoint_id: str, identity: str) -> str:
    """Hash a task's checkpoint and identity into the shape of a UUID."""
    try:
        prefix = bytes.fromhex(checkpoint_id.replace("-", ""))
    except ValueError:  # a checkpoint that was `put` by hand may have any id
        prefix = checkpoint_id.encode()
    h = xxh3_128_hexdigest(prefix + identity.encode("utf-8", "surrogatepass"))
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"
