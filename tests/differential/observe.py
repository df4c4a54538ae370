"""Results, chunks and histories as plain data, without what is random or is wording."""

import re
from dataclasses import fields, is_dataclass

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from tests.differential.cases import THREAD

_RANDOM = re.compile(r"[0-9a-f]{8}-(?:[0-9a-f]{4}-){3}[0-9a-f]{12}|[0-9a-f]{32}")
_OF_MESSAGE = ("content", "id", "name", "tool_calls", "tool_call_id", "status", "chunk_position")
_TIMES = ("timestamp", "created_at")


def plain(value):
    kind = type(value)
    if kind is str:
        return _RANDOM.sub("*", value) if len(value) > 31 else value
    if value is None or kind in (int, bool, float):
        return value
    if isinstance(value, dict):
        return {plain(key): _entry(key, value[key]) for key in sorted(value)}
    if isinstance(value, BaseException):
        return error_name(value)
    if hasattr(value, "get_tuple"):  # A saver, whose contents are compared as histories.
        return kind.__name__
    if isinstance(value, BaseMessage):
        return {kind.__name__: plain({name: getattr(value, name, None) for name in _OF_MESSAGE})}
    if isinstance(value, BaseModel):
        return {kind.__name__: plain(vars(value))}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return kind(map(plain, value))
    names = [field.name for field in fields(value)] if is_dataclass(value) else value.__slots__
    return {kind.__name__: plain({name: getattr(value, name) for name in names})}


def _entry(key, value):
    if key in _TIMES:
        return value is not None
    if key in ("__interrupt__", "interrupts"):  # LangGraph lists them as the nodes happen to end
        return type(value)(sorted(plain(value), key=repr))
    if key == "error" and isinstance(value, str):
        return value.partition("(")[0]
    return plain(value)


def error_name(error):
    return error and type(error).__name__


def handled_name(error):
    """Name the error that a handler got. In a later run, only its `repr` is left."""
    return (error if isinstance(error, str) else repr(error)).partition("(")[0]


def turn(call, turn, is_ordered, contested=()):
    """Describe a call, with what matters most first. Of a `contested` message, give only the id."""
    listed = [_by_id(each, contested) for each in chunks(call, turn)]
    inner = [[((), "inner", plain(chunk)) for chunk in stream] for stream in turn.streams]
    return {
        "error": error_name(turn.error),
        "visits": sorted((v.name, v.input, v.ending) for v in turn.visits if not _is_tie(v)),
        "inner streams": sorted((_by_namespace(each, is_ordered) for each in inner), key=repr),
        "result": plain(turn.result),
        "state": plain(turn.state),
        "chunks": _by_namespace(listed, is_ordered),
    }


def steps(call, made):
    """Describe a call by its steps alone: tasks that run ahead may belong to a later call."""
    described = turn(call, made, is_ordered=True)
    return {key: described[key] for key in ("error", "result", "state", "chunks")}


def _is_tie(visit):
    """Tell whether a sibling failed in the instant that this began, so it might not have begun."""
    return visit.ending == "CancelledError" and visit.ended == visit.started


def _by_id(chunk, contested):
    _, mode, data = chunk
    if mode != "messages":
        return chunk
    message, _ = data["data"] if type(data) is dict else data
    [id] = [each["id"] for each in message.values()]
    return ((), mode, id) if id in contested else chunk


def _by_namespace(listed, is_ordered):
    """Group chunks by graph. Those that report a pause come last, as they do in stepgraph."""
    streams = {(): {"ns": (), "chunks": [], "pauses": []}}
    for namespace, mode, data in listed:
        stream = streams.setdefault(namespace, {"ns": plain(namespace), "chunks": [], "pauses": []})
        stream["pauses" if _reports_pause(mode, data) else "chunks"].append({mode: data})
    for stream in streams.values():
        stream["pauses"].sort(key=repr)
        if not is_ordered:
            stream["chunks"].sort(key=repr)
    return sorted(streams.values(), key=repr)


def _reports_pause(mode, data):
    return "'response_schema'" in repr(data) and "'next'" not in repr(data)


def chunks(call, turn):
    """Return `(namespace, mode, data)` for each chunk, whatever the shape asked for."""
    for chunk in turn.chunks:
        if call.version == "v2":
            rest = {key: value for key, value in chunk.items() if key not in ("ns", "type")}
            yield chunk["ns"], chunk["type"], plain(rest)
            continue
        parts = list(chunk) if call.subgraphs or len(call.modes) > 1 else [chunk]
        namespace = parts.pop(0) if call.subgraphs else ()
        mode = parts.pop(0) if len(call.modes) > 1 else call.modes[0]
        [data] = parts
        yield namespace, mode, plain(data)


def histories(player, config=THREAD):
    """Return a history, oldest first, with each task's subgraph's history in its place."""
    snapshots = player.history(config)[::-1]
    positions = {_id(each.config): position for position, each in enumerate(snapshots)}
    described = []
    for snapshot in snapshots:
        entry = plain(snapshot)
        entry["parent"] = snapshot.parent_config and positions.get(_id(snapshot.parent_config))
        for task, shown in zip(snapshot.tasks, entry["tasks"], strict=True):
            if task.state:
                shown["history"] = histories(player, task.state)
        described.append(entry)
    return described


def _id(config):
    return config["configurable"]["checkpoint_id"]
