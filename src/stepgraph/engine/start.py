"""Beginning a run: load its checkpoint, ask `decision.decide` how it starts, and do that."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stepgraph._namespace import Namespace
from stepgraph.channels import DeltaChannel
from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.checkpoint.base.records import get_checkpoint_id
from stepgraph.constants import (
    CALLER,
    CONF,
    CONFIG_KEY_RECOVERING,
    CONFIG_KEY_WAKE,
    INPUT,
    NULL_TASK_ID,
    TASKS,
    TIMED_OUT,
    TRACEPARENT,
)
from stepgraph.engine import live
from stepgraph.engine.answers import Answers, is_id_map
from stepgraph.engine.breakpoints import restore_breakpoints
from stepgraph.engine.budget import lift_refusal
from stepgraph.engine.commands import jumps, mixed_engines, targets_of, update_of
from stepgraph.engine.decision import Call, Start, Stored, decide
from stepgraph.engine.forks import (
    checkpoint_before,
    checkpoint_of_call,
    checkpoint_that_asked,
    fork,
    fork_as_paused,
)
from stepgraph.engine.lasting import is_waiting, lasting_records
from stepgraph.engine.outcomes import Outcome
from stepgraph.engine.plan import Write
from stepgraph.engine.recorder import Recorder
from stepgraph.engine.retried import has_new_input
from stepgraph.engine.run import Run
from stepgraph.engine.stranded import refuse_stranded
from stepgraph.engine.task import Attempt, Task, due_tasks, plan_tasks
from stepgraph.engine.upgrade import restore
from stepgraph.engine.waits import end_ready_waits, refuse_late, takes_answer, wake
from stepgraph.errors import (
    CheckpointNotFoundError,
    EmptyInputError,
    InvalidUpdateError,
    ThreadConflictError,
)
from stepgraph.types import Command, Interrupt


async def start(run: Run, input: Any) -> Sequence[Task]:
    """Load the run's state, take its input, and return the first tasks."""
    command = input if type(input) is not dict and isinstance(input, Command) else None
    if command is not None:
        _check(run, command)
    if run.recorder is None:
        restore(run, None)
        return _new_turn(run, input)
    if run.parent is None:
        return await _start_root(run, run.recorder, input, command)
    return await _start_subgraph(run, run.recorder, run.parent, input, command)


def _check(run: Run, command: Command[Any]) -> None:
    if command.graph == Command.PARENT:
        raise InvalidUpdateError("There is no parent graph for the input Command to go to.")
    if command.resume is None and not update_of(command) and not targets_of(command):
        raise EmptyInputError(
            "The input Command is empty: give it resume, update or goto. None cannot be an answer."
        )
    if command.resume is not None and run.recorder is None:
        raise RuntimeError("Command(resume=...) needs a graph compiled with a checkpointer.")


