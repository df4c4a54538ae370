"""Reads the blobs that LangGraph writes.

They describe an object as a call: a module, a name and arguments. Here the name only picks from
the table below, or finds one of the program's classes under the same rules as our own format.
"""

from __future__ import annotations

import ipaddress
import json
import pathlib
import typing
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Final, TypeAlias
from uuid import UUID
from zoneinfo import ZoneInfo

from langchain_core.documents import Document
from msgspec import Raw
from msgspec.msgpack import Decoder

from stepgraph.checkpoint.serde import arrays, known, messages, records, standard
from stepgraph.checkpoint.serde.base import UnreadableValueError
from stepgraph.checkpoint.serde.fields import ClassMismatch
from stepgraph.checkpoint.serde.types import _DeltaSnapshot
from stepgraph.checkpoint.serde.wire import DERIVED, ENUM, FOREIGN, MODEL, Build, expect
from stepgraph.types.policies import TimeoutPolicy
from stepgraph.types.values import Command, Interrupt, Overwrite, Send

# LangGraph's extension codes.
ONE_ARGUMENT: Final = 0
ARGUMENTS: Final = 1
KEYWORDS: Final = 2
METHOD: Final = 3
V1_FIELDS: Final = 4
V2_FIELDS: Final = 5
ARRAY: Final = 6
DELTA_SNAPSHOT: Final = 7
TRANSCRIPT: Final = 8

Instance: TypeAlias = Callable[[str, dict[str, Any], int], Any]
"""Given a class's name, its fields and the extension code, returns the object."""


def _of_list(kind: Any) -> Build:
    return lambda items=(): kind(expect(items, list, tuple))


def _send(node: str, arg: Any, timeout: Any = None) -> Send:
    return Send(node, arg, timeout=timeout)


def _command(goto: Any = (), **fields: Any) -> Command[Any]:
    return Command(goto=() if goto == [] else goto, **fields)


def _item(**fields: Any) -> Any:
    from stepgraph.store.base import Item, SearchItem

    expect(fields["namespace"], list)
    return (SearchItem if "score" in fields else Item)(**fields)


def _message(kind: Any) -> Build:
    def build(**fields: Any) -> Any:
        # The old JSON format leaves out fields, which only the class's validators can supply.
        whole = fields.keys() >= kind.__pydantic_fields__.keys()
        return records.build(MODEL, kind, fields) if whole else kind(**fields)

    return build


_PATHS = {pathlib.Path: pathlib.Path, **standard.PATHS}
_ADDRESSES = [f"IPv{v}{kind}" for v in "46" for kind in ("Address", "Network", "Interface")]
_MESSAGES = {kind.__name__: _message(kind) for kind in messages.TAGS}
_STANDARD: dict[str, Build] = {
    "builtins:set": _of_list(set),
    "builtins:frozenset": _of_list(frozenset),
    "collections:deque": _of_list(deque),
    "datetime:datetime": datetime,
    "datetime:date": date,
    "datetime:time": time,
    "datetime:timedelta": timedelta,
    "datetime:timezone": timezone,
    "zoneinfo:ZoneInfo": ZoneInfo,
    "decimal:Decimal": lambda text: Decimal(expect(text, str)),
    "uuid:UUID": lambda text: UUID(expect(text, str)),
    "re:compile": standard.pattern,
    **{f"{home}:{k.__name__}": _PATHS[k] for k in _PATHS for home in ("pathlib", "pathlib._local")},
    **{f"ipaddress:{name}": getattr(ipaddress, name) for name in _ADDRESSES},
    **{name: standard.BUILDERS[tag] for name, tag in standard.SECRETS.items()},
    **{f"{kind.__module__}:{kind.__name__}": _MESSAGES[kind.__name__] for kind in messages.TAGS},
    "langgraph.types:Send": _send,
    "langgraph.constants:Send": _send,
    "langgraph.types:Command": _command,
    "langgraph.types:Interrupt": Interrupt,
    "langgraph.types:Overwrite": Overwrite,
    "langgraph.types:TimeoutPolicy": TimeoutPolicy,
    "langgraph.store.base:Item": _item,
    "langgraph.store.base:SearchItem": _item,
}


