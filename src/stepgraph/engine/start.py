"""How a run begins: with new input, where the thread stopped, or at a checkpoint of its past."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepgraph.checkpoint.base.records import get_checkpoint_id
from stepgraph.constants import CALLER, CONF, INPUT, NS_SEP, NULL_TASK_ID, TASKS
from stepgraph.engine.answers import Answers, is_id_map
from stepgraph.engine.commands import jumps, mixed_engines, targets_of, update_of
from stepgraph.engine.forks import checkpoint_before, checkpoint_that_asked, fork
from stepgraph.engine.ledger import Ledger
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.plan import Write
from stepgraph.engine.rivals import is_taken, stragglers_of
from stepgraph.engine.stored import without_task_ids
from stepgraph.engine.stranded import refuse_stranded
from stepgraph.errors import (
    CheckpointNotFoundError,
    EmptyInputError,
    InvalidUpdateError,
    ThreadConflictError,
)
from stepgraph.types import Command

if TYPE_CHECKING:
    from stepgraph.checkpoint.base import CheckpointTuple
    from stepgraph.engine.run import Run
    from stepgraph.engine.task import Task


async def start(run: Run, input: Any) -> Sequence[Task]:
    """Load the run's state, take its input, and return the first tasks."""
    command = input if type(input) is not dict and isinstance(input, Command) else None
    if command is not None:
        _check(run, command)
    if run.ledger is None:
        run.restore(None)
    elif run.parent is None:
        if (tasks := await _continue_root(run, run.ledger, input, command)) is not None:
            return tasks
    elif (tasks := await _continue_child(run, run.ledger, run.parent, input, command)) is not None:
        return tasks
    return _take_input(run, input)


def _check(run: Run, command: Command[Any]) -> None:
    if command.graph == Command.PARENT:
        raise InvalidUpdateError("There is no parent graph for the input Command to go to.")
    if command.resume is None and not update_of(command) and not targets_of(command):
        raise EmptyInputError(
            "The input Command is empty: give it resume, update or goto. None cannot be an answer."
        )
    if command.resume is not None and run.ledger is None:
        raise RuntimeError("Command(resume=...) needs a graph compiled with a checkpointer.")


def input_writes(run: Run, input: Any) -> list[Write]:
    """Return the writes that put `input` in the graph's input channels."""
    channels = run.plan.input_channels
    if isinstance(channels, str):
        prepare = run.plan.prepare_input
        return [] if input is None else [(channels, prepare(input, run) if prepare else input)]
    if input is not None and not isinstance(input, dict):
        raise TypeError(f"The input must be a dict, not {input!r}.{mixed_engines(input)}")
    return [(key, value) for key, value in (input or {}).items() if key in channels]


def _take_input(run: Run, input: Any) -> Sequence[Task]:
    writes, state, ledger = input_writes(run, input), run.state, run.ledger
    if not writes:
        thread = f" Thread {run.thread_id!r} has nothing to continue." if ledger else ""
        raise EmptyInputError(f"The graph got no input for {run.plan.input_channels}.{thread}")
    if run.logs_writes or state.log is not None:
        state.keep_log([] if run.logs_writes else None)
    if ledger is None or state.versions is None:
        state.write(writes)
        run.step += 1
    else:
        if state.versions.of_channels and (discarded := run.due_tasks()):
            state.advance(discarded, may_finish=False)
        state.write(writes)
        state.versions.note_run(INPUT, ())
        if run.is_stateful and run.parent is not None:
            state.versions.put_hidden(CALLER, run.parent.scope.task_id)
        ledger.next_checkpoint("input")
        if ledger.saves_each_step:
            ledger.store_checkpoint()
            ledger.set_status("running")
    return run.plan_tasks(state.woken() if ledger is None else state.due())


