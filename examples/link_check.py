"""The functional API: finds links to missing files in a folder's Markdown pages.

    stepgraph run examples/link_check.py:check_links --input '{"folder": "docs"}' --thread docs

Run it again on the same thread, and it also says which links have been mended since.
"""

import asyncio
import re
from pathlib import Path
from typing import TypedDict
from urllib.parse import unquote

from stepgraph.func import entrypoint, task

CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:|/)([^)#\s]+)")


class Request(TypedDict):
    """The entrypoint's input."""

    folder: str


@task
async def broken_links(page: str) -> list[str]:
    """Return a page's broken links. A finished task's result is saved, and survives a crash."""
    text = await asyncio.to_thread(Path(page).read_text, encoding="utf-8", errors="replace")
    links = LOCAL_LINK.findall(CODE.sub("", text))
    return [f"{page}: {link}" for link in links if not (Path(page).parent / unquote(link)).exists()]


@task
async def find_pages(folder: str) -> list[str]:
    """List the pages. This is a task so that a continued run sees the same list."""
    if not Path(folder).is_dir():
        raise NotADirectoryError(f"There is no folder {folder}.")
    return sorted(map(str, Path(folder).rglob("*.md")))


@entrypoint()
async def check_links(request: Request, *, previous: dict | None = None) -> dict:
    """Check all the pages at once, and compare with the thread's last result."""
    pages = await find_pages(request["folder"])
    broken = [link for found in await asyncio.gather(*map(broken_links, pages)) for link in found]
    mended = sorted(set(previous["broken"]) - set(broken)) if previous else []
    return {"pages": len(pages), "broken": broken, "mended": mended}
