"""A node that checks tool calls against their schemas without running anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, create_schema_from_function
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel, ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from stepgraph._runnable import RunnableCallable
from stepgraph.prebuilt._tool_errors import TOOL_CALL_ERROR_TEMPLATE
from stepgraph.prebuilt.tool_node import messages_in

__all__ = ["ValidationNode"]


def _default_format(error: BaseException, _call: ToolCall, _schema: type[BaseModel]) -> str:
    return TOOL_CALL_ERROR_TEMPLATE.format(error=repr(error))


class ValidationNode(RunnableCallable):
    """Replies to each tool call of the last message with its validated arguments, as JSON.

    For invalid arguments the reply is `format_error(error, call, schema)`, and has `is_error` in
    its `additional_kwargs`.
    """

    def __init__(
        self,
        schemas: Sequence[BaseTool | type[BaseModel] | Callable[..., Any]],
        *,
        format_error: Callable[[BaseException, ToolCall, type[BaseModel]], str] | None = None,
        name: str = "validation",
        tags: list[str] | None = None,
    ) -> None:
        super().__init__(self._func, None, name=name, tags=tags, trace=False)
        self._format_error = format_error or _default_format
        self.schemas_by_name: dict[str, type[BaseModel]] = dict(map(_named_schema, schemas))

    def _func(self, input: Any) -> Any:
        last = messages_in(input, "messages", "ValidationNode")[-1]
        if not isinstance(last, AIMessage):
            raise ValueError(
                f"ValidationNode needs an AIMessage last, not a {type(last).__name__}."
            )
        replies = [self._check(call) for call in last.tool_calls]
        return replies if isinstance(input, list) else {"messages": replies}

    def _check(self, call: ToolCall) -> ToolMessage:
        schema: Any = self.schemas_by_name[call["name"]]
        flags = {}
        try:
            if issubclass(schema, BaseModel):
                content = schema.model_validate(call["args"]).model_dump_json()
            else:
                content = schema.validate(call["args"]).json()
        except (ValidationError, ValidationErrorV1) as error:
            content = self._format_error(error, call, schema)
            flags["is_error"] = True
        return ToolMessage(
            content, name=call["name"], tool_call_id=call["id"], additional_kwargs=flags
        )


def _named_schema(source: Any) -> tuple[str, Any]:
    if isinstance(source, BaseTool):
        if not isinstance(source.args_schema, type):
            raise ValueError(f"Tool {source.name!r} has no Pydantic args_schema to validate with.")
        return source.name, source.args_schema
    if is_basemodel_subclass(source):
        return source.__name__, source
    if callable(source):
        return source.__name__, create_schema_from_function("Validation", source)
    raise ValueError(f"ValidationNode takes models, tools and functions, not {source!r}.")
