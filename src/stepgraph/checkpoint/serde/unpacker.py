"""Reads format 1, and turns whatever is wrong with stored bytes into one error.

msgspec does the reading because it counts nesting across extensions against Python's own limit,
and lends their payloads without copying them: damaged data can exhaust neither stack nor memory.
"""

from __future__ import annotations

import gc
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.msgpack import Decoder

from stepgraph.checkpoint.serde import foreign, messages, records, standard, wire
from stepgraph.checkpoint.serde.base import UnreadableValueError
from stepgraph.checkpoint.serde.event_hooks import emit_serde_event
from stepgraph.checkpoint.serde.fields import Absent, Misfit, UnknownObject
from stepgraph.checkpoint.serde.known import Trust, display_name
from stepgraph.checkpoint.serde.wire import MAX_BYTES, Build, expect
from stepgraph.errors import CorruptDataError, StorageError
from stepgraph.warnings import GraphWarning

# Decoding allocates an array by the length it claims. Skimming first allocates nothing, and shows
# that the lengths are true. Short data cannot claim much.
_skim = Decoder(Raw).decode
_SHORT = 2048
_LONG = 16 * 2**10


def decoder(builders: dict[int, Build]) -> Callable[[Any], Any]:
    """Return a function that decodes MessagePack whose extensions hold a builder's arguments."""

    def extension(tag: int, data: memoryview) -> Any:
        if len(data) > _SHORT:
            _skim(data)
        return table[tag](*decode_parts(data))

    def unknown(tag: int, *_: Any) -> Any:
        raise ValueError(f"it has an extension, {tag}, that format {wire.FORMAT} does not")

    # Tags are signed bytes, so the negative ones index the far half.
    table = [builders.get(tag) or partial(unknown, tag) for tag in range(256)]
    decode_parts = Decoder(tuple, ext_hook=extension).decode
    return Decoder(ext_hook=extension).decode


def checked(decode: Callable[[Any], Any], data: bytes, *, skim: bool = True) -> Any:
    """Return `decode(data)`. Whatever is wrong with the data raises `CorruptDataError`."""
    try:
        if len(data) > _SHORT:
            if len(data) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
            if skim:
                _skim(data)
            if len(data) > _LONG and gc.isenabled():
                return _without_collections(decode, data)
        return decode(data)
    except (StorageError, Warning):
        raise
    except RecursionError:
        raise CorruptDataError("A stored value cannot be read: it is nested too deeply.") from None
    except Exception as error:
        cause = str(error)[:300] or type(error).__name__
        raise CorruptDataError(f"A stored value cannot be read: {cause}.") from error


def _without_collections(decode: Callable[[Any], Any], data: bytes) -> Any:
    """Pause the cycle collector, which would find no garbage in what is being built.

    It would age those objects instead, and so pass over the whole heap every few loads.
    """
    gc.disable()
    try:
        return decode(data)
    finally:
        gc.enable()


def unpickle(allowed: bool, data: bytes) -> Any:
    """Load a pickle, if the user asked for that."""
    if not allowed:
        raise UnreadableValueError(
            "A stored value is a pickle, and loading one can run any code. If you trust the "
            "database, give the saver serde=JsonPlusSerializer(pickle_fallback=True)."
        )
    return pickle.loads(data)


def as_fields(tag: int, name: Any, stored: dict[str, Any], *rest: Any) -> UnknownObject:
    """Return a stored instance's fields, with all that is needed to store it again."""
    unknown = UnknownObject({k: v for k, v in stored.items() if type(v) is not Absent})
    unknown.type_name = display_name(name)
    unknown.origin = tag, name, rest, tuple(k for k in stored if k not in unknown)
    return unknown


def instance(trust: Trust, tag: int, name: Any, stored: dict[str, Any], *rest: Any) -> Any:
    """Rebuild an instance of one of the program's classes, or else return its fields."""
    expect(stored, dict)
    kind = trust.find(name)
    try:
        if kind is None:
            raise Misfit(
                "it is not in a state's schema or in allowed_msgpack_modules"
                if trust.strict
                else "it is not an imported dataclass, pydantic model, enum or named tuple"
            )
        if tag == wire.FOREIGN:
            return foreign.build(trust, kind, stored, *rest)
        return records.build(tag, kind, stored, *rest)
    except Misfit as misfit:
        unknown = as_fields(tag, name, stored, *rest)
        module, _, last = unknown.type_name.rpartition(".")
        emit_serde_event({"kind": "msgpack_blocked", "module": module, "name": last})
        warnings.warn(
            f"A stored {unknown.type_name} came back as a dict of its fields, because {misfit}. "
            "Saving it again keeps its type.",
            UnknownClassWarning,
            stacklevel=2,
        )
        return unknown


class UnknownClassWarning(GraphWarning):
    """A stored object came back as an `UnknownObject`."""


def builders(build_instance: Build, *, pickles: bool) -> dict[int, Build]:
    """Return the builder for each tag of format 1."""
    return {
        wire.BIG_INT: lambda digits: int.from_bytes(expect(digits, bytes), signed=True),
        wire.SURROGATES: lambda text: expect(text, bytes).decode(errors="surrogatepass"),
        wire.PAIRS: wire.paired,
        wire.PICKLE: partial(unpickle, pickles),
        wire.ABSENT: Absent,
        **standard.BUILDERS,
        **messages.BUILDERS,
        **{tag: partial(build_instance, tag) for tag in (*records.BUILDERS, wire.FOREIGN)},
    }
