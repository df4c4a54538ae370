"""Assistants as MCP tools. A call is a run on a thread of its own."""

from __future__ import annotations

import asyncio
import re
from typing import Any, Final

import anyio
from mcp import MCPError, types

from stepgraph._json import dumps, jsonable
from stepgraph.constants import ERROR, INTERRUPT
from stepgraph.errors import suggest
from stepgraph.server import limits
from stepgraph.server.access import Access
from stepgraph.server.errors import Refusal
from stepgraph.server.logs import about, logger
from stepgraph.server.models import AssistantSearch, RunCreate
from stepgraph.server.records.assistants import ASSISTANTS, Assistant
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.records.table import Page
from stepgraph.server.refusals import logged_refusal
from stepgraph.server.routes.assistants import search_conditions
from stepgraph.server.runs import following
from stepgraph.server.runs.intake import accept

# MCP allows longer names, and dots. The models that are handed these tools do not.
_NAME_LENGTH: Final = 64
_NOT_IN_NAMES: Final = re.compile(r"[^A-Za-z0-9_-]+")
_TOOLS_PER_PAGE: Final = 100


class Tools:
    """The tools that one caller has: the assistants that a search of theirs would find."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def list_tools(
        self, context: Any, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        """Answer `tools/list`."""
        cursor = (params and params.cursor) or "0"
        if not re.fullmatch(r"[0-9]{1,9}", cursor):
            raise MCPError(types.INVALID_PARAMS, f"{cursor!r:.80} is not a cursor of tools/list.")
        assistants, end = await self._by_name(), int(cursor) + _TOOLS_PER_PAGE
        page = list(assistants.items())[int(cursor) : end]
        return types.ListToolsResult(
            tools=[await self._tool(name, assistant) for name, assistant in page],
            next_cursor=str(end) if end < len(assistants) else None,
        )

    async def call_tool(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        """Answer `tools/call`. What a model could put right is a result marked as an error."""
        assistants = await self._by_name()
        if params.name not in assistants:
            hint = suggest(params.name, assistants)
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name!r:.80}.{hint}")
        request = RunCreate(
            assistant_id=assistants[params.name].assistant_id,
            input=params.arguments or {},
            stream_mode=[],
        )
        try:
            run = await accept(self._access, None, request)
            return _result(run, await following.output_of(self._access, await self._wait(run)))
        except Exception as error:
            return _failure(str(logged_refusal(error)))

    async def _wait(self, run: RunRecord) -> RunRecord | None:
        server = self._access.server
        try:
            return await following.until_ended(server, run.run_id)
        except asyncio.CancelledError:
            # The client has gone, and nobody else knows of this run to collect its result.
            with anyio.CancelScope(shield=True):
                reason = "client disconnected"
                await following.cancel(server, run.thread_id, [run.run_id], "interrupt", reason)
            raise

    async def _by_name(self) -> dict[str, Assistant]:
        """Name each assistant's tool. Of two with one name, the later gets its id added."""
        named: dict[str, Assistant] = {}
        page = Page("builtin DESC, created, assistant_id", limits.PAGE_SIZE)
        try:
            where = await search_conditions(AssistantSearch(limit=page.limit), self._access)
            found = await self._access.server.sql.read(ASSISTANTS.search, where, page)
        except Exception as error:
            raise MCPError(types.INTERNAL_ERROR, str(logged_refusal(error))) from None
        for assistant in found:
            name = _tool_name(assistant.name)
            if not name or name in named:
                name = _tool_name(f"{name[:27]}_{assistant.assistant_id}")
            named.setdefault(name, assistant)
        return named

    async def _tool(self, name: str, assistant: Assistant) -> types.Tool:
        schema: dict[str, Any] = {}
        try:
            async with self._access.graph_of_assistant(assistant) as graph:
                schema = jsonable(graph.get_input_jsonschema())
        except Exception as error:
            # A factory that needs a config, or a state with no JSON Schema, hides no other tool.
            if not isinstance(error, Refusal):
                logger.warning("a tool has no schema", extra=about(tool=name, error=repr(error)))
        return types.Tool(
            name=name,
            title=assistant.name,
            description=assistant.description or f"Runs the assistant {assistant.name}.",
            input_schema=_as_object(schema),
        )


def _tool_name(text: str) -> str:
    return _NOT_IN_NAMES.sub("_", text).strip("_")[:_NAME_LENGTH]


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema whose top is an object, as MCP requires."""
    if "$ref" in schema:  # That of a recursive state.
        definitions = schema["$defs"]
        schema = definitions[schema["$ref"].rpartition("/")[2]] | {"$defs": definitions}
    return schema if schema.get("type") == "object" else {"type": "object"}


def _result(run: RunRecord, output: Any) -> types.CallToolResult:
    fields = jsonable(output) if isinstance(output, dict) else None
    if fields and ERROR in fields:
        return _failure(f"The run failed. {fields[ERROR]['error']}: {fields[ERROR]['message']}")
    if fields and INTERRUPT in fields:
        return _failure(
            f"The run paused to ask {dumps(fields[INTERRUPT]).decode()}. A tool cannot answer. "
            f"To go on, resume thread {run.thread_id} through the server's own API."
        )
    text = types.TextContent(text=dumps(output).decode())
    return types.CallToolResult(content=[text], structured_content=fields)


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