def _object(instance: Instance, code: int, module: str, name: str, payload: Any) -> Any:
    full_name = f"{expect(module, str)}:{expect(name, str)}"
    build = _STANDARD.get(full_name)
    if code == ONE_ARGUMENT:
        return build(payload) if build else instance(full_name, {"value": payload}, code)
    if code == ARGUMENTS:
        arguments = expect(payload, list)
        return build(*arguments) if build else instance(full_name, {"args": arguments}, code)
    if build:
        return build(**payload)
    return instance(full_name, payload if type(payload) is dict else {"root": payload}, code)


def _method(module: str, name: str, argument: Any, method: str) -> datetime:
    if (module, name, method) != ("datetime", "datetime", "fromisoformat"):
        raise ValueError(f"it names {module}.{name}.{method}, a callable, which is never run")
    return datetime.fromisoformat(argument)


def msgpack_decoder(instance: Instance, *, shares_models: bool) -> Callable[[Any], Any]:
    """Return a function that reads LangGraph's `"msgpack"` format.

    Args:
        shares_models: Give the same object for the same model or message, in any blob. That is for
            reading a whole history, which repeats them all in every checkpoint.
    """
    skim = Decoder(Raw).decode

    def extension(code: int, data: memoryview | bytes) -> Any:
        skim(data)
        payload = decode(data)
        if code == DELTA_SNAPSHOT:
            return _DeltaSnapshot(payload)
        if code == TRANSCRIPT:
            raise UnreadableValueError(
                "A stored value points into a LangGraph transcript, which only LangGraph's "
                "in-memory saver can read."
            )
        parts = expect(payload, list)
        if code == ARRAY:
            return arrays.build_array(*parts)
        if code == METHOD:
            return _method(*parts)
        if not ONE_ARGUMENT <= code <= V2_FIELDS:
            raise ValueError(f"it has an extension, {code}, that LangGraph 1.3 does not")
        return _object(instance, code, *parts[:3])

    remembered = lru_cache(maxsize=16_384)(extension)

    def sharing(code: int, data: memoryview) -> Any:
        return remembered(code, bytes(data)) if code == V2_FIELDS else extension(code, data)

    decode = Decoder(ext_hook=sharing if shares_models else extension).decode
    return decode


def json_decoder(instance: Instance) -> Callable[[Any], Any]:
    """Return a function that reads the `"json"` format of LangGraph's earlier versions."""
    return lambda data: json.loads(bytes(data), object_hook=partial(revive, instance))


def revive(instance: Instance, found: dict[str, Any]) -> Any:
    """Return the object that one dict of the `"json"` format describes, or else the dict."""
    if found.get("lc") not in (1, 2) or found.get("type") != "constructor" or "id" not in found:
        return found
    *package, name = expect(found["id"], list)
    module, method = ".".join(package), found.get("method")
    arguments, keywords = found.get("args") or [], found.get("kwargs") or {}
    if found["lc"] == 1:
        make = Document if name == "Document" else _MESSAGES.get(name)
        return make(**keywords) if make and module.startswith("langchain") else found
    if method == "fromhex" and module == "builtins" and name in ("bytes", "bytearray"):
        return (bytes if name == "bytes" else bytearray).fromhex(*arguments)
    if type(method) is str:
        return _method(module, name, arguments[0] if arguments else None, method)
    if not arguments:
        return _object(instance, KEYWORDS, module, name, keywords)
    if len(arguments) == 1:
        return _object(instance, ONE_ARGUMENT, module, name, arguments[0])
    return _object(instance, ARGUMENTS, module, name, arguments)


