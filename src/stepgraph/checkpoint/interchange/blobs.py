"""Reads and writes blobs for a move, which must work without the program's classes."""

from __future__ import annotations

import pickle
import re
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec.msgpack import Ext, encode

from stepgraph.checkpoint.serde import foreign, messages, standard, unpacker, wire
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer
from stepgraph.checkpoint.serde.fields import UnknownObject
from stepgraph.checkpoint.serde.foreign import ARGUMENTS, KEYWORDS, ONE_ARGUMENT
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, pack
from stepgraph.checkpoint.serde.known import ClassResolver, family
from stepgraph.constants import INTERRUPT
from stepgraph.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy, Wait

Note = Callable[[str, str], None]
"""Is told the place of a value that is not held exactly, and what became of it."""

_TYPES = "langgraph.types"
_SURROGATE = re.compile("[\ud800-\udfff]")
_SCALARS = (type(None), bool, float, bytes)
_ADDRESSES = (IPv4Address, IPv6Address, IPv4Network, IPv6Network)  # An interface is an address.
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_KEYWORDS: dict[type, tuple[str, ...]] = {
    datetime: ("year", "month", "day", *_CLOCK),
    time: _CLOCK,
    date: ("year", "month", "day"),
    timedelta: ("days", "seconds", "microseconds"),
    Command: ("graph", "update", "resume", "goto"),
    Interrupt: ("value", "id", "response_schema"),
    Overwrite: ("value",),
    TimeoutPolicy: ("run_timeout", "idle_timeout", "refresh_on"),
    Send: ("node", "arg", "timeout"),
}
_CODES = {
    wire.DATACLASS: KEYWORDS,
    wire.NAMED_TUPLE: KEYWORDS,
    wire.MODEL: foreign.V2_FIELDS,
    wire.MODEL_V1: foreign.V1_FIELDS,
    wire.ENUM: ONE_ARGUMENT,
}


class _Carrier(JsonPlusSerializer):
    """Leaves every instance of the program's classes as its fields, under its class's name."""

    _shares_models = True

    def _instances(self, resolver: ClassResolver) -> wire.Build:
        return unpacker.as_fields


def carrier(serde: SerializerProtocol) -> SerializerProtocol:
    """Return a serializer that reads what `serde` does and, if it can, rebuilds no classes.

    It remembers the messages it has read, so use one for each thread.
    """
    if type(serde) is EncryptedSerializer:
        return EncryptedSerializer(serde.cipher, carrier(serde.serde))
    if type(serde) is JsonPlusSerializer:
        return _Carrier(pickle_fallback=serde.pickle_fallback)
    return serde


def dump(serde: SerializerProtocol, note: Note, value: Any, channel: str) -> tuple[str, bytes]:
    """Encode a channel's value, or with `""` a checkpoint, as LangGraph's form of `serde` would."""
    if isinstance(serde, EncryptedSerializer):
        name, plaintext = dump(serde.serde, note, value, channel)
        cipher_name, ciphertext = serde.cipher.encrypt(plaintext)
        return f"{name}+{cipher_name}", ciphertext
    if not isinstance(serde, JsonPlusSerializer):
        return serde.dumps_typed(value)
    lower = _Lowering(note).lower
    if channel:
        value = lower([*value] if channel == INTERRUPT and type(value) is tuple else value, channel)
    else:
        values = {name: lower(each, name) for name, each in value["channel_values"].items()}
        value = value | {"channel_values": values}
    return "msgpack", encode(value)


def _call(code: int, module: str, name: str, payload: Any) -> Ext:
    method = ["model_validate_json"] if code == foreign.V2_FIELDS else []
    return Ext(code, encode([module, name, payload, *method]))


def _without_pandas(value: Any) -> Any:
    """Return the plain data of a pandas object, none of which LangGraph stores without pickle."""
    if hasattr(value, "to_dict"):
        return value.to_dict("split") if value.ndim == 2 else value.to_dict()
    for method in ("to_pydatetime", "to_pytimedelta", "tolist"):
        if hasattr(value, method) and (plain := getattr(value, method)()) is not value:
            return plain
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


