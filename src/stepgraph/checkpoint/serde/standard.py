"""The types that are always rebuilt: those of Python, pydantic, numpy, pandas and our own."""

from __future__ import annotations

import ipaddress
import os
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from operator import attrgetter
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from types import MappingProxyType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from stepgraph.checkpoint.serde import arrays, frames
from stepgraph.checkpoint.serde.types import _DeltaSnapshot
from stepgraph.checkpoint.serde.wire import Build, Refusal, Split, expect, flatten, paired
from stepgraph.types.policies import TimeoutPolicy
from stepgraph.types.values import Command, Interrupt, Overwrite, Send
from stepgraph.types.waits import Wait


class _Codec(NamedTuple):
    home: type | str  # The type, or `module:name` so that the module is imported only if used.
    parts: Callable[[Any], Sequence[Any]]
    build: Build


def _load(home: type | str) -> Any:
    if not isinstance(home, str):
        return home
    module, _, name = home.partition(":")
    return getattr(import_module(module), name)


def _of_one(home: type | str, kind: type, part: Callable[[Any], Any] | None = None) -> _Codec:
    """A type that its constructor makes from one value of type `kind`."""
    take = part or kind
    return _Codec(home, lambda value: (take(value),), lambda one: _load(home)(expect(one, kind)))


def _checked(codec: _Codec) -> _Codec:
    """Refuse a value that its type's constructor, which validates, would not accept again."""

    def parts(value: Any) -> Sequence[Any]:
        found = codec.parts(value)
        try:
            codec.build(*found)
        except Exception as error:
            raise Refusal(f"it could not be rebuilt ({error})") from error
        return found

    return codec._replace(parts=parts)


def _of_secret(home: str) -> _Codec:
    # A secret's constructor takes anything: `SecretStr(os.getenv("KEY"))` may hold `None`.
    return _Codec(home, lambda secret: (secret.get_secret_value(),), lambda one: _load(home)(one))


def _of_items(kind: type) -> _Codec:
    return _Codec(kind, tuple, lambda *items: kind(items))


def _of_pairs(home: type | str) -> _Codec:
    return _Codec(home, flatten, lambda *parts: _load(home)(paired(*parts)))


def _of_arguments(kind: type, *names: str) -> _Codec:
    return _Codec(kind, attrgetter(*names), kind)


def _of_keywords(home: type | str, *names: str) -> _Codec:
    def build(*parts: Any) -> Any:
        return _load(home)(**dict(zip(names, parts, strict=True)))

    return _Codec(home, attrgetter(*names), build)


_FACTORIES: dict[str | None, Any] = {None: None} | {
    kind.__name__: kind
    for kind in (
        *(bool, bytes, complex, dict, float, frozenset, int, list, set, str, tuple),
        *(Counter, Decimal, Fraction, OrderedDict, defaultdict, deque),
    )
}


def _defaultdict_parts(value: defaultdict[Any, Any]) -> list[Any]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise Refusal("its default_factory is code. Use a built-in type as the factory, or a dict")
    return [name, *flatten(value)]


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise Refusal("it was read from a file and has no key. Make it with ZoneInfo(key)")
    return zone.key


def _ratio(numerator: int, denominator: int) -> Fraction:
    return Fraction(expect(numerator, int), expect(denominator, int))


def pattern(text: str | bytes, flags: int = 0) -> re.Pattern[Any]:
    """Compile a stored regular expression."""
    return re.compile(text, flags & ~re.DEBUG.value)


# Another system's concrete path cannot be instantiated here, so it is read as a pure path.
PATHS: dict[type, Build] = {
    PosixPath: PurePosixPath if os.name == "nt" else PosixPath,
    WindowsPath: WindowsPath if os.name == "nt" else PureWindowsPath,
}

_DAY = ("year", "month", "day")
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_WAIT = ("value", "id", "response_schema", "kind", "due", "event", "outcome", "ended_at")
_ITEM = ("namespace", "key", "value", "created_at", "updated_at")

