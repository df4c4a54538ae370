"""Savers that override our methods, and savers that are not ours at all."""

import pytest

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import ThreadConflictError
from stepgraph.types import Command
from tests.checkpoint.driver import config, values_of
from tests.checkpoint.scenarios import approval, chain


def audited(base, *arguments):
    class Audited(base):
        calls = []

        def get_tuple(self, config):
            self.calls.append("get")
            return super().get_tuple(config)

        def put(self, config, checkpoint, metadata, new_versions):
            self.calls.append(dict(checkpoint["channel_values"]))
            return super().put(config, checkpoint, metadata | {"audited": True}, new_versions)

        def put_writes(self, config, writes, task_id):  # Older overrides have no `task_path`.
            self.calls.append(list(writes))
            super().put_writes(config, writes, task_id)

    return Audited(*arguments)


@pytest.fixture(params=[(InMemorySaver,), (SqliteSaver, ":memory:")], ids=["memory", "sqlite"])
def overriding(request):
    with audited(*request.param) as saver:
        yield saver


@pytest.fixture(params=["invoke", "ainvoke"])
def call(request):
    async def call(graph, input):
        output = getattr(graph, request.param)(input, config())
        return await output if request.param == "ainvoke" else output

    return call


async def test_overrides_see_whole_values_and_what_they_change_is_stored(overriding, call):
    graph = chain(lambda _: {"items": [2]}).compile(checkpointer=overriding)
    await call(graph, {"items": [1]})
    assert overriding.calls[0] == "get"
    assert overriding.calls[-2:] == [[("items", [2])], {"items": [1, 2]}]
    assert [each.metadata["audited"] for each in overriding.list(None)] == [True] * 3
    assert overriding.get_thread("t").status == "finished"


async def test_an_overriding_saver_still_refuses_the_loser(overriding, call):
    rival = chain(lambda _: {}).compile(checkpointer=overriding)
    graph = chain(lambda _: {}, lambda _: {}).compile(checkpointer=overriding)
    stream = graph.stream({"items": ["loser"]}, config())
    assert next(stream) == {"node0": None}
    await call(rival, {"items": ["winner"]})
    with pytest.raises(ThreadConflictError):
        list(stream)
    assert values_of(overriding)["items"] == ["loser", "winner"]


class Forwarding(BaseCheckpointSaver):
    """Has only the methods that any saver must."""

    def __init__(self):
        inner = InMemorySaver()
        for name in ("get_tuple", "list", "put", "put_writes"):
            for form in (name, f"a{name}"):
                setattr(self, form, getattr(inner, form))


@pytest.mark.parametrize("new_saver", [Forwarding, lambda: audited(InMemorySaver)])
async def test_a_pause_in_a_subgraph_resumes(new_saver, call):
    acted = []
    graph = approval(new_saver(), acted.append)
    assert (await call(graph, {"number": 7}))["__interrupt__"][0].value == "approve?"
    assert (await call(graph, Command(resume="yes")), acted) == (
        {"items": ["yes"], "number": 7},
        [7],
    )
