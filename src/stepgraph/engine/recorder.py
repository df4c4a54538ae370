"""What a run stores, and when: the engine's side of the journal."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from stepgraph.channels.base import MISSING
from stepgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple
from stepgraph.checkpoint.base.id import new_checkpoint_id
from stepgraph.checkpoint.base.records import get_checkpoint_id, get_checkpoint_metadata
from stepgraph.checkpoint.journal import Commit, Journal, TaskRecord, ThreadStatus
from stepgraph.constants import (
    CLAIM_TASK_ID,
    ERROR,
    ERROR_SOURCE,
    INTERRUPT,
    NO_WRITES,
    NULL_TASK_ID,
    RESUME,
    TASK_SCOPES,
    TASKS,
)
from stepgraph.engine.answers import Answers
from stepgraph.engine.awaited import awaited_at
from stepgraph.engine.copies import copied
from stepgraph.engine.deltas import with_deltas
from stepgraph.engine.instruments import Instrument, wrapped
from stepgraph.engine.plan import Write
from stepgraph.engine.ports import Driver
from stepgraph.engine.position import Position
from stepgraph.engine.task import Task
from stepgraph.errors import GraphBubbleUp, GraphInterrupt
from stepgraph.types import Interrupt, Send


class Recorder:
    """Hands one run's checkpoints and tasks to its journal, as its durability allows.

    Storing has two stages. *Capturing* encodes values at once, so that later changes to them do no
    harm. *Flushing* writes all that was captured in one transaction. With `durability="exit"`,
    only the last checkpoint is captured, when the run ends.

    Attributes:
        metadata: That of the current checkpoint.
        parent_id: The checkpoint before the current one.
        parents: The enclosing graphs' checkpoints, which an edit takes from the one it loads.
        divert: Takes the records of tasks while branches run ahead.
    """

    divert: Callable[[Task, TaskRecord], None] | None = None

    def __init__(self, position: Position, driver: Driver, journal: Journal) -> None:
        self.journal = journal
        self.saves_each_step = position.settings.durability != "exit"
        self.instruments: Sequence[Instrument] = ()
        self.metadata: CheckpointMetadata = {}
        self.parent_id: str | None = None
        self.parents = position.settings.parents
        self._position, self._settings, self._driver = position, position.settings, driver
        self._from_config = get_checkpoint_metadata(position.settings.config, {})
        self._stored_id: str | None = None  # the last checkpoint that was loaded or captured
        self._held: list[TaskRecord] = []  # tasks that wait for their checkpoint to be captured
        self._held_subgraphs: dict[Task, dict[str, Callable[[], None]]] = {}  # by caller and ns
        self._claim: tuple[str, Answers] | None = None  # the open claim, and its checkpoint
        self._asked: dict[str, Sequence[Interrupt]] = {}  # by the id of a task of this step

    async def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        """Read a checkpoint of the run's namespace. The next one stored will follow it."""
        saved = await self._driver.io(self.journal.load, self.journal.aload, checkpoint_id)
        self._stored_id = saved and saved.checkpoint["id"]
        if saved is not None:
            saved = await with_deltas(self._settings, self._driver, saved)
            self.metadata = saved.metadata
            self.parent_id = get_checkpoint_id(saved.parent_config) if saved.parent_config else None
        return saved

    def works_from(self, checkpoint_id: str | None, may_be_loaded: bool) -> bool:
        """Tell whether the run has begun the work that follows a checkpoint.

        Args:
            may_be_loaded: Whether the checkpoint that the run loaded counts, or only its own.
        """
        loaded_id = self.journal.head_id
        has_begun = self._claim is not None or self._stored_id != loaded_id
        is_current = checkpoint_id in (self._stored_id, self.parent_id)
        return has_begun and is_current and (may_be_loaded or checkpoint_id != loaded_id)

    def forget_loaded(self) -> None:
        """Make the next checkpoint stand alone, as if nothing had been loaded."""
        if self._stored_id is not None:
            self.journal, self._stored_id = self.journal.child(self._settings.ns), None

    def end_step(self, tasks: Sequence[Task], amend: Callable[[], None] | None = None) -> None:
        """Apply the writes of `tasks`, and make the result a checkpoint, which `amend` adds to."""
        try:
            self._position.state.advance(tasks)
            self.next_checkpoint("loop")
            if amend is not None:
                amend()
        except BaseException:
            if not self.saves_each_step:  # a half-merged state must not be stored on exit
                self._position.checkpoint_id, self._held = self._stored_id, []
            raise
        if self.saves_each_step:
            self.store_checkpoint()

    def next_checkpoint(self, source: Any, *, as_sibling: bool = False) -> None:
        """Give the run's present state a checkpoint id. `store_checkpoint` stores it."""
        position, parents = self._position, dict(self.parents)
        position.state.put_hidden(TASK_SCOPES, None)
        if source != "loop":
            position.drop_early_work(is_copy=source == "fork")
        if as_sibling:
            self._stored_id = self.parent_id
        elif self.saves_each_step:
            self.parent_id = position.checkpoint_id
        position.checkpoint_id = new_checkpoint_id(position.step, position.checkpoint_id)
        self.metadata = {"source": source, "step": position.step, "parents": parents}
        position.step += 1
        position.outcomes, self._held, self._asked = {}, [], {}
        if self.divert is None:  # else some are those of tasks that ran ahead
            self._held_subgraphs = {}

    def store_checkpoint(self) -> None:
        """Capture the state as the run's current checkpoint, unless that has been done."""
        if (commit := self._commit()) is not None:
            self.journal.add_checkpoint(commit)
            versions = self._position.state.versions
            assert versions is not None
            self._stored_id, versions.changed, versions.ran = commit.id, set(), set()

    def hold_subgraph(self, caller: Task, finished: Recorder) -> None:
        """Keep the last checkpoint of a subgraph that finished under `durability="exit"`.

        It is stored only if `caller` does not finish, so that the subgraph need not run again.
        """
        if (commit := finished._commit()) is not None:
            commit.values = copied(commit.values)  # the caller gets these values, and may edit them
            held = self._held_subgraphs.setdefault(caller, {})
            held[finished._settings.ns] = partial(finished.journal.add_checkpoint, commit)

    def store_subgraph(self, caller: Task, ns: str) -> None:
        """Capture a subgraph's held checkpoint, if it has one, so that a retry can load it."""
        if (capture := self._held_subgraphs.get(caller, {}).pop(ns, None)) is not None:
            capture()

    def _commit(self) -> Commit | None:
        checkpoint_id, state = self._position.checkpoint_id, self._position.state
        versions = state.versions
        if checkpoint_id == self._stored_id or checkpoint_id is None or versions is None:
            return None
        stored = versions.stored
        for name in versions.changed:
            value = state.stored_form(name)
            if value is MISSING:
                stored.pop(name, None)
            else:
                stored[name] = value
        if state.sends and state.plan.untracked:
            stored[TASKS] = [self._storable_send(send) for send in state.sends]
        metadata, extra = self.metadata, self._from_config
        return Commit(
            checkpoint_id,
            self._stored_id,
            {**metadata, **extra, **metadata} if extra else metadata,
            stored,
            versions.of_channels,
            versions.seen,
            versions.changed,
            versions.ran,
            sorted(state.updated | state.signals) if metadata["source"] != "fork" else None,
        )

    def add_task(self, task: Task) -> None:
        """Capture how a task ended."""
        if self._held_subgraphs and task.error is None:
            self._held_subgraphs.pop(task, None)
        if task.error is None or isinstance(task.error, GraphInterrupt):
            self._asked[task.id] = task.interrupts
        if writes := self._writes_of(task):
            record = TaskRecord(
                task.id, task.node.name, path_text(task.path), writes, task.duration, task.gotos
            )
            if self.divert is None:
                self.add_record(task.checkpoint_id, record)
            else:
                self.divert(task, record)

    def add_record(self, checkpoint_id: str, record: TaskRecord) -> None:
        """Capture a record, or hold it until its checkpoint is captured."""
        if self.saves_each_step:
            self.journal.add_task(checkpoint_id, record)
        else:
            self._held.append(record)

    def add_writes(
        self, task_id: str, writes: Sequence[Write], node: str = "", path: Iterable[Any] = ()
    ) -> None:
        """Capture, on the current checkpoint, writes that no node made."""
        if self._position.checkpoint_id is not None:
            record = TaskRecord(task_id, node, path_text(tuple(path)), self._storable(writes))
            self.journal.add_task(self._position.checkpoint_id, record)

    def add_command(self, writes: Sequence[Write], *, is_urgent: bool) -> None:
        """Capture the writes of a caller's `Command`. Unless urgent, they wait as a task's do."""
        if is_urgent or self.saves_each_step:
            self.add_writes(NULL_TASK_ID, writes)
        else:
            self._held.append(TaskRecord(NULL_TASK_ID, "", "", copied(self._storable(writes))))

    def _writes_of(self, task: Task) -> Sequence[Write]:
        error, taken = task.error, task.answers
        answers = [each for _, each in taken if each is not MISSING] if taken else ()
        if error is None:
            if task.handler is not None:
                return ()
            writes = self._storable(task.writes) or [(NO_WRITES, None)]
            return [(RESUME, answers), *writes] if answers else writes
        if isinstance(error, GraphInterrupt):
            before, paused = task.outcome, list[Write]()
            if answers:
                paused.append((RESUME, answers))
            if task.interrupts or (before and before.interrupts):
                paused.append((INTERRUPT, list(task.interrupts)))
            if before and before.error is not None and not before.was_handled:
                paused.append((ERROR, None))
            return paused
        if isinstance(error, GraphBubbleUp):
            return ()
        # The answers of a failed attempt stay in the claim alone, where new ones can replace them.
        if task.handler is None or task.handler.handling is None:
            return [(ERROR, repr(error))]
        # A handler that fails has its own record. To run again, it needs the node's error.
        return [(ERROR, repr(task.handler.handling.error)), (ERROR_SOURCE, task.node.name)]

    def _storable(self, writes: Sequence[Write]) -> Sequence[Write]:
        untracked = self._settings.plan.untracked
        if not untracked:
            return writes
        return [
            (key, self._storable_send(value) if key == TASKS else value)
            for key, value in writes
            if key not in untracked
        ]

    def _storable_send(self, send: Send) -> Send:
        if not isinstance(send.arg, dict):
            return send
        arg = {
            key: value
            for key, value in send.arg.items()
            if key not in self._settings.plan.untracked
        }
        return Send(send.node, arg, timeout=send.timeout)

    def claim(self, answers: Answers) -> None:
        """Queue the claim, which stores `answers` and makes any competing run fail."""
        run_id = str(self._settings.config.get("metadata", {}).get("run_id") or "")
        delivered, answers.delivered = answers.delivered, []
        self.set_status("running")
        if self._position.checkpoint_id is not None and (self.journal.guarded or answers.by_id):
            answers.is_open, answers.was_stopped = True, False
            self.add_writes(CLAIM_TASK_ID, [(RESUME, answers.as_claim())])
            self._claim = self._position.checkpoint_id, answers
        # Last, because another task may flush at any moment, and an event must not leave alone.
        self.journal.claim(dict.fromkeys(delivered, run_id))

    def set_status(self, status: ThreadStatus, answered: Collection[str] = ()) -> None:
        """Queue the thread's status, which the root run decides, and what a stopped one awaits."""
        if not self._settings.ns:
            has_stopped = status in ("paused", "failed")
            awaited = awaited_at(self._position, self._asked, answered) if has_stopped else None
            self.journal.set_status(status, awaited)

    def capture_held(self) -> None:
        """Capture the checkpoint, subgraphs and tasks that `durability="exit"` has held back."""
        if (checkpoint_id := self._position.checkpoint_id) is not None:
            self.store_checkpoint()
            for caller, by_ns in list(self._held_subgraphs.items()):
                for ns in list(by_ns):
                    self.store_subgraph(caller, ns)
            while self._held:  # tasks that are still running may add more
                self.journal.add_task(checkpoint_id, self._held.pop(0))

    async def save(self) -> None:
        """Store what has been captured, as soon as the durability asks."""
        is_sync = self._settings.durability == "sync"
        if is_sync or (self.saves_each_step and not self.journal.captures):
            await self.flush()
        elif self.saves_each_step:
            self.journal.flush_later()

    def flush(self) -> Awaitable[None]:
        """Store what has been captured, now."""
        if not self.instruments:
            return self._driver.write(self.journal.flush, self.journal.aflush)
        work = partial(self._driver.write, self.journal.flush, self.journal.aflush)
        return wrapped(self.instruments, "commit", work)  # type: ignore[no-any-return]

    async def close(self, status: ThreadStatus | None, *, keeps_claim: bool = False) -> None:
        """Store whatever is left at the end of the run. A cancelled run has no `status`.

        Args:
            keeps_claim: Whether tasks are still running, so that the claim must stay open.
        """
        checkpoint_id, claim = self._position.checkpoint_id, self._claim
        self._claim = claim if keeps_claim else None
        if not self.saves_each_step:
            self.capture_held()
        if claim is not None and claim[0] == checkpoint_id:
            claim[1].is_open, claim[1].was_stopped = keeps_claim, status in (None, "failed")
            self.add_writes(CLAIM_TASK_ID, [(RESUME, claim[1].as_claim())])
            if status is None and not keeps_claim and claim[1].by_id.keys() - claim[1].spent:
                status = "paused"  # a question is open again
        if status is not None and self._stored_id is not None:
            self.set_status(status, claim[1].by_id if claim else ())
        if not self._settings.ns or not self.journal.captures:
            await self.flush()
        else:
            await self.save()


def path_text(path: tuple[Any, ...]) -> str:
    """Spell a task's path so that paths sort as text."""
    if len(path) == 2 and type(path[1]) is str:
        return f"~{path[0]}, {path[1]}"
    return "~" + ", ".join(map(_segment_text, path)) if path else ""


def _segment_text(segment: Any) -> str:
    if isinstance(segment, tuple):
        return path_text(segment)
    return f"{segment:010d}" if isinstance(segment, int) else str(segment)
