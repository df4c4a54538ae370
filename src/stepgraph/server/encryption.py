"""Encryption at rest, with the handlers of a `langgraph_sdk.Encryption` or with the AES key.

There are two kinds of data:

- Opaque data is encrypted whole: checkpoints, the arguments of runs and crons, assistants'
  settings, users, errors, stream events and store values. The blob handlers do it, or else the AES
  key, or else the JSON handlers.
- Metadata has to stay searchable, so only the JSON handlers encrypt it. They choose the keys.

What was encrypted says so, and holds its encryption context in plain text. So data from before
encryption was turned on still opens, and a reader needs no context of its own.
"""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Final

from anyio.from_thread import BlockingPortal
from langgraph_sdk import Encryption, EncryptionContext
from starlette.datastructures import Headers

from stepgraph._json import dumps
from stepgraph.checkpoint.serde.base import CipherProtocol, UnreadableValueError
from stepgraph.errors import CorruptDataError
from stepgraph.server.errors import Invalid, SetupError
from stepgraph.server.users import User

# The handlers' `ctx.metadata` for the current request, run or cron.
current_context: Final[ContextVar[dict[str, Any]]] = ContextVar("encryption_context")

# The key that marks an encrypted JSON object.
_MARK: Final = "__stepgraph_encrypted__"
# The keys of metadata that the server itself sets and searches by.
_SERVER_KEYS: Final = ("a2a_task_id", "assistant_id", "created_by", "cron_id", "graph_id")


class EncryptionError(Exception):
    """One of the project's handlers could not encrypt, so nothing was written."""


class DecryptionError(UnreadableValueError):
    """A key or a handler is missing or wrong."""


class _Decrypted(dict[str, Any]):
    """An object that remembers its encryption context, so that it is written again with that."""

    context: dict[str, Any] | None = None


def use_context_of(value: dict[str, Any]) -> None:
    """Go on in the encryption context with which a run's or a cron's arguments were stored."""
    current_context.set(getattr(value, "context", None) or {})


class Handlers:
    """Calls the project's async handlers from any thread, and waits for them.

    They run on the portal's own event loop. On the server's loop, a handler that a database thread
    waits for could deadlock with a node that waits for that database.
    """

    def __init__(self, given: Any, portal: BlockingPortal) -> None:
        if not isinstance(given, Encryption):
            raise SetupError(f"encryption.path must name an Encryption, not {given!r:.80}.")
        self.blob = (given._blob_encryptor, given._blob_decryptor)
        self.json = (given._json_encryptor, given._json_decryptor)
        self._context_handler = given._context_handler
        if any(any(pair) != all(pair) for pair in (self.blob, self.json)):
            raise SetupError("encryption: each encrypt handler needs its decrypt handler.")
        if not any(self.blob + self.json):
            raise SetupError("encryption: the Encryption has no handlers.")
        if getattr(given, "_json_encryptors", None):  # Only some older SDKs have these.
            raise SetupError("encryption: use one JSON handler for all models, and test ctx.model.")
        self._portal = portal

    async def context_of(self, headers: Headers, user: User | None) -> dict[str, Any]:
        """Return a request's context: `X-Encryption-Context`, as the context handler leaves it."""
        try:
            context = json.loads(b64decode(headers.get("x-encryption-context", "e30=")))
        except (ValueError, RecursionError):
            context = None
        if not isinstance(context, dict):
            raise Invalid([(["X-Encryption-Context"], "expected a JSON object in base64")])
        if self._context_handler is None or user is None:
            return context
        handler: Callable[..., Awaitable[dict[str, Any]]] = self._context_handler
        return await handler(user, EncryptionContext(metadata=context))

    def call(self, handler: Any, label: dict[str, Any], data: Any) -> Any:
        """Call a handler with the `EncryptionContext` that `label` describes."""
        try:
            result = self._portal.call(handler, EncryptionContext(**label), data)
        except Exception as error:
            kind = EncryptionError if handler in (self.blob[0], self.json[0]) else DecryptionError
            raise kind(f"The handler {handler.__name__} raised {type(error).__name__}.") from error
        return getattr(result, "plaintext", result)  # It may be a `DecryptResult`.


