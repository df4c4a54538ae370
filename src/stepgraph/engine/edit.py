"""`update_state`: a step in which the caller stands in for nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast
from uuid import NAMESPACE_OID, uuid5

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base.records import checkpoint_config, get_checkpoint_id
from stepgraph.constants import CALLER, END, INPUT, TASKS
from stepgraph.engine.execute import follow_routers
from stepgraph.engine.forks import carry
from stepgraph.engine.ledger import Ledger
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.parallel import reuse_finished
from stepgraph.engine.plan import PregelNode, Write
from stepgraph.engine.snapshot import with_checkpoint_map
from stepgraph.engine.start import input_writes
from stepgraph.engine.stored import without_task_ids
from stepgraph.engine.task import Task
from stepgraph.errors import CheckpointNotFoundError, InvalidUpdateError, suggest
from stepgraph.types import Command, StateUpdate

if TYPE_CHECKING:
    from stepgraph.engine.run import Run

COPY = "__copy__"


async def edit(run: Run, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
    """Make one checkpoint for each list of updates, all or none, and return the last's config."""
    ledger = run.ledger
    assert ledger is not None
    named = get_checkpoint_id(run.config)
    saved = await ledger.load(named)
    if saved is None and named:
        raise CheckpointNotFoundError(f"Thread {run.thread_id!r} has no checkpoint {named!r}.")
    run.parents = saved.metadata.get("parents", {}) if saved else {}
    run.restore(saved)
    is_head = bool(run.ns) or named in (None, ledger.journal.head_id)
    for updates in supersteps:
        await _superstep(run, ledger, [StateUpdate(*update) for update in updates], is_head)
        is_head = True
        if not ledger.journal.captures:
            await ledger.flush()
    if run.ns:
        ledger.journal.claim()
    else:
        ledger.set_status("paused" if run.state.due() or run.state.sends else "finished")
    await ledger.flush()
    config = checkpoint_config(str(run.thread_id), run.ns, str(run.checkpoint_id))
    return cast(RunnableConfig, with_checkpoint_map(config, run.parents))


async def _superstep(
    run: Run, ledger: Ledger, updates: Sequence[StateUpdate], is_head: bool
) -> None:
    values, as_node, _ = updates[0]
    is_special = as_node in (INPUT, COPY) or (as_node == END and values is None)
    if is_special and len(updates) > 1:
        raise InvalidUpdateError(f"An update as {as_node!r} must be alone in its step.")
    if not is_special:
        await _as_nodes(run, ledger, updates, is_head)
        return
    if as_node == END:
        _clear_tasks(run, ledger)
    elif as_node == INPUT:
        _as_input(run, ledger, values)
    else:
        if run.checkpoint_id is None:
            raise InvalidUpdateError(f"Thread {run.thread_id!r} has no checkpoint to copy.")
        ledger.next_checkpoint("fork", as_sibling=True)
        ledger.store_checkpoint()
        if isinstance(values, list) and values:
            await _as_nodes(run, ledger, [StateUpdate(*each[:2]) for each in values], True)


def _clear_tasks(run: Run, ledger: Ledger) -> None:
    if tasks := run.due_tasks():
        reuse_finished(run, tasks)
        run.state.advance(tasks)
    run.step = max(run.step, 0)
    ledger.next_checkpoint("update")
    ledger.store_checkpoint()


def _as_input(run: Run, ledger: Ledger, values: Any) -> None:
    writes = input_writes(run, values)
    if not writes:
        raise InvalidUpdateError(f"The update has no input for {run.plan.input_channels}.")
    run.state.write(writes)
    ledger.next_checkpoint("input")
    ledger.store_checkpoint()


