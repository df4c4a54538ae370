"""A fast path that calls a plain `@tool` function without going through `tool.invoke`.

`invoke` inspects the function and its schema again on each call, and reports to callbacks, which
costs several times a whole step of the engine. Here the inspection is done once. The fast path is
used only if the tool has no feature that is not reproduced here, and no callback handler or patch
would observe the call. `tests/prebuilt/test_direct_calls.py` compares the two paths; it must pass
on both the oldest and the newest langchain-core that we support.
"""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import Callable
from contextvars import Context, copy_context
from types import FunctionType
from typing import Any, get_type_hints

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools.base import (
    _format_output,
    _is_injected_arg_type,
    get_all_basemodel_annotations,
)
from langchain_core.version import VERSION
from pydantic import BaseModel

from stepgraph.prebuilt._injection import type_hints

# LangChain gives parameters of these names a meaning of its own.
_RESERVED = frozenset({"args", "kwargs", "callbacks", "config", "run_manager", "self"})
_BYPASSED = ("invoke", "ainvoke", "run", "arun", "_run", "_arun")
_TOOLS = "langchain_core.tools"
# Older versions pass defaults and injected arguments by other rules, which are not reproduced.
_OLD_CORE = [*map(int, re.findall(r"\d+", VERSION))] < [1, 4, 7]


class DirectCall:
    """The fast path for one function of a tool: its `func` or its `coroutine`."""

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
        """Return the fast path for `tool.func` or `tool.coroutine`, if it has one."""
        if _OLD_CORE or type(tool) is not StructuredTool or not _is_plain(tool):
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
        # LangChain's own function, because its rules for content differ between its versions.
        return _format_output(output, None, call_id, self._tool.name, "success")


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
    """LangChain passes the keys of `model_dump()`. Tell whether those are just the fields."""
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
    """Tell whether the methods that we skip are LangChain's own. Tracing vendors patch them."""
    for name in _BYPASSED:
        method = getattr(StructuredTool, name)
        if type(method) is not FunctionType or method.__globals__.get("__package__") != _TOOLS:
            return False
    return True