_CODECS: dict[int, _Codec] = {
    10: _of_items(tuple),
    11: _of_items(set),
    12: _of_items(frozenset),
    13: _of_one(bytearray, bytes),
    14: _of_arguments(complex, "real", "imag"),
    15: _of_arguments(range, "start", "stop", "step"),
    16: _Codec(deque, lambda d: (d.maxlen, *d), lambda maxlen, *items: deque(items, maxlen)),
    17: _of_pairs(OrderedDict),
    18: _of_pairs(Counter),
    19: _Codec(
        defaultdict,
        _defaultdict_parts,
        lambda factory, *parts: defaultdict(_FACTORIES[factory], paired(*parts)),
    ),
    20: _of_pairs(MappingProxyType),
    21: _of_one(Decimal, str),
    22: _Codec(Fraction, Fraction.as_integer_ratio, _ratio),
    23: _Codec(UUID, lambda uuid: (uuid.bytes,), lambda raw: UUID(bytes=expect(raw, bytes))),
    24: _Codec(re.Pattern, attrgetter("pattern", "flags"), pattern),
    25: _of_keywords(datetime, *_DAY, *_CLOCK),
    26: _of_arguments(date, *_DAY),
    27: _of_keywords(time, *_CLOCK),
    28: _of_arguments(timedelta, "days", "seconds", "microseconds"),
    29: _Codec(timezone, lambda zone: zone.__getinitargs__(), timezone),
    30: _checked(_of_one(ZoneInfo, str, _zone_key)),
    31: _of_one("pydantic_core:TzInfo", int, lambda tz: int(tz.utcoffset(None).total_seconds())),
    32: _of_one(PosixPath, str)._replace(build=PATHS[PosixPath]),
    33: _of_one(WindowsPath, str)._replace(build=PATHS[WindowsPath]),
    34: _of_one(PurePosixPath, str),
    35: _of_one(PureWindowsPath, str),
    36: _of_one(ipaddress.IPv4Address, str),
    37: _of_one(ipaddress.IPv6Address, str),
    38: _of_one(ipaddress.IPv4Network, str),
    39: _of_one(ipaddress.IPv6Network, str),
    40: _of_one(ipaddress.IPv4Interface, str),
    41: _of_one(ipaddress.IPv6Interface, str),
    42: _of_secret("pydantic.types:SecretStr"),
    43: _of_secret("pydantic.types:SecretBytes"),
    44: _of_secret("pydantic.v1.types:SecretStr"),
    45: _of_secret("pydantic.v1.types:SecretBytes"),
    46: _checked(_of_one("pydantic.networks:AnyUrl", str)),
    47: _checked(_of_one("pydantic.networks:AnyHttpUrl", str)),
    48: _checked(_of_one("pydantic.networks:HttpUrl", str)),
    49: _Codec("numpy:ndarray", arrays.array_parts, arrays.build_array),
    50: _Codec("numpy:generic", arrays.scalar_parts, arrays.build_scalar),
    51: _of_one("langchain_core.messages.base:TextAccessor", str, str.__str__),
    52: _of_pairs("langchain_core.runnables.utils:AddableDict"),
    53: _checked(_of_keywords(Send, "node", "arg", "timeout")),
    54: _of_keywords(Command, "graph", "update", "resume", "goto"),
    55: _of_keywords(Interrupt, "value", "id", "response_schema"),
    56: _Codec(Overwrite, lambda overwrite: (overwrite.value,), Overwrite),
    57: _of_keywords(TimeoutPolicy, "run_timeout", "idle_timeout", "refresh_on"),
    58: _Codec(_DeltaSnapshot, tuple, _DeltaSnapshot),
    59: _checked(_of_keywords("stepgraph.store.base:Item", *_ITEM)),
    60: _checked(_of_keywords("stepgraph.store.base:SearchItem", *_ITEM, "score")),
    61: _of_keywords(Wait, *_WAIT),
    80: _Codec("pandas:DataFrame", frames.frame_parts, frames.build_frame),
    81: _Codec("pandas:Series", frames.series_parts, frames.build_series),
    82: _Codec("pandas:Index", frames.index_parts, frames.build_index),
    83: _Codec("pandas:Timestamp", frames.timestamp_parts, frames.build_timestamp),
    84: _Codec("pandas:Timedelta", lambda d: (d.asm8,), lambda d: frames.pandas().Timedelta(d)),
    85: _of_keywords("pandas:Interval", "left", "right", "closed"),
    86: _Codec(
        "pandas:Period",
        attrgetter("ordinal", "freqstr"),
        lambda ordinal, frequency: frames.pandas().Period(ordinal=ordinal, freq=frequency),
    ),
    87: _Codec("pandas._libs.missing:NAType", lambda _: (), lambda: frames.pandas().NA),
    88: _Codec("pandas._libs.tslibs.nattype:NaTType", lambda _: (), lambda: frames.pandas().NaT),
}

BUILDERS: dict[int, Build] = {tag: codec.build for tag, codec in _CODECS.items()}
SECRETS = {str(codec.home): tag for tag, codec in _CODECS.items() if ":Secret" in str(codec.home)}


def _loaded(home: type | str) -> Any:
    if not isinstance(home, str):
        return home
    module, _, name = home.partition(":")
    return getattr(sys.modules.get(module), name, None)


# A package's own subclasses of these share the codec of their base.
_ONE_CODEC = {"numpy": "numpy:generic", "pandas": "pandas:Index"}


def base_codec(kind: type) -> _Codec | None:
    """Return the codec of the nearest standard type that `kind` extends.

    Subclasses of arrays and frames have none: their base would lose data, such as a mask or units.
    """
    codecs = (c for base in kind.__mro__[1:] for c in _CODECS.values() if _loaded(c.home) is base)
    codec = next(codecs, None)
    return None if codec is None or str(codec.home).startswith(tuple(_ONE_CODEC)) else codec


def as_base(value: Any) -> Any:
    """Return an instance of a subclass as the standard type that it extends."""
    codec: Any = base_codec(type(value))
    try:
        return codec.build(*codec.parts(value))
    except Refusal:  # A defaultdict whose factory is a function.
        return dict(value)


def splitter(kind: type) -> Split | None:
    """Return how to take apart values of exactly the type `kind`, if it is a standard one."""
    package = kind.__module__.partition(".")[0]
    if package in _ONE_CODEC and issubclass(kind, base := _load(_ONE_CODEC[package])):
        kind = base
    for tag, (home, parts, _) in _CODECS.items():
        if _loaded(home) is kind:
            return lambda value: (tag, parts(value))
    return None
