"""Redis' keys and commands."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Final

from msgspec.msgpack import Decoder

from stepgraph._db.redis import Redis
from stepgraph.checkpoint.core.format import COMPONENT, FORMAT, encode
from stepgraph.checkpoint.core.storage import (
    Added,
    Batch,
    Fence,
    Head,
    Position,
    RowKey,
    Storage,
    StoredEvent,
    awaited_in,
)
from stepgraph.checkpoint.redis import scripts

_HEAD: Final = Decoder(Head)
_SCRIPTS: Final = (
    *(scripts.COMMIT, scripts.DELETE, scripts.HEAD_RENEWED),
    *(scripts.ROWS, scripts.NAMESPACES, scripts.ADD_EVENT, scripts.EVENTS),
)
_DIGITS: Final = 20


def _name(row: RowKey) -> str:
    """Join a row's key so that names sort as keys do, and a checkpoint's alone ends in NUL."""
    name = "\0".join(row)
    if name.count("\0") > 2:
        raise ValueError(f"A namespace, checkpoint id or task id cannot hold NUL: {row!r}.")
    return name


def _position(created: int, thread_id: str) -> str:
    return f"{created:0{_DIGITS}}{thread_id}"


def _waits(head: Head, batch: Batch) -> bytes:
    """Encode what `COMMIT` needs to update the inbox and the index of due threads."""
    awaited = awaited_in(head.awaited)
    due = "" if awaited is None or awaited.due is None else str(awaited.due)
    return encode(
        (due, "\0".join(("", *(awaited.events if awaited else ()), "")), [*batch.delivered])
    )


class RedisStorage(Storage):
    """Threads in a Redis database.

    Args:
        lifetime: In milliseconds from a thread's last write, or 0 for no limit.
        renewed_by_reads: Whether a read counts as a write for that.
    """

    database: Redis

    def __init__(self, database: Redis, prefix: str, lifetime: int, renewed_by_reads: bool) -> None:
        self.database = database
        self._prefix = prefix
        self._lifetime = lifetime
        self._renewed_by_reads = renewed_by_reads
        self._scripts = {source: database.client.register_script(source) for source in _SCRIPTS}
        self._ready = False

    def setup(self) -> None:
        self.database.migrate(COMPONENT, FORMAT, self._prefix)
        self._ready = True

    def _command(self, command: str, name: str, *arguments: Any) -> Any:
        if not self._ready:
            self.setup()
        key = self._prefix + name
        return self.database.run(lambda client, _: client.execute_command(command, key, *arguments))

    def _script(self, source: str, *arguments: Any) -> Any:
        if not self._ready:
            self.setup()
        script = self._scripts[source]
        return self.database.run(lambda client, _: script((), (self._prefix, *arguments), client))

    def head(self, thread_id: str) -> Head | None:
        if self._renewed_by_reads:
            found = self._script(scripts.HEAD_RENEWED, thread_id, self._lifetime)
        else:
            found = self._command("HGET", f"head:{thread_id}", "head")
        return _HEAD.decode(found) if found else None

    def commit(
        self, thread_id: str, old: Head | None, new: Head, batch: Batch, fence: Fence | None = None
    ) -> bool:
        expected = (old.stamp if old else "", old.updated if old and old.key != new.key else "")
        head = (new.key, new.stamp, new.updated, _position(new.created, thread_id), new.status)
        return bool(
            self._script(
                scripts.COMMIT,
                *(thread_id, *expected, self._lifetime, *head, encode(new)),
                *(len(batch.rows), len(batch.segments)),
                _waits(new, batch) if batch.concerns_waits(old, new) else "",
                *(each for row, body in batch.rows.items() for each in (_name(row), body)),
                *(each for segment in batch.segments.items() for each in segment),
                *(f"{run_id}\0{thread_id}" for run_id in batch.run_ids),
            )
        )

    def delete(self, thread_id: str) -> None:
        self._script(scripts.DELETE, thread_id)

    def row(self, key: int, row: RowKey) -> bytes | None:
        body: bytes | None = self._command("HGET", f"{key}:data", _name(row))
        return body

    def _rows(self, key: int, index: str, low: str, below: str, limit: int) -> list[Any]:
        """Return the checkpoint id, slot and body of the rows in a range, last first."""
        found = self._script(scripts.ROWS, key, index, f"({below}", f"[{low}", limit)
        pairs = zip(found[::2], found[1::2], strict=True)
        return [(*name.decode().split("\0")[1:], body) for name, body in pairs]

    def checkpoints(
        self, key: int, namespace: str, newest: str | None, limit: int
    ) -> list[tuple[str, bytes]]:
        below = f"{namespace}\1" if newest is None else f"{namespace}\0{newest}\1"
        found = self._rows(key, ":rows", f"{namespace}\0", below, limit)
        return [(checkpoint_id, body) for checkpoint_id, _, body in found]

    def tasks(
        self, key: int, namespace: str, oldest: str, newest: str
    ) -> list[tuple[str, str, bytes]]:
        return self._rows(key, ":tasks", f"{namespace}\0{oldest}\0", f"{namespace}\0{newest}\1", -1)

    def segments(self, key: int, ids: Collection[int]) -> dict[int, bytes]:
        bodies = self._command("HMGET", f"{key}:data", *ids)
        return {each: body for each, body in zip(ids, bodies, strict=True) if body is not None}

    def namespaces(self, key: int) -> list[tuple[str, str]]:
        rows = (name.decode().split("\0") for name in self._script(scripts.NAMESPACES, key))
        return [(namespace, checkpoint_id) for namespace, checkpoint_id, _ in rows]

    def threads(
        self, status: str | None, after: Position | None, newest_first: bool, limit: int
    ) -> list[tuple[str, Head]]:
        index = f"threads:{status}" if status else "threads"
        command, start, end = (
            ("ZREVRANGEBYLEX", "+", "-") if newest_first else ("ZRANGEBYLEX", *"-+")
        )
        start = f"({_position(*after)}" if after else start
        found: list[tuple[str, Head]] = []
        # An index still names the threads that have expired lately.
        while len(found) < limit and (
            places := self._command(command, index, start, end, "LIMIT", 0, limit - len(found))
        ):
            ids = [place[_DIGITS:].decode() for place in places]
            heads = zip(ids, self._heads(ids), strict=True)
            found += [(thread_id, _HEAD.decode(head)) for thread_id, head in heads if head]
            start = f"({places[-1].decode()}"
        return found

    def _heads(self, thread_ids: list[str]) -> list[bytes | None]:
        def read(client: Any, in_doubt: bool) -> list[bytes | None]:
            pipeline = client.pipeline(transaction=False)
            for thread_id in thread_ids:
                pipeline.hget(f"{self._prefix}head:{thread_id}", "head")
            return list(pipeline.execute())

        return self.database.run(read)

    def threads_of_run(self, run_id: str) -> list[str]:
        found = self._command("ZRANGEBYLEX", "runs", f"[{run_id}\0", f"({run_id}\1")
        return [entry.decode()[len(run_id) + 1 :] for entry in found]

    def add_event(self, thread_id: str, event: StoredEvent, limit: int) -> Added:
        return Added(self._script(scripts.ADD_EVENT, thread_id, *event, limit))

    def events(self, thread_id: str, name: str | None, limit: int) -> list[StoredEvent]:
        found = self._script(scripts.EVENTS, thread_id, "" if name is None else f"{name}\0", limit)
        entries = (entry.decode().split("\0") for entry in found[::2])
        pairs = zip(entries, found[1::2], strict=True)
        return [StoredEvent(event_id, name, body) for (name, event_id), body in pairs]

    def due_threads(self, now: int) -> list[tuple[str, str]]:
        ids = [each.decode() for each in self._command("ZRANGEBYSCORE", "due", "-inf", now)]
        # The index still names the threads that have expired lately.
        found = zip(ids, self._heads(ids) if ids else (), strict=True)
        heads = ((thread_id, _HEAD.decode(head)) for thread_id, head in found if head)
        return [(thread_id, head.awaited) for thread_id, head in heads if head.awaited]
