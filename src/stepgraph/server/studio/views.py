"""What the page shows of one thread: as it stands, at a past checkpoint, or as a row of a list."""

from __future__ import annotations

from asyncio import to_thread
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Final

from langchain_core.messages import BaseMessage

from stepgraph._questions import describe_question
from stepgraph._task_status import task_status
from stepgraph.checkpoint import TaskInfo
from stepgraph.constants import CONF, START
from stepgraph.server.access import Access
from stepgraph.server.errors import Refusal, is_outage, not_found
from stepgraph.server.graphs import Graph
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.records.sql import Where
from stepgraph.server.records.table import Page, as_time
from stepgraph.server.records.threads import Thread
from stepgraph.server.studio import chat, questions
from stepgraph.server.studio.forms.showing import shown
from stepgraph.server.studio.history import EDITED_AS, History
from stepgraph.server.studio.launching import NOTES, defaults_of, settings_of
from stepgraph.server.studio.requests import Settings
from stepgraph.server.studio.under_way import next_paths
from stepgraph.types import StateSnapshot

_RECENT_RUNS: Final = 100
_SUMMARY_WIDTH: Final = 200


def version_of(thread: Thread) -> str:
    """Return a text that changes whenever the thread or one of its runs has."""
    return f"{thread.updated} {thread.status}"


async def thread_view(caller: Access, thread: Thread, branch: str | None) -> dict[str, Any]:
    """Describe a thread at its head, or at the end of an earlier `branch`."""
    branch = None if branch == thread.checkpoint_id else branch
    history = History(caller.server.saver, thread.thread_id)
    # The runs come first, so that a run seen to have ended has all its steps in the state.
    own, newest_first = Where().equal(thread_id=thread.thread_id), Page("place DESC", _RECENT_RUNS)
    runs = await caller.server.sql.read(RUNS.search, own, newest_first)
    unfinished = [run for run in reversed(runs) if run.is_open]
    active = next((run for run in unfinished if run.status == "running"), None)
    active = active or next(iter(unfinished if thread.status == "busy" else ()), None)
    is_forked = bool(branch or (runs and await to_thread(_is_edited_since, history, runs[0])))
    view: dict[str, Any] = {
        "thread": thread.shown(),
        "version": version_of(thread),
        "is_head": branch is None,
        "active_run": active and {"id": active.run_id, "status": active.status},
        "answers": list(questions.answers_in(runs[::-1])),
        "ended_waits": [],
        "last_input": await to_thread(_last_input, history, runs, is_forked=is_forked),
        "usage": runs[0].shown()["usage"] if runs and not branch else None,
        "was_step": bool(runs and runs[0].kwargs.get(NOTES, {}).get("step")),
        "settings": await settings_at(caller, thread, branch, None if is_forked else runs),
    }
    state, asked = StateSnapshot({}, (), {CONF: {}}, None, None, None, (), ()), []
    if thread.checkpoint_id is not None:
        async with caller.graph_of_thread(thread) as graph:
            state = await graph.aget_state(history.config(branch))
            if not active:
                state = await _with_next_paths(graph, history, state)
            taken = {question for run in unfinished for question in run.answers}
            waiting = [] if branch else [each for each in state.interrupts if each.id not in taken]
            asked = [(each, questions.question_of(graph, each)) for each in waiting]
    if branch and state.created_at is None:
        raise not_found("checkpoint", branch)
    checkpoint_id = state.config[CONF].get("checkpoint_id")
    stops = await to_thread(list, history.stops(checkpoint_id)) if checkpoint_id else []
    askers = {each.id: task.name for task in state.tasks for each in task.interrupts}
    askers |= questions.askers(stops)
    if checkpoint_id:
        view["ended_waits"] = await to_thread(questions.unanswered_in, history, checkpoint_id)
    return view | {
        "checkpoint": checkpoint_id,
        "values": await to_thread(shown, state.values),
        "next": state.next,
        "open_calls": len(chat.open_calls(chat.messages_in(state.values))),
        "questions": [questions.shown_question(*it) | {"node": askers[it[0].id]} for it in asked],
        "failure": None if active else _failure(stops, None if branch or not runs else runs[0]),
    }


async def _with_next_paths(graph: Graph, history: History, state: StateSnapshot) -> StateSnapshot:
    """Name where a thread has stopped, unless its questions say that."""
    if state.interrupts:
        return state
    return state._replace(next=tuple(await next_paths(graph, history, state)))


