"""Tells the user's own code from libraries in a traceback. The CLI and the studio both need to."""

import os
import sysconfig
import traceback
from pathlib import Path
from typing import Final

_LIBRARIES: Final = (
    "<",
    f"{Path(__file__).parent}{os.sep}",
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib", "scripts")),
)


def is_users_file(filename: str) -> bool:
    """Tell whether a frame's file is the user's. A `.pyx` file, such as uvloop's, is not."""
    return not filename.startswith(_LIBRARIES) and not filename.endswith(".pyx")


def from_users_code(error: BaseException) -> str:
    """Format an error's traceback from the user's first frame on, or whole if it has none."""
    start = error.__traceback__
    while start is not None and not is_users_file(start.tb_frame.f_code.co_filename):
        start = start.tb_next
    # A syntax error names its own line, though no frame of that file ever ran.
    start = start or (None if isinstance(error, SyntaxError) else error.__traceback__)
    return "".join(traceback.format_exception(type(error), error, start))
