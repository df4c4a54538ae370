"""Resetting process-wide state in a forked child."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in the child after every fork. Windows cannot fork, and lacks the hook."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