async def _start_root(
    run: Run, recorder: Recorder, input: Any, command: Command[Any] | None
) -> Sequence[Task]:
    root, thread_id = run.root, run.settings.thread_id
    named, target_ns = _named_checkpoint(run)
    named = await checkpoint_of_call(run, named, target_ns) if target_ns else named
    resume = None if command is None else command.resume
    kind: Any = "input" if input is not None and command is None else "continue"
    call = Call(kind if resume is None else "answer", named is not None)
    if call.kind != "input":
        await run.driver.join(live.stragglers_of(thread_id, run.settings.saver))
    saved, parent_id = await recorder.load(named), recorder.parent_id
    restore(run, saved)
    answers = Answers(run.position.outcomes)
    if named and not target_ns and named == recorder.journal.head_id and _must_go_on(run):
        named, call = None, Call(call.kind, False)
    stored = saved and _facts(run, recorder, saved, call, answers, resume)
    how = decide(stored, call)
    if how is Start.NOT_FOUND:
        what = f"no checkpoint {named!r}" if named else "no checkpoints, so nothing to resume"
        raise CheckpointNotFoundError(f"Thread {thread_id!r} has {what}.")
    if resume is not None and how in (Start.CONFLICT, Start.RESUME):
        refuse_late(run, answers, _pending(answers, due_tasks(run.position)), resume)
    if how is Start.CONFLICT:
        raise ThreadConflictError(
            f"Another run has already continued thread {thread_id!r} from here. If that run "
            "died, invoke(None, config) goes on where it was, with any answer that it saved.",
            str(thread_id),
        )
    # A new turn from the newest checkpoint is no replay, even if the config names it.
    if stored and named and resume is None and (stored.is_past or how is not Start.NEW_TURN):
        root.replayed_from = (stored.is_edit and parent_id) or named
    if how is Start.NEW_TURN or saved is None:
        return _new_turn(run, input)

    await refuse_stranded(run, recorder.journal)
    if how is Start.REANSWER:
        root.reasked = fork_as_paused(run)
        answers.reopen(root.reasked)
    elif how is Start.FORK:
        fork(run, Namespace.parse(target_ns))
        answers = Answers({})
    root.answers = answers
    lift_refusal(run, answers)
    _take_over_trace(run, answers)
    tasks = await _continue(run, recorder, saved, command)
    configurable = run.settings.config[CONF]
    if configurable.get(CONFIG_KEY_WAKE) and not configurable.get(CONFIG_KEY_RECOVERING):
        await wake(run, answers, tasks)
    else:
        await end_ready_waits(run, answers, tasks)
    # With `durability="exit"` a fork is not stored yet, so there is nothing to compete for.
    if (not tasks and command is None) or (how is Start.FORK and not recorder.saves_each_step):
        return await _resumed(run, tasks)
    recorder.claim(answers)
    try:
        await recorder.flush()
        return await _resumed(run, tasks)
    except BaseException:
        with suppress(Exception):  # an open claim would pass for that of a live run
            await recorder.close(None)
        raise


def _must_go_on(run: Run) -> bool:
    """Tell whether a fork would repeat at-most-once work, lose an event or move a due time.

    Clients name the newest checkpoint when they only mean to continue, so that must not fork then.
    """
    outcomes = run.position.outcomes
    return bool(lasting_records(outcomes)) or any(map(is_waiting, outcomes.values()))


def _take_over_trace(run: Run, answers: Answers) -> None:
    """Note which span last worked on the thread, and leave this run's in its place.

    A run can pause again without making a checkpoint, so its claim has the span too.
    """
    state = run.position.state
    run.continues = answers.traceparent or state.hidden(TRACEPARENT)
    answers.traceparent = run.traceparent
    state.put_hidden(TRACEPARENT, run.traceparent)


def _facts(
    run: Run, recorder: Recorder, saved: CheckpointTuple, call: Call, answers: Answers, resume: Any
) -> Stored:
    journal, run_id = recorder.journal, run.settings.config.get("metadata", {}).get("run_id")
    is_own = run_id is not None and saved.metadata.get("run_id") == run_id
    is_answered, is_running = answers.is_open, journal.status == "running"
    if run.settings.config[CONF].get(CONFIG_KEY_WAKE) == "if_due" and (is_answered or is_running):
        return Stored(is_taken=True)  # whether that run is live or dead, only its owner may say
    if resume is not None and not is_answered and is_running:
        pending = [each.id for each in _pending(answers, due_tasks(run.position))]
        is_answered = resume.keys().isdisjoint(pending) if is_id_map(resume) else not pending
    return Stored(
        is_empty=not saved.checkpoint["channel_versions"],
        is_past=call.names_checkpoint and saved.checkpoint["id"] != journal.head_id,
        is_edit=_is_edit(saved),
        is_own=is_own,
        is_taken=(is_own or call.kind != "input") and live.is_taken(run, answers.is_open),
        is_answered=is_answered,
    )


def _is_edit(saved: CheckpointTuple) -> bool:
    return saved.metadata.get("source") in ("update", "fork")


def _pending(answers: Answers, tasks: Sequence[Task]) -> list[Interrupt]:
    return [each for task in tasks for each in answers.pending(task.outcome)]


