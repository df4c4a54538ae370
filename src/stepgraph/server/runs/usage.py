"""Keeps a run's token counts in its record, so that they outlive a crash.

The counts are stored as each reply arrives, and always before the commit that stores what the
reply led to. A later attempt starts from them. So work that is not repeated has been counted, and
work that is repeated, and paid for again, is counted again.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from stepgraph.engine.instruments import Instrument, Proceed
from stepgraph.engine.run import Run
from stepgraph.errors import StorageError
from stepgraph.observers.usage import Meter, Tokens
from stepgraph.server import metrics
from stepgraph.server.records import runs
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.records.sql import Sql


class UsageRecorder:
    """Counts the tokens of one attempt at a run."""

    def __init__(self, sql: Sql, run: RunRecord) -> None:
        self._sql, self._run = sql, run
        self.meter = Meter(run.usage, self._counted)
        self._stored = self.meter.by_model
        self._writes: set[asyncio.Task[None]] = set()

    @property
    def is_behind(self) -> bool:
        """Whether there are counts that have not been stored."""
        return self.meter.by_model is not self._stored

    def store(self) -> None:
        """Store the counts, blocking."""
        usage = self.meter.by_model
        runs.store_usage(self._sql.query, self._run, usage)
        self._stored = usage

    async def astore(self) -> None:
        """Store the counts, if they have changed."""
        if self.is_behind:
            usage = self.meter.by_model
            await self._sql.write(runs.store_usage, self._run, usage)
            self._stored = usage

    def instrument(self, run: Run) -> Instrument:
        """Return the instrument that makes a graph's commits wait for the counts."""
        return _BeforeCommit(self, run)

    def _counted(self, model: str, tokens: Tokens) -> None:
        metrics.tokens.labels(self._run.graph_id, model, "input").inc(tokens.input_tokens)
        metrics.tokens.labels(self._run.graph_id, model, "output").inc(tokens.output_tokens)
        # A write that fails here must not fail the node. The next commit tries it again.
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            with suppress(StorageError):
                self.store()
        else:
            self._writes.add(write := loop.create_task(self._try_to_store()))
            write.add_done_callback(self._writes.discard)

    async def _try_to_store(self) -> None:
        with suppress(StorageError):
            await self.astore()


class _BeforeCommit(Instrument):
    def __init__(self, usage: UsageRecorder, run: Run) -> None:
        self._usage, self._driver = usage, run.driver

    async def commit(self, proceed: Proceed) -> Any:
        if self._usage.is_behind:
            await self._driver.write(self._usage.store, self._usage.astore)
        return await proceed()
