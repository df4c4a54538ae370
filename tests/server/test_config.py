"""What the keys of `langgraph.json` do."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, TypedDict

import pytest
from langgraph_sdk import Auth
from pydantic import BaseModel
from starlette.authentication import BaseUser

from stepgraph.graph import START, StateGraph
from stepgraph.server.errors import SetupError
from stepgraph.server.project import Project
from stepgraph.store.memory import InMemoryStore
from tests.checkpoint.raw import execute
from tests.server.harness import until
from tests.server.local import run, serving

SITE = "https://shop.example"
PROBES = {
    "assistants": [("POST", "/assistants/search"), ("GET", "/studio/api/assistants")],
    "threads": [("POST", "/threads"), ("POST", "/threads/search")],
    "runs": [("POST", "/runs/wait"), ("POST", "/runs/crons/search")],
    "store": [("POST", "/store/items/search"), ("POST", "/store/namespaces")],
    "meta": [("GET", path) for path in ("/info", "/metrics", "/docs", "/openapi.json")],
    "ui": [("GET", "/studio"), ("GET", "/studio/api/assistants")],
}


@pytest.mark.parametrize("group", PROBES)
async def test_a_disabled_group_of_routes_is_gone_and_the_others_stay(group):
    async with serving({"http": {f"disable_{group}": True}}) as http:
        for probe in {("GET", "/ok")}.union(*PROBES.values()):
            reply = await http.request(*probe, json={"assistant_id": "mirror", "input": {}})
            assert reply.status_code == (404 if probe in PROBES[group] else 200), probe


@pytest.mark.parametrize(
    ("group", "gone"),
    [("mcp", [0]), ("a2a", [1, 2]), ("runs", [3, 4]), ("threads", [3, 4])],
)
async def test_the_other_protocols_are_disabled_with_their_group(group, gone):
    probes = [
        ("POST", "/mcp"),
        ("POST", "/a2a/echo"),
        ("GET", "/.well-known/agent-card.json"),
        ("POST", "/threads/a/commands"),
        ("POST", "/threads/a/stream/events"),
    ]
    async with serving({"http": {f"disable_{group}": True}}) as http:
        statuses = [(await http.request(*each)).status_code for each in probes]
    assert statuses == [404 if place in gone else 422 for place in range(len(probes))]


async def test_with_webhooks_disabled_a_run_goes_on_and_tells_nobody(receiver, tmp_path):
    port, calls = receiver
    hooks, db = {"url": {"allowed_domains": ["127.0.0.1"]}}, tmp_path / "a.db"
    async with serving({"webhooks": hooks, "http": {"disable_webhooks": True}}, db=db) as http:
        output = await run(http, "echo", {"text": "a"}, webhook=f"http://127.0.0.1:{port}/")
        is_due = partial(execute, str(db), "SELECT webhook_due FROM stepgraph_server_runs")
        await asyncio.to_thread(until, lambda: is_due() == [(None,)])
    assert (output["out"], calls) == ("A", [])


async def test_with_webhooks_disabled_a_run_still_tells_who_answered(tmp_path):
    db, config = tmp_path / "a.db", {"http": {"disable_webhooks": True}}
    async with serving(config, auth=counting_auth()[0], db=db) as http:
        http.headers["Authorization"] = "ann"
        body = {"assistant_id": "approval", "if_not_exists": "create", "webhook": "/unused"}
        for given in {"input": {"order": "A"}}, {"command": {"resume": "yes"}}:
            await http.post("/threads/t/runs/wait", json=body | given)
        is_due = partial(execute, str(db), "SELECT max(webhook_due) FROM stepgraph_server_runs")
        await asyncio.to_thread(until, lambda: is_due() == [(None,)])
        view = (await http.get("/studio/api/threads/view?thread=t")).json()
    assert [each["by"] for each in view["answers"]] == ["ann"]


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


async def test_headers_reach_graphs_and_logs_as_the_config_says(caplog):
    caplog.set_level("INFO")
    rules = {"includes": ["X-*", "*-id", "authorization"], "exclude": ["x-hidden*"]}
    sent = dict.fromkeys(["x-team", "x-hidden-1", "x-api-key", "Trace-Id", "authorization"], "v")
    sent["x-my-token"] = "v"

    async def seen_with(http_config):
        async with serving({"http": http_config}) as http:
            http.headers.update(sent)
            forged = {"configurable": {"x-team": "forged"}}
            body = {"assistant_id": "mirror", "input": {}, "config": forged}
            seen = (await http.post("/runs/wait", json=body)).json()["seen"]["configurable"]
        logged = [each.fields for each in caplog.records if each.message == "request"][-1]
        return {key for key, value in seen.items() if value == "v"}, logged.get("headers")

    chosen = {"x-team", "x-my-token", "trace-id", "authorization"}
    assert await seen_with({"configurable_headers": rules}) == (chosen, None)
    assert await seen_with({"logging_headers": rules}) == (
        {"x-team", "x-hidden-1"},
        dict.fromkeys(chosen, "v"),
    )


@pytest.mark.parametrize("assistants", ["context", "configurable"])
@pytest.mark.parametrize("runs", ["context", "configurable", None])
async def test_a_runs_setting_beats_its_assistants_and_is_seen_in_both_places(assistants, runs):
    def setting(place, model):
        given = {"model": model}
        return {
            "context": {"context": given},
            "configurable": {"config": {"configurable": given}},
        }.get(place, {})

    async with serving() as http:
        made = {"graph_id": "mirror", "assistant_id": "a", **setting(assistants, "assistant's")}
        await http.post("/assistants", json=made)
        seen = (await run(http, "a", **setting(runs, "run's")))["seen"]
    assert seen["model"] == seen["configurable"]["model"] == ("run's" if runs else "assistant's")


async def test_context_and_headers_are_not_saved_with_checkpoints():
    body = {"assistant_id": "mirror", "input": {}, "if_not_exists": "create"}
    body |= {"context": {"model": "secret"}, "config": {"configurable": {"plain": "kept"}}}
    async with serving() as http:
        await http.post("/threads/t/runs/wait", json=body, headers={"x-team": "secret"})
        saved = (await http.get("/threads/t/state")).json()["metadata"]
    assert saved["plain"] == "kept"
    assert "secret" not in saved.values()


def counting_auth():
    auth, asked = Auth(), []

    @auth.authenticate
    async def identify(authorization):
        asked.append(authorization)
        assert authorization
        return authorization

    @auth.on
    async def only_studio_deletes(ctx, value):
        return ctx.action != "delete" or isinstance(ctx.user, Auth.types.StudioUser)

    return auth, asked


@pytest.mark.parametrize(("seconds", "calls"), [(60, "abca"), (0, "aabca")])
async def test_auth_cache(seconds, calls):
    auth, asked = counting_auth()
    cache = {"cache_keys": ["X-Team"], "ttl_seconds": seconds, "max_size": 2}
    async with serving({"auth": {"cache": cache}}, auth=auth) as http:
        for name in "aabca":
            await http.get("/metrics", headers={"X-Team": "red", "Authorization": name})
        assert (await http.get("/metrics", headers={"X-Team": "red"})).status_code == 401
    assert "".join(asked[:-1]) == calls


@pytest.mark.parametrize(
    ("is_dev", "config", "headers", "is_let_in"),
    [
        (True, {}, {}, True),
        (False, {}, {}, False),
        (True, {"auth": {"disable_studio_auth": True}}, {}, False),
        (True, {}, {"Host": "rebound.example"}, False),
        (True, {}, {"X-Forwarded-For": "192.0.2.1"}, False),
        (True, {"http": {"cors": {"allow_origins": ["*"]}}}, {"Origin": SITE}, False),
    ],
)
async def test_the_studio_needs_no_login_only_under_dev(is_dev, config, headers, is_let_in):
    async with serving(config, auth=counting_auth()[0], is_dev=is_dev) as http:
        assert (await http.post("/threads", json={})).status_code == 401
        http.headers.update({"x-auth-scheme": "langsmith", **headers})
        assert (await http.get("/info")).json()["auth"] == ("none" if is_let_in else "handler")
        assert (await http.post("/threads", json={"thread_id": "a"})).is_success == is_let_in
        assert (await http.delete("/threads/a")).status_code == (204 if is_let_in else 401)


async def test_a_run_from_the_studio_is_still_the_studios_in_the_store():
    auth = counting_auth()[0]
    async with serving(auth=auth, is_dev=True) as http:
        given = {"way": "forget", "key": "a"}
        assert "__error__" in await run(http, "memories", given, user="langgraph-studio-user")
        http.headers["x-auth-scheme"] = "langsmith"
        assert await run(http, "memories", given) == given


async def test_auth_openapi_is_in_the_document():
    schemes = {"Key": {"type": "apiKey", "in": "header", "name": "x-api-key"}}
    openapi = {"securitySchemes": schemes, "security": [{"Key": []}], "paths": {"/ok": {"GET": []}}}
    async with serving({"auth": {"openapi": openapi}}) as http:
        document = (await http.get("/openapi.json")).json()
    assert document["components"]["securitySchemes"] == schemes
    assert document["security"] == [{"Key": []}]
    assert document["paths"]["/ok"]["get"]["security"] == []


async def test_the_projects_own_store_is_opened_used_and_closed():
    store, steps = InMemoryStore(), []

    @asynccontextmanager
    async def open_own():
        yield store
        steps.append("closed")

    async with serving({"store": {"path": "own"}}, objects={"own": open_own}) as http:
        await run(http, "memories", {"way": "awaited", "key": "k", "note": "mine"})
        assert (await http.get("/store/items?namespace=memories&key=k")).json()["key"] == "k"
    assert (store.get(("memories",), "k").value["note"], steps) == ("mine", ["closed"])
    with pytest.raises(SetupError, match=r"store\.path must give a BaseStore"):
        async with serving({"store": {"path": "own"}}, objects={"own": dict}):
            pass


@pytest.mark.parametrize("spec", ["shop.search:embed", "search:embed"])
async def test_embed_may_name_a_modules_function(spec):
    objects = {spec: lambda texts: [[text.count("a"), 1] for text in texts]}
    config = {"store": {"index": {"embed": spec, "dims": 2, "fields": ["t"]}}}
    async with serving(config, objects=objects) as http:
        for text in "aaa", "b":
            await http.put(
                "/store/items", json={"namespace": ["n"], "key": text, "value": {"t": text}}
            )
        found = await http.post("/store/items/search", json={"query": "aa"})
    assert [each["key"] for each in found.json()["items"]] == ["aaa", "b"]


@dataclass
class Card:
    owner: str


class Kept(TypedDict):
    kind: str
    value: Any


@pytest.mark.filterwarnings("ignore:A stored")
@pytest.mark.parametrize(
    ("serde", "value", "read_back"),
    [
        ({"allowed_msgpack_modules": [[__name__, "Card"]]}, Card("a"), "Card"),
        ({"allowed_msgpack_modules": None}, Card("a"), "UnknownObject"),
        ({"pickle_fallback": True}, attrgetter("a"), "attrgetter"),
    ],
)
async def test_checkpointer_serde(serde, value, read_back):
    def keep(state):
        return {"kind": type(state.get("value")).__name__, "value": value}

    graph = StateGraph(Kept).add_node(keep).add_edge(START, "keep")
    async with serving({"checkpointer": {"serde": serde}}, graphs={"g": graph}) as http:
        body = {"assistant_id": "g", "input": {}, "if_not_exists": "create"}
        outputs = [(await http.post("/threads/t/runs/wait", json=body)).json() for _ in range(2)]
    assert outputs[1]["kind"] == read_back


async def test_the_other_webhook_keys(monkeypatch):
    monkeypatch.setenv("OTHER", "secret")
    policy = {"env_prefix": "HOOK_", "headers": {"A": "${{ env.OTHER }}"}}
    with pytest.raises(SetupError, match="OTHER, which lacks the env_prefix HOOK_"):
        async with serving({"webhooks": policy}):
            pass
    policy = {"url": {"allowed_domains": ["127.0.0.1"], "max_url_length": 20}}
    async with serving({"webhooks": policy}) as http:
        body = {"assistant_id": "echo", "webhook": "http://127.0.0.1/long-path"}
        assert "20 characters" in (await http.post("/runs", json=body)).json()["detail"]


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


async def test_a_filter_may_have_alternatives():
    auth = counting_auth()[0]

    @auth.on.threads
    async def own_or_shared(ctx, value):
        shared = {"$and": [{"public": True}, {"teams": {"$contains": "red"}}]}
        return {"$or": [{"owner": ctx.user.identity}, shared]}

    threads = {"own": {"owner": "ann"}, "shared": {"public": True, "teams": ["red", "blue"]}}
    threads |= {"his": {"owner": "bob", "teams": ["red"]}}
    async with serving(auth=auth) as http:
        http.headers["Authorization"] = "ann"
        for name, metadata in threads.items():
            await http.post("/threads", json={"thread_id": name, "metadata": metadata})
        found = (await http.post("/threads/search", json={})).json()
        statuses = [(await http.get(f"/threads/{name}")).status_code for name in threads]
    assert ([each["thread_id"] for each in found], statuses) == (["shared", "own"], [200, 200, 404])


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
