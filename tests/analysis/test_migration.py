import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver as LangGraphSaver
from typing_extensions import TypedDict

from stepgraph.analysis import blame, check_threads
from stepgraph.errors import MigrationError
from stepgraph.func import task
from stepgraph.graph import START, MessagesState, Migration, StateGraph
from stepgraph.prebuilt import ToolNode
from stepgraph.types import Command, Send, interrupt
from tests.analysis.kit import THREAD, build, note

pytestmark = pytest.mark.filterwarnings("error")


class One(TypedDict):
    amount: str
    log: Annotated[list, operator.add]


class Two(TypedDict):
    amount: float
    log: Annotated[list, operator.add]


class Three(TypedDict):
    cents: int
    log: Annotated[list, operator.add]


def to_cents(state):
    state["cents"] = round(state.pop("amount") * 100)
    return state


MIGRATIONS = {
    2: Migration(lambda s: {**s, "amount": float(s["amount"])}, {"approve": "review"}),
    3: Migration(to_cents, renamed_nodes={"review": "sign"}),
}


def ask_twice(state):
    return {"log": [interrupt("first?"), interrupt("second?")]}


def expenses(version, saver):
    asker, schema = [("approve", One), ("review", Two), ("sign", Three)][version - 1]
    migrations = {number: each for number, each in MIGRATIONS.items() if number <= version}
    builder = build(f"> draft {asker} pay", schema=schema, **{asker: ask_twice})
    return builder.compile(saver, version=version, migrations=migrations)


def renamed(builder, saver, state=None, **names):
    return builder.compile(saver, version=2, migrations={2: Migration(state, names)})


def answer(graph, paused, value="yes"):
    return graph.invoke(Command(resume={q.id: value for q in paused["__interrupt__"]}), THREAD)


def test_a_thread_paused_under_version_1_resumes_under_version_3(database):
    old, new = expenses(1, database), expenses(3, database)
    paused = old.invoke({"amount": "12.5"}, THREAD)
    history, stored = list(old.get_state_history(THREAD)), list(database.list(THREAD))

    assert check_threads(new, database) == []
    waiting = new.get_state(THREAD)
    assert (waiting.values, waiting.next) == ({"cents": 1250, "log": ["draft"]}, ("sign",))
    assert list(waiting.interrupts) == paused["__interrupt__"]
    assert list(database.list(THREAD)) == stored

    done = answer(new, answer(new, paused, "a"), "b")
    assert done == {"cents": 1250, "log": ["draft", "a", "b", "pay"]}
    assert list(database.list(THREAD))[-len(stored) :] == stored
    assert list(new.get_state_history(THREAD))[-len(history) : -1] == history[:-1]
    assert blame(database, "t")["cents"].author.label == "migration"


@pytest.mark.anyio
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("is_foreign", [False, True])
async def test_a_thread_may_pause_under_every_version(saver, durability, is_foreign):
    class Overriding(type(saver)):
        def put(self, *arguments):
            return super().put(*arguments)

    saver = Overriding() if is_foreign else saver
    result, given = None, {"amount": "1"}
    for version in (1, 2, 3):
        result = await expenses(version, saver).ainvoke(given, THREAD, durability=durability)
        given = Command(resume={q.id: version for q in result.get("__interrupt__", [])})
    assert result == {"cents": 100, "log": ["draft", 1, 2, "pay"]}


def test_a_saver_written_for_langgraph():
    saver = LangGraphSaver()
    build("> draft approve", schema=One).compile(saver, interrupt_before=["approve"]).invoke(
        {"amount": "2"}, THREAD
    )
    new = build("> draft sign", schema=Three).compile(saver, version=3, migrations=MIGRATIONS)
    assert new.invoke(None, THREAD) == {"cents": 200, "log": ["draft", "sign"]}
    assert new.get_state(THREAD).next == ()
    assert set(saver.get_tuple(THREAD).checkpoint["channel_values"]) & {"amount"} == set()


def test_each_migration_is_stored_once_and_a_new_thread_needs_none(saver):
    double = {2: lambda state: {**state, "total": state["total"] * 2}}
    build("> a").compile(saver).invoke({"total": 1}, THREAD)
    new = build("> a").compile(saver, version=2, migrations=double)
    assert [new.invoke({}, THREAD)["total"] for _ in range(2)] == [2, 2]
    other = {"configurable": {"thread_id": "new"}}
    new.invoke({"total": 1}, other)
    assert new.invoke({}, other)["total"] == 1


