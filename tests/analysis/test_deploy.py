"""Each reason why a thread is stranded, with the resume that shows it is so."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel, ValidationError
from typing_extensions import TypedDict

from stepgraph.analysis import check_threads
from stepgraph.checkpoint.serde.jsonplus import pack, unpack
from stepgraph.errors import StrandedThreadError
from stepgraph.types import Command, Send, interrupt
from tests.analysis.kit import THREAD, build

RESUME = Command(resume="yes")


def ask(state):
    return {"log": [interrupt("?")]}


def only(graph, saver, kind):
    before = list(saver.list(None))
    [problem] = check_threads(graph, saver)
    assert (problem.thread_id, problem.kind) == ("t", kind)
    assert list(saver.list(None)) == before
    return problem


def test_a_node_that_is_gone(database):
    old = build("> ask pay", ask=ask).compile(database)
    old.invoke({}, THREAD)
    finished = {"configurable": {"thread_id": "finished"}}
    old.invoke({}, finished)
    old.invoke(RESUME, finished)
    assert check_threads(old, database) == []
    new = build("> review pay", review=ask).compile(database)
    assert "node 'ask'" in only(new, database, "node-gone").message
    assert check_threads(new, database, metadata={"graph_id": "other"}) == []
    with pytest.raises(StrandedThreadError, match="node 'ask'"):
        new.invoke(RESUME, THREAD)


def test_failed_threads_and_sends_count(saver):
    def graph(name):
        builder = build("> a", **{name: lambda item: 1 / 0})
        return builder.add_conditional_edges("a", lambda s: [Send(name, 1), Send(name, 2)])

    with pytest.raises(ZeroDivisionError):
        graph("work").compile(saver).invoke({}, THREAD)
    only(graph("toil").compile(), saver, "node-gone")


def test_a_node_that_is_gone_from_a_subgraph(saver):
    def graph(name):
        inner = build(f"> {name}", **{name: ask}).compile()
        return build("> team", team=build("> crew", crew=inner).compile()).compile(saver)

    graph("ask").invoke({}, THREAD)
    assert check_threads(graph("ask"), saver) == []
    assert only(graph("review"), saver, "node-gone").subgraph == "team:crew"


def test_a_join_that_has_changed(saver):
    def graph(*sources):
        builder = build("> a", "> b ask", "merge", "ask c", ask=ask)
        return builder.add_edge(list(sources), "merge").compile(saver)

    graph("a", "ask").invoke({}, THREAD)
    only(graph("a", "c"), saver, "join-changed")
    with pytest.raises(StrandedThreadError, match="join to 'merge'"):
        graph("a", "c").invoke(RESUME, THREAD)


class Old(TypedDict):
    amount: str


class Strict(BaseModel):
    amount: str
    currency: str


class Numeric(TypedDict):
    amount: float


class Wider(TypedDict):
    amount: str
    currency: str


def pay_in_currency(state):
    return {"amount": f"{state['amount']} {state['currency']}"}


@pytest.mark.parametrize(
    ("schema", "pay", "error", "message"),
    [
        (
            Strict,
            lambda s: None,
            ValidationError,
            "cannot take its state: currency: Field required",
        ),
        (Numeric, lambda s: {"amount": s["amount"] + 1}, TypeError, "a str, and is now a float"),
        (Wider, pay_in_currency, KeyError, "'pay' reads the key 'currency'"),
    ],
)
def test_state_that_no_longer_fits(saver, schema, pay, error, message):
    def graph(schema, pay):
        builder = build("> wait pay", schema=schema, wait=lambda state: {}, pay=pay)
        return builder.compile(saver, interrupt_before=["wait"])

    graph(Old, lambda state: None).invoke({"amount": "9"}, THREAD)
    assert message in only(graph(schema, pay), saver, "state-misfit").message
    with pytest.raises(error):
        graph(schema, pay).invoke(None, THREAD)


def guarded(state):
    return {"amount": state["currency"] if "currency" in state else "9 EUR"}  # noqa: SIM401


def defaulted(state):
    state.setdefault("currency", "EUR")
    return {"amount": f"9 {state['currency']}"}


def caught(state):
    try:
        return {"amount": state["currency"]}
    except KeyError:
        return {"amount": "9 EUR"}


@pytest.mark.parametrize(
    ("first", "pay"),
    [(None, guarded), (None, defaulted), (None, caught), ("EUR", pay_in_currency)],
)
def test_a_new_key_that_is_handled_strands_nothing(saver, first, pay):
    wait = (lambda state: {"currency": first}) if first else (lambda state: {})
    builder = build("> wait pay", schema=Wider, wait=wait, pay=pay)
    graph = builder.compile(saver, interrupt_before=["wait"])
    graph.invoke({"amount": "9"}, THREAD)
    assert check_threads(graph, saver) == []
    assert graph.invoke(None, THREAD)["amount"] == "9 EUR"


@dataclass
class Claim:
    cents: int


class Claims(TypedDict):
    claims: list


@pytest.mark.filterwarnings("ignore:A stored .* came back")
def test_a_class_that_has_moved(saver):
    def graph(**options):
        pay = lambda state: {"claims": [state["claims"][0].cents]}  # noqa: E731
        builder = build("> pay", schema=Claims, pay=pay)
        return builder.compile(saver, interrupt_before=["pay"], **options)

    # As a process that has no such class any longer saves it.
    moved = pack(Claim(5)).replace(b"test_deploy", b"test_former")
    graph().invoke({"claims": [unpack(moved)]}, THREAD)
    assert "test_former.Claim" in only(graph(), saver, "class-moved").message
    mended = graph(version=2, migrations={2: lambda s: {"claims": [Claim(**s["claims"][0])]}})
    assert check_threads(mended, saver) == []
    with pytest.raises(AttributeError):
        graph().invoke(None, THREAD)
    assert mended.invoke(None, THREAD) == {"claims": [5]}
