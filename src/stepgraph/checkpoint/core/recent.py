"""The shapes of the threads used last, so that a thread's next turn fetches and copies nothing."""

from __future__ import annotations

from collections import OrderedDict
from threading import Lock
from typing import Any, Final

from stepgraph.checkpoint.core.shapes import Shape

_MAX_BYTES: Final = 16 * 2**20
_ENTRY_BYTES: Final = 16 * 2**10  # What a thread counts for at least, which bounds their number.


class Recent:
    """A bounded cache. A reader uses a shape only if its node is the one that it has just read."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[dict[str, Shape], int]] = OrderedDict()
        self._bytes = 0
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()

    def get(self, thread_id: str) -> dict[str, Shape]:
        """Return a thread's shapes by channel."""
        entry = self._entries.get(thread_id)
        return entry[0] if entry else {}

    def put(self, thread_id: str, shapes: dict[str, Shape]) -> None:
        """Replace a thread's shapes, and make room by forgetting the threads used longest ago."""
        size = max(_ENTRY_BYTES, sum([shape.size for shape in shapes.values()]))
        with self._lock:
            if old := self._entries.pop(thread_id, None):
                self._bytes -= old[1]
            if shapes and size <= _MAX_BYTES:
                self._entries[thread_id] = shapes, size
                self._bytes += size
            while self._bytes > _MAX_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1][1]
