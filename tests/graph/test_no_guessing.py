"""Results do not depend on what things are called, or on how their code looks."""

import copy
import shutil
import threading
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from typing_extensions import TypedDict

from stepgraph.channels import DeltaChannel
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.config import get_config
from stepgraph.graph import END, add_messages
from stepgraph.types import Command, RetryPolicy, interrupt
from tests.graph.kit import THREAD, chain, fan, saved


@pytest.mark.parametrize("path", [["1"], ["1", "x"], ["x", "2"]])
def test_a_subgraph_remembers_in_a_node_named_by_a_digit(run, path):
    graph = chain(count=lambda state: {"value": state.get("value", 0) + 1}).compile(True)
    for name in reversed(path[1:]):
        graph = chain(**{name: graph}).compile()
    counts, inner = [], graph
    graph = saved(chain(**{path[0]: lambda state: counts.append(inner.invoke({})["value"])}))
    for _ in range(3):
        run(graph, {})
    assert counts == [1, 2, 3]


def test_a_delta_channel_converts_message_dicts_alone_whatever_its_reducer_is_called(run):
    def append_error_messages(old, writes):
        return [*old, *(item for write in writes for item in write)]

    class State(TypedDict):
        items: Annotated[list, DeltaChannel(append_error_messages)]

    others = ["disk full", ("user", "hi"), {"content": "c"}, {"type": "note", "content": "c"}]
    written = [{"role": "user", "content": "hi"}, *others]
    message, *rest = run(saved(chain(schema=State, a=lambda s: {"items": written})), {})["items"]
    assert (type(message), bool(message.id), rest) == (HumanMessage, True, others)


def test_a_reducer_that_works_in_place_applies_a_retried_write_once(run):
    def merge(old, new):
        old.setdefault("all", []).extend(new.values())
        return old

    class State(TypedDict):
        notes: Annotated[dict, merge]

    failures = [ConnectionError()]

    def route(state):
        if failures:
            raise failures.pop()
        return END

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = fan(schema=State).add_node("a", lambda s: {"notes": {"k": 2}}, retry_policy=policy)
    graph = builder.set_entry_point("a").add_conditional_edges("a", route).compile()
    assert run(graph, {"notes": {"k": 1}}) == {"notes": {"all": [1, 2]}}


def test_many_writes_to_an_unset_key_go_through_its_reducer(run):
    class State(TypedDict):
        messages: Annotated[list | None, add_messages]

    nodes = dict.fromkeys("abc", lambda state: {"messages": [AIMessage("hi", id="same")]})
    assert len(run(fan(schema=State, **nodes).compile(), {})["messages"]) == 1


async def test_a_sync_router_never_runs_on_the_event_loop():
    class Probe:
        def route(self):
            self.thread = threading.current_thread()
            return END

    graph = chain("a").add_conditional_edges("a", lambda state: state["value"].route()).compile()
    result = await graph.ainvoke({"value": Probe()})
    assert result["value"].thread is not threading.current_thread()


def test_a_run_on_a_copy_of_a_database_is_no_conflict(tmp_path):
    first, second = str(tmp_path / "first.db"), str(tmp_path / "second.db")

    def node(state):
        if (answer := interrupt("?")) != "outer":
            return {"value": answer}
        results = []
        with SqliteSaver.from_conn_string(second) as saver:
            call = builder.compile(saver).invoke
            other = threading.Thread(target=lambda: results.append(call(Command(resume=1), THREAD)))
            other.start()
            other.join()
        return results[0]

    builder = chain(node=node)
    with SqliteSaver.from_conn_string(first) as saver:
        builder.compile(saver).invoke({}, THREAD)
    shutil.copy(first, second)
    with SqliteSaver.from_conn_string(first) as saver:
        assert builder.compile(saver).invoke(Command(resume="outer"), THREAD)["value"] == 1


@pytest.mark.parametrize(
    "read",
    [dict, copy.copy, lambda c: c.copy(), lambda c: {**c}, lambda c: {} | c, lambda c: c | {}],
)
def test_the_ambient_config_works_as_a_dict(run, read):
    def node(state):
        ambient = var_child_runnable_config.get()
        seen = read(ambient)
        assert isinstance(ambient, dict)
        assert type(seen) is type(get_config()) is dict
        assert seen == ambient == get_config()
        ambient["tags"] = ["added"]
        return {"value": (seen["metadata"]["langgraph_node"], ensure_config()["tags"])}

    assert run(chain(node=node).compile(), {})["value"] == ("node", ["added"])
