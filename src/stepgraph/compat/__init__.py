"""Run programs and libraries written for LangGraph without editing their imports."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from stepgraph.compat._alias import ALIAS, AliasFinder

__all__ = ["install", "run_script"]


def install() -> None:
    """Make `import langgraph...` yield stepgraph in this process. Calling it again does nothing.

    Raises:
        RuntimeError: The real LangGraph has been imported already.
    """
    if any(isinstance(finder, AliasFinder) for finder in sys.meta_path):
        return
    if ALIAS in sys.modules:
        raise RuntimeError(
            "stepgraph.compat.install() came too late: the real langgraph is already imported, "
            "and its classes cannot be mixed with stepgraph's. Call install() before importing "
            "langgraph or a library built on it, such as langchain.agents, or start the program "
            "with `stepgraph exec script.py`."
        )
    sys.meta_path.insert(0, AliasFinder())


def run_script(path: str | os.PathLike[str], args: Sequence[str] = ()) -> None:
    """Call `install()`, then run a script in this process as `python path args...` would."""
    import runpy

    install()
    script = os.fspath(path)
    sys.argv = [script, *args]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    runpy.run_path(script, run_name="__main__")