def _named_checkpoint(run: Run) -> tuple[str | None, str]:
    """Return the root checkpoint that the config names, and the subgraph that it points into."""
    config = run.settings.config
    target_ns = config[CONF].get("checkpoint_ns") or ""
    if not target_ns:
        return get_checkpoint_id(config), ""
    chain = config[CONF].get("checkpoint_map") or {}
    run.root.targets = {ns: each for ns, each in chain.items() if ns and target_ns.startswith(ns)}
    return chain.get(""), target_ns


async def _start_subgraph(
    run: Run, recorder: Recorder, parent: Attempt, input: Any, command: Command[Any] | None
) -> Sequence[Task]:
    root, ns, is_stateful = run.root, run.settings.ns, run.settings.is_stateful
    target, saved, is_own = root.targets.get(ns), None, True
    is_new = _is_new_call(run, parent.task, input)
    if (parent.is_resumed and not is_new) or is_stateful or input is None or command is not None:
        if run.outer is not None and run.outer.recorder is not None:
            run.outer.recorder.store_subgraph(parent.task, ns)
        if recorder.saves_each_step or not recorder.journal.captures:
            await recorder.flush()  # an earlier attempt's checkpoints may still be queued
        saved = await recorder.load()
    if target is not None:
        target = await checkpoint_of_call(run, target, max(root.targets, key=len))
    latest_id = saved and saved.checkpoint["id"]
    if saved is not None and target is None and root.reasked and parent.is_resumed:
        target = await checkpoint_that_asked(run, root.reasked)
        saved = saved if is_stateful else None
    if target is not None:
        root.targets = {other: each for other, each in root.targets.items() if other != ns}
        saved = await recorder.load(target)
    elif saved is not None and is_stateful:
        is_own = not is_new and _is_own(saved, parent.task)
        if not is_own and root.replayed_from is not None and ns not in root.rewound:
            root.rewound = {*root.rewound, ns}
            earlier = await checkpoint_before(run, root.replayed_from)
            saved = await recorder.load(earlier) if earlier else None
    if saved is None:
        recorder.forget_loaded()
    restore(run, saved)
    if saved is None:
        return _new_turn(run, input)

    # A subgraph follows its root: it is answered again, or replayed, only if the root is.
    is_reasked = bool(root.reasked) and target is not None
    kind: Any = "input" if input is not None and command is None else "continue"
    call = Call("answer" if is_reasked else kind, bool(target and root.replayed_from))
    is_past = is_reasked or target not in (None, latest_id)
    how = decide(Stored(is_past=is_past, is_edit=_is_edit(saved), is_own=is_own), call)
    if how is Start.NEW_TURN:
        return _new_turn(run, input)
    await refuse_stranded(run, None)
    if how is Start.REANSWER:
        fork_as_paused(run)
    elif how is Start.FORK:
        fork(run, Namespace.parse(max(root.targets, key=len, default="")))
    return await _resumed(run, await _continue(run, recorder, saved, command))


def _is_new_call(run: Run, caller: Task, input: Any) -> bool:
    """Tell whether a retry gives the subgraph other input than the attempt that it stored."""
    is_node = getattr(caller.node.bound, "_plan", None) is run.settings.plan
    if run.outer is None or is_node:  # A node's own input is the same for every attempt.
        return False
    return has_new_input(run.outer, caller, run.settings.ns, input)


def _is_own(saved: CheckpointTuple, parent: Task) -> bool:
    """Tell whether a stateful subgraph's checkpoint is from the call that `parent` is repeating."""
    caller, scope = saved.checkpoint["channel_values"].get(CALLER), parent.scope
    if caller is None:  # stored by LangGraph, or by `update_state`
        parents = saved.metadata.get("parents", {})
        return parents.get(parent.position.settings.ns) == scope.checkpoint_id
    return bool(caller == scope.task_id)


