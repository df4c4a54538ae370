"""Accepts runs. An accepted run is on disk, with everything that is needed to finish it.

Auth handlers and graph factories are user code, which must not run inside a transaction. So the
checks come first, and the transaction then confirms that what they read has not changed. If it has,
the whole request is tried again.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256
from time import time_ns
from typing import Any, Final
from uuid import uuid4

from stepgraph import _clock
from stepgraph._json import dumps
from stepgraph.checkpoint._serving import Head
from stepgraph.constants import CONF
from stepgraph.server import limits, signals
from stepgraph.server.access import Access, allows
from stepgraph.server.errors import Invalid, Refusal, not_found
from stepgraph.server.models import Checkpoint, RunCreate
from stepgraph.server.priority import ThreadPriority
from stepgraph.server.records import runs, threads
from stepgraph.server.records.assistants import Assistant
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.records.sql import Query, Where
from stepgraph.server.records.table import SECOND
from stepgraph.server.records.threads import OPEN, Thread, ThreadRow
from stepgraph.server.runs import approvals, inputs
from stepgraph.server.services import Server
from stepgraph.server.tracing import trace_kwargs
from stepgraph.server.users import dump_user

_TRIES: Final = 5
_CHECKPOINT_KEYS: Final = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")
_OWN_KEYS: Final = {
    "thread_id",
    "thread_ts",
    "run_id",
    "graph_id",
    "assistant_id",
    *_CHECKPOINT_KEYS,
}


class _PreconditionFailed(Exception):
    """The thread changed between the checks and the transaction."""


@dataclass
class _Preconditions:
    """What the checks read and decided, before the transaction.

    Attributes:
        thread: The thread as it was, or the row to create.
        priority: What the thread is assigned if this is its first run.
        deadline: When an answer stops being in time. From then on, a wake may be ahead of it.
        calling_run: The run whose node made the request, if it passed its config on.
    """

    thread: Thread | ThreadRow
    priority: ThreadPriority = field(default_factory=ThreadPriority)
    head: Head | None = None
    deadline: datetime | None = None
    calling_run: Any = None


def without_internal_keys(given: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys that only the server may set. A graph that calls another passes its own on."""
    return {
        key: value
        for key, value in given.items()
        if key not in _OWN_KEYS and not key.startswith(("__", "langgraph_auth_"))
    }


async def accept(
    access: Access,
    thread_id: str | None,
    request: RunCreate,
    key: str | None = None,
    extra: dict[str, Any] | None = None,
) -> RunRecord:
    """Store a run and have it started, or return the one that was stored with this `key`.

    `extra` is added to the run's `kwargs`.
    """
    assistant = await access.assistant_to_run(request.assistant_id)
    access.server.graphs.require(assistant.graph_id)
    if request.multitask_strategy == "rollback":
        access.server.require_of_saver("adelete_for_runs", "a rollback")
    if request.webhook is not None:
        access.server.webhooks.check(request.webhook)
    for _ in range(_TRIES):
        run = new_run(access, thread_id or str(uuid4()), assistant, request)
        run.kwargs |= (extra or {}) | trace_kwargs()
        if key is not None:
            run.request_key = _digest([access.user and access.user.identity, thread_id, key])
            run.request_hash = _digest(request)
        try:
            return await _try_to_accept(
                access, assistant, run, request, is_stateless=thread_id is None
            )
        except _PreconditionFailed:
            continue
    raise Refusal(409, f"Thread {thread_id!r} keeps changing. Read its state and try again.")


def _digest(value: Any) -> str:
    return sha256(dumps(value)).hexdigest()