def _last_input(history: History, runs: Sequence[RunRecord], *, is_forked: bool) -> Any:
    """Return the input of the newest branch's last turn, which a fork may have edited."""
    given = [run.kwargs["input"] for run in runs]
    if is_forked or not given or given[0] is None:
        turn = history.turn(None)
        if turn and START in (channels := history.channels(turn[0].id)):
            return shown(channels[START])
    return next((each for each in given if each is not None), None)


def _is_edited_since(history: History, run: RunRecord) -> bool:
    """Tell whether the head is a fork that was saved after a run, maybe from an earlier turn."""
    head = history.header(None)
    if head is None or EDITED_AS not in head.metadata:
        return False
    return datetime.fromisoformat(head.created_at) > as_time(run.created)


def _failure(stops: Sequence[tuple[str, TaskInfo]], run: RunRecord | None) -> dict[str, Any] | None:
    """Describe the last run's error, or else a stored one, with the innermost nodes that failed."""
    statuses = [(path, task_status(task)) for path, task in stops]
    errors = {path: each.error for path, each in statuses if each.status == "failed"}
    nodes = [path for path in errors if not any(each.startswith(f"{path}:") for each in errors)]
    if run and run.error:
        return {"nodes": nodes, **run.error}
    return {"nodes": nodes, "error": None, "message": errors[nodes[0]]} if nodes else None


async def settings_at(
    caller: Access,
    thread: Thread,
    checkpoint_id: str | None,
    runs: Sequence[RunRecord] | None = None,
) -> Settings | None:
    """Return the settings of the first of `runs`, or else of the run that made a checkpoint."""
    if runs:
        return settings_of(caller, runs[0])
    lineage = History(caller.server.saver, thread.thread_id).lineage(checkpoint_id)
    ids = (str(header.metadata["run_id"]) for header in lineage if "run_id" in header.metadata)
    if runs is None and (run_id := await to_thread(next, ids, None)):
        run = await caller.server.sql.read(RUNS.get, run_id=run_id, thread_id=thread.thread_id)
        if run is not None:
            return settings_of(caller, run)
    # The library or the command line made the thread, or its runs have been deleted.
    for name in (thread.metadata.get("assistant_id"), await caller.graph_name(thread)):
        with suppress(Refusal):
            if isinstance(name, str):
                return defaults_of(await caller.assistant_to_run(name))
    return None


async def checkpoint_view(
    caller: Access, thread: Thread, namespace: str, checkpoint_id: str
) -> dict[str, Any]:
    """Describe a checkpoint: its state, what runs next, and the input that it has yet to take."""
    history = History(caller.server.saver, thread.thread_id, namespace)
    channels = await to_thread(history.channels, checkpoint_id)
    async with caller.graph_of_thread(thread) as graph:
        try:
            state = await graph.aget_state(history.config(checkpoint_id))
        except ValueError as error:  # The graph no longer has this subgraph.
            raise Refusal(404, str(error)) from None
    return {
        "values": await to_thread(shown, state.values),
        "next": state.next,
        "settings": None if namespace else await settings_at(caller, thread, checkpoint_id),
    } | ({"input": shown(channels[START])} if START in channels else {})


async def state_if_readable(caller: Access, thread: Thread) -> StateSnapshot | None:
    """Read a thread for a list, which one that is damaged or not served must not break."""
    try:
        async with caller.graph_of_thread(thread) as graph:
            history = History(caller.server.saver, thread.thread_id)
            state = await graph.aget_state(history.config(None))
            is_paused = thread.status == "interrupted"
            return await _with_next_paths(graph, history, state) if is_paused else state
    except Exception as error:
        if is_outage(error):
            raise
        return None


async def preview_of(caller: Access, thread: Thread) -> dict[str, Any]:
    """Describe a thread as a row: its graph, a line of its state, and its open questions."""
    if (state := await state_if_readable(caller, thread)) is None:
        return {"graph": thread.graph_id, "summary": "", "questions": [], "next": []}
    asked = [(it, describe_question(it.value, it.response_schema)) for it in state.interrupts]
    return {
        "graph": await caller.graph_name(thread),
        "summary": _summary(state.values)[:_SUMMARY_WIDTH],
        "questions": [questions.shown_question(*each) for each in asked],
        "next": state.next,
    }


def _summary(values: Any) -> str:
    """Return how the conversation began, or else the state's strings and numbers."""
    fields = values if isinstance(values, Mapping) else {chat.KEY: values}
    for message in chat.messages_in(fields):
        if isinstance(message, BaseMessage) and message.type == "human":
            return str(message.text)
    if not isinstance(values, Mapping):
        return str(values) if isinstance(values, str | int | float) else ""
    return " · ".join(
        f"{key}: {str(value)[:_SUMMARY_WIDTH]}"
        for key, value in values.items()
        if isinstance(value, str | int | float)
    )
