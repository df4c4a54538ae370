"""Continues the threads whose waits have ended, each with an ordinary run."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Final

from stepgraph._clock import microseconds, now
from stepgraph.constants import CONF
from stepgraph.server.access import Access
from stepgraph.server.encryption import use_context_of
from stepgraph.server.errors import Refusal, is_outage
from stepgraph.server.logs import about, logger
from stepgraph.server.models import RunCreate
from stepgraph.server.records import waits
from stepgraph.server.records.waits import WAITS
from stepgraph.server.runs import intake
from stepgraph.server.services import Server
from stepgraph.server.users import dump_user, load_user

_BATCH: Final = 100
_POLL_SECONDS: Final = 0.2
_TRY_LATER: Final = (409, 429)


async def copy_wait(access: Access, source_id: str, copy_id: str) -> None:
    """Let the copy of a waiting thread be continued too, as the user who made the copy.

    The original may be another person's. So the copy gets neither its headers nor its webhook.
    """
    server = access.server
    if (source := await server.sql.read(WAITS.get, thread_id=source_id)) is None:
        return
    config, rules = source.kwargs["config"], server.config.http.configurable_headers
    config = config | {CONF: rules.omit(config[CONF]) | access.headers}
    kwargs = source.kwargs | {"config": config, "webhook": None}
    copy = replace(source, thread_id=copy_id, woken=0, caller=dump_user(access.user), kwargs=kwargs)
    await server.sql.write(waits.put, copy)


async def wake_threads(server: Server) -> bool:
    """Make a run for each thread that is due. Any number of processes may do this at once."""
    found = await server.sql.read(waits.due, microseconds(now()), _BATCH)
    settled = await asyncio.gather(*(_wake(server, *each) for each in found))
    if sum(settled) < _BATCH:
        await asyncio.sleep(_POLL_SECONDS)
    return True


async def _wake(server: Server, thread_id: str, version: int) -> bool:
    """Wake a thread, or give up on it until it changes. Return false to try it again later."""
    try:
        await _make_run(server, thread_id, version)
    except Exception as error:
        if is_outage(error):
            raise
        if isinstance(error, Refusal) and error.status in _TRY_LATER:
            return False
        logger.error(
            "a thread cannot be woken", extra=about(thread_id=thread_id, error=repr(error))
        )
    await server.sql.write(WAITS.update, {"thread_id": thread_id}, woken=version)
    return True


async def _make_run(server: Server, thread_id: str, version: int) -> None:
    if (waiting := await server.sql.read(WAITS.get, thread_id=thread_id)) is None:
        return
    use_context_of(waiting.kwargs)
    own = {"assistant_id": waiting.assistant_id, "metadata": waiting.metadata}
    rules = {"multitask_strategy": "reject", "strict_resume": False, "checkpoint": None}
    request = RunCreate.model_validate(waiting.kwargs | own | rules)
    extra = {"wake": True} | {key: waiting.kwargs[key] for key in {"typed"} & waiting.kwargs.keys()}
    access = Access(server, load_user(waiting.caller))
    # The idempotency key gives one run for this state of the thread, whichever process is first.
    await intake.accept(access, thread_id, request, f"wake:{version}", extra)
