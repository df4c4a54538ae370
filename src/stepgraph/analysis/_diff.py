"""What changed between two states."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, Literal

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from stepgraph.analysis._align import align, fingerprint
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.checkpoint.base.records import checkpoint_config
from stepgraph.checkpoint.lineage import not_found
from stepgraph.engine.stored import state_in

_MAX_DEPTH: Final = 50  # Deeper values are compared and reported whole.


@dataclasses.dataclass(frozen=True, slots=True)
class Change:
    """One difference between two states.

    Attributes:
        path: Such as `messages[2].content`. A removed item has its old position.
        before: `None` for what was added, as `after` is for what was removed.
    """

    path: str
    kind: Literal["added", "removed", "changed"]
    before: Any = None
    after: Any = None


def diff(
    saver: BaseCheckpointSaver[Any],
    thread_id: str,
    before_id: str | None,
    after_id: str,
    *,
    namespace: str = "",
) -> list[Change]:
    """Return what differs between two checkpoints of a thread, on one branch or on two.

    Args:
        before_id: `None` stands for the empty state.
        namespace: That of a subgraph, to compare two of its checkpoints.
    """

    def state_at(checkpoint_id: str) -> dict[str, Any]:
        saved = saver.get_tuple(checkpoint_config(str(thread_id), namespace, checkpoint_id))
        if saved is None:
            raise not_found(thread_id, checkpoint_id)
        return state_in(saved.checkpoint["channel_values"])

    return Comparison().of_states(state_at(before_id) if before_id else {}, state_at(after_id))


class Comparison:
    """Walks two values down to their smallest differences.

    Args:
        message_ids: Whether messages with different ids are different messages.
    """

    def __init__(self, *, message_ids: bool = True) -> None:
        self._message_ids = message_ids

    def of_states(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Change]:
        """Return the changes, by key."""
        keys = sorted({*before, *after})
        return [change for key in keys for change in self._entry(key, key, before, after, 0)]

    def _entry(
        self, path: str, key: Any, before: Mapping[Any, Any], after: Mapping[Any, Any], depth: int
    ) -> Iterator[Change]:
        if key not in after:
            yield Change(path, "removed", before=before[key])
        elif key not in before:
            yield Change(path, "added", after=after[key])
        else:
            yield from self._values(path, before[key], after[key], depth + 1)

    def _values(self, path: str, before: Any, after: Any, depth: int) -> Iterator[Change]:
        if fingerprint(before) == fingerprint(after):
            return
        is_alike = depth < _MAX_DEPTH and _type_of(before) == _type_of(after)
        if is_alike and (old := self._fields(before)) is not None:
            new = self._fields(after) or {}
            for key in {**old, **new}:
                step = f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"
                yield from self._entry(path + step, key, old, new, depth)
        elif is_alike and isinstance(before, list | tuple):
            yield from self._items(path, before, after, depth + 1)
        elif not (is_alike and isinstance(before, set | frozenset) and before == after):
            yield Change(path, "changed", before, after)

    def _fields(self, value: Any) -> Mapping[Any, Any] | None:
        if isinstance(value, BaseMessage) and not self._message_ids:
            return {**dict(value), "id": None}
        if isinstance(value, Mapping):
            return value
        if isinstance(value, BaseModel):
            return dict(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        return None

    def _items(
        self, path: str, before: Sequence[Any], after: Sequence[Any], depth: int
    ) -> Iterator[Change]:
        pairs = align([*map(self._identity, before)], [*map(self._identity, after)])
        was = now = 0
        for next_was, next_now in (*pairs, (len(before), len(after))):
            # A removed and an added item at one position, without ids, count as a changed item.
            while was < next_was and now < next_now:
                if self._id(before[was]) is not None or self._id(after[now]) is not None:
                    break
                yield from self._values(f"{path}[{now}]", before[was], after[now], depth)
                was, now = was + 1, now + 1
            for at in range(was, next_was):
                yield Change(f"{path}[{at}]", "removed", before=before[at])
            for at in range(now, next_now):
                yield Change(f"{path}[{at}]", "added", after=after[at])
            if next_now < len(after) and self._id(after[next_now]) is not None:
                at = next_now
                yield from self._values(f"{path}[{at}]", before[next_was], after[at], depth)
            was, now = next_was + 1, next_now + 1

    def _id(self, item: Any) -> str | int | None:
        fields = self._fields(item)
        found = fields.get("id") if fields else None
        return found if isinstance(found, str | int) else None

    def _identity(self, item: Any) -> Any:
        found = self._id(item)
        return fingerprint(item) if found is None else (found,)


def _type_of(value: Any) -> Any:
    """Return a value's type, or the stored class name if that class could not be imported."""
    return type(value), isinstance(value, dict) and getattr(value, "type_name", None)
