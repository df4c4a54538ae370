"""Which failures of a tool are reported to the model, and in what words."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable
from types import UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin, get_type_hints

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stepgraph.errors import GraphBubbleUp, is_invalid_resume

# Prompts and tests match on the opening words of these messages, so those are LangGraph's.
INVALID_TOOL_NAME_ERROR_TEMPLATE = (
    "Error: {requested_tool} is not a valid tool. Choose one of [{available_tools}]."
)
TOOL_CALL_ERROR_TEMPLATE = "Error: {error}\nCorrect the call and try again."
TOOL_EXECUTION_ERROR_TEMPLATE = (
    "Error executing tool '{tool_name}' with kwargs {tool_kwargs} with error:\n"
    " {error}\nCorrect the call and try again."
)
TOOL_INVOCATION_ERROR_TEMPLATE = (
    "Error invoking tool '{tool_name}' with kwargs {tool_kwargs} with error:\n"
    " {error}\nCorrect the arguments and try again."
)

ErrorHandling: TypeAlias = (
    bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]
)


class ToolInvocationError(ToolException):
    """The model's arguments do not fit the tool's schema.

    Attributes:
        source: Pydantic's error.
        filtered_errors: Those of its details that the model can do something about.
    """

    def __init__(
        self,
        tool_name: str,
        source: ValidationError,
        tool_kwargs: dict[str, Any],
        filtered_errors: list[ErrorDetails] | None = None,
    ) -> None:
        faults = (
            source if filtered_errors is None else "\n".join(map(_format_detail, filtered_errors))
        )
        self.message = TOOL_INVOCATION_ERROR_TEMPLATE.format(
            tool_name=tool_name, tool_kwargs=tool_kwargs, error=faults
        )
        super().__init__(self.message)
        self.tool_name = tool_name
        self.tool_kwargs = tool_kwargs
        self.source = source
        self.filtered_errors = filtered_errors


def _format_detail(detail: ErrorDetails) -> str:
    place = ".".join(map(str, detail["loc"]))
    return f"{place}: {detail['msg']}" if place else detail["msg"]


def bad_arguments(
    call: ToolCall, error: ValidationError, injected: Collection[str]
) -> ToolInvocationError:
    """Restate `error` without the injected arguments, which the model must not see."""
    details = [d for d in error.errors() if not d["loc"] or d["loc"][0] not in injected]
    for detail in details:
        if isinstance(given := detail["input"], dict):
            detail["input"] = {name: value for name, value in given.items() if name not in injected}
    restated = ToolInvocationError(call["name"], error, call["args"], details)
    restated.__cause__ = error
    return restated


def report_bad_arguments(error: Exception) -> str:
    """The default handler: report invalid arguments to the model, and raise any other error."""
    if isinstance(error, ToolInvocationError):
        return error.message
    raise error


def is_control_flow(error: Exception) -> bool:
    """Tell whether `error` is meant for the engine, and so must pass through every handler."""
    return isinstance(error, GraphBubbleUp) or is_invalid_resume(error)


def error_reply(call: ToolCall, content: str) -> ToolMessage:
    """Return the message that tells the model that `call` failed."""
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="error")


def unknown_tool_reply(call: ToolCall, known: Iterable[str]) -> ToolMessage:
    """Return the message that tells the model which tools there are."""
    content = INVALID_TOOL_NAME_ERROR_TEMPLATE.format(
        requested_tool=call["name"], available_tools=", ".join(known)
    )
    return error_reply(call, content)


def handled_types(handling: ErrorHandling) -> tuple[type[Exception], ...]:
    """Return the exceptions that a value of `handle_tool_errors` covers."""
    if not handling:
        return ()
    if isinstance(handling, tuple):
        return handling
    if isinstance(handling, type):
        return (handling,)
    return _annotated_types(handling) if callable(handling) else (Exception,)


def _annotated_types(handler: Callable[..., str]) -> tuple[type[Exception], ...]:
    first = next(iter(inspect.signature(handler).parameters), "")
    hint = (
        get_type_hints(handler).get(first, Exception) if inspect.isroutine(handler) else Exception
    )
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise ValueError(
            "The first parameter of a handle_tool_errors function says what it handles, so it "
            f"must be annotated with an exception class or a union of them, not {hint!r}."
        )
    return kinds


def describe(error: Exception, handling: ErrorHandling) -> str:
    """Return what the model is told about a handled `error`."""
    if isinstance(handling, str):
        return handling
    if isinstance(handling, bool | tuple | type):
        return TOOL_CALL_ERROR_TEMPLATE.format(error=repr(error))
    if callable(handling):
        return handling(error)
    raise ValueError(
        "handle_tool_errors takes a bool, a message, a function, or exception classes in a "
        f"tuple, not {handling!r}."
    )
