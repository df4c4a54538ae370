"""A thread whose pending work a deploy removed is refused by name, and stays as it was."""

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import StrandedThreadError
from stepgraph.func import entrypoint
from stepgraph.graph import Migration
from stepgraph.types import Command, Send, interrupt
from tests.graph.kit import THREAD, asks, chain, fan


def node(name):
    return chain(**{name: asks("pay")})


def sent(name):
    builder = fan().add_node(name, asks("pay"))
    return builder.set_conditional_entry_point(lambda state: [Send(name, {})])


def in_subgraph(name):
    return chain(child=node(name).compile())


def after_join(name):
    return fan(name, "b").add_node("ask", asks("pay")).add_edge([name, "b"], "ask")


@pytest.mark.parametrize("input", [None, Command(resume="yes")])
@pytest.mark.parametrize("build", [node, sent, in_subgraph, after_join])
def test_continuing_fails_by_name_and_changes_nothing(run, build, input):
    saver = InMemorySaver()
    old = build("charge").compile(saver)
    run(old, {})
    before = list(saver.list(THREAD)), saver.list_threads()
    with pytest.raises(StrandedThreadError, match=r"charge.*migration"):
        run(build("bill").compile(saver), input)
    assert (list(saver.list(THREAD)), saver.list_threads()) == before
    assert "pay=yes" in run(old, Command(resume="yes"))["log"]


def test_a_renamed_entrypoint_does_not_take_the_answer():
    saver = InMemorySaver()

    @entrypoint(saver)
    def old(input):
        return interrupt("pay?")

    @entrypoint(saver)
    def new(input):
        return "done"

    old.invoke(1, THREAD)
    with pytest.raises(StrandedThreadError, match=r"'pay\?'"):
        new.invoke(Command(resume="yes"), THREAD)


def test_a_migration_or_a_new_turn_lets_the_thread_go_on(run):
    saver, other = InMemorySaver(), {"configurable": {"thread_id": "other"}}
    for thread in (THREAD, other):
        run(node("charge").compile(saver), {}, thread)
    renamed = {2: Migration(renamed_nodes={"charge": "bill"})}
    migrated = node("bill").compile(saver, version=2, migrations=renamed)
    assert run(migrated, Command(resume="yes")) == {"log": ["pay=yes"]}
    assert run(chain("bill").compile(saver), {}, other) == {"log": ["bill"]}
