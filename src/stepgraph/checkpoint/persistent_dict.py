"""A dict that can be saved to a file, for use as the `factory` of an `InMemorySaver`."""

from __future__ import annotations

import os
import pickle
from collections import defaultdict
from typing import IO, Any, Self


class PersistentDict(defaultdict[Any, Any]):
    """A `defaultdict` that reads its file on `load`, and writes it on `sync` and `close`.

    The file is a pickle, and loading a pickle can run code. Load only files that you wrote.

    Attributes:
        flag: `"c"` to read and write, `"r"` never to write, or `"n"` never to read.
        mode: The permissions to give the file, or `None` for the usual ones.
    """

    def __init__(self, *args: Any, filename: str, **kwds: Any) -> None:
        super().__init__(*args, **kwds)
        self.filename = filename
        self.flag = "c"
        self.mode: int | None = None
        self.format = "pickle"

    def load(self) -> None:
        """Add the file's entries to this dict. An empty file has none."""
        if self.flag != "n" and os.path.getsize(self.filename):
            with open(self.filename, "rb") as file:
                self.update(pickle.load(file))

    def dump(self, fileobj: IO[bytes]) -> None:
        """Write the entries to an open binary file."""
        if self.format != "pickle":
            raise NotImplementedError(f"The only format is 'pickle', not {self.format!r}.")
        pickle.dump(dict(self), fileobj)

    def sync(self) -> None:
        """Replace the file with the entries. If that fails, the old file stays as it was."""
        if self.flag == "r":
            return
        draft = f"{self.filename}.tmp"
        try:
            with open(draft, "wb") as file:
                if self.mode is not None:
                    os.chmod(draft, self.mode)
                self.dump(file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, self.filename)
        finally:
            if os.path.exists(draft):
                os.remove(draft)

    def close(self) -> None:
        """Write the file, and empty this dict."""
        self.sync()
        self.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
