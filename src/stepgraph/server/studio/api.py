"""The routes that only the page needs. They pass the same auth as the protocol's.

A path holds the word `assistants`, `threads`, `runs` or `store` if it gives access to that, so that
the config's `http.disable_*` keys remove it.
"""

from asyncio import to_thread
from contextlib import suppress
from typing import Annotated, Any
from uuid import uuid4

from fastapi import Depends, Query, Response

from stepgraph.analysis import check
from stepgraph.constants import CONF
from stepgraph.server import limits
from stepgraph.server.access import Caller
from stepgraph.server.errors import Refusal
from stepgraph.server.graphs import Graph
from stepgraph.server.models import AssistantSearch, Count, Id, Text
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.routes import assistants, runs
from stepgraph.server.routes.base import STREAMS, Json, new_router
from stepgraph.server.routes.state import refuse_if_busy
from stepgraph.server.studio import chat, forks, lists, questions, requests, views
from stepgraph.server.studio.forms.graphs import forms_of, read_input
from stepgraph.server.studio.forms.showing import shown
from stepgraph.server.studio.history import History
from stepgraph.server.studio.launching import graph_with, launcher
from stepgraph.server.studio.outline import outline_of
from stepgraph.server.studio.requests import ThreadId
from stepgraph.server.studio.trail import trail_to
from stepgraph.server.studio.under_way import calls_in

api_router = new_router("Studio")


@api_router.get("/studio/api/session")
async def read_session(caller: Caller) -> Response:
    """Say who the caller is. Only credentials that the server refuses make this fail."""
    return Json({"user": caller.user and caller.user.identity})


@api_router.get("/studio/api/assistants")
async def list_assistants(caller: Caller) -> Response:
    """List the assistants. For a user who may not search, list the graphs that they may read."""
    search = AssistantSearch(limit=limits.PAGE_SIZE, sort_by="name", sort_order="asc")
    try:
        return await assistants.search_assistants(search, caller)
    except Refusal as refusal:
        if refusal.status != 403:
            raise
    readable = []
    for name in sorted(caller.server.graphs.names):
        with suppress(Refusal):
            readable.append((await caller.assistant(name)).shown())
    return Json(readable)


def _described(graph: Graph) -> dict[str, Any]:
    forms = forms_of(graph)
    return {"outline": outline_of(graph), "forms": forms, "replaces_chat": chat.is_replaced(graph)}


@api_router.post("/studio/api/assistants/graph")
async def read_graph(body: requests.GraphRead, caller: Caller) -> Response:
    """Read a graph's nodes, edges and forms."""
    if body.thread is not None:
        opened = caller.graph_of_thread(await caller.thread(body.thread))
    else:
        opened = graph_with(caller, await caller.assistant(body.settings.assistant), body.settings)
    async with opened as graph:
        return Json(await to_thread(_described, graph))


@api_router.get("/studio/api/assistants/findings")
async def read_findings(assistant: Id, caller: Caller) -> Response:
    """List the mistakes that can be found in a graph without running it."""
    async with caller.graph_of_assistant(await caller.assistant(assistant)) as graph:
        return Json(await to_thread(check, graph))


@api_router.post("/studio/api/store/search")
async def search_items(body: requests.ItemsSearch, caller: Caller) -> Response:
    """Find items by key, by a field as it is shown, or by meaning."""
    return Json(await lists.find_items(caller, body))


@api_router.post("/studio/api/threads/search")
async def search_threads(body: requests.ThreadsSearch, caller: Caller) -> Response:
    """Find threads by a part of their id, or by metadata or state as it is shown."""
    return Json(await lists.find_threads(caller, body))


@api_router.post("/studio/api/threads/count")
async def count_threads(body: requests.ThreadsSearch, caller: Caller) -> Response:
    """Count the threads that have a status."""
    return Json(await lists.count_threads(caller, body.status))


@api_router.post("/studio/api/threads/previews")
async def read_previews(body: requests.PreviewsRead, caller: Caller) -> Response:
    """Read each thread's graph, a line of its state and its questions. An unknown one is `null`."""
    previews: list[Any] = [None] * len(body.ids)
    for index, thread_id in enumerate(body.ids):
        with suppress(Refusal):
            previews[index] = await views.preview_of(caller, await caller.thread(thread_id))
    return Json(previews)


