"""Background jobs: crons, webhooks and expiry. Any number of processes may run them at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import time_ns
from typing import Any, Final

import httpx

from stepgraph.errors import StorageError
from stepgraph.server import metrics
from stepgraph.server.access import Access
from stepgraph.server.encryption import use_context_of
from stepgraph.server.errors import Refusal, is_outage
from stepgraph.server.logs import about, logger
from stepgraph.server.models import RunCreate
from stepgraph.server.records import runs, threads
from stepgraph.server.records.crons import CRONS, Cron
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.records.sql import Where
from stepgraph.server.records.table import SECOND, Page
from stepgraph.server.records.threads import THREAD_ROWS
from stepgraph.server.runs import following, intake
from stepgraph.server.runs.webhooks import TIMEOUT_SECONDS
from stepgraph.server.services import Server
from stepgraph.server.signals import Signals
from stepgraph.server.users import load_user

_BATCH: Final = 100
_WEBHOOK_RETRY_SECONDS: Final = (1, 4, 16, 64, 256, 1024)
_DELETE_WAIT_SECONDS: Final = 10


async def repeat(job: Callable[[], Awaitable[Any]], signals: Signals, *keys: str) -> None:
    """Call `job` every second, on each signal in `keys`, and again at once if it returns true."""
    with signals.watch(*keys) as watch:
        while True:
            has_more = False
            try:
                has_more = await job()
            except Exception:
                logger.exception("a background job failed")
            if not has_more:
                await watch.wait(1)


async def fire_crons(server: Server) -> bool:
    """Make a run for each cron that is due. Times missed while no server was up make one run."""
    due = Where().test("next_run <= ?", time_ns())
    found = await server.sql.read(CRONS.search, due, Page("next_run", _BATCH))
    for cron in found:
        await _fire(server, cron)
        key = {"cron_id": cron.cron_id, "next_run": cron.next_run}
        await server.sql.write(CRONS.update, key, next_run=cron.next_time())
    return len(found) == _BATCH


async def _fire(server: Server, cron: Cron) -> None:
    use_context_of(cron.payload)
    request = RunCreate.model_validate(cron.payload)
    request.metadata = cron.metadata | {"cron_id": cron.cron_id}
    access = Access(server, load_user(cron.caller))
    try:
        # The idempotency key gives one run for this time, even if several processes fire it.
        await intake.accept(access, cron.thread_id, request, f"{cron.cron_id}:{cron.next_run}")
    except Refusal as refusal:
        logger.warning("cron made no run", extra=about(cron_id=cron.cron_id, error=str(refusal)))
    except StorageError:
        raise  # The cron stays due, and is tried again.
    except Exception:
        logger.exception("cron made no run", extra=about(cron_id=cron.cron_id))


async def send_webhooks(server: Server) -> bool:
    """Try the webhooks that are due."""
    due = Where().test("webhook_due <= ?", time_ns())
    found = await server.sql.read(RUNS.search, due, Page("webhook_due", _BATCH))
    await asyncio.gather(*(_send_webhook(server, run) for run in found))
    return len(found) == _BATCH


async def _send_webhook(server: Server, run: RunRecord) -> None:
    # Claim the webhook by moving its due time forward, atomically. If this process dies, the
    # webhook comes due again.
    key, tries = {"run_id": run.run_id}, run.webhook_tries
    use_context_of(run.kwargs)
    if not server.webhooks.is_enabled:
        await server.sql.write(RUNS.update, key, webhook_due=None, caller=run.approver)
        return
    claim_expires = time_ns() + 2 * TIMEOUT_SECONDS * SECOND
    unclaimed = key | {"webhook_due": run.webhook_due}
    if not await server.sql.write(
        RUNS.update, unclaimed, webhook_due=claim_expires, webhook_tries=tries + 1
    ):
        return
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            access = Access(server, load_user(run.caller))
            values = None if run.error else await following.output_of(access, run)
            body = run.shown() | {"values": values}
            status = await server.webhooks.post(run.kwargs["webhook"], body)
        problem = None if httpx.codes.is_success(status) else f"status {status}"
    except Exception as error:
        problem = repr(error)
    retry_at = None
    if problem is not None:
        logger.warning("webhook failed", extra=about(**key, tries=tries + 1, error=problem))
        retry_at = (
            time_ns() + _WEBHOOK_RETRY_SECONDS[tries] * SECOND
            if tries < len(_WEBHOOK_RETRY_SECONDS)
            else None
        )
    metrics.webhooks.labels("failed" if problem else "delivered").inc()
    await server.sql.write(
        RUNS.update, key, webhook_due=retry_at, caller=run.caller if retry_at else run.approver
    )


async def expire(server: Server) -> bool:
    """Delete old events, and the threads that stateless runs have left behind."""
    await server.events.expire()
    found = await server.sql.read(threads.expired, _BATCH, stateless=True)
    # Concurrently, to keep up with the runs.
    await asyncio.gather(*(delete_thread(server, thread_id) for thread_id, *_ in found))
    return len(found) == _BATCH


async def sweep_threads(server: Server) -> None:
    """Apply the `ttl` of the threads that have outlived it, and wait for the next sweep."""
    config = server.config.checkpointer.ttl
    found = await server.sql.read(threads.expired, config.sweep_limit, stateless=False)
    for thread_id, strategy, expires in found:
        key = {"thread_id": thread_id, "expires": expires}
        # Sweeping takes time, and a thread that was used meanwhile has a later expiry.
        if not await server.sql.read(THREAD_ROWS.count, Where().equal(**key)):
            continue
        try:
            if strategy == "delete":
                await delete_thread(server, thread_id)
            else:
                await server.checkpointer.aprune([thread_id])
                await server.sql.write(THREAD_ROWS.update, key, expires=None)
        except Exception as error:
            if is_outage(error):
                raise
            logger.exception("a thread cannot be swept", extra=about(thread_id=thread_id))
            await server.sql.write(THREAD_ROWS.update, key, expires=time_ns() + 3600 * SECOND)
    await asyncio.sleep(config.sweep_interval_minutes * 60)


async def delete_thread(server: Server, thread_id: str) -> None:
    """Delete a thread. Its runs are stopped first, so that none writes it again."""
    if open_runs := await server.sql.read(runs.unfinished, Where().equal(thread_id=thread_id)):
        run_ids = [each.run_id for each in open_runs]
        await following.cancel(server, thread_id, run_ids, "interrupt", "thread deleted")
        with suppress(TimeoutError, following.ShuttingDown):
            async with asyncio.timeout(_DELETE_WAIT_SECONDS):
                for run_id in run_ids:
                    await following.until_ended(server, run_id)
        await server.sql.write(RUNS.delete, thread_id=thread_id)
    await server.checkpointer.adelete_thread(thread_id)  # This deletes its runs and crons too.
    await server.events.forget(thread_id)
