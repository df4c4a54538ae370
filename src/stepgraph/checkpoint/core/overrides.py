"""Keeps the conflict test for a run whose saver overrides `put`, `put_writes` or `get_tuple`.

The run calls the overrides, as it would any saver's methods. When they call ours in turn, a
context variable leads back to the run's journals, with the head that it noted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig

from stepgraph.checkpoint.core.journal import NativeJournal
from stepgraph.checkpoint.foreign import Call, SaverCaller
from stepgraph.checkpoint.journal import Awaited, ThreadStatus
from stepgraph.constants import CLAIM_TASK_ID

CURRENT: ContextVar[tuple[OverrideCaller, Call | None] | None] = ContextVar("session", default=None)


class OverrideCaller(SaverCaller):
    """One run's calls to an overriding saver.

    Args:
        open_root: Returns a native root journal for a thread id and a namespace.
    """

    guarded = True

    def __init__(
        self,
        saver: Any,
        thread_id: str,
        namespace: str,
        config: RunnableConfig,
        open_root: Callable[[str, str], NativeJournal],
    ) -> None:
        super().__init__(saver, thread_id, config)
        self._namespace = namespace
        self._open_root = open_root
        self._roots: dict[str, NativeJournal] = {}  # By id, as an override may change the id.
        self._children = WeakValueDictionary[tuple[str, str], NativeJournal]()
        self._status: tuple[ThreadStatus, Awaited | None] | None = None
        self._claims: dict[int, Mapping[str, str]] = {}  # Their events, by the queued call's id.
        self._reached = 0

    def journal(self, thread_id: str, namespace: str) -> NativeJournal:
        """Return the run's journal for a namespace."""
        with self.lock:
            self._reached += 1
            if thread_id not in self._roots:
                self._roots[thread_id] = self._open_root(thread_id, self._namespace)
            root = self._roots[thread_id]
            if namespace == self._namespace:
                return root
            child = self._children.get((thread_id, namespace))
            if child is None:
                child = self._children[thread_id, namespace] = root.child(namespace)
            return child

    def status_when_loaded(self) -> ThreadStatus | None:
        return next((root.status for root in self._roots.values()), None)

    @contextmanager
    def around(self, call: Call | None) -> Iterator[None]:
        if (delivered := self._claims.pop(id(call), None)) is not None:
            for root in self._roots.values():
                root.claim(delivered)
                root.set_status("running")
        reached, token = self._reached, CURRENT.set((self, call))
        try:
            yield
        finally:
            CURRENT.reset(token)
        if call is not None and self._reached == reached:
            # The override did not call our method, so the head that we read may be out of date.
            for root in self._roots.values():
                root.writer.guarded = False

    def claim(self, delivered: Mapping[str, str] | None) -> None:
        # Each call is its own transaction. The events must leave, and the thread count as running,
        # in that of the claim's record: a crash between two would lose an event or strand a wait.
        with self.lock:
            claims = [each for each in self.queue if each.task and each.task.id == CLAIM_TASK_ID]
            if claims:
                self._claims[id(claims[-1])], delivered = delivered or {}, None
        for root in self._roots.values():
            root.claim(delivered)

    def set_status(self, status: ThreadStatus, awaited: Awaited | None) -> None:
        self._status = status, awaited

    def inbox(self) -> NativeJournal | None:
        return self._roots.get(self._thread_id)

    def _unsettled(self) -> list[NativeJournal]:
        """Queue the status, which `put` cannot carry, and return the journals to flush for it."""
        status, self._status = self._status, None
        roots = [root for root in self._roots.values() if root.writer.head is not None]
        if status is not None:
            for root in roots:
                root.set_status(*status)
        return roots

    def flush(self) -> None:
        super().flush()
        for root in self._unsettled():
            root.flush()

    async def aflush(self) -> None:
        await super().aflush()
        for root in self._unsettled():
            await root.aflush()