async def _as_nodes(
    run: Run, ledger: Ledger, updates: Sequence[StateUpdate], is_head: bool
) -> None:
    state, pending = run.state, run.due_tasks()
    is_inferred = len(updates) == 1 and updates[0].as_node is None
    names = [_last_node(run)] if is_inferred else [update.as_node for update in updates]
    tasks, chosen = [], []
    for (values, _, given_id), name in zip(updates, names, strict=True):
        task = Task(run, _node(run, name))
        task.is_edit, task.is_alone = True, len(updates) == 1
        task.enter()
        task.node.collect(values, task)
        task.writes += task.node.edges
        await follow_routers(task)
        if is_inferred and not isinstance(values, Command):
            chosen = _chosen_by_goto(run, task)
            task.writes += chosen
        tasks.append(task)
        taken = sum(each.node is task.node for each in tasks) - 1
        stands_for = [each for each in pending if each.node is task.node][taken : taken + 1]
        task._id = given_id or (stands_for[0].id if stands_for else None)

    kept = await _in_subgraphs(run, ledger, pending) if is_inferred and is_head else []
    pauses = {task.path: task.outcome or Outcome() for task in kept}
    for position, task in enumerate(tasks):
        # What a task really did stays on record, whatever is written in its name later.
        if task._id is None or (task.outcome and task.outcome.writes):
            task._id = str(uuid5(NAMESPACE_OID, f"{run.checkpoint_id} edit {position}"))
        if task.writes and is_head:
            ledger.add_writes(task.id, task.writes, task.node.name, task.path)
    state.advance(tasks)
    if chosen and state.versions is not None:  # the next edit must find them as new as the node
        state.versions.bump(tasks[0].node.triggers[:1], (key for key, _ in chosen))
    run.step = max(run.step, 0)
    ledger.next_checkpoint("update")
    kept = [task for task in kept if task.index is None or _is_sent_again(run, task)]
    carry(run, kept, {task.path: pauses[task.path] for task in kept})


def _node(run: Run, name: str | None) -> PregelNode:
    if name is None:
        raise InvalidUpdateError("Each of several updates in one step needs its as_node.")
    if name not in run.plan.nodes:
        raise InvalidUpdateError(f"Node {name} does not exist.{suggest(name, run.plan.nodes)}")
    return run.plan.nodes[name]


def _last_node(run: Run) -> str:
    """Return the node that ran last, in whose name an update with no `as_node` is written."""
    nodes, versions = run.plan.nodes, run.state.versions
    assert versions is not None
    if len(nodes) == 1:
        return next(iter(nodes))
    newest: dict[str, Any] = {
        node: max(seen.values()) for node, seen in versions.seen.items() if seen and node in nodes
    }
    start = run.plan.input_channels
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
    routers, state = task.node.routers, run.state
    if any(router.ends is None for router in routers):
        return []
    routed = {name for router in routers for name in (router.ends or {}).values()}
    jumps = [run.plan.jumps.get(name) for name in state.due() if name not in routed]
    kept = [jump for jump in jumps if jump and jump[0] in state.signals]
    sends: list[Write] = [] if routers else [(TASKS, send) for send in state.sends]
    chosen = [jump for jump in kept if jump not in task.node.edges] + sends
    if state.versions is None or not (routers or task.node.edges):
        return chosen
    # The thread goes back to just after this node, so what `Send`s or edits chose since is void.
    versions = state.versions.of_channels
    when_it_ran = {versions[name] for name in task.node.triggers if name in versions}
    return [write for write in chosen if versions.get(write[0]) in when_it_ran]


def _is_sent_again(run: Run, task: Task) -> bool:
    assert task.index is not None
    sent = run.state.sends[task.index : task.index + 1]
    return any(send.node == task.node.name and send.arg == task.input for send in sent)


async def _in_subgraphs(run: Run, ledger: Ledger, pending: Sequence[Task]) -> list[Task]:
    """Return the unfinished tasks whose subgraph has saved some progress."""
    found = []
    for task in pending:
        if task.outcome is None or not task.outcome.writes:
            for ns in (task.ns, without_task_ids(task.ns)):
                below = ledger.journal.child(ns)
                saved = await run.driver.io(below.load, below.aload)
                caller = saved and saved.checkpoint["channel_values"].get(CALLER)
                if saved is not None and (ns == task.ns or caller == task.scope.task_id):
                    found.append(task)
                    break
    return found
