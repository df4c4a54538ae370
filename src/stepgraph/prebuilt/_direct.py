"""Call a plain `@tool` function without `tool.invoke`, when nothing could tell the difference.

`invoke` inspects the function and its schema anew on each call, and reports to callbacks. That
costs many times a whole step of the engine. Here the inspection is done once, and any tool or call
with a feature that is not reproduced takes the ordinary route.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from types import FunctionType
from typing import Any, get_type_hints

from langchain_core.callbacks import CallbackManager
from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools.base import _is_injected_arg_type, get_all_basemodel_annotations
from pydantic import BaseModel

from stepgraph.prebuilt._injection import type_hints
from stepgraph.prebuilt._replies import is_content_block, msg_content_output

# LangChain gives parameters of these names a meaning of its own.
_RESERVED = frozenset({"args", "kwargs", "callbacks", "config", "run_manager", "self"})
_BYPASSED = ("invoke", "ainvoke", "run", "arun", "_run", "_arun")
_TOOLS = "langchain_core.tools"


class DirectCall:
    """The short route to one function of a tool: its `func` or its `coroutine`."""

    def __init__(
        self, tool: StructuredTool, function: Callable[..., Any], hints: dict[str, Any]
    ) -> None:
        schema: Any = tool.args_schema
        self._tool = tool
        self._function = function
        self._schema: type[BaseModel] = schema
        self._fields = tuple(schema.model_fields)
        self._id_fields = [
            name
            for name, hint in get_all_basemodel_annotations(schema).items()
            if _is_injected_arg_type(hint, InjectedToolCallId)
        ]
        self._injected = [name for name, hint in hints.items() if _is_injected_arg_type(hint)]
        bare_hints = get_type_hints(function).items()
        self._config_names = [name for name, hint in bare_hints if hint is RunnableConfig][:1]

    @classmethod
    def of(cls, tool: BaseTool, attribute: str) -> DirectCall | None:
        """Return the short route to `tool.func` or `tool.coroutine`, if it has one."""
        if type(tool) is not StructuredTool or not _is_plain(tool):
            return None
        function = getattr(tool, attribute)
        if not inspect.isroutine(function) or (hints := type_hints(function)) is None:
            return None
        special = _RESERVED.intersection(inspect.signature(function).parameters)
        if any(hints.get(name) is not RunnableConfig for name in special):
            return None
        # With two functions, LangChain takes the injected parameters of both from the first.
        if tool.func and function is not tool.func and hints != type_hints(tool.func):
            return None
        return cls(tool, function, hints)

    def is_unobserved(self, config: RunnableConfig) -> bool:
        """Tell whether no handler, tracer or patch of LangChain would see this call."""
        callbacks = config.get("callbacks")
        # A tool can send custom events only under a parent run, which `invoke` would supply.
        if getattr(callbacks, "parent_run_id", None) is None:
            return False
        return _is_unpatched() and not CallbackManager.configure(callbacks).handlers

    def run(self, arguments: dict[str, Any], call_id: str, config: RunnableConfig) -> Any:
        """Do what `tool.invoke` does with a tool call."""
        kwargs = self._validated(arguments, call_id, config)
        return self._reply(_context(config).run(self._function, **kwargs), call_id)

    async def arun(self, arguments: dict[str, Any], call_id: str, config: RunnableConfig) -> Any:
        """Do what `tool.ainvoke` does with a tool call."""
        kwargs = self._validated(arguments, call_id, config)

        async def call() -> Any:
            return await self._function(**kwargs)

        return self._reply(await asyncio.create_task(call(), context=_context(config)), call_id)

    def _validated(
        self, arguments: dict[str, Any], call_id: str, config: RunnableConfig
    ) -> dict[str, Any]:
        kwargs = {}
        if self._fields:
            arguments.update(dict.fromkeys(self._id_fields, call_id))
            model = self._schema.model_validate(arguments)
            kwargs = {name: getattr(model, name) for name in self._fields}
            for name in self._injected:
                if name in arguments:
                    kwargs[name] = arguments[name]
                elif name == "tool_call_id":
                    kwargs[name] = call_id
        for name in self._config_names:
            kwargs[name] = config
        return kwargs

    def _reply(self, output: Any, call_id: str) -> Any:
        if not isinstance(output, str):
            items = output if isinstance(output, list) and output else [output]
            if all(isinstance(item, ToolOutputMixin) for item in items):
                return output
            if isinstance(output, Sequence) and all(map(_is_text_or_block, output)):
                output = list(output)
            output = msg_content_output(output)
        return ToolMessage(
            output, artifact=None, tool_call_id=call_id, name=self._tool.name, status="success"
        )


def _is_text_or_block(item: Any) -> bool:
    return isinstance(item, str) or is_content_block(item)


def _context(config: RunnableConfig) -> Context:
    context = copy_context()
    context.run(var_child_runnable_config.set, config)
    return context


def _is_plain(tool: StructuredTool) -> bool:
    schema = tool.args_schema
    return (
        tool.callbacks is None
        and not (tool.verbose or tool.handle_tool_error or tool.handle_validation_error)
        and tool.response_format == "content"
        and vars(tool).keys().isdisjoint(_BYPASSED)
        and isinstance(schema, type)
        and issubclass(schema, BaseModel)
        and _dumps_exactly_its_fields(schema)
        and _RESERVED.isdisjoint(schema.model_fields)
    )


def _dumps_exactly_its_fields(schema: type[BaseModel]) -> bool:
    """LangChain passes the function the keys of `model_dump()`."""
    return not (
        schema.__pydantic_root_model__
        or schema.model_config.get("extra") == "allow"
        or schema.model_computed_fields
        or schema.__pydantic_decorators__.model_serializers
        or any(
            field.exclude or field.serialization_alias or getattr(field, "exclude_if", None)
            for field in schema.model_fields.values()
        )
    )


def _is_unpatched() -> bool:
    """Monitoring agents and test doubles replace these methods instead of adding a handler."""
    for name in _BYPASSED:
        method = getattr(StructuredTool, name)
        if type(method) is not FunctionType or method.__globals__.get("__package__") != _TOOLS:
            return False
    return True
