"""One call of one graph: its settings, its place in the thread, and its next tasks."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from xxhash import xxh3_64_hexdigest

from stepgraph.channels.base import MISSING
from stepgraph.checkpoint.base.id import new_checkpoint_id
from stepgraph.constants import (
    CONF,
    CONFIG_KEY_STRICT_RESUME,
    FIRST_NAMES,
    NO_WRITES,
    NULL_TASK_ID,
    TASK_SCOPES,
    VERSION,
)
from stepgraph.engine.migration import Upgrade, version_of
from stepgraph.engine.outcomes import Outcome, read_outcomes
from stepgraph.engine.plan import Keys, Plan, PregelNode
from stepgraph.engine.state import State, Versions
from stepgraph.engine.task import Scope, Task
from stepgraph.errors import StrictModeError
from stepgraph.warnings import GraphWarning

if TYPE_CHECKING:
    from stepgraph.cache.base import BaseCache
    from stepgraph.checkpoint.base import CheckpointTuple
    from stepgraph.engine.answers import Answers
    from stepgraph.engine.ledger import Ledger
    from stepgraph.engine.ports import CallbackFactory, Driver, Observer, Tracer
    from stepgraph.runtime import RunControl, ServerInfo
    from stepgraph.store.base import BaseStore
    from stepgraph.types import CachePolicy, Interrupt, RetryPolicy

DEFAULT_RECURSION_LIMIT = 10_007

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Run:
    """Whoever starts a run sets the attributes that apply; the rest default on the class.

    Attributes:
        parent: The task that called this graph, if it is a subgraph.
        saver: The thread's saver. A subgraph that saves nothing still passes it down.
        ledger: What stores this run, if anything does.
        is_stateful: Whether this is a subgraph that remembers its state between calls.
        logs_writes: Whether the state keeps a log of this call's writes, for its parent.
        step: The step whose tasks run next. Input is step -1.
        output_expires: Whether an output key may be gone by the end of the run.
        first_names: What each node that has since been renamed was first called in this thread.
        outcomes: What is stored about the tasks of the current checkpoint, by task id.
        answers: On the root, while the first step of a continuation runs.
        is_passing: Whether the next step goes through its breakpoints.
        targets: On the root, the checkpoint that the caller named in each subgraph.
        replayed_from: On the root, a past checkpoint that stateful subgraphs go back to.
        rewound: On the root, the stateful subgraphs that have gone back.
        reasked: On the root, the past questions that are being answered anew.
    """

    parent: Task | None = None
    ns = ""
    parents: Mapping[str, str] = {}
    saver: Any = None
    ledger: Ledger | None = None
    is_stateful = False
    observer: Observer | None = None
    tracer: Tracer | None = None
    make_callbacks: CallbackFactory
    run_id: Any = None

    context: Any = None
    store: BaseStore | None = None
    cache: BaseCache[Any] | None = None
    server_info: ServerInfo | None = None
    control: RunControl | None = None
    retry_policy: Sequence[RetryPolicy] = ()
    cache_policy: CachePolicy | None = None
    step_timeout: float | None = None
    interrupt_before: Collection[str] = ()
    interrupt_after: Collection[str] = ()
    output_keys: Keys = ()
    strict = False
    logs_writes = False

    state: State
    step = -1
    stop = 0
    checkpoint_id: str | None = None
    first_names: Mapping[str, str] | None = None
    answers: Answers | None = None
    is_passing = False
    targets: Mapping[str, str] = {}
    replayed_from: str | None = None
    rewound: Collection[str] = ()
    reasked: Collection[str] = ()

    has_output = False
    output_expires = False
    output: Any = MISSING
    interrupts: Sequence[Interrupt] = ()
    is_suspended = False
    is_stopping = False
    has_ended = False
    in_flight: Collection[Task] = ()
    _id_prefix: str | None = None

    def __init__(self, plan: Plan, driver: Driver, config: RunnableConfig) -> None:
        self.plan = plan
        self.driver = driver
        self.config = config
        self.outcomes: dict[str, Outcome] = {}
        self.stragglers: set[Task] = set()

    @property
    def root(self) -> Run:
        """The run of the outermost graph."""
        return self if self.parent is None else self.parent.run.root

    @property
    def thread_id(self) -> Any:
        """The thread that the config names."""
        return self.config[CONF].get("thread_id")

    @property
    def strict_resume(self) -> bool:
        """Whether a resume that does not match the pending interrupts exactly is refused."""
        return bool(self.config[CONF].get(CONFIG_KEY_STRICT_RESUME))

    @property
    def is_busy(self) -> bool:
        """False only for a stream that waits on its reader with no task running."""
        return not self.is_suspended or bool(self.in_flight or self.stragglers)

    def unsaved_checkpoint_id(self, step: int) -> str:
        """Name a checkpoint that is not stored. A subgraph gets the same names when it reruns."""
        if self._id_prefix is None:
            h = xxh3_64_hexdigest(self.ns.encode("utf-8", "surrogatepass"))
            fixed = f"{h[:8]}-{h[8:12]}-6{h[12:15]}-8000-"
            self._id_prefix = fixed if self.ns else new_checkpoint_id(0)[:24]
        return f"{self._id_prefix}{step + 1:012x}"

    def restore(self, saved: CheckpointTuple | None) -> None:
        """Take the state of a checkpoint, upgraded if it is older than the graph, or none."""
        version = self.plan.version
        if saved is not None and version_of(saved.checkpoint["channel_values"]) != version:
            Upgrade(self, saved).apply()
            return
        self.take(saved)
        if saved is None and version > 1 and self.state.versions is not None:
            self.state.versions.put_hidden(VERSION, version)

    def take(self, saved: CheckpointTuple | None) -> None:
        """Take a checkpoint as it is."""
        keeps_versions = self.ledger is not None or saved is not None
        versions = Versions(self.saver.get_next_version) if keeps_versions else None
        self.state = State(self.plan, versions, saved and saved.checkpoint)
        if saved is not None:
            self.checkpoint_id = saved.checkpoint["id"]
            self.step = saved.metadata.get("step", -1) + 1
            self.first_names = saved.checkpoint["channel_values"].get(FIRST_NAMES)
            self.outcomes = read_outcomes(saved.pending_writes)
            if NULL_TASK_ID in self.outcomes:
                self.state.write(self.outcomes[NULL_TASK_ID].writes)
        self.stop = self.step + self.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT) + 1

    def plan_tasks(self, names: Sequence[str]) -> list[Task]:
        """Make the next step's tasks: the `Send`s, and then the named nodes."""
        nodes, sends = self.plan.nodes, self.state.sends
        if len(names) == 1 and not sends:
            task = Task(self, nodes[names[0]])
            task.is_alone = True
            return [task]
        tasks = []
        for index, send in enumerate(sends):
            if send.node in nodes:  # a stored `Send` may name a node that has since been removed
                task = Task(self, nodes[send.node])
                task.index, task._input = index, send.arg
                if send.timeout is not None:
                    task.timeout = send.timeout
                tasks.append(task)
        return tasks + [Task(self, nodes[name]) for name in names]

    def due_tasks(self) -> list[Task]:
        """Make the tasks that a loaded checkpoint leads to."""
        tasks, versions = self.plan_tasks(self.state.due()), self.state.versions
        scopes = versions.stored.get(TASK_SCOPES) if versions is not None else None
        for task in tasks:
            task.is_resumed = True
            if scopes and task.id in scopes:
                task.carried = Scope(*scopes[task.id])
        return tasks

    def record(self, task: Task) -> None:
        """Note how a task ended, for a retry of its caller and for later runs."""
        if task.error is None and task.answered_ids and self.root.answers is not None:
            self.root.answers.spent.update(task.answered_ids)
        if self.ledger is not None:
            self.ledger.add_task(task)
        if task.caller is not None and task.error is None:
            self.outcomes[task.id] = Outcome(task.writes or [(NO_WRITES, None)])

    def note_output(self) -> None:
        """The output has a new value."""
        self.has_output = True
        if self.output_expires:
            self.output = self.state.read(self.output_keys)
        if self.observer is not None:
            self.observer.values()

    def result(self) -> Any:
        """Return the last output, or `None` if nothing was ever written to it."""
        if self.output is not MISSING:
            return self.output
        return self.state.read(self.output_keys) if self.has_output else None

    def release(self) -> None:
        """Drop what refers back to the run, so that its state is freed as soon as it is."""
        self.ledger = self.observer = self.tracer = None

    def complain(self, site: str, message: str, node: PregelNode | None = None) -> None:
        """Warn, once for each site, of a likely mistake; a strict graph raises instead."""
        if self.strict:
            raise StrictModeError(message)
        if site not in self.plan.warned:
            self.plan.warned.add(site)
            warnings.warn_explicit(message, GraphWarning, *_users_place(node))


def _users_place(node: PregelNode | None) -> tuple[str, int]:
    """Return the file and line of the node's function if it is the user's, else of their call."""
    action = node and node.action
    code = getattr(action and (action.func or action.afunc), "__code__", None)
    if code is not None and not code.co_filename.startswith(_PACKAGE):
        return code.co_filename, code.co_firstlineno
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
