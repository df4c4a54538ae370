"""Opens the savers and the store that the config asks for."""

from __future__ import annotations

import inspect
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from typing import Any

from stepgraph.checkpoint import Saver
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.checkpoint.external import ExternalSaver
from stepgraph.checkpoint.serde.base import SerializerProtocol
from stepgraph.checkpoint.serde.encrypted import serializer_from_environment
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepgraph.loading import LoadError
from stepgraph.server.errors import SetupError
from stepgraph.server.project import Project
from stepgraph.store import open_store
from stepgraph.store.base import BaseStore


def serializer(project: Project) -> SerializerProtocol | None:
    """Return the serializer for `checkpointer.serde` and the AES key, or `None` for the default."""
    given, encrypted = project.config.checkpointer.serde, serializer_from_environment()
    if given is None:
        return encrypted
    serde = JsonPlusSerializer(**given.arguments())
    return serde if encrypted is None else type(encrypted)(encrypted.cipher, serde)


async def open_external_saver(
    stack: AsyncExitStack, project: Project, builtin: Saver
) -> ExternalSaver | None:
    """Open the project's own saver, if it has one."""
    if (path := project.config.checkpointer.path) is None:
        return None
    own = await _open_own(stack, project, "checkpointer.path", path, BaseCheckpointSaver)
    return ExternalSaver(own, builtin)


async def open_project_store(stack: AsyncExitStack, address: str, project: Project) -> BaseStore:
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
    store = await stack.enter_async_context(open_store(address, index=index, ttl=ttl))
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
    if isinstance(made, kind):
        return made
    if isinstance(made, AbstractAsyncContextManager):
        made = await stack.enter_async_context(made)
    elif isinstance(made, AbstractContextManager):
        made = stack.enter_context(made)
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
