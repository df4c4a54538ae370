"""What a server needs to take over from a run whose process died."""

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.constants import CONFIG_KEY_RECOVERING, CONFIG_KEY_WAKE
from stepgraph.drivers.blocking import BlockingDriver, complete
from stepgraph.errors import StrandedThreadError, ThreadConflictError
from stepgraph.pregel.threads import ThreadView
from stepgraph.types import Command, interrupt, sleep
from tests.graph.kit import THREAD, Counted, asks, chain, fan, saved


def of_run(run_id, recovering=False):
    configurable = {"thread_id": "t", CONFIG_KEY_RECOVERING: recovering}
    return {"configurable": configurable, "metadata": {"run_id": run_id}}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("option", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}])
def test_a_recovered_run_passes_only_the_breakpoint_that_it_was_told_to(run, option, is_nested):
    b = Counted("b")
    builder = chain("a", b=b)
    graph = saved(chain(child=builder.compile(**option))) if is_nested else saved(builder, **option)
    run(graph, {}, of_run("first"))
    run(graph, None, of_run("first", recovering=True))
    assert b.calls == 0
    assert run(graph, None, of_run("second", recovering=True)) == {"log": ["a", "b"]}


def test_a_recovered_wake_passes_no_breakpoint():
    woke, pay = Counted("woke", KeyboardInterrupt()), Counted("pay")
    guarded = chain(pay=pay).compile(interrupt_before=["pay"])
    graph = saved(fan(sleeps=lambda state: sleep(0) or woke(state), guarded=guarded))
    graph.invoke({}, of_run("first"))
    waking = of_run("wake")
    waking["configurable"][CONFIG_KEY_WAKE] = "always"
    with pytest.raises(KeyboardInterrupt):
        graph.invoke(None, waking)
    waking["configurable"][CONFIG_KEY_RECOVERING] = True
    graph.invoke(None, waking)
    assert (woke.calls, pay.calls, graph.get_state(THREAD).next) == (2, 0, ("guarded",))


def test_releasing_a_dead_runs_claim_opens_its_question_again():
    copies = []

    def pay(state):
        answer = interrupt("pay")
        copies.append(list(graph.checkpointer.list(THREAD)))  # what a crash here would leave
        return {"log": [answer]}

    graph = saved(chain(pay=pay))
    graph.invoke({}, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    crashed, [latest, *_] = saved(chain(pay=pay)), copies[0]
    root = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    versions = latest.checkpoint["channel_versions"]
    config = crashed.checkpointer.put(root, latest.checkpoint, latest.metadata, versions)
    for task_id, channel, value in latest.pending_writes:
        crashed.checkpointer.put_writes(config, [(channel, value)], task_id)
    with pytest.raises(ThreadConflictError):
        crashed.invoke(Command(resume="no"), THREAD)
    complete(ThreadView(crashed, BlockingDriver(), THREAD).release_claim())
    assert [thread.status for thread in crashed.checkpointer.list_threads()] == ["paused"]
    assert crashed.invoke(Command(resume="no"), THREAD) == {"log": ["no"]}


def test_a_stranded_thread_is_found_without_running_it():
    saver = InMemorySaver()
    old, new = (chain(**{name: asks("pay")}).compile(saver) for name in ("charge", "bill"))
    old.invoke({}, THREAD)
    complete(ThreadView(old, BlockingDriver(), THREAD).check_can_continue())
    with pytest.raises(StrandedThreadError, match="'charge'"):
        complete(ThreadView(new, BlockingDriver(), THREAD).check_can_continue())