@api_router.get("/studio/api/threads/view")
async def read_thread(
    thread: ThreadId, caller: Caller, branch: Id | None = None, known: Text | None = None
) -> Response:
    """Read all that the page shows of a thread, or `null` if its version is the `known` one."""
    found = await caller.thread(thread)
    is_known = known == views.version_of(found) and found.status != "busy"
    return Json(None if is_known else await views.thread_view(caller, found, branch))


@api_router.get("/studio/api/threads/checkpoint")
async def read_checkpoint(
    thread: ThreadId, checkpoint: Id, caller: Caller, namespace: Text = ""
) -> Response:
    """Read the state at a checkpoint, and the settings of the run that made it."""
    return Json(
        await views.checkpoint_view(caller, await caller.thread(thread), namespace, checkpoint)
    )


async def _history(thread: ThreadId, caller: Caller, namespace: Text = "") -> History:
    await caller.thread(thread)
    return History(caller.server.saver, thread, namespace)


Past = Annotated[History, Depends(_history)]


@api_router.get("/studio/api/threads/steps")
async def list_steps(
    history: Past,
    before: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_SIZE)] = 100,
) -> Response:
    """List the checkpoints of all branches, newest first, with their tasks' durations."""
    return Json(await to_thread(history.page, before, limit))


@api_router.get("/studio/api/threads/branch")
async def read_branch(history: Past, checkpoint: Id | None = None, turn: bool = True) -> Response:
    """List a checkpoint after its nearest ancestors: with `turn`, those since the last input."""
    return Json(await to_thread(history.branch, checkpoint, to_input=turn))


@api_router.get("/studio/api/threads/trail")
async def read_trail(
    history: Past, caller: Caller, checkpoint: Id | None = None, opened: Text = ""
) -> Response:
    """Read the path to a checkpoint. `opened` has a line for each subgraph to follow it into."""
    paths, calls = set(opened.split("\n")), {}
    if opened:
        async with caller.graph_of_thread(await caller.thread(history.thread_id)) as graph:
            with suppress(ValueError):  # The graph no longer has this subgraph.
                state = await graph.aget_state(history.config(checkpoint))
                calls = await calls_in(graph, history, state, paths)
    return Json(await to_thread(trail_to, history, checkpoint, paths, calls))


@api_router.get("/studio/api/threads/diff")
async def read_diff(history: Past, after: Id, before: Id | None = None) -> Response:
    """List what differs between two checkpoints. `before` is by default the other's parent."""
    return Json(await to_thread(history.diff, before, after))


@api_router.get("/studio/api/threads/blame")
async def read_blame(history: Past, checkpoint: Id | None = None) -> Response:
    """Name the step that last changed each key of a state, and each item of its lists."""
    return Json(await to_thread(history.blame, checkpoint))


@api_router.get("/studio/api/threads/origin")
async def read_origin(history: Past, checkpoint: Id, index: Count) -> Response:
    """Find the step that added a message."""
    return Json(await to_thread(chat.origin_of, history, checkpoint, index))


@api_router.get("/studio/api/threads/versions")
async def read_versions(history: Past, checkpoint: Id) -> Response:
    """Find the messages that other branches have in another version."""
    return Json(await to_thread(chat.versions, history, checkpoint))


def _started(run: RunRecord) -> Response:
    return Json({"thread": run.thread_id, "run": run.run_id})


