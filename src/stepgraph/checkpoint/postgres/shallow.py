"""Postgres savers that keep no history."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.base.records import CheckpointTuple, checkpoint_config
from stepgraph.checkpoint.core import maintenance
from stepgraph.checkpoint.core.history import all_threads, matches
from stepgraph.checkpoint.core.journal import NativeJournal
from stepgraph.checkpoint.postgres.saver import PostgresSaver
from stepgraph.constants import CONF
from stepgraph.errors import ThreadConflictError

__all__ = ["AsyncShallowPostgresSaver", "ShallowPostgresSaver"]


class _PruningJournal(NativeJournal):
    """Prunes a thread as a run starts. Pruning any later would make that run's commits fail."""

    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        storage, thread_id = self.writer.storage, self.writer.thread_id
        if not self.writer.noted and checkpoint_id is None:
            head = storage.find(thread_id)
            if head is not None and head.status != "running":
                latest = partial(maintenance.recent_ones, self._codec, 1, None)
                with suppress(ThreadConflictError):  # Another run has started; the next will prune.
                    maintenance.keep_only(storage, self._codec, thread_id, latest)
        return super().load(checkpoint_id)


class ShallowPostgresSaver(PostgresSaver):
    """A `PostgresSaver` whose history is only the latest checkpoint.

    Each run first deletes the checkpoints before the one it starts from. So the steps of a thread's
    last run stay in the database, though `list` does not show them.
    """

    _journal_class = _PruningJournal

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield the latest checkpoint of each namespace that `config` covers."""
        place, bound = (config or {}).get(CONF, {}), (before or {}).get(CONF, {})

        def is_wanted(found: CheckpointTuple) -> bool:
            own = found.checkpoint["id"]
            return (
                (place.get("checkpoint_id") or own) == own
                and (not bound.get("checkpoint_id") or own < bound["checkpoint_id"])
                and matches(found.metadata, filter or {})
            )

        latest = self._latest(place.get("thread_id"), place.get("checkpoint_ns"))
        return islice((found for found in latest if is_wanted(found)), limit)

    def _latest(self, thread_id: object, namespace: str | None) -> Iterator[CheckpointTuple]:
        storage = self._storage
        if thread_id is None:
            storage.import_all()
        ids = (each for each, _ in all_threads(storage)) if thread_id is None else [str(thread_id)]
        for each in ids:
            head = storage.find(each)
            names = [name for name, _ in storage.namespaces(head.key)] if head else []
            for name in names if namespace is None else {namespace}.intersection(names):
                if found := self._fetch(checkpoint_config(each, name, ""), values=True):
                    yield found.as_tuple(self._codec())._replace(parent_config=None)


class AsyncShallowPostgresSaver(ShallowPostgresSaver):
    """The same as `ShallowPostgresSaver`, which has the async methods too."""
