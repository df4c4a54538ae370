"""Values of every kind that can be saved, and a comparison that sees every type."""

import ipaddress
import re
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, IntFlag, StrEnum, auto
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
from langchain_core import messages as lc
from langchain_core.documents import Document
from langchain_core.runnables import AddableDict
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, v1

from stepgraph.checkpoint.serde.types import _DeltaSnapshot
from stepgraph.store.base import Item, SearchItem
from stepgraph.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy

T = TypeVar("T")


class Ticket:
    class Stage(StrEnum):
        OPEN = "open"
        SHUT = "shut"


class Level(IntEnum):
    HIGH = 3


class Planet(Enum):
    EARTH = (5.97e24, 6.37e6)


class Access(Flag):
    READ = auto()
    WRITE = auto()


class Mode(IntFlag):
    RUN = 1


class Point(NamedTuple):
    x: Any
    y: Any = 0


Pair = namedtuple("Pair", "left right")


@dataclass
class Box:
    content: Any


@dataclass(frozen=True, slots=True)
class Frozen:
    key: Any


@dataclass
class Counted(Generic[T]):
    count: int
    never_set: int = field(init=False, repr=False, compare=False)

    def __post_init__(self):
        self.count += 1
        self.double = 2 * self.count


@pydantic.dataclasses.dataclass
class Checked:
    amount: int


class Order(BaseModel):
    price: Decimal
    note: Any = None


