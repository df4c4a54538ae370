"""Reserved names: virtual nodes, tags, config keys and the channels the engine keeps for itself.

The strings are LangGraph's, so that threads and traces carry over in both directions.
"""

from typing import Any, Final

__all__ = ["CONF", "CONFIG_KEY_CHECKPOINTER", "END", "START", "TAG_HIDDEN", "TAG_NOSTREAM", "TASKS"]

START: Final = "__start__"
END: Final = "__end__"
TAG_NOSTREAM: Final = "nostream"
TAG_HIDDEN: Final = "langsmith:hidden"

CONF: Final = "configurable"
CONFIG_KEY_CHECKPOINTER: Final = "__pregel_checkpointer"
CONFIG_KEY_RUNTIME: Final = "__pregel_runtime"
# The keys of `configurable` that must not be copied into checkpoints' metadata.
CONFIG_KEY_UNSAVED: Final = "__stepgraph_unsaved"
CONFIG_KEY_TASK: Final = "__stepgraph_task"
CONFIG_KEY_READ: Final = "__stepgraph_read"
CONFIG_KEY_SEND: Final = "__stepgraph_send"
CONFIG_KEY_INSTRUMENTS: Final = "__stepgraph_instruments"
CONFIG_KEY_RECOVERING: Final = "__stepgraph_recovering"
CONFIG_KEY_STRICT_RESUME: Final = "__stepgraph_strict_resume"
# Marks an answer that a server accepted before its deadline, however long it has queued since.
CONFIG_KEY_IN_TIME: Final = "__stepgraph_in_time"
# Marks a call that continues a thread for its waits alone: `"if_due"`, or `"always"`.
CONFIG_KEY_WAKE: Final = "__stepgraph_wake"

# Channels and kinds of task write.
TASKS: Final = "__pregel_tasks"
INPUT: Final = "__input__"
INTERRUPT: Final = "__interrupt__"
RESUME: Final = "__resume__"
ERROR: Final = "__error__"
ERROR_SOURCE: Final = "__error_source_node__"
NO_WRITES: Final = "__no_writes__"
RETURN: Final = "__return__"
PREVIOUS: Final = "__previous__"
ROOT: Final = "__root__"
BRANCH_PREFIX: Final = "branch:to:"
JOIN_PREFIX: Final = "join:"
TASK_SCOPES: Final = "__task_scopes__"
CALLER: Final = "__caller__"
WRITE_LOG: Final = "__write_log__"
VERSION: Final = "__version__"
FIRST_NAMES: Final = "__first_names__"
TRACEPARENT: Final = "__traceparent__"
BRANCHES: Final = "__branches__"
EARLY_WORK: Final = "__early_work__"
TIMED_OUT: Final = "__timed_out__"

# In the metadata of the checkpoint that a migration made.
UPGRADED_FROM: Final = "upgraded_from"

# The first element of a task's path: started by an edge, or by a `Send` or a call.
PULL: Final = "__pregel_pull"
PUSH: Final = "__pregel_push"

# Writes that belong to the caller rather than to a node: a `Command`'s, and a claim's.
NULL_TASK_ID: Final = "00000000-0000-0000-0000-000000000000"
CLAIM_TASK_ID: Final = "ffffffff-ffff-ffff-ffff-ffffffffffff"
# The ids of the records that hold the work of tasks that ran ahead of their step begin with this.
EARLY_RECORD_PREFIX: Final = "ffffffff-ffff-0001-"
# How the id of a record that at-most-once work has started begins. See `engine.once`.
START_RECORD_PREFIX: Final = "ffffffff-ffff-0000-"

# A namespace is `node:task_id` segments joined by `|`. See `_namespace`.
NS_SEP: Final = "|"
NS_END: Final = ":"


def __getattr__(name: str) -> Any:
    """Older tutorials import `Send` and `Interrupt` from here."""
    if name not in ("Send", "Interrupt"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stepgraph.types.values import Interrupt, Send
    from stepgraph.warnings import renamed

    renamed(f"constants.{name}", f"types.{name}")
    return Send if name == "Send" else Interrupt
