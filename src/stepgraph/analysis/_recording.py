"""One branch of a thread, apart from its database: what each node returned, and what came of it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import msgspec

from stepgraph.analysis._align import align, fingerprint
from stepgraph.analysis._lineage import in_pages, is_command, node_of, step_path
from stepgraph.analysis._values import from_json, to_json
from stepgraph.channels.base import MISSING
from stepgraph.checkpoint import Saver
from stepgraph.checkpoint.core.format import ORDINARY
from stepgraph.checkpoint.core.reader import Slot, written_nodes
from stepgraph.checkpoint.lineage import Lineage, Splice, with_lineage
from stepgraph.constants import CLAIM_TASK_ID, INTERRUPT, PUSH, RESUME, START, VERSION
from stepgraph.engine.stored import is_jump, is_state_key, started_by
from stepgraph.errors import CorruptDataError, FormatVersionError, StorageError

FORMAT: Final = 1
_FORMAT_KEY: Final = "stepgraph_recording"


class TaskResult(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What one task wrote. Every value, here and in a `Step`, is as `to_json` gives it.

    Attributes:
        send: The position of the `Send` that started it.
        gotos: How many of the jumps among its writes were the node's own. They come before those
            of its edges and routers. `None` if that was not stored.
        handled: Whether an error handler made the writes.
    """

    node: str
    writes: list[tuple[str, Any]]
    send: int | None = None
    gotos: int | None = 0
    answers: list[Any] = []
    handled: bool = False


