"""An expense claim: checked against a policy, reviewed in a subgraph, and entered in a ledger.

    stepgraph run examples/expenses.py:graph \\
        --input '{"claim_id": "C-7", "category": "meals", "amount": 140}'

The first question offers `options`, and goes to the director if no manager answers in two days.
The second has a response schema.
"""

import os
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Literal, TypedDict

from pydantic import BaseModel, Field

from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, interrupt

LIMITS = {"meals": 60, "travel": 400, "equipment": 250}
MANAGERS_DEADLINE = timedelta(days=2)


class Claim(TypedDict):
    """The graph's input."""

    claim_id: str
    category: Literal["meals", "travel", "equipment"]
    amount: float


class Case(Claim):
    """The state of the graph and of its subgraph."""

    approved: float
    note: str


class Adjustment(BaseModel):
    """What to pay in place of the amount claimed."""

    amount: float = Field(gt=0, description="At most the amount claimed is paid.")
    note: str = Field(min_length=1, description="The reason, for the claimant.")


def check_policy(case: Case) -> Command[Literal["review", "record"]]:
    """Approve a claim within its limit, and send any other for review."""
    limit = LIMITS.get(case["category"], 0)
    if 0 < case["amount"] <= limit:
        return Command(goto="record", update={"approved": case["amount"], "note": "within policy"})
    return Command(goto="review", update={"approved": 0, "note": f"the limit is {limit}"})


def decide(case: Case) -> Command[Literal["adjust", "__end__"]]:
    """Ask a manager and, after the deadline, the director."""
    facts = f"Claim {case['claim_id']} is for {case['amount']}, and {case['note']}."
    options = [
        {"id": "approve", "label": "Approve", "description": "Pay it in full."},
        {"id": "adjust", "label": "Adjust", "description": "Pay part of it."},
        {"id": "reject", "label": "Reject", "description": "Pay nothing."},
    ]
    question = {"question": facts, "options": options}
    decision = interrupt(question, timeout=MANAGERS_DEADLINE, default="escalate")
    if decision == "escalate":
        decision = interrupt(question | {"question": f"For the director: {facts}"})
    if decision == "adjust":
        return Command(goto="adjust")
    if decision == "approve":
        return Command(goto=END, update={"approved": case["amount"], "note": "approved"})
    return Command(goto=END, update={"note": "rejected"})


def adjust(case: Case):
    """Ask how much to pay. An answer that does not fit `Adjustment` leaves the question open."""
    answer = interrupt(f"How much of {case['amount']} should be paid?", response_schema=Adjustment)
    return {"approved": min(answer.amount, case["amount"]), "note": answer.note}


def record(case: Case):
    """Enter the outcome in the file that LEDGER_DB names. Doing so twice changes nothing."""
    path = Path(os.environ.get("LEDGER_DB", ".stepgraph/ledger.db"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS ledger (claim_id PRIMARY KEY, approved, note)")
        db.execute("INSERT OR REPLACE INTO ledger VALUES (:claim_id, :approved, :note)", case)


review = StateGraph(Case).add_node(decide).add_node(adjust).add_edge(START, "decide")

builder = StateGraph(Case, input_schema=Claim)
builder.add_node(check_policy)
builder.add_node("review", review.compile())
builder.add_node(record)
builder.add_edge(START, "check_policy")
builder.add_edge("review", "record")
graph = builder.compile(name="expenses")
