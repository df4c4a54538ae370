"""Converts between the parts of A2A messages and a graph's input, answers and output."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Collection, Sequence
from typing import Any

from a2a.helpers import new_data_part
from a2a.types import Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict
from langchain_core.messages import AIMessage, convert_to_messages

from stepgraph._json import dumps, jsonable
from stepgraph.types import Interrupt


def graph_input(parts: Sequence[Part], input_keys: Collection[str]) -> dict[str, Any]:
    """Return the input: text and files make a user's message, and data parts give other keys."""
    given: dict[str, Any] = {}
    blocks = []
    for part in parts:
        if not part.HasField("data"):
            blocks.append(_content_block(part))
        elif isinstance(data := _data(part), dict):
            given |= data
        else:
            raise InvalidParamsError("A data part must be an object with keys of the input.")
    if not blocks:
        return given
    if input_keys and "messages" not in input_keys:
        raise ContentTypeNotSupportedError(
            "This agent's input has no `messages`, so it takes no text or files. "
            f"Send a data part with keys among: {', '.join(sorted(input_keys))}."
        )
    is_text = all(each["type"] == "text" for each in blocks)
    content = "\n".join(each["text"] for each in blocks) if is_text else blocks
    return given | {"messages": [{"role": "user", "content": content}]}


def answer(parts: Sequence[Part]) -> Any:
    """Return what `interrupt()` is to return: the value of a data part, or else the text."""
    values = [_data(part) for part in parts if part.HasField("data")]
    if len(values) == 1 and values[0] is not None:
        return values[0]
    if values or not all(part.HasField("text") for part in parts):
        raise InvalidParamsError("Answer with text, or with one data part that is not null.")
    return "\n".join(part.text for part in parts)


def question_parts(interrupts: Sequence[Interrupt]) -> list[Part]:
    """Return a pause's questions, as text for a model to read and as data for a program."""
    values = [each.value for each in interrupts]
    lines = [each if isinstance(each, str) else dumps(each).decode() for each in values]
    text = "\n".join(lines) or "The agent stopped at a breakpoint. Send any message to go on."
    return [Part(text=text), new_data_part({"interrupts": jsonable(interrupts)})]


def output_parts(output: Any) -> list[Part]:
    """Return the agent's reply if its output ends with one, or else the whole output as data."""
    messages = output.get("messages") if isinstance(output, dict) else None
    if isinstance(messages, list) and messages:
        try:
            [last] = convert_to_messages(messages[-1:])
        except (NotImplementedError, ValueError):  # The key holds something other than messages.
            last = None
        if isinstance(last, AIMessage) and last.text:
            structured = output.get("structured_response")
            more = [] if structured is None else [new_data_part(jsonable(structured))]
            return [Part(text=str(last.text)), *more]
    return [new_data_part(jsonable(output))]


def _content_block(part: Part) -> dict[str, Any]:
    if part.HasField("text"):
        return {"type": "text", "text": part.text}
    family = part.media_type.partition("/")[0]
    block = {"type": family if family in ("image", "audio", "video") else "file"}
    if part.media_type:
        block["mime_type"] = part.media_type
    if part.HasField("url"):
        return block | {"url": part.url}
    if part.HasField("raw"):
        return block | {"base64": b64encode(part.raw).decode()}
    raise InvalidParamsError("A part must have one of text, data, url and raw.")


def _data(part: Part) -> Any:
    return _with_integers(MessageToDict(part.data))


def _with_integers(value: Any) -> Any:
    """Undo protobuf's making a float of every number, which an `int` key would refuse."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