def input_writes(run: Run, input: Any) -> list[Write]:
    """Return the writes that put `input` in the graph's input channels."""
    channels, prepare = run.settings.plan.input_channels, run.settings.plan.prepare_input
    if isinstance(channels, str):
        return [] if input is None else [(channels, prepare(input, run) if prepare else input)]
    if input is not None and not isinstance(input, dict):
        raise TypeError(f"The input must be a dict, not {input!r}.{mixed_engines(input)}")
    return [(key, value) for key, value in (input or {}).items() if key in channels]


def _new_turn(run: Run, input: Any) -> Sequence[Task]:
    settings, position, recorder = run.settings, run.position, run.recorder
    writes, state = input_writes(run, input), position.state
    if not writes:
        thread = f" Thread {settings.thread_id!r} has nothing to continue." if recorder else ""
        raise EmptyInputError(f"The graph got no input for {state.plan.input_channels}.{thread}")
    if settings.logs_writes or state.log is not None:
        state.keep_log([] if settings.logs_writes else None)
    if recorder is None or state.versions is None:
        state.write(writes)
        position.step += 1
        return plan_tasks(position, state.woken())
    if not recorder.saves_each_step and position.checkpoint_id is None and run.parent is None:
        _store_origin(run, recorder)
    if state.versions.of_channels and (discarded := due_tasks(position)):
        state.advance(discarded, may_finish=False)
    state.write(writes)
    state.versions.note_run(INPUT, ())
    state.put_hidden(TIMED_OUT, None)
    if settings.is_stateful and run.parent is not None:
        state.put_hidden(CALLER, run.parent.task.scope.task_id)
    state.put_hidden(TRACEPARENT, run.traceparent)
    recorder.next_checkpoint("input")
    if recorder.saves_each_step:
        recorder.store_checkpoint()
        recorder.set_status("running")
    return plan_tasks(position, state.due())


def _store_origin(run: Run, recorder: Recorder) -> None:
    """Begin a thread that has a `DeltaChannel` with an empty checkpoint, as LangGraph does.

    With `durability="exit"`, that is the only one from which to fork before the first input.
    """
    if any(isinstance(each, DeltaChannel) for each in run.settings.plan.channels.values()):
        run.position.step -= 1
        recorder.next_checkpoint("input")
        recorder.store_checkpoint()


async def _continue(
    run: Run, recorder: Recorder, saved: CheckpointTuple, command: Command[Any] | None
) -> Sequence[Task]:
    """Apply a caller's `Command`, if there is one, and return the tasks to continue with."""
    position, plan = run.position, run.settings.plan
    position.is_passing, tasks = True, due_tasks(position)
    if command is None:
        await restore_breakpoints(run, saved)
        return tasks
    if command.resume is not None:
        answers = run.root.answers = run.root.answers or Answers({})
        questions, resume = _pending(answers, tasks), command.resume
        pending, for_people = [q.id for q in questions], list(filter(takes_answer, questions))
        if len(for_people) == 1 < len(pending) and not is_id_map(resume):
            resume = {for_people[0].id: resume}  # the sleeps and events beside it are not meant
        # A stale answer must not carry the thread past a breakpoint that it has reached since.
        position.is_passing = answers.accept(run.settings, resume, pending) or bool(pending)
    writes = [*jumps(plan, targets_of(command), "the input Command"), *update_of(command)]
    if not writes:
        return tasks
    if plan.prepare_writes is not None:
        writes = plan.prepare_writes(writes, run)
    outcome = position.outcomes.setdefault(NULL_TASK_ID, Outcome())
    if any(key == TASKS for key, _ in writes):
        outcome.writes = [write for write in outcome.writes if write[0] != TASKS]
        for task in tasks:
            if task.index is not None:  # a new `Send` in its place would have the same id
                position.outcomes.pop(task.id, None)
    outcome.writes += writes
    # An answer is stored before any node runs, and the update that came with it must be too.
    recorder.add_command(outcome.writes, is_urgent=command.resume is not None)
    position.apply_command(writes)
    return due_tasks(position)


async def _resumed(run: Run, tasks: Sequence[Task]) -> Sequence[Task]:
    run.note_output()
    for instrument in run.instruments:
        await instrument.resumed()
    return tasks
