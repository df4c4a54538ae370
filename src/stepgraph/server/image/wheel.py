"""Packs the installed stepgraph as a wheel.

No package index has stepgraph, so an image cannot ask for it by name. With this wheel the image
runs the very code that wrote its Dockerfile, however that was installed.
"""

from __future__ import annotations

import io
from base64 import urlsafe_b64encode
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path
from typing import Final
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

_PACKAGE: Final = Path(__file__).parents[2]
_WHEEL: Final = (
    "Wheel-Version: 1.0\nGenerator: stepgraph\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def wheel_name() -> str:
    """Return the file name that installers expect the wheel to have."""
    return f"stepgraph-{distribution('stepgraph').version}-py3-none-any.whl"


def wheel_bytes() -> bytes:
    """Return the wheel. The same code gives the same bytes, so an image's layers stay cached."""
    installed = distribution("stepgraph")
    info = f"stepgraph-{installed.version}.dist-info"
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and path.parent.name != "__pycache__"
    }
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if (text := installed.read_text(name)) is not None:
            files[f"{info}/{name}"] = text.encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name, data in files.items():
            entry = ZipInfo(name)
            entry.external_attr = 0o100644 << 16  # A file that the image's user may read.
            archive.writestr(entry, data, ZIP_DEFLATED)
    return packed.getvalue()


def _digest(data: bytes) -> str:
    return urlsafe_b64encode(sha256(data).digest()).rstrip(b"=").decode()
