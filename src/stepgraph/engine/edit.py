"""`update_state`: a step in which the caller stands in for nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast
from uuid import NAMESPACE_OID, uuid5

from langchain_core.runnables import RunnableConfig

from stepgraph._namespace import Namespace
from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.base.records import checkpoint_config, get_checkpoint_id
from stepgraph.constants import CALLER, END, INPUT, RESUME, TASKS
from stepgraph.engine.execute import follow_routers
from stepgraph.engine.forks import carry
from stepgraph.engine.lasting import is_waiting, lasting_records, successors
from stepgraph.engine.outcomes import read_outcomes
from stepgraph.engine.parallel import reuse_finished
from stepgraph.engine.plan import PregelNode, Write
from stepgraph.engine.recorder import Recorder
from stepgraph.engine.run import Run
from stepgraph.engine.snapshot import with_checkpoint_map
from stepgraph.engine.start import input_writes
from stepgraph.engine.task import Attempt, Task, due_tasks, new_task
from stepgraph.engine.upgrade import restore
from stepgraph.errors import CheckpointNotFoundError, InvalidUpdateError, suggest
from stepgraph.types import Command, StateUpdate

COPY = "__copy__"


async def edit(
    run: Run, supersteps: Sequence[Sequence[StateUpdate]], root: CheckpointTuple | None
) -> RunnableConfig:
    """Make one checkpoint for each list of updates, all or none, and return the last's config.

    Args:
        root: For an edit of a subgraph, the thread's latest root checkpoint.
    """
    recorder = run.recorder
    assert recorder is not None
    named = get_checkpoint_id(run.settings.config)
    saved = await recorder.load(named)
    if saved is None and named:
        raise CheckpointNotFoundError(
            f"Thread {run.settings.thread_id!r} has no checkpoint {named!r}."
        )
    recorder.parents = saved.metadata.get("parents", {}) if saved else {}
    restore(run, saved)
    is_head = bool(run.settings.ns) or named in (None, recorder.journal.head_id)
    records_above = lasting_records(read_outcomes(root and root.pending_writes))
    for updates in supersteps:
        run.position.outcomes.update(records_above)
        await _superstep(run, recorder, [StateUpdate(*update) for update in updates], is_head)
        is_head = True
        if not recorder.journal.captures:
            await recorder.flush()
    if run.settings.ns:  # a subgraph's checkpoint does not move the thread's head by itself
        recorder.journal.claim()
    else:
        recorder.set_status(
            "paused" if run.position.state.due() or run.position.state.sends else "finished"
        )
    await recorder.flush()
    config = checkpoint_config(
        str(run.settings.thread_id), run.settings.ns, str(run.position.checkpoint_id)
    )
    return cast(RunnableConfig, with_checkpoint_map(config, recorder.parents))


async def _superstep(
    run: Run, recorder: Recorder, updates: Sequence[StateUpdate], is_head: bool
) -> None:
    values, as_node, _ = updates[0]
    is_special = as_node in (INPUT, COPY) or (as_node == END and values is None)
    if is_special and len(updates) > 1:
        raise InvalidUpdateError(f"An update as {as_node!r} must be alone in its step.")
    if not is_special:
        await _as_nodes(run, recorder, updates, is_head)
        return
    if as_node == END:
        _clear_tasks(run, recorder)
    elif as_node == INPUT:
        _as_input(run, recorder, values)
    else:
        if run.position.checkpoint_id is None:
            raise InvalidUpdateError(
                f"Thread {run.settings.thread_id!r} has no checkpoint to copy."
            )
        recorder.next_checkpoint("fork", as_sibling=True)
        recorder.store_checkpoint()
        if isinstance(values, list) and values:
            await _as_nodes(run, recorder, [StateUpdate(*each[:2]) for each in values], True)


def _clear_tasks(run: Run, recorder: Recorder) -> None:
    if tasks := due_tasks(run.position):
        reuse_finished(tasks)
        run.position.state.advance(tasks)
    run.position.step = max(run.position.step, 0)
    recorder.next_checkpoint("update")
    recorder.store_checkpoint()


def _as_input(run: Run, recorder: Recorder, values: Any) -> None:
    writes = input_writes(run, values)
    if not writes:
        raise InvalidUpdateError(f"The update has no input for {run.settings.plan.input_channels}.")
    run.position.state.write(writes)
    recorder.next_checkpoint("input")
    recorder.store_checkpoint()


async def _as_nodes(
    run: Run, recorder: Recorder, updates: Sequence[StateUpdate], is_head: bool
) -> None:
    state, pending = run.position.state, due_tasks(run.position)
    is_inferred = len(updates) == 1 and updates[0].as_node is None
    names = [_last_node(run)] if is_inferred else [update.as_node for update in updates]
    tasks, chosen = [], []
    for (values, _, given_id), name in zip(updates, names, strict=True):
        task = new_task(run.position, _node(run, name))
        task.is_edit, attempt = True, Attempt(task)
        task.node.collect(values, attempt, run)
        attempt.writes += task.node.edges
        await follow_routers(run, attempt)
        task.writes, task.previews = attempt.writes, attempt.previews
        if is_inferred and not isinstance(values, Command):
            chosen = _chosen_by_goto(run, task)
            attempt.writes += chosen
        tasks.append(task)
        taken = sum(each.node is task.node for each in tasks) - 1
        stands_for = [each for each in pending if each.node is task.node][taken : taken + 1]
        task._id = given_id or (stands_for[0].id if stands_for else None)

    records = lasting_records(run.position.outcomes) if is_head else {}
    skipped = set() if is_inferred else {task._id for task in tasks}
    others = [each for each in pending if is_head and each.id not in skipped]
    lasting = {each for each in others if records or is_waiting(each.outcome)}
    nested = set(await _in_subgraphs(run, recorder, others if is_inferred or lasting else ()))
    going_on = [each for each in others if each in lasting or (is_inferred and each in nested)]
    for position, task in enumerate(tasks):
        # What a task really did stays on record, whatever is written in its name later.
        if task._id is None or task.has_finished:
            task._id = str(uuid5(NAMESPACE_OID, f"{run.position.checkpoint_id} edit {position}"))
        if task.writes and is_head:
            recorder.add_writes(task.id, task.writes, task.node.name, task.path)
    state.advance(tasks)
    if chosen and state.versions is not None:  # the next edit must find them as new as the node
        state.versions.bump(tasks[0].node.triggers[:1], (key for key, _ in chosen))
    run.position.step = max(run.position.step, 0)
    kept = successors(going_on, nested, state.sends, run.position.outcomes)
    carry(run, "update", kept, {task.path: outcome for task, outcome in kept.items()})
    for record_id, record in records.items() if kept and not run.settings.ns else ():
        run.position.outcomes[record_id] = record
        recorder.add_writes(record_id, [(RESUME, record.resume)])


def _node(run: Run, name: str | None) -> PregelNode:
    if name is None:
        raise InvalidUpdateError("Each of several updates in one step needs its as_node.")
    if name not in run.settings.plan.nodes:
        raise InvalidUpdateError(
            f"Node {name} does not exist.{suggest(name, run.settings.plan.nodes)}"
        )
    return run.settings.plan.nodes[name]


def _last_node(run: Run) -> str:
    """Return the node that ran last, in whose name an update with no `as_node` is written."""
    nodes, versions = run.settings.plan.nodes, run.position.state.versions
    assert versions is not None
    if len(nodes) == 1:
        return next(iter(nodes))
    newest: dict[str, Any] = {
        node: max(seen.values()) for node, seen in versions.seen.items() if seen and node in nodes
    }
    start = run.settings.plan.input_channels
    if not newest and isinstance(start, str) and start in nodes:
        return start
    latest = max(newest.values(), default=None)
    last = sorted(node for node, version in newest.items() if version == latest)
    if len(last) != 1:
        ran = f"{' and '.join(map(repr, last))} ran together" if last else "no node has run"
        raise InvalidUpdateError(f"Ambiguous update: {ran}, so say which it is for with as_node.")
    return last[0]


def _chosen_by_goto(run: Run, task: Task) -> list[Write]:
    """Return the pending jumps that the node's edges and routers cannot choose again."""
    routers, state = task.node.routers, run.position.state
    if any(router.ends is None for router in routers):
        return []
    routed = {name for router in routers for name in (router.ends or {}).values()}
    jumps = [run.settings.plan.jumps.get(name) for name in state.due() if name not in routed]
    kept = [jump for jump in jumps if jump and jump[0] in state.signals]
    sends: list[Write] = [] if routers else [(TASKS, send) for send in state.sends]
    chosen = [jump for jump in kept if jump not in task.node.edges] + sends
    if state.versions is None or not (routers or task.node.edges):
        return chosen
    # The thread goes back to just after this node, so what `Send`s or edits chose since is void.
    versions = state.versions.of_channels
    when_it_ran = {versions[name] for name in task.node.triggers if name in versions}
    return [write for write in chosen if versions.get(write[0]) in when_it_ran]


async def _in_subgraphs(run: Run, recorder: Recorder, pending: Sequence[Task]) -> list[Task]:
    """Return the unfinished tasks whose subgraph has saved some progress."""
    found = []
    for task in pending:
        if not task.has_finished:
            for ns in (task.ns, str(Namespace.parse(task.ns).nodes)):
                below = recorder.journal.child(ns)
                saved = await run.driver.io(below.load, below.aload)
                caller = saved and saved.checkpoint["channel_values"].get(CALLER)
                if saved is not None and (ns == task.ns or caller == task.scope.task_id):
                    found.append(task)
                    break
    return found
