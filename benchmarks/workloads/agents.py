"""Chats, documents and agents. Their models answer at once, from a script."""

import asyncio
from random import Random
from string import ascii_lowercase
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.trials import Trial
from benchmarks.workloads.flow import THREAD, looping, postgres_saver, sqlite_saver


def texts(count, length=200):
    """Random letters, which no compression could flatter much."""
    chance = Random(0)
    return ["".join(chance.choices(ascii_lowercase + " ", k=length)) for _ in range(count)]


def contents(state):
    return [message.content for message in state["messages"]]


def chatbot(lines, saver, schema=MessagesState):
    def reply(state):
        return {"messages": [AIMessage(lines[len(state["messages"])])]}

    return StateGraph(schema).add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)


def chat(saver, turns, schema=MessagesState):
    lines = texts(2 * turns)
    graph = chatbot(lines, saver, schema)

    def talk():
        for line in lines[::2]:
            state = graph.invoke({"messages": [HumanMessage(line)]}, THREAD)
        return contents(state)

    return Trial(talk, lines)


def sqlite_chat(place, turns=200):
    return chat(sqlite_saver(place), turns)


def postgres_chat(place, turns=200):
    return chat(postgres_saver(place), turns)


def delta_chat(place, turns=200):
    def extend(messages, batches):
        return [*messages, *(message for batch in batches for message in batch)]

    class Chat(TypedDict):
        messages: Annotated[list, DeltaChannel(extend)]

    return chat(sqlite_saver(place), turns, Chat)


async def concurrent_chats(place, threads=200, turns=3):
    opened = AsyncSqliteSaver.from_conn_string(str(place.folder / "threads.db"))
    saver = await place.stack.enter_async_context(opened)
    await saver.setup()
    lines = texts(2 * turns)

    async def reply(state):
        return {"messages": [AIMessage(lines[len(state["messages"])])]}

    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    graph = builder.compile(checkpointer=saver)

    async def talk(thread_id):
        config = {"configurable": {"thread_id": str(thread_id)}}
        for line in lines[::2]:
            state = await graph.ainvoke({"messages": [HumanMessage(line)]}, config)
        return contents(state)

    async def talk_at_once():
        return await asyncio.gather(*map(talk, range(threads)))

    return Trial(talk_at_once, [lines] * threads)


def carried_document(place, steps=100):
    class Work(TypedDict):
        count: int
        document: str

    given = {"count": 0, "document": texts(1, 1_000_000)[0]}
    graph = looping(steps, Work).compile(checkpointer=sqlite_saver(place))
    return Trial(lambda: graph.invoke(given, THREAD), given | {"count": steps})


@tool
def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def next_move(messages, calls):
    done = len(messages) // 2
    if done == calls:
        return AIMessage("Done.")
    return AIMessage("", tool_calls=[{"name": "double", "args": {"number": done}, "id": str(done)}])


class Scripted(BaseChatModel):
    """Asks for `calls` tool calls, one a turn; streamed, it says `tokens`."""

    calls: int = 0
    tokens: list[str] = []  # noqa: RUF012 (pydantic copies it)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=next_move(messages, self.calls))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for token in self.tokens:
            yield ChatGenerationChunk(message=AIMessageChunk(token))


def using_tools(agent, calls):
    def run():
        return contents(agent.invoke({"messages": [HumanMessage("Go.")]}, THREAD))[2::2]

    return Trial(run, [str(2 * number) for number in range(calls)])


def tool_agent(place, calls=100):
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([double]))
    builder.add_node("model", lambda state: {"messages": [next_move(state["messages"], calls)]})
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", tools_condition)
    return using_tools(builder.compile(checkpointer=InMemorySaver()), calls)


def langchain_agent(place, calls=50):
    agent = create_agent(Scripted(calls=calls), [double], checkpointer=InMemorySaver())
    return using_tools(agent, calls)


def streamed_tokens(place, count=10_000):
    tokens = texts(count, 4)
    model = Scripted(tokens=tokens)
    builder = StateGraph(MessagesState).add_edge(START, "reply")
    builder.add_node("reply", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph = builder.compile()

    def listen():
        chunks = graph.stream({"messages": [HumanMessage("Go.")]}, stream_mode="messages")
        return [chunk.content for chunk, _ in chunks if chunk.content]

    return Trial(listen, tokens)
