"""`create_react_agent`: a model and its tools, in a loop."""

# No postponed annotations: users subclass these states, and `NotRequired` must be seen.

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypeAlias, get_type_hints

from langchain_core.messages import AnyMessage, BaseMessage, SystemMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict, TypeVar

from stepgraph._runnable import RunnableCallable
from stepgraph.constants import END, START
from stepgraph.graph.message import add_messages
from stepgraph.graph.state import CompiledStateGraph, StateGraph
from stepgraph.managed import RemainingSteps
from stepgraph.prebuilt._agent import Agent
from stepgraph.prebuilt._models import prompt_runnable, with_tools
from stepgraph.prebuilt.tool_node import ToolNode
from stepgraph.types import Checkpointer
from stepgraph.warnings import renamed

if TYPE_CHECKING:
    from stepgraph.store.base import BaseStore

__all__ = [
    "AgentState",
    "AgentStatePydantic",
    "AgentStateWithStructuredResponse",
    "AgentStateWithStructuredResponsePydantic",
    "Prompt",
    "StateSchema",
    "StateSchemaType",
    "StructuredResponse",
    "StructuredResponseSchema",
    "create_react_agent",
    "create_tool_calling_executor",
]

StructuredResponse: TypeAlias = dict[Any, Any] | BaseModel
StructuredResponseSchema: TypeAlias = dict[Any, Any] | type[BaseModel]


class AgentState(TypedDict):
    """The agent's default state. Subclass it to add keys."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class AgentStatePydantic(BaseModel):
    """`AgentState` as a Pydantic model."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: RemainingSteps = 25


class AgentStateWithStructuredResponse(AgentState):
    """The default state of an agent with a `response_format`."""

    structured_response: StructuredResponse


class AgentStateWithStructuredResponsePydantic(AgentStatePydantic):
    """`AgentStateWithStructuredResponse` as a Pydantic model."""

    structured_response: StructuredResponse


StateSchema = TypeVar("StateSchema", bound=AgentState | AgentStatePydantic, default=Any)
StateSchemaType: TypeAlias = type[StateSchema]
Prompt: TypeAlias = SystemMessage | str | Callable[[StateSchema], Any] | Runnable[StateSchema, Any]

_STRUCTURE = "generate_structured_response"


def create_react_agent(
    model: str | Runnable[Any, Any] | Callable[..., Any],
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: Prompt | None = None,
    response_format: StructuredResponseSchema | tuple[str, StructuredResponseSchema] | None = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Checkpointer = None,
    store: "BaseStore | None" = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
    config_schema: type[Any] | None = None,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Return a graph that alternates between `model` and `tools` until the model calls none.

    Args:
        model: A chat model, a `"provider:name"`, or a function `(state, runtime)` that returns a
            model with its tools bound.
        tools: Tools, functions or a `ToolNode`. A dict is a provider's own tool: it is bound to
            the model and not run here.
        prompt: A system message, or a function or runnable from the state to the model's input.
        response_format: A schema, or `(instructions, schema)`. One more call of the model at the
            end fills the key `structured_response`.
        pre_model_hook: A node to run before each call of the model. It may return
            `llm_input_messages` to change what the model sees and leave the history alone.
        post_model_hook: A node to run after each call of the model, before its tools.
        state_schema: A state with at least the keys of `AgentState`.
        version: `"v2"` runs each tool call as a task; `"v1"`, all of a message's calls as one.
        name: Names the graph, and the messages that the model writes.
        config_schema: Deprecated spelling of `context_schema`.
    """
    if config_schema is not None:
        renamed("config_schema", "context_schema")
    if version not in ("v1", "v2"):
        raise ValueError(f"version is 'v1' or 'v2', not {version!r}.")
    state_schema = _state_schema(state_schema, structured=response_format is not None)

    given = [] if isinstance(tools, ToolNode) else list(tools)
    builtin = [tool for tool in given if isinstance(tool, dict)]
    if not isinstance(tools, ToolNode):
        tools = ToolNode([tool for tool in given if not isinstance(tool, dict)])
    runnable_tools = list(tools.tools_by_name.values())
    if isinstance(model, str | Runnable) or not callable(model):
        model = with_tools(model, runnable_tools, builtin)
    agent = Agent(
        model=model,
        prompt=prompt_runnable(prompt),
        response_format=response_format,
        name=name,
        return_direct=frozenset(tool.name for tool in runnable_tools if tool.return_direct),
        entry="agent" if pre_model_hook is None else "pre_model_hook",
        exit=END if response_format is None else _STRUCTURE,
        one_task_per_call=version == "v2",
    )

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        state_schema, context_schema or config_schema
    )
    graph.add_node(
        "agent",
        RunnableCallable(agent.call_model, agent.acall_model),
        input_schema=state_schema if pre_model_hook is None else _with_llm_input(state_schema),
    )
    if runnable_tools:
        graph.add_node("tools", tools)
    if pre_model_hook is not None:
        graph.add_node("pre_model_hook", pre_model_hook).add_edge("pre_model_hook", "agent")
    if post_model_hook is not None:
        graph.add_node("post_model_hook", post_model_hook).add_edge("agent", "post_model_hook")
    if response_format is not None:
        restate = agent.generate_structured_response, agent.agenerate_structured_response
        graph.add_node(_STRUCTURE, RunnableCallable(*restate))
    _add_edges(graph, agent)
    return graph.compile(
        checkpointer=checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
    )


create_tool_calling_executor = create_react_agent


def _add_edges(graph: StateGraph[Any, Any, Any, Any], agent: Agent) -> None:
    graph.add_edge(START, agent.entry)
    has_hook = "post_model_hook" in graph.nodes
    if "tools" not in graph.nodes:
        if agent.exit != END:
            graph.add_edge("post_model_hook" if has_hook else "agent", agent.exit)
        return
    if has_hook:
        targets = [agent.entry, "tools", agent.exit]
        graph.add_conditional_edges("post_model_hook", agent.post_model_hook_router, targets)
    else:
        graph.add_conditional_edges("agent", agent.should_continue, ["tools", agent.exit])
    if agent.return_direct:
        graph.add_conditional_edges("tools", agent.route_tool_responses, [agent.entry, END])
    else:
        graph.add_edge("tools", agent.entry)


def _state_schema(given: type[Any] | None, *, structured: bool) -> type[Any]:
    default = AgentStateWithStructuredResponse if structured else AgentState
    if given is None:
        return default
    if missing := sorted(get_type_hints(default).keys() - get_type_hints(given).keys()):
        raise ValueError(
            f"The agent's state_schema lacks the keys {missing}. Subclass {default.__name__}."
        )
    return given


def _with_llm_input(schema: Any) -> type[Any]:
    if issubclass(schema, BaseModel):
        field: Any = (list[AnyMessage], [])
        return create_model("ModelInput", __base__=schema, llm_input_messages=field)

    class ModelInput(schema):  # type: ignore[misc]
        llm_input_messages: list[AnyMessage]

    return ModelInput
