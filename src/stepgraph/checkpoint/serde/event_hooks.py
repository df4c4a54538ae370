"""Lets a program watch for stored classes that were not rebuilt."""

import logging
from collections.abc import Callable
from typing import NotRequired, TypeAlias

from typing_extensions import TypedDict

__all__ = ["SerdeEvent", "SerdeEventListener", "emit_serde_event", "register_serde_event_listener"]


class SerdeEvent(TypedDict):
    """A stored class that came back as its fields has the kind `"msgpack_blocked"`."""

    kind: str
    module: str
    name: str
    method: NotRequired[str]


SerdeEventListener: TypeAlias = Callable[[SerdeEvent], None]

_listeners: dict[object, SerdeEventListener] = {}


def register_serde_event_listener(listener: SerdeEventListener) -> Callable[[], None]:
    """Call `listener` with each event, until the returned function is called."""
    registration = object()
    _listeners[registration] = listener

    def unregister() -> None:
        _listeners.pop(registration, None)

    return unregister


def emit_serde_event(event: SerdeEvent) -> None:
    """Tell every listener. One that raises is logged and does not stop the load."""
    for listener in list(_listeners.values()):
        try:
            listener(event)
        except Exception:
            logging.getLogger(__name__).exception("A serde event listener raised.")
