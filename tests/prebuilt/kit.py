"""A scripted chat model, and shorthands for tool calls. Imports neither engine."""

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.version import VERSION
from packaging.version import Version

THREAD = {"configurable": {"thread_id": "t"}}


def call(name, id=None, /, **args):
    return {"name": name, "args": args, "id": id or name, "type": "tool_call"}


def asking(*calls):
    return AIMessage("", tool_calls=list(calls))


def contents(state):
    return [message.content for message in state["messages"]]


class Scripted(BaseChatModel):
    """Says its lines in order, and keeps what it was shown. A line is text, or a list of calls."""

    lines: list
    shown: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        line = self.lines[len(self.shown)]
        self.shown.append(messages)
        message = AIMessage(line) if isinstance(line, str) else asking(*line)
        return ChatResult(generations=[ChatGeneration(message=message)])


def needs_core(version, reason):
    """Skip a test where langchain-core is older than `version`."""
    too_old = Version(VERSION) < Version(version)
    return pytest.mark.skipif(too_old, reason=f"needs langchain-core {version}: {reason}")
