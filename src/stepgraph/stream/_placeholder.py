"""The base of every v3 streaming placeholder."""

from typing import Any, TypeAlias

ProtocolEvent: TypeAlias = dict[str, Any]


class Placeholder:
    """Can be subclassed and named in annotations, but not instantiated."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f'{type(self).__name__} belongs to stream_events(version="v3"), which LangGraph has '
            'deprecated and stepgraph leaves out. Use stream(stream_mode=[...], version="v2"); '
            'send your own data with get_stream_writer() and read it with stream_mode="custom".'
        )


class StreamTransformer(Placeholder):
    """Placeholder. `compile(transformers=...)` accepts its subclasses and never runs them."""