@dataclass(frozen=True)
class Cipher(CipherProtocol):
    """Encrypts with what the server has, which may be nothing. `model` is told to the handlers."""

    handlers: Handlers | None = None
    aes: CipherProtocol | None = None
    model: str | None = None
    field: str | None = None

    @property
    def is_on(self) -> bool:
        """Whether anything is encrypted."""
        return self.handlers is not None or self.aes is not None

    @property
    def covers_metadata(self) -> bool:
        """Whether there are JSON handlers."""
        return self.handlers is not None and all(self.handlers.json)

    def _label(self, context: dict[str, Any] | None = None) -> dict[str, Any]:
        context = current_context.get({}) if context is None else context
        return {"model": self.model, "field": self.field, "metadata": context}

    def encrypt(self, plaintext: bytes, context: dict[str, Any] | None = None) -> tuple[str, bytes]:
        """Return the name of the method, and the ciphertext. Call it only if `is_on`."""
        handlers, label = self.handlers, self._label(context)
        if handlers is not None and all(handlers.blob):
            encrypted = handlers.call(handlers.blob[0], label, bytes(plaintext))
            return "blob", b"%b\n%b" % (dumps(label), encrypted)
        if self.aes is not None:
            return self.aes.encrypt(plaintext)
        assert handlers is not None
        text = b64encode(plaintext).decode()
        wrapped = handlers.call(handlers.json[0], label, {"data": text})
        if text and wrapped.get("data") == text:
            raise EncryptionError("The JSON handler left 'data' as it was. Add blob handlers.")
        return "json", b"%b\n%b" % (dumps(label), dumps(wrapped))

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        """Undo `encrypt`, with the method that was used then."""
        if ciphername == "aes" and self.aes is not None:
            return self.aes.decrypt(ciphername, ciphertext)
        handlers = self.handlers
        label, _, data = bytes(ciphertext).partition(b"\n")
        if ciphername == "blob" and handlers and all(handlers.blob):
            return bytes(handlers.call(handlers.blob[1], json.loads(label), data))
        if ciphername == "json" and handlers and all(handlers.json):
            wrapped = handlers.call(handlers.json[1], json.loads(label), json.loads(data))
            return b64decode(wrapped["data"])
        needed = "LANGGRAPH_AES_KEY" if ciphername == "aes" else f"the {ciphername} handlers"
        raise DecryptionError(f"A stored value is encrypted, and reading it needs {needed}.")

    def seal(self, value: dict[str, Any], model: str, field: str) -> dict[str, Any]:
        """Return the JSON to store for a field of a record. Only `metadata` is not opaque."""
        if _MARK in value:  # It would be taken for ciphertext.
            raise Invalid([([field, _MARK], "this key is reserved")])
        if not (value and self.is_on):
            return value
        cipher = replace(self, model=model, field=field)
        label = cipher._label(getattr(value, "context", None))
        if field != "metadata":
            name, ciphertext = cipher.encrypt(dumps(value), label["metadata"])
            return {_MARK: label, "cipher": name, "data": b64encode(ciphertext).decode()}
        own = {key: each for key, each in value.items() if key not in _SERVER_KEYS}
        if not (own and self.handlers and self.covers_metadata):
            return value
        kept = {key: value[key] for key in _SERVER_KEYS if key in value}
        return {**self.handlers.call(self.handlers.json[0], label, own), **kept, _MARK: label}

    def unseal(self, stored: Any) -> Any:
        """Undo `seal`. What was stored without encryption is returned as it is."""
        if not (isinstance(stored, dict) and isinstance(label := stored.get(_MARK), dict)):
            return stored
        if label.get("field") != "metadata":
            try:
                plaintext = self.decrypt(stored["cipher"], b64decode(stored["data"]))
            except (CorruptDataError, KeyError) as error:
                raise DecryptionError(str(error)) from None
            value = _Decrypted(json.loads(plaintext))
        elif self.handlers and self.covers_metadata:
            own = {k: each for k, each in stored.items() if k not in (_MARK, *_SERVER_KEYS)}
            value = _Decrypted(self.handlers.call(self.handlers.json[1], label, own))
            value.update((key, stored[key]) for key in _SERVER_KEYS if key in stored)
        else:
            raise DecryptionError("Stored metadata is encrypted, and needs the JSON handlers.")
        value.context = label["metadata"]
        return value


# The cipher of the `Sql` whose work this thread is doing.
current_cipher: Final = ContextVar("cipher", default=Cipher())  # noqa: B039
