"""How near a run is to its recursion limit."""

from typing import Annotated

from stepgraph.managed.base import ManagedValue, Progress

__all__ = ["IsLastStep", "IsLastStepManager", "RemainingSteps", "RemainingStepsManager"]


class IsLastStepManager(ManagedValue[bool]):
    """Computes `IsLastStep`."""

    @staticmethod
    def get(scratchpad: Progress) -> bool:
        """Tell whether one more step would pass the limit."""
        return scratchpad.step == scratchpad.stop - 1


class RemainingStepsManager(ManagedValue[int]):
    """Computes `RemainingSteps`."""

    @staticmethod
    def get(scratchpad: Progress) -> int:
        """Return the steps left, this one included."""
        return scratchpad.stop - scratchpad.step


IsLastStep = Annotated[bool, IsLastStepManager]
RemainingSteps = Annotated[int, RemainingStepsManager]
