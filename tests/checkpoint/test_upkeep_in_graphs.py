"""Real graphs go on rightly after their threads are pruned, copied or rolled back."""

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.types import Command, interrupt
from tests.checkpoint.driver import config
from tests.checkpoint.format_one import chat, refund, say
from tests.checkpoint.scenarios import chain


@pytest.mark.parametrize("edits", [0, 1, 2])
def test_a_pause_in_a_subgraph_survives_edits_pruning_and_copying(edits):
    saver, ran = InMemorySaver(), []
    inner = chain(lambda _: ran.append("look"), lambda _: {"items": [interrupt("sure?")]})
    graph = chain(lambda _: ran.append("load"), inner.compile()).compile(checkpointer=saver)
    graph.invoke({"number": -1}, config())
    for number in range(edits):
        graph.update_state(config(), {"number": number})
    assert saver.prune(None) > 0
    assert saver.prune(None) == 0
    saver.copy_thread("t", "copy")
    for thread_id in ("t", "copy"):
        assert graph.invoke(Command(resume="yes"), config(thread_id))["items"] == ["yes"]
    assert ran == ["load", "look"]
    saver.prune(["t"])
    assert len(saver.list_headers({"configurable": {"thread_id": "t"}})) == 1


def fail(saver):
    with pytest.raises(AttributeError):
        refund(saver, None).invoke({"messages": []}, config())


@pytest.mark.parametrize(
    ("status", "first_run"),
    [
        ("finished", lambda saver: say(chat(saver), config(), 0)),
        ("paused", lambda saver: refund(saver, []).invoke({"messages": []}, config())),
        ("failed", fail),
    ],
)
def test_deleting_the_last_run_brings_back_the_status_before_it(status, first_run):
    first_run(saver := InMemorySaver())
    before = saver.get_thread("t")
    say(chat(saver), config() | {"metadata": {"run_id": "second"}}, 1)
    saver.delete_for_runs(["second"])
    after = saver.get_thread("t")
    assert (before.status, after.status, after.checkpoint_id) == (
        status,
        status,
        before.checkpoint_id,
    )
