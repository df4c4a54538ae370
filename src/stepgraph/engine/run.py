"""One call of one graph, and what it shares with the subgraphs that it calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from threading import RLock
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from msgspec import Struct, field

from stepgraph.channels.base import MISSING
from stepgraph.constants import NO_WRITES
from stepgraph.engine.answers import Answers
from stepgraph.engine.instruments import Instrument
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.ports import Driver, Observer
from stepgraph.engine.position import Position
from stepgraph.engine.recorder import Recorder
from stepgraph.engine.settings import Settings
from stepgraph.engine.task import Attempt, Task
from stepgraph.types import Interrupt


class RootState(Struct, eq=False):
    """What belongs to the outermost run, and is shared by every subgraph below it.

    Attributes:
        recorder: The outermost run's.
        answers: The answers of a continuation. They are dropped when its first step ends.
        targets: The checkpoint that the caller named in each subgraph, by namespace.
        replayed_from: A past root checkpoint, to whose time stateful subgraphs go back.
        rewound: The namespaces of the stateful subgraphs that have gone back.
        reasked: The ids of the past questions that are being answered again.
        is_stopping: Whether the outermost run has begun to cancel its tasks.
        has_ended: Whether it has raised to its caller.
        stragglers: Tasks that could not be cancelled, and store themselves when they end.
        taken_events: The ids of the events that the run has given to its waits.
        lock: Held by a task that adds to the root's claim or start records while others run.
    """

    recorder: Recorder | None = None
    answers: Answers | None = None
    targets: Mapping[str, str] = {}
    replayed_from: str | None = None
    rewound: Collection[str] = ()
    reasked: Collection[str] = ()
    is_stopping: bool = False
    has_ended: bool = False
    stragglers: set[Task] = set()
    taken_events: set[str] = set()
    lock: RLock = field(default_factory=RLock)


class Run(Struct, eq=False, weakref=True):
    """Joins a run's settings and position to the ports that it works through.

    Attributes:
        outer: For a subgraph, the run around it. `parent` is the attempt that called it.
        recorder: What stores the run, if anything does.
        make_callbacks: Makes the callbacks of an attempt that no instrument gave any.
        traceparent: The span of a traced root run, which is stored with the thread.
        continues: The `traceparent` of the run that last worked on what this one resumes.
        output: The last output, kept only if one of its keys may expire before the run ends.
        interrupts: The questions that the run paused on.
        is_suspended: Whether a stream waits for its reader to ask for the next chunk.
        in_flight: The tasks that are running in the background.
    """

    settings: Settings
    position: Position
    driver: Driver
    root: RootState
    outer: Run | None = None
    parent: Attempt | None = None
    recorder: Recorder | None = None
    observer: Observer | None = None
    instruments: Sequence[Instrument] = ()
    make_callbacks: Callable[[Attempt], BaseCallbackManager] | None = None
    run_id: Any = None
    traceparent: str | None = None
    continues: str | None = None
    has_output: bool = False
    output_expires: bool = False
    output: Any = MISSING
    interrupts: Sequence[Interrupt] = ()
    is_suspended: bool = False
    in_flight: Collection[Task] = ()

    @classmethod
    def alone(cls, settings: Settings, driver: Driver) -> Run:
        """Make a run that is no subgraph of another."""
        return cls(settings, Position(settings), driver, RootState())

    @property
    def outermost(self) -> Run:
        """The root run: this one, or the one that it is a subgraph of, at any depth."""
        return self if self.outer is None else self.outer.outermost

    def capture_progress(self) -> None:
        """Capture what this run and those around it have held back under `durability="exit"`."""
        if self.outer is not None:
            self.outer.capture_progress()
        if self.recorder is not None and not self.recorder.saves_each_step:
            self.recorder.capture_held()
            if not self.root.has_ended:
                self.recorder.set_status("running")

    def lineage(self, task: Task) -> Iterator[Task]:
        """Yield a task of this run, and every task above it, through the enclosing graphs."""
        yield from task.lineage()
        if self.outer is not None and self.parent is not None:
            yield from self.outer.lineage(self.parent.task)

    def is_ahead(self, task: Task) -> bool:
        """Tell whether the step of `task`, or of a task above it, has yet to begin."""
        if task.step > self.position.step:
            return True
        return bool(self.outer and self.parent and self.outer.is_ahead(self.parent.task))

    def postpones(self, task: Task) -> bool:
        """Tell whether `task` started before its step. If so, it must pause, and reruns there.

        For work that uses the claim or the records of its own checkpoint. Unlike `is_ahead`, this
        holds even once the step has begun, since the task still runs from an older checkpoint.
        """
        early = [each for each in self.lineage(task) if each.is_early]
        for each in early:
            each.must_wait = True
        return bool(early)

    def record(self, task: Task) -> None:
        """Note how a task ended, for a retry of its caller and for later runs."""
        if task.answers and task.error is None and self.root.answers is not None:
            self.root.answers.spent.update(dict(task.answers))
        if self.recorder is not None:
            self.recorder.add_task(task)
        if task.caller is not None and task.error is None:
            task.position.outcomes[task.id] = Outcome([*task.writes] or [(NO_WRITES, None)])

    def note_output(self) -> None:
        """The output has a new value."""
        self.has_output = True
        if self.output_expires:
            self.output = self.position.state.read(self.settings.output_keys)
        if self.observer is not None:
            self.observer.values()

    def result(self) -> Any:
        """Return the last output, or `None` if nothing was ever written to it."""
        if self.output is not MISSING:
            return self.output
        return self.position.state.read(self.settings.output_keys) if self.has_output else None