async def _continue_root(
    run: Run, ledger: Ledger, input: Any, command: Command[Any] | None
) -> Sequence[Task] | None:
    """Load the thread. Return the tasks to go on with, or `None` if `input` starts a new turn."""
    named, target_ns = _named_checkpoint(run)
    if input is None or command is not None:
        await run.driver.join(stragglers_of(run.thread_id, run.saver))
    saved = await ledger.load(named)
    is_answer = command is not None and command.resume is not None
    if saved is None and (named or is_answer):
        what = f"no checkpoint {named!r}" if named else "no checkpoints, so nothing to resume"
        raise CheckpointNotFoundError(f"Thread {run.thread_id!r} has {what}.")
    if saved is not None and named is not None and not is_answer:
        is_edit = saved.metadata.get("source") in ("update", "fork")
        run.replayed_from = ledger.parent_id or named if is_edit else named
    run.restore(saved)
    if saved is None or not (is_answer or saved.checkpoint["channel_versions"]):
        return None  # nothing was ever written, so there is nothing to continue
    is_past = named is not None and named != ledger.journal.head_id
    if input is not None and command is None and not _repeats_run(run, saved):
        if not is_past:  # the next turn, as if no checkpoint had been named
            run.replayed_from = None
        return None

    answers = run.answers = Answers(run.outcomes)
    if is_past:
        answers.is_open = False
    elif is_taken(run) or (command and is_answer and _comes_late(run, answers, command.resume)):
        raise ThreadConflictError(
            f"Another run has already continued thread {run.thread_id!r} from here. If that run "
            "died, invoke(None, config) goes on where it was, with any answer that it saved.",
            str(run.thread_id),
        )
    await refuse_stranded(run, ledger.journal)
    if is_answer and is_past:
        run.reasked = _reopen(run, answers)
    elif named is not None and not is_answer and _needs_fork(saved, is_past):
        fork(run, keeps=_on_the_way_to(target_ns))
        answers = run.answers = Answers({})
    tasks = _take_command(run, ledger, answers, command)
    if not tasks and command is None:
        return await _go_on(run, tasks)
    ledger.claim(answers)
    ledger.set_status("running")
    try:
        await ledger.flush()
        return await _go_on(run, tasks)
    except BaseException:
        with suppress(Exception):  # or the claim would pass for that of a live run
            await ledger.close(None)
        raise


def _comes_late(run: Run, answers: Answers, resume: Any) -> bool:
    """Tell whether an answer finds the thread at work, with no question left for it."""
    if answers.is_open or run.ledger is None or run.ledger.journal.status != "running":
        return answers.is_open
    pending = _pending_ids(answers, run.due_tasks())
    return resume.keys().isdisjoint(pending) if is_id_map(resume) else not pending


def _pending_ids(answers: Answers, tasks: Sequence[Task]) -> list[str]:
    return [each.id for task in tasks for each in answers.pending(task.outcome)]


def _named_checkpoint(run: Run) -> tuple[str | None, str]:
    """Return the root checkpoint that the config names, and the subgraph it points into."""
    configurable, named = run.config[CONF], get_checkpoint_id(run.config)
    target_ns = configurable.get("checkpoint_ns") or ""
    if not target_ns:
        return named, ""
    chain = configurable.get("checkpoint_map") or {}
    run.targets = {ns: each for ns, each in chain.items() if ns and target_ns.startswith(ns)}
    return chain.get(""), target_ns


def _repeats_run(run: Run, saved: CheckpointTuple) -> bool:
    run_id = run.config.get("metadata", {}).get("run_id")
    return run_id is not None and saved.metadata.get("run_id") == run_id


def _needs_fork(saved: CheckpointTuple, is_past: bool) -> bool:
    return is_past or saved.metadata.get("source") not in ("update", "fork")


def _on_the_way_to(target_ns: str) -> Callable[[Task], bool]:
    def keeps(task: Task) -> bool:
        return any(
            f"{target_ns}{NS_SEP}".startswith(f"{ns}{NS_SEP}")
            for ns in (task.ns, without_task_ids(task.ns))
        )

    return keeps


