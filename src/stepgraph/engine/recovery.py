"""The recursion limit of a recovered run, which counts from where that run first began."""

from __future__ import annotations

from typing import Any

from stepgraph.checkpoint.base import CheckpointTuple
from stepgraph.constants import CONF
from stepgraph.engine.run import Run


async def restore_step_limit(run: Run, saved: CheckpointTuple) -> None:
    """Leave a run only the steps that it had left when it stored `saved`.

    Its first step is that of its latest input or, if it continued the thread, that of the first
    checkpoint that it made. The steps of its checkpoints are consecutive, so a binary search finds
    that one without reading them all.
    """
    limit, first = run.settings.recursion_limit, run.position.step - 1
    if (given := await _latest(run, saved, source="input")) is not None:
        first = given.metadata["step"]
    else:
        low = max(first - limit - 1, 0)
        while low < first:
            middle = (low + first) // 2
            if await _latest(run, saved, step=middle) is None:
                low = middle + 1
            else:
                first = middle
    run.position.stop = first + limit + 1


async def _latest(run: Run, saved: CheckpointTuple, **metadata: Any) -> CheckpointTuple | None:
    """Return the latest checkpoint with this metadata that the run made in its namespace."""
    saver, wanted = run.settings.saver, {"run_id": saved.metadata.get("run_id"), **metadata}
    config = {CONF: {"thread_id": str(run.settings.thread_id), "checkpoint_ns": run.settings.ns}}

    def read() -> list[CheckpointTuple]:
        return [*saver.list(config, filter=wanted, limit=1)]

    async def aread() -> list[CheckpointTuple]:
        return [each async for each in saver.alist(config, filter=wanted, limit=1)]

    return next(iter(await run.driver.io(read, aread)), None)
