"""What an interrupt asks of a person. The command line and the studio both show this."""

from typing import Any, NamedTuple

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
    """

    prompt: str | None
    details: Any
    choices: list[Choice]
    schema: dict[str, Any]


def describe_question(value: Any, response_schema: Any) -> Question:
    """Describe an interrupt, given its two fields of these names."""
    schema = response_schema if isinstance(response_schema, dict) else {}
    fields = dict(value) if isinstance(value, dict) else {"question": value}
    choices = _choices(fields, schema)
    key = next((key for key in _PROMPT_KEYS if isinstance(fields.get(key), str)), None)
    prompt, is_split = key and fields.pop(key), key or isinstance(value, dict)
    return Question(prompt, (fields or None) if is_split else value, choices, schema)


def _choices(fields: dict[str, Any], schema: dict[str, Any]) -> list[Choice]:
    """Return the ready answers, and remove from `fields` the key that listed them."""
    if isinstance(fields.get("action_requests"), list) and "review_configs" in fields:
        # LangChain's tool approvals. These two choices decide all of the calls alike.
        count, reviews = len(fields["action_requests"]), fields.pop("review_configs")
        return [
            Choice(kind, {"decisions": [{"type": kind}] * count})
            for kind in ("approve", "reject")
            if all(kind in each["allowed_decisions"] for each in reviews)
        ]
    # A choice sends one option, which a schema for an object or a list would refuse.
    takes_one = "properties" not in schema and schema.get("type") != "array"
    is_listed = takes_one and isinstance(fields.get("options"), list | tuple)
    return list(map(_choice, fields.pop("options") if is_listed else schema.get("enum", ())))


def _choice(option: Any) -> Choice:
    if not isinstance(option, dict) or "id" not in option:
        return Choice(option, option)
    label, description = (str(option.get(key) or "") for key in ("label", "description"))
    return Choice(option["id"], option["id"], label, description)
