"""A support agent that reads and changes a real orders database. A refund needs approval.

    stepgraph run examples/support_agent.py:graph --message "Please refund order 1001"

Set STEPGRAPH_MODEL to a LangChain chat model, as PROVIDER:MODEL, having installed `langchain` and
the provider's package. Without it, a few keyword rules stand in for the model.
"""

import os

import orders
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from rule_model import RuleBasedModel

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, tools_condition
from stepgraph.types import interrupt

INSTRUCTIONS = SystemMessage(
    "You answer a kitchenware shop's customers. Use the tools, state only what they return, and "
    "be brief. Call refund_order when asked for a refund: it gets a manager's approval itself."
)


@tool
def look_up_order(order_id: int) -> str:
    """Give an order's item, price and status."""
    if (order := orders.find(order_id)) is None:
        return f"There is no order {order_id}."
    return f"Order {order_id} ({order['item']}, {orders.price(order)}) is {order['status']}."


@tool
def cancel_order(order_id: int) -> str:
    """Cancel an order that is still being packed."""
    if orders.cancel(order_id):
        return f"Order {order_id} is cancelled."
    return f"Only an order that is being packed can be cancelled. {look_up_order.func(order_id)}"


@tool
def refund_order(order_id: int, reason: str) -> str:
    """Refund an order in full, if a manager approves."""
    order = orders.find(order_id)
    if order is None or order["status"] in ("refunded", "cancelled"):
        return f"There is nothing to refund. {look_up_order.func(order_id)}"
    decision = interrupt(
        {
            "question": f"Refund {orders.price(order)} for order {order_id} ({order['item']})?",
            "reason": reason,
            "options": ["approve", "decline"],
        }
    )
    # The tool starts again from its top when it is answered, so it changes nothing before here.
    if decision != "approve":
        return f"The refund for order {order_id} was declined."
    orders.refund(order_id, reason)
    return f"{orders.price(order)} for order {order_id} has been refunded."


def choose_model():
    """Return the chat model that STEPGRAPH_MODEL names, or else the rule-based stand-in."""
    if name := os.environ.get("STEPGRAPH_MODEL"):
        from langchain.chat_models import init_chat_model

        return init_chat_model(name)
    return RuleBasedModel()


tools = [look_up_order, cancel_order, refund_order]
model = choose_model().bind_tools(tools)


def agent(state: MessagesState):
    """Let the model answer, or call tools."""
    return {"messages": [model.invoke([INSTRUCTIONS, *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node(agent)
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "agent")
builder.add_conditional_edges("agent", tools_condition)
builder.add_edge("tools", "agent")
graph = builder.compile(name="support")