class Step(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A checkpoint, as its difference from the one before.

    Attributes:
        tasks: Those that made it; none for an input, an edit or steps that were not stored.
        command: What a caller's `Command` wrote before they ran.
        splice: For a list, each place where items changed, how many went, and those that came.
    """

    step: int
    checkpoint_id: str
    source: str
    command: list[tuple[str, Any]] = []
    tasks: list[TaskResult] = []
    set: dict[str, Any] = {}
    splice: dict[str, list[tuple[int, int, list[Any]]]] = {}
    unset: list[str] = []

    def values(self) -> list[Any]:
        """Return every value in it."""
        writes = [*self.command, *(write for task in self.tasks for write in task.writes)]
        others = [*self.set.values(), *(edit[2] for each in self.splice.values() for edit in each)]
        return [*(value for _, value in writes), *others, *(task.answers for task in self.tasks)]


@dataclass(frozen=True, slots=True)
class Recording:
    """A thread's steps, for `replay`. Make one with `record` or `Recording.load`."""

    thread_id: str
    _steps: Sequence[Step] = field(repr=False)

    def __len__(self) -> int:
        return len(self._steps)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, with one checkpoint on each line."""
        head = json.dumps({_FORMAT_KEY: FORMAT, "thread_id": self.thread_id, "steps": []})
        steps = b",\n".join(map(msgspec.json.encode, self._steps))
        Path(path).write_bytes(head.encode().removesuffix(b"]}") + b"\n" + steps + b"\n]}\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Recording:
        """Read what `save` wrote, or raise `CorruptDataError` or `FormatVersionError`."""
        refusal = f"{os.fspath(path)} is not a recording of a thread"
        try:
            data = json.loads(Path(path).read_bytes())
        except (ValueError, RecursionError) as error:
            raise CorruptDataError(f"{refusal}: {error}.") from None
        if not isinstance(data, dict) or _FORMAT_KEY not in data:
            raise CorruptDataError(f"{refusal}: it has no {_FORMAT_KEY!r}. See: stepgraph record")
        if data[_FORMAT_KEY] != FORMAT:
            raise FormatVersionError(
                f"{os.fspath(path)} is a recording in format {data[_FORMAT_KEY]!r}, and this "
                f"stepgraph reads format {FORMAT}. Upgrade stepgraph."
            )
        try:
            whole = msgspec.convert(data, _File)
            _check_values(whole.steps)
        except (ValueError, StorageError) as error:
            raise CorruptDataError(f"{refusal}: {str(error).rstrip('.')}.") from None
        return cls(whole.thread_id, whole.steps)


class _File(msgspec.Struct):
    thread_id: str
    steps: list[Step]


def _check_values(steps: Sequence[Step]) -> None:
    lengths: dict[str, int] = {}
    for step in steps:
        try:
            from_json(step.values())
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"step {step.step} has a value that is not valid: {error!r}") from None
        for key in (*step.unset, *step.set):
            lengths.pop(key, None)
        lengths |= {key: len(value) for key, value in step.set.items() if type(value) is list}
        for key, edits in step.splice.items():
            for start, count, items in edits:
                if not 0 <= start <= start + count <= lengths.get(key, -1):
                    raise ValueError(f"step {step.step} changes items that {key!r} does not have")
                lengths[key] += len(items) - count


def record(saver: Saver, thread_id: str, *, checkpoint_id: str | None = None) -> Recording:
    """Return the steps that led to a checkpoint, by default the thread's latest."""

    def read(lineage: Lineage) -> Recording:
        return Recording(str(thread_id), list(_steps(lineage)))

    return with_lineage(saver, thread_id, "", checkpoint_id, read)


def _steps(lineage: Lineage) -> Iterator[Step]:
    held: dict[str, Any] = {}
    for page in in_pages(enumerate(lineage.links)):
        lineage.fetch(stored for _, link in page for stored in link.changed.values())
        lineage.fetch(written_nodes([slot for at, _ in page for slot in lineage.slots_before(at)]))
        for position, link in page:
            step = Step(link.metadata.get("step", -1), link.id, link.metadata.get("source", ""))
            for name, stored in sorted(link.changed.items()):
                if not (_is_replayed(name) or started_by(name) or name in (START, VERSION)):
                    continue
                if stored is MISSING:
                    step.unset.append(name)
                elif (splice := lineage.splice(held.get(name), stored)) is not None:
                    step.splice[name] = _edits(splice)
                else:
                    step.set[name] = to_json(lineage.value(stored))
                held[name] = stored
            if step.source == "loop" and lineage.is_one_step(position):
                _add_tasks(step, lineage, lineage.slots_before(position))
            yield step


def _edits(splice: Splice) -> list[tuple[int, int, list[Any]]]:
    """Leave out the items that stayed. Each edit's place is in the list that the last has left."""
    pairs = align([*map(fingerprint, splice.old)], [*map(fingerprint, splice.new)])
    edits, was, now = [], 0, 0
    for next_was, next_now in (*pairs, (len(splice.old), len(splice.new))):
        if (was, now) != (next_was, next_now):
            edits.append((splice.start + now, next_was - was, to_json(splice.new[now:next_now])))
        was, now = next_was + 1, next_now + 1
    return edits


def _is_replayed(channel: str) -> bool:
    return is_state_key(channel) or is_jump(channel)


def _add_tasks(step: Step, lineage: Lineage, slots: Sequence[Slot]) -> None:
    def writes(slot: Slot) -> list[tuple[str, Any]]:
        return [(k, to_json(lineage.value(v))) for k, v in slot.row.writes if _is_replayed(k)]

    # A handler's result sorts after, and so replaces, that of the task that failed.
    results = {path: s for s in slots if s.letter == ORDINARY and (path := step_path(s))}
    if any((path := step_path(slot)) and path not in results for slot in slots):
        return  # The task ended under `durability="exit"`, which keeps no results.
    answers = _answers(lineage, slots)
    for path, slot in results.items():
        is_sent = path.startswith(f"~{PUSH}")
        task = TaskResult(
            node_of(slot), writes(slot), int(path.split(", ")[1]) if is_sent else None
        )
        task.gotos = None if slot.row.duration is None else slot.row.gotos
        task.answers = to_json(answers.get(path, []))
        if slot.path != path:
            task.node, task.handled = next(node_of(s) for s in slots if s.path == path), True
        step.tasks.append(task)
    step.command = [write for slot in slots if is_command(slot) for write in writes(slot)]


def _answers(lineage: Lineage, slots: Sequence[Slot]) -> dict[str, list[Any]]:
    """Return, by path, the answers that each task used, in its own code or below it."""
    own: dict[str, list[Any]] = {}
    asked: dict[str, set[str]] = {}
    given: dict[str, Any] = {}
    for slot in slots:
        for channel, stored in slot.row.writes:
            if channel == RESUME and slot.task_id == CLAIM_TASK_ID:
                given = lineage.value(stored).get("answers", {})
            elif channel == RESUME and step_path(slot):
                own[slot.path] = list(lineage.value(stored))
            elif channel == INTERRUPT and step_path(slot):
                asked[slot.path] = {question.id for question in lineage.value(stored)}
    # Only a task's last questions are stored, so earlier answers may have been anyone's.
    owners = {question: path for path, ids in asked.items() for question in ids}
    return {
        path: [answer for key, answer in given.items() if owners.get(key, path) == path]
        for path in asked.keys() - own.keys()
    } | own
