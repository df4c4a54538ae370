"""Builds the parts of a list or dict from runs of old items and runs of new ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from stepgraph.checkpoint.core.format import encode
from stepgraph.checkpoint.core.shapes import LEAF, RopePart, leaves

INLINE_BYTES: Final = 96  # Up to this size, a segment would cost more than it saves.

_FAN_OUT: Final = 8
_MAX_PARTS: Final = 96


class Rope:
    """Takes a container's items from first to last. Items it is not told about are new.

    Args:
        encode_run: Encodes the items from one position up to another.
        store: Stores bytes as a segment and returns its id.
    """

    __slots__ = ("_done", "_encode_run", "_inline", "_parts", "_store")

    def __init__(
        self, encode_run: Callable[[int, int], bytes], store: Callable[[bytes], int]
    ) -> None:
        self._encode_run = encode_run
        self._store = store
        self._parts: list[RopePart] = []
        self._done = 0
        self._inline: tuple[int, RopePart] | None = (
            None  # The last inline leaf passed over, and where.
        )

    def put(self, at: int, part: RopePart) -> None:
        """Let `part` hold the items from position `at`."""
        if at > self._done:
            self._encode_up_to(at)
        self._push(part)
        self._done += part.count

    def reuse(self, at: int, parts: Sequence[RopePart], start: int, stop: int) -> None:
        """Let the items of `parts` from `start` to `stop` be those from position `at`."""
        if at == start == 0:  # An append: the old parts are folded already, and stay as they are.
            for part in parts:
                if part.count > stop - at or (part.count == stop - at and _is_inline(part)):
                    break
                self._parts.append(part)
                at += part.count
            parts, stop, self._done = parts[len(self._parts) :], stop - at, at
        for part in parts:
            if stop <= 0:
                return
            count = part.count
            if start < count:
                if start > 0 or stop < count:
                    self._reuse_some(at, part, max(start, 0), min(stop, count))
                elif _is_inline(part):  # It joins any new neighbours, to gather into one segment.
                    self._inline = at, part
                else:
                    self.put(at, part)
                at += min(stop, count) - max(start, 0)
            start -= count
            stop -= count

    def _reuse_some(self, at: int, part: RopePart, start: int, stop: int) -> None:
        if part.children:
            self.reuse(at, part.children, start, stop)
            return
        first, total = part.span
        # A sliver is encoded again, so that reads and prunes are rid of the rest of its segment.
        if type(part.wire[2]) is int and 4 * (stop - start) >= total:
            self.put(
                at, RopePart([LEAF, stop - start, part.wire[2], first + start, total], part.data)
            )

    def finish(self, length: int) -> list[RopePart]:
        """Return the parts of a container of `length` items."""
        if length > self._done:
            self._encode_up_to(length)
        if len(self._parts) > _MAX_PARTS:  # Scattered edits have left too few runs to fold.
            scattered, self._parts = leaves(self._parts), []
            for part in scattered:
                self._push(part)
        return self._parts

    def _encode_up_to(self, stop: int) -> None:
        count = stop - self._done
        if self._inline and self._inline[0] == self._done and self._inline[1].count == count:
            self._push(self._inline[1])
        else:
            data = self._encode_run(self._done, stop)
            held: Any = data if len(data) <= INLINE_BYTES else self._store(data)
            self._push(RopePart([LEAF, count, held], data))
        self._done = stop

    def _push(self, part: RopePart) -> None:
        """Add a part, and fold a full run of one level into an index, as a counter carries."""
        parts = self._parts
        parts.append(part)
        if len(parts) >= _FAN_OUT and parts[-_FAN_OUT].level == part.level:
            run = parts[-_FAN_OUT:]
            if all(each.level == part.level for each in run):
                del parts[-_FAN_OUT:]
                index = self._store(encode([each.wire for each in run]))
                count = sum(each.count for each in run)
                self._push(RopePart([part.level + 1, count, index], children=run))


def _is_inline(part: RopePart) -> bool:
    return part.shape is None and type(part.wire[2]) is bytes
