"""Which nodes run after an edit that the studio makes, and its forecast of them."""

import pytest

from tests.server.local import serving
from tests.studio.app import flows


class Thread:
    """A thread on an in-process server, used through the studio's routes."""

    def __init__(self, http, graph, context=None):
        self.http, self.graph = http, graph
        self.settings = {"assistant": graph, "context": context or {}}

    async def run(self, given):
        body = {"assistant_id": self.graph, "input": given, "if_not_exists": "create"}
        await self.http.post(
            "/threads/t/runs/wait", json=body | {"context": self.settings["context"]}
        )
        return {step["step"]: step["id"] for step in await self.steps()}

    async def steps(self):
        return (await self.http.get("/studio/api/threads/steps?thread=t")).json()

    async def state(self):
        for run in (await self.http.get("/threads/t/runs")).json():
            await self.http.get(f"/threads/t/runs/{run['run_id']}/join")
        return (await self.http.get("/threads/t/state")).json()

    async def post(self, route, checkpoint, topic=None, **more):
        change = topic and {"fields": {"topic": {"value": topic}}}
        body = {
            "thread": "t",
            "checkpoint": checkpoint,
            "change": change,
            "settings": self.settings,
        }
        reply = await self.http.post(f"/studio/api/threads/{route}", json=body | more)
        return reply.raise_for_status().json()

    async def edit(self, checkpoint, topic, **more):
        """Save an edit, and return its checkpoint and the nodes that it and its forecast name."""
        before = await self.steps()
        foreseen = await self.post("forecast", checkpoint, topic, **more)
        assert await self.steps() == before
        saved = await self.post("runs/fork", checkpoint, topic, **more)
        state = await self.state()
        assert (sorted(state["next"]), state["values"]["topic"]) == (foreseen, topic)
        return saved["checkpoint"], foreseen


GRAPHS = {name: getattr(flows, name) for name in ("sending", "jumping", "routing")}


@pytest.mark.parametrize(
    ("step", "following"), [(1, ["after plan", "sent", "sent"]), (2, ["after sent"])]
)
async def test_an_edit_of_an_edit_or_of_a_fork_goes_on_as_the_step_before_them(step, following):
    async with serving(graphs=GRAPHS) as http:
        thread = Thread(http, "sending")
        checkpoint = (await thread.run({"topic": "tea"}))[step]
        edited, first = await thread.edit(checkpoint, "rye")
        _, second = await thread.edit(edited, "oats")
        await thread.post("runs/fork", checkpoint, expected=following)
        await thread.state()
        [forked] = [each["id"] for each in await thread.steps() if each["source"] == "fork"]
        _, third = await thread.edit(forked, "milk")
        assert first == second == third == following


async def test_an_edit_of_an_edit_keeps_the_node_that_was_chosen_for_it():
    async with serving(graphs=GRAPHS) as http:
        thread = Thread(http, "sending")
        checkpoint = (await thread.run({"topic": "tea"}))[1]
        edited, first = await thread.edit(checkpoint, "rye", as_node="sent")
        assert first == (await thread.edit(edited, "oats"))[1] == ["after sent"]


async def test_an_edit_keeps_a_nodes_goto_and_its_router_gets_the_forks_context():
    async with serving(graphs=GRAPHS) as http:
        thread = Thread(http, "jumping", {"user": "ada"})
        checkpoint = (await thread.run({"topic": "tea"}))[1]
        thread.settings["context"] = {"user": "bo"}
        assert (await thread.edit(checkpoint, "rye"))[1] == ["bo", "landing"]


async def test_a_fork_that_leads_elsewhere_than_was_shown_does_not_run():
    async with serving(graphs=GRAPHS) as http:
        thread = Thread(http, "routing")
        checkpoint = (await thread.run({"topic": "go"}))[1]
        made = await thread.post("runs/fork", checkpoint, "stop", expected=["x", "y"])
        assert (made["has_run"], (await thread.state())["next"]) == (False, ["x"])