def new_run(access: Access, thread_id: str, assistant: Assistant, request: RunCreate) -> RunRecord:
    """Return the run that a request asks for, with its settings laid over the assistant's."""
    command = request.command and request.command.model_dump()
    if command and all(value is None for value in command.values()):
        command = None
    if command and request.input not in (None, {}):
        raise Invalid([(["input"], "give either input or command, not both")])
    run_id, now, config = str(uuid4()), time_ns(), request.config.given()
    ids = {"run_id": run_id, "graph_id": assistant.graph_id, "assistant_id": assistant.assistant_id}
    # A setting can be sent in `configurable` or in `context`. The run's wins in either place.
    own = config.get(CONF, {}) | access.headers
    configurable = _without(assistant.config.get(CONF, {}), request.context) | own
    context = _without(assistant.context, own) | _without(request.context, access.headers)
    configurable = without_internal_keys(configurable) | ids | {"thread_id": thread_id}
    exits = "exit" if request.checkpoint_during is False else None
    config = assistant.config | config
    kwargs = {
        "input": None if command else request.input,
        "command": command,
        "config": config | access.server.settings.limits_for(config) | {CONF: configurable},
        "context": without_internal_keys(context),
        "checkpoint": request.place() or _checkpoint_in(request.config.configurable),
        "stream_mode": request.stream_mode,
        "stream_subgraphs": request.stream_subgraphs,
        "interrupt_before": request.interrupt_before,
        "interrupt_after": request.interrupt_after,
        "durability": request.durability or exits,
        "strict_resume": request.strict_resume,
        "webhook": request.webhook,
    }
    return RunRecord(
        run_id,
        thread_id,
        assistant.assistant_id,
        assistant.graph_id,
        request.multitask_strategy,
        created=now,
        updated=now,
        due=now + int(request.after_seconds * SECOND),
        depth=access.run_depth,
        caller=dump_user(access.user),
        metadata=dict(request.metadata),
        kwargs=kwargs,
    )


def _without(settings: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in others}


def _checkpoint_in(configurable: dict[str, Any]) -> dict[str, Any]:
    # A namespace without a checkpoint id belongs to a calling node on another server.
    if not configurable.get("checkpoint_id"):
        return {}
    try:
        return Checkpoint.model_validate(
            {key: configurable.get(key) for key in _CHECKPOINT_KEYS}
        ).given()
    except ValueError:
        raise Invalid([(["config", CONF, "checkpoint_id"], "not a checkpoint")]) from None


async def _try_to_accept(
    access: Access, assistant: Assistant, run: RunRecord, request: RunCreate, is_stateless: bool
) -> RunRecord:
    server = access.server
    expected = await _authorize(access, run, request, is_stateless)
    expected.calling_run = request.config.metadata.get("run_id")
    if run.request_key and (earlier := await server.sql.read(_same_request, run)):
        return earlier
    async with server.graphs.open(run.graph_id, "threads.read", access.user, run.kwargs) as graph:
        inputs.check_run(graph, run.kwargs)
        if approvals.is_continuation(run):
            expected.head = await server.sql.read(threads.head, run.thread_id)
            try:
                run.answers, expected.deadline = await approvals.bind(graph, run, expected.head)
            except Refusal:
                if run.request_key and (earlier := await server.sql.read(_same_request, run)):
                    return earlier  # A repeat that was sent while the first was being stored.
                raise
    if server.priority is not None and expected.thread.run_priority is None:
        thread_id, metadata = None if is_stateless else run.thread_id, expected.thread.metadata
        expected.priority = await server.priority.assign(
            access.user, thread_id, metadata, assistant, run
        )
    accepted, displaced = await server.sql.write(_store, server, run, expected)
    if displaced:
        server.signals.send(signals.CANCELLED, *map(signals.ended, displaced))
    if accepted.run_id == run.run_id:
        server.dispatcher.announce(accepted)
    return accepted


async def _authorize(
    access: Access, run: RunRecord, request: RunCreate, is_stateless: bool
) -> _Preconditions:
    value = {
        "thread_id": None if is_stateless else run.thread_id,
        "assistant_id": run.assistant_id,
        "run_id": run.run_id,
        "status": "pending",
        "metadata": run.metadata,
        "multitask_strategy": run.strategy,
        "prevent_insert_if_inflight": run.strategy == "reject",
        "if_not_exists": request.if_not_exists,
        "after_seconds": request.after_seconds,
        "kwargs": run.kwargs,
    }
    filters = await access.authorize("threads", "create_run", value)
    run.metadata = dict(value["metadata"])  # type: ignore[arg-type]
    config = run.kwargs["config"]
    ids = {name: config[CONF][name] for name in ("run_id", "graph_id", "assistant_id")}
    config["metadata"] = without_internal_keys(config.get("metadata", {}) | run.metadata) | ids
    thread = None if is_stateless else await access.server.find_thread(run.thread_id)
    if thread is not None:
        filters += await access.authorize_record("threads", run.thread_id, "read", None)
        if not allows(filters, thread.metadata):
            raise not_found("thread", run.thread_id)
        return _Preconditions(thread)
    if not is_stateless and request.if_not_exists == "reject":
        raise not_found("thread", run.thread_id)
    # Start from the run's metadata, in case only the `create_run` handler marks the owner.
    made: dict[str, Any] = {"thread_id": run.thread_id, "metadata": dict(run.metadata)}
    await access.authorize("threads", "create", made)
    is_temporary = is_stateless and request.on_completion == "delete"
    brief = threads.Lifetime(limits.STATELESS_SECONDS * SECOND)
    lifetime = brief if is_temporary else access.server.default_lifetime
    row = threads.new_row(run.thread_id, made["metadata"], lifetime)
    return _Preconditions(replace(row, stateless=int(is_temporary)))


