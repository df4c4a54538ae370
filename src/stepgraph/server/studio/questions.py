"""A thread's open questions, the answers that it was given, and reading a new answer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import PydanticUserError
from xxhash import xxh3_128_hexdigest

from stepgraph._json import dumps
from stepgraph._questions import Question, describe_question
from stepgraph._questions.tool_calls import Decision, ToolCall, answer_of
from stepgraph.checkpoint import TaskInfo
from stepgraph.constants import INTERRUPT
from stepgraph.engine.answers import is_id_map
from stepgraph.pregel import Pregel
from stepgraph.server.graphs import Graph
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.records.table import as_time
from stepgraph.server.studio.forms.changes import apply
from stepgraph.server.studio.forms.graphs import read_update
from stepgraph.server.studio.forms.reading import Misfit, gather
from stepgraph.server.studio.forms.schemas import check
from stepgraph.server.studio.forms.showing import entered, shown
from stepgraph.server.studio.history import History, shown_wait
from stepgraph.server.studio.launching import NOTES
from stepgraph.server.studio.requests import Answer, Review
from stepgraph.types import Interrupt, Wait


def question_of(graph: Graph, interrupt: Interrupt) -> Question:
    """Describe a question. A tool call that came without a schema gets its tool's."""
    question = describe_question(interrupt.value, interrupt.response_schema)
    calls = [
        call._replace(schema=call.schema or _tool_schema(graph, call)) for call in question.calls
    ]
    return question._replace(calls=calls)


def _tool_schema(graph: Graph, call: ToolCall) -> dict[str, Any] | None:
    inner = (each for _, each in graph.get_subgraphs(recurse=True) if isinstance(each, Pregel))
    for node in (node for each in (graph, *inner) for node in each.nodes.values()):
        if tool := getattr(node.bound, "tools_by_name", {}).get(call.name):
            with suppress(PydanticUserError):
                declared = tool.tool_call_schema
                schema = declared if isinstance(declared, dict) else declared.model_json_schema()
                # An action of the same name that has other arguments is not this tool's call.
                if isinstance(call.args, dict) and call.args.keys() <= schema["properties"].keys():
                    return dict(schema)
    return None


def askers(stops: Sequence[tuple[str, TaskInfo]]) -> dict[str, str]:
    """Return the path of the innermost node or `@task` that asked each question."""
    # Every task around the one that asked has the question too, and has a shorter path.
    inner_last = sorted(stops, key=lambda stop: (stop[0].count(":"), len(stop[1].path)))
    return {
        interrupt.id: path
        for path, task in inner_last
        for channel, asked in task.writes
        if channel == INTERRUPT
        for interrupt in (asked if isinstance(asked, list | tuple) else [asked])
    }


def answers_in(runs: Sequence[RunRecord]) -> Iterator[dict[str, Any]]:
    """Describe each answer that some runs gave, in the order of the runs."""
    for run in runs:
        resume, notes = (run.kwargs["command"] or {}).get("resume"), run.kwargs.get(NOTES, {})
        if resume is None:
            continue
        by_id = resume if resume and is_id_map(resume) else {next(iter(run.answers), ""): resume}
        for question, value in by_id.items():
            yield {
                "question": question,
                "prompt": notes.get("prompt"),
                "value": value,
                "by": (run.caller or {}).get("identity"),
                "tab": notes.get("tab"),
                "at": as_time(run.created),
                "status": run.status,
            }


def unanswered_in(history: History, checkpoint_id: str) -> list[dict[str, Any]]:
    """Describe the waits since the last input that a deadline or an event ended."""
    # By id, since an edit or a migration copies a checkpoint's ended waits to the next.
    turn = history.turn(checkpoint_id)
    waits = {wait.id: wait for header in turn for wait in history.ended_waits(header.id)}
    return [
        shown_question(wait, describe_question(wait.value, None))
        for wait in waits.values()
        if wait.outcome != "answered"
    ]


def typed_result(graph: Graph, history: History, interrupt: Interrupt, answer: Any) -> Any:
    """Read the result that is given for an at-most-once node as an update of its graph's state."""
    is_unconfirmed = isinstance(interrupt, Wait) and interrupt.kind == "unconfirmed"
    if not is_unconfirmed or "args" in interrupt.value or not isinstance(answer, dict):
        return answer  # A tool's result has no declared type.
    path = askers([*history.stops(None)]).get(interrupt.id, "").rpartition(":")[0]
    owner = dict(graph.get_subgraphs(recurse=True)).get(path.replace(":", "|")) if path else graph
    if not isinstance(owner, Pregel):
        return answer
    return {"result": read_update(owner, answer["result"], ("result",))}


def read_answer(interrupt: Interrupt, question: Question, answer: Answer) -> Any:
    """Return the value to resume with, or raise `Misfit`."""
    if answer.choice is not None:
        if answer.choice >= len(question.choices):
            raise Misfit([(("choice",), "The question has no such choice.")])
        return question.choices[answer.choice].answer
    if answer.reviews is None:
        value = entered(answer.value)
        check(value, question.schema, ("answer",))
        return value
    if not question.calls or len(answer.reviews) != len(question.calls):
        raise Misfit([(("reviews",), f"The question holds {len(question.calls)} tool calls.")])
    pairs = enumerate(zip(question.calls, answer.reviews, strict=True))
    decisions = gather({index: partial(_decision, index, *pair) for index, pair in pairs})
    return answer_of(interrupt.value, question.calls, list(decisions.values()))


def _decision(index: int, call: ToolCall, review: Review) -> Decision:
    at = (f"call {index + 1}",)
    if review.verdict not in call.verdicts:
        raise Misfit([(at, f"This call allows only: {', '.join(call.verdicts)}.")])
    if review.verdict == "respond" and not review.message:
        raise Misfit([(at, "A response needs a message.")])
    if review.verdict != "edit":
        return Decision(review.verdict, message=review.message)
    args = apply(review.change, call.args, Any, at)
    check(args, call.schema or {}, at)
    return Decision("edit", args)


def version_of(interrupt: Interrupt) -> str:
    """Return a text that changes with what is asked. A node that runs again reuses the id."""
    asked = dumps(shown([interrupt.value, interrupt.response_schema]))
    # An object with no JSON form may be shown with its address, which differs at each read.
    return xxh3_128_hexdigest(re.sub(rb" at 0x\w+>", b">", asked))


def shown_question(interrupt: Interrupt, question: Question) -> dict[str, Any]:
    """Return a question as the page gets it."""
    wait = shown_wait(interrupt) if isinstance(interrupt, Wait) else None
    return {"id": interrupt.id, "version": version_of(interrupt), "wait": wait, **shown(question)}
