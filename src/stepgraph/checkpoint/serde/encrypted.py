"""Encrypting what a saver stores."""

from __future__ import annotations

import os
from functools import partial
from importlib import import_module
from typing import Any, Self

from stepgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol, UnreadableValueError
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepgraph.errors import CorruptDataError

__all__ = ["EncryptedSerializer"]

_KEY_VARIABLE = "LANGGRAPH_AES_KEY"
_BLOCK = 16


class EncryptedSerializer(SerializerProtocol):
    """Encrypts what `serde` writes. Values stored before encryption was turned on still load."""

    def __init__(self, cipher: CipherProtocol, serde: SerializerProtocol | None = None) -> None:
        self.cipher = cipher
        self.serde = serde or JsonPlusSerializer()

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return `format+cipher`, and the ciphertext."""
        name, plaintext = self.serde.dumps_typed(obj)
        cipher_name, ciphertext = self.cipher.encrypt(plaintext)
        return f"{name}+{cipher_name}", ciphertext

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Decrypt and rebuild a value."""
        name, encrypted, cipher_name = data[0].partition("+")
        blob = self.cipher.decrypt(cipher_name, data[1]) if encrypted else data[1]
        return self.serde.loads_typed((name, blob))

    @classmethod
    def from_pycryptodome_aes(cls, serde: SerializerProtocol | None = None, **kwargs: Any) -> Self:
        """Encrypt with AES, in EAX mode unless told otherwise. Needs `pycryptodome`.

        Args:
            kwargs: `key`, of 16, 24 or 32 bytes, by default the variable `LANGGRAPH_AES_KEY`;
                and any other arguments of `Crypto.Cipher.AES.new`, such as `mode`.
        """
        key = kwargs.pop("key", None) or os.environ.get(_KEY_VARIABLE)
        if not key:
            raise ValueError(f"There is no key: pass key=, or set {_KEY_VARIABLE}.")
        key = key.encode() if isinstance(key, str) else key
        if len(key) not in (16, 24, 32):
            raise ValueError(f"An AES key has 16, 24 or 32 bytes, and this one has {len(key)}.")
        return cls(_Aes(key, kwargs), serde)


def serializer_from_environment() -> EncryptedSerializer | None:
    """Return the serializer of the commands and the server, if `LANGGRAPH_AES_KEY` is set."""
    return EncryptedSerializer.from_pycryptodome_aes() if os.environ.get(_KEY_VARIABLE) else None


class _Aes:
    """Stores the nonce, the authentication tag and the ciphertext, as LangGraph does."""

    def __init__(self, key: bytes, options: dict[str, Any]) -> None:
        try:
            aes = import_module("Crypto.Cipher.AES")
        except ImportError as error:
            raise ImportError("AES encryption needs `pip install pycryptodome`.") from error
        self._cipher = partial(aes.new, key, **{"mode": aes.MODE_EAX, **options})

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        nonce = os.urandom(_BLOCK)
        ciphertext, tag = self._cipher(nonce=nonce).encrypt_and_digest(plaintext)
        return "aes", nonce + tag + ciphertext

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        if ciphername != "aes":
            raise UnreadableValueError(
                f"A stored value was encrypted with {ciphername!r}, not with AES."
            )
        data = bytes(ciphertext)
        nonce, tag, body = data[:_BLOCK], data[_BLOCK : 2 * _BLOCK], data[2 * _BLOCK :]
        try:
            plaintext: bytes = self._cipher(nonce=nonce).decrypt_and_verify(body, tag)
        except ValueError:
            raise CorruptDataError(
                "A stored value cannot be decrypted: the key is wrong or the data is damaged."
            ) from None
        return plaintext