@api_router.post("/studio/api/threads/runs")
async def start_turn(body: requests.NewTurn, caller: Caller) -> Response:
    """Start a run with new input, read through the graph's input schema."""
    history = History(caller.server.saver, body.thread or str(uuid4()))
    head = body.thread and (await caller.thread(body.thread)).checkpoint_id
    stored = await to_thread(history.channels, body.checkpoint or head) if head else {}
    async with launcher(caller, body.thread, body) as ready:
        is_chat = body.message is not None
        given = read_input(ready.graph, body.input, [*stored, chat.KEY] if is_chat else stored)
        if body.message is not None and isinstance(given, dict):
            state = await ready.graph.aget_state(history.config(body.checkpoint))
            before, current = chat.messages_in(stored), chat.messages_in(state.values)
            given[chat.KEY] = chat.next_messages(ready.graph, before, current, body.message)
        if given is None:
            raise Refusal(422, "The input cannot be null.")
        parts = [(("input",), given)]
        if type(given) is dict and all(type(key) is str for key in given):
            parts = [(("input", key), value) for key, value in given.items()]  # type: ignore[misc]
        arguments = {"input": shown(given), "checkpoint_id": body.checkpoint}
        creation = {"if_not_exists": "reject" if body.thread else "create"}
        return _started(await ready.start(history.thread_id, arguments | creation, parts))


@api_router.post("/studio/api/threads/runs/continue")
async def continue_run(body: requests.Continuation, caller: Caller) -> Response:
    """Go on from where a thread stopped."""
    if (await caller.thread(body.thread)).checkpoint_id != body.checkpoint:
        raise Refusal(409, "The thread has moved on, so nothing was started.")
    async with launcher(caller, body.thread, body) as ready:
        return _started(await ready.start(body.thread, {}))


@api_router.post("/studio/api/threads/runs/answer")
async def answer(body: requests.Answer, caller: Caller) -> Response:
    """Answer one question. The run waits for any that answers another of the thread's."""
    await caller.thread(body.thread)
    async with launcher(caller, body.thread, body) as ready:
        state = await ready.graph.aget_state({CONF: {"thread_id": body.thread}})
        interrupt = next((each for each in state.interrupts if each.id == body.question), None)
        if interrupt is None:
            raise Refusal(409, "This question is no longer open.")
        if body.version not in (None, questions.version_of(interrupt)):
            raise Refusal(409, "This question has changed, so your answer was not used.")
        question = questions.question_of(ready.graph, interrupt)
        value = questions.read_answer(interrupt, question, body)
        history = History(caller.server.saver, body.thread)
        value = await to_thread(questions.typed_result, ready.graph, history, interrupt, value)
        command = {"resume": {interrupt.id: shown(value)}}
        arguments = {"command": command, "multitask_strategy": "enqueue"}
        typed = [(("command", "resume", interrupt.id), value)]
        notes = {"prompt": question.prompt}
        return _started(await ready.start(body.thread, arguments, typed, notes))


@api_router.post("/studio/api/threads/runs/cancel", status_code=204)
async def cancel_run(body: requests.RunStop, caller: Caller) -> Response:
    """Stop a run, and wait until it has."""
    return await runs.cancel_run(body.thread, body.run, caller, wait=True)


@api_router.get("/studio/api/threads/runs/stream", responses=STREAMS)
async def stream_run(
    thread: ThreadId, run: Id, caller: Caller, last_event_id: runs.LastEventId = ""
) -> Response:
    """Stream a run from its start, or from after `Last-Event-ID`."""
    return await runs.join_stream(thread, run, caller, last_event_id=last_event_id)


@api_router.post("/studio/api/threads/forecast")
async def forecast_fork(body: requests.Fork, caller: Caller) -> Response:
    """Check a fork, and list the nodes that it would run first."""
    await caller.thread(body.thread, "update")
    async with launcher(caller, body.thread, body) as ready:
        return Json(await forks.forecast(ready, body))


@api_router.post("/studio/api/threads/runs/fork")
async def fork(body: requests.Fork, caller: Caller) -> Response:
    """Save a fork. It runs only if it leads to the nodes that the page `expected`."""
    refuse_if_busy(await caller.thread(body.thread, "update"))
    async with launcher(caller, body.thread, body) as ready:
        checkpoint_id, chosen = await forks.save(ready, body)
        runs_on = bool(body.expected) and chosen in (None, body.expected)
        if runs_on:
            await ready.start(body.thread, {"checkpoint_id": checkpoint_id})
    return Json({"checkpoint": checkpoint_id, "has_run": runs_on})