def _reopen(run: Run, answers: Answers) -> set[str]:
    """Fork a past checkpoint as it was while it waited, and return the questions it waited on."""
    asked = {each.id for outcome in run.outcomes.values() for each in outcome.interrupts}
    fork(run, keeps=lambda task: bool(task.outcome and task.outcome.interrupts), as_paused=True)
    answers.by_id = {key: value for key, value in answers.by_id.items() if key not in asked}
    answers.spent = set()
    return asked


def _take_command(
    run: Run, ledger: Ledger, answers: Answers, command: Command[Any] | None
) -> Sequence[Task]:
    run.is_passing, tasks = True, run.due_tasks()
    if command is None:
        return tasks
    if command.resume is not None:
        pending = _pending_ids(answers, tasks)
        # A stale answer must not carry the thread past a breakpoint that it has reached since.
        run.is_passing = answers.accept(run, command.resume, pending) or bool(pending)
    writes = [*jumps(run.plan, targets_of(command), "the input Command"), *update_of(command)]
    if not writes:
        return tasks
    if run.plan.prepare_writes is not None:
        writes = run.plan.prepare_writes(writes, run)
    earlier = run.outcomes.setdefault(NULL_TASK_ID, Outcome()).writes
    if any(key == TASKS for key, _ in writes):
        earlier = [write for write in earlier if write[0] != TASKS]
        for task in tasks:
            if task.index is not None:  # a new `Send` in its place would have the same id
                run.outcomes.pop(task.id, None)
    ledger.add_writes(NULL_TASK_ID, [*earlier, *writes])
    run.state.write(writes)
    return run.due_tasks()


async def _go_on(run: Run, tasks: Sequence[Task]) -> Sequence[Task]:
    run.note_output()
    if run.tracer is not None:
        await run.tracer.resumed()
    return tasks


async def _continue_child(
    run: Run, ledger: Ledger, parent: Task, input: Any, command: Command[Any] | None
) -> Sequence[Task] | None:
    """Load a subgraph. Return the tasks to go on with if this call of it began before."""
    root, saved = run.root, None
    target = root.targets.get(run.ns)
    if parent.is_resumed or run.is_stateful or input is None or command is not None:
        await ledger.flush()  # an earlier attempt's checkpoints may still be queued
        saved = await ledger.load()
    latest_id = saved and saved.checkpoint["id"]
    if saved is not None and target is None and root.reasked and parent.is_resumed:
        target = await checkpoint_that_asked(run, root.reasked)
        if target is None and not run.is_stateful:
            saved = None
    if target is not None:
        root.targets = {ns: each for ns, each in root.targets.items() if ns != run.ns}
        saved = await ledger.load(target)
    elif saved is not None and run.is_stateful and not _is_same_call(saved, parent):
        if root.replayed_from is not None and run.ns not in root.rewound:
            root.rewound = {*root.rewound, run.ns}
            earlier = await checkpoint_before(run, root.replayed_from)
            saved = await ledger.load(earlier) if earlier else None
        if input is not None and command is None:
            _begin_anew(run, ledger, saved)
            return None
    if saved is None:
        _begin_anew(run, ledger, None)
        return None

    run.restore(saved)
    await refuse_stranded(run, None)
    is_past = target is not None and target != latest_id
    if root.reasked and target is not None:
        fork(run, lambda task: bool(task.outcome and task.outcome.interrupts), as_paused=True)
    elif target is not None and (is_past or (root.replayed_from and _needs_fork(saved, False))):
        fork(run, keeps=_on_the_way_to(max(root.targets, key=len, default="")))
    if command is not None and root.answers is None:
        root.answers = Answers({})
    return await _go_on(run, _take_command(run, ledger, root.answers or Answers({}), command))


def _begin_anew(run: Run, ledger: Ledger, saved: CheckpointTuple | None) -> None:
    if saved is None:
        ledger.forget_loaded()
    run.restore(saved)


def _is_same_call(saved: CheckpointTuple, parent: Task) -> bool:
    caller = saved.checkpoint["channel_values"].get(CALLER)
    if caller is None:  # stored by LangGraph, or by `update_state`
        return saved.metadata.get("parents", {}).get(parent.run.ns) == parent.scope.checkpoint_id
    return bool(caller == parent.scope.task_id)
