"""What the keys of `langgraph.json` do."""

import asyncio
import json
from dataclasses import dataclass
from functools import cached_property, partial

import pytest
from langgraph_sdk import Auth
from pydantic import BaseModel
from starlette.authentication import BaseUser

from stepgraph.graph import START, StateGraph
from stepgraph.server.errors import SetupError
from stepgraph.server.project import Project
from tests.checkpoint.raw import execute
from tests.server.harness import until
from tests.server.local import run, serving

SITE = "https://shop.example"
PROBES = {
    "assistants": [("POST", "/assistants/search"), ("GET", "/studio/api/assistants/echo/outline")],
    "threads": [("POST", "/threads"), ("POST", "/threads/search")],
    "runs": [("POST", "/runs/wait"), ("POST", "/runs/crons/search")],
    "store": [("POST", "/store/items/search"), ("POST", "/store/namespaces")],
    "meta": [("GET", path) for path in ("/info", "/metrics", "/docs", "/openapi.json")],
    "ui": [("GET", "/studio"), ("GET", "/studio/api/assistants/echo/outline")],
}


@pytest.mark.parametrize("group", PROBES)
async def test_a_disabled_group_of_routes_is_gone_and_the_others_stay(group):
    async with serving({"http": {f"disable_{group}": True}}) as http:
        for probe in {("GET", "/ok")}.union(*PROBES.values()):
            reply = await http.request(*probe, json={"assistant_id": "mirror", "input": {}})
            assert reply.status_code == (404 if probe in PROBES[group] else 200), probe


async def test_with_webhooks_disabled_a_run_goes_on_and_tells_nobody(receiver, tmp_path):
    port, calls = receiver
    hooks, db = {"url": {"allowed_domains": ["127.0.0.1"]}}, tmp_path / "a.db"
    async with serving({"webhooks": hooks, "http": {"disable_webhooks": True}}, db=db) as http:
        output = await run(http, "echo", {"text": "a"}, webhook=f"http://127.0.0.1:{port}/")
        is_due = partial(execute, str(db), "SELECT webhook_due FROM stepgraph_server_runs")
        await asyncio.to_thread(until, lambda: is_due() == [(None,)])
    assert (output["out"], calls) == ("A", [])


async def test_every_cors_key_holds():
    cors = {
        "allow_origin_regex": r"https://\w+\.example",
        "allow_methods": ["get"],
        "allow_headers": ["X-One"],
        "allow_credentials": False,
        "expose_headers": ["X-Two"],
        "max_age": 7,
    }
    async with serving({"http": {"cors": cors}}) as http:

        def ask(method, header="X-One", origin=SITE):
            asked = {"Access-Control-Request-Method": method, "Origin": origin}
            asked["Access-Control-Request-Headers"] = header
            return http.options("/threads/a", headers=asked)

        granted = await ask("GET")
        assert (granted.status_code, granted.headers["Access-Control-Max-Age"]) == (200, "7")
        assert "Access-Control-Allow-Credentials" not in granted.headers
        assert (await ask("DELETE")).status_code == (await ask("GET", "X-Other")).status_code == 400
        assert (await ask("GET", origin=f"{SITE}.org")).status_code == 403
        assert (await http.post("/threads", json={}, headers={"Origin": SITE})).status_code == 403
        read = await http.get("/ok", headers={"Origin": SITE})
        assert read.headers["Access-Control-Expose-Headers"] == "X-Two"


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"auht": {"path": "a.py:auth"}}, "'auht' is not supported. Did you mean 'auth'"),
        ({"http": {"disable_everything": True}}, "http: 'disable_everything'"),
        ({"http": {"cors": {"deny_origins": [SITE]}}}, "http.cors: 'deny_origins'"),
        ({"http": {"cors": {"allow_origin_regex": "("}}}, "http.cors.allow_origin_regex"),
        ({"auth": {"path": "a.py:auth", "require_mfa": True}}, "auth: 'require_mfa'"),
    ],
)
def test_a_protective_key_that_would_do_nothing_stops_the_start(tmp_path, section, words):
    (tmp_path / "c.json").write_text(json.dumps({"graphs": {"g": "g.py:g"}, **section}))
    with pytest.raises(SetupError, match=words):
        Project.from_file(tmp_path / "c.json")


class Member(BaseUser):
    identity = "ann"

    @property
    def team(self):
        return "red"

    def leads(self, team):
        return team == self.team


@dataclass(slots=True)
class Slotted:
    identity: str = "ann"
    team: str = "red"
    leads = Member.leads


class Model(BaseModel):
    identity: str = "ann"

    @cached_property
    def team(self):
        return "red"

    def leads(self, team):
        return team == self.team


@pytest.mark.parametrize("kind", [Member, Slotted, Model])
async def test_a_user_object_keeps_its_properties(kind):
    auth = Auth()

    @auth.authenticate
    async def identify():
        return kind()

    @auth.on
    async def check(ctx, value):
        return ctx.user.leads("red") and ctx.user["team"] == "red"

    def tell(state, runtime):
        return {"team": runtime.server_info.user.team}

    graph = StateGraph(dict).add_node(tell).add_edge(START, "tell")
    async with serving(auth=auth, graphs={"tell": graph}) as http:
        assert await run(http, "tell") == {"team": "red"}


async def test_authenticate_may_take_every_parameter_of_the_sdk():
    auth, seen = Auth(), []

    @auth.authenticate
    async def identify(
        request, body, path, method, path_params, query_params, headers, authorization
    ):
        seen.append([await request.json(), body, path, method, path_params, query_params])
        assert headers[b"authorization"].decode() == authorization
        return authorization

    body = {"assistant_id": "echo", "input": {"text": "a"}, "if_not_exists": "create"}
    async with serving(auth=auth) as http:
        path = "/threads/t/runs/wait"
        reply = await http.post(f"{path}?a=1", json=body, headers={"Authorization": "ann"})
    assert reply.json()["out"] == "A"
    assert seen == [[body, body, path, "POST", {"thread_id": "t"}, {"a": "1"}]]


async def test_a_user_who_may_only_start_runs_gets_their_output():
    auth = Auth()

    @auth.authenticate
    async def identify():
        return "ann"

    @auth.on
    async def only_start(ctx, value):
        return (ctx.resource, ctx.action) in [("threads", "create"), ("threads", "create_run")]

    async with serving(auth=auth) as http:
        assert (await run(http, "echo", {"text": "a"}))["out"] == "A"
        assert (await http.get("/assistants/echo")).status_code == 403
