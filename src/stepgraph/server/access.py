"""One user's way to threads, assistants and graphs. Routes reach none of those but through it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, Request

from stepgraph.constants import CONF
from stepgraph.errors import suggest
from stepgraph.server.auth import Scope, User
from stepgraph.server.errors import Refusal, not_found
from stepgraph.server.graphs import Graph
from stepgraph.server.records.assistants import ASSISTANTS, Assistant, builtin_id
from stepgraph.server.records.runs import RUNS, Run
from stepgraph.server.records.sql import Where, contains
from stepgraph.server.records.table import Page
from stepgraph.server.records.threads import Thread
from stepgraph.server.services import Server


def allows(scope: Scope, metadata: dict[str, Any]) -> bool:
    """Tell whether a record with this metadata is within a scope."""
    return all(contains(metadata, part) for part in scope)


class Access:
    """What a user may not see does not exist for them: it is a 404."""

    def __init__(self, server: Server, user: User | None) -> None:
        self.server = server
        self.user = user

    async def scope(self, resource: str, action: str, value: dict[str, Any]) -> Scope:
        """Ask the auth handler, which may refuse, change `value`, or limit what is touched."""
        return await self.server.guard.authorize(self.user, resource, action, value)

    async def reach(
        self, resource: str, id: str, action: str, value: dict[str, Any] | None
    ) -> Scope:
        """Return the scope for an action on one record. Any action needs the right to read it."""
        key = {f"{resource.removesuffix('s')}_id": id}
        value = {} if value is None else value
        value.update(key)
        scope = await self.scope(resource, action, value)
        return scope if action == "read" else scope + await self.scope(resource, "read", key)

    async def thread(
        self, thread_id: str, action: str = "read", value: dict[str, Any] | None = None
    ) -> Thread:
        """Return a thread on which the user may do `action`."""
        scope = await self.reach("threads", thread_id, action, value)
        thread = await self.server.find_thread(thread_id)
        if thread is None or not allows(scope, thread.metadata):
            raise not_found("thread", thread_id)
        return thread

    async def run(
        self, thread_id: str, run_id: str, action: str = "read", value: dict[str, Any] | None = None
    ) -> Run:
        """Return a run on whose thread the user may do `action`."""
        await self.thread(thread_id, action, {"run_id": run_id, **(value or {})})
        run = await self.server.sql.read(RUNS.get, run_id=run_id, thread_id=thread_id)
        if run is None:
            raise not_found("run", run_id)
        return run

    def assistant_id(self, name: str) -> str:
        """Return the id that an assistant's id, or a graph's name, stands for."""
        return builtin_id(name) if name in self.server.graphs.names else name

    async def assistant(
        self, name: str, action: str = "read", value: dict[str, Any] | None = None
    ) -> Assistant:
        """Return an assistant on which the user may do `action`. All may read a builtin one."""
        assistant_id = self.assistant_id(name)
        found = await self.server.sql.read(ASSISTANTS.get, assistant_id=assistant_id)
        if found is not None and found.builtin and action == "read":
            return found
        scope = await self.reach("assistants", assistant_id, action, value)
        if found is None or not allows(scope, found.metadata):
            hint = suggest(name, self.server.graphs.names)
            raise Refusal(404, f"There is no assistant or graph {name!r}.{hint}")
        return found

    def graph_of_assistant(self, assistant: Assistant) -> AbstractAsyncContextManager[Graph]:
        """Give an assistant's graph, to look at."""
        settings = {"config": assistant.config, "context": assistant.context}
        return self.server.graphs.open(assistant.graph_id, "assistants.read", self.user, settings)

    @asynccontextmanager
    async def graph_of_thread(
        self, thread: Thread, purpose: str = "threads.read"
    ) -> AsyncIterator[Graph]:
        """Give the graph that reads and edits a thread's state."""
        name, graphs = await self.graph_name(thread), self.server.graphs
        if name is None:
            raise Refusal(
                409,
                f"None of the served graphs ({', '.join(graphs.names)}) is known to be that of "
                f"thread {thread.thread_id!r}. Name one in its metadata, as graph_id.",
            )
        settings = {}
        if graphs.is_factory(name):
            started = Where().test("attempt > 0").equal(thread_id=thread.thread_id, graph_id=name)
            for run in await self.server.sql.read(RUNS.search, started, Page("place DESC", 1)):
                settings = run.kwargs
        async with graphs.open(name, purpose, self.user, settings) as graph:
            yield graph

    async def graph_name(self, thread: Thread) -> str | None:
        """Name a thread's graph. The library does not record it, so it may have to be inferred."""
        graphs = self.server.graphs
        for name in (thread.graph_id, thread.metadata.get("graph_id")):
            if name in graphs.names:
                return str(name)
        saved = await self.server.saver.aget_tuple({CONF: {"thread_id": thread.thread_id}})
        if saved is None:
            return graphs.names[0] if len(graphs.names) == 1 else None
        used = {*saved.checkpoint["versions_seen"], *saved.checkpoint["channel_versions"]}
        used = {name for name in used if not name.startswith("__") and ":" not in name}
        best, fit = None, (len(used) / 2, 0)
        for name in graphs.names:
            try:
                async with graphs.open(name, "threads.read", self.user, {}) as graph:
                    known = {*graph.nodes, *graph.channels}
            except Refusal:  # A factory that needs a config must not hide the other graphs.
                continue
            if (score := (len(used & known), -len(known))) > fit:
                best, fit = name, score
        thread.graph_id = best
        return best


async def _caller(request: Request) -> Access:
    server: Server = request.app.state.server
    return Access(server, await server.guard.authenticate(request))


Caller = Annotated[Access, Depends(_caller)]
