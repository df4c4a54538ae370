"""Shapes for asking a person to review an action, as agent inboxes expect them."""

from typing import Any, Literal

from typing_extensions import TypedDict

__all__ = ["ActionRequest", "HumanInterrupt", "HumanInterruptConfig", "HumanResponse"]


class ActionRequest(TypedDict):
    """What the agent wants to do."""

    action: str
    args: dict[str, Any]


class HumanInterruptConfig(TypedDict):
    """Which kinds of response the person may give."""

    allow_ignore: bool
    allow_respond: bool
    allow_edit: bool
    allow_accept: bool


class HumanInterrupt(TypedDict):
    """The question: a value for `interrupt()`."""

    action_request: ActionRequest
    config: HumanInterruptConfig
    description: str | None


class HumanResponse(TypedDict):
    """The answer. `args` is text for `"response"`, and the new action for `"edit"`."""

    type: Literal["accept", "ignore", "response", "edit"]
    args: str | ActionRequest | None
