"""A graph whose input and context have many types. It reports what its node was given."""

from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Any, NotRequired, TypedDict

from pydantic import BaseModel, Field

from stepgraph.graph import START, StateGraph
from stepgraph.runtime import Runtime


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Cup:
    size: Size
    litres: float = 0.2


class Buyer(BaseModel):
    name: str = Field(min_length=1)
    since: date | None = None


class Order(TypedDict):
    buyer: Buyer
    cups: NotRequired[list[Cup]]
    price: NotRequired[float]
    note: NotRequired[str | None]
    extra: NotRequired[Any]


class State(Order, total=False):
    seen: dict[str, str]


@dataclass
class Shop:
    default_size: Size = Size.SMALL


def report(state: State, runtime: Runtime[Shop]):
    given = {key: value for key, value in state.items() if key != "seen"}
    return {
        "seen": {key: repr(value) for key, value in (given | {"shop": runtime.context}).items()}
    }


graph = StateGraph(State, Shop, input_schema=Order).add_node(report).add_edge(START, "report")
