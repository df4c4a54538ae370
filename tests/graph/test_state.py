"""Schemas, reducers and channels."""

import operator
from dataclasses import dataclass, field
from typing import Annotated, NotRequired, Required

import pytest
from pydantic import BaseModel, Field, ValidationError
from typing_extensions import TypedDict

from stepgraph.channels import (
    AnyValue,
    BinaryOperatorAggregate,
    EphemeralValue,
    Topic,
    UntrackedValue,
)
from stepgraph.errors import InvalidUpdateError
from stepgraph.graph import END, START, StateGraph
from stepgraph.managed import IsLastStep, RemainingSteps
from stepgraph.types import Command, Overwrite
from tests.graph.kit import Log, chain, fan, saved, says


class CartDict(TypedDict):
    owner: str
    items: Annotated[list[str], operator.add]


@dataclass
class CartClass:
    owner: str
    items: Annotated[list[str], operator.add] = field(default_factory=list)


class CartModel(BaseModel):
    owner: str
    items: Annotated[list[str], operator.add, Field(description="after the reducer")] = []


@pytest.mark.parametrize("schema", [CartDict, CartClass, CartModel])
def test_a_node_gets_an_instance_and_the_caller_a_dict(run, schema):
    seen = []

    def shop(cart):
        seen.append(cart)
        return {"items": ["milk"]}

    given = schema(owner="ada", items=["tea"])
    graph = chain(shop=shop, schema=schema).compile()
    assert run(graph, given) == {"owner": "ada", "items": ["tea", "milk"]}
    assert seen == [given]


def test_a_schema_without_keys_is_one_value(run):
    graph = chain(a=lambda items: [len(items)], schema=Annotated[list, operator.add]).compile()
    assert run(graph, ["x", "y"]) == ["x", "y", 2]
    graph = chain(a=lambda state: {"was": state}, schema=dict).compile()
    assert run(graph, {"any": 1}) == {"was": {"any": 1}}


def test_input_output_and_node_schemas_each_see_their_keys(run):
    class Question(TypedDict):
        text: str

    class Answer(TypedDict):
        length: int

    class Whole(Question, Answer):
        pass

    class Scratch(TypedDict):
        words: list[str]

    def count(state: Scratch):
        assert state == {"words": ["a", "b"]}
        return {"length": len(state["words"])}

    def split(state):
        assert state == {"text": "a b"}
        return {"words": state["text"].split()}

    builder = StateGraph(Whole, input_schema=Question, output_schema=Answer)
    graph = builder.add_sequence([split, count]).add_edge(START, "split").compile()
    assert run(graph, {"text": "a b", "length": 99}) == {"length": 2}
    assert list(graph.get_input_jsonschema()["properties"]) == ["text"]
    assert list(graph.get_output_jsonschema()["properties"]) == ["length"]


def test_a_reducer_is_found_under_required_and_not_required(run):
    class State(TypedDict):
        outer: NotRequired[Annotated[int, operator.add]]
        inner: Annotated[Required[int], operator.add]

    graph = chain(add=lambda state: {"outer": 1, "inner": 1}, schema=State).compile()
    assert run(graph, {"outer": 1, "inner": 5}) == {"outer": 2, "inner": 6}


@pytest.mark.parametrize("base", ["model", "dataclass"])
def test_a_reducer_key_starts_from_its_default_once_unless_given(run, base):
    class Wallet(*([BaseModel] if base == "model" else [])):
        coins: Annotated[int, operator.add] = 10

    schema = Wallet if base == "model" else dataclass(Wallet)
    builder = chain(spend=lambda wallet: {"coins": -3}, schema=schema)
    assert run(builder.compile(), {"coins": 5}) == {"coins": 2}
    graph = saved(builder)
    assert [run(graph, {})["coins"] for _ in range(2)] == [7, 4]


def test_a_model_may_alias_its_fields(run):
    class User(BaseModel):
        full_name: str = Field(alias="fullName")

    graph = chain(shout=lambda user: {"full_name": user.full_name.upper()}, schema=User).compile()
    assert run(graph, User(fullName="ada")) == {"full_name": "ADA"}
    assert run(graph, {"fullName": "bo"}) == {"full_name": "BO"}


def test_a_schema_may_mention_the_bare_base_model():
    class State(TypedDict):
        parsed: dict | BaseModel

    graph = chain(parse=lambda state: {"parsed": CartModel(owner="ada")}, schema=State).compile()
    assert graph.invoke({}) == {"parsed": CartModel(owner="ada")}


def test_a_model_as_an_update_writes_none_only_where_it_was_set(run):
    class Pair(BaseModel):
        left: int | None = None
        right: int | None = None

    graph = chain(clear=lambda pair: Command(update=Pair(right=None)), schema=Pair).compile()
    assert run(graph, {"left": 1, "right": 2}) == {"left": 1, "right": None}


