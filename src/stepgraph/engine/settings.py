"""What is fixed for the whole of one run."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from msgspec import Struct

from stepgraph.cache.base import BaseCache
from stepgraph.constants import CONF
from stepgraph.engine.plan import Keys, Plan, PregelNode
from stepgraph.errors import StrictModeError
from stepgraph.runtime import RunControl, ServerInfo
from stepgraph.store.base import BaseStore
from stepgraph.types import CachePolicy, Durability, RetryPolicy
from stepgraph.warnings import GraphWarning

DEFAULT_RECURSION_LIMIT = 10_007

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Settings(Struct, frozen=True):
    """The graph's settings, combined with the call's and with those of the graph around it.

    Attributes:
        saver: The thread's saver. A subgraph that saves nothing still passes it down.
        parents: The checkpoint that each enclosing graph is at, by its namespace.
        is_stateful: Whether this is a subgraph that remembers its state between calls.
        logs_writes: Whether the state keeps a log of this call's writes, for the parent graph.
    """

    plan: Plan
    config: RunnableConfig
    output_keys: Keys = ()
    saver: Any = None
    ns: str = ""
    parents: Mapping[str, str] = {}
    durability: Durability = "sync"
    is_stateful: bool = False
    logs_writes: bool = False
    strict: bool = False
    run_ahead: bool = False
    interrupt_before: Collection[str] = ()
    interrupt_after: Collection[str] = ()
    retry_policy: Sequence[RetryPolicy] = ()
    cache_policy: CachePolicy | None = None
    step_timeout: float | None = None
    context: Any = None
    store: BaseStore | None = None
    cache: BaseCache[Any] | None = None
    server_info: ServerInfo | None = None
    control: RunControl | None = None
    name: str = ""

    @property
    def thread_id(self) -> Any:
        """The thread that the config names."""
        return self.config[CONF].get("thread_id")

    @property
    def recursion_limit(self) -> int:
        """How many steps the run may take."""
        return self.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)

    def warn(self, site: str, message: str, node: PregelNode | None = None) -> None:
        """Warn, once for each site, of a likely mistake. A strict graph raises instead."""
        if self.strict:
            raise StrictModeError(message)
        if site not in self.plan.warned:
            self.plan.warned.add(site)
            warnings.warn_explicit(message, GraphWarning, *_users_place(node))


def _users_place(node: PregelNode | None) -> tuple[str, int]:
    """Return the file and line of the node's function if it is the user's, else of their call."""
    action = node and node.action
    code = getattr(action and (action.func or action.afunc), "__code__", None)
    if code is not None and not code.co_filename.startswith(_PACKAGE):
        return code.co_filename, code.co_firstlineno
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
