"""Showing an interrupt's question, and turning what is typed into its answer."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from stepgraph._questions import Question, describe_question
from stepgraph.cli.failures import Failure
from stepgraph.cli.output import brief, safe, say, whole
from stepgraph.cli.reading import read_loosely

if TYPE_CHECKING:
    from stepgraph.types import Interrupt


def show(interrupt: Interrupt) -> None:
    """Print a question with its choices, or the form of its answer."""
    from stepgraph.types import Wait  # Here, so that the command line starts quickly.

    question = describe_question(interrupt.value, interrupt.response_schema)
    details = question.details
    heading = "Your answer" if isinstance(details, dict | None) else whole(details)
    say(("? ", "bold yellow"), (question.prompt or heading, "bold"))
    for key, item in details.items() if isinstance(details, dict) else ():
        say((f"  {key}: ", "dim"), whole(item))
    for call in question.calls:
        say((f"  {call.name} ", "bold"), whole(call.args))
        if call.description:
            say((f"    {whole(call.description, indent='    ')}", "dim"))
    for number, choice in enumerate(question.choices, 1):
        about = ". ".join(filter(None, (choice.label, choice.description)))
        say(f"  {number}) {whole(choice.name)}", (about and f"  {about}", "dim"))
    if fields := _fields(question):
        form = ", ".join(f'"{name}": {_kind(schema)}' for name, schema in fields.items())
        say(("  answer: ", "dim"), f"{{{form}}}")
    if isinstance(interrupt, Wait) and interrupt.outcome and interrupt.ended_at:
        say((f"  {interrupt.outcome.replace('_', ' ')}: ", "dim"), local_time(interrupt.ended_at))
    elif isinstance(interrupt, Wait) and interrupt.due:
        say(("  until: ", "dim"), local_time(interrupt.due))


def local_time(moment: datetime) -> str:
    """Spell a time in the terminal's zone."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def waiting_for(due: datetime | None, events: Sequence[str]) -> str:
    """Say what a thread waits for and until when, or nothing."""
    what = f" for {', '.join(map(brief, events))}" if events else ""
    until = f" until {local_time(due)}" if due else ""
    return f"waits{what}{until}" if what or until else ""


def answer_to(interrupt: Interrupt, text: str, *, by_number: bool = False) -> Any:
    """Return the answer that `text` stands for. `by_number` lets 1 mean the first choice."""
    question = describe_question(interrupt.value, interrupt.response_schema)
    if not question.choices or text.lstrip().startswith(("{", "[")):
        return _typed(question.schema, text)
    word, choices = text.strip().casefold(), [(whole(each.name), each) for each in question.choices]
    # An exact name wins over one in other letter case or a label, and those over a number.
    matching = [
        *(each for name, each in choices if name == text),
        *(c for name, c in choices if word in (name.casefold(), c.label.casefold() or None)),
        *(each for number, (_, each) in enumerate(choices, 1) if by_number and word == str(number)),
    ]
    if not matching:
        raise Failure(f"{text!r} is not one of: {', '.join(name for name, _ in choices)}.")
    return matching[0].answer


def ask(interrupt: Interrupt) -> Any:
    """Ask at the terminal until there is an answer. `EOFError` means that none will come."""
    question = describe_question(interrupt.value, interrupt.response_schema)
    fields, required = _fields(question), question.schema.get("required", ())
    while True:
        try:
            if not fields:
                return answer_to(interrupt, _line("> ", is_required=True), by_number=True)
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


def _fields(question: Question) -> dict[str, dict[str, Any]]:
    declared = {} if question.choices else question.schema.get("properties", {})
    return {name: each if isinstance(each, dict) else {} for name, each in declared.items()}


def _kind(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return " | ".join(map(brief, schema["enum"]))
    return " | ".join(str(each.get("type", "JSON")) for each in schema.get("anyOf", [schema]))