def build(resolver: known.ClassResolver, kind: Any, fields: dict[str, Any], code: int) -> Any:
    """Make an instance of one of the program's classes from what LangGraph kept of it.

    LangGraph drops what a constructor computes and flattens nested models to dicts, and counts on
    the constructor to restore them. The constructor is run only for a trusted class.
    """
    family = known.family(kind)
    if family == ENUM and code == ONE_ARGUMENT:
        value = fields["value"]
        as_tuple = tuple(value) if type(value) is list else value
        name = next((m.name for m in kind if m.value in (value, as_tuple)), None)
        return records.build(ENUM, kind, {"name": name, "value": value})
    if family in (FOREIGN, DERIVED) and code != ARGUMENTS:  # Only its constructor can make one.
        if resolver.is_trusted(kind):
            with suppress(Exception):
                return kind(fields["value"]) if code == ONE_ARGUMENT else kind(**fields)
        raise ClassMismatch("its constructor failed, or it is not in a state's schema")
    if code in (ONE_ARGUMENT, ARGUMENTS) or family not in records.HAVE_FIELDS:
        raise ClassMismatch("it is now another kind of class")
    if family == MODEL and kind.__pydantic_root_model__ and list(fields) != ["root"]:
        fields = {"root": fields}
    if resolver.is_trusted(kind):
        with suppress(Exception):
            return kind(**_by_alias(kind, fields) if family == MODEL else fields)
    return _fill(resolver, kind, fields)


def _by_alias(kind: Any, fields: dict[str, Any]) -> dict[str, Any]:
    declared = kind.__pydantic_fields__
    aliases = {n: f.validation_alias for n, f in declared.items() if f.validation_alias}
    if any(type(alias) is not str for alias in aliases.values()):
        raise TypeError  # An alias that is a path or a choice: fill the fields in by name.
    return {aliases.get(name, name): value for name, value in fields.items()}


def _fill(resolver: known.ClassResolver, kind: Any, fields: dict[str, Any]) -> Any:
    hints, family = known.field_types(kind), known.family(kind)
    computed = getattr(kind, "__pydantic_computed_fields__", ())
    restored = {
        n: _restore(resolver, hints.get(n), v) for n, v in fields.items() if n not in computed
    }
    assert family is not None
    return records.build(family, kind, restored)


def _restore(resolver: known.ClassResolver, hint: Any, value: Any) -> Any:
    """Give flattened objects and tuples back the types that their annotation states."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if type(value) not in (dict, list):
        return value
    if origin is typing.Annotated:
        return _restore(resolver, arguments[0], value)
    if origin in known.UNIONS:
        fitting = (option for option in arguments if _fits(option, value))
        return _restore(resolver, next(fitting, None), value)
    if not _fits(hint, value):
        return value
    if type(value) is list:
        fixed = origin is tuple and len(arguments) == len(value) and ... not in arguments
        hints = arguments if fixed else [arguments[0] if arguments else None] * len(value)
        items = [_restore(resolver, *pair) for pair in zip(hints, value, strict=True)]
        return tuple(items) if (origin or hint) is tuple else items
    if origin is not None:
        return {key: _restore(resolver, arguments[-1], item) for key, item in value.items()}
    with suppress(ClassMismatch):
        return _fill(resolver, hint, value)
    return value


def _fits(hint: Any, value: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return _fits(typing.get_args(hint)[0], value)
    if origin in known.UNIONS:
        return any(_fits(option, value) for option in typing.get_args(hint))
    kind = origin or hint
    if not isinstance(kind, type):
        return False
    if type(value) is list:
        return kind is tuple or (origin is not None and issubclass(list, kind))
    if origin is not None:
        return issubclass(kind, Mapping) and bool(typing.get_args(hint))
    if known.family(kind) not in records.HAVE_FIELDS:
        return False
    hints = known.field_types(kind)
    literals = {
        n: typing.get_args(h) for n, h in hints.items() if typing.get_origin(h) is typing.Literal
    }
    computed = getattr(kind, "__pydantic_computed_fields__", ())
    return all(name in hints or name in computed for name in value) and all(
        value[name] in options for name, options in literals.items() if name in value
    )
