"""LangGraph's beta transcript channel, which stepgraph leaves out."""

from typing import Any

__all__ = ["TranscriptChannel"]


class TranscriptChannel:
    """Not supported. Every list is already stored by its changes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "stepgraph has no TranscriptChannel. Use `Annotated[list, add_messages]`: its savers "
            "store only the messages that changed."
        )
