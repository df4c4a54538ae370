"""The format of rows and segments: a checksum, then MessagePack. `docs/storage.md` describes it."""

from __future__ import annotations

from operator import itemgetter
from typing import Any, Final, TypeVar

from msgspec import DecodeError, Struct
from msgspec.msgpack import Decoder, Encoder
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from stepgraph.checkpoint.base.records import WRITES_IDX_MAP
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepgraph.checkpoint.serde.packer import pack
from stepgraph.errors import CorruptDataError

T = TypeVar("T")

FORMAT: Final = 2
COMPONENT: Final = "checkpoints"

# A task has a row for its ordinary writes, and one for each special kind. A slot is a letter for
# the kind and then the task's id. The letters sort as `WRITES_IDX_MAP` does.
ORDINARY: Final = "w"
SLOT_LETTERS: Final = {kind: chr(ord("e") + index) for kind, index in WRITES_IDX_MAP.items()}

USUAL_PATH: Final = "~__pregel_pull, "

_CUSTOM: Final = b"\xc1"  # No MessagePack value begins with this byte.
_JOINED_BYTES: Final = 2**24

encode: Final = Encoder().encode


class CheckpointRow(Struct, array_like=True, gc=False):
    """A checkpoint: whole, which is a *keyframe*, or as its difference from a base.

    Attributes:
        base: `None` for a keyframe, `True` for the parent, or else a checkpoint's id.
        chain_size: How many entries the differences since the last keyframe have. It is 0 in a
            keyframe and grows along a chain, so a chain cannot be a ring.
        values: A node, as `shapes` defines it, by channel.
        emptied: Channels that no longer have a value.
        versions: `None` removes an entry, as it does in `seen`.
        updated: `True` in a difference if they are those in `values`, sorted.
        extras: The encoded fields of a checkpoint that are not the usual ones for its id.
    """

    parent_id: str | None
    metadata: bytes
    base: str | bool | None
    chain_size: int
    values: dict[str, Any]
    emptied: list[str]
    versions: dict[str, Any]
    seen: dict[str, Any]
    updated: list[str] | bool | None
    extras: bytes | None

    @property
    def base_id(self) -> str | None:
        return self.parent_id if self.base is True else self.base or None


class TaskRow(Struct, array_like=True, gc=False, omit_defaults=True):
    """One slot of a task. Each write is a channel and a node; `gotos` is as in `TaskRecord`.

    Attributes:
        path: `None` for the usual one, which is `USUAL_PATH` and then the node's name.
    """

    node: str
    path: str | None
    duration: float | None
    writes: list[tuple[str, Any]]
    gotos: int = 0


CHECKPOINT_ROW: Final = Decoder(CheckpointRow)
TASK_ROW: Final = Decoder(TaskRow)
INDEX: Final = Decoder(list[list[Any]])
_TYPED: Final = Decoder(tuple[str, bytes])


def seal_segment(segment_id: int, payload: bytes) -> bytes:
    """Put a checksum before `payload`. It covers the id too, so a misfiled segment fails it."""
    return xxh3_64_digest(payload, segment_id) + payload


def open_segment(segment_id: int, sealed: bytes) -> bytes:
    """Return a segment's payload, having tested its checksum."""
    if type(sealed) is not bytes or xxh3_64_digest(payload := sealed[8:], segment_id) != sealed[:8]:
        raise CorruptDataError("a stored value fails its checksum")
    return payload


def seal_row(name: str, row: CheckpointRow | TaskRow) -> bytes:
    """Encode a row, given its checkpoint id and slot joined."""
    payload = encode(row)
    return xxh3_64_digest(payload, xxh3_64_intdigest(name.encode())) + payload


def open_row(checkpoint_id: str, slot: str, sealed: bytes, decoder: Decoder[T]) -> T:
    """Decode a row, having tested its checksum."""
    try:
        seed = xxh3_64_intdigest((checkpoint_id + slot).encode())
        return decoder.decode(open_segment(seed, sealed))
    except (CorruptDataError, DecodeError, TypeError):  # Damage can change a column's type.
        what = "a task of checkpoint" if slot else "checkpoint"
        raise CorruptDataError(f"{what} {checkpoint_id} fails its checksum") from None


def _is_unmodified(serde: object, kind: type) -> bool:
    return type(serde) is kind and vars(serde).keys().isdisjoint(("dumps_typed", "loads_typed"))


class Codec:
    """Turns values into bytes with a saver's serializer, and back.

    Attributes:
        plain: Whether that is the default serializer. If not, it must see every value.
        seals: Whether it encrypts what the default one writes, so that blobs can be sealed.
        encode_for_blob: Like `encode`, but before encryption if the serializer `seals`.
    """

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        inner = serde.serde if isinstance(serde, EncryptedSerializer) else serde
        self._default = inner if isinstance(inner, JsonPlusSerializer) else JsonPlusSerializer()
        self.plain = _is_unmodified(serde, JsonPlusSerializer)
        self.seals = _is_unmodified(serde, EncryptedSerializer) and _is_unmodified(
            inner, JsonPlusSerializer
        )
        self.encode = self._default.pack if self.plain else self._encode_custom
        self.encode_for_blob = self._default.pack if self.seals else self.encode
        self.encode_metadata = self._default.pack if self.plain else self._encode_readably

    def _encode_custom(self, obj: Any) -> bytes:
        return _CUSTOM + encode(self.serde.dumps_typed(obj))

    def _encode_readably(self, obj: Any) -> bytes:
        """Keep metadata readable without the serializer, unless it holds state or needs it."""
        try:
            return self._encode_custom(obj) if "writes" in obj else pack(obj)
        except TypeError:
            return self._encode_custom(obj)

    def decode(self, data: bytes) -> Any:
        """Rebuild a value, whichever serializer wrote it."""
        if data[:1] != _CUSTOM:
            return self._default.unpack(data)
        return self.serde.loads_typed(_TYPED.decode(data[1:]))

    def decode_all(self, payloads: list[bytes]) -> list[Any]:
        """Rebuild many values, as one array where that is possible, which saves a call on each."""
        joinable = self.plain and len(payloads) > 4 and sum(map(len, payloads)) < _JOINED_BYTES
        if not joinable or _CUSTOM[0] in map(itemgetter(0), payloads):
            return [self.decode(payload) for payload in payloads]
        joined = b"".join([b"\xdd", len(payloads).to_bytes(4), *payloads])
        values: list[Any] = self._default.unpack(joined)
        return values
