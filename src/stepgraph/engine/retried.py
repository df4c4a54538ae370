"""What a retry may reuse: the `@task`s and graphs that it calls again with the same input."""

from __future__ import annotations

from typing import Any

from stepgraph.checkpoint.serde.capture import private_copy, unchanged
from stepgraph.engine.run import Run
from stepgraph.engine.task import Task


def has_new_input(run: Run, caller: Task, callee: str, input: Any) -> bool:
    """Note the input of a call, and tell whether an earlier attempt gave that call another.

    An input that cannot be compared counts as new, since a wrong result is worse than more work.

    Args:
        callee: The id of a `@task` call, or the namespace of a subgraph.
    """
    lineage = run.lineage(caller)
    retried = [t for t in lineage if t.node.retry_policy or t.position.settings.retry_policy]
    if not retried:
        return False
    inputs = retried[-1].inputs_below  # The tasks further in are made anew when this one retries.
    is_new = callee in inputs and not unchanged(input, inputs[callee])
    inputs[callee] = private_copy(input)
    return is_new