class _Lowering:
    """Turns a value into what LangGraph's format holds, and that LangGraph can store again."""

    def __init__(self, note: Note) -> None:
        self._note = note

    def _inexact(self, value: Any, place: str, substitute: Any) -> Any:
        self._note(place, f"{type(value).__name__} becomes {type(substitute).__name__}")
        return self.lower(substitute, place)

    def _fields(self, fields: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {name: self.lower(value, f"{place}.{name}") for name, value in fields.items()}

    def lower(self, value: Any, place: str) -> Any:
        kind = type(value)
        if kind is str:
            if value.isascii() or not _SURROGATE.search(value):
                return value
            self._note(place, "a lone surrogate becomes U+FFFD")
            return _SURROGATE.sub("\ufffd", value)
        if kind in _SCALARS or (kind is int and -(2**63) <= value < 2**64):
            return value
        if kind is list:
            return [self.lower(item, f"{place}[{index}]") for index, item in enumerate(value)]
        if kind is dict:
            return {
                self._key(key, place): self.lower(item, f"{place}[{key!r:.40}]")
                for key, item in value.items()
            }
        if kind is UnknownObject:
            return self._instance(value, place)
        if kind in messages.TAGS:
            fields = self._fields(value.__dict__ | (value.__pydantic_extra__ or {}), place)
            return _call(foreign.V2_FIELDS, kind.__module__, kind.__name__, fields)
        if kind is Wait:
            return self._wait(value, place)
        if kind in _KEYWORDS:
            named = {name: getattr(value, name) for name in _KEYWORDS[kind]}
            if kind is Command and named["goto"] == ():
                del named["goto"]
            module = "datetime" if kind.__module__ == "datetime" else _TYPES
            return _call(KEYWORDS, module, kind.__name__, self._fields(named, place))
        return self._standard(value, place) or self._substitute(value, place)

    def _wait(self, wait: Wait, place: str) -> Any:
        if wait.outcome is not None:  # It stands for the answer of a wait that timed out.
            self._note(place, "a timeout becomes the answer None")
            return None
        self._note(place, "a wait becomes a plain interrupt, which no deadline or event ends")
        return self.lower(
            Interrupt(wait.value, wait.id, response_schema=wait.response_schema), place
        )

    def _key(self, key: Any, place: str) -> Any:
        if type(key) is tuple:
            return tuple(self._key(part, place) for part in key)
        lowered = self.lower(key, f"{place}.keys()")
        if type(lowered) in (str, int, *_SCALARS):
            return lowered
        is_member = type(key) is UnknownObject and "value" in key
        return self._inexact(key, f"{place}.keys()", key["value"] if is_member else str(key))

    def _member(self, member: Any, place: str) -> Any:
        if type(member) is not tuple:
            return self.lower(member, place)
        self._note(place, "a set of tuples is read once; LangGraph cannot store it again")
        return _call(ONE_ARGUMENT, "builtins", "tuple", [self._member(m, place) for m in member])

    def _standard(self, value: Any, place: str) -> Ext | None:
        kind = type(value)
        home = kind.__module__.removesuffix("._local"), kind.__name__
        if kind in (set, frozenset):
            return _call(ONE_ARGUMENT, *home, [self._member(member, place) for member in value])
        if kind is deque:
            return _call(ARGUMENTS, *home, [self.lower([*value], place), value.maxlen])
        if kind is timezone:
            return _call(ARGUMENTS, *home, self.lower([*value.__getinitargs__()], place))
        if kind is re.Pattern:
            return _call(ARGUMENTS, "re", "compile", [value.pattern, value.flags])
        if isinstance(value, (Decimal, UUID, ZoneInfo, Path, *_ADDRESSES)):
            return _call(ONE_ARGUMENT, *home, self.lower(str(value), place))
        if ":".join(home) in standard.SECRETS:
            return _call(ONE_ARGUMENT, *home, self.lower(value.get_secret_value(), place))
        if home == ("numpy", "ndarray") and value.dtype.kind not in "OV":
            parts = [value.dtype.str, value.shape, "C", value.tobytes()]
            return Ext(foreign.ARRAY, encode(parts))
        return None

    def _substitute(self, value: Any, place: str) -> Any:
        kind: type = type(value)
        if isinstance(value, Mapping) and standard.splitter(kind):
            return self._inexact(value, place, dict(value))
        if kind in (tuple, bytearray):
            return self._inexact(value, place, [*value] if kind is tuple else bytes(value))
        if kind is int:
            return self._inexact(value, place, str(Decimal(value)))  # `str` has a limit of digits.
        if kind.__module__.startswith("pandas"):
            return self._inexact(value, place, _without_pandas(value))
        if standard.splitter(kind):
            if isinstance(value, tzinfo) and (offset := value.utcoffset(None)) is not None:
                return self._inexact(value, place, timezone(offset))
            plain = value.tolist() if hasattr(value, "tolist") else value
            plain = value.dict() if hasattr(value, "dict") else plain
            return self._inexact(value, place, str(value) if type(plain) is kind else plain)
        if family(kind) is not None:  # A serializer of the user's has rebuilt it.
            return self.lower(_Carrier(pickle_fallback=True).unpack(pack(value, True)), place)
        self._note(place, f"{kind.__name__} stays a pickle, which strict LangGraph does not load")
        return _call(ONE_ARGUMENT, "pickle", "loads", pickle.dumps(value))

    def _instance(self, value: UnknownObject, place: str) -> Any:
        tag, stored_name, rest, unset = value.origin
        name = stored_name[0] if type(stored_name) is list else stored_name
        module, _, path = name.partition("#")[0].partition(":")
        fields = dict(value)
        if tag in (wire.MODEL, wire.MODEL_V1):
            _, extra, private, *_ = *rest, None, None, None
            fields |= extra or {}
            if private:
                self._note(place, f"{path} loses its private attributes")
        if unset:
            self._note(place, f"{path} has no {unset[0]}, so LangGraph cannot store it again")
        if tag == wire.ENUM and fields["value"] is None:
            self._note(place, f"a member of {path} becomes its name")
            return fields["name"]
        lowered = self._fields(fields, place)
        code = rest[0] if tag == wire.FOREIGN else _CODES.get(tag)
        payload = lowered.get({ONE_ARGUMENT: "value", ARGUMENTS: "args"}.get(code, ""), lowered)  # type: ignore[arg-type]
        plain_name, is_generic, _ = path.partition("[")
        # LangGraph finds a class only at the top of its module.
        if code is None or "." in plain_name:
            payload = lowered["value"] if code is None else payload
            plain = fields["value"] if code is None else payload
            self._note(place, f"{path} becomes {type(plain).__name__}")
            return payload
        if is_generic and tag != wire.FOREIGN:
            self._note(place, f"{path} becomes {plain_name}")
            path = plain_name
        return _call(code, module, path, payload)
