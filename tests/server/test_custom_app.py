"""`http.app`: the project's own routes, middleware and lifespan, and `http.mount_prefix`."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from fastapi import APIRouter, FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles
from langgraph_sdk import Auth
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.server.harness import APP, PATIENCE, Server
from tests.server.local import run, serving

ANN = {"Authorization": "ann"}


def project():
    """Return an app, an `Auth`, and the list in which both note what they see."""
    steps = []

    @asynccontextmanager
    async def lifespan(app):
        steps.append("started")
        yield {"pool": "open", "hooks": asyncio.Queue()}
        steps.append("stopped")

    app, router, auth = FastAPI(lifespan=lifespan), APIRouter(), Auth()

    @app.middleware("http")
    async def stamp(request, call_next):
        steps.append("middleware")
        response = await call_next(request)
        response.headers["X-Stamp"] = "mine"
        return response

    @router.post("/echo")
    async def echo(request: Request):
        user = request.scope.get("user")
        return [await request.json(), request.state.pool, user and user.identity]

    @router.get("/threads/search")
    async def same_path_other_method():
        return "mine"

    @router.post("/hook")
    async def hook(request: Request):
        request.state.hooks.put_nowait(await request.json())

    @router.get("/hook")
    async def next_hook(request: Request):
        return await asyncio.wait_for(request.state.hooks.get(), PATIENCE)

    @auth.authenticate
    async def identify(authorization, body):
        steps.append("auth")
        assert authorization
        return authorization

    app.include_router(router)
    return app, auth, steps


def serve(app, auth=None, webhooks=None, **http):
    config = {"http": {"app": "app", **http}, "webhooks": webhooks}
    return serving(config, auth=auth, objects={"app": app})


async def test_routes_middleware_and_lifespan():
    app, _, steps = project()
    async with serve(app) as http:
        assert steps == ["started"]
        assert (await http.post("/echo", json=1)).json() == [1, "open", None]
        assert (await http.get("/threads/search")).json() == "mine"
        searched = await http.post("/threads/search", json={})
        assert (searched.json(), searched.headers["X-Stamp"]) == ([], "mine")
        assert (await run(http, "echo", {"text": "a"}))["out"] == "A"
        assert (await http.get("/nowhere")).status_code == 404
        assert (await http.put("/threads")).status_code == 405
        assert {"/echo", "/threads"} <= (await http.get("/openapi.json")).json()["paths"].keys()
    assert steps[-1] == "stopped"


@pytest.mark.parametrize("order", ["middleware_first", "auth_first"])
@pytest.mark.parametrize("protects", [False, True])
async def test_order_and_auth_of_custom_routes(order, protects):
    app, auth, steps = project()
    both = ["auth", "middleware"] if order == "auth_first" else ["middleware", "auth"]
    async with serve(app, auth, middleware_order=order, enable_custom_route_auth=protects) as http:
        steps.clear()
        made = await http.post("/threads", json={"thread_id": "a"}, headers=ANN)
        assert (made.json()["thread_id"], steps) == ("a", both)
        steps.clear()
        echoed = await http.post("/echo", json=1, headers=ANN)
        assert echoed.json() == [1, "open", "ann" if protects else None]
        assert steps == (both if protects else ["middleware"])
        assert (await http.post("/echo", json=1)).status_code == (401 if protects else 200)
        assert (await http.post("/threads", json={})).status_code == 401
        assert (await http.get("/ok")).status_code == 200


async def test_files_mounted_at_the_root_do_not_hide_the_api(tmp_path):
    (tmp_path / "index.html").write_text("front end")
    app = project()[0]
    app.mount("/", StaticFiles(directory=tmp_path, html=True))
    async with serve(app) as http:
        assert (await http.get("/")).text == "front end"
        assert (await run(http, "echo", {"text": "a"}))["out"] == "A"


async def test_disable_meta_covers_the_pages_that_fastapi_adds():
    async with serve(project()[0], disable_meta=True) as http:
        for path in "/docs", "/redoc", "/openapi.json":
            assert (await http.get(path)).status_code == 404


async def test_the_apps_own_cors_middleware_decides_when_the_config_has_none():
    app, site = project()[0], "https://shop.example"
    app.add_middleware(CORSMiddleware, allow_origins=[site])
    async with serve(app) as http:
        allowed = await http.get("/ok", headers={"Origin": site})
        assert allowed.headers["Access-Control-Allow-Origin"] == site
        assert (await http.get("/ok", headers={"Origin": f"{site}.org"})).status_code == 403


async def test_the_configs_allowed_methods_hold_for_the_sites_that_the_app_allows():
    app, site = project()[0], {"Origin": "https://shop.example"}
    app.add_middleware(CORSMiddleware, allow_origins=[*site.values()], allow_methods=["*"])
    async with serve(app, cors={"allow_methods": ["GET"]}) as http:
        assert (await http.get("/ok", headers=site)).status_code == 200
        assert (await http.post("/threads", json={}, headers=site)).status_code == 403


async def test_a_webhook_may_be_a_route_of_the_app():
    async with serve(project()[0]) as http:
        await run(http, "echo", {"text": "a"}, webhook="/hook")
        assert (await http.get("/hook")).json()["values"]["out"] == "A"
        refused = await http.post("/runs", json={"assistant_id": "echo", "webhook": "/runs"})
        assert refused.status_code == 422
    async with serve(project()[0], webhooks={"url": {"disable_loopback": True}}) as http:
        refused = await http.post("/runs", json={"assistant_id": "echo", "webhook": "/hook"})
        assert refused.status_code == 422


WEB = """
from contextlib import asynccontextmanager
from langgraph_sdk import get_client
from starlette.applications import Starlette
from starlette.routing import WebSocketRoute

async def greet(socket):
    await socket.accept()
    await socket.send_text(socket.user.identity)

@asynccontextmanager
async def lifespan(app):
    await get_client(headers={"Authorization": "Bearer ann"}).threads.create(thread_id="seeded")
    yield

app = Starlette(routes=[WebSocketRoute("/greet", greet)], lifespan=lifespan)
"""


def test_a_real_server_under_a_prefix(tmp_path):
    http = {"app": "web.py:app", "mount_prefix": "api/v1/", "enable_custom_route_auth": True}
    config = {"graphs": {"echo": f"{APP}/graphs.py:echo"}, "auth": f"{APP}/auth.py:auth"}
    (tmp_path / "langgraph.json").write_text(json.dumps(config | {"http": http}))
    (tmp_path / "web.py").write_text(WEB)
    ann = {"Authorization": "Bearer ann"}
    with Server("serve", cwd=tmp_path) as server, server.http(**ann) as web:
        assert f"{server.url}/api/v1" in server.log
        assert [web.get(path).status_code for path in ("/ok", "/info", "/api/v1x/ok")] == [
            200,
            404,
            404,
        ]
        for page in "studio", "studio/", "studio/static/index.html", "docs", "ok":
            assert web.get(f"/api/v1/{page}", follow_redirects=True).status_code == 200
        with server.client(**ann) as client:
            client.http.client.base_url = f"{server.url}/api/v1"
            assert client.threads.get("seeded")["metadata"] == {"owner": "ann"}
            parts = list(client.runs.stream(None, "echo", input={"text": "a"}))
            assert parts[-2].data["out"] == "A"
        address = f"ws://127.0.0.1:{server.port}/api/v1/greet"
        with connect(address, additional_headers=ann, proxy=None) as socket:
            assert socket.recv(PATIENCE) == "ann"
        with pytest.raises(InvalidStatus, match="401"):
            connect(address, proxy=None).close()
