"""A tool, together with the results of inspecting it once."""

from __future__ import annotations

from functools import partial
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool

from stepgraph.drivers.asynchronous import in_thread
from stepgraph.prebuilt._direct import DirectCall
from stepgraph.prebuilt._injection import Injection
from stepgraph.prebuilt._once import given_reply, guard_of


def _is_sync_only(tool: BaseTool) -> bool:
    """Tell whether `ainvoke` would only run the tool's sync code in a thread."""
    kind = type(tool)
    if kind in (StructuredTool, Tool):
        return not vars(tool)["coroutine"]
    async_methods = ("ainvoke", "arun", "_arun")
    return all(getattr(kind, name, None) is getattr(BaseTool, name) for name in async_methods)


class BoundTool:
    """Holds a tool's injected arguments and, where it has one, its fast path."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self.injection = Injection(tool)
        self._direct = DirectCall.of(tool, "func")
        self._adirect = DirectCall.of(tool, "coroutine")
        self._is_sync_only = _is_sync_only(tool)
        self._settings = dict(vars(tool)) if type(tool) in (StructuredTool, Tool) else {}

    def is_current(self, tool: BaseTool) -> bool:
        """Tell whether `tool` is this one, and nobody has assigned to its fields since."""
        return tool is self.tool and self._settings.items() <= vars(tool).items()

    def call(self, call: ToolCall, arguments: dict[str, Any], config: RunnableConfig) -> Any:
        """Return the tool's output for `call`, made with `arguments`."""
        if guard := guard_of(self.tool, call, config):
            work = partial(self._call, call, arguments, config)
            return guard.run(work, partial(given_reply, call))
        return self._call(call, arguments, config)

    async def acall(self, call: ToolCall, arguments: dict[str, Any], config: RunnableConfig) -> Any:
        """Async form of `call`."""
        if guard := guard_of(self.tool, call, config):
            work = partial(self._acall, call, arguments, config)
            return await guard.arun(work, partial(given_reply, call))
        return await self._acall(call, arguments, config)

    def _call(self, call: ToolCall, arguments: dict[str, Any], config: RunnableConfig) -> Any:
        if self._direct and call["id"] is not None and self._direct.is_unobserved(config):
            return self._direct.run(arguments, call["id"], config)
        return self.tool.invoke({**call, "args": arguments, "type": "tool_call"}, config)

    async def _acall(
        self, call: ToolCall, arguments: dict[str, Any], config: RunnableConfig
    ) -> Any:
        if self._is_sync_only:
            # LangChain would use the event loop's executor, which has few threads.
            return await in_thread(lambda: self._call(call, arguments, config))
        if self._adirect and call["id"] is not None and self._adirect.is_unobserved(config):
            return await self._adirect.arun(arguments, call["id"], config)
        return await self.tool.ainvoke({**call, "args": arguments, "type": "tool_call"}, config)
