"""What `run` prints while a graph runs: text for people, or JSON lines for programs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage

from stepgraph.cli import questions
from stepgraph.cli.output import brief, print_json, say, whole
from stepgraph.constants import INTERRUPT
from stepgraph.engine.waits import takes_answer
from stepgraph.types import Interrupt, StateSnapshot

_WIDTH = 200


class JsonLines:
    """Prints each chunk as `{"type", "ns", "data"}`, between a `start` and an `end`."""

    def __init__(self) -> None:
        self.out = sys.stdout  # The graph's own prints are sent elsewhere while it runs.

    def start(self, thread_id: str) -> None:
        """Name the thread."""
        print_json({"type": "start", "ns": [], "data": {"thread_id": thread_id}}, self.out)

    def chunk(self, ns: Sequence[str], mode: str, data: Any) -> None:
        """Print a stream chunk."""
        print_json({"type": mode, "ns": ns, "data": data}, self.out)

    def stop(self, error: BaseException) -> None:
        """Print the error that ended the run."""
        self.chunk((), "error", error)

    def end(self, state: StateSnapshot, commands: Sequence[str], usage: dict[str, Any]) -> None:
        """Print the thread's state, the tokens used, and the commands that continue it."""
        status = "paused" if commands else "finished"
        fields = {key: getattr(state, key) for key in ("values", "next", "interrupts")}
        self.chunk((), "end", {"status": status, **fields, "commands": commands, "usage": usage})


class Text:
    """Prints each node's name, then its tokens, tool calls and writes, as they come."""

    def __init__(self) -> None:
        self.heading: str | None = None
        self.open_message: object = None  # The id of the message whose line is unfinished.
        self.calls: dict[str, dict[str | None, AIMessageChunk]] = {}  # By heading, then message.
        self.asked: set[str] = set()

    def start(self, thread_id: str) -> None:
        """Name the thread."""
        say((f"thread {thread_id}", "dim"))

    def chunk(self, ns: Sequence[str], mode: str, data: Any) -> None:
        """Print a stream chunk."""
        path = [name for part in ns if not (name := part.partition(":")[0]).isdigit()]
        if mode == "messages":
            message, metadata = data
            self._message(" › ".join([*path, metadata.get("langgraph_node", "")]), message)
        elif mode == "custom":
            self._end_line()
            say((f"  · {brief(data, _WIDTH)}", "dim"))
        else:
            for node, update in data.items():
                if node not in (INTERRUPT, "__metadata__"):
                    self._update(" › ".join([*path, node]), update)

    def question(self, question: Interrupt) -> None:
        """Print a question, unless it is the one just shown."""
        self._end_line()
        self.heading = None
        if question.id not in self.asked:
            self.asked.add(question.id)
            questions.show(question)

    def stop(self, error: BaseException) -> None:
        """End the current line, so that an error can be printed."""
        self._end_line()

    def end(self, state: StateSnapshot, commands: Sequence[str], usage: dict[str, Any]) -> None:
        """Print the tokens used, and the result or else what the thread waits for."""
        self._end_line()
        for model, used in usage["by_model"].items():
            figures = "{input_tokens:,} in, {output_tokens:,} out".format(**used)
            say((f"tokens {figures} ({model})", "dim"))
        if not commands:
            say(("finished", "bold green"))
            for key, value in _entries(state.values):
                say((f"  {key}", "dim"), whole(value, indent="    "))
            return
        for question in state.interrupts:
            self.question(question)
        where = f"before {', '.join(state.next)}"
        if state.interrupts:
            where = "for an answer" if any(map(takes_answer, state.interrupts)) else "to wait"
        say(("paused", "bold yellow"), f" {where}. To go on:")
        for command in commands:
            say(f"  {command}")

    def _message(self, heading: str, message: BaseMessage) -> None:
        if isinstance(message, AIMessageChunk):
            if message.tool_call_chunks:
                calls = self.calls.setdefault(heading, {})
                calls[message.id] = calls[message.id] + message if message.id in calls else message
            self._token(heading, message)
            return
        self._show_heading(heading)
        if isinstance(message, ToolMessage):
            say((f"  {message.name or 'tool'}: ", "dim"), brief(message.text, _WIDTH))
        elif message.text:
            say("  ", whole(message.text, indent="  "))
        self._calls(message)

    def _token(self, heading: str, token: AIMessageChunk) -> None:
        if not token.text:
            return
        if self.open_message != (heading, token.id):
            self._show_heading(heading)
            say("  ", end="")
            self.open_message = (heading, token.id)
        say(whole(token.text, indent="  "), end="")

    def _calls(self, message: BaseMessage) -> None:
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            say((f"  → {call['name']} ", "cyan"), brief(call["args"], _WIDTH))

    def _update(self, heading: str, update: Any) -> None:
        self._show_heading(heading)
        for message in self.calls.pop(heading, {}).values():
            self._calls(message)
        is_several = isinstance(update, list) and all(isinstance(each, dict) for each in update)
        for each in update if is_several else [update]:
            for key, value in _entries(each):
                say((f"  {key}", "dim"), brief(value, _WIDTH))
        self.heading = None

    def _show_heading(self, heading: str) -> None:
        self._end_line()
        if heading != self.heading:
            self.heading = heading
            say(("● ", "blue"), (heading, "bold"))

    def _end_line(self) -> None:
        if self.open_message is not None:
            self.open_message = None
            say()


def _entries(values: Any) -> list[tuple[str, Any]]:
    """Return a state's or an update's keys and values, except messages, which were streamed."""
    if not isinstance(values, dict):
        return [] if values is None else [("", values)]
    return [(f"{key}: ", value) for key, value in values.items() if not _is_messages(value)]


def _is_messages(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(item, BaseMessage) for item in items)
