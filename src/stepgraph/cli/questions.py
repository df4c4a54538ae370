"""Showing an interrupt's question, and turning what is typed into its answer."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Any, NamedTuple

from stepgraph.cli.failures import Failure
from stepgraph.cli.output import brief, safe, say, whole
from stepgraph.cli.reading import read_loosely

if TYPE_CHECKING:
    from stepgraph.types import Interrupt


class _Choice(NamedTuple):
    name: str
    answer: Any
    label: str = ""
    description: str = ""


def show(question: Interrupt) -> None:
    """Print a question with its choices, or the form of its answer."""
    value, choices = question.value, _choices(question)
    details = dict(value) if isinstance(value, dict) else {"question": value}
    if choices:
        details.pop("options", None)
        details.pop("review_configs", None)
    title = next((key for key in ("question", "message") if key in details), None)
    say(("? ", "bold yellow"), (whole(details.pop(title)) if title else "Your answer", "bold"))
    for key, item in details.items():
        say((f"  {key}: ", "dim"), whole(item))
    for number, choice in enumerate(choices, 1):
        about = ". ".join(filter(None, (choice.label, choice.description)))
        say(f"  {number}) {choice.name}", (about and f"  {about}", "dim"))
    if fields := _fields(question):
        form = ", ".join(f'"{name}": {_kind(schema)}' for name, schema in fields.items())
        say(("  answer: ", "dim"), f"{{{form}}}")


def answer_to(question: Interrupt, text: str, *, by_number: bool = False) -> Any:
    """Return the answer that `text` stands for. `by_number` lets 1 mean the first choice."""
    choices = _choices(question)
    if not choices or text.lstrip().startswith(("{", "[")):
        return _typed(_schema(question), text)
    word = text.strip().casefold()
    matching = [
        *(each for each in choices if each.name == text),
        *(
            each
            for each in choices
            if word in (each.name.casefold(), each.label.casefold() or None)
        ),
        *(each for number, each in enumerate(choices, 1) if by_number and word == str(number)),
    ]
    if not matching:
        raise Failure(f"{text!r} is not one of: {', '.join(each.name for each in choices)}.")
    return matching[0].answer


def ask(question: Interrupt) -> Any:
    """Ask at the terminal until there is an answer. `EOFError` means that none will come."""
    fields = _fields(question)
    required = _schema(question).get("required", ())
    while True:
        try:
            if not fields:
                return answer_to(question, _line("> ", is_required=True), by_number=True)
            texts = {
                name: _line(f"{name} ({_kind(schema)}): ", is_required=name in required)
                for name, schema in fields.items()
            }
            return {name: _typed(fields[name], text) for name, text in texts.items() if text}
        except Failure as failure:
            say((str(failure), "red"))


def confirm(text: str) -> bool:
    """Ask a yes-or-no question at the terminal."""
    return _line(f"{text} [y/n] ", is_required=True).strip().lower() in ("y", "yes")


def _line(prompt: str, *, is_required: bool) -> str:
    # asyncio's own handler of Ctrl-C would wait until the line had been read.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while not (text := input(safe(prompt))).strip() and is_required:
            pass
        return text
    except KeyboardInterrupt:
        raise EOFError from None
    finally:
        signal.signal(signal.SIGINT, handler)


def _typed(schema: dict[str, Any], text: str) -> Any:
    kinds = {each.get("type") for each in schema.get("anyOf", [schema])} - {"null"}
    word = text.strip().lower()
    if kinds == {"boolean"} and word in ("y", "yes", "n", "no"):
        return word.startswith("y")
    is_text = kinds == {"string"} and not word.startswith('"')
    return text if is_text else read_loosely("The answer", text)


def _schema(question: Interrupt) -> dict[str, Any]:
    return question.response_schema if isinstance(question.response_schema, dict) else {}


def _fields(question: Interrupt) -> dict[str, dict[str, Any]]:
    declared = {} if _choices(question) else _schema(question).get("properties", {})
    return {name: each if isinstance(each, dict) else {} for name, each in declared.items()}


def _kind(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return " | ".join(map(brief, schema["enum"]))
    return " | ".join(str(each.get("type", "JSON")) for each in schema.get("anyOf", [schema]))


def _choices(question: Interrupt) -> list[_Choice]:
    value = question.value if isinstance(question.value, dict) else {}
    if isinstance(value.get("action_requests"), list) and "review_configs" in value:
        # LangChain's tool approvals. Editing a call, or deciding each apart, takes JSON.
        count, reviews = len(value["action_requests"]), value["review_configs"]
        return [
            _Choice(kind, {"decisions": [{"type": kind}] * count})
            for kind in ("approve", "reject")
            if all(kind in each["allowed_decisions"] for each in reviews)
        ]
    options = value.get("options", _schema(question).get("enum"))
    return [_choice(each) for each in options] if isinstance(options, list | tuple) else []


def _choice(option: Any) -> _Choice:
    if not isinstance(option, dict) or "id" not in option:
        return _Choice(whole(option), option)
    label, description = (str(option.get(key) or "") for key in ("label", "description"))
    return _Choice(whole(option["id"]), option["id"], label, description)
