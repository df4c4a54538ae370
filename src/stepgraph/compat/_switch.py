"""Switches a whole Python environment, through a `.pth` file that Python runs at every start."""

from __future__ import annotations

import sysconfig
from pathlib import Path
from typing import Final

OFF_VARIABLE: Final = "STEPGRAPH_SWITCH"

# Python reads `.pth` files in the order of their names. This one must come after the file that
# puts an editable install of stepgraph on the path. It does nothing once stepgraph is uninstalled.
_NAME: Final = "zz_stepgraph_switch.pth"
_CONTENT: Final = (
    "# Makes `import langgraph` yield stepgraph. `stepgraph switch off` removes this file.\n"
    f"import importlib.util, os; os.environ.get({OFF_VARIABLE!r}, '').lower() not in "
    "('off', '0', 'false') and importlib.util.find_spec('stepgraph') "
    "and importlib.import_module('stepgraph.compat').install()\n"
)


def switch_file() -> Path:
    """Return where the running interpreter's environment keeps the switch."""
    return Path(sysconfig.get_path("purelib"), _NAME)


def switch_on() -> None:
    """Make every process that starts in this environment run LangGraph programs on stepgraph."""
    # A process that starts meanwhile must not read half of the line.
    draft = switch_file().with_suffix(".draft")
    draft.write_text(_CONTENT, encoding="ascii")
    draft.replace(switch_file())


def switch_off() -> None:
    """Undo `switch_on`."""
    switch_file().unlink(missing_ok=True)