def test_an_edit_and_a_trip_into_the_past_upgrade_too(saver):
    old, new = expenses(1, saver), expenses(3, saver)
    old.invoke({"amount": "1"}, THREAD)
    before_draft = list(old.get_state_history(THREAD))[1].config
    new.update_state(THREAD, {"log": ["edit"]})
    assert new.get_state(THREAD).values == {"cents": 100, "log": ["draft", "edit"]}
    assert new.get_state(THREAD).next == ("sign",)
    again = new.invoke(None, before_draft)
    assert (again["cents"], again["log"]) == (100, ["draft"])


def test_finished_siblings_sends_and_joins_survive_a_renaming(saver):
    calls = []

    def work(item):
        calls.append(item)
        return {"log": [interrupt(item) if item == "b" else item]}

    def graph(early, worker, merge):
        builder = build(f"> {early}", "> fan", merge, **{worker: work})
        builder.add_conditional_edges("fan", lambda s: [Send(worker, "a"), Send(worker, "b")])
        return builder.add_edge([early, worker], merge)

    paused = graph("early", "work", "merge").compile(saver).invoke({}, THREAD)
    new = renamed(graph("a1", "toil", "sum"), saver, early="a1", work="toil", merge="sum")
    assert check_threads(new, saver) == []
    assert answer(new, paused)["log"] == ["early", "fan", "a", "yes", "sum"]
    assert sorted(calls) == ["a", "b", "b"]


def test_two_nodes_may_swap_names(saver):
    ask = lambda state: {"log": [interrupt("?")]}  # noqa: E731
    paused = build("> a b", a=ask).compile(saver).invoke({}, THREAD)
    new = renamed(build("> b a", b=ask), saver, a="b", b="a")
    assert answer(new, paused)["log"] == ["yes", "a"]


def test_a_question_keeps_its_id_when_its_node_gains_a_join(saver):
    ask = lambda state: {"log": [interrupt("?")]}  # noqa: E731
    paused = build("> ask", ask=ask).compile(saver).invoke({}, THREAD)
    builder = build("> ask", "x", "y", ask=ask).add_edge(["x", "y"], "ask")
    assert [each.kind for each in check_threads(builder.compile(saver), saver)] == ["join-changed"]
    assert answer(builder.compile(saver, version=2), paused)["log"] == ["yes"]


@pytest.mark.parametrize("remembers", [None, True])
def test_a_renamed_subgraph_goes_on_where_it_was(saver, remembers):
    calls = []
    child = build(
        "> work ask",
        work=lambda state: calls.append(1) or {"total": state.get("total", 0) + 1},
        ask=lambda state: {"log": [f"{interrupt('?')} {state['total']}"]},
    ).compile(remembers)

    def call(state):
        return {"pick": child.invoke({"log": []})["log"][-1]}

    paused = build("> team", team=call).compile(saver).invoke({}, THREAD)
    new = renamed(build("> crew", crew=call), saver, team="crew")
    [waiting] = new.get_state(THREAD).tasks
    assert new.get_state(waiting.state).next == ("ask",)
    assert (answer(new, paused)["pick"], calls) == ("yes 1", [1])
    assert answer(new, new.invoke({}, THREAD))["pick"] == ("yes 2" if remembers else "yes 1")


def test_a_subgraph_has_its_own_version(saver):
    def parent(version):
        return build("> team", team=expenses(version, None), schema=One).compile(saver)

    assert answer(parent(3), answer(parent(3), parent(1).invoke({"amount": "1"}, THREAD)))[
        "log"
    ] == ["draft", "yes", "yes", "pay"]


def test_finished_calls_inside_a_renamed_node_are_not_repeated(saver):
    calls = []

    @task
    def charge():
        calls.append("charge")
        return "charged"

    def send():
        """Send it."""
        calls.append("send")
        return "sent"

    def confirm():
        """Ask."""
        return interrupt("sure?")

    def graph(caller, tools):
        builder = StateGraph(MessagesState).add_node(tools, ToolNode([send, confirm]))
        builder.add_node(caller, lambda s: {"messages": [charge().result(), interrupt("ok?")]})
        return builder.add_edge(START, caller).add_edge(START, tools)

    asked = [{"name": name, "args": {}, "id": name} for name in ("send", "confirm")]
    old = graph("a", "b").compile(saver)
    paused = old.invoke({"messages": [AIMessage("", tool_calls=asked)]}, THREAD)
    done = answer(renamed(graph("c", "d"), saver, a="c", b="d"), paused)
    assert [m.content for m in done["messages"]] == ["", "charged", "yes", "sent", "yes"]
    assert sorted(calls) == ["charge", "send"]


