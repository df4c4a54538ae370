"""Authorized access to threads, assistants and graphs. Routes must load records through it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Annotated, Any, Final

from fastapi import Depends, Request
from starlette.authentication import AuthCredentials
from starlette.requests import HTTPConnection

from stepgraph.constants import CONF
from stepgraph.errors import suggest
from stepgraph.server.auth import Filters
from stepgraph.server.encryption import current_context
from stepgraph.server.errors import Refusal, not_found
from stepgraph.server.graphs import Graph
from stepgraph.server.origins import is_local_request
from stepgraph.server.records.assistants import ASSISTANTS, Assistant, builtin_id
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.records.sql import Where, passes
from stepgraph.server.records.table import Page
from stepgraph.server.records.threads import Thread
from stepgraph.server.services import Server
from stepgraph.server.users import User

# The key of the ASGI scope under which an authenticated request keeps its `Access`.
ACCESS_KEY: Final = "stepgraph.access"


def allows(filters: Filters, metadata: dict[str, Any]) -> bool:
    """Tell whether a record with this metadata passes an auth handler's filters."""
    return passes(metadata, filters)


class Access:
    """One user's view of the server. A record that they may not see gets a 404, as if absent.

    Args:
        headers: The request's headers that graphs get in `configurable`.
    """

    def __init__(
        self, server: Server, user: User | None, headers: dict[str, str] | None = None
    ) -> None:
        self.headers = headers or {}
        self.server = server
        self.user = user
        # The `RunRecord.depth` of new runs: above 0 if the caller is itself a run.
        self.run_depth = 0

    async def authorize(self, resource: str, action: str, value: dict[str, Any]) -> Filters:
        """Call the auth handler, which may deny the action, change `value` or return filters."""
        return await self.server.guard.authorize(self.user, resource, action, value)

    async def authorize_record(
        self, resource: str, id: str, action: str, value: dict[str, Any] | None
    ) -> Filters:
        """Return the filters for an action on one record, together with those for reading it."""
        key = {f"{resource.removesuffix('s')}_id": id}
        value = {} if value is None else value
        value.update(key)
        filters = await self.authorize(resource, action, value)
        return filters + ([] if action == "read" else await self.authorize(resource, "read", key))

    async def thread(
        self, thread_id: str, action: str = "read", value: dict[str, Any] | None = None
    ) -> Thread:
        """Return a thread on which the user may do `action`."""
        filters = await self.authorize_record("threads", thread_id, action, value)
        thread = await self.server.find_thread(thread_id)
        if thread is None or not allows(filters, thread.metadata):
            raise not_found("thread", thread_id)
        return thread

    async def run(
        self, thread_id: str, run_id: str, action: str = "read", value: dict[str, Any] | None = None
    ) -> RunRecord:
        """Return a run on whose thread the user may do `action`."""
        await self.thread(thread_id, action, {"run_id": run_id, **(value or {})})
        run = await self.server.sql.read(RUNS.get, run_id=run_id, thread_id=thread_id)
        if run is None:
            raise not_found("run", run_id)
        return run

    async def while_allowed(
        self, thread: Thread, pieces: AsyncGenerator[bytes], farewell: bytes
    ) -> AsyncGenerator[bytes]:
        """Pass a stream on while the user may read its thread, and otherwise end with `farewell`.

        The check comes after a piece was read and before it is sent, so nothing that was written
        after the right was lost gets out. A thread that was deleted and created again under the
        same id is another thread.
        """
        async with aclosing(pieces):
            async for piece in pieces:
                if self.user is not None and not await self._may_still_read(thread):
                    yield farewell
                    return
                yield piece

    async def _may_still_read(self, thread: Thread) -> bool:
        try:
            return (await self.thread(thread.thread_id)).created == thread.created
        except Refusal:
            return False

    def assistant_id(self, name: str) -> str:
        """Return the id of a graph's built-in assistant for its name, and any other id as it is."""
        return builtin_id(name) if name in self.server.graphs.names else name

    async def assistant(
        self, name: str, action: str = "read", value: dict[str, Any] | None = None
    ) -> Assistant:
        """Return an assistant on which the user may do `action`.

        A graph's built-in assistant has no owner, so a filter does not hide it. A denial does.
        """
        assistant_id = self.assistant_id(name)
        filters = await self.authorize_record("assistants", assistant_id, action, value)
        found = await self.server.sql.read(ASSISTANTS.get, assistant_id=assistant_id)
        if found is not None and found.builtin and action == "read":
            return found
        if found is None or not allows(filters, found.metadata):
            hint = suggest(name, self.server.graphs.names)
            raise Refusal(404, f"There is no assistant or graph {name!r}.{hint}")
        return found

    async def assistant_to_run(self, name: str) -> Assistant:
        """Return the assistant for a new run. Only `create_run` decides about a built-in one."""
        found = await self.server.sql.read(ASSISTANTS.get, assistant_id=self.assistant_id(name))
        return found if found is not None and found.builtin else await self.assistant(name)

    def graph_of_assistant(self, assistant: Assistant) -> AbstractAsyncContextManager[Graph]:
        """Open an assistant's graph for inspection, not for a run."""
        config = assistant.config | {CONF: assistant.config.get(CONF, {}) | self.headers}
        settings = {"config": config, "context": assistant.context}
        return self.server.graphs.open(assistant.graph_id, "assistants.read", self.user, settings)

    @asynccontextmanager
    async def graph_of_thread(
        self, thread: Thread, purpose: str = "threads.read"
    ) -> AsyncIterator[Graph]:
        """Open the graph that reads and edits a thread's state."""
        name, graphs = await self.graph_name(thread), self.server.graphs
        if name is None:
            raise Refusal(
                409,
                f"None of the served graphs ({', '.join(graphs.names)}) is known to be that of "
                f"thread {thread.thread_id!r}. Name one in its metadata, as graph_id.",
            )
        settings: dict[str, Any] = {"config": {CONF: self.headers}}
        if graphs.is_factory(name):
            started = Where().test("attempt > 0").equal(thread_id=thread.thread_id, graph_id=name)
            for run in await self.server.sql.read(RUNS.search, started, Page("place DESC", 1)):
                settings = run.kwargs
        async with graphs.open(name, purpose, self.user, settings) as graph:
            yield graph

    async def graph_name(self, thread: Thread) -> str | None:
        """Return the name of a thread's graph.

        A thread that the library wrote has none recorded. It gets the served graph that knows the
        most of its nodes and keys, if that is at least half of them; the smaller graph wins a tie.
        """
        graphs = self.server.graphs
        for name in (thread.graph_id, thread.metadata.get("graph_id")):
            if name in graphs.names:
                return str(name)
        saved = await self.server.checkpointer.aget_tuple({CONF: {"thread_id": thread.thread_id}})
        if saved is None:
            return graphs.names[0] if len(graphs.names) == 1 else None
        used = {*saved.checkpoint["versions_seen"], *saved.checkpoint["channel_versions"]}
        used = {name for name in used if not name.startswith("__") and ":" not in name}
        best, best_score = None, (len(used) / 2, 0)
        for name in graphs.names:
            try:
                async with graphs.open(name, "threads.read", self.user, {}) as graph:
                    known = {*graph.nodes, *graph.channels}
            except Refusal:  # A factory that needs a config must not hide the other graphs.
                continue
            if (score := (len(used & known), -len(known))) > best_score:
                best, best_score = name, score
        thread.graph_id = best
        return best


def is_local_studio(server: Server, request: HTTPConnection) -> bool:
    """Tell whether a request is let in as a `StudioUser`, without the `authenticate` handler."""
    return (
        server.settings.is_dev
        and not server.config.auth.disable_studio_auth
        and request.headers.get("x-auth-scheme") == "langsmith"
        and is_local_request(request, server.settings.origins)
    )


async def authenticate(server: Server, request: Request) -> Access:
    """Authenticate a request, once however often this is called."""
    scope = request.scope
    if ACCESS_KEY not in scope:
        user = await server.guard.authenticate(request, is_studio=is_local_studio(server, request))
        if user is not None:  # For `request.user` and `request.auth` in the project's own code.
            scope["user"], scope["auth"] = user, AuthCredentials(user.permissions)
        if handlers := server.sql.cipher.handlers:
            current_context.set(await handlers.context_of(request.headers, user))
        headers = server.config.http.configurable_headers.select(scope["headers"])
        scope[ACCESS_KEY] = Access(server, user, headers)
    access: Access = scope[ACCESS_KEY]
    return access


async def caller_of(request: Request) -> Access:
    """Return the caller of one of the API's routes."""
    return await authenticate(request.app.state.server, request)


Caller = Annotated[Access, Depends(caller_of)]
