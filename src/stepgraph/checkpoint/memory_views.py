"""`InMemorySaver.storage`, `.writes` and `.blobs`: threads in the layout of LangGraph's dicts.

Programs use these to list threads, count checkpoints and free memory. We store differences, not
these dicts, so each entry is computed when it is read. Deleting an entry deletes what it shows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, MutableMapping
from functools import partial
from typing import Any

from stepgraph.checkpoint.base.records import WRITES_IDX_MAP, checkpoint_config
from stepgraph.checkpoint.core import maintenance
from stepgraph.checkpoint.core.history import all_threads
from stepgraph.checkpoint.core.reader import CheckpointReader, FetchedCheckpoint
from stepgraph.checkpoint.core.saver import Saver
from stepgraph.checkpoint.core.storage import Storage

DeleteTasks = Callable[[str, str, str], object]


class View(MutableMapping[Any, Any], dict[Any, Any]):  # type: ignore[misc, metaclass]
    """A live mapping that can be read and deleted from. It is a `dict` as programs test for one.

    Args:
        keys: Lists the keys that exist now.
        read: Returns a key's value. For a missing key it may return an empty one.
        delete: Deletes the given keys, and ignores those that are gone.
        has: A faster test than listing every key.
    """

    def __init__(
        self,
        keys: Callable[[], Collection[Any]],
        read: Callable[[Any], Any],
        delete: Callable[[Collection[Any]], object],
        has: Callable[[Any], bool] | None = None,
    ) -> None:
        self._keys, self._read, self._delete, self._has = keys, read, delete, has

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __reversed__(self) -> Iterator[Any]:
        return iter(list(self._keys())[::-1])

    def __len__(self) -> int:
        return len(self._keys())

    def __contains__(self, key: object) -> bool:
        return self._has(key) if self._has else key in self._keys()

    def __getitem__(self, key: Any) -> Any:
        return self._read(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if value:
            raise TypeError(
                "An InMemorySaver's dicts can be read and cleared, but not written to. Store a "
                "checkpoint with put, or keep threads across restarts with SqliteSaver."
            )
        del self[key]

    def __delitem__(self, key: Any) -> None:
        self._delete([key])

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: Any, *default: Any) -> Any:
        if key not in self:
            return dict[Any, Any]().pop(key, *default)
        value = _detached(self[key])
        del self[key]
        return value

    def clear(self) -> None:
        self._delete(list(self._keys()))

    def copy(self) -> dict[Any, Any]:
        return {key: _detached(self[key]) for key in self}


def _detached(value: Any) -> Any:
    return value.copy() if isinstance(value, View) else value


def storage_view(saver: Saver) -> View:
    """Return `{thread id: {namespace: {checkpoint id: (checkpoint, metadata, parent id)}}}`."""
    storage = saver._storage

    def drop(thread_id: str, unwanted: Callable[[str, str], bool]) -> None:
        def choose(rows: maintenance.Rows) -> maintenance.Rows:
            return {
                namespace: {id: row for id, row in found.items() if not unwanted(namespace, id)}
                for namespace, found in rows.items()
            }

        maintenance.keep_only(storage, saver._codec(), thread_id, choose)

    def checkpoint(thread_id: str, namespace: str, checkpoint_id: str) -> tuple[Any, ...]:
        found = _fetch(saver, thread_id, namespace, checkpoint_id)
        saved, dumps = (
            found._replace(slots=[]).as_tuple(saver._codec(), {}),
            saver.serde.dumps_typed,
        )
        bare = {name: each for name, each in saved.checkpoint.items() if name != "channel_values"}
        return dumps(bare), dumps(saved.metadata), found.keyframe.parent_id

    def checkpoints(thread_id: str, namespace: str) -> View:
        return View(
            lambda: _reader(storage, thread_id, namespace).all_ids()[::-1],
            partial(checkpoint, thread_id, namespace),
            lambda ids: drop(thread_id, lambda name, id: name == namespace and id in ids),
        )

    def namespaces(thread_id: str) -> View:
        return View(
            partial(_namespaces, storage, thread_id),
            partial(checkpoints, thread_id),
            lambda names: drop(thread_id, lambda name, _: name in names),
        )

    return View(
        partial(_thread_ids, storage),
        namespaces,
        lambda thread_ids: [*map(storage.delete, thread_ids)],
        lambda thread_id: storage.head(thread_id) is not None,
    )


def writes_view(saver: Saver, delete_tasks: DeleteTasks) -> View:
    """Return `{(thread id, namespace, checkpoint id): {(task id, index): write}}`."""
    storage = saver._storage

    def keys() -> dict[tuple[str, str, str], None]:
        return {
            (thread_id, namespace, checkpoint_id): None
            for thread_id, namespace, reader, ids in _places(storage)
            for checkpoint_id in reader.tasks(ids[0], ids[-1])
        }

    def has(key: Any) -> bool:
        is_key = type(key) is tuple and len(key) == 3
        return is_key and bool(_reader(storage, *key[:2]).tasks(key[2], key[2]))

    def read(key: tuple[str, str, str]) -> dict[tuple[str, int], Any]:
        found = saver._fetch(checkpoint_config(*key), values=False)
        if found is None:
            return {}
        writes = {}
        for path, task_id, _, row in found.slots:
            for index, (channel, node) in enumerate(row.writes):
                value = saver.serde.dumps_typed(found.segments.value(node, saver._codec()))
                writes[task_id, WRITES_IDX_MAP.get(channel, index)] = task_id, channel, value, path
        return writes

    return View(keys, read, lambda keys: [delete_tasks(*key) for key in keys if has(key)], has)


def blobs_view(saver: Saver) -> View:
    """Return `{(thread id, namespace, channel, version): value}`.

    Deleting from it does nothing: a value goes when the last checkpoint that holds it does.
    """
    owners: dict[Any, str] = {}  # A checkpoint that holds each key's value, as last listed.

    def keys() -> list[Any]:
        owners.clear()
        for thread_id, namespace, reader, ids in _places(saver._storage):
            for checkpoint_id in ids:
                for channel, version in reader.row(checkpoint_id).versions.items():
                    owners.setdefault((thread_id, namespace, channel, version), checkpoint_id)
        return list(owners)

    def read(key: tuple[str, str, str, Any]) -> tuple[str, bytes]:
        if key not in owners:
            keys()
        found = _fetch(saver, key[0], key[1], owners[key])
        if key[2] not in found.keyframe.values:
            return "empty", b""
        node = found.keyframe.values[key[2]]
        found.segments.gather([node])
        return saver.serde.dumps_typed(found.segments.value(node, saver._codec()))

    return View(keys, read, lambda keys: None)


def _fetch(saver: Saver, thread_id: str, namespace: str, checkpoint_id: str) -> FetchedCheckpoint:
    found = saver._fetch(checkpoint_config(thread_id, namespace, checkpoint_id), values=False)
    if found is None:
        raise KeyError(checkpoint_id)
    return found


def _thread_ids(storage: Storage) -> list[str]:
    return [each for each, _ in all_threads(storage, newest_first=False, page_size=2**31)]


def _namespaces(storage: Storage, thread_id: str) -> list[str]:
    head = storage.head(thread_id)
    return [namespace for namespace, _ in storage.namespaces(head.key)] if head else []


def _reader(storage: Storage, thread_id: str, namespace: str) -> CheckpointReader:
    head = storage.head(thread_id)
    return CheckpointReader(storage, head.key if head else -1, namespace)


def _places(storage: Storage) -> Iterator[tuple[str, str, CheckpointReader, list[str]]]:
    """Yield each namespace of each thread, with its checkpoints' ids, oldest first."""
    for thread_id in _thread_ids(storage):
        for namespace in _namespaces(storage, thread_id):
            reader = _reader(storage, thread_id, namespace)
            if ids := reader.all_ids()[::-1]:
                yield thread_id, namespace, reader, ids
