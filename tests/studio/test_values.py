"""Values keep their meaning between the page's forms and Python."""

import dataclasses
import json
import math
from collections import OrderedDict, deque
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from playwright.sync_api import expect
from pydantic import BaseModel, field_validator

from stepgraph._json import dumps
from stepgraph.checkpoint import open_saver
from stepgraph.graph import START, StateGraph
from stepgraph.server.studio.forms.changes import Change, apply
from stepgraph.server.studio.forms.reading import Misfit, read
from stepgraph.server.studio.forms.schemas import check, schema_of
from stepgraph.server.studio.forms.showing import entered, shown
from tests.studio.app.orders import Buyer, Cup, Size


class Point(NamedTuple):
    x: float
    y: int


class Visit(TypedDict):
    buyer: Buyer
    at: datetime


class Box(BaseModel):
    inside: Any


@dataclasses.dataclass(frozen=True)
class Crate:
    inside: Any


SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
KEYS = st.text(max_size=3) | st.integers() | st.dates() | st.sampled_from(["1", 1, "__proto__"])
SCALARS = st.one_of(
    KEYS,
    st.none(),
    st.booleans(),
    st.floats(),
    st.sampled_from([20.0, -0.0, 1e22, 2**70, math.nan, {"$float": "NaN"}]),
    st.binary(max_size=4),
    st.datetimes(),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
)


def containers(parts):
    lists, dicts = st.lists(parts, max_size=3), st.dictionaries(KEYS, parts, max_size=3)
    sets = st.frozensets(KEYS, max_size=3)
    return lists | lists.map(tuple) | lists.map(deque) | dicts | dicts.map(OrderedDict) | sets


STANDARD = st.recursive(SCALARS, containers, max_leaves=8)
VALUES = st.recursive(
    SCALARS | st.sampled_from(Size) | st.builds(Point) | st.builds(AIMessage, st.text(max_size=3)),
    lambda parts: containers(parts) | st.builds(Box, inside=parts) | st.builds(Crate, parts),
    max_leaves=8,
)


