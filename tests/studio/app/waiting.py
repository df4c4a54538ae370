"""Graphs that wait for time and events, and one that pays at most once."""

from datetime import date, timedelta
from pathlib import Path
from typing import Any, TypedDict

from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt, sleep, wait_for_event


class Order(TypedDict, total=False):
    seconds: float
    answer: str
    payment: Any


def approve(order: Order):
    question = {"question": "Refund 40?", "options": ["yes"]}
    return {"answer": interrupt(question, timeout=order["seconds"], default="no")}


def rest(order: Order):
    sleep(timedelta(days=3))


def collect(order: Order):
    return {"payment": wait_for_event("paid")}


waiting = StateGraph(Order).add_sequence([approve, rest, collect]).add_edge(START, "approve")


class Bill(TypedDict, total=False):
    ledger: str
    paid_on: date
    seen: str


def pay(bill: Bill):
    with Path(bill["ledger"]).open("a") as ledger:
        ledger.write("paid\n")
    raise ConnectionError("the bank hung up")


def report(bill: Bill):
    return {"seen": repr(bill["paid_on"])}


bank = StateGraph(Bill).add_node(pay, at_most_once=True).add_node(report)
bank.add_edge(START, "pay").add_edge("pay", "report")
paying = StateGraph(Bill).add_node("bank", bank.compile()).add_edge(START, "bank")
