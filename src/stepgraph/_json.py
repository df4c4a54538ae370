"""State as JSON, in the shapes that LangGraph's SDK clients read. This is one-way and lossy."""

from __future__ import annotations

import dataclasses
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import timedelta
from typing import Any, Final

import msgspec
import ormsgpack
from pydantic import BaseModel

from stepgraph.constants import CONF
from stepgraph.types import Interrupt, PregelTask, Send, StateSnapshot

_OPTIONS: Final = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_PASSTHROUGH_DATACLASS
_MAX_DEPTH: Final = 200  # ormsgpack stops at 255.
_REFUSED: Final = (TypeError, ValueError, msgspec.MsgspecError)
_CHECKPOINT_KEYS: Final = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


def dumps(value: Any, *, indent: bool = False) -> bytes:
    """Return any value as UTF-8 JSON. An object of an unknown kind becomes its `str()`."""
    try:
        text = _encode(value, _simpler)
    except _REFUSED:
        text = msgspec.json.encode(_mended(value, ()))
    return msgspec.json.format(text) if indent else text


def jsonable(value: Any) -> Any:
    """Return any value as the dicts, lists and scalars that a client would read from `dumps`."""
    return msgspec.json.decode(dumps(value))


def checkpoint_of(config: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Return the SDK's `Checkpoint` for a config."""
    if config is None:
        return None
    configurable = config.get(CONF) or {}
    return {key: configurable[key] for key in _CHECKPOINT_KEYS if key in configurable}


def _encode(value: Any, simplify: Callable[[Any], Any] | None) -> bytes:
    # msgspec would write dataclasses and named tuples in its own way, with no hook to change it.
    # So ormsgpack walks the value first, which is many times faster than a walk in Python.
    packed = ormsgpack.packb(value, default=simplify, option=_OPTIONS)
    return msgspec.json.encode(msgspec.msgpack.decode(packed))


def _simpler(value: Any) -> Any:
    """Take one layer off a value that JSON has no form for."""
    match value:
        case BaseModel():
            # A field declared as a base class, such as BaseMessage, keeps its subclass's fields.
            return value.model_dump(serialize_as_any=True, warnings=False)
        case Interrupt():
            shown = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
            if value.response_schema is None:
                del shown["response_schema"]
            return shown
        case Send():
            return {"node": value.node, "input": value.arg}
        case StateSnapshot():
            return _thread_state(value)
        case PregelTask():
            return _thread_task(value)
        case BaseException():
            return {"error": type(value).__name__, "message": str(value)}
        case Mapping():
            return dict(value)
        case tuple() if hasattr(value, "_fields"):
            return dict(zip(value._fields, value, strict=True))
        case tuple() | Set() | deque():
            return list(value)
        case bytes() | bytearray():
            return b64encode(value).decode()
        case timedelta():
            return value.total_seconds()
        case float():
            return float(value)
        case type():
            return value.__qualname__
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if hasattr(value, "__array__") and hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__fields_set__"):  # A pydantic 1 model.
        return dict(value)
    return str(value)


def _thread_state(state: StateSnapshot) -> dict[str, Any]:
    return {
        "values": state.values,
        "next": state.next,
        "tasks": state.tasks,
        "interrupts": state.interrupts,
        "metadata": state.metadata,
        "created_at": state.created_at,
        "checkpoint": checkpoint_of(state.config),
        "parent_checkpoint": checkpoint_of(state.parent_config),
    }


def _thread_task(task: PregelTask) -> dict[str, Any]:
    inner = task.state
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": repr(task.error) if isinstance(task.error, BaseException) else task.error,
        "interrupts": task.interrupts,
        "checkpoint": None if isinstance(inner, StateSnapshot) else checkpoint_of(inner),
        "state": inner if isinstance(inner, StateSnapshot) else None,
        "result": task.result,
    }


def _mended(value: Any, around: tuple[int, ...]) -> Any:
    """Replace what `_encode` refuses: odd keys, huge integers, lone surrogates, cycles and depth.

    This never raises, because one reply holds many threads and one value must not spoil it.
    """
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if type(value) is int:
        # Clients' parsers reject a number beyond a float's range, and with it the whole reply.
        return value if value.bit_length() < 1024 else hex(value)
    if id(value) in around or len(around) >= _MAX_DEPTH:
        return "..."
    around = (*around, id(value))
    if isinstance(value, dict):
        return {_key(key): _mended(item, around) for key, item in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return [_mended(item, around) for item in value]
    try:
        return msgspec.Raw(_encode(value, None))
    except _REFUSED:
        pass
    try:
        # A model's own serializer fails on a cycle, so its fields are walked here.
        simpler = dict(value) if isinstance(value, BaseModel) else _simpler(value)
    except Exception:  # From the object's own code, such as its `__str__`.
        return f"<{type(value).__qualname__}>"
    return _mended(simpler, around)


def _key(key: Any) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else dumps(key).decode()
