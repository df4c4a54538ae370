"""Messages that tell a front end which components to show."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias
from uuid import uuid4

from langchain_core.messages import AnyMessage
from typing_extensions import TypedDict

from stepgraph._task import current_task
from stepgraph.config import get_config, get_stream_writer
from stepgraph.graph._merge import merge_by_id

__all__ = [
    "AnyUIMessage",
    "RemoveUIMessage",
    "UIMessage",
    "delete_ui_message",
    "push_ui_message",
    "ui_message_reducer",
]


class UIMessage(TypedDict):
    """Show the component `name` with `props`."""

    type: Literal["ui"]
    id: str
    name: str
    props: dict[str, Any]
    metadata: dict[str, Any]


class RemoveUIMessage(TypedDict):
    """Stop showing the component with this id."""

    type: Literal["remove-ui"]
    id: str


AnyUIMessage: TypeAlias = UIMessage | RemoveUIMessage


def push_ui_message(
    name: str,
    props: dict[str, Any],
    *,
    id: str | None = None,
    metadata: dict[str, Any] | None = None,
    message: AnyMessage | dict[str, Any] | None = None,
    state_key: str | None = "ui",
    merge: bool = False,
) -> UIMessage:
    """From inside a node, send a component to the `custom` stream and add it to `state_key`.

    Args:
        id: Reuse an id to update that component.
        message: The chat message that the component belongs to.
        merge: Lay `props` over the component's earlier ones instead of replacing them.
    """
    config = get_config()
    about = {
        "merge": merge,
        "run_id": config.get("run_id"),
        "tags": config.get("tags"),
        "name": config.get("run_name"),
        **(metadata or {}),
    }
    owner = message.get("id") if isinstance(message, dict) else getattr(message, "id", None)
    if owner:
        about["message_id"] = owner
    shown = UIMessage(type="ui", id=id or str(uuid4()), name=name, props=props, metadata=about)
    _announce(shown, state_key, "push_ui_message()")
    return shown


def delete_ui_message(id: str, *, state_key: str = "ui") -> RemoveUIMessage:
    """From inside a node, remove a component from the screen and from `state_key`."""
    removal = RemoveUIMessage(type="remove-ui", id=id)
    _announce(removal, state_key, "delete_ui_message()")
    return removal


def _announce(message: AnyUIMessage, state_key: str | None, caller: str) -> None:
    get_stream_writer()(message)
    if state_key:
        current_task(caller).send([(state_key, message)])


def ui_message_reducer(
    left: list[AnyUIMessage] | AnyUIMessage, right: list[AnyUIMessage] | AnyUIMessage
) -> list[AnyUIMessage]:
    """The reducer for a key of UI messages: append, update or remove, by id."""
    return merge_by_id(
        left if isinstance(left, list) else [left],
        right if isinstance(right, list) else [right],
        id_of=lambda message: message.get("id"),
        removes=lambda message: message.get("type") == "remove-ui",
        noun="UI message",
        revise=_revised,
    )


def _revised(old: Any, new: Any) -> Any:
    if new.get("metadata", {}).get("merge"):
        return {**new, "props": old["props"] | new["props"]}
    return new
