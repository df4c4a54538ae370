"""Keys of the state that the engine fills in and never saves."""

from stepgraph.managed.is_last_step import IsLastStep, RemainingSteps

__all__ = ["IsLastStep", "RemainingSteps"]
