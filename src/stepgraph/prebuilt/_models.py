"""Get a chat model ready for an agent: bind its tools, and put the prompt before it."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.messages import SystemMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence
from langchain_core.tools import BaseTool

from stepgraph._runnable import RunnableCallable

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


PROMPT_RUNNABLE_NAME = "Prompt"


def field_of(state: Any, key: str) -> Any:
    """Return one key of a state that is a dict or an object, or `None`."""
    return state.get(key) if isinstance(state, dict) else getattr(state, key, None)


def prompt_runnable(prompt: Any) -> Runnable[Any, Any]:
    """Return the runnable that makes the model's input from the state."""
    if isinstance(prompt, str):
        prompt = SystemMessage(prompt)
    if prompt is None or isinstance(prompt, SystemMessage):
        opening = [] if prompt is None else [prompt]
        return RunnableCallable(
            lambda state: [*opening, *field_of(state, "messages")], name=PROMPT_RUNNABLE_NAME
        )
    if isinstance(prompt, Runnable):
        return prompt
    if inspect.iscoroutinefunction(prompt):
        return RunnableCallable(None, prompt, name=PROMPT_RUNNABLE_NAME)
    if callable(prompt):
        return RunnableCallable(prompt, name=PROMPT_RUNNABLE_NAME)
    raise ValueError(
        f"prompt is text, a SystemMessage, a function or a Runnable, not a {type(prompt).__name__}."
    )


def with_tools(model: Any, tools: Sequence[BaseTool], builtin: Sequence[dict[str, Any]]) -> Any:
    """Return `model`, which may be a `"provider:name"`, able to call the tools."""
    if isinstance(model, str):
        try:
            from langchain.chat_models import init_chat_model
        except ImportError as error:
            raise ImportError(
                f"Naming a model ({model!r}) needs LangChain: pip install langchain"
            ) from error
        model = init_chat_model(model)
    if needs_tools(model, tools, len(builtin)) and (tools or builtin):
        return model.bind_tools([*tools, *builtin])
    return model


def needs_tools(model: Any, tools: Sequence[BaseTool], num_builtin: int = 0) -> bool:
    """Tell whether `model` has no tools bound yet. Raise if it has others than `tools`."""
    step = _model_step(model)
    if not isinstance(step, RunnableBinding) or "tools" not in step.kwargs:
        return True
    bound = step.kwargs["tools"]
    names = {spec.get("function", spec).get("name") for spec in bound}
    missing = sorted({tool.name for tool in tools} - names)
    if missing or len(bound) != len(tools) + num_builtin:
        raise ValueError(
            f"The model has {len(bound)} tools bound and the agent has {len(tools) + num_builtin}"
            f"{f'; the model lacks {missing}' if missing else ''}. Give both the same tools, or "
            "pass the model without calling bind_tools()."
        )
    return False


def chat_model_of(model: Any) -> BaseChatModel:
    """Return the chat model inside a chain or binding."""
    from langchain_core.language_models import BaseChatModel

    step = _model_step(model)
    inner = step.bound if isinstance(step, RunnableBinding) else step
    if not isinstance(inner, BaseChatModel):
        raise TypeError(f"response_format needs a chat model, not a {type(inner).__name__}.")
    return inner


def _model_step(model: Any) -> Any:
    from langchain_core.language_models import BaseChatModel

    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((s for s in steps if isinstance(s, RunnableBinding | BaseChatModel)), model)