def typed(value):
    """A value with the type of each of its parts, in a form that compares NaN as equal."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, dict):
        return type(value), [(typed(key), typed(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), [typed(item) for item in value]
    if isinstance(value, Box | Crate):
        return type(value), typed(value.inside)
    return type(value), repr(value)


def on_the_page(value):
    return json.loads(dumps(shown(value)))


def walked(plain):
    """The change that goes into every part of a value, and alters none."""
    if isinstance(plain, list):
        return {"items": [{"source": index, **walked(item)} for index, item in enumerate(plain)]}
    if isinstance(plain, dict) and "$float" not in plain:
        return {"fields": {key: walked(item) for key, item in plain.items()}}
    return {}


@SEEDED
@given(VALUES)
def test_whatever_an_edit_leaves_alone_is_equal_and_has_the_same_types(value):
    stored = {"value": value, "other": "old"}
    change = walked(on_the_page(stored))
    change["fields"]["other"] = {"value": "new"}
    edited = apply(Change.model_validate(change), stored, Any, ("state",))
    assert typed(edited) == typed({"value": value, "other": "new"})
    assert stored["other"] == "old"


BUYERS = st.builds(Buyer, name=st.text(min_size=1, max_size=3), since=st.none() | st.dates())
DECLARED = st.sampled_from(
    [
        *((kind, st.from_type(kind)) for kind in (float, int, str, bytes, date, UUID, Size, Point)),
        (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
        (timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
        (float | int | None, st.floats() | st.integers() | st.none()),
        (Literal[1, "1"], st.sampled_from([1, "1"])),
        (tuple[date, ...], st.lists(st.dates(), max_size=2).map(tuple)),
        (dict[int, set[Size]], st.dictionaries(st.integers(), st.sets(st.sampled_from(Size)))),
        (list[Cup | Buyer], st.lists(st.builds(Cup, litres=st.floats()) | BUYERS, max_size=3)),
        (
            Visit,
            st.builds(dict, buyer=BUYERS, at=st.datetimes().map(lambda time: time.replace(fold=0))),
        ),
    ]
).flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1]))


@SEEDED
@given(DECLARED)
def test_a_value_entered_as_it_is_shown_is_read_back_through_its_type(declared):
    hint, value = declared
    assert typed(read(entered(on_the_page(value)), hint, ("input",))) == typed(value)
    assert schema_of(hint)


@pytest.mark.parametrize(
    ("stored", "change", "expected"),
    [
        (1.5, {"value": 20}, 20.0),
        (date(2020, 1, 1), {"value": "2021-02-03"}, date(2021, 2, 3)),
        (Size.SMALL, {"value": "large"}, Size.LARGE),
        (date(2020, 1, 1), {"value": None}, None),
        ({1: "a", "1": "b"}, {"fields": {"1 (int)": {"value": "c"}}}, {1: "c", "1": "b"}),
        (Cup(Size.SMALL, 9.0), {"fields": {"litres": None}}, Cup(Size.SMALL)),
        ([Size.SMALL], {"items": [{"value": "large"}, {"source": 0}]}, [Size.LARGE, Size.SMALL]),
        (
            [AIMessage("a", id="1")],
            {"items": [{"source": 0}, {"value": {"role": "user", "content": "b", "id": "2"}}]},
            [AIMessage("a", id="1"), HumanMessage("b", id="2")],
        ),
    ],
)
def test_where_no_type_is_declared_an_edit_keeps_the_stored_one(stored, change, expected):
    assert typed(apply(Change.model_validate(change), stored, Any, ("state",))) == typed(expected)


def test_a_models_validators_do_not_convert_its_untouched_fields_again():
    class Priced(BaseModel):
        cents: int
        name: str
        in_cents = field_validator("cents")(lambda euros: euros * 100)

    change = Change.model_validate({"fields": {"name": {"value": "tea"}}})
    assert apply(change, Priced(cents=2, name=""), Any, ()).model_dump() == {
        "cents": 200,
        "name": "tea",
    }


@pytest.mark.parametrize(
    ("stored", "change", "path", "words"),
    [
        (date(2020, 1, 1), {"value": "soon"}, (), "valid date"),
        (Buyer(name="a"), {"fields": {"nmae": {"value": "b"}}}, ("nmae",), "'name'"),
        (Buyer(name="a"), {"fields": {"name": None}}, ("name",), "required"),
        (Buyer(name="a"), {"fields": {"name": {"value": ""}}}, ("name",), "at least 1"),
        ([1], {"items": [{"source": 1}]}, (0,), "not in the stored list"),
        (3, {"fields": {}}, (), "cannot be edited"),
    ],
)
def test_an_edit_that_does_not_fit_names_its_field(stored, change, path, words):
    with pytest.raises(Misfit) as refusal:
        apply(Change.model_validate(change), stored, Any, ())
    [(where, why)] = refusal.value.faults
    assert where == path and words in why


def test_a_schema_that_refers_to_another_host_is_not_fetched(providers):
    with pytest.raises(Misfit, match="fetches no schemas"):
        check(1, {"$ref": f"{providers.url}/schema.json"}, ("answer",))


def test_in_the_browser_values_that_were_left_alone_come_back_the_same(studio, folder):
    values = []
    settings(SEEDED, max_examples=60)(given(STANDARD)(lambda value: values.append(value)))()
    twin = StateGraph(TypedDict("Asking", {"question": Any, "desk": str}))
    twin.add_node("ask", lambda state: None).add_edge(START, "ask")
    config = {"configurable": {"thread_id": "many values"}}
    with open_saver(str(folder / "studio.db")) as saver:
        twin.compile(saver).invoke({"question": [*values, "last"], "desk": "A"}, config)
        page = studio.open("history?thread=many values")
        studio.button("Edit state").click()
        # All of them pass through the JSON box, and move up one place.
        text = studio.field("State as JSON").input_value().replace("\n", "")
        studio.field("State as JSON").fill(text.replace('"question": [', '"question": ["first",'))
        studio.button("Fork only").click()
        expect(page.get_by_role("heading", name="Manual edit")).to_be_visible()
        stored = twin.compile(saver).get_state(config).values["question"]
    assert typed(stored) == typed(["first", *values, "last"])


def seen(studio, client):
    studio.expect_ended()
    return client.threads.get_state(studio.thread)["values"]["seen"]


def test_a_form_is_read_through_the_graphs_types(studio, client):
    studio.open("run?assistant=orders")
    studio.button("Fill in buyer").click()
    studio.field("name").fill("Ada")
    studio.field("since").fill("2024-02-29")
    studio.button("Fill in cups").click()
    studio.button("Add to cups").click()
    studio.field("size").select_option("large")
    studio.field("litres").fill("NaN")
    studio.field("price").fill("20")
    studio.button("Set note to null").click()
    studio.field("extra").fill("[20.0, 20]")
    studio.open_settings()
    studio.field("default_size").select_option("large")
    studio.button("Run").click()
    assert seen(studio, client) == {
        "buyer": "Buyer(name='Ada', since=datetime.date(2024, 2, 29))",
        "cups": "[Cup(size=<Size.LARGE: 'large'>, litres=nan)]",
        "price": "20.0",
        "note": "None",
        "extra": "[20.0, 20]",
        "shop": "Shop(default_size=<Size.LARGE: 'large'>)",
    }
    expect(studio.region("State")).to_contain_text("price20.0")
    studio.region("State").get_by_role("button", name="0 {").click()
    expect(studio.region("State")).to_contain_text("litresNaN")


def test_faults_are_shown_beside_their_fields_and_no_thread_is_made(studio, client):
    before = client.threads.count()
    page = studio.open("run?assistant=orders")
    buyer = page.get_by_role("group", name="buyer")
    expect(buyer).to_contain_text("required")
    studio.button("Run").click()
    expect(buyer).to_have_accessible_description("This is required.")

    studio.field("Input as JSON").fill('{"buyer": {"since": "May"}, "prise": 1, "price": "2"}')
    studio.button("Run").click()
    expect(studio.field("name")).to_have_accessible_description("This is required.")
    expect(buyer).to_contain_text("valid date")
    expect(studio.field("price")).to_have_attribute("aria-invalid", "true")
    expect(page.locator(".field", has=studio.field("prise"))).to_contain_text("mean 'price'")

    sent = len(studio.requests)
    studio.field("price").fill("2,50")
    studio.button("Run").click()
    expect(page.get_by_role("alert")).to_contain_text("Correct input.price first")
    assert not [each for each in studio.requests[sent:] if each.url.endswith("/runs")]
    assert client.threads.count() == before
    studio.was_refused(422)


def test_editing_one_field_of_a_model_keeps_the_others(studio, client):
    page = studio.open("run?assistant=orders")
    studio.field("Input as JSON").fill('{"buyer": {"name": "Ada", "since": "2024-02-29"}}')
    studio.button("Run").click()
    studio.expect_ended()
    page.get_by_role("link", name="History").click()
    studio.rows("Checkpoints").filter(has_text="Start").click()
    studio.button("Edit state").click()
    studio.field("name").fill("Bo")
    studio.button("Fork and run").click()
    assert seen(studio, client)["buyer"] == "Buyer(name='Bo', since=datetime.date(2024, 2, 29))"


EMAIL = {
    "to": "a@example.com",
    "cc": "b@example.com",
    "role": "user",
    "content": "x" * 5000 + "END",
}


@pytest.mark.parametrize(
    ("graph", "edit", "visible", "result"),
    [
        ("batched", None, "Empty text", "cc=''"),
        ("per_call", None, "Empty text", "cc=''"),
        ("batched", "Set cc to null", "null", "cc=None"),
        (
            "batched",
            "Unset cc",
            'Not set, so "all-staff@example.com"',
            "cc='all-staff@example.com'",
        ),
    ],
)
def test_a_tool_gets_an_empty_null_or_absent_argument_as_shown(
    studio, run, client, graph, edit, visible, result
):
    thread = run(graph, {"messages": [("user", f"email {json.dumps(EMAIL)}")]})
    page = studio.open(f"inbox?thread={thread}")
    card = studio.region("email")
    expect(card).to_contain_text("Args: none\nIt cannot be recalled.")
    expect(card.locator(".call")).to_contain_text(
        f"ccb@example.comroleusercontent{EMAIL['content']}"
    )
    studio.button("Edit").click()
    studio.button(edit).click() if edit else studio.field("cc").fill("")
    expect(studio.field("cc")).to_have_attribute("placeholder", visible)
    studio.button("Approve with changes").click()
    expect(page.get_by_text("This thread has finished")).to_be_visible()
    assert client.threads.get_state(thread)["values"]["messages"][2]["content"].endswith(result)


def test_no_argument_can_hide_itself_or_another_from_the_reviewer(studio, run):
    args = {"file": "a\u202efdp.exe", "to\u200b": "b\U000e0041", "note": {"$unfinished": "x"}}
    request = {"action_request": {"action": "send", "args": args}, "config": {"allow_accept": True}}
    studio.open(f"inbox?thread={run('asking', {'question': request})}")
    expect(studio.region("send").locator(".call")).to_have_text(
        'sendfileaU+202Efdp.exetoU+200BbU+E0041note{"$unfinished":"x"}'
    )


def test_a_tool_call_is_edited_and_approved_by_keyboard(studio, run, client):
    thread = run("batched", {"messages": [("user", f"email {json.dumps(EMAIL)}")]})
    page = studio.open(f"inbox?thread={thread}")
    studio.tab_to(studio.button("Edit")).press("Enter")
    expect(studio.field("to")).to_be_focused()
    studio.tab_to(studio.button("Back")).press("Enter")
    expect(studio.button("Edit")).to_be_focused()
    page.keyboard.press("Enter")
    studio.tab_to(studio.field("cc")).press("Control+a")
    page.keyboard.press("Delete")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("This thread has finished")).to_be_visible()
    assert client.threads.get_state(thread)["values"]["messages"][2]["content"].endswith("cc=''")


def test_emptied_or_misspelt_arguments_are_not_sent(studio, run, client):
    thread = run("batched", {"messages": [("user", "refund 7")]})
    page = studio.open(f"inbox?thread={thread}")
    studio.button("Edit").click()
    studio.field("Arguments as JSON").fill("")
    expect(studio.region("refund")).not_to_contain_text("7")
    expect(studio.button("Approve with changes")).to_be_disabled()
    studio.field("Arguments as JSON").fill('{"oder": 8}')
    studio.button("Approve with changes").click()
    expect(studio.field("order")).to_have_accessible_description("This is required.")
    expect(page.get_by_role("alert")).to_contain_text("mean 'order'")
    assert len(client.runs.list(thread)) == 1
    studio.was_refused(422)


def test_a_response_schema_given_as_a_dict_is_enforced(studio, run, client):
    tags = {"type": "array", "items": {"type": "string"}, "minItems": 1}
    properties = {"amount": {"type": "number", "maximum": 50}, "tags": tags}
    schema = {"type": "object", "properties": properties, "required": ["amount", "tags"]}
    thread = run("asking", {"question": "How much?", "schema": schema})
    page = studio.open(f"inbox?thread={thread}")
    studio.field("amount").fill("60")
    studio.button("Send answer").click()
    expect(page.locator(".field", has=studio.field("amount"))).to_contain_text("maximum of 50")
    expect(page.get_by_role("group", name="tags")).to_contain_text("This is required.")

    studio.field("amount").fill("20.0")
    studio.button("Fill in tags").click()
    studio.button("Add to tags").click()
    studio.field("tags[0]").fill("rush")
    studio.button("Send answer").click()
    expect(page.get_by_text("This thread has finished")).to_be_visible()
    answer = client.threads.get_state(thread)["values"]["answer"]
    assert typed(answer) == typed({"amount": 20.0, "tags": ["rush"]})
    studio.was_refused(422)
