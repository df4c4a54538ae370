"""A whole server inside the test's own process, for tests that each need another config."""

from contextlib import asynccontextmanager
from pathlib import Path

import httpx

from stepgraph.server import assembly
from stepgraph.server.app import create_app
from stepgraph.server.auth import Guard
from stepgraph.server.config import Config
from stepgraph.server.project import Project
from stepgraph.server.settings import Settings
from tests.server.app import graphs, memories

GRAPHS = {name: getattr(graphs, name) for name in ("approval", "echo", "mirror", "nested", "steps")}
GRAPHS["memories"] = memories.graph


class Objects(Project):
    """A project whose paths are the keys of a dict, as importing would replace `langgraph`."""

    def __init__(self, config, objects):
        super().__init__(config, Path.cwd())
        self.load = objects.__getitem__


@asynccontextmanager
async def serving(
    config=None, *, auth=None, keys=(), graphs=GRAPHS, objects=None, db=":memory:", **settings
):
    """Give an HTTP client of the server. A response arrives whole, so a stream must end."""
    read = Config.model_validate({"graphs": dict.fromkeys(graphs, "unused"), **(config or {})})
    given = Settings(db=str(db), **settings)
    guard = Guard(keys, auth, read.auth.cache)
    opening = assembly.open_server(given, Objects(read, objects or {}), guard, graphs)
    async with opening as (server, worker):
        transport = httpx.ASGITransport(create_app(server))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            yield http
        await assembly.drain(server, worker)


async def run(http, graph, given=None, *, user=None, **fields):
    """Return the output of a run on a thread of its own."""
    body = {"assistant_id": graph, "input": given or {}, **fields}
    reply = await http.post("/runs/wait", json=body, headers={"Authorization": user or ""})
    assert reply.status_code == 200, reply.text
    return reply.json()
