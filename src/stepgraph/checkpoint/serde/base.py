"""What a saver asks of a serializer and of a cipher."""

from typing import Any, Protocol, runtime_checkable

from stepgraph.errors import StorageError

__all__ = [
    "CipherProtocol",
    "SerializerCompat",
    "SerializerProtocol",
    "UntypedSerializerProtocol",
    "maybe_add_typed_methods",
]


class UnreadableValueError(StorageError):
    """A stored value needs a key, a class or a serializer that this process does not have."""


@runtime_checkable
class SerializerProtocol(Protocol):
    """Turns a value into a format name and bytes, and back."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return the name of the format used, and the encoded value."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Rebuild the value from what `dumps_typed` returned."""


class UntypedSerializerProtocol(Protocol):
    """A serializer with one format, such as the `pickle` module."""

    def dumps(self, obj: Any, /) -> bytes:
        """Return the encoded value."""

    def loads(self, data: bytes, /) -> Any:
        """Rebuild the value from what `dumps` returned."""


class SerializerCompat(SerializerProtocol):
    """Gives the typed methods to a serializer that has only `dumps` and `loads`."""

    def __init__(self, serde: UntypedSerializerProtocol) -> None:
        self.serde = serde

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return the name of the value's type, and the encoded value."""
        return type(obj).__name__, self.serde.dumps(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Rebuild the value from what `dumps_typed` returned."""
        return self.serde.loads(data[1])


def maybe_add_typed_methods(
    serde: SerializerProtocol | UntypedSerializerProtocol,
) -> SerializerProtocol:
    """Return `serde` if it has the typed methods, or else a wrapper that has."""
    return serde if isinstance(serde, SerializerProtocol) else SerializerCompat(serde)


class CipherProtocol(Protocol):
    """Encrypts and decrypts bytes."""

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        """Return the cipher's name and the ciphertext."""

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        """Return the plaintext."""
