"""The graphs being served, each given the server's saver and store."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Final, Self, TypeAlias, cast, get_type_hints

from langchain_core.runnables import RunnableConfig
from langgraph_sdk import Auth
from pydantic import TypeAdapter, ValidationError

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.constants import CONF
from stepgraph.errors import suggest
from stepgraph.loading import is_factory, open_graph
from stepgraph.pregel import Pregel
from stepgraph.server.auth import Guard
from stepgraph.server.errors import Invalid, Refusal
from stepgraph.server.graph_store import AuthorizedStore
from stepgraph.server.logs import about, logger
from stepgraph.server.users import User
from stepgraph.store.base import BaseStore

Graph: TypeAlias = Pregel[Any, Any, Any, Any]

RUNNING: Final = "threads.create_run"


@dataclass(frozen=True)
class FactoryRuntime:
    """What a factory gets for `runtime`: it has the shape of the SDK's `ServerRuntime`."""

    access_context: str
    user: User | None
    store: BaseStore
    context: Any = None

    @property
    def execution_runtime(self) -> Self | None:
        """This runtime if the graph is about to run, or `None` if it is only being read."""
        return self if self.access_context == RUNNING else None

    def ensure_user(self) -> User:
        """Return the user, or raise `PermissionError` on a server without an auth handler."""
        if self.user is None:
            raise PermissionError("This graph needs a user, and the server has no auth handler.")
        return self.user


def user_keys(user: User | None) -> dict[str, Any]:
    """Return the keys of `configurable` through which graphs know their caller."""
    if user is None:
        return {}
    return {
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "langgraph_auth_permissions": user.permissions,
    }


def field_names(schema: Any) -> set[str]:
    """Return the fields of a model, dataclass or `TypedDict`."""
    for table in ("model_fields", "__dataclass_fields__", "__annotations__"):
        if names := getattr(schema, table, None):
            return set(names)
    return set()


class Graphs:
    """Opens graphs by name. A factory is called anew each time.

    Args:
        store_guard: Authorizes what graphs do in the store. Without it they reach all of it.
    """

    def __init__(
        self,
        targets: Mapping[str, Any],
        saver: BaseCheckpointSaver[Any],
        store: BaseStore,
        store_guard: Guard | None,
    ) -> None:
        self.names = list(targets)
        self._targets = targets
        self._store = store
        self._store_guard = store_guard
        self._storage = {"checkpointer": saver, "store": store}
        self._ready: dict[str, Graph] = {}

    async def prepare(self) -> None:
        """Compile what is not a factory, so that a mistake in it stops the server's start."""
        for name, target in self._targets.items():
            if not is_factory(target):
                async with open_graph(target) as graph:
                    self._ready[name] = graph.copy(self._storage)

    def is_factory(self, name: str) -> bool:
        """Tell whether the graph depends on a config."""
        return name not in self._ready

    def require(self, name: str) -> None:
        """Refuse a name that is not served."""
        if name not in self._targets:
            raise Refusal(404, f"No graph named {name!r} is served.{suggest(name, self.names)}")

    @asynccontextmanager
    async def open(
        self, name: str, purpose: str, user: User | None, settings: Mapping[str, Any]
    ) -> AsyncIterator[Graph]:
        """Open a graph with the server's saver and store.

        Args:
            purpose: The `access_context` that a factory is told.
            settings: Holds the `config` and `context` for a factory.
        """
        store = self._store
        if self._store_guard is not None:
            store = AuthorizedStore(store, self._store_guard, user)
        if ready := self._ready.get(name):
            yield ready if store is self._store else ready.copy({"store": store})
            return
        self.require(name)
        config, context = settings.get("config", {}), settings.get("context", {})
        configurable = context | config.get(CONF, {}) | user_keys(user)
        factory = self._targets[name]
        if "runtime" in (parameters := inspect.signature(factory).parameters):
            runtime = FactoryRuntime(purpose, user, store)
            if purpose == RUNNING:
                runtime = replace(runtime, context=_typed_context(factory, context))

            def factory(config: RunnableConfig) -> Any:
                extra = {"config": config} if "config" in parameters else {}
                return self._targets[name](runtime=runtime, **extra)

        given = cast(RunnableConfig, config | {CONF: configurable})
        async with AsyncExitStack() as stack:
            try:
                made = await stack.enter_async_context(open_graph(factory, given))
            except Exception as error:
                # A run that has begun fails with the factory's own error.
                if purpose == RUNNING or (refusal := _as_refusal(name, error)) is None:
                    raise
                logger.warning("a factory refused", extra=about(graph=name), exc_info=True)
                raise refusal from error
            yield made.copy(self._storage | {"store": store})


def _as_refusal(name: str, error: Exception) -> Refusal | None:
    """Return the HTTP answer for an error by which a factory rejects a config or a user."""
    if isinstance(error, Auth.exceptions.HTTPException):
        return Refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, PermissionError) and error.errno is None:
        return Refusal(403, str(error) or "Not allowed.")
    if isinstance(error, ValidationError):  # Its own text quotes the values, which may be secret.
        return Invalid([((error.title, *each["loc"]), each["msg"]) for each in error.errors()])
    if isinstance(error, ValueError | KeyError):
        return Refusal(422, f"The factory of {name!r} raised {type(error).__name__}: {error}")
    return None


def _typed_context(factory: Any, context: dict[str, Any]) -> Any:
    """Return the context as the class in the factory's `ServerRuntime[...]`, if it names one."""
    try:
        [schema] = get_type_hints(factory)["runtime"].__args__
    except (AttributeError, KeyError, NameError, TypeError, ValueError):
        return context
    is_class = is_dataclass(schema) or hasattr(schema, "model_fields")
    return TypeAdapter(schema).validate_python(context) if is_class else context
