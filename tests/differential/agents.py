"""The chat model and the tools of wide cases."""

from typing import Annotated

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import InjectedToolCallId, StructuredTool
from pydantic import create_model

from tests.differential.cases import END


class Echo(BaseChatModel):
    """Answers with its prompt, in two tokens if it is streamed."""

    @property
    def _llm_type(self):
        return "echo"

    def _generate(self, messages, stop=None, run_manager=None):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(messages[-1].text + "!"))])

    def _stream(self, messages, stop=None, run_manager=None):
        for token in messages[-1].text, "!":
            yield ChatGenerationChunk(message=AIMessageChunk(token))


MODEL = Echo()
Arguments = create_model(
    "Arguments", kind=str, word=str, call_id=Annotated[str, InjectedToolCallId]
)


def calling(kinds, word):
    """Return a message that calls the tool once for each kind."""
    calls = [
        {"name": "act", "args": {"kind": kind, "word": f"{word}.{n}"}, "id": f"{word}.{n}"}
        for n, kind in enumerate(kinds)
    ]
    return AIMessage(word, tool_calls=calls)


def tool(function, is_async):
    return StructuredTool(
        name="act",
        description="Does what its kind says.",
        args_schema=Arguments,
        **{"coroutine" if is_async else "func": function},
    )


def tool_result(lib, kind, word, call_id, names, outer):
    """Do what a tool of this kind does. `names` and `outer` are the nodes that it may go to."""
    message = ToolMessage(word, tool_call_id=call_id)
    if kind == "says":
        lib.get_stream_writer()(word)
    elif kind == "asks":
        return lib.interrupt(f"{word}?")
    elif kind == "writes":
        return lib.Command(update={"messages": [message], "log": [word]})
    elif kind == "goto":
        return lib.Command(update={"messages": [message]}, goto=names[-1] if names else END)
    elif kind == "handoff" and outer:
        return lib.Command(graph=lib.Command.PARENT, update={"messages": [message]}, goto=outer[-1])
    return word
