"""Type variables for annotating code that is generic over a graph's schemas."""

from typing import Any

from typing_extensions import TypeVar

__all__ = ["ContextT", "InputT", "NodeInputT", "OutputT", "StateT", "StateT_co", "StateT_contra"]

StateT = TypeVar("StateT", default=Any)
StateT_co = TypeVar("StateT_co", covariant=True, default=Any)
StateT_contra = TypeVar("StateT_contra", contravariant=True, default=Any)
ContextT = TypeVar("ContextT", default=Any)
InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)
NodeInputT = TypeVar("NodeInputT", default=Any)
