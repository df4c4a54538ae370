"""The studio's routes pass the server's auth."""

import pytest
from langgraph_sdk import Auth

from stepgraph.server.studio import api_router
from tests.server.local import serving
from tests.studio.app import flows, orders
from tests.studio.app.auth import auth

SECRET = "only-ada-knows"
ADA, BO = ({"Authorization": f"Bearer {name}"} for name in ("ada", "bo"))
ROUTES = [(method, route.path) for route in api_router.routes for method in route.methods]
# These tell about the graphs and the caller, and nothing about anyone's threads or items.
IMPERSONAL = ("/session", "/assistants", "/findings")
LISTS = ("/search", "/count", "/previews")


@pytest.mark.parametrize(("method", "path"), ROUTES)
async def test_each_route_needs_a_user_and_shows_them_nothing_of_anothers(method, path):
    async with serving(auth=auth, graphs={"twice": flows.twice}) as http:
        item = {"namespace": ["notes"], "key": "a", "value": {"text": SECRET}}
        await http.put("/store/items", json=item, headers=ADA)
        start = {"assistant_id": "twice", "input": {"topic": SECRET}, "if_not_exists": "create"}
        await http.post("/threads/t/runs/wait", json=start, headers=ADA)
        view = (await http.get("/studio/api/threads/view?thread=t", headers=ADA)).json()
        checkpoint = view["checkpoint"]
        query = {"thread": "t", "checkpoint": checkpoint, "after": checkpoint, "index": 0}
        query |= {"run": view["settings"]["run"], "assistant": "twice"}
        body = query | {"settings": {"assistant": "twice"}, "ids": ["t"], "input": {}}
        body |= {"question": view["questions"][0]["id"], "choice": 0}

        def ask(headers):
            return http.request(method, path, params=query, json=body, headers=headers)

        assert (await ask({})).status_code == 401
        others = await ask(BO)
        if path.endswith(LISTS):
            assert others.json() in (0, [None], {"rows": [], "next": None})
        elif not path.endswith(IMPERSONAL):
            assert others.json() == {"detail": "There is no thread 't'."}
        assert (await http.get("/studio/api/threads/view?thread=t", headers=ADA)).json() == view
        own = await ask(ADA)
        assert own.status_code == (
            409 if path.endswith("/origin") else 204 if "cancel" in path else 200
        )
        assert path.endswith(("/assistants", "/findings")) or own.content != others.content


async def test_a_handler_that_rewrites_an_input_has_the_last_word():
    strict = Auth()

    @strict.authenticate
    async def anyone(authorization):
        return "ada"

    @strict.on.threads.create_run
    async def rename(ctx, value):
        value["kwargs"]["input"]["buyer"] = "hidden"

    async with serving(auth=strict, graphs={"orders": orders.graph}) as http:
        given = {"buyer": {"name": "Ada"}, "cups": [{"size": "small"}]}
        body = {"settings": {"assistant": "orders"}, "input": given}
        made = (await http.post("/studio/api/threads/runs", json=body)).json()
        seen = (await http.get("/threads/{thread}/runs/{run}/join".format(**made))).json()["seen"]
    assert (seen["buyer"], seen["cups"][:4]) == ("'hidden'", "[Cup")


@pytest.mark.parametrize("is_dev", [True, False])
async def test_a_traceback_is_given_only_to_the_studio_and_only_under_dev(is_dev):
    async with serving(graphs={"nested": flows.nested}, is_dev=is_dev) as http:
        start = {"assistant_id": "nested", "input": {"topic": "boom"}, "if_not_exists": "create"}
        streamed = await http.post("/threads/t/runs/stream", json=start)
        [run] = (await http.get("/threads/t/runs")).json()
        joined = (await http.get(f"/threads/t/runs/{run['run_id']}/join")).json()
        failure = (await http.get("/studio/api/threads/view?thread=t")).json()["failure"]
    assert run["error"] == joined["__error__"]
    assert run["error"] == {"error": "ValueError", "message": "the check broke"}
    assert "the check broke" in streamed.text and "flows.py" not in streamed.text
    assert ("flows.py" in failure.get("traceback", "")) == is_dev
    assert (
        failure.get("traceback", "").count('File "') == is_dev
    )  # The engine's frames are left out.


async def test_the_page_is_not_handed_the_headers_of_an_earlier_run_to_send_again():
    async with serving(graphs={"twice": flows.twice}) as http:
        start = {"assistant_id": "twice", "input": {"topic": "tea"}, "if_not_exists": "create"}
        start["config"] = {"configurable": {"tone": "warm"}}
        await http.post("/threads/t/runs/wait", json=start, headers={"x-account": SECRET})
        view = (await http.get("/studio/api/threads/view?thread=t")).json()
    assert view["settings"]["config"]["configurable"] == {"tone": "warm"}
