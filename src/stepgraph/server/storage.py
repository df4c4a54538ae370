"""Opens the savers and the store that the config asks for."""

from __future__ import annotations

import inspect
from contextlib import (
    AsyncExitStack,
    suppress,
)
from dataclasses import replace
from typing import Any

from anyio.from_thread import start_blocking_portal

from stepgraph.checkpoint import Saver
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.checkpoint.external import ExternalSaver
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer, serializer_from_environment
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepgraph.loading import LoadError, entered
from stepgraph.server.encryption import Cipher, Handlers
from stepgraph.server.errors import SetupError
from stepgraph.server.logs import about, logger
from stepgraph.server.project import Project
from stepgraph.store import open_store
from stepgraph.store.base import BaseStore


def open_cipher(stack: AsyncExitStack, project: Project) -> Cipher:
    """Return what encrypts stored data: the project's handlers, the AES key, both or neither."""
    config, with_key = project.config, serializer_from_environment()
    aes = with_key.cipher if with_key else None
    own = {"checkpointer.path": config.checkpointer.path, "store.path": config.store.path}
    uncovered = " and ".join(key for key, path in own.items() if path is not None)
    if config.encryption is None:
        if with_key and uncovered:
            logger.warning("LANGGRAPH_AES_KEY is not applied", extra=about(to=uncovered))
        return Cipher(None, aes)
    if uncovered:
        raise SetupError(f"encryption cannot cover what {uncovered} stores, so remove one of them.")
    portal = stack.enter_context(start_blocking_portal())
    return Cipher(Handlers(project.load(config.encryption.path), portal), aes)


def serializer(project: Project, cipher: Cipher) -> SerializerProtocol:
    """Return the serializer of checkpoints."""
    given = project.config.checkpointer.serde
    serde = JsonPlusSerializer(**given.arguments() if given else {})
    return (
        EncryptedSerializer(replace(cipher, model="checkpoint"), serde) if cipher.is_on else serde
    )


async def open_external_saver(
    stack: AsyncExitStack, project: Project, builtin: Saver
) -> ExternalSaver | None:
    """Open the project's own saver, if it has one."""
    if (path := project.config.checkpointer.path) is None:
        return None
    own = await _open_own(stack, project, "checkpointer.path", path, BaseCheckpointSaver)
    external = ExternalSaver(own, builtin)
    if project.config.checkpointer.ttl.strategy == "keep_latest" and not external.has("aprune"):
        raise SetupError("checkpointer.ttl: keep_latest needs a saver that has aprune().")
    return external


async def open_project_store(
    stack: AsyncExitStack, address: str, project: Project, cipher: Cipher
) -> BaseStore:
    """Open the project's own store if it has one, and otherwise the one in the database."""
    config = project.config.store
    if config.path is not None:
        own: BaseStore = await _open_own(stack, project, "store.path", config.path, BaseStore)
        return own
    index: Any = None
    if config.index is not None:
        embed = _embedder(project, config.index.embed)
        index = {"embed": embed, "dims": config.index.dims, "fields": config.index.fields}
    ttl: Any = config.ttl and config.ttl.model_dump(exclude_none=True)
    cipher = replace(cipher, model="store", field="value")
    serde = EncryptedSerializer(cipher) if cipher.is_on else None
    store = await stack.enter_async_context(open_store(address, index=index, ttl=ttl, serde=serde))
    await store.asetup()
    store.start_ttl_sweeper()
    return store


async def _open_own(
    stack: AsyncExitStack, project: Project, key: str, path: str, kind: type
) -> Any:
    """Open the saver or store that a key names: an instance, a function or a context manager."""
    made = project.load(path)
    if callable(made) and not isinstance(made, kind):
        made = made()
    if inspect.isawaitable(made):
        made = await made
    if not isinstance(made, kind):
        made = await entered(stack, made)
    if not isinstance(made, kind):
        raise SetupError(f"{key} must give a {kind.__name__}, and {path} gave {made!r:.80}.")
    return made


def _embedder(project: Project, spec: str) -> Any:
    """Load `FILE.py:NAME` or `module:NAME`, and return `provider:model` as it is."""
    source, _, name = spec.partition(":")
    if "." in source or spec.rpartition(":")[0].endswith(".py"):  # No provider's name has a dot.
        return project.load(spec)
    if source.isidentifier() and name.isidentifier():
        with suppress(LoadError):
            return project.load(spec)
    return spec