class Account(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    user_name: str = Field(alias="userName")
    _visits: list = PrivateAttr(default_factory=list)

    @pydantic.field_validator("user_name")
    @classmethod
    def decorate(cls, name):
        return f"<{name}>"

    @cached_property
    def shout(self):
        return (letter for letter in self.user_name)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tags(RootModel[list[str]]):
    pass


class Legacy(v1.BaseModel, extra="allow"):
    size: int = 1
    inner: Any = None
    _seen: int = v1.PrivateAttr(0)


class Note(lc.HumanMessage):
    urgent: bool = False


class Name(str):
    def __str__(self):
        return "hidden"


class Settings(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.__dict__ = self


class Stack(list):
    def __init__(self, items, limit):
        super().__init__(items)
        self.limit = limit


def account():
    made = Account(userName="ada", plan=("pro", 1))
    made._visits.append(date(2025, 1, 1))
    return made


def legacy():
    made = Legacy(inner=Legacy(size=2), colour="red")
    made._seen = 4
    return made


def samples():
    """Return the values in the fixture of format 1, by name."""
    paris, moment = ZoneInfo("Europe/Paris"), datetime(2025, 3, 1, 12, tzinfo=UTC)
    call = {"name": "refund", "args": {"order": 7}, "id": "c1"}
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    item = dict(namespace=("a", "b"), key="k", value={}, created_at=moment, updated_at=moment)  # noqa: C408
    return {
        "scalars": [None, True, 0, -(2**63), 2**64 - 1, -0.0, float("nan"), float("inf"), ""],
        "text": ["a\0b", "żółć 😀"],
        "surrogates": {"\ud83d": ["cut \ud83d", "\ud83d\ude00"]},
        "big ints": {2**64: [-(2**63) - 1, -(7**900)]},
        "binary": [b"\0\xff", bytearray(b"a")],
        "tuples": {"a": [(), (1, (2, [3]))]},
        "sets": [{1}, frozenset({(1, 2)}), set()],
        "keys": [{1: 0, 2.5: 0, None: 0, False: 0}, {(0, 1): 0, b"k": 0, Level.HIGH: 0}],
        "collections": [
            *(deque([1]), deque([1], maxlen=3), OrderedDict(b=1, a=2), Counter("aab")),
            *(defaultdict(list, a=[1]), defaultdict(None), MappingProxyType({"a": 1})),
        ],
        "numbers": [Decimal("1.10"), Decimal("NaN"), Fraction(2, 7), 3 + 4j, range(1, 9, 2)],
        "times": [
            *(moment, datetime(2025, 3, 1, 1, 2, 3, 4), date(2025, 3, 1), timedelta(-1, 2, 3)),
            *(datetime(2025, 10, 26, 2, 30, tzinfo=paris, fold=1), time(1, 2, tzinfo=paris)),
            timezone(timedelta(hours=5), "PKT"),
            pydantic.TypeAdapter(datetime).validate_python("2025-03-01T12:00+02:00"),
        ],
        "paths": [Path("a/b"), PurePosixPath("/a"), PureWindowsPath("C:/a")],
        "addresses": [
            make(text)
            for make in (ipaddress.ip_address, ipaddress.ip_network, ipaddress.ip_interface)
            for text in ("10.0.0.1", "fe80::1")
        ],
        "uuid and patterns": [UUID(int=7), re.compile("a+", re.I), re.compile(b"b")],
        "secrets": [
            *(pydantic.SecretStr("s"), pydantic.SecretBytes(b"s")),
            *(v1.SecretStr("s"), v1.SecretBytes(b"s")),
        ],
        "urls": [
            kind("https://example.com/a")
            for kind in (pydantic.AnyUrl, pydantic.AnyHttpUrl, pydantic.HttpUrl)
        ],
        "arrays": [
            *(np.arange(6).reshape(2, 3), np.arange(6.0).reshape(2, 3).T, np.arange(9)[::2]),
            *(np.zeros((0, 2), ">f4"), np.array(1), np.array(["a", "bc"])),
            np.array([(1, 2.0)], dtype=[("a", "i2"), ("b", "f8")]),
            np.array([{"a": 1}, (1, 2), None], dtype=object),
        ],
        "numpy scalars": [
            *(np.float64(1.5), np.float32(1), np.int8(1), np.longlong(1), np.bool_(True)),
            *(np.str_("a\0"), np.bytes_(b""), np.datetime64("2025-03-01"), np.complex64(1j)),
        ],
        "enums": [Ticket.Stage.OPEN, Level.HIGH, Planet.EARTH],
        "flags": [Access.READ, Access.READ | Access.WRITE, Access(0), Mode(9)],
        "named tuples": [Point(1, (2,)), Pair([1], None)],
        "dataclasses": [Box(Box((1,))), {Frozen(1)}, Counted[int](1), Checked("3")],
        "models": [
            *(Order(price=1, note=Order(price=2)), account(), Tags(["a"]), legacy()),
            *(Page[Order](items=[{"price": 1}]), Page[list[int] | None](items=[[1]])),
            Order.model_construct(note="no price"),
        ],
        "subclasses": [Name("ada"), Settings(a=1), Stack([1], 5), AddableDict(a=1)],
        "messages": [
            lc.HumanMessage("hi", id="1"),
            lc.AIMessage([{"type": "text", "text": "a"}], id="2", tool_calls=[call]),
            lc.AIMessage("a", id="3", usage_metadata=usage, response_metadata={"n": (1,)}),
            lc.ToolMessage("no", id="4", tool_call_id="c1", status="error", artifact=Box(1)),
            lc.ToolMessage("yes", id="5", tool_call_id="c1"),
            lc.SystemMessage("be brief", id="6", name="rules", audience="all"),
            *(lc.RemoveMessage(id="1"), lc.ChatMessage("a", id="7", role="critic")),
            *(lc.FunctionMessage("a", id="8", name="f"), lc.AIMessageChunk("a", id="9")),
            *(Note("a", id="10", urgent=True), Document("a", metadata={"page": 1})),
            lc.AIMessage("a", id="11").text,
        ],
        "engine values": [
            *(Send("a", (1,)), Send("a", 1, timeout=3), Overwrite([1]), _DeltaSnapshot([1])),
            Command(graph=Command.PARENT, update={"a": 1}, resume=0, goto=[Send("a", 1)]),
            *(Interrupt("ok?", "i1", response_schema={"type": "boolean"}), Command()),
            TimeoutPolicy(idle_timeout=timedelta(1), refresh_on="heartbeat"),
        ],
        "store items": [Item(**item), SearchItem(**item, score=0.5)],
    }


def anatomy(value):
    """Return something equal for two values only if all their types and contents are."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, repr(value), value.dtype, value.shape, np.isfortran(np.asarray(value))
    if isinstance(value, Enum):
        return kind, value._name_, repr(value._value_)
    held = {}
    for base in kind.__mro__:
        slots = vars(base).get("__slots__", ())
        held |= {n: getattr(value, n) for n in slots if n[0] != "_" and hasattr(value, n)}
    if getattr(value, "__dict__", value) is not value:
        held |= {n: v for n, v in vars(value).items() if n != "__orig_class__"}
    for name in ("fields_set", "pydantic_fields_set", "pydantic_extra", "pydantic_private"):
        if isinstance(value, BaseModel) == name.startswith("pydantic"):
            held[name] = getattr(value, f"__{name}__", None)
    held["seen"] = getattr(value, "_seen", None)
    if kind.__module__.startswith(("ipaddress", "pydantic.networks", "uuid")):
        held = {}
    held = {name: anatomy(part) for name, part in held.items() if part is not None}
    if isinstance(value, dict | MappingProxyType):
        content = [(anatomy(key), anatomy(item)) for key, item in value.items()]
        return kind, content, getattr(value, "default_factory", None), held
    if isinstance(value, list | tuple | deque):
        return kind, [*map(anatomy, value)], getattr(value, "maxlen", None), held
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(anatomy(item)) for item in value)
    return kind, held, None if held else ascii(value)
