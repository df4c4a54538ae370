"""What an interrupt asks of a person. The command line and the studio both show this."""

from collections import Counter
from typing import Any, NamedTuple

from stepgraph._questions.tool_calls import Decision, ToolCall, Verdict, answer_of, calls_in

_WITHOUT_TEXT: tuple[Verdict, ...] = ("approve", "reject")
_PROMPT_KEYS = ("question", "prompt", "message", "title", "description")


class Choice(NamedTuple):
    """One ready answer. `name` is what a person types to give it."""

    name: Any
    answer: Any
    label: str = ""
    description: str = ""


class Question(NamedTuple):
    """An interrupt's value, split into what is shown in different ways.

    Attributes:
        prompt: The sentence that it asks, if it has one.
        details: The rest of the value, or `None`.
        schema: The JSON Schema of the answer. It is empty if any answer will do.
        calls: The tool calls that it holds for review.
    """

    prompt: str | None
    details: Any
    choices: list[Choice]
    schema: dict[str, Any]
    calls: list[ToolCall]


def describe_question(value: Any, response_schema: Any) -> Question:
    """Describe an interrupt, given its two fields of these names."""
    schema = response_schema if isinstance(response_schema, dict) else {}
    calls, rest = calls_in(value, schema)
    if calls and all(call.verdicts for call in calls):
        return _review(value, calls, rest, schema)
    fields = dict(value) if isinstance(value, dict) else {"question": value}
    choices = _choices(fields, schema)
    key = next((key for key in _PROMPT_KEYS if isinstance(fields.get(key), str)), None)
    prompt, is_split = key and fields.pop(key), key or isinstance(value, dict)
    return Question(prompt, (fields or None) if is_split else value, choices, schema, [])


def _review(
    value: Any, calls: list[ToolCall], rest: dict[str, Any], schema: dict[str, Any]
) -> Question:
    counts = Counter(call.name for call in calls)
    names = (name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
    # These choices decide all of the calls alike.
    choices = [
        Choice(verdict, answer_of(value, calls, [Decision(verdict)] * len(calls)))
        for verdict in _WITHOUT_TEXT
        if all(verdict in call.verdicts for call in calls)
    ]
    return Question(f"Run {', '.join(names)}?", rest or None, choices, schema, calls)


def _choices(fields: dict[str, Any], schema: dict[str, Any]) -> list[Choice]:
    """Return the ready answers, and remove from `fields` the key that listed them."""
    # A choice sends one option, which a schema for an object or a list would refuse.
    takes_one = "properties" not in schema and schema.get("type") != "array"
    is_listed = takes_one and isinstance(fields.get("options"), list | tuple)
    return list(map(_choice, fields.pop("options") if is_listed else schema.get("enum", ())))


def _choice(option: Any) -> Choice:
    if not isinstance(option, dict) or "id" not in option:
        return Choice(option, option)
    label, description = (str(option.get(key) or "") for key in ("label", "description"))
    return Choice(option["id"], option["id"], label, description)