def test_a_write_that_fails_validation_leaves_the_thread_readable_and_mendable(run):
    graph = saved(chain(a=lambda c: {"owner": 5}, b=lambda c: {"items": ["b"]}, schema=CartModel))
    with pytest.raises(ValidationError, match="owner"):
        run(graph, {"owner": "ada"})
    assert run.before(graph, "a").values["owner"] == "ada"
    run.update(graph, {"owner": "bo"})
    assert run(graph, None) == {"owner": "bo", "items": ["b"]}


@pytest.mark.parametrize("reset", [Overwrite(["new"]), {"__overwrite__": ["new"]}])
def test_an_overwrite_beats_the_reducer_and_the_steps_other_writes(run, reset):
    graph = fan("a", "z", m=lambda state: {"log": reset}).compile()
    assert run(graph, {"log": ["old"]}) == {"log": ["new"]}


def test_two_overwrites_in_one_step_are_refused(run):
    def reset(state):
        return {"log": Overwrite([])}

    with pytest.raises(InvalidUpdateError, match="Overwrite"):
        run(fan(a=reset, b=reset).compile(), {})


@pytest.mark.parametrize("siblings", [(), ("sibling",)])
def test_a_reducer_that_works_in_place_takes_each_write_once(run, siblings):
    class State(TypedDict):
        log: Annotated[list, operator.iadd]

    routed = []
    builder = fan("a", *siblings, schema=State)
    builder.add_conditional_edges("a", lambda state: routed.append(list(state["log"])) or END)
    assert run(builder.compile(), {"log": ["in"]}) == {"log": ["in", "a", *siblings]}
    assert routed == [["in", "a"]]


def test_an_ephemeral_value_lasts_one_step(run):
    class State(Log):
        hint: Annotated[str, EphemeralValue]

    def look(state):
        return {"log": [state.get("hint")]}

    graph = chain(give=lambda state: {"hint": "psst"}, a=look, b=look, schema=State).compile()
    assert run(graph, {}) == {"log": ["psst", None]}


def test_an_untracked_value_is_passed_on_but_never_saved(run):
    class State(Log):
        handle: Annotated[object, UntrackedValue]

    handle = object()
    builder = chain(
        open=lambda state: {"handle": handle},
        use=lambda state: {"log": [state["handle"] is handle]},
        schema=State,
    )
    graph = saved(builder)
    assert run(graph, {})["log"] == [True]
    assert run.state(graph).values == {"log": [True]}


@pytest.mark.parametrize(("accumulate", "heard"), [(False, [3]), (True, [1, 2, 3])])
def test_a_topic_collects_a_steps_writes(run, accumulate, heard):
    class State(Log):
        news: Annotated[list, Topic(int, accumulate=accumulate)]

    builder = fan(a=lambda state: {"news": 1}, b=lambda state: {"news": 2}, schema=State)
    builder.add_node("c", lambda state: {"log": [state["news"]], "news": 3}).add_edge("a", "c")
    assert run(builder.compile(), {}) == {"log": [[1, 2]], "news": heard}


def test_an_any_value_takes_several_writes_in_a_step(run):
    class State(TypedDict):
        flag: Annotated[int, AnyValue]

    graph = fan(a=lambda state: {"flag": 1}, b=lambda state: {"flag": 1}, schema=State).compile()
    assert run(graph, {}) == {"flag": 1}


def test_managed_values_count_down_and_stay_out_of_the_output(run):
    class State(Log):
        left: RemainingSteps
        is_last: IsLastStep

    builder = chain(a=lambda s: {"log": [(s["left"], s["is_last"])]}, schema=State)
    builder.add_conditional_edges("a", lambda state: END if state["is_last"] else "a")
    out = run(builder.compile(), {}, {"recursion_limit": 4})
    assert out == {"log": [(3, False), (2, False), (1, True)]}


def test_the_input_is_left_as_it_was(run):
    given = {"log": ["in"]}
    assert run(chain(a=says("a")).compile(), given) == {"log": ["in", "a"]}
    assert given == {"log": ["in"]}


def test_two_channels_with_different_lambdas_keep_their_own():
    class Scores(TypedDict):
        total: Annotated[int, BinaryOperatorAggregate(int, lambda old, new: old + new)]
        best: Annotated[int, BinaryOperatorAggregate(int, lambda old, new: max(old, new))]

    builder = StateGraph(Scores).add_node("play", lambda _: {"total": 2, "best": 2})
    result = builder.add_edge(START, "play").compile().invoke({"total": 3, "best": 3})
    assert result == {"total": 5, "best": 3}