def _same_request(query: Query, run: RunRecord) -> RunRecord | None:
    earlier = RUNS.get(query, request_key=run.request_key)
    if earlier is not None and earlier.request_hash != run.request_hash:
        raise Invalid([(["Idempotency-Key"], "it was already used for a different request")])
    return earlier


def _store(
    query: Query, server: Server, run: RunRecord, expected: _Preconditions
) -> tuple[RunRecord, list[str]]:
    """Store a run, and return it with the runs that it displaces."""
    if isinstance(expected.thread, ThreadRow) and not threads.create(query, expected.thread):
        raise _PreconditionFailed
    thread = threads.lock(query, run.thread_id)
    if thread is None or thread.created != expected.thread.created:
        raise _PreconditionFailed
    # The run is already there if this transaction is a retry after its commit's reply was lost.
    earlier = _same_request(query, run) if run.request_key else RUNS.get(query, run_id=run.run_id)
    if earlier is not None:
        return earlier, []
    others = runs.unfinished(query, Where().equal(thread_id=run.thread_id))
    if approvals.is_continuation(run):
        head = threads.head(query, run.thread_id)
        if run.answers and (head and head.stamp) != (expected.head and expected.head.stamp):
            raise _PreconditionFailed
        if expected.deadline is not None and expected.deadline <= _clock.now():
            raise _PreconditionFailed
        approvals.refuse_second(run, approvals.in_the_way(run, others), head)
    if any(each.run_id == expected.calling_run and each.status == "running" for each in others):
        raise Refusal(
            409,
            f"Run {expected.calling_run} would wait for itself: it has thread {run.thread_id!r}. "
            "Give the RemoteGraph that it calls another thread_id.",
        )
    displaced = []
    if run.strategy == "reject" and (blocking := approvals.in_the_way(run, others)):
        raise Refusal(409, f"Thread {run.thread_id!r} is busy with run {blocking[0].run_id}.")
    if others and run.strategy in ("interrupt", "rollback"):
        displaced = [each.run_id for each in others]
        runs.cancel(query, run.thread_id, displaced, run.strategy, f"replaced by {run.run_id}")
    else:
        _check_queue_limits(query, server, len(others))
    run.place = thread.tick()
    assigned: dict[str, Any] = {}
    if thread.run_priority is None:
        thread.run_priority = assigned["run_priority"] = expected.priority.priority
        assigned["fairness_group"] = expected.priority.fairness_group
    run.priority = thread.run_priority
    run.depth = others[0].depth if others else run.depth
    if not RUNS.insert(query, run):
        raise _PreconditionFailed
    served = {"graph_id": run.graph_id, "assistant_id": run.assistant_id}
    threads.touch(query, thread, clock=run.place, metadata=thread.metadata | served, **assigned)
    server.dispatcher.enqueue(query, run)
    return run, displaced


def _check_queue_limits(query: Query, server: Server, on_thread: int) -> None:
    later = {"Retry-After": "1"}
    if on_thread >= limits.QUEUED_PER_THREAD:
        raise Refusal(429, f"This thread has {on_thread} unfinished runs, the most it may.", later)
    if (count := RUNS.count(query, Where().test(OPEN))) >= server.settings.max_queued:
        raise Refusal(429, f"The server has {count} unfinished runs, the most it may.", later)
