"""Events as they are stored in a thread's inbox, and the inbox's limits."""

from __future__ import annotations

from struct import Struct
from typing import Any, Final
from uuid import uuid4

from stepgraph._clock import microseconds, now
from stepgraph.checkpoint.core.format import Codec, open_segment, seal_segment
from stepgraph.checkpoint.core.reader import damaged
from stepgraph.checkpoint.core.storage import Added, StoredEvent
from stepgraph.checkpoint.journal import Event
from stepgraph.errors import CorruptDataError, InboxFullError
from stepgraph.types.waits import checked_name

MAX_UNDELIVERED: Final = 1000
MAX_PAYLOAD_BYTES: Final = 2**20
# A body is the time at which the event was sent, and then its payload.
_SENT_AT: Final = Struct("<q")


def seal_event(name: str, payload: Any, event_id: str | None, codec: Codec) -> StoredEvent:
    """Check and encode an event. One with no id gets one, so that a retried write adds it once."""
    name = checked_name(name, "An event's name")
    event_id = uuid4().hex if event_id is None else checked_name(event_id, "An event's id")
    encoded = codec.encode(payload)
    if len(encoded) > MAX_PAYLOAD_BYTES:
        raise ValueError(
            f"The payload of event {name!r} takes {len(encoded):,} bytes, and the limit is "
            f"{MAX_PAYLOAD_BYTES:,}. Put the data in a store, and send its key."
        )
    return StoredEvent(
        event_id, name, seal_segment(0, _SENT_AT.pack(microseconds(now())) + encoded)
    )


def open_event(thread_id: str, stored: StoredEvent, codec: Codec) -> Event:
    """Decode an event, having tested its checksum."""
    try:
        body = open_segment(0, stored.body)
        [sent_at] = _SENT_AT.unpack_from(body)
        return Event(stored.id, sent_at, codec.decode(body[_SENT_AT.size :]))
    except CorruptDataError as error:
        raise damaged(thread_id, error) from None


def is_new(thread_id: str, added: Added) -> bool:
    """Tell whether an event was stored or was a repeat, and raise if it was refused."""
    if added is Added.FULL:
        raise InboxFullError(
            f"Thread {thread_id!r} has {MAX_UNDELIVERED:,} events that no wait_for_event() has "
            "taken, so this one was not stored."
        )
    return added is Added.STORED
