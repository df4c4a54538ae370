"""LangChain's `create_agent` with a tool that waits, and one that must not run twice."""

import json
from contextlib import suppress

from langchain.agents import create_agent
from langchain_core.tools import tool

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.prebuilt import at_most_once
from stepgraph.types import Command, wait_for_event
from tests.prebuilt.kit import Scripted, call

charges = []


@at_most_once
@tool
def charge(amount: int) -> str:
    """Charge the card."""
    charges.append(amount)
    raise ConnectionError


@tool
def await_delivery() -> str:
    """Wait for the parcel."""
    return wait_for_event("delivered")


model = Scripted(lines=[[call("charge", amount=40), call("await_delivery")], "done"])
thread = {"configurable": {"thread_id": "t"}}
agent = create_agent(model, [charge, await_delivery], checkpointer=InMemorySaver())

with suppress(ConnectionError):
    agent.invoke({"messages": ["Buy it."]}, thread)
kinds = [each.kind for each in agent.invoke(None, thread)["__interrupt__"]]
agent.invoke(Command(resume={"result": "charged"}), thread)
agent.send_event(thread, "delivered", "at the door")
agent.resume_due()
said = [each.text for each in agent.get_state(thread).values["messages"][2:]]
print(json.dumps({"kinds": kinds, "charges": charges, "said": said}))
