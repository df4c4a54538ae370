"""Values as LangGraph 1.3.6 stores them. Run this module to have it write the fixture again."""

import ipaddress
import json
import re
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from langchain_core import messages as lc
from langchain_core.documents import Document
from pydantic import BaseModel, Field, SecretStr, v1

from tests.serde.samples import Box, Level, Order, Planet, Point, Tags, Ticket

FIXTURE = Path(__file__).parent / "fixtures/langgraph.json"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Home(BaseModel):
    post_code: str = Field(alias="postCode")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    orders: dict[str, Order | None]
    box: Box
    place: tuple[float, float]


class Old(v1.BaseModel):
    size: int


@dataclass
class Line:
    price: int

    def __post_init__(self):
        self.tax = self.price // 5


def samples(package):
    """Return values that LangGraph's format holds, made of the classes in `package`."""
    types = import_module(f"{package}.types")
    snapshot = import_module(f"{package}.checkpoint.serde.types")._DeltaSnapshot
    moment = datetime(2025, 3, 1, tzinfo=UTC)
    item = import_module(f"{package}.store.base").Item
    call = {"name": "refund", "args": {"order": 7}, "id": "c1"}
    orders = {"a": Order(price=1), "b": None}
    return {
        "null": None,
        "bytes": b"\0",
        "bytearray": bytearray(b"a"),
        "plain": {"a": [1, 2.5, None, b"b"], 2: True, (1, 2): "pair"},
        "collections": [{1}, frozenset({2}), deque([3])],
        "times": [moment, date(2025, 3, 1), time(1, tzinfo=ZoneInfo("Asia/Tokyo")), timedelta(1)],
        "scalars": [UUID(int=7), Decimal("1.10"), re.compile("a"), Path("a/b"), SecretStr("s")],
        "addresses": [ipaddress.ip_address("10.0.0.1"), ipaddress.ip_network("::/64")],
        "arrays": [np.arange(4).reshape(2, 2), np.arange(6.0).reshape(2, 3).T],
        "classes": [Ticket.Stage.OPEN, Level.HIGH, Planet.EARTH, Point(1, 2), Box(Box(1))],
        "models": [
            Home(postCode="N1", pets=[Dog(), Cat()], orders=orders, box=Box(1), place=(1, 2)),
            *(Old(size=1), Tags(["a"])),
        ],
        "messages": [
            *(lc.HumanMessage("a", id="1"), lc.AIMessage("", id="2", tool_calls=[call])),
            *(lc.ToolMessage("a", id="3", tool_call_id="c1"), lc.RemoveMessage(id="1")),
            Document("a", metadata={"page": 1}),
        ],
        "engine values": [
            *(types.Send("a", 1), types.Send("a", 1, timeout=3), types.Overwrite([1])),
            *(types.Command(update={"a": 1}), types.Interrupt("ok?", "i1"), snapshot([1])),
            item(value={}, key="k", namespace=("a",), created_at=moment, updated_at=moment),
        ],
    }


if __name__ == "__main__":
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    values = import_module("tests.serde.langgraph_samples").samples("langgraph")
    blobs = {name: JsonPlusSerializer().dumps_typed(value) for name, value in values.items()}
    text = json.dumps({name: [kind, data.hex()] for name, (kind, data) in blobs.items()}, indent=1)
    FIXTURE.write_text(text + "\n")