class Notes(TypedDict):
    notes: Annotated[list, operator.add]
    log: Annotated[list, operator.add]
    total: int


class Remarks(TypedDict):
    remarks: Annotated[list, operator.add]
    log: Annotated[list, operator.add]
    total: int


def test_what_a_finished_sibling_wrote_is_migrated_too(saver):
    def ask(state):
        return {"log": [f"{interrupt('?')}, seeing {state['log']}"], "remarks": ["late"]}

    def migrate(state):
        return {"remarks": state["notes"], "total": -state["total"], "log": state["log"]}

    done = lambda state: {"notes": ["new"], "total": 5, "log": ["done"]}  # noqa: E731
    old = build("> ask", "> done", schema=Notes, ask=ask, done=done).compile(saver)
    paused = old.invoke({"notes": ["old"], "total": 1, "log": ["given"]}, THREAD)
    builder = build("> ask", "> done", schema=Remarks, ask=ask, done=lambda state: 1 / 0)
    with pytest.raises(MigrationError, match=r"old_reducers=\{'notes': reducer\}"):
        answer(renamed(builder, saver, migrate), paused)
    migration = Migration(migrate, old_reducers={"notes": operator.add})
    assert answer(builder.compile(saver, version=2, migrations={2: migration}), paused) == {
        "remarks": ["old", "new", "late"],
        "total": -5,
        "log": ["given", "yes, seeing ['given']", "done"],
    }


def test_a_callers_update_is_migrated_and_applied_once(saver):
    old, new = expenses(1, saver), expenses(3, saver)
    old.invoke({"amount": "1"}, THREAD)
    paused = old.invoke(Command(resume="a", update={"amount": "7", "log": ["told"]}), THREAD)
    migrations = {2: Migration(MIGRATIONS[2].state, {"approve": "review"}, {"amount": None})}
    new = new.builder.compile(saver, version=3, migrations=MIGRATIONS | migrations)
    assert answer(new, paused, "b") == {"cents": 700, "log": ["draft", "told", "a", "b", "pay"]}


@pytest.mark.parametrize(
    ("migrate", "message"),
    [
        (lambda state: state["missing"], "version 2 of thread 't' failed: KeyError"),
        (lambda state: None, "returned None, not the new state"),
        (lambda state: {"totle": 1}, "'totle', which is not in the state. Did you mean 'total'"),
    ],
)
def test_a_faulty_migration_changes_nothing(saver, migrate, message):
    build("> a b").compile(saver, interrupt_before=["b"]).invoke({}, THREAD)
    stored, new = list(saver.list(THREAD)), renamed(build("> a b"), saver, migrate)
    with pytest.raises(MigrationError, match=message):
        new.invoke(None, THREAD)
    assert [each.kind for each in check_threads(new, saver)] == ["migration-fails"]
    assert (list(saver.list(THREAD)), saver.get_thread("t").status) == (stored, "paused")


def test_older_code_refuses_a_newer_thread_but_shows_its_history(saver):
    expenses(3, saver).invoke({"cents": 1}, THREAD)
    with pytest.raises(
        MigrationError, match="saved by version 3 of its graph, and this is version 1"
    ):
        expenses(1, saver).invoke(Command(resume="yes"), THREAD)
    latest = next(expenses(1, saver).get_state_history(THREAD))
    assert (latest.values, latest.next) == ({"cents": 1, "log": ["draft"]}, ("sign",))


def test_a_forgotten_renaming_is_refused(saver):
    build("> a b").compile(saver, interrupt_before=["b"]).invoke({}, THREAD)
    with pytest.raises(MigrationError, match="waiting at node 'b'"):
        build("> a c").compile(saver, version=2).invoke(None, THREAD)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": "2"}, "whole number"),
        ({"version": 0}, "whole number"),
        ({"migrations": {2: note}}, "at most the graph's version, which is 1"),
        ({"version": 2, "migrations": {1: note}}, "the version that it upgrades to"),
        ({"version": 2, "migrations": {2: {"a": "b"}}}, "a function or a Migration"),
        ({"version": 2, "migrations": {2: Migration(None, {"x": "darft"})}}, "mean 'draft'"),
        ({"version": 2, "migrations": {2: Migration(None, {"x": "a", "y": "a"})}}, "same name"),
    ],
)
def test_migrations_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        build("> draft").compile(**options)
