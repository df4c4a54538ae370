"""Reads format 1, and turns whatever is wrong with stored bytes into one error.

msgspec does the decoding. It counts nested extensions against Python's recursion limit and passes
their payloads as views, not copies, so damaged data cannot exhaust the stack or the memory.
"""

from __future__ import annotations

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
from stepgraph.checkpoint.serde.fields import Absent, ClassMismatch, UnknownObject
from stepgraph.checkpoint.serde.known import ClassResolver, display_name
from stepgraph.checkpoint.serde.substitutes import build_derived
from stepgraph.checkpoint.serde.wire import MAX_BYTES, Build, expect
from stepgraph.errors import CorruptDataError, StorageError
from stepgraph.warnings import GraphWarning

# The decoder allocates a list of the length that the data declares, which damage can make huge.
# Decoding to `Raw` first checks those lengths and allocates nothing. Data of up to _SHORT bytes
# skips the check, to save time on small values.
_check_lengths = Decoder(Raw).decode
_SHORT = 2048


def decoder(builders: dict[int, Build]) -> Callable[[Any], Any]:
    """Return a function that decodes MessagePack whose extensions hold a builder's arguments."""

    def extension(tag: int, data: memoryview) -> Any:
        if len(data) > _SHORT:
            _check_lengths(data)
        return table[tag](*decode_parts(data))

    def unknown(tag: int, *_: Any) -> Any:
        raise ValueError(f"its extension {tag} is unknown: damaged, or from a newer stepgraph")

    # Tags are signed bytes. A negative one indexes from the end, and finds `unknown` there.
    table = [builders.get(tag) or partial(unknown, tag) for tag in range(256)]
    decode_parts = Decoder(tuple, ext_hook=extension).decode
    return Decoder(ext_hook=extension).decode


def decode_or_raise(decode: Callable[[Any], Any], data: bytes, *, skim: bool = True) -> Any:
    """Return `decode(data)`. Whatever is wrong with the data raises `CorruptDataError`."""
    try:
        if len(data) > _SHORT:
            if len(data) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
            if skim:
                _check_lengths(data)
        return decode(data)
    except (StorageError, Warning):
        raise
    except ModuleNotFoundError as error:
        raise UnreadableValueError(f"A stored value needs {error.name}. Install it.") from error
    except RecursionError:
        raise CorruptDataError("A stored value cannot be read: it is nested too deeply.") from None
    except Exception as error:
        cause = str(error)[:300] or type(error).__name__
        raise CorruptDataError(f"A stored value cannot be read: {cause}.") from error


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


def instance(
    resolver: ClassResolver, tag: int, name: Any, stored: dict[str, Any], *rest: Any
) -> Any:
    """Rebuild an instance of one of the program's classes, or else return its fields."""
    expect(stored, dict)
    if tag == wire.DERIVED:
        return build_derived(resolver, name, stored["value"])
    kind = resolver.find(name)
    try:
        if kind is None:
            raise ClassMismatch(
                "it is not in a state's schema or in allowed_msgpack_modules"
                if resolver.strict
                else "it is not an imported dataclass, pydantic model, enum or named tuple"
            )
        if tag == wire.FOREIGN:
            return foreign.build(resolver, kind, stored, *rest)
        return records.build(tag, kind, stored, *rest)
    except ClassMismatch as mismatch:
        unknown = as_fields(tag, name, stored, *rest)
        module, _, last = unknown.type_name.rpartition(".")
        emit_serde_event({"kind": "msgpack_blocked", "module": module, "name": last})
        warnings.warn(
            f"A stored {unknown.type_name} came back as a dict of its fields, because {mismatch}. "
            "Saving it again keeps its type.",
            UnknownClassWarning,
            stacklevel=2,
        )
        return unknown


class UnknownClassWarning(GraphWarning):
    """A stored object came back as an `UnknownObject`."""


def builders(build_instance: Build, *, pickles: bool) -> dict[int, Build]:
    """Return the builder for each tag of format 1."""
    instance_tags = (*records.BUILDERS, wire.FOREIGN, wire.DERIVED)
    return {
        wire.BIG_INT: lambda digits: int.from_bytes(expect(digits, bytes), signed=True),
        wire.SURROGATES: lambda text: expect(text, bytes).decode(errors="surrogatepass"),
        wire.PAIRS: wire.paired,
        wire.PICKLE: partial(unpickle, pickles),
        wire.ABSENT: Absent,
        **standard.BUILDERS,
        **messages.BUILDERS,
        **{tag: partial(build_instance, tag) for tag in instance_tags},
    }
