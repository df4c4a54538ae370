"""Converts the stored form of a pause to the one that LangGraph expects.

There are two such things. The *claim* holds answers that were acknowledged but that no finished
task has used yet; LangGraph keeps those in the `__resume__` list of the task that asked. A *scope*
lets a task go on with the subgraphs and questions of an older task, after an edit or a fork;
LangGraph derives both from the task's own id, so they are copied to where it will look. So are
those of a node that a migration renamed, which here stay under the node's first name.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from uuid import UUID

from msgspec import structs
from xxhash import xxh3_128_hexdigest

from stepgraph.checkpoint.base.records import WRITES_IDX_MAP
from stepgraph.checkpoint.interchange.threads import Saved, Thread
from stepgraph.checkpoint.journal import TaskRecord
from stepgraph.constants import (
    BRANCH_PREFIX,
    BRANCHES,
    CALLER,
    CLAIM_TASK_ID,
    EARLY_RECORD_PREFIX,
    EARLY_WORK,
    ERROR,
    FIRST_NAMES,
    INTERRUPT,
    NS_END,
    NS_SEP,
    PULL,
    PUSH,
    RESUME,
    START_RECORD_PREFIX,
    TASK_SCOPES,
    TASKS,
    TIMED_OUT,
    TRACEPARENT,
    WRITE_LOG,
)
from stepgraph.types.values import Interrupt, interrupt_id

# A graph's version stays: LangGraph ignores it, and a later import needs it.
_HIDDEN = (
    TASK_SCOPES,
    CALLER,
    WRITE_LOG,
    FIRST_NAMES,
    TRACEPARENT,
    BRANCHES,
    EARLY_WORK,
    TIMED_OUT,
)


def without_additions(saved: Saved) -> Saved:
    """Drop the claim, start records, hidden channels, and writes that take back earlier ones."""
    checkpoint = dict(saved.checkpoint)
    for part in ("channel_values", "channel_versions"):
        checkpoint[part] = {k: v for k, v in checkpoint[part].items() if k not in _HIDDEN}
    tasks = [
        structs.replace(
            task, writes=[w for w in task.writes if w[0] not in (ERROR, INTERRUPT) or w[1]]
        )
        for task in saved.tasks
        if task.id != CLAIM_TASK_ID
        and not task.id.startswith((EARLY_RECORD_PREFIX, START_RECORD_PREFIX))
    ]
    return replace(saved, checkpoint=checkpoint, tasks=tasks)


def _questions(task: TaskRecord) -> list[Interrupt]:
    writes = dict(task.writes)
    asked = writes.get(INTERRUPT) or []
    finished = writes.keys() - WRITES_IDX_MAP.keys()
    return [] if finished else [*asked] if isinstance(asked, list | tuple) else [asked]


def _put(task: TaskRecord, channel: str, value: Any) -> None:
    task.writes = [*(write for write in task.writes if write[0] != channel), (channel, value)]


def _within(namespace: str, segment: str) -> str:
    return f"{namespace}{NS_SEP}{segment}" if namespace else segment


def _remembered(namespace: str, node: str) -> str:
    """Return the namespace of a subgraph with `checkpointer=True`, which has no task ids."""
    segments = _within(namespace, node).split(NS_SEP)
    return NS_SEP.join(segment.partition(NS_END)[0] for segment in segments)


class Pause:
    """The checkpoints that a thread would go on from, as LangGraph needs them.

    Attributes:
        checkpoints: By the namespace that each is to have. Some are copies from another.
    """

    def __init__(self, thread: Thread) -> None:
        self.checkpoints: dict[str, Saved] = {}
        self._thread = thread
        self._new_question_ids: dict[str, str] = {}
        if "" not in thread.index:
            return
        self._follow("", "")
        claims = (dict(t.writes) for t in self.checkpoints[""].tasks if t.id == CLAIM_TASK_ID)
        self._settle(next(claims, {}).get(RESUME, {}).get("answers", {}))

    def _follow(self, namespace: str, home: str) -> None:
        """Take a namespace's latest checkpoint to `home`, and then those of its tasks."""
        saved = self._thread.latest(namespace)
        scopes = saved.values.get(TASK_SCOPES) or {}
        owners = {scope[0]: task_id for task_id, scope in scopes.items()}
        # A task of a branch that runs ahead has its scope's id, which LangGraph would not derive.
        ordinary = [structs.replace(task, id=owners.get(task.id, task.id)) for task in saved.tasks]
        saved = replace(saved, tasks=ordinary)
        nodes = {task.id: task.node for task in saved.tasks}
        children = list(self._children(namespace))
        first_names: dict[str, str] = saved.values.get(FIRST_NAMES) or {}
        names = {first: node for node, first in first_names.items()}
        nodes |= {owners.get(scope, scope): names.get(node, node) for _, node, scope in children}
        new_ids = dict(_task_ids(saved, {*nodes.values()}, home))
        tasks = [structs.replace(task, id=new_ids.get(task.id, task.id)) for task in saved.tasks]
        parent_id = saved.parent_id if home == namespace else None
        self.checkpoints[home] = replace(saved, namespace=home, parent_id=parent_id, tasks=tasks)

        def homes(task_id: str) -> tuple[str, str]:
            old, new = scopes.get(task_id, [task_id])[0], new_ids.get(task_id, task_id)
            node = nodes[task_id]
            first = first_names.get(node, node)
            return _within(namespace, first + NS_END + old), _within(home, node + NS_END + new)

        for task in saved.tasks:
            old, new = homes(task.id)
            answers = dict(task.writes).get(RESUME)
            position = len(answers) if type(answers) is list else 0
            self._new_question_ids[interrupt_id(old, position)] = interrupt_id(new, position)
        pending = {*new_ids, *scopes, *(task.id for task in saved.tasks)}
        for child, _, scope_id in children:
            if (task_id := owners.get(scope_id, scope_id)) in pending:
                old, new = homes(task_id)
                self._follow(child, new + child.removeprefix(old))
        for node in filter(None, [*(task.node for task in saved.tasks), *first_names]):
            old, new = _remembered(namespace, first_names.get(node, node)), _remembered(home, node)
            if old in self._thread.index and new not in self.checkpoints:
                self._follow(old, new)

    def _children(self, namespace: str) -> Iterator[tuple[str, str, str]]:
        """Yield the namespace, node and task id of each subgraph call one level down."""
        prefix = _within(namespace, "")
        for child in self._thread.index:
            segment, *rest = child.removeprefix(prefix).split(NS_SEP)
            node, _, task_id = segment.rpartition(NS_END)
            if child.startswith(prefix) and node and all(map(str.isdigit, rest)):
                yield child, node, task_id

    def _settle(self, answers: dict[str, Any]) -> None:
        """Give each answer to the task that asked, and the open questions their new ids."""
        tasks = [(home, task) for home, saved in self.checkpoints.items() for task in saved.tasks]
        # The tasks that called the asking subgraph list its question too.
        tasks.sort(key=lambda pair: (len(pair[0]), len(pair[1].path)), reverse=True)
        unused = dict(answers)
        for _, task in tasks:
            if not (questions := _questions(task)):
                continue
            if given := [unused.pop(each.id) for each in questions if each.id in unused]:
                _put(task, RESUME, [*dict(task.writes).get(RESUME, ()), *given])
            still_open = [
                replace(each, id=self._new_question_ids.get(each.id, each.id))
                for each in questions
                if each.id not in answers
            ]
            _put(task, INTERRUPT, still_open)


def _task_ids(saved: Saved, nodes: set[str], home: str) -> Iterator[tuple[str, str]]:
    """Yield the ids that the checkpoint's tasks may have, each with the id it has at `home`.

    An id hashes the node's triggers, which only the graph knows; its edges and joins are tried.
    """
    origins = [(s.node, f"{PUSH}{n}") for n, s in enumerate(saved.values.get(TASKS) or ())]
    channels = saved.checkpoint["channel_versions"]
    for node in nodes:
        joins = sorted(c for c in channels if c.startswith("join:") and c.endswith(f":{node}"))
        for triggers in ([node], [BRANCH_PREFIX + node], [BRANCH_PREFIX + node, *joins]):
            origins.append((node, PULL + "".join(triggers)))
    checkpoint, step = bytes.fromhex(saved.id.replace("-", "")), saved.metadata.get("step", -2) + 1

    def task_id(namespace: str, node: str, origin: str) -> str:
        identity = f"{_within(namespace, node)}{step}{node}{origin}".encode()
        return str(UUID(xxh3_128_hexdigest(checkpoint + identity)))

    for origin in origins:
        yield task_id(saved.namespace, *origin), task_id(home, *origin)
